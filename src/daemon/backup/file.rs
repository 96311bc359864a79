//! A backup's file: a line that says what it is, a line with the checksum of the rest, and then JSON.

use lbaasd_core::format::{self, NewerFormat, Versioned};
use lbaasd_core::hash::sha256;
use lbaasd_core::to_json;
use serde::{Deserialize, Serialize};

pub const HEADING: &str = "lbaasd backup\n";

/// Every record of a store at one moment. Either kind of store takes it back.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// The store's format version.
    pub format: u32,
    pub taken_at: String,
    /// Tells which key the secrets are under, and nothing of that key.
    pub key_print: String,
    /// Each is a kind, an id and JSON.
    pub rows: Vec<[String; 3]>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it was not written by `lbaasd backup`: name a file that was")]
    Foreign,
    #[error("it is damaged or cut short: use another copy, or an earlier backup")]
    Damaged,
    #[error(transparent)]
    Newer(#[from] NewerFormat),
}

impl Backup {
    pub fn encode(&self) -> String {
        let body = to_json(self) + "\n";
        format!("{HEADING}{}{body}", checksum_line(body.as_bytes()))
    }

    pub fn decode(bytes: &[u8], newest_format: u32) -> Result<Self, Unusable> {
        let rest = bytes.strip_prefix(HEADING.as_bytes()).ok_or(Unusable::Foreign)?;
        let (checksum, body) = rest.split_at_checked(checksum_line(&[]).len()).ok_or(Unusable::Damaged)?;
        if checksum != checksum_line(body).as_bytes() {
            return Err(Unusable::Damaged);
        }
        let Versioned { format } = serde_json::from_slice(body).map_err(|_| Unusable::Damaged)?;
        format::check_within(format, newest_format)?;
        serde_json::from_slice(body).map_err(|_| Unusable::Damaged)
    }
}

fn checksum_line(body: &[u8]) -> String {
    format!("sha256 {}\n", hex::encode(sha256(body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_untouched_backup_is_read() {
        let rows = vec![["pool", "1", "{\"name\":\"caf\u{e9}\"}"].map(String::from)];
        let backup = Backup { format: 1, taken_at: "then".into(), key_print: "print".into(), rows };
        let bytes = backup.encode().into_bytes();
        assert_eq!(Backup::decode(&bytes, 1), Ok(backup));
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            let why = || if at < HEADING.len() { Unusable::Foreign } else { Unusable::Damaged };
            flipped[at] ^= 1;
            assert_eq!((Backup::decode(&flipped, 1), Backup::decode(&bytes[..at], 1)), (Err(why()), Err(why())));
        }
    }
}
