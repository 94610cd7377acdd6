//! Running a guest under plain `cargo test`.

use crate::abi::{Declared, api};
use crate::batch::{Builder, cell};
use crate::{Cell, Field, Guest, Layout, Operation, Result, Type, text};

/// A made-up table to run a guest on. Values are given and returned in their text forms.
pub struct Trial {
    table: api::Table,
    config: String,
    operation: Operation,
}

/// What the table became.
#[derive(Debug)]
pub struct Outcome {
    /// Names and portable types.
    pub columns: Vec<(String, String)>,
    /// Input rows, with the reason for each.
    pub rejected: Vec<(usize, String)>,
    rows: Vec<Vec<Option<String>>>,
}

impl Outcome {
    pub fn rows(&self) -> Vec<Vec<Option<&str>>> {
        self.rows.iter().map(|row| row.iter().map(Option::as_deref).collect()).collect()
    }
}

impl Trial {
    /// A MySQL table of nullable columns, each a name and a portable type.
    pub fn new(columns: &[(&str, &str)]) -> Self {
        let field = |&(name, ty): &(&str, &str)| api::Field {
            name: name.into(),
            type_: ty.into(),
            nullable: true,
            native: ty.into(),
            comment: String::new(),
        };
        let fields = columns.iter().map(field).collect();
        let table = api::Table {
            engine: "mysql".into(),
            schema: "trial".into(),
            name: "trial".into(),
            key: Vec::new(),
            fields,
        };
        Self { table, config: "{}".into(), operation: Operation::Copy }
    }

    pub fn config(self, config: serde_json::Value) -> Self {
        Self { config: config.to_string(), ..self }
    }

    pub fn operation(self, operation: Operation) -> Self {
        Self { operation, ..self }
    }

    /// Sets a column's native type.
    pub fn native(mut self, name: &str, native: &str) -> Self {
        self.table.fields.iter_mut().filter(|field| field.name == name).for_each(|field| field.native = native.into());
        self
    }

    /// Asks a type mapper about one column.
    pub fn map_type<G: Guest>(&self, name: &str, target_engine: &str, proposal: &str) -> Result<Option<String>> {
        let mut declared = Declared::<G>::new(self.table.clone(), self.config.clone())?;
        let field = declared.table.field(name)?.clone();
        declared.guest.map_type(&field, target_engine, proposal)
    }

    pub fn run<G: Guest>(&self, rows: &[&[Option<&str>]]) -> Result<Outcome> {
        let mut declared = Declared::<G>::new(self.table.clone(), self.config.clone())?;
        let (fields, declaration) = (declared.table.fields.clone(), declared.table.declaration.clone());
        let mut given = Vec::new();
        for (place, Field { ty, .. }) in fields.iter().enumerate() {
            given.push(
                rows.iter()
                    .map(|row| row[place].map(|value| respell(*ty, value)).transpose())
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        let place = |name: &str| fields.iter().position(|field| field.name == name);
        let read = |read: &api::Read| {
            place(&read.name)
                .map(|place| encode(if read.as_text { Type::TEXT } else { fields[place].ty }, &given[place]))
        };
        let operations = vec![self.operation as u8; rows.len()];
        let batch = api::Batch {
            rows: rows.len() as u32,
            operations,
            columns: declaration.reads.iter().filter_map(read).collect(),
        };
        let output = declared.transform(&batch)?;

        let sources = output.sources.unwrap_or_else(|| (0..batch.rows).collect());
        let kept = |(field, values): (&Field, &Vec<Option<String>>)| {
            (field.name.clone(), field.ty, sources.iter().map(|&row| values[row as usize].clone()).collect::<Vec<_>>())
        };
        let mut columns: Vec<_> = fields.iter().zip(&given).map(kept).collect();
        for (write, raw) in declaration.writes.iter().zip(&output.columns) {
            let ty = write.type_.parse()?;
            let column = (write.name.clone(), ty, decode(ty, write.as_text, raw, sources.len())?);
            match place(&write.name) {
                Some(place) => columns[place] = column,
                None => columns.push(column),
            }
        }
        columns.retain(|(name, ..)| !declaration.drops.contains(name));
        let passed =
            (0..sources.len()).filter(|&row| output.rejected.iter().all(|rejection| rejection.row != sources[row]));
        Ok(Outcome {
            rows: passed.map(|row| columns.iter().map(|(.., values)| values[row].clone()).collect()).collect(),
            rejected: output.rejected.into_iter().map(|rejection| (rejection.row as usize, rejection.reason)).collect(),
            columns: columns.into_iter().map(|(name, ty, _)| (name, ty.to_string())).collect(),
        })
    }
}

/// The one text form of a value, or an error where rowferry would give one.
fn respell(ty: Type, value: &str) -> Result<String> {
    let mut scratch = Vec::new();
    let cell = text::parse(ty, value, &mut scratch).filter(|&cell| text::misfit(ty, cell).is_none());
    cell.and_then(|cell| text::to_string(ty, cell))
        .ok_or_else(|| format!("`{value}` is not a value of type {ty}").into())
}

fn encode(ty: Type, values: &[Option<String>]) -> api::Column {
    let mut builder = Builder::new(ty.layout(), None, values.len(), 0);
    for value in values {
        let mut scratch = Vec::new();
        builder.set(value.as_ref().and_then(|value| text::parse(ty, value, &mut scratch)).unwrap_or(Cell::Null));
        builder.end_row();
    }
    builder.raw
}

fn decode(ty: Type, as_text: bool, raw: &api::Column, rows: usize) -> Result<Vec<Option<String>>> {
    let layout = if as_text { Layout::Text } else { ty.layout() };
    let data = if layout == Layout::Text { str::from_utf8(&raw.data)? } else { "" };
    (0..rows)
        .map(|row| text::to_string(ty, cell(raw, layout, data, row)).map(|value| respell(ty, &value)).transpose())
        .collect()
}
