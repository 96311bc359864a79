//! What a settled cluster must survive. Each run ends with one of these, on a host that its seed picks.
//!
//! Only here is nothing else wrong, so only here can time limits be kept, and every host that has
//! not been cut off be held to what the controller has decided.

mod attached_port;
mod credentials;
mod diagnosis;
mod held_address;
mod interrupted_change;
mod lan;
mod months;
mod objections;
mod restore;
mod security_groups;
mod sizing;
mod slow_start;
mod stuck_port;
mod takeover;
mod topology;
mod witnesses;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use lbaasd_core::enum_with_all;
use lbaasd_core::model::{LoadBalancerId, ProtocolVersion};

use self::lan::Overlaps;
use super::{Node, STEP_LIMIT, TICK, World};
use crate::io::sim::model::Kind;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::site::vip_bridge;
use crate::io::sim::situations::{Situation, elapsed, reach_if};

pub const MOVE_LIMIT: Duration = Duration::from_secs(10);
/// An old copy whose port is lowered in the middle of a change can wait twice for a carrier, 5 s each, before it goes.
const DRAIN_LIMIT: Duration = Duration::from_secs(12);
const TAKEOVER_LIMIT: Duration = Duration::from_secs(1);
/// Each simulated step takes up to 90 ms, and an L2 agent takes one at a time for each network's tunnel.
pub const DARK_LIMIT: Duration = Duration::from_secs(2);
/// The wait for a controller, and time to rebuild.
const BLACKOUT_LIMIT: Duration = Duration::from_secs(45);

enum_with_all! {
    Trial { PowerLoss, Partition, Drain, ControllerCutOff, ControllerRestart, Blackout, StoppedAgent, PulledCable, BriefCut, OneAfterAnother, }
}

/// A load balancer, as it stood before the trial.
pub struct Subject {
    pub name: String,
    pub id: LoadBalancerId,
    pub vip: IpAddr,
    pub hosts: BTreeSet<usize>,
    /// Some other host fits it.
    pub can_move: bool,
    pub fits_everywhere: bool,
}

impl World<'_> {
    pub fn hold_trial(&mut self, seed: u64) -> Checked<()> {
        let pick = seed as usize;
        let kinds = Trial::ALL.len();
        // The shift lets every trial meet what else depends on the seed's last digit, such as several controllers.
        let trial = Trial::ALL[(pick % kinds + pick / 200) % kinds];
        self.run_trial(trial, pick / kinds)?;
        if trial == Trial::BriefCut && self.hosts.len() >= 3 && self.has_witnesses() {
            self.check_priorities_after_a_takeover()?;
        }
        // Few seeds are on a LAN, and these two differ most there.
        if self.is_on_lan {
            // A host that the first has cut off is given nothing for a while.
            self.run_for(MOVE_LIMIT)?;
            self.run_trial([Trial::PulledCable, Trial::StoppedAgent][pick / 11 % 2], pick / 22)?;
        }
        Ok(())
    }

    /// If two copies both have the VIPs, the higher priority keeps them. A new pair's active copy has the lower address,
    /// which breaks a tie in its favour, so only a pair that has swapped roles shows whether the role counts.
    fn check_priorities_after_a_takeover(&mut self) -> Checked<()> {
        let Some(active) = self.host_of_a_pair(true)? else { return Ok(()) };
        self.run_for(MOVE_LIMIT)?;
        self.run_trial(Trial::PowerLoss, active)?;
        self.run_for(MOVE_LIMIT)?;
        for pair in self.subjects().into_iter().filter(|it| it.hosts.len() == 2) {
            let priority = |host: &usize| self.hosts[*host].host.lock().vrrp_priority(pair.id);
            let highest = pair.hosts.iter().copied().max_by_key(priority);
            let holders = self.holders(0, &pair);
            Rule::ActiveKeepsItsVips.holds(holders.iter().copied().eq(highest), || {
                format!("{holders:?} has the VIP of {}, and {highest:?} the higher priority", pair.name)
            })?;
        }
        Ok(())
    }

    fn run_trial(&mut self, trial: Trial, pick: usize) -> Checked<()> {
        let mut victim = pick % self.hosts.len();
        if matches!(trial, Trial::StoppedAgent | Trial::BriefCut) && self.hosts.len() >= 3 {
            victim = self.host_of_a_pair(trial == Trial::StoppedAgent)?.unwrap_or(victim);
        }
        let subjects = self.subjects();
        let suits_one_host = trial == Trial::Blackout || trial == Trial::PulledCable && self.is_on_lan;
        if subjects.is_empty() || self.hosts.len() == 1 && !suits_one_host {
            return Ok(());
        }
        tracing::info!("trial: {trial:?} (on {} where it applies)", self.hosts[victim].name);
        match trial {
            Trial::PowerLoss => self.lose_power(victim, &subjects)?,
            Trial::Partition if self.has_witnesses() => self.cut_from_controller(victim, &subjects)?,
            Trial::StoppedAgent if self.has_witnesses() => self.stop_agent(victim, &subjects)?,
            Trial::PulledCable if self.has_witnesses() => self.pull_cable(victim, pick, &subjects)?,
            // Without witnesses, a host that is cut off from everything is moved for its silence.
            Trial::Partition | Trial::StoppedAgent | Trial::PulledCable => {
                self.begin_fault(Fault::IsolateHost, victim, STEP_LIMIT)?;
                self.await_fences(victim, &subjects)?;
            }
            Trial::BriefCut => self.cut_standbys_briefly(victim, &subjects)?,
            Trial::OneAfterAnother => self.lose_one_after_another(&subjects)?,
            Trial::Drain => self.drain(victim, &subjects)?,
            Trial::ControllerCutOff => {
                // They come back a second apart, so the first would be given everything.
                let silence = |index: usize| Duration::from_secs(12 + index as u64 % 6);
                (0..self.hosts.len())
                    .try_for_each(|index| self.begin_fault(Fault::Partition, index, silence(index)))?;
                self.expect_no_move(Duration::from_secs(20), &subjects)?;
            }
            Trial::ControllerRestart => self.restart_controller(victim, &subjects)?,
            Trial::Blackout => self.black_out(&subjects)?,
        }
        self.end_faults(|_| true)?;
        self.restart_all_now();
        self.converge()
    }

    /// With no witness to speak for a host that is late, only the pause after a start keeps its copies there.
    fn restart_controller(&mut self, late: usize, subjects: &[Subject]) -> Checked<()> {
        self.set_probing(false);
        self.run_for(Duration::from_secs(2))?;
        self.begin_fault(Fault::Partition, late, STEP_LIMIT)?;
        self.crash(Node::Controller(self.leader), TICK)?;
        self.run_for(2 * TICK)?;
        let end = elapsed() + MOVE_LIMIT;
        self.run_until(|world| world.client().is_some() || elapsed() >= end)?;
        self.expect_no_move(Duration::from_millis(6_500), subjects)?;
        self.end_faults(|_| true)?;
        self.expect_no_move(Duration::from_secs(6), subjects)?;
        self.set_probing(true);
        Ok(())
    }

    /// That of its active copy, or of its standby. Few runs end with a pair, so this makes one if need be.
    fn host_of_a_pair(&mut self, is_active: bool) -> Checked<Option<usize>> {
        let pair = |world: &Self| world.subjects().into_iter().find(|subject| subject.hosts.len() == 2);
        for _ in 0..3 {
            if pair(self).is_none() {
                self.call(true, |workload| workload.step_towards_a_pair())?;
                self.run_for(Duration::from_secs(1))?;
                self.converge()?;
            }
        }
        let Some(pair) = pair(self) else { return Ok(None) };
        let holders = self.holders(0, &pair);
        Ok(pair.hosts.into_iter().find(|host| holders.contains(host) == is_active))
    }

    fn set_probing(&self, works: bool) {
        for node in &self.hosts {
            node.host.lock().cannot_probe = !works;
        }
    }

    fn has_witnesses(&self) -> bool {
        self.hosts.iter().all(|node| node.protocol >= ProtocolVersion::V2 && !node.host.lock().drops_pings)
    }

    fn lose_power(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        self.begin_fault(Fault::RebootHost, victim, STEP_LIMIT)?;
        let reached = |world: &Self, subject: &Subject| world.is_reached(subject, Some(victim));
        let pairs_answer = |world: &Self| subjects.iter().all(|it| it.hosts.len() == 1 || reached(world, it));
        self.watch_holders(TAKEOVER_LIMIT, Some(victim), subjects, "pairs answer", pairs_answer)?;
        if self.has_witnesses() && self.hosts.len() >= 3 {
            self.expect_verdict(victim, subjects)?;
        }
        let all_answer = |world: &Self| subjects.iter().all(|it| !it.can_move || reached(world, it));
        self.watch_holders(MOVE_LIMIT - TAKEOVER_LIMIT, Some(victim), subjects, "all answer", all_answer)?;

        // It returns with its old orders, and no controller to correct them.
        self.restarts.insert(Node::Host(victim), elapsed());
        let end = elapsed() + BLACKOUT_LIMIT;
        self.watch_holders(STEP_LIMIT, Some(victim), subjects, "time passes", |_| elapsed() >= end)?;
        Rule::SurvivesItsHost.holds(all_answer(self), || "a host that returned took traffic away".into())
    }

    /// The host serves on, so what is moved has two copies with one address.
    pub fn await_fences(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        let is_replaced = |world: &Self, subject: &Subject| {
            let view = world.fabric.view();
            let bridge = vip_bridge();
            let others = (0..view.0.len()).filter(|host| *host != victim).map(|host| view.client(host, &bridge));
            let mut clients = others.chain(world.is_on_lan.then(|| view.router(&bridge)));
            clients.all(|client| view.answering(client, subject.vip).iter().all(|((host, _), _)| *host != victim))
        };
        self.watch_holders(MOVE_LIMIT, Some(victim), subjects, "the stale copies are silenced", |world| {
            subjects.iter().all(|it| !it.can_move || is_replaced(world, it) && world.is_reached(it, Some(victim)))
        })
    }

    fn drain(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        self.disable_agent(victim)?;
        let mut last_reached = vec![elapsed(); subjects.len()];
        self.watch_holders(DRAIN_LIMIT, None, subjects, "the host is empty, with no VIP dark for long", |world| {
            for (subject, at) in subjects.iter().zip(&mut last_reached) {
                if elapsed() - *at < DARK_LIMIT && !world.holders(0, subject).is_empty() {
                    *at = elapsed();
                }
            }
            let left = world.hosts[victim].host.lock().traces();
            subjects
                .iter()
                .zip(&last_reached)
                .all(|(it, at)| *at == elapsed() && !(it.can_move && left.contains(&it.id)))
        })
    }

    /// Every host loses power, and returns before the controller does.
    fn black_out(&mut self, subjects: &[Subject]) -> Checked<()> {
        self.crash_controllers(STEP_LIMIT)?;
        (0..self.hosts.len()).try_for_each(|index| self.begin_fault(Fault::RebootHost, index, TICK))?;
        self.watch_holders(BLACKOUT_LIMIT, None, subjects, "all answer", |world| {
            subjects.iter().all(|subject| world.is_reached(subject, None))
        })
    }

    pub fn expect_no_move(&mut self, time: Duration, subjects: &[Subject]) -> Checked<()> {
        let end = elapsed() + time;
        while elapsed() < end {
            self.audit_is_stale = true;
            self.run_for(Duration::from_millis(500))?;
            let is_held = self.audit.shown.values().any(|shown| shown.text("status_reason").contains("fell silent"));
            reach_if(is_held, Situation::MovesHeldBack);
            let moved = subjects.iter().find(|it| self.hosts_of(it.id) != it.hosts).map(|it| it.id);
            Rule::SilenceMovesNothing.holds(moved.is_none(), || format!("{moved:?} was moved"))?;
        }
        Ok(())
    }

    /// Runs until `done`. Meanwhile no host but the `stale` one may deliver a single's VIP to two copies.
    pub fn watch_holders(
        &mut self,
        limit: Duration,
        stale: Option<usize>,
        subjects: &[Subject],
        awaited: &str,
        mut done: impl FnMut(&Self) -> bool,
    ) -> Checked<()> {
        let started = elapsed();
        let mut checked = 0;
        let mut overlaps = Overlaps::default();
        while !done(self) {
            Rule::SurvivesItsHost
                .holds(elapsed() - started < limit, || format!("after {limit:?}, it is not so that {awaited}"))?;
            self.run_for(TICK)?;
            // Nothing fences an old copy on a LAN, so there only a host that hears the controller gives way.
            if self.is_on_lan && stale.is_none() {
                overlaps.check(self, subjects)?;
            }
            if std::mem::replace(&mut checked, self.host_activity()) == checked || self.is_on_lan {
                continue;
            }
            for subject in subjects.iter().filter(|subject| subject.hosts.len() == 1) {
                let seen = (0..self.hosts.len())
                    .filter(|host| Some(*host) != stale)
                    .map(|host| (host, self.holders(host, subject)));
                for (host, holders) in seen {
                    Rule::OneHolder.holds(holders.len() <= 1, || {
                        format!("host {} delivers {} to {holders:?}", host + 1, subject.vip)
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Whether every host on the VIPs' network delivers to one and the same copy, which is not the stale one.
    pub fn is_reached(&self, subject: &Subject, stale: Option<usize>) -> bool {
        let is_client = |host: &usize| {
            let orders = &self.hosts[*host].host.lock().orders;
            *host == 0
                || orders.values().flat_map(|order| &order.spec).any(|spec| !spec.staged && !spec.ports.is_empty())
        };
        let clients = (0..self.hosts.len()).filter(|host| Some(*host) != stale).filter(is_client);
        let seen: BTreeSet<Vec<usize>> = clients.map(|host| self.holders(host, subject)).collect();
        matches!(&Vec::from_iter(seen)[..], [holders] if holders.len() == 1 && Some(holders[0]) != stale)
    }

    /// The hosts to which one host delivers a VIP. On a LAN, that is the same for all clients.
    pub fn holders(&self, host: usize, subject: &Subject) -> Vec<usize> {
        let view = self.fabric.view();
        let bridge = vip_bridge();
        let client = if self.is_on_lan { view.router(&bridge) } else { view.client(host, &bridge) };
        view.holders(client, subject.vip).into_iter().map(|(host, _)| host).collect()
    }

    pub fn hosts_of(&self, id: LoadBalancerId) -> BTreeSet<usize> {
        (0..self.hosts.len()).filter(|host| self.hosts[*host].host.lock().traces().contains(&id)).collect()
    }

    pub fn subjects(&self) -> Vec<Subject> {
        let subject = |(name, shown): (&String, &crate::io::sim::audit::Shown)| {
            let (id, vip) = shown.balancer()?;
            let hosts = self.hosts_of(id);
            let zone = &self.clients.possible()[0].terms(name, "availability_zone")["compute_zone"];
            let fitting = self.hosts.iter().filter(|node| zone.is_null() || zone == node.zone);
            let can_move = fitting.count() > hosts.len();
            Some(Subject { name: name.clone(), id, vip, hosts, can_move, fits_everywhere: zone.is_null() })
        };
        self.audit.of_kind(Kind::LoadBalancer).filter_map(subject).collect()
    }
}
