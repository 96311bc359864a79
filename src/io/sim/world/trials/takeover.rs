//! Several controllers: only one leads, and when it is lost another does.

use std::time::Duration;

use crate::io::sim::cluster::nodes::CONTROLLERS;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::{Situation, elapsed, reach_if};
use crate::io::sim::world::{Node, STEP_LIMIT, World};

const TAKEOVER_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the lease, and than a host may be silent.
const OUTAGE: Duration = Duration::from_secs(20);
/// Longer than a new leader holds moves back.
const WATCH: Duration = Duration::from_secs(13);

impl World<'_> {
    /// Sends the clients to the controller that serves.
    pub fn follow_leader(&mut self) -> Checked<()> {
        if self.controllers.len() == 1 {
            return Ok(());
        }
        Rule::OneLeader.holds(!self.disk.lock().sharing.had_two_writers, || {
            "a commit landed after the records had been loaded again".into()
        })?;
        let serves = |index: &usize| self.controllers[*index].running.lock().iter().any(|it| it.snapshot().is_some());
        let serving: Vec<usize> = (0..self.controllers.len()).filter(serves).collect();
        Rule::OneLeader.holds(serving.len() <= 1, || format!("the controllers {serving:?} all answer reads"))?;
        if let Some(&next) = serving.first().filter(|next| **next != self.leader) {
            tracing::info!("{} serves", CONTROLLERS[next]);
            reach_if(self.controllers[self.leader].process.is_paused(), Situation::PausedLeaderWasReplaced);
            reach_if(self.clients.under_way().len() > 0, Situation::CallsLeftWithAnOldLeader);
            self.clients.abandon_calls()?;
            (self.leader, self.audit_is_stale) = (next, true);
        }
        self.audit_is_stale |= self.client().is_none();
        Ok(())
    }

    /// The last trial of a settled cluster.
    pub fn hold_takeover(&mut self, seed: u64) -> Checked<()> {
        if self.controllers.len() == 1 {
            return Ok(());
        }
        let faults = [Fault::CrashController, Fault::PauseController, Fault::CutFromDatabase, Fault::DatabaseDown];
        let fault = faults[seed as usize / 5 % faults.len()];
        let subjects = self.subjects();
        let old = self.leader;
        tracing::info!("trial: {fault:?}, and a controller has to serve again");
        match fault {
            Fault::CrashController => self.crash(Node::Controller(old), STEP_LIMIT)?,
            Fault::DatabaseDown => {
                self.begin_fault(fault, 0, OUTAGE)?;
                self.expect_no_move(OUTAGE, &subjects)?;
            }
            _ => self.begin_fault(fault, 0, STEP_LIMIT)?,
        }
        let end = elapsed() + TAKEOVER_LIMIT;
        let serves = |world: &Self| world.client().is_some() && (world.leader != old || fault == Fault::DatabaseDown);
        self.run_until(|world| serves(world) || elapsed() >= end)?;
        Rule::AnotherTakesOver.holds(serves(self), || format!("none serves {TAKEOVER_LIMIT:?} after {fault:?}"))?;
        self.expect_no_move(WATCH, &subjects)?;
        self.end_faults(|_| true)?;
        self.restart_all_now();
        self.converge()
    }
}
