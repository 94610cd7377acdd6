//! Masks email addresses, as in `Ann.Lee@Example.com` to `a******@example.com`, and leaves out minors.

use rowferry_guest::{Column, Guest, Result, Row, Table};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    email: String,
    age: String,
    min_age: i64,
}

impl Default for Config {
    fn default() -> Self {
        Self { email: "email".into(), age: "age".into(), min_age: 18 }
    }
}

struct Email {
    email: Column<str>,
    age: Column<i64>,
    min_age: i64,
}

impl Guest for Email {
    // Called once for each table. Only the columns named here reach the guest.
    fn declare(table: &mut Table) -> Result<Self> {
        let config: Config = table.config()?;
        table.filter();
        Ok(Self { email: table.edit(&config.email)?, age: table.read(&config.age)?, min_age: config.min_age })
    }

    // Called for each row. `get` gives `None` for NULL, and an error rejects the row.
    fn row(&mut self, row: &mut Row<'_>) -> Result {
        if row.get(self.age).is_some_and(|age| age < self.min_age) {
            row.skip();
        } else if let Some(email) = row.get(self.email) {
            let (name, domain) = email.split_at(email.bytes().position(|byte| byte == b'@').unwrap_or(email.len()));
            let mut masked = row.write(self.email);
            let mut letters = name.chars();
            masked.extend(letters.next().map(|first| first.to_ascii_lowercase()));
            masked.extend(letters.map(|_| '*'));
            masked.push_ascii_lowercase(domain);
        }
        Ok(())
    }
}

rowferry_guest::export!(Email);

#[cfg(test)]
mod tests {
    use rowferry_guest::Trial;

    use super::*;

    #[test]
    fn adults_are_masked_and_minors_left_out() {
        let rows: [&[_]; 3] =
            [&[Some("Ann.Lee@Example.com"), Some("30")], &[Some("kid@example.com"), Some("9")], &[None, None]];
        let outcome = Trial::new(&[("email", "text"), ("age", "int32")]).run::<Email>(&rows).unwrap();
        assert_eq!(outcome.rows(), [[Some("a******@example.com"), Some("30")], [None, None]]);
    }
}
