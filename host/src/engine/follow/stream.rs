//! Following the source's logs. Whole source transactions commit in the target, with their position.

use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, select_all};
use jiff::Timestamp;

use super::entries::{self, Fault, Place};
use super::sink::Sink;
use super::tap::{MEMORY_PER_BYTE, Tap};
use crate::connector::log::{Boundary, Position, name_on};
use crate::engine::run::alterer::Alterer;
use crate::engine::run::indexes;
use crate::engine::run::round::Round;
use crate::engine::run::setup::{Job, record_failure};
use crate::engine::{Ended, Phase};
use crate::error::{Error, Kind, Result};
use crate::plan::Plan;
use crate::progress::{Claim, LogRecord};

/// How often a position is stored that no change came with.
const IDLE_COMMIT: Duration = Duration::from_secs(30);
/// A piece is being read, one waits and one is applied.
const PIECES_IN_MEMORY: usize = 3;
/// How long into an endless round the tables get back the indexes that they lack.
const COMPLETE_AFTER: Duration = Duration::from_secs(10);

struct Server {
    name: String,
    tap: Tap,
    places: Vec<Place>,
    /// The earliest position that a resting table needs.
    floor: Option<Position>,
}

struct Stream<'a> {
    plan: &'a Plan,
    round: &'a Round,
    /// Whether other tables are being copied, which will need the log from their snapshot on.
    copying: bool,
    sinks: Vec<Sink<'a>>,
    /// Each sink's claim and report as of the last commit.
    committed: Vec<Ended>,
    servers: Vec<Server>,
    record: LogRecord,
    last_commit: Instant,
}

/// Runs until the goals are reached, a table needs another plan, or `until` ends. Says whether it was the first.
pub async fn follow(
    round: &Round,
    jobs: Vec<Job>,
    record: LogRecord,
    copying: bool,
    until: impl Future<Output = ()>,
) -> Result<(Vec<Ended>, bool)> {
    let (plan, target, started) = (&*round.plan, &*round.plan.ends.target, Instant::now());
    let sinks = jobs.into_iter().map(|job| Sink::new(plan, job, &round.pace)).collect::<Result<_>>()?;
    let mut stream = Stream {
        plan,
        round,
        copying,
        sinks,
        committed: Vec::new(),
        servers: Vec::new(),
        record,
        last_commit: started,
    };
    stream.open().await?;
    stream.sinks.iter().for_each(|sink| round.meters[sink.job.place].set_phase(Phase::Following));
    let outcome = stream.run(until).await;
    let (now, meters) = (Timestamp::now(), &round.controls.meters);
    let as_of = now.saturating_sub(meters.lag(now)).unwrap_or(now);
    meters.fall_behind(as_of);
    stream.sinks.iter().for_each(|sink| round.meters[sink.job.place].update(|reading| reading.as_of = Some(as_of)));
    for server in stream.servers {
        server.tap.close().await?;
    }
    let (mut ended, mut arrived) = (stream.committed, false);
    match outcome? {
        Ok(reached) => arrived = reached,
        Err((_, error)) if matches!(error.kind(), Kind::Transient | Kind::Superseded) => return Err(error),
        Err((place, error)) => {
            let (sink, Ended { claim, report, .. }) = (&mut stream.sinks[place], &mut ended[place]);
            // Folded changes may collide on the way, though not in the end.
            if error.kind() != Kind::Duplicate || !indexes::drop_unique_indexes(target, &mut sink.job).await? {
                // A row that is mended later is still bad in the log, so a new copy goes round it.
                let copies = sink.route.write.mirrors() && matches!(error.kind(), Kind::BadRow | Kind::Duplicate);
                claim
                    .state
                    .follow
                    .iter_mut()
                    .filter(|_| copies)
                    .for_each(|follow| follow.lost = Some("a change could not be applied".into()));
                let error = record_failure(target, sink.route, claim, error).await;
                report.error = Some(error).filter(|error| !copies || error.kind() != Kind::Duplicate);
            }
        }
    }
    for (sink, ended) in stream.sinks.iter_mut().zip(&mut ended) {
        if arrived {
            ended.report.error =
                indexes::complete(&mut Alterer::one_by_one(target), sink.route, &mut sink.job, false).await.err();
        }
        (ended.report.warnings, ended.report.seconds) =
            (std::mem::take(&mut sink.job.warnings), started.elapsed().as_secs_f64());
    }
    Ok((ended, arrived))
}

impl Stream<'_> {
    /// From here on, the log's record holds these tables' position.
    async fn open(&mut self) -> Result<()> {
        let mut claims: Vec<_> = self.sinks.iter_mut().map(|sink| &mut sink.job.claim).collect();
        claims.iter_mut().flat_map(|claim| &mut claim.state.follow).for_each(|follow| follow.joined = true);
        Claim::save_all(&mut claims, self.plan.ends.target.begin().await?, self.record.check().into_iter().collect())
            .await?;
        self.committed = self
            .sinks
            .iter()
            .map(|sink| Ended { place: sink.job.place, claim: sink.job.claim.clone(), report: sink.report.clone() })
            .collect();

        let captures = self.plan.ends.source.captures();
        let bytes = self.round.memory() / PIECES_IN_MEMORY / MEMORY_PER_BYTE / captures.len();
        for (name, capture) in captures {
            let (mut places, mut tables) = (Vec::new(), Vec::new());
            for (place, sink) in self.sinks.iter().enumerate() {
                for (shard, _) in
                    sink.tracking.shards.iter().enumerate().filter(|(_, identity)| identity.server == name)
                {
                    let mark = sink
                        .job
                        .claim
                        .mark(name)
                        .ok_or_else(|| Error::failed(format!("table {} has no position", sink.route.label)))?;
                    places.push((place, shard));
                    tables.push(sink.route.followed(shard, mark.clone()));
                }
            }
            if !tables.is_empty() {
                let floor = self
                    .plan
                    .resting
                    .iter()
                    .filter_map(|route| route.claim.mark(name))
                    .map(|mark| mark.from.clone())
                    .reduce(|a, b| a.earliest(&b));
                let log = capture.open(&name_on(name, self.plan.log.as_deref().unwrap_or_default()), tables).await?;
                self.servers.push(Server {
                    name: name.to_owned(),
                    tap: Tap::open(
                        log,
                        self.round.goals.get(name).cloned(),
                        bytes,
                        self.round.controls.clone(),
                        self.plan.ends.target.design().writing().commit_interval,
                    ),
                    places,
                    floor,
                });
            }
        }
        Ok(())
    }

    async fn run(&mut self, until: impl Future<Output = ()>) -> Result<Result<bool, Fault>> {
        let (mut until, mut behind) = (std::pin::pin!(until), self.servers.len());
        let (meters, mut complete_at) =
            (&self.round.controls.meters, self.round.goals.is_empty().then(|| Instant::now() + COMPLETE_AFTER));
        while behind > 0 {
            let waiting = select_all(self.servers.iter_mut().map(|server| Box::pin(server.tap.next())));
            let (mut delivery, place) = tokio::select! {
                biased;
                () = &mut until => return Ok(Ok(false)),
                Some(()) = OptionFuture::from(complete_at.map(|at| tokio::time::sleep_until(at.into()))) => {
                    complete_at = None;
                    for (place, sink) in self.sinks.iter_mut().enumerate() {
                        if let Err(error) = indexes::restore_indexes(&*self.plan.ends.target, sink.route, &mut sink.job).await {
                            return Ok(Err((place, error)));
                        }
                    }
                    continue;
                }
                (delivery, place, _) = waiting => (delivery?, place),
            };
            let reaches = |end: &Boundary, server: &Server| {
                self.round.goals.get(&server.name).is_some_and(|goal| end.position.covers(goal))
            };
            let logged_at =
                |end: &Boundary| Timestamp::from_microsecond(end.committed_at.filter(|&micros| micros > 0)?).ok();
            let piece = &delivery.piece;
            if piece.entries.is_empty()
                && self.last_commit.elapsed() < IDLE_COMMIT
                && piece.end.as_ref().is_some_and(|end| !reaches(end, &self.servers[place]))
            {
                meters.catch_up(piece.end.as_ref().and_then(logged_at));
                continue;
            }
            meters.fall_behind(piece.end.as_ref().and_then(logged_at).unwrap_or_else(Timestamp::now));
            let (mut commit, server) = (self.plan.ends.target.begin().await?, &mut self.servers[place]);
            let due = Instant::now() + self.plan.ends.target.design().writing().commit_interval;
            let end = loop {
                for entry in &delivery.piece.entries {
                    if let Err(fault) = entries::apply(&mut *commit, &mut self.sinks, &server.places, entry).await {
                        return Ok(Err(fault));
                    }
                }
                let (end, is_cut) = (delivery.piece.end.take(), delivery.is_cut);
                drop(delivery);
                delivery = match end {
                    None => server.tap.next().await?,
                    // Where a commit is dear, it takes in as much of a backlog as it can until it is due.
                    Some(end) if is_cut && Instant::now() < due => {
                        let next = tokio::time::timeout_at(due.into(), server.tap.next());
                        let Some(Ok(next)) = self.round.controls.halt.run_until_cancelled(next).await else {
                            break end;
                        };
                        next?
                    }
                    Some(end) => break end,
                };
            };
            behind -= usize::from(reaches(&end, server));
            let logged_at = logged_at(&end);
            let has_lost = self.commit(commit, place, end).await?;
            meters.catch_up(logged_at);
            if has_lost && !self.copying {
                return Ok(Ok(false));
            }
            // Each server gets its turn.
            self.servers.rotate_left(place + 1);
        }
        Ok(Ok(true))
    }

    /// Says whether a table was lost.
    async fn commit(&mut self, commit: Box<dyn crate::connector::Commit>, place: usize, end: Boundary) -> Result<bool> {
        let server = &self.servers[place];
        let as_of = end.committed_at.map_or(Some(Timestamp::now()), |micros| Timestamp::from_microsecond(micros).ok());
        let step = self.record.change(|log| {
            log.positions.insert(server.name.clone(), end.position.clone());
            log.as_of = log.as_of.max(as_of);
        });
        let (mut changed, mut has_lost) = (Vec::new(), false);
        for (sink, before) in self.sinks.iter_mut().zip(&self.committed) {
            let is_newly_lost = sink.is_lost() && sink.job.claim.state.follow != before.claim.state.follow;
            sink.job.claim.state.aside = sink.job.aside.settle();
            has_lost |= is_newly_lost;
            if is_newly_lost || sink.job.claim.state.aside != before.claim.state.aside {
                changed.push(&mut sink.job.claim);
            }
        }
        Claim::save_all(&mut changed, commit, step.into_iter().collect()).await?;
        let has_changed = !changed.is_empty();
        for (sink, ended) in self.sinks.iter().zip(&mut self.committed) {
            if sink.report.changes > ended.report.changes {
                let (changes, set_aside) =
                    (sink.report.changes - ended.report.changes, sink.job.claim.state.aside.len());
                self.round.meters[ended.place]
                    .update(|reading| (reading.changes, reading.set_aside) = (reading.changes + changes, set_aside));
            }
            ended.report.clone_from(&sink.report);
            if has_changed {
                ended.claim.clone_from(&sink.job.claim);
            }
        }
        if self.round.is_whole && !self.copying {
            server.tap.acknowledge(server.floor.iter().fold(end.position, |position, floor| position.earliest(floor)));
        }
        self.last_commit = Instant::now();
        Ok(has_lost)
    }
}
