//! Columns to and from the ABI's buffers. Nothing that a guest returns is trusted.

use arrow_array::{BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use rowferry_value::text;

use super::abi::{Buffers, OutputColumn};
use crate::batch::{Values, ValuesBuilder};
use crate::schema::{Cell, Layout, Type};

/// A column in its text form.
pub fn spelled(values: &Values, ty: Type) -> Values {
    if ty.layout() == Layout::Text {
        return values.clone();
    }
    let mut builder = ValuesBuilder::new(Layout::Text);
    for cell in values.cells() {
        match cell {
            Cell::Null => builder.push_null(),
            _ => builder.push_with(|out| text::write(ty, cell, out)),
        }
    }
    builder.finish(&mut |_| {})
}

pub fn lower(values: &Values) -> Buffers<'_> {
    fn sized<'a>(ends: &[i32], data: &'a [u8]) -> (Vec<u32>, &'a [u8]) {
        let (first, last) = (ends[0], ends[ends.len() - 1]);
        (ends.iter().map(|end| (end - first) as u32).collect(), &data[first as usize..last as usize])
    }
    let (offsets, data) = match values {
        Values::Int(array) => (Vec::new(), array.values().inner().as_slice()),
        Values::Float(array) => (Vec::new(), array.values().inner().as_slice()),
        Values::Decimal(array) => (Vec::new(), array.values().inner().as_slice()),
        Values::Text(array) => sized(array.value_offsets(), array.value_data()),
        Values::Bytes(array) => sized(array.value_offsets(), array.value_data()),
    };
    let nulls = values.array().nulls().filter(|nulls| nulls.null_count() > 0);
    Buffers { validity: nulls.map(|nulls| nulls.inner().sliced().to_vec()).unwrap_or_default(), offsets, data }
}

/// Checks a column's buffers. An error completes "the column …".
pub fn lift(column: OutputColumn, layout: Layout, rows: usize) -> Result<Values, &'static str> {
    fn numbers<T, const WIDTH: usize>(
        data: &[u8],
        rows: usize,
        read: fn([u8; WIDTH]) -> T,
    ) -> Result<Vec<T>, &'static str> {
        if data.len() != rows * WIDTH {
            return Err("does not have one number for each row");
        }
        Ok(data.as_chunks().0.iter().copied().map(read).collect())
    }
    let OutputColumn { validity, offsets, data } = column;
    if !validity.is_empty() && validity.len() != rows.div_ceil(8) {
        return Err("does not have one validity bit for each row");
    }
    let nulls =
        (!validity.is_empty()).then(|| NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(validity), 0, rows)));
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    Ok(match layout {
        Layout::Int => Values::Int(Int64Array::new(numbers(&data, rows, i64::from_le_bytes)?.into(), nulls)),
        Layout::Float => Values::Float(Float64Array::new(numbers(&data, rows, f64::from_le_bytes)?.into(), nulls)),
        Layout::Decimal => {
            Values::Decimal(Decimal128Array::new(numbers(&data, rows, i128::from_le_bytes)?.into(), nulls))
        }
        Layout::Text | Layout::Bytes => {
            let in_order = offsets.len() == rows + 1 && offsets.is_sorted();
            if !in_order || offsets[rows] as usize > data.len().min(i32::MAX as usize) {
                return Err("does not have ascending offsets into its data, one for each row and one more");
            }
            let ends = OffsetBuffer::new(offsets.into_iter().map(|end| end as i32).collect());
            let bytes = BinaryArray::new(ends, data.into(), nulls);
            match layout {
                Layout::Text => Values::Text(StringArray::try_from_binary(bytes).map_err(|_| "is not valid UTF-8")?),
                _ => Values::Bytes(bytes),
            }
        }
    })
}

/// Reads a column of text forms as its type. What is not one becomes NULL, and `reject` is told its row.
pub fn parsed(values: Values, ty: Type, reject: &mut dyn FnMut(usize)) -> Values {
    if ty.layout() == Layout::Text && !ty.is_number() {
        return values;
    }
    let (mut builder, mut scratch) = (ValuesBuilder::new(ty.layout()), Vec::new());
    for (row, cell) in values.cells().enumerate() {
        let cell =
            if let Cell::Text(spelled) = cell { text::parse(ty, spelled, &mut scratch) } else { Some(Cell::Null) };
        builder.push(cell.unwrap_or_else(|| {
            reject(row);
            Cell::Null
        }));
    }
    builder.finish(reject)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const LAYOUTS: &[Layout] = &[Layout::Int, Layout::Float, Layout::Decimal, Layout::Text, Layout::Bytes];

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn any_output_is_refused_or_readable(
            validity in vec(any::<u8>(), 0..2), offsets in vec(0..20u32, 0..5), data in vec(any::<u8>(), 0..34),
            layout in prop::sample::select(LAYOUTS), rows in 0..4usize,
        ) {
            if let Ok(values) = lift(OutputColumn { validity, offsets, data }, layout, rows) {
                prop_assert_eq!(values.cells().count(), rows);
            }
        }

        #[test]
        fn a_slice_comes_back(texts in vec(proptest::option::of("\\PC{0,3}"), 0..30), start in 0..30usize) {
            let start = start.min(texts.len());
            let values = Values::Text(StringArray::from(texts.clone())).slice(start, texts.len() - start);
            let Buffers { validity, offsets, data } = lower(&values);
            let back = lift(OutputColumn { validity, offsets, data: data.to_vec() }, Layout::Text, texts.len() - start).unwrap();
            prop_assert!(back.cells().eq(values.cells()));
        }
    }
}
