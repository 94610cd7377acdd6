//! The stored positions of tables that are kept in sync.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::connector::Step;
use crate::connector::log::{Mark, Marks, Position};

pub(super) const LOG_ITEM: &str = "log";

/// Where a table goes on from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Follow {
    pub revision: String,
    pub marks: Marks,
    /// What the server said of keeping the table's changes, when its copy began.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub coverage: String,
    /// Whether the table also has everything before the positions in the [`LogState`].
    pub joined: bool,
    /// By shard.
    pub cursors: BTreeMap<String, Cursor>,
    /// Why it cannot go on, and must be copied again.
    pub lost: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Where the next read starts. Without one, it reads every row.
    pub since: Option<String>,
    /// Greatest values that an open transaction may yet commit behind, each with when it was seen.
    pub recent: Vec<(Timestamp, String)>,
}

/// One record for all the tables that stream, so that a commit costs the same however many they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogState {
    /// The pipeline's name on the source.
    pub name: String,
    /// A random number of the process that follows the log.
    pub holder: u64,
    /// By server.
    pub positions: BTreeMap<String, Position>,
    pub as_of: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct LogRecord {
    pub(super) pipeline: String,
    pub(super) epoch: u64,
    pub state: Option<LogState>,
}

impl Follow {
    /// For a copy that began under this snapshot, and ends under a later one.
    pub fn resumed(mut self, later: &Self) -> Self {
        for (mark, later) in self.marks.iter_mut().filter_map(|(server, mark)| Some((mark, later.marks.get(server)?))) {
            *mark = Mark { from: mark.from.clone(), until: later.until.clone(), exact: false, seen: None };
        }
        self
    }
}

impl LogRecord {
    pub fn check(&self) -> Option<Step> {
        self.state.as_ref().map(|_| Step::Check {
            pipeline: self.pipeline.clone(),
            item: LOG_ITEM.into(),
            epoch: self.epoch,
        })
    }

    /// Changes the state, if there is one. The record is of no use after the step has failed.
    pub fn change(&mut self, change: impl FnOnce(&mut LogState)) -> Option<Step> {
        let state = self.state.as_mut()?;
        change(state);
        self.epoch += 1;
        Some(super::put(&self.pipeline, LOG_ITEM.into(), self.epoch - 1, state))
    }
}
