//! Moves values from one type to another, exactly or not at all.

use std::io::Write;

use rowferry_value::decimal::Digits;
use rowferry_value::text;

use super::{Values, ValuesBuilder};
use crate::schema::{Cell, Layout, Type};

/// Whether `to` holds every value of `from`, so that a cast cannot fail.
pub fn holds(to: Type, from: Type) -> bool {
    use Type::*;
    if let Some(((least, most), (from_least, from_most))) = to.int_range().zip(from.int_range()) {
        return least <= from_least && most >= from_most;
    }
    match (to, from) {
        _ if to == from => true,
        (_, Any) => false,
        (Text { limit: None }, _) => !from.is_bytes(),
        (Bytes { limit: None }, _) | (Float64, Float32) | (Json | Jsonb, Json | Jsonb) => true,
        (DateTime { .. } | Instant { .. }, Date) => true,
        (Float64, Int { bits, .. }) => bits <= 32,
        (Numeric, _) => from.is_number(),
        (Decimal { precision, scale }, _) => {
            scale >= from.scale() && whole_digits(from).is_some_and(|digits| digits <= precision - scale)
        }
        (Text { limit: Some(room) }, Text { limit: Some(size) } | Char { length: size })
        | (Char { length: room }, Char { length: size })
        | (Bytes { limit: Some(room) }, Bytes { limit: Some(size) } | Binary { length: size }) => room >= size,
        (Char { length: room } | Text { limit: Some(room) }, Uuid) => room >= 36,
        (Text { limit: Some(room) }, _) if from.layout() != Layout::Text && !from.is_bytes() => room >= 64,
        (Duration { precision: fine } | Time { precision: fine }, Time { precision })
        | (Duration { precision: fine }, Duration { precision })
        | (
            DateTime { precision: fine } | Instant { precision: fine },
            DateTime { precision } | Instant { precision },
        ) => fine >= precision,
        _ => false,
    }
}

fn whole_digits(ty: Type) -> Option<u16> {
    match ty {
        Type::Decimal { precision, scale } => Some(precision - scale),
        _ => ty.int_range().map(|(_, most)| most.ilog10() as u16 + 1),
    }
}

/// A narrow type that holds every value of both.
pub fn common(a: Type, b: Type) -> Option<Type> {
    let scale = a.scale().max(b.scale());
    let decimal =
        whole_digits(a).zip(whole_digits(b)).map(|(a, b)| Type::Decimal { precision: a.max(b) + scale, scale });
    let candidates =
        [Some(a), Some(b), Some(Type::INT64), decimal, (a.is_number() && b.is_number()).then_some(Type::Numeric)];
    candidates.into_iter().flatten().find(|&ty| holds(ty, a) && holds(ty, b))
}

/// Whether a value keeps its stored form, so that only its size needs a look.
fn stored_alike(from: Type, to: Type) -> bool {
    use Type::*;
    let counts = |ty: Type| ty.int_range().is_some() || matches!(ty, Decimal { .. });
    from.layout() == to.layout()
        && match to.layout() {
            Layout::Float | Layout::Bytes => true,
            Layout::Text if to == Numeric => from.is_number(),
            Layout::Text => !to.is_number() || matches!(from, Decimal { scale, .. } if scale == to.scale()),
            Layout::Int | Layout::Decimal => {
                counts(from) && counts(to) && from.scale() == to.scale()
                    || matches!(
                        (from, to),
                        (Date, Date)
                            | (Time { .. } | Duration { .. }, Time { .. } | Duration { .. })
                            | (DateTime { .. } | Instant { .. }, DateTime { .. } | Instant { .. })
                    )
            }
        }
}

/// Casts a column. `reject` is told each row that would change, and how: "is too long".
pub fn cast(values: &Values, from: Type, to: Type, reject: &mut dyn FnMut(usize, &'static str)) -> Values {
    if stored_alike(from, to) || from == to {
        if !holds(to, from) {
            let misfits = values.cells().enumerate().filter_map(|(row, cell)| Some((row, text::misfit(to, cell)?)));
            misfits.for_each(|(row, reason)| reject(row, reason));
        }
        return values.clone();
    }
    let mut builder = ValuesBuilder::new(to.layout());
    let (mut spelled, mut scratch) = (Vec::new(), Vec::new());
    for (row, cell) in values.cells().enumerate() {
        let converted = convert(cell, from, to, &mut spelled, &mut scratch).ok_or("has no exact form in that type");
        match converted.and_then(|cell| text::misfit(to, cell).map_or(Ok(cell), Err)) {
            Ok(cell) => builder.push(cell),
            Err(reason) => {
                builder.push_null();
                reject(row, reason);
            }
        }
    }
    builder.finish(&mut |row| reject(row, "is not valid UTF-8"))
}

/// Casts one value given in its text form, to a column of one row.
pub fn cast_text(spelled: &str, from: Type, to: Type) -> Option<Values> {
    let values = Values::repeat(from.layout(), text::parse(from, spelled, &mut Vec::new())?, 1);
    let mut exact = true;
    let values = cast(&values, from, to, &mut |_, _| exact = false);
    exact.then_some(values)
}

fn convert<'a>(
    cell: Cell<'a>,
    from: Type,
    to: Type,
    spelled: &'a mut Vec<u8>,
    scratch: &'a mut Vec<u8>,
) -> Option<Cell<'a>> {
    spelled.clear();
    match cell {
        Cell::Null => return Some(Cell::Null),
        Cell::Bytes(bytes) if from != Type::Uuid => spelled.extend_from_slice(bytes),
        Cell::Int(value) if from == Type::Bool && to.is_number() => text::write(Type::INT64, Cell::Int(value), spelled),
        // Decimals are read in plain notation only.
        Cell::Float(value) if value.is_finite() && to.is_number() => match from {
            _ if value.fract() == 0.0 && to.int_range().is_some() => write!(spelled, "{value:.0}").ok()?,
            Type::Float32 => write!(spelled, "{}", value as f32).ok()?,
            _ => write!(spelled, "{value}").ok()?,
        },
        _ => text::write(from, cell, spelled),
    }
    if to.is_bytes() {
        return Some(Cell::Bytes(spelled));
    }
    let spelled = str::from_utf8(spelled).ok()?;
    let parsed = text::parse(to, spelled, scratch)?;
    match parsed {
        Cell::Float(value) if value.is_finite() => spells(spelled, value, to).then_some(parsed),
        _ => Some(parsed),
    }
}

/// Whether a float prints as the number that it was read from.
fn spells(spelled: &str, value: f64, ty: Type) -> bool {
    let Some(given) = Digits::parse(spelled) else {
        return text::to_string(ty, Cell::Float(value)).is_some_and(|printed| printed.eq_ignore_ascii_case(spelled));
    };
    let printed = match ty {
        _ if given.fraction.is_empty() => format!("{value:.0}"),
        Type::Float32 => (value as f32).to_string(),
        _ => value.to_string(),
    };
    Digits::parse(&printed).is_some_and(|printed| printed.compare(given).is_eq())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn moved(spelled: &str, from: &str, to: &str) -> Option<String> {
        let to = to.parse().unwrap();
        text::to_string(to, cast_text(spelled, from.parse().unwrap(), to)?.cell(0))
    }

    #[test]
    fn exact_casts() {
        for (spelled, from, to, wanted) in [
            ("1", "int8", "bool", "true"),
            ("true", "bool", "decimal(3,1)", "1.0"),
            ("18446744073709551615", "uint64", "decimal(20,0)", "18446744073709551615"),
            ("7", "uint64", "int16", "7"),
            ("4.50", "decimal(9,2)", "float64", "4.5"),
            ("4.50", "decimal(9,2)", "decimal(50,3)", "4.500"),
            ("1e20", "float64", "numeric", "100000000000000000000"),
            ("1152921504606846976", "float64", "int64", "1152921504606846976"),
            ("0000-00-00", "date", "text", "0000-00-00"),
            ("2020-01-02", "date", "instant", "2020-01-02 00:00:00+00:00"),
            ("\\x000102030405060708090a0b0c0d0e0f", "binary(16)", "uuid", "00010203-0405-0607-0809-0a0b0c0d0e0f"),
            ("é", "text", "bytes", "\\xc3a9"),
        ] {
            assert_eq!(moved(spelled, from, to).as_deref(), Some(wanted), "{spelled} from {from} to {to}");
        }
    }

    #[test]
    fn nothing_is_rounded_or_cut() {
        for (spelled, from, to) in [
            ("7", "int8", "bool"),
            ("9007199254740993", "int64", "float64"),
            ("0.1234567890123456789", "numeric", "float64"),
            ("0.1", "float64", "float32"),
            ("2.5", "float64", "int64"),
            ("1.005", "decimal(9,3)", "decimal(9,2)"),
            ("NaN", "decimal(9,0)", "uint64"),
            ("2020-01-02 00:00:01", "datetime", "date"),
            ("2020-01-02 00:00:00.5", "datetime", "datetime(0)"),
            ("25:00:00", "duration", "time"),
            ("\\xff", "bytes", "text"),
            ("abcd", "text", "text(3)"),
        ] {
            assert_eq!(moved(spelled, from, to), None, "{spelled} from {from} to {to}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(4000))]

        #[test]
        fn a_number_that_passes_comes_back_and_holds_is_honest(
            value in any::<i64>(), shift in 0..64u32, scale in 0..4u16,
            from in prop::sample::select(NUMBERS), to in prop::sample::select(NUMBERS),
        ) {
            let spelled = text::to_string(Type::Decimal { precision: 38, scale }, Cell::Decimal((value >> shift).into())).unwrap();
            if let Some(start) = moved(&spelled, "numeric", from) {
                let there = moved(&start, from, to);
                prop_assert!(there.is_some() || !holds(to.parse().unwrap(), from.parse().unwrap()));
                if let Some(there) = there {
                    let back = moved(&there, to, from).unwrap();
                    let same = Digits::parse(&back).zip(Digits::parse(&start)).is_some_and(|(a, b)| a.compare(b).is_eq());
                    prop_assert!(same || back == start, "{start} came back as {back}");
                }
            }
        }
    }

    const NUMBERS: &[&str] =
        &["bool", "int16", "uint32", "int64", "uint64", "decimal(12,2)", "decimal(45,3)", "numeric"];
}
