//! SQLite's five storage classes to and from columns. No I/O.

use rowferry_value::calendar::Civil;
use rowferry_value::{decimal, text};
use rusqlite::types::ValueRef;

use super::types::{self, Affinity};
use crate::batch::ValuesBuilder;
use crate::schema::{Cell, Layout, Type};

/// The first byte of a [`Type::Any`] value.
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

pub fn exact_float(value: i64) -> Option<f64> {
    (value.unsigned_abs() <= 1 << 53).then_some(value as f64)
}

/// A number as a decimal of this scale, if it prints as one. Up to 15 digits, dividing is exact.
pub fn scaled(value: ValueRef<'_>, scale: u16) -> Option<i128> {
    let unit = 10i64.checked_pow(scale.into())?;
    match value {
        ValueRef::Integer(value) => Some(i128::from(value) * i128::from(unit)),
        ValueRef::Real(value) => {
            let scaled = (value * unit as f64).round();
            (scaled.abs() < 1e15 && scaled / unit as f64 == value).then_some(scaled as i128)
        }
        _ => None,
    }
}

#[inline(always)]
pub fn moment(ty: Type, spelled: &[u8]) -> Option<i64> {
    if let (Type::Date, Some(date)) = (ty, Civil::from_ascii(spelled)) {
        return date.to_days_or_odd();
    }
    match text::parse(ty, str::from_utf8(spelled).ok()?, &mut Vec::new())? {
        Cell::Int(value) => Some(value),
        _ => None,
    }
}

#[inline]
pub fn push_value(ty: Type, value: ValueRef<'_>, values: &mut ValuesBuilder) -> Option<()> {
    let mut tagged = |tag: u8, bytes: &[u8]| values.push_with(|out| out.extend([tag].iter().chain(bytes)));
    match (value, ty, ty.layout()) {
        (ValueRef::Null, ..) => values.push_null(),
        (ValueRef::Integer(value), Type::Any, _) => tagged(INTEGER, &value.to_le_bytes()),
        (ValueRef::Real(value), Type::Any, _) => tagged(REAL, &value.to_le_bytes()),
        (ValueRef::Text(bytes), Type::Any, _) => tagged(TEXT, bytes),
        (ValueRef::Blob(bytes), Type::Any, _) => tagged(BLOB, bytes),
        (ValueRef::Integer(value), Type::Int { .. }, _) | (ValueRef::Integer(value @ 0..=1), Type::Bool, _) => {
            values.push_int(value)
        }
        (ValueRef::Integer(value), _, Layout::Float) => values.push_float(exact_float(value)?),
        (ValueRef::Real(value), _, Layout::Float) => values.push_float(value),
        (_, _, Layout::Decimal) => values.push_decimal(scaled(value, ty.scale())?),
        (ValueRef::Integer(value), _, Layout::Text | Layout::Bytes) => {
            values.push_with(|out| text::write(Type::INT64, Cell::Int(value), out))
        }
        (ValueRef::Real(value), _, Layout::Text | Layout::Bytes) => {
            values.push_with(|out| text::write(Type::Float64, Cell::Float(value), out))
        }
        (ValueRef::Text(bytes), _, Layout::Text | Layout::Bytes) | (ValueRef::Blob(bytes), _, Layout::Bytes) => {
            values.push_bytes(bytes)
        }
        (ValueRef::Text(bytes), Type::Date | Type::DateTime { .. } | Type::Instant { .. }, _) => {
            values.push_int(moment(ty, bytes)?)
        }
        _ => return None,
    }
    Some(())
}

/// What to bind, so that a column of this affinity keeps the value.
#[inline]
pub fn storable<'a>(
    ty: Type,
    affinity: Affinity,
    cell: Cell<'a>,
    scratch: &'a mut Vec<u8>,
) -> Result<ValueRef<'a>, &'static str> {
    if let Some(fault) = types::refuses(ty, cell) {
        return Err(fault);
    }
    let as_number = affinity != Affinity::Text;
    let value = match (ty, cell) {
        (_, Cell::Null) => ValueRef::Null,
        (Type::Any, Cell::Bytes(tagged)) => untagged(tagged).ok_or("is not a SQLite value")?,
        (Type::Bool | Type::Int { .. }, Cell::Int(value)) => ValueRef::Integer(value),
        (_, Cell::Float(value)) if as_number => ValueRef::Real(value),
        (_, Cell::Decimal(value)) if as_number && ty.scale() == 0 && i64::try_from(value).is_ok() => {
            ValueRef::Integer(value as i64)
        }
        (_, Cell::Decimal(value)) if as_number && value.unsigned_abs() < 10u128.pow(15) && ty.scale() <= 18 => {
            ValueRef::Real(value as i64 as f64 / 10i64.pow(ty.scale().into()) as f64)
        }
        (_, Cell::Text(value)) => ValueRef::Text(value.as_bytes()),
        (_, Cell::Bytes(value)) if ty != Type::Uuid => ValueRef::Blob(value),
        _ => {
            scratch.clear();
            text::write(ty, cell, scratch);
            ValueRef::Text(scratch)
        }
    };
    match (value, affinity) {
        (ValueRef::Integer(value), Affinity::Real) if exact_float(value).is_none() => {
            Err("has too many digits for a REAL column")
        }
        (ValueRef::Text(bytes), Affinity::Numeric | Affinity::Real) if !keeps_its_spelling(bytes, ty) => {
            Err("would be changed by the column's numeric affinity")
        }
        _ => Ok(value),
    }
}

fn untagged(tagged: &[u8]) -> Option<ValueRef<'_>> {
    Some(match tagged.split_first()? {
        (&INTEGER, bytes) => ValueRef::Integer(i64::from_le_bytes(bytes.try_into().ok()?)),
        (&REAL, bytes) => ValueRef::Real(f64::from_le_bytes(bytes.try_into().ok()?)),
        (&TEXT, bytes) => ValueRef::Text(bytes),
        (_, bytes) => ValueRef::Blob(bytes),
    })
}

/// Numeric affinity turns text that looks like a number into one: `007` into 7.
#[inline]
fn keeps_its_spelling(bytes: &[u8], ty: Type) -> bool {
    if ty.layout() == Layout::Int {
        return true;
    }
    let Some(number) =
        str::from_utf8(bytes).ok().map(str::trim).filter(|text| text.contains(|c: char| c.is_ascii_digit()))
    else {
        return true;
    };
    let Ok(parsed) = number.parse::<f64>() else { return true };
    let printed = number.parse::<i64>().map_or_else(|_| parsed.to_string(), |whole| whole.to_string());
    let same_value = || {
        decimal::Digits::parse(number).zip(decimal::Digits::parse(&printed)).is_some_and(|(a, b)| a.compare(b).is_eq())
    };
    printed.as_bytes() == bytes || ty.is_number() && same_value()
}

/// A value's text for people to read, also where its column has no fixed type.
pub fn shown(ty: Type, cell: Cell<'_>) -> Option<String> {
    let (Type::Any, Cell::Bytes(tagged)) = (ty, cell) else { return text::to_string(ty, cell) };
    match untagged(tagged)? {
        ValueRef::Null => None,
        ValueRef::Integer(value) => Some(value.to_string()),
        ValueRef::Real(value) => text::to_string(Type::Float64, Cell::Float(value)),
        ValueRef::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        ValueRef::Blob(bytes) => text::to_string(Type::Bytes { limit: None }, Cell::Bytes(bytes)),
    }
}
