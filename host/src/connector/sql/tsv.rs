//! The tab-separated form that PostgreSQL's text COPY and MySQL's LOAD DATA both read.

use crate::batch::Batch;
use crate::schema::Cell;

/// Appends one row. `spell` appends the plain text of a value that is not NULL; that of
/// text and bytes is then escaped.
#[inline]
pub fn write_row(batch: &Batch, row: usize, out: &mut Vec<u8>, mut spell: impl FnMut(usize, Cell<'_>, &mut Vec<u8>)) {
    for (place, values) in batch.columns.iter().enumerate() {
        match values.cell(row) {
            Cell::Null => out.extend_from_slice(b"\\N"),
            cell @ (Cell::Text(_) | Cell::Bytes(_)) => {
                let start = out.len();
                spell(place, cell, out);
                escape_from(start, out);
            }
            cell => spell(place, cell, out),
        }
        out.push(if place + 1 == batch.columns.len() { b'\n' } else { b'\t' });
    }
}

#[inline]
fn escape_from(start: usize, out: &mut Vec<u8>) {
    // Without an early exit, the compiler tests many bytes at once.
    if !out[start..].iter().fold(false, |found, byte| found | matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        return;
    }
    out.split_off(start).into_iter().for_each(|byte| write_escaped(byte, out));
}

#[inline]
pub fn write_escaped(byte: u8, out: &mut Vec<u8>) {
    match byte {
        b'\\' => out.extend_from_slice(b"\\\\"),
        b'\t' => out.extend_from_slice(b"\\t"),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        _ => out.push(byte),
    }
}
