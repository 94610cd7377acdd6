//! What a run did.

use serde::Serialize;

use crate::config::WriteMode;
use crate::error::Error;
use crate::plan::{Plan, Route};
use crate::progress::Tally;

#[derive(Debug, Serialize)]
pub struct Report {
    pub pipeline: String,
    pub tables: Vec<TableReport>,
    /// What waits for `accept`.
    pub waiting: Vec<String>,
    pub seconds: f64,
}

/// Every written row was inserted, updated or found unchanged.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    pub write: Option<WriteMode>,
    #[serde(flatten)]
    pub rows: Tally,
    /// Of the rows read, those that an interrupted run had read.
    pub resumed: u64,
    /// Inserts, updates and deletes in the log, before they were folded by key.
    pub changes: u64,
    pub inserted: u64,
    pub updated: u64,
    pub unchanged: u64,
    /// Or marked as deleted.
    pub deleted: u64,
    pub seconds: f64,
    pub warnings: Vec<String>,
    pub error: Option<Error>,
}

impl Report {
    pub fn new(pipeline: &str) -> Self {
        Self { pipeline: pipeline.to_owned(), tables: Vec::new(), waiting: Vec::new(), seconds: 0.0 }
    }

    /// Takes in what a plan holds back.
    pub fn note(&mut self, plan: &Plan) {
        self.waiting = plan.waiting.iter().map(|wait| wait.what.clone()).collect();
        for stopped in &plan.stopped {
            self.add(TableReport {
                table: stopped.label.clone(),
                error: Some(stopped.error.clone()),
                ..TableReport::default()
            });
        }
    }

    /// Adds a table's part in one round to those before it.
    pub(super) fn add(&mut self, later: TableReport) {
        let table = match self.tables.binary_search_by(|table| table.table.cmp(&later.table)) {
            Ok(place) => &mut self.tables[place],
            Err(place) => return self.tables.insert(place, later),
        };
        table.rows += later.rows;
        table.resumed += later.resumed;
        table.changes += later.changes;
        table.inserted += later.inserted;
        table.updated += later.updated;
        table.unchanged += later.unchanged;
        table.deleted += later.deleted;
        table.seconds += later.seconds;
        let new: Vec<_> = later.warnings.into_iter().filter(|warning| !table.warnings.contains(warning)).collect();
        table.warnings.extend(new);
        table.error = later.error;
    }

    pub fn succeeded(&self) -> bool {
        self.tables.iter().all(|table| table.error.is_none())
    }
}

impl TableReport {
    pub(super) fn new(route: &Route) -> Self {
        Self { table: route.label.clone(), write: Some(route.write), ..Self::default() }
    }
}
