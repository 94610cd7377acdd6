//! Changing tables, in a commit that goes on where the target allows that: each commit waits for the disk.

use crate::connector::{Commit, Target};
use crate::error::Result;
use crate::schema::Ddl;

pub struct Alterer<'a> {
    pub target: &'a dyn Target,
    /// Without one, each change commits by itself.
    pub commit: Option<Box<dyn Commit>>,
}

impl<'a> Alterer<'a> {
    pub fn one_by_one(target: &'a dyn Target) -> Self {
        Self { target, commit: None }
    }

    pub async fn alter(&mut self, ddl: &Ddl) -> Result<()> {
        match &mut self.commit {
            Some(commit) => commit.alter(ddl).await,
            None => self.target.alter(ddl).await,
        }
    }
}
