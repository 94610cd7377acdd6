//! Keeping a reload's unchanged rows out of its stage.
//!
//! A row of the target either meets its equal in its chunk, or its key joins the doubted ones. A row of the source either
//! meets its equal, or is staged. So the merge may take away just the doubted rows that are not staged.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::batch::{Batch, Key, KeySet};
use crate::connector::{ChunkKey, Commit, KeyRange, Outlet, Scan};
use crate::engine::rows::binding::Binding;
use crate::engine::run::snapshot::SnapshotRun;
use crate::error::{Error, Result};
use crate::plan::{Comparison, Shard};
use crate::schema::{self, Column, Table, TableName};

/// What a row takes besides its key: its digest, its place in a hash table, and a flag.
const ROW_BYTES: usize = 24;
/// For a second connection. Pipelines that share a pool could all be waiting for one.
const PATIENCE: Duration = Duration::from_secs(600);

/// About how many rows of a chunk can be compared, with keys of 32 bytes. Others are staged.
pub fn most_rows(run: &SnapshotRun) -> u64 {
    (run.sieve_bytes() / (ROW_BYTES + 32)).max(1) as u64
}

/// What the chunks of one reload share.
pub struct Comparer {
    scan: Scan,
    key: Vec<usize>,
    compared: Vec<usize>,
    seed: u64,
    /// Where the doubted keys go, if the merge takes rows away.
    pub doubted: Option<Table>,
}

/// The target's rows in one chunk's range, as many as fit in memory.
pub struct Sieve<'a> {
    comparer: &'a Comparer,
    keys: Batch,
    places: OnceLock<KeySet>,
    digests: Vec<u64>,
    met: Vec<bool>,
    /// The row after the last that was met.
    next: usize,
}

impl Comparer {
    pub fn new(run: &SnapshotRun, comparison: &Comparison, binding: &Binding, doubted: TableName) -> Self {
        let columns = &binding.table.columns;
        let key: Vec<_> = binding.key.iter().filter_map(|name| schema::place(columns, name)).collect();
        let doubted = comparison.finds_extras.then(|| Table {
            name: doubted,
            columns: key.iter().map(|&place| Column::bare(&columns[place])).collect(),
            primary_key: binding.key.clone(),
            ..Table::default()
        });
        let scan = Scan {
            chunk_key: ChunkKey { columns: comparison.bounded.clone(), lasting: true },
            // A table that others write too may have far more rows than the source.
            limit: doubted.is_none().then_some((run.sieve_bytes() / ROW_BYTES) as u64),
            ..binding.scan(run.plan.ends.target.design())
        };
        let compared = (0..columns.len()).filter(|&place| !binding.uncompared.contains(&columns[place].name)).collect();
        Self { scan, key, compared, seed: RandomState::new().hash_one(()), doubted }
    }

    fn digests(&self, rows: &Batch) -> Vec<u64> {
        let mut digests = vec![self.seed; rows.rows];
        self.compared.iter().for_each(|&place| rows.columns[place].mix_into(&mut digests));
        digests
    }

    async fn doubt(&self, commit: &mut dyn Commit, keys: &Batch) -> Result<()> {
        match self.doubted.as_ref().filter(|_| keys.rows > 0) {
            Some(doubted) => commit.write(doubted, keys).await,
            None => Ok(()),
        }
    }

    /// Also begins the chunk's commit, as late as it can: reading takes a connection too.
    pub async fn read(
        &self,
        run: &SnapshotRun,
        binding: &Binding,
        range: KeyRange,
    ) -> Result<(Sieve<'_>, Box<dyn Commit>)> {
        let (target, (outlet, mut batches)) =
            (&run.plan.ends.target, Outlet::channel(&self.scan.columns, run.batch, 1));
        let (source, scan) = (target.clone(), self.scan.clone());
        let reading = AbortOnDropHandle::new(tokio::spawn(async move { source.fetch(&scan, &range, outlet).await }));
        let (mut kept, mut digests, mut bytes, mut commit) = (Vec::new(), Vec::new(), 0, None);
        while let Some(batch) = batches.recv().await {
            let batch = binding.as_written(&self.scan, batch);
            let keys = batch.pick(&self.key);
            bytes += keys.bytes() + keys.rows * ROW_BYTES;
            // NULL stands in for a value that cannot be read, and must not pass for the source's.
            if bytes <= run.sieve_bytes() && batch.rejected.is_empty() {
                digests.extend(self.digests(&batch));
                kept.push(keys);
                continue;
            }
            let commit = match &mut commit {
                Some(commit) => commit,
                none => {
                    let begun = tokio::time::timeout(PATIENCE, target.begin()).await;
                    none.insert(begun.map_err(|_| Error::transient("the target's connections are all in use"))??)
                }
            };
            self.doubt(&mut **commit, &keys).await?;
        }
        reading.await?.map_err(|error| error.about("reading the target"))?;
        let keys = Batch::concat(&binding.part(&self.key).columns, &kept)?;
        let sieve =
            Sieve { comparer: self, places: OnceLock::new(), next: 0, met: vec![false; keys.rows], keys, digests };
        match commit {
            Some(commit) => Ok((sieve, commit)),
            None => Ok((sieve, target.begin().await?)),
        }
    }
}

impl Sieve<'_> {
    /// The rows of a batch that has left its last stage, less those that the target has.
    pub fn sift(&mut self, binding: &Binding, shard: &Shard, batch: Batch) -> Result<Batch> {
        // Writing the batch will find that row again, and deal with it.
        let Ok(output) = binding.output(shard, &batch) else { return Ok(batch) };
        let (keys, digests) = (output.pick(&self.comparer.key).columns, self.comparer.digests(&output));
        let differing = batch.rows_where(|row| {
            let is_equal = |&place: &usize| self.digests.get(place) == Some(&digests[row]);
            // Both sides mostly come in the same order.
            let next =
                Some(self.next).filter(|place| is_equal(place) && Key(&self.keys.columns, *place) == Key(&keys, row));
            let found = || self.places.get_or_init(|| KeySet::new(self.keys.columns.clone())).find(&keys, row);
            let Some(place) = next.or_else(|| found().map(|place| place as usize).filter(is_equal)) else {
                return true;
            };
            (self.met[place], self.next) = (true, place + 1);
            false
        });
        if differing.len() == batch.rows { Ok(batch) } else { batch.take(&differing) }
    }

    pub async fn finish(self, commit: &mut dyn Commit) -> Result<()> {
        self.comparer.doubt(commit, &self.keys.take(&self.keys.rows_where(|row| !self.met[row]))?).await
    }
}
