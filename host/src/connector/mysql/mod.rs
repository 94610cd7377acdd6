//! MySQL and MariaDB, through mysql_async.

mod binlog;
mod catalog;
mod connect;
mod ddl;
mod decode;
mod dialect;
mod encode;
mod fit;
mod grants;
mod json;
mod session;
mod settings;
mod snapshot;
mod types;

#[cfg(any(test, fuzzing))]
pub use binlog::fuzz;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;

use self::settings::unless_refused;
use super::log::Mark;
use super::sql::{self, Database, Driver, Lease, Pool, Session};
use super::{ChunkKey, Listed, Role, Scan, Server, SnapshotOptions};
use crate::config::ServerUrl;
use crate::error::{Error, Result};
use crate::schema::{Change, Ddl, Engine, NamePattern, Table, TableName, Type};

struct MySql {
    mariadb: bool,
    version: (u32, u32),
    tables_ignore_case: bool,
    local_infile: bool,
    is_in_utc: bool,
    requires_keys: bool,
    role: Role,
    logs_every_commit: bool,
    /// Known for a target only.
    collations: HashSet<String>,
}

pub(super) async fn open(url: &ServerUrl, role: Role, connections: usize) -> Result<Database> {
    let connector = connect::Connector::new(url, role)?;
    let database = connector.database.clone();
    if role == Role::Target && database.is_empty() {
        return Err(Error::usage("the URL names no database")
            .advise("add one, as in mysql://host/shop; it is created if missing"));
    }
    let pool = Pool::shared(url, role, connector.clone(), connections)?;
    let mut session = pool.get().await?;
    let version = session.query_row("SELECT version()").await?;
    let (version, mariadb) = (version.text(0), version.text(0).contains("MariaDB"));
    drop(session);
    // A server that only speaks the protocol may lack any of these.
    let ask =
        async |sql: &str| Ok::<_, Error>(unless_refused(pool.get().await?.query_row(sql).await)?.unwrap_or_default());
    let facts =
        ask("SELECT @@lower_case_table_names, @@local_infile, @@time_zone /*!80013 , @@sql_require_primary_key */")
            .await?;
    // MariaDB has no server_uuid.
    let identity = ask(match mariadb {
        true => "SELECT concat_ws(':', @@hostname, @@port, @@server_id), @@log_bin AND (@@log_slave_updates OR @@gtid_slave_pos = '')",
        false => "SELECT @@server_uuid, @@log_bin AND @@log_slave_updates",
    })
    .await?;
    let address =
        format!("{}:{}", url.expose_base().host_str().unwrap_or_default(), url.expose_base().port().unwrap_or(3306));
    let (identity, logs_every_commit) = (format!("mysql:{}", identity.get(0).unwrap_or(&address)), identity.flag(1));
    let collations = match role {
        Role::Source => Vec::new(),
        Role::Target => {
            // From MariaDB 10.10, a collation for several character sets has a name for each.
            let sql = "SELECT collation_name FROM information_schema.collations
                /*M!101001 UNION SELECT full_collation_name FROM information_schema.collation_character_set_applicability */";
            pool.get().await?.query_column(sql).await?
        }
    };
    let tables_ignore_case = facts.get(0).is_some_and(|setting| setting != "0");
    let database = if facts.text(0) == "1" { database.to_lowercase() } else { database };
    let server = Server {
        engine: Engine::MySql,
        product: format!(
            "{} {}",
            if mariadb { "MariaDB" } else { "MySQL" },
            version.split('-').next().unwrap_or_default()
        ),
        own_schemas: database.clone(),
        default_schema: database,
        identity,
        incarnation: None,
    };
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let driver = MySql {
        mariadb,
        version,
        tables_ignore_case,
        local_infile: facts.flag(1),
        is_in_utc: ["+00:00", "UTC"].contains(&facts.text(2)),
        requires_keys: facts.flag(3),
        role,
        logs_every_commit,
        collations: collations.into_iter().collect(),
    };
    let driver = Arc::new(driver);
    let capture = Box::new(binlog::MySqlCapture { mysql: driver.clone(), pool: pool.clone(), connector });
    Ok(Database { server, driver, pool, capture: Some(capture) })
}

#[cfg(test)]
pub(super) fn design() -> Box<dyn super::Design> {
    Box::new(MySql {
        mariadb: false,
        version: (8, 4),
        tables_ignore_case: false,
        local_infile: false,
        is_in_utc: true,
        requires_keys: false,
        role: Role::Target,
        logs_every_commit: true,
        collations: HashSet::new(),
    })
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[async_trait]
impl Driver for MySql {
    fn containers(&self) -> (&'static str, &'static str) {
        ("SHOW DATABASES", "SHOW DATABASES")
    }

    async fn list(&self, session: &mut Lease, patterns: &[NamePattern]) -> Result<Vec<Listed>> {
        catalog::list(self, session, patterns).await
    }

    async fn describe(&self, session: &mut Lease, names: &[TableName]) -> Result<Vec<Table>> {
        catalog::describe(self, session, names).await
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey {
        // These sort by one rule and compare with a literal by another.
        sql::key_prefix(table, |column| {
            !matches!(column.ty, Type::Bool | Type::Bits { .. } | Type::Float32 | Type::Float64)
                && !["enum", "set", "year"].iter().any(|name| column.native.starts_with(name))
                && (self.is_in_utc || !column.native.starts_with("timestamp"))
        })
    }

    async fn snapshot(
        &self,
        pool: &Pool,
        _: &[&Scan],
        options: SnapshotOptions<'_>,
    ) -> Result<(Vec<Box<dyn Session>>, Option<Mark>)> {
        snapshot::open(self, pool, options.readers, options.log.is_some()).await
    }

    /// The list is a cache that is renewed only after nobody has read it for a tenth of a second, so it counts only if
    /// it shows this very transaction. Its times are in the system's zone. A statement that waits for a table's lock
    /// has read the clock, but is not listed yet.
    async fn open_transactions(&self, session: &mut Lease) -> Result<Option<u64>> {
        let mark = uuid::Uuid::new_v4().simple();
        let query = |tries: u32| {
            format!(
                "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; DO '{mark}', sleep(0.11 + {tries} * rand() / 5);
                 SELECT CASE WHEN max(is_own) THEN coalesce((max(age) + 1) * 1000000, 0) END FROM (
                   SELECT trx_mysql_thread_id = connection_id() AND trx_query LIKE '%{mark}%' AS is_own,
                     if(trx_is_read_only, NULL, timestampdiff(SECOND, trx_started, convert_tz(now(), '+00:00', 'SYSTEM'))) AS age
                   FROM information_schema.innodb_trx
                   UNION ALL SELECT 0, time FROM information_schema.processlist WHERE command IN ('Query', 'Execute') AND time > 0 AND info IS NOT NULL AND id <> connection_id()) AS ages;
                 COMMIT"
            )
        };
        for tries in 0..4 {
            if let Some(micros) = session.query_row(&query(tries)).await?.number(0) {
                return Ok(Some(micros));
            }
        }
        Ok(None)
    }

    fn source_advice(&self) -> Vec<String> {
        let advice = "the source is read over one connection; with its binlog on, and replicated changes logged too, several can share a snapshot";
        (!self.logs_every_commit).then(|| advice.to_owned()).into_iter().collect()
    }

    async fn target_advice(
        &self,
        session: &mut Lease,
        new: &[TableName],
        existing: &[TableName],
    ) -> Result<Vec<String>> {
        let needed = [
            "SELECT",
            "INSERT",
            "UPDATE",
            "DELETE",
            "CREATE",
            "DROP",
            "ALTER",
            "REFERENCES",
            "CREATE TEMPORARY TABLES",
        ];
        let grants = grants::Grants::read(session).await?.missing(&[new, existing].concat(), &needed);
        let mut advice: Vec<_> =
            grants.iter().map(|grant| format!("a privilege is missing on the target: {grant}")).collect();
        if !self.local_infile {
            advice.push("the target takes rows by INSERT; LOAD DATA is faster: SET GLOBAL local_infile = ON;".into());
        }
        Ok(advice)
    }

    async fn create_home(&self, pool: &Pool, schema: &str) -> Result<()> {
        let mut session = pool.get().await?;
        if !session.query_column("SHOW DATABASES").await?.iter().any(|name| name == schema) {
            self.alter(&mut session, &Change::CreateSchema.on(&TableName::new(schema, ""))).await?;
        }
        Ok(())
    }

    async fn alter(&self, session: &mut Lease, ddl: &Ddl) -> Result<()> {
        if let Change::AddForeignKey(key) = &ddl.change
            && !session.query(&ddl::find_orphan(self, &ddl.table, key)).await?.is_empty()
        {
            return Err(Error::failed(format!("some rows refer to no row of {}", key.parent.name)));
        }
        session.execute_all(&ddl::statements(self, ddl)).await
    }
}
