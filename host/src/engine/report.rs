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
    pub warnings: Vec<String>,
    pub seconds: f64,
}

/// Every written row was inserted, updated or found unchanged.
#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    pub write: Option<WriteMode>,
    #[serde(flatten)]
    pub rows: Tally,
    /// Of the rows read, those that an interrupted run had read.
    pub resumed: u64,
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
    pub(super) fn new(plan: &Plan) -> Self {
        let stopped = plan.stopped.iter().map(|stopped| TableReport {
            table: stopped.label.clone(),
            error: Some(stopped.error.clone()),
            ..TableReport::default()
        });
        let waiting = plan.waiting.iter().map(|wait| wait.what.clone()).collect();
        Self {
            pipeline: plan.ledger.pipeline.clone(),
            tables: stopped.collect(),
            waiting,
            warnings: Vec::new(),
            seconds: 0.0,
        }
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
