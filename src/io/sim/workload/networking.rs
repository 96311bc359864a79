//! Calls on routers, floating IPs and security groups. The model follows the groups' rules. For the rest, hosts
//! are held to what the API shows.

use lbaasd_core::plugin::BootstrapSettings;
use serde_json::{Value, json};

use super::{Call, Workload};
use crate::io::sim::model::{Edit, IngressRule, Kind, Name, RULED_PORTS};
use crate::io::sim::request::CLIENTS;
use crate::io::sim::site::{CHOSEN_GROUPS, VIP_RANGE};

const ROOT: &str = "/network/v2.0";
const ROUTER_PORTS: &str = "ports?name=for-router";

pub fn call(method: &'static str, path: &str, body: Value) -> Call {
    Call {
        method,
        path: format!("{ROOT}/{path}"),
        body,
        edits: [400, 404, 409].map(Edit::MayFail).into(),
        ..Call::default()
    }
}

pub(super) fn path(collection: &str, resource: &Value) -> String {
    format!("{collection}/{}", resource["id"].as_str().unwrap_or_default())
}

impl Workload<'_> {
    /// The next step towards a floating IP for a VIP, on the far network. Now and then, a step back.
    pub(super) fn route(&mut self) -> Option<Call> {
        let api = self.api;
        let fixtures = self.fixtures;
        let Some(router) = api.network_list("routers").pop() else {
            let gateway = json!({ "network_id": fixtures.far_network });
            return Some(call("POST", "routers", json!({ "router": { "external_gateway_info": gateway } })));
        };
        let Some(port) = api.network_list(ROUTER_PORTS).pop() else {
            let port = json!({ "name": "for-router", "network_id": BootstrapSettings::network_id(VIP_RANGE), "fixed_ips": [{ "subnet_id": fixtures.vip_subnet }] });
            return Some(call("POST", "ports", json!({ "port": port })));
        };
        if port["device_id"] == "" {
            return Some(call(
                "PUT",
                &format!("{}/add_router_interface", path("routers", &router)),
                json!({ "port_id": port["id"] }),
            ));
        }
        let vip = &self.choose(|kind| kind == Kind::LoadBalancer)?.1.view["vip_port_id"];
        match api.network_list("floatingips").get(self.knob % 3) {
            Some(_) if self.among([true, false, false]) => self.undo_networking(),
            Some(floating) => {
                Some(call("PUT", &path("floatingips", floating), json!({ "floatingip": { "port_id": vip } })))
            }
            None => Some(call(
                "POST",
                "floatingips",
                json!({ "floatingip": { "floating_network_id": fixtures.far_network, "port_id": vip } }),
            )),
        }
    }

    /// Changes the rules of a group, or which load balancers are in it.
    pub(super) fn secure(&mut self) -> Option<Call> {
        let Some(group) = self.api.network_list(CHOSEN_GROUPS).pop() else {
            return Some(call("POST", "security-groups", json!({ "security_group": { "name": "chosen" } })));
        };
        if self.among([true, false]) {
            let groups = Vec::from_iter(self.among([true, true, false]).then_some(&group["id"]));
            let mut call =
                self.update(self.choose(|kind| kind == Kind::LoadBalancer)?, json!({ "vip_sg_ids": groups }));
            call.edits.push(Edit::MayFail(400));
            return Some(call);
        }
        let port = self.among(RULED_PORTS);
        if let Some(rule) = group["security_group_rules"].as_array()?.iter().find(|it| it["port_range_min"] == port) {
            let mut call = call("DELETE", &path("security-group-rules", rule), Value::Null);
            call.edits.push(Edit::RemoveIngressRule(IngressRule::read(rule)?));
            return Some(call);
        }
        self.add_rule(&group, port)
    }

    /// The next of the calls that put a load balancer into a group with a rule for each port that can have one.
    pub fn step_towards_a_filter(mut self, load_balancer: &Name) -> Option<Call> {
        let Some(group) = self.api.network_list(CHOSEN_GROUPS).pop() else { return self.secure() };
        let rules = group["security_group_rules"].as_array()?;
        if let Some(port) = RULED_PORTS.into_iter().find(|port| rules.iter().all(|it| it["port_range_min"] != *port)) {
            return self.add_rule(&group, port);
        }
        Some(self.update(self.audit.shown.get_key_value(load_balancer)?, json!({ "vip_sg_ids": [group["id"]] })))
    }

    fn add_rule(&mut self, group: &Value, port: u16) -> Option<Call> {
        let rule = json!({
            "security_group_id": group["id"], "direction": "ingress", "protocol": self.among(["tcp", "tcp", "udp"]),
            "port_range_min": port, "port_range_max": port,
            "remote_ip_prefix": self.among([None, Some(CLIENTS[0])]).map(|client| format!("{client}/32")),
        });
        let mut call = call("POST", "security-group-rules", json!({ "security_group_rule": rule }));
        call.edits.push(Edit::AddIngressRule(IngressRule::read(&rule)?));
        Some(call)
    }

    /// Removes one of the things that the calls above have made.
    pub fn undo_networking(&self) -> Option<Call> {
        let delete = |query: &str| {
            Some(call("DELETE", &path(query.split('?').next()?, &self.api.network_list(query).pop()?), Value::Null))
        };
        let unplug = || {
            let port = self.api.network_list(ROUTER_PORTS).into_iter().find(|port| port["device_id"] != "")?;
            Some(call(
                "PUT",
                &format!("routers/{}/remove_router_interface", port["device_id"].as_str()?),
                json!({ "port_id": port["id"] }),
            ))
        };
        let delete_group = || {
            let group = self.api.network_list(CHOSEN_GROUPS).pop()?;
            let mut call = call("DELETE", &path("security-groups", &group), Value::Null);
            call.edits.push(Edit::RemoveSecurityGroup(group["id"].as_str()?.into()));
            Some(call)
        };
        delete("floatingips")
            .or_else(unplug)
            .or_else(|| [ROUTER_PORTS, "routers"].into_iter().find_map(delete))
            .or_else(delete_group)
    }
}
