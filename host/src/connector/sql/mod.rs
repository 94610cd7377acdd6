//! All that the SQL engines share. A [`Driver`] supplies the rest.

pub mod convert;
pub mod ddl;
pub mod defaults;
mod dialect;
mod lease;
mod merge;
pub mod native;
mod pool;
mod progress;
mod reader;
mod session;
mod source;
mod target;
pub mod tsv;
mod watchdog;

use std::sync::Arc;

use async_trait::async_trait;
pub use dialect::Dialect;
pub use lease::Lease;
pub use pool::{Pool, close_idle, open_connections};
pub use session::{Connect, Session, TextRow};
pub use watchdog::{Inquiry, SILENCE, answered};

use super::log::{Capture, Mark};
use super::{CHECKSUM_MODULUS, Catalog, ChunkKey, Design, Listed, Scan, Server, SnapshotOptions};
use crate::error::Result;
use crate::schema::{Column, Ddl, NamePattern, Table, TableKind, TableName};

/// The advice for a server that takes no more.
pub const FEWER_CONNECTIONS: &str = "allow more connections, or lower `workers` in `limits`";

/// What differs between engines and needs a connection.
#[async_trait]
pub trait Driver: Dialect + Design {
    /// Queries for the names of the databases, and of the schemas.
    fn containers(&self) -> (&'static str, &'static str);

    /// May list more than matches.
    async fn list(&self, session: &mut Lease, patterns: &[NamePattern]) -> Result<Vec<Listed>>;

    async fn describe(&self, session: &mut Lease, names: &[TableName]) -> Result<Vec<Table>>;

    async fn examine(&self, _table: &mut Table) -> Result<()> {
        Ok(())
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey;

    fn place_key(&self, _kind: TableKind) -> Option<ChunkKey> {
        None
    }

    /// Bounds for the [`Self::place_key`].
    async fn physical_bounds(
        &self,
        _session: &mut dyn Session,
        _scan: &Scan,
        _chunks: u64,
    ) -> Result<Vec<super::Bound>> {
        Ok(Vec::new())
    }

    /// Gives true if the table's rows are stored in an order that has little to do with this column.
    fn scatter_query(&self, _table: &TableName, _column: &Column) -> Option<String> {
        None
    }

    async fn snapshot(
        &self,
        pool: &Pool,
        scans: &[&Scan],
        options: SnapshotOptions<'_>,
    ) -> Result<(Vec<Box<dyn Session>>, Option<Mark>)>;

    /// The microseconds that the oldest transaction has been open, if the server can tell.
    async fn open_transactions(&self, session: &mut Lease) -> Result<Option<u64>>;

    fn source_advice(&self) -> Vec<String> {
        Vec::new()
    }

    async fn target_advice(
        &self,
        session: &mut Lease,
        new: &[TableName],
        existing: &[TableName],
    ) -> Result<Vec<String>>;

    async fn has_type(&self, _session: &mut Lease, _native: &str) -> Result<bool> {
        Ok(false)
    }

    /// Makes the default schema exist.
    async fn create_home(&self, pool: &Pool, schema: &str) -> Result<()>;

    async fn alter(&self, session: &mut Lease, ddl: &Ddl) -> Result<()> {
        session.execute_all(&self.statements(ddl)).await
    }
}

/// A SQL database, as source or as target.
pub struct Database {
    pub server: Server,
    pub driver: Arc<dyn Driver>,
    pub pool: Pool,
    pub capture: Option<Box<dyn Capture>>,
}

#[async_trait]
impl Catalog for Database {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn warm_up(&self, connections: usize) {
        self.pool.warm_up(connections).await;
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.pool.get().await?.query_column(self.driver.containers().0).await
    }

    async fn schemas(&self) -> Result<Vec<String>> {
        self.pool.get().await?.query_column(self.driver.containers().1).await
    }

    async fn list(&self, patterns: &[NamePattern]) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for patterns in patterns.chunks(NAMES_PER_QUERY) {
            let found = self.driver.list(&mut self.pool.get().await?, patterns).await?;
            listed
                .extend(found.into_iter().filter(|table| patterns.iter().any(|pattern| pattern.matches(&table.name))));
        }
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        listed.dedup_by(|a, b| a.name == b.name);
        Ok(listed)
    }

    async fn describe(&self, names: &[TableName]) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for names in names.chunks(NAMES_PER_QUERY) {
            tables.extend(self.driver.describe(&mut self.pool.get().await?, names).await?);
        }
        Ok(tables)
    }
}

const NAMES_PER_QUERY: usize = 500;
const PACKET_BYTES: usize = 256 << 10;

/// Joins statements, so that many take few round trips.
fn packets(statements: Vec<String>) -> Vec<String> {
    let mut packets: Vec<String> = Vec::new();
    for statement in statements {
        match packets.last_mut().filter(|packet| packet.len() + statement.len() < PACKET_BYTES) {
            Some(packet) => packet.extend([";\n", &statement]),
            None => packets.push(statement),
        }
    }
    packets
}

/// A comma-separated list.
pub fn join<T>(items: impl IntoIterator<Item = T>, spell: impl FnMut(T) -> String) -> String {
    join_with(items, ", ", spell)
}

pub fn join_with<T>(items: impl IntoIterator<Item = T>, separator: &str, spell: impl FnMut(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(separator)
}

/// The longest start of a table's key whose columns are all `usable`.
pub fn key_prefix(table: &Table, usable: impl Fn(&Column) -> bool) -> ChunkKey {
    let key = table.key();
    let columns: Vec<_> =
        key.iter().map_while(|name| table.column(name).filter(|column| usable(column)).cloned()).collect();
    ChunkKey { lasting: !columns.is_empty(), columns }
}

/// See [`Reader::census`](super::Reader::census).
fn census_query(dialect: &dyn Dialect, from: &str, column: Option<&str>) -> String {
    let sum = column.map_or("0".to_owned(), |name| format!("sum({} % {CHECKSUM_MODULUS})", dialect.quote(name)));
    format!("SELECT count(*), {sum} FROM {from}")
}

fn census(rows: &[TextRow]) -> (u64, i128) {
    rows.first().map_or((0, 0), |row| (row.number(0).unwrap_or(0), row.number(1).unwrap_or(0)))
}
