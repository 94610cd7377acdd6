//! Merging a stage into its table: delete, update, insert. That order frees unique values first.

use super::{Dialect, Lease, join, join_with};
use crate::connector::{Extras, Link, Merge, Merged};
use crate::error::{Error, Kind, Result};
use crate::schema::{Cell, Column, Layout, Table, TableKind};

const STAGED: &str = "_rowferry_staged";
const SCOPE: &str = "_rowferry_scope";

pub const TRY: &str = "SAVEPOINT trying";
pub const UNDO: &str = "ROLLBACK TO SAVEPOINT trying";
pub const KEEP: &str = "RELEASE SAVEPOINT trying";

struct Statements<'a> {
    dialect: &'a dyn Dialect,
    merge: &'a Merge<'a>,
    table: String,
    own_rows: String,
    stage: String,
}

pub async fn run(dialect: &dyn Dialect, session: &mut Lease, merge: &Merge<'_>) -> Result<Merged> {
    let (table, own_rows) = (dialect.table(&merge.table.name), dialect.own_rows(&merge.table.name, merge.table.kind));
    let sql =
        Statements { dialect, merge, table, own_rows, stage: format!("{} AS {STAGED}", dialect.table(merge.stage)) };
    if merge.guards_spelling {
        sql.check_spelling(session).await?;
    }
    let extras = match merge.extras {
        Extras::Keep => 0,
        Extras::Count => session
            .query_row(&format!("SELECT count(*) FROM {} WHERE {}", sql.own_rows, sql.unmatched()))
            .await?
            .number(0)
            .unwrap_or(0),
        Extras::Delete => session.execute(&sql.delete()).await?,
        Extras::Mark(marks) => session.execute(&sql.mark(marks)).await?,
    };
    let mut merged = Merged { extras, ..Merged::default() };
    match merge.sets_aside.filter(|_| !merge.key.is_empty()) {
        _ if !merge.writes => {}
        Some(most) => sql.write_what_is_taken(session, most, &mut merged).await?,
        None => (merged.updated, merged.inserted) = sql.write(session).await?,
    }
    Ok(merged)
}

/// Ends what [`TRY`] began, and undoes it after a bad row.
pub async fn end_try<T>(session: &mut Lease, outcome: Result<T>) -> Result<T> {
    match &outcome {
        Ok(_) => session.execute(KEEP).await?,
        Err(error) if error.kind() == Kind::BadRow => session.execute(&format!("{UNDO}; {KEEP}")).await?,
        Err(_) => 0,
    };
    outcome
}

impl Statements<'_> {
    /// A key that was respelled at the source has its old spelling in the scope. Any other is another row's.
    async fn check_spelling(&self, session: &mut Lease) -> Result<()> {
        let Merge { table, key, stage, scope, .. } = self.merge;
        let tables: Vec<_> = [(*stage, key.to_vec())]
            .into_iter()
            .chain(scope.map(|scope| (&scope.name, self.scope_key(scope))))
            .collect();
        let differs = |alias: &str, key: &[String]| {
            let columns = key.iter().filter_map(|name| table.column(name));
            self.dialect.differ(
                &columns
                    .map(|column| (column, self.old(&column.name), self.of(alias, &column.name)))
                    .collect::<Vec<_>>(),
            )
        };
        // MySQL lets a statement name a temporary table only once.
        for (name, key) in &tables {
            let nor_in_other = tables.iter().filter(|(other, _)| other != name).map(|(other, key)| {
                let (from, matching) = (self.dialect.table(other), self.matching(SCOPE, key));
                format!(
                    " AND NOT EXISTS (SELECT 1 FROM {from} AS {SCOPE} WHERE {matching} AND NOT ({}))",
                    differs(SCOPE, key)
                )
            });
            let sql = format!(
                "SELECT 1 FROM {} AS {STAGED} CROSS JOIN {} WHERE {}{} GROUP BY {} HAVING min(CASE WHEN {} THEN 1 ELSE 0 END) = 1 LIMIT 1",
                self.dialect.table(name),
                self.own_rows,
                self.matching(STAGED, key),
                nor_in_other.collect::<String>(),
                join(self.merge.key, |name| self.old(name)),
                differs(STAGED, key)
            );
            if !session.query(&sql).await?.is_empty() {
                let error = Error::new(Kind::Duplicate, "the target takes a changed row's key for that of another row");
                return Err(error.advise("give the key a collation that tells letter case and spaces apart"));
            }
        }
        Ok(())
    }

    async fn write(&self, session: &mut Lease) -> Result<(u64, u64)> {
        let updated = match self.update() {
            Some(update) => session.execute(&update).await?,
            None => 0,
        };
        Ok((updated, session.execute(&self.insert()).await?))
    }

    /// A constraint or a trigger does not say which staged row it refuses. Halving the stage finds it.
    async fn write_what_is_taken(mut self, session: &mut Lease, most: usize, merged: &mut Merged) -> Result<()> {
        let (stage, key) = (self.dialect.table(self.merge.stage), self.dialect.quote_all(self.merge.key));
        let mut pending = vec![None];
        while let Some(part) = pending.pop().filter(|_| merged.refused.len() <= most) {
            let rows = part.map_or_else(
                || stage.clone(),
                |(start, rows): (u64, u64)| {
                    format!("(SELECT * FROM {stage} ORDER BY {key} LIMIT {rows} OFFSET {start})")
                },
            );
            self.stage = format!("{rows} AS {STAGED}");
            session.execute(TRY).await?;
            let outcome = self.write(session).await;
            match (end_try(session, outcome).await, part) {
                (Ok((updated, inserted)), _) => {
                    (merged.updated, merged.inserted) = (merged.updated + updated, merged.inserted + inserted)
                }
                (Err(error), Some((_, 1))) if error.kind() == Kind::BadRow => {
                    let values = session.query_row(&format!("SELECT {key} FROM {}", self.stage)).await?.0;
                    merged.refused.push((values.into_iter().map(Option::unwrap_or_default).collect(), error));
                }
                (Err(error), _) if error.kind() != Kind::BadRow => return Err(error),
                (Err(error), Some((_, 0))) => return Err(error),
                (Err(_), Some((start, rows))) => {
                    pending.extend([Some((start + rows / 2, rows - rows / 2)), Some((start, rows / 2))])
                }
                (Err(_), None) => pending.push(Some((
                    0,
                    session.query_row(&format!("SELECT count(*) FROM {stage}")).await?.number(0).unwrap_or(0),
                ))),
            }
        }
        Ok(())
    }

    fn old(&self, name: &str) -> String {
        format!("{}.{}", self.table, self.dialect.quote(name))
    }

    fn of(&self, alias: &str, name: &str) -> String {
        format!("{alias}.{}", self.dialect.quote(name))
    }

    fn matching(&self, alias: &str, names: &[String]) -> String {
        join_with(names, " AND ", |name| format!("{} = {}", self.old(name), self.of(alias, name)))
    }

    fn among(&self, other: &crate::schema::TableName, names: &[String]) -> String {
        format!(
            "({}) IN (SELECT {} FROM {})",
            join(names, |name| self.old(name)),
            self.dialect.quote_all(names),
            self.dialect.table(other)
        )
    }

    fn hint(&self, other: &crate::schema::TableName, names: &[String]) -> String {
        if self.dialect.needs_join_hint() { format!(" AND {}", self.among(other, names)) } else { String::new() }
    }

    fn unmatched(&self) -> String {
        match self.merge.key {
            [] => "1 = 1".to_owned(),
            key => format!("NOT EXISTS (SELECT 1 FROM {} WHERE {})", self.stage, self.matching(STAGED, key)),
        }
    }

    fn scope_key(&self, scope: &Table) -> Vec<String> {
        self.merge.key.iter().filter(|name| scope.column(name).is_some()).cloned().collect()
    }

    fn delete(&self) -> String {
        let scoped = self
            .merge
            .scope
            .map(|scope| format!(" AND {}", self.among(&scope.name, &self.scope_key(scope))))
            .unwrap_or_default();
        format!(
            "{} WHERE {}{scoped}",
            self.dialect.delete_from(&self.merge.table.name, self.merge.table.kind),
            self.unmatched()
        )
    }

    /// Adds what keeps the server from stamping the columns that are not set.
    fn with_unstamped(&self, mut sets: Vec<(String, String)>) -> Vec<(String, String)> {
        for name in self.merge.unstamped {
            let quoted = self.dialect.quote(name);
            if sets.iter().all(|(set, _)| *set != quoted) {
                sets.push((quoted, self.old(name)));
            }
        }
        sets
    }

    fn mark(&self, marks: &[(Column, String)]) -> String {
        let value = |(column, spelled): &(Column, String)| match self
            .merge
            .scope
            .and_then(|scope| scope.column(&column.name))
        {
            Some(_) => (self.dialect.quote(&column.name), self.of(SCOPE, &column.name)),
            None => (self.dialect.quote(&column.name), self.dialect.literal_of(column.ty, spelled)),
        };
        let (sets, flag) = (self.with_unstamped(marks.iter().map(value).collect()), &marks[0].0);
        let condition = format!(
            "({0} IS NULL OR {0} = {1}) AND {2}",
            self.old(&flag.name),
            self.dialect.literal(flag.ty, Cell::Int(0)),
            self.unmatched()
        );
        let Some(scope) = self.merge.scope else {
            return format!(
                "UPDATE {}{} SET {} WHERE {condition}",
                self.dialect.on_conflict(),
                self.own_rows,
                join(&sets, |(name, value)| format!("{name} = {value}"))
            );
        };
        let key = self.scope_key(scope);
        let condition = format!("{}{} AND {condition}", self.matching(SCOPE, &key), self.hint(&scope.name, &key));
        self.dialect.update_from(
            (&self.table, &self.own_rows),
            &format!("{} AS {SCOPE}", self.dialect.table(&scope.name)),
            &sets,
            &condition,
        )
    }

    fn update(&self) -> Option<String> {
        let Merge { table, key, uncompared, emptied, stage, .. } = self.merge;
        // Keys that compare equal can still differ in spelling, if they are text.
        let settable =
            table.columns.iter().filter(|column| !key.contains(&column.name) || column.ty.layout() == Layout::Text);
        let compared = settable.clone().filter(|column| !uncompared.contains(&column.name));
        let pairs: Vec<_> =
            compared.map(|column| (column, self.old(&column.name), self.of(STAGED, &column.name))).collect();
        let differs = Some(&pairs).filter(|pairs| !pairs.is_empty()).map(|pairs| self.dialect.differ(pairs));
        let reasons: Vec<_> =
            differs.into_iter().chain(emptied.iter().map(|name| format!("{} IS NOT NULL", self.old(name)))).collect();
        if key.is_empty() || reasons.is_empty() {
            return None;
        }
        let sets = settable.map(|column| (self.dialect.quote(&column.name), self.of(STAGED, &column.name)));
        let sets = self
            .with_unstamped(sets.chain(emptied.iter().map(|name| (self.dialect.quote(name), "NULL".into()))).collect());
        let condition =
            format!("{}{} AND ({})", self.matching(STAGED, key), self.hint(stage, key), reasons.join(" OR "));
        Some(self.dialect.update_from((&self.table, &self.own_rows), &self.stage, &sets, &condition))
    }

    fn insert(&self) -> String {
        let columns = &self.merge.table.columns;
        let (names, values) = (
            join(columns, |column| self.dialect.quote(&column.name)),
            join(columns, |column| self.of(STAGED, &column.name)),
        );
        let insert = format!(
            "INSERT {}INTO {} ({names}) {}SELECT {values} FROM {}",
            self.dialect.on_conflict(),
            self.table,
            self.dialect.insert_option(),
            self.stage
        );
        match self.merge.key {
            [] => insert,
            key => format!(
                "{insert} LEFT JOIN {} ON {} WHERE {} IS NULL",
                self.own_rows,
                self.matching(STAGED, key),
                self.old(&key[0])
            ),
        }
    }
}

/// See [`Commit::cascade`](crate::connector::Commit::cascade).
pub fn cascade(dialect: &dyn Dialect, from: &Table, chain: &[Link], set_null: bool) -> String {
    let (mut rows, mut condition) = (dialect.table(&from.name), String::new());
    for link in chain {
        let inner = if condition.is_empty() { condition } else { format!(" WHERE {condition}") };
        condition = format!(
            "({}) IN (SELECT {} FROM {rows}{inner})",
            dialect.quote_all(&link.columns),
            dialect.quote_all(&link.parent_columns)
        );
        rows = dialect.table(&link.table);
    }
    let last = &chain[chain.len() - 1];
    match set_null {
        true => format!(
            "UPDATE {}{rows} SET {} WHERE {condition}",
            dialect.on_conflict(),
            join(&last.columns, |name| format!("{} = NULL", dialect.quote(name)))
        ),
        false => format!("{} WHERE {condition}", dialect.delete_from(&last.table, TableKind::Table)),
    }
}
