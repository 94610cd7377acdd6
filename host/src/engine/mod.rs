//! Carries out a plan. Nothing here names a database.

mod binding;
mod chunk;
mod copy;
mod flow;
mod foreign_keys;
mod meter;
mod pace;
mod preview;
mod publish;
mod readers;
mod records;
mod report;
mod setup;

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
pub use meter::{Meter, Phase};
pub use preview::{Preview, Sample, preview, sample};
pub use records::{TableStatus, accept, reset, status};
pub use report::{Report, TableReport};
use tokio::sync::{Semaphore, watch};

use crate::batch::BatchSize;
use crate::error::Result;
use crate::plan::Plan;
use crate::progress::Claim;

/// Larger batches fall out of the processor's cache, and save no more round trips that matter.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// A worker holds a batch that is being read, one that waits, and one as columns and as wire bytes,
/// each in buffers that may be twice its size.
const BATCHES_PER_WORKER: usize = 8;
/// Below this, more connections cost more than they gain.
const SMALL_JOB_BYTES: u64 = 8 << 20;
const SMALL_JOB_TABLES: usize = 32;

/// What the tables of one run share.
struct Run {
    plan: Arc<Plan>,
    readers: readers::Readers,
    /// One permit for each chunk in flight.
    workers: Arc<Semaphore>,
    pace: pace::Pace,
    batch: BatchSize,
    /// How many batches a reader may get ahead of its writer.
    ahead: usize,
    snapshot_at: Timestamp,
}

impl Run {
    async fn start(plan: &Arc<Plan>, jobs: &[setup::Job]) -> Result<Self> {
        let workers = plan.limits.workers.get().min(plan.ends.target.design().rules().max_writers);
        let shards: Vec<_> = jobs.iter().flat_map(|job| &plan.routes[job.place].shards).collect();
        let is_small = shards.iter().map(|shard| shard.estimated_bytes).sum::<u64>() < SMALL_JOB_BYTES
            && shards.len() < SMALL_JOB_TABLES;
        let scans: Vec<_> = shards.iter().map(|shard| &shard.scan).collect();
        let snapshot_at = Timestamp::now();
        let readers =
            plan.ends.source.snapshot(&scans, if is_small { 1 } else { workers }, plan.ends.are_one()).await?;

        let pace = pace::Pace::new(plan.limits.rows_per_second);
        let bytes = (plan.limits.memory / workers / BATCHES_PER_WORKER).min(MAX_BATCH_BYTES);
        // A lone reader serves several writers only if it can leave a whole chunk behind.
        let ahead = if readers.len() < workers {
            (plan.limits.memory / workers / 4).min(copy::CHUNK_BYTES as usize) / bytes
        } else {
            1
        };
        Ok(Self {
            plan: plan.clone(),
            readers: readers::Readers::new(readers, jobs.len()),
            workers: Arc::new(Semaphore::new(workers)),
            batch: BatchSize { rows: pace.batch_rows(), bytes },
            ahead: ahead.max(1),
            pace,
            snapshot_at,
        })
    }
}

/// Copies every route. An error means that nothing could start; a table's own is in its report.
/// `meters` has one for each route.
pub async fn run(plan: &Arc<Plan>, meters: &[Arc<Meter>]) -> Result<Report> {
    let started = Instant::now();
    let mut report = Report::new(plan);
    if !plan.routes.is_empty() {
        let setup::Ready { jobs, mut failed, links } = setup::prepare(plan).await?;
        let mut ended = if jobs.is_empty() {
            Vec::new()
        } else {
            copy_all(Arc::new(Run::start(plan, &jobs).await?), jobs, meters).await?
        };
        ended.append(&mut failed);
        ended.sort_by_key(|ended| ended.place);
        report.warnings = foreign_keys::restore(plan, links, &ended).await;
        if plan.stopped.is_empty() && ended.iter().all(|ended| ended.report.error.is_none()) {
            close_appends(plan, &mut ended).await?;
        }
        report.tables.splice(..0, ended.into_iter().map(|ended| ended.report));
    }
    report.seconds = started.elapsed().as_secs_f64();
    Ok(report)
}

/// A table at the end of its part in a run.
struct Ended {
    place: usize,
    claim: Claim,
    report: TableReport,
}

async fn copy_all(run: Arc<Run>, jobs: Vec<setup::Job>, meters: &[Arc<Meter>]) -> Result<Vec<Ended>> {
    // Enough tables are open to keep the workers busy while others build indexes.
    let open = Arc::new(Semaphore::new(run.plan.limits.workers.get() * 2));
    let (mut tasks, mut done) = (Vec::new(), std::collections::HashMap::new());
    for job in foreign_keys::parents_first(&run.plan, jobs) {
        let parents =
            foreign_keys::parents(&run.plan, job.place).filter_map(|parent| done.get(&parent).cloned()).collect();
        let (running, ended) = watch::channel(());
        done.insert(job.place, ended);
        let (permit, run, meter) = (open.clone().acquire_owned().await, run.clone(), meters[job.place].clone());
        tasks.push(tokio::spawn(async move {
            let ended = copy::copy_table(run, job, meter, parents).await;
            drop((permit, running));
            ended
        }));
    }
    Ok(futures_util::future::try_join_all(tasks).await?)
}

/// Until the whole run has succeeded, running it again must not append to a table twice.
async fn close_appends(plan: &Plan, ended: &mut [Ended]) -> Result<()> {
    let mut open: Vec<_> = ended
        .iter_mut()
        .map(|ended| &mut ended.claim)
        .filter_map(|claim| claim.state.copy.take().map(|_| claim))
        .collect();
    if open.is_empty() { Ok(()) } else { Claim::save_all(&mut open, plan.ends.target.begin().await?, Vec::new()).await }
}
