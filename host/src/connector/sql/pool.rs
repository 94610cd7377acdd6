//! Connections, and one pool for every engine.

use std::str::FromStr;
use std::time::Duration;

use async_trait::async_trait;
use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};

use crate::batch::Batch;
use crate::connector::Outlet;
use crate::error::{Error, Result};
use crate::schema::Table;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that was last handed out longer ago than this is tested first.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

/// One connection.
#[async_trait]
pub trait Session: Send + Sync {
    /// Runs statements, and counts the rows that the last one changed.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>>;

    /// Streams a query's rows into the outlet, as the types of its columns.
    async fn scan(&mut self, select: &str, outlet: Outlet) -> Result<()>;

    /// Inserts a batch by the fastest way that the server allows.
    async fn load(&mut self, table: &Table, batch: &Batch) -> Result<()>;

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

struct Manager(Box<dyn Connect>);

impl managed::Manager for Manager {
    type Type = Box<dyn Session>;
    type Error = Error;

    async fn create(&self) -> Result<Self::Type> {
        let silent = |_| Error::transient(format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs()));
        tokio::time::timeout(CONNECT_TIMEOUT, self.0.connect()).await.map_err(silent)?
    }

    async fn recycle(&self, session: &mut Self::Type, metrics: &Metrics) -> RecycleResult<Error> {
        if metrics.last_used() > TRUSTED_FOR {
            session.query("SELECT 1").await.map_err(RecycleError::Backend)?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Pool(managed::Pool<Manager>);

impl Pool {
    pub fn new(connect: impl Connect + 'static, size: usize) -> Result<Self> {
        let built = managed::Pool::builder(Manager(Box::new(connect))).max_size(size).build();
        built.map(Self).map_err(|error| Error::failed(error.to_string()))
    }

    pub async fn get(&self) -> Result<Lease> {
        Ok(Lease { object: Some(self.object().await?), settled: true, in_transaction: false })
    }

    /// A connection that leaves the pool for good.
    pub async fn detach(&self) -> Result<Box<dyn Session>> {
        Ok(Object::take(self.object().await?))
    }

    pub async fn close_idle(&self) {
        for session in self.0.retain(|_, _| false).removed {
            session.close().await;
        }
    }

    async fn object(&self) -> Result<Object<Manager>> {
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::failed(other.to_string()),
        })
    }
}

/// A borrowed connection. One that is dropped inside a transaction, after an error or in the middle
/// of a call is closed rather than reused, which also rolls it back.
pub struct Lease {
    object: Option<Object<Manager>>,
    settled: bool,
    in_transaction: bool,
}

impl Lease {
    fn session(&mut self) -> &mut dyn Session {
        self.settled = false;
        self.object.as_deref_mut().expect("only `drop` takes the connection").as_mut()
    }

    fn settle<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.settled = outcome.is_ok();
        outcome
    }

    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        tracing::trace!(sql, "execute");
        let outcome = self.session().execute(sql).await;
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
        let outcome = self.session().query(sql).await;
        self.settle(outcome)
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

    pub async fn load(&mut self, table: &Table, batch: &Batch) -> Result<()> {
        let outcome = self.session().load(table, batch).await;
        self.settle(outcome)
    }

    pub async fn begin(&mut self, begin: &str) -> Result<()> {
        self.in_transaction = true;
        self.execute(begin).await.map(drop)
    }

    /// Runs the last statements and commits.
    pub async fn commit(&mut self, mut statements: Vec<String>) -> Result<()> {
        statements.push("COMMIT".into());
        self.execute_all(&statements).await?;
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
