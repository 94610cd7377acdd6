use std::path::Path;

use super::*;

const ENDS: &str = "source: mysql://app:hunter2@db/shop\ntarget: sqlite://out.db\n";

fn load(text: &str) -> Result<Pipeline> {
    Pipeline::from_origin(Origin::new(Path::new("dir/shop.yaml"), text))
}

fn complaint(text: &str) -> String {
    let error = load(text).unwrap_err();
    assert_eq!(error.exit_status(), 2);
    error.to_string()
}

#[test]
fn two_lines_select_every_table() {
    let pipeline = load(ENDS).unwrap();
    assert_eq!(pipeline.name, "shop");
    assert_eq!(pipeline.tables[0].from.as_deref(), Some("*"));
    assert_eq!(pipeline.target, Endpoint::Sqlite("dir/out.db".into()));
    assert_eq!(pipeline.source_urls(), "mysql://app:***@db/shop");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let clean = format!("{ENDS}tables:\n  - 2024\n  - from: b\n    key: id\n");
    let saved = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
    assert_eq!(format!("{:?}", load(&saved).unwrap()), format!("{:?}", load(&clean).unwrap()));
}

#[test]
fn mistakes_show_the_line_and_the_way_out() {
    for (rest, wanted) in [
        ("tables:\n  - from: a\n    colums: [id]\n", ["dir/shop.yaml:5:5", "did you mean `columns`?"]),
        ("Tables: [a]\n", ["shop.yaml:3:1", "did you mean `tables`?"]),
        ("defaults: {write: Upsert}\n", ["shop.yaml:3:19", "did you mean `upsert`?"]),
        ("limits: {memory: lots}\n", ["shop.yaml:3:18", "such as 256MiB"]),
        ("tables:\n  - to: a\n", ["shop.yaml:4:5", "no `from`"]),
        ("tables:\n", ["shop.yaml:3:", "`tables` is empty"]),
        ("tables:\n  - from: a\n    where:\n", ["shop.yaml:5:", "empty"]),
        ("tables:\n  - from: *\n", ["shop.yaml:4:", "in quotes"]),
        ("name: ${ROWFERRY_UNSET}\n", ["shop.yaml:3:7", "ROWFERRY_UNSET is not set"]),
        ("defaults:\n  transforms:\n    - {filter: a = 1, wasm: b}\n", ["shop.yaml:5:", "one of `wasm`"]),
    ] {
        let said = complaint(&format!("{ENDS}{rest}"));
        assert!(wanted.iter().all(|part| said.contains(part)), "{said}");
    }
}

#[test]
fn no_complaint_shows_a_secret() {
    for text in [
        "source: mysqk://app:hunter2@db/shop\ntarget: sqlite://a\n",
        "source: app:hunter2@db/shop\ntarget: sqlite://a\n",
        "sorce: app:hunter2@db/shop\n",
        "source:mysql://app:hunter2@db/shop\n",
        "{source:mysql://app:hunter2@db/shop}\n",
        "source: mysql://app:hunter2@db:port/shop\ntarget: sqlite://a\n",
        "source: sqlite://a\ntarget: sqlite://b\ndefaults: {transforms: [{hash: {secrt: hunter2}}]}\n",
        "source: sqlite://a\ntarget: sqlite://b\ndefaults: {transforms: [{hash: hunter2}]}\n",
    ] {
        let said = complaint(text);
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn passwords_hold_any_character() {
    for password in ["p@ss", "a#b", "50%", "a/b?c", "$x", "a:b", "ü ü"] {
        let Endpoint::MySql(server) =
            Endpoint::expand(&format!("mysql://app:{password}@db/shop"), Path::new("")).unwrap()
        else {
            panic!("not MySQL")
        };
        let url = server.expose_base();
        assert_eq!(percent_encoding::percent_decode_str(url.password().unwrap()).decode_utf8().unwrap(), password);
        assert_eq!((url.host_str(), url.path()), (Some("db"), "/shop"));
    }
    let in_query = Endpoint::parse("postgres://db/shop?user=a@b&password=hunter2", Path::new("")).unwrap();
    assert_eq!(in_query.to_string(), "postgres://db/shop?user=a%40b&password=***");
}
