//! The change-log side of a connector.

mod buffer;
mod position;

use async_trait::async_trait;
pub use buffer::{Boundary, Buffer, Changes, Entry, Op, Orphans, Piece};
pub use position::{Gtids, Mark, Marks, Position};

use crate::error::Result;
use crate::schema::{Column, Table, TableName};

/// A table whose changes are wanted.
#[derive(Clone, Debug)]
pub struct Followed {
    pub table: Table,
    /// The columns to deliver, each with the type to read it as.
    pub columns: Vec<Column>,
    /// Which of them are the key. An update that changes one comes with its old image.
    pub key: Vec<usize>,
    /// Whether every update and delete must come with its whole old image.
    pub needs_old: bool,
    pub mark: Mark,
}

/// The pipeline's name on one of its servers, two of which may be one cluster.
pub fn name_on(server: &str, name: &str) -> String {
    if server.is_empty() { name.to_owned() } else { format!("{name}_{:.6}", crate::digest::digest(server)) }
}

pub type Coverage = std::collections::HashMap<TableName, String>;

/// One server's log. `name` tells this pipeline's objects on the server from all others.
#[async_trait]
pub trait Capture: Send + Sync {
    /// Fails, with the fix, unless the server's settings and the user's privileges allow reading the log.
    async fn check(&self) -> Result<()>;

    /// Whether the log holds the rows that a foreign key's action changes.
    fn logs_cascades(&self) -> bool;

    /// The statement that makes the log hold a table's whole old rows.
    fn whole_rows_statement(&self, table: &TableName) -> String;

    /// What [`Self::cover`] creates on the server, as statements.
    fn footprint(&self, name: &str, tables: &[TableName]) -> Vec<String>;

    /// Those of these tables whose changes the server is keeping for this pipeline, each with a text that is another
    /// after a break.
    async fn coverage(&self, name: &str, tables: &[TableName]) -> Result<Coverage>;

    /// Makes the server keep the changes of these tables and, with `only`, of no others.
    async fn cover(&self, name: &str, tables: &[TableName], only: bool) -> Result<()>;

    /// Waits until a snapshot would hold whatever the log lacks of these newly covered tables.
    async fn settle(&self, tables: &[TableName]) -> Result<()>;

    /// Undoes [`Self::cover`].
    async fn release(&self, name: &str) -> Result<()>;

    /// What [`Self::release`] does, as statements.
    fn release_statements(&self, name: &str) -> Vec<String>;

    /// The bytes of log that the server keeps for this pipeline alone.
    async fn held_back(&self, name: &str) -> Result<Option<u64>>;

    /// A position past every commit so far, which the log will reach without more of them.
    async fn end(&self) -> Result<Position>;

    /// Whether this server's history includes a position from another, as after a failover.
    async fn continues(&self, position: &Position) -> Result<bool>;

    /// The columns that were renamed since a position, where the catalog cannot tell: old and new names.
    async fn renames(&self, table: &TableName, since: &Position) -> Result<Vec<(String, String)>>;

    /// Starts at the earliest of the tables' marks.
    async fn open(&self, name: &str, tables: Vec<Followed>) -> Result<Box<dyn Log>>;

    /// The same, without disturbing a process that follows the log. What that has acknowledged may be left out.
    async fn peek(&self, name: &str, tables: Vec<Followed>) -> Result<Box<dyn Log>>;
}

#[async_trait]
pub trait Log: Send {
    /// For each table, the columns that [`Self::step`] fills.
    fn columns(&self) -> Vec<Vec<Column>>;

    /// Reads one event into the buffer. If it is cancelled, it has read none. What cannot be followed
    /// exactly becomes an [`Entry::Lost`]; an error means that the connection failed.
    async fn step(&mut self, buffer: &mut Buffer) -> Result<()>;

    /// Takes the buffer's content, with the columns as they were asked for.
    async fn take(&mut self, buffer: &mut Buffer) -> Result<Piece>;

    /// Lets the server forget what comes before a position.
    fn acknowledge(&mut self, position: &Position);

    async fn close(self: Box<Self>);
}
