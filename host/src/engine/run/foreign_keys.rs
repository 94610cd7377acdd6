//! Foreign keys. Tables are copied one by one, so rowferry's own come off first and go back on last.

use std::collections::HashSet;

use super::setup::Job;
use crate::engine::Ended;
use crate::error::Result;
use crate::plan::{Plan, Route};
use crate::progress::TableState;
use crate::schema::{Change, ForeignKey, TableName};

/// A foreign key and its table.
pub type Link = (TableName, ForeignKey);

pub fn note_intent(route: &Route, state: &mut TableState) {
    state.foreign_keys.retain(|stored| route.table.foreign_keys.iter().all(|planned| planned.name != stored.name));
    state.foreign_keys.extend(route.table.foreign_keys.iter().cloned());
}

fn in_run(plan: &Plan) -> HashSet<&TableName> {
    plan.routes.iter().map(|route| &route.table.name).collect()
}

/// Drops the pipeline's keys from and to the tables of this run, and returns those to add after it.
pub async fn release(plan: &Plan) -> Result<Vec<Link>> {
    let running = in_run(plan);
    let stored = plan
        .ledger
        .tables
        .iter()
        .flat_map(|(table, claim)| claim.state.foreign_keys.iter().map(move |key| (table, key)));
    let touched: Vec<_> =
        stored.filter(|(table, key)| running.contains(table) || running.contains(&key.parent)).collect();
    let resting: HashSet<_> =
        touched.iter().map(|(table, _)| (*table).clone()).filter(|table| !running.contains(table)).collect();
    let resting = plan.ends.target.describe(&resting.into_iter().collect::<Vec<_>>()).await?;
    let children = plan.routes.iter().filter_map(|route| route.existing.as_ref()).chain(&resting);
    let present: HashSet<_> =
        children.flat_map(|table| table.foreign_keys.iter().map(|key| (&table.name, &key.name))).collect();

    let mut links: Vec<_> = plan
        .routes
        .iter()
        .flat_map(|route| route.table.foreign_keys.iter().map(|key| (route.table.name.clone(), key.clone())))
        .collect();
    for (table, key) in touched.into_iter().filter(|(table, key)| present.contains(&(*table, &key.name))) {
        plan.ends.target.alter(&Change::DropForeignKey(key.name.clone()).on(table)).await?;
        // With one end outside this run, the plan has no word on it.
        if !running.contains(table) || !running.contains(&key.parent) {
            links.push((table.clone(), key.clone()));
        }
    }
    Ok(links)
}

/// Gives a warning for each key that the rows do not honour.
pub async fn restore(plan: &Plan, links: Vec<Link>, ended: &mut [Ended]) {
    let is_unfit = |ended: &&Ended| {
        !ended.claim.state.loaded
            || ended.report.error.as_ref().is_some_and(|error| error.kind() == crate::error::Kind::Superseded)
    };
    let unfit: HashSet<_> = ended.iter().filter(is_unfit).map(|ended| &plan.routes[ended.place].table.name).collect();
    for (table, key) in links.into_iter().filter(|(table, key)| !unfit.contains(table) && !unfit.contains(&key.parent))
    {
        if let Some(warning) = add(plan, &table, key).await {
            let place = ended.iter().position(|ended| ended.claim.state.table == table).unwrap_or(0);
            ended[place].report.warnings.push(warning);
        }
    }
}

/// Gives a warning if it fails.
async fn add(plan: &Plan, table: &TableName, key: ForeignKey) -> Option<String> {
    let name = key.name.clone();
    let error = plan.ends.target.alter(&Change::AddForeignKey(key).on(table)).await.err()?;
    Some(format!("foreign key {name} is left out until a later run: {}", error.message()))
}

/// Does work that is not a run, without the pipeline's keys in its way.
pub async fn without<T>(plan: &Plan, work: impl Future<Output = T>) -> Result<T> {
    let (links, outcome) = (release(plan).await?, work.await);
    for (table, key) in links {
        if plan.ledger.tables.get(&table).is_some_and(|claim| claim.state.foreign_keys.contains(&key))
            && let Some(warning) = add(plan, &table, key).await
        {
            tracing::warn!("{warning}");
        }
    }
    Ok(outcome)
}

/// The routes whose tables this route's refers to, by keys that the user made.
pub fn parents(plan: &Plan, place: usize) -> impl Iterator<Item = usize> {
    let users = plan.routes[place].users_foreign_keys();
    users.filter_map(|key| plan.routes.iter().position(|parent| parent.table.name == key.parent))
}

/// Large tables first, so that small ones fill the gaps, and a parent before its children.
pub fn parents_first(plan: &Plan, mut jobs: Vec<Job>) -> Vec<Job> {
    jobs.sort_by_key(|job| {
        std::cmp::Reverse(plan.routes[job.place].shards.iter().map(|shard| shard.estimated_bytes).sum::<u64>())
    });
    let (mut rank, mut seen) = (vec![0; plan.routes.len()], vec![false; plan.routes.len()]);
    let mut pending: Vec<_> = jobs.iter().rev().map(|job| (job.place, false)).collect();
    let mut next = 0;
    while let Some((place, parents_ranked)) = pending.pop() {
        if parents_ranked {
            (rank[place], next) = (next, next + 1);
        } else if !std::mem::replace(&mut seen[place], true) {
            pending.push((place, true));
            pending.extend(parents(plan, place).map(|parent| (parent, false)));
        }
    }
    jobs.sort_by_key(|job| rank[job.place]);
    jobs
}
