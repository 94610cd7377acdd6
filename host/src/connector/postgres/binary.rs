//! A batch as binary COPY rows, whose form `decode` describes. No I/O.
//!
//! The rows are filled in one column at a time, so that no value has to be asked for its type.

use std::ops::Range;

use arrow_array::{ArrowPrimitiveType, BinaryArray, Decimal128Array, PrimitiveArray, StringArray};
use arrow_buffer::{Buffer, NullBuffer};
use rowferry_value::calendar::{self, INFINITY, NEG_INFINITY};
use rowferry_value::decimal::{self, Digits};

use super::types::{EPOCH_DAYS, EPOCH_MICROS};
use crate::batch::Values;
use crate::schema::Type;

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const NEGATIVE: u16 = 0x4000;
pub const NAN: u16 = 0xC000;
pub const POSITIVE_INFINITY: u16 = 0xD000;
pub const NEGATIVE_INFINITY: u16 = 0xF000;

/// So many narrow rows stay in the nearest cache while each column passes over them.
const BLOCK_ROWS: usize = 128;

/// The values of one column, as the server reads them.
pub struct Field {
    nulls: Option<NullBuffer>,
    form: Form,
}

enum Form {
    /// Values of this width, one after the other.
    Fixed(usize, Buffer),
    Varying(BinaryArray),
}

/// The first row whose value is out of range.
type OutOfRange = usize;

impl Field {
    pub fn of(ty: Type, values: &Values) -> Result<Self, OutOfRange> {
        let form = match (ty, values) {
            (Type::Bool, Values::Int(flags)) => fixed(flags, |flag| Some([flag as u8]))?,
            (Type::Int { bits: 16, .. }, Values::Int(numbers)) => fixed(numbers, |n| Some((n as i16).to_be_bytes()))?,
            (Type::Int { bits: 32, .. }, Values::Int(numbers)) => fixed(numbers, |n| Some((n as i32).to_be_bytes()))?,
            (Type::Date, Values::Int(days)) => fixed(days, |day| match day {
                INFINITY => Some(i32::MAX.to_be_bytes()),
                NEG_INFINITY => Some(i32::MIN.to_be_bytes()),
                _ => i32::try_from(day.checked_sub(EPOCH_DAYS)?).ok().map(i32::to_be_bytes),
            })?,
            (Type::DateTime { .. } | Type::Instant { .. }, Values::Int(moments)) => fixed(moments, |micros| {
                let epoch = if calendar::is_infinite(micros) { 0 } else { EPOCH_MICROS };
                micros.checked_sub(epoch).map(i64::to_be_bytes)
            })?,
            // An interval is microseconds, then days and months.
            (Type::Duration { .. }, Values::Int(spans)) => {
                fixed(spans, |micros| Some((i128::from(micros) << 64).to_be_bytes()))?
            }
            (_, Values::Int(numbers)) => fixed(numbers, |number| Some(number.to_be_bytes()))?,
            (Type::Float32, Values::Float(numbers)) => fixed(numbers, |number| Some((number as f32).to_be_bytes()))?,
            (_, Values::Float(numbers)) => fixed(numbers, |number| Some(number.to_be_bytes()))?,
            (Type::Bits { width }, Values::Decimal(numbers)) => {
                let size = 4 + usize::from(width).div_ceil(8);
                let counted = |&bits: &i128| (u128::from(width) << 96 | (bits as u128) << (96 - width)).to_be_bytes();
                Form::Fixed(
                    size,
                    numbers.values().iter().flat_map(|bits| counted(bits).into_iter().take(size)).collect(),
                )
            }
            (_, Values::Decimal(numbers)) => scaled(numbers, ty.scale()),
            (Type::Decimal { .. } | Type::Numeric, Values::Text(numbers)) => spelled(numbers)?,
            // jsonb starts with its version.
            (Type::Jsonb, Values::Text(texts)) => {
                Form::Varying(texts.iter().map(|json| Some(["\x01", json?].concat())).collect())
            }
            (_, Values::Text(texts)) => raw(texts.clone().into()),
            (_, Values::Bytes(bytes)) => raw(bytes.clone()),
        };
        Ok(Self { nulls: values.array().nulls().filter(|nulls| nulls.null_count() > 0).cloned(), form })
    }

    /// Calls `visit` with the cursor and the value of each row from the `first` on.
    #[inline(always)]
    fn each(&self, first: usize, cursors: &mut [usize], mut visit: impl FnMut(&mut usize, Option<&[u8]>)) {
        macro_rules! over {
            ($values:expr) => {{
                let rows = cursors.iter_mut().zip($values);
                match &self.nulls {
                    None => rows.for_each(|(cursor, value)| visit(cursor, Some(value))),
                    Some(nulls) => {
                        for ((cursor, value), row) in rows.zip(first..) {
                            visit(cursor, nulls.is_valid(row).then_some(value));
                        }
                    }
                }
            }};
        }
        // A copy whose length is known here is a single instruction.
        macro_rules! by_width {
            ($width:expr, $bytes:expr, $($known:literal)*) => {
                match $width {
                    $($known => over!($bytes.as_chunks::<$known>().0),)*
                    other => over!($bytes.chunks_exact(other)),
                }
            };
        }
        match &self.form {
            Form::Fixed(width, bytes) => by_width!(*width, bytes[first * width..], 1 2 4 8 10 12 14 16),
            Form::Varying(array) => {
                let (ends, bytes) = (array.value_offsets()[first..].windows(2), array.value_data());
                over!(ends.map(|ends| &bytes[ends[0] as usize..ends[1] as usize]));
            }
        }
    }
}

/// Takes at most [`BLOCK_ROWS`] from the start of a range, and no more once `out` has `enough` bytes.
pub fn write_block(fields: &[Field], rows: &mut Range<usize>, enough: usize, out: &mut Vec<u8>) {
    // Each row's cursor first measures it, and then runs from its start in `out`.
    let mut cursors = [2 + 4 * fields.len(); BLOCK_ROWS];
    let cursors = &mut cursors[..rows.len().min(BLOCK_ROWS)];
    for field in fields {
        field.each(rows.start, cursors, |cursor, value| *cursor += value.map_or(0, <[u8]>::len));
    }
    let (mut end, mut taken) = (out.len(), 0);
    while taken < cursors.len() && (taken == 0 || end < enough) {
        end += std::mem::replace(&mut cursors[taken], end);
        taken += 1;
    }
    out.resize(end, 0);

    let (cursors, out) = (&mut cursors[..taken], &mut out[..]);
    cursors.iter_mut().for_each(|cursor| put(out, cursor, &(fields.len() as u16).to_be_bytes()));
    for field in fields {
        field.each(
            rows.start,
            cursors,
            #[inline(always)]
            |cursor, value| {
                put(out, cursor, &value.map_or(-1, |value| value.len() as i32).to_be_bytes());
                value.into_iter().for_each(|value| put(out, cursor, value));
            },
        );
    }
    rows.start += taken;
}

#[inline(always)]
fn put(out: &mut [u8], cursor: &mut usize, bytes: &[u8]) {
    out[*cursor..][..bytes.len()].copy_from_slice(bytes);
    *cursor += bytes.len();
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    array: &PrimitiveArray<T>,
    wire: impl Fn(T::Native) -> Option<[u8; N]>,
) -> Result<Form, OutOfRange> {
    let mut all_fit = true;
    let bytes = array.values().iter().map(|&value| {
        let bytes = wire(value);
        all_fit &= bytes.is_some();
        bytes.unwrap_or([0; N])
    });
    let form = Form::Fixed(N, bytes.collect::<Vec<_>>().into_flattened().into());
    // What lies under a NULL need not fit.
    if !all_fit && let Some(row) = array.iter().position(|value| value.is_some_and(|value| wire(value).is_none())) {
        return Err(row);
    }
    Ok(form)
}

/// Flags, codes and UUIDs are all of one length.
fn raw(array: BinaryArray) -> Form {
    let ends = array.value_offsets();
    match ends.get(1).map(|end| end - ends[0]) {
        Some(width @ 1..) if ends.windows(2).all(|ends| ends[1] - ends[0] == width) => {
            Form::Fixed(width as usize, array.values().slice(ends[0] as usize))
        }
        _ => Form::Varying(array),
    }
}

/// The last `fraction_groups` of the groups come after the point. The server strips zero groups.
#[inline(always)]
fn numeric_head(sign: u16, scale: u16, groups: u16, fraction_groups: u16) -> [[u8; 2]; 4] {
    [groups, groups.wrapping_sub(fraction_groups).wrapping_sub(1), sign, scale].map(u16::to_be_bytes)
}

/// Every value gets as many groups of four digits as the largest needs.
fn scaled(numbers: &Decimal128Array, scale: u16) -> Form {
    let size_of = |value: i128| if value == decimal::NAN { 0 } else { value.unsigned_abs() };
    let largest = numbers.values().iter().fold(1, |largest, &value| size_of(value).max(largest));
    let fraction_groups = scale.div_ceil(4);
    let padding = fraction_groups * 4 - scale;
    let (groups, unit) = ((largest.ilog10() as u16 + 1 + padding).div_ceil(4), 10u64.pow(padding.into()));
    let mut words = vec![[0; 2]; (4 + usize::from(groups)) * numbers.len()];
    for (words, &value) in words.chunks_exact_mut(4 + usize::from(groups)).zip(numbers.values()) {
        let sign = if value == decimal::NAN { NAN } else { NEGATIVE * u16::from(value < 0) };
        let (head, words) = words.split_at_mut(4);
        head.copy_from_slice(&numeric_head(sign, scale, groups, fraction_groups));
        if groups <= 4 {
            write_groups(size_of(value) as u64 * unit, words);
        } else {
            // Dividing 128 bits is a library call, so it is done once for every four groups.
            let (mut size, mut unit) = (size_of(value), unit);
            for words in words.rchunks_mut(4) {
                let modulus = u128::from(10u64.pow(16) / unit);
                write_groups((size % modulus) as u64 * unit, words);
                (size, unit) = (size / modulus, 1);
            }
        }
    }
    Form::Fixed(8 + 2 * usize::from(groups), words.into_flattened().into())
}

#[inline(always)]
fn write_groups(mut number: u64, groups: &mut [[u8; 2]]) {
    for group in groups.iter_mut().rev() {
        (*group, number) = (((number % 10_000) as u16).to_be_bytes(), number / 10_000);
    }
}

fn spelled(numbers: &StringArray) -> Result<Form, OutOfRange> {
    let wire = |(row, number): (usize, Option<&str>)| number.map(|number| numeric(number).ok_or(row)).transpose();
    Ok(Form::Varying(numbers.iter().enumerate().map(wire).collect::<Result<_, _>>()?))
}

fn numeric(spelled: &str) -> Option<Vec<u8>> {
    // Before version 14, the server takes a NaN with a negative weight for 0.
    let special = |sign| Some([0, 0, sign, 0].map(u16::to_be_bytes).as_flattened().to_vec());
    let digits = match spelled {
        "NaN" => return special(NAN),
        "Infinity" => return special(POSITIVE_INFINITY),
        "-Infinity" => return special(NEGATIVE_INFINITY),
        _ => Digits::parse(spelled)?,
    };
    let number = |digits: &[u8]| digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0'));
    let whole = digits.whole.as_bytes().rchunks(4).rev().map(number);
    let fraction = digits.fraction.as_bytes().chunks(4).map(|group| number(group) * 10u16.pow(4 - group.len() as u32));
    let scale = u16::try_from(digits.written_scale).ok().filter(|&scale| scale < 0x4000)?;
    // The weight of the first group has a sign.
    let whole_groups = u16::try_from(whole.len()).ok().filter(|&groups| groups <= 0x8000)?;
    let (sign, fraction_groups) = (NEGATIVE * u16::from(digits.negative), fraction.len() as u16);
    let head = numeric_head(sign, scale, whole_groups + fraction_groups, fraction_groups);
    Some(head.into_iter().chain(whole.chain(fraction).map(u16::to_be_bytes)).collect::<Vec<_>>().into_flattened())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;
    use rowferry_value::text;

    use super::super::encode::Encoder;
    use super::super::{decode, types};
    use super::*;
    use crate::batch::{Batch, BatchBuilder, BatchSize};
    use crate::schema::{Cell, Column, Table};

    fn table(natives: &[&str]) -> Table {
        let column = |native: &&str| Column::new(*native, types::portable(native).unwrap(), *native);
        Table { columns: natives.iter().map(column).collect(), ..Table::default() }
    }

    fn builder(table: &Table) -> BatchBuilder {
        BatchBuilder::new(&table.columns, BatchSize { rows: usize::MAX, bytes: usize::MAX })
    }

    fn first_row(wire: &[u8]) -> &[u8] {
        let length = |at: usize| i32::from_be_bytes(wire[at..at + 4].try_into().unwrap()).max(0) as usize;
        &wire[..(0..wire[1]).fold(2, |at, _| at + 4 + length(at))]
    }

    fn spelled(table: &Table, batch: &Batch) -> Vec<Option<String>> {
        let columns = table.columns.iter().zip(&batch.columns);
        columns.flat_map(|(column, values)| values.cells().map(|cell| text::to_string(column.ty, cell))).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(60))]

        #[test]
        fn rows_come_back_from_pieces_of_any_size(
            seeds in vec(vec(option::weighted(0.9, (any::<i64>(), 0..64u32)), 14), 1..300),
            nulls: bool,
            skipped in 0..9usize,
            enough in 1..40_000usize,
        ) {
            let table = table(&["boolean", "smallint", "integer", "bigint", "real", "date", "timestamp", "numeric(38,3)",
                "numeric(6,2)", "numeric", "bit(9)", "text", "jsonb", "uuid"]);
            let mut rows = builder(&table);
            for row in &seeds {
                rows.push_row(|place, ty, values| {
                    // A value that is not given becomes NULL.
                    let (number, shift) = row[place].or((!nulls).then_some((7, 0)))?;
                    let number = number >> shift;
                    match ty {
                        Type::Bool => values.push_int(number & 1),
                        Type::Int { bits, .. } => values.push_int(number >> (64 - bits)),
                        Type::Date | Type::DateTime { .. } => values.push_int(number % 700_000),
                        Type::Float32 => values.push_float((number as f32).into()),
                        Type::Decimal { .. } if shift == 5 => values.push_decimal(decimal::NAN),
                        Type::Decimal { precision: 6, .. } => values.push_decimal((number % 1_000_000).into()),
                        Type::Decimal { .. } => values.push_decimal(i128::from(number) * i128::from(number).abs()),
                        Type::Bits { .. } => values.push_decimal((number & 511).into()),
                        Type::Uuid => values.push_bytes(&i128::from(number).to_le_bytes()),
                        _ => values.push_bytes(number.to_string().as_bytes()),
                    }
                    Some(())
                });
            }
            let batch = rows.take().unwrap();
            let batch = batch.slice(skipped % batch.rows, batch.rows - skipped % batch.rows);

            let (encoder, mut read, mut goes_on) = (Encoder::new(&table), builder(&table), true);
            let mut left = encoder.rows(&batch).unwrap();
            while goes_on {
                let mut piece = Vec::new();
                goes_on = left.fill(&mut piece, enough);
                prop_assert!(piece.len() < enough + 300);
                let mut rest = &piece[..];
                while !rest.is_empty() {
                    let row = first_row(rest);
                    decode::push_message(row, &mut read).unwrap();
                    rest = &rest[row.len()..];
                }
            }
            prop_assert_eq!(spelled(&table, &read.take().unwrap()), spelled(&table, &batch));
        }
    }

    #[test]
    fn a_nan_has_no_negative_weight() {
        assert_eq!(numeric("NaN").unwrap(), [0, 0, 0, 0, 0xC0, 0, 0, 0]);
    }

    #[test]
    fn the_first_row_out_of_range_is_named() {
        let table = table(&["date", "numeric"]);
        let too_long = "1".repeat(4 * 0x8000 + 1);
        for (day, number, fault) in [(1 << 40, "1", (2, "date")), (0, &too_long[..], (1, "numeric"))] {
            let mut rows = builder(&table);
            for row in [[Cell::Null, Cell::Text("1")], [Cell::Int(0), Cell::Text(number)], [Cell::Int(day), Cell::Null]]
            {
                rows.push_row(|place, _, values| {
                    values.push(row[place]);
                    Some(())
                });
            }
            let rejection = Encoder::new(&table).rows(&rows.take().unwrap()).err().unwrap();
            assert_eq!((rejection.row, rejection.column.as_deref()), (fault.0, Some(fault.1)));
        }
    }
}
