//! Changes that a running haproxy can take without a reload: to members, to policies' weights, and to
//! listeners' certificates.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::mem::take;

use super::view::{Backend, Config, Map, Stickiness, is_weights_entry};
use crate::model::{ListenerId, Member, MemberId, PoolId, Server, Weight};
use crate::protocol::ProxySpec;

/// About 50 ms of haproxy's time. See [`cookie_comparisons`].
const MOST_COOKIE_COMPARISONS: usize = 4_000_000;
/// The defaults of a `server` line. In haproxy 2.6 `add server` lacks them, and would open a connection for each request.
const KEEP_ALIVE: &str = "pool-max-conn -1 pool-purge-delay 5s";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeChanges {
    pub members: Vec<MemberUpdate>,
    /// The paths of the certificates whose contents are new.
    pub renewals: Vec<(ListenerId, String)>,
    pub weights: Vec<WeightsUpdate>,
}

/// The entry of a map that has the weights of one policy's pools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WeightsUpdate {
    pub map: String,
    pub key: String,
    pub value: String,
}

impl WeightsUpdate {
    pub fn line(&self) -> String {
        format!("set map {} {} {}", self.map, self.key, self.value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberUpdate {
    pub pool: PoolId,
    pub member: MemberId,
    pub change: MemberChange,
    /// The name of its section in the configuration.
    pub backend: String,
    /// All of its `server` line but the name and the weight.
    pub settings: String,
    pub commands: Vec<ServerCommand>,
}

/// A command of haproxy's runtime API about one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerCommand {
    /// The new server is disabled.
    Add(Weight),
    EnableCookie,
    EnableHealth,
    Enable,
    SetWeight(Weight),
    Disable,
    ShutdownSessions,
    /// haproxy refuses this while the server has connections.
    Delete,
}

impl ServerCommand {
    /// What haproxy answers when it has obeyed.
    pub fn success(self) -> &'static str {
        match self {
            Self::Add(_) => "New server registered.",
            Self::Delete => "Server deleted.",
            _ => "",
        }
    }
}

impl MemberUpdate {
    /// What haproxy calls the member in this backend.
    pub fn server(&self) -> String {
        format!("{}/{}", self.backend, self.member)
    }

    pub fn line(&self, command: ServerCommand) -> String {
        let server = self.server();
        match command {
            ServerCommand::Add(weight) => format!("add server {server} {} weight {weight} {KEEP_ALIVE}", self.settings),
            ServerCommand::EnableCookie => format!("enable dynamic-cookie backend {}", self.backend),
            ServerCommand::EnableHealth => format!("enable health {server}"),
            ServerCommand::Enable => format!("enable server {server}"),
            ServerCommand::SetWeight(weight) => format!("set weight {server} {weight}"),
            ServerCommand::Disable => format!("disable server {server}"),
            ServerCommand::ShutdownSessions => format!("shutdown sessions server {server}"),
            ServerCommand::Delete => format!("del server {server}"),
        }
    }

    /// The commands that end the member's sessions one by one, given haproxy's `show sess`.
    pub fn end_each_session(&self, sessions: &str) -> Vec<String> {
        let server = format!(" srv={} ", self.member);
        let ids = sessions.lines().filter(|line| line.contains(&server)).filter_map(|line| line.split_once(':'));
        ids.map(|(id, _)| format!("shutdown session {id}")).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberChange {
    Add(Weight),
    Reweight(Weight),
    /// A member whose drain is over loses its sessions too.
    Remove {
        end_sessions: bool,
    },
}

/// The runtime changes from `loaded` to `wanted`, or `None` when it takes a reload.
pub fn runtime_changes(loaded: &ProxySpec, wanted: &ProxySpec) -> Option<RuntimeChanges> {
    let mut old = Config::of(loaded);
    let mut new = Config::of(wanted);
    let old_certificates = take(&mut old.files.certificates);
    let certificates = take(&mut new.files.certificates);
    let weights = weights_updates(take(&mut old.files.maps), take(&mut new.files.maps))?;
    if old != new {
        return None;
    }
    let renewed = certificates.into_iter().filter(|(path, contents)| old_certificates.get(path) != Some(contents));
    let mut runtime_changes = RuntimeChanges {
        members: Vec::new(),
        weights,
        renewals: renewed.map(|(path, (listener, _))| (listener, path)).collect(),
    };
    let mut comparisons = 0;
    for backend in &new.backends {
        let Ok(words) = backend.server_words.joined(|words| Ok::<_, Infallible>(words.join(" ")));
        let settings = |member, server: &Server| {
            words.settings(server, Member::number(member), backend.check_timeout.is_some()).to_string()
        };
        let old_pool = loaded.pools.get(&backend.pool)?;
        let pool = wanted.pools.get(&backend.pool)?;
        comparisons += cookie_comparisons(backend, loaded, wanted);
        if comparisons > MOST_COOKIE_COMPARISONS {
            return None;
        }
        let mut add = |member, server: &Server, change| {
            runtime_changes.members.push(update(backend, member, settings(member, server), change))
        };
        let mut before = loaded.members_up(old_pool).peekable();
        let removal = |server: &Server| MemberChange::Remove {
            end_sessions: server.weight == Weight::ZERO && pool.options.drain_timeout.is_some(),
        };
        // Both are in the order of their ids.
        for (member, server) in wanted.members_up(pool) {
            while let Some((gone, old)) = before.next_if(|(old, _)| *old < member) {
                add(*gone, old, removal(old));
            }
            match before.next_if(|(old, _)| *old == member) {
                None => add(*member, server, MemberChange::Add(backend.weight(server))),
                Some((_, old)) if old == server => {}
                Some((_, old)) if settings(*member, old) != settings(*member, server) => return None,
                Some(_) => add(*member, server, MemberChange::Reweight(backend.weight(server))),
            }
        }
        for (gone, old) in before.filter(|_| !planted!(TuneForgetsRemovals)) {
            add(*gone, old, removal(old));
        }
    }
    // Additions first, so that swapping a pool's only member never leaves it empty.
    runtime_changes.members.sort_by_key(|update| update.change);
    Some(runtime_changes)
}

/// `None` if the maps differ in anything else.
fn weights_updates(old: BTreeMap<String, Map>, new: BTreeMap<String, Map>) -> Option<Vec<WeightsUpdate>> {
    let has_same_keys = |(old, new): (&Map, &Map)| old.keys().eq(new.keys());
    if !old.keys().eq(new.keys()) || !old.values().zip(new.values()).all(has_same_keys) {
        return None;
    }
    let mut updates = Vec::new();
    for (old_entries, (map, entries)) in old.into_values().zip(new) {
        let changed = entries.into_iter().filter(|(key, value)| old_entries.get(key) != Some(value));
        updates.extend(changed.map(|(key, value)| WeightsUpdate { map: map.clone(), key, value }));
    }
    if !updates.iter().all(|update| is_weights_entry(&update.key)) {
        return None;
    }
    Some(if planted!(NewWeightsAreNotSent) { Vec::new() } else { updates })
}

/// To give an added member its cookie, haproxy compares the cookies of all members with each other, and serves nobody
/// meanwhile. In a reload the new process does that, once, while the old one serves.
fn cookie_comparisons(backend: &Backend, loaded: &ProxySpec, wanted: &ProxySpec) -> usize {
    match (backend.sticks_by, loaded.pools.get(&backend.pool), wanted.pools.get(&backend.pool)) {
        (Some(Stickiness::InsertedCookie), Some(old_pool), Some(pool)) => {
            let is_added = |member| !old_pool.members.contains_key(member) || loaded.down.contains(member);
            let added = wanted.members_up(pool).filter(|(member, _)| is_added(*member)).count();
            added.saturating_mul(pool.members.len().saturating_pow(2))
        }
        _ => 0,
    }
}

fn update(backend: &Backend, member: MemberId, settings: String, change: MemberChange) -> MemberUpdate {
    let mut commands = Vec::new();
    match change {
        MemberChange::Add(weight) => {
            commands.push(ServerCommand::Add(weight));
            if backend.sticks_by == Some(Stickiness::InsertedCookie) {
                commands.push(ServerCommand::EnableCookie);
            }
            if backend.check_timeout.is_some() {
                commands.push(ServerCommand::EnableHealth);
            }
            commands.push(ServerCommand::Enable);
        }
        MemberChange::Reweight(weight) => commands.push(ServerCommand::SetWeight(weight)),
        MemberChange::Remove { end_sessions } => {
            commands.push(ServerCommand::Disable);
            if end_sessions {
                commands.push(ServerCommand::ShutdownSessions);
            }
            commands.push(ServerCommand::Delete);
        }
    }
    MemberUpdate { pool: backend.pool, member, change, backend: backend.name.to_string(), settings, commands }
}
