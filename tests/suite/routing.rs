//! Which tables are selected, and where they go.

use crate::harness::Engine::*;
use crate::harness::{ENGINES, Trial, round_robin, to_each};

#[test]
fn a_name_that_matches_nothing_offers_the_nearest() {
    for trial in round_robin() {
        trial.source.exec("CREATE TABLE customers (id int PRIMARY KEY, email text)");
        for (keys, words) in [
            ("tables: [custmers]", ["shop.yaml:3:", "`customers`"]),
            ("tables: ['order_*']", ["shop.yaml:3:", "no table of the source matches"]),
            ("tables:\n  - from: customers\n    columns: [id, emial]", ["shop.yaml:5:", "`email`"]),
            ("tables: [{from: customers, where: 'nope = 1'}]", ["customers", "nope"]),
        ] {
            trial.pipeline(keys).command("run").exits(2).says(&words);
        }
        trial.pipeline("").command("run --table Customers").exits(2).says(&["`customers`"]);
        assert_eq!(trial.target.tables(), [""; 0]);
    }
}

#[test]
fn globs_skip_views_shadows_and_exceptions() {
    for trial in round_robin() {
        for name in ["a", "_a_gho", "_a_new", "_b_old", "tmp_1"] {
            trial.source.exec(&format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)"));
        }
        trial.source.exec("CREATE VIEW named AS SELECT id FROM a; CREATE VIEW unnamed AS SELECT id FROM a");
        trial.pipeline("tables: [{from: '*', except: ['tmp_*']}, named]").sync("named");
        assert_eq!(trial.target.tables(), ["_b_old", "_rowferry_progress", "a", "named"]);
    }
}

#[test]
fn the_most_specific_entry_wins_and_a_tie_is_an_error() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial
        .source
        .exec("CREATE TABLE ab (id INTEGER PRIMARY KEY, x, y, z); INSERT INTO ab VALUES (1, 2, 3, 4), (2, 0, 0, 0)");
    trial
        .pipeline("tables: [{from: 'a*', to: one}, {from: '*b', to: two}]")
        .command("run")
        .exits(2)
        .says(&["equally specific", "`to`"]);
    let keys = "defaults: {drop_columns: [x], where: id = 2}
tables: [{from: '*', drop_columns: [y], to: lost}, {from: ab, to: '{schema}_{table}', where: id = 1 -- why, rename: {z: last}}]";
    trial.pipeline(keys).run();
    assert_eq!(trial.target.rows("SELECT id, last FROM main_ab"), trial.target.all("main_ab"));
    assert_eq!(trial.target.all("main_ab"), ["1|4"]);
}

#[test]
fn shards_merge_and_never_overwrite_each_other() {
    for trial in to_each(MySql) {
        trial.source.exec(
            "CREATE TABLE orders_0 (id int PRIMARY KEY, v varchar(2)); CREATE TABLE orders_1 (id bigint PRIMARY KEY, v varchar(9), extra int);
             INSERT INTO orders_0 VALUES (1, 'a'); INSERT INTO orders_1 VALUES (1, 'clash', 5), (9000000000, 'wide', 5)",
        );
        trial.pipeline("tables: [{from: 'orders_*', to: orders}]");
        trial.command("run").exits(1).says(&["two shards", "source_table"]);
        trial.source.exec("DELETE FROM orders_1 WHERE id = 1");
        trial.run();
        let merged = ["1|a|NULL", "9000000000|wide|5"];
        assert_eq!(trial.target.all("orders"), merged);
        trial.source.exec("INSERT INTO orders_1 VALUES (1, 'clash', 5)");
        trial.command("run").exits(1).says(&["two shards"]);
        assert_eq!(trial.target.all("orders"), merged);
        trial.pipeline("tables: [{from: 'orders_*', to: every, key: [source_table, id]}]").run();
        assert_eq!(
            trial.target.rows("SELECT source_table, v FROM every WHERE id = 1 ORDER BY 1"),
            ["orders_0|a", "orders_1|clash"]
        );
    }
}

#[test]
fn a_dropped_shard_s_rows_stay_until_that_is_accepted() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE t_0 (id INTEGER PRIMARY KEY); CREATE TABLE t_1 (id INTEGER PRIMARY KEY); INSERT INTO t_0 VALUES (1); INSERT INTO t_1 VALUES (2)");
    trial.pipeline("tables: [{from: 't_*', to: t}]").run();
    trial.source.exec("DROP TABLE t_0");
    trial.command("run").exits(1).says(&["t_0", "rowferry accept"]);
    assert_eq!(trial.target.all("t"), ["1", "2"]);
    trial.command("accept").exits(0);
    trial.run();
    assert_eq!(trial.target.all("t"), ["2"]);
}

#[test]
fn shards_in_several_databases_merge() {
    let trial = Trial::new(MariaDb, Postgres);
    let name = &trial.source.name;
    for shard in 0..2 {
        trial.source.exec(&format!("CREATE DATABASE {name}_s{shard}; CREATE TABLE {name}_s{shard}.t (id int PRIMARY KEY); INSERT INTO {name}_s{shard}.t VALUES ({shard})"));
    }
    trial
        .between(&MariaDb.server(), &trial.target.url, &format!("tables: ['{name}_s*.t']"))
        .command("run")
        .exits(2)
        .says(&["would both become t"]);
    trial.between(&MariaDb.server(), &trial.target.url, &format!("tables: [{{from: '{name}_s*.t', to: t}}]")).run();
    assert_eq!(trial.target.all("t"), ["0", "1"]);
}

#[test]
fn postgres_schemas_partitions_and_children_are_each_copied_once() {
    let trial = Trial::new(Postgres, Postgres);
    trial.source.exec(
        "CREATE SCHEMA sales; CREATE TABLE sales.t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF sales.t FOR VALUES FROM (0) TO (10); INSERT INTO sales.t VALUES (1);
         CREATE TABLE t (id int); CREATE TABLE child () INHERITS (t); INSERT INTO t VALUES (2); INSERT INTO child VALUES (3)",
    );
    trial.run();
    assert_eq!(trial.target.tables(), ["_rowferry_progress", "child", "t"]);
    assert_eq!(["sales.t", "t", "child"].map(|table| trial.target.all(table)), [["1"], ["2"], ["3"]]);
}

#[test]
fn source_and_target_may_be_one_database() {
    for engine in ENGINES {
        let trial = Trial::new(engine, engine);
        let (db, rows) = (&trial.source, crate::harness::numbers(30_000));
        db.exec(&format!("CREATE TABLE t (id int PRIMARY KEY, v int); CREATE INDEX by_v ON t (v); INSERT INTO t SELECT n, n FROM {rows}"));
        trial
            .between(&db.url, &db.url.replace("127.0.0.1", "localhost"), "")
            .command("run")
            .exits(2)
            .says(&["both read and written"]);
        trial
            .between(&db.url, &db.url, "defaults: {to: '{table}_copy', chunk_rows: 10000}")
            .run()
            .never_says("warning");
        trial.run();
        assert_eq!(db.tables(), ["_rowferry_progress", "t", "t_copy"]);
        assert_eq!(db.all("t_copy"), db.all("t"));
    }
}
