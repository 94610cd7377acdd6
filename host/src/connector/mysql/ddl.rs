//! MySQL's DDL.

use super::{MySql, quote};
use crate::connector::sql::{Dialect, ddl, join, join_with};
use crate::schema::{Change, Column, ColumnDefault, Ddl, ForeignKey, Index, Table, TableName, Type};

pub fn statements(mysql: &MySql, Ddl { table: name, change }: &Ddl) -> Vec<String> {
    let table = mysql.table(name);
    let alter = |action: String| vec![format!("ALTER TABLE {table} {action}")];
    let modify = |column: &Column| alter(format!("MODIFY {}", definition(mysql, column)));
    match change {
        Change::CreateSchema => vec![format!("CREATE DATABASE IF NOT EXISTS {}", quote(&name.schema))],
        Change::Create(new) | Change::CreateStage { stage: new, .. } => vec![create(mysql, new)],
        // The key is there from the start: InnoDB stores rows in its order.
        Change::SealStage { .. } => Vec::new(),
        Change::AddPrimaryKey(columns) => alter(format!("ADD {}", ddl::primary_key(mysql, columns))),
        // TRUNCATE would commit, and DELETE takes as long as the rows did to load.
        Change::CreateScratch { scratch, .. } => vec![
            format!("DROP TEMPORARY TABLE IF EXISTS {table}"),
            create(mysql, scratch).replacen("TABLE", "TEMPORARY TABLE", 1),
        ],
        Change::RenameColumn { old, new } => alter(ddl::rename_column(mysql, old, new)),
        Change::DropStage => vec![format!("DROP TABLE IF EXISTS {table}")],
        Change::AddColumn(column) => alter(format!("ADD COLUMN {}", definition(mysql, column))),
        Change::Retype { column, table: new } => new.column(column).map_or_else(Vec::new, modify),
        Change::SetNullable(column) => modify(column),
        Change::AddIndexes(indexes) => alter(join(indexes, |index| format!("ADD {}", index_definition(mysql, index)))),
        Change::DropIndex(index) => alter(format!("DROP INDEX {}", quote(index))),
        // With checks on, the server would copy the table. `find_orphan` checks instead.
        Change::AddForeignKey(key) => {
            let add = alter(format!("ADD {}", ddl::foreign_key(mysql, key, &mysql.table(&key.parent))));
            [vec!["SET foreign_key_checks = 0".into()], add, vec!["SET foreign_key_checks = 1".into()]].concat()
        }
        Change::DropForeignKey(key) => alter(format!("DROP FOREIGN KEY {}", quote(key))),
        // Loading rows moves the counter past them.
        Change::AdvanceSequence { current, next, .. } if next <= current => Vec::new(),
        Change::AdvanceSequence { next, .. } => alter(format!("AUTO_INCREMENT = {next}")),
    }
}

/// The key of a table that has none, where the server insists on one. The server's own has this name too.
pub const ROW_ID: &str = "my_row_id";
pub const ROW_ID_COMMENT: &str = "for sql_require_primary_key";

pub fn find_orphan(mysql: &MySql, table: &TableName, key: &ForeignKey) -> String {
    let pairs = key.columns.iter().zip(&key.parent_columns);
    format!(
        "SELECT 1 FROM {} AS child WHERE {} AND NOT EXISTS (SELECT 1 FROM {} AS parent WHERE {}) LIMIT 1",
        mysql.table(table),
        join_with(&key.columns, " AND ", |name| format!("child.{} IS NOT NULL", quote(name))),
        mysql.table(&key.parent),
        join_with(pairs, " AND ", |(name, parent)| format!("parent.{} = child.{}", quote(parent), quote(name))),
    )
}

fn create(mysql: &MySql, table: &Table) -> String {
    let mut elements: Vec<_> = table.columns.iter().map(|column| definition(mysql, column)).collect();
    if !table.primary_key.is_empty() {
        elements.push(ddl::primary_key(mysql, &table.primary_key));
    } else if mysql.requires_keys {
        // The table's own AUTO_INCREMENT column, if it has one, rules out another.
        elements.push(format!("{ROW_ID} binary(16) NOT NULL DEFAULT (uuid_to_bin(uuid(), 1)) /*!80023 INVISIBLE */ PRIMARY KEY COMMENT '{ROW_ID_COMMENT}'"));
    }
    // An AUTO_INCREMENT column needs its index at once. Other indexes are built faster after the rows.
    let counter = table
        .columns
        .iter()
        .find(|column| column.sequence.is_some() && table.primary_key.first() != Some(&column.name));
    let index = counter.and_then(|counter| table.indexes.iter().find(|index| index.parts[0].column == counter.name));
    elements.extend(index.map(|index| index_definition(mysql, index)));
    let comment =
        table.comment.as_ref().map(|comment| format!(" COMMENT {}", mysql.string(comment))).unwrap_or_default();
    format!("{} ENGINE = InnoDB{comment}", ddl::create_table(&mysql.table(&table.name), &elements))
}

fn index_definition(mysql: &MySql, index: &Index) -> String {
    format!(
        "{}INDEX {} ({})",
        if index.unique { "UNIQUE " } else { "" },
        quote(&index.name),
        ddl::index_parts(mysql, index)
    )
}

fn definition(mysql: &MySql, column: &Column) -> String {
    let now = || match column.ty {
        Type::DateTime { precision } | Type::Instant { precision } => format!("CURRENT_TIMESTAMP({precision})"),
        _ => "(CURRENT_DATE)".into(),
    };
    // TEXT, BLOB and JSON take a default only as an expression.
    let is_large = ["text", "blob", "json"].iter().any(|name| column.native.ends_with(name));
    let bracket = is_large && matches!(column.default, Some(ColumnDefault::Constant(_)));
    let parts = [
        Some(format!("{} {}", quote(&column.name), column.native)),
        column
            .collation
            .as_ref()
            .filter(|_| column.native != "json")
            .map(|collation| format!("COLLATE {}", quote(collation))),
        Some(if column.nullable { "NULL" } else { "NOT NULL" }.into()),
        ddl::default(mysql, column, now)
            .map(|value| if bracket { format!("DEFAULT ({value})") } else { format!("DEFAULT {value}") }),
        column.stamped_on_update.then(|| format!("ON UPDATE {}", now())),
        column.sequence.map(|_| "AUTO_INCREMENT".into()),
        column.comment.as_ref().map(|comment| format!("COMMENT {}", mysql.string(comment))),
    ];
    join_with(parts.into_iter().flatten(), " ", |part| part)
}
