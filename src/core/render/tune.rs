//! Member changes that a running haproxy can take without a reload.

use std::collections::BTreeMap;

use super::RenderError;
use super::view::{Config, ServerLine, Stickiness};
use crate::core::agent::Loaded;
use crate::core::model::{MemberId, PoolId, Weight};
use crate::core::protocol::ProxySpec;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tune {
    pub pool: PoolId,
    pub member: MemberId,
    pub change: MemberChange,
    /// Lines for haproxy's runtime API, each with the whole reply that means success.
    pub commands: Vec<(String, &'static str)>,
}

impl Tune {
    /// The commands that end the member's sessions one by one, given haproxy's `show sess`.
    pub fn end_each_session(&self, sessions: &str) -> Vec<String> {
        let server = format!(" srv={} ", self.member);
        let ids = sessions.lines().filter(|line| line.contains(&server)).filter_map(|line| line.split_once(':'));
        ids.map(|(id, _)| format!("shutdown session {id}")).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberChange {
    Add,
    Reweight(Weight),
    /// A member whose drain is over loses its sessions too.
    Remove {
        end_sessions: bool,
    },
}

/// The runtime changes from `loaded` to `wanted`, or `None` when it takes a reload.
pub fn tunes(loaded: &Loaded, wanted: &ProxySpec) -> Result<Option<Vec<Tune>>, RenderError> {
    let (mut old, mut new) = (Config::of(&loaded.spec), Config::of(wanted));
    let take_servers = |config: &mut Config| -> Vec<BTreeMap<MemberId, ServerLine>> {
        let servers = config.backends.iter_mut().map(|backend| std::mem::take(&mut backend.servers));
        servers.map(|servers| servers.into_iter().map(|server| (server.member, server)).collect()).collect()
    };
    let (old_servers, new_servers) = (take_servers(&mut old), take_servers(&mut new));
    if old != new || super::haproxy(&loaded.spec)?.loaded.digest != loaded.digest {
        return Ok(None);
    }
    let mut tunes = Vec::new();
    for ((backend, mut old), new) in new.backends.iter().zip(old_servers).zip(new_servers) {
        let tune = |member, change, commands| Tune { pool: backend.pool, member, change, commands };
        for (member, ServerLine { settings, weight, .. }) in new {
            let server = format!("{}/{member}", backend.name);
            match old.remove(&member) {
                Some(before) if before.settings != settings => return Ok(None),
                Some(before) if before.weight == weight => {}
                Some(_) => tunes.push(tune(
                    member,
                    MemberChange::Reweight(weight),
                    vec![(format!("set weight {server} {weight}"), "")],
                )),
                None => {
                    let mut commands = vec![(
                        format!("add server {server} {} weight {weight}", settings.join(" ")),
                        "New server registered.",
                    )];
                    if backend.sticks_by == Some(Stickiness::InsertedCookie) {
                        commands.push((format!("enable dynamic-cookie backend {}", backend.name), ""));
                    }
                    commands.extend(backend.check_timeout.map(|_| (format!("enable health {server}"), "")));
                    commands.push((format!("enable server {server}"), ""));
                    tunes.push(tune(member, MemberChange::Add, commands));
                }
            }
        }
        for (member, ServerLine { weight, .. }) in old {
            let server = format!("{}/{member}", backend.name);
            let mut commands = vec![(format!("disable server {server}"), "")];
            let is_drained = weight == Weight::ZERO
                && wanted.pools.get(&backend.pool).is_some_and(|pool| pool.options.drain_timeout.is_some());
            commands.extend(is_drained.then(|| (format!("shutdown sessions server {server}"), "")));
            commands.push((format!("del server {server}"), "Server deleted."));
            tunes.push(tune(member, MemberChange::Remove { end_sessions: is_drained }, commands));
        }
    }
    // Additions first, so that swapping a pool's only member never leaves it empty.
    tunes.sort_by_key(|tune| tune.change);
    Ok(Some(tunes))
}
