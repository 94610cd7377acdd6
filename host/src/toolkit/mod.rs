//! Making and building guest projects. A project holds its own copy of the SDK, so it builds anywhere.

mod build;
mod scaffold;

use std::path::Path;

pub use build::{OUTPUT, build};
pub use scaffold::create;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(name = "javascript", alias = "js")]
    JavaScript,
    Go,
    C,
}

impl Language {
    /// The file that the author edits.
    pub fn source(self) -> &'static str {
        match self {
            Self::Rust => "src/lib.rs",
            Self::Python => "guest.py",
            Self::JavaScript => "guest.js",
            Self::Go => "guest.go",
            Self::C => "guest.c",
        }
    }

    pub fn of_project(dir: &Path) -> Result<Self> {
        let all = <Self as clap::ValueEnum>::value_variants();
        all.iter().copied().find(|language| dir.join(language.source()).is_file()).ok_or_else(|| {
            let sources: Vec<_> = all.iter().map(|language| language.source()).collect();
            let error = Error::usage(format!("{} holds none of {}", dir.display(), sources.join(", ")));
            error.advise("`rowferry guest new --lang rust DIR` makes a project")
        })
    }
}
