//! The life of a `cdc` pipeline: schema changes, the source's slot and log, `watch`, and several servers.

use crate::harness::{Db, Engine, Trial, wait_until, with_log};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)";
const SLOTS: &str = "FROM pg_replication_slots WHERE database = current_database()";

#[test]
fn a_renamed_column_is_renamed_and_a_dropped_one_stays() {
    for trial in with_log() {
        trial.source.exec("CREATE TABLE t (id INT PRIMARY KEY, old INT, gone INT); INSERT INTO t VALUES (1, 2, 3)");
        trial.run();
        trial.source.exec(
            "ALTER TABLE t RENAME COLUMN old TO fresh; ALTER TABLE t DROP COLUMN gone; INSERT INTO t VALUES (4, 5)",
        );
        trial.run();
        assert_eq!(trial.target.all("t"), ["1|2|3", "4|5|NULL"]);
        assert!(trial.target.columns("t")[1].starts_with("fresh "));
        trial.pipeline("mode: cdc\ndefaults: {on_schema_change: stop}");
        trial.source.exec("ALTER TABLE t ADD COLUMN more INT");
        trial.command("run").exits(1).says(&["table t", "on_schema_change"]);
    }
}

#[test]
fn watch_follows_new_tables_swaps_and_resets_and_ends_on_a_signal() {
    for trial in with_log() {
        trial.source.exec(TABLE);
        let mut watching = trial.watch();
        trial.wait_for_equal("t");
        trial.source.exec("CREATE TABLE later (id INT PRIMARY KEY); INSERT INTO later VALUES (1)");
        trial.wait_for_equal("later");
        trial
            .source
            .exec("CREATE TABLE _t_gho (id INT PRIMARY KEY, v INT, w INT); INSERT INTO _t_gho VALUES (1, 1, 8)");
        trial.source.exec(match trial.source.engine {
            Engine::Postgres => "BEGIN; ALTER TABLE t RENAME TO _t_del; ALTER TABLE _t_gho RENAME TO t; COMMIT",
            _ => "RENAME TABLE t TO _t_del, _t_gho TO t",
        });
        trial.source.exec("INSERT INTO t VALUES (2, 2, 9)");
        trial.wait_for_equal("t");
        trial.target.exec("DELETE FROM later");
        trial.command("reset --table later").exits(0);
        trial.wait_for_equal("later");
        watching.stop();
    }
}

#[test]
fn watch_outlasts_dropped_connections_and_yields_to_a_rival() {
    for trial in with_log() {
        trial.source.exec(TABLE);
        let mut watching = trial.watch();
        trial.wait_for_equal("t");
        trial.source.exec("INSERT INTO t VALUES (3, 3)");
        trial.wait_for_equal("t");
        let mut killed = 0;
        for db in [&trial.source, &trial.target].into_iter().filter(|db| db.engine != Engine::Sqlite) {
            let others = match db.engine {
                Engine::Postgres => {
                    "SELECT 'SELECT pg_terminate_backend(' || pid || ')' FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
                }
                _ => {
                    "SELECT concat('KILL ', id) FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
                }
            };
            // A connection may have ended by itself meanwhile.
            killed += db.rows(others).iter().filter(|kill| db.try_rows(kill).is_ok()).count();
        }
        assert!(killed > 0);
        trial.source.exec("INSERT INTO t VALUES (2, 2)");
        trial.wait_for_equal("t");
        let _rival = trial.watch();
        wait_until("the first has given up", || {
            trial.source.exec("UPDATE t SET v = v + 1");
            watching.exit_status() == Some(1)
        });
        trial.wait_for_equal("t");
    }
}

#[test]
fn the_slot_is_planned_advanced_noticed_when_lost_and_freed() {
    let trial = Trial::new(Engine::Postgres, Engine::Sqlite);
    trial.source.exec(TABLE);
    trial
        .pipeline("mode: cdc")
        .command("plan")
        .exits(0)
        .says(&["CREATE PUBLICATION", "pg_create_logical_replication_slot"]);
    assert_eq!(trial.source.number(&format!("SELECT count(*) {SLOTS}")), 0);
    trial.run();
    trial.source.exec("CREATE TABLE _t_gho (n INT); INSERT INTO _t_gho VALUES (1)");
    let end = trial.source.rows("SELECT pg_current_wal_lsn()").remove(0);
    trial.run();
    wait_until("the slot has moved", || {
        trial.source.number(&format!("SELECT count(*) {SLOTS} AND confirmed_flush_lsn >= '{end}' AND NOT active")) == 1
    });
    let status = trial.command("status --json").exits(0).json();
    assert!(status["log_bytes_held_back"].is_u64() && status["tables"][0]["state"] == "following", "{status}");

    trial.source.exec(&format!("SELECT pg_drop_replication_slot(slot_name) {SLOTS}; UPDATE t SET v = 2"));
    trial.run().says(&["copying again", "slot"]);
    trial.assert_equal("t");
    trial.command("reset").exits(0);
    assert_eq!(trial.source.number(&format!("SELECT (SELECT count(*) {SLOTS}) + count(*) FROM pg_publication")), 0);
}

#[test]
fn a_table_that_sits_a_run_out_misses_nothing() {
    for trial in with_log() {
        trial.source.exec(&format!("{TABLE}; CREATE TABLE u (id INT PRIMARY KEY)"));
        trial.run();
        trial.source.exec("INSERT INTO u VALUES (1); UPDATE t SET v = 2");
        trial.command("run --table t").exits(0);
        assert!(trial.target.all("u").is_empty());
        trial.run().never_says("copying again");
        trial.assert_equal("u");
    }
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    for trial in with_log() {
        trial.source.exec(&format!("{TABLE}; CREATE TABLE heap (n INT); INSERT INTO heap VALUES (1)"));
        trial.command("run").exits(1).says(&["table heap", "no key"]);
        trial.assert_equal("t");
        trial.source.exec("DELETE FROM heap");
        trial
            .pipeline("mode: cdc\ntables: [{from: t, where: v > 0}]")
            .command("plan")
            .exits(2)
            .says(&["where", "filter"]);
    }
    let trial = Trial::new(Engine::Sqlite, Engine::Sqlite);
    trial.source.exec(TABLE);
    trial.pipeline("mode: cdc").command("run").exits(2).says(&["no change log", "incremental"]);
}

#[test]
fn a_position_is_a_gtid_set_where_the_server_has_them() {
    let trial = Trial::new(Engine::MySql, Engine::Sqlite);
    trial.source.exec(TABLE);
    trial.pipeline("mode: cdc").run();
    trial.command("status").exits(0).says(&[&trial.source.rows("SELECT @@server_uuid")[0]]);
}

#[test]
fn shards_on_several_servers_merge_in_every_mode() {
    for (engine, other) in [(Engine::MySql, Engine::MariaDb), (Engine::Postgres, Engine::Postgres)] {
        for mode in ["full", "incremental", "cdc"] {
            let trial = Trial::new(engine, Engine::Sqlite);
            let west = Db::create(other, trial.folder.path());
            let sources = format!("{{east: '{}', west: '{}'}}", trial.source.url, west.url);
            trial.between(
                &sources,
                &trial.target.url,
                &format!("mode: {mode}\ndefaults: {{key: [source_table, id], cursor: v}}"),
            );
            [&trial.source, &west].into_iter().for_each(|db| db.exec(TABLE));
            trial.run();
            trial.source.exec("UPDATE t SET v = 2");
            west.exec("DELETE FROM t; INSERT INTO t VALUES (5, 5)");
            trial.run().never_says("copying again");
            assert_eq!(trial.target.all("t"), ["1|2|east.t", "5|5|west.t"], "{mode}");
        }
    }
}

#[test]
fn what_changes_rows_without_a_trace_in_the_log_is_noticed() {
    let parents = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2)";
    let child = |rest: &str| {
        format!("{parents}; CREATE TABLE t (id INT PRIMARY KEY, p INT, {rest}); INSERT INTO t (id, p) VALUES (1, 1)")
    };
    let partitioned = "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1)";
    let typed = "CREATE TYPE mood AS ENUM ('a'); CREATE TYPE pair AS (m mood); CREATE TABLE t (id int PRIMARY KEY, v pair); INSERT INTO t VALUES (1, '(a)')";
    let cases = [
        (Engine::Postgres, partitioned.to_owned(), "TRUNCATE part"),
        (
            Engine::Postgres,
            partitioned.to_owned(),
            "ALTER TABLE t DETACH PARTITION part; UPDATE part SET v = 7; ALTER TABLE t ATTACH PARTITION part DEFAULT",
        ),
        (Engine::Postgres, typed.to_owned(), "ALTER TYPE mood RENAME VALUE 'a' TO 'z'"),
        (Engine::Postgres, typed.to_owned(), "ALTER TYPE pair ADD ATTRIBUTE n int"),
        (
            Engine::MySql,
            child("v INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE"),
            "SET binlog_row_image = MINIMAL; UPDATE t SET p = 2; DELETE FROM p WHERE id = 2",
        ),
        (
            Engine::MySql,
            child("g INT AS (p IS NULL), FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL"),
            "DELETE FROM p",
        ),
    ];
    for (engine, tables, change) in cases {
        let trial = Trial::new(engine, Engine::Sqlite);
        trial.source.exec(&tables);
        trial.pipeline("mode: cdc").run();
        trial.source.exec(change);
        trial.sync("t");
    }
}

#[test]
fn a_publication_that_leaves_changes_out_is_refused() {
    let trial = Trial::new(Engine::Postgres, Engine::Sqlite);
    trial.source.exec(TABLE);
    trial.pipeline("mode: cdc").run();
    let name = trial.source.rows("SELECT pubname FROM pg_publication").remove(0);
    trial.source.exec(&format!("ALTER PUBLICATION {name} SET (publish = 'insert'); DELETE FROM t"));
    trial.command("run").exits(2).says(&[&name, "leaves out"]);
    trial.source.exec(&format!("DROP PUBLICATION {name}"));
    trial.sync("t");
}

#[test]
fn a_table_that_was_out_of_the_publication_for_a_while_is_copied_again() {
    let trial = Trial::new(Engine::Postgres, Engine::Sqlite);
    trial.source.exec(&format!("{TABLE}; CREATE TABLE u (id INT PRIMARY KEY)"));
    trial.pipeline("mode: cdc").run();
    let name = trial.source.rows("SELECT pubname FROM pg_publication").remove(0);
    let change_unseen = || {
        let alter = format!("ALTER PUBLICATION {name}");
        trial.source.exec(&format!("{alter} DROP TABLE t; UPDATE t SET v = v + 1; {alter} ADD TABLE t"));
    };
    change_unseen();
    trial.run().says(&["copying again", "out of the publication"]);
    trial.assert_equal("t");
    trial.run().never_says("copying again");

    let _watching = trial.watch();
    trial.source.exec("INSERT INTO u VALUES (1)");
    trial.wait_for_equal("u");
    change_unseen();
    trial.wait_for_equal("t");
}

#[test]
fn rows_that_were_kept_go_when_deletes_apply_again() {
    let trial = Trial::new(Engine::MariaDb, Engine::Sqlite);
    trial.source.exec(TABLE);
    trial.pipeline("mode: cdc\ndefaults: {deletes: ignore}").run();
    trial.source.exec("DELETE FROM t");
    trial.run();
    trial.pipeline("mode: cdc").sync("t");
}
