//! Reading an event's bytes. Every read gives `None` past the end.

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// A little-endian number of up to eight bytes.
    #[inline]
    pub fn number(&mut self, width: usize) -> Option<u64> {
        self.take(width).map(little_endian)
    }

    /// The protocol's length-encoded integer.
    pub fn packed(&mut self) -> Option<usize> {
        let number = match self.number(1)? {
            252 => self.number(2)?,
            253 => self.number(3)?,
            254 => self.number(8)?,
            small => small,
        };
        number.try_into().ok()
    }

    /// Bytes after their length, which takes `width` bytes.
    #[inline]
    pub fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length.try_into().ok()?)
    }

    #[inline]
    pub fn bitmap(&mut self, bits: usize) -> Option<&'a [u8]> {
        self.take(bits.div_ceil(8))
    }
}

#[inline]
pub fn bit(bitmap: &[u8], place: usize) -> bool {
    bitmap.get(place / 8).is_some_and(|bits| bits >> (place % 8) & 1 == 1)
}

#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[inline]
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
