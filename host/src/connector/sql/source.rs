//! Reading tables in key ranges.

use std::sync::Arc;

use async_trait::async_trait;
use rowferry_value::text;

use super::{Database, Dialect, Driver, Session, join, join_with};
use crate::batch::BatchSize;
use crate::connector::{Bound, ChunkKey, KeyRange, Outlet, Reader, Scan, Source};
use crate::error::Result;
use crate::schema::{Column, Table, Type};

/// Bounds are stored with the progress, so their number has a limit; chunks grow instead.
const MAX_CHUNKS: u64 = 10_000;
/// With more unused numbers than this for each row, equal spans of a key are not equal work.
const MAX_SPARSENESS: i128 = 16;

#[async_trait]
impl Source for Database {
    async fn examine(&self, table: &mut Table) -> Result<()> {
        self.driver.examine(table).await
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey {
        self.driver.chunk_key(table)
    }

    async fn probe(&self, scan: &Scan) -> Result<()> {
        let scan = Scan { limit: Some(0), ordered: false, ..scan.clone() };
        match self.pool.get().await?.query(&select(&*self.driver, &scan, &KeyRange::default())).await {
            Err(error) if error.message().contains(" denied") => {
                Err(error.advise(format!("GRANT SELECT ON {} TO the source's user", self.driver.table(&scan.table))))
            }
            outcome => outcome.map(drop),
        }
    }

    fn source_advice(&self) -> Vec<String> {
        self.driver.source_advice()
    }

    async fn snapshot(&self, scans: &[&Scan], readers: usize, written_meanwhile: bool) -> Result<Vec<Box<dyn Reader>>> {
        let sessions = self.driver.snapshot(&self.pool, scans, readers, written_meanwhile).await?;
        let reader = |session| Box::new(SqlReader { driver: self.driver.clone(), session }) as Box<dyn Reader>;
        Ok(sessions.into_iter().map(reader).collect())
    }
}

fn select(dialect: &dyn Dialect, scan: &Scan, range: &KeyRange) -> String {
    let key = &scan.chunk_key.columns;
    let after = range.after.iter().map(|bound| compare(dialect, key, bound, ">", ">"));
    let until = range.until.iter().map(|bound| compare(dialect, key, bound, "<", "<="));
    // The line break ends a comment in the user's SQL.
    let conditions: Vec<_> =
        scan.filter.iter().map(|filter| format!("({filter}\n)")).chain(after).chain(until).collect();
    let from = dialect.scanned(scan);
    let mut sql = format!("SELECT {} FROM {from}", join(&scan.columns, |column| dialect.selected(column)));
    if !conditions.is_empty() {
        sql += &format!(" WHERE {}", conditions.join(" AND "));
    }
    if scan.ordered && scan.chunk_key.lasting {
        // Unqualified, a name would mean the selected expression, which may be a cast to text.
        let table = dialect.quote(&scan.table.name);
        sql += &format!(" ORDER BY {}", join(key, |column| format!("{table}.{}", dialect.quote(&column.name))));
    }
    scan.limit.iter().fold(sql, |sql, limit| format!("{sql} LIMIT {limit}"))
}

/// Compares the start of the key with a bound: by `strict` on every column but the last.
fn compare(dialect: &dyn Dialect, key: &[Column], bound: &Bound, strict: &str, last: &str) -> String {
    let pair =
        |(column, value): (&Column, &String)| (dialect.quote(&column.name), dialect.literal_of(column.ty, value));
    let pairs: Vec<_> = key.iter().zip(bound).map(pair).collect();
    if dialect.compares_rows() {
        return format!("({}) {last} ({})", join(&pairs, |pair| pair.0.clone()), join(&pairs, |pair| pair.1.clone()));
    }
    let alternatives = join_with(0..pairs.len(), " OR ", |decider| {
        join_with(pairs.iter().enumerate().take(decider + 1), " AND ", |(place, (name, value))| {
            let operator = if place < decider {
                "="
            } else if place + 1 < pairs.len() {
                strict
            } else {
                last
            };
            format!("{name} {operator} {value}")
        })
    });
    format!("({alternatives})")
}

struct SqlReader {
    driver: Arc<dyn Driver>,
    session: Box<dyn Session>,
}

impl SqlReader {
    async fn first_row(&mut self, columns: &[Column], select: &str) -> Result<Option<Bound>> {
        let (outlet, mut batches) = Outlet::channel(columns, BatchSize { rows: 2, bytes: usize::MAX }, 1);
        self.session.scan(select, outlet).await?;
        let Some(batch) = batches.recv().await else { return Ok(None) };
        Ok(columns
            .iter()
            .zip(&batch.columns)
            .map(|(column, values)| text::to_string(column.ty, values.cell(0)))
            .collect())
    }

    /// Equal spans of a dense whole-number key, which cost two index look-ups.
    async fn even_bounds(&mut self, scan: &Scan, rows: u64, chunks: u64) -> Result<Option<Vec<Bound>>> {
        let first = &scan.chunk_key.columns[0];
        if !matches!(first.ty, Type::Int { .. }) {
            return Ok(None);
        }
        let (name, from) = (self.driver.quote(&first.name), self.driver.scanned(scan));
        let ends = self
            .session
            .query(&format!("SELECT (SELECT min({name}) FROM {from}), (SELECT max({name}) FROM {from})"))
            .await?;
        let Some((least, most)) = ends.first().and_then(|row| row.number::<i128>(0).zip(row.number::<i128>(1))) else {
            return Ok(Some(Vec::new()));
        };
        let (span, chunks) = (most - least, i128::from(chunks));
        let dense = span >= chunks * 8 && span <= i128::from(rows) * MAX_SPARSENESS;
        Ok(dense.then(|| (1..chunks).map(|chunk| vec![(least + span * chunk / chunks).to_string()]).collect()))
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
            let rest = KeyRange { after: bounds.last().cloned(), until: None };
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
        if !exact && let Some(bounds) = self.even_bounds(scan, rows, chunks).await? {
            return Ok(bounds);
        }
        self.counted_bounds(scan, chunk_rows).await
    }

    async fn read(&mut self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()> {
        self.session.scan(&select(&*self.driver, scan, range), outlet).await
    }

    async fn close(self: Box<Self>) {
        self.session.close().await;
    }
}
