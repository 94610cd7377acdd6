//! A pipeline's publication and replication slot, which share its name.

use std::time::Duration;

use async_trait::async_trait;
use pgwire_replication::ReplicationConfig;

use super::{Postgres, stream};
use crate::connector::log::{Capture, Coverage, Followed, Log, Mark, Position};
use crate::connector::sql::{Dialect, Lease, Pool, Session, TextRow, join};
use crate::error::{Error, Result};
use crate::schema::TableName;

const POLL: Duration = Duration::from_millis(50);

pub struct PgCapture {
    pub pool: Pool,
    pub replication: ReplicationConfig,
}

fn lsn(sql: &str) -> String {
    format!("({sql}) - '0/0'")
}

fn slot(name: &str) -> String {
    format!("pg_replication_slots WHERE slot_name = {} AND database = current_database()", Postgres.string(name))
}

fn only(tables: &[TableName]) -> String {
    join(tables, |table| format!("ONLY {}", Postgres.table(table)))
}

/// The first position that the slot can give, if it is usable.
async fn slot_start(session: &mut Lease, name: &str) -> Result<Option<u64>> {
    Ok(session
        .query_row(&format!("SELECT {} FROM {} AND wal_status <> 'lost'", lsn("confirmed_flush_lsn"), slot(name)))
        .await?
        .number(0))
}

/// For a snapshot that is about to be taken: a position before everything that it will not see. A commit
/// is logged before it becomes visible, so the log's present end would not do.
pub async fn before_snapshot(pool: &Pool, name: &str) -> Result<Position> {
    let start = slot_start(&mut pool.get().await?, name).await?;
    start.map(Position::Lsn).ok_or_else(|| Error::failed(format!("replication slot {name} has vanished")))
}

pub async fn mark(snapshot: &mut dyn Session, from: Position) -> Result<Mark> {
    let row = snapshot
        .query(&format!("SELECT pg_current_snapshot(), {}", lsn("pg_current_wal_insert_lsn()")))
        .await?
        .pop()
        .unwrap_or_default();
    Ok(Mark { from, until: Position::Lsn(row.number(1).unwrap_or(u64::MAX)), exact: true, seen: row.non_empty(0) })
}

impl PgCapture {
    /// `None` if there is no publication. A table that is taken out and put back gets another oid there.
    async fn published(&self, session: &mut Lease, name: &str) -> Result<Option<Coverage>> {
        let sql = format!(
            "SELECT schemaname, tablename, concat(p.oid, ':', (
               SELECT r.oid FROM pg_publication_rel r JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
               WHERE prpubid = p.oid AND nspname = schemaname AND relname = tablename))
             FROM pg_publication p LEFT JOIN pg_publication_tables t USING (pubname) WHERE pubname = {}",
            Postgres.string(name)
        );
        let rows = session.query(&sql).await?;
        let table = |row: &TextRow| Some((TableName::new(row.get(0)?, row.get(1)?), row.text(2).to_owned()));
        Ok((!rows.is_empty()).then(|| rows.iter().filter_map(table).collect()))
    }

    /// The tables' owner may have made the publication, with settings that leave changes out.
    async fn check_publication(&self, session: &mut Lease, name: &str) -> Result<()> {
        let sql = format!(
            "SELECT 1 FROM pg_publication p WHERE pubname = {} AND (NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot)
               OR EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL))",
            Postgres.string(name)
        );
        match session.query(&sql).await?.is_empty() {
            true => Ok(()),
            false => Err(Error::usage(format!("publication {name} leaves out changes, rows or columns"))
                .advise("drop it; the next run makes it anew, or shows the statement for the tables' owner")),
        }
    }

    async fn change(&self, session: &mut Lease, statement: &str) -> Result<()> {
        let advice = || format!("as the tables' owner, run: {statement};");
        crate::failpoint::around(session.execute(&format!("BEGIN READ WRITE; {statement}; COMMIT")))
            .await
            .map(drop)
            .map_err(|error| error.advise(advice()))
    }

    /// What a transaction wrote before its table was published is not in the log, so a snapshot must
    /// see it. This waits without taking a lock.
    async fn outlast_writers(&self, session: &mut Lease, tables: &[TableName]) -> Result<()> {
        let oids = join(tables, |table| format!("{}::regclass", Postgres.string(&Postgres.table(table))));
        let writers = format!(
            "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND granted
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND coalesce(pg_partition_root(relation), relation) IN ({oids})"
        );
        let mut waited_for = session.query_column(&writers).await?;
        for round in 0u64.. {
            if waited_for.is_empty() {
                break;
            }
            if round == 20 {
                tracing::info!("waiting for transactions that were writing the new tables to end");
            }
            tokio::time::sleep(POLL).await;
            let now = session.query_column(&writers).await?;
            waited_for.retain(|writer| now.contains(writer));
        }
        Ok(())
    }

    /// Ends whichever earlier process of this pipeline still holds the slot.
    async fn free_slot(&self, session: &mut Lease, name: &str) -> Result<()> {
        session
            .query(&format!("SELECT pg_terminate_backend(active_pid, 5000) FROM {} AND active", slot(name)))
            .await
            .map(drop)
    }

    async fn drop_slot(&self, session: &mut Lease, name: &str) -> Result<()> {
        self.free_slot(session, name).await?;
        session.query(&format!("SELECT pg_drop_replication_slot(slot_name) FROM {}", slot(name))).await.map(drop)
    }
}

#[async_trait]
impl Capture for PgCapture {
    async fn check(&self) -> Result<()> {
        let sql = "SELECT current_setting('wal_level'), pg_is_in_recovery(), quote_ident(current_user),
            rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member'))
            FROM pg_roles WHERE rolname = current_user";
        let facts = self.pool.get().await?.query_row(sql).await?;
        let (problem, fix) = match (facts.text(0), facts.flag(1), facts.flag(3)) {
            (_, true, _) => ("the source is a standby".to_owned(), "point the pipeline at the primary".to_owned()),
            ("logical", _, true) => return Ok(()),
            ("logical", ..) => {
                ("the user may not read the log".into(), format!("ALTER ROLE {} REPLICATION;", facts.text(2)))
            }
            (level, ..) => (
                format!("wal_level is {level}"),
                "ALTER SYSTEM SET wal_level = logical; then restart the server".into(),
            ),
        };
        Err(Error::usage(problem).advise(fix))
    }

    fn logs_cascades(&self) -> bool {
        true
    }

    fn whole_rows_statement(&self, table: &TableName) -> String {
        format!("ALTER TABLE {} REPLICA IDENTITY FULL; (and on each of its partitions)", Postgres.table(table))
    }

    fn footprint(&self, name: &str, tables: &[TableName]) -> Vec<String> {
        let listed = if tables.is_empty() { String::new() } else { format!(" FOR TABLE {}", only(tables)) };
        vec![
            format!("CREATE PUBLICATION {}{listed} WITH (publish_via_partition_root = true)", Postgres.quote(name)),
            format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", Postgres.string(name)),
        ]
    }

    async fn coverage(&self, name: &str, _: &[TableName]) -> Result<Coverage> {
        let session = &mut self.pool.get().await?;
        self.check_publication(session, name).await?;
        let (published, start) = (self.published(session, name).await?, slot_start(session, name).await?);
        Ok(start.and(published).unwrap_or_default())
    }

    async fn cover(&self, name: &str, tables: &[TableName], only_these: bool) -> Result<()> {
        let session = &mut self.pool.get().await?;
        let (creation, publication) = (self.footprint(name, tables), Postgres.quote(name));
        let Some(published) = self.published(session, name).await? else {
            // A slot cannot decode what came before its publication.
            self.drop_slot(session, name).await?;
            self.change(session, &creation[0]).await?;
            return session.query(&creation[1]).await.map(drop);
        };
        let new: Vec<_> = tables.iter().filter(|table| !published.contains_key(table)).cloned().collect();
        let unwanted: Vec<_> =
            published.keys().filter(|table| only_these && !tables.contains(table)).cloned().collect();
        if !new.is_empty() {
            self.change(session, &format!("ALTER PUBLICATION {publication} ADD TABLE {}", only(&new))).await?;
        }
        if slot_start(session, name).await?.is_none() {
            self.drop_slot(session, name).await?;
            session.query(&creation[1]).await?;
        }
        if !unwanted.is_empty()
            && let Err(error) =
                self.change(session, &format!("ALTER PUBLICATION {publication} DROP TABLE {}", only(&unwanted))).await
        {
            tracing::warn!("publication {name} keeps tables that the pipeline does not follow: {}", error.message());
        }
        Ok(())
    }

    async fn settle(&self, tables: &[TableName]) -> Result<()> {
        self.outlast_writers(&mut self.pool.get().await?, tables).await
    }

    async fn release(&self, name: &str) -> Result<()> {
        let session = &mut self.pool.get().await?;
        self.drop_slot(session, name).await?;
        self.change(session, &self.release_statements(name)[1]).await
    }

    fn release_statements(&self, name: &str) -> Vec<String> {
        vec![
            format!("SELECT pg_drop_replication_slot({})", Postgres.string(name)),
            format!("DROP PUBLICATION IF EXISTS {}", Postgres.quote(name)),
        ]
    }

    async fn held_back(&self, name: &str) -> Result<Option<u64>> {
        Ok(self
            .pool
            .get()
            .await?
            .query_row(&format!("SELECT pg_current_wal_lsn() - restart_lsn FROM {}", slot(name)))
            .await?
            .number(0))
    }

    /// Only flushed log is sent. Where some is not, an empty message is committed, which flushes it.
    async fn end(&self) -> Result<Position> {
        let end = "CASE WHEN pg_current_wal_insert_lsn() = pg_current_wal_flush_lsn() THEN pg_current_wal_flush_lsn()
            ELSE pg_logical_emit_message(true, 'rowferry', '') END";
        let row = self.pool.get().await?.query_row(&format!("SELECT {}", lsn(end))).await?;
        row.number(0).map(Position::Lsn).ok_or_else(|| Error::failed("the server did not tell its log's end"))
    }

    async fn continues(&self, _: &Position) -> Result<bool> {
        Ok(false)
    }

    async fn renames(&self, _: &TableName, _: &Position) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    async fn open(&self, name: &str, tables: Vec<Followed>) -> Result<Box<dyn Log>> {
        let session = &mut self.pool.get().await?;
        self.free_slot(session, name).await?;
        let start = slot_start(session, name)
            .await?
            .ok_or_else(|| Error::failed(format!("replication slot {name} has vanished")))?;
        let mut config = self.replication.clone();
        (config.slot, config.publication) = (name.to_owned(), name.into());
        Ok(Box::new(stream::PgLog::open(config, self.pool.clone(), tables, start, None).await?))
    }

    /// A slot has one reader at a time, so this reads a copy of it, which goes with its connection.
    async fn peek(&self, name: &str, tables: Vec<Followed>) -> Result<Box<dyn Log>> {
        let mut config = self.replication.clone();
        (config.slot, config.publication) = (format!("rowferry_verify_{}", uuid::Uuid::new_v4().simple()), name.into());
        let copy =
            format!("SELECT pg_copy_logical_replication_slot({}, '{}', true)", Postgres.string(name), config.slot);
        Ok(Box::new(stream::PgLog::open(config, self.pool.clone(), tables, 0, Some(&copy)).await?))
    }
}
