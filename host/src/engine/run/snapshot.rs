//! Bringing tables to one snapshot of the source.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tracing::Instrument;

use super::round::Round;
use super::{foreign_keys, setup};
use crate::batch::BatchSize;
use crate::connector::log::Marks;
use crate::connector::{CHUNK_BYTES, Snapshot, SnapshotOptions};
use crate::engine::copy::table;
use crate::engine::follow::{cursor, incremental};
use crate::engine::rows::readers;
use crate::engine::{Controls, Ended, MAX_BATCH_BYTES, Phase, controls};
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, Shard};
use crate::progress::Follow;

/// A worker holds a batch that is being read, one that waits, and one as columns and as wire bytes,
/// each in buffers that may be twice its size.
const BATCHES_PER_WORKER: usize = 8;

/// Below this, more connections cost more than they gain.
const SMALL_JOB_BYTES: u64 = 8 << 20;

const SMALL_JOB_TABLES: usize = 32;

fn workers(plan: &Plan) -> usize {
    plan.limits.workers.get().min(plan.ends.target.design().rules().max_writers)
}

fn is_small(shards: &[&Shard]) -> bool {
    shards.iter().map(|shard| shard.estimated_bytes).sum::<u64>() < SMALL_JOB_BYTES && shards.len() < SMALL_JOB_TABLES
}

/// Connects the workers of a plan's copies, while the target's first connection is busy making its tables.
pub async fn warm_up(plan: &Plan) {
    let shards: Vec<_> = plan.routes.iter().filter(|route| !route.follows()).flat_map(|route| &route.shards).collect();
    if !is_small(&shards) {
        tokio::join!(plan.ends.source.warm_up(workers(plan)), plan.ends.target.warm_up(workers(plan) - 1));
    }
}

/// What the tables that are read from one snapshot share.
pub struct SnapshotRun {
    pub round: Arc<Round>,
    pub plan: Arc<Plan>,
    pub readers: readers::Readers,
    /// One permit for each chunk in flight.
    workers: Arc<Semaphore>,
    pub batch: BatchSize,
    /// How many batches a reader may get ahead of its writer.
    pub ahead: usize,
    pub snapshot_at: Timestamp,
    marks: Marks,
    cursors: cursor::Cursors,
    /// By route.
    coverages: HashMap<usize, Option<String>>,
}

impl SnapshotRun {
    pub async fn start(round: &Arc<Round>, jobs: &[setup::Job]) -> Result<Self> {
        let plan = &round.plan;
        let workers = workers(plan);
        let shards: Vec<_> = jobs.iter().flat_map(|job| &plan.routes[job.place].shards).collect();
        let scans: Vec<_> = shards.iter().map(|shard| &shard.scan).collect();
        let snapshot_at = Timestamp::now();
        let cursors = cursor::measure(plan, jobs).await?;
        let routes: Vec<_> = jobs.iter().map(|job| &plan.routes[job.place]).collect();
        let coverages = OptionFuture::from(plan.log.as_ref().map(|name| plan.ends.coverages(name, &routes))).await;
        let coverages = jobs.iter().map(|job| job.place).zip(coverages.transpose()?.unwrap_or_default()).collect();
        let options = SnapshotOptions {
            readers: if is_small(&shards) { 1 } else { workers },
            written_meanwhile: plan.ends.are_one(),
            log: plan.log.as_deref(),
        };
        let Snapshot { readers, marks } = plan.ends.source.snapshot(&scans, options).await?;

        let bytes = (round.memory() / workers / BATCHES_PER_WORKER).min(MAX_BATCH_BYTES);
        // A lone reader serves several writers only if it can leave a whole chunk behind.
        let ahead =
            if readers.len() < workers { (round.memory() / workers / 4).min(CHUNK_BYTES as usize) / bytes } else { 1 };
        Ok(Self {
            round: round.clone(),
            plan: plan.clone(),
            readers: readers::Readers::new(readers, jobs.len()),
            workers: Arc::new(Semaphore::new(workers)),
            batch: BatchSize { rows: round.pace.batch_rows(), bytes },
            ahead: ahead.max(1),
            snapshot_at,
            marks,
            cursors,
            coverages,
        })
    }

    /// What a worker may keep of the target's rows, to compare a reload with.
    pub fn sieve_bytes(&self) -> usize {
        self.round.memory() / self.plan.limits.workers / 4
    }

    /// Waits for a worker's place, and for its memory.
    pub async fn worker(&self, compares: bool) -> Result<(Option<OwnedSemaphorePermit>, controls::Share)> {
        let Controls { budget, .. } = &self.round.controls;
        let bytes =
            self.batch.bytes * (BATCHES_PER_WORKER + 2 * (self.ahead - 1)) + usize::from(compares) * self.sieve_bytes();
        let both = async { Ok((self.workers.clone().acquire_owned().await.ok(), budget.reserve(bytes).await)) };
        self.round.controls.unless_halted(std::time::Duration::ZERO, both).await
    }

    /// Shows how a table's part has ended.
    pub fn conclude(&self, place: usize, error: Option<&Error>) {
        let meter = &self.round.meters[place];
        match error {
            Some(error) if error.kind() == Kind::Interrupted => meter.set_phase(Phase::Waiting),
            Some(error) => meter.fail(error),
            None => {
                meter.update(|reading| reading.as_of = Some(self.snapshot_at));
                meter.set_phase(Phase::Done);
            }
        }
    }

    /// Where a table that holds this snapshot goes on from.
    pub fn follow(&self, place: usize) -> Option<Follow> {
        let tracking = self.plan.routes[place].tracking.as_ref()?;
        let marks = tracking
            .shards
            .iter()
            .filter_map(|identity| Some((identity.server.clone(), self.marks.get(&identity.server)?.clone())));
        Some(Follow {
            revision: tracking.revision.clone(),
            marks: marks.collect(),
            coverage: self
                .coverages
                .get(&place)
                .map_or("", |coverage| coverage.as_deref().unwrap_or("none"))
                .to_owned(),
            cursors: self.cursors.get(&place).cloned().unwrap_or_default(),
            ..Follow::default()
        })
    }
}

pub async fn wait_for(tables: Vec<watch::Receiver<()>>) {
    for mut table in tables {
        // The channel only ever closes.
        let _ = table.changed().await;
    }
}

/// Brings these tables to one snapshot: by a copy, or by their cursor.
pub async fn copy_all(round: &Arc<Round>, jobs: Vec<setup::Job>) -> Result<Vec<Ended>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let run = Arc::new(SnapshotRun::start(round, &jobs).await?);
    // Enough tables are open to keep the workers busy while others build indexes.
    let open = Arc::new(Semaphore::new(run.plan.limits.workers.get() * 2));
    let (mut tasks, mut done) = (Vec::new(), HashMap::new());
    for job in foreign_keys::parents_first(&run.plan, jobs) {
        let parents =
            foreign_keys::parents(&run.plan, job.place).filter_map(|parent| done.get(&parent).cloned()).collect();
        let (running, ended) = watch::channel(());
        done.insert(job.place, ended);
        let (permit, run) = (open.clone().acquire_owned().await, run.clone());
        let table = async move {
            let ended = match run.plan.routes[job.place].follows() {
                true => incremental::sync_table(run, job, parents).await,
                false => table::copy_table(run, job, parents).await,
            };
            drop((permit, running));
            ended
        };
        tasks.push(tokio::spawn(table.in_current_span()));
    }
    Ok(futures_util::future::try_join_all(tasks).await?)
}
