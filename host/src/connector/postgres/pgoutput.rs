//! pgoutput's messages, version 1, with values as text. No I/O.

use crate::batch::ValuesBuilder;
use crate::schema::{TableName, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    /// A large value that the update left alone.
    Unchanged,
    Text(&'a [u8]),
}

#[derive(Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    /// Whether old images hold it.
    pub identifies: bool,
    pub ty: (u32, i32),
}

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Relation {
        id: u32,
        name: TableName,
        columns: Vec<RelationColumn>,
    },
    /// An insert has no old image, a delete no new one, and an update an old one only if it has to.
    Row {
        id: u32,
        is_update: bool,
        old: Option<Vec<Datum<'a>>>,
        new: Option<Vec<Datum<'a>>>,
    },
    Truncate(Vec<u32>),
    /// A type's name or a transaction's origin.
    Remark,
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn count(&mut self) -> Option<u16> {
        self.bytes().map(u16::from_be_bytes)
    }

    fn word(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn string(&mut self) -> Option<String> {
        let text = self.0.split_off(..=memchr::memchr(0, self.0)?)?;
        String::from_utf8(text[..text.len() - 1].to_vec()).ok()
    }

    /// The image that follows, if it has one of these tags.
    fn image(&mut self, tags: &[u8]) -> Option<Option<Vec<Datum<'a>>>> {
        if !self.0.first().is_some_and(|tag| tags.contains(tag)) {
            return Some(None);
        }
        self.byte();
        let count = self.count()?;
        let mut image = Vec::with_capacity(usize::from(count).min(self.0.len()));
        for _ in 0..count {
            image.push(match self.byte()? {
                b'n' => Datum::Null,
                b'u' => Datum::Unchanged,
                b't' => {
                    let length = self.word()? as usize;
                    Datum::Text(self.0.split_off(..length)?)
                }
                _ => return None,
            });
        }
        Some(Some(image))
    }
}

/// `None` for a message that is malformed or unknown.
pub fn parse(bytes: &[u8]) -> Option<Message<'_>> {
    let mut input = Input(bytes);
    Some(match input.byte()? {
        b'R' => {
            let (id, name, _identity) =
                (input.word()?, TableName::new(input.string()?, input.string()?), input.byte()?);
            let columns = (0..input.count()?).map(|_| {
                Some(RelationColumn {
                    identifies: input.byte()? & 1 == 1,
                    name: input.string()?,
                    ty: (input.word()?, input.word()? as i32),
                })
            });
            Message::Relation { id, name, columns: columns.collect::<Option<_>>()? }
        }
        kind @ (b'I' | b'U' | b'D') => {
            let (id, old, new) = (input.word()?, input.image(b"KO")?, input.image(b"N")?);
            let is_whole = input.0.is_empty()
                && new.is_some() == (kind != b'D')
                && (kind == b'U' || old.is_some() == (kind == b'D'));
            is_whole.then_some(Message::Row { id, is_update: kind == b'U', old, new })?
        }
        b'T' => {
            let (count, _options) = (input.word()?, input.byte()?);
            Message::Truncate((0..count).map(|_| input.word()).collect::<Option<_>>()?)
        }
        b'Y' | b'O' => Message::Remark,
        _ => return None,
    })
}

/// Reads the server's text for a value, as [`decode`](super::decode) reads its binary form.
#[inline]
pub fn push_text(ty: Type, text: &[u8], values: &mut ValuesBuilder) -> Option<()> {
    match ty {
        Type::Bits { .. } => values.push_decimal(i128::from_str_radix(str::from_utf8(text).ok()?, 2).ok()?),
        Type::Char { .. } => values.push_bytes(super::decode::unpadded(text)),
        Type::Text { .. } | Type::Json | Type::Jsonb => values.push_bytes(text),
        _ => values.push_parsed(ty, text)?,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";

    #[test]
    fn an_update_with_a_new_key_and_an_unchanged_value() {
        let (old, new) = (vec![Datum::Text(b"1"), Datum::Null], vec![Datum::Text(b"2"), Datum::Unchanged]);
        assert_eq!(parse(UPDATE), Some(Message::Row { id: 7, is_update: true, old: Some(old), new: Some(new) }));
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_message_cut_short_or_padded_is_refused(length in 0..UPDATE.len(), extra in any::<u8>()) {
            prop_assert_eq!(parse(&UPDATE[..length]), None);
            let padded = [UPDATE, &[extra]].concat();
            prop_assert_eq!(parse(&padded), None);
        }
    }
}
