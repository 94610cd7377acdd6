//! `prepare`, `copy` and `finish`: one copy, shared by several processes.

use std::process::Child;

use crate::harness::Engine::*;
use crate::harness::{Db, Lake, Said, Trial, beside_writes, numbers, round_robin, rowferry, wait_until, with_log};

const CHUNKED: &str = "defaults: {chunk_rows: 300}";

fn fill(source: &Db) {
    source.exec(&format!(
        "CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (1);
         CREATE TABLE t (id int PRIMARY KEY, v int, small_id int, FOREIGN KEY (small_id) REFERENCES small (id));
         INSERT INTO t SELECT n, n, 1 FROM {0}; CREATE INDEX by_v ON t (v);
         CREATE TABLE unkeyed (v int); INSERT INTO unkeyed SELECT n % 7 FROM {0}",
        numbers(2000)
    ));
}

fn start(trial: &Trial, chunks: &str) -> Child {
    rowferry().arg("copy").arg(&trial.file).args(chunks.split(' ')).spawn().unwrap()
}

fn ended(child: Child) -> Said {
    child.wait_with_output().unwrap().into()
}

/// Every part by two processes at once.
fn copy_twice(trial: &Trial) {
    let parts = ["0/2", "1/2", "0/2", "1/2"].map(|part| start(trial, &format!("--part {part}")));
    parts.into_iter().for_each(|child| drop(ended(child).exits(0)));
}

fn shape(db: &Db, table: &str) -> serde_json::Value {
    let mut table = Said::by(rowferry().args(["catalog", &db.url, table, "--json"])).exits(0).json();
    ["columns", "primary_key", "indexes", "foreign_keys"].map(|part| table[part].take()).to_vec().into()
}

#[test]
fn the_steps_give_what_a_run_gives_however_often_each_is_taken() {
    for trial in round_robin() {
        fill(&trial.source);
        trial.pipeline(CHUNKED);
        for _ in 0..2 {
            let job = trial.command("prepare --json").exits(0).json();
            assert_eq!(job["missing"], serde_json::json!((0..9).collect::<Vec<_>>()), "{job}");
        }
        copy_twice(&trial);
        assert_eq!(trial.command("finish --json").exits(0).json()["tables"][1]["inserted"], 2000);
        trial.command("finish").exits(0).says(&["nothing to finish"]).never_says("rows/s");
        ["small", "t", "unkeyed"].into_iter().for_each(|table| trial.assert_equal(table));
        let spread = shape(&trial.target, "t");

        trial
            .source
            .exec("UPDATE t SET v = 0 WHERE id = 5; DELETE FROM t WHERE id > 1990; DELETE FROM unkeyed WHERE v = 1");
        trial.command("prepare").exits(0);
        copy_twice(&trial);
        assert_eq!(trial.target.number("SELECT count(*) FROM t"), 2000);
        trial.command("finish").exits(0);
        ["t", "unkeyed"].into_iter().for_each(|table| trial.assert_equal(table));

        trial.target.exec("DROP TABLE t");
        trial.sync("t");
        assert_eq!(spread, shape(&trial.target, "t"));
    }
}

#[test]
fn a_step_out_of_order_says_what_is_lacking() {
    let trial = Trial::new(MySql, Postgres);
    fill(&trial.source);
    trial.pipeline(CHUNKED).command("finish").exits(2).says(&["rowferry prepare"]);
    ended(start(&trial, "0")).exits(2).says(&["rowferry prepare"]);
    trial.command("prepare").exits(0).says(&["1-7", "9 chunks"]);
    ended(start(&trial, "0 2-3 8")).exits(0);
    ended(start(&trial, "9")).exits(2).says(&["the last is 8"]);
    ended(start(&trial, "--part 2/2")).exits(2);
    trial.command("finish").exits(1).says(&["5 chunks not copied", "1 4-7"]);
    trial.pipeline("defaults: {chunk_rows: 300, where: 1 = 1}");
    ended(start(&trial, "1")).exits(2).says(&["has changed since"]);
    trial.pipeline(CHUNKED).sync("t");
}

#[test]
fn a_table_that_appears_after_the_first_step_is_copied_by_the_last() {
    let trial = Trial::new(MySql, Postgres);
    fill(&trial.source);
    trial.pipeline(CHUNKED).command("prepare").exits(0);
    ended(start(&trial, "--part 0/1")).exits(0);
    trial.source.exec("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)");
    trial.command("finish").exits(0).says(&["late"]);
    ["late", "t"].into_iter().for_each(|table| trial.assert_equal(table));
}

#[test]
fn no_process_gets_round_a_transform() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec("CREATE TABLE t (id int PRIMARY KEY, name varchar(9)); INSERT INTO t VALUES (1, 'ada')");
    trial.pipeline("defaults: {transforms: [{mask: {columns: name}}]}").command("prepare").exits(0);
    ended(start(trial.pipeline(""), "0")).exits(1).says(&["accept"]);
    assert_eq!(trial.target.all("t"), [""; 0]);
}

#[test]
fn bad_rows_are_counted_over_all_processes() {
    let trial = Trial::new(MySql, Postgres);
    trial
        .source
        .exec("CREATE TABLE t (id int PRIMARY KEY, d date); INSERT INTO t VALUES (1, '0000-00-00'), (2, '0000-00-00')");
    let keys = |most| format!("defaults: {{chunk_rows: 1, on_bad_row: {{set_aside: {most}}}}}");
    trial.pipeline(&keys(2)).command("prepare").exits(0);
    copy_twice(&trial);
    trial.pipeline(&keys(1)).command("finish").exits(1).says(&["2 rows were set aside"]);
    trial.pipeline(&keys(2)).command("finish").exits(0);
}

#[test]
fn under_cdc_the_log_mends_what_changed_between_the_chunks() {
    for trial in with_log() {
        trial.source.exec(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, n FROM {}",
            numbers(2000)
        ));
        trial.pipeline(&format!("mode: cdc\n{CHUNKED}"));
        let write = |step: u32| match step % 3 {
            0 => format!("UPDATE t SET v = v + 1 WHERE id = {}", step * 397 % 2000),
            1 => format!("UPDATE t SET id = -id WHERE id = {}", step * 211 % 2000 + 1),
            _ => format!("INSERT INTO t VALUES ({}, 0)", 3000 + step),
        };
        beside_writes(&trial.source, write, || {
            trial.command("prepare").exits(0);
            copy_twice(&trial);
        });
        trial.command("finish").exits(0);
        trial.assert_equal("t");
        trial.source.exec("DELETE FROM t WHERE id = 3002");
        assert_eq!(trial.run_for_report()["changes"], 1);
    }
}

#[test]
fn a_unique_value_that_moves_between_chunks_waits_for_the_log() {
    for trial in with_log() {
        trial.source.exec("CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)");
        trial.pipeline("mode: cdc\ndefaults: {chunk_rows: 1}").command("prepare").exits(0);
        ended(start(&trial, "0")).exits(0);
        trial.source.exec("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 1)");
        ended(start(&trial, "1-2")).exits(0);
        trial.command("finish").exits(0);
        trial.assert_equal("t");
        assert!(trial.target.try_rows("INSERT INTO t VALUES (9, 2)").is_err(), "the index is missing");
    }
}

#[test]
fn a_table_that_prepare_makes_for_upserts_stays_prepared() {
    let trial = Trial::new(Postgres, MySql);
    fill(&trial.source);
    trial.pipeline("tables: [{from: t, chunk_rows: 300, write: upsert}]").command("prepare").exits(0);
    copy_twice(&trial);
    trial.command("finish").exits(0);
    trial.assert_equal("t");
}

#[test]
fn rows_that_vanish_from_the_target_before_the_end_are_noticed() {
    let trial = Trial::new(MySql, Postgres);
    fill(&trial.source);
    trial.pipeline("tables: [{from: t, chunk_rows: 300}]").run();
    trial.command("prepare").exits(0);
    copy_twice(&trial);
    trial.target.exec("DELETE FROM t WHERE id = 7");
    trial.command("finish").exits(1).says(&["starts over"]);
    trial.sync("t");
}

#[test]
fn hudi_shows_the_chunks_at_once_and_none_of_a_killed_process() {
    for lake in Lake::each(Postgres) {
        fill(&lake.trial.source);
        let slow = lake.pipeline("", "chunk_rows: 300", "limits: {rows_per_second: 100}");
        slow.command("prepare").exits(0);
        let mut killed = start(slow, "1-7");
        wait_until("a file is begun", || !lake.paths(".parquet").is_empty());
        killed.kill().and_then(|()| killed.wait()).unwrap();
        copy_twice(lake.pipeline("", "chunk_rows: 300", ""));
        assert_eq!(lake.all("t"), [""; 0]);
        lake.trial.command("finish").exits(0);
        for table in ["small", "t", "unkeyed"] {
            assert_eq!(lake.all(table), lake.trial.source.all(table));
        }
        assert_eq!(lake.paths(".parquet").len(), 9);
    }
}

#[test]
fn hudi_is_not_finished_under_a_process_that_still_writes() {
    let lake = Lake::new(Postgres, "copy_on_write");
    fill(&lake.trial.source);
    let slow = lake.pipeline("", "", "tables: [t]\nlimits: {rows_per_second: 700}");
    slow.command("prepare").exits(0);
    let mut late = start(slow, "0");
    wait_until("a file is begun", || !lake.paths(".parquet").is_empty());
    ended(start(lake.pipeline("", "", "tables: [t]"), "0")).exits(0);
    lake.trial.command("finish").exits(0);
    assert!(late.wait().unwrap().success());
    assert_eq!((lake.all("t").len(), lake.paths(".parquet").len()), (2000, 1));
}
