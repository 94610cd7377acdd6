//! The driver's values into columns. No I/O.

use mysql_async::Value;
use rowferry_value::calendar::{Civil, DAY, clock};
use rowferry_value::decimal;

use crate::batch::ValuesBuilder;
use crate::schema::{Layout, Type};

/// The catalog's type decides, not the wire's flags, which call `_bin` text binary.
#[inline(always)]
pub fn push_value(ty: Type, value: &Value, values: &mut ValuesBuilder) -> Option<()> {
    match (value, values.layout()) {
        (Value::NULL, _) => values.push_null(),
        (&Value::Int(value), Layout::Int) => values.push_int(value),
        (&Value::Int(value), Layout::Decimal) if ty.scale() == 0 => values.push_decimal(value.into()),
        (&Value::UInt(value), Layout::Decimal) if ty.scale() == 0 => values.push_decimal(value.into()),
        (&Value::Float(value), Layout::Float) => values.push_float(value.into()),
        (&Value::Double(value), Layout::Float) => values.push_float(value),
        (&Value::Date(year, month, day, hours, minutes, seconds, micros), Layout::Int) => {
            let days = Civil { year: year.into(), month, day }.to_days_or_odd()?;
            let time = || clock(hours.into(), minutes.into(), seconds.into(), micros.into());
            values.push_int(if ty == Type::Date { days } else { days * DAY + time() });
        }
        (&Value::Time(negative, days, hours, minutes, seconds, micros), Layout::Int) => {
            let size = clock(i64::from(days) * 24 + i64::from(hours), minutes.into(), seconds.into(), micros.into());
            values.push_int(if negative { -size } else { size });
        }
        (Value::Bytes(bytes), layout) => match (ty, layout) {
            // A bit, or a digit.
            (Type::Bool, _) => values.push_int(i64::from(*bytes.first()? & 0xf)),
            (_, Layout::Float) => values.push_parsed(Type::Float64, bytes)?,
            (Type::Bits { .. }, _) => {
                values.push_decimal(bytes.iter().take(8).fold(0, |bits, &byte| bits << 8 | i128::from(byte)))
            }
            (_, Layout::Decimal) => values.push_decimal(decimal::parse(bytes, ty.scale())?),
            (Type::Uuid | Type::Decimal { .. }, _) | (_, Layout::Int) => values.push_parsed(ty, bytes)?,
            (_, Layout::Text | Layout::Bytes) => values.push_bytes(bytes),
        },
        _ => return None,
    }
    Some(())
}
