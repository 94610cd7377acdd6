//! Writing JSON so that MySQL keeps its numbers.
//!
//! MySQL's JSON parser is inexact past 15 digits or a power of ten beyond 22: it reads
//! `0.9999999999999999` as `1.0`. Its SQL parser is exact, so such numbers are put in by JSON_REPLACE.

use indexmap::IndexMap;
use rowferry_value::decimal::Digits;
use serde_json::value::RawValue;

use super::encode::write_literal;
use crate::schema::{Cell, Type};

/// MySQL refuses deeper documents.
const MAX_DEPTH: usize = 100;

fn is_hard(number: &str) -> bool {
    if number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok() {
        return false;
    }
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let digits = mantissa.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    digits > 15 || !exponent.parse::<i32>().is_ok_and(|exponent| (i64::from(exponent) - fraction).abs() <= 22)
}

pub fn has_hard_number(json: &str) -> bool {
    let (bytes, mut place) = (json.as_bytes(), 0);
    while let Some(&byte) = bytes.get(place) {
        place += 1;
        match byte {
            b'"' => {
                while let Some(found) = bytes.get(place..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
                    place += found + 1;
                    if bytes[place - 1] == b'"' {
                        break;
                    }
                    place += 1;
                }
            }
            b'-' | b'0'..=b'9' => {
                let length =
                    bytes[place..].iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
                if is_hard(&json[place - 1..place + length]) {
                    return true;
                }
                place += length;
            }
            _ => {}
        }
    }
    false
}

/// Appends an expression for a document with hard numbers, unless one fits neither DOUBLE nor DECIMAL.
pub fn write_exact(json: &str, out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(b"JSON_REPLACE(");
    write_literal(Type::TEXT, Cell::Text(json), out);
    write_replacements(json.trim(), "$", 0, out)?;
    out.push(b')');
    Some(())
}

fn write_replacements(json: &str, path: &str, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    if !has_hard_number(json) {
        return Some(());
    }
    (depth <= MAX_DEPTH).then_some(())?;
    let mut descend =
        |step: String, value: &RawValue| write_replacements(value.get(), &format!("{path}{step}"), depth + 1, out);
    if json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        return items.iter().enumerate().try_for_each(|(place, item)| descend(format!("[{place}]"), item));
    }
    if json.starts_with('{') {
        let fields: IndexMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        return fields
            .iter()
            .try_for_each(|(key, value)| descend(format!(".{}", serde_json::to_string(key).ok()?), value));
    }
    out.push(b',');
    write_literal(Type::TEXT, Cell::Text(path), out);
    out.push(b',');
    out.extend_from_slice(exact_literal(json)?.as_bytes());
    Some(())
}

fn exact_literal(number: &str) -> Option<String> {
    let double: f64 = number.parse().ok().filter(|double: &f64| double.is_finite())?;
    let literal = format!("{double:e}");
    let significant = |number: &str| {
        number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    if significant(&literal) == significant(number) {
        return Some(literal);
    }
    let fits = |digits: &Digits<'_>| digits.written_scale <= 30 && digits.whole.len() + digits.written_scale <= 65;
    Digits::parse(number).filter(fits).map(|_| number.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expression(json: &str) -> Option<String> {
        let mut out = Vec::new();
        write_exact(json, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn only_numbers_outside_strings_count() {
        assert!(!has_hard_number(
            r#"{"a": [1.5, -18446744073709, 1e22, 18446744073709551615], "b": "\"0.9999999999999999"}"#
        ));
        for hard in ["0.9999999999999999", "[1e23]", r#"{"a\\": 0.00000000000000000000001}"#, "18446744073709551616"] {
            assert!(has_hard_number(hard), "{hard}");
        }
    }

    #[test]
    fn hard_numbers_become_sql_literals() {
        assert_eq!(
            expression(r#"{"it's": [1, 0.9999999999999999, 0.12345678901234567890]}"#)
                .unwrap()
                .split_once("}',")
                .unwrap()
                .1,
            r#"'$."it''s"[1]',9.999999999999999e-1,'$."it''s"[2]',0.12345678901234567890)"#
        );
        assert_eq!(expression("[1e400]"), None);
    }
}
