//! `rowferry accept`

use std::path::PathBuf;

use super::Outcome;
use super::output::{self, say};
use crate::config::Pipeline;
use crate::engine;
use crate::error::Result;
use crate::plan::{Ends, Plan, Scope};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// Show what waits, and approve nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args) -> Outcome {
    let pipeline = Pipeline::load(&args.file)?;
    let ends = Ends::open(&pipeline).await?;
    let waiting = accept(&pipeline, &ends, args.dry_run).await;
    ends.close().await;
    let (waiting, verb) = (waiting?, if args.dry_run { "waiting" } else { "accepted" });
    match &waiting[..] {
        _ if args.json => output::json(&serde_json::json!({"pipeline": pipeline.name, verb: waiting})),
        [] => say("nothing waits to be accepted"),
        _ => waiting.iter().for_each(|what| say(format_args!("{verb}: {what}"))),
    }
    Ok(true)
}

async fn accept(pipeline: &Pipeline, ends: &Ends, dry_run: bool) -> Result<Vec<String>> {
    let plan = Plan::build(pipeline, ends, &Scope { tables: Vec::new(), accepting: true }).await?;
    if !dry_run && !plan.waiting.is_empty() {
        engine::accept(&plan).await?;
    }
    Ok(plan.waiting.into_iter().map(|wait| wait.what).collect())
}
