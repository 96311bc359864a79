//! BIRD, as far as it decides which routes a router hears from a host.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::ensure;
use lbaasd_core::agent::{Event, Step};
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{BgpRoutes, BgpSession, BgpSessions, Peerings};

use super::{Cable, FakeHost};
use crate::io::sim::situations::elapsed;

const TIME_TO_CONNECT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Bird {
    pub is_installed: bool,
    /// On the host's disk.
    pub peerings: Peerings,
    pub routes: BTreeMap<LoadBalancerId, BgpRoutes>,
    /// Empty while it does not run.
    started_at: Option<Duration>,
    /// As with a wrong password.
    pub is_refused_by_the_router: bool,
    /// Copies that a fault has damaged and whose agent has not acted yet, each with whether it has looked since.
    pub damaged: BTreeMap<LoadBalancerId, bool>,
}

impl Bird {
    pub(super) fn note_inspection(&mut self, id: LoadBalancerId) {
        self.damaged.entry(id).and_modify(|was_seen| *was_seen = true);
    }

    pub(super) fn note_step(&mut self, id: LoadBalancerId, step: &Step) {
        let is_planned = !matches!(step, Step::Save(_) | Step::Announce(_) | Step::RenameNamespace);
        if is_planned && self.damaged.get(&id) == Some(&true) {
            self.damaged.remove(&id);
        }
    }

    /// Its files stay.
    pub fn kill(&mut self) {
        self.started_at = None;
        self.routes.clear();
    }
}

impl FakeHost {
    /// BFD is taken to notice a cut at once.
    pub fn has_bgp_session(&self) -> bool {
        self.bird.started_at.is_some_and(|at| elapsed() >= at + TIME_TO_CONNECT)
            && !self.bird.is_refused_by_the_router
            && self.lan_cable() == Some(Cable::Connected)
    }

    /// Whether a copy has its VIP and something that answers there, wired or not.
    pub fn is_built(&self, id: LoadBalancerId, vip: IpAddr) -> bool {
        let mut namespaces = self.kernel.namespaces.iter().filter(|it| it.owner == id && it.has(vip));
        namespaces.any(|it| it.table.is_some() || self.proxies.running.contains_key(&id))
    }

    pub(super) fn peer(&mut self, peerings: Option<Peerings>) -> BgpSessions {
        if let Some(peerings) = peerings {
            self.bird.peerings = peerings;
        }
        self.run_bird();
        let is_established = self.has_bgp_session();
        let session =
            BgpSession { is_established, state: if is_established { "Established" } else { "Connect" }.into() };
        self.bird.peerings.keys().map(|peer| (*peer, session.clone())).collect()
    }

    pub(super) fn announce_routes(&mut self, id: LoadBalancerId, routes: &BgpRoutes) -> anyhow::Result<()> {
        self.run_bird();
        ensure!(!self.bird.peerings.is_empty(), "the host has not been told its BGP peers");
        self.bird.routes.insert(id, routes.clone());
        Ok(())
    }

    fn run_bird(&mut self) {
        if self.bird.peerings.is_empty() {
            return self.bird.kill();
        }
        if self.bird.started_at.is_none() {
            self.bird.started_at = Some(elapsed());
            // The real driver knows whose routes the last BIRD had.
            let announced = self.orders.iter().filter(|(_, order)| order.spec.iter().any(|it| it.bgp_routes.is_some()));
            for ((id, _), (events, _)) in announced.zip(self.listeners.iter().cycle()) {
                drop(events.try_send(Event::Stopped(*id)));
            }
        }
    }
}
