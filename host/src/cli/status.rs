//! `rowferry status`

use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanDuration;

use super::Outcome;
use super::output::{self, count, say};
use crate::config::Pipeline;
use crate::connector;
use crate::engine::{self, TableStatus};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args) -> Outcome {
    let pipeline = Pipeline::load(&args.file)?;
    let target = connector::open_target(&pipeline.target, 1).await?;
    let tables = engine::status(&*target, &pipeline.name).await;
    target.close().await;
    let tables = tables?;
    if args.json {
        output::json(&serde_json::json!({"pipeline": pipeline.name, "tables": tables}));
    } else if tables.is_empty() {
        say(format_args!("pipeline {} has not run yet", pipeline.name));
    } else {
        output::grid(0, &["table", "write", "state", "position", ">rows", ">lag"], tables.iter().map(row));
        tables
            .iter()
            .for_each(|table| table.error.iter().for_each(|error| say(format_args!("{}: {error}", table.table))));
    }
    Ok(true)
}

fn row(table: &TableStatus) -> Vec<String> {
    let position = match (table.chunks, table.as_of) {
        (Some((done, all)), _) => format!("{done} of {all} chunks"),
        (None, Some(as_of)) => format!("as of {as_of:.0}"),
        (None, None) => String::new(),
    };
    let lag =
        table.lag_seconds.map(|seconds| format!("{:#}", HumanDuration(Duration::from_secs(seconds.unsigned_abs()))));
    vec![
        table.table.clone(),
        table.write.to_string(),
        table.state.to_owned(),
        position,
        count(table.rows),
        lag.unwrap_or_default(),
    ]
}
