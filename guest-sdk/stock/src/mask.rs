//! Stars in place of all but the first and last characters.

use rowferry_guest::{Column, Result, Row, Table, Type};

#[derive(serde::Deserialize)]
pub struct Config {
    columns: Vec<String>,
    #[serde(default)]
    keep_first: usize,
    #[serde(default)]
    keep_last: usize,
}

pub struct Mask {
    columns: Vec<Column<str>>,
    first: usize,
    last: usize,
}

impl Mask {
    pub fn declare(table: &mut Table, config: &Config) -> Result<Self> {
        let mut change = |name: &String| {
            let ty = table.field(name)?.ty;
            table.change(name, if ty.is_text() { ty } else { Type::TEXT })
        };
        let columns = config.columns.iter().map(&mut change).collect::<Result<_>>()?;
        Ok(Self { columns, first: config.keep_first, last: config.keep_last })
    }

    pub fn row(&self, row: &mut Row<'_>) {
        for &column in &self.columns {
            let Some(value) = row.get(column) else { continue };
            let length = value.chars().count();
            // A value so short that nothing would be hidden is hidden whole.
            let hidden =
                if self.first.saturating_add(self.last) < length { self.first..length - self.last } else { 0..length };
            row.write(column)
                .extend(value.chars().enumerate().map(|(place, c)| if hidden.contains(&place) { '*' } else { c }));
        }
    }
}
