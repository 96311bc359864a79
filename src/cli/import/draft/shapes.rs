//! Which fields of each resource are carried. Any other that is set is reported, so a newer source loses nothing unsaid.

use serde_json::Value;

use super::{is_blank, label, pick};

const CARRIED: &str = "id name description project_id admin_state_up tags created_at updated_at";
const DERIVED: &str = "tenant_id provisioning_status operating_status status status_reason revision_number \
    serving_status serving_status_reason loadbalancers loadbalancer_id listeners listener_id pools pool_id l7policy_id";

pub struct Shape {
    pub noun: &'static str,
    carried: &'static str,
    /// They follow from the rest, or are carried in another form.
    derived: &'static str,
}

pub const LOAD_BALANCER: Shape = Shape {
    noun: "load balancer",
    carried: "provider vip_address vip_subnet_id vip_sg_ids flavor_id availability_zone",
    derived: "vip_port_id vip_network_id additional_vips",
};
pub const LISTENER: Shape = Shape {
    noun: "listener",
    carried: "protocol protocol_port default_pool_id connection_limit timeout_client_data timeout_member_connect \
        timeout_member_data timeout_tcp_inspect insert_headers allowed_cidrs rate_limit access_log \
        default_tls_container_ref sni_container_refs client_authentication client_ca_tls_container_ref \
        client_crl_container_ref tls_ciphers tls_versions alpn_protocols hsts_max_age hsts_include_subdomains \
        hsts_preload",
    derived: "l7policies",
};
pub const POOL: Shape = Shape {
    noun: "pool",
    carried: "protocol lb_algorithm session_persistence drain_timeout slow_start tls_enabled tls_container_ref \
        ca_tls_container_ref crl_container_ref tls_ciphers tls_versions alpn_protocols",
    derived: "members healthmonitor_id",
};
pub const MEMBER: Shape = Shape {
    noun: "member",
    carried: "address protocol_port subnet_id weight backup monitor_address monitor_port",
    derived: "",
};
pub const MONITOR: Shape = Shape {
    noun: "health monitor",
    carried: "type delay timeout max_retries max_retries_down http_method url_path expected_codes http_version domain_name",
    derived: "",
};
pub const POLICY: Shape = Shape {
    noun: "L7 policy",
    carried: "action position redirect_pool_id redirect_url redirect_prefix redirect_http_code",
    derived: "rules",
};
pub const RULE: Shape = Shape { noun: "L7 rule", carried: "type compare_type key value invert", derived: "policies" };

impl Shape {
    /// The body that makes the resource anew.
    pub fn body(&self, view: &Value, omissions: &mut Vec<String>) -> Value {
        let known = [CARRIED, DERIVED, self.carried, self.derived];
        for (name, value) in view.as_object().into_iter().flatten() {
            let is_known = known.iter().flat_map(|names| names.split_whitespace()).any(|known| known == name);
            if !(is_known || is_blank(value) || name.ends_with("vnic_type") && value == "normal") {
                let name = name.escape_debug();
                omissions.push(format!(
                    "'{name}' = {value} of the {} {}: lbaasd has no such setting",
                    self.noun,
                    label(view)
                ));
            }
        }
        pick(view, &format!("{CARRIED} {}", self.carried))
    }
}
