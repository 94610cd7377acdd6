//! A connection on loan from a pool, and its transaction.

use std::borrow::Cow;
use std::time::Instant;

use deadpool::managed::Object;
use futures_util::stream::BoxStream;
use tokio::sync::OwnedSemaphorePermit;

use super::pool::Manager;
use super::{Session, TextRow};
use crate::batch::Batch;
use crate::connector::Outlet;
use crate::error::{Error, Kind, Result};
use crate::schema::Table;

/// A borrowed connection. One that is dropped inside a transaction, after an error or in the middle
/// of a call is closed rather than reused, which also rolls it back.
pub struct Lease {
    object: Option<Object<Manager>>,
    settled: bool,
    in_transaction: bool,
    /// It travels with the first statement.
    begin: Option<&'static str>,
    _turn: OwnedSemaphorePermit,
}

impl Lease {
    pub(super) fn new(object: Object<Manager>, turn: OwnedSemaphorePermit) -> Self {
        Self { object: Some(object), settled: true, in_transaction: false, begin: None, _turn: turn }
    }

    fn session(&mut self) -> &mut dyn Session {
        self.settled = false;
        self.object.as_deref_mut().expect("only `drop` takes the connection").as_mut()
    }

    fn settle<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.settled = outcome.is_ok();
        if outcome.as_ref().is_err_and(|error| error.kind() == Kind::Transient)
            && let Some(pool) = self.object.as_ref().and_then(Object::pool)
        {
            *pool.manager().failed_at.lock() = Some(Instant::now());
        }
        outcome
    }

    fn begun<'a>(&mut self, sql: &'a str) -> Cow<'a, str> {
        self.begin.take().map_or(sql.into(), |begin| format!("{begin}; {sql}").into())
    }

    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        let sql = self.begun(sql);
        tracing::trace!(sql = &*sql, "execute");
        let outcome = self.session().execute(&sql).await;
        self.settle(outcome)
    }

    /// Runs statements in one round trip.
    pub async fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        if !statements.is_empty() {
            self.execute(&statements.join(";\n")).await?;
        }
        Ok(())
    }

    pub async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let sql = self.begun(sql);
        let outcome = self.session().query(&sql).await;
        self.settle(outcome)
    }

    /// The rows of several queries, in one round trip. None of them may give a row that is just a NULL.
    pub async fn query_each<const N: usize>(&mut self, queries: [String; N]) -> Result<[Vec<TextRow>; N]> {
        let rows = self.query(&queries.join(";\nSELECT NULL;\n")).await?;
        if rows.iter().filter(|row| row.0 == [None]).count() + 1 != N {
            return Err(Error::failed("the server did not answer each statement of a request"));
        }
        let mut rows = rows.into_iter();
        Ok(queries.map(|_| rows.by_ref().take_while(|row| row.0 != [None]).collect()))
    }

    /// The first row, or one of NULLs.
    pub async fn query_row(&mut self, sql: &str) -> Result<TextRow> {
        Ok(self.query(sql).await?.into_iter().next().unwrap_or_default())
    }

    pub async fn query_column(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.query(sql).await?.iter().map(|row| row.text(0).to_owned()).collect())
    }

    pub async fn scan(&mut self, select: &str, outlet: Outlet) -> Result<()> {
        let outcome = self.session().scan(select, outlet).await;
        self.settle(outcome)
    }

    pub async fn load(&mut self, table: &Table, batches: BoxStream<'_, Batch>) -> Result<()> {
        if let Some(begin) = self.begin.take() {
            self.execute(begin).await?;
        }
        let outcome = self.session().load(table, batches).await;
        self.settle(outcome)
    }

    pub fn begin(&mut self, begin: &'static str) {
        (self.in_transaction, self.begin) = (true, Some(begin));
    }

    /// Runs the last statements and commits.
    pub async fn commit(&mut self, mut statements: Vec<String>) -> Result<()> {
        statements.push("COMMIT".into());
        crate::failpoint::around(self.execute_all(&statements)).await?;
        self.in_transaction = false;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(object) = self.object.take().filter(|_| self.in_transaction || !self.settled) {
            drop(Object::take(object));
        }
    }
}
