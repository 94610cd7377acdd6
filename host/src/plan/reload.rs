//! Whether a reload can compare each chunk with the table, and stage only the rows that differ.

use super::Ends;
use super::route::Route;
use super::shape::{Handling, Step};
use crate::batch::holds;
use crate::config::WriteMode;
use crate::connector::Bound;
use crate::digest::digest;
use crate::schema::{Column, Engine, Layout, Type};

#[derive(Debug)]
pub struct Comparison {
    /// The target's columns that the start of a chunk's bounds applies to.
    pub bounded: Vec<Column>,
    /// Whether the rows that the source lacks must be found.
    pub finds_extras: bool,
}

/// Ranges that ascend in the source must ascend in the target, or they would overlap there.
fn sorts_alike(source: &Column, target: &Column, shared_engine: Option<Engine>) -> bool {
    let is_whole = |ty| matches!(ty, Type::Int { .. } | Type::Decimal { scale: 0, .. });
    let has_one_order = match shared_engine {
        Some(Engine::MySql) => source.collation.is_some(),
        // Its collations are the system's, and differ between machines.
        Some(Engine::Postgres) => source.ty == Type::Uuid,
        _ => false,
    };
    is_whole(source.ty) && is_whole(target.ty) && holds(target.ty, source.ty)
        || has_one_order && (&source.native, &source.collation) == (&target.native, &target.collation)
}

impl Route {
    pub fn compares(&self) -> bool {
        self.comparison.is_some()
    }

    /// A table of one chunk is staged sooner than compared.
    pub fn comparison_for(&self, bounds: &[Vec<Bound>]) -> Option<&Comparison> {
        self.comparison.as_ref().filter(|_| bounds.iter().any(|bounds| !bounds.is_empty()))
    }

    /// Once its changes are planned.
    pub(super) fn plan_comparison(&mut self, ends: &Ends) {
        // A copy that began without goes on so, though the table that it has made or changed would now allow one.
        let began_without = self.claim.bounds().is_some()
            && self.claim.state.copy.as_ref().is_some_and(|copy| copy.fingerprint == self.fingerprint);
        self.comparison = self.find_comparison(ends).filter(|_| !began_without);
        // What such a copy has staged is of no use to another kind.
        if let Some(Comparison { bounded, finds_extras }) = &self.comparison {
            self.fingerprint = digest(format!("{} {} {finds_extras}", self.fingerprint, bounded.len()));
        }
    }

    fn find_comparison(&self, ends: &Ends) -> Option<Comparison> {
        let ([shape], design, existing) = (&self.shapes[..], ends.target.design(), self.existing.as_ref()?) else {
            return None;
        };
        let only_merges = self.write.mirrors() || self.write == WriteMode::Upsert && self.tracking.is_none();
        let fans_out = shape.steps.iter().any(Step::fans_out);
        if !(self.staged && design.writing().compares_reloads && only_merges)
            || self.recopies
            || fans_out
            || !self.emptied.is_empty()
        {
            return None;
        }
        // The merge of a parent could delete or change rows that were found equal.
        if self.users_foreign_keys().next().is_some() {
            return None;
        }
        let in_target = |name: &String| {
            let flow =
                shape.flow_of(name).filter(|flow| flow.handling <= Handling::Read && self.key.contains(&flow.name))?;
            design.rules().find_column(existing, &flow.name)
        };
        // Two source rows must never share a key in the target, which only a whole stage would show.
        let key: Vec<_> = shape.source.key().iter().map(in_target).collect::<Option<_>>()?;
        let is_exact = |column: &&Column| {
            let layout = column.ty.layout();
            design.portable(&column.native).is_some()
                && layout != Layout::Float
                && (layout != Layout::Text || self.claim.state.created)
        };
        if key.len() != self.key.len()
            || !key.iter().all(is_exact)
            || !key.iter().map(|column| &column.name).eq(&existing.primary_key)
        {
            return None;
        }
        let engine = Some(ends.source.server().engine).filter(|engine| *engine == ends.target.server().engine);
        let chunk_key = Some(&self.shards[0].scan.chunk_key).filter(|chunk_key| chunk_key.lasting)?;
        let pairs =
            chunk_key.columns.iter().zip(key).take_while(|(source, target)| sorts_alike(source, target, engine));
        let bounded: Vec<_> = pairs.map(|(_, target)| target.clone()).collect();
        let finds_extras = self.removes_extras();
        (!bounded.is_empty()).then_some(Comparison { bounded, finds_extras })
    }
}
