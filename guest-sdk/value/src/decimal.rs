//! Decimal numbers: as an `i128` with a scale, or as digits where that is too small.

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
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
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
#[inline]
pub fn parse(text: &[u8], scale: u16) -> Option<i128> {
    let (negative, digits) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    // 64-bit arithmetic is several times faster, so digits gather there 18 at a time.
    let (mut high, mut low, mut gathered) = (0i128, 0u64, 0);
    let (mut missing, mut after_point) = (u32::from(scale), false);
    for &byte in digits {
        match byte {
            b'.' if !after_point => after_point = true,
            b'0' if after_point && missing == 0 => {}
            b'0'..=b'9' => {
                missing = missing.checked_sub(u32::from(after_point))?;
                if gathered == 18 {
                    (high, low, gathered) = (shift(high, 18)?.checked_add(low.into())?, 0, 0);
                }
                (low, gathered) = (low * 10 + u64::from(byte - b'0'), gathered + 1);
            }
            _ => return None,
        }
    }
    let value = match (high, missing) {
        (0, 0) => low.into(),
        _ => shift(shift(high, gathered)?.checked_add(low.into())?, missing)?,
    };
    (digits.len() > usize::from(after_point) && value != NAN).then_some(if negative { -value } else { value })
}

#[inline]
fn shift(value: i128, places: u32) -> Option<i128> {
    if value == 0 || places == 0 { Some(value) } else { value.checked_mul(10i128.checked_pow(places)?) }
}

/// Writes an `i128` of this scale in plain notation.
#[inline]
pub fn write(value: i128, scale: u16, out: &mut Vec<u8>) {
    if value == NAN {
        return out.extend_from_slice(b"NaN");
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small).as_bytes(),
        Err(_) => buffer.format(value.unsigned_abs()).as_bytes(),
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
