//! A single turns into a pair and back, and its clients stay with the copy that had them.

use std::time::Duration;

use super::{DARK_LIMIT, MOVE_LIMIT, Subject};
use crate::io::sim::model::PAIR;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::{Situation, elapsed, reach};
use crate::io::sim::world::{STEP_LIMIT, TICK, World};

impl World<'_> {
    pub fn check_topology_changes(&mut self) -> Checked<()> {
        let mut singles = self.subjects().into_iter().filter(|it| it.hosts.len() == 1 && it.fits_everywhere);
        let Some(subject) = singles.next_back().filter(|_| self.hosts.len() >= 3 && self.has_witnesses()) else {
            return Ok(());
        };
        tracing::info!("trial: {} turns into a pair, and back", subject.name);
        // A host that an earlier trial has cut off is given nothing for a while.
        self.run_for(MOVE_LIMIT)?;
        self.call(true, |workload| workload.set_topology(&subject.name, PAIR))?;
        self.expect_to_keep_its_clients(&subject, Duration::from_secs(6))?;
        self.converge()?;

        // The controller takes a while to notice, and so asks for a removal that cannot happen yet.
        for standby in &self.hosts_of(subject.id) - &subject.hosts {
            if standby != 0 {
                self.begin_fault(Fault::Partition, standby, STEP_LIMIT)?;
            }
        }
        self.call(true, |workload| workload.set_topology(&subject.name, "SINGLE"))?;
        self.expect_to_keep_its_clients(&subject, Duration::from_secs(4))?;
        self.end_faults(|_| true)?;
        self.expect_to_keep_its_clients(&subject, Duration::from_secs(8))?;
        reach(Situation::TopologyChangedUnderWatch);
        self.converge()
    }

    fn expect_to_keep_its_clients(&mut self, subject: &Subject, time: Duration) -> Checked<()> {
        let end = elapsed() + time;
        let mut reached_at = elapsed();
        while elapsed() < end {
            self.run_for(TICK)?;
            let holders = self.holders(0, subject);
            let stays = holders.iter().all(|host| subject.hosts.contains(host));
            Rule::ActiveKeepsItsVips.holds(stays, || format!("the VIP of {} went to {holders:?}", subject.name))?;
            if !holders.is_empty() {
                reached_at = elapsed();
            }
            Rule::ServingNeverStops
                .holds(elapsed() - reached_at < DARK_LIMIT, || format!("{} is dark", subject.name))?;
        }
        Ok(())
    }
}
