//! Everything that a run does for one target table.

use std::collections::BTreeMap;

use super::columns::{Chooser, Output};
use super::shape::Shape;
use super::shard::Shard;
use super::tracking::Tracking;
use super::{Comparison, Ends};
use crate::config::{Deletes, WriteMode};
use crate::error::{Error, Kind, Result};
use crate::progress::Claim;
use crate::schema::{Ddl, ForeignKey, Table};

pub struct Route {
    /// The target table's name, as users write it.
    pub label: String,
    /// The table as rowferry would create it. Its columns are in the order of `outputs`.
    pub table: Table,
    pub existing: Option<Table>,
    pub outputs: Vec<Output>,
    pub key: Vec<String>,
    pub write: WriteMode,
    pub deletes: Deletes,
    /// How many bad rows may be set aside.
    pub set_aside: Option<usize>,
    pub shards: Vec<Shard>,
    /// The table's record as it was read, with who owns the table from now on.
    pub claim: Claim,
    /// Whether rows gather in a stage, rather than going straight in.
    pub staged: bool,
    /// If only the rows that differ need to.
    pub(super) comparison: Option<Comparison>,
    pub before: Vec<Ddl>,
    /// Columns that the pipeline no longer writes, whose old values go.
    pub emptied: Vec<String>,
    /// Whether rows from earlier runs were shaped otherwise, and must follow.
    pub recopies: bool,
    pub(super) follows_transforms: bool,
    /// Digests of what shapes the rows, and of the columns that the source and the guests give.
    pub transforms: String,
    pub source_schema: String,
    pub key_transforms: String,
    pub tracking: Option<Tracking>,
    /// Must be the same for a copy to resume.
    pub fingerprint: String,
    pub left_out: Vec<String>,
    /// Values that would stop the table, and the columns that could hold them.
    pub risks: BTreeMap<String, Vec<String>>,
    pub notes: Vec<String>,
    pub(super) shapes: Vec<Shape>,
}

impl Route {
    pub fn upserts_by_default(&self) -> bool {
        self.write == WriteMode::Upsert && self.shapes.iter().all(|shape| shape.settings.shared.write.is_none())
    }

    /// Whether the table holds the source's rows and no others.
    pub fn is_exact_mirror(&self) -> bool {
        self.write.mirrors() && self.deletes == Deletes::Apply
    }

    /// Whether anything of the source's rows must stay out of messages.
    pub fn hides(&self) -> bool {
        self.shapes
            .iter()
            .any(|shape| shape.steps.iter().any(|step| step.hides) || shape.flows.len() < shape.source.columns.len())
    }

    pub fn censor(&self, error: Error) -> Error {
        if self.hides() { error.without_quote() } else { error }
    }

    /// Whether a row that the source lacks is deleted or marked.
    pub fn removes_extras(&self) -> bool {
        self.write.mirrors() && self.deletes != Deletes::Ignore
    }

    /// Those of the target table that rowferry did not make.
    pub fn users_foreign_keys(&self) -> impl Iterator<Item = &ForeignKey> {
        let keys = self.existing.iter().flat_map(|table| &table.foreign_keys);
        keys.filter(|key| self.claim.state.foreign_keys.iter().all(|ours| ours.name != key.name))
    }

    pub fn estimated_rows(&self) -> u64 {
        self.shards.iter().map(|shard| shard.estimated_rows).sum()
    }

    fn refusal(&self, error: Error) -> Error {
        error.about(&self.label).with_kind(Kind::Usage)
    }

    async fn probe_types(&self, ends: &Ends) -> Result<()> {
        for (column, _) in
            self.table.columns.iter().zip(&self.outputs).filter(|(_, output)| output.chooser != Chooser::BuiltIn)
        {
            let is_known = column.native.is_empty() || ends.target.design().portable(&column.native).is_some();
            if !is_known && !ends.target.has_type(&column.native).await.map_err(|error| self.refusal(error))? {
                return Err(self.refusal(Error::usage(format!(
                    "column {}: the target has no type `{}`",
                    column.name, column.native
                ))));
            }
        }
        Ok(())
    }
}

/// Asks the servers what only they know: privileges, each `where`, and unknown types.
pub(super) async fn probe(routes: &[Route], ends: &Ends) -> Result<()> {
    let scans = || routes.iter().flat_map(|route| route.shards.iter().map(move |shard| (route, &shard.scan)));
    let all: Vec<_> = scans().map(|(_, scan)| scan).collect();
    // Only one at a time shows which table is at fault.
    if ends.source.probe(&all).await.is_err() {
        for (route, scan) in scans().collect::<Vec<_>>() {
            ends.source.probe(&[scan]).await.map_err(|error| route.refusal(error))?;
        }
    }
    for route in routes {
        route.probe_types(ends).await?;
    }
    Ok(())
}
