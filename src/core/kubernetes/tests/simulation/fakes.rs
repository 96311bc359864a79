//! An API server that has only Services, and an lbaasd. Each keeps the promises that the controller relies on.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::kubernetes::sample::subnets;
use crate::kubernetes::{Answer, Input, Kind, LoadBalancerView, Patch, Patched, Vip, Wanted};
use crate::model::{Id, LoadBalancerId, Refusal};
use crate::testing::with;

#[derive(Default)]
pub struct ApiServer {
    pub services: BTreeMap<String, Value>,
    /// Every change. An object's resource version is its place here.
    history: Vec<(bool, Value)>,
}

impl ApiServer {
    /// An object that is being deleted goes once it has no finalizer.
    pub fn store(&mut self, mut service: Value) {
        let metadata = &mut service["metadata"];
        metadata["resourceVersion"] = self.history.len().to_string().into();
        let name = metadata["name"].as_str().unwrap().to_owned();
        let goes = !metadata["deletionTimestamp"].is_null() && metadata["finalizers"][0].is_null();
        if service["spec"]["type"] != "LoadBalancer" {
            service["status"]["loadBalancer"] = json!({});
        }
        self.history.push((goes, service.clone()));
        match goes {
            true => self.services.remove(&name),
            false => self.services.insert(name, service),
        };
    }

    pub fn version(&self) -> usize {
        self.history.len()
    }

    pub fn event(&self, version: usize) -> Option<Input> {
        let (has_gone, service) = self.history.get(version)?.clone();
        Some(if has_gone { Input::Deleted(Kind::Service, service) } else { Input::Changed(Kind::Service, service) })
    }

    pub fn patch(&mut self, patch: &Patch) -> Patched {
        let Some(mut service) = self.services.get(&patch.object.key.name).cloned() else { return Patched::Failed };
        if service["metadata"]["resourceVersion"] != patch.body["metadata"]["resourceVersion"] {
            return Patched::Outdated;
        }
        let part = if patch.is_of_status { "status" } else { "metadata" };
        service[part] = with(service[part].take(), patch.body[part].clone());
        self.store(service);
        Patched::Done
    }
}

pub struct LoadBalancer {
    pub wanted: Wanted,
    pub address: IpAddr,
    pub generation: u64,
    pub status: &'static str,
}

#[derive(Default)]
pub struct Lbaasd {
    pub all: BTreeMap<LoadBalancerId, LoadBalancer>,
    pub is_over_quota: bool,
    /// What each idempotency key has made.
    pub receipts: BTreeMap<String, LoadBalancerId>,
    made: u8,
}

impl Lbaasd {
    pub fn show(&self, id: LoadBalancerId) -> Answer {
        self.view(id).map_or(Answer::Absent, Answer::Found)
    }

    fn view(&self, id: LoadBalancerId) -> Option<LoadBalancerView> {
        let it = self.all.get(&id)?;
        let view = json!({
            "id": id, "tags": it.wanted.tags, "generation": it.generation, "provisioning_status": it.status,
            "vip_address": it.address, "vip_subnet_id": subnets()[0].id, "additional_vips": [],
            "serving_status": if it.status == "PENDING_CREATE" { "NOT_SERVING" } else { "SERVING" },
        });
        Some(serde_json::from_value(view).unwrap())
    }

    pub fn tagged(&self, tags: &[String]) -> Vec<LoadBalancerView> {
        let all = self.all.keys().filter_map(|id| self.view(*id));
        all.filter(|it| tags.iter().all(|tag| it.tags.contains(tag))).collect()
    }

    /// With no key it is a dry run.
    pub fn create(&mut self, wanted: &Wanted, vip: &Vip, key: Option<&String>) -> Answer {
        if let Some(made) = key.and_then(|key| self.receipts.get(key)) {
            return self
                .view(*made)
                .filter(|_| self.all[made].wanted == *wanted)
                .map_or(Answer::KeyUsed, Answer::Found);
        }
        if let Some(address) = vip.address.filter(|address| self.all.values().any(|it| it.address == *address)) {
            return Answer::Refused(Refusal::AddressInUse { address, subnet: vip.subnet }.to_string());
        }
        let Some(key) = key.filter(|_| !self.is_over_quota) else {
            return if self.is_over_quota { Answer::Refused("The quota has been met".into()) } else { Answer::Done };
        };
        self.made += 1;
        let (id, address) =
            (Id::new(Uuid::from_u128(self.made.into())), vip.address.unwrap_or([192, 168, 5, self.made].into()));
        self.receipts.insert(key.clone(), id);
        self.all.insert(id, LoadBalancer { wanted: wanted.clone(), address, generation: 1, status: "PENDING_CREATE" });
        self.show(id)
    }

    pub fn change(&mut self, id: LoadBalancerId, status: &'static str, change: impl FnOnce(&mut Wanted)) -> Answer {
        if let Some(it) = self.all.get_mut(&id).filter(|it| it.status != "PENDING_DELETE") {
            change(&mut it.wanted);
            (it.generation, it.status) = (it.generation + 1, status);
        }
        self.show(id)
    }

    /// Its hosts finish all that is pending.
    pub fn finish(&mut self) {
        self.all.retain(|_, it| std::mem::replace(&mut it.status, "ACTIVE") != "PENDING_DELETE");
    }
}
