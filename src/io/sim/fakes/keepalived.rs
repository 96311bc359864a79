//! keepalived, as far as VRRP decides who has a pair's VIPs.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use lbaasd_core::agent::{Event, Keepalived};
use lbaasd_core::dataplane::keepalived::Vrrp;
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::LinkName;

use super::FakeHost;
use super::fabric::{Fabric, Station, View};
use crate::io::sim::situations::{Situation, reach_if};

/// A load balancer's copy, by the index of its host.
type Holder = (usize, LoadBalancerId);

pub struct Daemon {
    pub namespace: u64,
    vrrp: Vrrp,
    link: LinkName,
    priority: u8,
    is_master: bool,
    /// Rounds for which it has heard no master.
    silence: u8,
    has_heard_one: bool,
}

impl FakeHost {
    pub(super) fn inspect_keepalived(&self, id: LoadBalancerId) -> Keepalived {
        match self.keepaliveds.get(&id) {
            None => Keepalived::Absent,
            Some(None) => Keepalived::Stopped,
            Some(Some(daemon)) => Keepalived::Running(daemon.vrrp.text.clone()),
        }
    }

    pub fn vrrp_priority(&self, id: LoadBalancerId) -> Option<u8> {
        Some(self.keepaliveds.get(&id)?.as_ref()?.priority)
    }

    pub(super) fn stop_keepalived(&mut self, id: LoadBalancerId, whole: bool) {
        self.keepaliveds.entry(id).and_modify(|daemon| *daemon = None);
        if whole {
            if let Ok(namespace) = self.kernel.named(id) {
                namespace.shared_vips.clear();
            }
            self.keepaliveds.remove(&id);
        }
    }

    pub(super) fn run_keepalived(&mut self, id: LoadBalancerId, vrrp: &Vrrp, whole: bool) -> anyhow::Result<()> {
        self.stop_keepalived(id, true);
        let daemon = Daemon {
            namespace: self.kernel.named(id)?.serial,
            vrrp: vrrp.clone(),
            link: interface(vrrp)?,
            priority: setting(vrrp, "priority ")?.parse()?,
            is_master: false,
            silence: 0,
            has_heard_one: false,
        };
        self.keepaliveds.insert(id, whole.then_some(daemon));
        Ok(())
    }

    pub(super) fn reload_keepalived(&mut self, id: LoadBalancerId, vrrp: &Vrrp) -> anyhow::Result<()> {
        let daemon = self.keepaliveds.get_mut(&id).and_then(Option::as_mut).context("it is not running")?;
        // To keepalived, an instance on another interface is a new one.
        if daemon.link != interface(vrrp)? {
            return self.run_keepalived(id, vrrp, true);
        }
        let priority = setting(vrrp, "priority ")?.parse()?;
        self.raised_priorities += u64::from(priority > daemon.priority);
        daemon.priority = priority;
        daemon.vrrp = vrrp.clone();
        Ok(())
    }

    /// Its addresses stay behind.
    pub fn kill_keepalived(&mut self, id: LoadBalancerId) {
        if self.keepaliveds.get_mut(&id).and_then(Option::take).is_some()
            && let Some((events, _)) = &self.listeners
        {
            let _ = events.try_send(Event::Stopped(id));
        }
        self.settle([]);
    }
}

fn setting<'a>(vrrp: &'a Vrrp, name: &str) -> anyhow::Result<&'a str> {
    vrrp.text.lines().find_map(|line| line.trim().strip_prefix(name)).context("a bad configuration")
}

fn interface(vrrp: &Vrrp) -> anyhow::Result<LinkName> {
    LinkName::recognise(setting(vrrp, "interface ")?).context("a bad interface")
}

impl Fabric {
    /// One round, which stands for 50 ms. Returns whether anybody is still waiting for a master.
    pub fn elect(&self) -> bool {
        let mut view = self.view();
        let copies: Vec<Holder> =
            (0..view.0.len()).flat_map(|host| view.0[host].keepaliveds.keys().map(move |id| (host, *id))).collect();
        let mut undecided = false;
        view.advertise_on_lan(&copies);
        for (host, id) in copies.iter().copied() {
            let heard = view.master_heard_by((host, id), &copies);
            let host = &mut *view.0[host];
            let Some(Some(daemon)) = host.keepaliveds.get_mut(&id) else { continue };
            let was_master = daemon.is_master;
            match heard {
                // Its link has no carrier.
                None => (daemon.is_master, daemon.silence) = (false, 0),
                Some(Some(priority)) => {
                    (daemon.silence, daemon.has_heard_one) = (0, true);
                    daemon.is_master &= daemon.priority > priority;
                    reach_if(was_master && !daemon.is_master, Situation::SplitPairHealed);
                }
                Some(None) if was_master => {}
                Some(None) => {
                    daemon.silence += 1;
                    daemon.is_master = daemon.silence >= if daemon.priority >= 140 { 10 } else { 11 };
                    reach_if(daemon.is_master && daemon.has_heard_one, Situation::StandbyTookOver);
                    undecided = true;
                }
            }
            if daemon.is_master != was_master {
                let vips = daemon.vrrp.vips.iter().copied().filter(|_| daemon.is_master).collect();
                if let Some(namespace) = host.kernel.with_serial(daemon.namespace) {
                    (namespace.shared_vips, namespace.vip_link) = (Clone::clone(&vips), None);
                }
                host.activity += 1;
            }
        }
        undecided
    }
}

impl View<'_> {
    fn station_of(&self, (host, id): Holder) -> Option<(Station<'_>, &Daemon)> {
        let daemon = self.0[host].keepaliveds.get(&id)?.as_ref()?;
        let (bridge, mac) = self.0[host].kernel.plug_of(daemon.namespace, &daemon.link)?;
        Some((Station { host: Some(host), bridge, mac }, daemon))
    }

    /// A master's advertisements keep the switch informed. A standby sends none.
    fn advertise_on_lan(&mut self, copies: &[Holder]) {
        for copy in copies {
            if let Some((station, _)) = self.station_of(*copy).filter(|(_, daemon)| daemon.is_master) {
                let bridge = station.bridge.clone();
                let mac = station.mac;
                self.0[copy.0].broadcast_from(&bridge, mac, Duration::ZERO);
            }
        }
    }

    /// `None` when the copy is not on the network, and else the priority of a master that it hears.
    fn master_heard_by(&self, copy: Holder, copies: &[Holder]) -> Option<Option<u8>> {
        let (own, _) = self.station_of(copy)?;
        let others = copies.iter().filter(|other| other.1 == copy.1).filter_map(|other| self.station_of(*other));
        let masters =
            others.filter(|(other, daemon)| daemon.is_master && other.mac != own.mac && other.bridge == own.bridge);
        Some(
            masters
                .filter(|(other, _)| self.carry(*other, Some(own.mac)).contains(&copy.0))
                .map(|(_, daemon)| daemon.priority)
                .max(),
        )
    }

    /// Whether a copy has a VIP itself, or gets an answer from it.
    pub(super) fn is_elected(&self, copy: Holder, vip: IpAddr) -> bool {
        self.station_of(copy).is_some_and(|(own, _)| !self.answering(own, vip).is_empty())
    }
}
