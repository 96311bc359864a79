//! What an administrator does to agents.

use serde_json::{Value, json};

use super::{Call, Workload};
use crate::io::sim::model::{Edit, Kind};

const AGENTS: &str = "/network/v2.0/agents";

impl Workload<'_> {
    /// A change that every copy of this load balancer has to make.
    pub fn add_listener(mut self, name: &str) -> Option<Call> {
        Some(self.create(Kind::Listener, self.audit.shown.get_key_value(name)?))
    }

    /// Begins a drain, or ends one.
    pub(super) fn toggle_agent(&mut self) -> Option<Call> {
        let agents = self.api.agents("");
        let disabled = agents.iter().find(|agent| agent["admin_state_up"] == false);
        let agent =
            disabled.filter(|_| self.among([true, true, false])).or(agents.get(self.pick % agents.len().max(1)))?;
        Some(Call::enable_agent(agent, agent["admin_state_up"] == false))
    }
}

impl Call {
    pub fn enable_agent(agent: &Value, enabled: bool) -> Self {
        Self { method: "PUT", body: json!({ "agent": { "admin_state_up": enabled } }), ..Self::on_agent(agent) }
    }

    pub fn delete_agent(agent: &Value) -> Self {
        let edits = vec![Edit::MayFail(404), Edit::MayFail(409)];
        Self { method: "DELETE", edits, may_stop_traffic: true, ..Self::on_agent(agent) }
    }

    pub fn rebalance() -> Self {
        Self { method: "PUT", path: "/load-balancer/v2/octavia/rebalance".into(), ..Self::default() }
    }

    fn on_agent(agent: &Value) -> Self {
        let path = format!("{AGENTS}/{}", agent["id"].as_str().unwrap_or_default());
        Self { path, edits: vec![Edit::MayFail(404)], ..Self::default() }
    }
}
