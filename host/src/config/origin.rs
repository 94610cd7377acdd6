//! The file's text, kept so that any later error can point at a line.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::error::{Error, Kind, Result, file_error, suggest};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_EXCERPT_CHARS: usize = 160;

#[derive(Clone)]
pub struct Origin {
    path: PathBuf,
    text: String,
}

/// The way from the top of the file to one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Key(String),
    Item(usize),
}

impl KeyPath {
    pub fn top(key: &str) -> Self {
        Self(Vec::new()).key(key)
    }

    /// An entry of `tables`.
    pub fn entry(place: usize) -> Self {
        Self::top("tables").item(place)
    }

    pub fn key(&self, key: &str) -> Self {
        Self([&self.0[..], &[Step::Key(key.to_owned())]].concat())
    }

    pub fn item(&self, place: usize) -> Self {
        Self([&self.0[..], &[Step::Item(place)]].concat())
    }
}

impl Origin {
    pub fn new(path: &Path, text: &str) -> Self {
        Self { path: path.to_owned(), text: text.trim_prefix('\u{feff}').to_owned() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| file_error(path)(error).with_kind(Kind::Usage))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::usage("a pipeline file may hold at most 1 MiB").about(path.display()));
        }
        let not_text = |_| Error::usage("the file is not UTF-8 text").about(path.display()).advise("save it as UTF-8");
        Ok(Self::new(path, str::from_utf8(&bytes).map_err(not_text)?))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        super::bounds::check(&self.text).map_err(|error| error.about(self.path.display()))?;
        serde_yaml::from_str(&self.text).map_err(|error| self.point(error.location(), reword(&error)))
    }

    /// Adds the file and line of a value to an error about it.
    pub fn locate(&self, path: &KeyPath, error: Error) -> Error {
        // The parser gives positions only with errors, so fail on purpose on reaching the value.
        let stopped = Seek(&path.0).deserialize(serde_yaml::Deserializer::from_str(&self.text));
        self.point(stopped.err().and_then(|stop| stop.location()), error)
    }

    pub fn locator(&self, path: KeyPath) -> impl Fn(Error) -> Error + '_ {
        move |error| self.locate(&path, error)
    }

    fn point(&self, location: Option<serde_yaml::Location>, error: Error) -> Error {
        let Some(location) = location else { return error.about(self.path.display()) };
        let (line, column) = (location.line(), location.column());
        let error = error.about(format_args!("{}:{line}:{column}", self.path.display()));
        match self.text.lines().nth(line.saturating_sub(1)).map(without_secrets) {
            Some(shown) if shown.chars().count() <= MAX_EXCERPT_CHARS => {
                let before = column.min(shown.chars().count()).saturating_sub(1);
                error.with_excerpt(format!("{line:>5} | {shown}\n      | {:before$}^", ""))
            }
            _ => error,
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// Cuts a line where a password, a secret or a guest's settings could start.
fn without_secrets(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let starts = ["://", "source:", "target:", "secret", "password", "config", "hash:"].iter();
    match starts.filter_map(|start| Some(lower.find(start)? + start.len())).min() {
        _ if line.contains('@') && !line.contains("://") => line.split_inclusive(':').take(1).chain(["…"]).collect(),
        Some(end) if end < line.trim_end().len() => format!("{}…", &line[..end]),
        _ => line.to_owned(),
    }
}

/// Turns the parser's wording into the file's own terms.
fn reword(error: &serde_yaml::Error) -> Error {
    let text = error.to_string();
    let text = text.split(" at line ").next().unwrap_or(&text);
    for (opening, noun) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((given, expected)) = text.split_once(opening).and_then(|(_, rest)| rest.split_once("`, expected")) {
            let valid: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
            // A key that lacks the space after its colon swallows its value.
            return match given.split_once(':') {
                Some((key, _)) => Error::usage(format!("`{key}:` needs a space after its colon")),
                None => Error::usage(format!("unknown {noun} `{given}`")).advise(format!(
                    "{} (valid here: {})",
                    suggest(given, &valid).unwrap_or_default(),
                    valid.join(", ")
                )),
            };
        }
    }
    // A value of the wrong shape is quoted, and it could be a secret.
    let unquoted = match (text.split_once("string \""), text.rsplit_once("\", expected")) {
        (Some((before, _)), Some((_, after))) => format!("{before}text, expected{after}"),
        _ => text
            .replace("unit value", "no value")
            .replace("missing field", "missing key")
            .replace("duplicate field", "repeated key"),
    };
    let reworded = Error::usage(unquoted);
    match text {
        _ if text.contains("while scanning an alias") || text.contains("alphabetic or numeric character") => {
            reworded.advise("YAML reads a leading * as an alias: put the pattern or cron line in quotes")
        }
        _ if text.contains("cannot start any token") => {
            reworded.advise("indent with spaces, not tabs, and quote a value that starts with @, % or `")
        }
        _ if text.contains("did not find expected ',' or") => {
            reworded.advise("inside { } and [ ], a value with ${VAR} or {table} needs quotes")
        }
        _ => reworded,
    }
}

struct Seek<'a>(&'a [Step]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Fails at the value that the steps lead to, or at the last one on the way that exists.
impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let [Step::Key(wanted), rest @ ..] = self.0 {
            while let Some(key) = map.next_key::<String>()? {
                if key == *wanted {
                    return map.next_value_seed(Seek(rest));
                }
                map.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [Step::Item(place), rest @ ..] = self.0 {
            for _ in 0..*place {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(de::Error::custom("here"))
    }
}
