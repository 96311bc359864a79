//! The servers of a running haproxy, as its runtime API changes them.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use lbaasd_core::dataplane::haproxy::{LingeringMembers, MemberUpdate, ServerCommand};
use lbaasd_core::model::{MemberId, PoolId, Server};
use lbaasd_core::protocol::ProxySpec;

use crate::io::sim::situations::{Situation, reach_if};

/// Those that take clients.
pub type EnabledServers = BTreeMap<PoolId, BTreeMap<MemberId, Server>>;

/// By haproxy's name for each.
#[derive(Default)]
pub struct DisabledServers(BTreeMap<String, DisabledServer>);

struct DisabledServer {
    server: Server,
    has_connections: bool,
}

impl DisabledServers {
    /// Obeys the commands that the agent would send, and returns the servers that are then enabled.
    pub fn update(
        &mut self,
        lingering: &mut LingeringMembers,
        updates: &[MemberUpdate],
        before: &ProxySpec,
        wanted: &ProxySpec,
    ) -> anyhow::Result<EnabledServers> {
        let mut enabled = EnabledServers::new();
        for (id, pool) in &before.pools {
            enabled.insert(*id, before.members_up(pool).map(|(id, server)| (*id, *server)).collect());
        }
        for update in updates {
            let name = update.server();
            let member = update.member;
            let members = enabled.get_mut(&update.pool).context("No such backend.")?;
            let server_in = |spec: &ProxySpec| spec.pools.get(&update.pool)?.members.get(&member).copied();
            for command in lingering.commands_for(update) {
                match command {
                    ServerCommand::Add(_) => {
                        ensure!(!self.0.contains_key(&name), "Already exists a server with the same name in backend.");
                        let server = server_in(wanted).context("No such server.")?;
                        self.0.insert(name.clone(), DisabledServer { server, has_connections: false });
                    }
                    ServerCommand::Enable => {
                        let disabled = self.0.remove(&name).context("No such server.")?;
                        reach_if(disabled.has_connections, Situation::LingeringMemberReturned);
                        members.insert(member, disabled.server);
                    }
                    ServerCommand::SetWeight(weight) => {
                        let disabled = self.0.get_mut(&name).map(|disabled| &mut disabled.server);
                        disabled.or(members.get_mut(&member)).context("No such server.")?.weight = weight;
                    }
                    ServerCommand::Disable => {
                        members.remove(&member);
                        let server = server_in(before).context("No such server.")?;
                        // Half of all members have a client that stays for good.
                        let has_connections = member.uuid().as_u128() % 2 == 1;
                        self.0.insert(name.clone(), DisabledServer { server, has_connections });
                    }
                    ServerCommand::ShutdownSessions => {
                        self.0.get_mut(&name).context("No such server.")?.has_connections = false;
                    }
                    ServerCommand::Delete => {
                        if self.0.get(&name).is_some_and(|disabled| !disabled.has_connections) {
                            self.0.remove(&name);
                            lingering.deleted(update);
                        }
                    }
                    ServerCommand::EnableCookie | ServerCommand::EnableHealth => {}
                }
            }
        }
        Ok(enabled)
    }
}
