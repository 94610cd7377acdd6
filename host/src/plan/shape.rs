//! What becomes of one source table's columns: selected, converted, transformed, dropped, renamed.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Planner;
use super::columns::override_for;
use super::settings::{Given, Settings};
use crate::config::{KeyPath, Pipeline, Text, Transform};
use crate::digest::digest;
use crate::error::{Error, Result, suggest};
use crate::guest::{GuestLimits, Transformer};
use crate::progress::Applied;
use crate::schema::{Column, Table};

/// The column that `metadata: [source_table]` adds.
pub const SOURCE_TABLE: &str = "source_table";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    Untouched,
    /// A guest reads it, and so needs it in its portable form.
    Read,
    /// The type mapper converts its values.
    Converted,
    Transformed,
}

/// A column on its way through the guests.
#[derive(Clone, Debug)]
pub struct Flow {
    /// Under the name that guests know it by.
    pub column: Column,
    /// The name in the target.
    pub name: String,
    pub handling: Handling,
    /// False for a column that a guest added.
    pub from_source: bool,
}

pub struct Step {
    pub transformer: Arc<Transformer>,
    /// False for the type mapper.
    pub hides: bool,
    /// Whether each column that it writes is made from that column alone.
    pub columnwise: bool,
    /// Its code and settings.
    pub print: String,
}

impl Step {
    pub fn fans_out(&self) -> bool {
        !self.transformer.declaration.fan_out.is_empty()
    }
}

pub struct Shape {
    pub source: Table,
    pub settings: Settings,
    /// The source columns that guests can see.
    pub visible: Vec<String>,
    pub mapper: Option<Arc<Transformer>>,
    pub steps: Vec<Step>,
    pub applied: Vec<Applied>,
    pub flows: Vec<Flow>,
    /// By target names.
    pub key: Vec<String>,
    /// Whether the key is a unique index's, which the target gets as that and not as a primary key.
    pub key_is_index: bool,
    /// Changes when old rows would no longer look like new ones.
    pub fingerprint: String,
}

/// Columns named for many tables at once. Some tables may lack one; if all do, it is a typing mistake
/// that would let the real column through.
#[derive(Default)]
pub struct Mentions {
    found: IndexMap<(KeyPath, String), bool>,
    columns: BTreeSet<String>,
}

impl Mentions {
    pub fn check(&self, pipeline: &Pipeline) -> Result<()> {
        let Some(((path, name), _)) = self.found.iter().find(|(_, found)| !**found) else { return Ok(()) };
        let error = Error::usage(format!("none of these tables has a column `{name}`")).suggesting(name, &self.columns);
        Err(pipeline.origin.locate(path, error))
    }
}

fn names(flows: &[Flow]) -> Vec<String> {
    flows.iter().map(|flow| flow.column.name.clone()).collect()
}

impl Planner<'_> {
    fn no_column(&self, table: &Table, name: &str, among: &[String], path: &KeyPath) -> Error {
        let advice = match table.column(name) {
            Some(_) => "it is left out before this point, by `columns` or a transform".to_owned(),
            None => suggest(name, among).unwrap_or_default(),
        };
        self.pipeline
            .origin
            .locate(path, Error::usage(format!("table {} has no column `{name}`", table.name.name)).advise(advice))
    }

    /// The columns that a name means. One given for many tables may be missing here, and matches in
    /// any letter case, so that `email` hides `Email` too.
    pub(super) fn resolve<T>(
        &mut self,
        table: &Table,
        name: &str,
        among: &[String],
        given: &Given<T>,
    ) -> Result<Vec<String>> {
        let is_meant = |column: &&String| given.means(name, column);
        let found: Vec<_> = among.iter().filter(is_meant).cloned().collect();
        let exists = !found.is_empty() || table.columns.iter().any(|column| is_meant(&&column.name));
        if given.wide {
            *self.mentions.found.entry((given.path.clone(), name.to_owned())).or_default() |= exists;
            self.mentions.columns.extend(among.iter().cloned());
        }
        if exists || given.wide { Ok(found) } else { Err(self.no_column(table, name, among, &given.path)) }
    }

    /// The source columns that `columns` selects, in its order.
    pub(super) fn selection(&self, table: &Table, settings: &Settings) -> Result<Vec<String>> {
        let all: Vec<_> = table.columns.iter().map(|column| column.name.clone()).collect();
        let Some(given) = &settings.columns else { return Ok(all) };
        match given.value.iter().find(|name| table.column(name).is_none()) {
            Some(name) => Err(self.no_column(table, name, &all, &given.path)),
            None => Ok(given.value.names().into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()),
        }
    }

    fn declare(
        &self,
        transform: &Transform,
        path: &KeyPath,
        source: &Table,
        flows: &[Flow],
        key: &[String],
    ) -> Result<Arc<Transformer>> {
        let columns = flows.iter().map(|flow| flow.column.clone()).collect();
        let seen = Table { name: source.name.clone(), columns, primary_key: key.to_vec(), ..Table::default() };
        let limits =
            GuestLimits { memory: self.pipeline.limits.guest_memory, timeout: self.pipeline.limits.guest_timeout };
        let engine = self.ends.source.server().engine;
        let declared = Transformer::declare(
            transform.name(),
            self.version.guest(transform)?,
            transform.config(),
            engine,
            &seen,
            limits,
        );
        declared
            .map(Arc::new)
            .map_err(|error| self.pipeline.origin.locate(path, error.about(format_args!("table {}", source.name.name))))
    }

    pub(super) fn shape(&mut self, source: Table, settings: Settings, visible: Vec<String>) -> Result<Shape> {
        let untouched = |column: &Column| Flow {
            column: column.clone(),
            name: column.name.clone(),
            handling: Handling::Untouched,
            from_source: true,
        };
        let mut flows: Vec<_> = visible.iter().filter_map(|name| source.column(name)).map(untouched).collect();
        let mut key = settings.key.as_ref().map_or_else(|| source.key(), |key| key.value.names());
        let (mut steps, mut applied) = (Vec::new(), Vec::new());

        let mut mapper = None;
        if let Some(transform) = self.pipeline.type_mapper.clone().map(Transform::Wasm) {
            let path = KeyPath::top("type_mapper");
            // `types` beats the mapper, which therefore does not see the columns that it covers.
            let open: Vec<_> =
                flows.iter().filter(|flow| override_for(&settings, flow, &flow.column).is_none()).cloned().collect();
            let transformer = self.declare(&transform, &path, &source, &open, &key)?;
            let declared = &transformer.declaration;
            if declared.filters
                || !declared.drops.is_empty()
                || declared.writes.iter().any(|column| !names(&open).contains(&column.name))
            {
                let error =
                    Error::usage("a type mapper converts columns; to add or drop columns or rows, use a transform");
                return Err(self.pipeline.origin.locate(&path, error));
            }
            if !declared.writes.is_empty() {
                pass_through(&mut flows, &transformer, Handling::Converted);
                let print = digest(self.version.guest(&transform)?.digest.clone() + &transform.config());
                steps.push(Step { transformer: transformer.clone(), hides: false, columnwise: false, print });
            }
            mapper = Some(transformer);
        }

        for given in &settings.transforms {
            let mut transform = given.value.clone();
            if let Some(columns) = transform.columns_mut() {
                if columns.is_empty() {
                    return Err(self.pipeline.origin.locate(&given.path, Error::usage("`columns` is empty")));
                }
                let found: Result<Vec<_>> =
                    columns.iter().map(|name| self.resolve(&source, name, &names(&flows), given)).collect();
                *columns = found?
                    .concat()
                    .into_iter()
                    .collect::<BTreeSet<_>>()
                    .iter()
                    .map(|name| Text::from(name.as_str()))
                    .collect();
                if columns.is_empty() {
                    continue;
                }
            }
            let transformer = self.declare(&transform, &given.path, &source, &flows, &key)?;
            transformer.rest();
            applied.push(describe(&transform, &transformer, &flows));
            pass_through(&mut flows, &transformer, Handling::Transformed);
            key.extend(
                transformer
                    .declaration
                    .fan_out
                    .iter()
                    .filter(|_| !key.is_empty())
                    .filter(|name| !key.contains(name))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            // A new release of rowferry does not change what a stock transform gives.
            let code = if matches!(transform, Transform::Wasm(_)) {
                self.version.guest(&transform)?.digest.clone()
            } else {
                String::new()
            };
            let (columnwise, print) = (transform.columns_mut().is_some(), digest(code + &transform.config()));
            steps.push(Step { transformer, hides: true, columnwise, print });
        }

        for given in &settings.drop_columns {
            let dropped = self.resolve(&source, &given.value, &names(&flows), given)?;
            flows.retain(|flow| !dropped.contains(&flow.column.name));
        }
        if let Some(given) = &settings.rename {
            for (old, new) in &given.value {
                let renamed = self.resolve(&source, old, &names(&flows), given)?;
                flows
                    .iter_mut()
                    .filter(|flow| renamed.contains(&flow.column.name))
                    .for_each(|flow| flow.name = new.to_string());
            }
        }
        flows.iter_mut().for_each(|flow| flow.name = self.ends.target.design().column_name(&flow.name));
        if flows.is_empty() {
            return Err(self
                .pipeline
                .origin
                .locate(&settings.entry, Error::usage(format!("no column of table {} is left", source.name.name))));
        }
        let key = self.target_key(&source, &settings, &flows, &key)?;
        let dropped: Vec<_> = settings.drop_columns.iter().map(|given| &given.value).collect();
        let (columns, rename) =
            (settings.columns.as_ref().map(|given| &given.value), settings.rename.as_ref().map(|given| &given.value));
        let prints: Vec<_> = steps.iter().map(|step| &step.print).collect();
        let fingerprint = digest(
            serde_json::json!([prints, settings.filter.as_ref().map(|given| &given.value), columns, dropped, rename])
                .to_string(),
        );
        let key_is_index =
            settings.key.is_none() && source.key() != source.primary_key && !steps.iter().any(Step::fans_out);
        Ok(Shape { source, settings, visible, mapper, steps, applied, flows, key, key_is_index, fingerprint })
    }

    /// A key that has lost a column is no key, unless it was declared: then it is a mistake.
    fn target_key(&self, source: &Table, settings: &Settings, flows: &[Flow], key: &[String]) -> Result<Vec<String>> {
        let target_name = |name: &String| {
            let flow = flows
                .iter()
                .find(|flow| flow.column.name == *name)
                .or_else(|| flows.iter().find(|flow| flow.name == *name));
            flow.map(|flow| flow.name.clone()).or_else(|| (name == SOURCE_TABLE).then(|| name.clone()))
        };
        match (key.iter().find(|name| target_name(name).is_none()), &settings.key) {
            (Some(name), Some(given)) => Err(self.no_column(source, name, &names(flows), &given.path)),
            (Some(_), None) => Ok(Vec::new()),
            (None, _) => {
                Ok(key.iter().filter_map(target_name).collect::<indexmap::IndexSet<_>>().into_iter().collect())
            }
        }
    }
}

/// Applies a guest's declaration to the columns.
fn pass_through(flows: &mut Vec<Flow>, transformer: &Transformer, handling: Handling) {
    let declared = &transformer.declaration;
    for flow in flows.iter_mut().filter(|flow| declared.reads.iter().any(|read| read.name == flow.column.name)) {
        flow.handling = flow.handling.max(Handling::Read);
    }
    for written in &declared.writes {
        match flows.iter_mut().find(|flow| flow.column.name == written.name) {
            Some(flow) => {
                // A converted column still means what it did, so its default and sequence hold.
                let kept = if handling == Handling::Converted {
                    flow.column.clone()
                } else {
                    Column { comment: flow.column.comment.take(), ..written.clone() }
                };
                let native = if written.ty == kept.ty { kept.native.clone() } else { String::new() };
                flow.column = Column { ty: written.ty, nullable: written.nullable, own_form: None, native, ..kept };
                flow.handling = flow.handling.max(handling);
            }
            None => {
                flows.push(Flow { column: written.clone(), name: written.name.clone(), handling, from_source: false })
            }
        }
    }
    flows.retain(|flow| !declared.drops.contains(&flow.column.name));
}

fn describe(transform: &Transform, transformer: &Transformer, before: &[Flow]) -> Applied {
    let declared = &transformer.declaration;
    let changed = declared
        .writes
        .iter()
        .map(|column| &column.name)
        .filter(|name| before.iter().any(|flow| flow.column.name == **name));
    Applied {
        name: transform.name().to_owned(),
        config: digest(transform.config()),
        hides: changed.chain(&declared.drops).cloned().collect(),
        filters: declared.filters,
        keeps: if let Transform::Mask(mask) = transform { (mask.keep_first, mask.keep_last) } else { (0, 0) },
    }
}

impl Shape {
    /// Whether the target has exactly one row for each row of the source.
    pub fn keeps_every_row(&self) -> bool {
        self.settings.filter.is_none() && !self.steps.iter().any(|step| step.transformer.declaration.filters)
    }

    /// The guests that write the key, which therefore finds other rows when they change.
    pub fn key_prints(&self) -> Vec<String> {
        let is_key = |column: &Column| {
            self.flows.iter().any(|flow| flow.column.name == column.name && self.key.contains(&flow.name))
        };
        let writing =
            self.steps.iter().filter(|step| step.hides && step.transformer.declaration.writes.iter().any(is_key));
        writing.map(|step| step.print.clone()).collect()
    }

    /// Where a source column ends up.
    pub fn flow_of(&self, source_column: &str) -> Option<&Flow> {
        self.flows.iter().find(|flow| flow.from_source && flow.column.name == source_column)
    }
}
