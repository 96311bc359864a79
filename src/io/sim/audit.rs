//! Everything that the API shows at one moment, read through the real HTTP router.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::ensure;
use lbaasd_core::model::{Id, LoadBalancerId};
use serde_json::{Value, json};

use super::api::{Fixtures, ReadApi};
use super::model::{
    Entry, IngressRule, Kind, Model, Name, Resource, Settings, TENANT, object, rule_name, target_pools,
};
use super::site::CHOSEN_GROUPS;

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

    /// The ids of a policy's pools.
    pub fn target_pools(&self) -> impl Iterator<Item = &str> {
        target_pools(&self.view).map(|(id, _)| id)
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
    ingress_rules: BTreeSet<IngressRule>,
    tenant_project: String,
    /// Those behind v1's pools, which Octavia's API does not show.
    pub of_v1: BTreeSet<LoadBalancerId>,
}

impl Audit {
    pub fn take(api: &dyn ReadApi, fixtures: &Fixtures) -> anyhow::Result<Self> {
        let subnet = api.get(&format!("/network/v2.0/subnets/{}?fields=host_routes", fixtures.vip_subnet), "subnet")?;
        let groups = api.list(&format!("/network/v2.0/{CHOSEN_GROUPS}"), "security_groups")?;
        let rules = groups.iter().filter_map(|group| group["security_group_rules"].as_array()).flatten();
        let mut audit = Self {
            shown: BTreeMap::new(),
            catalog: BTreeMap::new(),
            ports: api.list("/network/v2.0/ports?fields=id,name,fixed_ips,device_id,status", "ports")?,
            orphans: api.list(&format!("{LBAAS}/orphans"), "orphans")?,
            host_routes: serde_json::from_value(subnet["host_routes"].clone())?,
            ingress_rules: rules.filter_map(IngressRule::read).collect(),
            tenant_project: fixtures.tenant_project.clone(),
            of_v1: BTreeSet::new(),
        };
        for entry in Entry::ALL {
            audit.read_catalog(api, *entry)?;
        }
        audit.read(api, Kind::LoadBalancer, "", "vip_address,vip_subnet_id,vip_port_id")?;
        // Pools come before listeners, which refer to them.
        audit.read(api, Kind::Pool, "", "loadbalancers")?;
        audit.read(api, Kind::Listener, "", "loadbalancers")?;
        audit.read(api, Kind::Monitor, "", "pools")?;
        audit.read(api, Kind::Policy, "", "listener_id")?;
        for (parent, kind) in [(Kind::Pool, Kind::Member), (Kind::Policy, Kind::Rule)] {
            for id in audit.of_kind(parent).map(|(_, parent)| parent.id.clone()).collect::<Vec<_>>() {
                audit.read(api, kind, &id, "")?;
            }
        }
        Ok(audit)
    }

    /// `link` is the field that leads to the parent, unless the path names it.
    fn read(&mut self, api: &dyn ReadApi, kind: Kind, parent_id: &str, link: &str) -> anyhow::Result<()> {
        let fields: Vec<&str> = kind.defaults().keys().map(String::as_str).collect();
        let query = format!(
            "fields=id,name,provisioning_status,operating_status,status_reason,serving_status,{link},{}",
            fields.join(",")
        );
        for mut view in api.list(&format!("{}?{query}", kind.path(parent_id)), &kind.plural())? {
            if let Some(project) = view.get_mut("project_id") {
                *project = json!(if *project == self.tenant_project { TENANT } else { "admin" });
            }
            let parent = self
                .name_of(view[link][0]["id"].as_str().or(view["listener_id"].as_str()).unwrap_or(parent_id))
                .cloned();
            ensure!(parent.is_some() || kind == Kind::LoadBalancer, "{view} has no parent");
            let name =
                view["name"].as_str().map(String::from).or(view["value"].as_str().map(rule_name)).unwrap_or_default();
            let id = view["id"].as_str().unwrap_or_default().into();
            let root = parent.as_ref().map_or_else(|| name.clone(), |parent| self.shown[parent].root.clone());
            let other = self.shown.insert(name.clone(), Shown { kind, id, parent, root, view: object(view) });
            ensure!(other.is_none(), "{name} exists twice");
        }
        Ok(())
    }

    fn read_catalog(&mut self, api: &dyn ReadApi, entry: Entry) -> anyhow::Result<()> {
        let kind = Kind::Catalog(entry);
        let query =
            if entry == Entry::Quota { format!("project_id={}", self.tenant_project) } else { "limit=99".into() };
        for view in api.list(&format!("{}?{query}", kind.path("")), &kind.plural())? {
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
                Value::Array(pools) if field == "redirect_pools" => {
                    let name = |id: &Value| id.as_str().and_then(|id| self.name_of(id));
                    pools.iter().map(|it| json!({ "pool_id": name(&it["pool_id"]), "weight": it["weight"] })).collect()
                }
                other => other,
            };
            let settings = shown.kind.defaults().keys().map(|field| (field.clone(), value(field))).collect();
            let former_names = expected.resources.get(name).map(|known| known.former_names.clone()).unwrap_or_default();
            (name.clone(), Resource { kind: shown.kind, parent: shown.parent.clone(), settings, former_names })
        };
        let resources = self.shown.iter().chain(&self.catalog).filter(is_there).map(resource).collect();
        Model {
            resources,
            leaving: expected.leaving,
            host_routes: self.host_routes.clone(),
            ingress_rules: self.ingress_rules.clone(),
        }
    }
}
