//! One connection, whichever engine it is to.

use std::str::FromStr;

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use super::watchdog::Inquiry;
use crate::batch::Batch;
use crate::connector::Outlet;
use crate::error::Result;
use crate::schema::Table;

/// One connection.
#[async_trait]
pub trait Session: Send + Sync {
    /// Runs statements, and counts the rows that the last one changed.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// Runs statements, and gives the rows of them all.
    async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>>;

    /// Streams a query's rows into the outlet, as the types of its columns.
    async fn scan(&mut self, select: &str, outlet: Outlet) -> Result<()>;

    /// Inserts batches by the fastest way that the server allows. A rejection's row is right only if there is one batch.
    async fn load(&mut self, table: &Table, batches: BoxStream<'_, Batch>) -> Result<()>;

    /// How another connection can ask after this one, if it goes over a network.
    fn inquiry(&self) -> Option<Inquiry> {
        None
    }

    async fn close(self: Box<Self>);
}

#[async_trait]
pub trait Connect: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Session>>;
}

/// A row of a catalog query.
#[derive(Debug, Default)]
pub struct TextRow(pub Vec<Option<String>>);

impl TextRow {
    pub fn get(&self, place: usize) -> Option<&str> {
        self.0.get(place)?.as_deref()
    }

    /// NULL reads as empty.
    pub fn text(&self, place: usize) -> &str {
        self.get(place).unwrap_or_default()
    }

    pub fn non_empty(&self, place: usize) -> Option<String> {
        self.get(place).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub fn flag(&self, place: usize) -> bool {
        matches!(self.text(place), "1" | "t" | "YES" | "ON")
    }

    pub fn number<T: FromStr>(&self, place: usize) -> Option<T> {
        self.get(place)?.parse().ok()
    }
}
