//! Members fail the clients of a settled system: the API must name them, log that, and clear again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lbaasd_core::model::MemberId;
use lbaasd_core::protocol::ERROR_WINDOW;
use serde_json::{Value, json};

use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::LBAAS;
use crate::io::sim::model::{Kind, Name, transport};
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::{Situation, reach, reach_if};
use crate::io::sim::world::calm::STATISTICS_LIMIT;
use crate::io::sim::world::{Node, STEP_LIMIT, TICK, World};

/// The members at four of the six addresses.
const FAILING: usize = 0b101_1010;

impl World<'_> {
    pub fn check_diagnosis(&mut self) -> Checked<()> {
        // Lines that a dead proxy has left with the controller would not outlast it.
        self.set_access_logs(false)?;
        self.run_for(STATISTICS_LIMIT)?;
        self.set_access_logs(true)?;
        // An agent's first reading is only its baseline.
        self.run_for(STATISTICS_LIMIT)?;
        self.take_failed_members();
        self.begin_fault(Fault::MembersFailClients, FAILING, STEP_LIMIT)?;
        self.end_faults(|_| true)?;
        let failed = self.take_failed_members();
        self.run_for(STATISTICS_LIMIT)?;
        self.expect_within(TICK, Rule::ErrorsAreShown, |world| world.unnamed(&failed))?;

        // A new controller learns both from the agents.
        let logs = self.access_logs()?;
        self.crash(Node::Controller(self.leader), TICK)?;
        self.expect_within(STATISTICS_LIMIT * 2, Rule::AccessLogsStay, |world| {
            Ok((world.access_logs()? != logs).then(|| "the new controller lacks lines".into()))
        })?;
        // That is also longer than a resync, at which a host with a change under way sends its whole inventory.
        (0..self.hosts.len()).try_for_each(|index| self.begin_fault(Fault::FullHostDisk, index, STEP_LIMIT))?;
        for name in logs.keys() {
            let shown = self.audit.shown[name].clone();
            self.call(true, |workload| Some(workload.update((name, &shown), json!({ "description": "changed" }))))?;
        }
        for _ in 0..=ERROR_WINDOW.as_secs() {
            self.run_for(Duration::from_secs(1))?;
            let shown = self.access_logs()?;
            Rule::AccessLogsStay.holds(shown == logs, || format!("{logs:?} became {shown:?}"))?;
        }
        self.end_faults(|_| true)?;
        reach_if(logs.values().any(|lines| *lines != json!([])), Situation::AccessLogKept);
        self.expect_within(STATISTICS_LIMIT, Rule::ErrorsAreShown, |world| {
            let blames = |reason: &Value| reason.as_str().is_some_and(|reason| reason.contains("In the last"));
            let all = world.read("loadbalancers?fields=name,serving_status_reason", "loadbalancers")?;
            let stale = all.as_array().into_iter().flatten().find(|it| blames(&it["serving_status_reason"]));
            Ok(stale.map(|it| format!("errors that have stopped still show: {it}")))
        })?;
        self.converge()
    }

    fn set_access_logs(&mut self, on: bool) -> Checked<()> {
        let listeners = self.audit.of_kind(Kind::Listener).filter(|(_, it)| transport(it.text("protocol")) == "tcp");
        for (name, shown) in listeners.map(|(name, shown)| (name.clone(), shown.clone())).collect::<Vec<_>>() {
            self.call(true, |workload| Some(workload.update((&name, &shown), json!({ "access_log": on }))))?;
        }
        self.converge()
    }

    fn take_failed_members(&mut self) -> BTreeSet<MemberId> {
        let mut failed = BTreeSet::new();
        for node in &self.hosts {
            for process in node.host.lock().proxies.running.values_mut() {
                failed.append(&mut process.answers.failed);
            }
        }
        failed
    }

    /// The first of these members that the API does not blame.
    fn unnamed(&self, failed: &BTreeSet<MemberId>) -> Checked<Option<String>> {
        for name in failed.iter().filter_map(|id| self.audit.name_of(&id.to_string())) {
            let member = &self.audit.shown[name];
            let parent = &self.audit.shown[&member.root];
            let explanation = self.read(&format!("loadbalancers/{}/explanation", parent.id), "explanation")?;
            let mut remarks = explanation["remarks"].as_array().into_iter().flatten();
            let is_named = remarks.any(|remark| remark["subject"] == member.id && remark["severity"] == "problem");
            let statuses = [member, parent].map(|shown| shown.text("serving_status"));
            if !is_named || statuses.iter().any(|status| !["PARTIAL", "NOT_SERVING"].contains(status)) {
                return Ok(Some(format!("{name} has failed a client, but shows as {statuses:?}, with {explanation}")));
            }
            reach(Situation::FailingMemberNamed);
        }
        Ok(None)
    }

    fn access_logs(&self) -> Checked<BTreeMap<Name, Value>> {
        let mut logs = BTreeMap::new();
        // No proxy has the lines of a listener that is off, so a new controller cannot get them.
        let running = self.audit.of_kind(Kind::Listener).filter(|(_, it)| it.text("operating_status") != "OFFLINE");
        for (name, listener) in running {
            let mut log = self.read(&format!("listeners/{}/access_log", listener.id), "access_log")?;
            logs.insert(name.clone(), log["lines"].take());
        }
        Ok(logs)
    }

    fn read(&self, path: &str, key: &str) -> Checked<Value> {
        let client = self.client().ok_or_else(|| Rule::Converges.broken("the controller is down"))?;
        Ok(client.get(&format!("{LBAAS}/{path}"), key)?)
    }
}
