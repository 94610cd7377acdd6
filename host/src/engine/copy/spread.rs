//! A copy in steps that many processes share. To the engine it is a copy that was interrupted after its bounds were
//! stored: any process may commit a chunk, and an ordinary run ends it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::cuts::{self, Cuts};
use super::table;
use crate::config::WriteMode;
use crate::engine::run::round::Round;
use crate::engine::run::setup::{self, Job};
use crate::engine::run::snapshot::SnapshotRun;
use crate::engine::{Controls, Report, TableReport, back_off};
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, Route, Scope, Version};
use crate::progress::{Claim, Ledger};

/// How often chunks are tried in one process. Two that copy the same one can deadlock.
const TRIES: u32 = 4;

/// One table's part of a prepared copy.
#[derive(Serialize)]
pub struct Share {
    pub table: String,
    /// Its chunks' numbers, which run through all tables.
    pub chunks: Range<usize>,
    /// Those that are not committed.
    pub missing: Vec<usize>,
}

/// The tables that have chunks, by the place of their route.
pub fn shares(plan: &Plan, ledger: &Ledger) -> BTreeMap<usize, Share> {
    let places: BTreeMap<_, _> =
        plan.routes.iter().enumerate().map(|(place, route)| (&route.claim.state.table, place)).collect();
    let mut end = 0;
    let share = |claim: &Claim| {
        let chunks = end..end + cuts::count(claim.bounds()?);
        end = chunks.end;
        let done: HashSet<_> = ledger.chunks_of(claim).map(|chunk| chunks.start + chunk.number).collect();
        let (place, missing) =
            (*places.get(&claim.state.table)?, chunks.clone().filter(|number| !done.contains(number)).collect());
        Some((place, Share { table: plan.routes[place].label.clone(), chunks, missing }))
    };
    ledger.tables.values().filter_map(share).collect()
}

/// Appended changes cannot be applied twice, so their table's copy is one snapshot, which the last step takes.
fn is_shared(plan: &Plan, route: &Route) -> bool {
    !route.follows() && (plan.log.is_none() || route.write != WriteMode::Append)
}

fn round(plan: &Arc<Plan>, controls: &Controls) -> Arc<Round> {
    Round::new(plan, controls, true, BTreeMap::new())
}

/// Makes the targets ready and stores the chunks, unless that has been done.
pub async fn prepare(plan: &Arc<Plan>) -> Result<(Report, Vec<Share>)> {
    let (target, mut report, round) =
        (&*plan.ends.target, Report::new(&plan.ledger.pipeline), round(plan, &Controls::default()));
    report.note(plan);
    let setup::Ready { mut jobs, failed, .. } = setup::prepare(plan, 0).await?;
    failed.into_iter().for_each(|ended| report.add(ended.report));
    jobs.retain(|job| {
        is_shared(plan, &plan.routes[job.place]) && job.claim.state.copy.as_ref().is_some_and(|copy| !copy.appended)
    });
    if !jobs.is_empty() {
        round.cover(&jobs).await?;
        let run = &SnapshotRun::start(&round, &jobs).await?;
        let open = |mut job: Job| async move {
            let route = &plan.routes[job.place];
            let error = match table::open(run, &mut job, Cuts::ForMany).await {
                Ok(_) => None,
                Err(error) => Some(setup::record_failure(target, route, &mut job.claim, error).await),
            };
            run.readers.leave().await;
            TableReport { error, warnings: job.warnings, ..TableReport::new(route) }
        };
        let opened: Vec<_> = stream::iter(jobs).map(open).buffered(plan.limits.workers.get()).collect().await;
        opened.into_iter().for_each(|table| report.add(table));
    }
    let ledger = Ledger::read(target, &plan.ledger.pipeline).await?;
    Ok((report, shares(plan, &ledger).into_values().collect()))
}

/// Fails unless the pipeline and the source's tables are as they were prepared.
pub async fn check_prepared(plan: &Plan) -> Result<()> {
    let target = &*plan.ends.target;
    let has_begun = |table| plan.ledger.tables.get(table).is_some_and(|claim: &Claim| claim.state.copy.is_some());
    let stages = setup::list_stages(target).await?;
    let mut begun = plan.routes.iter().filter(|route| is_shared(plan, route) && has_begun(&route.claim.state.table));
    match begun.find(|route| !setup::resumes(target, route, &stages)) {
        Some(route) => Err(Error::usage(format!("table {} is not prepared, or has changed since", route.label))
            .advise("run `rowferry prepare` again, with the pipeline file and guests that the other steps get")),
        None => Ok(()),
    }
}

/// Commits the chunks that `pick` chooses from so many, unless another process has. It changes no other record, and so
/// stops no other process.
pub async fn copy_chunks(version: &Version, pick: impl Fn(usize) -> Result<HashSet<usize>>) -> Result<Report> {
    let (started, mut report) = (std::time::Instant::now(), Report::new(&version.pipeline.name));
    let (mut picked, mut failed) = (HashSet::new(), Vec::new());
    for tries in 0..=TRIES {
        let mut plan = Plan::open(version, &Scope::default()).await?;
        check_prepared(&plan).await?;
        // The place in the log is the first step's and the last's to find.
        plan.log = None;
        if tries == 0 {
            picked = pick(plan.ledger.tables.values().filter_map(Claim::bounds).map(cuts::count).sum())?;
        }
        let mut wanted = shares(&plan, &plan.ledger);
        report.note(&plan);
        wanted.values_mut().for_each(|share| share.missing.retain(|number| picked.contains(number)));
        wanted.retain(|_, share| !share.missing.is_empty());
        // An error means nothing if another process has committed its chunk meanwhile.
        failed.retain(|(place, _)| wanted.contains_key(place));
        let may_pass =
            |(_, error): &(usize, Error)| matches!(error.kind(), Kind::Transient | Kind::Superseded | Kind::Duplicate);
        if wanted.is_empty() || tries == TRIES || !failed.iter().all(may_pass) {
            for (place, error) in failed.drain(..) {
                report.add(TableReport { error: Some(error), ..TableReport::new(&plan.routes[place]) });
            }
            break;
        }
        failed = attempt(&Arc::new(plan), wanted, &mut report).await?;
        if failed.is_empty() {
            break;
        }
        tokio::time::sleep(back_off(tries)).await;
    }
    report.seconds = started.elapsed().as_secs_f64();
    Ok(report)
}

/// Gives the first error of each route that has one.
async fn attempt(plan: &Arc<Plan>, wanted: BTreeMap<usize, Share>, report: &mut Report) -> Result<Vec<(usize, Error)>> {
    let job = |&place: &usize| {
        let route = &plan.routes[place];
        let (actual, done) =
            (route.existing.clone().unwrap_or_default(), plan.ledger.chunks_of(&route.claim).cloned().collect());
        Job { actual, done, ..Job::new(plan, place, route.claim.clone()) }
    };
    let jobs: Vec<_> = wanted.keys().map(job).collect();
    plan.ends.target.join(&jobs.iter().map(|job| job.actual.name.clone()).collect::<Vec<_>>()).await?;
    let (run, wanted) = (&Arc::new(SnapshotRun::start(&round(plan, &Controls::default()), &jobs).await?), &wanted);
    let table = |mut job: Job| async move {
        let (started, route, share) = (std::time::Instant::now(), &plan.routes[job.place], &wanted[&job.place]);
        let ended = match table::open(run, &mut job, Cuts::ForMany).await {
            Ok((destination, mut chunks)) => {
                chunks.retain(|chunk| share.missing.binary_search(&(share.chunks.start + chunk.number)).is_ok());
                table::move_chunks(run, &destination, chunks).await
            }
            Err(error) => vec![Err(error)],
        };
        run.readers.leave().await;
        let mut table = TableReport { seconds: started.elapsed().as_secs_f64(), ..TableReport::new(route) };
        ended.iter().flatten().for_each(|copied| table.rows += copied.state.tally);
        let error = ended.into_iter().find_map(Result::err).map(|error| table::explain(error, run, &job));
        (table, error.map(|error| (job.place, route.censor(error))))
    };
    let tables: Vec<_> = stream::iter(jobs).map(table).buffer_unordered(plan.limits.workers.get()).collect().await;
    let note = |(table, error)| {
        report.add(table);
        error
    };
    Ok(tables.into_iter().filter_map(note).collect())
}
