//! `rowferry prepare`, `copy` and `finish`

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::output::{self, complain, count, counted, say};
use super::{Outcome, run};
use crate::config::Mode;
use crate::engine::spread::{self, Share};
use crate::engine::{Report, Rounds};
use crate::error::{Error, Result};
use crate::plan::{Plan, Scope, Version};
use crate::progress::TableState;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(
    override_usage = "rowferry copy [OPTIONS] <FILE> <CHUNKS>...\n       rowferry copy [OPTIONS] <FILE> --part <I/N>"
)]
pub struct CopyArgs {
    #[command(flatten)]
    step: Args,
    /// Chunks as `prepare` lists them, such as 7 or 0-15
    #[arg(value_name = "CHUNKS", value_parser = numbers, required_unless_present = "part", conflicts_with = "part")]
    chunks: Vec<RangeInclusive<usize>>,
    /// One of N equal parts of all the chunks, counted from 0
    #[arg(long, value_name = "I/N", value_parser = part)]
    part: Option<(usize, usize)>,
}

fn pair(text: &str, separator: char) -> Option<(usize, usize)> {
    let (first, second) = text.split_once(separator).unwrap_or((text, text));
    first.parse().ok().zip(second.parse().ok())
}

fn numbers(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    pair(text, '-')
        .map(|(first, last)| first..=last)
        .filter(|range| !range.is_empty())
        .ok_or("write a number, or two as in 0-15")
}

fn part(text: &str) -> Result<(usize, usize), &'static str> {
    pair(text, '/')
        .filter(|(index, parts)| index < parts)
        .ok_or("write 0/8 for the first of eight parts, and 7/8 for the last")
}

/// As `copy` takes them.
fn spell(numbers: &[usize]) -> String {
    let run =
        |run: &[usize]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(" ")
}

fn missing<'a>(shares: impl IntoIterator<Item = &'a Share>) -> Vec<usize> {
    let mut missing: Vec<_> = shares.into_iter().flat_map(|share| &share.missing).copied().collect();
    missing.sort_unstable();
    missing
}

pub async fn prepare(Args { file, json }: Args) -> Outcome {
    let version = Version::load(&file)?;
    let plan = Rounds::new(&version, Scope::default(), false).plan(&version).await.map_err(|setback| setback.error)?;
    let (report, shares) = spread::prepare(&plan).await?;
    let missing = missing(&shares);
    if json {
        let guests: Vec<_> = version.hashes().map(|(path, _)| path).collect();
        output::json(
            &serde_json::json!({"pipeline": report.pipeline, "tables": shares, "missing": missing, "guests": guests}),
        );
    } else {
        let row = |share: &Share| {
            vec![
                share.table.clone(),
                spell(&share.chunks.clone().collect::<Vec<_>>()),
                count(share.missing.len() as u64),
            ]
        };
        output::grid(0, &["table", "chunk numbers", ">to copy"], shares.iter().map(row));
        say(format_args!("{}: {} to copy", report.pipeline, counted(missing.len() as u64, "chunk")));
    }
    run::explain(&version.pipeline, &report);
    Ok(report.succeeded())
}

pub async fn copy(CopyArgs { step: Args { file, json }, chunks, part }: CopyArgs) -> Outcome {
    let pick = |all: usize| -> Result<HashSet<_>> {
        match (part, chunks.iter().find(|range| *range.end() >= all)) {
            _ if all == 0 => {
                Err(Error::usage("no copy is prepared, or it has been finished").advise("run `rowferry prepare` first"))
            }
            (Some((index, parts)), _) => Ok((index..all).step_by(parts).collect()),
            (_, Some(range)) => {
                Err(Error::usage(format!("there is no chunk {}: the last is {}", range.end(), all - 1)))
            }
            _ => Ok(chunks.iter().cloned().flatten().collect()),
        }
    };
    let version = Version::load(&file)?;
    run::conclude(&version, &spread::copy_chunks(&version, pick).await?, json, |report| {
        let rows = report.tables.iter().map(|table| table.rows.read).sum();
        say(format_args!("{}: {} in {:.2}s", report.pipeline, counted(rows, "row"), report.seconds));
    })
}

pub async fn finish(Args { file, json }: Args) -> Outcome {
    let version = Version::load(&file)?;
    let plan = Plan::open(&version, &Scope::default()).await?;
    spread::check_prepared(&plan).await?;
    let missing = missing(spread::shares(&plan, &plan.ledger).values());
    if !missing.is_empty() {
        let error = Error::failed(format!("{} not copied", counted(missing.len() as u64, "chunk")));
        return Err(error.advise(format!("run `rowferry copy {} {}`", file.display(), spell(&missing))));
    }
    if plan.ledger.tables.is_empty() {
        return Err(Error::usage("no copy is prepared").advise("run `rowferry prepare` first"));
    }
    // Under `full`, a table that has ended would be copied anew.
    let has_ended = |state: &TableState| state.loaded && state.copy.is_none() && version.pipeline.mode == Mode::Full;
    let (ended, open): (Vec<_>, Vec<_>) = plan.routes.iter().partition(|route| has_ended(&route.claim.state));
    let tables = open.iter().filter(|_| !ended.is_empty()).map(|route| route.label.clone()).collect();
    let mut report = Report::new(&version.pipeline.name);
    if open.is_empty() {
        complain("note", "no copy is under way, so there is nothing to finish");
        report.note(&plan);
    } else {
        report = run::drain(&version, &Scope { tables, ..Scope::default() }).await?;
    }
    report.tables.iter_mut().for_each(|table| table.resumed = 0);
    run::conclude(&version, &report, json, run::tabulate)
}
