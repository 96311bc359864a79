//! `lbaasd hosts`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::client::Client;
use super::manifest::suggest;
use super::terminal::{confirm, or_blank, row, say, say_json, say_table};
use super::views::{Agent, BgpSession};
use super::{Exit, Failure, Outcome};
use crate::io::openstack::Service;

/// What its agents say, taken together.
#[derive(Serialize)]
struct Host<'a> {
    name: &'a str,
    state: &'static str,
    load_balancers: u64,
    capacity: Option<u64>,
    availability_zone: Option<&'a str>,
    address: Option<&'a str>,
    physical_networks: BTreeSet<&'a str>,
    version: Option<&'a str>,
    lacks: BTreeSet<&'a str>,
    bgp_sessions: Vec<&'a BgpSession>,
}

impl<'a> Host<'a> {
    fn new(name: &'a str, agents: &[&'a Agent]) -> Self {
        let main = agents.iter().find(|agent| agent.runs_load_balancers());
        let load_balancers = main.and_then(|agent| agent.load).unwrap_or_default();
        let state = match main {
            _ if agents.iter().any(|agent| !agent.alive && (agent.admin_state_up || load_balancers > 0)) => "down",
            None => "network only",
            Some(agent) if agent.admin_state_up => "up",
            Some(_) if load_balancers > 0 => "draining",
            Some(_) => "drained",
        };
        let configurations = || agents.iter().map(|agent| &agent.configurations);
        Self {
            name,
            state,
            load_balancers,
            capacity: main.and_then(|agent| agent.configurations.capacity),
            availability_zone: agents.iter().find_map(|agent| agent.availability_zone.as_deref()),
            address: configurations().find_map(|it| it.tunneling_ip.as_deref()),
            physical_networks: configurations().flat_map(|it| it.bridge_mappings.keys()).map(String::as_str).collect(),
            version: agents.iter().find_map(|agent| agent.resource_versions.get("lbaasd")).map(String::as_str),
            lacks: configurations().flat_map(|it| &it.missing_capabilities).map(String::as_str).collect(),
            bgp_sessions: configurations().flat_map(|it| &it.bgp_sessions).collect(),
        }
    }

    fn session_rows(&self) -> impl Iterator<Item = Vec<String>> {
        self.bgp_sessions.iter().map(|session| vec![self.name.into(), session.peer.to_string(), session.state.clone()])
    }

    fn row(&self) -> Vec<String> {
        let joined = |words: &BTreeSet<&str>| Vec::from_iter(words.iter().copied()).join(", ");
        vec![
            self.name.into(),
            self.state.into(),
            self.load_balancers.to_string() + &or_blank(self.capacity.map(|most| format!(" of {most}"))),
            or_blank(self.address),
            or_blank(self.availability_zone),
            joined(&self.physical_networks),
            or_blank(self.version),
            joined(&self.lacks),
        ]
    }
}

pub async fn list(client: &Client, json: bool) -> Outcome {
    let agents = client.agents().await?;
    let mut by_host: BTreeMap<&str, Vec<&Agent>> = BTreeMap::new();
    for agent in &agents {
        by_host.entry(&agent.host).or_default().push(agent);
    }
    let hosts = Vec::from_iter(by_host.iter().map(|(name, agents)| Host::new(name, agents)));
    if json {
        say_json(&json!({ "hosts": hosts }));
    } else if hosts.is_empty() {
        say("No host has joined. `lbaasd join-command` says how to add one.");
    } else {
        let heading = row(["HOST", "STATE", "LOAD", "ADDRESS", "ZONE", "NETWORKS", "VERSION", "LACKS"]);
        say_table(&Vec::from_iter([heading].into_iter().chain(hosts.iter().map(Host::row))));
        let sessions = Vec::from_iter(hosts.iter().flat_map(Host::session_rows));
        if !sessions.is_empty() {
            say("");
            say_table(&[vec![row(["HOST", "BGP PEER", "SESSION"])], sessions].concat());
        }
    }
    Ok(())
}

pub async fn remove(client: &Client, host: &str, yes: bool, json: bool) -> Outcome {
    let agents = client.agents().await?;
    let mut own = Vec::from_iter(agents.iter().filter(|agent| agent.host == host));
    if own.is_empty() {
        let fix = suggest(host, BTreeSet::from_iter(agents.iter().map(|agent| agent.host.as_str())));
        return Err(Failure(Exit::NotFound, format!("there is no host '{host}': {fix}")));
    }
    if own.iter().any(|agent| agent.alive) {
        let words = format!("{host} still runs lbaasd, and would join again: drain it, and stop lbaasd there first");
        return Err(Failure(Exit::Failed, words));
    }
    confirm(&format!("Remove {host}? Whatever it still has is given up."), yes)?;
    own.sort_by_key(|agent| !agent.runs_load_balancers());
    for agent in own {
        client.delete(Service::LoadBalancer, &format!("/octavia/agents/{}", agent.id)).await?;
    }
    if json {
        say_json(&json!({ "removed": host }));
    } else {
        say(&format!("Removed {host}."));
    }
    Ok(())
}
