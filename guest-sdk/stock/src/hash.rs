//! HMAC-SHA256 of each value's text.

use hmac::{Hmac, KeyInit, Mac};
use rowferry_guest::{Column, Result, Row, Table, Type, text};
use sha2::Sha256;

#[derive(serde::Deserialize)]
pub struct Config {
    columns: Vec<String>,
    secret: String,
}

pub struct Hash {
    columns: Vec<Column<str>>,
    keyed: Hmac<Sha256>,
    hex: Vec<u8>,
}

impl Hash {
    pub fn declare(table: &mut Table, config: &Config) -> Result<Self> {
        if config.secret.is_empty() {
            return Err("the secret is empty, and without one anybody can hash a guess".into());
        }
        let columns = config
            .columns
            .iter()
            .map(|name| table.change(name, Type::Text { limit: Some(64) }))
            .collect::<Result<_>>()?;
        Ok(Self { columns, keyed: Hmac::new_from_slice(config.secret.as_bytes())?, hex: Vec::new() })
    }

    pub fn row(&mut self, row: &mut Row<'_>) -> Result {
        for &column in &self.columns {
            if let Some(value) = row.get(column) {
                self.hex.clear();
                text::write_hex(&self.keyed.clone().chain_update(value).finalize().into_bytes(), &mut self.hex);
                row.set(column, str::from_utf8(&self.hex)?);
            }
        }
        Ok(())
    }
}
