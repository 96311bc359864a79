//! Which fields of each resource are carried. Any other that is set is reported, so a newer source loses nothing unsaid.

use lbaasd_core::api::*;
use serde_json::Value;

use super::{is_blank, label, pick};

const CARRIED: &[&str] =
    &["id", "name", "description", "project_id", "admin_state_up", "tags", "created_at", "updated_at"];
const DERIVED: &[&str] = &[
    "tenant_id",
    "provisioning_status",
    "operating_status",
    "status",
    "status_reason",
    "revision_number",
    "serving_status",
    "serving_status_reason",
    "traffic",
    "acme_status",
    "member_name_statuses",
    "loadbalancers",
    "loadbalancer_id",
    "listeners",
    "listener_id",
    "pools",
    "pool_id",
    "l7policy_id",
];

pub struct Shape {
    pub noun: &'static str,
    /// Those of the request that makes it.
    request_fields: fn() -> Vec<&'static str>,
    /// They follow from the rest, or are carried in another form.
    derived: &'static [&'static str],
}

pub const LOAD_BALANCER: Shape = Shape {
    noun: "load balancer",
    request_fields: field_names::<NewLoadBalancer>,
    derived: &[
        "vip_port_id",
        "vip_network_id",
        "vip_subnet_name",
        "additional_vips",
        "project_name",
        "hosts",
        "active_host",
        "generation",
    ],
};
pub const LISTENER: Shape =
    Shape { noun: "listener", request_fields: field_names::<NewListener<NoPoolReference>>, derived: &["l7policies"] };
pub const POOL: Shape = Shape {
    noun: "pool",
    request_fields: field_names::<NewPool>,
    derived: &["members", "healthmonitor", "healthmonitor_id"],
};
pub const MEMBER: Shape = Shape { noun: "member", request_fields: field_names::<NewMember>, derived: &[] };
pub const MONITOR: Shape = Shape { noun: "health monitor", request_fields: field_names::<NewMonitor>, derived: &[] };
pub const POLICY: Shape =
    Shape { noun: "L7 policy", request_fields: field_names::<NewPolicy<NoPoolReference>>, derived: &["rules"] };
pub const RULE: Shape = Shape { noun: "L7 rule", request_fields: field_names::<NewRule>, derived: &["policies"] };

impl Shape {
    /// The body that makes the resource anew.
    pub fn body(&self, view: &Value, omissions: &mut Vec<String>) -> Value {
        let derived = [DERIVED, self.derived].concat();
        let mut carried = (self.request_fields)();
        carried.retain(|name| !derived.contains(name));
        carried.extend(CARRIED);
        for (name, value) in view.as_object().into_iter().flatten() {
            let is_known = carried.contains(&name.as_str()) || derived.contains(&name.as_str());
            if !(is_known || is_blank(value) || name.ends_with("vnic_type") && value == "normal") {
                let name = name.escape_debug();
                omissions.push(format!(
                    "'{name}' = {value} of the {} {}: lbaasd has no such setting",
                    self.noun,
                    label(view)
                ));
            }
        }
        pick(view, &carried)
    }
}
