use super::{Column, ForeignKey, Index, Table, TableName};

/// One change to one table's definition.
#[derive(Clone, Debug, PartialEq)]
pub struct Ddl {
    pub table: TableName,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Creates the table's schema.
    CreateSchema,
    /// Creates the table with whatever its engine wants in place before the rows.
    Create(Box<Table>),
    /// Creates a table to gather rows in, with these columns of the table `like`.
    CreateStage {
        stage: Box<Table>,
        like: TableName,
    },
    /// Readies a filled stage for merging, and fails if its key repeats.
    SealStage {
        key: Vec<String>,
    },
    DropStage,
    /// Makes or empties a table like a stage, which lasts as long as its connection and commits nothing.
    CreateScratch {
        scratch: Box<Table>,
        like: TableName,
    },
    AddColumn(Box<Column>),
    RenameColumn {
        old: String,
        new: String,
    },
    /// Gives a column another type. `table` is the table as it will be.
    Retype {
        column: String,
        table: Box<Table>,
    },
    /// Makes a column as nullable as this one.
    SetNullable(Box<Column>),
    AddPrimaryKey(Vec<String>),
    AddIndexes(Vec<Index>),
    DropIndex(String),
    AddForeignKey(ForeignKey),
    DropForeignKey(String),
    /// Moves a column's sequence forward to `next`, and past every value in the table.
    AdvanceSequence {
        column: String,
        current: u64,
        next: u64,
    },
}

impl Change {
    pub fn on(self, table: &TableName) -> Ddl {
        Ddl { table: table.clone(), change: self }
    }
}
