//! Asking the cloud, with the caller's own token, about all that a request names.

use axum::http::{Method, StatusCode};
use futures::{StreamExt, TryStreamExt, stream};
use lbaasd_core::cloud::{CloudRecords, CloudReferences, check_group, check_network};
use lbaasd_core::model::*;
use serde_json::Value;

use super::{Cloud, CloudError, read};
use crate::io::openstack::{Reply, Service, ServiceError, UserToken};

const MOST_NAMED: usize = 600;
const AT_ONCE: usize = 8;
const JSON: &str = "application/json";

impl Cloud {
    /// What the caller may not see is left out, and so does not exist for the rules.
    pub(super) async fn inquire(
        &self,
        named: CloudReferences,
        user: UserToken<'_>,
    ) -> Result<CloudRecords, CloudError> {
        let CloudReferences { mut networks, subnets, ports, groups, secrets } = named;
        if networks.len() + subnets.len() + ports.len() + groups.len() + secrets.len() > MOST_NAMED {
            let rule = format!("must name at most {MOST_NAMED} networks, ports, groups and secrets");
            return Err(Refusal::Invalid { field: "body".into(), rule }.into());
        }
        let mut facts = CloudRecords::default();
        let show = async |path: String, wrapper: &str| {
            Ok::<_, CloudError>(
                self.show(user, Service::Network, &path, JSON).await?.map(|reply| reply.json()[wrapper].clone()),
            )
        };
        for id in subnets {
            let subnet = show(format!("/subnets/{id}"), "subnet").await?;
            networks.extend(
                subnet.map(|view| read(view, |mut view| view.required::<NetworkId>("network_id"))).transpose()?,
            );
        }
        for id in ports {
            let port = show(format!("/ports/{id}"), "port").await?;
            networks.extend(port.map(|view| read(view, |view| facts.add_port(view))).transpose()?);
        }
        let mut network_views = Vec::new();
        for id in networks {
            if let Some(view) = show(format!("/networks/{id}"), "network").await? {
                check_network(&view)?;
                self.add_network(&mut facts, id, view.clone()).await?;
                network_views.push(view);
            }
        }
        for id in groups {
            let group = show(format!("/security-groups/{id}"), "security_group").await?;
            group.iter().try_for_each(|group| check_group(group, &network_views))?;
            group.map(|view| read(view, |view| facts.add_group(view))).transpose()?;
        }
        let mut found = stream::iter(secrets).map(|id| self.fetch_secret(user, id)).buffered(AT_ONCE);
        while let Some(more) = found.try_next().await? {
            facts.secrets.extend(more.secrets);
            facts.containers.extend(more.containers);
        }
        Ok(facts)
    }

    /// A network that is in use, as it is now.
    pub(super) async fn refresh(&self, id: NetworkId) -> Result<CloudRecords, ServiceError> {
        let mut facts = CloudRecords::default();
        let reply = self.neutron(Method::GET, &format!("/networks/{id}"), Value::Null).await?;
        self.add_network(&mut facts, id, reply.accepted()?["network"].clone()).await.map(|()| facts)
    }

    async fn add_network(&self, facts: &mut CloudRecords, id: NetworkId, view: Value) -> Result<(), ServiceError> {
        let subnets = self.session.list(Service::Network, &format!("/subnets?network_id={id}"), "subnets").await?;
        let subnets = subnets.into_iter().map(|view| read(view, Ok)).collect::<Result<_, _>>()?;
        read(view, |view| facts.add_network(view, subnets))
    }

    /// A secret, or else a container with its parts.
    async fn fetch_secret(&self, user: UserToken<'_>, id: Id<Secret>) -> Result<CloudRecords, CloudError> {
        let payload = async |id: Id<Secret>| {
            let reply = self
                .show(user, Service::KeyManager, &format!("/secrets/{id}/payload"), "application/octet-stream")
                .await?;
            Ok::<_, CloudError>(reply.map(|reply| (id, SecretBytes::new(reply.body))))
        };
        let mut facts = CloudRecords::default();
        facts.secrets.extend(payload(id).await?);
        if facts.secrets.is_empty()
            && let Some(reply) = self.show(user, Service::KeyManager, &format!("/containers/{id}"), JSON).await?
        {
            let entry = |entry: &Value| {
                Some((entry["name"].as_str()?.parse().ok()?, Id::at_end_of(entry["secret_ref"].as_str()?)?))
            };
            let mut entries: Vec<(Name, Id<Secret>)> =
                reply.json()["secret_refs"].as_array().into_iter().flatten().filter_map(entry).collect();
            entries.retain(|(name, _)| {
                ["certificate", "private_key", "intermediates", "private_key_passphrase"].contains(&&**name)
            });
            for (_, part) in &entries {
                facts.secrets.extend(payload(*part).await?);
            }
            facts.containers.push((Id::new(id.uuid()), entries));
        }
        Ok(facts)
    }

    async fn show(
        &self,
        user: UserToken<'_>,
        service: Service,
        path: &str,
        accept: &str,
    ) -> Result<Option<Reply>, CloudError> {
        let reply = self.session.get_as(user, service, path, accept).await?;
        match reply.status {
            StatusCode::OK => Ok(Some(reply)),
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => Ok(None),
            StatusCode::UNAUTHORIZED => Err(CloudError::Unauthorized),
            _ => Err(reply.unexpected().into()),
        }
    }
}
