//! Finding what a load balancer refers to: at the destination, or else at the source, to be brought along.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Context;
use ipnet::IpNet;
use serde_json::Value;

use super::reader::{Reader, segment};
use super::translation::{Prerequisite, Translation};
use crate::cli::json::{items, text};
use crate::io::openstack::Service::{Identity, KeyManager, LoadBalancer, Network};

pub struct ReferenceResolver<'a> {
    source: &'a Reader,
    here: &'a Reader,
    /// What has to be made for each reference, which many load balancers may share.
    needs: BTreeMap<String, Vec<Prerequisite>>,
    /// The range of each of the destination's subnets, and the addresses that its ports have.
    subnets: BTreeMap<String, (Option<IpNet>, BTreeSet<IpAddr>)>,
    flavors: Vec<Value>,
}

enum Reference<'a> {
    Project,
    Subnet,
    /// For a load balancer of this project.
    Certificate(&'a str),
    Flavor,
    Zone,
}

impl<'a> ReferenceResolver<'a> {
    pub async fn new(source: &'a Reader, here: &'a Reader) -> anyhow::Result<Self> {
        let flavors = here.all(LoadBalancer, "/lbaas/flavors", "flavors").await?;
        Ok(Self { source, here, needs: BTreeMap::new(), subnets: BTreeMap::new(), flavors })
    }

    /// Gives the translation the destination's flavor of the same name, unless there is one with the same id.
    pub async fn match_flavor(&self, translation: &mut Translation) -> anyhow::Result<()> {
        let id = text(&translation.body["flavor_id"]).to_owned();
        if !id.is_empty() && !self.flavors.iter().any(|flavor| flavor["id"] == id) {
            let old =
                self.flavor(&id).await.with_context(|| format!("the flavor {} is not here", id.escape_debug()))?;
            let same = self.flavors.iter().find(|flavor| flavor["name"] == old["name"]);
            translation.replace_ids(&same.map(|same| (id, text(&same["id"]).into())).into_iter().collect());
        }
        Ok(())
    }

    pub async fn prerequisites(&mut self, translation: &Translation) -> anyhow::Result<Vec<Prerequisite>> {
        let field = |name| text(&translation.body[name]);
        let subnets = translation.subnets();
        let certificates = translation.certificates();
        let single = [
            (Reference::Project, "project_id"),
            (Reference::Flavor, "flavor_id"),
            (Reference::Zone, "availability_zone"),
        ];
        let mut references: Vec<_> = single.into_iter().map(|(kind, name)| (kind, field(name))).collect();
        references.extend(subnets.iter().map(|id| (Reference::Subnet, &**id)));
        references.extend(certificates.iter().map(|url| (Reference::Certificate(field("project_id")), &**url)));
        let mut all = Vec::new();
        for (kind, name) in references.into_iter().filter(|(_, name)| !name.is_empty()) {
            if !self.needs.contains_key(name) {
                let found = self.find(kind, name).await?;
                self.needs.insert(name.into(), found);
            }
            all.extend(self.needs.get(name).into_iter().flatten().cloned());
        }
        Ok(all)
    }

    /// Gives up the VIPs that the destination is known not to have free.
    pub async fn yield_addresses(&mut self, translation: &mut Translation) -> anyhow::Result<()> {
        let vips: Vec<_> =
            translation.vips().filter_map(|(subnet, address)| Some((subnet.to_owned(), address?))).collect();
        for (subnet, address) in vips {
            if !self.subnets.contains_key(&subnet) {
                self.subnets.insert(subnet.clone(), self.occupancy(&subnet).await?);
            }
            let (range, taken) = self.subnets.entry(subnet).or_default();
            let is_outside = range.is_some_and(|range| !range.contains(&address));
            if is_outside || taken.contains(&address) {
                let why = if is_outside { "is outside its new subnet" } else { "is taken" };
                translation.changes.push(format!("{address} {why}, so it gets another address"));
                translation.give_up(address);
            }
        }
        Ok(())
    }

    async fn occupancy(&self, id: &str) -> anyhow::Result<(Option<IpNet>, BTreeSet<IpAddr>)> {
        let path = format!("/subnets/{}", segment(id)?);
        if self.here.lacks(Network, &path).await? {
            return Ok(Default::default());
        }
        let subnet = &self.here.show(Network, &path).await?["subnet"];
        let path = format!("/ports?network_id={}", segment(text(&subnet["network_id"]))?);
        let ports = self.here.all(Network, &path, "ports").await?;
        let held = ports.iter().flat_map(|port| items(&port["fixed_ips"])).filter(|ip| ip["subnet_id"] == id);
        Ok((text(&subnet["cidr"]).parse().ok(), held.filter_map(|ip| text(&ip["ip_address"]).parse().ok()).collect()))
    }

    async fn find(&self, kind: Reference<'_>, name: &str) -> anyhow::Result<Vec<Prerequisite>> {
        let missing = |what| format!("the {what} {} is not here", name.escape_debug());
        match kind {
            // A load balancer needs no more of its project than the id.
            Reference::Project => Ok(self.project(name).await.unwrap_or_default()),
            Reference::Subnet => {
                self.subnet(name).await.with_context(|| missing("subnet") + " (--subnet can name another)")
            }
            Reference::Certificate(project) => {
                self.certificate(name, project).await.with_context(|| missing("certificate"))
            }
            Reference::Flavor if self.flavors.iter().any(|flavor| flavor["id"] == name) => Ok(Vec::new()),
            Reference::Flavor => {
                self.offer("flavor", &self.flavor(name).await?).await.with_context(|| missing("flavor"))
            }
            Reference::Zone => self.zone(name).await.with_context(|| missing("availability zone")),
        }
    }

    async fn project(&self, id: &str) -> anyhow::Result<Vec<Prerequisite>> {
        let path = format!("/projects/{}", segment(id)?);
        if !self.here.lacks(Identity, &path).await? {
            return Ok(Vec::new());
        }
        let view = &self.source.show(Identity, &path).await?["project"];
        let present = self.here.all(Identity, "/projects", "projects").await?;
        let planned = self.needs.values().flatten().filter(|need| need.list == "projects").map(|need| &need.body);
        Ok(vec![Prerequisite::project(view, present.iter().chain(planned).any(|other| other["name"] == view["name"]))])
    }

    async fn subnet(&self, id: &str) -> anyhow::Result<Vec<Prerequisite>> {
        let path = format!("/subnets/{}", segment(id)?);
        if !self.here.lacks(Network, &path).await? {
            return Ok(Vec::new());
        }
        let subnet = &self.source.show(Network, &path).await?["subnet"];
        let path = format!("/networks/{}", segment(text(&subnet["network_id"]))?);
        let mut all = Vec::new();
        if self.here.lacks(Network, &path).await? {
            all.push(Prerequisite::network(&self.source.show(Network, &path).await?["network"]));
        }
        all.push(Prerequisite::subnet(subnet));
        Ok(all)
    }

    /// Only a reference's id is used: its host is not to be trusted with a token.
    async fn certificate(&self, url: &str, project: &str) -> anyhow::Result<Vec<Prerequisite>> {
        let id = last_segment(url)?;
        if !url.contains("/containers/") {
            return Ok(Vec::from_iter(self.secret(id, project).await?));
        }
        let path = format!("/containers/{id}");
        let mut all = Vec::new();
        if self.here.lacks(KeyManager, &path).await? {
            let view = self.source.show(KeyManager, &path).await?;
            for entry in items(&view["secret_refs"]) {
                all.extend(self.secret(last_segment(text(&entry["secret_ref"]))?, project).await?);
            }
            all.push(Prerequisite::container(id, project, &view));
        }
        Ok(all)
    }

    async fn secret(&self, id: &str, project: &str) -> anyhow::Result<Option<Prerequisite>> {
        let path = format!("/secrets/{id}");
        if !self.here.lacks(KeyManager, &path).await? {
            return Ok(None);
        }
        let view = self.source.show(KeyManager, &path).await?;
        let payload = self.source.get(KeyManager, &format!("{path}/payload"), "application/octet-stream").await?;
        payload.accepted().context("the source does not give out its payload")?;
        Ok(Some(Prerequisite::secret(id, project, &view, &payload.body)))
    }

    async fn flavor(&self, id: &str) -> anyhow::Result<Value> {
        Ok(self.source.show(LoadBalancer, &format!("/lbaas/flavors/{}", segment(id)?)).await?["flavor"].clone())
    }

    async fn zone(&self, name: &str) -> anyhow::Result<Vec<Prerequisite>> {
        let find = async |cloud: &Reader| {
            let zones = cloud.all(LoadBalancer, "/lbaas/availabilityzones", "availability_zones").await?;
            anyhow::Ok(zones.into_iter().find(|zone| zone["name"] == name))
        };
        if find(self.here).await?.is_some() {
            return Ok(Vec::new());
        }
        self.offer("availability_zone", &find(self.source).await?.context("the source does not list it")?).await
    }

    async fn offer(&self, noun: &str, offer: &Value) -> anyhow::Result<Vec<Prerequisite>> {
        let id = segment(text(&offer[format!("{noun}_profile_id")]))?;
        let body = self.source.show(LoadBalancer, &format!("/lbaas/{}profiles/{id}", noun.replace('_', ""))).await?;
        let profile = body.get("flavorprofile").unwrap_or(&body["availability_zone_profile"]);
        Ok(Prerequisite::offer(noun, offer, profile).into())
    }
}

fn last_segment(url: &str) -> anyhow::Result<&str> {
    segment(url.trim_end_matches('/').rsplit('/').next().unwrap_or_default())
}
