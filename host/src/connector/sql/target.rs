//! Writing tables in transactions.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::merge::{KEEP, TRY, UNDO};
use super::{Database, Driver, Lease, merge, packets, progress};
use crate::batch::Batch;
use crate::connector::{Catalog, Commit, Design, Link, Merge, Merged, Record, Step, Target};
use crate::digest::digest;
use crate::error::{Kind, Rejection, Result};
use crate::failpoint;
use crate::schema::{Change, Column, Ddl, NamePattern, OWN_PREFIX, Table, TableName};

impl Database {
    fn progress_table(&self) -> TableName {
        TableName::new(&self.server.default_schema, progress::TABLE)
    }

    async fn has_progress_table(&self) -> Result<bool> {
        Ok(!self.list(&[NamePattern::new(&self.server.default_schema, progress::TABLE)]).await?.is_empty())
    }
}

#[async_trait]
impl Target for Database {
    fn design(&self) -> &dyn Design {
        &*self.driver
    }

    async fn target_advice(&self, new: &[TableName], existing: &[TableName]) -> Result<Vec<String>> {
        let new = [new, &[self.progress_table()]].concat();
        self.driver.target_advice(&mut self.pool.get().await?, &new, existing).await
    }

    async fn has_type(&self, native: &str) -> Result<bool> {
        self.driver.has_type(&mut self.pool.get().await?, native).await
    }

    async fn records(&self) -> Result<Vec<Record>> {
        if !self.has_progress_table().await? {
            return Ok(Vec::new());
        }
        progress::read(&mut self.pool.get().await?, &self.driver.table(&self.progress_table())).await
    }

    async fn prepare(&self, _: &[TableName]) -> Result<()> {
        if self.has_progress_table().await? {
            return Ok(());
        }
        self.driver.create_home(&self.pool, &self.server.default_schema).await?;
        let table = progress::definition(&*self.driver, self.progress_table());
        let key = (!self.driver.rules().key_before_rows).then(|| Change::AddPrimaryKey(table.primary_key.clone()));
        let changes = [Change::Create(Box::new(table.clone()))].into_iter().chain(key);
        let statements: Vec<_> = changes.flat_map(|change| self.driver.statements(&change.on(&table.name))).collect();
        let created = self.pool.get().await?.execute_all(&statements).await;
        // Another process may have been first.
        if created.is_err() && self.has_progress_table().await? { Ok(()) } else { created }
    }

    async fn alter(&self, ddl: &Ddl) -> Result<()> {
        failpoint::around(self.driver.alter(&mut self.pool.get().await?, ddl)).await
    }

    async fn begin(&self) -> Result<Box<dyn Commit>> {
        let mut session = self.pool.get().await?;
        session.begin(self.driver.begin());
        Ok(Box::new(Transaction { driver: self.driver.clone(), session, progress: self.progress_table() }))
    }
}

struct Transaction {
    driver: Arc<dyn Driver>,
    session: Lease,
    progress: TableName,
}

impl Transaction {
    /// Some refusals do not say which row they are about. Halving finds it, with `undo` after each try.
    async fn load(&mut self, table: &Table, batch: &Batch, undo: &str) -> Result<()> {
        let alone = |batch: Batch| stream::iter([batch]).boxed();
        let error = match self.session.load(table, alone(batch.clone())).await {
            Err(error) if error.kind() == Kind::BadRow && error.rejection().is_none() => error,
            outcome => return outcome,
        };
        let (mut start, mut rows) = (0, batch.rows);
        while rows > 1 {
            self.session.execute(undo).await?;
            (start, rows) = match self.session.load(table, alone(batch.slice(start, rows / 2))).await {
                Ok(()) => (start + rows / 2, rows - rows / 2),
                Err(again) if again.kind() == Kind::BadRow => (start, rows / 2),
                Err(_) => return Err(error),
            };
        }
        Err(Rejection { row: start, column: None, reason: error.without_quote().message().to_owned() }.into())
    }
}

#[async_trait]
impl Commit for Transaction {
    async fn write(&mut self, table: &Table, batch: &Batch) -> Result<()> {
        self.load(table, batch, &format!("ROLLBACK; {}", self.driver.begin())).await
    }

    async fn try_write(&mut self, table: &Table, batch: &Batch) -> Result<()> {
        self.session.execute(TRY).await?;
        let outcome = self.load(table, batch, UNDO).await;
        merge::end_try(&mut self.session, outcome).await
    }

    async fn write_all(&mut self, table: &Table, batches: BoxStream<'_, Batch>) -> Result<()> {
        self.session.load(table, batches).await
    }

    async fn scratch(&mut self, like: &Table, purpose: &str) -> Result<Table> {
        let shape: Vec<_> = like
            .columns
            .iter()
            .map(|column| (&column.name, &column.native, &column.collation, column.nullable))
            .collect();
        let id = digest(serde_json::json!([like.name, shape, like.primary_key, purpose]).to_string());
        let name = TableName::new(
            self.driver.scratch_schema().unwrap_or(&self.progress.schema),
            format!("{OWN_PREFIX}scratch_{id}"),
        );
        let scratch = Table {
            name,
            columns: like.columns.iter().map(Column::bare).collect(),
            primary_key: like.primary_key.clone(),
            ..Table::default()
        };
        let create =
            Change::CreateScratch { scratch: Box::new(scratch.clone()), like: like.name.clone() }.on(&scratch.name);
        self.session.execute_all(&self.driver.statements(&create)).await.map(|()| scratch)
    }

    async fn cascade(&mut self, from: &Table, chain: &[Link], set_null: bool) -> Result<u64> {
        self.session.execute(&merge::cascade(&*self.driver, from, chain, set_null)).await
    }

    async fn census(&mut self, table: &Table, column: Option<&str>) -> Result<(u64, i128)> {
        let query = super::census_query(&*self.driver, &self.driver.own_rows(&table.name, table.kind), column);
        Ok(super::census(&self.session.query(&query).await?))
    }

    async fn has_values(&mut self, table: &Table, column: &str) -> Result<bool> {
        let (from, column) = (self.driver.own_rows(&table.name, table.kind), self.driver.quote(column));
        Ok(!self.session.query(&format!("SELECT 1 FROM {from} WHERE {column} IS NOT NULL LIMIT 1")).await?.is_empty())
    }

    async fn clear(&mut self, table: &Table) -> Result<u64> {
        self.session.execute(&format!("DELETE FROM {}", self.driver.own_rows(&table.name, table.kind))).await
    }

    async fn merge(&mut self, merge: &Merge<'_>) -> Result<Merged> {
        merge::run(&*self.driver, &mut self.session, merge).await
    }

    async fn alter(&mut self, ddl: &Ddl) -> Result<()> {
        let statements = [vec![TRY.into()], self.driver.statements(ddl), vec![KEEP.into()]].concat();
        let Err(error) = failpoint::around(self.session.execute_all(&statements)).await else { return Ok(()) };
        // SQLite undoes the whole transaction on a full disk, and PostgreSQL over a statement that it cannot parse.
        let goes_on = error.kind() != Kind::Transient && self.session.execute(&format!("{UNDO}; {KEEP}")).await.is_ok();
        Err(if goes_on { error } else { error.with_kind(Kind::Transient) })
    }

    async fn check(&mut self, checks: &[Step]) -> Result<()> {
        progress::lock(&*self.driver, &mut self.session, &self.progress, checks).await.map(drop)
    }

    async fn commit(mut self: Box<Self>, steps: &[Step]) -> Result<()> {
        let mut writes = packets(progress::lock(&*self.driver, &mut self.session, &self.progress, steps).await?);
        let last = writes.pop();
        for packet in writes {
            self.session.execute(&packet).await?;
        }
        self.session.commit(last.into_iter().collect()).await
    }
}
