//! Binary COPY rows into columns. No I/O.
//!
//! A row is a 16-bit field count, then each field as a 32-bit length (-1 for NULL) and its bytes, all
//! big-endian. The server sends one row a message, and puts the header in front of the first.

use rowferry_value::calendar::{INFINITY, NEG_INFINITY};
use rowferry_value::decimal;

use super::binary::{HEADER, NAN, NEGATIVE, NEGATIVE_INFINITY, POSITIVE_INFINITY};
use super::types::{EPOCH_DAYS, EPOCH_MICROS};
use crate::batch::{BatchBuilder, ValuesBuilder};
use crate::error::{Error, Result};
use crate::schema::{Layout, Type};

pub fn push_message(message: &[u8], rows: &mut BatchBuilder) -> Result<()> {
    let malformed = || Error::failed("the server sent a malformed COPY row");
    let (count, mut rest) = message.trim_prefix(HEADER).split_first_chunk().ok_or_else(malformed)?;
    if i16::from_be_bytes(*count) == -1 {
        return Ok(());
    }
    let mut whole = true;
    rows.push_row(|_, ty, values| match next_field(&mut rest) {
        Some(Some(field)) => push_field(ty, field, values),
        field => {
            whole &= field.is_some();
            values.push_null();
            Some(())
        }
    });
    if whole && rest.is_empty() { Ok(()) } else { Err(malformed()) }
}

#[inline]
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    match usize::try_from(i32::from_be_bytes(*length)) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

#[inline]
fn push_field(ty: Type, field: &[u8], values: &mut ValuesBuilder) -> Option<()> {
    let int = || match *field {
        [a] => Some(i64::from(a)),
        [a, b] => Some(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => field.try_into().ok().map(i64::from_be_bytes),
    };
    match ty {
        Type::Bool | Type::Int { .. } | Type::Time { .. } | Type::Duration { .. } => values.push_int(int()?),
        Type::Float32 => values.push_float(f32::from_be_bytes(field.try_into().ok()?).into()),
        Type::Float64 => values.push_float(f64::from_be_bytes(field.try_into().ok()?)),
        Type::Date => values.push_int(match i32::try_from(int()?).ok()? {
            i32::MAX => INFINITY,
            i32::MIN => NEG_INFINITY,
            days => i64::from(days) + EPOCH_DAYS,
        }),
        Type::DateTime { .. } | Type::Instant { .. } => values.push_int(match int()? {
            infinite @ (INFINITY | NEG_INFINITY) => infinite,
            micros => micros.checked_add(EPOCH_MICROS).filter(|&micros| micros != INFINITY)?,
        }),
        Type::Decimal { scale, .. } if ty.layout() == Layout::Decimal => {
            values.push_decimal(Numeric::read(field)?.scaled(scale)?)
        }
        Type::Decimal { .. } | Type::Numeric => {
            let numeric = Numeric::read(field)?;
            values.push_with(|out| numeric.write(out));
        }
        Type::Bits { width } => {
            let bytes = field.get(4..).filter(|bytes| bytes.len() == usize::from(width).div_ceil(8))?;
            let padded = bytes.iter().fold(0i128, |bits, &byte| bits << 8 | i128::from(byte));
            values.push_decimal(padded >> (bytes.len() * 8 - usize::from(width)));
        }
        Type::Char { .. } => values.push_bytes(unpadded(field)),
        // jsonb starts with its version, a byte that no JSON text starts with.
        Type::Jsonb => values.push_bytes(field.trim_prefix(&[1])),
        Type::Text { .. } | Type::Json | Type::Binary { .. } | Type::Bytes { .. } | Type::Uuid | Type::Any => {
            values.push_bytes(field)
        }
    }
    Some(())
}

pub fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// Digits in groups of four. The first group counts 10,000 to the power of `weight`.
struct Numeric<'a> {
    weight: i32,
    sign: u16,
    scale: usize,
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline]
    fn read(field: &'a [u8]) -> Option<Self> {
        let [_, weight, sign, scale, groups @ ..] = field.as_chunks::<2>().0 else { return None };
        let (sign, scale) = (u16::from_be_bytes(*sign), u16::from_be_bytes(*scale).into());
        Some(Self { weight: i16::from_be_bytes(*weight).into(), sign, scale, groups })
    }

    #[inline]
    fn scaled(&self, scale: u16) -> Option<i128> {
        if self.sign == NAN {
            return Some(decimal::NAN);
        }
        let (mut size, mut exponent) = (0u128, 4 * (self.weight + 1) + i32::from(scale));
        for group in self.groups {
            // The last group is padded with zeros past the scale.
            let kept = exponent.clamp(0, 4) as usize;
            let digits = u32::from(u16::from_be_bytes(*group)) / [10_000, 1000, 100, 10, 1][kept];
            size = size.checked_mul([1, 10, 100, 1000, 10_000][kept])?.checked_add(digits.into())?;
            exponent -= 4;
        }
        if size != 0 && exponent > 0 {
            size = size.checked_mul(10u128.checked_pow(exponent as u32)?)?;
        }
        let size = i128::try_from(size).ok()?;
        Some(if self.sign == NEGATIVE { -size } else { size })
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self.sign {
            NAN => return out.extend_from_slice(b"NaN"),
            POSITIVE_INFINITY => return out.extend_from_slice(b"Infinity"),
            NEGATIVE_INFINITY => return out.extend_from_slice(b"-Infinity"),
            NEGATIVE => out.push(b'-'),
            _ => {}
        }
        let digits = |power: i32| {
            let group = usize::try_from(self.weight - power).ok().and_then(|place| self.groups.get(place));
            let group = group.map_or(0, |group| u16::from_be_bytes(*group));
            [1000, 100, 10, 1].map(|unit| b'0' + (group / unit % 10) as u8)
        };
        let start = out.len();
        out.extend((0..=self.weight).rev().flat_map(digits).skip_while(|&digit| digit == b'0'));
        if out.len() == start {
            out.push(b'0');
        }
        if self.scale > 0 {
            out.push(b'.');
            out.extend((1..).flat_map(|power: i32| digits(-power)).take(self.scale));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rowferry_value::text;

    use super::*;
    use crate::batch::{Batch, BatchSize, cast_text};
    use crate::connector::postgres::encode::Encoder;
    use crate::connector::postgres::types::portable;
    use crate::schema::{Column, Table};

    fn builder(native: &str) -> (Table, BatchBuilder) {
        let table = Table { columns: vec![Column::new("c", portable(native).unwrap(), native)], ..Table::default() };
        let rows = BatchBuilder::new(&table.columns, BatchSize { rows: 9, bytes: 999 });
        (table, rows)
    }

    fn round_trip(native: &str, spelled: &str) -> Option<String> {
        let (table, mut rows) = builder(native);
        let ty = table.columns[0].ty;
        let mut wire = Vec::new();
        Encoder::new(&table).rows(&Batch::new(1, vec![cast_text(spelled, ty, ty)?])).unwrap().fill(&mut wire, 1);
        push_message(&wire, &mut rows).unwrap();
        text::to_string(ty, rows.take()?.columns[0].cell(0))
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn decimals_come_back(value in -(10i128.pow(38) - 1)..10i128.pow(38), shift in 0..127u32, zeros in 0..12u32, scale in 0..=38u16) {
            let value = (value >> shift) / 10i128.pow(zeros) * 10i128.pow(zeros);
            let spelled = text::to_string(Type::Decimal { precision: 38, scale }, crate::schema::Cell::Decimal(value)).unwrap();
            for native in [format!("numeric(38,{scale})"), format!("numeric(80,{scale})"), "numeric".into()] {
                prop_assert_eq!(round_trip(&native, &spelled), Some(spelled.clone()));
            }
        }

        #[test]
        fn bits_come_back(value in any::<u64>(), width in 1..=64u32) {
            let spelled = (value >> (64 - width)).to_string();
            prop_assert_eq!(round_trip(&format!("bit({width})"), &spelled), Some(spelled));
        }

        #[test]
        fn any_field_gives_one_row(
            field in prop::collection::vec(any::<u8>(), 0..20),
            native in prop::sample::select(vec!["numeric(9,2)", "numeric", "bit(9)", "date", "timestamp", "real", "text"]),
        ) {
            let (_, mut rows) = builder(native);
            push_message(&[&[0, 1, 0, 0, 0, field.len() as u8], &field[..]].concat(), &mut rows).unwrap();
            prop_assert_eq!(rows.take().unwrap().columns[0].array().len(), 1);
        }
    }
}
