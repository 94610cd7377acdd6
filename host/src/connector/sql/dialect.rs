//! How an engine spells things. No I/O.

use super::join;
use crate::schema::{Cell, Column, NamePattern, TableKind, TableName, Type};

pub trait Dialect: Send + Sync {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn string(&self, text: &str) -> String;

    /// A value that is not NULL.
    fn literal(&self, ty: Type, cell: Cell<'_>) -> String;

    /// Reads a column as its `ty`.
    fn selected(&self, column: &Column) -> String {
        self.quote(&column.name)
    }

    /// A table's own rows, after FROM or UPDATE.
    fn own_rows(&self, table: &TableName, _kind: TableKind) -> String {
        self.table(table)
    }

    /// What a DELETE starts with, so that its subqueries are planned as joins.
    fn delete_from(&self, table: &TableName, kind: TableKind) -> String {
        format!("DELETE FROM {}", self.own_rows(table, kind))
    }

    /// Whether a join with a scratch table must be told to start from that.
    fn needs_join_hint(&self) -> bool {
        false
    }

    /// Where tables that last as long as their connection live, if not beside the others.
    fn scratch_schema(&self) -> Option<&'static str> {
        None
    }

    /// Makes a SELECT wait for a commit that is already in the log.
    fn fetch_lock(&self) -> &'static str {
        ""
    }

    /// Whether the server turns `(a, b) > (1, 2)` into an index range.
    fn compares_rows(&self) -> bool {
        true
    }

    /// True if any pair of expressions differs at all, whatever the collation says.
    fn differ(&self, pairs: &[(&Column, String, String)]) -> String;

    /// Updates a table, given by its name and as its own rows, from the rows of `stage` that meet `condition`.
    fn update_from(&self, (_, table): (&str, &str), stage: &str, sets: &[(String, String)], condition: &str) -> String {
        format!(
            "UPDATE {}{table} SET {} FROM {stage} WHERE {condition}",
            self.on_conflict(),
            join(sets, |(name, value)| format!("{name} = {value}"))
        )
    }

    /// After INSERT or UPDATE: what keeps a table's own rule from replacing or skipping a row.
    fn on_conflict(&self) -> &'static str {
        ""
    }

    /// What stands between an INSERT's columns and its rows.
    fn insert_option(&self) -> &'static str {
        ""
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    /// A statement that keeps no lock while others of its round trip run.
    fn by_itself(&self, sql: String) -> String {
        sql
    }

    /// Makes a SELECT see the latest commit and hold its rows until the next.
    fn share_lock(&self) -> &'static str;

    /// The same, for rows that are about to change.
    fn update_lock(&self) -> &'static str {
        " FOR UPDATE"
    }

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.name))
    }

    fn quote_all(&self, names: &[String]) -> String {
        join(names, |name| self.quote(name))
    }

    /// A value given in its text form.
    fn literal_of(&self, ty: Type, spelled: &str) -> String {
        match rowferry_value::text::parse(ty, spelled, &mut Vec::new()) {
            Some(cell) => self.literal(ty, cell),
            None => self.string(spelled),
        }
    }

    /// Tests a catalog column against a name or a glob.
    fn name_test(&self, column: &str, pattern: &str) -> String {
        if !NamePattern::is_glob(pattern) {
            return format!("{column} = {}", self.string(pattern));
        }
        let escaped = pattern.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        format!("{column} LIKE {} ESCAPE '!'", self.string(&escaped.replace('*', "%").replace('?', "_")))
    }
}
