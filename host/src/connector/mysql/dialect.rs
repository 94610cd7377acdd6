//! How MySQL spells names, values and statements.

use super::{MySql, encode, quote};
use crate::connector::Role;
use crate::connector::sql::{Dialect, join, join_with};
use crate::schema::{Cell, Column, Layout, TableKind, TableName, Type};

impl Dialect for MySql {
    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn string(&self, text: &str) -> String {
        self.literal(Type::TEXT, Cell::Text(text))
    }

    fn literal(&self, ty: Type, cell: Cell<'_>) -> String {
        let mut sql = Vec::new();
        encode::write_literal(ty, cell, &mut sql);
        String::from_utf8_lossy_owned(sql)
    }

    fn selected(&self, column: &Column) -> String {
        let name = quote(&column.name);
        match column.ty {
            // As text, a FLOAT would come with six digits.
            Type::Float32 | Type::Float64 => format!("{name} * 1e0"),
            Type::Instant { .. } if !self.is_in_utc && column.native.starts_with("timestamp") => {
                format!(
                    "if(unix_timestamp({name}) = 0, {name}, timestampadd(MICROSECOND, unix_timestamp({name}) * 1000000, '1970-01-01 00:00:00'))"
                )
            }
            _ => name,
        }
    }

    fn compares_rows(&self) -> bool {
        false
    }

    fn differ(&self, pairs: &[(&Column, String, String)]) -> String {
        join_with(pairs, " OR ", |(column, old, new)| match column.ty.layout() {
            Layout::Text | Layout::Bytes => format!("NOT (CAST({old} AS BINARY) <=> CAST({new} AS BINARY))"),
            _ => format!("NOT ({old} <=> {new})"),
        })
    }

    fn update_from(&self, (table, _): (&str, &str), stage: &str, sets: &[(String, String)], condition: &str) -> String {
        format!(
            "UPDATE {table}, {stage} SET {} WHERE {condition}",
            join(sets, |(name, value)| format!("{table}.{name} = {value}"))
        )
    }

    fn delete_from(&self, table: &TableName, _: TableKind) -> String {
        format!("DELETE {0} FROM {0}", self.table(table))
    }

    fn fetch_lock(&self) -> &'static str {
        if self.role == Role::Source { self.share_lock() } else { "" }
    }

    fn share_lock(&self) -> &'static str {
        " LOCK IN SHARE MODE"
    }
}
