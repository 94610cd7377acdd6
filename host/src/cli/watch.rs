//! `rowferry watch`

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::{Outcome, output, run};
use crate::config::{KeyPath, Mode, Pipeline};
use crate::engine::{Report, Rounds};
use crate::error::{Error, Kind, Result};
use crate::plan::{Ends, Scope};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
}

pub async fn main(args: Args) -> Outcome {
    let pipeline = Pipeline::load(&args.file)?;
    let listen = |kind| signal(kind).map_err(|error| Error::failed(format!("listening for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // Whatever is not committed is done again by the next process, so there is nothing to wait for.
    tokio::select! {
        outcome = async { if pipeline.mode == Mode::Cdc { follow(&pipeline).await } else { repeat(&pipeline).await } } => outcome?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(true)
}

async fn follow(pipeline: &Pipeline) -> Result<()> {
    let (ends, scope) = (Ends::open(pipeline).await?, Scope::default());
    let mut rounds = Rounds::new(pipeline, &ends, &scope, true);
    loop {
        let plan = rounds.plan().await?;
        let followed = plan.routes.iter().filter(|route| route.follows()).count();
        tracing::info!(
            "{}: following {}, copying {}",
            pipeline.name,
            output::counted(followed as u64, "table"),
            plan.routes.len() - followed
        );
        let mut held = Report::new(&pipeline.name);
        held.note(&plan);
        run::explain(pipeline, &held);
        run::round(&mut rounds, &plan).await?;
        let mut report = std::mem::replace(&mut rounds.report, Report::new(&pipeline.name));
        report.tables.retain(|table| table.write.is_some());
        report.waiting.clear();
        run::explain(pipeline, &report);
    }
}

async fn repeat(pipeline: &Pipeline) -> Result<()> {
    let Some(every) = pipeline.every else {
        let error = Error::usage("`watch` needs to know how often to run this pipeline")
            .advise("add `every: 5m`, or use `mode: cdc`");
        return Err(pipeline.origin.locate(&KeyPath::top("mode"), error));
    };
    let mut ticks = tokio::time::interval(every);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for tick in 0u64.. {
        ticks.tick().await;
        match run::run(pipeline, &Scope::default(), false).await {
            Err(error) if tick == 0 && error.kind() == Kind::Usage => return Err(error),
            Err(error) => output::complain("error", error),
            Ok(_) => {}
        }
    }
    Ok(())
}
