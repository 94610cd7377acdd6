//! A number for each row that differs if any of its values does.

use twox_hash::XxHash3_64;

use super::Values;
use crate::schema::Cell;

/// The digest so far seeds the next, so that the order of values counts.
#[inline(always)]
pub fn mix(digest: u64, cell: Cell<'_>) -> u64 {
    match cell {
        Cell::Null => XxHash3_64::oneshot_with_seed(!digest, &[]),
        Cell::Int(value) => XxHash3_64::oneshot_with_seed(digest, &value.to_le_bytes()),
        Cell::Float(value) => XxHash3_64::oneshot_with_seed(digest, &value.to_le_bytes()),
        Cell::Decimal(value) => XxHash3_64::oneshot_with_seed(digest, &value.to_le_bytes()),
        Cell::Text(value) => XxHash3_64::oneshot_with_seed(digest, value.as_bytes()),
        Cell::Bytes(value) => XxHash3_64::oneshot_with_seed(digest, value),
    }
}

impl Values {
    /// Takes each value, to its last bit, into the digest of its row.
    pub fn mix_into(&self, digests: &mut [u64]) {
        #[inline(always)]
        fn each<'a, T>(digests: &mut [u64], values: impl IntoIterator<Item = Option<T>>, cell: impl Fn(T) -> Cell<'a>) {
            for (digest, value) in digests.iter_mut().zip(values) {
                *digest = value.map_or_else(|| mix(*digest, Cell::Null), |value| mix(*digest, cell(value)));
            }
        }
        match self {
            Self::Int(values) => each(digests, values, Cell::Int),
            Self::Float(values) => each(digests, values, Cell::Float),
            Self::Decimal(values) => each(digests, values, Cell::Decimal),
            Self::Text(values) => each(digests, values, Cell::Text),
            Self::Bytes(values) => each(digests, values, Cell::Bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn rows_that_differ_in_order_nulls_or_where_a_value_ends_have_other_digests() {
        let cells = [Cell::Null, Cell::Text(""), Cell::Text("a"), Cell::Text("aa"), Cell::Text("\0")];
        let rows = cells.iter().flat_map(|&a| cells.iter().flat_map(move |&b| cells.map(|c| [a, b, c])));
        assert_eq!(rows.map(|row| row.into_iter().fold(7, mix)).collect::<HashSet<_>>().len(), 125);
    }
}
