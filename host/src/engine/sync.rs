//! A run is a series of rounds. Each has a plan of its own, copies the tables that need it, and follows
//! the others.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;

use super::{Ended, Meter, Report, close_appends, copy_all, foreign_keys, records, setup, stream};
use crate::config::{Mode, Pipeline};
use crate::connector::log::{Position, name_on};
use crate::error::{Error, Kind, Result};
use crate::plan::{Ends, Plan, Scope, tables_on};
use crate::progress::Ledger;

/// A run gives up on a table that needs a new copy again and again.
const MAX_ROUNDS: u32 = 12;
/// How often a run tries again after a broken connection, waiting twice as long each time.
const MAX_RETRIES: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The least time between two looks at the source's catalog, while following.
const DRIFT_CHECK: Duration = Duration::from_secs(2);

pub struct Rounds<'a> {
    pipeline: &'a Pipeline,
    ends: &'a Ends,
    scope: &'a Scope,
    /// Whether to go on past the log's present end.
    endless: bool,
    /// Tells this process's claim on the log from a rival's.
    holder: u64,
    has_held: bool,
    goals: BTreeMap<String, Position>,
    /// Tables that sit out, and until when.
    failed: HashSet<String>,
    retry_at: Option<Instant>,
    failures: u32,
    rounds: u32,
    retries: u32,
    started: Instant,
    pub report: Report,
}

fn back_off(times: u32) -> Duration {
    FIRST_WAIT.saturating_mul(1 << times.min(16)).min(LONGEST_WAIT)
}

/// What a stream depends on.
fn outline(plan: &Plan) -> impl PartialEq + use<> {
    let routes = plan.routes.iter().chain(&plan.resting);
    let routes: BTreeMap<_, _> = routes
        .map(|route| {
            (
                route.label.clone(),
                (
                    route.follows(),
                    route.transforms.clone(),
                    route.table.columns.len(),
                    route.tracking.as_ref().map(|tracking| tracking.revision.clone()),
                ),
            )
        })
        .collect();
    (routes, plan.waiting.iter().map(|wait| wait.what.clone()).collect::<Vec<_>>())
}

impl<'a> Rounds<'a> {
    pub fn new(pipeline: &'a Pipeline, ends: &'a Ends, scope: &'a Scope, endless: bool) -> Self {
        let (holder, report) = (RandomState::new().hash_one(()) >> 16, Report::new(&pipeline.name));
        let (goals, failed, started) = (BTreeMap::new(), HashSet::new(), Instant::now());
        Self {
            pipeline,
            ends,
            scope,
            endless,
            holder,
            has_held: false,
            goals,
            failed,
            retry_at: None,
            failures: 0,
            rounds: 0,
            retries: 0,
            started,
            report,
        }
    }

    /// The next round's plan.
    pub async fn plan(&mut self) -> Result<Arc<Plan>> {
        loop {
            match self.try_plan().await {
                Ok(plan) => return Ok(Arc::new(plan)),
                Err(error) => self.outlast(error).await?,
            }
        }
    }

    async fn try_plan(&mut self) -> Result<Plan> {
        // The goal comes first, so that the plan knows every definition before it.
        if self.pipeline.mode == Mode::Cdc {
            if self.rounds == 0 {
                self.ends.check_logs().await?;
            }
            for (server, capture) in self.ends.source.captures().into_iter().filter(|_| !self.endless) {
                self.goals.insert(server.to_owned(), capture.end().await?);
            }
        }
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.failed.clear();
        }
        let mut plan = Plan::build(self.pipeline, self.ends, self.scope).await?;
        // A rival that takes the log over breaks this process's connection to it, which is no reason to take it back.
        if self.has_held
            && plan.log.is_some()
            && plan.ledger.log.state.as_ref().is_some_and(|log| log.holder != self.holder)
        {
            return Err(Error::superseded());
        }
        plan.resting = plan.routes.extract_if(.., |route| self.failed.contains(&route.label)).collect();
        Ok(plan)
    }

    /// Waits out an error that may pass, and returns any other.
    async fn outlast(&mut self, error: Error) -> Result<()> {
        let passes = match error.kind() {
            _ if self.pipeline.mode == Mode::Full || !self.endless && self.retries >= MAX_RETRIES => false,
            Kind::Transient => true,
            // An earlier process has committed since the plan was made, and would do so again.
            Kind::Superseded if !self.has_held => {
                records::contend(|| records::seize(&*self.ends.target, &self.pipeline.name, self.holder)).await?;
                true
            }
            // `reset` and `accept` leave the holder as it is.
            Kind::Superseded if self.endless => Ledger::read(&*self.ends.target, &self.pipeline.name)
                .await?
                .log
                .state
                .is_none_or(|log| log.holder == self.holder),
            Kind::Superseded => false,
            // A plan can fail over a schema change that lands while it is made.
            _ => self.endless && (self.has_held || self.retries < 2),
        };
        if !passes {
            return Err(error);
        }
        tracing::warn!(advice = error.advice(), "{}; trying again in {:?}", error.message(), back_off(self.retries));
        sleep(back_off(self.retries)).await;
        self.retries += 1;
        Ok(())
    }

    /// Says whether the run is over. An error means that nothing could go on; a table's own is in the
    /// report. `meters` has one for each route.
    pub async fn run(&mut self, plan: &Arc<Plan>, meters: &[Arc<Meter>]) -> Result<bool> {
        let began = Instant::now();
        self.report.note(plan);
        let outcome = self.round(plan, meters).await;
        if began.elapsed() > DRIFT_CHECK && self.endless {
            self.retries = 0;
        }
        self.report.seconds = self.started.elapsed().as_secs_f64();
        let (ended, mut is_over) = match outcome {
            Ok(outcome) => outcome,
            Err(error) => return self.outlast(error).await.map(|()| false),
        };
        self.rounds += 1;
        let mut broken = None;
        for Ended { claim, mut report, .. } in ended {
            if let Some(gap) = claim.state.follow.and_then(|follow| follow.lost).filter(|_| report.error.is_none()) {
                is_over = false;
                let error = Error::failed(format!("it keeps needing a new copy: {gap}"));
                report.error = (!self.endless && self.rounds >= MAX_ROUNDS).then_some(error);
            }
            match &report.error {
                Some(error) if matches!(error.kind(), Kind::Transient | Kind::Superseded) => {
                    broken = Some(error.clone())
                }
                Some(_) => drop(self.failed.insert(report.table.clone())),
                None => {}
            }
            self.report.add(report);
        }
        if self.endless && !self.failed.is_empty() && self.retry_at.is_none() {
            self.failures += 1;
            self.retry_at = Some(Instant::now() + back_off(self.failures + 3));
        }
        match broken {
            Some(error) if self.endless => self.outlast(error).await.map(|()| false),
            Some(error) => Ok(self.outlast(error).await.is_err()),
            None => Ok(is_over),
        }
    }

    async fn round(&mut self, plan: &Arc<Plan>, meters: &[Arc<Meter>]) -> Result<(Vec<Ended>, bool)> {
        if plan.routes.is_empty() {
            if self.endless {
                self.drift(plan).await;
            }
            return Ok((Vec::new(), !self.endless));
        }
        let setup::Ready { jobs, mut failed, links, record } = setup::prepare(plan, self.holder).await?;
        self.has_held = true;
        let (followed, copied): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| plan.log.is_some() && plan.routes[job.place].follows());
        for route in copied.iter().map(|job| &plan.routes[job.place]) {
            route
                .tracking
                .iter()
                .flat_map(|tracking| &tracking.gap)
                .for_each(|gap| tracing::warn!(table = route.label, "copying again: {gap}"));
        }
        let copying = !copied.is_empty();
        self.cover(plan, &copied).await?;
        let (running, mut ended) = watch::channel(());
        let copies = async {
            let _running = running;
            copy_all(plan, copied, meters).await
        };
        let changes = async {
            if followed.is_empty() {
                return Ok((Vec::new(), plan.log.is_none()));
            }
            let options = stream::Options { goals: &self.goals, copying, acknowledges: self.scope.tables.is_empty() };
            let until = async {
                match (copying, self.endless) {
                    // The channel only ever closes.
                    (true, _) => drop(ended.changed().await),
                    (false, true) => self.drift(plan).await,
                    (false, false) => std::future::pending().await,
                }
            };
            let (ended, arrived) =
                stream::follow(plan, foreign_keys::parents_first(plan, followed), record, options, until).await?;
            Ok::<_, Error>((ended, arrived && !copying))
        };
        let (copies, changes) = tokio::join!(copies, changes);
        let (mut ended, (mut streamed, is_over)) = (copies?, changes?);
        ended.append(&mut failed);
        ended.append(&mut streamed);
        ended.sort_by_key(|ended| ended.place);
        foreign_keys::restore(plan, links, &mut ended).await;
        if plan.stopped.is_empty() && ended.iter().all(|ended| ended.report.error.is_none()) {
            close_appends(plan, &mut ended).await?;
        }
        Ok((ended, is_over))
    }

    /// Makes the source keep the log that the tables need, before those that are `copied` get their snapshot.
    async fn cover(&self, plan: &Plan, copied: &[setup::Job]) -> Result<()> {
        let Some(name) = &plan.log else { return Ok(()) };
        for (server, capture) in plan.ends.source.captures() {
            let (tables, name) = (tables_on(plan.routes.iter().chain(&plan.resting), server), name_on(server, name));
            let new = tables_on(copied.iter().map(|job| &plan.routes[job.place]), server);
            if !tables.is_empty() {
                capture.cover(&name, &tables, self.scope.tables.is_empty()).await?;
            }
            if !new.is_empty() {
                capture.settle(&new).await?;
            }
        }
        Ok(())
    }

    /// Ends when a new plan would differ, or a failed table is due for another try.
    async fn drift(&self, plan: &Plan) {
        let (outlined, mut pause) = (outline(plan), DRIFT_CHECK);
        loop {
            sleep(pause).await;
            let started = Instant::now();
            if self.retry_at.is_some_and(|at| at <= started) {
                return;
            }
            // In a task of its own, it holds no connection that the stream waits for while it is not polled.
            let (pipeline, ends, scope) = (self.pipeline.clone(), self.ends.clone(), self.scope.clone());
            let planned =
                tokio::spawn(async move { Plan::build(&pipeline, &ends, &scope).await.map(|plan| outline(&plan)) })
                    .await;
            if !matches!(planned, Ok(Ok(now)) if now == outlined) {
                return;
            }
            pause = DRIFT_CHECK.max(started.elapsed() * 20).min(LONGEST_WAIT);
        }
    }
}
