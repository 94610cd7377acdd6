//! The DDL that takes a target table from what it is to what the route needs.

use std::collections::BTreeMap;

use super::route::Route;
use super::shape::Handling;
use crate::batch::{common, holds};
use crate::connector::Design;
use crate::error::{Error, Result};
use crate::progress::{ColumnOrigin, ColumnState, TableState};
use crate::schema::{Change, Column, ColumnDefault, Ddl, Engine, Index, Table, Type};

fn is_same_index(a: &Index, b: &Index) -> bool {
    a.unique == b.unique
        && a.columns() == b.columns()
        && (!a.unique || a.parts.iter().map(|part| part.prefix).eq(b.parts.iter().map(|part| part.prefix)))
}

impl Route {
    /// Checks an existing table, and lists the changes that must come before the rows.
    pub(super) fn plan_changes(&mut self, renames: Vec<Change>, design: &dyn Design, origin: Engine) -> Result<()> {
        let changes = match self.existing.clone() {
            None => vec![Change::Create(Box::new(self.table.clone()))],
            Some(mut existing) => {
                self.left_out.retain(|_| self.claim.state.created);
                [
                    renames,
                    self.drop_indexes(&existing),
                    self.fit_columns(&mut existing, design)?,
                    self.release_columns(&existing, design)?,
                ]
                .concat()
            }
        };
        self.before = changes.into_iter().map(|change| change.on(&self.table.name)).collect();
        self.risks = self.risks(design, origin);
        Ok(())
    }

    /// Our indexes that the source no longer has, which could refuse its rows.
    fn drop_indexes(&self, existing: &Table) -> Vec<Change> {
        let ours = existing.indexes.iter().filter(|index| self.claim.state.indexes.contains(&index.name));
        let unplanned = ours.filter(|index| !self.table.indexes.iter().any(|planned| is_same_index(planned, index)));
        unplanned.map(|index| Change::DropIndex(index.name.clone())).collect()
    }

    fn fit_columns(&self, existing: &mut Table, design: &dyn Design) -> Result<Vec<Change>> {
        let (state, rules) = (&self.claim.state, design.rules());
        let folded = |names: &[String]| {
            names.iter().map(|name| rules.fold_column(name)).collect::<std::collections::BTreeSet<_>>()
        };
        if state.created
            && !existing.primary_key.is_empty()
            && folded(&existing.primary_key) != folded(&self.table.primary_key)
        {
            let (old, new) = (existing.primary_key.join(", "), self.table.primary_key.join(", "));
            let error = Error::usage(format!("the target's primary key is ({old}), and these rows need ({new})"));
            return Err(error.advise("change the target's key, or drop the target table"));
        }
        let mut changes = Vec::new();
        for planned in &self.table.columns {
            let Some(actual) = rules.find_column(existing, &planned.name).cloned() else {
                let is_twin = |column: &&Column| {
                    column.name.eq_ignore_ascii_case(&planned.name) && self.table.column(&column.name).is_none()
                };
                if let Some(twin) =
                    existing.columns.iter().find(is_twin).filter(|twin| !state.columns.contains_key(&twin.name))
                {
                    let error =
                        Error::usage(format!("the target has a column `{}`, and no `{}`", twin.name, planned.name));
                    return Err(error.advise(format!("add rename: {{{}: {}}}", planned.name, twin.name)));
                }
                // NOT NULL follows once every row has a value, and a default must not invent one.
                let default = planned.default.clone().filter(|default| matches!(default, ColumnDefault::Constant(_)));
                let added =
                    Column { nullable: true, sequence: None, stamped_on_update: false, default, ..planned.clone() };
                existing.columns.push(added.clone());
                changes.push(Change::AddColumn(Box::new(added)));
                continue;
            };
            // A column that rowferry did not make is the user's to change.
            let Some(stored) = state.columns.get(&planned.name).filter(|_| state.created) else { continue };
            let mut wanted = actual.clone();
            if stored.native != planned.native
                && let Some((ty, native)) = widened(design, &actual, planned)
            {
                wanted = Column {
                    ty,
                    native,
                    nullable: actual.nullable,
                    comment: actual.comment.clone(),
                    ..planned.clone()
                };
                wanted.sequence = actual.sequence.filter(|_| planned.sequence.is_some());
                existing.column_mut(&actual.name).into_iter().for_each(|column| *column = wanted.clone());
                changes.push(Change::Retype { column: actual.name.clone(), table: Box::new(existing.clone()) });
            }
            if planned.nullable && !actual.nullable {
                existing.column_mut(&actual.name).into_iter().for_each(|column| column.nullable = true);
                changes.push(Change::SetNullable(Box::new(Column { nullable: true, ..wanted })));
            }
        }
        Ok(changes)
    }

    /// Columns that are not written must let rows in. Those that the pipeline has taken out lose
    /// their old values; those that the source has dropped keep them.
    fn release_columns(&mut self, existing: &Table, design: &dyn Design) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for actual in
            existing.columns.iter().filter(|actual| design.rules().find_column(&self.table, &actual.name).is_none())
        {
            let origin = self.claim.state.columns.get(&actual.name).map(|stored| &stored.origin);
            let can_alter = origin.is_some() && self.claim.state.created;
            let taken_out = match origin {
                Some(ColumnOrigin::Source(name)) => self.shapes.iter().any(|shape| shape.source.column(name).is_some()),
                Some(ColumnOrigin::Guest) => true,
                Some(ColumnOrigin::Metadata) | None => false,
            };
            let empties = taken_out && self.follows_transforms && !actual.generated;
            if !actual.nullable && (empties || !actual.is_optional()) {
                if !can_alter {
                    let error = Error::usage(format!(
                        "column {} of the target is NOT NULL, and the pipeline gives it no value",
                        actual.name
                    ));
                    return Err(
                        error.advise("let it be NULL or give it a default, or fill it with `rename` or a transform")
                    );
                }
                changes.push(Change::SetNullable(Box::new(Column { nullable: true, ..actual.clone() })));
            }
            self.emptied.extend(empties.then(|| actual.name.clone()));
        }
        Ok(changes)
    }

    /// The existing column that an output goes to, unless this run gives it a new type.
    pub fn present(&self, name: &str, design: &dyn Design) -> Option<&Column> {
        let is_retyped =
            self.before.iter().any(|ddl| matches!(&ddl.change, Change::Retype { column, .. } if column == name));
        design.rules().find_column(self.existing.as_ref().filter(|_| !is_retyped)?, name)
    }

    fn risks(&self, design: &dyn Design, origin: Engine) -> BTreeMap<String, Vec<String>> {
        let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (planned, output) in self.table.columns.iter().zip(&self.outputs) {
            let actual = self.present(&planned.name, design).unwrap_or(planned);
            let stored = design.stored_as(&actual.native, output.incoming());
            let flow = self.shapes[0].flows.iter().find(|flow| flow.name == output.name);
            // The mapper may have dealt with just these values.
            let passes_raw =
                flow.is_some_and(|flow| flow.handling < Handling::Converted) && holds(stored, output.path[0]);
            let own_risk = flow
                .filter(|_| passes_raw && (!stored.is_text() || output.path[0].is_text()))
                .and_then(|flow| design.risk(&flow.column, origin));
            let is_own_choice =
                output.chooser == super::Chooser::BuiltIn && actual.native == design.native(output.incoming());
            let narrows =
                !is_own_choice && !output.path.iter().chain([&stored]).is_sorted_by(|from, to| holds(**to, **from));
            let takes_null = actual.nullable
                || planned.nullable && self.claim.state.created
                || flow.is_some_and(|flow| !flow.column.nullable)
                || flow.is_none();
            let risks = [
                own_risk.map(str::to_owned),
                narrows.then(|| format!("values that do not fit {}", actual.native)),
                (!takes_null).then(|| "NULL".into()),
            ];
            risks.into_iter().flatten().for_each(|risk| found.entry(risk).or_default().push(planned.name.clone()));
        }
        found
    }

    /// The changes that follow the rows, given the table as it is before them.
    pub fn after(&self, actual: &Table, design: &dyn Design) -> Vec<Ddl> {
        let mut changes = Vec::new();
        if self.claim.state.created {
            if actual.primary_key.is_empty() && !self.table.primary_key.is_empty() {
                changes.push(Change::AddPrimaryKey(self.table.primary_key.clone()));
            }
            let missing = self
                .table
                .indexes
                .iter()
                .filter(|planned| !actual.indexes.iter().any(|index| is_same_index(planned, index)));
            let (unique, plain): (Vec<_>, Vec<_>) = missing.cloned().partition(|index| index.unique);
            changes.extend([unique, plain].into_iter().filter(|indexes| !indexes.is_empty()).map(Change::AddIndexes));
        }
        for planned in &self.table.columns {
            let Some(column) = design.rules().find_column(actual, &planned.name) else { continue };
            if self.claim.state.created && self.is_exact_mirror() && column.nullable && !planned.nullable {
                changes.push(Change::SetNullable(Box::new(Column { nullable: false, ..column.clone() })));
            }
            if let Some(current) = column.sequence {
                changes.push(Change::AdvanceSequence {
                    column: column.name.clone(),
                    current,
                    next: planned.sequence.unwrap_or(0),
                });
            }
        }
        changes.into_iter().map(|change| change.on(&actual.name)).collect()
    }

    /// Notes what rowferry is about to make, before it does: MySQL's DDL commits by itself.
    pub fn note_intent(&self, state: &mut TableState) {
        for (name, column) in self.column_states() {
            state.columns.entry(name).or_insert(column);
        }
        if state.created {
            let is_missing = |planned: &&Index| {
                self.existing
                    .as_ref()
                    .is_none_or(|table| !table.indexes.iter().any(|index| is_same_index(planned, index)))
            };
            state.indexes.extend(self.table.indexes.iter().filter(is_missing).map(|index| index.name.clone()));
        }
    }

    pub fn column_states(&self) -> impl Iterator<Item = (String, ColumnState)> {
        let state = |(column, output): (&Column, &super::Output)| {
            let source = &self.shapes[0].source;
            let id = if let ColumnOrigin::Source(name) = &output.origin {
                source.column(name).and_then(|column| column.id)
            } else {
                None
            };
            (
                column.name.clone(),
                ColumnState {
                    native: column.native.clone(),
                    origin: output.origin.clone(),
                    source_id: source.id.zip(id),
                },
            )
        };
        self.table.columns.iter().zip(&self.outputs).map(state)
    }
}

/// A type that holds both the column's old values and the new ones, unless it has one already.
fn widened(design: &dyn Design, actual: &Column, planned: &Column) -> Option<(Type, String)> {
    let wide = common(planned.ty, actual.ty).or(planned.ty.is_text().then_some(Type::TEXT))?;
    match wide {
        _ if wide == planned.ty => Some((wide, planned.native.clone())),
        _ if wide == actual.ty => None,
        _ => Some((wide, design.native(wide))),
    }
}
