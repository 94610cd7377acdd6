//! How far a table has come, for whoever watches.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Copying,
    /// Merging, and building indexes.
    Finishing,
    Done,
    Failed,
}

#[derive(Debug, Default)]
pub struct Meter {
    phase: AtomicU8,
    rows: AtomicU64,
    resumed: AtomicU64,
}

impl Meter {
    pub fn phase(&self) -> Phase {
        [Phase::Waiting, Phase::Copying, Phase::Finishing, Phase::Done, Phase::Failed]
            [usize::from(self.phase.load(Relaxed))]
    }

    /// Source rows that this run has read.
    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    /// Source rows that an earlier run had read.
    pub fn resumed(&self) -> u64 {
        self.resumed.load(Relaxed)
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
    }

    pub(super) fn start(&self, resumed: u64) {
        self.resumed.store(resumed, Relaxed);
        self.set_phase(Phase::Copying);
    }

    pub(super) fn advance(&self, rows: u64) {
        self.rows.fetch_add(rows, Relaxed);
    }
}
