//! The model's rules for projects, quotas and the catalog.

use serde_json::json;

use super::{Edit, Entry, Expected, Kind, Model, PAIR, Prediction, Resource, Settings, TENANT, object};

const LIMITED: [Kind; 4] = [Kind::LoadBalancer, Kind::Listener, Kind::Pool, Kind::Member];

impl Entry {
    pub(super) fn defaults(self) -> Settings {
        match self {
            Self::FlavorProfile => object(json!({ "flavor_data": null })),
            Self::ZoneProfile => object(json!({ "availability_zone_data": null })),
            Self::Flavor | Self::Zone => object(json!({ "enabled": true })),
            Self::Secret => Settings::new(),
            Self::Quota => object(json!({ "loadbalancer": 100, "listener": 1_000, "pool": 2_000, "member": 50_000 })),
        }
    }
}

impl Model {
    pub(super) fn check_tenancy(&self, edit: &Edit) -> Expected {
        let is_entry = |name: &str| self.resources.get(name).is_some_and(|it| matches!(it.kind, Kind::Catalog(_)));
        match edit {
            Edit::Forbidden => Err(&[403, 404]),
            Edit::AsTenant(name) => match self.resources.get(name) {
                Some(load_balancer) if self.is_tenants(load_balancer) => Ok(()),
                _ => Err(&[403]),
            },
            // A listener has its own copy of the secret that it refers to already.
            Edit::Use { entry, by } if self.certificate_of(by) == Some(entry) => Ok(()),
            // So does a load balancer keep a flavor that has been disabled since.
            Edit::Use { entry, by } if self.resources.get(by).is_some_and(|it| it.get("flavor_id") == entry) => Ok(()),
            Edit::Use { entry, .. } => {
                self.resources.get(entry).filter(|entry| entry.get("enabled") != false).map(drop).ok_or(&[400])
            }
            Edit::Remove { name, .. } if is_entry(name) && self.is_used(name) => Err(&[409]),
            Edit::Set(name, settings) if is_entry(name) && self.is_used(name) => {
                let changed = settings
                    .iter()
                    .any(|(field, new)| field.ends_with("_data") && new != self.resources[name].get(field));
                if changed { Err(&[409]) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Refuses a call that takes the tenant past a limit.
    pub(super) fn within_quota(&self, mut prediction: Prediction) -> Prediction {
        let Some(quota) = self.resources.get(TENANT) else { return prediction };
        let Some(after) = prediction.accepted.clone() else {
            prediction.refusals.insert(403);
            return prediction;
        };
        for kind in LIMITED {
            let owned: Vec<_> =
                after.resources.iter().filter(|(_, it)| it.kind == kind && after.is_tenants(it)).collect();
            let grew = owned.iter().any(|(name, it)| !self.resources.contains_key(*name) && it.former_names.is_empty());
            let Some(limit) = quota.get(kind.singular()).as_u64().filter(|_| grew) else { continue };
            prediction.refusals.extend(((owned.len() + self.leaving) as u64 > limit).then_some(403));
            prediction.accepted = prediction.accepted.filter(|_| owned.len() as u64 <= limit);
        }
        prediction
    }

    /// What the profile behind a load balancer's `flavor_id` or `availability_zone` says.
    pub fn terms(&self, load_balancer: &str, field: &str) -> serde_json::Value {
        let data = || {
            let offer = self.resources.get(self.resources.get(load_balancer)?.get(field).as_str()?)?;
            serde_json::from_str(self.resources.get(offer.parent.as_ref()?)?.settings.values().next()?.as_str()?).ok()
        };
        data().unwrap_or_default()
    }

    pub fn copies(&self, load_balancer: &str) -> usize {
        if self.resources.get(load_balancer).is_some_and(|it| it.get("topology") == PAIR) { 2 } else { 1 }
    }

    pub(super) fn has_a_pairs_flavor(&self, load_balancer: &str) -> bool {
        self.terms(load_balancer, "flavor_id")["loadbalancer_topology"] == PAIR
    }

    fn is_tenants(&self, resource: &Resource) -> bool {
        match &resource.parent {
            Some(parent) => self.is_tenants(&self.resources[parent]),
            None => resource.get("project_id") == TENANT,
        }
    }

    fn is_used(&self, name: &str) -> bool {
        let refers = |it: &Resource| it.get("flavor_id") == name || it.get("availability_zone") == name;
        self.resources.values().any(|it| it.parent.as_deref() == Some(name) || refers(it))
    }

    /// The workload writes a reference as the secret's name, a slash and its id.
    fn certificate_of(&self, listener: &str) -> Option<&str> {
        Some(self.resources.get(listener)?.get("default_tls_container_ref").as_str()?.split_once('/')?.0)
    }
}
