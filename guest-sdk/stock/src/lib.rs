//! The transforms that are built into rowferry. The config's one key says which is meant.

mod comparisons;
mod filter;
mod hash;
mod mask;

use rowferry_guest::{Guest, Result, Row, Table};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Config {
    Hash(hash::Config),
    Mask(mask::Config),
    Filter(String),
}

enum Stock {
    Hash(Box<hash::Hash>),
    Mask(mask::Mask),
    Filter(filter::Filter),
}

impl Guest for Stock {
    fn declare(table: &mut Table) -> Result<Self> {
        Ok(match table.config()? {
            Config::Hash(config) => Self::Hash(Box::new(hash::Hash::declare(table, &config)?)),
            Config::Mask(config) => Self::Mask(mask::Mask::declare(table, &config)?),
            Config::Filter(text) => Self::Filter(filter::Filter::declare(table, &text)?),
        })
    }

    fn row(&mut self, row: &mut Row<'_>) -> Result {
        match self {
            Self::Hash(hash) => hash.row(row)?,
            Self::Mask(mask) => mask.row(row),
            Self::Filter(filter) => filter.row(row),
        }
        Ok(())
    }
}

rowferry_guest::export!(Stock);

#[cfg(test)]
mod tests;
