//! Checking that the binlog can be followed, and opening it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, GnoInterval, Sid};
use rowferry_value::text;

use super::{cascades, position, sight, statements, stream, tables};
use crate::connector::Design;
use crate::connector::log::{Capture, Coverage, Followed, Log, Position};
use crate::connector::mysql::connect::Connector;
use crate::connector::mysql::session::failure;
use crate::connector::mysql::{MySql, quote};
use crate::connector::sql::{Pool, SILENCE, answered};
use crate::error::{Error, Result};
use crate::schema::{Cell, TableName, Type};

pub struct MySqlCapture {
    pub mysql: Arc<MySql>,
    pub pool: Pool,
    pub connector: Connector,
}

impl MySqlCapture {
    async fn stream(&self, from: &Position, follows: bool) -> Result<BinlogStream> {
        answered(self.request(from, follows)).await
    }

    async fn request(&self, from: &Position, follows: bool) -> Result<BinlogStream> {
        let mut connection = self.connector.session().await?.connection;
        let heartbeat = SILENCE.as_nanos() / 6;
        let settings = format!(
            "SET @master_heartbeat_period = {heartbeat}, @source_heartbeat_period = {heartbeat}, @source_binlog_checksum = 'ALL', @mariadb_slave_capability = 4"
        );
        connection.query_drop(settings).await.map_err(failure)?;
        // The server drops any other reader with the same id.
        let request = BinlogStreamRequest::new(RandomState::new().hash_one(()) as u32 | 1 << 31);
        let request = if follows { request } else { request.with_non_blocking() };
        let request =
            match from {
                Position::Binlog { file, offset, .. } => request.with_filename(file.as_bytes()).with_pos(*offset),
                Position::Gtids(set) => request.with_gtid().with_gtid_set(set.0.iter().filter_map(|(uuid, ranges)| {
                    let mut scratch = Vec::new();
                    let Cell::Bytes(uuid) = text::parse(Type::Uuid, uuid, &mut scratch)? else { return None };
                    Some(Sid::new(uuid.try_into().ok()?).with_intervals(
                        ranges.iter().map(|&(first, last)| GnoInterval::new(first, last + 1)).collect(),
                    ))
                })),
                Position::Lsn(_) => return Err(Error::failed("the stored position is not a binlog's")),
            };
        connection.get_binlog_stream(request).await.map_err(failure)
    }
}

#[async_trait]
impl Capture for MySqlCapture {
    async fn check(&self) -> Result<()> {
        let sql = "SELECT @@log_bin, @@global.binlog_format, current_user() /*M! , @@global.log_bin_compress */";
        let facts = self.pool.get().await?.query_row(sql).await?;
        let set = if self.mysql.mariadb { "SET GLOBAL" } else { "SET PERSIST" };
        let (problem, fix) = match () {
            () if !facts.flag(0) => {
                ("log_bin is off".to_owned(), "start the server with --log-bin --binlog-format=ROW".to_owned())
            }
            () if facts.text(1) != "ROW" => (
                format!("binlog_format is {}", facts.text(1)),
                format!("{set} binlog_format = 'ROW'; then reconnect the application"),
            ),
            () if facts.flag(3) => ("log_bin_compress is on".into(), format!("{set} log_bin_compress = OFF;")),
            () if !self.mysql.logs_every_commit => {
                ("replicated changes are not logged".into(), "start the server with --log-slave-updates".into())
            }
            () => {
                let (user, host) = facts.text(2).rsplit_once('@').unwrap_or_default();
                let grant =
                    format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}@{};", quote(user), quote(host));
                let denied = |error: Error| {
                    if error.is_denial() { Error::usage(error.message()).advise(&grant) } else { error }
                };
                let status = self.pool.get().await?.query(&self.mysql.position_queries()).await.map_err(denied)?;
                let mut stream = self.stream(&position(&status)?, false).await.map_err(denied)?;
                answered(async { stream.next().await.transpose().map_err(|error| denied(failure(error))) }).await?;
                return stream.close().await.map_err(failure);
            }
        };
        Err(Error::usage(problem).advise(fix))
    }

    fn logs_cascades(&self) -> bool {
        false
    }

    fn whole_rows_statement(&self, _: &TableName) -> String {
        "SET GLOBAL binlog_row_image = 'FULL';".into()
    }

    fn footprint(&self, _: &str, _: &[TableName]) -> Vec<String> {
        Vec::new()
    }

    /// A database can be filtered out of the log, whose rows would then silently stand still.
    async fn coverage(&self, _: &str, tables: &[TableName]) -> Result<Coverage> {
        let status = self.pool.get().await?.query_row(&self.mysql.position_queries()).await?;
        let lists = |place: usize, table: &TableName| status.text(place).split(',').any(|name| name == table.schema);
        match tables.iter().find(|table| lists(3, table) || !status.text(2).is_empty() && !lists(2, table)) {
            Some(table) => Err(Error::usage(format!("the binlog leaves out database {}", table.schema))
                .advise("change binlog-do-db or binlog-ignore-db, and restart the server")),
            None => Ok(tables.iter().map(|table| (table.clone(), String::new())).collect()),
        }
    }

    async fn cover(&self, _: &str, _: &[TableName], _: bool) -> Result<()> {
        Ok(())
    }

    async fn settle(&self, _: &[TableName]) -> Result<()> {
        Ok(())
    }

    async fn release(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn release_statements(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    async fn held_back(&self, _: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn end(&self) -> Result<Position> {
        position(&self.pool.get().await?.query(&self.mysql.position_queries()).await?)
    }

    async fn continues(&self, position: &Position) -> Result<bool> {
        Ok(matches!(position, Position::Gtids(set) if !set.0.is_empty()) && self.end().await?.covers(position))
    }

    async fn renames(&self, table: &TableName, since: &Position) -> Result<Vec<(String, String)>> {
        let (mut stream, mut renames) = (self.stream(since, false).await?, Vec::new());
        let fold = |name: &TableName| self.mysql.rules().fold_table(name);
        while let Some(event) = answered(async { Ok(stream.next().await) }).await? {
            let event = match event {
                // A log that is gone tells of no rename, and the column is then taken for a new one.
                Err(mysql_async::Error::Server(error)) if error.code == stream::UNREADABLE => break,
                event => event.map_err(failure)?,
            };
            if event.header().event_type_raw() == stream::QUERY
                && let Some(statements::Statement::Alters(tables, renamed)) = statements::parse(event.data(), 0)
                && tables.first().map(fold) == Some(fold(table))
            {
                renames.extend(renamed);
            }
        }
        Ok(renames)
    }

    async fn peek(&self, name: &str, followed: Vec<Followed>) -> Result<Box<dyn Log>> {
        self.open(name, followed).await
    }

    async fn open(&self, _: &str, followed: Vec<Followed>) -> Result<Box<dyn Log>> {
        let end = self.end().await?;
        let (usable, unusable): (Vec<_>, Vec<_>) =
            (0..followed.len()).partition(|&table| end.covers(&followed[table].mark.from));
        let start =
            usable.iter().map(|&table| followed[table].mark.from.clone()).reduce(|a, b| a.earliest(&b)).unwrap_or(end);
        let all = cascades::with_ancestors(&*self.mysql, &self.pool, &followed).await?;
        sight::check(&self.mysql, &mut self.pool.get().await?, &all).await?;
        let tables = tables::Tables::new(followed, all, self.mysql.rules());
        let mut binlog = stream::Binlog::new(self.stream(&start, true).await?, self.pool.clone(), tables, start);
        binlog.refused = unusable
            .into_iter()
            .map(|table| (table, "the binlog has been reset, or gtid_mode has changed".to_owned()))
            .collect();
        Ok(Box::new(binlog))
    }
}
