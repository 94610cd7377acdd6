//! Dates as day numbers and times as microseconds, on the proleptic Gregorian calendar.
//!
//! Databases hold values that no calendar has, and each gets a number of its own:
//!
//! - PostgreSQL's `infinity` and `-infinity` are [`INFINITY`] and [`NEG_INFINITY`].
//! - MySQL's zero and invalid dates (`0000-00-00`, `2031-02-31`) are packed into day numbers some
//!   270,000 years ago, long before any database's first day. [`is_odd`] tells them apart.

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
pub const INFINITY: i64 = i64::MAX;
pub const NEG_INFINITY: i64 = i64::MIN;

const FIRST_ODD_DAY: i64 = -100_000_000;
const ODD_DAYS: i64 = 10_000 * 13 * 32;
const DAYS_IN_400_YEARS: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01. Years that start in March have their leap day last.
const MARCH_EPOCH: i64 = 719_468;
/// Each month's days in a common year, and those from the first of March to its start.
const MONTHS: [(u8, u16); 12] = [
    (31, 306),
    (28, 337),
    (31, 0),
    (30, 31),
    (31, 61),
    (30, 92),
    (31, 122),
    (31, 153),
    (30, 184),
    (31, 214),
    (30, 245),
    (31, 275),
];

/// A date by its parts. The year before 1 is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i32,
    pub month: u8,
    pub day: u8,
}

/// Whether a day number stands for a date that only MySQL has.
#[inline]
pub fn is_odd(days: i64) -> bool {
    (FIRST_ODD_DAY..FIRST_ODD_DAY + ODD_DAYS).contains(&days)
}

#[inline]
pub fn is_infinite(value: i64) -> bool {
    value == INFINITY || value == NEG_INFINITY
}

/// The microseconds in a clock reading.
#[inline]
pub fn clock(hours: i64, minutes: i64, seconds: i64, micros: i64) -> i64 {
    ((hours * 60 + minutes) * 60 + seconds) * SECOND + micros
}

impl Civil {
    #[inline]
    pub fn from_days(days: i64) -> Self {
        if is_odd(days) {
            let packed = days - FIRST_ODD_DAY;
            return Self {
                year: (packed / (13 * 32)) as i32,
                month: (packed / 32 % 13) as u8,
                day: (packed % 32) as u8,
            };
        }
        let days = days.saturating_add(MARCH_EPOCH);
        let (era, in_era) = (days.div_euclid(DAYS_IN_400_YEARS), days.rem_euclid(DAYS_IN_400_YEARS) as u32);
        let century = (4 * in_era + 3) / DAYS_IN_400_YEARS as u32;
        let in_century = in_era - century * 36_524;
        let year = (4 * in_century + 3) / 1461;
        let in_year = in_century - year * 1461 / 4;
        let from_march = (5 * in_year + 2) / 153;
        let month = (from_march + 2) % 12 + 1;
        Self {
            year: (era * 400 + i64::from(century * 100 + year + u32::from(month <= 2))) as i32,
            month: month as u8,
            day: (in_year - (153 * from_march + 2) / 5 + 1) as u8,
        }
    }

    /// Reads the digits of `2031-02-31`, whatever they are.
    #[inline(always)]
    pub fn from_ascii(spelled: &[u8]) -> Option<Self> {
        let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = spelled else { return None };
        let digits @ [y1, y2, y3, y4, m1, m2, d1, d2] = [y1, y2, y3, y4, m1, m2, d1, d2].map(|byte| byte ^ b'0');
        digits.iter().fold(true, |all, &digit| all & (digit < 10)).then(|| Self {
            year: i32::from(y1 * 10 + y2) * 100 + i32::from(y3 * 10 + y4),
            month: m1 * 10 + m2,
            day: d1 * 10 + d2,
        })
    }

    /// The day number of a date that the calendar has.
    #[inline(always)]
    pub fn to_days(self) -> Option<i64> {
        // By table, since a branch on the month is often mispredicted.
        let &(length, from_march) = MONTHS.get(usize::from(self.month).wrapping_sub(1))?;
        let is_leap = || self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0);
        if self.day.wrapping_sub(1) >= length && !(self.day == 29 && is_leap()) || self.year < -9999 {
            return None;
        }
        // Moved by whole eras, the year is positive, which divides faster.
        let year = (i64::from(self.year) - i64::from(self.month <= 2) + 25 * 400) as u64;
        let days = year * 365 + year / 4 - year / 100 + year / 400 + u64::from(from_march) + u64::from(self.day - 1);
        Some(days as i64 - 25 * DAYS_IN_400_YEARS - MARCH_EPOCH)
    }

    /// The day number of a date as MySQL writes it, where the year 0 and impossible days are odd.
    #[inline(always)]
    pub fn to_days_or_odd(self) -> Option<i64> {
        let odd = || {
            let packed = (i64::from(self.year) * 13 + i64::from(self.month)) * 32 + i64::from(self.day);
            ((0..=9999).contains(&self.year) && self.month <= 12 && self.day <= 31).then_some(FIRST_ODD_DAY + packed)
        };
        self.to_days().filter(|_| self.year > 0).or_else(odd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_days() {
        for (year, month, day, days) in
            [(1970, 1, 1, 0), (2000, 1, 1, 10_957), (1582, 10, 10, -141_432), (9999, 12, 31, 2_932_896)]
        {
            assert_eq!(Civil { year, month, day }.to_days(), Some(days));
        }
        assert_eq!(Civil { year: 1900, month: 2, day: 29 }.to_days(), None);
    }

    #[test]
    fn every_day_since_postgres_first_reads_back() {
        for days in -2_440_588..3_000_000 {
            assert_eq!(Civil::from_days(days).to_days(), Some(days));
        }
    }

    #[test]
    fn odd_dates_keep_their_parts() {
        for (year, month, day) in [(0, 0, 0), (2031, 0, 9), (2031, 2, 31), (0, 1, 1), (9999, 11, 31)] {
            let civil = Civil { year, month, day };
            assert_eq!(civil.to_days_or_odd().filter(|&days| is_odd(days)).map(Civil::from_days), Some(civil));
        }
    }
}
