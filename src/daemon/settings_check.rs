//! The settings that `serve` and `agent` hold against the host as they start, tried without changing anything.
//!
//! Each check here calls what start-up calls. Whoever adds one there adds it here, so that `doctor` agrees.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use nix::unistd::{AccessFlags, access};

use super::api_servers::bind;
use super::config::Config;
use super::host::{check_switch, tunnel_end_among};
use super::https::Https;
use super::kept_host_name;
use crate::io::cloud;
use crate::io::real::keys::{read_join_token, read_key};
use crate::io::real::openstack::{find_account, open_session};
use crate::io::real::state_dir::{StateDir, found};
use crate::io::real::store::postgres::Postgres;

/// Each setting that is in use, with what start-up would say of it.
pub async fn check_settings(config: &Config) -> Vec<(&'static str, anyhow::Result<()>)> {
    let folder = config.state_dir.as_ref().map(|folder| folder.canonicalize().unwrap_or_else(|_| folder.clone()));
    let folder = folder.as_deref();
    let mut checks = vec![("switch", check_switch(config, folder).await)];
    if let Some(folder) = folder {
        checks.push(("state_dir", check_state_dir(config, folder)));
    }
    if config.local_ip.is_some() || config.agent_listen.is_some() {
        let used = config.agent_listen.map(|address| address.ip());
        let end = tunnel_end_among(config.local_ip, used, folder.map(StateDir::link_group_of)).await;
        checks.push(("local_ip", end.map(drop)));
    }
    // An agent's host serves no API.
    let api = Some(config.listen).filter(|_| config.controllers.is_empty());
    for (name, address) in
        [("listen", api), ("network_listen", config.network_listen), ("agent_listen", config.agent_listen)]
    {
        if let Some(address) = address {
            checks.push((name, check_listener(address, name, folder).await));
        }
    }
    if config.tls_certificate.is_some() || config.tls_key.is_some() {
        checks.push(("tls_certificate", Https::open(config).map(drop)));
    }
    if let Some(file) = &config.key_file {
        checks.push(("key_file", read_key(file).map(drop)));
    }
    if let Some(url) = &config.database {
        checks.push(("database", Postgres::new(url).map(drop)));
    }
    // Only a host that has yet to join reads the token.
    let has_joined = folder.is_some_and(|folder| folder.join("controller-key").exists());
    if let Some(file) = config.join_token_file.as_ref().filter(|_| !has_joined) {
        checks.push(("join_token_file", read_join_token(file).map(drop)));
    }
    if let Some(name) = &config.cloud {
        let account = find_account(name, config.clouds_file.as_deref());
        checks.push(("openstack.cloud", account.and_then(|account| open_session(account, cloud::PATIENCE)).map(drop)));
    }
    checks
}

fn check_state_dir(config: &Config, folder: &Path) -> anyhow::Result<()> {
    // Start-up makes the folders that are missing.
    let absolute = std::path::absolute(folder)?;
    let existing = absolute.ancestors().find(|path| path.exists()).unwrap_or(folder);
    access(&existing.join("."), AccessFlags::W_OK).with_context(|| StateDir::unwritable(folder))?;
    let read = |name| found(std::fs::read_to_string(folder.join(name)));
    if let Some(format) = read("format")? {
        StateDir::check_format_text(format.trim_start_matches('\u{feff}').trim())?;
    }
    if let Some(host) = read("host")? {
        kept_host_name(config, host.trim_start_matches('\u{feff}').trim(), &folder.join("host"))?;
    }
    Ok(())
}

async fn check_listener(address: SocketAddr, setting: &str, folder: Option<&Path>) -> anyhow::Result<()> {
    let Err(error) = bind(address, &setting.replace('_', "-")).await else { return Ok(()) };
    // `doctor` may run beside the service, which then has the port.
    let is_in_use = std::net::TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    if is_in_use && folder.is_none_or(StateDir::is_locked) { Ok(()) } else { Err(error) }
}
