//! Several servers as one source. Each server's name stands as the schema of its URL's tables.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::log::Capture;
use super::{
    Bound, Catalog, ChunkKey, KeyRange, Listed, Outlet, Reader, Scan, Server, Snapshot, SnapshotOptions, Source,
};
use crate::error::{Error, Result};
use crate::schema::{Column, NamePattern, Table, TableKind, TableName};

pub struct Multi {
    server: Server,
    members: Arc<Vec<(String, Arc<dyn Source>)>>,
}

/// The member that has a table, and its name there.
fn locate(members: &[(String, Arc<dyn Source>)], table: &TableName) -> (usize, TableName) {
    let place = members.iter().position(|(name, _)| *name == table.schema).unwrap_or(0);
    (place, TableName::new(&members[place].1.server().default_schema, &table.name))
}

fn localise(members: &[(String, Arc<dyn Source>)], scan: &Scan) -> (usize, Scan) {
    let (place, table) = locate(members, &scan.table);
    (place, Scan { table, ..scan.clone() })
}

impl Multi {
    pub fn new(members: Vec<(String, Arc<dyn Source>)>) -> Result<Self> {
        let first = members[0].1.server();
        let identity =
            |source: &Arc<dyn Source>| format!("{}/{}", source.server().identity, source.server().default_schema);
        for (place, (name, source)) in members.iter().enumerate() {
            if source.server().engine != first.engine || source.server().default_schema.is_empty() {
                return Err(Error::usage(format!(
                    "source {name}: every source must be of one engine, and name a database"
                )));
            }
            if let Some((twin, _)) = members[..place]
                .iter()
                .find(|(_, other)| identity(other) == identity(source) && other.server().is_same_as(source.server()))
            {
                return Err(Error::usage(format!("sources {twin} and {name} are the same database")));
            }
        }
        let identities: Vec<_> = members.iter().map(|(name, source)| format!("{name}={}", identity(source))).collect();
        let server = Server {
            default_schema: "*".into(),
            own_schemas: "*".into(),
            identity: identities.join(" "),
            incarnation: None,
            ..first.clone()
        };
        Ok(Self { server, members: Arc::new(members) })
    }

    /// Each member's scans.
    fn share_out(&self, scans: &[&Scan]) -> Vec<Vec<Scan>> {
        let mut shares = vec![Vec::new(); self.members.len()];
        scans.iter().map(|scan| localise(&self.members, scan)).for_each(|(place, scan)| shares[place].push(scan));
        shares
    }
}

#[async_trait]
impl Catalog for Multi {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.schemas().await
    }

    async fn schemas(&self) -> Result<Vec<String>> {
        Ok(self.members.iter().map(|(name, _)| name.clone()).collect())
    }

    async fn list(&self, patterns: &[NamePattern]) -> Result<Vec<Listed>> {
        let lists = self.members.iter().map(|(name, source)| async move {
            let own: Vec<_> = patterns
                .iter()
                .map(|pattern| NamePattern::new(&source.server().default_schema, &pattern.text.name))
                .collect();
            let listed = source
                .list(&own)
                .await?
                .into_iter()
                .map(|table| Listed { name: TableName::new(name, table.name.name), ..table });
            Ok::<Vec<_>, Error>(
                listed.filter(|table| patterns.iter().any(|pattern| pattern.matches(&table.name))).collect(),
            )
        });
        Ok(try_join_all(lists).await?.concat())
    }

    async fn describe(&self, names: &[TableName]) -> Result<Vec<Table>> {
        let lists = self.members.iter().map(|(name, source)| async move {
            let own: Vec<_> = names
                .iter()
                .filter(|table| table.schema == *name)
                .map(|table| locate(&self.members, table).1)
                .collect();
            let mut tables = source.describe(&own).await?;
            tables.iter_mut().for_each(|table| table.name.schema.clone_from(name));
            Ok::<_, Error>(tables)
        });
        Ok(try_join_all(lists).await?.concat())
    }
}

#[async_trait]
impl Source for Multi {
    async fn examine(&self, table: &mut Table) -> Result<()> {
        let (place, local) = locate(&self.members, &table.name);
        let name = std::mem::replace(&mut table.name, local);
        let outcome = self.members[place].1.examine(table).await;
        table.name = name;
        outcome
    }

    fn chunk_key(&self, table: &Table) -> ChunkKey {
        self.members[0].1.chunk_key(table)
    }

    fn place_key(&self, kind: TableKind) -> Option<ChunkKey> {
        self.members[0].1.place_key(kind)
    }

    async fn probe(&self, scans: &[&Scan]) -> Result<()> {
        for ((_, source), own) in self.members.iter().zip(self.share_out(scans)) {
            source.probe(&own.iter().collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    fn source_advice(&self) -> Vec<String> {
        let own = self.members.iter().flat_map(|(name, source)| {
            source.source_advice().into_iter().map(move |advice| format!("{name}: {advice}"))
        });
        own.chain(["each source is read in a snapshot of its own".to_owned()]).collect()
    }

    async fn snapshot(&self, scans: &[&Scan], options: SnapshotOptions<'_>) -> Result<Snapshot> {
        let (mut all, mut readers) = (Snapshot::default(), Vec::new());
        for ((name, source), own) in self.members.iter().zip(self.share_out(scans)) {
            let own: Vec<_> = own.iter().collect();
            let log = options.log.map(|log| super::log::name_on(name, log));
            let snapshot = if own.is_empty() {
                Snapshot::default()
            } else {
                source.snapshot(&own, SnapshotOptions { log: log.as_deref(), ..options }).await?
            };
            all.marks.extend(snapshot.marks.into_values().map(|mark| (name.clone(), mark)));
            readers.push(snapshot.readers);
        }
        // Each joint reader has one of every member that is read.
        for _ in 0..readers.iter().map(Vec::len).filter(|&count| count > 0).min().unwrap_or(0) {
            all.readers.push(Box::new(Joint {
                members: self.members.clone(),
                readers: readers.iter_mut().map(Vec::pop).collect(),
            }));
        }
        Ok(all)
    }

    async fn open_transactions(&self) -> Result<Option<std::time::Duration>> {
        let ages = try_join_all(self.members.iter().map(|(_, source)| source.open_transactions())).await?;
        Ok(ages.into_iter().collect::<Option<Vec<_>>>().and_then(|ages| ages.into_iter().max()))
    }

    fn home(&self, table: &TableName) -> (String, TableName) {
        (table.schema.clone(), locate(&self.members, table).1)
    }

    fn captures(&self) -> Vec<(&str, &dyn Capture)> {
        self.members
            .iter()
            .flat_map(|(name, source)| source.captures().into_iter().map(|(_, capture)| (name.as_str(), capture)))
            .collect()
    }

    async fn fetch(&self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()> {
        let (place, scan) = localise(&self.members, scan);
        self.members[place].1.fetch(&scan, range, outlet).await
    }

    async fn greatest(&self, scan: &Scan, column: &Column, at_most: Option<&str>) -> Result<Option<String>> {
        let (place, scan) = localise(&self.members, scan);
        self.members[place].1.greatest(&scan, column, at_most).await
    }
}

struct Joint {
    members: Arc<Vec<(String, Arc<dyn Source>)>>,
    readers: Vec<Option<Box<dyn Reader>>>,
}

impl Joint {
    fn reader(&mut self, scan: &Scan) -> Result<(&mut Box<dyn Reader>, Scan)> {
        let (place, scan) = localise(&self.members, scan);
        Ok((self.readers[place].as_mut().ok_or_else(|| Error::failed("the table is not part of the snapshot"))?, scan))
    }
}

#[async_trait]
impl Reader for Joint {
    async fn split(&mut self, scan: &Scan, rows: u64, chunk_rows: u64, exact: bool) -> Result<Vec<Bound>> {
        let (reader, scan) = self.reader(scan)?;
        reader.split(&scan, rows, chunk_rows, exact).await
    }

    async fn is_scattered(&mut self, scan: &Scan) -> Result<bool> {
        let (reader, scan) = self.reader(scan)?;
        reader.is_scattered(&scan).await
    }

    async fn read(&mut self, scan: &Scan, range: &KeyRange, outlet: Outlet) -> Result<()> {
        let (reader, scan) = self.reader(scan)?;
        reader.read(&scan, range, outlet).await
    }

    async fn census(&mut self, scan: &Scan, column: Option<&str>) -> Result<(u64, i128)> {
        let (reader, scan) = self.reader(scan)?;
        reader.census(&scan, column).await
    }

    async fn close(self: Box<Self>) {
        futures_util::future::join_all(self.readers.into_iter().flatten().map(Reader::close)).await;
    }
}
