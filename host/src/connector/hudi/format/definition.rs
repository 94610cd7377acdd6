//! A table's columns, key and partitions, and their Avro schema.

use serde_json::{Value, json};

use super::{names, types};
use crate::error::{Error, Result};
use crate::schema::{Column, Table, Type};

/// Hudi's own columns, in the order of a file. rowferry keeps the first three with each row; the others follow
/// from the file that it is in.
pub const META_COLUMNS: [&str; 5] = [
    "_hoodie_commit_time",
    "_hoodie_commit_seqno",
    "_hoodie_record_key",
    "_hoodie_partition_path",
    "_hoodie_file_name",
];
pub const KEPT_META: usize = 3;

pub struct Definition {
    pub table: Table,
    /// The columns of a stored row: the table's, then its commit time, sequence number and record key.
    pub row: Vec<Column>,
    pub key: Vec<usize>,
    pub partition: Vec<usize>,
}

pub fn meta_column(name: &str) -> Column {
    Column::new(name, Type::TEXT, "string")
}

impl Definition {
    pub fn new(table: Table) -> Result<Self> {
        let row = table
            .columns
            .iter()
            .cloned()
            .chain(META_COLUMNS[..KEPT_META].iter().map(|name| meta_column(name)))
            .collect();
        let mut definition = Self { table, row, key: Vec::new(), partition: Vec::new() };
        definition.key = definition.places(&definition.table.primary_key)?;
        definition.partition = definition.places(&definition.table.partition_by)?;
        Ok(definition)
    }

    /// Its folder, in the database's.
    pub fn name(&self) -> &str {
        &self.table.name.name
    }

    pub fn place(&self, name: &str) -> Result<usize> {
        let place = crate::schema::place(&self.table.columns, name);
        place.ok_or_else(|| Error::failed(format!("the Hudi table has no column {name}")))
    }

    pub fn places(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.place(name)).collect()
    }

    pub fn columns(&self, places: &[usize]) -> Vec<Column> {
        places.iter().map(|&place| self.row[place].clone()).collect()
    }

    pub fn record_key(&self) -> usize {
        self.row.len() - 1
    }

    pub fn avro(&self, with_meta: bool) -> String {
        let name = names::for_avro(self.name());
        let field = |column: &Column| {
            let ty = types::to_avro(column.ty, &format!("hoodie.{name}.{name}_record.{}", column.name));
            let mut field = match column.nullable {
                true => json!({"name": column.name, "type": ["null", ty], "default": null}),
                false => json!({"name": column.name, "type": ty}),
            };
            column.comment.iter().for_each(|comment| field["doc"] = json!(comment));
            field
        };
        let meta = META_COLUMNS.iter().filter(|_| with_meta).map(|name| field(&meta_column(name)));
        let fields: Vec<_> = meta.chain(self.table.columns.iter().map(field)).collect();
        json!({"type": "record", "name": format!("{name}_record"), "namespace": format!("hoodie.{name}"), "fields": fields}).to_string()
    }
}

/// The columns of an Avro schema, and the names of those whose type rowferry cannot read.
pub fn columns_of(avro: &str) -> Result<(Vec<Column>, Vec<String>)> {
    let schema: Value =
        serde_json::from_str(avro).map_err(|error| Error::failed(format!("the table's schema is damaged: {error}")))?;
    let (mut columns, mut unreadable) = (Vec::new(), Vec::new());
    for field in schema["fields"].as_array().into_iter().flatten() {
        let Some(name) = field["name"].as_str().filter(|name| !META_COLUMNS.contains(name)) else { continue };
        let all = field["type"].as_array().map_or(std::slice::from_ref(&field["type"]), Vec::as_slice);
        let kinds: Vec<_> = all.iter().filter(|kind| **kind != "null").collect();
        let ty = if let [kind] = kinds[..] { types::from_avro(kind) } else { None };
        unreadable.extend(ty.is_none().then(|| name.to_owned()));
        let column = Column::new(name, ty.unwrap_or(Type::TEXT), ty.map_or_else(|| "(nested)".into(), types::name));
        let comment = field["doc"].as_str().filter(|doc| !doc.is_empty()).map(str::to_owned);
        columns.push(Column { nullable: kinds.len() < all.len(), comment, ..column });
    }
    Ok((columns, unreadable))
}
