//! Carries out a plan. Nothing here names a database.

mod absent;
mod binding;
mod chunk;
mod copy;
mod cursor;
mod entries;
mod flow;
mod fold;
mod foreign_keys;
mod incremental;
mod meter;
mod pace;
mod preview;
mod publish;
mod readers;
mod records;
mod report;
mod setup;
mod sink;
mod stream;
mod sync;
mod tap;

use std::sync::Arc;

use jiff::Timestamp;
pub use meter::{Meter, Phase};
pub use preview::{Preview, Sample, preview, sample};
pub use records::{TableStatus, accept, contend, held_back, release, reset, status};
pub use report::{Report, TableReport};
pub use sync::Rounds;
use tokio::sync::{Semaphore, watch};

use crate::batch::BatchSize;
use crate::connector::log::Marks;
use crate::connector::{Snapshot, SnapshotOptions};
use crate::error::Result;
use crate::plan::Plan;
use crate::progress::{Claim, Follow};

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
    marks: Marks,
    cursors: cursor::Cursors,
}

impl Run {
    async fn start(plan: &Arc<Plan>, jobs: &[setup::Job]) -> Result<Self> {
        let workers = plan.limits.workers.get().min(plan.ends.target.design().rules().max_writers);
        let shards: Vec<_> = jobs.iter().flat_map(|job| &plan.routes[job.place].shards).collect();
        let is_small = shards.iter().map(|shard| shard.estimated_bytes).sum::<u64>() < SMALL_JOB_BYTES
            && shards.len() < SMALL_JOB_TABLES;
        let scans: Vec<_> = shards.iter().map(|shard| &shard.scan).collect();
        let snapshot_at = Timestamp::now();
        let cursors = cursor::measure(plan, jobs).await?;
        let options = SnapshotOptions {
            readers: if is_small { 1 } else { workers },
            written_meanwhile: plan.ends.are_one(),
            log: plan.log.as_deref(),
        };
        let Snapshot { readers, marks } = plan.ends.source.snapshot(&scans, options).await?;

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
            marks,
            cursors,
        })
    }

    /// Where a table that holds this snapshot goes on from.
    fn follow(&self, place: usize) -> Option<Follow> {
        let tracking = self.plan.routes[place].tracking.as_ref()?;
        let marks = tracking
            .shards
            .iter()
            .filter_map(|identity| Some((identity.server.clone(), self.marks.get(&identity.server)?.clone())));
        Some(Follow {
            revision: tracking.revision.clone(),
            marks: marks.collect(),
            cursors: self.cursors.get(&place).cloned().unwrap_or_default(),
            ..Follow::default()
        })
    }
}

/// A table at the end of its part in a run.
struct Ended {
    place: usize,
    claim: Claim,
    report: TableReport,
}

async fn wait_for(tables: Vec<watch::Receiver<()>>) {
    for mut table in tables {
        // The channel only ever closes.
        let _ = table.changed().await;
    }
}

/// Brings these tables to one snapshot: by a copy, or by their cursor.
async fn copy_all(plan: &Arc<Plan>, jobs: Vec<setup::Job>, meters: &[Arc<Meter>]) -> Result<Vec<Ended>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let run = Arc::new(Run::start(plan, &jobs).await?);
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
            let ended = match run.plan.routes[job.place].follows() {
                true => incremental::sync_table(run, job, meter, parents).await,
                false => copy::copy_table(run, job, meter, parents).await,
            };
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
