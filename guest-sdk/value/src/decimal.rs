//! Decimal numbers: as an `i128` with a scale, or as digits where that is too small.

use std::fmt::NumBuffer;

/// The most digits that the `i128` form holds.
pub const MAX_PRECISION: u16 = 38;
/// PostgreSQL's decimal NaN, in the `i128` form.
pub const NAN: i128 = i128::MAX;

/// A number in plain notation, without leading or trailing zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digits<'a> {
    pub negative: bool,
    pub whole: &'a str,
    pub fraction: &'a str,
    /// Digits written after the point, trailing zeros included.
    pub written_scale: usize,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.trim_prefix(['-', '+']);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let written_scale = fraction.len();
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let negative = text.starts_with('-') && whole.len() + fraction.len() > 0;
        Some(Self { negative, whole, fraction, written_scale })
    }

    pub fn fits(self, precision: u16, scale: u16) -> bool {
        self.fraction.len() <= usize::from(scale) && self.whole.len() <= usize::from(precision - scale)
    }

    /// Orders by value.
    pub fn compare(self, other: Digits<'_>) -> std::cmp::Ordering {
        let size = (self.whole.len(), self.whole, self.fraction).cmp(&(other.whole.len(), other.whole, other.fraction));
        other.negative.cmp(&self.negative).then(if self.negative { size.reverse() } else { size })
    }

    /// Writes the number with at least `scale` digits after the point.
    pub fn write(self, scale: usize, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        out.extend_from_slice(if self.whole.is_empty() { b"0" } else { self.whole.as_bytes() });
        if scale.max(self.fraction.len()) > 0 {
            out.push(b'.');
            out.extend_from_slice(self.fraction.as_bytes());
            out.resize(out.len() + scale.saturating_sub(self.fraction.len()), b'0');
        }
    }
}

/// Reads plain notation as an `i128` of this scale, unless that would lose a digit.
#[inline(always)]
pub fn parse(text: &[u8], scale: u16) -> Option<i128> {
    let (negative, digits) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    let scale = usize::from(scale);
    // A server writes every digit of the scale, which spares the search.
    let point = digits.len().checked_sub(scale + 1).filter(|&point| digits[point] == b'.');
    let (whole, fraction) = match point.or_else(|| digits.iter().position(|&byte| byte == b'.')) {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, &[][..]),
    };
    let (kept, lost) = fraction.split_at(scale.min(fraction.len()));
    if whole.len() + fraction.len() == 0 || lost.iter().any(|&digit| digit != b'0') {
        return None;
    }
    // 64-bit arithmetic is several times faster.
    let value = match whole.len() + scale <= 18 && kept.len() == scale {
        true => gather(gather(0, whole)?, kept)?.into(),
        false => widen(whole, kept, scale)?,
    };
    Some(if negative { -value } else { value })
}

/// Appends digits to a number that has room for them.
#[inline(always)]
fn gather(start: u64, digits: &[u8]) -> Option<u64> {
    digits
        .iter()
        .map(|byte| byte ^ b'0')
        .try_fold(start, |number, digit| (digit < 10).then(|| number * 10 + u64::from(digit)))
}

fn widen(whole: &[u8], fraction: &[u8], scale: usize) -> Option<i128> {
    let shift = |value: i128, places: usize| match value {
        0 => Some(0),
        _ => value.checked_mul(10i128.checked_pow(places as u32)?),
    };
    let mut runs = whole.chunks(18).chain(fraction.chunks(18));
    let value = runs.try_fold(0, |value, run| shift(value, run.len())?.checked_add(gather(0, run)?.into()))?;
    shift(value, scale - fraction.len()).filter(|&value| value != NAN)
}

/// Writes an `i128` of this scale in plain notation.
#[inline]
pub fn write(value: i128, scale: u16, out: &mut Vec<u8>) {
    if value == NAN {
        return out.extend_from_slice(b"NaN");
    }
    let (mut narrow, mut wide) = (NumBuffer::new(), NumBuffer::new());
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => small.format_into(&mut narrow).as_bytes(),
        Err(_) => value.unsigned_abs().format_into(&mut wide).as_bytes(),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    if value < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}
