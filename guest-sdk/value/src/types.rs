use std::fmt;
use std::str::FromStr;

use crate::decimal::MAX_PRECISION;

/// What a column holds, whichever database it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// 0 or 1.
    Bool,
    Int {
        bits: u8,
        unsigned: bool,
    },
    /// A string of up to 64 bits, as an unsigned number.
    Bits {
        width: u8,
    },
    /// Stored widened to 64 bits, which is exact.
    Float32,
    Float64,
    Decimal {
        precision: u16,
        scale: u16,
    },
    /// A decimal number of any size and scale.
    Numeric,
    /// Space-padded text, stored without its padding.
    Char {
        length: u32,
    },
    /// Text of at most `limit` characters.
    Text {
        limit: Option<u32>,
    },
    /// Exactly `length` bytes.
    Binary {
        length: u32,
    },
    Bytes {
        limit: Option<u32>,
    },
    /// Days since 1970-01-01.
    Date,
    /// Microseconds since midnight, up to 24:00:00. `precision` counts digits after the second.
    Time {
        precision: u8,
    },
    /// Signed microseconds.
    Duration {
        precision: u8,
    },
    /// A wall clock reading: microseconds since 1970-01-01 00:00.
    DateTime {
        precision: u8,
    },
    /// A point in time: microseconds since 1970-01-01 00:00 UTC.
    Instant {
        precision: u8,
    },
    /// 16 bytes.
    Uuid,
    /// JSON whose spelling, key order and repeated keys are kept.
    Json,
    /// JSON that a database has normalised.
    Jsonb,
    /// A SQLite value of any storage class: a tag byte, then its bytes. Only SQLite reads it.
    Any,
}

/// How the values of a type are stored in a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `i64`
    Int,
    /// `f64`
    Float,
    /// `i128`, to be divided by ten to the type's scale
    Decimal,
    /// UTF-8
    Text,
    Bytes,
}

impl Type {
    pub const TEXT: Self = Self::Text { limit: None };
    pub const BYTES: Self = Self::Bytes { limit: None };
    pub const INT32: Self = Self::signed(32);
    pub const INT64: Self = Self::signed(64);

    pub const fn signed(bits: u8) -> Self {
        Self::Int { bits, unsigned: false }
    }

    #[inline]
    pub fn layout(self) -> Layout {
        match self {
            Self::Int { bits: 64, unsigned: true } | Self::Bits { .. } => Layout::Decimal,
            Self::Decimal { precision, .. } if precision <= MAX_PRECISION => Layout::Decimal,
            Self::Float32 | Self::Float64 => Layout::Float,
            Self::Decimal { .. } | Self::Numeric => Layout::Text,
            Self::Char { .. } | Self::Text { .. } | Self::Json | Self::Jsonb => Layout::Text,
            Self::Binary { .. } | Self::Bytes { .. } | Self::Uuid | Self::Any => Layout::Bytes,
            Self::Bool | Self::Int { .. } | Self::Date | Self::Time { .. } => Layout::Int,
            Self::Duration { .. } | Self::DateTime { .. } | Self::Instant { .. } => Layout::Int,
        }
    }

    /// The least and greatest value of a type of whole numbers.
    #[inline]
    pub fn int_range(self) -> Option<(i128, i128)> {
        match self {
            Self::Bool => Some((0, 1)),
            Self::Int { bits, unsigned: true } | Self::Bits { width: bits } => Some((0, (1 << bits) - 1)),
            Self::Int { bits, unsigned: false } => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            _ => None,
        }
    }

    /// Digits after the point of a decimal; 0 for every other type.
    #[inline]
    pub fn scale(self) -> u16 {
        match self {
            Self::Decimal { scale, .. } => scale,
            _ => 0,
        }
    }

    #[inline]
    pub fn is_number(self) -> bool {
        self.int_range().is_some()
            || matches!(self, Self::Float32 | Self::Float64 | Self::Decimal { .. } | Self::Numeric)
    }

    /// Text and nothing more: not JSON, and not a number that is stored as text.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Char { .. } | Self::Text { .. })
    }

    /// Bytes and nothing more.
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Binary { .. } | Self::Bytes { .. })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => write!(f, "bool"),
            Self::Int { bits, unsigned: false } => write!(f, "int{bits}"),
            Self::Int { bits, unsigned: true } => write!(f, "uint{bits}"),
            Self::Bits { width } => write!(f, "bits({width})"),
            Self::Float32 => write!(f, "float32"),
            Self::Float64 => write!(f, "float64"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Numeric => write!(f, "numeric"),
            Self::Char { length } => write!(f, "char({length})"),
            Self::Text { limit: None } => write!(f, "text"),
            Self::Text { limit: Some(limit) } => write!(f, "text({limit})"),
            Self::Binary { length } => write!(f, "binary({length})"),
            Self::Bytes { limit: None } => write!(f, "bytes"),
            Self::Bytes { limit: Some(limit) } => write!(f, "bytes({limit})"),
            Self::Date => write!(f, "date"),
            Self::Time { precision } => write!(f, "time({precision})"),
            Self::Duration { precision } => write!(f, "duration({precision})"),
            Self::DateTime { precision } => write!(f, "datetime({precision})"),
            Self::Instant { precision } => write!(f, "instant({precision})"),
            Self::Uuid => write!(f, "uuid"),
            Self::Json => write!(f, "json"),
            Self::Jsonb => write!(f, "jsonb"),
            Self::Any => write!(f, "any"),
        }
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).ok_or_else(|| format!("`{}` is not a portable type", text.escape_debug()))
    }
}

fn parse(text: &str) -> Option<Type> {
    let (name, sizes) = match text.split_once('(') {
        None => (text, Vec::new()),
        Some((name, rest)) => {
            let sizes = rest.strip_suffix(')')?.split(',').map(|size| size.trim().parse().ok());
            (name, sizes.collect::<Option<Vec<u32>>>()?)
        }
    };
    let precision = match sizes[..] {
        [] => Some(6),
        [digits @ 0..=6] => Some(digits as u8),
        _ => None,
    };
    Some(match (name, &sizes[..]) {
        ("bool", []) => Type::Bool,
        ("int8" | "int16" | "int24" | "int32" | "int64", []) => Type::signed(name[3..].parse().ok()?),
        ("uint8" | "uint16" | "uint24" | "uint32" | "uint64", []) => {
            Type::Int { bits: name[4..].parse().ok()?, unsigned: true }
        }
        ("bits", &[width @ 1..=64]) => Type::Bits { width: width as u8 },
        ("float32", []) => Type::Float32,
        ("float64", []) => Type::Float64,
        ("decimal", &[precision @ 1..=1000, scale]) if scale <= precision => {
            Type::Decimal { precision: precision as u16, scale: scale as u16 }
        }
        ("numeric", []) => Type::Numeric,
        ("char", &[length]) => Type::Char { length },
        ("text", [] | [_]) => Type::Text { limit: sizes.first().copied() },
        ("binary", &[length]) => Type::Binary { length },
        ("bytes", [] | [_]) => Type::Bytes { limit: sizes.first().copied() },
        ("date", []) => Type::Date,
        ("time", _) => Type::Time { precision: precision? },
        ("duration", _) => Type::Duration { precision: precision? },
        ("datetime", _) => Type::DateTime { precision: precision? },
        ("instant", _) => Type::Instant { precision: precision? },
        ("uuid", []) => Type::Uuid,
        ("json", []) => Type::Json,
        ("jsonb", []) => Type::Jsonb,
        ("any", []) => Type::Any,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_reads_back() {
        let names = "bool int8 uint24 uint64 bits(12) float32 float64 decimal(65,30) numeric char(4) text text(9) \
                     binary(16) bytes bytes(3) date time(0) duration(2) datetime(6) instant(3) uuid json jsonb any";
        for name in names.split_whitespace() {
            assert_eq!(name.parse::<Type>().map(|ty| ty.to_string()).as_deref(), Ok(name));
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for name in ["int7", "bits(0)", "bits(65)", "decimal(2,3)", "time(7)", "text(", "text(-1)", "text; DROP", ""] {
            assert!(name.parse::<Type>().is_err(), "{name}");
        }
    }
}
