//! Decoded changes, gathered table by table until they are handed on.

use std::collections::BTreeSet;

use super::Position;
use crate::batch::{Batch, BatchBuilder, BatchSize, Values, ValuesBuilder};
use crate::connector::Bound;
use crate::schema::{Column, ForeignKey, Type};

/// What an image of a row stands for. The first four numbers are those of the guest ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Copy,
    Insert,
    Update,
    Delete,
    /// The old image of the update that follows it.
    Before,
}

impl Op {
    pub fn of(number: i64) -> Self {
        [Self::Copy, Self::Insert, Self::Update, Self::Delete, Self::Before][number as usize]
    }

    pub fn name(self) -> &'static str {
        ["copy", "insert", "update", "delete", "delete"][self as usize]
    }
}

/// One table's row images, in the log's order.
#[derive(Debug)]
pub struct Changes {
    pub table: usize,
    /// Its stamps are each image's [`Op`] and commit time.
    pub batch: Batch,
    /// Rows and columns of new images that the log left out, ascending. NULL stands in for them.
    pub absent: Vec<(usize, usize)>,
    /// Whether the target may have some of these changes already.
    pub repeated: bool,
}

/// Rows that a foreign key's action changed, which MySQL does not log.
#[derive(Debug)]
pub struct Orphans {
    /// From the child of the table whose rows were deleted, down to the table to change.
    pub path: Vec<(usize, ForeignKey)>,
    /// The deleted rows' referenced values.
    pub parents: Vec<Bound>,
    pub parent_types: Vec<Type>,
}

#[derive(Debug)]
pub enum Entry {
    Changes(Vec<Changes>),
    Truncate(usize),
    Orphans(Orphans),
    /// The table cannot be followed past here, and why.
    Lost(usize, String),
}

#[derive(Clone, Debug)]
pub struct Boundary {
    pub position: Position,
    /// Of the last transaction, in microseconds. `None` if the server has nothing more to send.
    pub committed_at: Option<i64>,
}

#[derive(Debug)]
pub struct Piece {
    pub entries: Vec<Entry>,
    /// `None` in the middle of a transaction.
    pub end: Option<Boundary>,
}

struct Pending {
    rows: BatchBuilder,
    ops: Vec<i64>,
    times: Vec<i64>,
    absent: Vec<(usize, usize)>,
    repeated: bool,
}

pub struct Buffer {
    tables: Vec<Pending>,
    touched: BTreeSet<usize>,
    lost: BTreeSet<usize>,
    entries: Vec<Entry>,
    bytes: usize,
    end: Option<Boundary>,
}

/// What an entry and a row cost besides their values.
const ENTRY_BYTES: usize = 1024;
const ROW_BYTES: usize = 64;

impl Buffer {
    pub fn new(tables: &[Vec<Column>]) -> Self {
        let size = BatchSize { rows: usize::MAX, bytes: usize::MAX };
        let pending = |columns: &Vec<Column>| Pending {
            rows: BatchBuilder::new(columns, size),
            ops: Vec::new(),
            times: Vec::new(),
            absent: Vec::new(),
            repeated: false,
        };
        Self {
            tables: tables.iter().map(pending).collect(),
            touched: BTreeSet::new(),
            lost: BTreeSet::new(),
            entries: Vec::new(),
            bytes: 0,
            end: None,
        }
    }

    /// Adds an image. `decode` is as for [`BatchBuilder::push_row`], and pushes nothing for the columns
    /// that `is_absent`.
    #[inline]
    pub fn push(
        &mut self,
        table: usize,
        (op, time, repeated): (Op, i64, bool),
        is_absent: impl Fn(usize) -> bool,
        mut decode: impl FnMut(usize, Type, &mut ValuesBuilder) -> Option<()>,
    ) {
        let pending = &mut self.tables[table];
        if pending.ops.is_empty() {
            self.touched.insert(table);
        }
        let (row, before) = (pending.ops.len(), pending.rows.bytes());
        pending.rows.push_row(|place, ty, values| {
            if !is_absent(place) {
                return decode(place, ty, values);
            }
            pending.absent.extend(matches!(op, Op::Insert | Op::Update).then_some((row, place)));
            values.push_null();
            Some(())
        });
        pending.ops.push(op as i64);
        pending.times.push(time);
        pending.repeated |= repeated;
        self.bytes += pending.rows.bytes() - before + ROW_BYTES;
        self.end = None;
    }

    /// Adds an entry that must come after every change so far.
    pub fn push_entry(&mut self, entry: Entry) {
        self.cut();
        self.bytes += ENTRY_BYTES;
        self.entries.push(entry);
    }

    pub fn lose(&mut self, table: usize, reason: &str) {
        if self.lost.insert(table) {
            self.push_entry(Entry::Lost(table, reason.to_owned()));
        }
    }

    pub fn is_lost(&self, table: usize) -> bool {
        self.lost.contains(&table)
    }

    pub fn begin(&mut self) {
        self.end = None;
    }

    pub fn end(&mut self, boundary: Boundary) {
        self.end = Some(boundary);
    }

    /// Where the content ends, if that is between transactions and has not been taken.
    pub fn boundary(&self) -> Option<&Boundary> {
        self.end.as_ref()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts what a log holds back for the next piece.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    fn cut(&mut self) {
        let changes = std::mem::take(&mut self.touched).into_iter().filter_map(|table| {
            let pending = &mut self.tables[table];
            let stamps =
                [&mut pending.ops, &mut pending.times].map(|numbers| Values::Int(std::mem::take(numbers).into()));
            let batch = Batch { stamps: stamps.into(), ..pending.rows.take_all()? };
            Some(Changes {
                table,
                batch,
                absent: std::mem::take(&mut pending.absent),
                repeated: std::mem::take(&mut pending.repeated),
            })
        });
        let changes: Vec<_> = changes.collect();
        self.entries.extend((!changes.is_empty()).then_some(Entry::Changes(changes)));
    }

    pub fn take(&mut self) -> Piece {
        self.cut();
        self.bytes = 0;
        Piece { entries: std::mem::take(&mut self.entries), end: self.end.take() }
    }
}

impl Piece {
    pub fn changes_mut(&mut self) -> impl Iterator<Item = &mut Changes> {
        self.entries
            .iter_mut()
            .flat_map(|entry| if let Entry::Changes(changes) = entry { &mut changes[..] } else { &mut [] })
    }
}
