//! Reading and changing a pipeline's progress, without moving rows.

use jiff::Timestamp;
use serde::Serialize;

use crate::config::WriteMode;
use crate::connector::log::name_on;
use crate::connector::{Source, Target};
use crate::engine::run::alterer::Alterer;
use crate::engine::run::setup::{drop_old_stages, list_stages};
use crate::error::{Error, Kind, Result, suggest};
use crate::plan::Plan;
use crate::progress::{AsideRow, Claim, Ledger};

const MAX_CONTESTS: usize = 200;

#[derive(Debug, Serialize)]
pub struct TableStatus {
    pub table: String,
    pub write: WriteMode,
    /// `copied`, `following`, `copying`, `failed`, `reset` or `released`. A copy that was killed is still `copying`.
    pub state: &'static str,
    /// Of an unfinished copy that can resume: chunks committed, and chunks in all.
    pub chunks: Option<(usize, usize)>,
    /// Where it goes on from: in each log, or by each cursor.
    pub position: Vec<String>,
    /// Written by the unfinished copy so far, or else by the last one.
    pub rows: u64,
    /// The moment of the source that the table shows.
    pub as_of: Option<Timestamp>,
    pub lag_seconds: Option<i64>,
    pub error: Option<String>,
    pub set_aside: Vec<AsideRow>,
}

pub fn status(target: &dyn Target, ledger: &Ledger) -> Vec<TableStatus> {
    let status = |claim @ Claim { state, .. }: &Claim| {
        let copy = state.copy.as_ref().filter(|copy| !copy.appended);
        let (chunks, planned): (Vec<_>, _) =
            (ledger.chunks_of(claim).collect(), claim.bounds().map(crate::engine::copy::cuts::count));
        let follow = state.follow.as_ref().filter(|_| copy.is_none());
        let streamed = ledger
            .log
            .state
            .as_ref()
            .filter(|_| follow.is_some_and(|follow| follow.joined && follow.lost.is_none()))
            .and_then(|log| log.as_of);
        let as_of = state.finished.as_ref().map(|finished| finished.as_of).max(streamed);
        let marks = follow.iter().flat_map(|follow| follow.marks.values()).map(|mark| mark.from.to_string());
        let position = marks
            .chain(follow.iter().flat_map(|follow| follow.cursors.values()).filter_map(|cursor| cursor.since.clone()))
            .collect();
        TableStatus {
            table: state.table.short(&target.server().default_schema),
            write: state.write,
            state: match (&state.error, copy, as_of) {
                _ if ledger.state.as_ref().is_some_and(|state| state.released.is_some()) => "released",
                (Some(_), ..) => "failed",
                (_, Some(_), _) => "copying",
                _ if follow.is_some() => "following",
                (.., Some(_)) => "copied",
                _ => "reset",
            },
            chunks: planned.map(|planned| (chunks.len(), planned)),
            rows: match (planned, &state.finished) {
                (None, Some(finished)) => finished.rows,
                _ => chunks.iter().map(|chunk| chunk.tally.written).sum(),
            },
            position,
            as_of,
            lag_seconds: as_of.map(|as_of| Timestamp::now().duration_since(as_of).as_secs().max(0)),
            error: state.error.clone(),
            set_aside: state.aside.iter().chain(chunks.iter().flat_map(|chunk| &chunk.aside)).cloned().collect(),
        }
    };
    ledger.tables.values().map(status).collect()
}

/// The bytes of log that the source keeps for this pipeline alone.
pub async fn held_back(source: &dyn Source, name: &str) -> Result<Option<u64>> {
    let mut total = None;
    for (server, capture) in source.captures() {
        total = capture.held_back(&name_on(server, name)).await?.into_iter().chain(total).reduce(|a, b| a + b);
    }
    Ok(total)
}

/// Frees what the pipeline holds on the source.
pub async fn release(source: &dyn Source, name: &str) -> Result<()> {
    for (server, capture) in source.captures() {
        capture.release(&name_on(server, name)).await?;
    }
    Ok(())
}

/// Stores a plan that was made with [`Scope::accepting`](crate::plan::Scope).
pub async fn accept(plan: &Plan) -> Result<()> {
    let steps: Vec<_> =
        plan.waiting.iter().flat_map(|wait| wait.steps.clone()).chain([plan.ledger.put(&plan.state)]).collect();
    plan.ends.target.prepare(&[]).await?;
    plan.ends.target.begin().await?.commit(&steps).await
}

/// Forgets the progress of these tables, or of all, and returns their names. Who owns a table, and
/// what has been accepted, stays.
pub async fn reset(target: &dyn Target, pipeline: &str, tables: &[String]) -> Result<Vec<String>> {
    let mut ledger = Ledger::read(target, pipeline).await?;
    let home = &target.server().default_schema;
    let names = |claim: &Claim| {
        let sources = claim.state.shards.iter().flat_map(|shard| [shard.name.clone(), shard.to_string()]);
        sources.chain([claim.state.table.short(home), claim.state.table.to_string()]).collect::<Vec<_>>()
    };
    let known: std::collections::BTreeSet<_> = ledger.tables.values().flat_map(names).collect();
    if let Some(name) = tables.iter().find(|name| !known.contains(*name)) {
        let advice = suggest(name, &known).unwrap_or_else(|| "the pipeline has not run yet".into());
        return Err(Error::usage(format!("the pipeline has no progress for a table `{name}`")).advise(advice));
    }
    let mut claims: Vec<_> = ledger
        .tables
        .values_mut()
        .filter(|claim| tables.is_empty() || names(claim).iter().any(|name| tables.contains(name)))
        .collect();
    if claims.is_empty() {
        return Ok(Vec::new());
    }
    let mut chunks = Vec::new();
    for claim in &mut claims {
        chunks
            .extend(ledger.chunks.get(&claim.state.table).into_iter().flatten().map(|chunk| claim.delete_chunk(chunk)));
        let state = &mut claim.state;
        (state.copy, state.finished, state.source_schema, state.error) = (None, None, None, None);
        (state.follow, state.aside) = (None, Vec::new());
        state.generation += 1;
    }
    // This stops a process that follows the log, which then plans anew.
    chunks.extend(ledger.log.change(|_| {}));
    Claim::save_all(&mut claims, target.begin().await?, chunks).await?;
    let stages = list_stages(target).await?;
    for claim in &claims {
        drop_old_stages(&mut Alterer::one_by_one(target), claim, &stages).await?;
    }
    Ok(claims.iter().map(|claim| claim.state.table.short(home)).collect())
}

/// Repeats a change of records, while a process that follows the log gets its commits in first.
pub async fn contend<T, F: Future<Output = Result<T>>>(change: impl Fn() -> F) -> Result<T> {
    for _ in 0..MAX_CONTESTS {
        match change().await {
            Err(error) if error.kind() == Kind::Superseded => {}
            outcome => return outcome,
        }
    }
    change().await
}

/// Stops whichever process follows the log, at its next commit.
pub(super) async fn seize(target: &dyn Target, pipeline: &str, holder: u64) -> Result<()> {
    let step = Ledger::read(target, pipeline).await?.log.change(|log| log.holder = holder);
    target.begin().await?.commit(step.as_slice()).await
}
