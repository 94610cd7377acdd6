//! Typing columns from what they store, since SQLite lets any column hold anything.

use rowferry_value::{calendar, text};
use rusqlite::types::ValueRef;

use super::Sqlite;
use super::session::{SqliteSession, failure};
use super::values::{exact_float, moment, scaled};
use crate::connector::Role;
use crate::connector::sql::{Dialect, join};
use crate::error::Result;
use crate::parallel::{CORES, in_parallel};
use crate::schema::{Cell, Table, Type};

const ROWS_PER_PART: i128 = 50_000;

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

/// What some rows were seen to hold.
struct Survey {
    columns: Vec<Seen>,
    rows: u64,
    bytes: u64,
}

/// Conditions that share a large table's rows out between the cores.
fn parts(sqlite: &Sqlite, table: &Table) -> Result<Vec<String>> {
    let (session, from) = (SqliteSession::open(&sqlite.path, Role::Source)?, sqlite.table(&table.name));
    let ends = format!("SELECT (SELECT min(_rowid_) FROM {from}), (SELECT max(_rowid_) FROM {from})");
    let is_hidden = table.columns.iter().any(|column| column.name.eq_ignore_ascii_case("_rowid_"));
    // A view and a table WITHOUT ROWID give an error, and are one part.
    let (least, most): (i64, i64) = session.connection().query_row(&ends, [], |row| row.try_into()).unwrap_or_default();
    let span = if is_hidden { 0 } else { i128::from(most) - i128::from(least) };
    let count = (span / ROWS_PER_PART).clamp(1, *CORES as i128 * 4);
    let cut = |part: i128| i128::from(least) + span * part / count;
    let condition = |part: i128| {
        let from = (part > 0).then(|| format!(" AND _rowid_ >= {}", cut(part)));
        let until = (part + 1 < count).then(|| format!(" AND _rowid_ < {}", cut(part + 1)));
        format!("1{}{}", from.unwrap_or_default(), until.unwrap_or_default())
    };
    Ok((0..count).map(condition).collect())
}

fn survey(sqlite: &Sqlite, table: &Table, condition: &str) -> Result<Survey> {
    let mut survey = Survey { columns: vec![Seen::default(); table.columns.len()], rows: 0, bytes: 0 };
    let (session, names) =
        (SqliteSession::open(&sqlite.path, Role::Source)?, join(&table.columns, |column| sqlite.quote(&column.name)));
    let connection = session.connection();
    let select = format!("SELECT {names} FROM {} WHERE {condition}", sqlite.table(&table.name));
    let mut statement = connection.prepare(&select).map_err(failure)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(failure)? {
        survey.rows += 1;
        for (place, (column, seen)) in table.columns.iter().zip(&mut survey.columns).enumerate() {
            let value = row.get_ref(place).map_err(failure)?;
            survey.bytes += 8 + value.as_bytes().map_or(0, |bytes| bytes.len() as u64);
            seen.add(column.ty, value);
        }
    }
    Ok(survey)
}

pub fn examine(sqlite: &Sqlite, table: &mut Table) -> Result<()> {
    let surveys = in_parallel(&parts(sqlite, table)?, |condition| survey(sqlite, table, condition))?;
    table.estimated_rows = surveys.iter().map(|survey| survey.rows).sum();
    table.estimated_bytes = surveys.iter().map(|survey| survey.bytes).sum();
    for (place, column) in table.columns.iter_mut().enumerate() {
        let seen = surveys.iter().map(|survey| survey.columns[place]).fold(Seen::default(), Seen::union);
        (column.ty, column.own_form) = seen.types(column.ty);
        // Unlike in other databases, a primary key may hold NULL.
        column.nullable &= seen.nulls || !table.primary_key.contains(&column.name);
    }
    Ok(())
}

impl Seen {
    fn union(self, other: Self) -> Self {
        Self {
            nulls: self.nulls || other.nulls,
            integers: self.integers || other.integers,
            huge_integers: self.huge_integers || other.huge_integers,
            reals: self.reals || other.reals,
            texts: self.texts || other.texts,
            bytes: self.bytes || other.bytes,
            surprises: self.surprises || other.surprises,
        }
    }

    #[inline(always)]
    fn add(&mut self, declared: Type, value: ValueRef<'_>) {
        match value {
            ValueRef::Null => return self.nulls = true,
            ValueRef::Integer(value) => {
                (self.integers, self.huge_integers) = (true, self.huge_integers || exact_float(value).is_none())
            }
            ValueRef::Real(_) => self.reals = true,
            ValueRef::Text(bytes) if bytes.is_ascii() || str::from_utf8(bytes).is_ok() => self.texts = true,
            ValueRef::Text(_) | ValueRef::Blob(_) => (self.bytes, self.surprises) = (true, true),
        }
        self.surprises = self.surprises || !is_of(declared, value);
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

/// Text is known to be UTF-8.
#[inline(always)]
fn is_of(ty: Type, value: ValueRef<'_>) -> bool {
    let cell = match (ty, value) {
        (Type::Bool | Type::Int { .. }, ValueRef::Integer(value)) => Some(Cell::Int(value)),
        (Type::Decimal { scale, .. }, _) => scaled(value, scale).map(Cell::Decimal),
        (Type::Text { limit }, ValueRef::Text(bytes)) if limit.is_none_or(|limit| bytes.len() <= limit as usize) => {
            return true;
        }
        (Type::Text { .. }, ValueRef::Text(bytes)) => str::from_utf8(bytes).ok().map(Cell::Text),
        (Type::Date | Type::DateTime { .. }, ValueRef::Text(bytes)) => plain_moment(ty, bytes).map(Cell::Int),
        _ => None,
    };
    cell.is_some_and(|cell| text::misfit(ty, cell).is_none())
}

/// A real date or time without a zone, which reading it as one would drop.
#[inline(always)]
fn plain_moment(ty: Type, spelled: &[u8]) -> Option<i64> {
    let value = moment(ty, spelled)?;
    let days = if ty == Type::Date { value } else { value.div_euclid(calendar::DAY) };
    let is_plain = spelled.get(4) == Some(&b'-') && !spelled.get(10..)?.iter().any(|byte| b"+-ZB".contains(byte));
    (is_plain && !calendar::is_odd(days)).then_some(value)
}
