//! Requests that change quotas and agents.

use super::*;
use crate::model::*;

request! {
    pub struct QuotaChanges {
        loadbalancer: Optional<Limit>,
        load_balancer: Optional<Limit>,
        listener: Optional<Limit>,
        pool: Optional<Limit>,
        member: Optional<Limit>,
        healthmonitor: Optional<Limit>,
        health_monitor: Optional<Limit>,
        l7policy: Optional<Limit>,
        l7rule: Optional<Limit>,
        unknown: Unknown,
    }

    pub struct AgentChanges {
        admin_state_up: NotNull<bool>,
        description: Optional<Description>,
        unknown: Unknown,
    }
}

impl QuotaChanges {
    /// Null returns a limit to the default.
    pub fn apply_to(&self, limits: &mut Quotas) -> Result<(), Refusal> {
        // An older spelling comes first, so that the newer wins.
        let fields = [
            (Limited::LoadBalancer, &self.load_balancer),
            (Limited::LoadBalancer, &self.loadbalancer),
            (Limited::Listener, &self.listener),
            (Limited::Pool, &self.pool),
            (Limited::Member, &self.member),
            (Limited::Monitor, &self.health_monitor),
            (Limited::Monitor, &self.healthmonitor),
            (Limited::L7Policy, &self.l7policy),
            (Limited::L7Rule, &self.l7rule),
        ];
        for (limited, field) in fields {
            if let Some(limit) = field.updated_optional(limits.remove(&limited))? {
                limits.insert(limited, limit);
            }
        }
        self.unknown.refuse()
    }
}

impl AgentChanges {
    pub fn apply_to(&self, agent: &mut Agent) -> Result<(), Refusal> {
        let Self { admin_state_up, description, unknown } = self;
        admin_state_up.apply_required(&mut agent.admin_state_up)?;
        description.apply(&mut agent.description)?;
        unknown.refuse()
    }
}
