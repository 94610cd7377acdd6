//! PostgreSQL's DDL.

use super::Postgres;
use crate::connector::sql::{Dialect, ddl, join};
use crate::schema::{Change, Column, Ddl, TableName, Type, fit_name};

pub fn statements(Ddl { table: name, change }: &Ddl) -> Vec<String> {
    let pg = &Postgres;
    let table = pg.table(name);
    let alter = |action: String| vec![format!("ALTER TABLE {table} {action}")];
    match change {
        Change::CreateSchema => vec![format!("CREATE SCHEMA IF NOT EXISTS {}", pg.quote(&name.schema))],
        Change::Create(new) => {
            let create = ddl::create_table(&table, &new.columns.iter().map(definition).collect::<Vec<_>>());
            let comment =
                new.comment.iter().map(|comment| format!("COMMENT ON TABLE {table} IS {}", pg.string(comment)));
            [create]
                .into_iter()
                .chain(comment)
                .chain(new.columns.iter().flat_map(|column| sequels(name, column)))
                .collect()
        }
        // Selecting keeps domains and collations, without which staged and stored values do not compare.
        Change::CreateStage { stage, like } => {
            let columns = join(&stage.columns, |column| pg.quote(&column.name));
            vec![format!("CREATE TABLE {table} AS SELECT {columns} FROM {} WITH NO DATA", pg.table(like))]
        }
        // A scratch table has no statistics, without which the planner would scan the table that it is joined with.
        Change::CreateScratch { scratch, like } => {
            let (columns, index) =
                (join(&scratch.columns, |column| pg.quote(&column.name)), pg.quote(&format!("{}_key", name.name)));
            let (unique, key) = if scratch.primary_key.is_empty() {
                ("", columns.clone())
            } else {
                ("UNIQUE ", pg.quote_all(&scratch.primary_key))
            };
            vec![
                format!("CREATE TABLE IF NOT EXISTS {table} AS SELECT {columns} FROM {} WITH NO DATA", pg.table(like)),
                format!("CREATE {unique}INDEX IF NOT EXISTS {index} ON {table} ({key})"),
                format!("TRUNCATE {table}"),
                "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off".into(),
            ]
        }
        Change::RenameColumn { old, new } => alter(ddl::rename_column(pg, old, new)),
        Change::SealStage { key } if key.is_empty() => Vec::new(),
        Change::SealStage { key } => {
            let (index, key) = (pg.quote(&format!("{}_key", name.name)), pg.quote_all(key));
            vec![
                format!("CREATE UNIQUE INDEX IF NOT EXISTS {index} ON {table} ({key})"),
                format!("ANALYZE {table} ({key})"),
            ]
        }
        Change::DropStage => vec![format!("DROP TABLE IF EXISTS {table}")],
        Change::AddColumn(column) => {
            [alter(format!("ADD COLUMN {}", definition(column))), sequels(name, column)].concat()
        }
        Change::Retype { column, table: new } => {
            new.column(column).map_or_else(Vec::new, |column| retype(column).into_iter().flat_map(alter).collect())
        }
        Change::SetNullable(column) => {
            alter(format!("ALTER {} {} NOT NULL", pg.quote(&column.name), if column.nullable { "DROP" } else { "SET" }))
        }
        Change::AddPrimaryKey(columns) => alter(format!("ADD {}", ddl::primary_key(pg, columns))),
        Change::AddIndexes(indexes) => indexes.iter().map(|index| ddl::create_index(pg, &table, index)).collect(),
        Change::DropIndex(index) => {
            vec![format!("DROP INDEX IF EXISTS {}", pg.table(&TableName::new(&name.schema, index)))]
        }
        Change::AddForeignKey(key) => alter(format!("ADD {}", ddl::foreign_key(pg, key, &pg.table(&key.parent)))),
        Change::DropForeignKey(key) => alter(format!("DROP CONSTRAINT IF EXISTS {}", pg.quote(key))),
        Change::AdvanceSequence { column, next, .. } => vec![format!(
            "SELECT setval(seqrelid, least(used, seqmax)::bigint) \
             FROM pg_sequence, (SELECT greatest({}, max({})) AS used FROM {table}) AS rows \
             WHERE seqrelid = pg_get_serial_sequence({}, {})::regclass AND seqincrement > 0 \
             AND used > coalesce(pg_sequence_last_value(seqrelid), seqstart - 1)",
            next.saturating_sub(1),
            pg.quote(column),
            pg.string(&table),
            pg.string(column),
        )],
    }
}

fn default(column: &Column) -> Option<String> {
    ddl::default(&Postgres, column, || {
        if column.ty == Type::Date { "CURRENT_DATE" } else { "CURRENT_TIMESTAMP" }.into()
    })
}

fn is_identity(column: &Column) -> bool {
    column.sequence.is_some() && !column.nullable && matches!(column.ty, Type::Int { .. })
}

fn definition(column: &Column) -> String {
    let mut sql = format!("{} {}", Postgres.quote(&column.name), column.native);
    if !column.nullable {
        sql += " NOT NULL";
    }
    match default(column) {
        _ if is_identity(column) => sql + " GENERATED BY DEFAULT AS IDENTITY",
        Some(default) => format!("{sql} DEFAULT {default}"),
        None => sql,
    }
}

/// What a new column needs besides its definition.
fn sequels(table_name: &TableName, column: &Column) -> Vec<String> {
    let (table, name) = (Postgres.table(table_name), Postgres.quote(&column.name));
    let mut sequels = Vec::new();
    // An identity cannot be numeric, which BIGINT UNSIGNED needs.
    if column.sequence.is_some() && !is_identity(column) {
        let sequence = fit_name(format!("{}_{}_seq", table_name.name, column.name), 63);
        let sequence = Postgres.table(&TableName::new(&table_name.schema, sequence));
        sequels.push(format!("CREATE SEQUENCE {sequence} OWNED BY {table}.{name}"));
        sequels.push(format!("ALTER TABLE {table} ALTER {name} SET DEFAULT nextval({})", Postgres.string(&sequence)));
    }
    sequels.extend(
        column
            .comment
            .iter()
            .map(|comment| format!("COMMENT ON COLUMN {table}.{name} IS {}", Postgres.string(comment))),
    );
    sequels
}

/// The default comes off first, since the old one may not fit the new type.
fn retype(column: &Column) -> Vec<String> {
    let (name, native) = (Postgres.quote(&column.name), &column.native);
    // Without USING, nothing is rewritten where only a limit grows. Other types meet in text.
    let using = match column.ty {
        _ if column.ty.is_text() && super::types::portable(native).is_some() => String::new(),
        _ if column.ty.is_number() => format!(" USING {name}::{native}"),
        _ => format!(" USING {name}::text::{native}"),
    };
    let retype = format!("TYPE {native}{using}");
    let actions = match default(column) {
        _ if column.sequence.is_some() => vec![retype],
        Some(default) => vec!["DROP DEFAULT".into(), retype, format!("SET DEFAULT {default}")],
        None => vec!["DROP IDENTITY IF EXISTS".into(), "DROP DEFAULT".into(), retype],
    };
    actions.iter().map(|action| format!("ALTER {name} {action}")).collect()
}
