//! Chunks, snapshots, kills and rival processes.

use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::Engine::*;
use crate::harness::{ENGINES, Proxy, SERVERS, Said, Trial, numbers, round_robin, to_each, wait_until};

const ROWS: u32 = 4000;
/// Long enough to be caught in the middle.
const SLOW: &str = "limits: {rows_per_second: 1000, workers: 2}\n";
const CHUNKED: &str = "defaults: {chunk_rows: 100}";

fn fill(trial: &Trial, key: &str) {
    trial
        .source
        .exec(&format!("CREATE TABLE t (id int {key}, v int); INSERT INTO t SELECT n, n FROM {}", numbers(ROWS)));
}

fn chunks_done(trial: &Trial) -> u64 {
    trial.command("status --json").json()["tables"][0]["chunks"][0].as_u64().unwrap_or(0)
}

/// Starts a slow run, and returns once it has committed more chunks than there were.
fn start_slowly(trial: &Trial, keys: &str) -> Child {
    let before = chunks_done(trial);
    let child = trial.pipeline(&format!("{SLOW}{keys}")).start("run");
    wait_until("chunks are committed", || chunks_done(trial) > before + 1);
    child
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None, "it ended before the kill");
}

#[test]
fn a_killed_first_load_resumes_in_mid_table() {
    for trial in round_robin() {
        fill(&trial, "PRIMARY KEY");
        kill(start_slowly(&trial, CHUNKED));
        kill(start_slowly(&trial, CHUNKED));
        let report = trial.pipeline(CHUNKED).run_for_report();
        assert!((400..u64::from(ROWS)).contains(&report["resumed"].as_u64().unwrap()), "{report}");
        assert_eq!(report["read"], ROWS);
        trial.assert_equal("t");
        assert_eq!(trial.target.number("SELECT count(*) FROM _rowferry_progress"), 2);
    }
}

#[test]
fn readers_never_see_a_reload_half_done() {
    for trial in to_each(Postgres) {
        fill(&trial, "PRIMARY KEY");
        trial.run();
        let before = trial.target.all("t");
        trial.source.exec("UPDATE t SET v = -v; DELETE FROM t WHERE id % 7 = 0");
        kill(start_slowly(&trial, CHUNKED));
        assert_eq!(trial.target.all("t"), before);
        assert!(trial.pipeline(CHUNKED).run_for_report()["resumed"].as_u64().unwrap() > 0);
        trial.assert_equal("t");
    }
}

#[test]
fn a_killed_append_doubles_nothing() {
    let trial = Trial::new(MySql, MariaDb);
    fill(&trial, "PRIMARY KEY");
    let keys = "defaults: {chunk_rows: 100, write: append}";
    kill(start_slowly(&trial, keys));
    trial.pipeline(keys).sync("t");
}

#[test]
fn a_table_without_a_key_starts_over() {
    for trial in [Trial::new(Postgres, MySql), Trial::new(Postgres, Postgres)] {
        fill(&trial, "");
        let child = trial.pipeline(&format!("{SLOW}{CHUNKED}")).start("run");
        wait_until("rows are committed", || {
            trial.target.try_rows("SELECT 1 FROM t LIMIT 1").is_ok_and(|rows| !rows.is_empty())
        });
        kill(child);
        trial.source.exec("UPDATE t SET v = 0");
        assert_eq!(trial.pipeline(CHUNKED).run_for_report()["resumed"], 0);
        trial.assert_equal("t");
    }
}

#[test]
fn a_copy_starts_over_when_its_pipeline_has_changed_or_is_reset() {
    let trial = Trial::new(MariaDb, Postgres);
    fill(&trial, "PRIMARY KEY");
    kill(start_slowly(&trial, CHUNKED));
    assert_eq!(trial.pipeline("defaults: {where: id > 50}").run_for_report()["resumed"], 0);
    assert_eq!(trial.target.number("SELECT count(*) FROM t"), u64::from(ROWS) - 50);
    kill(start_slowly(&trial, CHUNKED));
    trial.command("reset").exits(0);
    assert_eq!(trial.target.tables(), ["_rowferry_progress", "t"]);
    assert_eq!(trial.pipeline(CHUNKED).run_for_report()["resumed"], 0);
    trial.assert_equal("t");
}

#[test]
fn a_superseded_process_commits_nothing_more() {
    for trial in to_each(MySql) {
        fill(&trial, "PRIMARY KEY");
        let first = start_slowly(&trial, CHUNKED);
        let second = trial.pipeline(CHUNKED).command("run");
        let first = Said::from(first.wait_with_output().unwrap());
        // In SQLite the first may hold the file until it is done, and then the second is the one too late.
        let (winner, loser) =
            if trial.target.engine == Sqlite && first.status == Some(0) { (first, second) } else { (second, first) };
        winner.exits(0);
        loser.exits(1).says(&["taken over"]);
        trial.assert_equal("t");
    }
}

#[test]
fn chunks_cover_every_kind_of_key() {
    let keys = [
        ("varchar(4)", "('a1'), ('B2'), ('c3'), ('D4'), ('é5'), ('_6'), ('Z7'), ('o''8')"),
        ("bigint", "(-9223372036854775807), (0), (3), (9223372036854775806), (9223372036854775807)"),
        ("decimal(30,0)", "(1), (9007199254740992), (9007199254740993), (9007199254740994)"),
        ("date", "('1999-12-31'), ('2000-01-01'), ('2030-01-01')"),
    ];
    for source in ENGINES {
        let trial = Trial::new(source, Postgres);
        for (place, (ty, rows)) in keys.iter().enumerate() {
            trial.source.exec(&format!(
                "CREATE TABLE t{place} (k {ty} PRIMARY KEY); INSERT INTO t{place} VALUES {rows};
                 CREATE TABLE pair{place} (k {ty}, n int, PRIMARY KEY (k, n)); INSERT INTO pair{place} SELECT k, n FROM t{place}, {}",
                numbers(3)
            ));
        }
        trial.pipeline("defaults: {chunk_rows: 2}").run();
        trial.source.tables().iter().for_each(|table| trial.assert_equal(table));
    }
}

#[test]
fn a_table_in_another_order_than_its_key_is_read_in_few_passes() {
    let chunks = |key: &str, then: &str, limits: &str| {
        let trial = Trial::new(Postgres, Postgres);
        trial.source.exec(&format!(
            "CREATE TABLE t WITH (fillfactor = 10) AS SELECT {key} AS id, repeat('x', 500) AS pad FROM generate_series(1, 9000) AS n;
             ALTER TABLE t ADD PRIMARY KEY (id); {then}"
        ));
        let (proxy, loads) = Proxy::counting(&trial.target, "FROM STDIN");
        trial.between(&trial.source.url, &proxy.url, &format!("limits: {{workers: 1, {limits}}}")).sync("t");
        loads()
    };
    assert!(chunks("n", "ANALYZE t", "") >= 5);
    assert_eq!(chunks("n * 7919 % 9001", "ANALYZE t", ""), 1);
    assert_eq!(chunks("md5(n::text)::uuid", "", ""), 1);
    // A paced copy may take long, so it must be able to resume.
    assert!((2..=3).contains(&chunks("n * 7919 % 9001", "ANALYZE t", "rows_per_second: 1000000")));
}

#[test]
fn parallel_readers_share_one_snapshot() {
    for source in SERVERS {
        let trial = Trial::new(source, MariaDb);
        // Enough tables that the copy takes several connections.
        let tables: Vec<_> = (0..40).map(|place| format!("t{place}")).collect();
        for table in &tables {
            trial.source.exec(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, balance int); INSERT INTO {table} VALUES (1, 100)"
            ));
        }
        let total = format!(
            "SELECT sum(balance) FROM ({}) AS every",
            tables.iter().map(|table| format!("SELECT balance FROM {table}")).collect::<Vec<_>>().join(" UNION ALL ")
        );
        let (stop, writer) = (AtomicBool::new(false), trial.source.again());
        let totals: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                for turn in (0u64..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    let (from, to) = (turn % 40, turn * 7 % 39);
                    let moved = writer.try_rows(&format!("BEGIN; UPDATE t{from} SET balance = balance - 1; UPDATE t{to} SET balance = balance + 1; COMMIT"));
                    assert!(moved.is_ok(), "the application's transaction failed: {moved:?}");
// Pauses of every length let some runs keep all their readers, and others not.
std::thread::sleep(std::time::Duration::from_micros(turn % 5 * 300));
                }
            });
            let totals = (0..4).map(|_| (trial.command("run").status, trial.target.try_rows(&total))).collect();
            stop.store(true, Ordering::Relaxed);
            totals
        });
        assert_eq!(totals, vec![(Some(0), Ok(vec!["4000".to_owned()])); 4]);
    }
}

#[test]
fn the_rate_limit_is_never_exceeded() {
    let trial = Trial::new(Sqlite, Sqlite);
    fill(&trial, "PRIMARY KEY");
    let seconds = trial.pipeline("limits: {rows_per_second: 4000}").command("run --json").exits(0).json()["seconds"]
        .as_f64()
        .unwrap();
    assert!(seconds >= 0.85, "{seconds}");
}
