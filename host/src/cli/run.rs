//! `rowferry run`

use std::path::PathBuf;

use super::output::{self, Figure, complain, count, counted, say};
use super::{Outcome, bars};
use crate::config::Pipeline;
use crate::engine::{Controls, Report, Rounds, Setback, TableReport};
use crate::error::Result;
use crate::plan::{Scope, Version};

#[derive(clap::Args)]
pub struct Args {
    /// Pipeline files, run one after another
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this table, by its source or target name; may be repeated
    #[arg(long = "table", value_name = "T")]
    tables: Vec<String>,
    /// Print one JSON object for each pipeline
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args) -> Outcome {
    // A mistake in any file is found before the first one changes anything.
    let versions: Vec<_> = args.files.iter().map(|file| Version::load(file)).collect::<Result<_>>()?;
    let scope = Scope { tables: args.tables, ..Scope::default() };
    let mut outcome = Ok(true);
    for version in &versions {
        let latest = run(version, &scope, args.json).await;
        // Only the last error is returned, so an earlier one is shown now.
        outcome = match (outcome, latest) {
            (Err(earlier), Err(latest)) => {
                complain("error", earlier);
                Err(latest)
            }
            (outcome, latest) => outcome.and_then(|earlier| Ok(latest? && earlier)),
        };
    }
    outcome
}

pub async fn run(version: &Version, scope: &Scope, json: bool) -> Outcome {
    conclude(version, &drain(version, scope).await?, json, |report| {
        tabulate(report);
        summarise(report);
    })
}

/// Prints a report, as JSON or by `show`, and then what it has to complain of.
pub fn conclude(version: &Version, report: &Report, json: bool, show: impl FnOnce(&Report)) -> Outcome {
    if json {
        output::json(report)
    } else {
        show(report)
    }
    explain(&version.pipeline, report);
    Ok(report.succeeded())
}

pub async fn drain(version: &Version, scope: &Scope) -> Result<Report> {
    let mut rounds = Rounds::new(version, scope.clone(), false);
    loop {
        match round(&mut rounds, version).await {
            Ok(true) => return Ok(rounds.report),
            Ok(false) => {}
            Err(Setback { error, retry_in: None }) => return Err(error),
            Err(Setback { error, retry_in: Some(wait) }) => {
                tracing::warn!(advice = error.advice(), "{}; trying again in {wait:?}", error.message());
                tokio::time::sleep(wait).await;
            }
        }
    }
}

async fn round(rounds: &mut Rounds, version: &Version) -> Result<bool, Setback> {
    let (plan, controls) = (rounds.plan(version).await?, Controls::default());
    bars::Display::new(&plan, &controls.meters).during(rounds.run(&plan, &controls)).await
}

pub fn tabulate(report: &Report) {
    let figures: [Figure<TableReport>; 9] = [
        (">changes", |table| table.changes),
        (">read", |table| table.rows.read),
        (">filtered", |table| table.rows.filtered),
        (">fanned out", |table| table.rows.added),
        (">set aside", |table| table.rows.set_aside),
        (">inserted", |table| table.inserted),
        (">updated", |table| table.updated),
        (">unchanged", |table| table.unchanged),
        (">deleted", |table| table.deleted),
    ];
    let words = |table: &TableReport| {
        let remark = match (&table.error, table.resumed) {
            (Some(_), _) => "stopped".to_owned(),
            (None, 0) => String::new(),
            (None, resumed) => format!("resumed after {}", counted(resumed, "row")),
        };
        let write = table.write.map(|write| write.to_string()).unwrap_or_default();
        [vec![table.table.clone(), write], vec![format!("{:.2}s", table.seconds), remark]]
    };
    output::figures(&report.tables, &figures, &[">read", ">inserted"], [&["table", "write"], &[">time", ""]], words);
}

fn summarise(report: &Report) {
    let stopped = report.tables.iter().filter(|table| table.error.is_some()).count();
    let rows = report.tables.iter().map(|table| table.rows.read - table.resumed).sum();
    say(format_args!(
        "{}: {} from {} in {:.2}s ({} rows/s){}",
        report.pipeline,
        counted(rows, "row"),
        counted((report.tables.len() - stopped) as u64, "table"),
        report.seconds,
        count((rows as f64 / report.seconds.max(0.001)) as u64),
        if stopped > 0 { format!("; {stopped} stopped") } else { String::new() },
    ));
}

pub fn explain(pipeline: &Pipeline, report: &Report) {
    for table in &report.tables {
        table.warnings.iter().for_each(|warning| complain("warning", format_args!("{}: {warning}", table.table)));
    }
    if pipeline.mode == crate::config::Mode::Full
        && report.tables.iter().any(|table| table.resumed > 0 && table.error.is_none())
    {
        complain("note", "resumed tables hold rows from two snapshots; the next run brings them to one");
    }
    let is_error =
        |what: &&String| report.tables.iter().flat_map(|table| &table.error).any(|error| error.message() == *what);
    let waiting: Vec<_> = report.waiting.iter().filter(|what| !is_error(what)).collect();
    waiting.iter().for_each(|what| complain("held back", what));
    if !waiting.is_empty() {
        complain(
            "  help",
            format_args!(
                "hide what must stay private, then run `rowferry accept {}`",
                pipeline.origin.path().display()
            ),
        );
    }
    for table in &report.tables {
        table.error.iter().for_each(|error| complain("error", error.clone().about_table(&table.table)));
    }
}
