//! New files under one instant.

use std::collections::HashSet;
use std::fmt::NumBuffer;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::group::{Group, Overlay};
use super::part::Part;
use crate::batch::{Batch, Values, ValuesBuilder};
use crate::connector::hudi::format::definition::Definition;
use crate::connector::hudi::format::names::{self, FileName, PARTITION_MARKER};
use crate::connector::hudi::format::{keys, log, parquet};
use crate::connector::hudi::{Hudi, fault, temporary_file};
use crate::error::Result;
use crate::schema::{Layout, Table};

/// Keeps one group's keys small enough for memory, however well its rows compress.
pub const MAX_GROUP_ROWS: u64 = 1_000_000;

pub struct Output {
    pub hudi: Hudi,
    pub definition: Arc<Definition>,
    pub instant: String,
    /// Tells this transaction's files and rows from all others of the instant.
    pub transaction: String,
    files: AtomicU64,
    rows: AtomicU64,
    marked: Mutex<HashSet<String>>,
}

/// Java's readers find a partition by this file, also that of a table without partitions.
pub fn mark_partition(hudi: &Hudi, definition: &Definition, partition: &str, instant: &str) -> Result<()> {
    let path = format!("{}/{}", definition.name(), names::join(partition, PARTITION_MARKER));
    if hudi.store().read(&path)?.is_none() {
        hudi.store()
            .put(&path, format!("commitTime={instant}\npartitionDepth={}\n", definition.partition.len()).as_bytes())?;
    }
    Ok(())
}

impl Output {
    pub fn new(hudi: &Hudi, definition: &Arc<Definition>, instant: String) -> Result<Arc<Self>> {
        let (transaction, marked) = (hudi.lake.next_transaction()?, Mutex::default());
        Ok(Arc::new(Self {
            hudi: hudi.clone(),
            definition: definition.clone(),
            instant,
            transaction,
            files: 0.into(),
            rows: 0.into(),
            marked,
        }))
    }

    /// Stored rows of this instant, from the table's columns. Rows that replace others keep their record keys.
    pub fn stamp(&self, mut rows: Batch, record_keys: Option<Values>) -> Batch {
        let (first, prefix) =
            (self.rows.fetch_add(rows.rows as u64, Relaxed), format!("{}_{}_", self.instant, self.transaction));
        let mut numbers = ValuesBuilder::new(Layout::Text);
        for number in first..first + rows.rows as u64 {
            numbers.push_with(|out| {
                out.extend_from_slice(prefix.as_bytes());
                out.extend_from_slice(number.format_into(&mut NumBuffer::new()).as_bytes());
            });
        }
        let numbers = numbers.finish(&mut |_| {});
        let keys = record_keys.unwrap_or_else(|| {
            if self.definition.key.is_empty() { numbers.clone() } else { keys::record_keys(&self.definition, &rows) }
        });
        rows.columns.extend([
            Values::Text(arrow_array::StringArray::new_repeated(&self.instant, rows.rows)),
            numbers,
            keys,
        ]);
        rows
    }

    /// New stored rows, from some of the table's columns.
    pub fn complete(&self, written: &Table, rows: &Batch) -> Batch {
        let values = self.definition.table.columns.iter().map(|column| {
            match written.columns.iter().position(|given| given.name == column.name) {
                Some(place) => rows.columns[place].clone(),
                None => Values::nulls(column.ty.layout(), rows.rows),
            }
        });
        self.stamp(Batch::new(rows.rows, values.collect()), None)
    }

    fn create(&self, group: &Group, is_log: bool) -> Result<(FileName, std::fs::File)> {
        if self.marked.lock().insert(group.partition.clone()) {
            mark_partition(&self.hudi, &self.definition, &group.partition, &self.instant)?;
        }
        let token = format!("{}-{}", self.transaction, self.files.fetch_add(1, Relaxed));
        let name = FileName {
            partition: group.partition.clone(),
            group: group.id.clone(),
            instant: self.instant.clone(),
            token,
            is_log,
        };
        let file = self.hudi.store().create(&format!("{}/{}", self.definition.name(), name.path()))?;
        Ok((name, file))
    }

    fn finish(&self, name: FileName, mut file: std::fs::File) -> Result<Arc<Part>> {
        let size = file.flush().and_then(|()| file.metadata()).map_err(fault)?.len();
        // A file that came after its instant was rolled back or published would be taken for part of the table.
        self.hudi.lake.check_lease()?;
        self.hudi.store().finish(&format!("{}/{}", self.definition.name(), name.path()), file)?;
        Ok(Part::file(self.hudi.store(), self.definition.name(), name, size))
    }

    /// Writes rows as the group's next base file, and as new groups if they outgrow it.
    pub fn rewrite(self: &Arc<Self>, group: &Group, rows: impl Iterator<Item = Result<Batch>>) -> Result<Vec<Group>> {
        // Room to grow, so that an update does not split off a sliver.
        let mut loader = Loader { slack: 1.5, ..Loader::new(self, &group.partition) };
        loader.open(Group { base: None, later: Vec::new(), ..group.clone() })?;
        rows.into_iter().try_for_each(|batch| loader.write(&batch?))?;
        loader.finish()
    }

    /// Gives the group a log file in place of what it has not committed.
    pub fn log(&self, group: &Group) -> Result<Group> {
        let (overlay, (name, mut file)) = (Overlay::new(group.uncommitted())?, self.create(group, true)?);
        let mut rows = parquet::Writer::new(temporary_file()?, &self.definition, &group.partition, &group.id)?;
        overlay.read(&self.definition.row, None).try_for_each(|batch| rows.write(&batch?))?;
        let mut log = log::Writer { file: &mut file, instant: &self.instant, schema: &self.definition.avro(true) };
        if rows.rows > 0 {
            log.rows(rows.finish()?)?;
        }
        if !overlay.deleted.array().is_empty() {
            log.deletes(&overlay.deleted, &group.partition)?;
        }
        let later =
            group.later.iter().filter(|part| part.is_log()).cloned().chain([self.finish(name, file)?]).collect();
        Ok(Group { later, ..group.clone() })
    }
}

/// Writes one partition's rows as base files of a bounded size.
pub struct Loader {
    output: Arc<Output>,
    partition: String,
    slack: f64,
    current: Option<(Group, FileName, parquet::Writer)>,
    done: Vec<Group>,
}

impl Loader {
    pub fn new(output: &Arc<Output>, partition: &str) -> Self {
        Self { output: output.clone(), partition: partition.to_owned(), slack: 1.0, current: None, done: Vec::new() }
    }

    fn open(&mut self, group: Group) -> Result<()> {
        let (name, file) = self.output.create(&group, false)?;
        let writer = parquet::Writer::new(file, &self.output.definition, &self.partition, &name.name())?;
        self.current = Some((group, name, writer));
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if let Some((group, name, writer)) = self.current.take() {
            self.done.push(Group { base: Some(self.output.finish(name, writer.finish()?)?), ..group });
        }
        Ok(())
    }

    pub fn write(&mut self, rows: &Batch) -> Result<()> {
        if self.current.is_none() && rows.rows > 0 {
            self.open(Group::new(&self.partition))?;
        }
        let Some((.., writer)) = &mut self.current else { return Ok(()) };
        writer.write(rows)?;
        let fullness = (writer.size() as f64 / self.output.hudi.settings.file_size as f64)
            .max(writer.rows as f64 / MAX_GROUP_ROWS as f64);
        if fullness >= self.slack { self.close() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Vec<Group>> {
        self.close().map(|()| self.done)
    }
}
