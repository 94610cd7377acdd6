//! Cutting a table into chunks.

use super::chunk::Chunk;
use super::sieve;
use crate::connector::{Bound, CHUNK_BYTES, KeyRange};
use crate::engine::run::snapshot::SnapshotRun;
use crate::error::Result;
use crate::plan::Route;

/// Each chunk of scattered rows costs a pass over the whole table, so they are few. With one round, none would resume.
const SCATTERED_ROUNDS: u64 = 2;
/// So much is copied again too soon to be worth a second round.
const BRIEF_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    ForOneProcess,
    /// They must mean the same in every snapshot, and are always stored.
    ForMany,
}

impl Cuts {
    /// Each shard's bounds.
    pub async fn find(self, run: &SnapshotRun, route: &Route) -> Result<Vec<Vec<Bound>>> {
        let (mut reader, mut bounds) = (run.readers.take().await?, Vec::new());
        let (liked, workers) =
            (run.plan.ends.target.design().writing().chunk_bytes, run.plan.limits.workers.get() as u64);
        for shard in &route.shards {
            if self == Self::ForMany && !shard.resumable {
                bounds.push(Vec::new());
                continue;
            }
            let (scan, rows, exact) = (&shard.scan, shard.estimated_rows, shard.chunk_rows.is_some());
            let mut chunks = chunks_for(shard.estimated_bytes, liked, workers);
            let is_free = self == Self::ForOneProcess && !exact && !scan.ordered;
            let is_brief = shard.estimated_bytes <= BRIEF_BYTES && run.plan.limits.rows_per_second.is_none();
            let rounds = if is_brief { 1 } else { SCATTERED_ROUNDS };
            if is_free && chunks > workers * rounds && reader.is_scattered(scan).await? {
                let compared = if route.compares() { rows.div_ceil(sieve::most_rows(run) * workers) } else { 0 };
                chunks = chunks.min(workers * compared.max(rounds));
            }
            let chunk_rows = shard.chunk_rows.unwrap_or(rows.div_ceil(chunks).max(1));
            bounds.push(reader.split(scan, rows, chunk_rows, exact).await?);
        }
        Ok(bounds)
    }

    /// Whether the copy can resume by these bounds, and that is worth a commit.
    pub fn are_stored(self, route: &Route, bounds: &[Vec<Bound>]) -> bool {
        let last = route.shards.iter().zip(bounds).all(|(shard, bounds)| shard.resumable || bounds.is_empty());
        last && (count(bounds) > 1 || self == Self::ForMany)
    }
}

/// No worker should be left alone with a last chunk. Where the target likes them large, each still gets one.
pub fn chunks_for(bytes: u64, liked: u64, workers: u64) -> u64 {
    match bytes.div_ceil(CHUNK_BYTES) {
        0 | 1 => bytes.div_ceil(liked).max(1),
        chunks if liked == CHUNK_BYTES => chunks.next_multiple_of(workers),
        chunks => bytes.div_ceil(liked).max(chunks.min(workers)),
    }
}

pub fn count(bounds: &[Vec<Bound>]) -> usize {
    bounds.iter().map(|bounds| bounds.len() + 1).sum()
}

pub fn ranges(bounds: Vec<Bound>) -> impl Iterator<Item = KeyRange> {
    (0..=bounds.len()).map(move |place| KeyRange {
        after: place.checked_sub(1).map(|before| bounds[before].clone()),
        until: bounds.get(place).cloned(),
        ..KeyRange::default()
    })
}

pub fn chunks(bounds: Vec<Vec<Bound>>) -> impl Iterator<Item = Chunk> {
    let ranges =
        bounds.into_iter().enumerate().flat_map(|(shard, bounds)| ranges(bounds).map(move |range| (shard, range)));
    ranges.enumerate().map(|(number, (shard, range))| Chunk { number, shard, range })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_come_in_whole_rounds_unless_each_is_a_file() {
        let counts = |liked: u64| [0, 16, 17, 70, 2000].map(|size| chunks_for(size << 20, liked << 20, 4));
        assert_eq!(counts(16), [1, 1, 4, 8, 128]);
        assert_eq!(counts(360), [1, 1, 2, 4, 6]);
        assert_eq!(counts(3), [1, 6, 6, 24, 667]);
    }
}
