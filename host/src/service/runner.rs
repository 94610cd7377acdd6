//! One pipeline's life: its rounds, its schedule, its failures, and taking up each new version.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::admission::{Admission, Admitted, Offer};
use super::board::Card;
use super::{Service, leftover};
use crate::config::Mode;
use crate::engine::{Controls, PROVEN_AFTER, Phase, Report, Rounds, Setback, back_off};
use crate::error::{Error, Kind, Result};
use crate::plan::{Outline, Plan, Scope, Version};

/// How long a round that is starting keeps others from doing so.
const START: Duration = Duration::from_secs(1);
/// Looking for drift takes at most this part of the time.
const DRIFT_SHARE: u32 = 20;

struct Runner {
    service: Arc<Service>,
    card: Arc<Card>,
    /// Closes when the file is gone.
    admitted: watch::Receiver<Option<Admitted>>,
    reminders: mpsc::Sender<oneshot::Sender<()>>,
    version: Arc<Version>,
    /// A version that waits for the round to end.
    incoming: Option<Admitted>,
    /// The run that is under way, and when its next round is due.
    unfinished: Option<(Rounds, Instant)>,
    /// Whether the meters tell of that run, and not of the one before.
    has_begun: bool,
    /// When the last whole run started, and when the next will.
    started: Timestamp,
    next_run: Option<Timestamp>,
    failures: u32,
}

/// Puts the pipeline on the board at once. The future ends when the file is gone, or the service stops.
pub fn start(service: &Arc<Service>, file: &Path, offers: watch::Receiver<Offer>) -> impl Future<Output = ()> + use<> {
    let (service, card) = (service.clone(), service.board.add(file));
    // At the level of errors, so that every line has it.
    let span = tracing::error_span!("pipeline", file = %card.file);
    let life = async move {
        let ((sender, mut admitted), (reminders, reminded)) = (watch::channel(None), mpsc::channel(1));
        let admission =
            Admission { service: service.clone(), card: card.clone(), admitted: sender, reminders: reminded };
        let _admission = AbortOnDropHandle::new(tokio::spawn(admission.run(offers).in_current_span()));
        if let Some(Admitted { version, .. }) = next_version(&service, &mut admitted).await {
            card.start(&version);
            let (service, card, now) = (service.clone(), card.clone(), Timestamp::now());
            let (incoming, unfinished, next_run) = (None, None, Some(now));
            Runner {
                service,
                card,
                admitted,
                reminders,
                version,
                incoming,
                unfinished,
                has_begun: false,
                started: now,
                next_run,
                failures: 0,
            }
            .run()
            .await;
        }
        service.board.remove(&card);
        if !service.stop.is_cancelled() {
            tracing::info!("the file is gone, so the pipeline has stopped");
            leftover::report(&service, &card, "its file is gone").await;
            service.gave_up.notify_one();
        }
    };
    life.instrument(span)
}

/// `None` once the pipeline is to end.
async fn next_version(service: &Service, admitted: &mut watch::Receiver<Option<Admitted>>) -> Option<Admitted> {
    service.stop.run_until_cancelled(admitted.changed()).await?.ok()?;
    admitted.borrow_and_update().clone()
}

impl Runner {
    async fn run(mut self) {
        while !self.service.stop.is_cancelled() {
            if let Some(admitted) = self.incoming.take() {
                self.adopt(admitted);
            }
            let until =
                |at: Timestamp| Instant::now() + at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            let due = self.unfinished.as_ref().map(|(_, due)| *due).or(self.next_run.map(until));
            self.card.schedule(self.next_run.filter(|_| self.unfinished.is_none()));
            let service = self.service.clone();
            let ready = async {
                OptionFuture::from(due.map(sleep_until)).await?;
                service.starts.acquire().await.ok()
            };
            let place = tokio::select! {
                biased;
                admitted = next_version(&service, &mut self.admitted) => {
                    self.incoming = admitted;
                    if self.incoming.is_some() { continue } else { return }
                }
                Some(place) = ready => place,
            };
            if self.admitted.has_changed().is_ok_and(|has_changed| !has_changed) {
                let streams = CancellationToken::new();
                let holding = async {
                    streams.run_until_cancelled(sleep(START)).await;
                    drop(place);
                    std::future::pending().await
                };
                tokio::select! { () = self.attempt(&streams) => {}, never = holding => never }
            }
        }
    }

    fn is_stream(&self) -> bool {
        self.version.pipeline.mode == Mode::Cdc
    }

    fn rounds(&self, tables: Vec<String>) -> Rounds {
        Rounds::new(&self.version, Scope { tables, ..Scope::default() }, self.is_stream())
    }

    /// `streams` is cancelled once it is clear that the round opens no snapshot.
    async fn attempt(&mut self, streams: &CancellationToken) {
        let mut rounds = match self.unfinished.take() {
            Some((rounds, _)) => rounds,
            None => {
                (self.started, self.has_begun) =
                    (Timestamp::now().max(self.next_run.take().unwrap_or_default()), false);
                self.rounds(Vec::new())
            }
        };
        self.card.begin_round();
        let outcome = AssertUnwindSafe(self.round(&mut rounds, streams)).catch_unwind().await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Error::failed("rowferry itself has failed; the log says where").into()));
        if self.is_stream() || !matches!(outcome, Ok(false)) {
            let report = std::mem::replace(&mut rounds.report, Report::new(&self.version.pipeline.name));
            self.card.report(&report, matches!(outcome, Ok(true)));
            if matches!(outcome, Ok(true)) {
                self.failures = if report.succeeded() { 0 } else { self.failures + 1 };
            }
        }
        // A run that goes on at once is not idle in between.
        if !matches!(outcome, Ok(false)) {
            self.card.end_round();
        }
        match outcome {
            Ok(false) => self.unfinished = Some((rounds, Instant::now())),
            Ok(true) => self.plan_next_run(),
            Err(Setback { error, retry_in: Some(wait) }) => {
                self.card.fail(error, Some(wait));
                self.unfinished = Some((rounds, Instant::now() + wait));
            }
            // Taking the log back would start a fight. A schedule just has its next time.
            Err(Setback { error, .. }) if error.kind() == Kind::Superseded => {
                self.card.fail(error, None);
                self.plan_next_run();
                self.card.give_up(self.is_stream());
            }
            Err(Setback { error, .. }) => {
                self.failures += 1;
                let (wait, is_hopeless) = (self.pause(), error.kind() == Kind::Usage && self.card.outline().is_none());
                self.card.fail(error, Some(wait));
                self.card.give_up(is_hopeless);
                self.next_run = Timestamp::now().checked_add(wait).ok();
            }
        }
        if self.card.has_given_up() {
            self.service.gave_up.notify_one();
        }
    }

    fn pause(&self) -> Duration {
        if self.failures == 0 { Duration::ZERO } else { back_off(self.failures + 2) }
    }

    /// A run of some tables leaves the schedule as it is.
    fn plan_next_run(&mut self) {
        let every = self.version.pipeline.every.as_ref().filter(|_| !self.is_stream());
        let earliest = Timestamp::now().saturating_add(self.pause()).unwrap_or_default();
        self.next_run = self.next_run.or_else(|| every?.next(self.started, earliest));
    }

    async fn round(&mut self, rounds: &mut Rounds, streams: &CancellationToken) -> Result<bool, Setback> {
        let version = self.version.clone();
        let planned = async {
            let plan = rounds.plan(&version).await;
            // The way may just have been cleared for the next version, and this one would block it again. An `accept`
            // or a `reset` that comes later moves the record on, and so stops this plan.
            if self.card.is_holding() && plan.as_ref().is_ok_and(|plan| plan.rewrites_history()) {
                remind(&self.reminders).await;
            }
            plan
        };
        let plan = tokio::select! {
            plan = planned => plan?,
            admitted = next_version(&self.service, &mut self.admitted) => {
                self.incoming = admitted;
                return Ok(false);
            }
        };
        if self.admitted.has_changed().unwrap_or(true) {
            return Ok(false);
        }
        self.card.show(&plan, rounds.is_whole());
        self.has_begun = true;
        if plan.routes.iter().all(|route| route.streams(&plan)) {
            streams.cancel();
        }
        let (halt, retry_at) = (CancellationToken::new(), rounds.retry_at);
        let controls = Controls {
            halt: halt.clone(),
            budget: self.service.budget.clone(),
            meters: self.card.meters.clone(),
            is_scheduled: true,
        };
        let attending = async {
            self.attend(&plan, retry_at).await;
            halt.cancel();
            std::future::pending().await
        };
        tokio::select! { outcome = rounds.run(&plan, &controls) => outcome, never = attending => never }
    }

    /// Ends when the round should.
    async fn attend(&mut self, plan: &Plan, retry_at: Option<Instant>) {
        let (service, card) = (self.service.clone(), self.card.clone());
        let only_streams = self.is_stream() && plan.routes.iter().all(|route| route.follows());
        let (mut is_proven, mut proof) = (false, std::pin::pin!(sleep(PROVEN_AFTER)));
        loop {
            tokio::select! {
                admitted = next_version(&service, &mut self.admitted) => match admitted {
                    // A copy is not interrupted for a version that would write the same.
                    Some(admitted) if !only_streams && self.writes_alike(&admitted) => self.switch_to(admitted),
                    admitted => return self.incoming = admitted,
                },
                () = &mut proof, if !is_proven => {
                    is_proven = true;
                    self.failures *= u32::from(!self.is_stream());
                    card.recover();
                }
                () = drift(&service, self.version.clone(), Outline::of(plan)), if only_streams && is_proven => return,
                Some(()) = OptionFuture::from(retry_at.map(sleep_until)), if only_streams => return,
            }
        }
    }

    /// What the running and the new version do, if they differ in nothing but their tables.
    fn outlines<'a>(&self, admitted: &'a Admitted) -> Option<(Outline, &'a Outline)> {
        let (new, old) = (&admitted.version.pipeline, &self.version.pipeline);
        self.card.outline().zip(admitted.outline.as_ref()).filter(|_| new.continues(old))
    }

    fn writes_alike(&self, admitted: &Admitted) -> bool {
        let is_same = admitted.version.changed_files(&self.version).is_empty();
        is_same
            || admitted.version.pipeline.limits == self.version.pipeline.limits
                && self.outlines(admitted).is_some_and(|(old, new)| old.writes_like(new))
    }

    fn switch_to(&mut self, Admitted { version, seen, .. }: Admitted) {
        let files = version.changed_files(&self.version);
        if !files.is_empty() {
            self.card.reload(&version, files, seen.elapsed());
        }
        let every = |version: &Version| version.pipeline.every.as_ref().map(ToString::to_string);
        self.next_run.take_if(|_| every(&version) != every(&self.version));
        self.version = version;
    }

    /// The tables that a scheduled pipeline must run now for a new version, if not all.
    fn affected(&self, admitted: &Admitted) -> Option<Vec<String>> {
        if !self.has_begun && self.unfinished.as_ref().is_some_and(|(rounds, _)| rounds.is_whole()) {
            return None;
        } else if admitted.outline.is_none() && admitted.version.changed_files(&self.version).is_empty() {
            return (self.failures == 0 && self.unfinished.is_none()).then(Vec::new);
        }
        let (old, new) = self.outlines(admitted).filter(|_| !self.card.is_failing())?;
        let is_affected = |label: &String| {
            let phase = self.card.meters.of(label).read().phase;
            // Rows are appended once for each time of the schedule, and a run that is taken up again knows which were.
            let accumulates = new.routes[label].accumulates && old.routes.contains_key(label);
            phase != Phase::Done || if accumulates { self.unfinished.is_some() } else { old.differs(new, label) }
        };
        Some(new.routes.keys().filter(|label| is_affected(label)).cloned().collect())
    }

    /// Between two rounds.
    fn adopt(&mut self, admitted: Admitted) {
        let (affected, continues) =
            (self.affected(&admitted), admitted.version.pipeline.continues(&self.version.pipeline));
        if !continues {
            tokio::spawn(
                leftover::report(&self.service, &self.card, "its name, source or target has changed").in_current_span(),
            );
        }
        if let Some(outline) = admitted.outline.as_ref().filter(|_| affected.is_some()) {
            self.card.narrow(outline);
        }
        self.switch_to(admitted);
        self.card.give_up(false);
        let kept = self.unfinished.take().map(|(rounds, _)| rounds).filter(|_| continues);
        let rounds = match (self.is_stream(), affected) {
            (true, _) => Some(kept.unwrap_or_else(|| self.rounds(Vec::new()))),
            (false, Some(tables)) if tables.is_empty() => None,
            (false, tables) => Some(self.rounds(tables.unwrap_or_default())),
        };
        self.unfinished = rounds.map(|mut rounds| {
            rounds.forgive();
            if rounds.is_whole() {
                (self.next_run, self.started, self.has_begun) = (None, Timestamp::now(), false);
            }
            (rounds, Instant::now())
        });
        self.failures = 0;
        if self.unfinished.is_none() {
            self.card.end_round();
            self.plan_next_run();
        }
    }
}

async fn remind(reminders: &mpsc::Sender<oneshot::Sender<()>>) {
    let (reply, replied) = oneshot::channel();
    if reminders.send(reply).await.is_ok() {
        // The channel only ever closes.
        let _ = replied.await;
    }
}

/// Ends when a new plan would differ.
async fn drift(service: &Service, version: Arc<Version>, outline: Outline) {
    loop {
        service.turn().await;
        let (version, started) = (version.clone(), Instant::now());
        // Planning blocks now and then, which must not hold up the stream in this task.
        let planned =
            tokio::spawn(async move { Plan::open(&version, &Scope::default()).await.map(|plan| Outline::of(&plan)) });
        if !matches!(planned.await, Ok(Ok(now)) if now == outline) {
            return;
        }
        sleep((started.elapsed() * DRIFT_SHARE).min(Duration::from_secs(60))).await;
    }
}
