//! Reading a column's default from the SQL that a catalog gives for it.

use rowferry_value::decimal::Digits;

use crate::schema::{ColumnDefault, Type};

/// Reads a literal or a spelling of "now". Anything else comes back as an expression.
/// With `backslashes`, strings are escaped the MySQL way.
pub fn parse(sql: &str, ty: Type, backslashes: bool) -> Option<ColumnDefault> {
    let quoted = sql.strip_prefix(['b', 'B']).filter(|_| matches!(ty, Type::Bool | Type::Bits { .. })).unwrap_or(sql);
    if let Some((value, rest)) = string(quoted, backslashes).filter(|(_, rest)| rest.is_empty() || is_cast(rest)) {
        let is_bits = quoted != sql || rest.contains("bit") && matches!(ty, Type::Bits { .. });
        return Some(match is_bits {
            true => u64::from_str_radix(&value, 2)
                .map_or(ColumnDefault::Opaque, |bits| ColumnDefault::Constant(bits.to_string())),
            false => ColumnDefault::Constant(value),
        });
    }
    let lower = sql.to_ascii_lowercase();
    let call = lower.trim_end_matches(|c: char| c.is_ascii_digit() || "()".contains(c));
    Some(match (call, ty) {
        _ if lower.strip_prefix("null").is_some_and(|rest| rest.is_empty() || is_cast(rest)) => return None,
        _ if Digits::parse(sql).is_some() => ColumnDefault::Constant(lower),
        ("true" | "false", Type::Int { .. }) => ColumnDefault::Constant(u8::from(call == "true").to_string()),
        ("true" | "false", _) => ColumnDefault::Constant(lower),
        ("now" | "current_timestamp" | "localtimestamp", Type::DateTime { .. } | Type::Instant { .. } | Type::Date)
        | ("current_date" | "curdate", Type::Date) => ColumnDefault::Now,
        _ => ColumnDefault::Expression(sql.to_owned()),
    })
}

/// PostgreSQL's `::character varying`, and nothing after it.
fn is_cast(sql: &str) -> bool {
    sql.strip_prefix("::").is_some_and(|ty| ty.chars().all(|c| c.is_alphanumeric() || " _.\"(),[]".contains(c)))
}

/// The string literal that `sql` starts with, and what follows it.
pub fn string(sql: &str, backslashes: bool) -> Option<(String, &str)> {
    let (mut value, mut chars) = (String::new(), sql.strip_prefix('\'')?.chars());
    loop {
        value.push(match chars.next()? {
            '\'' if chars.as_str().starts_with('\'') => chars.next()?,
            '\'' => return Some((value, chars.as_str())),
            '\\' if backslashes => match chars.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                'Z' => '\x1a',
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnDefault::*;
    use super::*;

    #[test]
    fn literals_and_expressions_are_told_apart() {
        for (sql, ty, wanted) in [
            ("'it''s'::character varying", "text", Some(Constant("it's".into()))),
            ("'NULL'", "text", Some(Constant("NULL".into()))),
            ("NULL::numeric", "numeric", None),
            ("-1.5", "numeric", Some(Constant("-1.5".into()))),
            ("b'101'", "bits(4)", Some(Constant("5".into()))),
            ("'101'::\"bit\"", "bits(3)", Some(Constant("5".into()))),
            ("CURRENT_TIMESTAMP(3)", "datetime", Some(Now)),
            ("'a'::text || 'b'::text", "text", Some(Expression("'a'::text || 'b'::text".into()))),
            ("now()", "text", Some(Expression("now()".into()))),
        ] {
            assert_eq!(parse(sql, ty.parse().unwrap(), false), wanted, "{sql}");
        }
        assert_eq!(parse(r"'a\\b\'c'", Type::TEXT, true), Some(Constant(r"a\b'c".into())));
    }
}
