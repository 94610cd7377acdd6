//! In a pipeline that hides anything, whatever would show more waits for `accept`.

use crate::harness::Engine::*;
use crate::harness::{Trial, numbers, to_each};

const HASHED: &str = "tables: ['*', {from: t, transforms: [{hash: {columns: [email], secret: pepper}}]}]";

fn shop(keys: &str) -> Trial {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT, age INT); INSERT INTO t VALUES (1, 'ann@example.com', 30), (2, 'kid@example.com', 9)");
    trial.pipeline(keys).run();
    trial
}

#[test]
fn new_tables_and_columns_wait_while_the_rest_goes_on() {
    let trial = shop(HASHED);
    trial
        .source
        .exec("ALTER TABLE t ADD ssn TEXT DEFAULT 'secret'; CREATE TABLE cards (n INT); INSERT INTO t (id) VALUES (3)");
    trial.run().says(&["column t.ssn is new", "table cards is new", "rowferry accept"]);
    trial.command("reset").exits(0);
    trial.command("accept --dry-run").exits(0).says(&["waiting: table cards"]);
    trial.run();
    assert_eq!((trial.target.columns("t").len(), trial.target.all("t").len(), trial.target.tables().len()), (3, 3, 2));
    trial.command("accept").exits(0).says(&["t.ssn", "cards"]);
    trial.run().never_says("held back");
    assert_eq!((trial.target.columns("t").len(), trial.target.tables().len()), (4, 3));
}

#[test]
fn a_pipeline_that_hides_nothing_never_waits() {
    let trial = shop("");
    trial.source.exec("ALTER TABLE t ADD n INT; CREATE TABLE u (n INT)");
    trial.sync("t");
    trial.assert_equal("u");
}

#[test]
fn whatever_would_show_more_stops_the_table() {
    let entry = |keys: &str| format!("tables: [{{from: t, {keys}}}]");
    for (before, after) in [
        ("transforms: [{hash: {columns: [email], secret: s}}]", "transforms: []"),
        (
            "transforms: [{hash: {columns: [email, age], secret: s}}]",
            "transforms: [{hash: {columns: [age], secret: s}}]",
        ),
        ("transforms: [{hash: {columns: [email], secret: s}}]", "transforms: [{mask: {columns: [email]}}]"),
        (
            "transforms: [{mask: {columns: [email], keep_first: 1}}]",
            "transforms: [{mask: {columns: [email], keep_first: 9}}]",
        ),
        ("transforms: [{filter: age >= 18}]", "transforms: [{filter: age >= 1}]"),
        ("drop_columns: [age], where: id = 1", "drop_columns: [age]"),
    ] {
        let trial = shop(&entry(before));
        let hidden = trial.target.all("t");
        trial.pipeline(&entry(after)).command("run").exits(1).says(&["table t", "rowferry accept"]);
        assert_eq!(trial.target.all("t"), hidden);
        trial.command("accept").exits(0);
        trial.run();
        assert_ne!(trial.target.all("t"), hidden);
    }
}

#[test]
fn a_file_saved_halfway_exposes_nothing() {
    let trial = shop("tables:\n  - from: t\n    drop_columns: [email]");
    for keys in ["tables:\n  - from: t", ""] {
        trial.pipeline(keys).run().says(&["t.email is new"]);
        assert_eq!(trial.target.all("t"), ["1|30", "2|9"]);
    }
}

#[test]
fn hiding_more_or_changing_a_secret_never_waits() {
    let trial = shop(HASHED);
    let before = trial.target.all("t");
    trial.pipeline(&HASHED.replace("pepper", "salt")).run();
    assert_ne!(trial.target.all("t"), before);
    trial.pipeline("tables: [{from: t, drop_columns: [email]}]").run();
    assert_eq!(trial.target.all("t"), ["1|NULL|30", "2|NULL|9"]);
}

#[test]
fn a_transformed_column_that_vanished_lets_no_row_through() {
    for keys in [HASHED, "defaults: {transforms: [{hash: {columns: [EMAIL], secret: pepper}}]}"] {
        let trial = shop(keys);
        let before = trial.target.all("t");
        trial.source.exec("ALTER TABLE t RENAME email TO mail; INSERT INTO t (id) VALUES (3)");
        trial.command("run").exits(1).says(&["email"]);
        assert_eq!(trial.target.all("t"), before);
    }
}

#[test]
fn a_column_hidden_everywhere_must_exist_somewhere() {
    let trial = shop("");
    trial.pipeline("defaults: {drop_columns: [emial]}").command("run").exits(2).says(&["emial", "`email`"]);
}

#[test]
fn a_mask_added_later_reaches_old_rows_even_in_the_key() {
    for trial in to_each(Postgres) {
        trial.source.exec("CREATE TABLE t (id serial PRIMARY KEY, email varchar(20) UNIQUE); INSERT INTO t VALUES (42, 'a@example.com'), (43, 'b@example.com')");
        trial.run();
        trial
            .pipeline("defaults: {transforms: [{hash: {columns: [id], secret: s}}, {mask: {columns: [email]}}]}")
            .run()
            .never_says("warning");
        assert_eq!(trial.target.rows("SELECT length(id), email FROM t"), ["64|*************"; 2]);
    }
}

#[test]
fn an_upsert_that_cannot_reach_old_rows_says_so() {
    let trial = shop("defaults: {write: upsert}");
    trial.source.exec("DELETE FROM t WHERE id = 2");
    let masked = "defaults: {write: upsert, transforms: [{mask: {columns: [email]}}]";
    trial.pipeline(&format!("{masked}}}")).command("run").exits(1).says(&["1 of its rows cannot follow"]);
    trial.pipeline(&format!("{masked}, on_transform_change: keep}}")).run();
    assert_eq!(trial.target.rows("SELECT email FROM t ORDER BY id"), ["***************", "kid@example.com"]);
}

#[test]
fn a_hidden_key_reaches_neither_messages_nor_progress() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(&format!(
        "CREATE TABLE t (email varchar(40) PRIMARY KEY, d date); INSERT INTO t SELECT concat('private', n), NULL FROM {};
         UPDATE t SET d = '0000-00-00' WHERE email = 'private99'",
        numbers(100)
    ));
    trial.pipeline("defaults: {chunk_rows: 10, transforms: [{hash: {columns: [email], secret: pepper}}]}");
    trial.command("run -vv").exits(1).says(&["column d"]).never_says("private").never_says("pepper");
    let progress = trial.target.all("_rowferry_progress").concat();
    assert!(!progress.contains("private") && !progress.contains("pepper"), "{progress}");
}

#[test]
fn a_transform_is_guarded_before_its_table_has_run() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY, card TEXT); INSERT INTO b VALUES (1, 'raw')");
    trial.pipeline("tables: [a, {from: b, transforms: [{mask: {columns: card}}]}]").command("run --table a").exits(0);
    trial.pipeline("tables: [a, b]").command("run").exits(1).says(&["table b", "accept"]);
    assert!(!trial.target.tables().contains(&"b".to_owned()));
}

#[test]
fn kept_rows_do_not_outlive_a_new_transform_of_their_key() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE t (email TEXT NOT NULL PRIMARY KEY); INSERT INTO t VALUES ('raw')");
    trial.pipeline("defaults: {deletes: mark}").run();
    trial.pipeline("defaults: {deletes: mark, transforms: [{hash: {columns: email, secret: s}}]}");
    trial.command("run").exits(1).says(&["transform of its key"]);
}
