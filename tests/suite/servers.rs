//! Servers as they come: odd settings, and warehouses that only speak MySQL's protocol.

use crate::harness::Engine::*;
use crate::harness::{Fate, Proxy, Server, Trial, beside_writes, numbers};

const TEXT: &str = r#"CREATE TABLE "Notes" ("Id" int PRIMARY KEY, "say ""hi""" varchar(20) DEFAULT 'a\b', pad char(5));
    INSERT INTO "Notes" VALUES (0, 'it''s \ "so"', 'x'), (1, '', NULL); CREATE TABLE loose (v int); INSERT INTO loose VALUES (1), (1)"#;

fn with_odd_settings(server: &Server) {
    let trial = server.as_target(Postgres);
    trial.source.exec(&TEXT.replace("char(5)", "varchar(5)"));
    for _ in 0..2 {
        trial.run();
        assert_eq!(trial.target.all("notes"), trial.source.all("\"Notes\""));
        assert_eq!(trial.target.rows("SELECT v FROM loose"), ["1", "1"]);
    }
    trial.command("verify").exits(0);
    trial.pipeline("mode: cdc\ntables: [Notes]").run();
    trial.source.exec(r#"UPDATE "Notes" SET pad = '\n'"#);
    trial.run();
    assert_eq!(trial.target.all("notes"), trial.source.all("\"Notes\""));

    // The server would cut the value, and only warn.
    trial.target.exec("CREATE TABLE narrow (id int PRIMARY KEY, v varchar(2))");
    trial.source.exec("CREATE TABLE narrow (id int PRIMARY KEY, v text); INSERT INTO narrow VALUES (1, 'long')");
    trial.pipeline("name: other\ntables: [narrow]").command("run").exits(1).says(&["id = 1"]);
    assert_eq!(trial.target.all("narrow"), [""; 0]);

    let trial = server.as_source(Sqlite);
    trial.source.exec(&TEXT.split("; CREATE TABLE loose").next().unwrap().replace('\\', "\\\\"));
    trial.pipeline("mode: cdc").sync("notes");
    trial.source.exec(r#"UPDATE "NOTES" SET pad = '\\'"#);
    trial.sync("notes");
    trial.source.exec(r#"TRUNCATE "NoTeS""#);
    trial.sync("notes");
}

fn with_a_small_packet(server: &Server) {
    let trial = server.as_target(Postgres);
    trial
        .source
        .exec("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, repeat('x', 1500000))");
    trial.command("run").exits(1).says(&["id = 2", "max_allowed_packet"]);
    trial.target.administer("SET GLOBAL max_allowed_packet = 4194304");
    trial.target.reconnect();
    trial.sync("t");

    // A longer row than the source's own limit is still read.
    let trial = server.as_source(Postgres);
    trial
        .source
        .exec("CREATE TABLE t (id int PRIMARY KEY, v longtext); INSERT INTO t VALUES (1, repeat('x', 3000000))");
    trial.source.administer("SET GLOBAL max_allowed_packet = 1048576");
    trial.pipeline("mode: cdc").sync("t");
    trial.source.exec("UPDATE t SET id = 2");
    trial.sync("t");
}

fn with_a_purged_binlog(server: &Server) {
    let trial = server.as_source(Sqlite);
    trial.source.exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    trial.pipeline("mode: cdc").sync("t");
    trial.source.exec("INSERT INTO t VALUES (2); FLUSH BINARY LOGS");
    crate::harness::wait_until("the old files are gone", || {
        trial.source.exec("PURGE BINARY LOGS BEFORE '2999-01-01'");
        trial.source.rows("SHOW BINARY LOGS").len() == 1
    });
    trial.run().says(&["binlog"]);
    trial.assert_equal("t");
}

/// The server does not renew its list of transactions while a monitor keeps reading it.
fn with_a_busy_monitor(server: &Server) {
    let trial = server.as_source(Sqlite);
    trial.source.exec("CREATE TABLE t (id INT PRIMARY KEY, version INT); INSERT INTO t VALUES (1, 1), (2, 2)");
    trial.pipeline("mode: incremental\ndefaults: {cursor: version}").run();
    let slow = trial.source.again();
    beside_writes(
        &trial.source,
        |_| "SELECT count(*) FROM information_schema.innodb_trx".into(),
        || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            slow.exec("BEGIN; UPDATE t SET version = 3 WHERE id = 1");
            trial.source.exec("UPDATE t SET version = 4 WHERE id = 2");
            trial.run();
        },
    );
    slow.exec("COMMIT");
    trial.sync("t");
}

fn with_required_tls(server: &Server) {
    let (trial, ca) = (server.as_source(Sqlite), std::env::var("ROWFERRY_TEST_CA").unwrap());
    trial.source.exec(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); SET GLOBAL require_secure_transport = ON",
    );
    let with =
        |parameters: &str| trial.between(&format!("{}?{parameters}", trial.source.url), &trial.target.url, "mode: cdc");
    with("ssl-mode=disabled").command("run").exits(1).says(&["insecure transport"]);
    with("ssl-mode=verify_ca").command("run").exits(1).says(&["certificate"]);
    with(&format!("ssl-ca={ca}")).sync("t");
    trial.source.exec("INSERT INTO t VALUES (2)");
    with("").sync("t");
    trial.source.exec("SET GLOBAL require_secure_transport = OFF");
}

/// One test, since a server takes seconds to start.
#[test]
fn mysql_with_odd_settings_a_small_packet_a_purged_binlog_a_monitor_and_required_tls() {
    let options = [
        "--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH",
        "--lower-case-table-names=1",
        "--sql-require-primary-key=ON",
        "--max-allowed-packet=1M",
        "--autocommit=0",
    ];
    let server = Server::start(MySql, &options);
    [with_odd_settings, with_a_small_packet, with_a_purged_binlog, with_a_busy_monitor, with_required_tls]
        .iter()
        .for_each(|check| check(&server));
}

/// Prepares nothing, takes no session setting, and calls the columns of a key nullable.
fn warehouse(command: &[u8]) -> Fate {
    const PREPARE: u8 = 0x16;
    let text = String::from_utf8_lossy(&command[1..]);
    match command[0] {
        PREPARE => Fate::Refuse,
        _ if text.starts_with("SET ") || text.contains("CONSISTENT SNAPSHOT") => Fate::Refuse,
        kind if text.contains("is_nullable") => {
            let text = text.replace("is_nullable", "if(column_key = 'PRI', 'YES', is_nullable)");
            Fate::Replace([&[kind], text.as_bytes()].concat())
        }
        _ => Fate::Pass,
    }
}

#[test]
fn a_warehouse_is_a_source() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(&format!(
        "CREATE TABLE t (a int, b varchar(9), needed decimal(9,2) NOT NULL, optional datetime(3), at timestamp NULL, PRIMARY KEY (a, b));
         INSERT INTO t SELECT n, 'ü', 1.50, '2020-01-02 03:04:05.678', '2020-06-01 12:00:00' FROM {}",
        numbers(500)
    ));
    let proxy = Proxy::before(&trial.source, warehouse);
    trial.between(&proxy.url, &trial.target.url, "defaults: {chunk_rows: 100}").run();
    assert!(proxy.has_meddled());
    let required = "SELECT attname::text FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND attnotnull ORDER BY 1";
    assert_eq!(trial.target.rows(required), ["a", "b", "needed"]);
    let all = "SELECT count(*), b, needed, optional, at AT TIME ZONE 'UTC' FROM t GROUP BY 2, 3, 4, 5";
    assert_eq!(trial.target.rows(all), ["500|ü|1.50|2020-01-02 03:04:05.678|2020-06-01 12:00:00"]);
    trial.command("verify").exits(0);
}

#[test]
fn a_warehouse_is_a_target() {
    let trial = Trial::new(Postgres, MySql);
    trial.source.exec(r"CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'ü\'''), (1, NULL)");
    let proxy = Proxy::before(&trial.target, warehouse);
    trial.between(&trial.source.url, &proxy.url, "").sync("t");
    trial.source.exec("UPDATE t SET v = 'new' WHERE id = 1");
    trial.sync("t");
    assert!(proxy.has_meddled());

    trial.source.exec("CREATE TABLE u (at timestamptz); INSERT INTO u VALUES (now())");
    trial.between(&trial.source.url, &proxy.url, "defaults: {types: {at: timestamp(6)}}");
    trial.command("run").exits(1).says(&["column at would be shifted"]);
}
