//! Refusing what a newer lbaasd has stored.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has format {found}, and this lbaasd reads up to format {newest}: run a newer lbaasd")]
pub struct NewerFormat {
    found: u32,
    newest: u32,
}

pub fn check_within(found: u32, newest: u32) -> Result<(), NewerFormat> {
    if found > newest { Err(NewerFormat { found, newest }) } else { Ok(()) }
}

/// All that every format of a JSON file has in common, so it is read first.
#[derive(serde::Deserialize)]
pub struct Versioned {
    pub format: u32,
}
