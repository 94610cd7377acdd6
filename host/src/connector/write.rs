//! The writing side of a connector.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::{Design, Source};
use crate::batch::Batch;
use crate::error::{Error, Result};
use crate::schema::{Column, Ddl, Table, TableName};

/// One piece of a pipeline's progress. Its epoch goes up with every write.
#[derive(Clone, Debug)]
pub struct Record {
    pub pipeline: String,
    pub item: String,
    pub epoch: u64,
    pub state: String,
}

/// What a commit does to progress. Epoch 0 stands for a record that does not exist.
#[derive(Clone, Debug)]
pub enum Step {
    /// Commits only if the record still has this epoch.
    Check {
        pipeline: String,
        item: String,
        epoch: u64,
    },
    /// The same, and writes the record with the next epoch.
    Put(Record),
    Delete {
        pipeline: String,
        item: String,
    },
}

#[async_trait]
pub trait Target: Source {
    fn design(&self) -> &dyn Design;

    /// Missing privileges and settings that would stop or slow writing these tables, with their fix.
    async fn target_advice(&self, new: &[TableName], existing: &[TableName]) -> Result<Vec<String>>;

    /// Whether a type that [`Design::portable`] does not know exists here all the same.
    async fn has_type(&self, native: &str) -> Result<bool>;

    /// The progress of every pipeline that writes here.
    async fn records(&self) -> Result<Vec<Record>>;

    /// Creates the file or database, and the place for progress, where they are missing. A target that has one
    /// writer at a time makes this process the writer of these tables.
    async fn prepare(&self, tables: &[TableName]) -> Result<()>;

    /// Lets this process write chunks of these tables' copies, beside other processes, and nothing else.
    async fn join(&self, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }

    async fn alter(&self, ddl: &Ddl) -> Result<()>;

    async fn begin(&self) -> Result<Box<dyn Commit>>;
}

/// Rows and progress that become durable together or not at all. Dropping it undoes them.
#[async_trait]
pub trait Commit: Send {
    /// Inserts a batch whose columns are those of `table`, in their types. A row that the target
    /// does not take exactly gives an error with a [`Rejection`](crate::error::Rejection).
    async fn write(&mut self, table: &Table, batch: &Batch) -> Result<()>;

    /// The same, but after a rejection the transaction goes on as if the batch had not been given.
    async fn try_write(&mut self, table: &Table, batch: &Batch) -> Result<()>;

    /// Inserts batches as they come, without waiting for the target's answer to each. An error tells no row.
    async fn write_all(&mut self, table: &Table, mut batches: BoxStream<'_, Batch>) -> Result<()> {
        while let Some(batch) = batches.next().await {
            self.write(table, &batch).await?;
        }
        Ok(())
    }

    /// An empty table with the columns and primary key of `like`, to write to and merge from. There is
    /// one for each shape and `purpose`, and only this transaction can rely on it.
    async fn scratch(&mut self, like: &Table, purpose: &str) -> Result<Table>;

    /// Deletes the rows that a chain of foreign keys leads to from the values in a scratch table or,
    /// with `set_null`, empties the last key's columns in them.
    async fn cascade(&mut self, from: &Table, chain: &[Link], set_null: bool) -> Result<u64>;

    /// As [`Reader::census`](super::Reader::census).
    async fn census(&mut self, table: &Table, column: Option<&str>) -> Result<(u64, i128)>;

    /// Whether a column holds anything but NULL.
    async fn has_values(&mut self, table: &Table, column: &str) -> Result<bool>;

    /// Deletes every row, and says how many.
    async fn clear(&mut self, table: &Table) -> Result<u64>;

    async fn merge(&mut self, merge: &Merge<'_>) -> Result<Merged>;

    /// Only where [`Writing::alters_in_commits`](super::Writing). After an error that is not transient, the
    /// transaction goes on without it.
    async fn alter(&mut self, _ddl: &Ddl) -> Result<()> {
        Err(Error::failed("this target changes tables only between commits"))
    }

    /// Fails now if these checks would fail the commit, where going on could hold a rival up.
    async fn check(&mut self, _checks: &[Step]) -> Result<()> {
        Ok(())
    }

    /// Fails as [`Superseded`](crate::error::Kind::Superseded) if a record has moved on.
    async fn commit(self: Box<Self>, steps: &[Step]) -> Result<()>;
}

/// Brings the differences of a stage into a table.
#[derive(Debug)]
pub struct Merge<'a> {
    pub stage: &'a TableName,
    /// With the written columns only.
    pub table: &'a Table,
    /// Without a key, no staged row matches a row of the table.
    pub key: &'a [String],
    /// Columns whose difference alone is no reason to update a row.
    pub uncompared: Vec<String>,
    /// Other columns, set to NULL in matching rows.
    pub emptied: &'a [String],
    /// Columns that the server would stamp with the time of an update, and that must keep their values.
    pub unstamped: &'a [String],
    pub extras: &'a Extras,
    /// A table of the first columns of keys. Only rows that match it can be extras.
    pub scope: Option<&'a Table>,
    /// False if the stage is there only to tell the extras.
    pub writes: bool,
    /// Whether to fail if the target takes a key for another spelling that is in neither the stage nor the scope.
    pub guards_spelling: bool,
    /// Whether a target that keeps earlier versions of rows must drop them, since they show what is now hidden.
    pub purges: bool,
    /// How many rows that the target refuses may be left out.
    pub sets_aside: Option<usize>,
}

/// A step down a foreign key, from the table before it.
#[derive(Debug)]
pub struct Link {
    pub table: TableName,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
}

/// What becomes of the table's rows that match no staged row.
#[derive(Debug, PartialEq)]
pub enum Extras {
    Keep,
    /// Kept and counted.
    Count,
    Delete,
    /// Those in which the first of these columns is false get these values, given as text. A
    /// column of the scope that is not part of the key gives its own value instead.
    Mark(Vec<(Column, String)>),
}

#[derive(Clone, Debug, Default)]
pub struct Merged {
    /// The keys of rows that were left out, and why. It may have one more than is allowed.
    pub refused: Vec<(super::Bound, Error)>,
    pub inserted: u64,
    pub updated: u64,
    /// Deleted, marked or counted.
    pub extras: u64,
}
