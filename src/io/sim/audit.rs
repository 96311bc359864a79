//! Everything that the API shows at one moment, read through the real HTTP router.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, ensure};
use axum::body::Body;
use axum::http::Request;
use futures::FutureExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::door::{Account, Door};
use super::model::{Entry, Kind, Model, Name, Resource, Settings, TENANT, object};
use crate::core::model::{ApiFamily, Id, LoadBalancer, LoadBalancerId};

pub const LBAAS: &str = "/load-balancer/v2/lbaas";

impl Kind {
    pub fn singular(self) -> &'static str {
        match self {
            Self::LoadBalancer => "loadbalancer",
            Self::Listener => "listener",
            Self::Pool => "pool",
            Self::Member => "member",
            Self::Monitor => "healthmonitor",
            Self::Policy => "l7policy",
            Self::Rule => "rule",
            Self::Catalog(Entry::FlavorProfile) => "flavorprofile",
            Self::Catalog(Entry::Flavor) => "flavor",
            Self::Catalog(Entry::ZoneProfile) => "availability_zone_profile",
            Self::Catalog(Entry::Zone) => "availability_zone",
            Self::Catalog(Entry::Secret) => "secret",
            Self::Catalog(Entry::Quota) => "quota",
        }
    }

    fn plural(self) -> String {
        if self == Self::Policy { "l7policies".into() } else { format!("{}s", self.singular()) }
    }

    /// The path of the collection. Only members and rules have their parent in it.
    pub fn path(self, parent_id: &str) -> String {
        match self {
            Self::Member => format!("{LBAAS}/pools/{parent_id}/members"),
            Self::Rule => format!("{LBAAS}/l7policies/{parent_id}/rules"),
            Self::Catalog(Entry::Secret) => "/key-manager/v1/secrets".into(),
            _ => format!("{LBAAS}/{}", self.plural().replace('_', "")),
        }
    }
}

/// One resource as the API shows it, deleted or not.
#[derive(Clone, Debug)]
pub struct Shown {
    pub kind: Kind,
    pub id: String,
    pub parent: Option<Name>,
    /// The load balancer that it is, or is part of.
    pub root: Name,
    pub view: Settings,
}

impl Shown {
    pub fn text(&self, field: &str) -> &str {
        self.view.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn status(&self) -> &str {
        self.text("provisioning_status")
    }

    pub fn additional_vips(&self) -> impl Iterator<Item = IpAddr> {
        addresses(&self.view["additional_vips"])
    }

    pub fn balancer(&self) -> Option<(LoadBalancerId, IpAddr)> {
        Id::parse(&self.id).zip(self.text("vip_address").parse().ok())
    }
}

/// Those of a list of VIPs, or of a port's `fixed_ips`.
pub fn addresses(list: &Value) -> impl Iterator<Item = IpAddr> {
    list.as_array().into_iter().flatten().filter_map(|entry| entry["ip_address"].as_str()?.parse().ok())
}

#[derive(Default)]
pub struct Audit {
    pub shown: BTreeMap<Name, Shown>,
    pub catalog: BTreeMap<Name, Shown>,
    pub ports: Vec<Value>,
    pub orphans: Vec<Value>,
    host_routes: Vec<Value>,
    /// Those behind v1's pools, which Octavia's API does not show.
    pub of_v1: BTreeSet<LoadBalancerId>,
}

impl Door {
    pub async fn request(&self, who: &Account, method: &str, path: &str, body: String) -> anyhow::Result<(u16, Value)> {
        let request =
            Request::builder().method(method).uri(path).header("x-auth-token", &who.token).body(Body::from(body))?;
        let response = self.router.clone().oneshot(request).await?;
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Reads are served from a snapshot and never wait, so the simulation can stand still for one.
    pub fn get(&self, path: &str, key: &str) -> anyhow::Result<Value> {
        let read = || self.request(&self.admin, "GET", path, String::new()).now_or_never();
        let (status, mut body) = tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), read)
            .context("a read waited")??;
        ensure!(status == 200, "GET {path} answered {status}: {body}");
        Ok(body[key].take())
    }

    pub fn v1_load_balancers(&self) -> BTreeSet<LoadBalancerId> {
        let snapshot = self.controller.snapshot();
        let all = snapshot.iter().flat_map(|snapshot| snapshot.records.all::<LoadBalancer>());
        all.filter(|it| it.family == ApiFamily::V1).map(|it| it.id).collect()
    }

    fn host_routes(&self) -> anyhow::Result<Vec<Value>> {
        let mut subnet =
            self.get(&format!("/network/v2.0/subnets/{}?fields=host_routes", self.vip_subnet), "subnet")?;
        Ok(serde_json::from_value(subnet["host_routes"].take())?)
    }

    fn list(&self, path: &str, key: &str) -> anyhow::Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path, key)?)?)
    }
}

impl Audit {
    pub fn take(door: &Door) -> anyhow::Result<Self> {
        let mut audit = Self {
            shown: BTreeMap::new(),
            catalog: BTreeMap::new(),
            ports: door.list("/network/v2.0/ports?fields=id,fixed_ips,device_id,status", "ports")?,
            orphans: door.list(&format!("{LBAAS}/orphans"), "orphans")?,
            host_routes: door.host_routes()?,
            of_v1: door.v1_load_balancers(),
        };
        for entry in Entry::ALL {
            audit.read_catalog(door, *entry)?;
        }
        audit.read(door, Kind::LoadBalancer, "", "vip_address,vip_subnet_id,vip_port_id,vip_sg_ids")?;
        // Pools come before listeners, which refer to them.
        audit.read(door, Kind::Pool, "", "loadbalancers")?;
        audit.read(door, Kind::Listener, "", "loadbalancers")?;
        audit.read(door, Kind::Monitor, "", "pools")?;
        audit.read(door, Kind::Policy, "", "listener_id")?;
        for (parent, kind, more) in [(Kind::Pool, Kind::Member, ""), (Kind::Policy, Kind::Rule, "value")] {
            for id in audit.of_kind(parent).map(|(_, parent)| parent.id.clone()).collect::<Vec<_>>() {
                audit.read(door, kind, &id, more)?;
            }
        }
        Ok(audit)
    }

    /// `link` is the field that leads to the parent, unless the path names it.
    fn read(&mut self, door: &Door, kind: Kind, parent_id: &str, link: &str) -> anyhow::Result<()> {
        let fields: Vec<&str> = kind.defaults().keys().map(String::as_str).collect();
        let query = format!(
            "fields=id,name,provisioning_status,operating_status,status_reason,serving_status,{link},{}",
            fields.join(",")
        );
        for mut view in door.list(&format!("{}?{query}", kind.path(parent_id)), &kind.plural())? {
            if let Some(project) = view.get_mut("project_id") {
                *project = json!(if *project == *door.tenant.caller.project { TENANT } else { "admin" });
            }
            let parent = self
                .name_of(view[link][0]["id"].as_str().or(view["listener_id"].as_str()).unwrap_or(parent_id))
                .cloned();
            ensure!(parent.is_some() || kind == Kind::LoadBalancer, "{view} has no parent");
            let (name, id) = (
                view["name"].as_str().or(view["value"].as_str()).unwrap_or_default().to_owned(),
                view["id"].as_str().unwrap_or_default().into(),
            );
            let root = parent.as_ref().map_or_else(|| name.clone(), |parent| self.shown[parent].root.clone());
            let other = self.shown.insert(name.clone(), Shown { kind, id, parent, root, view: object(view) });
            ensure!(other.is_none(), "{name} exists twice");
        }
        Ok(())
    }

    fn read_catalog(&mut self, door: &Door, entry: Entry) -> anyhow::Result<()> {
        let kind = Kind::Catalog(entry);
        let query = if entry == Entry::Quota {
            format!("project_id={}", door.tenant.caller.project)
        } else {
            "limit=99".into()
        };
        for view in door.list(&format!("{}?{query}", kind.path("")), &kind.plural())? {
            let text = |fields: &[&str]| {
                fields.iter().find_map(|field| view[field].as_str()?.rsplit('/').next()).map(String::from)
            };
            let name = text(&["name"]).unwrap_or(TENANT.into());
            let id = text(&["id", "secret_ref", "project_id", "name"]).unwrap_or_default();
            let parent =
                text(&["flavor_profile_id", "availability_zone_profile_id"]).and_then(|id| self.name_of(&id).cloned());
            self.catalog.insert(name.clone(), Shown { kind, id, parent, root: name, view: object(view) });
        }
        Ok(())
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Name, &Shown)> {
        self.shown.iter().filter(move |(_, shown)| shown.kind == kind)
    }

    pub fn name_of(&self, id: &str) -> Option<&Name> {
        self.shown.iter().chain(&self.catalog).find(|(_, shown)| shown.id == id).map(|(name, _)| name)
    }

    /// What is shown, in the model's terms. A deletion that has gone to ERROR looks like any
    /// other error, so for a resource in ERROR, `expected` says whether it is there.
    pub fn as_model(&self, expected: &Model) -> Model {
        let is_there = |(name, shown): &(&Name, &Shown)| match shown.status() {
            "PENDING_DELETE" => false,
            "ERROR" => expected.resources.contains_key(*name),
            _ => true,
        };
        let resource = |(name, shown): (&Name, &Shown)| {
            let value = |field: &String| match shown.view.get(field).cloned().unwrap_or_default() {
                Value::String(id) if field.ends_with("_id") => self.name_of(&id).unwrap_or(&id).as_str().into(),
                Value::Array(vips) if field == "additional_vips" => {
                    vips.iter().map(|vip| json!({ "subnet_id": vip["subnet_id"] })).collect()
                }
                other => other,
            };
            let settings = shown.kind.defaults().keys().map(|field| (field.clone(), value(field))).collect();
            let former_names = expected.resources.get(name).map(|known| known.former_names.clone()).unwrap_or_default();
            (name.clone(), Resource { kind: shown.kind, parent: shown.parent.clone(), settings, former_names })
        };
        let resources = self.shown.iter().chain(&self.catalog).filter(is_there).map(resource).collect();
        Model { resources, leaving: expected.leaving, host_routes: self.host_routes.clone() }
    }
}
