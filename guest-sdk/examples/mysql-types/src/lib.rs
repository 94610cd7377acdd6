//! Turns MySQL's conventions into real types: TINYINT(1) to boolean, BINARY(16) to uuid, and zero
//! dates to NULL.

use rowferry_guest::calendar::{Civil, DAY};
use rowferry_guest::{Column, Field, Guest, Result, Row, Table, Type};

struct MySqlTypes {
    flags: Vec<Column<i64>>,
    /// Each with the number that its zero date is stored as.
    dates: Vec<(Column<i64>, i64)>,
}

impl Guest for MySqlTypes {
    // Values that must change are converted as in any transform.
    fn declare(table: &mut Table) -> Result<Self> {
        let zero = Civil { year: 0, month: 0, day: 0 }.to_days_or_odd().ok_or("no zero date")?;
        let mut mapper = Self { flags: Vec::new(), dates: Vec::new() };
        let fields = if table.engine == "mysql" { table.fields.clone() } else { Vec::new() };
        for field in fields.iter().filter(|field| !table.key.contains(&field.name)).collect::<Vec<_>>() {
            match field.ty {
                _ if field.native == "tinyint(1)" => mapper.flags.push(table.change(&field.name, Type::Bool)?),
                Type::Date | Type::DateTime { .. } | Type::Instant { .. } => {
                    let column = table.edit(&field.name)?;
                    table.set_nullable(column, true);
                    mapper.dates.push((column, if field.ty == Type::Date { zero } else { zero * DAY }));
                }
                _ => {}
            }
        }
        Ok(mapper)
    }

    fn row(&mut self, row: &mut Row<'_>) -> Result {
        for &flag in &self.flags {
            // As in MySQL's own conditions, any number but 0 is true.
            row.get(flag).into_iter().for_each(|number| row.set(flag, (number != 0).into()));
        }
        for &(date, zero) in &self.dates {
            if row.get(date) == Some(zero) {
                row.set_null(date);
            }
        }
        Ok(())
    }

    // For these, naming the type is enough: rowferry converts the values itself, exactly or not at all.
    fn map_type(&mut self, field: &Field, target_engine: &str, _proposal: &str) -> Result<Option<String>> {
        Ok(match field.native.as_str() {
            "tinyint(1)" => Some("boolean".into()),
            "binary(16)" if target_engine != "mysql" => Some("uuid".into()),
            _ => None,
        })
    }
}

rowferry_guest::export!(MySqlTypes);

#[cfg(test)]
mod tests {
    use rowferry_guest::Trial;

    use super::*;

    #[test]
    fn conventions_become_types() {
        let trial =
            Trial::new(&[("on", "int8"), ("at", "datetime(0)"), ("id", "binary(16)")]).native("on", "tinyint(1)");
        let rows: [&[_]; 2] =
            [&[Some("7"), Some("0000-00-00 00:00:00"), None], &[Some("0"), Some("2030-01-02 03:04:05"), None]];
        let outcome = trial.run::<MySqlTypes>(&rows).unwrap();
        assert_eq!(outcome.rows(), [[Some("true"), None, None], [Some("false"), Some("2030-01-02 03:04:05"), None]]);
        assert_eq!(trial.map_type::<MySqlTypes>("id", "postgres", "bytea").unwrap().as_deref(), Some("uuid"));
    }
}
