//! MySQL's binary JSON as the text that the server prints for it. No I/O.
//!
//! An object or array has its count and size, then where its keys are, then each value's type and place.
//! Places count from its start, and take two bytes in a small one and four in a large one. A value that
//! fits there stands in for its place.

use std::io::Write;

use rowferry_value::calendar::DAY;
use rowferry_value::text;

use super::input::{Input, little_endian};
use super::values::{duration, moment, write_decimal};
use crate::schema::{Cell, Type};

const MAX_DEPTH: usize = 150;
/// Values may not overlap, so the text is never this many times as long.
const MAX_GROWTH: usize = 16;

pub fn to_text(bytes: &[u8]) -> Option<Vec<u8>> {
    let Some((&kind, value)) = bytes.split_first() else { return Some(b"null".to_vec()) };
    let mut printer = Printer { out: Vec::with_capacity(bytes.len()), limit: 1024 + bytes.len() * MAX_GROWTH };
    printer.value(kind, value, 0)?;
    Some(printer.out)
}

struct Printer {
    out: Vec<u8>,
    limit: usize,
}

/// Bytes after a length of seven bits a byte.
fn sized(bytes: &[u8]) -> Option<&[u8]> {
    let width = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    let length = bytes[..width].iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7F));
    bytes[width..].get(..length)
}

impl Printer {
    fn value(&mut self, kind: u8, bytes: &[u8], depth: usize) -> Option<()> {
        let number = |width: usize| bytes.get(..width).map(little_endian);
        match kind {
            _ if depth > MAX_DEPTH || self.out.len() > self.limit => None,
            0..=3 => self.container(kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 }, bytes, depth),
            4 => self.out.write_all([&b"null"[..], b"true", b"false"].get(usize::from(*bytes.first()?))?).ok(),
            5 => write!(self.out, "{}", number(2)? as i16).ok(),
            7 => write!(self.out, "{}", number(4)? as i32).ok(),
            9 => write!(self.out, "{}", number(8)? as i64).ok(),
            6 | 8 | 10 => write!(self.out, "{}", number(1 << (kind / 2 - 2))?).ok(),
            11 => self.double(f64::from_bits(number(8)?)),
            12 => self.string(sized(bytes)?),
            15 => self.opaque(*bytes.first()?, sized(&bytes[1..])?),
            _ => None,
        }
    }

    fn container(&mut self, is_object: bool, width: usize, bytes: &[u8], depth: usize) -> Option<()> {
        let mut input = Input(bytes);
        let (count, _size) = (input.number(width)? as usize, input.number(width)?);
        let mut keys = Input(input.take(if is_object { count.checked_mul(width + 2)? } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for place in 0..count {
            self.out.extend_from_slice(if place > 0 { b", " } else { b"" });
            if is_object {
                let (start, length) = (keys.number(width)? as usize, keys.number(2)? as usize);
                self.string(bytes.get(start..)?.get(..length)?)?;
                self.out.extend_from_slice(b": ");
            }
            let (kind, slot) = (input.number(1)? as u8, input.take(width)?);
            let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
            self.value(kind, if is_inline { slot } else { bytes.get(little_endian(slot) as usize..)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Some(())
    }

    fn string(&mut self, bytes: &[u8]) -> Option<()> {
        serde_json::to_writer(&mut self.out, str::from_utf8(bytes).ok()?).ok()
    }

    fn double(&mut self, value: f64) -> Option<()> {
        let scientific = format!("{value:e}");
        let (mantissa, exponent) = scientific.split_once('e')?;
        let (digits, before_point) =
            (mantissa.bytes().filter(u8::is_ascii_digit).count() as i32, exponent.parse::<i32>().ok()? + 1);
        let is_plain = before_point > -15 && (before_point <= 15 || digits > before_point);
        match (is_plain, digits <= before_point) {
            (true, true) => write!(self.out, "{value}.0"),
            (true, false) => write!(self.out, "{value}"),
            (false, _) => write!(self.out, "{scientific}"),
        }
        .ok()
    }

    /// A value of one of MySQL's own types.
    fn opaque(&mut self, column_type: u8, bytes: &[u8]) -> Option<()> {
        let packed = || bytes.get(..8).map(|bytes| little_endian(bytes) as i64);
        let (ty, value) = match column_type {
            246 => return write_decimal(bytes.get(2..)?, bytes[0].into(), bytes[1].into(), &mut self.out),
            10 => (Type::Date, moment(packed()?)?.div_euclid(DAY)),
            11 => (Type::Duration { precision: 6 }, duration(packed()?)),
            7 | 12 => (Type::DateTime { precision: 6 }, moment(packed()?)?),
            253 => return self.string(bytes),
            _ => {
                let encoded = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes);
                let lines: Vec<_> = encoded.as_bytes().chunks(76).collect();
                return self.string(&[format!("base64:type{column_type}:").as_bytes(), &lines.join(&b'\n')].concat());
            }
        };
        let spelled = text::to_string(ty, Cell::Int(value))?;
        let (whole, fraction) = spelled.split_once('.').unwrap_or((&spelled, ""));
        if ty == Type::Date { write!(self.out, "\"{whole}\"") } else { write!(self.out, "\"{whole}.{fraction:0<6}\"") }
            .ok()
    }
}
