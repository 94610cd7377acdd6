//! A native type's name, taken apart.

use super::defaults;

/// `timestamp(3) with time zone` has the words `timestamp with time zone` and the size 3.
#[derive(Debug, Default, PartialEq)]
pub struct NativeType {
    pub words: String,
    pub sizes: Vec<i64>,
    /// Those of a MySQL ENUM or SET.
    pub labels: Vec<String>,
}

impl NativeType {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut sizes, mut labels) = (Vec::new(), Vec::new());
        let (before, mut rest) = text.split_once('(').unwrap_or((text, ")"));
        let after = loop {
            rest = rest.trim_start_matches([',', ' ']);
            if let Some(after) = rest.strip_prefix(')') {
                break after;
            }
            if let Some((label, after)) = defaults::string(rest, true) {
                labels.push(label);
                rest = after;
            } else {
                let (size, after) = rest.split_at(rest.find([',', ')'])?);
                sizes.push(size.trim().parse().ok()?);
                rest = after;
            }
        };
        let words = before.split_whitespace().chain(after.split_whitespace()).collect::<Vec<_>>().join(" ");
        Some(Self { words: words.to_ascii_lowercase(), sizes, labels })
    }

    pub fn first_word(&self) -> &str {
        self.words.split(' ').next().unwrap_or_default()
    }

    pub fn size<T: TryFrom<i64>>(&self, place: usize) -> Option<T> {
        (*self.sizes.get(place)?).try_into().ok()
    }
}
