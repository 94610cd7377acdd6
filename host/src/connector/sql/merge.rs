//! Merging a stage into its table: delete, update, insert. That order frees unique values first.

use super::{Dialect, Lease, join, join_with};
use crate::connector::{Extras, Merge, Merged};
use crate::error::Result;
use crate::schema::{Cell, Layout, Type};

const STAGED: &str = "_rowferry_staged";

pub async fn run(dialect: &dyn Dialect, session: &mut Lease, merge: &Merge<'_>) -> Result<Merged> {
    let table = dialect.table(&merge.table.name);
    let stage = format!("{} AS {STAGED}", dialect.table(merge.stage));
    let old = |name: &str| format!("{table}.{}", dialect.quote(name));
    let new = |name: &str| format!("{STAGED}.{}", dialect.quote(name));
    let matching = join_with(merge.key, " AND ", |name| format!("{} = {}", old(name), new(name)));
    let unmatched = match merge.key {
        [] => "1 = 1".to_owned(),
        _ => format!("NOT EXISTS (SELECT 1 FROM {stage} WHERE {matching})"),
    };

    let extras = match &merge.extras {
        Extras::Keep => 0,
        Extras::Count => {
            session.query_row(&format!("SELECT count(*) FROM {table} WHERE {unmatched}")).await?.number(0).unwrap_or(0)
        }
        Extras::Delete => session.execute(&format!("DELETE FROM {table} WHERE {unmatched}")).await?,
        Extras::Mark(marks) => {
            let ty = |name: &str| merge.table.column(name).map_or(Type::TEXT, |column| column.ty);
            let sets = join(marks, |(name, value)| {
                format!("{} = {}", dialect.quote(name), dialect.literal_of(ty(name), value))
            });
            let flag = &marks[0].0;
            let unmarked = format!("({0} IS NULL OR {0} = {1})", old(flag), dialect.literal(ty(flag), Cell::Int(0)));
            session.execute(&format!("UPDATE {table} SET {sets} WHERE {unmarked} AND {unmatched}")).await?
        }
    };

    // Keys that compare equal can still differ in spelling, if they are text.
    let settable = merge
        .table
        .columns
        .iter()
        .filter(|column| !merge.key.contains(&column.name) || column.ty.layout() == Layout::Text);
    let compared = settable.clone().filter(|column| !merge.uncompared.contains(&column.name));
    let pairs: Vec<_> = compared.map(|column| (column, old(&column.name), new(&column.name))).collect();
    let differs = Some(&pairs).filter(|pairs| !pairs.is_empty()).map(|pairs| dialect.differ(pairs));
    let reasons: Vec<_> =
        differs.into_iter().chain(merge.emptied.iter().map(|name| format!("{} IS NOT NULL", old(name)))).collect();
    let mut updated = 0;
    if !merge.key.is_empty() && !reasons.is_empty() {
        let sets = settable.map(|column| (dialect.quote(&column.name), new(&column.name)));
        let sets: Vec<_> = sets.chain(merge.emptied.iter().map(|name| (dialect.quote(name), "NULL".into()))).collect();
        let condition = format!("{matching} AND ({})", reasons.join(" OR "));
        updated = session.execute(&dialect.update_from(&table, &stage, &sets, &condition)).await?;
    }

    let mut insert = format!(
        "INSERT INTO {table} ({}) {}SELECT {} FROM {stage}",
        join(&merge.table.columns, |column| dialect.quote(&column.name)),
        dialect.insert_option(),
        join(&merge.table.columns, |column| new(&column.name)),
    );
    if let [first, ..] = merge.key {
        insert += &format!(" LEFT JOIN {table} ON {matching} WHERE {} IS NULL", old(first));
    }
    Ok(Merged { inserted: session.execute(&insert).await?, updated, extras })
}
