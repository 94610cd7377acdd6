//! One connection of a snapshot: it cuts tables into key ranges, and reads them.

use std::sync::Arc;

use async_trait::async_trait;

use super::source::{one_row, select};
use super::{Driver, Session, join_with};
use crate::connector::{Bound, KeyRange, Outlet, Reader, Scan};
use crate::error::Result;
use crate::schema::{Column, Type};

/// Bounds are stored with the progress, so their number has a limit; chunks grow instead.
const MAX_CHUNKS: u64 = 10_000;
/// With more unused numbers than this for each row, a few probes do not show where the rows are.
const MAX_SPARSENESS: i128 = 16;
const PROBES: i128 = 48;
const PROBED_ROWS: i128 = 200;

/// Cuts where equal numbers of rows are expected. Each stretch has its start, its end and its rows for each number.
fn quantiles(stretches: &[(i128, i128, f64)], chunks: u64) -> Vec<i128> {
    let rows = |&(start, end, density): &(i128, i128, f64)| (end - start) as f64 * density;
    let share = stretches.iter().map(rows).sum::<f64>() / chunks as f64;
    let (mut cuts, mut passed) = (Vec::new(), 0.0);
    for stretch @ &(start, end, density) in stretches {
        while let wanted = share * (cuts.len() + 1) as f64 - passed
            && wanted < rows(stretch)
            && cuts.len() as u64 + 1 < chunks
        {
            cuts.push((start + (wanted / density) as i128).min(end));
        }
        passed += rows(stretch);
    }
    cuts.dedup();
    cuts
}

pub struct SqlReader {
    pub driver: Arc<dyn Driver>,
    pub session: Box<dyn Session>,
}

impl SqlReader {
    async fn first_row(&mut self, columns: &[Column], select: &str) -> Result<Option<Bound>> {
        let (outlet, answer) = one_row(columns);
        self.session.scan(select, outlet).await?;
        Ok(answer.await)
    }

    /// Spans of a whole-number key, which cost a few index look-ups.
    async fn estimated_bounds(&mut self, scan: &Scan, rows: u64, chunks: u64) -> Result<Option<Vec<Bound>>> {
        let first = &scan.chunk_key.columns[0];
        if !matches!(first.ty, Type::Int { .. }) {
            return Ok(None);
        }
        let (name, from) = (self.driver.quote(&first.name), self.driver.own_rows(&scan.table, scan.kind));
        let ends = self
            .session
            .query(&format!("SELECT (SELECT min({name}) FROM {from}), (SELECT max({name}) FROM {from})"))
            .await?;
        let Some((least, most)) = ends.first().and_then(|row| row.number::<i128>(0).zip(row.number::<i128>(1))) else {
            return Ok(Some(Vec::new()));
        };
        let (span, rows) = (most - least, i128::from(rows));
        if span < i128::from(chunks) * 8 || span > rows * MAX_SPARSENESS {
            return Ok(None);
        }
        let stretches = match scan.chunk_key.columns.len() == 1 && span <= rows + rows / 4 {
            true => Some(vec![(least, most, 1.0)]),
            false => self.probe(&name, &from, least, most).await?,
        };
        Ok(stretches.map(|stretches| quantiles(&stretches, chunks).iter().map(|cut| vec![cut.to_string()]).collect()))
    }

    /// How densely the rows lie after evenly spaced numbers. `None` if many rows share a number.
    async fn probe(
        &mut self,
        name: &str,
        from: &str,
        least: i128,
        most: i128,
    ) -> Result<Option<Vec<(i128, i128, f64)>>> {
        let start = |probe: i128| least + (most - least) * probe / PROBES;
        let sql = join_with(0..PROBES, " UNION ALL ", |probe| {
            let rows = format!(
                "SELECT {name} AS n FROM {from} WHERE {name} >= {} ORDER BY n LIMIT {PROBED_ROWS}",
                start(probe)
            );
            format!("SELECT {probe}, min(n), max(n), count(*) FROM ({rows}) AS probed")
        });
        let mut stretches = Vec::new();
        for row in self.session.query(&sql).await? {
            let [probe, first, last, count] = [0, 1, 2, 3].map(|place| row.number::<i128>(place).unwrap_or_default());
            if count == PROBED_ROWS && first == last {
                return Ok(None);
            }
            let end = start(probe + 1);
            stretches
                .extend((count > 0 && first < end).then(|| (first, end, count as f64 / (last - first + 1) as f64)));
        }
        stretches.sort_by_key(|stretch| stretch.0);
        Ok(Some(stretches))
    }

    /// Every `chunk_rows`-th key, found by walking the index.
    async fn counted_bounds(&mut self, scan: &Scan, chunk_rows: u64) -> Result<Vec<Bound>> {
        let keys = Scan {
            columns: scan.chunk_key.columns.clone(),
            filter: None,
            ordered: true,
            limit: Some(1),
            ..scan.clone()
        };
        let mut bounds: Vec<Bound> = Vec::new();
        while (bounds.len() as u64) < MAX_CHUNKS {
            let rest = KeyRange { after: bounds.last().cloned(), ..KeyRange::default() };
            let sql = format!("{} OFFSET {}", select(&*self.driver, &keys, &rest), chunk_rows - 1);
            match self.first_row(&keys.columns, &sql).await? {
                Some(bound) if bounds.last() != Some(&bound) => bounds.push(bound),
                _ => break,
            }
        }
        Ok(bounds)
    }
}

#[async_trait]
impl Reader for SqlReader {
    async fn split(&mut self, scan: &Scan, rows: u64, chunk_rows: u64, exact: bool) -> Result<Vec<Bound>> {
        let chunk_rows = chunk_rows.max(rows.div_ceil(MAX_CHUNKS));
        let chunks = rows.div_ceil(chunk_rows);
        if scan.chunk_key.columns.is_empty() || chunks <= 1 && !exact {
            return Ok(Vec::new());
        }
        if !scan.chunk_key.lasting {
            return self.driver.physical_bounds(&mut *self.session, scan, chunks).await;
        }
        if !exact && let Some(bounds) = self.estimated_bounds(scan, rows, chunks).await? {
            return Ok(bounds);
        }
        self.counted_bounds(scan, chunk_rows).await
    }

    async fn is_scattered(&mut self, scan: &Scan) -> Result<bool> {
        let key = scan.chunk_key.columns.first().filter(|_| scan.chunk_key.lasting);
        let Some(sql) = key.and_then(|key| self.driver.scatter_query(&scan.table, key)) else { return Ok(false) };
        Ok(self.session.query(&sql).await?.first().is_some_and(|row| row.flag(0)))
    }

    async fn read(&mut self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()> {
        self.session.scan(&select(&*self.driver, scan, range), outlet).await
    }

    async fn census(&mut self, scan: &Scan, column: Option<&str>) -> Result<(u64, i128)> {
        let filter = scan.filter.as_ref().map(|filter| format!(" WHERE ({filter}\n)")).unwrap_or_default();
        let from = self.driver.own_rows(&scan.table, scan.kind) + &filter;
        Ok(super::census(&self.session.query(&super::census_query(&*self.driver, &from, column)).await?))
    }

    async fn close(self: Box<Self>) {
        self.session.close().await;
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn cuts_ascend_and_share_the_rows_evenly(parts in vec((0..500i128, 100..900i128, 0.01..9.0f64), 1..9), chunks in 1..40u64) {
            let mut end = -1000;
            let stretches: Vec<_> = parts.iter().map(|&(gap, span, density)| {
                end += gap + span;
                (end - span, end, density)
            }).collect();
            let before = |cut: i128| stretches.iter().map(|&(start, end, density)| (cut.clamp(start, end) - start) as f64 * density).sum::<f64>();
            let cuts = quantiles(&stretches, chunks);
            prop_assert!(cuts.is_sorted_by(|a, b| a < b) && (cuts.len() as u64) < chunks);
            let ends: Vec<_> = [-1000].into_iter().chain(cuts).chain([end]).map(before).collect();
            prop_assert!(ends.windows(2).all(|pair| pair[1] - pair[0] <= before(end) / chunks as f64 + 18.0));
        }
    }
}
