//! The columnar API.

use crate::abi::api;
use crate::{Cell, Column, Layout, Result, Table, Value};

/// A column's buffers, as the ABI passes them.
pub type RawColumn = api::Column;

/// Why a row is here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It was read from the table.
    Copy,
    Insert,
    Update,
    Delete,
}

struct Input<'a> {
    raw: &'a RawColumn,
    layout: Layout,
    /// The data of a text column, checked once.
    text: &'a str,
}

/// The columns that the guest reads, for some rows.
pub struct Batch<'a> {
    rows: usize,
    operations: &'a [u8],
    columns: Vec<Input<'a>>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(batch: &'a api::Batch, table: &Table) -> Result<Self> {
        let input = |(raw, &layout): (&'a RawColumn, &Layout)| -> Result<_> {
            Ok(Input { raw, layout, text: if layout == Layout::Text { str::from_utf8(&raw.data)? } else { "" } })
        };
        let columns = batch.columns.iter().zip(&table.read_layouts).map(input).collect::<Result<_>>()?;
        Ok(Self { rows: batch.rows as usize, operations: &batch.operations, columns })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn operation(&self, row: usize) -> Operation {
        match self.operations.get(row) {
            Some(1) => Operation::Insert,
            Some(2) => Operation::Update,
            Some(3) => Operation::Delete,
            _ => Operation::Copy,
        }
    }

    /// A value, or `None` for NULL and for a column that is not read.
    #[inline]
    pub fn get<T: Value + ?Sized>(&self, column: Column<T>, row: usize) -> Option<T::Borrowed<'a>> {
        T::from_cell(self.cell(column.read?, row))
    }

    /// The buffers of a column that is read.
    pub fn raw<T: ?Sized>(&self, column: Column<T>) -> Option<&'a RawColumn> {
        Some(self.columns[column.read?].raw)
    }

    #[inline(always)]
    pub(crate) fn cell(&self, place: usize, row: usize) -> Cell<'a> {
        let Input { raw, layout, text } = self.columns[place];
        cell(raw, layout, text, row)
    }
}

#[inline(always)]
pub(crate) fn cell<'a>(raw: &'a RawColumn, layout: Layout, text: &'a str, row: usize) -> Cell<'a> {
    let range = || raw.offsets[row] as usize..raw.offsets[row + 1] as usize;
    match layout {
        _ if raw.validity.get(row / 8).is_some_and(|bits| bits >> (row % 8) & 1 == 0) => Cell::Null,
        Layout::Int => Cell::Int(i64::from_le_bytes(raw.data.as_chunks().0[row])),
        Layout::Float => Cell::Float(f64::from_le_bytes(raw.data.as_chunks().0[row])),
        Layout::Decimal => Cell::Decimal(i128::from_le_bytes(raw.data.as_chunks().0[row])),
        Layout::Text => Cell::Text(&text[range()]),
        Layout::Bytes => Cell::Bytes(&raw.data[range()]),
    }
}

/// One written column. Its last value stays open, to be replaced, until the row ends.
pub(crate) struct Builder {
    pub raw: RawColumn,
    layout: Layout,
    fallback: Option<usize>,
    rows: usize,
    /// Where the open value starts in the data.
    start: usize,
    /// Whether the open value is set, and if so whether it is other than NULL.
    state: Option<bool>,
}

impl Builder {
    pub fn new(layout: Layout, fallback: Option<usize>, rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::new();
        if matches!(layout, Layout::Text | Layout::Bytes) {
            offsets.reserve(rows + 1);
            offsets.push(0);
        }
        let raw =
            RawColumn { validity: Vec::with_capacity(rows.div_ceil(8)), offsets, data: Vec::with_capacity(bytes) };
        Self { raw, layout, fallback, rows: 0, start: 0, state: None }
    }

    /// Empties the open value, and returns the buffer to append it to.
    #[inline]
    pub fn open(&mut self) -> &mut Vec<u8> {
        self.state = Some(true);
        self.raw.data.truncate(self.start);
        &mut self.raw.data
    }

    #[inline(always)]
    pub fn set(&mut self, cell: Cell<'_>) {
        let layout = self.layout;
        let data = self.open();
        match (cell, layout) {
            (Cell::Int(value), Layout::Int) => data.extend_from_slice(&value.to_le_bytes()),
            (Cell::Float(value), Layout::Float) => data.extend_from_slice(&value.to_le_bytes()),
            (Cell::Decimal(value), Layout::Decimal) => data.extend_from_slice(&value.to_le_bytes()),
            (Cell::Text(value), Layout::Text) => data.extend_from_slice(value.as_bytes()),
            (Cell::Bytes(value), Layout::Bytes) => data.extend_from_slice(value),
            (Cell::Null, Layout::Int | Layout::Float) => data.extend_from_slice(&[0; 8]),
            (Cell::Null, Layout::Decimal) => data.extend_from_slice(&[0; 16]),
            (Cell::Null, _) => {}
            _ => panic!("a column stored as {layout:?} was given another kind of value"),
        }
        self.state = Some(!matches!(cell, Cell::Null));
    }

    #[inline(always)]
    pub fn end_row(&mut self) {
        if self.rows.is_multiple_of(8) {
            self.raw.validity.push(0);
        }
        self.raw.validity[self.rows / 8] |= u8::from(self.state.take() == Some(true)) << (self.rows % 8);
        (self.rows, self.start) = (self.rows + 1, self.raw.data.len());
        if !self.raw.offsets.is_empty() {
            self.raw.offsets.push(self.start as u32);
        }
    }
}

/// The rows that the guest writes, in the order of the rows that they come from.
pub struct Output {
    columns: Vec<Builder>,
    sources: Vec<u32>,
    rejected: Vec<api::Rejection>,
    /// Whether whole columns were given, with a row for each input row.
    replaced: bool,
}

impl Output {
    pub(crate) fn new(table: &Table, batch: &Batch<'_>) -> Self {
        let bytes =
            |fallback: Option<usize>| fallback.map_or(batch.rows * 8, |place| batch.columns[place].raw.data.len());
        let columns = table
            .written
            .iter()
            .map(|column| Builder::new(column.layout, column.fallback, batch.rows, bytes(column.fallback)));
        Self {
            columns: columns.collect(),
            sources: Vec::with_capacity(batch.rows),
            rejected: Vec::new(),
            replaced: false,
        }
    }

    #[inline]
    pub(crate) fn builder<T: ?Sized>(&mut self, column: Column<T>) -> &mut Builder {
        &mut self.columns[column.write.expect("this column was declared with `read`; use `edit` or `change` to set it")]
    }

    /// Sets a value of the next output row.
    #[inline]
    pub fn set<T: Value + ?Sized>(&mut self, column: Column<T>, value: Option<T::Borrowed<'_>>) {
        self.builder(column).set(value.map_or(Cell::Null, T::to_cell));
    }

    /// Ends an output row that comes from this input row.
    #[inline]
    pub fn emit(&mut self, batch: &Batch<'_>, row: usize) {
        for builder in &mut self.columns {
            if builder.state.is_none() {
                builder.set(builder.fallback.map_or(Cell::Null, |place| batch.cell(place, row)));
            }
            builder.end_row();
        }
        self.sources.push(row as u32);
    }

    /// Forgets the values set since the last output row.
    #[inline]
    pub fn discard(&mut self) {
        self.columns.iter_mut().for_each(|builder| builder.state = None);
    }

    /// Rejects an input row. rowferry writes nothing that was made from it.
    pub fn reject(&mut self, row: usize, reason: impl ToString) {
        self.discard();
        self.rejected.push(api::Rejection { row: row as u32, reason: reason.to_string() });
    }

    /// Gives a whole column at once, with a value for each input row. It stands instead of `emit`,
    /// so every written column must be given this way.
    pub fn replace<T: ?Sized>(&mut self, column: Column<T>, raw: RawColumn) {
        let builder = self.builder(column);
        (builder.start, builder.raw) = (raw.data.len(), raw);
        self.replaced = true;
    }

    pub(crate) fn finish(self, rows: usize) -> api::Output {
        let one_each = self.replaced || self.sources.iter().copied().eq(0..rows as u32);
        let columns = self.columns.into_iter().map(|mut builder| {
            builder.raw.data.truncate(builder.start);
            builder.raw
        });
        api::Output {
            columns: columns.collect(),
            sources: (!one_each).then_some(self.sources),
            rejected: self.rejected,
        }
    }
}
