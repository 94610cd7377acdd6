//! Kills, rivals and other tools, on a disk and in S3.

use std::fs;

use super::TABLE;
use crate::harness::{Engine, Lake, S3, S3_KEYS, Said, numbers, python, read_hudi, rowferry, wait_until};

#[test]
fn a_killed_copy_stays_invisible_and_resumes() {
    for (lake, partitions) in Lake::each(Engine::MariaDb).zip(["", "partition_by: v"]) {
        let source = &lake.trial.source;
        source.exec(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, n % 2 FROM {}",
            numbers(4000)
        ));
        let defaults = format!("chunk_rows: 100, {partitions}");
        for visible in [Vec::new(), source.all("t")] {
            let files = lake.paths(".parquet").len();
            let mut run = lake.pipeline("", &defaults, "limits: {rows_per_second: 500, workers: 2}").start("run");
            wait_until("chunks are written", || lake.paths(".parquet").len() > files + 8);
            run.kill().unwrap();
            run.wait().unwrap();
            assert_eq!(lake.all("t"), visible);
            let commits = lake.commits("t").len();
            assert!(
                (100..4000).contains(&lake.pipeline("", &defaults, "").run_for_report()["resumed"].as_u64().unwrap())
            );
            assert_eq!((lake.all("t"), lake.commits("t").len()), (source.all("t"), commits + 1));
            assert_eq!(lake.paths("inflight").len(), commits + 1);
            source.exec("UPDATE t SET v = 1 - v");
        }
        assert_eq!(lake.paths(".lock"), [""; 0]);
    }
}

#[test]
fn what_the_journal_holds_is_finished_and_anything_else_rolled_back() {
    for lake in Lake::each(Engine::MySql) {
        lake.trial.source.exec(TABLE);
        lake.pipeline("", "write: append, drop_columns: v", "mode: cdc").run();
        let change = |id: u32| {
            lake.trial.source.exec(&format!("INSERT INTO t VALUES ({id}, '')"));
            lake.trial.run();
            // As if killed just before that.
            fs::remove_file(lake.folder.join(lake.commits("t").pop().unwrap())).unwrap();
        };
        change(4);
        assert_eq!(lake.all("t").len(), 3);
        assert_eq!(lake.trial.run_for_report()["changes"], 0);
        assert_eq!(lake.all("t").len(), 4);

        let journal: Vec<_> = lake
            .paths(".rowferry-")
            .into_iter()
            .map(|path| (fs::read(lake.folder.join(&path)).unwrap(), path))
            .collect();
        let files = lake.paths("-0_");
        change(5);
        let unfinished = lake.paths("-0_").into_iter().find(|path| !files.contains(path)).unwrap();
        lake.paths(".rowferry-").iter().for_each(|path| fs::remove_file(lake.folder.join(path)).unwrap());
        journal.iter().for_each(|(bytes, path)| fs::write(lake.folder.join(path), bytes).unwrap());
        assert_eq!(lake.trial.run_for_report()["changes"], 1);
        assert_eq!(lake.all("t"), ["1|copy", "2|copy", "3|copy", "4|insert", "5|insert"]);
        assert!(!lake.folder.join(unfinished).exists());
        assert_eq!(lake.paths("inflight").len(), lake.commits("t").len());
    }
}

#[test]
fn a_second_writer_is_locked_out_until_the_first_is_dead() {
    let lake = Lake::new(Engine::MySql, "copy_on_write");
    lake.trial.source.exec(&format!("{TABLE}; CREATE TABLE u (id INT PRIMARY KEY)"));
    let other = lake.trial.file.with_file_name("other.yaml");
    fs::copy(&lake.pipeline("", "", "tables: [u]").file, &other).unwrap();
    let service = lake.pipeline("commit_interval=50ms", "", "mode: cdc\ntables: [t]").watch();
    service.shows("shop.yaml", "/state", "following");
    lake.trial.command("run").exits(1).says(&["another rowferry process is writing Hudi table t"]);
    Said::by(rowferry().arg("run").arg(&other)).exits(0);
    lake.trial.source.exec("DELETE FROM t WHERE id = 1");
    wait_until("the first has gone on", || lake.all("t").len() == 2);
    assert_eq!(service.pipeline("shop.yaml")["counts"]["errors"], 0);
    lake.trial.command("reset").exits(0);
    service.shows("shop.yaml", "/tables/0/rows_read", "5");
    drop(service);
    lake.trial.source.exec("DELETE FROM t WHERE id = 2");
    lake.sync("t");
}

#[test]
fn a_table_that_another_tool_has_touched_is_refused_and_left_as_it_is() {
    let (settings, later) = ("t/.hoodie/hoodie.properties", "t/.hoodie/timeline/29990101000000000");
    let edit = |old: &'static str, new: &'static str| {
        move |lake: &Lake| {
            fs::write(
                lake.folder.join(settings),
                fs::read_to_string(lake.folder.join(settings)).unwrap().replace(old, new),
            )
        }
    };
    let add = |end: &'static str| move |lake: &Lake| fs::write(lake.folder.join(format!("{later}{end}")), "");
    let restore = |lake: &Lake| {
        let time = lake.last_commit("t").0;
        lake.paths(&time).iter().try_for_each(|path| fs::remove_file(lake.folder.join(path)))
    };
    type Meddling<'a> = &'a dyn Fn(&Lake) -> std::io::Result<()>;
    let cases: [(Meddling, &str); 7] = [
        (&edit("rowferry.format=1", ""), "another tool has created"),
        (
            &edit("rowferry.format=1", "rowferry.format=1\nhoodie.table.metadata.partitions=files"),
            "another tool has written",
        ),
        (&edit("table.version=8", "table.version=6"), "table version 6"),
        (&add(".compaction.requested"), "another tool has written"),
        (&add(".commit.requested"), "another tool is writing instant 2999"),
        (&restore, "another tool has removed its commit"),
        (&|lake| fs::remove_dir_all(lake.folder.join("t/.hoodie")), "holds files, and is no Hudi table"),
    ];
    for (meddle, why) in cases {
        let lake = Lake::new(Engine::Sqlite, "copy_on_write");
        lake.trial.source.exec(TABLE);
        lake.trial.run();
        meddle(&lake).unwrap();
        let contents = || {
            lake.paths("")
                .into_iter()
                .filter(|path| path.starts_with("t/"))
                .map(|path| (fs::read(lake.folder.join(&path)).ok(), path))
                .collect::<Vec<_>>()
        };
        let before = contents();
        assert_ne!(lake.trial.command("run").says(&[why]).status, Some(0));
        assert_eq!(contents(), before, "{why}");
        fs::remove_dir_all(lake.folder.join("t")).unwrap();
        lake.sync("t");
    }
}

#[test]
fn s3_takes_copies_changes_and_a_writer_after_a_dead_one() {
    let (s3, lake) = (S3::start(), Lake::new(Engine::Postgres, "merge_on_read"));
    let (source, url) = (
        &lake.trial.source,
        format!("hudi+s3://lake/catalog/shop?endpoint={}&retain_commits=1&commit_interval=50ms", s3.endpoint),
    );
    let command = |arguments: &[&str]| {
        let mut command = rowferry();
        command.envs(S3_KEYS).args(arguments);
        command
    };
    let run = || Said::by(command(&["run"]).arg(&lake.trial.file));
    let rows = |table: &str| {
        let mut reader = python("hudi/read.py");
        reader.envs(S3_KEYS).envs([("AWS_ENDPOINT", s3.endpoint.as_str()), ("AWS_ALLOW_HTTP", "true")]);
        serde_json::from_value::<Vec<String>>(read_hudi(
            &mut reader,
            &["rows", &format!("s3://lake/catalog/shop/{table}")],
        ))
        .unwrap()
    };
    // Large enough for an upload in parts.
    source.exec(&format!("{TABLE}; CREATE TABLE big (id INT PRIMARY KEY, v TEXT); INSERT INTO big SELECT n / 1000, string_agg(md5(n::text), '') FROM generate_series(1, 400000) n GROUP BY 1"));
    lake.trial.between(
        &source.url,
        &url,
        "mode: cdc\ntables: [{from: big, table_type: merge_on_read, chunk_rows: 1000}, {from: t, partition_by: v}]",
    );
    run().exits(0);
    for step in 0..3 {
        source.exec(&format!("UPDATE t SET v = 'x/{step}' WHERE id = 1; UPDATE big SET v = 'small' WHERE id = {step}; DELETE FROM big WHERE id = 300 + {step}"));
        run().exits(0);
    }
    ["t", "big"].into_iter().for_each(|table| assert!(rows(table) == source.all(table), "{table}"));

    // The reader below must not have its commit cleaned away under it.
    let keys = fs::read_to_string(&lake.trial.file).unwrap();
    fs::write(&lake.trial.file, keys.replace("retain_commits=1", "retain_commits=9")).unwrap();
    let mut first = command(&["watch"]).arg(&lake.trial.file).spawn().unwrap();
    source.exec("DELETE FROM t WHERE id = 2");
    wait_until("the first writes", || rows("t").len() == 2);
    let second = run();
    first.kill().unwrap();
    first.wait().unwrap();
    second.exits(1).says(&["another rowferry process"]);
    source.exec("DELETE FROM t WHERE id = 3");
    run().exits(0);
    assert_eq!(rows("t"), ["1|x/2"]);
    Said::by(&mut command(&["catalog", &url, "t", "--rows", "5"])).exits(0).says(&["x/2"]);
}
