//! Target tables are created, checked and evolved.

use crate::harness::Engine::*;
use crate::harness::{ENGINES, Trial, round_robin, to_each};

#[test]
fn types_are_right_sized() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec("CREATE TABLE t (a tinyint, b smallint unsigned, c int unsigned, d varchar(40), e datetime(3), f time, g json, h enum('on','off'))");
    trial.run();
    let wanted = "a smallint, b integer, c bigint, d character varying(40), e timestamp(3) without time zone, f interval(0), g jsonb, h character varying(3)";
    assert_eq!(trial.target.columns("t").join(", "), wanted);
}

#[test]
fn keys_defaults_and_sequences_are_carried() {
    for source in ENGINES {
        for trial in to_each(source) {
            let (id, now) = match source {
                Postgres => ("serial PRIMARY KEY", "timestamp DEFAULT now()"),
                Sqlite => ("INTEGER PRIMARY KEY AUTOINCREMENT", "DATETIME DEFAULT CURRENT_TIMESTAMP"),
                _ => ("bigint unsigned AUTO_INCREMENT PRIMARY KEY", "datetime(4) DEFAULT CURRENT_TIMESTAMP(4)"),
            };
            trial.source.exec(&format!(
                "CREATE TABLE t (id {id}, seat int NOT NULL UNIQUE, a varchar(9) DEFAULT 'it''s', b text DEFAULT ('NULL'), c decimal(4,2) DEFAULT -1.5, d {now});
                 CREATE INDEX by_a ON t (a, seat DESC); INSERT INTO t (seat) VALUES (1), (2), (3); DELETE FROM t WHERE id > 1"
            ));
            trial.run();
            for refused in ["(1, 8)", "(8, 1)", "(8, NULL)"] {
                assert!(
                    trial.target.try_rows(&format!("INSERT INTO t (id, seat) VALUES {refused}")).is_err(),
                    "{refused}"
                );
            }
            trial.target.exec("INSERT INTO t (seat) VALUES (9)");
            assert_eq!(
                trial.target.rows("SELECT a, b FROM t WHERE id > 3 AND c = -1.5 AND d IS NOT NULL"),
                ["it's|NULL"]
            );
            let described =
                crate::harness::Said::by(crate::harness::rowferry().args(["catalog", &trial.target.url, "t"]));
            described.exits(0).says(&["by_a (a, seat)"]);
        }
    }
}

#[test]
fn comments_are_carried() {
    let there = Trial::new(MySql, Postgres);
    there.source.exec(r"CREATE TABLE t (id int PRIMARY KEY COMMENT 'it''s \\ the id') COMMENT 'things'");
    there.run();
    assert_eq!(
        there.target.rows("SELECT obj_description('t'::regclass), col_description('t'::regclass, 1)"),
        [r"things|it's \ the id"]
    );
    let back = Trial::new(Postgres, MariaDb);
    back.between(&there.target.url, &back.target.url, "").run();
    assert_eq!(
        back.target.rows(
            "SELECT column_comment FROM information_schema.columns WHERE table_schema = database() AND table_name = 't'"
        ),
        [r"it's \ the id"]
    );
}

#[test]
fn foreign_keys_are_carried_cycles_included() {
    for trial in to_each(MySql) {
        trial.source.exec(
            "CREATE TABLE store (id int PRIMARY KEY, boss int); CREATE TABLE staff (id int PRIMARY KEY, store int);
             INSERT INTO store VALUES (1, 10); INSERT INTO staff VALUES (10, 1);
             ALTER TABLE store ADD FOREIGN KEY (boss) REFERENCES staff (id);
             ALTER TABLE staff ADD FOREIGN KEY (store) REFERENCES store (id) ON DELETE CASCADE",
        );
        trial.run().never_says("warning");
        trial.source.exec(
            "SET foreign_key_checks = 0; UPDATE store SET id = 2, boss = 20; UPDATE staff SET id = 20, store = 2",
        );
        trial.run().never_says("warning");
        trial.command("run --table staff").exits(0).never_says("warning");
        trial.assert_equal("store");
        trial.assert_equal("staff");
        trial.target.exec(if trial.target.engine == Sqlite { "PRAGMA foreign_keys = ON" } else { "SELECT 1" });
        assert!(trial.target.try_rows("INSERT INTO store VALUES (3, 99)").is_err());
        assert!(trial.target.try_rows("INSERT INTO staff VALUES (3, 99)").is_err());
    }
}

#[test]
fn a_foreign_key_that_the_rows_break_is_left_out() {
    for trial in [Trial::new(Sqlite, Postgres), Trial::new(Sqlite, MySql)] {
        trial.source.exec("PRAGMA foreign_keys = OFF; CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (a INTEGER REFERENCES A); INSERT INTO b VALUES (5)");
        trial.run().says(&["foreign key b_a_fkey is left out"]);
        trial.assert_equal("b");
    }
}

#[test]
fn plan_lists_what_is_not_carried_and_changes_nothing() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(
        "CREATE TABLE p (id int PRIMARY KEY);
         CREATE TABLE t (id int PRIMARY KEY, p int, s varchar(9) COLLATE utf8mb4_general_ci, n int DEFAULT (1 + 2), g int AS (id * 2),
           FULLTEXT KEY words (s), CONSTRAINT positive CHECK (id > 0), CONSTRAINT to_p FOREIGN KEY (p) REFERENCES p (id));
         CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 1",
    );
    let lost = [
        "trigger stamp",
        "check positive",
        "index words",
        "utf8mb4_general_ci",
        "default of column n",
        "formula",
        "foreign key to_p",
    ];
    trial.pipeline("tables: [t]").command("plan").exits(0).says(&lost).says(&[
        "CREATE TABLE",
        "binary COPY",
        "ADD PRIMARY KEY",
    ]);
    assert_eq!(trial.target.tables(), [""; 0]);
}

#[test]
fn a_mirror_follows_the_source_s_columns() {
    for trial in to_each(Postgres) {
        trial.source.exec("CREATE TABLE t (id int PRIMARY KEY, s varchar(2), n int NOT NULL, gone int NOT NULL); INSERT INTO t VALUES (1, 'a', 1, 7)");
        trial.run();
        trial
            .target
            .exec("CREATE INDEX mine ON t (s); ALTER TABLE t ADD COLUMN note varchar(9); UPDATE t SET note = 'keep'");
        trial.source.exec(
            "ALTER TABLE t ALTER s TYPE varchar(9), ALTER n DROP NOT NULL, ALTER n TYPE numeric(30,2), DROP gone, ADD tier int NOT NULL DEFAULT 4;
             INSERT INTO t VALUES (2, 'longer', NULL, 6), (3, '', 1234567890123456789012.25, 6)",
        );
        trial.run().never_says("warning");
        assert_eq!(
            trial.target.rows("SELECT id, s, gone, note, tier FROM t WHERE id < 3 ORDER BY id"),
            ["1|a|7|keep|4", "2|longer|NULL|NULL|6"]
        );
        assert_eq!(
            trial.target.rows("SELECT n FROM t WHERE id > 1 ORDER BY id"),
            ["NULL", "1234567890123456789012.25"]
        );
        assert!(trial.target.try_rows("INSERT INTO t (id, tier) VALUES (9, NULL)").is_err());
        trial.target.exec(if trial.target.engine.is_mysql() { "DROP INDEX mine ON t" } else { "DROP INDEX mine" });
    }
}

#[test]
fn on_schema_change_stop_holds_that_table_alone() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id INTEGER PRIMARY KEY)");
    trial.pipeline("defaults: {on_schema_change: stop}").run();
    trial.source.exec("ALTER TABLE a ADD n INT; INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (1)");
    trial.command("run").exits(1).says(&["table a", "on_schema_change"]);
    assert_eq!((trial.target.all("a").len(), trial.target.all("b").len()), (0, 1));
    trial.command("reset --table a").exits(0);
    trial.sync("a");
}

#[test]
fn an_existing_table_is_checked_before_any_row_moves() {
    for trial in round_robin() {
        trial.source.exec("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 2)");
        trial.target.exec("CREATE TABLE t (id int PRIMARY KEY, needed int NOT NULL)");
        trial.command("run").exits(2).says(&["needed", "NOT NULL"]);
        assert_eq!(trial.target.tables(), ["t"]);
        trial.target.exec("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)");
        trial.sync("t");
    }
    let trial = Trial::new(MySql, MySql);
    trial.source.exec("CREATE TABLE t (id int PRIMARY KEY)");
    trial.target.exec("CREATE TABLE t (id int PRIMARY KEY) ENGINE = MyISAM");
    trial.command("run").exits(2).says(&["no transactions"]);
}

#[test]
fn wide_tables_fit_mysql_s_limits() {
    for target in [MySql, MariaDb] {
        let trial = Trial::new(Postgres, target);
        let columns: String = (0..150)
            .map(|place| format!(", c{place} varchar({}) DEFAULT 'x'", if place < 9 { 9000 } else { 50 }))
            .collect();
        trial.source.exec(&format!(
            "CREATE TABLE t (a text, b text, u text UNIQUE{columns}, PRIMARY KEY (a, b)); CREATE INDEX ON t (c0, c1);
             INSERT INTO t (a, b) VALUES ('a', 'b')"
        ));
        trial.command("plan").exits(0).says(&["key column a", "uniqueness of index t_u_key"]);
        trial.run().never_says("warning");
        trial.sync("t");
    }
}

#[test]
fn names_that_the_target_would_cut_or_merge_are_refused() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(&format!("CREATE TABLE t ({} int)", "c".repeat(64)));
    trial.command("run").exits(2).says(&["ccccc", "rename"]);
    let trial = Trial::new(Postgres, MySql);
    trial.source.exec(r#"CREATE TABLE t (a int, "A" int); INSERT INTO t VALUES (1, 2)"#);
    trial.command("run").exits(2).says(&["two columns", "rename"]);
    trial.pipeline("tables: [{from: t, rename: {A: upper_a}}]").sync("t");
}

#[test]
fn types_choose_by_column_and_by_source_type() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(
        "CREATE TABLE t (id binary(16) PRIMARY KEY, a tinyint(1), b tinyint(1), d datetime(3));
         INSERT INTO t VALUES (0x000102030405060708090a0b0c0d0e0f, 1, 7, '2030-01-02')",
    );
    for (types, complaint) in [
        ("{a: 'int; DROP TABLE t'}", "not the name of a type"),
        ("{a: bolean}", "no type `bolean`"),
        ("{z: int}", "neither a column"),
    ] {
        trial.pipeline(&format!("tables: [{{from: t, types: {types}}}]")).command("run").exits(2).says(&[complaint]);
    }
    trial
        .pipeline("tables: [{from: t, types: {binary(16): uuid, TINYINT(1): boolean, b: int, datetime: timestamptz}}]")
        .run();
    assert_eq!(trial.target.all("t"), ["00010203-0405-0607-0809-0a0b0c0d0e0f|t|7|2030-01-02 00:00:00+00"]);
}

#[test]
fn a_missing_database_schema_or_file_is_created() {
    for trial in to_each(Sqlite) {
        trial.source.exec("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)");
        let (mut table, file) = ("t", trial.folder.path().join("new/out.db"));
        match trial.target.engine {
            Postgres => (_, table) = (trial.pipeline("tables: [{from: t, to: 'fresh.{table}'}]"), "fresh.t"),
            Sqlite => drop(trial.between(&trial.source.url, "sqlite://new/out.db", "")),
            _ => trial.target.administer(&format!("DROP DATABASE {}", trial.target.name)),
        }
        trial.command("plan").exits(0);
        assert!(!file.exists());
        trial.run();
        match trial.target.engine {
            Sqlite => assert!(file.exists()),
            _ => assert_eq!(trial.target.all(table), ["1"]),
        }
    }
}

#[test]
fn what_fails_inside_a_shared_commit_takes_nothing_else_along() {
    let trial = Trial::new(Sqlite, Postgres);
    (0..8).for_each(|place| {
        trial.source.exec(&format!("CREATE TABLE t{place} (id int PRIMARY KEY); INSERT INTO t{place} VALUES (1)"))
    });
    // The value is too long for an index of PostgreSQL's.
    trial.source.exec(
        "ALTER TABLE t0 ADD odd int; ALTER TABLE t2 ADD v text; UPDATE t2 SET v = hex(randomblob(9000)); CREATE INDEX by_v ON t2 (v)",
    );
    trial.pipeline("limits: {workers: 1}\ndefaults: {types: {odd: int(11)}}");
    trial.command("run").exits(1).says(&["t0", "syntax error", "plain indexes are left out", "1 stopped"]);
    (1..8).for_each(|place| trial.assert_equal(&format!("t{place}")));
}
