//! Each value's one text form, and reading text back without losing anything.
//!
//! | type | text |
//! |---|---|
//! | bool | `true`, `false` |
//! | decimal | every digit of its scale: `4.50` |
//! | float | the shortest that reads back: `0.1`, `1e70`, `NaN`, `-Infinity` |
//! | bytes | `\x00ff` |
//! | time, duration | `-300:00:01.5`, without trailing zeros |
//! | date, datetime | `2030-06-01 12:00:00.5`, `0044-03-15 BC`, `infinity` |
//! | instant | the same in UTC: `2030-06-01 12:00:00+00:00` |

use std::fmt::NumBuffer;
use std::io::Write;

use crate::calendar::{self, Civil, DAY, INFINITY, NEG_INFINITY, SECOND};
use crate::decimal::{self, Digits};
use crate::{Cell, Layout, Type};

/// Appends the text of a value. NULL has none.
#[inline]
pub fn write(ty: Type, cell: Cell<'_>, out: &mut Vec<u8>) {
    match (ty, cell) {
        (_, Cell::Null) => {}
        (_, Cell::Text(text)) => out.extend_from_slice(text.as_bytes()),
        (_, Cell::Decimal(value)) => decimal::write(value, ty.scale(), out),
        (_, Cell::Float(value)) => write_float(ty, value, out),
        (Type::Uuid, Cell::Bytes(bytes)) => {
            for (place, byte) in bytes.iter().enumerate() {
                if matches!(place, 4 | 6 | 8 | 10) {
                    out.push(b'-');
                }
                write_hex(&[*byte], out);
            }
        }
        (_, Cell::Bytes(bytes)) => {
            out.extend_from_slice(b"\\x");
            write_hex(bytes, out);
        }
        (Type::Bool, Cell::Int(value)) => out.extend_from_slice(if value == 0 { b"false" } else { b"true" }),
        (Type::Time { .. } | Type::Duration { .. }, Cell::Int(micros)) => write_clock(micros, out),
        (Type::Date | Type::DateTime { .. } | Type::Instant { .. }, Cell::Int(value)) => write_moment(ty, value, out),
        (_, Cell::Int(value)) => out.extend_from_slice(value.format_into(&mut NumBuffer::new()).as_bytes()),
    }
}

/// The text of a value, newly allocated. NULL has none.
pub fn to_string(ty: Type, cell: Cell<'_>) -> Option<String> {
    let mut out = Vec::new();
    write(ty, cell, &mut out);
    String::from_utf8(out).ok().filter(|_| cell != Cell::Null)
}

/// Appends bytes as lower-case hex digits.
pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    out.extend(bytes.iter().flat_map(|byte| [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]));
}

fn write_float(ty: Type, value: f64, out: &mut Vec<u8>) {
    let plain = value == 0.0 || (1e-5..1e15).contains(&value.abs());
    // Writing to a Vec cannot fail.
    let _ = match ty {
        _ if value.is_infinite() => out.write_all(if value < 0.0 { b"-Infinity" } else { b"Infinity" }),
        Type::Float32 if plain => write!(out, "{}", value as f32),
        Type::Float32 => write!(out, "{:e}", value as f32),
        _ if plain => write!(out, "{value}"),
        _ => write!(out, "{value:e}"),
    };
}

fn two_digits(value: u64) -> [u8; 2] {
    [b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8]
}

/// Writes `value` with at least two digits.
fn write_padded(value: u64, out: &mut Vec<u8>) {
    if value >= 100 {
        out.extend_from_slice((value / 100).format_into(&mut NumBuffer::new()).as_bytes());
    }
    out.extend_from_slice(&two_digits(value));
}

fn write_clock(micros: i64, out: &mut Vec<u8>) {
    if micros < 0 {
        out.push(b'-');
    }
    let (seconds, fraction) = (micros.unsigned_abs() / SECOND as u64, micros.unsigned_abs() % SECOND as u64);
    write_padded(seconds / 3600, out);
    let ([m1, m2], [s1, s2]) = (two_digits(seconds / 60 % 60), two_digits(seconds % 60));
    out.extend_from_slice(&[b':', m1, m2, b':', s1, s2]);
    if fraction > 0 {
        out.push(b'.');
        out.extend([fraction / 10_000, fraction / 100, fraction].into_iter().flat_map(two_digits));
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

fn write_moment(ty: Type, value: i64, out: &mut Vec<u8>) {
    if calendar::is_infinite(value) {
        return out.extend_from_slice(if value < 0 { b"-infinity" } else { b"infinity" });
    }
    let days = if ty == Type::Date { value } else { value.div_euclid(DAY) };
    let date = Civil::from_days(days);
    let before_christ = date.year <= 0 && !calendar::is_odd(days);
    let year = if before_christ { 1 - i64::from(date.year) } else { date.year.into() }.unsigned_abs();
    write_padded(year / 100, out);
    let ([y1, y2], [m1, m2], [d1, d2]) = (two_digits(year), two_digits(date.month.into()), two_digits(date.day.into()));
    out.extend_from_slice(&[y1, y2, b'-', m1, m2, b'-', d1, d2]);
    if ty != Type::Date {
        out.push(b' ');
        write_clock(value.rem_euclid(DAY), out);
    }
    if matches!(ty, Type::Instant { .. }) {
        out.extend_from_slice(b"+00:00");
    }
    if before_christ {
        out.extend_from_slice(b" BC");
    }
}

/// Reads text as a value of a type, or `None` where it is not exactly one. The result borrows from
/// `text` or `scratch`. The type's size is not checked: [`misfit`] does that.
pub fn parse<'a>(ty: Type, text: &'a str, scratch: &'a mut Vec<u8>) -> Option<Cell<'a>> {
    scratch.clear();
    Some(match ty {
        Type::Bool => Cell::Int(match text {
            "true" | "TRUE" | "True" | "t" => 1,
            "false" | "FALSE" | "False" | "f" => 0,
            _ => whole_number(text)?,
        }),
        Type::Float32 => Cell::Float(checked_float(text, text.parse::<f32>().ok()?.into())?),
        Type::Float64 => Cell::Float(checked_float(text, text.parse().ok()?)?),
        Type::Decimal { .. } if text == "NaN" && ty.layout() == Layout::Decimal => Cell::Decimal(decimal::NAN),
        _ if ty.layout() == Layout::Decimal => Cell::Decimal(decimal::parse(text.as_bytes(), ty.scale())?),
        Type::Decimal { .. } | Type::Numeric if matches!(text, "NaN" | "Infinity" | "-Infinity") => Cell::Text(text),
        Type::Decimal { .. } | Type::Numeric => {
            let digits = Digits::parse(text)?;
            digits.write(if ty == Type::Numeric { digits.written_scale } else { ty.scale().into() }, scratch);
            Cell::Text(str::from_utf8(scratch).ok()?)
        }
        Type::Time { .. } | Type::Duration { .. } => Cell::Int(parse_clock(text)?),
        Type::Date => Cell::Int(parse_moment(ty, text).filter(|&(_, micros)| micros == 0)?.0),
        Type::DateTime { .. } | Type::Instant { .. } => Cell::Int(match parse_moment(ty, text)? {
            (days, _) if calendar::is_infinite(days) => days,
            (days, micros) => days.checked_mul(DAY)?.checked_add(micros)?,
        }),
        Type::Uuid => {
            let groups = text.split('-').map(str::len);
            (groups.clone().eq([8, 4, 4, 4, 12]) || groups.eq([32])).then_some(())?;
            text.split('-').try_for_each(|group| parse_hex(group, scratch))?;
            Cell::Bytes(scratch)
        }
        Type::Binary { .. } | Type::Bytes { .. } | Type::Any => {
            parse_hex(text.strip_prefix("\\x")?, scratch)?;
            Cell::Bytes(scratch)
        }
        Type::Char { .. } | Type::Text { .. } | Type::Json | Type::Jsonb => Cell::Text(text),
        Type::Int { .. } | Type::Bits { .. } => Cell::Int(whole_number(text)?),
    })
}

/// Why a value of the right layout is not one of this type, if it is not.
#[inline]
pub fn misfit(ty: Type, cell: Cell<'_>) -> Option<&'static str> {
    let unless = |fits: bool, reason| (!fits).then_some(reason);
    let in_range = |value: i128| ty.int_range().is_none_or(|(least, most)| (least..=most).contains(&value));
    let coarse_enough = |micros: i64, precision: u8| micros % 10i64.pow(6 - u32::from(precision)) == 0;
    let short_enough = |text: &str, limit: u32| text.len() <= limit as usize || text.chars().count() <= limit as usize;
    match (ty, cell) {
        (Type::Decimal { precision, .. }, Cell::Decimal(value)) => {
            unless(value == decimal::NAN || value.unsigned_abs() < 10u128.pow(precision.into()), "has too many digits")
        }
        (Type::Decimal { precision, scale }, Cell::Text(text)) => unless(
            text == "NaN" || Digits::parse(text).is_some_and(|digits| digits.fits(precision, scale)),
            "has too many digits",
        ),
        (Type::Numeric, Cell::Text(text)) => {
            unless(matches!(text, "NaN" | "Infinity" | "-Infinity") || Digits::parse(text).is_some(), "is not a number")
        }
        (Type::Float32, Cell::Float(value)) => {
            unless(value.is_nan() || f64::from(value as f32) == value, "has too many digits")
        }
        (Type::Char { .. }, Cell::Text(text)) if text.ends_with(' ') => {
            Some("ends in a space, which padding would hide")
        }
        (Type::Char { length: limit } | Type::Text { limit: Some(limit) }, Cell::Text(text)) => {
            unless(short_enough(text, limit), "is too long")
        }
        (Type::Bytes { limit: Some(limit) }, Cell::Bytes(bytes)) => {
            unless(bytes.len() <= limit as usize, "is too long")
        }
        (Type::Binary { length }, Cell::Bytes(bytes)) => unless(bytes.len() == length as usize, "has another length"),
        (Type::Uuid, Cell::Bytes(bytes)) => unless(bytes.len() == 16, "is not 16 bytes long"),
        (Type::Time { .. }, Cell::Int(micros)) if !(0..=DAY).contains(&micros) => Some("is not a time of day"),
        (Type::Date | Type::DateTime { .. } | Type::Instant { .. }, Cell::Int(value))
            if calendar::is_infinite(value) =>
        {
            None
        }
        (Type::Date, Cell::Int(days)) => unless(i32::try_from(days).is_ok(), "is out of range"),
        (
            Type::Time { precision }
            | Type::Duration { precision }
            | Type::DateTime { precision }
            | Type::Instant { precision },
            Cell::Int(micros),
        ) => unless(coarse_enough(micros, precision), "has too many digits after the second"),
        (_, Cell::Int(value)) => unless(in_range(value.into()), "is out of range"),
        (_, Cell::Decimal(value)) => unless(in_range(value), "is out of range"),
        _ => None,
    }
}

fn whole_number(text: &str) -> Option<i64> {
    decimal::parse(text.as_bytes(), 0)?.try_into().ok()
}

/// Rust's parser turns what is too large into infinity.
fn checked_float(text: &str, value: f64) -> Option<f64> {
    (value.is_finite() || !text.contains(|c: char| c.is_ascii_digit())).then_some(value)
}

fn parse_hex(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (pairs, rest) = text.as_bytes().as_chunks::<2>();
    for &[high, low] in pairs {
        out.push((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8);
    }
    rest.is_empty().then_some(())
}

#[inline(always)]
fn number(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<i64> {
    digits.contains(&text.len()).then_some(())?;
    text.bytes().try_fold(0, |number, byte| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0')))
}

fn parse_clock(text: &str) -> Option<i64> {
    let (hours, rest) = text.trim_prefix('-').split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "00"));
    number(seconds.split('.').next()?, 2..=2).filter(|&whole| whole < 60)?;
    let micros = decimal::parse(seconds.as_bytes(), 6)? as i64;
    let size =
        calendar::clock(number(hours, 1..=9)?, number(minutes, 2..=2).filter(|&minutes| minutes < 60)?, 0, micros);
    Some(if text.starts_with('-') { -size } else { size })
}

/// The day number, and microseconds to add to its midnight. Only an instant may name a zone besides UTC.
fn parse_moment(ty: Type, text: &str) -> Option<(i64, i64)> {
    match text {
        "infinity" => return Some((INFINITY, 0)),
        "-infinity" => return Some((NEG_INFINITY, 0)),
        _ => {}
    }
    let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true));
    let (long_years, rest) = text.split_at_checked(text.bytes().position(|byte| byte == b'-')?.checked_sub(4)?)?;
    let (date, time) = rest.split_at_checked(10)?;
    let mut date = Civil::from_ascii(date.as_bytes())?;
    date.year += number(long_years, 0..=3)? as i32 * 10_000;
    let days = match before_christ {
        true => Civil { year: 1 - date.year, ..date }.to_days().filter(|_| date.year > 0)?,
        false => date.to_days_or_odd()?,
    };
    if time.is_empty() {
        return Some((days, 0));
    }
    let time = time.strip_prefix([' ', 'T'])?;
    let (time, zone) = time.split_at(time.find(['+', '-', 'Z']).unwrap_or(time.len()));
    let offset = match zone {
        "" | "Z" => 0,
        _ => {
            let size =
                number(&zone[1..], 2..=2).map(|hours| hours * 3600 * SECOND).or_else(|| parse_clock(&zone[1..]))?;
            if zone.starts_with('-') { -size } else { size }
        }
    };
    let movable = matches!(ty, Type::Instant { .. }) && !calendar::is_odd(days);
    (offset == 0 || movable && offset.abs() < DAY).then_some(())?;
    Some((days, parse_clock(time).filter(|micros| (0..DAY).contains(micros))? - offset))
}
