//! Table maps and row events, cut into each value's bytes. No I/O.
//!
//! The driver's own decoder misreads negative MEDIUMINTs and TIMEs, and makes an object of each value.

use super::input::{Input, bit};
use crate::schema::TableName;

/// How the log stores a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Int(usize),
    Float(usize),
    Year,
    Date,
    /// Each with its digits after the second.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    Decimal {
        precision: usize,
        scale: usize,
    },
    Bits(usize),
    Enum(usize),
    Set(usize),
    /// After a length of this many bytes.
    Bytes(usize),
    Json(usize),
}

pub struct TableMap {
    pub id: u64,
    pub name: TableName,
    /// `None` if a column is stored in a way that is not known here.
    pub columns: Option<Vec<Stored>>,
}

pub fn table_id(event: &[u8]) -> Option<u64> {
    Input(event).number(6)
}

pub fn table_map(event: &[u8]) -> Option<TableMap> {
    let mut input = Input(event);
    let (id, _flags) = (input.number(6)?, input.take(2)?);
    let mut name = || Some(String::from_utf8_lossy(input.sized(1).zip(input.take(1))?.0).into_owned());
    let name = TableName::new(name()?, name()?);
    let count = input.packed()?;
    let (types, length) = (input.take(count)?, input.packed()?);
    let mut details = Input(input.take(length)?);
    Some(TableMap { id, name, columns: types.iter().map(|&code| stored(code, &mut details)).collect() })
}

fn stored(code: u8, details: &mut Input<'_>) -> Option<Stored> {
    let mut detail = || details.number(1).map(|byte| byte as usize);
    let length_width = |most: usize| Stored::Bytes(if most < 256 { 1 } else { 2 });
    Some(match code {
        1 | 2 => Stored::Int(code.into()),
        9 => Stored::Int(3),
        3 => Stored::Int(4),
        8 => Stored::Int(8),
        4 | 5 => Stored::Float(detail()?),
        13 => Stored::Year,
        10 | 14 => Stored::Date,
        17 => Stored::Timestamp(detail().filter(|&digits| digits <= 6)?),
        18 => Stored::DateTime(detail().filter(|&digits| digits <= 6)?),
        19 => Stored::Time(detail().filter(|&digits| digits <= 6)?),
        246 => detail()
            .zip(detail())
            .filter(|(precision, scale)| scale <= precision)
            .map(|(precision, scale)| Stored::Decimal { precision, scale })?,
        16 => Stored::Bits(usize::from(detail()? > 0) + detail()?),
        15 | 253 => length_width(detail()? + 256 * detail()?),
        // BLOB and TEXT, geometry, vector.
        252 | 255 | 242 => Stored::Bytes(detail().filter(|&width| width <= 4)?),
        245 => Stored::Json(detail().filter(|&width| width <= 4)?),
        // The real type comes first. Two of its bits, inverted, are the length's ninth and tenth.
        254 => match (detail()?, detail()?) {
            (247, width @ ..=2) => Stored::Enum(width),
            (248, width @ ..=8) => Stored::Set(width),
            (real, length) => length_width(length + ((real & 0x30 ^ 0x30) << 4)),
        },
        _ => return None,
    })
}

/// The bytes that a run of decimal digits takes: four for each nine.
pub fn digit_bytes(digits: usize) -> usize {
    digits / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][digits % 9]
}

impl Stored {
    #[inline]
    fn cut<'a>(self, input: &mut Input<'a>) -> Option<&'a [u8]> {
        let length = match self {
            Self::Bytes(width) | Self::Json(width) => return input.sized(width),
            Self::Int(length) | Self::Float(length) | Self::Bits(length) | Self::Enum(length) | Self::Set(length) => {
                length
            }
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(digits) => 3 + digits.div_ceil(2),
            Self::Timestamp(digits) => 4 + digits.div_ceil(2),
            Self::DateTime(digits) => 5 + digits.div_ceil(2),
            Self::Decimal { precision, scale } => digit_bytes(precision - scale) + digit_bytes(scale),
        };
        input.take(length)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    /// Left out of a minimal image, or given only as a change to a JSON value.
    Absent,
    Null,
    Value(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

pub const PARTIAL_UPDATE: u8 = 39;

/// What a row event's type does, and whether its header has the second version's extra data.
pub fn action(event_type: u8) -> Option<(Action, bool)> {
    match event_type {
        23..=25 | 30..=32 => {
            Some(([Action::Insert, Action::Update, Action::Delete][usize::from(event_type - 23) % 7], event_type >= 30))
        }
        PARTIAL_UPDATE => Some((Action::Update, true)),
        _ => None,
    }
}

/// The rows of one event.
pub struct Rows<'a> {
    pub action: Action,
    /// With `foreign_key_checks = 0`, nothing cascades.
    pub cascades: bool,
    /// The images of the row that was read last. One that the action lacks is empty.
    pub old: Vec<Field<'a>>,
    pub new: Vec<Field<'a>>,
    input: Input<'a>,
    columns: &'a [Stored],
    present: [&'a [u8]; 2],
    partial: bool,
}

impl<'a> Rows<'a> {
    pub fn new(event_type: u8, event: &'a [u8], columns: &'a [Stored]) -> Option<Self> {
        let ((action, has_extra), mut input) = (action(event_type)?, Input(event));
        let (_table, flags) = (input.take(6)?, input.number(2)?);
        if has_extra {
            let length = input.number(2)? as usize;
            input.take(length.checked_sub(2)?)?;
        }
        (input.packed()? == columns.len()).then_some(())?;
        let first = input.bitmap(columns.len())?;
        let present = [first, if action == Action::Update { input.bitmap(columns.len())? } else { first }];
        Some(Self {
            action,
            cascades: flags & 2 == 0,
            old: Vec::new(),
            new: Vec::new(),
            input,
            columns,
            present,
            partial: event_type == PARTIAL_UPDATE,
        })
    }

    /// Reads the next row, if there is one.
    pub fn advance(&mut self) -> Option<bool> {
        let left = self.input.0.len();
        if left == 0 {
            return Some(false);
        }
        if self.action != Action::Insert {
            image(&mut self.input, self.columns, self.present[0], &[], &mut self.old)?;
        }
        if self.action != Action::Delete {
            let documents = self.columns.iter().filter(|stored| matches!(stored, Stored::Json(_))).count();
            let patched =
                if self.partial && self.input.packed()? & 1 == 1 { self.input.bitmap(documents)? } else { &[] };
            image(&mut self.input, self.columns, self.present[1], patched, &mut self.new)?;
        }
        (self.input.0.len() < left).then_some(true)
    }

    /// A column after the change. What an update's new image leaves out is as it was.
    #[inline]
    pub fn after(&self, place: usize) -> Field<'a> {
        match self.old.get(place) {
            Some(&old) if !bit(self.present[1], place) => old,
            _ => self.new[place],
        }
    }
}

/// `patched` has a bit for each JSON column.
#[inline]
fn image<'a>(
    input: &mut Input<'a>,
    columns: &[Stored],
    present: &[u8],
    patched: &[u8],
    fields: &mut Vec<Field<'a>>,
) -> Option<()> {
    let nulls = input.bitmap((0..columns.len()).filter(|&place| bit(present, place)).count())?;
    let (mut seen, mut documents) = (0, 0);
    fields.clear();
    for (place, stored) in columns.iter().enumerate() {
        let is_json = matches!(stored, Stored::Json(_));
        fields.push(match () {
            () if !bit(present, place) => Field::Absent,
            () if bit(nulls, seen) => Field::Null,
            () if is_json && bit(patched, documents) => stored.cut(input).map(|_| Field::Absent)?,
            () => Field::Value(stored.cut(input)?),
        });
        (seen, documents) = (seen + usize::from(bit(present, place)), documents + usize::from(is_json));
    }
    Some(())
}
