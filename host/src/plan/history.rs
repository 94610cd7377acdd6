//! What a table's earlier runs rule out.

use super::settings::Shared;
use super::shape::Shape;
use super::{Halt, Plan, Planner};
use crate::config::{Deletes, OnSchemaChange, OnTransformChange, WriteMode};
use crate::digest::digest;
use crate::error::{Error, Result};
use crate::progress::{Claim, TableState};
use crate::schema::{Column, TableName};

pub(super) fn schema_digest(shape: &Shape) -> String {
    let visible = shape.visible.iter().filter_map(|name| shape.source.column(name));
    let declared = || shape.steps.iter().map(|step| &step.transformer.declaration);
    let is_new = |written: &&Column| shape.source.column(&written.name).is_none_or(|own| own.ty != written.ty);
    let written = declared().flat_map(|declared| &declared.writes).filter(is_new);
    digest(
        serde_json::json!([
            visible.map(|column| (&column.name, &column.native, column.nullable)).collect::<Vec<_>>(),
            shape.source.primary_key,
            written.map(|column| (&column.name, column.ty.to_string())).collect::<Vec<_>>(),
            declared().flat_map(|declared| &declared.drops).collect::<Vec<_>>()
        ])
        .to_string(),
    )
}

impl Plan {
    /// Whether running it would store again what an `accept`, a `reset` or a dropped table may just have cleared.
    pub fn rewrites_history(&self) -> bool {
        let is_rewritten = |state: &TableState| {
            state.source_schema.is_none() || self.ledger.claim(&state.table).state.shards != state.shards
        };
        self.ledger.state.as_ref() != Some(&self.state)
            || self.routes.iter().any(|route| is_rewritten(&route.claim.state))
    }
}

impl Planner<'_> {
    /// Stops a table whose rows from earlier runs would be lost, or left wrong.
    pub(super) fn check_history(
        &mut self,
        label: &str,
        claim: &Claim,
        shared: &Shared,
        write: WriteMode,
        shards: &[TableName],
        [transforms, source_schema, key_transforms]: [&str; 3],
    ) -> Result<(), Halt> {
        let differs = |stored: &Option<String>, now: &str| stored.as_deref().is_some_and(|stored| stored != now);
        if shared.on_schema_change == OnSchemaChange::Stop && differs(&claim.state.source_schema, source_schema) {
            let error = Error::failed(
                "its columns have changed, at the source or in a guest, and `on_schema_change` is `stop`",
            );
            return Err(Halt::Table(error.advise(format!(
                "to follow this change, run `rowferry reset {} --table {label}`",
                self.pipeline.origin.path().display()
            ))));
        }
        if write == WriteMode::Append
            && shared.on_transform_change == OnTransformChange::Recopy
            && differs(&claim.state.transforms, transforms)
        {
            let error =
                Error::failed("its transforms, `where` or columns have changed, and appended rows cannot follow");
            return Err(Halt::Table(
                error.advise("set `on_transform_change: keep` to leave them as they are, or drop the target table"),
            ));
        }
        if write.mirrors()
            && shared.deletes != Deletes::Apply
            && shared.on_transform_change == OnTransformChange::Recopy
            && differs(&claim.state.key_transforms, key_transforms)
        {
            let error = Error::failed(
                "a transform of its key has changed, so its old rows would be kept as deleted ones, with their old values",
            );
            return Err(Halt::Table(
                error.advise("drop the target table, or set `on_transform_change: keep` to keep them"),
            ));
        }
        let gone: Vec<_> = claim
            .state
            .shards
            .iter()
            .filter(|shard| !shards.contains(shard))
            .map(|shard| shard.name.as_str())
            .collect();
        if !gone.is_empty() && claim.state.loaded && write.mirrors() && shared.deletes == Deletes::Apply {
            let mut accepted = claim.clone();
            accepted.state.shards = shards.to_vec();
            self.wait(
                format!("table {label} no longer comes from {}, whose rows a mirror would delete", gone.join(", ")),
                vec![accepted.put()],
            )?;
        }
        Ok(())
    }
}
