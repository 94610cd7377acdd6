//! `watch` takes up changed guests and pipeline files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::harness::{Engine, Service, Trial, exercise, numbers, stamping, wait_until, with_log};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (0, 0)";
const STAMP: &str = "transforms: [{wasm: stamp.wasm, config: {mode: stamp}}]";
const PANICS: u32 = 666_666;
const WIDE: u32 = 900_000;
const FILE: &str = "shop.yaml";

/// Writes a version of the guest beside the pipeline.
fn save(trial: &Trial, version: u32) -> PathBuf {
    let path = trial.folder.path().join("stamp.wasm");
    fs::write(&path, stamping(version)).unwrap();
    path
}

fn save_by_rename(path: &Path, bytes: &[u8]) {
    let beside = path.with_extension("tmp");
    fs::write(&beside, bytes).unwrap();
    fs::rename(beside, path).unwrap();
}

#[track_caller]
fn wait_for_rows(trial: &Trial, sql: &str, wanted: &[&str]) {
    wait_until(&format!("{sql} gives {wanted:?}"), || trial.target.try_rows(sql).is_ok_and(|rows| rows == wanted));
}

/// Appended changes would show a row that arrives twice.
fn swap_under_a_stream(trial: &Trial, swaps: u32) {
    trial.source.exec(TABLE);
    if trial.source.engine == Engine::Postgres {
        trial.source.exec("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    let guest = save(trial, 0);
    trial.pipeline(&format!("mode: cdc\ndefaults: {{write: append, on_transform_change: keep, {STAMP}}}"));
    let mut service = trial.watch();
    service.shows(FILE, "/state", "following");
    let written = std::thread::scope(|scope| {
        let source = trial.source.again();
        let (writing, ended) = mpsc::channel::<()>();
        let writer = scope.spawn(move || {
            (1..).take_while(|_| ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)).fold(
                0,
                |_, id| {
                    source.exec(&format!("INSERT INTO t VALUES ({}, {id}), ({}, {id})", 2 * id - 1, 2 * id));
                    2 * id
                },
            )
        });
        for version in 1..=swaps {
            let good = stamping(version);
            let (broken, why) = match version / 2 % 4 {
                0 => (good[..good.len() / 2].to_vec(), "cut short"),
                1 => (Vec::new(), "not a WebAssembly file"),
                2 => (stamping(PANICS), "guest stamp.wasm failed"),
                _ => (b"\0asm\x01\0\0\0".to_vec(), "not a rowferry guest"),
            };
            if version % 2 == 0 {
                fs::write(&guest, broken).unwrap();
                service.shows(FILE, "/refused/message", why);
            }
            if version % 3 == 0 {
                save_by_rename(&guest, &good)
            } else {
                fs::write(&guest, good).unwrap()
            }
            wait_for_rows(trial, "SELECT max(stamp) FROM t", &[&version.to_string()]);
        }
        drop(writing);
        writer.join().unwrap()
    });
    wait_for_rows(trial, "SELECT max(id) FROM t", &[&written.to_string()]);
    let column = |name: &str| {
        trial
            .target
            .rows(&format!("SELECT {name} FROM t ORDER BY id"))
            .iter()
            .map(|value| value.parse().unwrap())
            .collect::<Vec<u32>>()
    };
    assert_eq!(column("id"), (0..=written).collect::<Vec<_>>());
    let mut stamps = column("stamp");
    assert!(stamps[1..].chunks(2).all(|transaction| transaction[0] == transaction[1]));
    stamps.dedup();
    assert_eq!(stamps, (0..=swaps).collect::<Vec<_>>());
    let pipeline = service.pipeline(FILE);
    assert_eq!((&pipeline["counts"]["reloads"], &pipeline["counts"]["errors"]), (&swaps.into(), &0.into()));
    assert!(pipeline["refused"].is_null());
    service.stop();
}

#[test]
fn swaps_under_a_stream_stamp_each_row_once_and_in_order() {
    // Enough for each broken file to meet each way of saving.
    swap_under_a_stream(&Trial::new(Engine::MySql, Engine::Postgres), 24);
}

#[test]
fn swaps_hold_for_the_other_logs_and_targets() {
    with_log().skip(1).for_each(|trial| swap_under_a_stream(&trial, 8));
}

#[test]
fn old_rows_follow_a_new_guest_and_other_tables_are_left_alone() {
    for mode in ["mode: cdc", "every: 1h", "mode: incremental\ndefaults: {cursor: v}"] {
        let trial = Trial::new(Engine::MySql, Engine::Postgres);
        trial.source.exec(&format!("{TABLE}; CREATE TABLE u (id INT PRIMARY KEY, v INT); INSERT INTO u VALUES (1, 1)"));
        save(&trial, 1);
        let service = trial.pipeline(&format!("{mode}\ntables: [u, {{from: t, {STAMP}}}]")).watch();
        wait_for_rows(&trial, "SELECT stamp FROM t", &["1"]);
        let before = service.shows(FILE, "/state", if mode == "mode: cdc" { "following" } else { "idle" });
        save(&trial, WIDE);
        wait_for_rows(&trial, "SELECT stamp, again FROM t", &["900000|900000"]);
        let after = service.shows(FILE, "/state", before["state"].as_str().unwrap());
        assert_eq!(
            (&after["tables"][0]["rows_read"], &after["tables"][1]["rows_read"]),
            (&2.into(), &1.into()),
            "{mode}"
        );
        assert_eq!(after["next_run"], before["next_run"]);
        assert_ne!(after["guests"][0]["hash"], before["guests"][0]["hash"]);
        assert_eq!(after["reloads"][0]["files"][0], "stamp.wasm");
    }
}

#[test]
fn a_copy_never_mixes_versions() {
    let trial = Trial::new(Engine::Postgres, Engine::MySql);
    trial.source.exec(&format!("{TABLE}; INSERT INTO t SELECT n, n FROM {}", numbers(2999)));
    save(&trial, 1);
    let keys = format!(
        "limits: {{rows_per_second: 600, workers: 1}}\ndefaults: {{chunk_rows: 100, on_transform_change: keep, {STAMP}}}"
    );
    let service = trial.pipeline(&keys).watch();
    wait_for_rows(&trial, "SELECT DISTINCT stamp FROM t", &["1"]);
    save(&trial, 2);
    let pipeline = service.shows(FILE, "/state", "idle");
    assert_eq!(trial.target.rows("SELECT stamp, count(*) FROM t GROUP BY stamp"), ["2|3000"]);
    assert!(pipeline["tables"][0]["rows_read"].as_u64().unwrap() < 6000, "the first copy ran to its end");
}

#[test]
fn a_guests_new_column_is_a_schema_change() {
    // A run that starts at once after the `reset` would store the old columns again.
    for mode in ["mode: cdc", "every: 1ms"] {
        let trial = Trial::new(Engine::MariaDb, Engine::Sqlite);
        trial.source.exec(TABLE);
        save(&trial, 1);
        let service = trial.pipeline(&format!("{mode}\ndefaults: {{on_schema_change: stop, {STAMP}}}")).watch();
        wait_for_rows(&trial, "SELECT * FROM t", &["0|0|1"]);
        save(&trial, WIDE);
        service.shows(FILE, "/refused/message", "`on_schema_change` is `stop`");
        trial.source.exec("INSERT INTO t VALUES (1, 1)");
        wait_for_rows(&trial, "SELECT * FROM t", &["0|0|1", "1|1|1"]);
        trial.command("reset --table t").exits(0);
        wait_for_rows(&trial, "SELECT DISTINCT again FROM t", &["900000"]);
    }
}

#[test]
fn an_edit_that_would_expose_more_waits_for_accept() {
    // Runs that follow each other at once meet the `accept` at any point.
    for (mode, times) in [("mode: cdc", 1), ("every: 1ms", 8)] {
        let trial = Trial::new(Engine::Postgres, Engine::MariaDb);
        trial.source.exec("CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO t VALUES (1, 'ada')");
        let masked = format!("{mode}\ndefaults: {{transforms: [{{mask: {{columns: name}}}}]}}");
        let service = trial.pipeline(&masked).watch();
        wait_for_rows(&trial, "SELECT name FROM t", &["***"]);
        trial.pipeline(mode);
        service.shows(FILE, "/refused/advice", "rowferry accept");
        trial.source.exec("INSERT INTO t VALUES (2, 'bo')");
        wait_for_rows(&trial, "SELECT name FROM t ORDER BY id", &["***", "**"]);
        trial.command("accept").exits(0);
        trial.wait_for_equal("t");
        for _ in 1..times {
            trial.pipeline(&masked);
            wait_for_rows(&trial, "SELECT name FROM t ORDER BY id", &["***", "**"]);
            trial.pipeline(mode);
            service.shows(FILE, "/refused/advice", "rowferry accept");
            trial.command("accept").exits(0);
            trial.wait_for_equal("t");
        }
    }
}

#[test]
fn a_file_is_read_only_when_it_is_whole_and_a_broken_one_changes_nothing() {
    let trial = Trial::new(Engine::Postgres, Engine::Sqlite);
    trial
        .source
        .exec(&format!("{TABLE}; CREATE TABLE u (id INT PRIMARY KEY); CREATE TABLE unwanted (id INT PRIMARY KEY)"));
    let service = trial.pipeline("mode: cdc\ntables: [t]").watch();
    service.shows(FILE, "/state", "following");
    let flows = |id: u32| {
        trial.source.exec(&format!("INSERT INTO t VALUES ({id}, 0)"));
        trial.wait_for_equal("t");
    };
    trial.pipeline("mode: cdc\ntables: [t");
    service.shows(FILE, "/refused/message", "shop.yaml:");
    flows(1);
    trial.pipeline("mode: cdc\ntables: [t, v]");
    service.shows(FILE, "/refused/message", "`v`");
    flows(2);

    // The first two lines are a pipeline that would copy every table, and drop the slot.
    let mut file = fs::File::create(&trial.file).unwrap();
    write!(file, "source: {}\ntarget: {}\n", trial.source.url, trial.target.url).unwrap();
    std::thread::sleep(Duration::from_millis(1500));
    write!(file, "mode: cdc\r\ntables: [t, u]\r\n").unwrap();
    drop(file);
    trial.wait_for_equal("u");

    // As editors that keep a backup do.
    let text = fs::read(&trial.file).unwrap();
    fs::rename(&trial.file, trial.file.with_extension("yaml~")).unwrap();
    std::thread::sleep(Duration::from_millis(100));
    fs::write(&trial.file, [&text[..], b"# again\n"].concat()).unwrap();
    service.shows(FILE, "/counts/reloads", "2");
    flows(3);
    assert_eq!(trial.target.tables(), ["_rowferry_progress", "t", "u"]);
    assert_eq!(service.pipeline(FILE)["tables"][0]["rows_read"], 1);
}

#[test]
fn kubernetes_swaps_a_link_to_all_files() {
    let trial = Trial::new(Engine::Sqlite, Engine::Postgres);
    trial.source.exec(TABLE);
    let mount = trial.folder.path().join("mount");
    let publish = |version: u32, to: &str| {
        let folder = format!("..2027_{version}");
        fs::create_dir_all(mount.join(&folder)).unwrap();
        trial.pipeline(&format!("tables: [{{from: t, to: {to}, {STAMP}}}]"));
        fs::rename(&trial.file, mount.join(&folder).join(FILE)).unwrap();
        fs::write(mount.join(&folder).join("stamp.wasm"), stamping(version)).unwrap();
        symlink(&folder, mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    };
    publish(1, "first");
    [FILE, "stamp.wasm"]
        .into_iter()
        .for_each(|name| symlink(Path::new("..data").join(name), mount.join(name)).unwrap());
    let service = Service::start(&[&mount], &[]);
    wait_for_rows(&trial, "SELECT stamp FROM first", &["1"]);
    for version in 2..=3 {
        publish(version, "second");
        fs::remove_dir_all(mount.join(format!("..2027_{}", version - 1))).unwrap();
        wait_for_rows(&trial, "SELECT stamp FROM second", &[&version.to_string()]);
    }
    assert_eq!(trial.target.rows("SELECT stamp FROM first"), ["1"]);
    assert_eq!(service.status()["pipelines"].as_array().unwrap().len(), 1);
}

#[test]
fn a_type_mapper_is_reloaded_even_if_it_comes_late() {
    let trial = Trial::new(Engine::MySql, Engine::Postgres);
    trial.source.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)");
    let service = Service::start(&[trial.folder.path()], &[]);
    service.shows(FILE, "/state", "idle");
    trial.pipeline("type_mapper: {wasm: new/types.wasm, config: {mode: echo}}");
    service.shows(FILE, "/refused/message", "types.wasm");
    fs::create_dir(trial.folder.path().join("new")).unwrap();
    fs::write(trial.folder.path().join("new/types.wasm"), stamping(0)).unwrap();
    wait_until("the type has changed", || trial.target.columns("t") == ["id integer", "n bigint"]);
}

#[test]
fn a_table_that_its_guest_has_stopped_goes_on_once_that_is_mended() {
    let trial = Trial::new(Engine::MySql, Engine::Sqlite);
    trial.source.exec("CREATE TABLE t (id INT PRIMARY KEY, secret TEXT); CREATE TABLE u (id INT PRIMARY KEY)");
    let keys = |mode| format!("mode: cdc\ntables: [u, {{from: t, transforms: [{}]}}]", exercise("rust", mode));
    let service = trial.pipeline(&keys("reject")).watch();
    service.shows(FILE, "/state", "following");
    trial.source.exec("INSERT INTO t VALUES (7731, 'x'); INSERT INTO u VALUES (1)");
    service.shows(FILE, "/tables/0/error/message", "rejected it");
    trial.wait_for_equal("u");
    service.logs("id = 7731");
    assert!(!service.get("api/status").1.contains("id = 7731"));
    trial.pipeline(&keys("chatter"));
    wait_for_rows(&trial, "SELECT secret FROM t", &["hidden"]);
    service.shows(FILE, "/tables/0/error", "null");
    assert!(service.logs("saw")["span"]["file"].as_str().unwrap().ends_with(FILE));
}

#[test]
fn files_come_and_go_and_a_slot_that_is_left_is_reported() {
    let trial = Trial::new(Engine::Postgres, Engine::MySql);
    trial.source.exec(TABLE);
    let folder = trial.folder.path().join("pipelines");
    fs::create_dir(&folder).unwrap();
    let service = Service::start(&[&folder], &[]);
    service.logs("holds no .yaml");
    trial.pipeline("name: shop\nmode: cdc");
    fs::copy(&trial.file, folder.join("a.YML")).unwrap();
    trial.wait_for_equal("t");

    fs::copy(&trial.file, folder.join("b.yaml")).unwrap();
    service.shows("b.yaml", "/refused/message", "already runs a pipeline named shop");
    fs::remove_file(folder.join("a.YML")).unwrap();
    service.shows("b.yaml", "/state", "following");
    assert!(service.pipeline("a.YML").is_null());

    fs::remove_file(folder.join("b.yaml")).unwrap();
    let slot =
        trial.source.rows("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()").remove(0);
    wait_until("the slot is reported", || {
        service.get("metrics").1.contains(&format!("abandoned_slot_bytes{{slot=\"{slot}\"}}"))
    });
    let advice = service.logs(&format!("has left replication slot {slot}"))["advice"].take();
    trial.source.exec(advice.as_str().unwrap().split_once("on the source: ").unwrap().1);
    wait_until("the report has gone", || service.status()["leftovers"] == serde_json::json!([]));
    assert_eq!(trial.source.number("SELECT count(*) FROM pg_publication"), 0);
}
