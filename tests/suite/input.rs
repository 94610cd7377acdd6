//! URLs as people paste them, and files past their limits.

use std::fs;

use crate::harness::Engine::*;
use crate::harness::Trial;

#[test]
fn a_pasted_jdbc_url_works_and_no_parameter_is_dropped_in_silence() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    trial.target.exec("CREATE SCHEMA side");
    let address = |url: &str| url.split_once('@').unwrap().1.to_owned();
    let source = format!(
        "jdbc:mysql://{}?useSSL=true&useInformationSchema=true&user=rowferry&password=rowferry",
        address(&trial.source.url)
    );
    let target = format!("jdbc:postgresql://{}?user=postgres&currentSchema=side", address(&trial.target.url));
    let is_encrypted =
        "(SELECT variable_value FROM performance_schema.session_status WHERE variable_name = 'Ssl_cipher') <> ''";
    let keys = format!("defaults: {{where: \"{is_encrypted}\"}}");
    trial.between(&source, &target, &keys).run().says(&["useInformationSchema"]);
    assert_eq!(trial.target.all("side.t"), ["1"]);
    trial.between(&format!("{source}&useTurbo=true"), &target, "").command("run").exits(2).says(&["useTurbo"]);
}

#[test]
fn files_past_a_limit_are_refused() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE t (id int PRIMARY KEY)");
    let config = |value: &str| format!("defaults: {{transforms: [{{wasm: big.wasm, config: {value}}}]}}");
    let laughs: Vec<_> =
        (1..30).map(|level| format!("&a{level} [{}]", vec![format!("*a{}", level - 1); 9].join(", "))).collect();
    fs::File::create(trial.folder.path().join("big.wasm")).unwrap().set_len(65 << 20).unwrap();
    for (keys, cause) in [
        ("# padding\n".repeat(110_000), "1 MiB"),
        (config(&format!("{}{}", "[".repeat(200_000), "]".repeat(200_000))), "nested"),
        (format!("tables:\n  - \"t\nu\"\n{}", config(&"[".repeat(200_000))), "indent"),
        (config(&format!("[&a0 x, {}]", laughs.join(", "))), "aliases"),
        (config(&format!("[&a {}, {}]", "x".repeat(500_000), vec!["*a"; 100_000].join(", "))), "aliases"),
        (config("{}"), "64 MiB"),
    ] {
        let said = trial.pipeline(&keys).command("run").exits(2).says(&[cause]);
        assert!(said.stderr.len() < 1000);
    }
}
