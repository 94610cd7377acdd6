//! `guest new`, `build` and `try`, and type mappers.

use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::json;

use crate::harness::Engine::*;
use crate::harness::{Said, Trial, build, example, exercise, repository, rowferry, toolchain};

#[test]
fn a_new_rust_project_passes_its_own_tests() {
    let folder = tempfile::tempdir().unwrap();
    let new = || Said::by(rowferry().args(["guest", "new", "--lang", "rust"]).arg(folder.path()));
    new().exits(0).says(&["src/lib.rs", "guest build"]);
    new().exits(2).says(&["not empty"]);
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests");
    Said::by(Command::new("cargo").arg("test").current_dir(&folder).env("CARGO_TARGET_DIR", target))
        .exits(0)
        .says(&["1 passed"]);
}

#[test]
fn a_missing_tool_is_named_with_how_to_get_it() {
    for (language, words) in [
        ("rust", "rustup"),
        ("python", "pip install componentize-py"),
        ("js", "Node.js"),
        ("go", "go.dev"),
        ("c", "ziglang"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        Said::by(rowferry().args(["guest", "new", "--lang", language]).arg(folder.path())).exits(0);
        Said::by(rowferry().args(["guest", "build"]).arg(folder.path()).env("PATH", folder.path()))
            .exits(1)
            .says(&["installed", words]);
    }
    build(tempfile::tempdir().unwrap().path()).exits(2).says(&["guest new"]);
}

#[test]
fn watch_rebuilds_and_a_broken_build_leaves_the_last_guest() {
    let folder = tempfile::tempdir().unwrap();
    Said::by(rowferry().args(["guest", "new", "--lang", "go"]).arg(folder.path())).exits(0);
    let (source, built) = (folder.path().join("guest.go"), folder.path().join("guest.wasm"));
    let text = std::fs::read_to_string(&source).unwrap();
    let mut watcher = toolchain().args(["guest", "build", "--watch"]).arg(folder.path()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut next_guest =
        || lines.find(|line| line.as_ref().unwrap() == "waiting for changes").and_then(|_| std::fs::read(&built).ok());
    let first = next_guest();
    std::fs::write(&source, "not go").unwrap();
    let after_mistake = next_guest();
    std::fs::write(&source, text.replace("'*'", "'#'")).unwrap();
    let after_edit = next_guest();
    watcher.kill().unwrap();
    Said::from(watcher.wait_with_output().unwrap()).says(&["go failed"]);
    assert!(first.is_some() && first == after_mistake && after_edit.is_some() && first != after_edit);
}

#[test]
fn try_shows_real_rows_and_writes_nothing() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(
        "CREATE TABLE t (id int PRIMARY KEY, tags text); INSERT INTO t VALUES (1, 'a b'), (2, NULL), (3, 'too bad')",
    );
    trial.pipeline(&format!("defaults: {{transforms: [{}]}}", exercise("rust", "split")));
    let shown = trial.command("guest try --table t --rows 2 --json").exits(0).json();
    assert_eq!(shown["before"]["rows"], json!([["1", "a b"], ["2", null]]));
    assert_eq!(
        shown["after"],
        json!({"columns": ["id", "place", "word", "note"], "rows": [["1", "0", "a", "t copy"], ["1", "1", "b", "t copy"]]})
    );
    trial.command("guest try --table t").exits(1).says(&["before:", "t copy", "id = 3", "a bad tag"]);
    assert_eq!(trial.target.tables(), [""; 0]);
}

#[test]
fn a_rebuilt_guest_never_waits_and_old_rows_follow_it() {
    let trial = Trial::new(Sqlite, Postgres);
    trial.source.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT, age INT); INSERT INTO t VALUES (1, 'Ann@X', 30), (2, 'Kid@X', 9)");
    let guest = trial.folder.path().join("guest.wasm");
    trial.pipeline("defaults: {transforms: [{wasm: guest.wasm, config: {mode: echo}}]}");
    // The Python example takes any config, and the test guest lets every row through.
    std::fs::copy(example("python"), &guest).unwrap();
    trial.run();
    assert_eq!(trial.target.all("t"), ["1|a**@x|30"]);
    std::fs::copy(example("rust").replace("example", "exercise"), &guest).unwrap();
    trial.sync("t");
}

#[test]
fn the_example_type_mapper_converts_values_and_plan_says_who_chose() {
    let trial = Trial::new(MySql, Postgres);
    trial.source.exec(
        "CREATE TABLE p (id binary(16) PRIMARY KEY); INSERT INTO p VALUES (0x000102030405060708090a0b0c0d0e0f);
         CREATE TABLE t (id int PRIMARY KEY, yes tinyint(1) NOT NULL DEFAULT 1, level tinyint(1), at datetime NOT NULL, p binary(16), FOREIGN KEY (p) REFERENCES p (id));
         INSERT INTO t SELECT 1, 7, 1, '0000-00-00', id FROM p",
    );
    let mapper = repository().join("guest-sdk/built/mysql-types.wasm");
    trial.pipeline(&format!("type_mapper: {{wasm: {}}}\ndefaults: {{types: {{level: smallint}}}}", mapper.display()));
    let plan = trial.command("plan --json").exits(0).json();
    let choosers: Vec<_> =
        plan["tables"][1]["columns"].as_array().unwrap().iter().map(|column| column["chosen_by"].clone()).collect();
    assert_eq!(choosers, ["built-in", "type mapper", "types", "built-in", "type mapper"]);
    trial.source.exec("UPDATE t SET level = 7");
    trial.run().never_says("warning");
    trial.target.exec("INSERT INTO t (id) VALUES (2)");
    assert_eq!(trial.target.all("t"), ["1|t|7|NULL|00010203-0405-0607-0809-0a0b0c0d0e0f", "2|t|NULL|NULL|NULL"]);
    assert!(trial.target.try_rows("INSERT INTO t (id, p) VALUES (3, gen_random_uuid())").is_err());
}

#[test]
fn what_a_type_mapper_returns_is_checked_before_it_reaches_ddl() {
    let trial = Trial::new(Sqlite, Postgres);
    trial.source.exec("CREATE TABLE t (n INT, tags TEXT)");
    for (mode, words) in [
        ("echo, answer: 'int); DROP TABLE users; --'", "not the name of a type"),
        ("echo, answer: int references users", "not the name of a type"),
        ("echo, answer: nonsense", "no type `nonsense`"),
        ("split", "use a transform"),
    ] {
        trial.pipeline(&format!("type_mapper: {}", exercise("rust", mode))).command("run").exits(2).says(&[words]);
    }
    assert_eq!(trial.target.tables(), [""; 0]);
}
