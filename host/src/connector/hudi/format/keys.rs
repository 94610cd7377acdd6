//! A row's record key and partition path.

use std::collections::BTreeMap;

use arrow_array::UInt32Array;
use rowferry_value::calendar::Civil;
use rowferry_value::text;

use super::definition::Definition;
use crate::batch::{Batch, Values, ValuesBuilder};
use crate::schema::{Cell, Column, Layout, Type};

const EMPTY: &[u8] = b"__empty__";
const NULL: &[u8] = b"__null__";
const NULL_PARTITION: &[u8] = b"__HIVE_DEFAULT_PARTITION__";
/// What most file systems allow a folder.
pub const MAX_FOLDER_BYTES: usize = 255;

/// Escapes the special bytes, and the first of a text that would pass for a placeholder.
fn escape(text: &[u8], is_special: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    let is_reserved = [EMPTY, NULL, NULL_PARTITION].contains(&text);
    for (place, &byte) in text.iter().enumerate() {
        match byte == b'%' || is_special(byte) || is_reserved && place == 0 {
            true => out.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes()),
            false => out.push(byte),
        }
    }
}

/// Different keys give different texts, since readers of a log merge on these.
pub fn record_keys(definition: &Definition, rows: &Batch) -> Values {
    let (mut keys, is_composite) = (ValuesBuilder::new(Layout::Text), definition.key.len() > 1);
    for row in 0..rows.rows {
        keys.push_with(|out| {
            for (number, &place) in definition.key.iter().enumerate() {
                let column = &definition.row[place];
                if is_composite {
                    out.extend((number > 0).then_some(b','));
                    out.extend_from_slice(column.name.as_bytes());
                    out.push(b':');
                }
                match rows.columns[place].cell(row) {
                    Cell::Null => out.extend_from_slice(NULL),
                    Cell::Text("") => out.extend_from_slice(EMPTY),
                    Cell::Text(value) => escape(value.as_bytes(), |byte| is_composite && b",:".contains(&byte), out),
                    cell => text::write(column.ty, cell, out),
                }
            }
        });
    }
    keys.finish(&mut |_| {})
}

/// Readers take a partition's values from its path, and spell only these types alike.
pub fn can_partition(ty: Type) -> bool {
    matches!(ty, Type::Bool | Type::INT32 | Type::INT64 | Type::Date | Type::TEXT)
}

/// Why a value can name no partition.
pub fn refuses_folder(column: &Column, cell: Cell<'_>, scratch: &mut Vec<u8>) -> Option<&'static str> {
    scratch.clear();
    write_folder(column, cell, scratch);
    match (column.ty, cell) {
        (Type::Date, Cell::Int(days)) if !(1..=9999).contains(&Civil::from_days(days).year) => {
            Some("is outside the years that a partition's folder can spell")
        }
        // Spark cannot open a table with a folder `name=`, and reads Hive's stand-in as NULL.
        (_, Cell::Text("")) => Some("is empty, which a partition's folder cannot tell from NULL"),
        _ => (scratch.len() > MAX_FOLDER_BYTES).then_some("is too long for a partition's folder"),
    }
}

/// One level of a path, as Hive writes it.
fn write_folder(column: &Column, cell: Cell<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(column.name.as_bytes());
    out.push(b'=');
    match cell {
        Cell::Null => out.extend_from_slice(NULL_PARTITION),
        Cell::Text(value) => {
            escape(value.as_bytes(), |byte| byte.is_ascii_control() || br##""#'*/:=?\{[]^"##.contains(&byte), out)
        }
        cell => text::write(column.ty, cell, out),
    }
}

/// The rows of each partition, by its path.
pub fn partitions(definition: &Definition, rows: &Batch) -> BTreeMap<String, UInt32Array> {
    let (mut found, mut path) = (BTreeMap::<Vec<u8>, Vec<u32>>::new(), Vec::new());
    for row in 0..rows.rows {
        path.clear();
        for &place in &definition.partition {
            path.extend((!path.is_empty()).then_some(b'/'));
            write_folder(&definition.row[place], rows.columns[place].cell(row), &mut path);
        }
        match found.get_mut(&path) {
            Some(members) => members.push(row as u32),
            None => drop(found.insert(path.clone(), vec![row as u32])),
        }
    }
    found.into_iter().map(|(path, rows)| (String::from_utf8_lossy_owned(path), rows.into())).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::collection::hash_set;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::schema::Table;

    const TRICKY: &str = "(|a|,|:|b:|%|%2C|/|\\.\\.|__null__|__empty__|__HIVE_DEFAULT_PARTITION__|%5F_null__|é){1,2}";

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn different_values_give_different_keys_and_folders(pairs in hash_set((option::of(TRICKY), option::of(TRICKY)), 1..200)) {
            let columns = vec![Values::Text(pairs.iter().map(|pair| pair.0.clone()).collect()), Values::Text(pairs.iter().map(|pair| pair.1.clone()).collect())];
            let rows = Batch::new(pairs.len(), columns);
            let firsts = pairs.iter().map(|pair| &pair.0).collect::<HashSet<_>>().len();
            for (names, distinct) in [(vec!["a".to_owned()], firsts), (vec!["a".into(), "b".into()], pairs.len())] {
                let columns = ["a", "b"].map(|name| Column::new(name, Type::TEXT, "string")).into();
                let definition = Definition::new(Table { columns, primary_key: names.clone(), partition_by: names.clone(), ..Table::default() }).unwrap();
                let keys: HashSet<_> = record_keys(&definition, &rows).cells().map(|key| text::to_string(Type::TEXT, key).unwrap()).collect();
                let paths = partitions(&definition, &rows);
                prop_assert_eq!((keys.len(), paths.len()), (distinct, distinct));
                prop_assert!(!keys.contains("") && paths.keys().all(|path| path.split('/').count() == names.len()));
            }
        }
    }
}
