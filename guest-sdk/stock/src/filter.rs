//! Keeps the rows that pass every comparison. As in SQL, NULL passes only `is null`.

use std::cmp::Ordering;

use rowferry_guest::decimal::Digits;
use rowferry_guest::{Cell, Column, Dynamic, Layout, Result, Row, Table, Type, text};

use crate::comparisons::{self, Test};

pub struct Filter(Vec<Check>);

struct Check {
    operand: Operand,
    test: Test,
}

/// A column, with the constants in the form that it is compared in.
enum Operand {
    /// Compared as stored: numbers and times by value, text by code point.
    Stored(Column<Dynamic>, Vec<Constant>),
    /// A number against a constant that its type lacks, such as an integer against 1.5.
    Digits(Column<str>),
}

enum Constant {
    Number(Cell<'static>),
    Bytes(Vec<u8>),
}

fn constant(ty: Type, spelled: &str) -> Option<Constant> {
    Some(match text::parse(ty, spelled, &mut Vec::new())? {
        Cell::Int(value) => Constant::Number(Cell::Int(value)),
        Cell::Float(value) => Constant::Number(Cell::Float(value)),
        Cell::Decimal(value) => Constant::Number(Cell::Decimal(value)),
        Cell::Text(text) => Constant::Bytes(text.into()),
        Cell::Bytes(bytes) => Constant::Bytes(bytes.into()),
        Cell::Null => return None,
    })
}

impl Filter {
    pub fn declare(table: &mut Table, filter: &str) -> Result<Self> {
        table.filter();
        let mut checks = Vec::new();
        for comparisons::Comparison { column, test } in comparisons::parse(filter)? {
            let ty = table.field(&column)?.ty;
            let spelled = if let Test::Order { constants, .. } = &test { &constants[..] } else { &[] };
            let stored: Option<Vec<_>> = spelled.iter().map(|spelled| constant(ty, spelled)).collect();
            let operand = match stored.filter(|_| !ty.is_number() || ty.layout() != Layout::Text) {
                Some(constants) => Operand::Stored(table.read(&column)?, constants),
                None if ty.is_number() && spelled.iter().all(|spelled| Digits::parse(spelled).is_some()) => {
                    Operand::Digits(table.read(&column)?)
                }
                None => {
                    return Err(format!(
                        "column `{column}` is {ty}, and cannot be compared with `{}`",
                        spelled.join(", ")
                    )
                    .into());
                }
            };
            checks.push(Check { operand, test });
        }
        Ok(Self(checks))
    }

    pub fn row(&self, row: &mut Row<'_>) {
        if !self.0.iter().all(|check| check.passes(row)) {
            row.skip();
        }
    }
}

impl Check {
    fn passes(&self, row: &Row<'_>) -> bool {
        let value = match self.operand {
            Operand::Stored(column, _) => row.get(column),
            Operand::Digits(column) => row.get(column).map(Cell::Text),
        };
        let (value, orders, constants, all) = match (&self.test, value) {
            (Test::IsNull(wanted), _) => return value.is_none() == *wanted,
            (_, None) => return false,
            (Test::Order { orders, constants, all }, Some(value)) => (value, orders, constants, *all),
        };
        let mut verdicts = (0..constants.len()).map(|place| {
            let order = match (&self.operand, value) {
                (Operand::Stored(_, stored), _) => compare(value, &stored[place]),
                (_, Cell::Text(number)) => compare_digits(number, &constants[place]),
                _ => None,
            };
            order.is_some_and(|order| orders.contains(&order))
        });
        if all { verdicts.all(|passed| passed) } else { verdicts.any(|passed| passed) }
    }
}

/// As in PostgreSQL, NaN is above every number.
fn compare(value: Cell<'_>, constant: &Constant) -> Option<Ordering> {
    Some(match (value, constant) {
        (Cell::Int(a), Constant::Number(Cell::Int(b))) => a.cmp(b),
        (Cell::Decimal(a), Constant::Number(Cell::Decimal(b))) => a.cmp(b),
        (Cell::Float(a), Constant::Number(Cell::Float(b))) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
        (Cell::Text(a), Constant::Bytes(b)) => a.as_bytes().cmp(b),
        (Cell::Bytes(a), Constant::Bytes(b)) => a.cmp(b),
        _ => return None,
    })
}

fn compare_digits(number: &str, constant: &str) -> Option<Ordering> {
    match Digits::parse(number) {
        Some(digits) => Some(digits.compare(Digits::parse(constant)?)),
        None => Some(if number == "-Infinity" { Ordering::Less } else { Ordering::Greater }),
    }
}
