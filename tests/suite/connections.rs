//! TLS, URL parameters and privileges.

use crate::harness::Engine::*;
use crate::harness::{Proxy, SERVERS, Said, Trial, numbers, rowferry};

#[test]
fn tls_is_used_and_verified_as_the_url_says() {
    let ca = std::env::var("ROWFERRY_TEST_CA").unwrap();
    for engine in SERVERS {
        let trial = Trial::new(engine, engine);
        trial.source.exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
        let (verified, root) = if engine == Postgres {
            ("sslmode=verify-full", "sslrootcert")
        } else {
            ("ssl-mode=VERIFY_IDENTITY", "ssl-ca")
        };
        std::fs::copy(&ca, trial.folder.path().join("ca.pem")).unwrap();
        let secure = |url: &str| format!("{url}?{verified}&{root}=ca.pem");
        trial.between(&secure(&trial.source.url), &secure(&trial.target.url), "mode: cdc").sync("t");
        trial.source.exec("INSERT INTO t VALUES (2)");
        trial.sync("t");
        let unknown_ca = format!("{}?{verified}", trial.source.url);
        let wrong_name = secure(&trial.source.url.replace("127.0.0.1", "localhost"));
        for source in [unknown_ca, wrong_name] {
            trial.between(&source, &trial.target.url, "").command("run").exits(1).says(&["certificate"]);
        }
    }
}

#[test]
fn url_parameters_reach_every_connection_or_are_refused() {
    let trial = Trial::new(Postgres, Postgres);
    trial.source.exec("CREATE SCHEMA side; CREATE TABLE side.t AS SELECT 1 AS n; CREATE TABLE t AS SELECT 2 AS n");
    let source = format!("{}?options=-c%20search_path%3Dside&application_name=mine", trial.source.url);
    trial
        .between(
            &source,
            &trial.target.url,
            "tables: [{from: t, where: \"current_setting('application_name') = 'mine'\"}]",
        )
        .run();
    assert_eq!(trial.target.all("t"), ["1"]);
    for (engine, parameter, nearest) in [(Postgres, "sslmod", "`sslmode`"), (MySql, "ssl_mode", "`ssl-mode`")] {
        Said::by(rowferry().args(["catalog", &format!("{}/x?{parameter}=1", engine.server())]))
            .exits(2)
            .says(&[parameter, nearest]);
    }
}

#[test]
fn a_copy_needs_only_select_and_shows_no_password() {
    for engine in SERVERS {
        let trial = Trial::new(engine, Sqlite);
        let (user, password) = (&trial.source.name, "p@ss:#%41/$x");
        trial.source.exec(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t SELECT n, 'x' FROM {}",
            numbers(1000)
        ));
        trial.source.exec(&match engine {
            Postgres => format!("CREATE USER {user}; GRANT SELECT ON t TO {user}"),
            _ => format!("CREATE USER {user}@'127.0.0.1' IDENTIFIED BY '{password}'; GRANT SELECT ON {user}.* TO {user}@'127.0.0.1'"),
        });
        let (scheme, address) =
            (trial.source.url.split_once("://").unwrap().0, trial.source.url.split_once('@').unwrap().1);
        trial.between(&format!("{scheme}://{user}:${{PASSWORD}}@{address}"), &trial.target.url, "");
        let with_password = |command: &str, password: &str| {
            Said::by(rowferry().args([command, "-vv"]).arg(&trial.file).env("PASSWORD", password)).never_says(password)
        };
        with_password("run", password).exits(0);
        trial.assert_equal("t");
        if engine.is_mysql() {
            with_password("run", "wrong-one").exits(1).says(&["Access denied", ":***@"]);
        }
    }
}

#[test]
fn an_open_transaction_at_the_source_neither_delays_a_copy_nor_shows_in_it() {
    let trial = Trial::new(MySql, Postgres);
    (0..40).for_each(|place| {
        trial.source.exec(&format!("CREATE TABLE t{place} (id int PRIMARY KEY); INSERT INTO t{place} VALUES (1)"))
    });
    let busy = trial.source.again();
    busy.exec("BEGIN; INSERT INTO t0 VALUES (2)");
    trial.run();
    busy.exec("ROLLBACK");
    trial.source.tables().iter().for_each(|table| trial.assert_equal(table));
}

#[test]
fn a_grant_on_some_columns_is_enough_for_a_table_without_a_key() {
    let trial = Trial::new(Postgres, Sqlite);
    let user = &trial.source.name;
    trial.source.exec(&format!(
        "CREATE TABLE t AS SELECT n, 'x' AS secret FROM {}; ANALYZE t; CREATE USER {user}; GRANT SELECT (n) ON t TO {user}",
        numbers(2000)
    ));
    let source = trial.source.url.replace("postgres@", &format!("{user}@"));
    trial.between(&source, &trial.target.url, "defaults: {chunk_rows: 500, drop_columns: [secret]}").run();
    assert_eq!(trial.target.number("SELECT count(*) FROM t"), 2000);
}

#[test]
fn many_small_tables_share_round_trips_and_commits() {
    let (trial, tables) = (Trial::new(Postgres, Postgres), 128);
    let table = |place| format!("CREATE TABLE t{place} (id int PRIMARY KEY); INSERT INTO t{place} VALUES (1);");
    trial.source.exec(&(0..tables).map(table).collect::<String>());
    let (source, probes) = Proxy::counting(&trial.source, "LIMIT 0");
    let (target, commits) = Proxy::counting(&trial.target, "COMMIT\0");
    trial.between(&source.url, &target.url, "limits: {workers: 4}").run();
    trial.assert_equal("t127");
    assert!((1..=8).contains(&probes()), "{}", probes());
    assert!((tables..tables + 12).contains(&commits()), "{}", commits());
}

#[test]
fn plan_names_missing_privileges_with_their_fix() {
    let trial = Trial::new(Postgres, Postgres);
    let user = &trial.source.name;
    trial.source.exec(&format!("CREATE USER {user}; CREATE TABLE t (id int PRIMARY KEY)"));
    trial.target.exec("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    let as_user = |url: &str| url.replace("postgres@", &format!("{user}@"));
    trial
        .between(&as_user(&trial.source.url), &trial.target.url, "")
        .command("plan")
        .exits(2)
        .says(&["GRANT SELECT ON"]);
    trial
        .between(&trial.source.url, &as_user(&trial.target.url), "")
        .command("plan")
        .exits(0)
        .says(&["GRANT USAGE, CREATE ON SCHEMA public"]);
}

#[test]
fn rows_hidden_by_a_policy_are_not_silently_missed() {
    let trial = Trial::new(Postgres, Sqlite);
    let user = &trial.source.name;
    trial.source.exec(&format!(
        "CREATE USER {user}; CREATE TABLE t AS SELECT 1 AS n; GRANT SELECT ON t TO {user}; ALTER TABLE t ENABLE ROW LEVEL SECURITY"
    ));
    let source = trial.source.url.replace("postgres@", &format!("{user}@"));
    trial.between(&source, &trial.target.url, "").command("run").exits(2).says(&["row-level security", "BYPASSRLS"]);
}
