//! What a Hudi table can be.

use super::format::{keys, names, types};
use crate::config::LakeSettings;
use crate::connector::sql::join_with;
use crate::connector::{Design, Rules, Writing};
use crate::error::{Error, Result};
use crate::schema::{Cell, Change, Column, Ddl, Engine, Table, Type};

#[derive(Clone)]
pub struct HudiDesign(pub LakeSettings);

pub fn is_folder_name(name: &str) -> bool {
    !name.starts_with('.') && !name.contains(|c: char| c == '/' || c.is_control())
}

impl Design for HudiDesign {
    fn rules(&self) -> Rules {
        Rules {
            name_limit: (keys::MAX_FOLDER_BYTES, keys::MAX_FOLDER_BYTES),
            // As in Spark.
            columns_ignore_case: true,
            tables_ignore_case: false,
            has_schemas: false,
            reaches_schemas: false,
            has_comments: true,
            has_collations: false,
            indexes_named_per_table: true,
            key_before_rows: true,
            max_writers: usize::MAX,
            // Files that hold a narrow range of keys are seldom searched.
            wants_key_order: true,
        }
    }

    fn writing(&self) -> Writing {
        // A chunk is a file, which Parquet makes about a quarter of its size.
        Writing {
            always_staged: true,
            compares_reloads: false,
            has_foreign_keys: false,
            alters_in_commits: false,
            chunk_bytes: self.0.file_size as u64 * 3,
            commit_interval: self.0.commit_interval,
        }
    }

    fn column_name(&self, name: &str) -> String {
        names::for_avro(name)
    }

    fn portable(&self, native: &str) -> Option<Type> {
        types::named(native)
    }

    fn keeps(&self, column: &Column) -> bool {
        types::named(&column.native) == Some(column.ty)
    }

    fn native(&self, ty: Type) -> String {
        types::name(types::stored(ty))
    }

    fn stored_as(&self, native: &str, incoming: Type) -> Type {
        types::named(native).unwrap_or(types::stored(incoming))
    }

    fn refuses(&self, ty: Type, cell: Cell<'_>) -> Option<&'static str> {
        types::refuses(ty, cell)
    }

    fn risk(&self, column: &Column, origin: Engine) -> Option<&'static str> {
        match (column.ty, origin) {
            (Type::Date | Type::DateTime { .. } | Type::Instant { .. }, Engine::MySql) => Some("zero or invalid dates"),
            (Type::Date | Type::DateTime { .. } | Type::Instant { .. }, Engine::Postgres) => Some("infinity"),
            (Type::Decimal { .. }, Engine::Postgres) => Some("NaN"),
            _ => None,
        }
    }

    fn fit(&self, table: &mut Table, _: &[String]) -> Vec<String> {
        table.primary_key = table.key();
        let has = |test: fn(&Column) -> bool| table.columns.iter().any(test);
        let lost = [
            (!table.indexes.is_empty(), "indexes"),
            (has(|column| column.default.is_some()), "defaults"),
            (has(|column| column.sequence.is_some()), "sequences"),
        ];
        let is_required = |column: &Column| !column.nullable && !table.primary_key.contains(&column.name);
        let lost = lost.into_iter().chain([(table.columns.iter().any(is_required), "NOT NULL, outside the key")]);
        let lost = lost.filter(|(is_lost, _)| *is_lost).map(|(_, what)| what.to_owned()).collect();
        table.indexes.clear();
        for column in &mut table.columns {
            (column.nullable, column.default, column.sequence) =
                (!table.primary_key.contains(&column.name), None, None);
        }
        lost
    }

    fn check(&self, table: &Table, existing: Option<&Table>) -> Result<()> {
        let name = &table.name.name;
        if !is_folder_name(name) {
            return Err(Error::usage("a Hudi table is a folder, which cannot have this name")
                .advise("choose another with `to`"));
        }
        for name in &table.partition_by {
            let column = existing.and_then(|existing| existing.column(name)).or(table.column(name));
            if let Some(column) = column.filter(|column| !keys::can_partition(column.ty)) {
                let error = Error::usage(format!(
                    "readers disagree on how a folder spells a {}, so column {name} cannot partition",
                    column.native
                ));
                return Err(error
                    .advise("partition by a string, a whole number, a boolean or a date, which a transform can add"));
            }
        }
        let Some(existing) = existing else { return Ok(()) };
        let differences = [
            (
                "key",
                existing.primary_key.len() != table.primary_key.len()
                    || !table.primary_key.is_empty() && !existing.is_unique_in(&table.primary_key),
            ),
            ("`partition_by`", existing.partition_by != table.partition_by),
            ("`table_type`", existing.merge_on_read != table.merge_on_read),
        ];
        let differs = differences
            .iter()
            .find(|(_, differs)| *differs)
            .map(|(what, _)| format!("the Hudi table has another {what}, which cannot be changed"));
        match existing.refusal.map(|why| format!("{why}, and rowferry could damage it")).or(differs) {
            Some(why) => Err(Error::usage(why).advise("route elsewhere with `to`, or move the table's folder away")),
            None => Ok(()),
        }
    }

    /// In Spark's SQL, for `plan` alone.
    fn statements(&self, Ddl { table: name, change }: &Ddl) -> Vec<String> {
        let (name, column) =
            (format!("`{}`", name.name), |column: &Column| format!("{} {}", column.name, column.native));
        vec![match change {
            Change::Create(table) => {
                let partitions = Some(table.partition_by.join(", "))
                    .filter(|names| !names.is_empty())
                    .map(|names| format!(" PARTITIONED BY ({names})"));
                let key = Some(table.primary_key.join(","))
                    .filter(|names| !names.is_empty())
                    .map(|names| format!(", primaryKey = '{names}'"));
                let (partitions, key, kind) = (
                    partitions.unwrap_or_default(),
                    key.unwrap_or_default(),
                    if table.merge_on_read { "mor" } else { "cow" },
                );
                format!(
                    "CREATE TABLE {name} (\n{}\n) USING hudi{partitions} TBLPROPERTIES (type = '{kind}'{key})",
                    join_with(&table.columns, ",\n", |it| format!("  {}", column(it)))
                )
            }
            Change::AddColumn(added) => format!("ALTER TABLE {name} ADD COLUMN {}", column(added)),
            Change::RenameColumn { old, new } => format!("ALTER TABLE {name} RENAME COLUMN {old} TO {new}"),
            Change::Retype { column, table } => format!(
                "ALTER TABLE {name} ALTER COLUMN {column} TYPE {}",
                table.column(column).map_or("", |it| &it.native)
            ),
            _ => return Vec::new(),
        }]
    }

    fn write_method(&self, table: &Table) -> &'static str {
        if table.merge_on_read { "Parquet files and logs" } else { "Parquet files" }
    }
}
