//! After a table's rows are in: merge its stage, build its indexes, and record the copy as finished.

use super::binding::Binding;
use super::setup::{Job, stage_name};
use super::{Run, TableReport};
use crate::config::{Deletes, WriteMode};
use crate::connector::{Commit, Extras, Merge, Target};
use crate::error::{Error, Kind, Result};
use crate::plan::{CHANGED_AT, DELETED, OP, Route};
use crate::progress::{ColumnOrigin, Finished};
use crate::schema::Change;

pub async fn publish(run: &Run, job: &mut Job, binding: &Binding, report: &mut TableReport) -> Result<()> {
    let (target, route) = (&*run.plan.ends.target, &run.plan.routes[job.place]);
    if !route.staged {
        complete(target, route, job).await?;
        report.inserted = report.rows.written;
        return record(run, job, target.begin().await?, report).await;
    }
    let stage = stage_name(target, &job.claim);
    if job.claim.state.copy.as_ref().is_some_and(|copy| copy.appended) {
        job.warnings.push("its rows were already appended, by the unfinished run that this one completes".into());
    } else {
        target.alter(&Change::SealStage { key: binding.merge_key.clone() }.on(&stage)).await?;
        match merge(run, job, binding, report).await {
            // Rows that swap a unique value collide on the way, though not in the end.
            Err(error) if error.kind() == Kind::Duplicate && drop_unique_indexes(target, job).await? => {
                merge(run, job, binding, report).await?
            }
            outcome => outcome?,
        }
    }
    target.alter(&Change::DropStage.on(&stage)).await?;
    complete(target, route, job).await
}

/// Drops the unique indexes that rowferry made, if there are any. `complete` adds them again.
async fn drop_unique_indexes(target: &dyn Target, job: &mut Job) -> Result<bool> {
    let ours: Vec<_> = job
        .actual
        .indexes
        .extract_if(.., |index| index.unique && job.claim.state.indexes.contains(&index.name))
        .collect();
    for index in &ours {
        target.alter(&Change::DropIndex(index.name.clone()).on(&job.actual.name)).await?;
    }
    Ok(!ours.is_empty())
}

async fn merge(run: &Run, job: &mut Job, binding: &Binding, report: &mut TableReport) -> Result<()> {
    let (target, route) = (&*run.plan.ends.target, &run.plan.routes[job.place]);
    let metadata = |name: &str| {
        let mut written = route.outputs.iter().zip(&binding.table.columns);
        written
            .find(|(output, _)| output.name == name && output.origin == ColumnOrigin::Metadata)
            .map(|(_, column)| column)
    };
    let extras = match (route.write.mirrors(), route.deletes) {
        (true, Deletes::Apply) => Extras::Delete,
        (true, Deletes::Mark) => {
            let marks = [(DELETED, Some("1")), (OP, Some("delete")), (CHANGED_AT, None)].into_iter().filter_map(
                |(name, value)| {
                    metadata(name).map(|column| {
                        (column.name.clone(), value.map_or_else(|| binding.now_for(column), str::to_owned))
                    })
                },
            );
            Extras::Mark(marks.collect())
        }
        _ if route.recopies && route.write != WriteMode::Append => Extras::Count,
        _ => Extras::Keep,
    };
    let merge = Merge {
        stage: &stage_name(target, &job.claim),
        table: &binding.table,
        key: &binding.merge_key,
        uncompared: [OP, CHANGED_AT].into_iter().filter_map(metadata).map(|column| column.name.clone()).collect(),
        emptied: &route.emptied,
        extras,
    };
    let mut commit = target.begin().await?;
    let merged = commit.merge(&merge).await?;
    if route.write == WriteMode::Upsert && merged.extras > 0 {
        let error = format!(
            "its transforms, `where` or columns have changed, and {} of its rows cannot follow, since no source row gives them",
            merged.extras
        );
        return Err(Error::failed(error).advise(
            "set `on_transform_change: keep` to leave those rows as they are, or `write: replace` to delete them",
        ));
    }
    if route.recopies && route.write.mirrors() && route.deletes != Deletes::Apply {
        job.warnings.push("rows that the source has deleted are kept as the earlier transforms left them".into());
    }
    record(run, job, commit, report).await?;
    (report.inserted, report.updated) = (merged.inserted, merged.updated);
    report.deleted = if merge.extras == Extras::Count { 0 } else { merged.extras };
    report.unchanged = report.rows.written.saturating_sub(merged.inserted + merged.updated);
    Ok(())
}

/// Adds what the table still lacks. Only a key that the rows break is a failure.
async fn complete(target: &dyn Target, route: &Route, job: &mut Job) -> Result<()> {
    for ddl in route.after(&job.actual, target.design()) {
        let Err(error) = target.alter(&ddl).await else { continue };
        job.warnings.push(match &ddl.change {
            Change::AddIndexes(indexes) if !indexes[0].unique => {
                format!("its plain indexes are left out: {}", error.message())
            }
            Change::SetNullable(column) => format!("column {} stays nullable: {}", column.name, error.message()),
            Change::AdvanceSequence { column, .. } => {
                format!("the sequence of column {column} was not advanced: {}", error.message())
            }
            _ => return Err(error),
        });
    }
    Ok(())
}

async fn record(run: &Run, job: &mut Job, commit: Box<dyn Commit>, report: &TableReport) -> Result<()> {
    let route = &run.plan.routes[job.place];
    let chunks = job.done.iter().map(|chunk| job.claim.delete_chunk(chunk)).collect();
    let change = |state: &mut crate::progress::TableState| {
        let mut old = std::mem::replace(&mut state.columns, route.column_states().collect());
        // A type that could not be changed is tried again next time.
        state.columns.extend(job.unchanged.iter().filter_map(|name| old.remove_entry(name)));
        state.foreign_keys.retain(|key| {
            route.table.foreign_keys.contains(key) || run.plan.routes.iter().all(|other| other.table.name != key.parent)
        });
        (state.transforms, state.source_schema) = (Some(route.transforms.clone()), Some(route.source_schema.clone()));
        let copy = state.copy.take();
        let as_of = copy.as_ref().filter(|_| report.resumed > 0).map_or(run.snapshot_at, |copy| copy.started);
        (state.loaded, state.finished) = (true, Some(Finished { as_of, rows: report.rows.written }));
        state.copy = copy.filter(|_| route.write == WriteMode::Append).map(|copy| crate::progress::CopyState {
            appended: true,
            bounds: None,
            ..copy
        });
    };
    job.claim.save(commit, chunks, change).await
}
