//! The rules that hold after every step, whatever the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use lbaasd_core::model::{Id, Leftover, ListenerId, LoadBalancerId};
use lbaasd_core::protocol::ProxySpec;
use serde_json::Value;

use super::requests;
use super::service::{self, Port, Service, port_of};
use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::{Audit, LBAAS, Shown, addresses};
use crate::io::sim::cluster::api_client::ApiClient;
use crate::io::sim::cluster::clients::Clients;
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::fakes::FOREIGN_RANGE;
use crate::io::sim::model::{Kind, Model};
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, reach_if};

#[derive(Default)]
pub struct Watch {
    balancers: BTreeMap<LoadBalancerId, Watched>,
    /// Those that were on a host when the store lost its memory, or was told to forget a host.
    forgotten: BTreeSet<LoadBalancerId>,
    /// Those behind v1's pools at the last audit. They are not among `balancers`.
    of_v1: BTreeSet<LoadBalancerId>,
    /// The store was replaced since the last audit, so what it shows has no history here.
    rewound: bool,
    /// A host may serve a load balancer before an audit has seen it.
    requests_taken: BTreeMap<LoadBalancerId, u64>,
    /// Those whose host was damaged before an audit had seen them.
    damaged_early: BTreeSet<LoadBalancerId>,
}

struct Watched {
    name: String,
    vip: IpAddr,
    status: String,
    expected: Service,
    /// What its hosts have served since `expected` last changed.
    served: Vec<Service>,
    /// All that they ever have, to any of which a backup may go back.
    history: Vec<Service>,
    /// The specs that its listeners had on each host when they were last looked at.
    specs: Vec<Option<Vec<(ListenerId, ProxySpec)>>>,
    /// Ports that it answered on while ACTIVE, and that nobody has given it leave to close.
    guarded: BTreeSet<Port>,
    /// Its host was damaged, and it has not been seen whole since.
    damaged: bool,
    /// The settings that its host may have had at each such damage.
    damaged_as: Vec<Service>,
    shown_connections: u64,
}

impl Watch {
    pub fn host_was_damaged(&mut self, id: LoadBalancerId) {
        if let Some(watched) = self.balancers.get_mut(&id) {
            watched.note_damage();
        } else {
            self.damaged_early.insert(id);
        }
        self.excuse(id);
    }

    /// Gives a load balancer leave to stop answering.
    pub fn excuse(&mut self, id: LoadBalancerId) {
        self.balancers.entry(id).and_modify(|watched| watched.guarded.clear());
    }

    /// Its load balancers are dropped at once, and their addresses are no longer kept for it.
    pub fn agent_is_deleted(&mut self, hosts: &[AgentNode]) {
        self.forget_all(hosts);
        for watched in self.balancers.values_mut() {
            watched.guarded.clear();
        }
    }

    /// Also those that no host has yet, since their orders may be on their way.
    fn forget_all(&mut self, hosts: &[AgentNode]) {
        self.forgotten.extend(&self.of_v1);
        self.forgotten
            .extend(self.balancers.keys().copied().chain(hosts.iter().flat_map(|node| node.host.lock().traces())));
    }

    pub fn store_was_replaced(
        &mut self,
        hosts: &[AgentNode],
        possible: &[Model],
        backed_up: &BTreeSet<LoadBalancerId>,
    ) {
        self.rewound = true;
        self.forget_all(hosts);
        let may_move_on_lan = hosts.len() > 1 && hosts[0].host.lock().lan_port.is_some();
        for (id, watched) in &mut self.balancers {
            watched.shown_connections = 0;
            // One that the backup knows goes back to what it was. Any other must serve on.
            if backed_up.contains(id) {
                // That may be on another host, which on a LAN is a move with a gap.
                watched.guarded.retain(|port| {
                    !may_move_on_lan
                        && possible.iter().all(|model| service::expected(model, &watched.name).contains_key(port))
                });
            }
        }
    }

    pub fn count_request(&mut self, id: LoadBalancerId) {
        *self.requests_taken.entry(id).or_default() += 1;
    }

    pub fn check_hosts(&mut self, hosts: &[AgentNode]) -> Checked<()> {
        let mut holders: BTreeMap<IpAddr, LoadBalancerId> = BTreeMap::new();
        for node in hosts {
            let mut host = node.host.lock();
            // A copy that takes over from a silent host has to do without what its own haproxy refuses.
            for id in std::mem::take(&mut host.proxies.refused_anew) {
                self.excuse(id);
            }
            // On a LAN the old port is lowered while the new one is raised. The trials limit how long that takes.
            let staged = host.orders.values().filter(|order| order.spec.as_ref().is_some_and(|spec| spec.staged));
            for order in staged.filter(|_| host.lan_port.is_some()) {
                self.excuse(order.id);
            }
            host.went_backwards
                .iter()
                .try_for_each(|how| Err(Rule::VersionsNeverGoBackwards.broken(format!("on {}, {how}", node.name))))?;
            super::networking::check_isolation(&host, &node.name)?;
            for (id, address) in host.kernel.addresses().filter(|(id, _)| !self.forgotten.contains(id)) {
                let other = *holders.entry(address).or_insert(id);
                Rule::NoAddressIsGivenOutTwice
                    .holds(other == id, || format!("hosts have {address} for both {id} and {other}"))?;
            }
        }
        for (id, watched) in
            self.balancers.iter_mut().filter(|(_, watched)| !watched.status.is_empty() || !watched.guarded.is_empty())
        {
            if !watched.has_other_specs(hosts, *id) {
                continue;
            }
            let served = service::served(hosts, *id, watched.vip);
            for port in &watched.guarded {
                let answers = served.iter().any(|service| service.contains_key(port));
                Rule::ServingNeverStops
                    .holds(answers, || format!("{} no longer answers on port {port}", watched.name))?;
            }
            for service in &served {
                watched.note_served(service);
            }
        }
        Ok(())
    }

    pub fn check_audit(
        &mut self,
        audit: &Audit,
        before: &Audit,
        client: &ApiClient,
        clients: &Clients,
        hosts: &[AgentNode],
    ) -> Checked<()> {
        let rewound = std::mem::take(&mut self.rewound);
        self.of_v1.clone_from(&audit.of_v1);
        self.check_addresses(audit, Some(before).filter(|_| !rewound), hosts)?;
        reach_if(audit.orphans.len() > before.orphans.len(), Situation::OrphanListed);
        let mut absent: BTreeSet<LoadBalancerId> = self.balancers.keys().copied().collect();
        for (name, shown) in audit.of_kind(Kind::LoadBalancer) {
            let Some((id, vip)) = shown.balancer() else { continue };
            absent.remove(&id);
            let watched = self.balancers.entry(id).or_insert_with(|| Watched::new(name, vip));
            let was_active = watched.status == "ACTIVE";
            watched.note_status(shown, clients);
            let statistics = client.get(&format!("{LBAAS}/loadbalancers/{id}/stats"), "stats")?;
            watched.check_counters(&statistics, self.requests_taken.get(&id).copied().unwrap_or_default())?;
            if !self.forgotten.contains(&id) {
                check_reserved(audit, client, id, hosts)?;
            }
            let model = &clients.possible()[0];
            let expected = service::expected(model, name);
            let served = service::served(hosts, id, vip);
            let has_changed = expected != watched.expected;
            if has_changed || rewound {
                // To apply a new change, the host has to mend any damage that it can see.
                let is_hung =
                    |node: &AgentNode| node.host.lock().proxies.running.get(&id).is_some_and(|process| process.hung);
                watched.damaged &= rewound || hosts.iter().any(is_hung);
                // A change to the settings that the host already has, as after an undo or a restore, gives it nothing to
                // apply. The check cannot tell which it has, so each is excused until it has been seen whole.
                watched.damaged |= watched.damaged_as.contains(&expected);
                (watched.expected, watched.served) =
                    (expected, if rewound { watched.history.clone() } else { served.clone() });
            }
            if self.damaged_early.remove(&id) {
                watched.note_damage();
            }
            if shown.status() == "ACTIVE" {
                // Its host may have got there before the API first showed it.
                for service in &served {
                    watched.note_served(service);
                }
                watched.check_active(audit)?;
                let is_whole = audit.shown.values().all(|part| part.root != *name || part.status() == "ACTIVE");
                if (has_changed || !was_active) && is_whole && !self.forgotten.contains(&id) {
                    let found = requests::forbidden_outcome(model, (name, id, vip), hosts, client);
                    found
                        .map_or(Ok(()), |how| Err(Rule::RequestsMatchTheModel.broken(format!("ACTIVE, but {how}"))))?;
                }
                let undisturbed =
                    clients.under_way().all(|call| !call.may_stop_traffic) && !self.forgotten.contains(&id);
                // A namespace that has lost its name serves on until it is rebuilt, and a stale copy until it is removed.
                let copies: Vec<_> = hosts.iter().filter(|node| node.host.lock().traces().contains(&id)).collect();
                let intact = copies.len() == model.copies(name)
                    && copies.iter().all(|node| node.host.lock().kernel.inspect(id).namespace);
                if undisturbed
                    && intact
                    && !shown.text("status_reason").contains("refused")
                    && served.contains(&watched.expected)
                {
                    (watched.guarded, watched.damaged) = (watched.expected.keys().cloned().collect(), false);
                    watched.damaged_as.clear();
                }
            }
        }
        for id in absent {
            let was_shown =
                self.balancers.get_mut(&id).is_some_and(|watched| !std::mem::take(&mut watched.status).is_empty());
            reach_if(
                was_shown && !rewound && hosts.iter().any(|node| node.host.lock().traces().contains(&id)),
                Situation::DeletedIntoTombstone,
            );
        }
        Ok(())
    }

    /// No two ports share an address, and no new port gets one that a host still has.
    fn check_addresses(&self, audit: &Audit, before: Option<&Audit>, hosts: &[AgentNode]) -> Checked<()> {
        let mut given = BTreeSet::<IpAddr>::new();
        let numbered = |port| {
            std::iter::repeat(port).zip(addresses(Value::get(port, "fixed_ips").unwrap_or(&Value::Null)).enumerate())
        };
        for (port, (index, address)) in audit.ports.iter().flat_map(numbered) {
            Rule::NoAddressIsGivenOutTwice.holds(given.insert(address), || format!("two ports have {address}"))?;
            let Some(before) = before.filter(|before| before.ports.iter().all(|old| old["id"] != port["id"])) else {
                continue;
            };
            let owner = port["device_id"].as_str().and_then(|device| Id::parse(device.strip_prefix("lb-")?));
            // A controller cannot keep clear of what it has forgotten, until a host tells it.
            let is_known = |id: &LoadBalancerId| {
                !self.forgotten.contains(id)
                    || before.orphans.iter().any(|orphan| holds(orphan, *id, &port["fixed_ips"][index]))
            };
            for node in hosts {
                let other = node
                    .host
                    .lock()
                    .kernel
                    .addresses()
                    .find(|(id, held)| *held == address && Some(*id) != owner && is_known(id));
                Rule::NoAddressIsGivenOutTwice
                    .holds(other.is_none(), || format!("{address} was given out while {} has {other:?}", node.name))?;
            }
        }
        Ok(())
    }
}

/// An address stays its port's, or a tombstone's, for as long as a host has it, so that nobody else can be given it.
fn check_reserved(audit: &Audit, client: &ApiClient, id: LoadBalancerId, hosts: &[AgentNode]) -> Checked<()> {
    let has_tombstone = |address: &IpAddr| {
        client.controller.snapshot().is_some_and(|snapshot| {
            snapshot.records.under(id).flat_map(Leftover::fixed_ips).any(|ip| ip.ip_address == *address)
        })
    };
    let is_reserved = |address: &IpAddr| {
        let has_port = audit.ports.iter().any(|port| addresses(&port["fixed_ips"]).any(|own| own == *address));
        // One that somebody added by hand was never given out.
        has_port || has_tombstone(address) || FOREIGN_RANGE.contains(address)
    };
    hosts.iter().try_for_each(|node| {
        let loose = node.host.lock().kernel.addresses().find(|(owner, address)| *owner == id && !is_reserved(address));
        Rule::NoAddressIsGivenOutTwice
            .holds(loose.is_none(), || format!("{} has {loose:?}, which is free again", node.name))
    })
}

fn holds(orphan: &Value, id: LoadBalancerId, fixed_ip: &Value) -> bool {
    let mut addresses = orphan["fixed_ips"].as_array().into_iter().flatten();
    orphan["loadbalancer_id"] == id.to_string() && addresses.any(|ip| ip == fixed_ip)
}

impl Watched {
    fn new(name: &str, vip: IpAddr) -> Self {
        let (status, expected, served, history, guarded) = Default::default();
        Self {
            name: name.into(),
            vip,
            status,
            expected,
            served,
            history,
            specs: Vec::new(),
            guarded,
            damaged: false,
            damaged_as: Vec::new(),
            shown_connections: 0,
        }
    }

    /// Comparing specs costs far less than describing them.
    fn has_other_specs(&mut self, hosts: &[AgentNode], id: LoadBalancerId) -> bool {
        let mut differs = false;
        self.specs.resize(hosts.len(), None);
        for (node, known) in hosts.iter().zip(&mut self.specs) {
            let host = node.host.lock();
            let found = host.service(id, self.vip);
            if found != known.as_ref().map(|known| known.iter().map(|(id, spec)| (*id, spec)).collect()) {
                *known = found.map(|found| found.into_iter().map(|(id, spec)| (id, spec.clone())).collect());
                differs = true;
            }
        }
        differs
    }

    fn note_damage(&mut self) {
        self.damaged = true;
        self.damaged_as.extend(self.served.iter().chain([&self.expected]).cloned());
    }

    fn note_served(&mut self, service: &Service) {
        for list in [&mut self.served, &mut self.history].into_iter().filter(|list| !list.contains(service)) {
            list.push(service.clone());
        }
    }

    fn note_status(&mut self, shown: &Shown, clients: &Clients) {
        let before = self.status.as_str();
        let now = shown.status();
        let reason = shown.text("status_reason");
        if before == now {
            return;
        }
        tracing::info!("{} ({}) is {now}. {reason}", self.name, shown.id);
        reach_if(before == "ERROR" && now == "ACTIVE", Situation::ErrorHealed);
        reach_if(reason.starts_with("No agent"), Situation::WaitedForAnAgent);
        reach_if(reason.contains("is still held"), Situation::AddressHeldByLeftover);
        reach_if(before == "ACTIVE" && clients.is_idle(), Situation::DriftReopenedALoadBalancer);
        self.status = now.into();
    }

    fn check_counters(&mut self, statistics: &Value, truth: u64) -> Checked<()> {
        let name = &self.name;
        let before = self.shown_connections;
        let now = statistics["total_connections"].as_u64().unwrap_or_default();
        self.shown_connections = now;
        Rule::CountersNeverFall.holds(now >= before, || format!("{name} went from {before} connections to {now}"))?;
        Rule::CountersAreTrue.holds(now <= truth, || format!("{name} shows {now} connections, and has had {truth}"))
    }

    /// A listener that is in ERROR, or whose pool is, may still serve an older version.
    fn check_active(&self, audit: &Audit) -> Checked<()> {
        let parts = || audit.shown.iter().filter(|(_, shown)| shown.root == self.name);
        if let Some((name, shown)) = parts().find(|(_, shown)| shown.status().starts_with("PENDING")) {
            return Err(Rule::ActiveWasApplied.broken(format!(
                "{} is ACTIVE over {name}, which is {}",
                self.name,
                shown.status()
            )));
        }
        let in_error = |id: &str| parts().any(|(_, shown)| shown.id == id && shown.status() == "ERROR");
        let listeners = parts().map(|(_, shown)| shown).filter(|shown| shown.kind == Kind::Listener);
        let set_aside = listeners.filter(|listener| {
            let mut policies = parts().filter(|(_, policy)| policy.text("listener_id") == listener.id);
            in_error(&listener.id)
                || in_error(listener.text("default_pool_id"))
                || policies.any(|(_, policy)| policy.target_pools().any(in_error))
        });
        let set_aside: BTreeSet<Port> = set_aside.map(|listener| port_of(&listener.view)).collect();
        reach_if(!set_aside.is_empty(), Situation::PartSetAside);
        let rest = |service: &Service| -> Service {
            service
                .iter()
                .filter(|(port, _)| !set_aside.contains(*port))
                .map(|(port, how)| (port.clone(), how.clone()))
                .collect()
        };
        let applied = self.damaged || self.served.iter().any(|served| rest(served) == rest(&self.expected));
        Rule::ActiveWasApplied.holds(applied, || {
            format!(
                "{} is ACTIVE as {}, and has only served {}",
                self.name,
                serde_json::json!(self.expected),
                serde_json::json!(self.served)
            )
        })
    }
}
