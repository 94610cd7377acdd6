//! Values that only the source can put into their portable form, such as text in one of its own
//! character sets. It is asked by constant expressions, so the answer does not depend on when.

use super::{Pool, join};
use crate::batch::{Values, ValuesBuilder};
use crate::error::Result;
use crate::schema::{Cell, Layout};

const VALUES_PER_QUERY: usize = 500;
const BYTES_PER_QUERY: usize = 1 << 20;

/// A column as text. `expression` gives the SQL for a value, or `None` for one that is text already.
pub async fn by_server(
    pool: &Pool,
    values: &Values,
    expression: impl Fn(Cell<'_>) -> Option<String>,
) -> Result<Values> {
    let mut converted = ValuesBuilder::new(Layout::Text);
    let mut cells = values.cells().collect::<Vec<_>>().into_iter().peekable();
    while cells.peek().is_some() {
        let (mut stretch, mut asked, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(cell) = cells.next_if(|_| asked.len() < VALUES_PER_QUERY && bytes < BYTES_PER_QUERY) {
            let sql = Some(cell).filter(|&cell| cell != Cell::Null).and_then(&expression);
            stretch.push((cell, sql.as_ref().map(|_| asked.len())));
            bytes += sql.as_ref().map_or(0, String::len);
            asked.extend(sql);
        }
        let answers = match asked.is_empty() {
            true => Default::default(),
            false => pool.get().await?.query_row(&format!("SELECT {}", join(asked, |sql| sql))).await?,
        };
        for (cell, place) in stretch {
            converted.push(place.map_or(cell, |place| answers.get(place).map_or(Cell::Null, Cell::Text)));
        }
    }
    Ok(converted.finish(&mut |_| {}))
}
