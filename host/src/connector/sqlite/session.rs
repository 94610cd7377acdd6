//! One connection. SQLite's calls block, so each tells the runtime first.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::backup::Backup;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, ffi};
use tokio::task::block_in_place;

use super::types::Affinity;
use super::{Sqlite, values};
use crate::batch::Batch;
use crate::connector::sql::{Connect, Dialect, Session, TextRow, join};
use crate::connector::{Outlet, Role};
use crate::error::{Error, Kind, Rejection, Result};
use crate::schema::Table;

/// The bundled build turns foreign keys on. Off is SQLite's own default, and tables load in any order.
const SETTINGS: &str = "PRAGMA foreign_keys = OFF";
/// For indexes that are written. A reader is faster with the default, which fits the processor's cache.
const WRITERS_CACHE: &str = "PRAGMA cache_size = -16384";
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Connector {
    pub path: PathBuf,
    pub role: Role,
}

#[async_trait]
impl Connect for Connector {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let missing = self.role == Role::Target && !self.path.exists();
        Ok(Box::new(SqliteSession::open(if missing { Path::new(":memory:") } else { &self.path }, self.role)?))
    }
}

pub struct SqliteSession(Mutex<Connection>);

impl SqliteSession {
    pub fn open(path: &Path, role: Role) -> Result<Self> {
        let access =
            if role == Role::Source { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::SQLITE_OPEN_READ_WRITE };
        let connection =
            Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX).map_err(failure)?;
        let session = Self::configure(connection)?;
        if role == Role::Target {
            session.connection().execute_batch(WRITERS_CACHE).map_err(failure)?;
        }
        Ok(session)
    }

    fn configure(connection: Connection) -> Result<Self> {
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failure)?;
        // Otherwise a misspelt "column" would be read as a string.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map_err(failure)?;
        connection.execute_batch(SETTINGS).map_err(failure)?;
        Ok(Self(Mutex::new(connection)))
    }

    pub fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock()
    }

    pub fn is_read_only(&self) -> Result<bool> {
        self.connection().is_readonly(super::SCHEMA).map_err(failure)
    }

    /// The database as it is now, in a temporary file that goes with the connection.
    pub fn private_copy(&self) -> Result<Self> {
        let mut copy = Connection::open("").map_err(failure)?;
        let original = self.connection();
        Backup::new(&original, &mut copy)
            .and_then(|backup| backup.run_to_completion(i32::MAX, Duration::from_millis(50), None))
            .map_err(failure)?;
        Self::configure(copy)
    }

    fn read(&self, select: &str, outlet: &mut Outlet) -> rusqlite::Result<()> {
        let connection = self.connection();
        let mut statement = connection.prepare(select)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            outlet.rows.push_row(|place, ty, builder| values::push_value(ty, row.get_ref(place).ok()?, builder));
            if outlet.rows.is_full() && !outlet.flush_blocking() {
                break;
            }
        }
        outlet.flush_blocking();
        Ok(())
    }

    fn insert(&self, table: &Table, batch: &Batch) -> Result<()> {
        let names = Sqlite::default();
        // ABORT overrides a table's own ON CONFLICT, which could drop or replace rows.
        let sql = format!(
            "INSERT OR ABORT INTO {} ({}) VALUES ({})",
            names.table(&table.name),
            join(&table.columns, |column| names.quote(&column.name)),
            join(&table.columns, |_| "?".into())
        );
        let affinities: Vec<_> = table.columns.iter().map(|column| Affinity::of(&column.native)).collect();
        let connection = self.connection();
        let mut statement = connection.prepare_cached(&sql).map_err(failure)?;
        let mut scratch = Vec::new();
        for row in 0..batch.rows {
            for (place, (column, values)) in table.columns.iter().zip(&batch.columns).enumerate() {
                let value = values::storable(column.ty, affinities[place], values.cell(row), &mut scratch)
                    .map_err(|fault| Rejection::of_value(row, &column.name, fault))?;
                statement.raw_bind_parameter(place + 1, value).map_err(failure)?;
            }
            statement.raw_execute().map_err(|error| {
                let error = failure(error);
                let rejection = Rejection { row, column: None, reason: error.message().to_owned() };
                match error.kind() {
                    Kind::Duplicate => Error::from(rejection).with_kind(Kind::Duplicate),
                    Kind::BadRow => rejection.into(),
                    _ => error,
                }
            })?;
        }
        Ok(())
    }
}

#[async_trait]
impl Session for SqliteSession {
    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let connection = self.connection();
        block_in_place(|| connection.execute_batch(sql)).map_err(failure)?;
        Ok(connection.changes())
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let text = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(value) => Some(value.to_string()),
            ValueRef::Real(value) => Some(value.to_string()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        };
        let connection = self.connection();
        let (mut statements, mut all) = (rusqlite::Batch::new(&connection, sql), Vec::new());
        while let Some(mut statement) = block_in_place(|| statements.next()).map_err(failure)? {
            let places = 0..statement.column_count();
            let row = |row: &rusqlite::Row<'_>| {
                places.clone().map(|place| row.get_ref(place).map(text)).collect::<Result<_, _>>().map(TextRow)
            };
            let rows: rusqlite::Result<Vec<_>> = block_in_place(|| statement.query_map([], row)?.collect());
            all.extend(rows.map_err(failure)?);
        }
        Ok(all)
    }

    async fn scan(&mut self, select: &str, mut outlet: Outlet) -> Result<()> {
        block_in_place(|| self.read(select, &mut outlet)).map_err(failure)
    }

    async fn load(&mut self, table: &Table, mut batches: BoxStream<'_, Batch>) -> Result<()> {
        while let Some(batch) = batches.next().await {
            block_in_place(|| self.insert(table, &batch))?;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) {}
}

pub fn failure(error: rusqlite::Error) -> Error {
    let code = error.sqlite_error().map(|error| error.extended_code.get());
    let is_duplicate = matches!(
        code,
        Some(ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_ROWID)
    );
    let message = match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    };
    Error::new(
        if is_duplicate {
            Kind::Duplicate
        } else if code.is_some_and(|code| [ffi::SQLITE_CONSTRAINT, ffi::SQLITE_MISMATCH].contains(&(code & 0xff))) {
            Kind::BadRow
        } else if code == Some(ffi::SQLITE_BUSY) {
            Kind::Transient
        } else {
            Kind::Failed
        },
        message,
    )
}
