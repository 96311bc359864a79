//! The trials in which a host's agent and its traffic fare differently, so that only witnesses can tell what to do.

use std::time::Duration;

use super::{MOVE_LIMIT, Subject};
use crate::io::sim::api::ReadApi;
use crate::io::sim::checks;
use crate::io::sim::fakes::Cable;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::{Situation, elapsed, reach, reach_if};
use crate::io::sim::workload::Call;
use crate::io::sim::world::{Node, STEP_LIMIT, TICK, World};

/// Longer than a host may be silent, and than the pause after a controller's start.
const WATCH: Duration = Duration::from_secs(13);
/// For witnesses to find a host lost, and for its first load balancer to have another.
const VERDICT_LIMIT: Duration = Duration::from_secs(2);
/// For an agent to give its link up, and to hear the next notice.
const NOTICE_LIMIT: Duration = Duration::from_secs(10);
/// The default network's gateway is on this host.
const GATEWAY: usize = 0;

impl World<'_> {
    pub fn stop_agent(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        self.crash(Node::Host(victim), STEP_LIMIT)?;
        self.expect_to_stay(victim, subjects)?;
        self.kill_a_proxy(victim, subjects)?;
        // No agent removes the old copies, so only a fence silences them.
        self.disable_agent(victim)?;
        if self.is_on_lan {
            return self.expect_old_copies_to_show(victim, subjects);
        }
        self.await_fences(victim, subjects)
    }

    /// Without its agent, nothing restarts it.
    fn kill_a_proxy(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        let has_proxy = |it: &&Subject| self.hosts[victim].host.lock().proxies.running.contains_key(&it.id);
        let singles = subjects.iter().filter(|it| it.hosts.len() == 1 && it.can_move && !self.is_gateway(victim));
        let is_whole = |it: &&Subject| self.audit.shown[&it.name].status() == "ACTIVE";
        let Some(subject) = singles.filter(has_proxy).find(is_whole) else { return Ok(()) };
        self.watch.host_was_damaged(subject.id);
        self.hosts[victim].host.lock().kill_proxy(subject.id);
        self.watch_holders(MOVE_LIMIT, Some(victim), subjects, "the one without a proxy has moved", |world| {
            world.holders(GATEWAY, subject).iter().any(|host| *host != victim)
        })?;
        reach(Situation::MovedForItsDeadProxy);
        Ok(())
    }

    /// The host serves on, and nothing moves until an administrator says so.
    pub fn cut_from_controller(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        self.begin_fault(Fault::Partition, victim, STEP_LIMIT)?;
        self.expect_to_stay(victim, subjects)?;
        self.disable_agent(victim)?;
        self.await_fences(victim, subjects)?;

        // On tunnels, only a host that has one to the new copy's can hear from it.
        let has_gone = |world: &Self, it: &Subject| !world.hosts[victim].host.lock().traces().contains(&it.id);
        let can_hear = self.is_on_lan || self.has_tunnel(victim);
        let told: Vec<&Subject> = subjects.iter().filter(|it| it.can_move && can_hear).collect();
        let started = elapsed();
        self.run_until(|world| told.iter().all(|it| has_gone(world, it)) || elapsed() > started + NOTICE_LIMIT)?;
        let stale = told.iter().find(|it| !has_gone(self, it)).map(|it| &it.name);
        Rule::StaleCopiesStop.holds(stale.is_none(), || format!("the old copy of {stale:?} still runs"))
    }

    /// Its agent is well, and nothing of the VIPs' network reaches it.
    pub fn pull_cable(&mut self, victim: usize, pick: usize, subjects: &[Subject]) -> Checked<()> {
        self.begin_fault(Fault::CutFromNetwork, victim + pick % 2 * self.hosts.len(), STEP_LIMIT)?;
        // Of two hosts either may be the one, unless a LAN's router tells. The gateway's own copies can still be reached.
        if self.hosts.len() < 3 && !self.is_on_lan || self.is_gateway(victim) {
            return Ok(());
        }
        self.expect_verdict(victim, subjects)?;
        self.watch_holders(MOVE_LIMIT, Some(victim), subjects, "all answer", |world| {
            subjects.iter().all(|it| !it.can_move || world.is_reached(it, Some(victim)))
        })?;
        // Nothing above has waited if no copy on that host can move.
        self.run_for(VERDICT_LIMIT)?;
        self.audit_is_stale = true;
        self.run_for(TICK)?;
        let cable = self.hosts[victim].host.lock().lan_cable();
        if cable == Some(Cable::Dead) && self.hosts.len() == 1 {
            return subjects.iter().try_for_each(|subject| self.expect_doubt_to_show(subject));
        }
        for subject in subjects.iter().filter(|it| !it.can_move && it.hosts.contains(&victim)) {
            if cable == Some(Cable::Pulled) {
                self.expect_link_to_be_named(subject)?;
            }
            let shown = &self.audit.shown[&subject.name];
            let is_said = shown.text("operating_status") != "ONLINE"
                && shown.text("status_reason").contains(&self.hosts[victim].name);
            Rule::StatusIsTrue.holds(is_said, || format!("a copy is cut off, and the API shows {:?}", shown.view))?;
        }
        Ok(())
    }

    /// For long enough that the standbys on that host take their VIPs. The standbys may then be moved.
    pub fn cut_standbys_briefly(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        let holder = |world: &Self, pair: &Subject| world.holders(GATEWAY, pair);
        let pairs = subjects.iter().filter(|it| it.hosts.len() == 2 && it.hosts.contains(&victim));
        let before: Vec<_> = pairs.map(|it| (it, holder(self, it))).filter(|(_, held)| *held != [victim]).collect();
        self.begin_fault(Fault::CutFromNetwork, victim, Duration::from_millis(850))?;
        self.run_for(Duration::from_secs(5))?;
        reach_if(!before.is_empty(), Situation::StandbyWasCutBriefly);
        before.into_iter().try_for_each(|(pair, held)| {
            let now = holder(self, pair);
            Rule::ActiveKeepsItsVips.holds(now == held, || format!("{} went from {held:?} to {now:?}", pair.name))
        })
    }

    /// Half of the hosts die, one by one. Then another does, together with the controller.
    pub fn lose_one_after_another(&mut self, subjects: &[Subject]) -> Checked<()> {
        let last = (self.hosts.len() - 1) / 2;
        if last == GATEWAY {
            return Ok(());
        }
        for victim in (last + 1..self.hosts.len()).rev() {
            self.begin_fault(Fault::RebootHost, victim, STEP_LIMIT)?;
            self.run_for(MOVE_LIMIT)?;
        }
        self.begin_fault(Fault::RebootHost, last, STEP_LIMIT)?;
        self.crash(Node::Controller(self.leader), TICK)?;
        let is_served = |world: &Self, it: &Subject| world.holders(GATEWAY, it).iter().any(|host| *host < last);
        let can_go_anywhere = subjects.iter().filter(|it| it.hosts.len() == 1 && it.fits_everywhere);
        self.watch_holders(MOVE_LIMIT * 2, Some(last), &[], "all answer", |world| {
            can_go_anywhere.clone().all(|it| is_served(world, it))
        })
    }

    /// With three hosts, the others can confirm each other's word.
    pub fn expect_verdict(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        let own: Vec<&Subject> = subjects.iter().filter(|it| it.can_move && it.hosts.contains(&victim)).collect();
        self.watch_holders(VERDICT_LIMIT, Some(victim), subjects, "the first is being moved", |world| {
            own.is_empty() || own.iter().any(|it| world.hosts_of(it.id) != it.hosts)
        })
    }

    /// What the victim has stays there and serves, and a change to it does not turn ACTIVE.
    fn expect_to_stay(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        let changed = subjects.iter().filter(|it| it.hosts.contains(&victim)).max_by_key(|it| it.hosts.len());
        self.expect_no_move(WATCH / 2, subjects)?;
        self.call(true, |workload| workload.add_listener(&changed?.name))?;
        self.expect_no_move(WATCH / 2, subjects)?;
        for subject in subjects.iter().filter(|it| it.hosts.contains(&victim)) {
            let name = &subject.name;
            let shown = &self.audit.shown[&subject.name];
            Rule::SilenceMovesNothing.holds(self.holders(GATEWAY, subject).len() == 1, || format!("{name} is dark"))?;
            let reason = shown.text("status_reason");
            Rule::StatusIsTrue.holds(reason.contains(&format!("{}, runs", self.hosts[victim].name)), || {
                format!("{name} serves without its agent, and its reason is '{reason}'")
            })?;
            let is_behind = checks::is_any_copy_behind(&self.clients.possible()[0], name, shown, &self.hosts);
            reach_if(is_behind, Situation::ChangeWaitedForASilentAgent);
            Rule::ActiveWasApplied.holds(!is_behind || shown.status() != "ACTIVE", || {
                format!("{name} is ACTIVE, while a copy that serves lacks its last change")
            })?;
        }
        Ok(())
    }

    pub fn disable_agent(&mut self, victim: usize) -> Checked<()> {
        let agent = self.client().and_then(|client| client.agents(&format!("host={}", self.hosts[victim].name)).pop());
        self.call(true, |_| Some(Call::enable_agent(&agent?, false)))
    }

    fn is_gateway(&self, host: usize) -> bool {
        host == GATEWAY && !self.is_on_lan
    }

    fn has_tunnel(&self, host: usize) -> bool {
        self.hosts[host].host.lock().kernel.tunnel_on(&crate::io::sim::site::vip_bridge()).is_some()
    }
}
