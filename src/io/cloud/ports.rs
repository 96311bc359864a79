//! Making ports in Neutron, and bringing it into line with a claim. Any call may be the last, or be repeated.

use std::collections::BTreeSet;

use axum::http::{Method, StatusCode};
use futures::future::join_all;
use lbaasd_core::cloud::neutron::{self, Disposal, is_ours_or_free, label};
use lbaasd_core::cloud::{MadePort, PortRequest, PortViews};
use lbaasd_core::model::*;
use lbaasd_core::planted;
use serde_json::{Value, json};

use super::{Cloud, CloudError, network_trouble, read};
use crate::io::openstack::{Service, ServiceError};

fn id_of<R>(view: &Value) -> Result<Id<R>, ServiceError> {
    view["id"].as_str().and_then(Id::parse).ok_or_else(|| network_trouble("sent a resource without an id"))
}

impl Cloud {
    /// It is tried once. If that may have worked, the port is found later by its `device_id`.
    pub(super) async fn make_port(&self, port_request: &PortRequest) -> Result<MadePort, CloudError> {
        let reply = self.neutron(Method::POST, "/ports", json!({ "port": neutron::new_port(port_request) })).await?;
        let class = match reply.status {
            StatusCode::CONFLICT if reply.json()["NeutronError"]["type"] == "OverQuota" => Class::Forbidden,
            StatusCode::CONFLICT => Class::Conflict,
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => Class::Invalid,
            _ => return Ok(read(reply.accepted()?["port"].clone(), |mut view| MadePort::read(&mut view))?),
        };
        Err(class.named("PortRefused", format!("Neutron refused the port: {}.", reply.message())).into())
    }

    /// The outer result is for what hosts wait for. The inner one is for clearing away what is no longer wanted.
    pub(super) async fn align(&self, claim: &Claim) -> Result<Result<(), ServiceError>, ServiceError> {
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
            let has_new_rules = self.align_rules(&group, &claim.wanted.admits).await?;
            let ports = self.wanted_ports(claim, &present).await?;
            let held = neutron::addresses_of(ports.iter().map(|(port, _)| port));
            let group = id_of(&group)?;
            // Together, since in a move nobody is served from the first port's new binding until the last one's.
            let updates = ports.iter().map(async |(port, settings)| {
                self.update_port(id_of(port)?, neutron::port_changes(port, claim, settings, group, &held)).await
            });
            join_all(updates).await.into_iter().collect::<Result<(), _>>()?;
            if has_new_rules {
                tokio::time::sleep(neutron::time_for_new_rules(&present)).await;
            }
        }
        Ok(self.clear_away(claim, present, &groups).await)
    }

    pub(super) async fn update_port(&self, id: PortId, changes: Vec<Value>) -> Result<(), ServiceError> {
        let path = format!("/ports/{id}");
        for fields in changes {
            self.neutron(Method::PUT, &path, json!({ "port": fields })).await?.accepted()?;
        }
        Ok(())
    }

    pub(super) async fn ports_with(&self, filter: &str) -> Result<PortViews, ServiceError> {
        let ports = self.session.list(Service::Network, &format!("/ports?{filter}"), "ports").await?;
        ports.into_iter().map(|port| Ok((id_of(&port)?, port))).collect()
    }

    /// A port that its tenant has deleted or put to another use is left out. An inspection has it replaced.
    async fn wanted_ports<'a>(
        &self,
        claim: &'a Claim,
        present: &PortViews,
    ) -> Result<Vec<(Value, &'a PortSettings)>, ServiceError> {
        let mut ports = Vec::new();
        for (id, settings) in claim.wanted.ports.iter().filter_map(|(id, settings)| Some((id, settings.as_ref()?))) {
            let port = match present.get(id) {
                Some(port) => Some(port.clone()),
                None => match self.neutron(Method::GET, &format!("/ports/{id}"), Value::Null).await? {
                    reply if reply.status == StatusCode::NOT_FOUND => None,
                    reply => Some(reply.accepted()?["port"].clone()),
                },
            };
            ports.extend(port.filter(|port| is_ours_or_free(port, claim.load_balancer)).map(|port| (port, settings)));
        }
        Ok(ports)
    }

    async fn clear_away(&self, claim: &Claim, mut ports: PortViews, groups: &[Value]) -> Result<(), ServiceError> {
        let groups: Vec<&str> = groups.iter().filter_map(|group| group["id"].as_str()).collect();
        // A tenant may have changed a port's `device_id`.
        for group in &groups {
            ports.extend(self.ports_with(&format!("security_groups={group}")).await?);
        }
        // A call that took effect late may have bound a port that was given back already.
        for id in claim.brought.keys().filter(|id| !claim.wanted.ports.contains_key(id) && !planted!(LateBindingStays))
        {
            let found = self.ports_with(&format!("id={id}")).await?;
            ports.extend(found.into_iter().filter(|(_, port)| neutron::is_bound(port)));
        }
        for (&id, port) in ports.iter().filter(|(id, _)| !claim.wanted.ports.contains_key(id)) {
            match neutron::disposal(claim, id, port, &groups) {
                Disposal::GiveBack(groups) => self.give_back(id, groups, port).await?,
                Disposal::Delete => self.delete(&format!("/ports/{id}")).await?,
                Disposal::KeepOnlyGroups(others) => {
                    // The port is somebody else's, so its binding is no concern of ours.
                    let body = json!({ "port": { "security_groups": others } });
                    self.neutron(Method::PUT, &format!("/ports/{id}"), body).await?.accepted()?;
                }
                Disposal::Leave => {}
            }
        }
        for group in groups {
            self.delete(&format!("/security-groups/{group}")).await?;
        }
        Ok(())
    }

    /// Returns whether it has added any.
    async fn align_rules(&self, group: &Value, wanted: &BTreeSet<NeutronRule>) -> Result<bool, ServiceError> {
        let changes = neutron::rule_changes(group, wanted);
        let adds = !changes.missing.is_empty();
        for rule in changes.missing {
            self.create("/security-group-rules", "security_group_rule", rule).await?;
        }
        for rule in changes.unwanted {
            self.delete(&format!("/security-group-rules/{}", id_of::<SecurityRule>(rule)?)).await?;
        }
        Ok(adds)
    }

    async fn give_back(&self, id: PortId, groups: &[SecurityGroupId], port: &Value) -> Result<(), ServiceError> {
        let path = format!("/ports/{id}");
        for groups in [groups, &[]] {
            let fields = neutron::given_back(port, groups);
            let reply = self.neutron(Method::PUT, &path, json!({ "port": fields })).await?;
            // One of the groups may have been deleted since, or the port itself.
            if reply.status != StatusCode::NOT_FOUND {
                return reply.accepted().map(drop);
            }
        }
        Ok(())
    }

    async fn create(&self, path: &str, wrapper: &str, fields: Value) -> Result<Value, ServiceError> {
        Ok(self.neutron(Method::POST, path, json!({ wrapper: fields })).await?.accepted()?[wrapper].clone())
    }

    async fn delete(&self, path: &str) -> Result<(), ServiceError> {
        let reply = self.neutron(Method::DELETE, path, Value::Null).await?;
        if reply.status == StatusCode::NOT_FOUND { Ok(()) } else { reply.accepted().map(drop) }
    }
}
