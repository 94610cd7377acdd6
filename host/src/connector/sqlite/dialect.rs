//! How SQLite spells names, values and statements.

use rowferry_value::text;

use super::{Sqlite, types};
use crate::connector::sql::{Dialect, join_with};
use crate::schema::{Cell, Column, Type};

impl Dialect for Sqlite {
    fn string(&self, text: &str) -> String {
        let quoted = format!("'{}'", text.replace('\'', "''"));
        // SQL text ends at a NUL.
        if text.contains('\0') { format!("({})", quoted.replace('\0', "' || char(0) || '")) } else { quoted }
    }

    fn literal(&self, ty: Type, cell: Cell<'_>) -> String {
        let spelled = text::to_string(if ty == Type::Bool { Type::INT64 } else { ty }, cell).unwrap_or_default();
        match cell {
            Cell::Bytes(_) if ty != Type::Uuid => format!("X'{}'", &spelled[2..]),
            _ if types::is_stored_as_number(ty) && spelled.ends_with(|c: char| c.is_ascii_digit()) => spelled,
            _ => self.string(&spelled),
        }
    }

    fn differ(&self, pairs: &[(&Column, String, String)]) -> String {
        join_with(pairs, " OR ", |(column, old, new)| match column.ty {
            Type::Any => format!("{old} IS NOT {new} COLLATE BINARY OR typeof({old}) <> typeof({new})"),
            _ => format!("{old} IS NOT {new} COLLATE BINARY"),
        })
    }

    fn on_conflict(&self) -> &'static str {
        "OR ABORT "
    }

    fn needs_join_hint(&self) -> bool {
        true
    }

    fn scratch_schema(&self) -> Option<&'static str> {
        Some("temp")
    }

    fn begin(&self) -> &'static str {
        "BEGIN IMMEDIATE"
    }

    /// A writer has the whole file to itself.
    fn share_lock(&self) -> &'static str {
        ""
    }

    fn update_lock(&self) -> &'static str {
        ""
    }
}
