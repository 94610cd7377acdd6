//! Short, stable digests, for names and fingerprints that are stored.

use rowferry_value::text;
use sha2::{Digest, Sha256};

/// The first 16 hex digits of the SHA-256.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    let mut hex = Vec::new();
    text::write_hex(&Sha256::digest(bytes)[..8], &mut hex);
    hex.into_iter().map(char::from).collect()
}
