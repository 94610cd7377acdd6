//! The per-row API, on top of the columnar one. Nothing here allocates for a row.

use std::fmt;

use crate::{Batch, Column, Operation, Output, Result, Value};

/// One input row, and the output row that is being made from it.
pub struct Row<'a> {
    batch: &'a Batch<'a>,
    output: &'a mut Output,
    place: usize,
    /// Whether the guest has said how many rows this one gives.
    decided: bool,
}

impl<'a> Row<'a> {
    #[inline]
    pub(crate) fn visit(
        batch: &'a Batch<'a>,
        output: &'a mut Output,
        place: usize,
        handle: impl FnOnce(&mut Self) -> Result,
    ) {
        let mut row = Self { batch, output, place, decided: false };
        match handle(&mut row) {
            Ok(()) if row.decided => row.output.discard(),
            Ok(()) => row.emit(),
            Err(reason) => row.output.reject(place, reason),
        }
    }

    pub fn operation(&self) -> Operation {
        self.batch.operation(self.place)
    }

    /// The input's value, or `None` for NULL.
    #[inline]
    pub fn get<T: Value + ?Sized>(&self, column: Column<T>) -> Option<T::Borrowed<'a>> {
        self.batch.get(column, self.place)
    }

    #[inline]
    pub fn set<T: Value + ?Sized>(&mut self, column: Column<T>, value: T::Borrowed<'_>) {
        self.output.set(column, Some(value));
    }

    pub fn set_null<T: Value + ?Sized>(&mut self, column: Column<T>) {
        self.output.set(column, None);
    }

    /// Sets a value to the text that is then written, straight into the column.
    #[inline]
    pub fn write(&mut self, column: Column<str>) -> TextWriter<'_> {
        TextWriter(self.output.builder(column).open())
    }

    /// Gives no output row, or no more. Needs [`Table::filter`](crate::Table::filter).
    #[inline]
    pub fn skip(&mut self) {
        self.decided = true;
    }

    /// Ends an output row, and starts another. A row that neither skips nor emits is emitted once.
    /// More than one needs [`Table::fan_out`](crate::Table::fan_out).
    #[inline]
    pub fn emit(&mut self) {
        self.decided = true;
        self.output.emit(self.batch, self.place);
    }
}

/// Appends to one text value. `write!` works on it too.
pub struct TextWriter<'a>(&'a mut Vec<u8>);

impl TextWriter<'_> {
    #[inline]
    pub fn push(&mut self, c: char) {
        match u8::try_from(c) {
            Ok(byte) if byte.is_ascii() => self.0.push(byte),
            _ => self.push_str(c.encode_utf8(&mut [0; 4])),
        }
    }

    #[inline]
    pub fn push_str(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    /// Appends text with its ASCII letters in lower case.
    #[inline]
    pub fn push_ascii_lowercase(&mut self, text: &str) {
        self.0.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    }
}

impl Extend<char> for TextWriter<'_> {
    #[inline]
    fn extend<I: IntoIterator<Item = char>>(&mut self, chars: I) {
        chars.into_iter().for_each(|c| self.push(c));
    }
}

impl fmt::Write for TextWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_str(text);
        Ok(())
    }
}
