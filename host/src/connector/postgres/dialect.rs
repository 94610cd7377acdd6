//! How PostgreSQL spells names, values and statements.

use super::{Postgres, encode, types};
use crate::connector::sql::{Dialect, join};
use crate::schema::{Cell, Column, TableKind, TableName, Type};

impl Dialect for Postgres {
    fn string(&self, text: &str) -> String {
        let doubled = text.replace('\'', "''");
        // An E string reads the same whatever standard_conforming_strings says.
        if text.contains('\\') { format!("E'{}'", doubled.replace('\\', "\\\\")) } else { format!("'{doubled}'") }
    }

    fn literal(&self, ty: Type, cell: Cell<'_>) -> String {
        let mut spelled = Vec::new();
        encode::write_text(ty, cell, &mut spelled);
        self.string(&String::from_utf8_lossy(&spelled))
    }

    fn selected(&self, column: &Column) -> String {
        let name = self.quote(&column.name);
        match column.ty {
            _ if types::portable(&column.native).is_some() => name,
            Type::Decimal { .. } if column.native == "money" => format!("{name}::numeric"),
            Type::Jsonb => format!("to_json({name})::text"),
            // Unlike a cast to text, format() gives the type's own output.
            _ => format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"),
        }
    }

    /// Tables that inherit from this one are tables of their own.
    fn own_rows(&self, table: &TableName, kind: TableKind) -> String {
        format!("{}{}", if kind == TableKind::Partitioned { "" } else { "ONLY " }, self.table(table))
    }

    fn scratch_schema(&self) -> Option<&'static str> {
        Some("pg_temp")
    }

    fn differ(&self, pairs: &[(&Column, String, String)]) -> String {
        // *<> compares stored images, so it needs no equality operator and tells 1.0 from 1.00.
        format!(
            "ROW({})::record *<> ROW({})::record",
            join(pairs, |pair| pair.1.clone()),
            join(pairs, |pair| pair.2.clone())
        )
    }

    fn insert_option(&self) -> &'static str {
        "OVERRIDING SYSTEM VALUE "
    }

    fn begin(&self) -> &'static str {
        "BEGIN ISOLATION LEVEL READ COMMITTED"
    }

    fn by_itself(&self, sql: String) -> String {
        format!("BEGIN; {sql}; COMMIT")
    }

    fn share_lock(&self) -> &'static str {
        " FOR SHARE"
    }
}
