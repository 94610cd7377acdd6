//! The same guests, built from source in each language, give the same rows.

use crate::harness::Engine::*;
use crate::harness::{Trial, example, exercise, numbers};

fn the_example_masks_and_filters(language: &str) {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, email varchar(40), age int);
         INSERT INTO t VALUES (1, 'Ann.Lee@Example.COM', 18), (2, 'kid@example.com', 17), (3, NULL, NULL), (4, '', 99),
           (5, '🦀Größe@Ü.de', 30), (6, 'NO-AT', 30), (7, '@X@Y', 30);
         INSERT INTO t SELECT 10 + n, concat('User', n, '@Example.com'), n % 36 FROM {}",
        numbers(60_000)
    ));
    trial.pipeline(&format!("defaults: {{transforms: [{{wasm: {}}}]}}", example(language))).run();
    let wanted = ["1|a******@example.com", "3|NULL", "4|", "5|🦀*****@Ü.de", "6|n****", "7|@x@y"];
    assert_eq!(trial.target.rows("SELECT id, email FROM t WHERE id < 10 ORDER BY id"), wanted);
    let bulk = "SELECT id, concat('u***', repeat('*', length(id - 10)), '@example.com') FROM t WHERE id > 10 AND age >= 18 ORDER BY id";
    assert!(trial.target.rows("SELECT id, email FROM t WHERE id > 10 ORDER BY id") == trial.source.rows(bulk));
}

fn every_type_passes_exactly(language: &str) {
    let postgres = r#"
        CREATE TABLE t (id int8 PRIMARY KEY, a bool, b int2, c real, d float8, e numeric(38,10), f numeric, g bit(9), h text, i char(3),
          j bytea, k date, l time, m timestamp, o timestamptz, p uuid, q json, r jsonb);
        INSERT INTO t VALUES
          (-9223372036854775808, true, -5, 0.1, 1e-300, -9999999999999999999999999999.9999999999, 1e70, B'100000001', E'\uFEFFé🦀', 'ab', '\x00ff',
            '1582-10-10', '23:59:59.999999', '1969-12-31 23:59:59.5', '2090-06-01 12:00:00.000001+09', gen_random_uuid(), '{"a":1, "a":2}', '[1.10]'),
          (9223372036854775807, false, 0, 'NaN', '-Infinity', 'NaN', 0.000000000000000000000000000000000000000010, B'000000000', '', '', '',
            '0044-03-15 BC', '24:00', 'infinity', '10000-01-01', NULL, 'null', 'null');
        INSERT INTO t (id) VALUES (0)"#;
    let mysql = "
        CREATE TABLE t (id int unsigned PRIMARY KEY, a bigint unsigned, b decimal(65,30), c time(6), d datetime(3), e date, f binary(2));
        INSERT INTO t VALUES (4294967295, 18446744073709551615, -0.000000000000000000000000000007, '-838:00:00.000001', '0000-00-00', '2031-02-31', 0x01),
          (1, NULL, NULL, NULL, NULL, NULL, NULL)";
    for (engine, table) in [(Postgres, postgres), (MySql, mysql)] {
        let trial = Trial::new(engine, engine);
        trial.source.exec(table);
        trial.pipeline(&format!("defaults: {{transforms: [{}]}}", exercise(language, "echo"))).sync("t");
    }
}

fn rows_fan_out_and_are_rejected(language: &str) {
    let trial = Trial::new(Sqlite, MariaDb);
    trial.source.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, tags TEXT, kept INT); INSERT INTO t VALUES (1, 'a é', 5), (2, NULL, 6), (3, 'c', 7)");
    let report =
        trial.pipeline(&format!("defaults: {{transforms: [{}]}}", exercise(language, "split"))).run_for_report();
    let wanted = ["1|5|0|a|t copy", "1|5|1|é|t copy", "3|7|0|c|t copy"];
    assert_eq!(trial.target.all("t"), wanted);
    assert_eq!(["read", "filtered", "added", "inserted"].map(|name| report[name].clone()), [3, 1, 1, 3]);
    assert!(trial.target.try_rows("INSERT INTO t (id, place) VALUES (1, 1)").is_err());
    trial.source.exec("INSERT INTO t VALUES (7731, 'fine bad', 0)");
    trial.command("run").exits(1).says(&["id = 7731", "exercise.wasm rejected it: a bad tag"]);
    // The other languages cannot name a column that they have not declared.
    if ["python", "javascript"].contains(&language) {
        trial.source.exec("UPDATE t SET tags = 'stray' WHERE id = 7731");
        trial.command("run").exits(1).says(&["sets column `tags`, which it has not declared"]);
    }
    assert_eq!(trial.target.all("t"), wanted);
}

fn it_maps_types(language: &str) {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec("CREATE TABLE t (id int PRIMARY KEY, n tinyint); INSERT INTO t VALUES (1, 2)");
    trial.pipeline(&format!("type_mapper: {}", exercise(language, "echo"))).sync("t");
    assert_eq!(trial.target.columns("t"), ["id integer", "n bigint"]);
}

macro_rules! languages {
    ($($language:ident),+) => {$(
        #[test]
        fn $language() {
            for check in [the_example_masks_and_filters, every_type_passes_exactly, rows_fan_out_and_are_rejected, it_maps_types] {
                check(stringify!($language));
            }
        }
    )+};
}

languages!(rust, python, javascript, go, c);
