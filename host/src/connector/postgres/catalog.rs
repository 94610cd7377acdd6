//! PostgreSQL's catalog. Each query looks tables up by name or oid, and so skips all others.

use std::collections::BTreeMap;

use super::{Postgres, types};
use crate::connector::sql::{Dialect, Lease, TextRow, defaults, join, join_with};
use crate::connector::{Listed, Scan};
use crate::error::Result;
use crate::schema::{
    Column, ColumnDefault, ForeignKey, Index, IndexPart, NamePattern, OldImage, Table, TableKind, TableName, Type,
};

const RELATIONS: &str =
    "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND c.relkind IN ('r', 'p', 'v', 'm', 'f')";

fn kind(row: &TextRow) -> TableKind {
    match row.text(2) {
        _ if row.flag(3) => TableKind::Partition,
        "r" => TableKind::Table,
        "p" => TableKind::Partitioned,
        _ => TableKind::View,
    }
}

/// Joins the relations to a list of names.
fn named<'a>(names: impl IntoIterator<Item = &'a TableName>) -> String {
    let pairs =
        join(names, |name| format!("({}::name, {}::name)", Postgres.string(&name.schema), Postgres.string(&name.name)));
    format!(
        "{RELATIONS} JOIN (VALUES {pairs}) AS wanted (schema, name) ON n.nspname = wanted.schema AND c.relname = wanted.name"
    )
}

pub async fn list(session: &mut Lease, patterns: &[NamePattern]) -> Result<Vec<Listed>> {
    let tests = join_with(patterns, " OR ", |NamePattern { text, .. }| {
        let users = if NamePattern::is_glob(&text.schema) {
            " AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
        } else {
            ""
        };
        format!(
            "{} AND {}{users}",
            Postgres.name_test("n.nspname", &text.schema),
            Postgres.name_test("c.relname", &text.name)
        )
    });
    let rows = session
        .query(&format!("SELECT n.nspname, c.relname, c.relkind, c.relispartition FROM {RELATIONS} WHERE {tests}"))
        .await?;
    Ok(rows.iter().map(|row| Listed { name: TableName::new(row.text(0), row.text(1)), kind: kind(row) }).collect())
}

/// The scanned tables that this role may LOCK, quoted.
pub async fn lockable(session: &mut Lease, scans: &[&Scan]) -> Result<Vec<String>> {
    let tables = named(scans.iter().map(|scan| &scan.table));
    let sql = format!(
        "SELECT CASE c.relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || format('%I.%I', n.nspname, c.relname) FROM {tables}
         WHERE c.relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT')"
    );
    session.query_column(&sql).await
}

pub async fn missing_grants(session: &mut Lease, new: &[TableName], existing: &[TableName]) -> Result<Vec<String>> {
    let schemas = join(new, |name| format!("({})", Postgres.string(&name.schema)));
    let mut sql = format!(
        "SELECT CASE WHEN n.oid IS NULL THEN format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
                ELSE format('GRANT USAGE, CREATE ON SCHEMA %I TO %I', n.nspname, current_user) END
         FROM (VALUES {schemas}) AS wanted (schema) LEFT JOIN pg_namespace n ON n.nspname = wanted.schema
         WHERE NOT coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))"
    );
    if !existing.is_empty() {
        sql += &format!(
            " UNION SELECT format('GRANT %s ON %I.%I TO %I', string_agg(privilege, ', '), n.nspname, c.relname, current_user)
              FROM {}, unnest('{{SELECT, INSERT, UPDATE, DELETE}}'::text[]) AS privilege
              WHERE NOT has_table_privilege(c.oid, privilege) GROUP BY n.nspname, c.relname",
            named(existing)
        );
    }
    let grants = session.query_column(&format!("SELECT DISTINCT * FROM ({sql}) AS grants")).await?;
    Ok(grants.iter().map(|grant| format!("a privilege is missing on the target: {grant};")).collect())
}

type Tables = BTreeMap<u32, Table>;

pub async fn describe(session: &mut Lease, names: &[TableName]) -> Result<Vec<Table>> {
    let sql = format!(
        "SELECT n.nspname, c.relname, c.relkind, c.relispartition, c.oid, obj_description(c.oid, 'pg_class'), size.bytes, size.rows,
           size.parts, size.identities, size.unlogged
         FROM {}, LATERAL (
           SELECT sum(pg_table_size(part)) AS bytes, sum(greatest(
             (SELECT reltuples::bigint FROM pg_class WHERE oid = part), pg_stat_get_live_tuples(part))) AS rows,
             -- The log does not show a partition that is truncated, or detached for a while.
             string_agg(concat(part, (SELECT ':' || xmin::text || ':' || coalesce(pg_relation_filenode(part), 0)
               FROM pg_inherits WHERE inhrelid = part AND part <> c.oid)), ' ' ORDER BY part) AS parts,
             string_agg(DISTINCT (SELECT relreplident::text FROM pg_class WHERE oid = part), '') AS identities,
             bool_or((SELECT relpersistence <> 'p' FROM pg_class WHERE oid = part)) AS unlogged
           FROM (SELECT c.oid UNION SELECT relid::oid FROM pg_partition_tree(c.oid)) AS parts (part)) AS size",
        named(names)
    );
    let mut tables = Tables::new();
    for row in session.query(&sql).await? {
        let estimated_bytes = row.number(6).unwrap_or(0);
        // Statistics trail a fresh load, but its size on disk does not.
        let estimated_rows = row.number(7).filter(|&rows| rows > 0).unwrap_or(estimated_bytes / 128);
        let name = TableName::new(row.text(0), row.text(1));
        let mut table = Table {
            name,
            kind: kind(&row),
            comment: row.non_empty(5),
            estimated_rows,
            estimated_bytes,
            ..Table::default()
        };
        table.unportable.extend((table.kind == TableKind::Partitioned).then(|| "partitioning".to_owned()));
        // Attaching and detaching a partition moves rows without logging them.
        (table.id, table.revision) = (row.number(4), row.text(8).to_owned());
        table.old_image = match row.text(9) {
            _ if row.flag(10) => OldImage::Unusable("it is unlogged"),
            "f" => OldImage::Whole,
            // `add_indexes` finds the columns.
            "d" | "df" | "i" => OldImage::Columns(Vec::new()),
            _ => OldImage::Unusable("its replica identity is NOTHING, or differs between its partitions"),
        };
        tables.insert(row.number(4).unwrap_or(0), table);
    }
    if !tables.is_empty() {
        let oids = join(tables.keys(), u32::to_string);
        let queries = [columns_query, indexes_query, constraints_query].map(|query| query(&oids));
        let [columns, indexes, constraints] = session.query_each(queries).await?;
        add_columns(session, columns, &mut tables).await?;
        add_indexes(indexes, &mut tables);
        add_constraints(constraints, &mut tables);
    }
    let mut unpublishable: Vec<_> = tables.values_mut().filter(|table| has_generated_identity(table)).collect();
    if !unpublishable.is_empty() && session.query_row("SHOW server_version_num").await?.number(0) >= Some(180_000) {
        let why = "its old rows hold a generated column, so PostgreSQL would refuse its updates once it is published";
        unpublishable.iter_mut().for_each(|table| table.old_image = OldImage::Unusable(why));
    }
    Ok(tables.into_values().collect())
}

fn has_generated_identity(table: &Table) -> bool {
    table.columns.iter().filter(|column| column.generated).any(|column| match &table.old_image {
        OldImage::Whole => true,
        OldImage::Columns(names) => names.contains(&column.name),
        OldImage::Unusable(_) => false,
    })
}

fn owner<'a>(tables: &'a mut Tables, row: &TextRow) -> &'a mut Table {
    tables.entry(row.number(0).unwrap_or(0)).or_default()
}

fn columns_query(oids: &str) -> String {
    format!(
        "SELECT a.attrelid, a.attname, format_type(base.oid, base.modifier), base.is_array, base.is_local, NOT a.attnotnull,
           pg_get_expr(d.adbin, d.adrelid), a.attgenerated <> '', col_description(a.attrelid, a.attnum),
           EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND deptype = 'n'),
           CASE WHEN base.oid <> a.atttypid THEN format_type(a.atttypid, NULL) END,
           (SELECT collname FROM pg_collation WHERE oid = a.attcollation AND collname <> 'default'),
           s.seqrelid::regclass, has_sequence_privilege(s.seqrelid, 'SELECT'), s.seqincrement, a.attnum, a.atttypid, a.atttypmod, a.xmin,
           CASE WHEN base.is_local THEN (
             WITH RECURSIVE used (oid) AS (
               SELECT base.oid UNION SELECT inner_type FROM used, LATERAL (
                 SELECT unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0))
                 FROM pg_type WHERE oid = used.oid) AS parts (inner_type))
             SELECT string_agg(concat(
               ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid),
               ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 ORDER BY attnum)), '' ORDER BY t.oid)
             FROM used JOIN pg_type t USING (oid)) END
         FROM pg_attribute a
         LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
         CROSS JOIN LATERAL (
           WITH RECURSIVE chain (oid, modifier) AS (
             SELECT a.atttypid, a.atttypmod
             UNION ALL SELECT t.typbasetype, t.typtypmod FROM chain, LATERAL (
               SELECT * FROM pg_type WHERE oid = chain.oid AND typtype = 'd' OFFSET 0) t)
           SELECT chain.*, t.typcategory = 'A' AS is_array,
             t.typnamespace <> 'pg_catalog'::regnamespace OR t.typname LIKE 'reg%' AS is_local
           FROM chain, LATERAL (SELECT * FROM pg_type WHERE oid = chain.oid AND typtype <> 'd' OFFSET 0) t) AS base
         LEFT JOIN pg_sequence s ON s.seqrelid = CASE
           WHEN a.attidentity <> '' THEN (
             SELECT min(objid) FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = a.attrelid
             AND refobjsubid = a.attnum AND classid = 'pg_class'::regclass AND deptype = 'i')
           WHEN pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%' THEN (
             SELECT min(refobjid) FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND deptype = 'n') END
         WHERE a.attrelid IN ({oids}) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attrelid, a.attnum"
    )
}

async fn add_columns(session: &mut Lease, rows: Vec<TextRow>, tables: &mut Tables) -> Result<()> {
    let mut positions = Vec::new();
    for row in rows {
        let table = owner(tables, &row);
        let mut column = column(&row);
        let name = &column.name;
        // ALTER … TYPE … USING can rewrite every value and keep the type, and ALTER TYPE can change their text.
        table.revision += &format!(" {}:{}{}", row.text(15), row.text(18), row.text(19));
        table.unportable.extend(row.get(10).map(|domain| format!("domain {domain} of column {name}")));
        if let Some(sequence) = row.get(12) {
            if row.text(14) != "1" {
                table.unportable.push(format!("the step of sequence {sequence}"));
            }
            if row.flag(13) {
                let place = table.columns.len();
                positions.push(format!(
                    "SELECT {}, {place}, last_value::numeric + is_called::int FROM {sequence}",
                    row.text(0)
                ));
            } else {
                table.unportable.push(format!("the position of sequence {sequence}, which needs SELECT on it"));
            }
            (column.sequence, column.default) = (Some(1), None);
        }
        table.columns.push(column);
    }
    if !positions.is_empty() {
        for row in session.query(&positions.join(";")).await? {
            let column = row.number(1).and_then(|place: usize| owner(tables, &row).columns.get_mut(place));
            column.into_iter().for_each(|column| column.sequence = row.number(2).or(Some(1)));
        }
    }
    Ok(())
}

fn column(row: &TextRow) -> Column {
    let (native, is_array, generated) = (row.text(2), row.flag(3), row.flag(7));
    let ty = types::portable(native).unwrap_or(if is_array { Type::Jsonb } else { Type::TEXT });
    let default = row.get(6).filter(|_| !generated).and_then(|sql| match defaults::parse(sql, ty, false)? {
        ColumnDefault::Constant(_) | ColumnDefault::Expression(_) if is_array && row.flag(9) => {
            Some(ColumnDefault::Opaque)
        }
        ColumnDefault::Constant(_) if is_array => Some(ColumnDefault::Expression(sql.to_owned())),
        ColumnDefault::Expression(_) if row.flag(9) => Some(ColumnDefault::Opaque),
        default => Some(default),
    });
    Column {
        id: row.number(15),
        type_id: row.number(16).zip(row.number(17)),
        own_form: is_array.then_some(Type::TEXT),
        local_type: row.flag(4),
        nullable: row.flag(5),
        default,
        generated,
        comment: row.non_empty(8),
        collation: row.non_empty(11),
        ..Column::new(row.text(1), ty, native)
    }
}

fn names(row: &TextRow, place: usize) -> Vec<String> {
    serde_json::from_str(row.text(place)).unwrap_or_default()
}

/// The names of a table's columns, given their numbers, as JSON.
fn column_names(table: &str, numbers: &str) -> String {
    format!(
        "(SELECT json_agg(attname ORDER BY place) FROM unnest({numbers}) WITH ORDINALITY AS listed (number, place)
          JOIN pg_attribute ON attrelid = {table} AND attnum = number)"
    )
}

fn indexes_query(oids: &str) -> String {
    let columns = column_names("i.indrelid", "(i.indkey::int2[])[0:i.indnkeyatts - 1]");
    format!(
        "SELECT i.indrelid, c.relname, i.indisprimary, i.indisunique, {columns}, i.indoption,
           i.indexprs IS NULL AND i.indpred IS NULL AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree'),
           CASE (SELECT relreplident FROM pg_class WHERE oid = i.indrelid) WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END, i.indimmediate
         FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE i.indrelid IN ({oids}) AND i.indisvalid ORDER BY c.relname"
    )
}

fn add_indexes(rows: Vec<TextRow>, tables: &mut Tables) {
    for row in rows {
        let table = owner(tables, &row);
        match &mut table.old_image {
            _ if row.flag(2) && !row.flag(8) => table.old_image = OldImage::Unusable("its primary key is deferrable"),
            OldImage::Columns(columns) if row.flag(7) => *columns = names(&row, 4),
            _ => {}
        }
        if !row.flag(6) {
            table.unportable.push(format!("index {}, which is partial, on an expression or not a B-tree", row.text(1)));
        } else if row.flag(2) {
            table.primary_key = names(&row, 4);
        } else {
            let descending = row.text(5).split(' ').map(|options| options.parse().is_ok_and(|bits: u16| bits & 1 == 1));
            let parts = names(&row, 4).into_iter().zip(descending).map(|(column, descending)| IndexPart {
                column,
                descending,
                prefix: None,
            });
            table.indexes.push(Index { name: row.text(1).to_owned(), unique: row.flag(3), parts: parts.collect() });
        }
    }
}

fn constraints_query(oids: &str) -> String {
    let (columns, parent_columns) = (column_names("k.conrelid", "k.conkey"), column_names("k.confrelid", "k.confkey"));
    format!(
        "SELECT k.conrelid, k.conname::text, k.contype::text, {columns}, {parent_columns}, n.nspname::text, p.relname::text,
           k.confdeltype::text, k.confupdtype::text, k.condeferrable
         FROM pg_constraint k LEFT JOIN pg_class p ON p.oid = k.confrelid LEFT JOIN pg_namespace n ON n.oid = p.relnamespace
         WHERE k.conrelid IN ({oids}) AND k.contype IN ('f', 'c', 'x') AND k.conparentid = 0
         UNION ALL SELECT tgrelid, tgname, 'trigger', NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM pg_trigger
           WHERE tgrelid IN ({oids}) AND NOT tgisinternal
         UNION ALL SELECT polrelid, polname, 'policy', NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM pg_policy WHERE polrelid IN ({oids})
         ORDER BY 2"
    )
}

fn add_constraints(rows: Vec<TextRow>, tables: &mut Tables) {
    let action = |code: &str| match code {
        "r" => "RESTRICT",
        "c" => "CASCADE",
        "n" => "SET NULL",
        "d" => "SET DEFAULT",
        _ => "NO ACTION",
    };
    for row in rows {
        let (table, name) = (owner(tables, &row), row.text(1));
        match row.text(2) {
            "f" => table.foreign_keys.push(ForeignKey {
                name: name.to_owned(),
                columns: names(&row, 3),
                parent: TableName::new(row.text(5), row.text(6)),
                parent_columns: names(&row, 4),
                on_delete: action(row.text(7)).into(),
                on_update: action(row.text(8)).into(),
            }),
            "c" => table.unportable.push(format!("check {name}")),
            "x" => table.unportable.push(format!("exclusion constraint {name}")),
            other => table.unportable.push(format!("{other} {name}")),
        }
        table.unportable.extend(row.flag(9).then(|| format!("deferral of constraint {name}")));
    }
}
