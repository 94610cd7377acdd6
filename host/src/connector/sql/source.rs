//! A SQL database as a source, and its SELECTs.

use async_trait::async_trait;
use rowferry_value::text;

use super::reader::SqlReader;
use super::{Database, Dialect, join, join_with, packets};
use crate::batch::BatchSize;
use crate::connector::log::Capture;
use crate::connector::{Bound, ChunkKey, KeyRange, Outlet, Reader, Scan, Snapshot, SnapshotOptions, Source};
use crate::error::{Error, Result};
use crate::schema::{Column, Table, TableKind, TableName};

#[async_trait]
impl Source for Database {
    async fn examine(&self, table: &mut Table) -> Result<()> {
        self.driver.examine(table).await
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey {
        let key = self.driver.chunk_key(table);
        self.place_key(table.kind).filter(|_| !key.lasting).unwrap_or(key)
    }

    fn place_key(&self, kind: TableKind) -> Option<ChunkKey> {
        self.driver.place_key(kind)
    }

    async fn probe(&self, scans: &[&Scan]) -> Result<()> {
        let empty = |scan: &Scan| {
            select(&*self.driver, &Scan { limit: Some(0), ordered: false, ..scan.clone() }, &KeyRange::default())
        };
        let (filtered, plain): (Vec<&Scan>, Vec<_>) = scans.iter().partition(|scan| scan.filter.is_some());
        let mut session = self.pool.get().await?;
        let probes = async {
            // The user's SQL goes by itself, as it will when it is read.
            for scan in filtered {
                session.scan(&empty(scan), one_row(&scan.columns).0).await?;
            }
            for packet in packets(plain.into_iter().map(|scan| self.driver.by_itself(empty(scan))).collect()) {
                session.query(&packet).await?;
            }
            Ok::<_, Error>(())
        };
        probes.await.map_err(|error| match error.is_denial() {
            true => {
                let tables = join(scans, |scan| self.driver.table(&scan.table));
                error.advise(format!("GRANT SELECT ON {tables} TO the source's user"))
            }
            false => error,
        })
    }

    fn source_advice(&self) -> Vec<String> {
        self.driver.source_advice()
    }

    async fn snapshot(&self, scans: &[&Scan], options: SnapshotOptions<'_>) -> Result<Snapshot> {
        let (sessions, mark) = self.driver.snapshot(&self.pool, scans, options).await?;
        let reader = |session| Box::new(SqlReader { driver: self.driver.clone(), session }) as Box<dyn Reader>;
        Ok(Snapshot {
            readers: sessions.into_iter().map(reader).collect(),
            marks: mark.map(|mark| (String::new(), mark)).into_iter().collect(),
        })
    }

    async fn fetch(&self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()> {
        self.pool.get().await?.scan(&(select(&*self.driver, scan, range) + self.driver.fetch_lock()), outlet).await
    }

    async fn greatest(&self, scan: &Scan, column: &Column, at_most: Option<&str>) -> Result<Option<String>> {
        let (name, from) = (self.driver.quote(&column.name), self.driver.own_rows(&scan.table, scan.kind));
        let limit = at_most
            .map(|limit| format!(" WHERE {name} <= {}", self.driver.literal_of(column.ty, limit)))
            .unwrap_or_default();
        let (outlet, answer) = one_row(std::slice::from_ref(column));
        self.pool.get().await?.scan(&format!("SELECT max({name}) FROM {from}{limit}"), outlet).await?;
        Ok(answer.await.and_then(|mut values| values.pop()))
    }

    async fn open_transactions(&self) -> Result<Option<std::time::Duration>> {
        match self.driver.open_transactions(&mut self.pool.get().await?).await {
            Err(error) if error.is_denial() => Ok(None),
            micros => Ok(micros?.map(std::time::Duration::from_micros)),
        }
    }

    fn home(&self, table: &TableName) -> (String, TableName) {
        (String::new(), table.clone())
    }

    fn captures(&self) -> Vec<(&str, &dyn Capture)> {
        self.capture.iter().map(|capture| ("", &**capture)).collect()
    }
}

/// An outlet for a query of one row, and that row's text, unless it is missing or has a NULL.
pub fn one_row(columns: &[Column]) -> (Outlet, impl Future<Output = Option<Bound>>) {
    let (outlet, mut batches) = Outlet::channel(columns, BatchSize { rows: 2, bytes: usize::MAX }, 1);
    (outlet, async move {
        columns
            .iter()
            .zip(&batches.recv().await?.columns)
            .map(|(column, values)| text::to_string(column.ty, values.cell(0)))
            .collect()
    })
}

pub fn select(dialect: &dyn Dialect, scan: &Scan, range: &KeyRange) -> String {
    let key = &scan.chunk_key.columns;
    let after = range.after.iter().map(|bound| compare(dialect, key, bound, ">", ">"));
    let until = range.until.iter().map(|bound| compare(dialect, key, bound, "<", "<="));
    let since = range.since.iter().map(|(column, low)| {
        format!("({0} >= {1} OR {0} IS NULL)", dialect.quote(&column.name), dialect.literal_of(column.ty, low))
    });
    let among = range.among.iter().map(|(columns, keys)| {
        let values = join(keys, |key| {
            format!("({})", join(columns.iter().zip(key), |(column, value)| dialect.literal_of(column.ty, value)))
        });
        format!("({}) IN ({values})", join(columns, |column| dialect.quote(&column.name)))
    });
    // The line break ends a comment in the user's SQL.
    let conditions: Vec<_> = scan
        .filter
        .iter()
        .map(|filter| format!("({filter}\n)"))
        .chain(after)
        .chain(until)
        .chain(since)
        .chain(among)
        .collect();
    let from = dialect.own_rows(&scan.table, scan.kind);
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
