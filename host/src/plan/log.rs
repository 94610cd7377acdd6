//! What planning asks of the source's change log.

use std::collections::HashMap;

use super::identity::Identity;
use super::route::Route;
use super::{Ends, Plan};
use crate::connector::log::{Capture, name_on};
use crate::digest::digest;
use crate::error::{Error, Result};
use crate::progress::{ColumnOrigin, Follow, Ledger};
use crate::schema::{Change, TableName};

impl Ends {
    pub fn capture(&self, server: &str) -> Result<&dyn Capture> {
        let own = self.source.captures().into_iter().find(|(name, _)| *name == server);
        let none = || {
            Error::usage(format!("{} has no change log", self.source.server().product))
                .advise("use `mode: incremental` or `mode: full`")
        };
        own.map(|(_, capture)| capture).ok_or_else(none)
    }

    /// See [`Capture::check`].
    pub async fn check_logs(&self) -> Result<()> {
        for (server, capture) in self.source.captures() {
            capture.check().await.map_err(|error| if server.is_empty() { error } else { error.about(server) })?;
        }
        Ok(())
    }

    /// The pipeline's name on the source.
    pub fn log_name(&self, ledger: &Ledger) -> String {
        let target = self.target.server();
        let new = || {
            format!(
                "rowferry_{}",
                digest(serde_json::json!([ledger.pipeline, target.identity, target.default_schema]).to_string())
            )
        };
        ledger.log.state.as_ref().map_or_else(new, |log| log.name.clone())
    }

    /// For each route, the [`Capture::coverage`] of its tables, if they all have one.
    pub async fn coverages(&self, name: &str, routes: &[&Route]) -> Result<Vec<Option<String>>> {
        let mut servers = HashMap::new();
        for (server, capture) in self.source.captures() {
            let tables = tables_on(routes.iter().copied(), server);
            servers.insert(server, capture.coverage(&name_on(server, name), &tables).await?);
        }
        let of_table = |identity: &Identity| servers.get(&*identity.server)?.get(&identity.table.name).cloned();
        Ok(routes.iter().map(|route| route.identities().iter().map(of_table).collect()).collect())
    }

    /// Whether the source's history includes all that the target has, as after a failover.
    pub(super) async fn continues(&self, ledger: &Ledger) -> Result<bool> {
        let marks: Vec<_> =
            ledger.tables.values().flat_map(|claim| &claim.state.follow).flat_map(|follow| &follow.marks).collect();
        for (server, mark) in &marks {
            let Ok(capture) = self.capture(server) else { return Ok(false) };
            if !capture.continues(&mark.until).await? {
                return Ok(false);
            }
        }
        Ok(!marks.is_empty())
    }
}

/// These routes' tables on one server.
pub fn tables_on<'a>(routes: impl IntoIterator<Item = &'a Route>, server: &str) -> Vec<TableName> {
    let identities = routes.into_iter().flat_map(Route::identities);
    identities.filter(|identity| identity.server == server).map(|identity| identity.table.name.clone()).collect()
}

/// Notes a gap in each route whose changes the source is not keeping, or has not always kept.
pub(super) async fn find_gaps(routes: &mut [Route], ends: &Ends, name: &str) -> Result<()> {
    let coverages = ends.coverages(name, &routes.iter().collect::<Vec<_>>()).await?;
    for (route, coverage) in routes.iter_mut().zip(coverages) {
        let gap = |follow: Option<&Follow>| match (&coverage, follow) {
            (None, _) => Some("the replication slot is gone, or has not kept its changes"),
            (Some(now), Some(Follow { coverage, .. })) if !coverage.is_empty() && coverage != now => {
                Some("it was out of the publication for a while")
            }
            _ => None,
        };
        let state = &mut route.claim.state;
        state.copy.iter_mut().filter(|copy| gap(copy.follow.as_ref()).is_some()).for_each(|copy| copy.bounds = None);
        if let Some((follow, tracking)) = state.follow.as_mut().zip(route.tracking.as_mut())
            && let Some(why) = gap(tracking.gap.is_none().then_some(&*follow))
        {
            (follow.lost, tracking.gap) = (Some(why.into()), Some(why.into()));
        }
    }
    Ok(())
}

impl Route {
    /// Renames the columns that the source has renamed, in the description of a table that rowferry created.
    pub(super) async fn follow_renames(&mut self, ends: &Ends) -> Result<Vec<Change>> {
        let ([shape], Some(existing), true) = (&self.shapes[..], &mut self.existing, self.claim.state.created) else {
            return Ok(Vec::new());
        };
        let state = &mut self.claim.state;
        let is_orphan = |name: &&String| existing.column(name).is_some() && self.table.column(name).is_none();
        let vanished: Vec<_> = state
            .columns
            .iter()
            .filter(|(name, stored)| {
                is_orphan(name)
                    && stored.origin == ColumnOrigin::Source((*name).clone())
                    && shape.source.column(name).is_none()
            })
            .map(|(name, stored)| (name.clone(), stored.clone()))
            .collect();
        let (server, name) = ends.source.home(&shape.source.name);
        let logged = match state.follow.as_ref().and_then(|follow| follow.marks.get(&server)) {
            Some(mark) if !vanished.is_empty() => ends.capture(&server)?.renames(&name, &mark.from).await?,
            _ => Vec::new(),
        };
        let mut changes = Vec::new();
        for (old, stored) in vanished {
            let by_id = shape
                .source
                .columns
                .iter()
                .find(|column| stored.source_id.is_some() && shape.source.id.zip(column.id) == stored.source_id);
            let by_log =
                logged.iter().fold(&old, |name, (from, to)| if from.eq_ignore_ascii_case(name) { to } else { name });
            let flow = shape.flow_of(by_id.map_or(by_log, |column| &column.name));
            let Some(new) = flow
                .map(|flow| flow.name.clone())
                .filter(|new| ends.target.design().rules().find_column(existing, new).is_none())
            else {
                continue;
            };
            let parts = existing.indexes.iter_mut().flat_map(|index| &mut index.parts).map(|part| &mut part.column);
            let names = existing
                .columns
                .iter_mut()
                .map(|column| &mut column.name)
                .chain(&mut existing.primary_key)
                .chain(parts);
            names.filter(|name| **name == old).for_each(|name| name.clone_from(&new));
            state.columns.insert(new.clone(), stored);
            changes.push(Change::RenameColumn { old, new });
        }
        Ok(changes)
    }
}

impl Plan {
    /// What a run creates on the source, as statements.
    pub fn footprint(&self) -> Vec<String> {
        let captures = self.ends.source.captures().into_iter();
        let statements = |name: &String, server, capture: &dyn Capture| {
            capture.footprint(&name_on(server, name), &tables_on(&self.routes, server))
        };
        captures
            .flat_map(|(server, capture)| self.log.iter().flat_map(move |name| statements(name, server, capture)))
            .collect()
    }
}
