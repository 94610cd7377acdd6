//! rowferry's portable types, how their values are stored, and each value's one text form.
//!
//! The host and Rust guests share this crate, so both read a value the same way.

pub mod calendar;
pub mod decimal;
pub mod text;
mod types;

pub use types::{Layout, Type};

/// One value, borrowed from its column. The column's [`Type`] gives it its meaning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    /// SQL's NULL.
    Null,
    /// A value of [`Layout::Int`].
    Int(i64),
    /// A value of [`Layout::Float`].
    Float(f64),
    /// A value of [`Layout::Decimal`], without its scale.
    Decimal(i128),
    /// A value of [`Layout::Text`].
    Text(&'a str),
    /// A value of [`Layout::Bytes`].
    Bytes(&'a [u8]),
}
