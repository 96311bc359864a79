//! Keeping an announced load balancer at its number of copies.
//!
//! Such a copy never moves, since the next host may be on another segment. A new copy is made first, with addresses of
//! its own. Once that is announced, the old one's routes are withdrawn, and only then is it removed.

use std::cmp::Reverse;

use super::placing::{Attempt, HANDOVER_TIMEOUT};
use super::reachability::CopyState;
use super::rules::Placing;
use super::{Effect, Plugin, Timer};
use crate::model::*;

#[derive(Clone, Copy)]
enum NextStep {
    Add,
    SetRetiring(Id<Placement>, Option<Retiring>),
    Remove(Id<Placement>),
}

/// A part that a retiring copy runs, and that haproxy refuses on each copy that stays.
struct MissingPart<'a> {
    rejected: &'a RejectedPart,
    /// The newest of those copies.
    on: &'a Placement,
}

impl Plugin {
    /// Takes the next step, if one is due.
    pub(super) fn adjust_copies(&mut self, id: LoadBalancerId) -> Attempt {
        let Some(load_balancer) = self.state.records.get(id).filter(|it| it.announced && !it.deleted) else {
            return Attempt::Idle;
        };
        let of_retiring = || load_balancer.placements.iter().find_map(|copy| self.step_to_retire(load_balancer, copy));
        let Some(step) = self.step_to_number(load_balancer).or_else(of_retiring) else {
            // What a retiring copy waits for need not come with a report.
            self.moves.to_review.extend(load_balancer.is_moving().then_some(id));
            self.wait_for_missing_part(id);
            return Attempt::Idle;
        };
        let outcome = match step {
            NextStep::Remove(copy) => self.describe_removal(load_balancer, copy),
            NextStep::Add | NextStep::SetRetiring(..) => None,
        };
        self.change(|transaction| match step {
            NextStep::Add => drop(transaction.add_copy(id)),
            NextStep::SetRetiring(copy, retiring) => transaction.set_retiring(id, copy, retiring),
            NextStep::Remove(copy) => transaction.remove_copy(id, copy),
        });
        if let Some(words) = outcome {
            self.note_outcome(id, words);
            self.recheck_stale_copies(id);
            self.state.combine_observations(id);
        }
        Attempt::Stepped
    }

    fn step_to_number(&self, load_balancer: &LoadBalancer) -> Option<NextStep> {
        let wanted = load_balancer.copies.map_or(1, |copies| usize::from(u8::from(copies)));
        // A lost copy counts, since it is replaced where it stands.
        let counted = || load_balancer.placements.iter().filter(|copy| copy.retiring.is_none());
        if counted().count() < wanted {
            return Some(NextStep::Add);
        }
        let worth = |copy: &&Placement| {
            (!copy.lost, self.state.copy_state(load_balancer, copy).serves(), Reverse(copy.left_out().count()))
        };
        let spare = counted().rev().min_by_key(worth).filter(|_| counted().count() > wanted)?;
        Some(NextStep::SetRetiring(spare.id, Some(Retiring::Waiting)))
    }

    fn step_to_retire(&self, load_balancer: &LoadBalancer, copy: &Placement) -> Option<NextStep> {
        let retiring = copy.retiring?;
        let state = self.state.copy_state(load_balancer, copy);
        // A host that runs goes on announcing while its agent is silent, so its copy has to stay in the statuses.
        let gets_no_traffic =
            state == CopyState::Unplaced || self.may_give_up(&state) && !self.state.refuses_clients(copy);
        let is_current = |copy: &Placement| copy.applied == load_balancer.generation;
        let staying = || load_balancer.staying_copies();
        let serves = |copy: &Placement| self.state.copy_state(load_balancer, copy).serves();
        // The others have stopped serving while its routes were being withdrawn, so it announces them again.
        if retiring == Retiring::Withdrawing && state.serves() && !staying().any(serves) {
            return Some(NextStep::SetRetiring(copy.id, Some(Retiring::Waiting)));
        }
        if gets_no_traffic || retiring == Retiring::Withdrawing && is_current(copy) {
            return Some(NextStep::Remove(copy.id));
        }
        match retiring {
            _ if planted!(OldCopyGoesBeforeItIsWithdrawn) => Some(NextStep::Remove(copy.id)),
            // Those that were to take over have gone.
            _ if staying().next().is_none() => Some(NextStep::SetRetiring(copy.id, None)),
            Retiring::Waiting if self.missing_part(load_balancer, copy).is_some() => None,
            Retiring::Waiting if staying().all(is_current) && staying().any(serves) => {
                Some(NextStep::SetRetiring(copy.id, Some(Retiring::Withdrawing)))
            }
            Retiring::Waiting | Retiring::Withdrawing => None,
        }
    }

    /// What clients would lose if this retiring copy went now.
    fn missing_part<'a>(&self, load_balancer: &'a LoadBalancer, copy: &Placement) -> Option<MissingPart<'a>> {
        let serves = |copy: &Placement| self.state.copy_state(load_balancer, copy).serves();
        let staying = || load_balancer.staying_copies().filter(|it| serves(it));
        if copy.retiring != Some(Retiring::Waiting) || !serves(copy) || planted!(OldCopyGoesDespiteARefusal) {
            return None;
        }
        let other = staying().next_back().filter(|other| other.applied == load_balancer.generation)?;
        let is_only_here = |part: Part| !copy.lacks(part) && staying().all(|other| other.lacks(part));
        Some(MissingPart { rejected: other.left_out().find(|rejected| is_only_here(rejected.part))?, on: other })
    }

    /// Says why a retiring copy has to stay, and gives the other copies [`HANDOVER_TIMEOUT`] to load that part.
    fn wait_for_missing_part(&mut self, id: LoadBalancerId) {
        let held = self.state.records.get(id).and_then(|load_balancer| {
            load_balancer.placements.iter().find_map(|copy| {
                let RejectedPart { part, reason, .. } = self.missing_part(load_balancer, copy)?.rejected;
                let host = self.state.records.host_of(copy.agent?)?;
                Some((copy.id, format!("Its copy on {host} stays, since the others cannot load the {part}. {reason}")))
            })
        });
        if let Some((copy, reason)) = held {
            self.note_obstacle(id, reason);
            self.timers.set_at_latest(Timer::Handover(copy), self.now.uptime + HANDOVER_TIMEOUT);
        }
    }

    /// If a retiring copy is still the only one with some part, it is kept or the other is replaced. With no host for
    /// that, both stay, and the load balancer goes to ERROR at its deadline.
    pub(super) fn give_up_replacement(&mut self, id: LoadBalancerId, copy: Id<Placement>) {
        let choice = (self.state.settings.strategy, self.rng.number());
        let Some(load_balancer) = self.state.records.get(id).filter(|it| !it.deleted) else { return };
        let Some(old) = load_balancer.placements.iter().find(|own| own.id == copy) else { return };
        let Some(MissingPart { on: other, .. }) = self.missing_part(load_balancer, old) else { return };
        if !self.is_asked_to_leave(load_balancer, old) && old.left_out().count() < other.left_out().count() {
            // The other is then the spare one.
            self.change(|transaction| transaction.set_retiring(id, copy, None));
        } else if let Ok(agent) = self.choose_agent(load_balancer, other, choice, &[]) {
            let replaced = other.id;
            self.moves.failed.entry(id).or_default().extend(other.agent.map(|failed| (failed, self.now.uptime)));
            self.place(id, replaced, Placing::Stage(agent));
        }
        self.adjust_copies(id);
    }

    fn describe_removal(&self, load_balancer: &LoadBalancer, copy: Id<Placement>) -> Option<String> {
        let copy = load_balancer.placements.iter().find(|own| own.id == copy)?;
        let outcome = format!("Its copy on {} was removed.", self.state.records.host_of(copy.agent?)?);
        let cause = self.state.copy_faults(load_balancer).or_else(|| self.state.why_to_leave(load_balancer));
        Some(cause.into_iter().fold(outcome, |outcome, cause| format!("{outcome} {cause}")))
    }

    /// Puts a copy on an agent's host. If it has a host already, a new copy goes there, and this one retires.
    pub(super) fn place_announced(&mut self, id: LoadBalancerId, copy: Id<Placement>, agent: AgentId) {
        let copies = self.state.records.get(id).into_iter().flat_map(|it| &it.placements);
        let has_host = copies.filter(|own| own.id == copy).any(|own| own.agent.is_some());
        let (result, records, touched) = self.transact(&Caller::internal(), |transaction| {
            let placed = if has_host { transaction.add_copy(id) } else { copy };
            transaction.give_ports(id, placed, agent)?;
            transaction.place(id, placed, Placing::Assign(agent));
            if has_host {
                transaction.set_retiring(id, copy, Some(Retiring::Waiting));
            }
            Ok::<_, Refusal>(())
        });
        match result {
            Ok(()) => {
                let host = self.state.records.host_of(agent).filter(|_| has_host);
                let note = host.map(|host| format!("replacing a copy of the load balancer {id} by one on {host}"));
                self.effects.extend(note.map(Effect::Note));
                self.state.obstacles.remove(&id);
                self.take_records(records, &touched);
                self.enqueue(agent, id);
            }
            Err(refusal) if has_host => self.note_stranded(id, &refusal.to_string()),
            Err(refusal) => self.note_obstacle(id, format!("A copy cannot get its ports. {refusal}")),
        }
    }
}
