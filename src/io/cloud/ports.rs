//! Making ports in Neutron, and bringing it into line with a claim. Any call may be the last, or be repeated.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::{Method, StatusCode};
use lbaasd_core::cloud::{MadePort, PortOrder};
use lbaasd_core::model::*;
use lbaasd_core::planted;
use serde_json::{Value, json};

use super::{Cloud, CloudError, network_trouble, read};
use crate::io::openstack::{Service, Trouble};

const OWNER: &str = "Octavia";
/// Followed by an intent's number, it is the description of every port that lbaasd made, and may delete.
const MARK: &str = "Made by lbaasd for request ";

/// The `device_id` of its ports, and the name of its group.
fn label(id: LoadBalancerId) -> String {
    format!("lb-{id}")
}

fn id_of<R>(view: &Value) -> Result<Id<R>, Trouble> {
    view["id"].as_str().and_then(Id::parse).ok_or_else(|| network_trouble("sent a resource without an id"))
}

fn is_ours_or_free(port: &Value, id: LoadBalancerId) -> bool {
    ["", &label(id)].contains(&port["device_id"].as_str().unwrap_or_default())
}

impl Cloud {
    /// It is tried once. If that may have worked, the port is found later by its `device_id`.
    pub(super) async fn make_port(&self, order: &PortOrder) -> Result<MadePort, CloudError> {
        let fixed = |(subnet, address): &(SubnetId, Option<_>)| {
            address.map_or(json!({ "subnet_id": subnet }), |address| {
                json!(FixedIp { subnet_id: *subnet, ip_address: address })
            })
        };
        let port = json!({
            "name": order.name,
            "description": format!("{MARK}{}", order.intent),
            "project_id": order.project,
            "network_id": order.network,
            "fixed_ips": order.addresses.iter().map(fixed).collect::<Vec<_>>(),
            "device_id": label(order.load_balancer),
            "device_owner": OWNER,
        });
        let reply = self.neutron(Method::POST, "/ports", json!({ "port": port })).await?;
        let class = match reply.status {
            StatusCode::CONFLICT if reply.json()["NeutronError"]["type"] == "OverQuota" => Class::Forbidden,
            StatusCode::CONFLICT => Class::Conflict,
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => Class::Invalid,
            _ => return Ok(read(reply.accepted()?["port"].clone(), |mut view| MadePort::read(&mut view))?),
        };
        Err(class.named("PortRefused", format!("Neutron refused the port: {}.", reply.message())).into())
    }

    /// The outer result is for what hosts wait for. The inner one is for clearing away what is no longer wanted.
    pub(super) async fn align(&self, claim: &Claim) -> Result<Result<(), Trouble>, Trouble> {
        let label = label(claim.load_balancer);
        let present = self.ports_with(&format!("device_id={label}")).await?;
        // In our own project, where no tenant can change it or put another in its place.
        let project = self.session.project().await?.unwrap_or_default();
        let path = format!("/security-groups?name={label}&project_id={project}");
        let mut groups = self.session.list(Service::Network, &path, "security_groups").await?;
        groups.sort_by_key(|group| group["id"].to_string());
        if !claim.wanted.ports.is_empty() {
            let group = match groups.pop() {
                Some(group) => group,
                None => self.create("/security-groups", "security_group", json!({ "name": label })).await?,
            };
            self.align_rules(&group, &claim.wanted.admits).await?;
            let ports = self.wanted_ports(claim, &present).await?;
            // An address that the load balancer has lost may be another tenant's by now.
            let held = ports.iter().flat_map(|(port, _)| gist(&port["fixed_ips"])).collect();
            for (port, settings) in &ports {
                self.align_port(port, settings, &held, &label, id_of(&group)?).await?;
            }
        }
        Ok(self.clear_away(claim, present, &groups).await)
    }

    async fn ports_with(&self, filter: &str) -> Result<BTreeMap<PortId, Value>, Trouble> {
        let ports = self.session.list(Service::Network, &format!("/ports?{filter}"), "ports").await?;
        ports.into_iter().map(|port| Ok((id_of(&port)?, port))).collect()
    }

    /// Waiting would not bring back a port that its tenant has deleted or put to another use, so that is left out.
    async fn wanted_ports<'a>(
        &self,
        claim: &'a Claim,
        present: &BTreeMap<PortId, Value>,
    ) -> Result<Vec<(Value, &'a PortSettings)>, Trouble> {
        let (mut ports, load_balancer) = (Vec::new(), claim.load_balancer);
        for (id, settings) in claim.wanted.ports.iter().filter_map(|(id, settings)| Some((id, settings.as_ref()?))) {
            let port = match present.get(id) {
                Some(port) => Some(port.clone()),
                None => match self.neutron(Method::GET, &format!("/ports/{id}"), Value::Null).await? {
                    reply if reply.status == StatusCode::NOT_FOUND => None,
                    reply => Some(reply.accepted()?["port"].clone()),
                },
            };
            match port.filter(|port| is_ours_or_free(port, load_balancer)) {
                Some(port) => ports.push((port, settings)),
                None => tracing::warn!(%load_balancer, "Neutron has lost the port {id}, or given it to another device"),
            }
        }
        Ok(ports)
    }

    async fn clear_away(
        &self,
        claim: &Claim,
        mut ports: BTreeMap<PortId, Value>,
        groups: &[Value],
    ) -> Result<(), Trouble> {
        let groups: Vec<&str> = groups.iter().filter_map(|group| group["id"].as_str()).collect();
        // A tenant may have changed a port's `device_id`.
        for group in &groups {
            ports.extend(self.ports_with(&format!("security_groups={group}")).await?);
        }
        // A call that took effect late may have bound a port that was given back already.
        for id in claim.brought.keys().filter(|id| !claim.wanted.ports.contains_key(id) && !planted!(LateBindingStays))
        {
            let found = self.ports_with(&format!("id={id}")).await?;
            ports.extend(found.into_iter().filter(|(_, port)| !gist(&port["binding:host_id"]).is_empty()));
        }
        for (&id, port) in ports.iter().filter(|(id, _)| !claim.wanted.ports.contains_key(id)) {
            let (path, is_ours) = (format!("/ports/{id}"), is_ours_or_free(port, claim.load_balancer));
            let intent = port["description"].as_str().and_then(|text| text.strip_prefix(MARK)?.parse().ok());
            // Anybody can write the mark and the label on a port of their own.
            let is_made = is_ours && port["project_id"] == json!(claim.project_id);
            let (doomed, others): (Vec<_>, Vec<_>) =
                gist(&port["security_groups"]).into_iter().partition(|group| groups.contains(&&**group));
            match claim.brought.get(&id) {
                Some(groups) if is_ours => self.give_back(id, groups, port).await?,
                None if is_made && intent.is_some_and(|intent| claim.disowns(id, intent)) => self.delete(&path).await?,
                _ if doomed.is_empty() => {}
                _ => drop(
                    self.neutron(Method::PUT, &path, json!({ "port": { "security_groups": others } }))
                        .await?
                        .accepted()?,
                ),
            }
        }
        for group in groups {
            self.delete(&format!("/security-groups/{group}")).await?;
        }
        Ok(())
    }

    /// What is new comes first, so that a port that is open before and after is never closed.
    async fn align_rules(&self, group: &Value, wanted: &BTreeSet<Opening>) -> Result<(), Trouble> {
        let rules = group["security_group_rules"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|rule| rule["direction"] == "ingress");
        let opening = |rule: &Value| {
            serde_json::from_value::<Opening>(rule.clone()).ok().filter(|_| rule["remote_group_id"].is_null())
        };
        let present: Vec<_> = rules.map(|rule| (rule, opening(rule))).collect();
        for opening in wanted.iter().filter(|wanted| present.iter().all(|(_, own)| own.as_ref() != Some(wanted))) {
            let mut rule = json!(opening);
            (rule["security_group_id"], rule["direction"]) = (group["id"].clone(), json!("ingress"));
            self.create("/security-group-rules", "security_group_rule", rule).await?;
        }
        for (rule, _) in present.iter().filter(|(_, own)| !own.as_ref().is_some_and(|own| wanted.contains(own))) {
            self.delete(&format!("/security-group-rules/{}", id_of::<SecurityRule>(rule)?)).await?;
        }
        Ok(())
    }

    async fn align_port(
        &self,
        port: &Value,
        settings: &PortSettings,
        held: &BTreeSet<String>,
        label: &str,
        own_group: SecurityGroupId,
    ) -> Result<(), Trouble> {
        let id: PortId = id_of(port)?;
        let path = format!("/ports/{id}");
        let mut wanted = json!({ "admin_state_up": true, "device_id": label, "device_owner": OWNER, "binding:host_id": settings.host.as_deref().unwrap_or_default() });
        // Where the network is not filtered, Neutron refuses these.
        if port["port_security_enabled"] != false {
            wanted["security_groups"] = json!(settings.groups.iter().chain([&own_group]).collect::<Vec<_>>());
            wanted["allowed_address_pairs"] = settings
                .address_pairs
                .iter()
                .filter(|address| held.contains(&address.to_string()))
                .map(|address| json!({ "ip_address": address }))
                .collect();
        }
        wanted
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, value| gist(value) != gist(&port[name])));
        if wanted != json!({}) {
            let port = self.neutron(Method::PUT, &path, json!({ "port": wanted })).await?.accepted()?;
            if port["port"]["binding:vif_type"] == "binding_failed" {
                tracing::warn!(
                    "Neutron cannot bind the port {id}: see that 'host' is that host's name in `openstack network agent list`"
                );
            }
        }
        Ok(())
    }

    async fn give_back(&self, id: PortId, groups: &[SecurityGroupId], port: &Value) -> Result<(), Trouble> {
        let path = format!("/ports/{id}");
        for groups in [groups, &[]] {
            let mut fields = json!({ "device_id": "", "device_owner": "", "binding:host_id": "" });
            if port["port_security_enabled"] != false {
                fields["security_groups"] = json!(groups);
            }
            let reply = self.neutron(Method::PUT, &path, json!({ "port": fields })).await?;
            // One of the groups may have been deleted since, or the port itself.
            if reply.status != StatusCode::NOT_FOUND {
                return reply.accepted().map(drop);
            }
        }
        Ok(())
    }

    async fn create(&self, path: &str, wrapper: &str, fields: Value) -> Result<Value, Trouble> {
        Ok(self.neutron(Method::POST, path, json!({ wrapper: fields })).await?.accepted()?[wrapper].clone())
    }

    async fn delete(&self, path: &str) -> Result<(), Trouble> {
        let reply = self.neutron(Method::DELETE, path, Value::Null).await?;
        if reply.status == StatusCode::NOT_FOUND { Ok(()) } else { reply.accepted().map(drop) }
    }
}

/// A port's field without what does not matter: the order of a list, a pair's MAC, and null for empty.
fn gist(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(gist).collect(),
        Value::Object(_) => gist(&value["ip_address"]),
        Value::Bool(is_set) => [is_set.to_string()].into(),
        other => other.as_str().filter(|text| !text.is_empty()).map(String::from).into_iter().collect(),
    }
}
