//! What the account may do, from SHOW GRANTS, which covers its active roles too.

use std::collections::BTreeSet;

use wildmatch::WildMatchPattern;

use super::quote;
use crate::connector::sql::Lease;
use crate::error::Result;
use crate::schema::TableName;

pub struct Grants {
    account: String,
    /// Privileges, and the LIKE pattern of the databases that they cover.
    lines: Vec<(String, String)>,
}

impl Grants {
    pub async fn read(session: &mut Lease) -> Result<Self> {
        let account = session.query_row("SELECT current_user()").await?;
        let (user, host) = account.text(0).rsplit_once('@').unwrap_or_default();
        let line = |grant: &String| {
            let (privileges, rest) = grant.strip_prefix("GRANT ")?.split_once(" ON ")?;
            let database = rest.split_once(".* TO ")?.0;
            Some((
                privileges.to_owned(),
                if database == "*" { "%".into() } else { database.trim_matches('`').replace('\\', "") },
            ))
        };
        let lines = session.query_column("SHOW GRANTS").await?.iter().filter_map(line).collect();
        Ok(Self { account: format!("{}@{}", quote(user), quote(host)), lines })
    }

    /// The GRANT statements that would give these privileges on the tables' databases.
    pub fn missing(&self, tables: &[TableName], needed: &[&str]) -> Vec<String> {
        let statement = |database: &String| {
            let covering =
                self.lines.iter().filter(|(_, pattern)| WildMatchPattern::<'%', '_'>::new(pattern).matches(database));
            let held: Vec<_> = covering.flat_map(|(privileges, _)| privileges.split(", ")).collect();
            let missing: Vec<_> = needed.iter().copied().filter(|privilege| !held.contains(privilege)).collect();
            (!missing.is_empty() && !held.contains(&"ALL PRIVILEGES"))
                .then(|| format!("GRANT {} ON {}.* TO {};", missing.join(", "), quote(database), self.account))
        };
        tables.iter().map(|table| &table.schema).collect::<BTreeSet<_>>().into_iter().filter_map(statement).collect()
    }
}
