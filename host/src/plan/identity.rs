//! What tells one source table's rows apart in its changes.

use std::collections::BTreeSet;
use std::time::Duration;

use super::route::Route;
use super::shape::{Handling, Shape};
use super::shard::{Feed, Shard, Slot};
use super::{Halt, Planner};
use crate::config::{Mode, WriteMode};
use crate::error::{Error, Result, suggest};
use crate::schema::{Column, OldImage, Table, TableKind, Type};

pub struct Identity {
    pub server: String,
    /// The source table, under its name on its server.
    pub table: Table,
    /// The scanned columns that changes are folded by. They hold all that the prefix is made from.
    pub key: Vec<usize>,
    /// Those to look a row up by at the source.
    pub lookup: Vec<usize>,
    /// For each stage, whether the prefix depends on it.
    pub key_stages: Vec<bool>,
    /// Whether a source row may give no row, or several.
    pub varies: bool,
    pub cursor: Option<Column>,
    pub look_back: Option<Duration>,
}

/// The stages that these final columns depend on, and the scanned columns.
fn trace(
    shape: &Shape,
    shard: &Shard,
    mut places: BTreeSet<usize>,
    with_filters: bool,
) -> (Vec<bool>, BTreeSet<usize>) {
    let mut used = vec![false; shard.stages.len()];
    for (number, (stage, step)) in shard.stages.iter().zip(&shape.steps).enumerate().rev() {
        let (declared, mut earlier) = (&stage.transformer.declaration, BTreeSet::new());
        for place in places {
            match stage.slots[place] {
                Slot::Kept(kept) => drop(earlier.insert(kept)),
                Slot::Written(written) => {
                    used[number] = true;
                    let feeds = |read: &Column| !step.columnwise || read.name == declared.writes[written].name;
                    earlier.extend(
                        declared
                            .reads
                            .iter()
                            .zip(&stage.reads)
                            .filter(|(read, _)| feeds(read))
                            .map(|(_, &place)| place),
                    );
                }
            }
        }
        if with_filters && declared.filters {
            used[number] = true;
            earlier.extend(&stage.reads);
        }
        places = earlier;
    }
    (used, places)
}

impl Planner<'_> {
    pub(super) fn identity(
        &self,
        route: &Route,
        shape: &Shape,
        shard: &Shard,
        prefix: &[usize],
    ) -> Result<Identity, Halt> {
        let (source, scanned) = (&shape.source, &shard.scan.columns);
        let fed = || {
            prefix
                .iter()
                .filter_map(|&output| if let Feed::Column(place, _) = shard.feeds[output] { Some(place) } else { None })
                .collect()
        };
        let own_key: Option<Vec<_>> = source.key().iter().map(|name| crate::schema::place(scanned, name)).collect();
        let own_key = own_key.filter(|key| !key.is_empty());
        let (mut key_stages, mut needed) = trace(shape, shard, fed(), false);
        // A declared key may be unique only among the rows that pass, so the others must not delete by it.
        if own_key.as_ref().is_none_or(|key| key.iter().any(|place| !needed.contains(place))) {
            (key_stages, needed) = trace(shape, shard, fed(), true);
        }
        let is_logged = |&place: &usize| match &source.old_image {
            OldImage::Columns(names) => names.contains(&scanned[place].name),
            _ => true,
        };
        let lookup =
            own_key.filter(|key| key.iter().all(is_logged)).unwrap_or_else(|| needed.iter().copied().collect());
        let key: Vec<_> = needed.iter().chain(&lookup).copied().collect::<BTreeSet<_>>().into_iter().collect();
        let (server, name) = self.ends.source.home(&source.name);

        if self.pipeline.mode == Mode::Cdc {
            let stop = |error: Error| Halt::Table(error.about(&shard.label));
            let fix = self.ends.capture(&server)?.whole_rows_statement(&name);
            let wanted = if route.write == WriteMode::Append { (0..scanned.len()).collect() } else { key.clone() };
            if let Some(filter) = &shape.settings.filter {
                let error = Error::usage("`where` is SQL, which cannot be applied to a change log");
                return Err(self
                    .pipeline
                    .origin
                    .locate(&filter.path, error.advise("use a transform instead: transforms: [{filter: \"…\"}]"))
                    .into());
            } else if source.kind == TableKind::View {
                return Err(stop(
                    Error::failed("a view has no change log")
                        .advise("copy it with another pipeline, under `mode: full` or `incremental`"),
                ));
            } else if let OldImage::Unusable(why) = source.old_image {
                let elsewhere = "copy it with another pipeline, under `mode: full` or `incremental`".to_owned();
                return Err(stop(Error::failed(why).advise(if why.contains("replica identity") {
                    fix
                } else {
                    elsewhere
                })));
            } else if let Some(&place) = wanted.iter().find(|place| !is_logged(place)) {
                return Err(stop(
                    Error::failed(format!(
                        "the log lacks the old values of column {}, which are needed",
                        scanned[place].name
                    ))
                    .advise(fix),
                ));
            }
        }
        Ok(Identity {
            varies: shape.steps.iter().any(|step| step.transformer.declaration.filters),
            cursor: if self.pipeline.mode == Mode::Incremental { Some(self.cursor(shape)?) } else { None },
            look_back: shape.settings.look_back,
            table: Table { name, ..source.clone() },
            server,
            key,
            lookup,
            key_stages,
        })
    }

    fn cursor(&self, shape: &Shape) -> Result<Column> {
        let table = &shape.source;
        let Some(given) = &shape.settings.cursor else {
            let error =
                Error::usage(format!("table {} has no `cursor`, which `mode: incremental` needs", table.name.name));
            return Err(self.pipeline.origin.locate(
                &shape.settings.entry,
                error.advise("name a column that rises with every write, such as cursor: updated_at"),
            ));
        };
        let refuse = |error| self.pipeline.origin.locate(&given.path, error);
        let Some(column) = table.column(&given.value) else {
            let advice = suggest(&given.value, table.columns.iter().map(|column| &column.name)).unwrap_or_default();
            return Err(refuse(
                Error::usage(format!("table {} has no column `{}`", table.name.name, given.value)).advise(advice),
            ));
        };
        let is_ordered = column.ty.is_number()
            || column.ty.is_text()
            || matches!(column.ty, Type::Date | Type::DateTime { .. } | Type::Instant { .. });
        if !is_ordered {
            return Err(refuse(Error::usage(format!(
                "cursor {} of table {} is neither a time nor a number",
                column.name, table.name.name
            ))));
        }
        if shape.flow_of(&column.name).is_some_and(|flow| flow.handling == Handling::Transformed) {
            return Err(refuse(Error::usage(format!(
                "cursor {} is transformed, and its raw value would be stored with the progress",
                column.name
            ))));
        }
        Ok(column.clone())
    }
}
