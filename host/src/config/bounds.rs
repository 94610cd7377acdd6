//! Limits on a pipeline file's nesting and aliases.
//!
//! serde_yaml reads a whole document before it looks at either, in quadratic time, so a streaming parser goes first.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser};

use crate::error::{Error, Result};

const MAX_DEPTH: usize = 64;
const MAX_EXPANDED_BYTES: usize = 8 << 20;
/// What a value costs besides its text.
const VALUE_BYTES: usize = 4;
/// So many brackets and aliases are read soon, however they are arranged.
const MAX_UNCHECKED_SIGNS: usize = 1000;

pub fn check(text: &str) -> Result<()> {
    let too_deep = || Error::usage(format!("values may be nested at most {MAX_DEPTH} deep"));
    let (mut anchors, mut open, mut size) = (HashMap::new(), Vec::new(), 0);
    for event in Parser::new_from_str(text) {
        match event.map(|(event, _)| event) {
            Ok(Event::SequenceStart(..) | Event::MappingStart(..)) if open.len() == MAX_DEPTH => return Err(too_deep()),
            Ok(Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _)) => open.push((anchor, size)),
            Ok(Event::SequenceEnd | Event::MappingEnd) => {
                size += VALUE_BYTES;
                anchors.extend(open.pop().map(|(anchor, start)| (anchor, size - start)));
            }
            Ok(Event::Scalar(value, _, anchor, _)) => {
                size += VALUE_BYTES + value.len();
                anchors.insert(anchor, VALUE_BYTES + value.len());
            }
            // An alias inside its own anchor has no end.
            Ok(Event::Alias(anchor)) => size += anchors.get(&anchor).unwrap_or(&(MAX_EXPANDED_BYTES + 1)),
            Ok(_) => {}
            Err(error) if error.info().contains("recursion limit") => return Err(too_deep()),
            // serde_yaml words the other mistakes, but overlooks some, and would then read on unchecked.
            Err(_) if text.matches(['[', '{', '*']).count() <= MAX_UNCHECKED_SIGNS => break,
            Err(error) => return Err(Error::usage(format!("line {}: {}", error.marker().line(), error.info()))),
        }
        if size > MAX_EXPANDED_BYTES {
            return Err(Error::usage("its aliases may expand a pipeline to at most 8 MiB"));
        }
    }
    Ok(())
}
