//! What is known of a target without asking it: its rules, types and DDL.

use std::time::Duration;

use crate::batch::Values;
use crate::error::{Error, Result};
use crate::schema::{Cell, Column, Ddl, Engine, Table, TableName, Type};

/// Fixed facts about a target.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The most characters in a name, and the most bytes.
    pub name_limit: (usize, usize),
    pub columns_ignore_case: bool,
    pub tables_ignore_case: bool,
    /// Whether one URL covers several schemas.
    pub has_schemas: bool,
    /// Whether a table can be routed to a schema or database other than the URL's.
    pub reaches_schemas: bool,
    pub has_comments: bool,
    /// Whether a collation from a database of this engine is carried over.
    pub has_collations: bool,
    /// Whether two tables of a schema may have indexes of the same name.
    pub indexes_named_per_table: bool,
    /// Whether a new table has its primary key from the start.
    pub key_before_rows: bool,
    pub max_writers: usize,
    /// Whether rows load faster in key order.
    pub wants_key_order: bool,
}

impl Rules {
    /// One spelling for all the names that mean the same table.
    pub fn fold_table(&self, name: &TableName) -> TableName {
        if self.tables_ignore_case {
            TableName::new(name.schema.to_lowercase(), name.name.to_lowercase())
        } else {
            name.clone()
        }
    }

    pub fn fold_column(&self, name: &str) -> String {
        if self.columns_ignore_case { name.to_lowercase() } else { name.to_owned() }
    }

    /// The column of a table that a name means.
    pub fn find_column<'a>(&self, table: &'a Table, name: &str) -> Option<&'a Column> {
        table
            .column(name)
            .or_else(|| table.columns.iter().find(|column| self.fold_column(&column.name) == self.fold_column(name)))
    }

    /// Refuses a name that the target would cut short.
    pub fn check_name(&self, name: &str) -> Result<()> {
        let (chars, bytes) = self.name_limit;
        match name.chars().count() <= chars && name.len() <= bytes {
            true => Ok(()),
            false => Err(Error::usage(format!("the name `{name}` is longer than the target's limit of {chars}"))),
        }
    }
}

/// How rows best get into a target.
#[derive(Clone, Copy, Debug)]
pub struct Writing {
    /// Whether a first load, too, gathers in a stage.
    pub always_staged: bool,
    /// Whether reading a row back is cheaper than staging it, and gives exactly what is stored.
    pub compares_reloads: bool,
    pub has_foreign_keys: bool,
    /// Whether a new table can be made, and given its indexes, inside a commit.
    pub alters_in_commits: bool,
    /// The size of a large table's chunks, at the source.
    pub chunk_bytes: u64,
    /// The least time between two commits of a stream.
    pub commit_interval: Duration,
}

impl Writing {
    pub const SERVER: Self = Self {
        always_staged: false,
        compares_reloads: true,
        has_foreign_keys: true,
        alters_in_commits: true,
        chunk_bytes: CHUNK_BYTES,
        commit_interval: Duration::ZERO,
    };
}

/// What a kill loses at most for each worker, unless the table is huge or the target or `chunk_rows` wants more.
pub const CHUNK_BYTES: u64 = 16 << 20;

/// A target's types and DDL. No I/O.
pub trait Design: Send + Sync {
    fn rules(&self) -> Rules;

    fn writing(&self) -> Writing {
        Writing::SERVER
    }

    /// Whether the server parses text for this type, and prints it in its own way.
    fn respells(&self, _native: &str) -> bool {
        false
    }

    /// The name that a column gets.
    fn column_name(&self, name: &str) -> String {
        name.to_owned()
    }

    /// Refuses a table that the target cannot have, or cannot make of the one that exists.
    fn check(&self, table: &Table, _existing: Option<&Table>) -> Result<()> {
        match table.partition_by.is_empty() && !table.merge_on_read {
            true => Ok(()),
            false => Err(Error::usage("`partition_by` and `table_type` are for Hudi targets")),
        }
    }

    /// The portable type of a native one, if the connector knows it.
    fn portable(&self, native: &str) -> Option<Type>;

    /// Whether a column from a database of this engine can keep its native type here.
    fn keeps(&self, column: &Column) -> bool;

    /// The smallest native type that holds every ordinary value of a portable one.
    fn native(&self, ty: Type) -> String;

    /// The type that values of type `incoming` are cast to, to be written to this column.
    fn stored_as(&self, native: &str, incoming: Type) -> Type;

    /// Why the engine has no place for this value, though its type has: "is not a number".
    fn refuses(&self, ty: Type, cell: Cell<'_>) -> Option<&'static str>;

    /// The first row that it [refuses](Self::refuses).
    fn first_refused(&self, ty: Type, values: &Values) -> Option<(usize, &'static str)> {
        values.find_cell(|cell| self.refuses(ty, cell))
    }

    /// Whether the server rounds or cuts text that it parses into this type, which no cast can check.
    fn rounds_unseen(&self, _native: &str) -> bool {
        false
    }

    /// The values of a source column that would stop the copy, in words.
    fn risk(&self, column: &Column, origin: Engine) -> Option<&'static str>;

    /// Brings a new table within the engine's limits, and returns what that left out or changed.
    /// The types of the `chosen` columns stay.
    fn fit(&self, table: &mut Table, chosen: &[String]) -> Vec<String>;

    fn statements(&self, ddl: &Ddl) -> Vec<String>;

    /// How rows get into this table, in words.
    fn write_method(&self, table: &Table) -> &'static str;
}
