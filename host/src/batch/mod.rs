//! Rows in Arrow columns: the one format between readers, guests and writers.

mod builder;
mod cast;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray, UInt32Array};
pub use builder::{BatchBuilder, BatchSize, ValuesBuilder};
pub use cast::{cast, cast_text, common, holds};

use crate::error::{Error, Rejection, Result};
use crate::schema::{Cell, Layout};

/// One column of a batch, in the [`Layout`] of its type. Clones share their buffers.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    Int(Int64Array),
    Float(Float64Array),
    Decimal(Decimal128Array),
    Text(StringArray),
    Bytes(BinaryArray),
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Values>,
    /// Rows that must not be written. Where a value was at fault, NULL stands in for it.
    pub rejected: Vec<Rejection>,
    /// For changes, two more columns: each row's operation, and its commit time. Empty for a copy.
    pub stamps: Vec<Values>,
}

impl Values {
    /// The same value in every row.
    pub fn repeat(layout: Layout, cell: Cell<'_>, rows: usize) -> Self {
        let mut builder = ValuesBuilder::new(layout);
        (0..rows).for_each(|_| builder.push(cell));
        builder.finish(&mut |_| {})
    }

    #[inline(always)]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Int(array) if array.is_valid(row) => Cell::Int(array.value(row)),
            Self::Float(array) if array.is_valid(row) => Cell::Float(array.value(row)),
            Self::Decimal(array) if array.is_valid(row) => Cell::Decimal(array.value(row)),
            Self::Text(array) if array.is_valid(row) => Cell::Text(array.value(row)),
            Self::Bytes(array) if array.is_valid(row) => Cell::Bytes(array.value(row)),
            _ => Cell::Null,
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.array().len()).map(|row| self.cell(row))
    }

    pub fn array(&self) -> &dyn Array {
        match self {
            Self::Int(array) => array,
            Self::Float(array) => array,
            Self::Decimal(array) => array,
            Self::Text(array) => array,
            Self::Bytes(array) => array,
        }
    }

    /// The bytes that one row's value takes.
    pub fn size_of(&self, row: usize) -> usize {
        match self {
            Self::Int(_) | Self::Float(_) => 8,
            Self::Decimal(_) => 16,
            Self::Text(array) => 4 + array.value(row).len(),
            Self::Bytes(array) => 4 + array.value(row).len(),
        }
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let taken =
            arrow_select::take::take(self.array(), rows, None).map_err(|error| Error::failed(error.to_string()))?;
        Ok(match self {
            Self::Int(_) => Self::Int(taken.as_primitive().clone()),
            Self::Float(_) => Self::Float(taken.as_primitive().clone()),
            Self::Decimal(_) => Self::Decimal(taken.as_primitive().clone()),
            Self::Text(_) => Self::Text(taken.as_string().clone()),
            Self::Bytes(_) => Self::Bytes(taken.as_binary().clone()),
        })
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        match self {
            Self::Int(array) => Self::Int(array.slice(start, rows)),
            Self::Float(array) => Self::Float(array.slice(start, rows)),
            Self::Decimal(array) => Self::Decimal(array.slice(start, rows)),
            Self::Text(array) => Self::Text(array.slice(start, rows)),
            Self::Bytes(array) => Self::Bytes(array.slice(start, rows)),
        }
    }
}

impl Batch {
    pub fn new(rows: usize, columns: Vec<Values>) -> Self {
        Self { rows, columns, rejected: Vec::new(), stamps: Vec::new() }
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let take = |columns: &[Values]| columns.iter().map(|values| values.take(rows)).collect::<Result<_>>();
        Ok(Self { stamps: take(&self.stamps)?, ..Self::new(rows.len(), take(&self.columns)?) })
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        let slice = |columns: &[Values]| columns.iter().map(|values| values.slice(start, rows)).collect();
        Self { stamps: slice(&self.stamps), ..Self::new(rows, slice(&self.columns)) }
    }

    /// The numbers of one of the stamps.
    pub fn stamp(&self, place: usize) -> &[i64] {
        if let Some(Values::Int(numbers)) = self.stamps.get(place) { numbers.values() } else { &[] }
    }

    /// These columns alone.
    pub fn pick(&self, places: &[usize]) -> Self {
        Self {
            stamps: self.stamps.clone(),
            ..Self::new(self.rows, places.iter().map(|&place| self.columns[place].clone()).collect())
        }
    }

    /// With this operation for every row.
    pub fn stamped(mut self, op: i64) -> Self {
        self.stamps[0] = Values::repeat(Layout::Int, Cell::Int(op), self.rows);
        self.rejected.clear();
        self
    }

    /// Without the given rows.
    pub fn without(&self, rows: &std::collections::BTreeSet<usize>) -> Result<Self> {
        self.take(&(0..self.rows).filter(|row| !rows.contains(row)).map(|row| row as u32).collect())
    }
}
