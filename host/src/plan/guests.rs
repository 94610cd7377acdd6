//! The guests that a pipeline names, each compiled once.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::{KeyPath, Pipeline, Transform};
use crate::error::{Error, Result};
use crate::guest::{self, Guest};

/// By path. The stock guest has none.
pub struct Guests(HashMap<Option<String>, Arc<Guest>>);

fn path(transform: &Transform) -> Option<String> {
    matches!(transform, Transform::Wasm(_)).then(|| transform.name().to_owned())
}

impl Guests {
    pub fn load(pipeline: &Pipeline) -> Result<Self> {
        let entries = pipeline.tables.iter().enumerate().map(|(place, keys)| (KeyPath::entry(place), keys));
        let transforms = entries.chain([(KeyPath::top("defaults"), &pipeline.defaults)]).flat_map(|(entry, keys)| {
            keys.transforms
                .iter()
                .enumerate()
                .map(move |(place, transform)| (entry.key("transforms").item(place), transform.clone()))
        });
        let mapper =
            pipeline.type_mapper.iter().map(|mapper| (KeyPath::top("type_mapper"), Transform::Wasm(mapper.clone())));
        let mut guests = HashMap::new();
        for (place, transform) in transforms.chain(mapper) {
            if let std::collections::hash_map::Entry::Vacant(vacant) = guests.entry(path(&transform)) {
                let guest = match vacant.key() {
                    Some(path) => Guest::load(&pipeline.folder.join(path)),
                    None => Guest::compile(guest::STOCK),
                };
                vacant.insert(guest.map_err(pipeline.origin.locator(place))?);
            }
        }
        Ok(Self(guests))
    }

    pub fn get(&self, transform: &Transform) -> Result<Arc<Guest>> {
        self.0
            .get(&path(transform))
            .cloned()
            .ok_or_else(|| Error::failed(format!("guest {} was not loaded", transform.name())))
    }
}
