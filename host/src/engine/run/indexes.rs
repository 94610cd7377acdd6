//! A table's indexes and sequences, which come after its rows.

use super::alterer::Alterer;
use super::setup::Job;
use crate::connector::Target;
use crate::error::{Kind, Result};
use crate::plan::Route;
use crate::schema::Change;

/// Drops the unique indexes that rowferry made, if there are any. `complete` adds them again.
pub async fn drop_unique_indexes(target: &dyn Target, job: &mut Job) -> Result<bool> {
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

/// Undoes [`drop_unique_indexes`].
pub async fn restore_indexes(target: &dyn Target, route: &Route, job: &mut Job) -> Result<()> {
    for ddl in route.after(&job.actual, target.design()) {
        if let Change::AddIndexes(indexes) = &ddl.change
            && indexes[0].unique
        {
            target.alter(&ddl).await?;
            job.actual.indexes.extend(indexes.iter().cloned());
        }
    }
    Ok(())
}

/// Adds what the table still lacks. Only a key that the rows break is a failure. With `may_wait`, a unique index that
/// they break is left to a later round.
pub async fn complete(alterer: &mut Alterer<'_>, route: &Route, job: &mut Job, may_wait: bool) -> Result<()> {
    let changes = route.after(&job.actual, alterer.target.design());
    if let Some(commit) = alterer.commit.as_mut().filter(|_| !changes.is_empty()) {
        commit.check(&[job.claim.check()]).await?;
    }
    for ddl in changes {
        let Err(error) = alterer.alter(&ddl).await else { continue };
        job.warnings.push(match &ddl.change {
            _ if error.kind() == Kind::Transient => return Err(error),
            Change::AddIndexes(indexes) if !indexes[0].unique => {
                format!("its plain indexes are left out: {}", error.message())
            }
            Change::AddIndexes(_) if may_wait && error.kind() == Kind::Duplicate => continue,
            Change::SetNullable(column) => format!("column {} stays nullable: {}", column.name, error.message()),
            Change::AdvanceSequence { column, .. } => {
                format!("the sequence of column {column} was not advanced: {}", error.message())
            }
            _ => return Err(error),
        });
    }
    Ok(())
}
