//! MySQL's catalog. Each query names one database and its tables, and joins nothing: only so does
//! MariaDB skip the other tables.

use std::collections::BTreeMap;

use super::ddl::{ROW_ID, ROW_ID_COMMENT};
use super::settings::unless_refused;
use super::{MySql, types};
use crate::connector::sql::{Dialect, Lease, TextRow, defaults, join, join_with};
use crate::connector::{Listed, Role};
use crate::error::Result;
use crate::schema::{
    Column, ColumnDefault, ForeignKey, Index, IndexPart, NamePattern, OldImage, Table, TableKind, TableName, Type,
};

/// From a row of schema, name, table type and engine.
fn listed(row: &TextRow) -> Listed {
    let kind = match (row.text(2), row.text(3)) {
        (
            "BASE TABLE" | "SYSTEM VERSIONED",
            "MyISAM" | "Aria" | "MEMORY" | "CSV" | "ARCHIVE" | "BLACKHOLE" | "FEDERATED" | "MRG_MyISAM" | "MRG_MYISAM",
        ) => TableKind::NonTransactional,
        ("BASE TABLE" | "SYSTEM VERSIONED", _) => TableKind::Table,
        _ => TableKind::View,
    };
    Listed { name: TableName::new(row.text(0), row.text(1)), kind }
}

pub async fn list(mysql: &MySql, session: &mut Lease, patterns: &[NamePattern]) -> Result<Vec<Listed>> {
    let queries = join_with(patterns, ";", |NamePattern { text, .. }| {
        let system = " AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";
        format!(
            "SELECT table_schema, table_name, table_type, engine FROM information_schema.tables WHERE {} AND {}{}",
            mysql.name_test("table_schema", &text.schema),
            mysql.name_test("table_name", &text.name),
            if NamePattern::is_glob(&text.schema) { system } else { "" },
        )
    });
    Ok(session.query(&queries).await?.iter().map(listed).collect())
}

pub async fn describe(mysql: &MySql, session: &mut Lease, names: &[TableName]) -> Result<Vec<Table>> {
    let mut by_schema: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    names.iter().for_each(|name| by_schema.entry(&name.schema).or_default().push(&name.name));
    let mut described = Vec::new();
    for (schema, names) in by_schema {
        let (schema, names) = (mysql.string(schema), join(names, |name| mysql.string(name)));
        let mut look = Look { mysql, session, schema, names, tables: BTreeMap::new(), counters: BTreeMap::new() };
        look.add_tables().await?;
        if !look.tables.is_empty() {
            let checks = if mysql.mariadb { MARIADB_CHECKS } else { CHECKS };
            let queries = [COLUMNS, INDEXES, KEY_COLUMNS, checks, TRIGGERS].map(|view| look.query(&view));
            let [columns, indexes, key_columns, checks, triggers] = look.session.query_each(queries).await?;
            look.add_columns(columns);
            look.add_indexes(indexes);
            look.add_foreign_keys(key_columns).await?;
            look.add_checks(checks);
            look.each(triggers, |table, row| table.unportable.push(format!("trigger {}", row.text(1))));
        }
        described.extend(look.tables.into_values());
    }
    described.retain(|table| names.contains(&table.name) || mysql.tables_ignore_case);
    Ok(described)
}

/// Of information_schema. The first field is a table's name.
struct View {
    name: &'static str,
    schema_field: &'static str,
    fields: &'static str,
    rest: &'static str,
}

const COLUMNS: View = View {
    name: "columns",
    schema_field: "table_schema",
    fields: "table_name, column_name, column_type, is_nullable, column_default, extra, collation_name, column_comment, column_key",
    rest: "ORDER BY ordinal_position",
};
const INDEXES: View = View {
    name: "statistics",
    schema_field: "table_schema",
    fields: "table_name, index_name, non_unique, column_name, sub_part, collation, index_type",
    rest: "ORDER BY index_name, seq_in_index",
};
const KEY_COLUMNS: View = View {
    name: "key_column_usage",
    schema_field: "table_schema",
    fields: "table_name, constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name",
    rest: "AND referenced_table_name IS NOT NULL ORDER BY constraint_name, ordinal_position",
};
const KEY_ACTIONS: View = View {
    name: "referential_constraints",
    schema_field: "constraint_schema",
    fields: "table_name, constraint_name, delete_rule, update_rule",
    rest: "",
};
const CHECKS: View = View {
    name: "table_constraints",
    schema_field: "table_schema",
    fields: "table_name, constraint_name",
    rest: "AND constraint_type = 'CHECK'",
};
const MARIADB_CHECKS: View = View {
    name: "check_constraints",
    schema_field: "constraint_schema",
    fields: "table_name, constraint_name, check_clause",
    rest: "",
};
const TRIGGERS: View = View {
    name: "triggers",
    schema_field: "event_object_schema",
    fields: "event_object_table, trigger_name",
    rest: "",
};

/// A look at some tables of one database.
struct Look<'a> {
    mysql: &'a MySql,
    session: &'a mut Lease,
    schema: String,
    names: String,
    tables: BTreeMap<String, Table>,
    /// Each table's next AUTO_INCREMENT value.
    counters: BTreeMap<String, u64>,
}

impl Look<'_> {
    fn query(&self, View { name, schema_field, fields, rest }: &View) -> String {
        let name_field = fields.split(',').next().unwrap_or_default();
        format!(
            "SELECT {fields} FROM information_schema.{name} WHERE {schema_field} = {} AND {name_field} IN ({}) {rest}",
            self.schema, self.names
        )
    }

    /// Calls `add` with each row of a view and its table.
    fn each(&mut self, rows: Vec<TextRow>, mut add: impl FnMut(&mut Table, &TextRow)) {
        for row in rows {
            self.tables.get_mut(row.text(0)).into_iter().for_each(|table| add(table, &row));
        }
    }

    async fn add_tables(&mut self) -> Result<()> {
        let sql = format!(
            "SELECT table_schema, table_name, table_type, engine, table_comment, table_rows, data_length, create_options, auto_increment
             FROM information_schema.tables WHERE table_schema = {} AND table_name IN ({})",
            self.schema, self.names
        );
        for row in self.session.query(&sql).await? {
            let Listed { name, kind } = listed(&row);
            let estimated_rows: u64 = row.number(5).unwrap_or(0);
            let table = Table {
                name,
                kind,
                comment: row.non_empty(4).filter(|_| kind != TableKind::View),
                estimated_rows,
                old_image: match (row.text(2), row.text(3)) {
                    ("SYSTEM VERSIONED", _) => OldImage::Unusable("it is system-versioned"),
                    (_, "FEDERATED" | "MRG_MyISAM" | "MRG_MYISAM") => {
                        OldImage::Unusable("its rows are those of other tables")
                    }
                    _ => OldImage::Whole,
                },
                // The size trails a fresh load; the row count does not.
                estimated_bytes: row.number(6).unwrap_or(0).max(estimated_rows * 64),
                unportable: row.text(7).contains("partitioned").then(|| "partitioning".into()).into_iter().collect(),
                ..Table::default()
            };
            self.counters.insert(row.text(1).to_owned(), row.number(8).unwrap_or(1));
            self.tables.insert(row.text(1).to_owned(), table);
        }
        Ok(())
    }

    fn add_columns(&mut self, rows: Vec<TextRow>) {
        let (mariadb, counters) = (self.mysql.mariadb, std::mem::take(&mut self.counters));
        let is_target = self.mysql.role == Role::Target;
        self.each(rows, |table, row| {
            let native = row
                .text(2)
                .rsplit_once(" /*")
                .filter(|_| row.text(2).ends_with("*/"))
                .map_or(row.text(2), |(native, _)| native);
            let (ty, extra) = (types::described(native, mariadb), row.text(5).to_ascii_lowercase());
            let generated = extra.contains("virtual generated") || extra.contains("stored generated");
            // Such a key is the server's business, and has no value from the source.
            if is_target && row.text(1) == ROW_ID && (extra.contains("invisible") || row.text(7) == ROW_ID_COMMENT) {
                return;
            }
            // Warehouses list no index, and mark their key's columns here.
            table.primary_key.extend((row.text(8) == "PRI").then(|| row.text(1).to_owned()));
            table.columns.push(Column {
                // The catalog shows a label's four-byte characters as `?`.
                local_type: native.contains('?'),
                nullable: row.flag(3),
                default: row
                    .get(4)
                    .filter(|_| !generated)
                    .and_then(|sql| default(sql, ty, mariadb, extra.contains("default_generated"))),
                sequence: counters.get(row.text(0)).copied().filter(|_| extra.contains("auto_increment")),
                generated,
                stamped_on_update: extra.contains("on update"),
                collation: row.non_empty(6),
                comment: row.non_empty(7),
                ..Column::new(row.text(1), ty, native)
            });
        });
    }

    fn add_indexes(&mut self, rows: Vec<TextRow>) {
        self.each(rows, |table, row| {
            if table.indexes.last().is_none_or(|index| index.name != row.text(1)) {
                table.indexes.push(Index { name: row.text(1).to_owned(), unique: !row.flag(2), parts: Vec::new() });
            }
            // A part without a column marks an index that cannot be described.
            let column = row
                .get(3)
                .filter(|_| !["FULLTEXT", "SPATIAL", "VECTOR"].contains(&row.text(6)))
                .unwrap_or_default()
                .to_owned();
            let part = IndexPart { column, descending: row.text(5) == "D", prefix: row.number(4) };
            table.indexes.last_mut().into_iter().for_each(|index| index.parts.push(part.clone()));
        });
        for table in self.tables.values_mut() {
            table.primary_key.retain(|_| table.indexes.is_empty());
            for index in std::mem::take(&mut table.indexes) {
                if index.parts.iter().any(|part| part.column.is_empty()) {
                    table
                        .unportable
                        .push(format!("index {}, which is full-text, spatial or on an expression", index.name));
                } else if index.name == "PRIMARY" {
                    table.primary_key =
                        index.columns().into_iter().filter(|name| table.column(name).is_some()).collect();
                } else {
                    table.indexes.push(index);
                }
            }
            // Some warehouses call a key's columns nullable.
            table.columns.iter_mut().for_each(|column| column.nullable &= !table.primary_key.contains(&column.name));
        }
    }

    async fn add_foreign_keys(&mut self, key_columns: Vec<TextRow>) -> Result<()> {
        self.each(key_columns, |table, row| {
            if table.foreign_keys.last().is_none_or(|key| key.name != row.text(1)) {
                table.foreign_keys.push(ForeignKey {
                    name: row.text(1).to_owned(),
                    parent: TableName::new(row.text(3), row.text(4)),
                    ..ForeignKey::default()
                });
            }
            if let Some(key) = table.foreign_keys.last_mut() {
                key.columns.push(row.text(2).to_owned());
                key.parent_columns.push(row.text(5).to_owned());
            }
        });
        if self.tables.values().all(|table| table.foreign_keys.is_empty()) {
            return Ok(());
        }
        let actions = self.session.query(&self.query(&KEY_ACTIONS)).await?;
        self.each(actions, |table, row| {
            for key in table.foreign_keys.iter_mut().filter(|key| key.name == row.text(1)) {
                (key.on_delete, key.on_update) = (row.text(2).to_owned(), row.text(3).to_owned());
            }
        });
        // MariaDB shows that view only to a user with more than SELECT.
        for table in
            self.tables.values_mut().filter(|table| table.foreign_keys.iter().any(|key| key.on_delete.is_empty()))
        {
            let shown = self.session.query_row(&format!("SHOW CREATE TABLE {}", self.mysql.table(&table.name))).await;
            let shown = unless_refused(shown)?.unwrap_or_default();
            table.foreign_keys.iter_mut().for_each(|key| read_actions(shown.text(1), key));
        }
        Ok(())
    }

    fn add_checks(&mut self, rows: Vec<TextRow>) {
        self.each(rows, |table, row| {
            let is_json = row.text(2) == format!("json_valid({})", super::quote(row.text(1)));
            match table.column_mut(row.text(1)).filter(|column| is_json && column.native == "longtext") {
                Some(column) => (column.ty, column.native) = (Type::Json, "json".into()),
                None => table.unportable.push(format!("check {}", row.text(1))),
            }
        });
    }
}

/// From the key's line of a CREATE TABLE, which has them after its last name.
fn read_actions(definition: &str, key: &mut ForeignKey) {
    let start = format!("\n  CONSTRAINT {} FOREIGN KEY ", super::quote(&key.name));
    let Some(line) = definition.split_once(&start).and_then(|(_, rest)| rest.lines().next()?.rsplit('`').next()) else {
        return;
    };
    [key.on_delete, key.on_update] = ["DELETE", "UPDATE"].map(|event| {
        let stated = ["CASCADE", "SET NULL", "NO ACTION"]
            .into_iter()
            .find(|action| line.contains(&format!("ON {event} {action}")));
        stated.unwrap_or("RESTRICT").to_owned()
    });
}

/// MariaDB gives every default as SQL. MySQL gives a constant bare, and an expression escaped once.
fn default(given: &str, ty: Type, mariadb: bool, is_expression: bool) -> Option<ColumnDefault> {
    let is_sql = mariadb || is_expression || matches!(ty, Type::Bool | Type::Bits { .. });
    let unescaped = defaults::string(&format!("'{given}'"), true).filter(|_| is_expression).map(|(sql, _)| sql);
    let sql = unescaped.as_deref().unwrap_or(given);
    let sql =
        ["_utf8mb4", "_utf8mb3", "_latin1"].iter().find_map(|introducer| sql.strip_prefix(introducer)).unwrap_or(sql);
    let default = if is_sql { defaults::parse(sql, ty, true)? } else { ColumnDefault::Constant(given.to_owned()) };
    // The catalog cuts bytes at a zero, prints six digits of a FLOAT and shows some characters as `?`.
    let is_garbled = |value: &str| match ty {
        Type::Binary { .. } | Type::Bytes { .. } => !value.is_empty(),
        Type::Float32 => value.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() >= 6,
        _ => mariadb && value.contains('?'),
    };
    Some(match default {
        ColumnDefault::Constant(value) if is_garbled(&value) => ColumnDefault::Opaque,
        ColumnDefault::Constant(value) if ty.is_bytes() && value.is_empty() => ColumnDefault::Constant("\\x".into()),
        ColumnDefault::Expression(sql) if !["uuid()", "json_array()", "json_object()"].contains(&sql.as_str()) => {
            ColumnDefault::Opaque
        }
        default => default,
    })
}
