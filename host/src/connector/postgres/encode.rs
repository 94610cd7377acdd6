//! Columns into COPY rows. No I/O. `decode` describes the binary form.

use rowferry_value::calendar::{self, INFINITY, NEG_INFINITY};
use rowferry_value::decimal::{self, Digits};
use rowferry_value::text;

use super::types::{self, EPOCH_DAYS, EPOCH_MICROS};
use crate::batch::Batch;
use crate::connector::sql::tsv;
use crate::error::Rejection;
use crate::schema::{Cell, Column, Table, Type};

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const NEGATIVE: u16 = 0x4000;
pub const NAN: u16 = 0xC000;
pub const POSITIVE_INFINITY: u16 = 0xD000;
pub const NEGATIVE_INFINITY: u16 = 0xF000;

pub struct Encoder<'a> {
    columns: &'a [Column],
    /// One column of a type that only the server can parse makes the whole COPY text.
    binary: bool,
}

impl<'a> Encoder<'a> {
    pub fn new(table: &'a Table) -> Self {
        let known =
            |column: &Column| matches!(column.ty, Type::Duration { .. }) || types::portable(&column.native).is_some();
        Self { columns: &table.columns, binary: table.columns.iter().all(known) }
    }

    pub fn format(&self) -> &'static str {
        if self.binary { "binary" } else { "text" }
    }

    pub fn start(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.binary { HEADER } else { b"" });
    }

    pub fn end(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.binary { b"\xff\xff" } else { b"" });
    }

    #[inline]
    pub fn write_row(&self, batch: &Batch, row: usize, out: &mut Vec<u8>) -> Result<(), Rejection> {
        if self.binary {
            out.extend_from_slice(&(self.columns.len() as u16).to_be_bytes());
        } else {
            tsv::write_row(batch, row, out, |place, cell, out| write_text(self.columns[place].ty, cell, out));
        }
        for (column, values) in self.columns.iter().zip(&batch.columns) {
            let cell = values.cell(row);
            let mut fault = types::refuses(column.ty, cell);
            if self.binary && fault.is_none() && write_field(column.ty, cell, out).is_none() {
                fault = Some("is out of PostgreSQL's range");
            }
            if let Some(fault) = fault {
                return Err(Rejection { row, column: Some(column.name.clone()), reason: format!("the value {fault}") });
            }
        }
        Ok(())
    }
}

/// A value as the server's input functions read it.
pub fn write_text(ty: Type, cell: Cell<'_>, out: &mut Vec<u8>) {
    match (ty, cell) {
        (Type::Bits { width }, Cell::Decimal(bits)) => {
            out.extend((0..width).rev().map(|place| b'0' + (bits >> place & 1) as u8))
        }
        _ => text::write(ty, cell, out),
    }
}

#[inline]
fn write_field(ty: Type, cell: Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
    #[inline]
    fn field(out: &mut Vec<u8>, bytes: &[u8]) {
        out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
        out.extend_from_slice(bytes);
    }
    match (ty, cell) {
        (_, Cell::Null) => out.extend_from_slice(&(-1i32).to_be_bytes()),
        (Type::Bool, Cell::Int(value)) => field(out, &[value as u8]),
        (Type::Int { bits: 16, .. }, Cell::Int(value)) => field(out, &(value as i16).to_be_bytes()),
        (Type::Int { bits: 32, .. }, Cell::Int(value)) => field(out, &(value as i32).to_be_bytes()),
        (Type::Date, Cell::Int(INFINITY)) => field(out, &i32::MAX.to_be_bytes()),
        (Type::Date, Cell::Int(NEG_INFINITY)) => field(out, &i32::MIN.to_be_bytes()),
        (Type::Date, Cell::Int(days)) => field(out, &i32::try_from(days - EPOCH_DAYS).ok()?.to_be_bytes()),
        (Type::DateTime { .. } | Type::Instant { .. }, Cell::Int(micros)) if !calendar::is_infinite(micros) => {
            field(out, &micros.checked_sub(EPOCH_MICROS)?.to_be_bytes());
        }
        // An interval is microseconds, then days and months.
        (Type::Duration { .. }, Cell::Int(micros)) => field(out, &(i128::from(micros) << 64).to_be_bytes()),
        (_, Cell::Int(value)) => field(out, &value.to_be_bytes()),
        (Type::Float32, Cell::Float(value)) => field(out, &(value as f32).to_be_bytes()),
        (_, Cell::Float(value)) => field(out, &value.to_be_bytes()),
        (Type::Bits { width }, Cell::Decimal(bits)) => {
            let sized = u128::from(width) << 96 | (bits as u128) << (96 - width);
            field(out, &sized.to_be_bytes()[..4 + usize::from(width).div_ceil(8)]);
        }
        (_, Cell::Decimal(decimal::NAN)) => write_numeric(NAN, 0, 0, &[], out)?,
        (_, Cell::Decimal(value)) => write_scaled(value, ty.scale(), out)?,
        (Type::Decimal { .. } | Type::Numeric, Cell::Text(spelled)) => write_digits(spelled, out)?,
        (Type::Jsonb, Cell::Text(json)) => {
            out.extend_from_slice(&(json.len() as u32 + 1).to_be_bytes());
            out.push(1);
            out.extend_from_slice(json.as_bytes());
        }
        (_, Cell::Text(value)) => field(out, value.as_bytes()),
        (_, Cell::Bytes(value)) => field(out, value),
    }
    Some(())
}

/// The last `fraction_groups` of the groups come after the point. The server strips zero groups.
#[inline]
fn write_numeric(sign: u16, scale: u16, fraction_groups: usize, groups: &[[u8; 2]], out: &mut Vec<u8>) -> Option<()> {
    let weight = i16::try_from(groups.len() as i64 - fraction_groups as i64 - 1).ok()?;
    let head = [u16::try_from(groups.len()).ok()?, weight as u16, sign, scale].map(u16::to_be_bytes);
    out.extend_from_slice(&(8 + 2 * groups.len() as u32).to_be_bytes());
    out.extend_from_slice(head.as_flattened());
    out.extend_from_slice(groups.as_flattened());
    Some(())
}

#[inline]
fn write_scaled(value: i128, scale: u16, out: &mut Vec<u8>) -> Option<()> {
    #[inline(always)]
    fn peel<const UNIT: u64>(size: &mut u128) -> u16 {
        // Dividing 128 bits is a library call.
        let (rest, digits) = match u64::try_from(*size) {
            Ok(small) => ((small / UNIT).into(), (small % UNIT) as u16),
            Err(_) => (*size / u128::from(UNIT), (*size % u128::from(UNIT)) as u16),
        };
        *size = rest;
        digits * (10_000 / UNIT) as u16
    }
    let (mut size, mut groups, mut start) = (value.unsigned_abs(), [[0; 2]; 12], 11);
    groups[start] = match scale % 4 {
        1 => peel::<10>(&mut size),
        2 => peel::<100>(&mut size),
        3 => peel::<1000>(&mut size),
        _ => peel::<10_000>(&mut size),
    }
    .to_be_bytes();
    while size > 0 {
        start -= 1;
        groups[start] = peel::<10_000>(&mut size).to_be_bytes();
    }
    write_numeric(if value < 0 { NEGATIVE } else { 0 }, scale, usize::from(scale).div_ceil(4), &groups[start..], out)
}

fn write_digits(spelled: &str, out: &mut Vec<u8>) -> Option<()> {
    let digits = match spelled {
        "NaN" => return write_numeric(NAN, 0, 0, &[], out),
        "Infinity" => return write_numeric(POSITIVE_INFINITY, 0, 0, &[], out),
        "-Infinity" => return write_numeric(NEGATIVE_INFINITY, 0, 0, &[], out),
        _ => Digits::parse(spelled)?,
    };
    let number = |digits: &[u8]| digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0'));
    let whole = digits.whole.as_bytes().rchunks(4).rev().map(number);
    let fraction = digits.fraction.as_bytes().chunks(4).map(|group| number(group) * 10u16.pow(4 - group.len() as u32));
    let groups: Vec<_> = whole.chain(fraction).map(u16::to_be_bytes).collect();
    let scale = u16::try_from(digits.written_scale).ok().filter(|&scale| scale < 0x4000)?;
    write_numeric(if digits.negative { NEGATIVE } else { 0 }, scale, digits.fraction.len().div_ceil(4), &groups, out)
}
