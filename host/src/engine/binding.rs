//! A route's outputs, matched with the columns that the target table really has.

use jiff::Timestamp;
use rowferry_value::text;

use crate::batch::{Batch, Values, cast, cast_text};
use crate::config::WriteMode;
use crate::connector::Design;
use crate::error::{Error, Rejection, Result};
use crate::plan::{Feed, Route, Shard};
use crate::schema::{Cell, Column, Table, Type};

pub struct Binding {
    /// With the written columns only, each of the type that its values are cast to.
    pub table: Table,
    /// The key that staged rows are matched by, in the target's spelling. None for appending.
    pub merge_key: Vec<String>,
    /// For each column, the types that its values pass through, its own last.
    paths: Vec<Vec<Type>>,
    now: Timestamp,
}

impl Binding {
    pub fn new(route: &Route, actual: &Table, design: &dyn Design, now: Timestamp) -> Result<Self> {
        let find = |name: &str| {
            design
                .rules()
                .find_column(actual, name)
                .ok_or_else(|| Error::failed(format!("column {name} vanished from the target")))
        };
        let (mut columns, mut paths) = (Vec::new(), Vec::new());
        for (output, planned) in route.outputs.iter().zip(&route.table.columns) {
            let column = find(&output.name)?;
            let ty = design.stored_as(&column.native, output.incoming());
            // A NULL in a key would match no row, and be added again by every run.
            let nullable = column.nullable && (planned.nullable || !route.key.contains(&output.name));
            columns.push(Column { ty, nullable, ..column.clone() });
            paths.push([&output.path[..], &[ty]].concat());
        }
        let key = route.key.iter().filter(|_| route.write != WriteMode::Append);
        let merge_key = key.map(|name| find(name).map(|column| column.name.clone())).collect::<Result<_>>()?;
        Ok(Self { table: Table { name: actual.name.clone(), columns, ..Table::default() }, merge_key, paths, now })
    }

    /// The time of the snapshot, as finely as this column holds it.
    pub fn now_for(&self, column: &Column) -> String {
        let unit = match column.ty {
            Type::DateTime { precision } | Type::Instant { precision } => 10i64.pow(6 - u32::from(precision)),
            _ => 1,
        };
        let micros = self.now.as_microsecond();
        text::to_string(Type::Instant { precision: 6 }, Cell::Int(micros - micros % unit)).unwrap_or_default()
    }

    /// The rows to write, from a batch that has left the shard's last stage.
    pub fn output(&self, shard: &Shard, batch: &Batch) -> Result<Batch> {
        let mut columns = Vec::new();
        for ((feed, column), path) in shard.feeds.iter().zip(&self.table.columns).zip(&self.paths) {
            let constant = |spelled: Option<&str>| {
                let one = spelled.and_then(|spelled| cast_text(spelled, path[0], path[0]));
                Values::repeat(path[0].layout(), one.as_ref().map_or(Cell::Null, |one| one.cell(0)), batch.rows)
            };
            let (mut values, mut from) = match feed {
                Feed::Column(place, ty) => (batch.columns[*place].clone(), *ty),
                Feed::Constant(spelled) => (constant(spelled.as_deref()), path[0]),
                Feed::SnapshotTime => (constant(Some(&self.now_for(column))), path[0]),
            };
            let mut fault = None;
            for &to in path {
                values = cast(&values, from, to, &mut |row, reason| {
                    fault.get_or_insert_with(|| {
                        (
                            row,
                            format!(
                                "the value {reason} (the target's type is {})",
                                if to == column.ty { column.native.clone() } else { to.to_string() }
                            ),
                        )
                    });
                });
                from = to;
            }
            if let Some((row, reason)) = fault {
                return Err(self.advise(Rejection { row, column: Some(column.name.clone()), reason }.into()));
            }
            let nulls = values.array().nulls().filter(|nulls| !column.nullable && nulls.null_count() > 0);
            if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|valid| !valid)) {
                let rejection = Rejection {
                    row,
                    column: Some(column.name.clone()),
                    reason: "the value is NULL, which the target does not allow here".into(),
                };
                return Err(Error::from(rejection)
                    .advise("mend the row, leave it out with `where`, or let the target's column be NULL"));
            }
            columns.push(values);
        }
        Ok(Batch::new(batch.rows, columns))
    }

    /// Adds the ways out to an error about a value that the target cannot hold.
    pub fn advise(&self, error: Error) -> Error {
        match error.rejection().filter(|_| error.advice().is_none()) {
            Some(Rejection { column, .. }) => {
                let name = column.as_deref().unwrap_or("COLUMN");
                let advice = format!(
                    "mend the row, leave it out with `where`, change it with a transform, or give the column a type that holds it \
                     (types: {{{name}: text}} for a table that rowferry created, ALTER TABLE for your own)"
                );
                error.advise(advice)
            }
            None => error,
        }
    }
}
