use std::mem::replace;

use arrow_array::{BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use rowferry_value::text;

use super::{Batch, Values};
use crate::error::Rejection;
use crate::schema::{Cell, Column, Layout, Type};

/// Where a batch ends. One row may exceed `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    pub rows: usize,
    pub bytes: usize,
}

/// Builds one column. Each `push_*` is for one layout.
#[derive(Debug)]
pub struct ValuesBuilder {
    layout: Layout,
    /// By row, so that the other values cost nothing here.
    nulls: Vec<u32>,
    ints: Vec<i64>,
    floats: Vec<f64>,
    decimals: Vec<i128>,
    ends: Vec<i32>,
    bytes: Vec<u8>,
}

/// Hands over a buffer, leaving one that will not have to grow for a batch like the last.
fn renew<T>(buffer: &mut Vec<T>) -> Vec<T> {
    replace(buffer, Vec::with_capacity(buffer.len() + buffer.len() / 8))
}

impl ValuesBuilder {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            nulls: Vec::new(),
            ints: Vec::new(),
            floats: Vec::new(),
            decimals: Vec::new(),
            ends: vec![0],
            bytes: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn push_int(&mut self, value: i64) {
        self.ints.push(value);
    }

    #[inline(always)]
    pub fn push_float(&mut self, value: f64) {
        self.floats.push(value);
    }

    #[inline(always)]
    pub fn push_decimal(&mut self, value: i128) {
        self.decimals.push(value);
    }

    /// For text too, which is checked once for the whole column.
    #[inline(always)]
    pub fn push_bytes(&mut self, value: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(value));
    }

    /// Lets `write` append one value's text or bytes.
    #[inline(always)]
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let outcome = write(&mut self.bytes);
        self.ends.push(self.bytes.len() as i32);
        outcome
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    #[inline]
    fn rows(&self) -> usize {
        // Only one layout's buffer is in use.
        self.ints.len() + self.floats.len() + self.decimals.len() + self.ends.len() - 1
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.push(self.rows() as u32);
        match self.layout {
            Layout::Int => self.ints.push(0),
            Layout::Float => self.floats.push(0.0),
            Layout::Decimal => self.decimals.push(0),
            Layout::Text | Layout::Bytes => self.ends.push(self.bytes.len() as i32),
        }
    }

    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        match cell {
            Cell::Null => self.push_null(),
            Cell::Int(value) => self.push_int(value),
            Cell::Float(value) => self.push_float(value),
            Cell::Decimal(value) => self.push_decimal(value),
            Cell::Text(value) => self.push_bytes(value.as_bytes()),
            Cell::Bytes(value) => self.push_bytes(value),
        }
    }

    /// Pushes the value that this text spells, if it spells one.
    pub fn push_parsed(&mut self, ty: Type, spelled: &[u8]) -> Option<()> {
        self.push(text::parse(ty, str::from_utf8(spelled).ok()?, &mut Vec::new())?);
        Some(())
    }

    /// Takes the column. Text that is not UTF-8 becomes NULL, and `not_utf8` is told its row.
    pub fn finish(&mut self, not_utf8: &mut dyn FnMut(usize)) -> Values {
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.rows());
            valid.append_n(self.rows(), true);
            self.nulls.drain(..).for_each(|row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        match self.layout {
            Layout::Int => Values::Int(Int64Array::new(renew(&mut self.ints).into(), nulls)),
            Layout::Float => Values::Float(Float64Array::new(renew(&mut self.floats).into(), nulls)),
            Layout::Decimal => Values::Decimal(Decimal128Array::new(renew(&mut self.decimals).into(), nulls)),
            Layout::Text | Layout::Bytes => {
                let ends = OffsetBuffer::new(renew(&mut self.ends).into());
                let bytes = BinaryArray::new(ends, renew(&mut self.bytes).into(), nulls);
                self.ends.push(0);
                if self.layout == Layout::Bytes {
                    return Values::Bytes(bytes);
                }
                Values::Text(StringArray::try_from_binary(bytes.clone()).unwrap_or_else(|_| {
                    let checked = bytes
                        .iter()
                        .enumerate()
                        .map(|(row, value)| str::from_utf8(value?).inspect_err(|_| not_utf8(row)).ok());
                    checked.collect()
                }))
            }
        }
    }
}

/// Gathers decoded rows until they fill a batch.
#[derive(Debug)]
pub struct BatchBuilder {
    columns: Vec<(Type, ValuesBuilder)>,
    names: Vec<String>,
    size: BatchSize,
    rows: usize,
    bytes: usize,
    rejected: Vec<Rejection>,
}

impl BatchBuilder {
    pub fn new(columns: &[Column], size: BatchSize) -> Self {
        Self {
            columns: columns.iter().map(|column| (column.ty, ValuesBuilder::new(column.ty.layout()))).collect(),
            names: columns.iter().map(|column| column.name.clone()).collect(),
            size,
            rows: 0,
            bytes: 0,
            rejected: Vec::new(),
        }
    }

    /// Adds a row. `decode` pushes each column's value, or pushes nothing and returns `None` for
    /// one that its type cannot hold, which rejects the row.
    #[inline]
    pub fn push_row(&mut self, mut decode: impl FnMut(usize, Type, &mut ValuesBuilder) -> Option<()>) {
        let mut bytes = 0;
        for (place, (ty, values)) in self.columns.iter_mut().enumerate() {
            if decode(place, *ty, values).is_none() {
                values.push_null();
                let reason = format!("the source's value cannot be read as {ty}");
                self.rejected.push(Rejection { row: self.rows, column: Some(self.names[place].clone()), reason });
            }
            bytes += values.bytes.len();
        }
        self.rows += 1;
        self.bytes = bytes + self.rows * self.columns.len() * 8;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn most_rows(&self) -> usize {
        self.size.rows
    }

    pub fn is_full(&self) -> bool {
        self.rows >= self.size.rows || self.bytes >= self.size.bytes
    }

    /// [`Self::take`], keeping no room for more: for one builder among many, which may now stay empty.
    pub fn take_all(&mut self) -> Option<Batch> {
        let batch = self.take();
        self.columns.iter_mut().for_each(|(ty, values)| *values = ValuesBuilder::new(ty.layout()));
        batch
    }

    /// Takes the rows so far, if there are any.
    pub fn take(&mut self) -> Option<Batch> {
        if self.rows == 0 {
            return None;
        }
        let mut rejected = std::mem::take(&mut self.rejected);
        let columns = self.columns.iter_mut().zip(&self.names).map(|((_, values), name)| {
            values.finish(&mut |row| {
                rejected.push(Rejection {
                    row,
                    column: Some(name.clone()),
                    reason: "the text is not valid UTF-8".into(),
                });
            })
        });
        let columns = columns.collect();
        self.bytes = 0;
        Some(Batch { rejected, ..Batch::new(std::mem::take(&mut self.rows), columns) })
    }
}
