//! Typing columns from what they store, since SQLite lets any column hold anything.

use rowferry_value::{calendar, text};
use rusqlite::types::ValueRef;

use super::Sqlite;
use super::session::{SqliteSession, failure};
use super::values::{exact_float, scaled};
use crate::connector::sql::{Dialect, join};
use crate::error::Result;
use crate::schema::{Cell, Table, Type};

/// What one column was seen to hold.
#[derive(Clone, Copy, Default)]
struct Seen {
    nulls: bool,
    integers: bool,
    huge_integers: bool,
    reals: bool,
    texts: bool,
    /// Blobs, and text that is not UTF-8.
    bytes: bool,
    /// Some value is not of the declared type.
    surprises: bool,
}

pub fn examine(sqlite: &Sqlite, session: &SqliteSession, table: &mut Table) -> Result<()> {
    let mut seen = vec![Seen::default(); table.columns.len()];
    let (mut row_count, mut size) = (0, 0);
    let connection = session.connection();
    let select = format!(
        "SELECT {} FROM {}",
        join(&table.columns, |column| sqlite.quote(&column.name)),
        sqlite.table(&table.name)
    );
    let mut statement = connection.prepare(&select).map_err(failure)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(failure)? {
        row_count += 1;
        for (place, (column, seen)) in table.columns.iter().zip(&mut seen).enumerate() {
            let value = row.get_ref(place).map_err(failure)?;
            size += 8 + value.as_bytes().map_or(0, |bytes| bytes.len() as u64);
            seen.add(column.ty, value);
        }
    }
    (table.estimated_rows, table.estimated_bytes) = (row_count, size);
    for (column, seen) in table.columns.iter_mut().zip(seen) {
        (column.ty, column.own_form) = seen.types(column.ty);
        // Unlike in other databases, a primary key may hold NULL.
        column.nullable &= seen.nulls || !table.primary_key.contains(&column.name);
    }
    Ok(())
}

impl Seen {
    fn add(&mut self, declared: Type, value: ValueRef<'_>) {
        let mut spelled = None;
        match value {
            ValueRef::Null => return self.nulls = true,
            ValueRef::Integer(value) => {
                (self.integers, self.huge_integers) = (true, self.huge_integers || exact_float(value).is_none())
            }
            ValueRef::Real(_) => self.reals = true,
            ValueRef::Text(bytes) => {
                spelled = str::from_utf8(bytes).ok();
                *if spelled.is_some() { &mut self.texts } else { &mut self.bytes } = true;
            }
            ValueRef::Blob(_) => self.bytes = true,
        }
        let cell = match (declared, value, spelled) {
            _ if self.surprises => return,
            (Type::Bool | Type::Int { .. }, ValueRef::Integer(value), _) => Some(Cell::Int(value)),
            (Type::Decimal { scale, .. }, ..) => scaled(value, scale).map(Cell::Decimal),
            (Type::Text { .. }, _, Some(spelled)) => Some(Cell::Text(spelled)),
            (Type::Date | Type::DateTime { .. }, _, Some(spelled)) => plain_moment(declared, spelled).map(Cell::Int),
            _ => None,
        };
        self.surprises = cell.is_none_or(|cell| text::misfit(declared, cell).is_some());
    }

    /// The portable type, and the form that keeps each value's storage class if that type does not.
    fn types(self, declared: Type) -> (Type, Option<Type>) {
        let ty = match self {
            Self { surprises: false, .. } => declared,
            Self { bytes: true, .. } => Type::BYTES,
            Self { texts: true, .. } | Self { reals: true, huge_integers: true, .. } => Type::TEXT,
            Self { reals: true, .. } => Type::Float64,
            _ if declared == Type::Float64 && !self.huge_integers => declared,
            _ => Type::INT64,
        };
        let mixed = [self.integers, self.reals, self.texts, self.bytes].iter().filter(|&&class| class).count() > 1;
        let own_form = match ty {
            Type::Date | Type::DateTime { .. } => Some(Type::TEXT),
            Type::Decimal { .. } | Type::Bytes { .. } => Some(Type::Any),
            _ => (mixed || ty == Type::Float64 && self.integers).then_some(Type::Any),
        };
        (ty, own_form)
    }
}

/// A real date or time without a zone, which reading it as one would drop.
fn plain_moment(ty: Type, spelled: &str) -> Option<i64> {
    let Cell::Int(value) = text::parse(ty, spelled, &mut Vec::new())? else { return None };
    let days = if ty == Type::Date { value } else { value.div_euclid(calendar::DAY) };
    let is_plain = spelled.as_bytes().get(4) == Some(&b'-') && !spelled.get(10..)?.contains(['+', '-', 'Z', 'B']);
    (is_plain && !calendar::is_odd(days)).then_some(value)
}
