//! What the model knows of security groups: which clients their rules let in.

use ipnet::IpNet;
use serde_json::Value;

use super::{Expected, Model, transport};
use crate::io::sim::request::Request;

/// The workload's rules open no others.
pub const RULED_PORTS: [u16; 2] = [80, 81];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IngressRule {
    group_id: String,
    transport: String,
    port: u64,
    /// `None` is anybody.
    clients: Option<IpNet>,
}

impl IngressRule {
    /// From a request or an answer. The rules that a new group comes with have no port, and give none.
    pub fn read(rule: &Value) -> Option<Self> {
        Some(Self {
            group_id: rule["security_group_id"].as_str()?.into(),
            transport: rule["protocol"].as_str()?.into(),
            port: rule["port_range_min"].as_u64()?,
            clients: rule["remote_ip_prefix"].as_str().and_then(|prefix| prefix.parse().ok()),
        })
    }
}

impl Model {
    pub fn is_filtered(&self, load_balancer: &str) -> bool {
        self.groups_of(load_balancer).next().is_some()
    }

    /// Whether its first VIP lets any client reach that listener.
    pub fn opens(&self, load_balancer: &str, listener: &str) -> bool {
        let Some(listener) = self.resources.get(listener).filter(|_| self.is_filtered(load_balancer)) else {
            return true;
        };
        self.rules_of(load_balancer).any(|rule| {
            rule.transport == transport(listener.text("protocol")) && listener.get("protocol_port") == rule.port
        })
    }

    pub(super) fn admits(&self, load_balancer: &str, request: &Request) -> bool {
        let admits = |rule: &IngressRule| {
            rule.transport == request.transport
                && rule.port == u64::from(request.to.port())
                && rule.clients.is_none_or(|clients| clients.contains(&request.client))
        };
        !self.is_filtered(load_balancer) || self.rules_of(load_balancer).any(admits)
    }

    /// Whether any rule that its groups may ever have had lets the request in.
    pub(super) fn may_admit(&self, load_balancer: &str, request: &Request) -> bool {
        !self.is_filtered(load_balancer) || RULED_PORTS.contains(&request.to.port())
    }

    pub(super) fn remove_security_group(&mut self, id: &str) -> Expected {
        if self.resources.keys().any(|name| self.groups_of(name).any(|group| group == id)) {
            return Err(&[409]);
        }
        self.ingress_rules.retain(|rule| rule.group_id != id);
        Ok(())
    }

    fn groups_of(&self, load_balancer: &str) -> impl Iterator<Item = &str> {
        let ids = self.resources.get(load_balancer).and_then(|it| it.get("vip_sg_ids").as_array());
        ids.into_iter().flatten().filter_map(Value::as_str)
    }

    fn rules_of(&self, load_balancer: &str) -> impl Iterator<Item = &IngressRule> {
        self.ingress_rules.iter().filter(move |rule| self.groups_of(load_balancer).any(|group| group == rule.group_id))
    }
}
