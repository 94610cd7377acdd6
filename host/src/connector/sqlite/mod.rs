//! SQLite, through rusqlite.

mod catalog;
mod ddl;
mod dialect;
mod examine;
mod session;
mod types;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use session::{Connector, SqliteSession};
pub use values::shown;

use super::log::Mark;
use super::sql::{self, Database, Dialect, Driver, Lease, Pool, Session};
use super::{ChunkKey, Design, Listed, Role, Scan, Server, SnapshotOptions};
use crate::error::{Error, Result, file_error};
use crate::schema::{Change, Ddl, Engine, NamePattern, Table, TableName, Type};

const SCHEMA: &str = "main";

#[derive(Default)]
struct Sqlite {
    path: PathBuf,
}

pub(super) async fn open(path: &Path, role: Role) -> Result<Database> {
    if role == Role::Source && !path.is_file() {
        return Err(Error::usage("there is no such file"));
    }
    let path = super::resolved(path)?;
    let server = Server {
        engine: Engine::Sqlite,
        product: "SQLite".into(),
        default_schema: SCHEMA.into(),
        own_schemas: SCHEMA.into(),
        identity: format!("sqlite:{}", path.display()),
        incarnation: None,
    };
    let pool = Pool::new(Connector { path: path.clone(), role }, 1)?;
    pool.get().await?.query("SELECT 1 FROM sqlite_schema LIMIT 1").await?;
    Ok(Database { server, driver: Arc::new(Sqlite { path }), pool, capture: None })
}

#[cfg(test)]
pub(super) fn design() -> Box<dyn super::Design> {
    Box::new(Sqlite::default())
}

#[async_trait]
impl Driver for Sqlite {
    fn containers(&self) -> (&'static str, &'static str) {
        ("SELECT 'main'", "SELECT 'main'")
    }

    async fn list(&self, session: &mut Lease, _: &[NamePattern]) -> Result<Vec<Listed>> {
        catalog::list(session).await
    }

    async fn describe(&self, session: &mut Lease, names: &[TableName]) -> Result<Vec<Table>> {
        catalog::describe(self, session, names).await
    }

    async fn examine(&self, table: &mut Table) -> Result<()> {
        tokio::task::block_in_place(|| examine::examine(self, table))
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey {
        sql::key_prefix(table, |column| column.own_form != Some(Type::Any))
    }

    async fn snapshot(
        &self,
        _: &Pool,
        _: &[&Scan],
        options: SnapshotOptions<'_>,
    ) -> Result<(Vec<Box<dyn Session>>, Option<Mark>)> {
        let mut session = SqliteSession::open(&self.path, Role::Source)?;
        let journal = session.query("PRAGMA journal_mode").await?.pop().unwrap_or_default();
        // Outside WAL mode, a reader would keep the copy's own writer from committing.
        if options.written_meanwhile && journal.text(0) != "wal" {
            session = tokio::task::block_in_place(|| session.private_copy())?;
        }
        session.execute("BEGIN; PRAGMA schema_version").await?;
        Ok((vec![Box::new(session)], None))
    }

    /// Writers take turns, so none commits behind another.
    async fn open_transactions(&self, _: &mut Lease) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    async fn target_advice(&self, _: &mut Lease, _: &[TableName], _: &[TableName]) -> Result<Vec<String>> {
        let read_only = self.path.exists() && SqliteSession::open(&self.path, Role::Target)?.is_read_only()?;
        Ok(read_only.then(|| format!("{} is read-only", self.path.display())).into_iter().collect())
    }

    async fn create_home(&self, pool: &Pool, _: &str) -> Result<()> {
        if !self.path.exists() {
            self.path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(file_error(&self.path))?;
            std::fs::OpenOptions::new().append(true).create(true).open(&self.path).map_err(file_error(&self.path))?;
        }
        // It may be connected to the stand-in for a missing file.
        pool.close_idle(std::time::Duration::ZERO).await;
        Ok(())
    }

    async fn alter(&self, session: &mut Lease, ddl: &Ddl) -> Result<()> {
        let mut statements = self.statements(ddl);
        if statements.is_empty() {
            return Ok(());
        }
        session.begin(self.begin());
        // A new type means a new table, to which the old one's indexes and triggers move.
        if let Change::Retype { table, .. } = &ddl.change {
            let is_inline = |feature: &String| !feature.starts_with("trigger") && !feature.starts_with("index");
            if table.unportable.iter().any(is_inline) || table.columns.iter().any(|column| column.generated) {
                return Err(Error::failed(
                    "rebuilding the table would lose a check, a collation or a generated column",
                ));
            }
            let name = self.string(&ddl.table.name);
            let attached = format!(
                "SELECT sql FROM sqlite_schema WHERE tbl_name = {name} COLLATE NOCASE AND type <> 'table' AND sql IS NOT NULL"
            );
            statements.extend(session.query_column(&attached).await?);
        }
        session.commit(statements).await
    }
}
