//! What differs on a physical network, where nothing can fence an old copy.

use std::collections::BTreeMap;
use std::time::Duration;

use lbaasd_core::model::LoadBalancerId;

use super::{MOVE_LIMIT, Subject};
use crate::io::sim::checks;
use crate::io::sim::fakes::LAN_BRIDGE;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::site::vip_bridge;
use crate::io::sim::situations::{Situation, elapsed, reach};
use crate::io::sim::world::{TICK, World};

/// For a change to be applied by the new copy, and for its host to have asked for the address a few times.
const CHANGE_TIME: Duration = Duration::from_secs(8);
/// Two L2 agents are told at once, and each may have a few simulated steps to finish first.
const OVERLAP_LIMIT: Duration = Duration::from_secs(1);

/// Since when two copies of each single load balancer have answered. A move lowers the old port while it raises the new.
#[derive(Default)]
pub struct Overlaps(BTreeMap<LoadBalancerId, Duration>);

impl Overlaps {
    pub fn check(&mut self, world: &World, subjects: &[Subject]) -> Checked<()> {
        let view = world.fabric.view();
        let bridge = vip_bridge();
        for subject in subjects.iter().filter(|subject| subject.hosts.len() == 1) {
            if view.answering(view.router(&bridge), subject.vip).len() <= 1 {
                self.0.remove(&subject.id);
                continue;
            }
            let overlap = elapsed() - *self.0.entry(subject.id).or_insert_with(elapsed);
            Rule::OneHolder.holds(overlap < OVERLAP_LIMIT, || {
                format!("two copies have answered for {} for {overlap:?}", subject.vip)
            })?;
        }
        Ok(())
    }
}

impl World<'_> {
    /// The victim's agent is stopped and disabled. Its copies go on answering beside the new ones, which the API must
    /// say, and a change that they lack is not ACTIVE.
    pub fn expect_old_copies_to_show(&mut self, victim: usize, subjects: &[Subject]) -> Checked<()> {
        let is_moved = |it: &&Subject| it.can_move && it.hosts.contains(&victim);
        // A copy whose proxy was killed is behind without any change.
        let has_lost_its_proxy = |it: &&Subject| {
            let proxy = self.hosts[victim].host.lock().proxies.inspect(it.id);
            !proxy.running && proxy.last_good.is_some()
        };
        let Some(subject) = subjects.iter().filter(is_moved).find(|it| !has_lost_its_proxy(it)) else { return Ok(()) };
        let name = &subject.name;
        self.run_for(MOVE_LIMIT)?;
        self.call(true, |workload| workload.add_listener(name))?;
        self.run_for(CHANGE_TIME)?;
        self.expect_within(TICK, Rule::StatusIsTrue, |world| {
            let shown = &world.audit.shown[name];
            let words = format!("old copy on {} still answers", world.hosts[victim].name);
            let is_said = shown.text("status_reason").contains(&words) && shown.text("operating_status") != "ONLINE";
            Ok((!is_said).then(|| format!("two copies of {name} answer, and the API shows {:?}", shown.view)))
        })?;
        reach(Situation::OldCopyAnsweredOnTheLan);
        let shown = &self.audit.shown[name];
        let is_behind = checks::is_any_copy_behind(&self.clients.possible()[0], name, shown, &self.hosts);
        Rule::ActiveWasApplied.holds(!is_behind || shown.status() != "ACTIVE", || {
            format!("{name} is ACTIVE, while its old copy on the LAN lacks its last change")
        })
    }

    /// A lone host cannot tell a dead cable from a dead router.
    pub fn expect_doubt_to_show(&self, subject: &Subject) -> Checked<()> {
        let status = self.audit.shown[&subject.name].text("serving_status");
        Rule::StatusIsTrue.holds(["UNKNOWN", "PARTIAL", "NOT_SERVING"].contains(&status), || {
            format!("nothing reaches {}, which is {status}", subject.name)
        })
    }

    /// What has no other host to go to names the link that has lost its carrier.
    pub fn expect_link_to_be_named(&self, subject: &Subject) -> Checked<()> {
        let reason = self.audit.shown[&subject.name].text("status_reason");
        reach(Situation::LostCarrierNamed);
        Rule::StatusIsTrue.holds(reason.contains(&format!("{LAN_BRIDGE} has no carrier")), || {
            format!("the cable of the host of {} is pulled, and its reason is '{reason}'", subject.name)
        })
    }
}
