//! One connection: queries, LOAD DATA and INSERT.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{Conn, QueryResult, Row, Value};
use tokio::sync::mpsc;

use super::decode;
use super::encode::Encoder;
use super::settings::Settings;
use crate::batch::Batch;
use crate::connector::Outlet;
use crate::connector::sql::{FEWER_CONNECTIONS, Inquiry, Session, TextRow};
use crate::error::{Error, Kind, Rejection, Result};
use crate::schema::{Cell, Table};

const PIECE_BYTES: usize = 256 << 10;
/// A short INSERT is parsed within the processor's cache. A long one hides the wait for a distant server.
const INSERT_BYTES: RangeInclusive<usize> = 32 << 10..=1 << 20;
const INSERT_BYTES_PER_MICROSECOND: usize = 64;
const DUPLICATE_ENTRY: u16 = 1062;
/// Refusals of a row: NULL, bad text, bad geometry, no parent, a trigger's signal, bad or deep JSON, failed checks.
const BAD_ROWS: [u16; 10] = [1048, 1300, 1416, 1452, 1644, 3140, 3141, 3157, 3819, 4025];

pub struct MySqlSession {
    pub connection: Conn,
    pub settings: Settings,
}

async fn receive<P: Protocol>(mut results: QueryResult<'_, '_, P>, outlet: &mut Outlet) -> Result<()> {
    while let Some(row) = results.next().await.map_err(failure)? {
        outlet.rows.push_row(|place, ty, values| decode::push_value(ty, row.as_ref(place)?, values));
        if outlet.rows.is_full() && !outlet.flush().await {
            break;
        }
    }
    results.drop_result().await.map_err(failure)?;
    outlet.flush().await;
    Ok(())
}

/// Refuses what the server would change, also one that has not taken the session's settings.
fn check(settings: &Settings, table: &Table, batch: &Batch) -> Result<()> {
    Encoder::new(table).check(batch)?;
    for (column, values) in table.columns.iter().zip(&batch.columns) {
        if settings.shifts_times && column.native.starts_with("timestamp") {
            let error = Error::failed(format!(
                "the server does not let a session choose UTC, so column {} would be shifted",
                column.name
            ));
            return Err(error.advise("make it a DATETIME, with types: {timestamp: datetime(6)}"));
        }
        let is_zero = |cell| matches!(cell, Cell::Int(0) | Cell::Decimal(0));
        if settings.counts_zeros
            && column.sequence.is_some()
            && let Some(row) = values.cells().position(is_zero)
        {
            let reason = "the value is 0, which this server would replace by the next number".into();
            return Err(Rejection { row, column: Some(column.name.clone()), reason }.into());
        }
    }
    Ok(())
}

impl MySqlSession {
    /// Loads `first` and the batches after it in one statement, up to one that needs an INSERT, which it returns.
    async fn load_data(
        &mut self,
        table: &Table,
        first: Batch,
        rest: &mut BoxStream<'_, Batch>,
    ) -> Result<Option<Batch>> {
        let (encoder, settings, rows) = (Encoder::new(table), self.settings.clone(), AtomicUsize::new(0));
        let (sender, mut pieces) = mpsc::channel(1);
        // The handler serves these bytes once, whatever file the server asks for.
        self.connection
            .set_infile_handler(async move { Ok(stream::poll_fn(move |context| pieces.poll_recv(context)).boxed()) });
        let mut left = Ok(None);
        let feed = async {
            let (sender, mut batch) = (sender, first);
            left = loop {
                let data = Bytes::from(encoder.infile(&batch));
                rows.fetch_add(batch.rows, Relaxed);
                for piece in data.chunks(PIECE_BYTES.min(settings.max_packet / 2)) {
                    // If the statement has ended, its error says why.
                    let _ = sender.send(Ok(data.slice_ref(piece))).await;
                }
                let Some(next) = rest.next().await else { break Ok(None) };
                match check(&settings, table, &next) {
                    Ok(()) if !encoder.needs_insert(&next) => batch = next,
                    checked => break checked.map(|()| Some(next)),
                }
            };
            drop(sender);
            std::future::pending().await
        };
        let statement = encoder.load_statement();
        let answer = tokio::select! { answer = self.connection.query_drop(statement) => answer, never = feed => never };
        self.confirm(answer, 0, rows.into_inner()).await.and(left)
    }

    async fn insert(&mut self, encoder: &Encoder<'_>, batch: &Batch) -> Result<()> {
        let head = encoder.insert_head();
        let limit = self.settings.max_packet - 16;
        let enough = self.settings.round_trip.as_micros() as usize * INSERT_BYTES_PER_MICROSECOND;
        let enough = enough.clamp(*INSERT_BYTES.start(), *INSERT_BYTES.end());
        let (mut statement, mut first) = (head.clone().into_bytes(), 0);
        let mut values = Vec::new();
        for row in 0..batch.rows {
            values.clear();
            encoder.write_values(batch, row, &mut values)?;
            if head.len() + values.len() > limit {
                let reason = format!(
                    "its INSERT takes {} bytes, more than the target's max_allowed_packet",
                    head.len() + values.len()
                );
                return Err(Error::from(Rejection { row, column: None, reason })
                    .advise("raise max_allowed_packet, or turn on local_infile"));
            }
            if row > first && statement.len() + values.len() >= enough.min(limit) {
                self.write(&statement, first, row - first).await?;
                statement.truncate(head.len());
                first = row;
            }
            statement.extend_from_slice(if row > first { b"," } else { b"" });
            statement.extend_from_slice(&values);
        }
        self.write(&statement, first, batch.rows - first).await
    }

    async fn write(&mut self, statement: &[u8], first: usize, rows: usize) -> Result<()> {
        let answer = self.connection.query_drop(statement).await;
        self.confirm(answer, first, rows).await
    }

    /// Fails unless a statement has added these rows unchanged. LOCAL turns errors into warnings, and
    /// rounding is only ever a note, so any of them counts as a failure.
    async fn confirm(&mut self, answer: mysql_async::Result<()>, first: usize, rows: usize) -> Result<()> {
        let blame = |code: u16, message: &str| match message
            .rsplit_once(" at row ")
            .and_then(|(said, row)| Some((said, row.parse::<usize>().ok()?)))
        {
            Some((said, row)) if (1..=rows).contains(&row) => {
                Rejection { row: first + row - 1, column: None, reason: format!("the server refused it: {said}") }
                    .into()
            }
            _ if BAD_ROWS.contains(&code) => Error::new(Kind::BadRow, format!("the server refused it: {message}")),
            _ => server_error(code, message),
        };
        match answer {
            Err(mysql_async::Error::Server(error)) => return Err(blame(error.code, &error.message)),
            outcome => outcome.map_err(failure)?,
        }
        let written = self.connection.affected_rows();
        if self.connection.get_warnings() > 0 {
            let warnings = self.query("SHOW WARNINGS LIMIT 2").await?;
            let errors = warnings.iter().map(|warning| blame(warning.number(1).unwrap_or(0), warning.text(2)));
            let clearest = errors.min_by_key(|error| error.kind() == Kind::Failed);
            return Err(
                clearest.unwrap_or_else(|| Error::failed("the server gave a warning, and kept its text to itself"))
            );
        }
        if written == rows as u64 {
            Ok(())
        } else {
            Err(Error::failed(format!("the server took {written} of {rows} rows")))
        }
    }
}

#[async_trait]
impl Session for MySqlSession {
    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.connection.query_drop(sql).await.map_err(failure)?;
        Ok(self.connection.affected_rows())
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let text = |value: Value| match value {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy_owned(bytes)),
            _ => None,
        };
        let mut results = self.connection.query_iter(sql).await.map_err(failure)?;
        let mut rows = Vec::new();
        while !results.is_empty() {
            results
                .for_each(|row: Row| rows.push(TextRow(row.unwrap().into_iter().map(text).collect())))
                .await
                .map_err(failure)?;
        }
        results.drop_result().await.map_err(failure)?;
        Ok(rows)
    }

    /// Prepared where the server can, since binary rows are faster to read.
    async fn scan(&mut self, select: &str, mut outlet: Outlet) -> Result<()> {
        let statement = match self.connection.prep(select).await {
            Err(mysql_async::Error::Server(_)) => {
                return receive(self.connection.query_iter(select).await.map_err(failure)?, &mut outlet).await;
            }
            prepared => prepared.map_err(failure)?,
        };
        receive(self.connection.exec_iter(&statement, ()).await.map_err(failure)?, &mut outlet).await?;
        self.connection.close(statement).await.map_err(failure)
    }

    async fn load(&mut self, table: &Table, batches: BoxStream<'_, Batch>) -> Result<()> {
        let (encoder, mut batches) = (Encoder::new(table), batches.fuse().boxed());
        while let Some(batch) = batches.next().await {
            check(&self.settings, table, &batch)?;
            let left = match self.settings.local_infile && !encoder.needs_insert(&batch) {
                true => self.load_data(table, batch, &mut batches).await?,
                false => Some(batch),
            };
            if let Some(batch) = left {
                self.insert(&encoder, &batch).await?;
            }
        }
        Ok(())
    }

    fn inquiry(&self) -> Option<Inquiry> {
        self.settings.inquiry.clone()
    }

    async fn close(self: Box<Self>) {
        let _ = self.connection.disconnect().await;
    }
}

fn server_error(code: u16, message: &str) -> Error {
    let kind = match code {
        DUPLICATE_ENTRY => Kind::Duplicate,
        _ if BAD_ROWS.contains(&code) => Kind::BadRow,
        // Too many connections, a shutdown, a lock's timeout, a deadlock, a kill, a changed definition or row.
        1040 | 1203 | 1226 | 1053 | 1205 | 1213 | 1317 | 1927 | 1412 | 1020 => Kind::Transient,
        _ => Kind::Failed,
    };
    let error = Error::new(kind, message);
    if [1040, 1203, 1226].contains(&code) { error.advise(FEWER_CONNECTIONS) } else { error }
}

pub fn failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) => server_error(error.code, &error.message),
        mysql_async::Error::Io(mysql_async::IoError::Io(error)) if error.kind() != std::io::ErrorKind::InvalidData => {
            Error::transient(error.to_string())
        }
        mysql_async::Error::Driver(mysql_async::DriverError::ConnectionClosed) => {
            Error::transient("the connection was closed")
        }
        other => Error::failed(other.to_string()),
    }
}
