//! The Rust types that a column's values can be handled as.

use crate::{Cell, Layout, Type};

/// What a [`Column`](crate::Column) is read and written as.
///
/// | Rust | columns |
/// |---|---|
/// | `str` | any, in its [text form](crate::text) |
/// | `i64` | whole numbers but `uint64`; dates as days and times as microseconds (see [`Type`]) |
/// | `bool` | `bool` |
/// | `f64` | `float32`, `float64` |
/// | `i128` | decimals of up to 38 digits without their point, `uint64`, `bits` |
/// | `[u8]` | `bytes`, `binary`, `uuid` |
/// | [`Dynamic`] | any, as a [`Cell`] |
pub trait Value {
    type Borrowed<'a>: Copy;
    #[doc(hidden)]
    const NAME: &'static str;
    #[doc(hidden)]
    const AS_TEXT: bool = false;
    #[doc(hidden)]
    fn accepts(ty: Type) -> bool;
    #[doc(hidden)]
    fn from_cell(cell: Cell<'_>) -> Option<Self::Borrowed<'_>>;
    #[doc(hidden)]
    fn to_cell(value: Self::Borrowed<'_>) -> Cell<'_>;
}

/// For a column whose type is known only at run time.
pub enum Dynamic {}

macro_rules! value {
    ($rust:ty, $borrowed:ty, $variant:ident $(, $as_text:literal)?) => {
        impl Value for $rust {
            type Borrowed<'a> = $borrowed;
            const NAME: &'static str = stringify!($rust);
            $(const AS_TEXT: bool = $as_text;)?

            fn accepts(ty: Type) -> bool {
                Self::AS_TEXT || ty.layout() == Layout::$variant
            }

            #[inline]
            fn from_cell(cell: Cell<'_>) -> Option<Self::Borrowed<'_>> {
                if let Cell::$variant(value) = cell { Some(value) } else { None }
            }

            #[inline]
            fn to_cell(value: Self::Borrowed<'_>) -> Cell<'_> {
                Cell::$variant(value)
            }
        }
    };
}

value!(str, &'a str, Text, true);
value!([u8], &'a [u8], Bytes);
value!(i64, i64, Int);
value!(f64, f64, Float);
value!(i128, i128, Decimal);

impl Value for bool {
    type Borrowed<'a> = bool;
    const NAME: &'static str = "bool";

    fn accepts(ty: Type) -> bool {
        ty == Type::Bool
    }

    fn from_cell(cell: Cell<'_>) -> Option<bool> {
        i64::from_cell(cell).map(|value| value != 0)
    }

    fn to_cell(value: Self::Borrowed<'_>) -> Cell<'_> {
        Cell::Int(value.into())
    }
}

impl Value for Dynamic {
    type Borrowed<'a> = Cell<'a>;
    const NAME: &'static str = "Dynamic";

    fn accepts(_: Type) -> bool {
        true
    }

    fn from_cell(cell: Cell<'_>) -> Option<Cell<'_>> {
        (cell != Cell::Null).then_some(cell)
    }

    fn to_cell(value: Self::Borrowed<'_>) -> Cell<'_> {
        value
    }
}
