//! Deciding where each copy of a load balancer should be.
//!
//! A copy moves in two steps. Its successor first makes it ready, wired but getting no traffic.
//! Then one commit turns the ports over to the successor, and leaves a tombstone on the old host.

use std::time::Duration;

use super::reachability::CopyState;
use super::rules::Placing;
use super::{Effect, Plugin, Timer, spec};
use crate::model::*;
use crate::scheduler::{Candidate, Needs, NoAgent, Strategy, schedule};
use crate::time::Uptime;

/// How long a successor has to get ready.
pub(super) const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);
/// Long enough to try forty hosts in turn. After that, zones and load decide again.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(600);

/// What came of looking at where a load balancer's copies are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Attempt {
    Idle,
    /// A copy needs a host, and none fits.
    Failed,
    Stepped,
}

impl Plugin {
    /// Takes the next step for each copy. Only with `evict` does one leave a host because it does not serve there.
    pub(super) fn reschedule(&mut self, id: LoadBalancerId, evict: bool) -> Attempt {
        let copies = self.state.records.get(id).map_or(0, |load_balancer| load_balancer.placements.len());
        let of_copies = (0..copies).map(|index| self.reschedule_copy(id, index, evict)).max();
        of_copies.unwrap_or(Attempt::Idle).max(self.change_topology(id)).max(self.adjust_copies(id))
    }

    fn reschedule_copy(&mut self, id: LoadBalancerId, index: usize, evict: bool) -> Attempt {
        let draw = self.rng.number();
        let Some(load_balancer) = self.state.records.get(id).filter(|it| !it.deleted) else { return Attempt::Idle };
        // A step for an earlier copy may have removed one.
        let Some(placement) = load_balancer.placements.get(index).filter(|it| it.retiring.is_none()) else {
            return Attempt::Idle;
        };
        let state = self.state.copy_state(load_balancer, placement);
        let is_given_up = evict && self.may_give_up(&state);
        let placing = match placement.successor {
            // Its successor has failed too, and need not be waited for.
            Some(next) if is_given_up && self.is_gone(next) => Ok(Placing::Stay),
            Some(_) => {
                self.timers.set_at_latest(Timer::Handover(placement.id), self.now.uptime + HANDOVER_TIMEOUT);
                return Attempt::Idle;
            }
            // It can get traffic again, so changes must wait for it again.
            None if placement.lost && (state == CopyState::Unattended || self.state.refuses_clients(placement)) => {
                Ok(Placing::Regain)
            }
            None if is_given_up || self.wants_a_host(load_balancer, placement) => {
                self.next_placing(load_balancer, placement, is_given_up, draw)
            }
            None => return Attempt::Idle,
        };
        match placing {
            Ok(placing) => {
                self.place(id, placement.id, placing);
                return Attempt::Stepped;
            }
            Err(no_agent) if placement.agent.is_none() => self.note_obstacle(id, no_agent.to_string()),
            Err(no_agent) => {
                self.moves.to_review.insert(id);
                self.note_stranded(id, &no_agent.to_string());
            }
        }
        Attempt::Failed
    }

    fn is_gone(&self, agent: AgentId) -> bool {
        let host = self.state.records.host_of(agent).and_then(|host| self.state.evidence.hosts.get(host));
        host.is_some_and(|host| host.is_gone)
    }

    /// Whether it has none, or should leave one that does not fit it.
    fn wants_a_host(&self, load_balancer: &LoadBalancer, placement: &Placement) -> bool {
        let Some(agent) = placement.agent.and_then(|agent| self.state.records.get(agent)) else {
            return !load_balancer.holds_back(placement);
        };
        if self.is_avoided(load_balancer.id, agent.id) && !planted!(StayWhereBindingFails) {
            return true;
        }
        let is_asked_to = self.is_asked_to_leave(load_balancer, placement);
        if !self.state.is_alive(agent.id) {
            return is_asked_to;
        }
        // Copies move one at a time.
        let is_steady = |other: &Placement| {
            other.successor.is_none()
                && other.retiring.is_none()
                && (other.agent.is_none() || other.lost || other.applied == load_balancer.generation)
        };
        is_asked_to && load_balancer.others(placement).all(is_steady)
    }

    pub(super) fn is_asked_to_leave(&self, load_balancer: &LoadBalancer, placement: &Placement) -> bool {
        let Some(agent) = placement.agent.and_then(|agent| self.state.records.get(agent)) else { return false };
        placement.leaving
            || !agent.admin_state_up
            || self.state.records.unmapped_network(placement, agent).is_some()
            || agent.protocol() < ProtocolVersion::NEWEST
                && agent.protocol() < self.protocol_of(load_balancer, placement)
    }

    /// The oldest that an agent may speak to run this copy.
    fn protocol_of(&self, load_balancer: &LoadBalancer, placement: &Placement) -> ProtocolVersion {
        spec::build(&self.state.records, load_balancer, placement, false).protocol()
    }

    fn next_placing(
        &self,
        load_balancer: &LoadBalancer,
        placement: &Placement,
        is_given_up: bool,
        draw: u64,
    ) -> Result<Placing, NoAgent> {
        let is_alive = |placement: &Placement| placement.agent.is_some_and(|agent| self.state.is_alive(agent));
        let others = || load_balancer.others(placement).filter(|other| is_alive(other) && !other.lost);
        let can_take_over =
            |other: &Placement| other.retiring.is_none() && self.state.copy_state(load_balancer, other).serves();
        let is_dispensable = load_balancer.announced && placement.agent.is_some() && others().any(can_take_over);
        let was_serving = placement.applied > Generation::NONE && !placement.lost;
        let gets_no_traffic = !is_alive(placement) && !self.state.refuses_clients(placement);
        match self.choose_agent(load_balancer, placement, (self.state.settings.strategy, draw), &[]) {
            Ok(agent) if placement.agent.is_none() => Ok(Placing::Assign(agent)),
            Ok(_) if planted!(HandOverAtOnce) => Ok(Placing::HandOver),
            Ok(agent) => Ok(Placing::Stage(agent)),
            Err(_) if placement.leaving => Ok(Placing::Stay),
            Err(_) if is_given_up && was_serving && gets_no_traffic && others().next().is_some() => Ok(Placing::Lose),
            Err(_) if is_dispensable && self.is_drained(placement) => Ok(Placing::Dismiss),
            Err(no_agent) => Err(no_agent),
        }
    }

    fn is_drained(&self, placement: &Placement) -> bool {
        placement.agent.and_then(|agent| self.state.records.get(agent)).is_some_and(|agent| !agent.admin_state_up)
    }

    /// Each of `planned` counts as one more load balancer on that agent.
    pub(super) fn choose_agent(
        &self,
        load_balancer: &LoadBalancer,
        placement: &Placement,
        choice: (Strategy, u64),
        planned: &[AgentId],
    ) -> Result<AgentId, NoAgent> {
        let records = &self.state.records;
        let id = load_balancer.id;
        let agents = || records.all::<Agent>().filter(|agent| agent.profile.kind == AgentKind::LoadBalancer);
        let tombstones: Vec<AgentId> =
            records.under::<Leftover, _>(id).filter(|it| !it.is_orphan()).map(|it| it.agent).collect();
        // An announced copy gets new ports, and the network of its own depends on the host.
        let own_networks: Vec<NetworkId> = match load_balancer.announced {
            true => records.member_subnets(id).into_iter().filter_map(|it| Some(records.get(it)?.network)).collect(),
            false => placement.ports.iter().filter_map(|own| Some(records.get(own.port)?.network)).collect(),
        };
        let (networks, is_routed) = records.with_external_networks(own_networks.iter().copied().collect());
        let ports_with_it = |host: &HostName, network: &NetworkId| {
            let key = Key::Bound(*network, host.clone());
            records.count::<Port>(&key)
                + records.count::<Leftover>(&key)
                + own_networks.iter().filter(|own| *own == network).count()
        };
        let is_down = placement.agent.is_some() && !self.state.copy_state(load_balancer, placement).serves();
        let cut_off = |host: &HostName| match self.state.cut_among(host, || networks.clone()) {
            Some((network, cut)) => Some(cut.words(network)),
            None => (is_down && self.was_just_cut_off(host)).then(|| "was cut off itself a moment ago".into()),
        };
        let candidates = agents().map(|agent| Candidate {
            agent,
            ready: self.sessions.get(&agent.id).is_some_and(|session| session.synced),
            cut_off: cut_off(&agent.profile.host).or_else(|| self.why_avoided(id, agent.id)),
            without_route: self.state.why_cannot_announce(load_balancer, agent),
            has_copy: load_balancer.placement_on(agent.id).is_some() || tombstones.contains(&agent.id),
            ports: own_networks
                .iter()
                .map(|network| ports_with_it(&agent.profile.host, network))
                .max()
                .unwrap_or_default(),
            failed_at: self.recent_failure(id, agent.id),
            load: records.count::<LoadBalancer>(&Key::Agent(Some(agent.id)))
                + planned.iter().filter(|it| **it == agent.id).count(),
        });
        let others = load_balancer.others(placement).filter(|other| other.retiring.is_none());
        let twins = &Vec::from_iter(others.filter_map(|other| records.get(other.agents().last()?)));
        let in_cloud = self.state.settings.in_cloud;
        // A tunnel that is too narrow for the largest packets is better than an outage.
        let neighbours =
            networks.iter().copied().filter(|network| network.physical.is_none() && !in_cloud).flat_map(|network| {
                let has_guests = records.find::<Port>(Key::Guests(network.id)).is_some();
                let matters = move |agent: &&Agent| {
                    let host = &agent.profile.host;
                    let is_on_it = twins.iter().any(|twin| twin.id == agent.id)
                        || has_guests && records.find::<Port>(Key::Guest(network.id, host.clone())).is_some();
                    network.gateway_host.as_ref() == Some(host) || is_on_it && self.state.is_alive(agent.id)
                };
                records
                    .all::<Agent>()
                    .filter(matters)
                    .map(move |agent| (&agent.profile, if is_down { Mtu::SMALLEST } else { network.mtu }))
            });
        let forwards = records.alive_under::<Listener, _>(id).any(|listener| listener.engine() == Engine::Kernel);

        let is_filtered =
            (load_balancer.announced || !placement.ports.is_empty()) && records.needs_filter(load_balancer);
        // Fencing, which a pair cannot do without, needs nftables too.
        let pair = load_balancer.is_pair();
        let capabilities = [
            pair.then_some(Capability::Keepalived),
            load_balancer.announced.then_some(Capability::Bird),
            (pair || forwards || is_filtered || is_routed).then_some(Capability::Nftables),
            records.terms(load_balancer.flavor).size.cpu_cap.map(|_| Capability::CpuCgroups),
        ];
        let needs = Needs {
            driver: load_balancer.provider.driver(),
            // Only an older agent makes it worth building the spec.
            protocol: match agents().any(|agent| agent.protocol() < ProtocolVersion::NEWEST) {
                true => self.protocol_of(load_balancer, placement),
                false => ProtocolVersion::NEWEST,
            },
            capabilities: capabilities.into_iter().flatten().collect(),
            zone: records.terms(load_balancer.zone).host_zone,
            twins: twins.iter().map(|agent| &agent.profile).collect(),
            neighbours: neighbours.collect(),
            in_cloud,
            physical: networks.iter().filter_map(|network| network.physical.as_ref()).collect(),
        };
        schedule(&needs, candidates, choice)
    }

    pub(super) fn place(&mut self, id: LoadBalancerId, placement: Id<Placement>, placing: Placing) {
        self.timers.cancel(&Timer::Handover(placement));
        self.state.stranded.remove(&id);
        if let Placing::Assign(agent) | Placing::Stage(agent) = placing
            && self.state.records.get(id).is_some_and(|load_balancer| load_balancer.announced)
        {
            return self.place_announced(id, placement, agent);
        }
        match placing {
            Placing::Assign(_) => drop(self.state.obstacles.remove(&id)),
            Placing::Stage(agent) => {
                let note =
                    self.state.records.host_of(agent).map(|host| format!("moving the load balancer {id} to {host}"));
                self.effects.extend(note.map(Effect::Note));
            }
            _ => {}
        }
        let outcome = self.describe_placing(id, placement, placing);
        self.change(|transaction| transaction.place(id, placement, placing));
        self.state.combine_observations(id);
        if matches!(placing, Placing::HandOver | Placing::Retire) {
            self.recheck_stale_copies(id);
        }
        if let Some(words) = outcome {
            self.note_outcome(id, words);
        }
        if let Placing::Assign(agent) = placing {
            self.enqueue(agent, id);
        }
    }

    /// For its history, while the cause can still be seen.
    fn describe_placing(&self, id: LoadBalancerId, placement: Id<Placement>, placing: Placing) -> Option<String> {
        let records = &self.state.records;
        let load_balancer = records.get(id)?;
        let copy = load_balancer.placements.iter().find(|copy| copy.id == placement)?;
        let from = records.host_of(copy.agent?)?;
        let outcome = match placing {
            Placing::HandOver => format!("It was moved from {from} to {}.", records.host_of(copy.successor?)?),
            Placing::Lose => format!("It lost its copy on {from}."),
            Placing::Retire => return Some(format!("Its standby copy on {from} is being removed.")),
            _ => return None,
        };
        let cause = self.state.copy_faults(load_balancer).or_else(|| self.state.why_to_leave(load_balancer));
        Some(cause.into_iter().fold(outcome, |outcome, cause| format!("{outcome} {cause}")))
    }

    /// A successor has applied a generation, `whole` or with parts that haproxy refused.
    pub(super) fn on_staged(&mut self, agent: AgentId, id: LoadBalancerId, generation: Generation, whole: bool) {
        let Some(load_balancer) = self.state.records.get(id).filter(|it| it.generation == generation) else { return };
        let Some(placement) = load_balancer.placement_on(agent) else { return };
        // The old host may have a good version of those parts, which the new one never saw.
        if whole || !self.state.copy_state(load_balancer, placement).serves() {
            self.moves.failed.remove(&id);
            self.place(id, placement.id, Placing::HandOver);
        }
    }

    /// When a move of this load balancer to that agent came to nothing, if that still counts against its host.
    fn recent_failure(&self, id: LoadBalancerId, agent: AgentId) -> Option<Uptime> {
        let at = *self.moves.failed.get(&id)?.get(&agent)?;
        (self.now.uptime.since(at) < FAILURE_COUNTS_FOR).then_some(at)
    }

    pub(super) fn on_handover_overdue(&mut self, placement: Id<Placement>) {
        let Some(load_balancer) = self.state.records.find::<LoadBalancer>(Key::under(placement)) else { return };
        if load_balancer.announced {
            return self.give_up_replacement(load_balancer.id, placement);
        }
        let late = load_balancer.placements.iter().find(|own| own.id == placement).and_then(|own| own.successor);
        if let Some(agent) = late {
            let id = load_balancer.id;
            self.moves.failed.entry(id).or_default().insert(agent, self.now.uptime);
            self.effects
                .push(Effect::Note(format!("the load balancer {id} was not made ready in time, and stays for now")));
            self.place(id, placement, Placing::Stay);
        }
    }

    /// An agent that is serving may only be deleted if all that it has can go elsewhere.
    pub(super) fn check_can_vacate(&self, agent: AgentId) -> Result<(), Refusal> {
        let hosted = self.state.records.by_key::<LoadBalancer>(Key::Agent(Some(agent)));
        let choice = (self.state.settings.strategy, 0);
        let mut planned = Vec::new();
        for load_balancer in hosted.filter(|it| !it.deleted && self.state.is_alive(agent)) {
            if let Some(placement) = load_balancer.placement_on(agent).filter(|placement| placement.successor.is_none())
            {
                let refusal =
                    |why: NoAgent| Refusal::NowhereToGo { load_balancer: load_balancer.id, why: why.to_string() };
                planned.push(self.choose_agent(load_balancer, placement, choice, &planned).map_err(refusal)?);
            }
        }
        Ok(())
    }
}
