//! A logged value's bytes into its column. No I/O.
//!
//! The default row metadata has neither names, signs nor labels, so those come from the catalog.

use rowferry_value::calendar::{Civil, DAY, SECOND, clock};
use rowferry_value::decimal::{self, Digits};

use super::input::{Input, big_endian, little_endian};
use super::jsonb;
use super::rows::{Stored, digit_bytes};
use crate::batch::ValuesBuilder;
use crate::connector::sql::native::NativeType;
use crate::schema::{Column, Layout, Type};

/// What the catalog adds to the log about one column.
#[derive(Clone, Debug)]
pub struct Reading {
    labels: Vec<String>,
    /// The log drops the zeros at the end of a BINARY.
    padded_to: usize,
    /// For what only the server can turn into text: the SQL around a value's hex digits.
    pub conversion: Option<(String, &'static str)>,
    /// Whether a value of ASCII bytes needs no conversion.
    pub extends_ascii: bool,
}

impl Reading {
    pub fn of(column: &Column) -> Self {
        let native = NativeType::parse(&column.native).unwrap_or_default();
        let charset =
            column.collation.as_deref().and_then(|collation| collation.split('_').next()).unwrap_or("utf8mb4");
        let (conversion, padded_to) = match (native.first_word(), column.ty) {
            ("inet4", _) => (Some(("CAST(X'".to_owned(), "' AS inet4)")), 4),
            ("inet6", _) => (Some(("CAST(X'".to_owned(), "' AS inet6)")), 16),
            (_, Type::Uuid) => (None, 16),
            (_, Type::Binary { length }) => (None, length as usize),
            _ if charset.starts_with("utf8") || !native.labels.is_empty() => (None, 0),
            _ => (Some((format!("CONVERT(_{charset} X'"), "' USING utf8mb4)")), 0),
        };
        let extends_ascii = padded_to == 0 && !["ucs2", "utf16", "utf16le", "utf32", "swe7"].contains(&charset);
        Self { labels: native.labels, padded_to, conversion, extends_ascii }
    }

    /// Whether the catalog gave this column's labels garbled, so that its values must be read from the table.
    pub fn is_unreadable(&self, stored: Stored, bytes: &[u8]) -> bool {
        matches!(stored, Stored::Enum(_) | Stored::Set(_))
            && self.chosen(stored, bytes).any(|label| label.contains('?'))
    }

    fn chosen(&self, stored: Stored, bytes: &[u8]) -> impl Iterator<Item = &String> {
        let number = little_endian(bytes);
        let is_chosen = move |place: usize| {
            if matches!(stored, Stored::Enum(_)) {
                number == place as u64 + 1
            } else {
                place < 64 && number >> place & 1 == 1
            }
        };
        self.labels.iter().enumerate().filter(move |(place, _)| is_chosen(*place)).map(|(_, label)| label)
    }

    /// Pushes nothing, and gives `None`, for bytes that are no value of the type.
    #[inline]
    pub fn push(&self, stored: Stored, ty: Type, bytes: &[u8], values: &mut ValuesBuilder) -> Option<()> {
        let mut whole = |number: i128| {
            if ty.layout() == Layout::Decimal { values.push_decimal(number) } else { values.push_int(number as i64) }
        };
        match stored {
            Stored::Int(_) if matches!(ty, Type::Int { unsigned: true, .. }) => whole(little_endian(bytes).into()),
            Stored::Int(width) => whole(((little_endian(bytes) << (64 - 8 * width)) as i64 >> (64 - 8 * width)).into()),
            Stored::Bits(_) => whole(big_endian(bytes).into()),
            Stored::Year => whole(if bytes[0] == 0 { 0 } else { 1900 + i128::from(bytes[0]) }),
            Stored::Float(4) => values.push_float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            Stored::Float(_) => values.push_float(f64::from_le_bytes(bytes.try_into().ok()?)),
            Stored::Date => {
                let packed = little_endian(bytes);
                values.push_int(
                    Civil { year: (packed >> 9) as i32, month: (packed >> 5 & 15) as u8, day: (packed & 31) as u8 }
                        .to_days_or_odd()?,
                );
            }
            Stored::Time(_) => values.push_int(duration(packed(bytes, 3))),
            Stored::DateTime(_) => values.push_int(moment(packed(bytes, 5))?),
            Stored::Timestamp(_) => values.push_int(match (big_endian(&bytes[..4]) as i64, micros(&bytes[4..])) {
                (0, 0) => moment(0)?,
                (seconds, micros) => seconds * SECOND + micros,
            }),
            Stored::Decimal { precision, scale } => {
                let mut text = Vec::with_capacity(precision + 3);
                write_decimal(bytes, precision, scale, &mut text)?;
                if ty.layout() == Layout::Decimal {
                    values.push_decimal(decimal::parse(&text, ty.scale())?)
                } else {
                    values.push_bytes(&text)
                }
            }
            Stored::Enum(_) | Stored::Set(_) => values.push_with(|out| {
                let start = out.len();
                for label in self.chosen(stored, bytes) {
                    out.extend_from_slice(if out.len() > start { b"," } else { b"" });
                    out.extend_from_slice(label.as_bytes());
                }
            }),
            Stored::Json(_) => values.push_bytes(&jsonb::to_text(bytes)?),
            Stored::Bytes(_) => values.push_with(|out| {
                out.extend_from_slice(bytes);
                out.resize(out.len() + self.padded_to.saturating_sub(bytes.len()), 0);
            }),
        }
        Some(())
    }
}

/// Whether the log stores a column as one of this type would be.
pub fn agrees(stored: Stored, ty: Type) -> bool {
    match (stored, ty) {
        (Stored::Int(width), Type::Int { bits, .. }) => width * 8 == usize::from(bits),
        (Stored::Decimal { precision, scale }, Type::Decimal { precision: p, scale: s }) => {
            (precision, scale) == (p.into(), s.into())
        }
        (Stored::Year, Type::Int { .. }) | (Stored::Bits(..=8), Type::Bool | Type::Bits { .. }) => true,
        (Stored::Float(4), Type::Float32) | (Stored::Float(8), Type::Float64) | (Stored::Date, Type::Date) => true,
        (Stored::Time(_), Type::Duration { .. }) | (Stored::DateTime(_), Type::DateTime { .. }) => true,
        (Stored::Timestamp(_), Type::Instant { .. }) | (Stored::Json(_), Type::Jsonb) => true,
        (Stored::Enum(_) | Stored::Set(_), _) => ty.is_text(),
        (Stored::Bytes(_), _) => ty.is_text() || ty.is_bytes() || matches!(ty, Type::Json | Type::Uuid),
        _ => false,
    }
}

/// Microseconds from a fraction of zero to three bytes, each of which holds two digits.
fn micros(fraction: &[u8]) -> i64 {
    big_endian(fraction) as i64 * [0, 10_000, 100, 1][fraction.len()]
}

/// MySQL's packed time: its fields, then 24 bits of microseconds, negated as a whole. On disk it is
/// offset by half its range, so that bytes sort as times do.
fn packed(bytes: &[u8], field_bytes: usize) -> i64 {
    let signed = i128::from(big_endian(bytes)) - (1 << (8 * bytes.len() - 1));
    let (size, fraction_bytes) = (signed.unsigned_abs() as u64, bytes.len() - field_bytes);
    let unsigned = ((size >> (8 * fraction_bytes)) << 24) as i64 + micros(&size.to_be_bytes()[8 - fraction_bytes..]);
    if signed < 0 { unsigned.wrapping_neg() } else { unsigned }
}

pub fn duration(packed: i64) -> i64 {
    let (fields, micros) = ((packed.unsigned_abs() >> 24) as i64, (packed.unsigned_abs() & 0xFF_FFFF) as i64);
    clock(fields >> 12 & 1023, fields >> 6 & 63, fields & 63, micros) * packed.signum()
}

pub fn moment(packed: i64) -> Option<i64> {
    let (months, day) = (packed >> 46, packed >> 41 & 31);
    let days = Civil { year: (months / 13) as i32, month: (months % 13) as u8, day: day as u8 }.to_days_or_odd()?;
    Some(days * DAY + duration(packed & ((1 << 41) - 1)))
}

/// Digits in big-endian groups of nine, the odd ones outermost. The first bit is set for a positive
/// number, and a negative one has every bit inverted.
pub fn write_decimal(bytes: &[u8], precision: usize, scale: usize, out: &mut Vec<u8>) -> Option<()> {
    let (negative, whole) = (bytes.first()? & 0x80 == 0, precision.checked_sub(scale)?);
    let plain: Vec<_> = bytes
        .iter()
        .enumerate()
        .map(|(place, byte)| byte ^ if place == 0 { 0x80 } else { 0 } ^ if negative { 0xFF } else { 0 })
        .collect();
    let (mut input, mut text) = (Input(&plain), Vec::with_capacity(precision + 3));
    let mut group = |digits: usize, text: &mut Vec<u8>| {
        let number = big_endian(input.take(digit_bytes(digits))?);
        text.extend((0..digits as u32).rev().map(|place| b'0' + (number / 10u64.pow(place) % 10) as u8));
        Some(())
    };
    text.extend_from_slice(if negative { b"-0" } else { b"0" });
    [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9)).try_for_each(|digits| group(digits, &mut text))?;
    text.push(b'.');
    std::iter::repeat_n(9, scale / 9).chain([scale % 9]).try_for_each(|digits| group(digits, &mut text))?;
    Digits::parse(str::from_utf8(&text).ok()?)?.write(scale, out);
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::rows::{self, Field, Rows};
    use super::*;

    const NATIVES: &[&str] = &[
        "int",
        "bigint unsigned",
        "year",
        "bit(9)",
        "double",
        "date",
        "time(2)",
        "datetime(6)",
        "timestamp(3)",
        "decimal(20,5)",
        "enum('a')",
        "json",
        "binary(3)",
    ];

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn any_row_event_gives_one_value_a_row_or_none(
            code in prop::sample::select(vec![3u8, 8, 13, 16, 5, 10, 19, 18, 17, 246, 254, 245]),
            details in prop::sample::select(vec![[2u8, 0], [6, 0], [8, 0], [20, 5], [247, 1], [1, 1], [254, 3]]),
            body in vec(any::<u8>(), 0..40),
        ) {
            let map = [&[0; 8][..], b"\x01d\0\x01t\0\x01", &[code, 2], &details].concat();
            let event = [&[0; 8][..], &[1, 1, 0], &body].concat();
            let stored = rows::table_map(&map).unwrap().columns.unwrap_or_default();
            let first = Rows::new(23, &event, &stored).and_then(|mut rows| rows.advance().filter(|&more| more).map(|_| rows.new[0]));
            for native in NATIVES {
                let column = Column::new("c", crate::connector::mysql::types::described(native, false), *native);
                if let Some(Field::Value(bytes)) = first && agrees(stored[0], column.ty) {
                    let mut values = ValuesBuilder::new(column.ty.layout());
                    let pushed = Reading::of(&column).push(stored[0], column.ty, bytes, &mut values);
                    prop_assert_eq!(values.finish(&mut |_| {}).array().len(), usize::from(pushed.is_some()));
                }
            }
        }
    }
}
