//! Progress records as rows of one table.

use super::{Dialect, Driver, Lease, packets};
use crate::connector::{Record, Step};
use crate::error::{Error, Kind, Result};
use crate::schema::{Column, Table, TableName, Type};

pub const TABLE: &str = "_rowferry_progress";

pub fn definition(driver: &dyn Driver, name: TableName) -> Table {
    let text = |limit| Type::Text { limit: Some(limit) };
    let columns = [("pipeline", text(128)), ("item", text(512)), ("epoch", Type::INT64), ("state", Type::TEXT)];
    let columns = columns.map(|(name, ty)| Column { nullable: false, ..Column::new(name, ty, driver.native(ty)) });
    let mut table = Table {
        name,
        columns: columns.into(),
        primary_key: vec!["pipeline".into(), "item".into()],
        ..Table::default()
    };
    driver.fit(&mut table, &[]);
    table
}

pub async fn read(session: &mut Lease, table: &str) -> Result<Vec<Record>> {
    let rows = session.query(&format!("SELECT pipeline, item, epoch, state FROM {table} ORDER BY pipeline")).await?;
    let record = |row: &super::TextRow| Record {
        pipeline: row.text(0).to_owned(),
        item: row.text(1).to_owned(),
        epoch: row.number(2).unwrap_or_default(),
        state: row.text(3).to_owned(),
    };
    Ok(rows.iter().map(record).collect())
}

/// Adds the new records, and locks the others unless they have moved on. Gives the statements that are left, which
/// need no answer. Each names one whole key, so InnoDB locks no gap that another commit needs.
pub async fn lock(
    dialect: &dyn Dialect,
    session: &mut Lease,
    table: &TableName,
    steps: &[Step],
) -> Result<Vec<String>> {
    let table = dialect.table(table);
    let key = |pipeline: &str, item: &str| {
        format!("pipeline = {} AND item = {}", dialect.string(pipeline), dialect.string(item))
    };
    let (mut locks, mut expected, mut inserts, mut writes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (place, step) in steps.iter().enumerate() {
        let mut lock = |key: &str, epoch: u64, manner: &str| {
            locks.push(format!("SELECT {place}, epoch FROM {table} WHERE {key}{manner}"));
            expected.extend((epoch > 0).then_some((place, epoch)));
        };
        match step {
            Step::Check { pipeline, item, epoch } => lock(&key(pipeline, item), *epoch, dialect.share_lock()),
            Step::Put(Record { pipeline, item, epoch: 0, state }) => {
                let [pipeline, item, state] = [pipeline, item, state].map(|text| dialect.string(text));
                inserts.push(format!(
                    "INSERT INTO {table} (pipeline, item, epoch, state) VALUES ({pipeline}, {item}, 1, {state})"
                ));
            }
            Step::Put(Record { pipeline, item, epoch, state }) => {
                let (key, state) = (key(pipeline, item), dialect.string(state));
                lock(&key, *epoch, dialect.update_lock());
                writes.push(format!(
                    "UPDATE {table} SET epoch = epoch + 1, state = {state} WHERE {key} AND epoch = {epoch}"
                ));
            }
            Step::Delete { pipeline, item } => {
                writes.push(format!("DELETE FROM {table} WHERE {}", key(pipeline, item)))
            }
        }
    }
    let mut found = Vec::new();
    for packet in packets([locks, inserts].concat()) {
        let rows = session.query(&packet).await;
        found.extend(rows.map_err(|error| if error.kind() == Kind::Duplicate { Error::superseded() } else { error })?);
    }
    let is_current = found.iter().map(|row| row.number(0).zip(row.number(1))).eq(expected.into_iter().map(Some));
    if is_current { Ok(writes) } else { Err(Error::superseded()) }
}
