//! After a table's rows are in: merge its stage, build its indexes, and record the copy as finished.

use std::sync::Arc;

use super::chunk::Destination;
use crate::config::{Deletes, WriteMode};
use crate::connector::{Commit, Extras, Merge};
use crate::engine::TableReport;
use crate::engine::rows::binding::Binding;
use crate::engine::run::alterer::Alterer;
use crate::engine::run::indexes::{complete, drop_unique_indexes};
use crate::engine::run::setup::{Job, stage_name};
use crate::engine::run::snapshot::SnapshotRun;
use crate::error::{Error, Kind, Result};
use crate::progress::Finished;
use crate::schema::{Change, Column, Table};

pub struct Filled {
    pub destination: Arc<Destination>,
    /// See [`Copied::open`](super::chunk::Copied::open).
    pub open: Option<Box<dyn Commit>>,
}

/// If nothing was `filled`, the rows are in the table since an earlier run.
pub async fn publish(run: &SnapshotRun, job: &mut Job, filled: Option<Filled>, report: &mut TableReport) -> Result<()> {
    let (target, route) = (&*run.plan.ends.target, &run.plan.routes[job.place]);
    // Rows from several snapshots may share a unique value, until their changes have been applied.
    let is_mixed = job.resumes && route.tracking.is_some();
    if !route.staged {
        let mut alterer = Alterer { target, commit: filled.and_then(|filled| filled.open) };
        complete(&mut alterer, route, job, is_mixed).await?;
        let commit = if let Some(commit) = alterer.commit { commit } else { target.begin().await? };
        record(run, job, commit, report).await?;
        report.inserted = report.rows.written;
        return Ok(());
    }
    let filled = filled.as_ref().map(|filled| &*filled.destination);
    let doubted = filled.and_then(|filled| filled.comparer.as_ref()?.doubted.as_ref());
    let stages: Vec<_> =
        [stage_name(target, &job.claim)].into_iter().chain(doubted.map(|table| table.name.clone())).collect();
    if let Some(Destination { binding, .. }) = filled {
        for stage in &stages {
            target.alter(&Change::SealStage { key: binding.merge_key(route).to_vec() }.on(stage)).await?;
        }
        match merge(run, job, binding, doubted, report).await {
            // Rows that swap a unique value collide on the way, though not in the end.
            Err(error) if error.kind() == Kind::Duplicate && drop_unique_indexes(target, job).await? => {
                merge(run, job, binding, doubted, report).await?
            }
            outcome => outcome?,
        }
    } else {
        job.warnings.push("its rows were already appended, by the unfinished run that this one completes".into());
    }
    for stage in &stages {
        target.alter(&Change::DropStage.on(stage)).await?;
    }
    complete(&mut Alterer::one_by_one(target), route, job, is_mixed).await
}

/// With a `scope`, only rows with those keys can be taken away.
async fn merge(
    run: &SnapshotRun,
    job: &mut Job,
    binding: &Binding,
    scope: Option<&Table>,
    report: &mut TableReport,
) -> Result<()> {
    let (target, route) = (&*run.plan.ends.target, &run.plan.routes[job.place]);
    let gap = route
        .tracking
        .as_ref()
        .and_then(|tracking| tracking.gap.as_ref())
        .filter(|_| run.plan.log.is_some() && route.deletes != Deletes::Ignore);
    let extras = match route.write {
        WriteMode::Mirror | WriteMode::Replace => binding.removal(route),
        WriteMode::Upsert if route.recopies || gap.is_some() => Extras::Count,
        _ => Extras::Keep,
    };
    // Until its new key is in place, the table may hold rows that are equal in it.
    let awaits_key = route.is_exact_mirror() && route.claim.state.created && !job.actual.is_unique_in(&binding.key);
    let (stage, key) = (stage_name(target, &job.claim), if awaits_key { &[] } else { binding.merge_key(route) });
    let mut commit = target.begin().await?;
    if key.is_empty() && extras == Extras::Delete {
        let is_kept = |column: &&Column| {
            binding.table.column(&column.name).is_none() && !column.generated && !route.emptied.contains(&column.name)
        };
        for column in job.actual.columns.iter().filter(is_kept) {
            let fills_itself = !route.claim.state.columns.contains_key(&column.name)
                && (column.sequence.is_some() || column.default.is_some());
            if route.claim.state.loaded && !fills_itself && commit.has_values(&binding.table, &column.name).await? {
                let error = format!(
                    "it has no key, so a new copy would lose the values of column {}, which the source does not give",
                    column.name
                );
                return Err(Error::failed(error).advise("drop that column in the target, or set it to NULL"));
            }
        }
    }
    // A copy that was given up may have left values too.
    let purges = route.recopies || route.hides() && route.existing.is_some() && !route.claim.state.loaded;
    let merged = commit
        .merge(&Merge {
            key,
            emptied: &route.emptied,
            purges,
            scope,
            sets_aside: job.aside.room(),
            ..binding.merge(&stage, &extras)
        })
        .await?;
    job.aside.take_refused(binding, &merged)?;
    // Rows that another process found equal may have gone since.
    let is_counted = scope.is_some() && job.resumes && route.is_exact_mirror() && merged.refused.is_empty();
    if is_counted && commit.census(&binding.table, None).await?.0 != report.rows.written {
        return Err(Error::failed("rows were added to it or deleted while its copy was under way")
            .advise("the next run starts over"));
    }
    report.rows.set_aside += merged.refused.len() as u64;
    report.rows.written -= merged.refused.len() as u64;
    if extras == Extras::Count && merged.extras > 0 {
        return Err(match gap.filter(|_| !route.recopies) {
            Some(gap) => Error::failed(format!("{gap}, so it is unknown whether the source has deleted the {} rows that only the target has", merged.extras))
                .advise("run `rowferry reset` with `--table` to keep those rows, or set `write: replace` to delete them"),
            None => Error::failed(format!("its transforms, `where` or columns have changed, and {} of its rows cannot follow, since no source row gives them", merged.extras))
                .advise("set `on_transform_change: keep` to leave those rows as they are, or `write: replace` to delete them"),
        });
    }
    if route.recopies && route.write.mirrors() && route.deletes != Deletes::Apply {
        job.warnings.push("rows that the source has deleted are kept as the earlier transforms left them".into());
    }
    record(run, job, commit, report).await?;
    (report.inserted, report.updated) = (merged.inserted, merged.updated);
    report.deleted = merged.extras;
    report.unchanged = report.rows.written.saturating_sub(merged.inserted + merged.updated);
    Ok(())
}

async fn record(run: &SnapshotRun, job: &mut Job, commit: Box<dyn Commit>, report: &TableReport) -> Result<()> {
    let route = &run.plan.routes[job.place];
    let chunks = job.done.iter().map(|chunk| job.claim.delete_chunk(chunk)).collect();
    let change = |state: &mut crate::progress::TableState| {
        let mut old = std::mem::replace(&mut state.columns, route.column_states().collect());
        // A type that could not be changed is tried again next time.
        state.columns.extend(job.unchanged.iter().filter_map(|name| old.remove_entry(name)));
        // What a column that is no longer written came from decides what later becomes of it.
        old.retain(|name, _| {
            job.actual.column(name).is_some() && !state.columns.contains_key(name) && !route.emptied.contains(name)
        });
        state.columns.extend(old);
        state.foreign_keys.retain(|key| {
            route.table.foreign_keys.contains(key) || run.plan.routes.iter().all(|other| other.table.name != key.parent)
        });
        (state.transforms, state.source_schema) = (Some(route.transforms.clone()), Some(route.source_schema.clone()));
        state.aside = job.aside.settle();
        state.key_transforms = Some(route.key_transforms.clone());
        let mut copy = state.copy.take();
        state.follow = copy.as_mut().and_then(|copy| copy.follow.take());
        let as_of = copy.as_ref().filter(|_| report.resumed > 0).map_or(run.snapshot_at, |copy| copy.started);
        (state.loaded, state.finished) = (true, Some(Finished { as_of, rows: report.rows.written }));
        state.copy = copy
            .filter(|_| route.write == WriteMode::Append && route.tracking.is_none())
            .map(|copy| crate::progress::CopyState { appended: true, bounds: None, ..copy });
    };
    job.claim.save(commit, chunks, change).await
}
