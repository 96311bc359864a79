//! Adding a host with one command, which a controller prints.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::config::Config;
use crate::io::escape::shell_word;
use crate::io::real::keys::read_join_token;
use crate::io::real::state_dir::{StateDir, found, write_durably, write_if_changed};

/// Where the package's units keep their state.
pub const USUAL_STATE_DIR: &str = "/var/lib/lbaasd";
/// Unlike a flag, it is not shown to the host's other users.
const TOKEN_VARIABLE: &str = "LBAASD_JOIN_TOKEN";
const TOKEN_FILE: &str = "join-token";
/// The flags that a new host needs, as the controller last ran.
const FLAGS_FILE: &str = "join-flags";

/// `address` is where this controller accepts agents, if it does.
pub fn keep_flags(config: &Config, state: &StateDir, address: Option<String>) -> anyhow::Result<()> {
    let Some(address) = address else {
        return Ok(found(std::fs::remove_file(state.join(FLAGS_FILE))).map(drop)?);
    };
    let mut flags = format!("--controller {}", shell_word(&address));
    if !config.bridge_mappings.is_empty() {
        let mappings = config.bridge_mappings.iter().map(|(network, bridge)| format!("{network}:{bridge}"));
        flags += &format!(" --bridge-mappings {}", shell_word(&Vec::from_iter(mappings).join(",")));
    }
    if config.switch != Default::default() {
        flags += &format!(" --switch {}", config.switch);
    }
    write_if_changed(&state.join(FLAGS_FILE), flags + "\n")?;
    tracing::info!(
        "to add a host, run on it what this prints: lbaasd join-command --state-dir {}",
        state.path().display()
    );
    Ok(())
}

pub fn join_command(config: &Config) -> anyhow::Result<String> {
    let folder = config.state_dir.as_deref().unwrap_or(Path::new(USUAL_STATE_DIR));
    ensure!(folder.is_dir(), "there is no folder {}: name the controller's with --state-dir", folder.display());
    let flags = found(std::fs::read_to_string(folder.join(FLAGS_FILE)));
    let flags = flags.with_context(|| format!("cannot read {}: run this as root", folder.display()))?;
    let flags = flags.with_context(|| {
        format!("no controller of {} accepts hosts: start `lbaasd serve` there with --agent-listen", folder.display())
    })?;
    let token = read_join_token(&folder.join(TOKEN_FILE))?;
    let token = shell_word(&String::from_utf8_lossy(token.reveal()));
    Ok(format!("{TOKEN_VARIABLE}={token} lbaasd agent --state-dir {USUAL_STATE_DIR} {}", flags.trim()))
}

/// The file that has an agent's join token, if any does. A token from the variable is kept for later starts.
pub fn token_file(config: &Config, state: &StateDir) -> anyhow::Result<Option<PathBuf>> {
    let kept = state.join(TOKEN_FILE);
    if let Some(token) = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()) {
        write_durably(&kept, &(token + "\n"))?;
    }
    Ok(config.join_token_file.clone().or(Some(kept).filter(|kept| kept.exists())))
}
