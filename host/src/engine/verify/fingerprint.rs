//! A row as its key and a digest of its values, the same whichever database it was read from.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use crate::batch::{Batch, ValuesBuilder, mix};
use crate::config::WriteMode;
use crate::connector::Design;
use crate::engine::rows::binding::Binding;
use crate::plan::{CHANGED_AT, DELETED, OP, Route, spell_key};
use crate::schema::{Cell, Column, Layout, Type};

pub struct Fingerprinter {
    /// Places among the binding's columns. Without a key, a row's digest stands for one.
    pub key: Vec<usize>,
    pub compared: Vec<usize>,
    /// Those that the target parses from another type's text, and prints in its own way.
    pub respelled: Vec<usize>,
    /// The start of the key that one source row's rows share.
    pub prefix: Vec<usize>,
    /// The column of `deletes: mark`.
    pub deleted: Option<usize>,
    columns: Vec<Column>,
    seed: u64,
}

/// A number in JSON, without what does not change its value.
fn write_number(number: &str, out: &mut Vec<u8>) {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) =
        mantissa.trim_start_matches('-').split_once('.').unwrap_or((mantissa.trim_start_matches('-'), ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_start_matches('0');
    let point = exponent.parse::<i64>().unwrap_or(0).saturating_add(digits.len() as i64 - fraction.len() as i64);
    if !digits.is_empty() {
        out.extend_from_slice(
            format!("{}{}e{point}", if number.starts_with('-') { "-" } else { "" }, digits.trim_end_matches('0'))
                .as_bytes(),
        );
    }
}

/// Each database that normalises JSON has its own order of keys and spelling of numbers.
fn write_json(json: &RawValue, depth: usize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let text = json.get();
    out.push(b',');
    match text.as_bytes()[0] {
        b'{' if depth > 0 => {
            for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
                serde_json::to_writer(&mut *out, &name).and_then(|()| write_json(value, depth - 1, out))?;
            }
            out.push(b'}');
        }
        b'[' if depth > 0 => {
            out.push(b'[');
            serde_json::from_str::<Vec<&RawValue>>(text)?
                .into_iter()
                .try_for_each(|item| write_json(item, depth - 1, out))?;
            out.push(b']');
        }
        b'"' if text.contains('\\') => serde_json::to_writer(out, &serde_json::from_str::<String>(text)?)?,
        b'-' | b'0'..=b'9' => write_number(text, out),
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Ok(())
}

/// MySQL's limit.
const MAX_JSON_DEPTH: usize = 100;

#[inline]
fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    let mut put = |bytes: &[u8], is_sized: bool| {
        out.push(1);
        out.extend(is_sized.then_some((bytes.len() as u32).to_le_bytes()).into_iter().flatten());
        out.extend_from_slice(bytes);
    };
    match cell {
        Cell::Null => out.push(0),
        Cell::Int(value) => put(&value.to_le_bytes(), false),
        // SQLite has one zero, and no database tells NaNs apart.
        Cell::Float(value) => put(&if value.is_nan() { f64::NAN } else { value + 0.0 }.to_le_bytes(), false),
        Cell::Decimal(value) => put(&value.to_le_bytes(), false),
        Cell::Text(value) => put(value.as_bytes(), true),
        Cell::Bytes(value) => put(value, true),
    }
}

fn read_cell<'a>(layout: Layout, bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    fn next<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    Some(match (next::<1>(bytes)?, layout) {
        ([0], _) => Cell::Null,
        (_, Layout::Int) => Cell::Int(i64::from_le_bytes(next(bytes)?)),
        (_, Layout::Float) => Cell::Float(f64::from_le_bytes(next(bytes)?)),
        (_, Layout::Decimal) => Cell::Decimal(i128::from_le_bytes(next(bytes)?)),
        (_, layout) => {
            let length = u32::from_le_bytes(next(bytes)?) as usize;
            let value = bytes.split_off(..length)?;
            if layout == Layout::Text { Cell::Text(str::from_utf8(value).ok()?) } else { Cell::Bytes(value) }
        }
    })
}

impl Fingerprinter {
    pub fn new(route: &Route, binding: &Binding, design: &dyn Design) -> Self {
        let columns = binding.table.columns.clone();
        let place = |name: &String| crate::schema::place(&columns, name);
        let key: Vec<_> = binding.key.iter().filter(|_| route.write != WriteMode::Append).filter_map(place).collect();
        let prefix = route.tracking.as_ref().map(|tracking| tracking.prefix.clone()).unwrap_or_else(|| key.clone());
        let stamps = [OP, CHANGED_AT, DELETED].map(|name| binding.metadata(route, name));
        let compared = (0..columns.len()).filter(|place| !stamps.contains(&Some(*place))).collect();
        let is_respelled = |&place: &usize| {
            let Column { ty, native, local_type, .. } = &columns[place];
            ty.layout() == Layout::Text
                && !local_type
                && !key.contains(&place)
                && design.respells(native)
                && !native.eq_ignore_ascii_case(&route.outputs[place].source_type)
        };
        let respelled = (0..columns.len()).filter(is_respelled).collect();
        Self { key, compared, respelled, prefix, deleted: stamps[2], columns, seed: RandomState::new().hash_one(()) }
    }

    pub fn write(&self, rows: &Batch, row: usize, places: &[usize], out: &mut Vec<u8>) {
        out.clear();
        places.iter().for_each(|&place| write_cell(rows.columns[place].cell(row), out));
    }

    pub fn hash(&self, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.seed, bytes)
    }

    pub fn digests(&self, rows: &Batch) -> Vec<u64> {
        let (mut digests, mut scratch) = (vec![self.seed; rows.rows], Vec::new());
        for &place in &self.compared {
            let (ty, values, is_respelled) =
                (self.columns[place].ty, &rows.columns[place], self.respelled.contains(&place));
            let has_spellings =
                ty.layout() == Layout::Float || ty.layout() == Layout::Text && (ty == Type::Jsonb || ty.is_number());
            if !is_respelled && !has_spellings {
                values.mix_into(&mut digests);
                continue;
            }
            for (digest, cell) in digests.iter_mut().zip(values.cells()) {
                scratch.clear();
                match cell {
                    Cell::Text(_) if is_respelled => {}
                    Cell::Text(json) if ty == Type::Jsonb => serde_json::from_str(json)
                        .and_then(|json| write_json(json, MAX_JSON_DEPTH, &mut scratch))
                        .unwrap_or_else(|_| write_cell(cell, &mut scratch)),
                    Cell::Text(number) if number.ends_with(|c: char| c.is_ascii_digit()) => {
                        write_number(number, &mut scratch)
                    }
                    _ => write_cell(cell, &mut scratch),
                }
                *digest = mix(*digest, Cell::Bytes(&scratch));
            }
        }
        digests
    }

    fn cells<'a>(&'a self, mut key: &'a [u8]) -> impl Iterator<Item = (&'a Column, Cell<'a>)> {
        let columns = self.key.iter().map(|&place| &self.columns[place]);
        columns.map(move |column| (column, read_cell(column.ty.layout(), &mut key).unwrap_or(Cell::Null)))
    }

    /// Such as "id = 7".
    pub fn describe(&self, key: &[u8]) -> Option<String> {
        let part = |(column, cell): (&Column, Cell<'_>)| match column.ty {
            Type::Any => format!("{} = {}", column.name, crate::connector::shown(Type::Any, cell).unwrap_or_default()),
            ty => format!("{} = {}", column.name, spell_key(ty, cell)),
        };
        (!self.key.is_empty()).then(|| self.cells(key).map(part).collect::<Vec<_>>().join(", "))
    }

    /// The key's columns, from keys as [`Self::write`] gave them.
    pub fn keys<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Batch {
        let mut columns: Vec<_> =
            self.key.iter().map(|&place| ValuesBuilder::new(self.columns[place].ty.layout())).collect();
        let rows = keys
            .map(|key| columns.iter_mut().zip(self.cells(key)).for_each(|(values, (_, cell))| values.push(cell)))
            .count();
        Batch::new(rows, columns.iter_mut().map(|values| values.finish(&mut |_| {})).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(json: &str) -> Vec<u8> {
        let mut out = Vec::new();
        write_json(serde_json::from_str(json).unwrap(), MAX_JSON_DEPTH, &mut out).map(|()| out).unwrap()
    }

    #[test]
    fn json_is_compared_by_its_value() {
        let same = [
            (r#"{"b": 1.50, "a": ["\u00e9", 100]}"#, r#"{"a":["é",1e2],"b":15E-1}"#),
            ("-0.0", "0"),
            ("0.001", "1e-3"),
        ];
        same.into_iter().for_each(|(a, b)| assert_eq!(canonical(a), canonical(b), "{a}"));
        let others = [
            "1",
            "-1",
            "10",
            "0.1",
            "1.000000000000000000001",
            "\"1\"",
            "[1]",
            "[[1]]",
            "[1,1]",
            "[[1],1]",
            "[[1,1]]",
            "{\"1\":1}",
            "[]",
            "{}",
            "0",
            "[0]",
            "null",
        ];
        assert_eq!(others.map(canonical).into_iter().collect::<std::collections::HashSet<_>>().len(), others.len());
    }
}
