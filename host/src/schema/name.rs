use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::digest::digest;

/// Starts the name of every table that rowferry keeps for itself.
pub const OWN_PREFIX: &str = "_rowferry_";

/// A table in a PostgreSQL schema or a MySQL database. SQLite's one schema is `main`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    /// The name as users write it, who leave out the default schema.
    pub fn short(&self, default_schema: &str) -> String {
        if self.schema == default_schema { self.name.clone() } else { self.to_string() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// A schema and a table name, in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug)]
pub struct NamePattern {
    pub text: TableName,
    schema: WildMatch,
    name: WildMatch,
}

impl NamePattern {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { text: TableName::new(schema, name), schema: WildMatch::new(schema), name: WildMatch::new(name) }
    }

    /// Every reading of what a user wrote: a dot ends the schema, or is part of the table's name.
    pub fn readings(written: &str, default_schema: &str) -> Vec<Self> {
        let qualified = written.split_once('.').map(|(schema, name)| Self::new(schema, name));
        qualified.into_iter().chain([Self::new(default_schema, written)]).collect()
    }

    pub fn is_glob(text: &str) -> bool {
        text.contains(['*', '?'])
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.schema.matches(&table.schema) && self.name.matches(&table.name)
    }
}

/// Shortens a name that rowferry chose to `limit` bytes, keeping it distinct.
pub fn fit_name(name: String, limit: usize) -> String {
    if name.len() <= limit {
        return name;
    }
    format!("{}_{}", &name[..name.floor_char_boundary(limit - 9)], &digest(&name)[..8])
}
