//! Reading the rows that the source gives and those that the target has, each from one snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Subject;
use crate::batch::{Batch, BatchSize};
use crate::connector::{CHUNK_BYTES, KeyRange, Scan, SnapshotOptions, Source};
use crate::engine::copy::cuts;
use crate::engine::rows::aside::Aside;
use crate::engine::rows::flow::{self, Flow};
use crate::engine::rows::pace::Pace;
use crate::engine::rows::readers::Readers;
use crate::engine::{MAX_BATCH_BYTES, Meter};
use crate::error::{Rejection, Result};
use crate::guest::MAX_BATCH_ROWS;
use crate::plan::Plan;

const SIZE: BatchSize = BatchSize { rows: MAX_BATCH_ROWS, bytes: MAX_BATCH_BYTES };

pub struct Sides<'a> {
    pub plan: &'a Plan,
    target: &'a Arc<dyn Source>,
    source_readers: Readers,
    target_readers: Readers,
    pace: Pace,
}

fn target_scan(plan: &Plan, target: &dyn Source, subject: &Subject<'_>) -> Scan {
    let chunk_key = target.chunk_key(subject.route.existing.as_ref().unwrap_or(&subject.route.table));
    in_any_order(target, Scan { chunk_key, ..subject.binding.scan(plan.ends.target.design()) })
}

/// Nothing resumes, so a table is cut by its rows' places on disk, if it can be.
fn in_any_order(database: &dyn Source, scan: Scan) -> Scan {
    Scan { ordered: false, chunk_key: database.place_key(scan.kind).unwrap_or(scan.chunk_key), ..scan }
}

async fn readers(source: &dyn Source, scans: &[Scan], count: usize, written_meanwhile: bool) -> Result<Readers> {
    let options = SnapshotOptions { readers: count, written_meanwhile, log: None };
    Ok(Readers::new(source.snapshot(&scans.iter().collect::<Vec<_>>(), options).await?.readers, 1))
}

fn readers_per_side(plan: &Plan) -> usize {
    plan.limits.workers.get().div_ceil(2)
}

impl<'a> Sides<'a> {
    /// The target's snapshot comes first, so that it is never ahead.
    pub async fn open(plan: &'a Plan, target: &'a Arc<dyn Source>, subjects: &[Subject<'_>]) -> Result<Self> {
        let count = readers_per_side(plan);
        let scans: Vec<_> = subjects.iter().map(|subject| target_scan(plan, &**target, subject)).collect();
        let target_readers = readers(&**target, &scans, count, false).await?;
        let scans: Vec<_> =
            subjects.iter().flat_map(|subject| &subject.route.shards).map(|shard| shard.scan.clone()).collect();
        let source_readers = readers(&*plan.ends.source, &scans, count, plan.ends.are_one()).await?;
        Ok(Self { plan, target, source_readers, target_readers, pace: Pace::new(plan.limits.rows_per_second) })
    }

    async fn ranges(&self, readers: &Readers, scan: &Scan, rows: u64, bytes: u64) -> Result<Vec<KeyRange>> {
        let chunks = cuts::chunks_for(bytes, CHUNK_BYTES * 4, readers_per_side(self.plan) as u64);
        Ok(cuts::ranges(readers.take().await?.split(scan, rows, rows.div_ceil(chunks).max(1), false).await?).collect())
    }

    /// A snapshot of SQLite would keep a repair from writing.
    pub async fn leave_target(self) -> Self {
        self.target_readers.leave().await;
        self
    }

    pub async fn close(self) {
        self.source_readers.leave().await;
    }

    /// Gives `take` what would be written, or only what the cursors have yet to read, and counts that.
    pub async fn expected(
        &self,
        subject: &Subject<'_>,
        aside: &Aside,
        only_new: bool,
        take: impl AsyncFn(&Batch) -> Result<()>,
    ) -> Result<u64> {
        let (route, rows, mut chunks) = (subject.route, AtomicU64::new(0), Vec::new());
        let scans: Vec<_> =
            route.shards.iter().map(|shard| in_any_order(&*self.plan.ends.source, shard.scan.clone())).collect();
        for (place, (shard, scan)) in route.shards.iter().zip(&scans).enumerate() {
            let all = match only_new {
                true => vec![route.unread(place)],
                false => self.ranges(&self.source_readers, scan, shard.estimated_rows, shard.estimated_bytes).await?,
            };
            chunks.extend(all.into_iter().map(|range| (place, range)));
        }
        let each = async |(place, range): (usize, KeyRange)| {
            let shard = &route.shards[place];
            let size = BatchSize { rows: SIZE.rows.min(self.pace.batch_rows()), ..SIZE };
            let (batches, reading) = self.source_readers.take().await?.start(scans[place].clone(), range, size, 1);
            let meter = Meter::default();
            let flow = Flow::new(shard, SIZE.bytes, &self.pace, &meter, aside);
            let mut transformed = flow.through_stages(flow::received(batches));
            while let Some(batch) = transformed.try_next().await? {
                for output in
                    flow.outputs(&batch, |batch| self.check(subject, subject.binding.output(shard, batch)?))?
                {
                    rows.fetch_add(output.rows as u64, Relaxed);
                    take(&output).await?;
                }
            }
            reading.await?.map_err(|error| error.about("reading the source"))
        };
        stream::iter(chunks).map(each).buffer_unordered(self.plan.limits.workers.get()).try_collect::<()>().await?;
        Ok(rows.into_inner())
    }

    /// Rejects what the target has no place for.
    fn check(&self, subject: &Subject<'_>, rows: Batch) -> Result<Batch> {
        let design = self.plan.ends.target.design();
        for (column, values) in subject.binding.table.columns.iter().zip(&rows.columns) {
            if let Some((row, why)) = design.first_refused(column.ty, values) {
                return Err(Rejection::of_value(row, &column.name, why).into());
            }
        }
        Ok(rows)
    }

    /// Gives `take` the target's rows. A value that is not of its column's type is among a batch's rejections.
    pub async fn actual(&self, subject: &Subject<'_>, take: impl Fn(&Batch) -> Result<()> + Sync) -> Result<()> {
        let (scan, take) = (&target_scan(self.plan, &**self.target, subject), &take);
        let (rows, bytes) = subject
            .route
            .shards
            .iter()
            .fold((0, 0), |(rows, bytes), shard| (rows + shard.estimated_rows, bytes + shard.estimated_bytes));
        let each = |range: KeyRange| async move {
            let (mut batches, reading) = self.target_readers.take().await?.start(scan.clone(), range, SIZE, 1);
            while let Some(batch) = batches.recv().await {
                take(&subject.binding.as_written(scan, batch))?;
            }
            reading.await?.map_err(|error| error.about("reading the target"))
        };
        stream::iter(self.ranges(&self.target_readers, scan, rows, bytes).await?)
            .map(each)
            .buffer_unordered(self.plan.limits.workers.get())
            .try_collect()
            .await
    }
}
