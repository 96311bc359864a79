//! Reading `sim-tests/planted.toml`, which says what must catch each planted bug.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use lbaasd_core::planted::Bug;
use serde::Deserialize;

use super::Rule;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catch {
    pub rule: Rule,
    pub seed: u64,
}

/// Fails unless the file has every bug.
pub fn read_catches(file: &Path) -> anyhow::Result<BTreeMap<Bug, Catch>> {
    let read = || anyhow::Ok(toml::from_str::<BTreeMap<Bug, Catch>>(&std::fs::read_to_string(file)?)?);
    let catches = read().with_context(|| format!("cannot read {}", file.display()))?;
    let missing: Vec<_> = Bug::ALL.iter().filter(|bug| !catches.contains_key(bug)).collect();
    anyhow::ensure!(missing.is_empty(), "{} lacks {missing:?}", file.display());
    Ok(catches)
}
