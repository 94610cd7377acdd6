//! One table's copy: begin it or take it up, and move the chunks that are still to do.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::chunk::{self, Chunk, Copied, Destination};
use super::cuts::{self, Cuts};
use super::publish::{self, Filled};
use super::sieve::Comparer;
use crate::config::WriteMode;
use crate::connector::Bound;
use crate::engine::controls::GRACE;
use crate::engine::rows::binding::Binding;
use crate::engine::run::setup::{Job, doubted_name, record_failure, stage_name};
use crate::engine::run::snapshot::SnapshotRun;
use crate::engine::{Ended, Phase, TableReport};
use crate::error::{Error, Kind, Result};
use crate::schema::{Change, Column, Table};

/// `parents` end before this table's rows are merged.
pub async fn copy_table(run: Arc<SnapshotRun>, mut job: Job, parents: Vec<watch::Receiver<()>>) -> Ended {
    let (started, route) = (Instant::now(), &run.plan.routes[job.place]);
    let mut report = TableReport::new(route);
    let loaded = load(&run, &mut job, &mut report).await;
    route.shards.iter().flat_map(|shard| &shard.stages).for_each(|stage| stage.transformer.rest());
    run.readers.leave().await;
    let outcome = match loaded {
        Ok(filled) => {
            run.round.meters[job.place].set_phase(Phase::Finishing);
            crate::engine::run::snapshot::wait_for(parents).await;
            let published = publish::publish(&run, &mut job, filled, &mut report).await;
            // The rows are at fault, and may be mended at the source by the next run.
            if published.as_ref().is_err_and(|error| error.kind() != Kind::Transient) {
                job.claim.state.copy.iter_mut().for_each(|copy| copy.bounds = None);
            }
            published
        }
        Err(error) => Err(error),
    };
    if let Err(error) = outcome {
        let error = explain(error, &run, &job);
        report.error = Some(record_failure(&*run.plan.ends.target, route, &mut job.claim, error).await);
    }
    run.conclude(job.place, report.error.as_ref());
    (report.warnings, report.seconds) = (job.warnings, started.elapsed().as_secs_f64());
    Ended { place: job.place, claim: job.claim, report }
}

pub fn explain(error: Error, run: &SnapshotRun, job: &Job) -> Error {
    let route = &run.plan.routes[job.place];
    let error = error.replacing(&stage_name(&*run.plan.ends.target, &job.claim).name, &route.table.name.name);
    match error.kind() {
        Kind::Duplicate if route.shards.len() > 1 => {
            let key = route.key.join(", ");
            error
                .about("two shards have rows with the same key")
                .advise(format!("to keep both, declare key: [source_table, {key}]"))
        }
        Kind::Duplicate if job.resumes => {
            error.advise("the source may have changed since this copy began; the next run starts it over")
        }
        Kind::Duplicate => error
            .advise("two rows are equal in a key or a unique index of the target; mend them, or declare another `key`"),
        _ => error,
    }
}

/// `None` if its rows were appended before.
async fn load(run: &Arc<SnapshotRun>, job: &mut Job, report: &mut TableReport) -> Result<Option<Filled>> {
    if job.claim.state.copy.as_ref().is_some_and(|copy| copy.appended) {
        return Ok(None);
    }
    let (destination, chunks) = open(run, job, Cuts::ForOneProcess).await?;
    job.done.iter().for_each(|chunk| report.rows += chunk.tally);
    // Processes that share a copy each count only the bad rows that they know of.
    if run.plan.routes[job.place].set_aside.is_some_and(|limit| report.rows.set_aside > limit as u64) {
        let error = Error::failed(format!("{} rows were set aside, which is more than allowed", report.rows.set_aside));
        return Err(error.advise("`rowferry status` lists them: raise `set_aside`, or mend them and `reset` the table"));
    }
    report.resumed = report.rows.read;
    run.round.meters[job.place].start(report.resumed);
    let ended = move_chunks(run, &destination, chunks).await;
    for Copied { state, .. } in ended.iter().flatten() {
        report.rows += state.tally;
        job.done.extend(destination.recorded.then(|| state.clone()));
    }
    // Only a table's one chunk leaves its commit open.
    let open = ended.into_iter().try_fold(None, |_, copied| copied.map(|copied| copied.open))?;
    Ok(Some(Filled { destination, open }))
}

/// Begins a copy, or takes it up. Gives the chunks that are still to do.
pub async fn open(run: &SnapshotRun, job: &mut Job, cuts: Cuts) -> Result<(Arc<Destination>, Vec<Chunk>)> {
    let (target, route, controls) = (&*run.plan.ends.target, &run.plan.routes[job.place], &run.round.controls);
    let binding = Binding::new(route, &job.actual, target.design(), run.snapshot_at)?;
    let now = run.follow(job.place);
    if route.write == WriteMode::Append && now.iter().flat_map(|follow| follow.marks.values()).any(|mark| !mark.exact) {
        return Err(Error::transient("the source never paused for a snapshot at a known place in its log"));
    }
    if let Some((copy, now)) = job.claim.state.copy.as_mut().zip(now) {
        copy.follow = Some(copy.follow.take().map_or_else(|| now.clone(), |earlier| earlier.resumed(&now)));
    }
    let mut table = binding.table.clone();
    if route.staged {
        table.name = stage_name(target, &job.claim);
    }
    let stored = job.claim.bounds().map(<[_]>::to_vec);
    let is_new = stored.is_none();
    let bounds = match stored {
        Some(bounds) => bounds,
        None => controls.unless_halted(GRACE, cuts.find(run, route)).await?,
    };
    let comparison = route.comparison_for(&bounds);
    let comparer =
        comparison.map(|comparison| Comparer::new(run, comparison, &binding, doubted_name(target, &job.claim)));
    if is_new {
        let stage = route.staged.then(|| Table {
            name: table.name.clone(),
            columns: table.columns.iter().map(Column::bare).collect(),
            primary_key: binding.merge_key(route).to_vec(),
            ..Table::default()
        });
        let stages = stage.into_iter().chain(comparer.as_ref().and_then(|comparer| comparer.doubted.clone())).collect();
        let stored = cuts.are_stored(route, &bounds).then(|| bounds.clone());
        controls.unless_halted(GRACE, begin(run, job, &table, stages, stored)).await?;
    }
    job.done.iter().for_each(|chunk| job.aside.carry_over(&chunk.aside));
    // With no other table to wait for, the rows, the indexes and the record can be one commit.
    let ends_at_once = cuts::count(&bounds) == 1
        && job.claim.bounds().is_none()
        && !(route.staged || job.has_users_keys)
        && (target.design().writing().alters_in_commits || route.after(&job.actual, target.design()).is_empty());
    let destination = Destination {
        place: job.place,
        table,
        binding,
        claim: job.claim.clone(),
        recorded: job.claim.bounds().is_some(),
        comparer,
        aside: job.aside.clone(),
        failed: false.into(),
        ends_at_once,
    };
    let done: HashSet<_> = job.done.iter().map(|chunk| chunk.number).collect();
    Ok((Arc::new(destination), cuts::chunks(bounds).filter(|chunk| !done.contains(&chunk.number)).collect()))
}

/// Starts no more chunks after one has failed. Those in flight still commit: a later run need not repeat them.
pub async fn move_chunks(
    run: &Arc<SnapshotRun>,
    destination: &Arc<Destination>,
    chunks: Vec<Chunk>,
) -> Vec<Result<Copied>> {
    let (mut running, mut ended) = (JoinSet::new(), Vec::new());
    for chunk in chunks {
        let worker = match run.worker(destination.comparer.is_some()).await {
            Ok(worker) => worker,
            Err(halted) => {
                ended.push(Err(halted));
                break;
            }
        };
        if destination.failed.load(Ordering::Relaxed) {
            break;
        }
        let (run, destination) = (run.clone(), destination.clone());
        let chunk = async move {
            let outcome = chunk::copy(&run, &destination, chunk).await;
            destination.failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
            drop(worker);
            outcome
        };
        running.spawn(chunk.in_current_span());
    }
    while let Some(joined) = running.join_next().await {
        ended.push(joined.map_err(Error::from).flatten());
    }
    ended
}

/// Starts a new copy: gives it empty tables to fill, and stores its bounds.
async fn begin(
    run: &SnapshotRun,
    job: &mut Job,
    table: &Table,
    stages: Vec<Table>,
    stored: Option<Vec<Vec<Bound>>>,
) -> Result<()> {
    let (target, route) = (&*run.plan.ends.target, &run.plan.routes[job.place]);
    for stage in stages {
        let name = stage.name.clone();
        target.alter(&Change::CreateStage { stage: Box::new(stage), like: job.actual.name.clone() }.on(&name)).await?;
    }
    let has_leftovers = !route.staged && route.existing.is_some();
    if stored.is_some() || has_leftovers || !job.done.is_empty() {
        let mut commit = target.begin().await?;
        if has_leftovers {
            commit.clear(table).await?;
        }
        let stale = job.done.drain(..).map(|chunk| job.claim.delete_chunk(&chunk)).collect();
        job.claim
            .save(commit, stale, |state| state.copy.iter_mut().for_each(|copy| copy.bounds.clone_from(&stored)))
            .await?;
    }
    Ok(())
}
