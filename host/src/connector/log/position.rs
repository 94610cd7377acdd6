//! Places in a log.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A point between two transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Lsn(u64),
    /// `existed_at` is a time, in the server's seconds, at which the file existed. A file of this name
    /// that was begun later belongs to a log that has been reset.
    Binlog {
        file: String,
        offset: u64,
        existed_at: u32,
    },
    Gtids(Gtids),
}

/// For each server's UUID, the inclusive ranges of its transactions, ascending and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gtids(pub BTreeMap<String, Vec<(u64, u64)>>);

/// Where a table's changes are to be read from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The target has every transaction before this.
    pub from: Position,
    /// It has none after this.
    pub until: Position,
    /// Whether it is known which it has in between. If not, they are applied again, which by key is harmless.
    pub exact: bool,
    /// The PostgreSQL snapshot that says which, as `xmin:xmax:running`.
    pub seen: Option<String>,
}

/// By server. A lone source's name is empty.
pub type Marks = BTreeMap<String, Mark>;

impl Mark {
    pub fn at(position: Position) -> Self {
        Self { from: position.clone(), until: position, exact: true, seen: None }
    }

    /// Notes that the target has everything before a position too.
    pub fn advance(&mut self, position: &Position) {
        self.from = self.from.latest(position);
        if self.from.covers(&self.until) {
            *self = Self::at(self.from.clone());
        }
    }
}

impl Position {
    /// Whether every transaction before `other` is before this too. Never so between two kinds.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lsn(this), Self::Lsn(other)) => this >= other,
            (Self::Binlog { file, offset, .. }, Self::Binlog { file: other_file, offset: other_offset, .. }) => {
                // The number in a file's name gets a seventh digit in time.
                (file.len(), file, offset) >= (other_file.len(), other_file, other_offset)
            }
            (Self::Gtids(this), Self::Gtids(other)) => this.common(other) == *other,
            _ => false,
        }
    }

    pub fn latest(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Gtids(this), Self::Gtids(other)) => {
                let mut all = this.clone();
                other.0.iter().for_each(|(uuid, ranges)| ranges.iter().for_each(|&range| all.add(uuid, range)));
                Self::Gtids(all)
            }
            _ => if other.covers(self) { other } else { self }.clone(),
        }
    }

    pub fn earliest(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Gtids(this), Self::Gtids(other)) => Self::Gtids(this.common(other)),
            _ => if self.covers(other) { other } else { self }.clone(),
        }
    }
}

impl Gtids {
    /// `None` for a set with tags, which the replication protocol's request cannot carry.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for server in text.split(',').map(str::trim).filter(|server| !server.is_empty()) {
            let (uuid, ranges) = server.split_once(':')?;
            for range in ranges.split(':') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                set.add(uuid, (first.parse().ok()?, last.parse().ok()?));
            }
        }
        Some(set)
    }

    pub fn contains(&self, uuid: &str, number: u64) -> bool {
        self.0.get(uuid).is_some_and(|ranges| ranges.iter().any(|&(first, last)| (first..=last).contains(&number)))
    }

    pub fn add(&mut self, uuid: &str, (mut first, mut last): (u64, u64)) {
        let ranges = self.0.entry(uuid.to_owned()).or_default();
        ranges.retain(|range| {
            let apart = range.1.saturating_add(1) < first || last.saturating_add(1) < range.0;
            if !apart {
                (first, last) = (first.min(range.0), last.max(range.1));
            }
            apart
        });
        ranges.insert(ranges.partition_point(|range| range.0 < first), (first, last));
    }

    fn common(&self, other: &Self) -> Self {
        let mut common = Self::default();
        for (uuid, ranges) in &self.0 {
            let overlaps = other
                .0
                .get(uuid)
                .into_iter()
                .flatten()
                .flat_map(|b| ranges.iter().map(|a| (a.0.max(b.0), a.1.min(b.1))));
            overlaps.filter(|(first, last)| first <= last).for_each(|range| common.add(uuid, range));
        }
        common
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lsn(lsn) => write!(f, "{:X}/{:X}", lsn >> 32, *lsn as u32),
            Self::Binlog { file, offset, .. } => write!(f, "{file}:{offset}"),
            Self::Gtids(set) => {
                let ranges = |ranges: &[(u64, u64)]| {
                    ranges.iter().map(|(first, last)| format!(":{first}-{last}")).collect::<String>()
                };
                f.write_str(
                    &set.0.iter().map(|(uuid, own)| format!("{uuid}{}", ranges(own))).collect::<Vec<_>>().join(","),
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn both_ways(numbers: &[(bool, u64)]) -> (Position, BTreeSet<(bool, u64)>) {
        let mut set = Gtids::default();
        numbers.iter().for_each(|&(server, number)| set.add(&server.to_string(), (number, number)));
        (Position::Gtids(set), numbers.iter().copied().collect())
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn gtid_sets_behave_as_sets(a in vec((any::<bool>(), 1..12u64), 0..16), b in vec((any::<bool>(), 1..12u64), 0..6)) {
            let ((left, a), (right, b)) = (both_ways(&a), both_ways(&b));
            prop_assert_eq!(left.covers(&right), a.is_superset(&b));
            prop_assert_eq!(left.latest(&right), both_ways(&a.union(&b).copied().collect::<Vec<_>>()).0);
            prop_assert_eq!(left.earliest(&right), both_ways(&a.intersection(&b).copied().collect::<Vec<_>>()).0);
            prop_assert_eq!(Gtids::parse(&left.to_string()).map(Position::Gtids), Some(left));
        }
    }

    #[test]
    fn a_longer_file_number_is_later() {
        let at = |file: &str| Position::Binlog { file: file.into(), offset: 4, existed_at: 0 };
        assert!(at("binlog.1000000").covers(&at("binlog.999999")));
    }
}
