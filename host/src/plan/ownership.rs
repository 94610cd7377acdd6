//! Who writes a table, and so how this pipeline may.

use super::{Halt, Planner};
use crate::config::WriteMode;
use crate::error::Error;
use crate::progress::Claim;

pub struct Ownership {
    pub write: WriteMode,
    pub note: Option<String>,
}

impl Planner<'_> {
    pub(super) fn ownership(
        &mut self,
        label: &str,
        claim: &Claim,
        asked: Option<WriteMode>,
        exists: bool,
        has_key: bool,
    ) -> Result<Ownership, Halt> {
        let others = self.ledger.others.get(&claim.state.table).filter(|_| exists).map_or(&[][..], Vec::as_slice);
        let writers = others.iter().map(|other| other.pipeline.as_str()).collect::<Vec<_>>().join(", ");
        let mirrored = !exists || claim.is_stored() && claim.state.write.mirrors();
        let refuse = |message: String, advice: &str| Halt::Pipeline(Error::usage(message).about(label).advise(advice));
        let write = match asked {
            Some(WriteMode::Mirror) if !mirrored => {
                let message = "a mirror would delete rows that this pipeline did not write".into();
                return Err(refuse(
                    message,
                    "use `write: replace` to take the table over, or `write: upsert` to keep its rows",
                ));
            }
            Some(asked) => asked,
            None if !exists || mirrored && claim.state.created && others.is_empty() => WriteMode::Mirror,
            None if has_key => WriteMode::Upsert,
            None => {
                let message = "the table exists and has no key, so it is unclear what becomes of its rows".into();
                return Err(refuse(message, "set `write: append` or `write: replace`, or declare a `key`"));
            }
        };
        if write == WriteMode::Upsert && !has_key {
            return Err(refuse("`write: upsert` needs a key".into(), "declare one with `key`"));
        }
        if write.mirrors() && !others.is_empty() {
            let what = format!("table {label} is also written by pipeline {writers}, whose rows a mirror would delete");
            self.wait(what, others.iter().map(Claim::delete).collect())?;
        } else if let Some(owner) = others.iter().find(|other| other.state.exclusive) {
            let message =
                format!("the table is the mirror of pipeline {}, which would delete these rows", owner.pipeline);
            return Err(refuse(message, "route to another table, or take this one over with `write: replace`"));
        }
        let shared = asked.is_none() && !others.is_empty();
        let note = shared
            .then(|| format!("pipeline {writers} writes this table too, so rows are upserted and none is deleted"));
        Ok(Ownership { write, note })
    }
}
