//! One connection: queries, and COPY in both directions.

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::{PgConnection, PgDatabaseError, PgRow};
use sqlx::{AssertSqlSafe, Connection, Row};

use super::{Postgres, decode, encode};
use crate::batch::Batch;
use crate::connector::Outlet;
use crate::connector::sql::{Dialect, Inquiry, Session, TextRow, join};
use crate::error::{Error, Kind, Rejection, Result};
use crate::schema::Table;

/// A snapshot's connections return here after an error, which would otherwise end the snapshot.
pub const MARK: &str = "SAVEPOINT reading";
const BACK_TO_MARK: &str = "ROLLBACK TO SAVEPOINT reading";
/// The server works on one piece of a COPY while the next is encoded.
const PIECE_BYTES: usize = 128 << 10;

pub struct PgSession(PgConnection, Option<Inquiry>);

impl PgSession {
    pub async fn new(connection: PgConnection) -> Result<Self> {
        let mut session = Self(connection, None);
        let facts = session
            .query("SELECT pg_backend_pid(), floor(extract(epoch FROM pg_postmaster_start_time()))")
            .await?
            .pop()
            .unwrap_or_default();
        let (pid, started) = (facts.number(0).unwrap_or(0u32), facts.number(1).unwrap_or(0u64));
        let own = format!(
            "pg_stat_activity WHERE pid = {pid} AND floor(extract(epoch FROM pg_postmaster_start_time())) = {started}"
        );
        let is_working = format!("SELECT wait_event_type IS DISTINCT FROM 'Client' FROM {own}");
        Ok(Self(session.0, Some(Inquiry { is_working, end: format!("SELECT pg_terminate_backend(pid) FROM {own}") })))
    }

    async fn copy_out(&mut self, select: &str, mut outlet: Outlet) -> Result<()> {
        let mut messages =
            self.0.copy_out_raw(&format!("COPY ({select}) TO STDOUT (FORMAT binary)")).await.map_err(failure)?;
        // The stream is always read to its end: the connection is unusable in the middle of a COPY.
        let (mut wanted, mut outcome) = (true, Ok(()));
        while let Some(message) = messages.try_next().await.map_err(failure)? {
            if wanted {
                outcome = decode::push_message(&message, &mut outlet.rows);
                wanted = outcome.is_ok() && (!outlet.rows.is_full() || outlet.flush().await);
            }
        }
        if wanted {
            outlet.flush().await;
        }
        outcome
    }
}

#[async_trait]
impl Session for PgSession {
    async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.0).await.map_err(failure)?.rows_affected())
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let text = |row: &PgRow| {
            (0..row.len()).map(|place| row.try_get_unchecked(place)).collect::<Result<_, _>>().map(TextRow)
        };
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.0).await;
        rows.and_then(|rows| rows.iter().map(text).collect()).map_err(failure)
    }

    async fn scan(&mut self, select: &str, outlet: Outlet) -> Result<()> {
        let outcome = self.copy_out(select, outlet).await;
        if outcome.is_err() {
            // If this fails too, the next scan reports it.
            let _ = self.execute(BACK_TO_MARK).await;
        }
        outcome
    }

    async fn load(&mut self, table: &Table, mut batches: BoxStream<'_, Batch>) -> Result<()> {
        let encoder = encode::Encoder::new(table);
        let columns = join(&table.columns, |column| Postgres.quote(&column.name));
        let statement =
            format!("COPY {} ({columns}) FROM STDIN (FORMAT {})", Postgres.table(&table.name), encoder.format());
        let mut copy = self.0.copy_in_raw(&statement).await.map_err(failure)?;
        let (mut piece, mut sent) = (Vec::new(), 0);
        encoder.start(&mut piece);
        while let Some(batch) = batches.next().await {
            let mut rows = match encoder.rows(&batch) {
                Ok(rows) => rows,
                Err(rejection) => {
                    return copy.abort("a row has no place here").await.map_err(failure).and(Err(rejection.into()));
                }
            };
            while rows.fill(&mut piece, PIECE_BYTES) {
                copy.send(&piece[..]).await.map_err(failure)?;
                piece.clear();
            }
            sent += batch.rows as u64;
        }
        encoder.end(&mut piece);
        copy.send(piece).await.map_err(failure)?;
        match copy
            .finish()
            .await
            .map_err(|error| rejection(&error, table).map_or_else(|| failure(error), Error::from))?
        {
            rows if rows == sent => Ok(()),
            rows => Err(Error::failed(format!(
                "the server took {rows} of {sent} rows; a trigger may have dropped the rest"
            ))),
        }
    }

    fn inquiry(&self) -> Option<Inquiry> {
        self.1.clone()
    }

    async fn close(self: Box<Self>) {
        let _ = self.0.close().await;
    }
}

/// A fault in one row of a COPY, whose context reads `COPY orders, line 7, column note`.
fn rejection(error: &sqlx::Error, table: &Table) -> Option<Rejection> {
    let error = error.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
    if !["22", "23", "54"].contains(&error.code().get(..2)?) || error.code() == UNIQUE_VIOLATION {
        return None;
    }
    let (_, place) = error.r#where()?.split_once(&format!("COPY {}, line ", table.name.name))?;
    let (line, rest) = place.split_at(place.find(|c: char| !c.is_ascii_digit()).unwrap_or(place.len()));
    let named = rest.strip_prefix(", column ").and_then(|rest| {
        table
            .columns
            .iter()
            .map(|column| &column.name)
            .filter(|name| rest.starts_with(*name))
            .max_by_key(|name| name.len())
    });
    let reason = format!("the server refused it: {}", error.message());
    Some(Rejection { row: line.parse::<usize>().ok()?.checked_sub(1)?, column: named.cloned(), reason })
}

const UNIQUE_VIOLATION: &str = "23505";

pub fn failure(error: sqlx::Error) -> Error {
    let Some(server) = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) else {
        return Error::new(
            if matches!(error, sqlx::Error::Io(_)) { Kind::Transient } else { Kind::Failed },
            error.to_string(),
        );
    };
    let kind = match server.code() {
        UNIQUE_VIOLATION => Kind::Duplicate,
        // A value, a constraint, a trigger.
        code if ["22", "23", "P0001"].iter().any(|class| code.starts_with(class)) => Kind::BadRow,
        // A deadlock, too many connections, a shutdown, a broken connection.
        code if ["40", "53300", "57P0", "08"].iter().any(|class| code.starts_with(class)) => Kind::Transient,
        _ => Kind::Failed,
    };
    let error = server.detail().into_iter().fold(Error::new(kind, server.message()), Error::quoting);
    match server.hint() {
        _ if server.code() == "53300" => error.advise(crate::connector::sql::FEWER_CONNECTIONS),
        _ if server.message().contains("row-level security") => error.advise(
            "use a role with BYPASSRLS, or add options=-c%20row_security=on to the URL to copy only the visible rows",
        ),
        Some(hint) => error.advise(hint),
        None => error,
    }
}
