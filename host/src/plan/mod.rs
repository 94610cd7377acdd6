//! From a pipeline and two catalogs to everything that a run will do. Planning changes nothing.

mod columns;
mod constraints;
mod evolve;
mod exposure;
mod history;
mod identity;
mod log;
mod metadata;
mod outline;
mod ownership;
mod reload;
mod route;
mod routing;
mod select;
mod settings;
mod shape;
mod shard;
mod tracking;
mod version;

use std::collections::HashMap;
use std::sync::Arc;

pub use columns::{Chooser, Output};
use futures_util::future::try_join_all;
pub use log::tables_on;
pub use metadata::{CHANGED_AT, DELETED, OP};
pub use outline::Outline;
pub use reload::Comparison;
pub use route::Route;
pub use shard::{Feed, KeyView, Shard, Slot, Stage, describe_key, spell_key};
pub use tracking::Tracking;
pub use version::Version;

use crate::config::{Limits, Mode, Pipeline};
use crate::connector::{self, Source, Step, Target};
use crate::error::{Error, Kind, Result};
use crate::progress::{Ledger, PipelineState};
use crate::schema::{Table, TableName};

/// Fewer are not worth another connection.
const ROUTES_PER_PROBE: usize = 32;

/// A pipeline's open databases.
#[derive(Clone)]
pub struct Ends {
    pub source: Arc<dyn Source>,
    pub target: Arc<dyn Target>,
}

impl Ends {
    pub async fn open(pipeline: &Pipeline) -> Result<Self> {
        let connections = pipeline.limits.workers.get() + 1;
        let (source, target) = tokio::try_join!(
            connector::open_sources(&pipeline.sources, connections),
            connector::open_target(&pipeline.target, connections)
        )?;
        Ok(Self { source, target })
    }

    pub fn are_one(&self) -> bool {
        self.source.server().is_same_as(self.target.server())
    }
}

/// What to plan.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Source or target names. Without any, every table.
    pub tables: Vec<String>,
    /// Plans as if all that waits had been accepted, and still lists it.
    pub accepting: bool,
    /// Whether nothing will be written, which is allowed after a cut-over.
    pub reads_only: bool,
    /// Plans the foreign keys that are left out while changes are followed.
    pub cutting_over: bool,
}

/// Something that waits for `accept`.
#[derive(Debug)]
pub struct Wait {
    pub what: String,
    /// What accepting it stores, besides the pipeline's state.
    pub steps: Vec<Step>,
}

/// A table that this run leaves alone, while the others go on.
#[derive(Debug)]
pub struct Stopped {
    pub label: String,
    pub error: Error,
}

pub struct Plan {
    pub ends: Ends,
    pub limits: Limits,
    pub ledger: Ledger,
    /// The pipeline's state from this run on.
    pub state: PipelineState,
    /// Under `cdc`, the pipeline's name on the source.
    pub log: Option<String>,
    pub routes: Vec<Route>,
    /// Routes that have failed, and sit this round out.
    pub resting: Vec<Route>,
    pub stopped: Vec<Stopped>,
    pub waiting: Vec<Wait>,
}

/// What every step of planning shares.
struct Planner<'a> {
    pipeline: &'a Pipeline,
    ends: &'a Ends,
    ledger: &'a Ledger,
    /// As [`PipelineState::source`].
    source_id: String,
    version: &'a Version,
    guard: exposure::Guard<'a>,
    mentions: shape::Mentions,
    accepting: bool,
    waiting: Vec<Wait>,
}

/// Why a table has no route.
enum Halt {
    /// Nothing may run.
    Pipeline(Error),
    Table(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Pipeline(error)
    }
}

impl Planner<'_> {
    fn accept_advice(&self) -> String {
        format!("if that is meant, run `rowferry accept {}`", self.pipeline.origin.path().display())
    }

    /// Notes something that stops a table until it is accepted.
    fn wait(&mut self, what: String, steps: Vec<Step>) -> Result<(), Halt> {
        let error = Error::failed(&what).advise(self.accept_advice());
        self.waiting.push(Wait { what, steps });
        if self.accepting { Ok(()) } else { Err(Halt::Table(error)) }
    }

    /// The state to start from, if the source is the one that filled the target.
    async fn recognise_source(&mut self) -> Result<PipelineState> {
        let server = self.ends.source.server();
        let source = match server.own_schemas.as_str() {
            "*" => server.identity.clone(),
            schema => format!("{}/{schema}", server.identity),
        };
        let fresh = PipelineState { source, source_url: self.pipeline.source_urls(), ..PipelineState::default() };
        let Some(stored) = &self.ledger.state else { return Ok(fresh) };
        let same_schema = stored.source.rsplit_once('/').map(|(_, schema)| schema)
            == fresh.source.rsplit_once('/').map(|(_, schema)| schema);
        if stored.source == fresh.source || same_schema && self.ends.continues(self.ledger).await? {
            return Ok(stored.clone());
        }
        let what = format!(
            "pipeline {} filled this target from another source ({}, {}), and now reads {} ({})",
            self.pipeline.name, stored.source_url, stored.source, fresh.source_url, fresh.source
        );
        let advice = format!("{}; otherwise give this pipeline another `name`", self.accept_advice());
        match self.wait(what, Vec::new()) {
            Ok(()) => Ok(PipelineState { exposure: stored.exposure.clone(), guarded: stored.guarded, ..fresh }),
            Err(Halt::Table(error) | Halt::Pipeline(error)) => Err(Error::usage(error.message()).advise(advice)),
        }
    }
}

fn by_name(tables: Vec<Table>, fold: impl Fn(&TableName) -> TableName) -> HashMap<TableName, Table> {
    tables.into_iter().map(|table| (fold(&table.name), table)).collect()
}

impl Plan {
    /// Connects, and plans.
    pub async fn open(version: &Version, scope: &Scope) -> Result<Self> {
        Self::build(version, &Ends::open(&version.pipeline).await?, scope).await
    }

    pub async fn build(version: &Version, ends: &Ends, scope: &Scope) -> Result<Self> {
        let pipeline = &version.pipeline;
        if pipeline.mode == Mode::Cdc && ends.source.captures().is_empty() {
            ends.capture("").map_err(pipeline.origin.locator(crate::config::KeyPath::top("mode")))?;
        }
        let ledger = Ledger::read(&*ends.target, &pipeline.name).await?;
        if let Some(time) = ledger.state.as_ref().and_then(|state| state.released).filter(|_| !scope.reads_only) {
            let error = Error::new(
                Kind::Superseded,
                format!("pipeline {} was cut over at {time:.0}, and never writes this target again", pipeline.name),
            );
            return Err(error.advise("to start another migration, give the pipeline another `name`"));
        }
        let guard = exposure::Guard::new(pipeline, ledger.state.as_ref());
        let mut planner = Planner {
            pipeline,
            ends,
            ledger: &ledger,
            source_id: String::new(),
            version,
            guard,
            mentions: shape::Mentions::default(),
            accepting: scope.accepting,
            waiting: Vec::new(),
        };
        let mut state = planner.recognise_source().await?;
        planner.source_id.clone_from(&state.source);

        let selected = select::select(pipeline, ends, &ledger).await?;
        planner.guard.note_selected(&selected);
        let groups = select::narrow(selected, &scope.tables, ends)?;
        let groups = planner.hold_new_tables(groups);
        let source_names: Vec<_> =
            groups.iter().flat_map(|group| &group.shards).map(|shard| shard.source.clone()).collect();
        let target_names: Vec<_> = groups.iter().map(|group| group.target.clone()).collect();
        let (sources, targets) =
            tokio::try_join!(ends.source.describe(&source_names), ends.target.describe(&target_names))?;
        let rules = ends.target.design().rules();
        let (mut sources, mut targets) =
            (by_name(sources, TableName::clone), by_name(targets, |name| rules.fold_table(name)));
        for table in sources.values_mut() {
            ends.source.examine(table).await.map_err(|error| error.about(&table.name.name))?;
        }

        let (mut routes, mut stopped) = (Vec::new(), Vec::new());
        for group in groups {
            let (label, existing) = (
                group.target.short(&ends.target.server().default_schema),
                targets.remove(&rules.fold_table(&group.target)),
            );
            match tokio::task::block_in_place(|| planner.route(&label, group, &mut sources, existing)) {
                Ok(route) => routes.push(route),
                Err(Halt::Table(error)) => stopped.push(Stopped { label, error }),
                Err(Halt::Pipeline(error)) => return Err(error),
            }
        }
        if scope.tables.is_empty() && stopped.is_empty() && planner.waiting.is_empty() {
            planner.mentions.check(pipeline)?;
        }
        constraints::connect(&mut routes, ends, &ledger, scope.cutting_over);
        let log = (pipeline.mode == Mode::Cdc).then(|| ends.log_name(&ledger));
        if let Some(name) = &log {
            log::find_gaps(&mut routes, ends, name).await?;
        }
        let mut planned = Vec::new();
        for mut route in routes {
            let renames = route.follow_renames(ends).await?;
            match route
                .plan_changes(renames, ends.target.design(), ends.source.server().engine)
                .and_then(|()| route.choose_path())
            {
                Ok(()) => planned.push_mut(route).plan_comparison(ends),
                // What has worked before is no reason to stop other tables.
                Err(error) if route.claim.state.loaded => stopped.push(Stopped { label: route.label, error }),
                Err(error) => return Err(error.about(&route.label)),
            }
        }
        let each = planned.len().div_ceil(pipeline.limits.workers.get()).max(ROUTES_PER_PROBE);
        try_join_all(planned.chunks(each).map(|routes| route::probe(routes, ends))).await?;
        planner.guard.store(&mut state, scope.accepting);
        let waiting = planner.waiting;
        Ok(Self {
            ends: ends.clone(),
            limits: pipeline.limits.clone(),
            ledger,
            state,
            log,
            routes: planned,
            resting: Vec::new(),
            stopped,
            waiting,
        })
    }

    /// Missing privileges and settings, each with its fix.
    pub async fn advice(&self) -> Result<Vec<String>> {
        let names = |exists: bool| {
            self.routes
                .iter()
                .filter(move |route| route.existing.is_some() == exists)
                .map(|route| route.table.name.clone())
        };
        let (new, existing): (Vec<_>, Vec<_>) = (names(false).collect(), names(true).collect());
        Ok([self.ends.source.source_advice(), self.ends.target.target_advice(&new, &existing).await?].concat())
    }

    /// The schemas that must be created first.
    pub async fn missing_schemas(&self) -> Result<Vec<String>> {
        let home = &self.ends.target.server().default_schema;
        let new =
            self.routes.iter().filter(|route| route.existing.is_none()).map(|route| route.table.name.schema.clone());
        let mut wanted: std::collections::BTreeSet<_> = new.filter(|schema| schema != home).collect();
        if !wanted.is_empty() {
            let present = self.ends.target.schemas().await?;
            wanted.retain(|schema| !present.contains(schema));
        }
        Ok(wanted.into_iter().collect())
    }
}
