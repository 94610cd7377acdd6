//! Before any row moves: claim the tables, and make them ready.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::alterer::Alterer;
use super::foreign_keys::{self, Link};
use crate::connector::{Step, Target};
use crate::engine::rows::aside::Aside;
use crate::engine::{Ended, TableReport};
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, Route};
use crate::progress::{ChunkState, Claim, CopyState, Ledger, LogRecord, LogState};
use crate::schema::{Change, NamePattern, OWN_PREFIX, Table, TableName};

const DOUBTED: &str = "_doubted";
/// PostgreSQL expects a transaction to take about 64 locks, and to have no more savepoints.
const TABLES_PER_COMMIT: usize = 16;

/// A table that is ready for its rows.
pub struct Job {
    /// Of its route.
    pub place: usize,
    pub claim: Claim,
    /// The target table as it now is.
    pub actual: Table,
    /// Chunks that an earlier run of this same copy committed.
    pub done: Vec<ChunkState>,
    pub resumes: bool,
    /// Whether foreign keys that users made lead to or from the table.
    pub has_users_keys: bool,
    /// Columns that could not be given their new type.
    pub unchanged: Vec<String>,
    pub warnings: Vec<String>,
    pub aside: Arc<Aside>,
}

impl Job {
    pub fn new(plan: &Plan, place: usize, claim: Claim) -> Self {
        let route = &plan.routes[place];
        Self {
            aside: Arc::new(Aside::new(route, claim.state.aside.iter().filter(|_| route.follows()).cloned().collect())),
            place,
            claim,
            actual: Table::default(),
            done: Vec::new(),
            resumes: false,
            has_users_keys: false,
            unchanged: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

pub struct Ready {
    pub jobs: Vec<Job>,
    pub failed: Vec<Ended>,
    pub links: Vec<Link>,
    pub record: LogRecord,
}

pub fn stage_name(target: &dyn Target, claim: &Claim) -> TableName {
    TableName::new(&target.server().default_schema, format!("{}{}", claim.stage_prefix(), claim.state.generation))
}

/// A reload's keys of rows that it may take away.
pub fn doubted_name(target: &dyn Target, claim: &Claim) -> TableName {
    let stage = stage_name(target, claim);
    TableName { name: stage.name + DOUBTED, ..stage }
}

pub async fn list_stages(target: &dyn Target) -> Result<Vec<TableName>> {
    let pattern = NamePattern::new(&target.server().default_schema, &format!("{OWN_PREFIX}stage_*"));
    Ok(target.list(&[pattern]).await?.into_iter().map(|listed| listed.name).collect())
}

/// Drops a table's stages of earlier generations. A later one belongs to a process that took over.
pub async fn drop_old_stages(alterer: &mut Alterer<'_>, claim: &Claim, stages: &[TableName]) -> Result<()> {
    let prefix = claim.stage_prefix();
    let generation =
        |stage: &TableName| stage.name.strip_prefix(&prefix)?.trim_end_matches(DOUBTED).parse::<u64>().ok();
    for stage in
        stages.iter().filter(|stage| generation(stage).is_some_and(|generation| generation < claim.state.generation))
    {
        alterer.alter(&Change::DropStage.on(stage)).await?;
    }
    Ok(())
}

/// Whether the table has an unfinished copy that this plan can take up.
pub fn resumes(target: &dyn Target, route: &Route, stages: &[TableName]) -> bool {
    let claim = &route.claim;
    let doubts = claim.bounds().and_then(|bounds| route.comparison_for(bounds)).is_some_and(|it| it.finds_extras);
    let rows_remain = !route.staged
        || stages.contains(&stage_name(target, claim)) && (!doubts || stages.contains(&doubted_name(target, claim)));
    let goes_on = |copy: &CopyState| {
        copy.appended && route.tracking.is_none()
            || copy.fingerprint == route.fingerprint && copy.bounds.is_some() && rows_remain
    };
    claim.state.copy.as_ref().is_some_and(goes_on)
}

/// The record that starts a copy or takes up an unfinished one, and whether it does the latter.
fn claim(target: &dyn Target, route: &Route, stages: &[TableName]) -> (Claim, bool) {
    let (mut claim, resumes) = (route.claim.clone(), resumes(target, route, stages));
    claim.state.follow.iter_mut().for_each(|follow| follow.joined = false);
    if !resumes && !route.follows() {
        claim.state.generation += 1;
        claim.state.copy = Some(CopyState {
            fingerprint: route.fingerprint.clone(),
            started: Timestamp::now(),
            bounds: None,
            appended: false,
            follow: None,
        });
    }
    claim.state.error = None;
    route.note_intent(&mut claim.state);
    foreign_keys::note_intent(route, &mut claim.state);
    (claim, resumes)
}

/// Takes the log over. Tables that are not part of this round keep their position in their own record.
fn claim_log(plan: &Plan, holder: u64) -> (LogRecord, Vec<Step>) {
    let mut record = plan.ledger.log.clone();
    if let Some(name) = &plan.log {
        record.state.get_or_insert_with(|| LogState { name: name.clone(), ..LogState::default() });
    }
    let running: HashSet<_> = plan.routes.iter().map(|route| &route.claim.state.table).collect();
    let leave = |claim: &Claim| {
        let mut claim = claim.clone();
        claim.state.follow.as_mut().filter(|follow| follow.joined)?.joined = false;
        Some(claim.put())
    };
    let left = plan.ledger.tables.values().filter(|claim| !running.contains(&claim.state.table)).filter_map(leave);
    let steps = left.chain(record.change(|log| (log.holder, log.positions) = (holder, Default::default()))).collect();
    (record, steps)
}

/// Frees what `cdc` held on the source, for a pipeline that has another mode now.
async fn let_go(plan: &Plan) -> Result<()> {
    let was_following =
        plan.routes.iter().flat_map(|route| &route.claim.state.follow).any(|follow| !follow.marks.is_empty());
    match plan.ledger.log.state.as_ref().filter(|_| plan.log.is_none() && was_following) {
        Some(log) => {
            tracing::warn!("the mode is no longer cdc, so the source stops keeping its changes");
            crate::engine::records::release(&*plan.ends.source, &log.name).await
        }
        None => Ok(()),
    }
}

pub async fn prepare(plan: &Plan, holder: u64) -> Result<Ready> {
    let target = &*plan.ends.target;
    target.prepare(&plan.routes.iter().map(|route| route.table.name.clone()).collect::<Vec<_>>()).await?;
    let stages = if plan.ledger.tables.is_empty() { Vec::new() } else { list_stages(target).await? };
    let (mut claims, resumes): (Vec<_>, Vec<_>) = plan.routes.iter().map(|route| claim(target, route, &stages)).unzip();
    let (record, steps) = claim_log(plan, holder);
    Claim::save_all(
        &mut claims.iter_mut().collect::<Vec<_>>(),
        target.begin().await?,
        [plan.ledger.put(&plan.state)].into_iter().chain(steps).collect(),
    )
    .await?;
    let_go(plan).await?;
    // The process before this one may have committed chunks since the plan was made, and no more now.
    let was_busy = plan.ledger.tables.values().any(|claim| claim.state.copy.is_some());
    let mut chunks =
        if was_busy { Ledger::read(target, &plan.ledger.pipeline).await?.chunks } else { plan.ledger.chunks.clone() };

    for schema in plan.missing_schemas().await? {
        target.alter(&Change::CreateSchema.on(&TableName::new(schema, ""))).await?;
    }
    let links = foreign_keys::release(plan).await?;
    let linked = (0..plan.routes.len())
        .flat_map(|child| foreign_keys::parents(plan, child).flat_map(move |parent| [child, parent]));
    let linked: HashSet<_> = linked.collect();
    let jobs = claims.into_iter().zip(resumes).enumerate().map(|(place, (claim, resumes))| {
        let done = chunks.remove(&claim.state.table).unwrap_or_default();
        Job { done, resumes, has_users_keys: linked.contains(&place), ..Job::new(plan, place, claim) }
    });
    let mut jobs: Vec<_> = jobs.collect();
    let outcomes = change_all(plan, &mut jobs, &stages).await;

    // Only the catalog knows what the server made of a type's name.
    let altered: Vec<_> =
        plan.routes.iter().filter(|route| !route.before.is_empty()).map(|route| route.table.name.clone()).collect();
    let rules = target.design().rules();
    let mut described: HashMap<_, _> =
        target.describe(&altered).await?.into_iter().map(|table| (rules.fold_table(&table.name), table)).collect();
    let mut ready = Ready { jobs: Vec::new(), failed: Vec::new(), links, record };
    for (outcome, mut job) in outcomes.into_iter().zip(jobs) {
        let route = &plan.routes[job.place];
        let actual = described.remove(&rules.fold_table(&route.table.name)).or_else(|| route.existing.clone());
        match outcome.and_then(|()| actual.ok_or_else(|| Error::failed("the table vanished from the target"))) {
            Ok(actual) => ready.jobs.push(Job { actual, ..job }),
            Err(error) => {
                let error = record_failure(target, route, &mut job.claim, error).await;
                ready.failed.push(Ended {
                    place: job.place,
                    claim: job.claim,
                    report: TableReport { error: Some(error), ..TableReport::new(route) },
                });
            }
        }
    }
    Ok(ready)
}

/// New tables are made several to a commit. Others are changed one by one, since they have readers to hold up.
async fn change_all(plan: &Plan, jobs: &mut [Job], stages: &[TableName]) -> Vec<Result<()>> {
    let (target, workers) = (&*plan.ends.target, plan.limits.workers.get());
    let is_new = |job: &Job| plan.routes[job.place].existing.is_none() && target.design().writing().alters_in_commits;
    let most = jobs.len().div_ceil(workers).clamp(1, TABLES_PER_COMMIT);
    let groups = jobs.chunk_by_mut(|a, b| is_new(a) && is_new(b)).flat_map(|group| group.chunks_mut(most));
    let groups: Vec<_> = groups.map(|group| change_together(plan, group, stages)).collect();
    stream::iter(groups).buffered(workers).concat().await
}

async fn change_together(plan: &Plan, jobs: &mut [Job], stages: &[TableName]) -> Vec<Result<()>> {
    let (target, count) = (&*plan.ends.target, jobs.len());
    let mut all_at_once = async || {
        let mut alterer = Alterer { target, commit: Some(target.begin().await.ok()?) };
        for job in jobs.iter_mut() {
            change(plan, &mut alterer, job, stages).await.ok()?;
        }
        alterer.commit
    };
    if count > 1
        && let Some(commit) = all_at_once().await
    {
        return vec![commit.commit(&[]).await; count];
    }
    // One table's error must not stop the others.
    let mut outcomes = Vec::new();
    for job in jobs {
        outcomes.push(change(plan, &mut Alterer::one_by_one(target), job, stages).await);
    }
    outcomes
}

async fn change(plan: &Plan, alterer: &mut Alterer<'_>, job: &mut Job, stages: &[TableName]) -> Result<()> {
    drop_old_stages(alterer, &job.claim, stages).await?;
    for ddl in &plan.routes[job.place].before {
        match (alterer.alter(ddl).await, &ddl.change) {
            // A view may be in the way. Each value is checked against the old type all the same.
            (Err(error), Change::Retype { column, .. }) => {
                job.warnings.push(format!("column {column} keeps its type: {}", error.message()));
                job.unchanged.push(column.clone());
            }
            (Ok(()), Change::DropIndex(name))
                if plan.routes[job.place].table.indexes.iter().all(|index| index.name != *name) =>
            {
                job.claim.state.indexes.remove(name);
            }
            (outcome, _) => outcome?,
        }
    }
    Ok(())
}

/// Keeps the error for `status`. Which of two equal rows is wrong is unknown, so that copy starts over.
pub async fn record_failure(target: &dyn Target, route: &Route, claim: &mut Claim, error: Error) -> Error {
    if error.kind() == Kind::Interrupted {
        return error;
    }
    let error = route.censor(error);
    let change = |state: &mut crate::progress::TableState| {
        state.error = Some(error.message().to_owned());
        state.copy.iter_mut().filter(|_| error.kind() == Kind::Duplicate).for_each(|copy| copy.bounds = None);
    };
    let saved = async { claim.save(target.begin().await?, Vec::new(), change).await }.await;
    match saved {
        // A rival's rows or DDL are then the cause of whatever went wrong.
        Err(superseded) if superseded.kind() == Kind::Superseded => superseded,
        _ => error,
    }
}
