//! Batches into COPY rows. No I/O.

use std::ops::Range;

use rowferry_value::text;

use super::binary::{self, Field, HEADER};
use super::types;
use crate::batch::Batch;
use crate::connector::sql::tsv;
use crate::error::Rejection;
use crate::schema::{Cell, Column, Table, Type};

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

    /// Fails over the first row that the server could not hold.
    pub fn rows<'b>(&'b self, batch: &'b Batch) -> Result<Rows<'b>, Rejection> {
        let (mut fields, mut refused) = (Vec::new(), Vec::new());
        for (column, values) in self.columns.iter().zip(&batch.columns) {
            refused.extend(types::first_refused(column.ty, values).map(|(row, fault)| (row, column, fault)));
            match self.binary.then(|| Field::of(column.ty, values)).transpose() {
                Ok(field) => fields.extend(field),
                Err(row) => refused.push((row, column, "is out of PostgreSQL's range")),
            }
        }
        match refused.into_iter().min_by_key(|(row, ..)| *row) {
            Some((row, column, fault)) => Err(Rejection::of_value(row, &column.name, fault)),
            None => Ok(Rows { encoder: self, batch, fields, left: 0..batch.rows }),
        }
    }
}

/// The rows of a batch that are still to be written.
pub struct Rows<'a> {
    encoder: &'a Encoder<'a>,
    batch: &'a Batch,
    fields: Vec<Field>,
    left: Range<usize>,
}

impl Rows<'_> {
    /// Adds rows until `out` has `enough` bytes. False if they ran out first.
    pub fn fill(&mut self, out: &mut Vec<u8>, enough: usize) -> bool {
        let Encoder { columns, binary } = *self.encoder;
        while out.len() < enough && !self.left.is_empty() {
            if binary {
                binary::write_block(&self.fields, &mut self.left, enough, out);
            } else if let Some(row) = self.left.next() {
                tsv::write_row(self.batch, row, out, |place, cell, out| write_text(columns[place].ty, cell, out));
            }
        }
        out.len() >= enough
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
