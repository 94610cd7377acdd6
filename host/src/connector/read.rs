//! The reading side of a connector.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::Catalog;
use super::log::{Capture, Marks};
use crate::batch::{Batch, BatchBuilder, BatchSize};
use crate::error::Result;
use crate::schema::{Column, Table, TableKind, TableName};

/// A checksum is the sum of the values' remainders by this.
pub const CHECKSUM_MODULUS: i128 = 1_000_003;

/// The rows and columns to read from one table.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    pub table: TableName,
    pub kind: TableKind,
    /// Each with the type to read it as.
    pub columns: Vec<Column>,
    /// The user's SQL.
    pub filter: Option<String>,
    pub chunk_key: ChunkKey,
    /// Whether rows should come in the order of the chunk key.
    pub ordered: bool,
    pub limit: Option<u64>,
}

/// The columns whose ranges cut a table into chunks. Without any, it is one chunk.
#[derive(Clone, Debug, Default)]
pub struct ChunkKey {
    pub columns: Vec<Column>,
    /// Whether a range means the same rows in a later snapshot.
    pub lasting: bool,
}

/// The text forms of the first values of a chunk key. Only the server compares them.
pub type Bound = Vec<String>;

#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub after: Option<Bound>,
    /// Inclusive.
    pub until: Option<Bound>,
    /// Only rows in which this column is NULL, or at least this value.
    pub since: Option<(Column, String)>,
    /// Only rows in which these columns have one of these lists of values.
    pub among: Option<(Vec<Column>, Vec<Bound>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SnapshotOptions<'a> {
    /// The most readers that are wanted. There is at least one.
    pub readers: usize,
    /// Whether the copy writes to this same database.
    pub written_meanwhile: bool,
    /// The pipeline's name on the server, if the snapshot is to be found in the log.
    pub log: Option<&'a str>,
}

/// Readers that all see the source as of one moment.
#[derive(Default)]
pub struct Snapshot {
    pub readers: Vec<Box<dyn Reader>>,
    pub marks: Marks,
}

#[async_trait]
pub trait Source: Catalog {
    /// Corrects a description from the stored values, where declared types promise nothing.
    async fn examine(&self, table: &mut Table) -> Result<()>;

    fn chunk_key(&self, table: &Table) -> ChunkKey;

    /// A row's place on disk, if ranges of those can be read.
    fn place_key(&self, _kind: TableKind) -> Option<ChunkKey> {
        None
    }

    /// Fails if one of the scans would, for want of a privilege or over its filter. Reads no row.
    async fn probe(&self, scans: &[&Scan]) -> Result<()>;

    /// Server settings that slow a copy, each with its fix.
    fn source_advice(&self) -> Vec<String>;

    async fn snapshot(&self, scans: &[&Scan], options: SnapshotOptions<'_>) -> Result<Snapshot>;

    /// Reads rows as they are now, outside any snapshot.
    async fn fetch(&self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()>;

    /// The text form of a column's greatest value, among those up to a limit.
    async fn greatest(&self, scan: &Scan, column: &Column, at_most: Option<&str>) -> Result<Option<String>>;

    /// How long the oldest transaction that may yet commit has been open: zero if there is none, and
    /// `None` if this user cannot see.
    async fn open_transactions(&self) -> Result<Option<std::time::Duration>>;

    /// The server that has a table, and the table's name there.
    fn home(&self, table: &TableName) -> (String, TableName);

    /// The change log of each server that has one, by name.
    fn captures(&self) -> Vec<(&str, &dyn Capture)>;
}

/// One connection inside a snapshot. It stays usable after a failed call.
#[async_trait]
pub trait Reader: Send {
    /// Ascending bounds that cut a table of about `rows` rows into chunks of about `chunk_rows`.
    /// With `exact`, the rows are counted rather than estimated.
    async fn split(&mut self, scan: &Scan, rows: u64, chunk_rows: u64, exact: bool) -> Result<Vec<Bound>>;

    /// Whether the rows of any range of the chunk key lie all over the table.
    async fn is_scattered(&mut self, _scan: &Scan) -> Result<bool> {
        Ok(false)
    }

    async fn read(&mut self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()>;

    /// The number of rows, and a checksum of a whole-number column that is the same in every engine.
    async fn census(&mut self, scan: &Scan, column: Option<&str>) -> Result<(u64, i128)>;

    async fn close(self: Box<Self>);
}

/// Where a reader puts its rows.
pub struct Outlet {
    pub rows: BatchBuilder,
    sender: mpsc::Sender<Batch>,
    /// Goes up before and after each batch is sent.
    pub(super) pulse: Arc<AtomicU64>,
}

impl Outlet {
    /// An outlet that lets the reader get `ahead` batches ahead of the receiver.
    pub fn channel(columns: &[Column], size: BatchSize, ahead: usize) -> (Self, mpsc::Receiver<Batch>) {
        let (sender, receiver) = mpsc::channel(ahead);
        (Self { rows: BatchBuilder::new(columns, size), sender, pulse: Arc::default() }, receiver)
    }

    /// Sends the rows so far. False means that nobody wants more.
    pub async fn flush(&mut self) -> bool {
        let Some(batch) = self.rows.take() else { return true };
        self.pulse.fetch_add(1, Ordering::Relaxed);
        let is_wanted = self.sender.send(batch).await.is_ok();
        // Once nobody wants more, the rest is read away without a sign.
        self.pulse.fetch_add(is_wanted.into(), Ordering::Relaxed);
        is_wanted
    }

    /// For a reader that has columns already, on a thread that may block.
    pub fn send_blocking(&mut self, batch: &Batch) -> bool {
        batch.slices(self.rows.most_rows()).all(|piece| self.sender.blocking_send(piece).is_ok())
    }

    /// [`Self::flush`], for a thread that may block.
    pub fn flush_blocking(&mut self) -> bool {
        self.rows.take().is_none_or(|batch| self.sender.blocking_send(batch).is_ok())
    }
}
