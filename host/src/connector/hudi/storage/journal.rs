//! A database's journal: a map that any number of processes change in turn, by numbered files that each can be
//! created only once. One entry commits the instants of several tables with their progress.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OWN_FILES, Store};
use crate::error::{Error, Result};

const FORMAT: u32 = 1;
/// After this many entries, one holds the whole map, and those before it go.
const WHOLE_EVERY: u64 = 32;
const MAX_TRIES: usize = 1000;

type Key = Vec<String>;

#[derive(Default)]
pub struct Items(BTreeMap<Key, Value>);

/// `None` removes an item.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes(Vec<(Key, Option<Value>)>);

#[derive(Serialize, Deserialize)]
struct Entry {
    format: u32,
    /// Tells it from any other entry of the same number.
    id: String,
    whole: bool,
    changes: Changes,
}

#[derive(Default)]
struct State {
    number: u64,
    id: String,
    whole_at: u64,
    items: Items,
}

pub struct Journal {
    store: Arc<dyn Store>,
    state: Mutex<State>,
}

fn owned(key: &[&str]) -> Key {
    key.iter().map(ToString::to_string).collect()
}

fn damaged(error: serde_json::Error) -> Error {
    Error::failed(format!("the database's journal is damaged: {error}"))
}

fn path(number: u64) -> String {
    format!("{OWN_FILES}{number:016}.json")
}

fn number_of(name: &str) -> Option<u64> {
    name.strip_circumfix(OWN_FILES, ".json")?.parse().ok()
}

impl Items {
    pub fn get<T: DeserializeOwned>(&self, key: &[&str]) -> Result<Option<T>> {
        self.0.get(&owned(key)).map(|value| T::deserialize(value).map_err(damaged)).transpose()
    }

    /// The items whose key starts so, by the rest of their key.
    pub fn under<T: DeserializeOwned>(&self, start: &[&str]) -> Result<Vec<(Key, T)>> {
        let start = owned(start);
        let found = self.0.range(start.clone()..).take_while(|(key, _)| key.starts_with(&start));
        found.map(|(key, value)| Ok((key[start.len()..].to_vec(), T::deserialize(value).map_err(damaged)?))).collect()
    }

    fn apply(&mut self, changes: &Changes) {
        for (key, value) in &changes.0 {
            match value {
                Some(value) => self.0.insert(key.clone(), value.clone()),
                None => self.0.remove(key),
            };
        }
    }
}

impl Changes {
    pub fn set(&mut self, key: &[&str], value: impl Serialize) {
        self.0.push((owned(key), Some(serde_json::json!(value))));
    }

    /// Removes every item whose key starts so.
    pub fn remove(&mut self, items: &Items, start: &[&str]) {
        let start = owned(start);
        let keys = items.0.range(start.clone()..).map(|(key, _)| key).take_while(|key| key.starts_with(&start));
        self.0.extend(keys.map(|key| (key.clone(), None)));
    }
}

impl State {
    fn take_in(&mut self, number: u64, entry: Entry) {
        if entry.whole {
            (self.items, self.whole_at) = (Items::default(), number);
        }
        self.items.apply(&entry.changes);
        (self.number, self.id) = (number, entry.id);
    }
}

impl Journal {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, state: Mutex::default() }
    }

    fn entry(&self, number: u64) -> Result<Option<Entry>> {
        let Some(bytes) = self.store.read(&path(number))? else { return Ok(None) };
        match serde_json::from_slice::<Entry>(&bytes).map_err(damaged)? {
            entry if entry.format == FORMAT => Ok(Some(entry)),
            Entry { format, .. } => Err(Error::failed(format!(
                "the database's journal has format {format}, and this rowferry reads format {FORMAT}"
            ))
            .advise("upgrade rowferry")),
        }
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let mut numbers: Vec<_> = self.store.list("")?.files.iter().filter_map(|(name, _)| number_of(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Entries go oldest first, so while the one last seen is there, no later one has gone.
    fn stands(&self, state: &State) -> Result<bool> {
        Ok(state.number > 0 && self.entry(state.number)?.is_some_and(|entry| entry.id == state.id))
    }

    /// The entries back to the last whole one, newest first, unless one of them has gone.
    fn tail(&self, last: u64) -> Result<Option<Vec<(u64, Entry)>>> {
        let mut tail: Vec<(u64, Entry)> = Vec::new();
        for number in (1..=last).rev() {
            let Some(entry) = self.entry(number)? else { return Ok(None) };
            if tail.push_mut((number, entry)).1.whole {
                break;
            }
        }
        Ok(Some(tail))
    }

    fn refresh(&self, state: &mut State) -> Result<()> {
        if self.stands(state)? {
            while let Some(entry) = self.entry(state.number + 1)? {
                state.take_in(state.number + 1, entry);
            }
            return Ok(());
        }
        let mut failed_at = None;
        loop {
            let last = self.numbers()?.last().copied().unwrap_or(0);
            match self.tail(last)? {
                Some(tail) => {
                    *state = State::default();
                    tail.into_iter().rev().for_each(|(number, entry)| state.take_in(number, entry));
                    return Ok(());
                }
                None if failed_at.replace(last) == Some(last) => {
                    return Err(Error::failed(format!("the database's journal lacks a file before {}", path(last))));
                }
                None => {}
            }
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Items) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        self.refresh(&mut state)?;
        look(&state.items)
    }

    /// Makes the changes that `decide` asks for, as if no other process ran, and returns the journal's number. With
    /// `forgets`, no file keeps an earlier value. After a transient error, they may or may not have been made.
    pub fn change(&self, forgets: bool, decide: impl Fn(&Items, &mut Changes) -> Result<()>) -> Result<u64> {
        let mut state = self.state.lock();
        for _ in 0..MAX_TRIES {
            self.refresh(&mut state)?;
            let (mut changes, number) = (Changes::default(), state.number + 1);
            decide(&state.items, &mut changes)?;
            if changes.0.is_empty() {
                return Ok(state.number);
            }
            let whole = forgets || number == 1 || number >= state.whole_at + WHOLE_EVERY;
            if whole {
                let mut items = Items(state.items.0.clone());
                items.apply(&changes);
                changes = Changes(items.0.into_iter().map(|(key, value)| (key, Some(value))).collect());
            }
            let entry = Entry { format: FORMAT, id: uuid::Uuid::new_v4().to_string(), whole, changes };
            if !self.store.put_new(&path(number), &serde_json::to_vec(&entry).map_err(damaged)?)? {
                continue;
            }
            // A process that was held up may have taken a number that others had used and given up.
            let is_next = match number {
                1 => self
                    .tail(self.numbers()?.pop().unwrap_or(0))?
                    .and_then(|mut tail| tail.pop())
                    .is_some_and(|(_, first)| first.id == entry.id),
                _ => self.stands(&state)?,
            };
            if !is_next {
                *state = State::default();
                return Err(Error::transient("another process has changed the database's journal meanwhile"));
            }
            state.take_in(number, entry);
            if whole {
                self.store
                    .delete(&self.numbers()?.into_iter().filter(|&old| old < number).map(path).collect::<Vec<_>>())?;
            }
            return Ok(number);
        }
        Err(Error::transient("other processes keep changing the database's journal"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::local::Local;
    use super::*;

    fn add(journal: &Journal, key: &str, forgets: bool) -> Result<u64> {
        journal.change(forgets, |items, changes| {
            items.get::<u64>(&[key]).map(|count| changes.set(&[key], count.unwrap_or(0) + 1))
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(12))]

        #[test]
        fn every_process_sees_every_change_however_far_behind(steps in vec((0..3usize, 0..4u8, 0..20u8), 0..90)) {
            let folder = tempfile::tempdir().unwrap();
            let store = Arc::new(Local::new(folder.path()).unwrap());
            let (journals, mut counts) = ([(); 3].map(|()| Journal::new(store.clone())), BTreeMap::new());
            for (process, key, dice) in steps {
                let key = key.to_string();
                if dice == 0 {
                    journals[process].change(false, |items, changes| { changes.remove(items, &[&key]); Ok(()) }).unwrap();
                    counts.remove(&vec![key]);
                } else {
                    add(&journals[process], &key, dice == 1).unwrap();
                    *counts.entry(vec![key]).or_insert(0u64) += 1;
                }
                let seen = Journal::new(store.clone()).read(|items| items.under(&[])).unwrap();
                prop_assert_eq!(&seen.into_iter().collect::<BTreeMap<_, u64>>(), &counts);
                prop_assert!(store.list("").unwrap().files.len() <= WHOLE_EVERY as usize);
            }
        }
    }

    #[test]
    fn a_process_that_is_held_up_cannot_take_a_number_that_was_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let [slow, fast] = [(); 2].map(|()| Journal::new(Arc::new(Local::new(folder.path()).unwrap())));
        for total in [2, 4] {
            let outcome = slow.change(false, |_, changes| {
                changes.set(&["n"], 100);
                add(&fast, "n", false).and(add(&fast, "n", true)).map(drop)
            });
            assert!(outcome.is_err());
            assert_eq!(slow.read(|items| items.get(&["n"])).unwrap(), Some(total));
            assert_eq!(fast.read(|items| items.get(&["n"])).unwrap(), Some(total));
        }
    }
}
