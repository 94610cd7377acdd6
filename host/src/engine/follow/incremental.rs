//! One table's rows since its cursor, and its deletes by a comparison of keys, in one transaction.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::sink::{Rows, Sink};
use crate::batch::{Batch, BatchSize, Values};
use crate::connector::{Commit, KeyRange, Merge, Scan};
use crate::engine::controls::GRACE;
use crate::engine::rows::flow;
use crate::engine::run::alterer::Alterer;
use crate::engine::run::indexes;
use crate::engine::run::setup::{Job, record_failure};
use crate::engine::run::snapshot::SnapshotRun;
use crate::engine::{Ended, Meter, TableReport};
use crate::error::{Kind, Result};
use crate::plan::Feed;
use crate::progress::Finished;
use crate::schema::{Table, Type};

/// The table is left with a gap if it must be copied again.
pub async fn sync_table(run: Arc<SnapshotRun>, job: Job, parents: Vec<tokio::sync::watch::Receiver<()>>) -> Ended {
    let (started, target, route) = (Instant::now(), &*run.plan.ends.target, &run.plan.routes[job.place]);
    let mut ended = Ended { place: job.place, claim: job.claim.clone(), report: TableReport::new(route) };
    crate::engine::run::snapshot::wait_for(parents).await;
    let (meter, worker) = (&run.round.meters[job.place], run.worker(false).await);
    let synced = async {
        let _worker = worker?;
        meter.start(0);
        let mut sink = Sink::new(&run.plan, job, &run.round.pace)?;
        let mut outcome = sync(&run, &mut sink, meter).await;
        // Rows that swap a unique value collide on the way, though not in the end.
        if outcome.as_ref().is_err_and(|error| error.kind() == Kind::Duplicate)
            && indexes::drop_unique_indexes(target, &mut sink.job).await?
        {
            sink.report = TableReport::new(route);
            outcome = sync(&run, &mut sink, meter).await;
        }
        ended.claim = sink.job.claim.clone();
        if outcome? {
            indexes::complete(&mut Alterer::one_by_one(target), route, &mut sink.job, false).await?;
            ended.report = TableReport { warnings: sink.job.warnings, ..sink.report };
        }
        Ok(())
    };
    if let Err(error) = run.round.controls.unless_halted(GRACE, synced).await {
        ended.report.error = Some(record_failure(target, route, &mut ended.claim, error).await);
    }
    run.readers.leave().await;
    run.conclude(ended.place, ended.report.error.as_ref());
    ended.report.seconds = started.elapsed().as_secs_f64();
    ended
}

async fn read(
    run: &SnapshotRun,
    scan: Scan,
    range: KeyRange,
) -> Result<(mpsc::Receiver<Batch>, JoinHandle<Result<()>>)> {
    Ok(run.readers.take().await?.start(scan, range, BatchSize { bytes: run.batch.bytes * 2, ..run.batch }, 1))
}

/// False if the cursor has missed rows.
async fn sync(run: &SnapshotRun, sink: &mut Sink<'_>, meter: &Meter) -> Result<bool> {
    let (target, route) = (&*run.plan.ends.target, sink.route);
    let mut commit = target.begin().await?;
    for (place, shard) in route.shards.iter().enumerate() {
        let (mut batches, reading) =
            read(run, Scan { ordered: false, ..shard.scan.clone() }, route.unread(place)).await?;
        while let Some(batch) = batches.recv().await {
            meter.advance(batch.rows as u64);
            sink.job.aside.supersede(shard, &batch);
            sink.merge(&mut *commit, vec![Rows { shard: place, batch, absent: Vec::new() }], Vec::new()).await?;
        }
        reading.await?.map_err(|error| error.about("reading the source"))?;
    }
    let report = &mut sink.report;
    report.unchanged = report.rows.written.saturating_sub(report.inserted + report.updated);
    if route.removes_extras() {
        let wanted = census(run, sink).await?;
        if !matches(&mut *commit, sink, &wanted).await? {
            remove_deleted(run, sink, &mut *commit).await?;
            if wanted.is_some() && !matches(&mut *commit, sink, &wanted).await? {
                drop(commit);
                let gap = "the source has rows that its cursor did not show";
                sink.job
                    .claim
                    .save(target.begin().await?, Vec::new(), |state| {
                        state.follow.iter_mut().for_each(|follow| follow.lost = Some(gap.into()))
                    })
                    .await?;
                return Ok(false);
            }
        }
    }
    let (follow, rows) = (run.follow(sink.job.place), sink.report.rows.written);
    let finished = Some(Finished { as_of: run.snapshot_at, rows });
    sink.job
        .claim
        .save(commit, Vec::new(), |state| {
            (state.follow, state.finished, state.aside) = (follow, finished, sink.job.aside.settle())
        })
        .await
        .map(|()| true)
}

/// The source's count and checksum, and the output that the checksum is of.
type Census = Option<((u64, i128), Option<usize>)>;

/// `None` unless the target should have the same.
async fn census(run: &SnapshotRun, sink: &Sink<'_>) -> Result<Census> {
    let route = sink.route;
    if !route.is_exact_mirror()
        || !sink.job.aside.is_empty()
        || route.identities().iter().any(|identity| identity.varies)
    {
        return Ok(None);
    }
    let is_whole = |ty| matches!(ty, Type::Int { .. });
    let summed = sink.tracking.prefix.iter().copied().find(|&output| {
        is_whole(sink.binding.table.columns[output].ty)
            && route.shards.iter().all(|shard| {
                shard.stages.is_empty() && matches!(shard.feeds[output], Feed::Column(_, ty) if is_whole(ty))
            })
    });
    let (mut reader, mut total) = (run.readers.take().await?, (0, 0));
    for shard in &route.shards {
        let column = summed.and_then(|output| {
            if let Feed::Column(place, _) = shard.feeds[output] {
                Some(shard.scan.columns[place].name.as_str())
            } else {
                None
            }
        });
        let (rows, sum) = reader.census(&shard.scan, column).await?;
        total = (total.0 + rows, total.1 + sum);
    }
    Ok(Some((total, summed)))
}

async fn matches(commit: &mut dyn Commit, sink: &Sink<'_>, wanted: &Census) -> Result<bool> {
    let Some((total, summed)) = wanted else { return Ok(false) };
    let table = &sink.binding.table;
    Ok(commit.census(table, summed.map(|output| table.columns[output].name.as_str())).await? == *total)
}

async fn remove_deleted(run: &SnapshotRun, sink: &mut Sink<'_>, commit: &mut dyn Commit) -> Result<()> {
    let (route, prefix) = (sink.route, &sink.tracking.prefix);
    let part = sink.binding.part(prefix);
    let key: Vec<_> = part.columns.iter().map(|column| column.name.clone()).collect();
    let primary_key =
        if route.identities().iter().any(|identity| identity.varies && identity.key_stages.contains(&true)) {
            Vec::new()
        } else {
            key.clone()
        };
    let keys = commit.scratch(&Table { primary_key, ..part }, "all keys").await?;
    for (place, (shard, identity)) in route.shards.iter().zip(route.identities()).enumerate() {
        let all = &shard.scan.columns;
        let scan =
            Scan { columns: identity.key.iter().map(|&place| all[place].clone()).collect(), ..shard.scan.clone() };
        let (mut batches, reading) = read(run, scan, KeyRange::default()).await?;
        while let Some(batch) = batches.recv().await {
            flow::first_rejection(batch.rejected.iter().filter(|_| !sink.job.aside.is_on()).cloned().collect())?;
            let column = |place: usize| match identity.key.binary_search(&place) {
                Ok(read) => batch.columns[read].clone(),
                Err(_) => Values::nulls(all[place].ty.layout(), batch.rows),
            };
            sink.write(
                commit,
                place,
                &Batch::new(batch.rows, (0..all.len()).map(column).collect()),
                &keys,
                Some(prefix),
            )
            .await?;
        }
        reading.await?.map_err(|error| error.about("reading the source"))?;
    }
    let extras = sink.binding.removal(route);
    sink.report.deleted +=
        commit.merge(&Merge { key: &key, writes: false, ..sink.binding.merge(&keys.name, &extras) }).await?.extras;
    Ok(())
}
