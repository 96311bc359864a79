//! What differs on a physical network, where nothing can fence an old copy.

use std::time::Duration;

use super::{MOVE_LIMIT, Subject};
use crate::io::sim::checks;
use crate::io::sim::fakes::LAN_BRIDGE;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, reach};
use crate::io::sim::world::{TICK, World};

/// For a change to be applied by the new copy, and for its host to have asked for the address a few times.
const CHANGE_TIME: Duration = Duration::from_secs(8);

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
