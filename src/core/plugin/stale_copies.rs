//! Old copies that may still get traffic after a move. A change that such a copy lacks is not ACTIVE.

use std::collections::BTreeMap;

use super::Plugin;
use super::status::Status;
use crate::model::*;
use crate::protocol::{HostNetwork, Neighbour, Reach};
use crate::time::Uptime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaleCopy {
    host: HostName,
    pub applied: Generation,
    clients: Clients,
    since: Uptime,
    /// It has been there for longer than a change may be pending.
    is_overdue: bool,
}

/// What is known of an old copy's clients, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Clients {
    /// Its agent has yet to remove it, or a witness to ask for it.
    Unknown,
    /// A fence keeps other hosts from it, but not its own.
    FromItsHost,
    /// Nothing can fence it on a physical network.
    FromTheNetwork,
}

impl StaleCopy {
    pub(super) fn is_known_to_answer(&self) -> bool {
        self.clients == Clients::FromTheNetwork
    }

    pub(super) fn reason(&self) -> String {
        let host = &self.host;
        match self.clients {
            Clients::Unknown => format!("It is not known yet whether its old copy on {host} still answers."),
            Clients::FromItsHost => format!(
                "Its old copy on {host} may still serve the machines on that host, and takes no changes. \
                 Start the agent there, or delete that agent."
            ),
            Clients::FromTheNetwork => format!(
                "Its old copy on {host} still answers on the physical network, and takes no changes. \
                 Start the agent there, or take that host off the network."
            ),
        }
    }

    /// That of a change which it lacks.
    pub(super) fn status(&self, changed: &Lifecycle) -> Status {
        let waits = self.clients == Clients::Unknown && !self.is_overdue;
        let provisioning = match (waits, changed.deleted) {
            (true, true) => ProvisioningStatus::PendingDelete,
            (true, false) => ProvisioningStatus::PendingUpdate,
            (false, _) => ProvisioningStatus::Error,
        };
        Status { provisioning, reason: Some(self.reason()) }
    }
}

/// What the probes of moved ports have found. `None` is a probe that has no result yet.
pub(super) type MovedPorts<'a> = BTreeMap<&'a Neighbour, Option<Reach>>;

impl Plugin {
    pub(super) fn find_stale_copies(&mut self, moved: &MovedPorts) {
        let left = self.state.records.all::<Leftover>().map(|leftover| leftover.load_balancer);
        let stale = left.filter_map(|id| Some((id, self.worst_stale_copy(id, moved)?))).collect();
        self.state.stale_copies = stale;
    }

    /// For when an old copy has come or gone, or its agent is back. The next review adds what the witnesses say.
    pub(super) fn recheck_stale_copies(&mut self, id: LoadBalancerId) {
        match self.worst_stale_copy(id, &MovedPorts::new()) {
            Some(stale) => {
                self.state.stale_copies.insert(id, stale);
                self.review_soon();
            }
            None => _ = self.state.stale_copies.remove(&id),
        }
    }

    fn worst_stale_copy(&self, id: LoadBalancerId, moved: &MovedPorts) -> Option<StaleCopy> {
        let stale = |leftover: &Leftover| {
            let clients = self.clients_of(leftover, moved)?;
            let applied = match (leftover.replaced, leftover.fate) {
                (Some(replaced), _) => replaced.applied,
                // One that a restored backup does not know of counts only while it is heard to answer.
                _ if clients != Clients::FromTheNetwork => return None,
                (None, LeftoverKind::Orphan { held: generation } | LeftoverKind::Tombstone { removal: generation }) => {
                    generation
                }
            };
            Some((applied, clients, leftover.host.clone()))
        };
        let all: Vec<_> = self.state.records.under::<Leftover, _>(id).filter_map(stale).collect();
        let applied = all.iter().map(|(applied, ..)| *applied).min()?;
        let (_, clients, host) = all.into_iter().max_by_key(|(_, clients, _)| *clients)?;
        let since = self.state.stale_copies.get(&id).map_or(self.now.uptime, |known| known.since);
        let is_overdue = self.now.uptime.since(since) >= self.state.settings.apply_timeout;
        Some(StaleCopy { host, applied, clients, since, is_overdue })
    }

    /// `None` when it has none, or when its host is taken for dead.
    fn clients_of(&self, leftover: &Leftover, moved: &MovedPorts) -> Option<Clients> {
        if planted!(OldCopyIsForgotten) {
            return None;
        }
        if self.state.is_alive(leftover.agent) {
            return Some(Clients::Unknown);
        }
        let records = &self.state.records;
        let host = &leftover.host;
        let network = records.get(leftover.ports.first()?.network)?;
        let evidence = self.state.evidence.hosts.get(host).filter(|evidence| evidence.runs);
        let Some(physical) = &network.physical else {
            let has_clients = network.gateway_host.as_ref() == Some(host)
                || records.find::<Port>(Key::Guest(network.id, host.clone())).is_some();
            return (evidence.is_some() && has_clients).then_some(Clients::FromItsHost);
        };
        match records.successor_of(leftover).and_then(|(_, port)| *moved.get(&port)?) {
            Some(Reach::AnsweredTwice) if !planted!(SecondAnswerIsIgnored) => Some(Clients::FromTheNetwork),
            Some(_) => None,
            None => {
                let is_connected = !evidence?.cuts.contains_key(&HostNetwork::carrying(Some(physical)));
                is_connected.then_some(Clients::Unknown)
            }
        }
    }
}
