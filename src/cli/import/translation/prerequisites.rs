//! What a load balancer refers to, from the source's view of it to an entry of `prerequisites`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use super::{label, pick, text};

const OWNED: &[&str] = &["id", "name", "description", "project_id", "tags", "created_at", "updated_at"];

/// It may hold a private key, so it cannot be printed.
#[derive(Clone)]
pub struct Prerequisite {
    /// The list of `prerequisites` that it goes in.
    pub list: String,
    pub body: Value,
    /// For the plan.
    pub summary: String,
}

impl Prerequisite {
    fn new(kind: &str, body: Value) -> Self {
        Self { list: format!("{kind}s"), summary: format!("{} {}", kind.replace('_', " "), label(&body)), body }
    }

    /// Names are unique here, and every cloud has an `admin`.
    pub fn project(view: &Value, name_is_taken: bool) -> Self {
        let mut body = pick(view, &["id", "name", "description", "enabled"]);
        if name_is_taken {
            body["name"] = format!("{}-{}", text(&view["name"]), text(&view["id"])).into();
        }
        Self::new("project", body)
    }

    /// A physical one becomes an overlay: on the same wire, its VIPs would fight the source's.
    pub fn network(view: &Value) -> Self {
        let body =
            pick(view, &[OWNED, &["admin_state_up", "shared", "router:external", "port_security_enabled"]].concat());
        let mut network = Self::new("network", body);
        if matches!(text(&view["provider:network_type"]), "flat" | "vlan") {
            network.summary += ", as an overlay: for a physical network, make it first and use --subnet";
        } else if view["mtu"].as_u64().is_some_and(|mtu| mtu > 0) {
            network.body["mtu"] = view["mtu"].clone();
        }
        network
    }

    pub fn subnet(view: &Value) -> Self {
        let own = &[
            "network_id",
            "cidr",
            "ip_version",
            "gateway_ip",
            "allocation_pools",
            "host_routes",
            "enable_dhcp",
            "dns_nameservers",
            "ipv6_address_mode",
            "ipv6_ra_mode",
        ];
        Self::new("subnet", pick(view, &[OWNED, own].concat()))
    }

    pub fn secret(id: &str, project: &str, view: &Value, payload: &[u8]) -> Self {
        let mut body = kept(id, project, view, &["secret_type", "algorithm", "bit_length", "mode"]);
        let is_text = text(&view["content_types"]["default"]).starts_with("text/plain");
        body["payload"] = BASE64.encode(payload).into();
        body["payload_content_encoding"] = "base64".into();
        body["payload_content_type"] = if is_text { "text/plain" } else { "application/octet-stream" }.into();
        Self::new("secret", body)
    }

    pub fn container(id: &str, project: &str, view: &Value) -> Self {
        Self::new("container", kept(id, project, view, &["type", "secret_refs"]))
    }

    /// A flavor or a zone, by the word with which its fields begin, and its profile.
    pub fn offer(noun: &str, offer: &Value, profile: &Value) -> [Self; 2] {
        [
            Self::new(
                &format!("{noun}_profile"),
                pick(profile, &["id", "name", "provider_name", &format!("{noun}_data")]),
            ),
            Self::new(noun, pick(offer, &["id", "name", "description", "enabled", &format!("{noun}_profile_id")])),
        ]
    }
}

/// Barbican shows neither an id nor a project.
fn kept(id: &str, project: &str, view: &Value, own: &[&str]) -> Value {
    let mut body = pick(view, &[&["name"], own].concat());
    (body["id"], body["project_id"]) = (id.into(), project.into());
    (body["created_at"], body["updated_at"]) = (view["created"].clone(), view["updated"].clone());
    body
}
