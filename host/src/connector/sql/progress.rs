//! Progress records as rows of one table.

use super::{Dialect, Driver, Lease};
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

/// Every statement names one whole key, so InnoDB locks no gap that another commit needs.
pub async fn commit(dialect: &dyn Dialect, session: &mut Lease, table: &TableName, steps: &[Step]) -> Result<()> {
    let table = dialect.table(table);
    let key = |pipeline: &str, item: &str| {
        format!("pipeline = {} AND item = {}", dialect.string(pipeline), dialect.string(item))
    };
    // Deletes need no answer, so they travel with the COMMIT.
    let (mut inserted, mut last) = (Vec::new(), Vec::new());
    for step in steps {
        let current = match step {
            Step::Check { pipeline, item, epoch } => {
                let sql = format!("SELECT epoch FROM {table} WHERE {}{}", key(pipeline, item), dialect.share_lock());
                session.query_row(&sql).await?.number(0).unwrap_or(0) == *epoch
            }
            Step::Put(Record { pipeline, item, epoch: 0, state }) => {
                inserted.push(format!(
                    "({}, {}, 1, {})",
                    dialect.string(pipeline),
                    dialect.string(item),
                    dialect.string(state)
                ));
                true
            }
            Step::Put(Record { pipeline, item, epoch, state }) => {
                let set = format!("UPDATE {table} SET epoch = epoch + 1, state = {}", dialect.string(state));
                session.execute(&format!("{set} WHERE {} AND epoch = {epoch}", key(pipeline, item))).await? == 1
            }
            Step::Delete { pipeline, item } => {
                last.push(format!("DELETE FROM {table} WHERE {}", key(pipeline, item)));
                true
            }
        };
        if !current {
            return Err(Error::superseded());
        }
    }
    for rows in inserted.chunks(100) {
        let insert = session
            .execute(&format!("INSERT INTO {table} (pipeline, item, epoch, state) VALUES {}", rows.join(", ")))
            .await;
        insert.map_err(|error| if error.kind() == Kind::Duplicate { Error::superseded() } else { error })?;
    }
    session.commit(last).await
}
