//! A run is a series of rounds, each with a plan of its own. This decides whether there is another, and when.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::round::Round;
use super::{setup, snapshot};
use crate::config::Mode;
use crate::connector::log::Position;
use crate::engine::{Controls, Ended, Report, records};
use crate::error::{Error, Kind, Result};
use crate::plan::{Ends, Plan, Scope, Version};
use crate::progress::Ledger;

/// A run gives up on a table that needs a new copy again and again.
const MAX_ROUNDS: u32 = 12;
/// How often a run tries again after a broken connection, waiting twice as long each time.
const MAX_RETRIES: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A round that lasts this long shows that earlier trouble has passed.
pub const PROVEN_AFTER: Duration = Duration::from_secs(2);

pub struct Rounds {
    mode: Mode,
    scope: Scope,
    /// Whether to go on past the log's present end.
    endless: bool,
    /// Tells this process's claim on the log from a rival's.
    holder: u64,
    has_held: bool,
    goals: BTreeMap<String, Position>,
    /// Tables that sit out, and until when.
    failed: HashSet<String>,
    pub retry_at: Option<Instant>,
    failures: u32,
    rounds: u32,
    retries: u32,
    started: Instant,
    pub report: Report,
}

/// Why nothing could go on.
pub struct Setback {
    pub error: Error,
    /// When to plan the next round, unless the run has failed.
    pub retry_in: Option<Duration>,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { error, retry_in: None }
    }
}

pub fn back_off(times: u32) -> Duration {
    FIRST_WAIT.saturating_mul(1 << times.min(16)).min(LONGEST_WAIT)
}

impl Rounds {
    pub fn new(version: &Version, scope: Scope, endless: bool) -> Self {
        Self {
            mode: version.pipeline.mode,
            scope,
            endless,
            holder: RandomState::new().hash_one(()) >> 16,
            has_held: false,
            goals: BTreeMap::new(),
            failed: HashSet::new(),
            retry_at: None,
            failures: 0,
            rounds: 0,
            retries: 0,
            started: Instant::now(),
            report: Report::new(&version.pipeline.name),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.scope.tables.is_empty()
    }

    /// Lets the tables that have failed take part again.
    pub fn forgive(&mut self) {
        self.failed.clear();
        (self.retry_at, self.failures, self.retries) = (None, 0, 0);
    }

    /// The next round's plan.
    pub async fn plan(&mut self, version: &Version) -> Result<Arc<Plan>, Setback> {
        let plan = self.try_plan(version).await.map_err(|error| self.setback(error, false))?;
        // A rival that takes the log over breaks this process's connection to it, which is no reason to take it back.
        let is_rivals =
            plan.log.is_some() && plan.ledger.log.state.as_ref().is_some_and(|log| log.holder != self.holder);
        if self.has_held && is_rivals { Err(Error::superseded().into()) } else { Ok(Arc::new(plan)) }
    }

    async fn try_plan(&mut self, version: &Version) -> Result<Plan> {
        // Anew for each round, since another server may now be behind a URL.
        let ends = Ends::open(&version.pipeline).await?;
        // The goal comes first, so that the plan knows every definition before it.
        if self.mode == Mode::Cdc {
            if self.rounds == 0 {
                ends.check_logs().await?;
            }
            for (server, capture) in ends.source.captures().into_iter().filter(|_| !self.endless) {
                self.goals.insert(server.to_owned(), capture.end().await?);
            }
        }
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.failed.clear();
        }
        let mut plan = Plan::build(version, &ends, &self.scope).await?;
        plan.resting = plan.routes.extract_if(.., |route| self.failed.contains(&route.label)).collect();
        Ok(plan)
    }

    fn may_retry(&self) -> bool {
        self.mode != Mode::Full && (self.endless || self.retries < MAX_RETRIES)
    }

    /// `can_resume` says whether the records are still this process's, after another has changed them.
    fn setback(&mut self, error: Error, can_resume: bool) -> Setback {
        let passes = match error.kind() {
            Kind::Transient => true,
            Kind::Superseded => can_resume,
            // A plan can fail over a schema change that lands while it is made.
            _ => self.endless && (self.has_held || self.retries < 2),
        };
        let retry_in = (passes && self.may_retry()).then(|| back_off(self.retries));
        self.retries += 1;
        Setback { error, retry_in }
    }

    async fn can_resume(&self, plan: &Plan) -> Result<bool> {
        let (target, name) = (&*plan.ends.target, &plan.ledger.pipeline);
        if !self.has_held {
            // An earlier process has committed since the plan was made, and would do so again.
            return records::contend(|| records::seize(target, name, self.holder)).await.map(|()| true);
        }
        // `reset` and `accept` leave the holder as it is.
        Ok(self.endless && Ledger::read(target, name).await?.log.state.is_none_or(|log| log.holder == self.holder))
    }

    async fn judge(&mut self, plan: &Plan, error: Error) -> Setback {
        if error.kind() != Kind::Superseded || !self.may_retry() {
            return self.setback(error, false);
        }
        match self.can_resume(plan).await {
            Ok(can_resume) => self.setback(error, can_resume),
            Err(error) => self.setback(error, false),
        }
    }

    /// Says whether the run is over. A table's own error is in the report.
    pub async fn run(&mut self, plan: &Arc<Plan>, controls: &Controls) -> Result<bool, Setback> {
        let (began, round) = (Instant::now(), Round::new(plan, controls, self.is_whole(), self.goals.clone()));
        self.report.note(plan);
        let outcome = self.round(&round).await;
        let is_proven = began.elapsed() > PROVEN_AFTER && self.endless;
        if is_proven {
            self.retries = 0;
        }
        self.report.seconds = self.started.elapsed().as_secs_f64();
        let (ended, mut is_over) = match outcome {
            Ok(outcome) => outcome,
            Err(error) if error.kind() == Kind::Interrupted => return Ok(false),
            Err(error) => return Err(self.judge(plan, error).await),
        };
        self.rounds += 1;
        let mut broken = None;
        for Ended { place, claim, mut report } in ended {
            is_over &= report.error.take_if(|error| error.kind() == Kind::Interrupted).is_none();
            // A copy that has resumed is partly as of an earlier snapshot.
            is_over &= !(self.mode == Mode::Incremental && report.resumed > 0 && report.error.is_none());
            let set_aside = claim.state.aside.len();
            round.meters[place].update(|reading| reading.set_aside = set_aside);
            if set_aside > 0 && report.rows.set_aside > 0 {
                report.warnings.push("rows were set aside: `rowferry status` lists them, and `rowferry verify --repair` brings them over once mended".into());
            }
            if let Some(gap) = claim.state.follow.and_then(|follow| follow.lost).filter(|_| report.error.is_none()) {
                is_over = false;
                let error = Error::failed(format!("it keeps needing a new copy: {gap}"));
                report.error = (!self.endless && self.rounds >= MAX_ROUNDS).then_some(error);
            }
            if let Some(error) = &report.error {
                round.meters[place].fail(error);
                match error.kind() {
                    Kind::Transient | Kind::Superseded => broken = Some(error.clone()),
                    _ => drop(self.failed.insert(report.table.clone())),
                }
            }
            self.report.add(report);
        }
        if self.failed.is_empty() && is_proven {
            self.failures = 0;
        } else if self.endless && !self.failed.is_empty() && self.retry_at.is_none() {
            self.failures += 1;
            self.retry_at = Some(Instant::now() + back_off(self.failures + 3));
        }
        let Some(error) = broken else { return Ok(is_over) };
        let setback = self.judge(plan, error).await;
        // Otherwise the report has it.
        if self.endless || setback.retry_in.is_some() { Err(setback) } else { Ok(true) }
    }

    async fn round(&mut self, round: &Arc<Round>) -> Result<(Vec<Ended>, bool)> {
        if round.plan.routes.is_empty() {
            if self.endless {
                round.controls.halt.cancelled().await;
            }
            return Ok((Vec::new(), !self.endless));
        }
        let (ready, ()) =
            tokio::join!(biased; setup::prepare(&round.plan, self.holder), snapshot::warm_up(&round.plan));
        let ready = ready?;
        self.has_held = true;
        round.run(ready).await
    }
}
