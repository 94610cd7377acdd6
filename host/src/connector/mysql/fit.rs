//! Bringing a new table within InnoDB's limits.

use super::MySql;
use crate::connector::sql::native::NativeType;
use crate::schema::{Column, ColumnDefault, Index, Table, Type};

const MAX_KEY_BYTES: u32 = 3072;
const MAX_KEY_PARTS: usize = 16;
/// For a whole row, and for the part that must stay on its page. Both leave room for headers.
const MAX_ROW_BYTES: u32 = 65_000;
const MAX_PAGE_BYTES: u32 = 7900;
/// What a column takes on the page once it can be stored elsewhere.
const OFF_PAGE_BYTES: u32 = 41;

pub fn fit(mysql: &MySql, table: &mut Table, chosen: &[String]) -> Vec<String> {
    let mut notes = Vec::new();
    for column in &mut table.columns {
        fit_collation(mysql, column, &mut notes);
    }
    fit_key(mysql, table, chosen, &mut notes);
    fit_row(table, chosen);
    let indexes = std::mem::take(&mut table.indexes);
    table.indexes = indexes.into_iter().filter_map(|index| fit_index(table, index, &mut notes)).collect();
    fit_sequences(table, &mut notes);
    for column in &mut table.columns {
        if column.comment.take_if(|comment| !fits_dictionary(comment, 1024)).is_some() {
            notes.push(format!("the comment of column {}, which MySQL cannot hold", column.name));
        }
        if column
            .default
            .take_if(|default| matches!(default, ColumnDefault::Constant(value) if !fits_dictionary(value, 16_000)))
            .is_some()
        {
            notes.push(format!("the default of column {}, which MySQL cannot hold", column.name));
        }
    }
    if table.comment.take_if(|comment| !fits_dictionary(comment, 2048)).is_some() {
        notes.push("the table's comment, which MySQL cannot hold".into());
    }
    notes
}

/// The data dictionary is three-byte UTF-8.
fn fits_dictionary(text: &str, limit: usize) -> bool {
    text.chars().count() <= limit && text.chars().all(|c| c.len_utf8() < 4)
}

fn first_word(column: &Column) -> String {
    NativeType::parse(&column.native).unwrap_or_default().first_word().to_owned()
}

/// Text from elsewhere compares byte for byte, so that no two of its keys merge.
fn fit_collation(mysql: &MySql, column: &mut Column, notes: &mut Vec<String>) {
    let word = first_word(column);
    let collated = word.ends_with("char") || word.ends_with("text") || word == "enum" || word == "set";
    let own = column.collation.take().filter(|_| collated);
    if let Some(missing) = own.as_ref().filter(|own| !mysql.collations.contains(*own)) {
        notes.push(format!("collation {missing} of column {}: the target lacks it, and compares exactly", column.name));
    }
    let known = [own.as_deref().unwrap_or_default(), "utf8mb4_0900_bin", "utf8mb4_nopad_bin"]
        .into_iter()
        .find(|name| mysql.collations.contains(*name));
    column.collation = collated.then(|| known.unwrap_or("utf8mb4_bin").to_owned());
}

fn bytes_per_char(column: &Column) -> u32 {
    match column.collation.as_deref().and_then(|collation| collation.split('_').next()) {
        None | Some("latin1" | "ascii" | "binary") => 1,
        Some("utf8mb3" | "utf8") => 3,
        Some(_) => 4,
    }
}

/// The most bytes that a column takes in a row or a key. `None` for TEXT, BLOB, JSON and geometry.
fn width(column: &Column) -> Option<u32> {
    match (first_word(column).as_str(), column.ty) {
        ("enum" | "set", _) => Some(8),
        (word, _) if word.ends_with("text") || word.ends_with("blob") => None,
        (_, Type::Char { length: size } | Type::Binary { length: size }) => Some(size * bytes_per_char(column)),
        (_, Type::Text { limit } | Type::Bytes { limit }) => Some(limit? * bytes_per_char(column)),
        (_, Type::Json | Type::Jsonb) => None,
        (_, Type::Decimal { precision, .. }) => Some(u32::from(precision) / 2 + 2),
        (_, Type::Int { bits, .. }) => Some(u32::from(bits) / 8),
        (_, Type::Uuid) => Some(16),
        _ => Some(8),
    }
}

fn resize(column: &mut Column, chars: Option<u32>) {
    (column.ty, column.native) = match (column.ty.is_bytes(), chars) {
        (true, Some(limit)) => (Type::Bytes { limit: chars }, format!("varbinary({limit})")),
        (false, Some(limit)) => (Type::Text { limit: chars }, format!("varchar({limit})")),
        (true, None) => (Type::BYTES, "blob".into()),
        (false, None) => (Type::TEXT, "text".into()),
    };
}

/// The widest that each wide column may be, so that all fit in one key. `None` if they already do.
fn fair_share(widths: &[Option<u32>]) -> Option<u32> {
    let total = |share: u32| widths.iter().map(|width| width.map_or(share, |width| width.min(share))).sum::<u32>();
    let fits = widths.iter().all(Option::is_some) && total(u32::MAX) <= MAX_KEY_BYTES;
    (!fits).then(|| (0..=MAX_KEY_BYTES).rev().find(|&share| total(share) <= MAX_KEY_BYTES).unwrap_or(0))
}

fn fit_key(mysql: &MySql, table: &mut Table, chosen: &[String], notes: &mut Vec<String>) {
    let key = table.primary_key.clone();
    let widths: Vec<_> = key.iter().filter_map(|name| table.column(name)).map(width).collect();
    let Some(share) = fair_share(&widths) else { return };
    for column in table.columns.iter_mut().filter(|column| key.contains(&column.name) && !chosen.contains(&column.name))
    {
        if width(column).is_none_or(|width| width > share) {
            // JSON has no collation until it has become text.
            resize(column, Some(0));
            fit_collation(mysql, column, notes);
            resize(column, Some(share / bytes_per_char(column)));
            notes.push(format!(
                "the full length of key column {}: MySQL's keys allow {}, and a longer value stops the table",
                column.name, column.native
            ));
        }
    }
}

/// Moves the widest columns off the row until it fits.
fn fit_row(table: &mut Table, chosen: &[String]) {
    let in_row = |column: &Column| width(column).map_or(12, |width| width + 2);
    let on_page =
        |column: &Column| width(column).filter(|&width| width < 256).map_or(OFF_PAGE_BYTES, |width| width + 1);
    let indexed: Vec<_> = table.indexes.iter().flat_map(Index::columns).collect();
    for (size, limit) in [(&in_row as &dyn Fn(&Column) -> u32, MAX_ROW_BYTES), (&on_page, MAX_PAGE_BYTES)] {
        let mut total: u32 = table.columns.iter().map(size).sum();
        let movable = |column: &&mut Column| {
            (column.ty.is_text() || column.ty.is_bytes())
                && size(column) > OFF_PAGE_BYTES
                && !table.primary_key.contains(&column.name)
                && !chosen.contains(&column.name)
        };
        let mut candidates: Vec<_> = table.columns.iter_mut().filter(movable).collect();
        candidates.sort_by_key(|column| (indexed.contains(&column.name), std::cmp::Reverse(size(column))));
        for column in candidates {
            if total <= limit {
                break;
            }
            total -= size(column);
            resize(column, None);
            total += size(column);
        }
    }
}

fn fit_index(table: &Table, mut index: Index, notes: &mut Vec<String>) -> Option<Index> {
    let columns: Vec<_> = index.parts.iter().filter_map(|part| table.column(&part.column)).collect();
    if index.parts.len() > MAX_KEY_PARTS || columns.iter().any(|column| matches!(column.ty, Type::Json | Type::Jsonb)) {
        notes.push(format!("index {}: MySQL indexes no JSON, and at most {MAX_KEY_PARTS} columns", index.name));
        return None;
    }
    let part_width = |(part, column): (&crate::schema::IndexPart, &&Column)| {
        part.prefix.map(|chars| chars * bytes_per_char(column)).or(width(column))
    };
    let widths: Vec<_> = index.parts.iter().zip(&columns).map(part_width).collect();
    if let Some(share) = fair_share(&widths) {
        for ((part, column), width) in index.parts.iter_mut().zip(&columns).zip(widths) {
            if width.is_none_or(|width| width > share) {
                part.prefix = Some((share / bytes_per_char(column)).min(255));
            }
        }
        // A unique prefix would refuse rows that the source holds.
        if std::mem::take(&mut index.unique) {
            notes.push(format!("the uniqueness of index {}, whose columns are too wide for a MySQL key", index.name));
        }
    }
    Some(index)
}

/// A table has one AUTO_INCREMENT column, and it starts an index.
fn fit_sequences(table: &mut Table, notes: &mut Vec<String>) {
    let leaders: Vec<_> = table
        .primary_key
        .first()
        .into_iter()
        .chain(table.indexes.iter().map(|index| &index.parts[0].column))
        .cloned()
        .collect();
    let counts = |name: &String| {
        table.column(name).is_some_and(|column| {
            column.sequence.is_some() && !column.nullable && matches!(column.ty, Type::Int { .. })
        })
    };
    let kept = leaders.into_iter().find(counts);
    for column in table.columns.iter_mut().filter(|column| Some(&column.name) != kept.as_ref()) {
        if column.sequence.take().is_some() {
            notes.push(format!(
                "the sequence of column {}: MySQL has one for each table, on an indexed column",
                column.name
            ));
        }
    }
}
