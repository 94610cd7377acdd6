//! What each kind of change does to the target, under `cdc`. A change must come through the log, and not by a new copy.

use crate::harness::{Engine, Trial, exercise, numbers, with_log};

#[track_caller]
fn follow(trial: &Trial, sql: &str) {
    trial.source.exec(sql);
    trial.run().never_says("copying again");
}

#[test]
fn changes_are_folded_by_key() {
    for trial in with_log() {
        follow(&trial, "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)");
        trial.source.exec(
            "UPDATE t SET v = 5 WHERE id = 1; UPDATE t SET v = 6 WHERE id = 1; INSERT INTO t VALUES (4, 4), (5, 5);
             DELETE FROM t WHERE id IN (2, 5); UPDATE t SET id = 2 WHERE id = 3",
        );
        assert_eq!(trial.run_for_report()["changes"], 7);
        assert_eq!(trial.target.all("t"), ["1|6", "2|3", "4|4"]);
        assert_eq!(trial.run_for_report()["changes"], 0);
        follow(&trial, "TRUNCATE TABLE t; INSERT INTO t VALUES (9, 9)");
        trial.assert_equal("t");
    }
}

#[test]
fn deleted_rows_are_marked_or_kept_with_their_last_values() {
    for trial in with_log() {
        trial.pipeline(
            "mode: cdc\ntables: [{from: m, deletes: mark, metadata: [op, changed_at]}, {from: k, deletes: ignore}]",
        );
        let both = |sql: &str| format!("{}; {}", sql.replace('@', "m"), sql.replace('@', "k"));
        follow(
            &trial,
            &both("CREATE TABLE @ (id INT PRIMARY KEY, v INT); INSERT INTO @ VALUES (1, 1), (2, 2), (3, 3)"),
        );
        follow(
            &trial,
            &both(
                "UPDATE @ SET v = 7 WHERE id < 3; INSERT INTO @ VALUES (4, 4), (5, 5); DELETE FROM @ WHERE id IN (1, 4)",
            ),
        );
        let marked = "SELECT id, v, op, CASE WHEN _deleted THEN 1 ELSE 0 END FROM m ORDER BY id";
        assert_eq!(
            trial.target.rows(marked),
            ["1|7|delete|1", "2|7|update|0", "3|3|copy|0", "4|4|delete|1", "5|5|insert|0"]
        );
        assert_eq!(trial.target.number("SELECT count(*) FROM m WHERE changed_at > '2020-01-01'"), 5);
        assert_eq!(trial.target.all("k"), ["1|7", "2|7", "3|3", "4|4", "5|5"]);
        follow(&trial, "INSERT INTO m VALUES (1, 7)");
        assert_eq!(trial.target.rows(marked)[0], "1|7|insert|0");
    }
}

#[test]
fn appended_changes_come_once_with_their_operation() {
    for trial in with_log() {
        trial.pipeline("mode: cdc\ndefaults: {write: append}");
        trial.source.exec("CREATE TABLE t (id INT, v INT); INSERT INTO t VALUES (1, 1)");
        if trial.source.engine == Engine::Postgres {
            trial.command("run").exits(1).says(&["REPLICA IDENTITY FULL"]);
            trial.source.exec("UPDATE t SET v = 1; ALTER TABLE t REPLICA IDENTITY FULL");
        }
        trial.run();
        follow(&trial, "INSERT INTO t VALUES (2, 2); UPDATE t SET v = 3 WHERE id = 2; DELETE FROM t WHERE id = 1");
        trial.run();
        assert_eq!(trial.target.all("t"), ["1|1|copy", "1|1|delete", "2|2|insert", "2|3|update"]);
        trial.source.exec("TRUNCATE TABLE t");
        trial.command("run").exits(1).says(&["table t", "truncated", "double"]);
    }
}

#[test]
fn a_filtered_row_leaves_and_a_hashed_key_finds_its_row() {
    for trial in with_log() {
        trial.pipeline(
            "mode: cdc\ndefaults: {transforms: [{filter: 'age >= 18'}, {hash: {columns: [id, email], secret: s}}]}",
        );
        follow(
            &trial,
            "CREATE TABLE t (id INT PRIMARY KEY, age INT, email TEXT); INSERT INTO t VALUES (1, 20, 'a'), (2, 30, 'b'), (3, 10, 'c'), (4, 40, 'd')",
        );
        follow(
            &trial,
            "UPDATE t SET age = 17 WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET age = 19 WHERE id = 3; UPDATE t SET id = 5 WHERE id = 4",
        );
        assert_eq!(
            trial.target.rows("SELECT age, length(id), length(email) FROM t ORDER BY age"),
            ["19|64|64", "40|64|64"]
        );
        let followed = trial.target.all("t");
        trial.command("reset").exits(0);
        trial.run();
        assert_eq!(trial.target.all("t"), followed);
    }
}

#[test]
fn fanned_out_rows_follow_their_source_row() {
    for trial in with_log() {
        trial.pipeline(&format!("mode: cdc\ndefaults: {{transforms: [{}]}}", exercise("rust", "split")));
        follow(
            &trial,
            "CREATE TABLE t (id INT PRIMARY KEY, tags VARCHAR(20)); INSERT INTO t VALUES (1, 'a b c'), (2, 'x y')",
        );
        follow(
            &trial,
            "UPDATE t SET tags = 'b d' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'z')",
        );
        assert_eq!(
            trial.target.rows("SELECT * FROM t ORDER BY id, place"),
            ["1|0|b|t update", "1|1|d|t update", "3|0|z|t insert"]
        );
    }
}

#[test]
fn a_guest_gets_the_large_value_that_the_log_left_out() {
    let trial = Trial::new(Engine::Postgres, Engine::Sqlite);
    trial.pipeline("mode: cdc\ndefaults: {transforms: [{mask: {columns: [body], keep_first: 1}}]}");
    follow(
        &trial,
        "CREATE TABLE t (id int PRIMARY KEY, hits int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t SELECT n, 0, repeat(n::text, 9000) FROM generate_series(1, 3) n",
    );
    follow(&trial, "UPDATE t SET hits = 1; UPDATE t SET id = 7 WHERE id = 2; DELETE FROM t WHERE id = 3");
    assert_eq!(
        trial.target.rows("SELECT id, hits, substr(body, 1, 2), length(body) FROM t ORDER BY id"),
        ["1|1|1*|9000", "7|1|2*|9000"]
    );
}

#[test]
fn deletes_cascade_as_they_did_in_the_source() {
    for trial in with_log() {
        follow(
            &trial,
            "CREATE TABLE a (id INT PRIMARY KEY);
             CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
             CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL);
             INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (10, 1), (20, 2); INSERT INTO c VALUES (100, 10), (200, 20)",
        );
        follow(
            &trial,
            "INSERT INTO b VALUES (11, 1); DELETE FROM a WHERE id = 1; INSERT INTO a VALUES (1); INSERT INTO b VALUES (12, 1)",
        );
        assert_eq!([trial.target.all("b"), trial.target.all("c")], [["12|1", "20|2"], ["100|NULL", "200|20"]]);
    }
}

#[test]
fn a_users_own_tables_keep_their_rows_and_foreign_keys() {
    for trial in with_log() {
        let tables = "CREATE TABLE z (id INT PRIMARY KEY); CREATE TABLE a (id INT PRIMARY KEY, z INT, FOREIGN KEY (z) REFERENCES z (id))";
        trial.target.exec(&format!("{tables}; INSERT INTO z VALUES (99)"));
        follow(&trial, &format!("{tables}; INSERT INTO z VALUES (1); INSERT INTO a VALUES (1, 1)"));
        follow(
            &trial,
            "BEGIN; INSERT INTO z VALUES (2); INSERT INTO a VALUES (2, 2); DELETE FROM a WHERE id = 1; DELETE FROM z WHERE id = 1; COMMIT",
        );
        assert_eq!([trial.target.all("z"), trial.target.all("a")], [vec!["2", "99"], vec!["2|2"]]);
        trial.source.exec("DELETE FROM a; ALTER TABLE a ADD COLUMN n INT");
        let said = trial.command("run").exits(1).says(&["table a", "only the target has"]);
        assert_eq!(trial.target.number("SELECT count(*) FROM a"), 1, "{said:?}");
    }
}

#[test]
fn a_transaction_larger_than_memory_arrives_whole() {
    for trial in with_log() {
        trial.pipeline("mode: cdc\nlimits: {memory: 4MiB}");
        follow(&trial, "CREATE TABLE t (id INT PRIMARY KEY, v INT)");
        let _watching = trial.watch();
        trial
            .source
            .exec(&format!("BEGIN; INSERT INTO t SELECT n, 1 FROM {}; UPDATE t SET v = 2; COMMIT", numbers(20_000)));
        crate::harness::wait_until("the rows are there", || {
            let sum = trial.target.number("SELECT coalesce(sum(v), 0) FROM t");
            assert!(sum == 0 || sum == 40_000, "a reader saw part of a transaction: {sum}");
            sum > 0
        });
    }
}

#[test]
fn a_bad_row_stops_its_table_alone_until_it_is_mended() {
    let trial = Trial::new(Engine::MySql, Engine::Postgres);
    trial.pipeline("mode: cdc");
    follow(&trial, "CREATE TABLE t (id INT PRIMARY KEY, day DATE); CREATE TABLE u (id INT PRIMARY KEY)");
    trial.source.exec("INSERT INTO t VALUES (7, '0000-00-00'); INSERT INTO u VALUES (1)");
    trial.command("run").exits(1).says(&["table t", "id = 7", "column day"]);
    trial.assert_equal("u");
    trial.source.exec("UPDATE t SET day = '2020-01-01'");
    trial.sync("t");
}
