//! The networks and projects of a file, and the APIs' views and requests for them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use lbaasd_core::model::Limited;
use serde_json::{Value, json};

use super::settings::Kind;
use super::values::{NO_GATEWAY, listed};
use super::{FileError, Part};
use crate::cli::json::{items, text};

impl Part {
    /// From Neutron's views.
    pub fn of_network(network: &Value, subnet: Option<&Value>) -> Self {
        let mut view = subnet.cloned().unwrap_or_else(|| json!({}));
        for field in ["id", "name", "shared", "mtu", "bgp", "provider:physical_network"] {
            view[field] = network[field].clone();
        }
        if network["provider:network_type"] == "vlan" {
            view["provider:segmentation_id"] = network["provider:segmentation_id"].clone();
        }
        if subnet.is_some_and(|subnet| subnet["gateway_ip"].is_null()) {
            view["gateway_ip"] = NO_GATEWAY.into();
        }
        if let [pool] = Vec::from_iter(items(&view["allocation_pools"]).cloned()).as_slice() {
            view["range"] = json!([pool["start"], pool["end"]]);
        }
        Self::of_view(Kind::Network, &view, &BTreeMap::new())
    }

    pub(super) fn check_network(&self) -> Result<(), FileError> {
        if self.values.contains_key("vlan") && !self.values.contains_key("physical") {
            return Err(self.mistake("vlan", "'vlan' needs 'physical': name the physical network that carries it"));
        }
        if self.is_announced() && self.values.contains_key("physical") {
            return Err(self.mistake("physical", "a network with 'bgp' has no 'physical': name that in 'over'"));
        }
        let Ok(subnet) = self.text("subnet").parse::<IpNet>() else { return Ok(()) };
        let addresses = |name| listed(self.get(name).clone()).into_iter().filter_map(|it| it.as_str()?.parse().ok());
        for name in ["gateway", "range"] {
            if let Some(address) = addresses(name).find(|address: &IpAddr| !subnet.contains(address)) {
                return Err(self.mistake(name, format!("'{name}' has {address}, which is outside the subnet {subnet}")));
            }
        }
        match (Vec::<IpAddr>::from_iter(addresses("range")).as_slice(), addresses("gateway").next()) {
            ([first, last], Some(gateway)) if (*first..=*last).contains(&gateway) => {
                Err(self.mistake("range", format!("'range' must not include the gateway, {gateway}")))
            }
            _ => Ok(()),
        }
    }

    pub fn is_announced(&self) -> bool {
        self.values.contains_key("bgp")
    }

    /// The names, or ids, of the networks over which it is announced.
    pub fn announced_over(&self) -> impl Iterator<Item = &str> {
        items(&self.get("bgp")["over"]).map(text)
    }

    /// For a new network, or else what can change of one. Its `bgp` still has names.
    pub fn network_fields(&self, is_new: bool, was_announced: bool) -> Value {
        let mut fields = json!({ "name": self.name(), "shared": self.get("shared") });
        // A cloud's Neutron refuses this field even when it is null.
        if was_announced || self.is_announced() {
            fields["bgp"] = self.get("bgp").clone();
        }
        if let Some(mtu) = self.values.get("mtu") {
            fields["mtu"] = mtu.clone();
        }
        if let Some(physical) = self.values.get("physical").filter(|_| is_new) {
            fields["provider:physical_network"] = physical.clone();
            fields["provider:network_type"] = "flat".into();
        }
        if let Some(vlan) = self.values.get("vlan").filter(|_| is_new) {
            fields["provider:segmentation_id"] = vlan.clone();
            fields["provider:network_type"] = "vlan".into();
        }
        fields
    }

    /// For a new subnet of this `network`, or else what can change of one.
    pub fn subnet_fields(&self, network: Option<&str>) -> Value {
        let mut fields = json!({ "name": self.name() });
        if let Some(gateway) = self.values.get("gateway") {
            fields["gateway_ip"] = json!(Some(gateway).filter(|gateway| *gateway != NO_GATEWAY));
        }
        if let Some(range) = self.values.get("range") {
            fields["allocation_pools"] = json!([{ "start": range[0], "end": range[1] }]);
        }
        if let Some(network) = network {
            fields["network_id"] = network.into();
            fields["cidr"] = self.get("subnet").clone();
            fields["ip_version"] = json!(if self.text("subnet").contains(':') { 6 } else { 4 });
        }
        fields
    }

    /// `users` has each one's name and roles. `quotas` has those that are not the default.
    pub fn of_project(project: &Value, quotas: Value, users: &BTreeMap<String, Vec<String>>) -> Self {
        let mut view = project.clone();
        view["quotas"] = quotas;
        view["users"] = users.iter().map(|(name, roles)| json!({ "name": name, "roles": roles })).collect();
        Self::of_view(Kind::Project, &view, &BTreeMap::new())
    }

    pub fn project_fields(&self) -> Value {
        json!({ "name": self.name(), "description": self.text("description") })
    }

    /// `None` if the file leaves them alone. Null takes one back to its default.
    pub fn quota_fields(&self) -> Option<Value> {
        let given = self.values.get("quotas")?;
        Some(Limited::ALL.into_iter().map(|limited| (limited.as_str(), given[limited.as_str()].clone())).collect())
    }

    /// A project's, or `None` if the file leaves them alone.
    pub fn users(&self) -> Option<&[Self]> {
        self.lines.contains_key(Kind::User.key()).then_some(&self.children)
    }

    /// A user's.
    pub fn roles(&self) -> Vec<String> {
        listed(self.get("role").clone()).iter().map(|role| text(role).into()).collect()
    }
}
