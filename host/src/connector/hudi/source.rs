//! Reading tables back, each as of its last commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::task::block_in_place;

use super::table::group::Group;
use super::table::part::Extent;
use super::table::view;
use super::{Hudi, scan};
use crate::connector::log::Capture;
use crate::connector::{Bound, ChunkKey, KeyRange, Outlet, Reader, Scan, Snapshot, SnapshotOptions, Source};
use crate::error::{Error, Result};
use crate::schema::{Column, Table, TableName};

fn only_whole<T>() -> Result<T> {
    Err(Error::usage("a Hudi table can only be read whole")
        .advise("use `mode: full`, and the `filter` transform in place of `where`"))
}

impl Hudi {
    fn view(&self, table: &TableName) -> Result<view::View> {
        view::read(&**self.store(), table)?
            .ok_or_else(|| Error::failed(format!("table {} was removed just now", table.name)))
    }

    fn groups(&self, table: &TableName) -> Result<Vec<Group>> {
        let found = self.view(table)?;
        if let Some(obstacle) = found.obstacle {
            return Err(Error::usage(format!("table {} has {obstacle}, which rowferry cannot read", table.name)));
        }
        let files = view::data_files(&self.store().walk(&table.name)?);
        let groups = view::latest_groups(self.store(), &table.name, &found.timeline, &files)?;
        // Their rows may be merged by rules of that tool's own.
        if found.table.refusal.is_some() && groups.values().any(|group| !group.later.is_empty()) {
            return Err(Error::failed(format!("table {} has log files of another tool", table.name))
                .advise("compact it with that tool"));
        }
        Ok(groups.into_values().collect())
    }
}

#[async_trait]
impl Source for Hudi {
    async fn examine(&self, table: &mut Table) -> Result<()> {
        let extent = block_in_place(|| self.groups(&table.name)?.iter().map(Group::extent).sum::<Result<Extent>>())?;
        (table.estimated_rows, table.estimated_bytes) = (extent.rows, extent.bytes);
        // Hudi keeps another tool's keys unique only within a partition, and only if that tool was asked to.
        table.primary_key.retain(|_| table.refusal.is_none());
        Ok(())
    }

    fn chunk_key(&self, _: &Table) -> ChunkKey {
        ChunkKey::default()
    }

    async fn probe(&self, scans: &[&Scan]) -> Result<()> {
        scans.iter().try_for_each(|scan| {
            let unreadable = block_in_place(|| self.view(&scan.table))?.unreadable;
            match scan.columns.iter().find(|column| unreadable.contains(&column.name)) {
                Some(column) => {
                    Err(Error::usage(format!("rowferry cannot read column {} of this Hudi table", column.name))
                        .advise("leave it out with `drop_columns`"))
                }
                None if scan.filter.is_some() => only_whole(),
                None => Ok(()),
            }
        })
    }

    fn source_advice(&self) -> Vec<String> {
        Vec::new()
    }

    async fn snapshot(&self, scans: &[&Scan], options: SnapshotOptions<'_>) -> Result<Snapshot> {
        self.probe(scans).await?;
        let groups = block_in_place(|| {
            scans.iter().map(|scan| Ok((scan.table.clone(), self.groups(&scan.table)?))).collect::<Result<_>>()
        })?;
        let reader = GroupReader(Arc::new(groups));
        Ok(Snapshot {
            readers: (0..options.readers.max(1)).map(|_| Box::new(reader.clone()) as Box<dyn Reader>).collect(),
            ..Snapshot::default()
        })
    }

    async fn fetch(&self, _: &Scan, _: &KeyRange, _: Outlet) -> Result<()> {
        only_whole()
    }

    async fn greatest(&self, _: &Scan, _: &Column, _: Option<&str>) -> Result<Option<String>> {
        only_whole()
    }

    async fn open_transactions(&self) -> Result<Option<Duration>> {
        only_whole()
    }

    fn home(&self, table: &TableName) -> (String, TableName) {
        (String::new(), table.clone())
    }

    fn captures(&self) -> Vec<(&str, &dyn Capture)> {
        Vec::new()
    }
}

/// A chunk is a file group, and a bound its number.
#[derive(Clone)]
struct GroupReader(Arc<HashMap<TableName, Vec<Group>>>);

impl GroupReader {
    fn groups(&self, table: &TableName) -> &[Group] {
        self.0.get(table).map_or(&[], Vec::as_slice)
    }
}

#[async_trait]
impl Reader for GroupReader {
    async fn split(&mut self, scan: &Scan, _: u64, _: u64, _: bool) -> Result<Vec<Bound>> {
        Ok((1..self.groups(&scan.table).len()).map(|end| vec![end.to_string()]).collect())
    }

    async fn read(&mut self, wanted: &Scan, range: &KeyRange, mut outlet: Outlet) -> Result<()> {
        let (groups, number) =
            (self.groups(&wanted.table), |bound: &Option<Bound>| bound.as_ref()?.first()?.parse().ok());
        let groups = groups[number(&range.after).unwrap_or(0)..number(&range.until).unwrap_or(groups.len())].to_vec();
        let (batches, mut left) =
            (scan(groups, wanted.columns.clone(), None), wanted.limit.map_or(usize::MAX, |limit| limit as usize));
        let reading = move || {
            for batch in batches {
                let batch = batch?;
                let rows = batch.rows.min(left);
                left -= rows;
                if !outlet.send_blocking(&batch.slice(0, rows)) || left == 0 {
                    break;
                }
            }
            Ok(())
        };
        tokio::task::spawn_blocking(reading).await?
    }

    async fn census(&mut self, _: &Scan, _: Option<&str>) -> Result<(u64, i128)> {
        only_whole()
    }

    async fn close(self: Box<Self>) {}
}
