//! A guest that misbehaves stops its table, by name. The host lives on, and writes nothing untransformed.

use crate::harness::Engine::*;
use crate::harness::{Said, Trial, exercise, numbers};

/// Table `t`, whose row 7731 sets the test guest off, and a bystander.
fn shop() -> Trial {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, secret TEXT); INSERT INTO t SELECT n, 'private' || n FROM {};
         CREATE TABLE other (n INT); INSERT INTO other VALUES (1)",
        numbers(9000)
    ));
    trial
}

fn run_through(trial: &Trial, guest: &str) -> Said {
    let limits = "limits: {guest_timeout: 2s, guest_memory: 64MiB}";
    trial.pipeline(&format!("{limits}\ntables: [other, {{from: t, transforms: [{guest}]}}]")).command("run")
}

#[track_caller]
fn stops(guest: &str, words: &[&str]) {
    let trial = shop();
    run_through(&trial, guest).exits(1).says(&["table t", ".wasm"]).says(words).never_says("private");
    assert_eq!(trial.target.all("t"), [""; 0]);
    trial.assert_equal("other");
}

macro_rules! misbehaviour {
    ($($name:ident: $mode:literal says $words:expr;)+) => {$(
        #[test]
        fn $name() {
            stops(&exercise("rust", $mode), &$words);
        }
    )+};
}

misbehaviour! {
    an_endless_loop: "loop" says ["id = 7731", "guest_timeout"];
    a_memory_bomb: "memory" says ["id = 7731", "64 MiB of memory"];
    a_stack_overflow: "stack" says ["id = 7731", "overflowed its stack"];
    a_panic: "panic" says ["id = 7731", "cannot handle ***", "lib.rs"];
    a_rejection: "reject" says ["id = 7731", "do not like ***"];
    a_log_flood: "flood" says ["id = 7731", "flooded the log"];
    a_runaway_fan_out: "fan-out" says ["id = 7731", "20000 rows", "limit"];
    an_undeclared_fan_out: "twice" says ["id = 7731", "without declaring a fan-out"];
    an_undeclared_filter: "skip" says ["without declaring that it filters"];
    a_value_outside_its_declared_type: "range" says ["id = 7731", "column copy", "out of range"];
    offsets_out_of_order: "raw-offsets" says ["malformed output", "column secret"];
    text_that_is_not_utf8: "raw-utf8" says ["malformed output", "UTF-8"];
}

#[test]
fn whole_columns_can_be_given_at_once() {
    let trial = shop();
    run_through(&trial, &exercise("rust", "raw")).exits(0);
    assert_eq!(trial.target.rows("SELECT secret FROM t WHERE id = 9000"), ["PRIVATE9000"]);
}

#[test]
fn a_line_for_each_row_is_cut_short_and_shows_no_hidden_value() {
    let said = run_through(&shop(), &exercise("rust", "chatter"))
        .exits(0)
        .says(&["saw ***", "the rest are dropped"])
        .never_says("private");
    assert!(said.stderr.lines().count() < 210);
}

#[test]
fn a_guest_sees_no_file_variable_or_network_and_cannot_sleep() {
    let trial = Trial::new(Sqlite, Sqlite);
    trial.source.exec("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mode = format!("look, file: {}, port: {}", trial.file.display(), listener.local_addr().unwrap().port());
    trial
        .pipeline(&format!("defaults: {{transforms: [{}]}}", exercise("python", &mode)))
        .run()
        .says(&["looking around"]);
    assert_eq!(trial.target.all("t"), ["1|{} FileNotFoundError FileNotFoundError PermissionError"]);
    assert!(listener.accept().is_err());
    trial
        .pipeline(&format!("defaults: {{transforms: [{}]}}", exercise("python", &mode.replace("look", "sleep"))))
        .run()
        .says(&["looking around"]);
}

/// A guest without any SDK, which declares nothing and answers every batch with these words.
fn by_hand(trial: &Trial, edit: (&str, &str), output: [u32; 8]) -> &'static str {
    let words: String = output.iter().flat_map(|word| word.to_le_bytes()).map(|byte| format!("\\{byte:02x}")).collect();
    let text = format!(
        r#"(module (memory (export "memory") 16)
             (data (i32.const 64) "{words}") (data (i32.const 128) "\01\00\00\00\00\00\00\00")
             (global $next (mut i32) (i32.const 1024))
             (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
               (global.get $next)
               (global.set $next (i32.and (i32.add (global.get $next) (i32.add (local.get 3) (i32.const 8))) (i32.const -8))))
             (func (export "rowferry:guest/api@1.0.0#declare") (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32) (i32.const 0))
             (func (export "rowferry:guest/api@1.0.0#transform") (param i32 i32 i32 i32 i32) (result i32) (i32.const 64))
             (func (export "rowferry:guest/api@1.0.0#map-type") (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32) (i32.const 0)))"#
    );
    std::fs::write(trial.folder.path().join("hand.wasm"), wat::parse_str(text.replace(edit.0, edit.1)).unwrap())
        .unwrap();
    "{wasm: hand.wasm}"
}

#[test]
fn a_core_module_can_export_the_abi_by_hand() {
    let trial = shop();
    run_through(&trial, by_hand(&trial, ("", ""), [0; 8])).exits(0);
    trial.assert_equal("t");
}

#[test]
fn malformed_answers_and_traps() {
    for (edit, output, words) in [
        (("", ""), [0, 1, 128, 2, 0, 0, 0, 0], "ascending order"),
        (("", ""), [0, 0, 0, 0, 256, 1, 0, 0], "1 columns, not the 0 declared"),
        (("", ""), [0, 1, 128, 1 << 28, 0, 0, 0, 0], "hand.wasm failed"),
        (("(result i32) (i32.const 64)", "(result i32) unreachable"), [0; 8], "unreachable"),
    ] {
        let trial = shop();
        run_through(&trial, by_hand(&trial, edit, output)).exits(1).says(&["table t", "hand.wasm", words]);
        assert_eq!(trial.target.all("t"), [""; 0]);
    }
}

#[test]
fn a_guest_of_the_wrong_version_or_shape_is_refused_at_load() {
    for (edit, words) in [
        (("@1.0.0", "@2.0.0"), "built for ABI 2.0.0"),
        (("#transform\") (param i32 ", "#transform\") (param "), "transform"),
        (("#map-type", "#other"), "map-type"),
        (("(module ", "(module (import \"env\" \"open\" (func))"), "env"),
    ] {
        let trial = shop();
        run_through(&trial, by_hand(&trial, edit, [0; 8])).exits(2).says(&["hand.wasm", words]);
        assert_eq!(trial.target.tables(), [""; 0]);
    }
}
