//! PostgreSQL, through sqlx.

mod binary;
mod capture;
mod catalog;
mod connect;
mod ddl;
mod decode;
mod dialect;
mod encode;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod pgoutput;
mod session;
mod stream;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::{OptionFuture, join_all};

use super::log::Mark;
use super::sql::{self, Database, Dialect, Driver, Lease, Pool, Session};
use super::{Bound, ChunkKey, Listed, Role, Scan, Server, SnapshotOptions};
use crate::config::ServerUrl;
use crate::error::Result;
use crate::schema::{Column, Engine, NamePattern, Table, TableKind, TableName, Type};

struct Postgres;

pub(super) async fn open(url: &ServerUrl, role: Role, connections: usize) -> Result<Database> {
    let connector = connect::Connector::new(url, role)?;
    let replication = connector.replication.clone();
    let pool = Pool::shared(url, role, connector, connections)?;
    let facts = "SELECT split_part(current_setting('server_version'), ' ', 1), current_schema(), current_setting('search_path'),
        (SELECT system_identifier FROM pg_control_system()) || '/' || current_database(),
        CASE WHEN NOT pg_is_in_recovery() THEN pg_postmaster_start_time() END";
    let facts = pool.get().await?.query_row(facts).await?;
    // A search path whose schemas are all missing has no current schema.
    let missing =
        facts.text(2).split(',').map(|name| name.trim().trim_matches('"')).find(|name| !["", "$user"].contains(name));
    let server = Server {
        engine: Engine::Postgres,
        product: format!("PostgreSQL {}", facts.text(0)),
        default_schema: facts.get(1).or(missing).unwrap_or("public").to_owned(),
        own_schemas: "*".into(),
        identity: format!("postgres:{}", facts.text(3)),
        incarnation: facts.non_empty(4),
    };
    let capture = Box::new(capture::PgCapture { pool: pool.clone(), replication });
    Ok(Database { server, driver: Arc::new(Postgres), pool, capture: Some(capture) })
}

#[cfg(test)]
pub(super) fn design() -> Box<dyn super::Design> {
    Box::new(Postgres)
}

#[async_trait]
impl Driver for Postgres {
    fn containers(&self) -> (&'static str, &'static str) {
        (
            "SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate ORDER BY 1",
            "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1",
        )
    }

    async fn list(&self, session: &mut Lease, patterns: &[NamePattern]) -> Result<Vec<Listed>> {
        catalog::list(session, patterns).await
    }

    async fn describe(&self, session: &mut Lease, names: &[TableName]) -> Result<Vec<Table>> {
        catalog::describe(session, names).await
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey {
        sql::key_prefix(table, |column| column.own_form.is_none())
    }

    fn place_key(&self, kind: TableKind) -> Option<ChunkKey> {
        matches!(kind, TableKind::Table | TableKind::Partition)
            .then(|| ChunkKey { columns: vec![Column::new("ctid", Type::TEXT, "tid")], lasting: false })
    }

    async fn physical_bounds(&self, session: &mut dyn Session, scan: &Scan, chunks: u64) -> Result<Vec<Bound>> {
        let table = self.string(&self.table(&scan.table));
        // A grant on some columns does not cover it.
        let sql = format!(
            "SELECT pg_relation_size({table}) / current_setting('block_size')::int WHERE has_column_privilege({table}, 'ctid', 'SELECT')"
        );
        let size = session.query(&sql).await?;
        let pages: u64 = size.first().and_then(|row| row.number(0)).unwrap_or(0);
        let chunks = chunks.min(pages);
        Ok((1..chunks).map(|chunk| vec![format!("({},0)", pages * chunk / chunks)]).collect())
    }

    /// Without statistics, UUIDs are taken to be random.
    fn scatter_query(&self, table: &TableName, column: &Column) -> Option<String> {
        let [schema, table, name] = [&table.schema, &table.name, &column.name].map(|name| self.string(name));
        Some(format!(
            "SELECT coalesce(max(abs(correlation)) < 0.5, {}) FROM pg_stats WHERE (schemaname, tablename, attname) = ({schema}, {table}, {name})",
            column.ty == Type::Uuid
        ))
    }

    async fn snapshot(
        &self,
        pool: &Pool,
        scans: &[&Scan],
        options: SnapshotOptions<'_>,
    ) -> Result<(Vec<Box<dyn Session>>, Option<Mark>)> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        // TRUNCATE and table rewrites ignore snapshots, so they are locked out before it is taken.
        let lockable = catalog::lockable(&mut pool.get().await?, scans).await?;
        let [lock, lock_at_once] = ["", " NOWAIT"].map(|wait| match &lockable[..] {
            [] => String::new(),
            tables => format!("LOCK {} IN ACCESS SHARE MODE{wait};", tables.join(", ")),
        });
        let from =
            OptionFuture::from(options.log.map(|name| capture::before_snapshot(pool, name))).await.transpose()?;
        let mut leader = pool.detach().await?;
        let exported = leader.query(&format!("{BEGIN}; {lock} SELECT pg_export_snapshot(); {}", session::MARK)).await?;
        let snapshot = self.string(exported.first().map_or("", |row| row.text(0)));
        // A follower that came later would wait behind an ALTER TABLE, which waits for the leader.
        let follow = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {snapshot}; {lock_at_once} {}", session::MARK);
        let followers = (1..options.readers).map(|_| async {
            let mut session = pool.detach().await?;
            session.execute(&follow).await.map(|_| session)
        });
        let mark = OptionFuture::from(from.map(|from| capture::mark(&mut *leader, from))).await.transpose()?;
        let followers = join_all(followers).await.into_iter().filter_map(|follower: Result<_>| {
            follower
                .inspect_err(|error| tracing::info!("the source is read over a connection fewer: {}", error.message()))
                .ok()
        });
        Ok(([leader].into_iter().chain(followers).collect(), mark))
    }

    /// now() is a transaction's start, even before it writes. Other users' are hidden without pg_read_all_stats.
    async fn open_transactions(&self, session: &mut Lease) -> Result<Option<u64>> {
        let sql = "SELECT CASE WHEN NOT pg_is_in_recovery() AND NOT EXISTS (SELECT FROM pg_prepared_xacts) AND count(*) FILTER (WHERE backend_type IS NULL) = 0
           THEN coalesce(ceil(extract(epoch FROM clock_timestamp() - min(xact_start)) * 1e6), 0)::bigint END
         FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
           AND (backend_type IS NULL OR backend_type <> 'walsender') AND NOT (application_name = 'rowferry' AND backend_xid IS NULL)";
        Ok(session.query_row(sql).await?.number(0))
    }

    async fn target_advice(
        &self,
        session: &mut Lease,
        new: &[TableName],
        existing: &[TableName],
    ) -> Result<Vec<String>> {
        catalog::missing_grants(session, new, existing).await
    }

    async fn has_type(&self, session: &mut Lease, native: &str) -> Result<bool> {
        Ok(session.query_row(&format!("SELECT to_regtype({}) IS NOT NULL", self.string(native))).await?.flag(0))
    }

    async fn create_home(&self, pool: &Pool, schema: &str) -> Result<()> {
        let mut session = pool.get().await?;
        // IF NOT EXISTS would ask for the privilege even where nothing is to do.
        if session.query(&format!("SELECT FROM pg_namespace WHERE nspname = {}", self.string(schema))).await?.is_empty()
        {
            session.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", self.quote(schema))).await?;
        }
        Ok(())
    }
}
