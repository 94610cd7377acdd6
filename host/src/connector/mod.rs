//! What the rest of rowferry asks of a database. Each engine answers in a folder of its own.

mod design;
mod hudi;
pub mod log;
#[cfg(test)]
mod mapping_page;
mod multi;
mod mysql;
mod postgres;
mod read;
mod sql;
mod sqlite;
mod write;

#[cfg(any(test, fuzzing))]
pub mod fuzz {
    pub use super::mysql::fuzz::binlog;
    pub use super::postgres::fuzz::{copy, pgoutput};
}

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use design::{CHUNK_BYTES, Design, Rules, Writing};
pub use read::{Bound, CHECKSUM_MODULUS, ChunkKey, KeyRange, Outlet, Reader, Scan, Snapshot, SnapshotOptions, Source};
pub use sql::{close_idle, open_connections};
pub use sqlite::shown;
pub use write::{Commit, Extras, Link, Merge, Merged, Record, Step, Target};

use crate::config::Endpoint;
use crate::error::{Result, file_error};
use crate::schema::{Engine, NamePattern, Table, TableKind, TableName};

/// What is learned about a database on connecting to it.
#[derive(Clone, Debug)]
pub struct Server {
    pub engine: Engine,
    /// Such as "MariaDB 10.11.6".
    pub product: String,
    /// Where unqualified names live. Empty for a MySQL URL without a database.
    pub default_schema: String,
    /// The schemas that "every table" covers, as a pattern.
    pub own_schemas: String,
    /// Names the set of schemas behind the URL, whichever address leads to it.
    pub identity: String,
    /// Tells a server from one restored from its backup. A standby has none: it is its primary.
    pub incarnation: Option<String>,
}

impl Server {
    /// Whether a table name means the same table in both.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let restored = self.incarnation.as_ref().zip(other.incarnation.as_ref()).is_some_and(|(a, b)| a != b);
        self.identity == other.identity && !restored
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Listed {
    pub name: TableName,
    pub kind: TableKind,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    fn server(&self) -> &Server;

    /// Opens connections ahead of their use. Whatever goes wrong shows then.
    async fn warm_up(&self, _connections: usize) {}

    /// The names of the server's databases.
    async fn databases(&self) -> Result<Vec<String>>;

    async fn schemas(&self) -> Result<Vec<String>>;

    /// The tables and views that match, in order. The server's own are listed only by exact schema.
    async fn list(&self, patterns: &[NamePattern]) -> Result<Vec<Listed>>;

    /// Those of these tables that exist. The cost does not grow with the number of others.
    async fn describe(&self, names: &[TableName]) -> Result<Vec<Table>>;
}

/// What a pool is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Source,
    Target,
}

/// `connections` bounds what it takes from the pool. A source's readers leave that, and so come on top.
pub async fn open_source(endpoint: &Endpoint, connections: usize) -> Result<Arc<dyn Source>> {
    Ok(open(endpoint, Role::Source, connections).await.map_err(|error| error.about(endpoint))?)
}

/// Several named servers as one source, or one whose name is empty.
pub async fn open_sources(endpoints: &[(String, Endpoint)], connections: usize) -> Result<Arc<dyn Source>> {
    let opened = endpoints.iter().map(|(name, endpoint)| async move {
        Ok::<_, crate::error::Error>((name.clone(), open_source(endpoint, connections).await?))
    });
    let mut members = futures_util::future::try_join_all(opened).await?;
    match members.pop_if(|(name, _)| name.is_empty()) {
        Some((_, lone)) => Ok(lone),
        None => Ok(Arc::new(multi::Multi::new(members)?)),
    }
}

/// Creates nothing: a missing database or file reads as empty.
pub async fn open_target(endpoint: &Endpoint, connections: usize) -> Result<Arc<dyn Target>> {
    open(endpoint, Role::Target, connections).await.map_err(|error| error.about(endpoint))
}

async fn open(endpoint: &Endpoint, role: Role, connections: usize) -> Result<Arc<dyn Target>> {
    Ok(match endpoint {
        Endpoint::MySql(url) => Arc::new(mysql::open(url, role, connections).await?),
        Endpoint::Postgres(url) => Arc::new(postgres::open(url, role, connections).await?),
        Endpoint::Sqlite(path) => Arc::new(sqlite::open(path, role).await?),
        Endpoint::Hudi(url) => Arc::new(hudi::open(url)?),
    })
}

/// Resolves links as far as the path exists, so that one file has one name.
fn resolved(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).map_err(file_error(path))?;
    let found =
        absolute.ancestors().find_map(|start| Some((start.canonicalize().ok()?, absolute.strip_prefix(start).ok()?)));
    Ok(found.map_or_else(|| absolute.clone(), |(start, rest)| start.join(rest).components().collect()))
}
