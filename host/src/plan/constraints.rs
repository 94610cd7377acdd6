//! The keys, indexes and foreign keys of the tables that rowferry creates.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Ends;
use super::columns::Chooser;
use super::route::Route;
use super::shape::{Handling, Shape, Step};
use crate::config::WriteMode;
use crate::schema::{ForeignKey, Index, IndexPart, TableKind, TableName, fit_name};

/// Gives a route's table its key and indexes, and lists what it goes without.
pub fn carry(route: &mut Route, ends: &Ends) {
    let design = ends.target.design();
    let shape = &route.shapes[0];
    // Rows that other rows of the table do not rule out at the source may repeat a unique value.
    let fans_out = shape.steps.iter().any(Step::fans_out);
    let keeps_unique = route.is_exact_mirror() && route.shapes.len() == 1 && !fans_out;
    let whole = |columns: &[String]| columns.iter().map(IndexPart::whole).collect();
    let mut sources = shape.source.indexes.clone();
    sources.push(Index { name: "source_key".into(), unique: true, parts: whole(&shape.source.primary_key) });

    if route.write == WriteMode::Append {
        route.table.indexes.extend((!route.key.is_empty()).then(|| Index {
            name: "key".into(),
            unique: false,
            parts: whole(&route.key),
        }));
    } else if !shape.key_is_index || !keeps_unique {
        route.table.primary_key = route.key.clone();
    }
    for mut index in sources.into_iter().filter(|index| !index.parts.is_empty()) {
        let flows: Option<Vec<_>> = index
            .parts
            .iter()
            .map(|part| shape.flow_of(&part.column).filter(|flow| route.table.column(&flow.name).is_some()))
            .collect();
        let Some(flows) = flows else {
            route.left_out.push(format!("index {}, since one of its columns is", index.name));
            continue;
        };
        let transformed = flows.iter().any(|flow| flow.handling == Handling::Transformed);
        for (part, flow) in index.parts.iter_mut().zip(flows) {
            part.column = flow.name.clone();
            part.prefix = part
                .prefix
                .filter(|_| route.table.column(&flow.name).is_some_and(|column| column.native == flow.column.native));
        }
        if index.name == "source_key" && index.columns() == route.key {
            continue;
        }
        if index.unique && (!keeps_unique || transformed && index.columns() != route.key) {
            index.unique = false;
            route.left_out.push(format!("the uniqueness of index {}, which these rows need not have", index.name));
        }
        route.table.indexes.push(index);
    }
    if route.write != WriteMode::Append {
        route
            .table
            .columns
            .iter_mut()
            .filter(|column| route.key.contains(&column.name))
            .for_each(|column| column.nullable = false);
    }

    let chosen: Vec<_> = route
        .outputs
        .iter()
        .filter(|output| output.chooser != Chooser::BuiltIn)
        .map(|output| output.name.clone())
        .collect();
    let mut collations: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for flow in shape
        .flows
        .iter()
        .filter(|flow| route.table.column(&flow.name).is_some_and(|column| column.collation.is_none()))
    {
        let collation = flow.column.collation.as_deref().filter(|name| !name.ends_with("_bin"));
        collation.into_iter().for_each(|name| collations.entry(name).or_default().push(&flow.name));
    }
    route.left_out.extend(
        collations.iter().map(|(name, columns)| format!("how collation {name} compares {}", columns.join(", "))),
    );
    route.left_out.extend(design.fit(&mut route.table, &chosen));
    route.left_out.extend(shape.source.unportable.iter().cloned());
    if !design.rules().has_comments
        && (shape.source.comment.is_some() || shape.flows.iter().any(|flow| flow.column.comment.is_some()))
    {
        route.left_out.push("comments".into());
    }
    for shape in route.shapes.iter().filter(|shape| shape.source.kind == TableKind::NonTransactional) {
        route.notes.push(format!("{} has no transactions, so its copy is not one snapshot", shape.source.name.name));
    }
}

/// Adds the foreign keys between routes, and gives indexes and keys names that no two share.
pub fn connect(routes: &mut [Route], ends: &Ends, ledger: &crate::progress::Ledger, cutting_over: bool) {
    let can_link = |route: &Route| {
        route.claim.state.created
            && (route.tracking.is_none() || cutting_over)
            && route.is_exact_mirror()
            && route.shapes.len() == 1
            && route.shapes[0].keeps_every_row()
    };
    let by_source: HashMap<TableName, usize> =
        routes.iter().enumerate().map(|(place, route)| (route.shapes[0].source.name.clone(), place)).collect();
    let has_foreign_keys = ends.target.design().writing().has_foreign_keys;
    for child in 0..routes.len() {
        for key in routes[child].shapes[0].source.foreign_keys.clone() {
            let parent = by_source
                .get(&key.parent)
                .map(|&place| &routes[place])
                .filter(|parent| can_link(parent) && can_link(&routes[child]));
            match parent.filter(|_| has_foreign_keys).and_then(|parent| link(&key, &routes[child].shapes[0], parent)) {
                Some(key) => routes[child].table.foreign_keys.push(key),
                None if !has_foreign_keys => routes[child].left_out.push(format!("foreign key {}", key.name)),
                None if routes[child].tracking.is_some() && !cutting_over => {
                    routes[child].left_out.push(format!("foreign key {}, until `rowferry cutover`", key.name))
                }
                None => routes[child].left_out.push(format!(
                    "foreign key {}, which needs both tables mirrored whole, with its columns as they are",
                    key.name
                )),
            }
        }
    }

    let mut taken: HashSet<_> =
        routes.iter().map(|route| (route.table.name.schema.clone(), route.table.name.name.to_lowercase())).collect();
    let claims = ledger.tables.values().chain(ledger.others.values().flatten());
    let mut owners = HashMap::new();
    for state in claims.map(|claim| &claim.state) {
        let names = state.indexes.iter().chain(state.foreign_keys.iter().map(|key| &key.name));
        owners.extend(names.map(|name| ((state.table.schema.clone(), name.to_lowercase()), &state.table)));
    }
    let same_engine = ends.source.server().engine == ends.target.server().engine;
    let per_table = ends.target.design().rules().indexes_named_per_table;
    for route in routes.iter_mut() {
        let table = route.table.name.clone();
        let is_twin = same_engine && !ends.are_one() && route.shapes[0].source.name.name == table.name;
        let mut rename = |name: &mut String| {
            let is_distinct = is_twin && !["key", "source_key"].contains(&name.as_str())
                || !ends.are_one() && name.contains(&table.name);
            let wanted = if is_distinct { name.clone() } else { format!("{}_{name}", table.name) };
            let candidates = (1..)
                .map(|number| fit_name(if number == 1 { wanted.clone() } else { format!("{wanted}_{number}") }, 63));
            *name = candidates
                .into_iter()
                .find(|name| {
                    let id = (table.schema.clone(), name.to_lowercase());
                    owners.get(&id).is_none_or(|owner| **owner == table) && taken.insert(id)
                })
                .unwrap_or_default();
        };
        route.table.foreign_keys.iter_mut().for_each(|key| rename(&mut key.name));
        for index in &mut route.table.indexes {
            if per_table { index.name = fit_name(std::mem::take(&mut index.name), 64) } else { rename(&mut index.name) }
        }
    }
}

/// A source's foreign key in the target's names, if the values at both ends still match.
fn link(key: &ForeignKey, child: &Shape, parent: &Route) -> Option<ForeignKey> {
    let renamed = |shape: &Shape, names: &[String]| -> Option<Vec<String>> {
        names
            .iter()
            .map(|name| {
                shape.flow_of(name).filter(|flow| flow.handling < Handling::Transformed).map(|flow| flow.name.clone())
            })
            .collect()
    };
    let (columns, parent_columns) = (renamed(child, &key.columns)?, renamed(&parent.shapes[0], &key.parent_columns)?);
    let is_same = |names: &[String]| {
        names.len() == parent_columns.len() && names.iter().all(|name| parent_columns.contains(name))
    };
    let is_unique = is_same(&parent.table.primary_key)
        || parent.table.indexes.iter().any(|index| index.unique && is_same(&index.columns()));
    is_unique.then(|| ForeignKey { columns, parent: parent.table.name.clone(), parent_columns, ..key.clone() })
}
