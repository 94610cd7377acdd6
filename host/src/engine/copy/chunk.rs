//! One chunk: read, transformed and written side by side, and committed with its progress.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::sieve::Comparer;
use crate::batch::{Batch, BatchSize};
use crate::connector::{Commit, KeyRange};
use crate::engine::controls::GRACE;
use crate::engine::rows::aside::{self, Aside};
use crate::engine::rows::binding::Binding;
use crate::engine::rows::flow::{self, Flow};
use crate::engine::run::snapshot::SnapshotRun;
use crate::error::{Error, Kind, Result};
use crate::guest::MAX_BATCH_ROWS;
use crate::progress::{ChunkState, Claim};
use crate::schema::Table;

/// A statement takes rows for no longer, since it holds locks, and a server that waits for rows looks silent.
const STATEMENT_TIME: Duration = Duration::from_secs(1);

/// Their indexes are built so soon that a rival can wait for it.
const FEW_ROWS: u64 = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// Many batches to a statement, so that nothing waits for the network.
    Poured,
    /// A refusal then points at a row that is still in memory, and so at its key.
    ByBatch,
}

pub struct Chunk {
    pub number: usize,
    pub shard: usize,
    pub range: KeyRange,
}

/// Where the chunks of one copy go.
pub struct Destination {
    /// Of the route.
    pub place: usize,
    /// The table itself, or its stage.
    pub table: Table,
    pub binding: Binding,
    pub claim: Claim,
    pub aside: Arc<Aside>,
    /// Whether committed chunks are recorded, so that the copy can resume.
    pub recorded: bool,
    pub comparer: Option<Comparer>,
    pub failed: AtomicBool,
    /// Whether the commit of the table's only chunk may end the copy too.
    pub ends_at_once: bool,
}

pub struct Copied {
    pub state: ChunkState,
    /// The chunk's commit, if it is to end the copy.
    pub open: Option<Box<dyn Commit>>,
}

pub async fn copy(run: &Arc<SnapshotRun>, to: &Destination, chunk: Chunk) -> Result<Copied> {
    let mut manner = if to.aside.is_on() { Manner::ByBatch } else { Manner::Poured };
    loop {
        match attempt(run, to, &chunk, manner).await? {
            Some(copied) => return Ok(copied),
            None => manner = Manner::ByBatch,
        }
    }
}

/// `None` if the target has refused one of the rows that were poured.
async fn attempt(run: &Arc<SnapshotRun>, to: &Destination, chunk: &Chunk, manner: Manner) -> Result<Option<Copied>> {
    let (shard, range) = (&run.plan.routes[to.place].shards[chunk.shard], chunk.range.clone());
    let size = BatchSize {
        rows: if shard.stages.is_empty() { run.batch.rows } else { run.batch.rows.min(MAX_BATCH_ROWS) },
        ..run.batch
    };
    let is_all = range.after.is_none() && range.until.is_none();
    let reader = run.round.controls.unless_halted(Duration::ZERO, run.readers.take()).await?;
    let (batches, reading) = reader.start(shard.scan.clone(), range, size, run.ahead);
    // Unless it is recorded, or all there is, a chunk that commits after a halt is done again anyway.
    let (grace, query) = (if to.recorded || is_all { GRACE } else { Duration::ZERO }, reading.abort_handle());
    let outcome = run.round.controls.unless_halted(grace, write(run, to, (chunk, manner), batches, reading)).await;
    if outcome.as_ref().is_err_and(|error| error.kind() == Kind::Interrupted) {
        query.abort();
    }
    outcome
}

/// False if the target refuses a row.
async fn pour(commit: &mut dyn Commit, table: &Table, outputs: BoxStream<'_, Result<Batch>>) -> Result<bool> {
    let mut outputs = outputs.fuse();
    while let Some(first) = outputs.try_next().await? {
        let mut fault = None;
        let rest = outputs.by_ref().take_until(tokio::time::sleep(STATEMENT_TIME));
        let rest = rest.scan((), |(), output| ready(output.map_err(|error| fault = Some(error)).ok()));
        match commit.write_all(table, stream::iter([first]).chain(rest).boxed()).await {
            Err(error) if error.kind() == Kind::BadRow || error.rejection().is_some() => return Ok(false),
            written => written.and(fault.map_or(Ok(()), Err))?,
        }
    }
    Ok(true)
}

async fn write(
    run: &SnapshotRun,
    to: &Destination,
    (Chunk { number, shard, range }, manner): (&Chunk, Manner),
    batches: mpsc::Receiver<Batch>,
    reading: JoinHandle<Result<()>>,
) -> Result<Option<Copied>> {
    let (route, meter) = (&run.plan.routes[to.place], &run.round.meters[to.place]);
    let shard = &route.shards[*shard];
    let about_shard = |error: Error| if route.shards.len() > 1 { error.about(&shard.label) } else { error };
    let (mut sieve, mut commit) = match &to.comparer {
        Some(comparer) => {
            comparer.read(run, &to.binding, range.clone()).await.map(|(sieve, commit)| (Some(sieve), commit))?
        }
        None => (None, run.plan.ends.target.begin().await?),
    };
    let flow = Flow::new(shard, run.batch.bytes, &run.round.pace, meter, &to.aside);
    let mut sift = |batch| match &mut sieve {
        Some(sieve) => sieve.sift(&to.binding, shard, batch),
        None => Ok(batch),
    };
    let mut rows = flow
        .through_stages(flow::received(batches))
        .map(move |batch| batch.and_then(&mut sift))
        .try_filter(|batch| ready(batch.rows > 0))
        .boxed();
    if manner == Manner::Poured {
        let output =
            |batch| to.binding.output(shard, &batch).map_err(|error| flow::blame(error, &shard.final_key, &batch));
        if !pour(&mut *commit, &to.table, rows.map(|batch| batch.and_then(output)).boxed())
            .await
            .map_err(about_shard)?
        {
            return Ok(None);
        }
    } else {
        while let Some(batch) = rows.try_next().await.map_err(about_shard)? {
            aside::write(&mut *commit, &flow, &to.binding, (&to.table, None), batch).await.map_err(about_shard)?;
        }
        drop(rows);
    }
    reading.await?.map_err(|error| about_shard(error.about("reading the source")))?;
    OptionFuture::from(sieve.map(|sieve| sieve.finish(&mut *commit))).await.transpose()?;

    let state = ChunkState {
        table: to.claim.state.table.clone(),
        generation: to.claim.state.generation,
        number: *number,
        tally: flow.tally(),
        aside: flow.rows_set_aside(),
    };
    if to.ends_at_once && state.tally.written <= FEW_ROWS {
        return Ok(Some(Copied { state, open: Some(commit) }));
    }
    let steps: Vec<_> = [to.claim.check()].into_iter().chain(to.recorded.then(|| to.claim.put_chunk(&state))).collect();
    commit.commit(&steps).await.map(|()| Some(Copied { state, open: None }))
}
