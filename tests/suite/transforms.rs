//! Guests in the path of a copy.

use crate::harness::Engine::*;
use crate::harness::{Trial, numbers, repository, round_robin};

#[test]
fn hash_gives_the_same_from_every_source() {
    for trial in round_robin() {
        trial.source.exec("CREATE TABLE t (id int PRIMARY KEY, email varchar(20)); INSERT INTO t VALUES (1, 'ü@example.com'), (2, NULL)");
        trial.pipeline("tables: [{from: t, transforms: [{hash: {columns: [email], secret: pepper}}]}]").run();
        assert_eq!(
            trial.target.all("t"),
            ["1|4c2e1ce971e43c8f8183d8ac7d4b2340dcb315f513ac495e6f3ae5f7f1639fc8", "2|NULL"]
        );
    }
}

#[test]
fn guests_chain_over_many_batches_and_every_row_is_accounted_for() {
    let trial = Trial::new(Postgres, MariaDb);
    trial.source.exec(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, email text, age int, note text);
         INSERT INTO t SELECT n, CASE WHEN n % 5 > 0 THEN 'Ab@X' || n END, n % 40, 'n' || n FROM {}",
        numbers(50_000)
    ));
    let guest = repository().join("guest-sdk/built/email.wasm");
    let keys = format!(
        "defaults: {{drop_columns: [age], transforms: [{{filter: id > 100}}, {{wasm: {}, config: {{min_age: 20}}}}]}}",
        guest.display()
    );
    let report = trial.pipeline(&keys).run_for_report();
    let wanted = trial
        .source
        .rows("SELECT id, replace(email, 'Ab@X', 'a*@x'), note FROM t WHERE id > 100 AND age >= 20 ORDER BY id");
    assert_eq!(trial.target.rows("SELECT * FROM t ORDER BY id"), wanted);
    assert_eq!(
        [&report["read"], &report["filtered"], &report["inserted"]],
        [50_000, 50_000 - wanted.len(), wanted.len()]
    );
}

#[test]
fn a_guest_that_cannot_run_changes_nothing() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT); INSERT INTO t VALUES (1, 'a')");
    let email = std::fs::read(repository().join("guest-sdk/built/email.wasm")).unwrap();
    for (name, bytes) in
        [("text", &b"fn main() {}"[..]), ("cut", &email[..9000]), ("empty", b"\0asm\x01\0\0\0"), ("email", &email)]
    {
        std::fs::write(trial.folder.path().join(format!("{name}.wasm")), bytes).unwrap();
    }
    for (transform, complaint) in [
        ("{wasm: absent.wasm}", "absent.wasm"),
        ("{wasm: text.wasm}", "not a WebAssembly file"),
        ("{wasm: cut.wasm}", "cut short"),
        ("{wasm: empty.wasm}", "not a rowferry guest"),
        ("{wasm: email.wasm}", "no column `age`"),
        ("{wasm: email.wasm, config: {min_aeg: 1}}", "min_aeg"),
        ("{hash: {columns: [email], secret: ''}}", "empty"),
        ("{filter: id = one}", "single quotes"),
    ] {
        trial
            .pipeline(&format!("tables: [{{from: t, transforms: [{transform}]}}]"))
            .command("run")
            .exits(2)
            .says(&["shop.yaml:3:", complaint]);
        assert_eq!(trial.target.tables(), [""; 0]);
    }
}
