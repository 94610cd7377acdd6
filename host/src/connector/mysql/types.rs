//! MySQL's and MariaDB's types.

use rowferry_value::calendar::{self, DAY};
use rowferry_value::decimal;

use super::{MySql, ddl, fit};
use crate::connector::sql::native::NativeType;
use crate::connector::{Design, Rules, Writing};
use crate::schema::{Cell, Column, Ddl, Engine, Table, Type};

/// 0001-01-01 to 9999-12-31.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
/// Longer text is stored off the row anyway.
const MAX_VARCHAR: u32 = 16_000;

pub fn portable(native: &str, mariadb: bool) -> Option<Type> {
    let native = NativeType::parse(native)?;
    let int =
        |bits| Type::Int { bits, unsigned: native.words.contains("unsigned") || native.words.contains("zerofill") };
    let precision = native.size(0).unwrap_or(0).min(6);
    let label_lengths = native.labels.iter().map(|label| label.chars().count() as u32);
    Some(match native.first_word() {
        // TINYINT(1) is a number too: nothing stops it from holding 7.
        "tinyint" | "bool" | "boolean" => int(8),
        "smallint" => int(16),
        "mediumint" => int(24),
        "int" | "integer" => int(32),
        "bigint" => int(64),
        "year" => Type::signed(16),
        "bit" => match native.size(0).unwrap_or(1) {
            1 => Type::Bool,
            width => Type::Bits { width: width.min(64) },
        },
        "float" => Type::Float32,
        "double" | "real" => Type::Float64,
        "decimal" | "numeric" => {
            let precision = native.size(0).unwrap_or(10);
            Type::Decimal { precision, scale: native.size(1).unwrap_or(0).min(precision) }
        }
        "char" => Type::Char { length: native.size(0).unwrap_or(1) },
        "varchar" => Type::Text { limit: native.size(0) },
        "tinytext" => Type::Text { limit: Some(255) },
        "text" | "mediumtext" | "longtext" => Type::TEXT,
        "enum" => Type::Text { limit: label_lengths.max() },
        "set" => Type::Text { limit: Some(label_lengths.map(|length| length + 1).sum::<u32>().saturating_sub(1)) },
        "binary" => Type::Binary { length: native.size(0).unwrap_or(1) },
        "varbinary" => Type::Bytes { limit: native.size(0) },
        "tinyblob" => Type::Bytes { limit: Some(255) },
        "blob" | "mediumblob" | "longblob" => Type::BYTES,
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon" => {
            Type::BYTES
        }
        "geometrycollection" => Type::BYTES,
        "geomcollection" if !mariadb => Type::BYTES,
        "date" => Type::Date,
        "time" => Type::Duration { precision },
        "datetime" => Type::DateTime { precision },
        "timestamp" => Type::Instant { precision },
        // MariaDB's JSON is text with a check.
        "json" if mariadb => Type::Json,
        "json" => Type::Jsonb,
        "uuid" if mariadb => Type::Uuid,
        "inet4" | "inet6" if mariadb => Type::Text { limit: Some(45) },
        _ => return None,
    })
}

/// The type of a column that the catalog describes. What is unknown is read as its bytes.
pub fn described(native: &str, mariadb: bool) -> Type {
    portable(native, mariadb).unwrap_or(Type::BYTES)
}

#[inline]
pub fn refuses(ty: Type, cell: Cell<'_>) -> Option<&'static str> {
    const NOT_FINITE: &str = "is NaN or infinite, which MySQL cannot hold";
    let outside =
        |days: i64| (!DAYS.contains(&days) && !calendar::is_odd(days)).then_some("is outside the years 1 to 9999");
    match (ty, cell) {
        (_, Cell::Float(value)) => (!value.is_finite()).then_some(NOT_FINITE),
        (_, Cell::Decimal(decimal::NAN)) | (Type::Decimal { .. }, Cell::Text("NaN")) => Some(NOT_FINITE),
        (Type::Date, Cell::Int(days)) => outside(days),
        (Type::DateTime { .. } | Type::Instant { .. }, Cell::Int(micros)) => outside(micros.div_euclid(DAY)),
        _ => None,
    }
}

impl Design for MySql {
    fn writing(&self) -> Writing {
        Writing { alters_in_commits: false, ..Writing::SERVER }
    }

    fn rules(&self) -> Rules {
        Rules {
            name_limit: (64, usize::MAX),
            columns_ignore_case: true,
            tables_ignore_case: self.tables_ignore_case,
            has_schemas: false,
            reaches_schemas: true,
            has_collations: true,
            has_comments: true,
            indexes_named_per_table: true,
            key_before_rows: true,
            max_writers: usize::MAX,
            wants_key_order: true,
        }
    }

    fn portable(&self, native: &str) -> Option<Type> {
        portable(native, self.mariadb)
    }

    fn keeps(&self, column: &Column) -> bool {
        !column.local_type && self.portable(&column.native) == Some(column.ty)
    }

    fn native(&self, ty: Type) -> String {
        let timed =
            |name: &str, precision: u8| if precision == 0 { name.to_owned() } else { format!("{name}({precision})") };
        match ty {
            Type::Bool => "tinyint(1)".into(),
            Type::Int { bits, unsigned } => {
                let name = ["tinyint", "smallint", "mediumint", "int"]
                    .get(usize::from(bits.div_ceil(8)) - 1)
                    .unwrap_or(&"bigint");
                format!("{name}{}", if unsigned { " unsigned" } else { "" })
            }
            Type::Bits { width } => format!("bit({width})"),
            Type::Float32 => "float".into(),
            Type::Float64 => "double".into(),
            Type::Decimal { precision: precision @ ..=65, scale: scale @ ..=30 } => {
                format!("decimal({precision},{scale})")
            }
            Type::Decimal { precision, .. } => format!("varchar({})", precision + 3),
            Type::Char { length: length @ ..=255 } => format!("char({length})"),
            Type::Char { length: limit @ ..=MAX_VARCHAR } | Type::Text { limit: Some(limit @ ..=MAX_VARCHAR) } => {
                format!("varchar({limit})")
            }
            Type::Jsonb => "json".into(),
            Type::Json if self.mariadb => "json".into(),
            // MySQL's JSON would drop repeated keys, and no DECIMAL holds every numeric.
            Type::Char { .. } | Type::Text { .. } | Type::Json | Type::Numeric => "longtext".into(),
            Type::Binary { length: length @ ..=255 } => format!("binary({length})"),
            Type::Binary { length: limit @ ..=MAX_VARCHAR } | Type::Bytes { limit: Some(limit @ ..=MAX_VARCHAR) } => {
                format!("varbinary({limit})")
            }
            Type::Binary { .. } | Type::Bytes { .. } | Type::Any => "longblob".into(),
            Type::Date => "date".into(),
            Type::Time { precision } | Type::Duration { precision } => timed("time", precision),
            // TIMESTAMP ends in 2038.
            Type::DateTime { precision } | Type::Instant { precision } => timed("datetime", precision),
            Type::Uuid => "char(36)".into(),
        }
    }

    fn stored_as(&self, native: &str, _incoming: Type) -> Type {
        described(native, self.mariadb)
    }

    fn refuses(&self, ty: Type, cell: Cell<'_>) -> Option<&'static str> {
        refuses(ty, cell)
    }

    fn risk(&self, column: &Column, origin: Engine) -> Option<&'static str> {
        match (column.ty, origin) {
            (Type::Float32 | Type::Float64, Engine::Postgres | Engine::Sqlite | Engine::Hudi) => {
                Some("NaN or infinity")
            }
            (Type::Decimal { .. }, Engine::Postgres) => Some("NaN"),
            (Type::Date | Type::DateTime { .. } | Type::Instant { .. }, Engine::Postgres) => {
                Some("infinity, or years outside 1 to 9999")
            }
            (Type::Jsonb, Engine::Postgres) if !self.mariadb => Some("JSON numbers of more than 65 digits"),
            _ => None,
        }
    }

    fn fit(&self, table: &mut Table, chosen: &[String]) -> Vec<String> {
        fit::fit(self, table, chosen)
    }

    fn statements(&self, ddl: &Ddl) -> Vec<String> {
        ddl::statements(self, ddl)
    }

    fn write_method(&self, _table: &Table) -> &'static str {
        if self.local_infile { "LOAD DATA LOCAL" } else { "multi-row INSERT" }
    }
}
