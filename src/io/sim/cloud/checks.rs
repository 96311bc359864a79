//! What must hold of the fake cloud. None of it asks the product what it wants there.

use std::collections::BTreeSet;

use lbaasd_core::cloud::neutron;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Serves, Snapshot, Tracked};
use lbaasd_core::state::Records;
use lbaasd_core::time::Timestamp;
use serde_json::{Value, json};

use super::QUOTA;
use super::fake::{BROUGHT, FORGED, FakeCloud, GROUP, OTHER_DEVICE};
use super::workload::Call;
use crate::io::sim::fake_hosts::Held;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, reach_if};

pub fn check_answer(call: &Call, status: u16) -> Checked<()> {
    tracing::info!("{} {} {}: {status}", call.method, call.path, call.body);
    reach_if(
        status == 201 && call.body["loadbalancer"].get("vip_port_id").is_some(),
        Situation::PortBroughtFromTheCloud,
    );
    reach_if(status == 201 && call.body["loadbalancer"].get("flavor_id").is_some(), Situation::PairMadeInTheCloud);
    let allowed: &[u16] = if call.trespasses { &[400, 503] } else { &[201, 202, 204, 400, 403, 404, 409, 503] };
    Rule::CloudAnswersAreClear.holds(allowed.contains(&status), || format!("{call:?} got {status}"))
}

pub fn check_always(snapshot: &Snapshot, cloud: &FakeCloud, hosts: &[Held], acts_late: bool) -> Checked<()> {
    let records = &snapshot.records;
    Rule::CloudAnswersAreClear
        .holds(records.count_all::<LoadBalancer>() <= QUOTA, || "the quota is exceeded".into())?;
    let in_use = hosts
        .iter()
        .flat_map(|held| held.lock().values().flat_map(|held| &held.ports).map(|port| port.id).collect::<Vec<_>>());
    for id in in_use.chain([Id::new(BROUGHT)]) {
        Rule::CloudMatchesTheApi
            .holds(port(cloud, id).is_some(), || format!("the port {id} was deleted while in use"))?;
    }
    for it in records.all::<LoadBalancer>().filter(|it| !it.deleted && !it.overdue && !acts_late) {
        Rule::CloudMatchesTheApi.holds(!has_let_go_early(it, cloud, hosts), || {
            format!("the old copy of {} has gone before the cloud has wired the new one", it.id)
        })?;
    }
    // A later change may be on its way into Neutron only while the load balancer is pending.
    let mut active = records.all::<LoadBalancer>().filter(|it| !acts_late && !it.is_pending() && !it.is_moving());
    active
        .find_map(|it| difference(records, it, cloud))
        .map_or(Ok(()), |why| Err(Rule::CloudMatchesTheApi.broken(format!("it is ACTIVE, and {why}"))))
}

/// For a single that has been served, and is on its way to a host that can take it.
fn has_let_go_early(it: &LoadBalancer, cloud: &FakeCloud, hosts: &[Held]) -> bool {
    let [copy] = &it.placements[..] else { return false };
    let vip_port = it.vips.first().and_then(|vip| port(cloud, vip.port));
    let is_being_wired = vip_port.is_some_and(|port| port["binding:vif_type"] == "ovs" && port["status"] != "ACTIVE");
    let copies = hosts.iter().filter(|held| held.lock().contains_key(&it.id)).count();
    copy.applied > Generation::NONE && is_being_wired && copies < 2
}

fn port(cloud: &FakeCloud, id: PortId) -> Option<&Value> {
    let id = id.to_string();
    cloud.all("ports").find(|port| port["id"] == id)
}

/// How Neutron would keep traffic from a load balancer, or let in too much.
fn difference(records: &Records, load_balancer: &LoadBalancer, cloud: &FakeCloud) -> Option<String> {
    let vip = load_balancer.vips.first()?;
    if !port(cloud, vip.port).is_some_and(|port| port["fixed_ips"][0]["ip_address"] == json!(vip.address)) {
        return Some(format!("Neutron lacks its VIP {}", vip.address));
    }
    if port(cloud, vip.port).is_some_and(|port| port["admin_state_up"] != false) && load_balancer.is_pair() {
        return Some(format!("the unbound port of its VIP {} is enabled", vip.address));
    }
    let listeners =
        records.alive_under::<Listener, _>(load_balancer.id).filter(|_| load_balancer.security_groups.is_empty());
    let served: BTreeSet<u64> = listeners.map(|listener| u16::from(listener.port).into()).collect();
    for copy in &load_balancer.placements {
        for (index, own) in copy.ports.iter().enumerate().filter(|(_, own)| own.released.is_none()) {
            let Some(found) = port(cloud, own.port) else { return Some(format!("Neutron lacks {}", own.port)) };
            let groups = found["security_groups"].as_array().cloned().unwrap_or_default();
            let rules = cloud.all("security-group-rules").filter(|rule| groups.contains(&rule["security_group_id"]));
            let is_right = found["binding:host_id"] == json!(records.host_of(copy.agent?))
                && found["admin_state_up"] == true
                && found["status"] == "ACTIVE"
                && found["device_id"] != OTHER_DEVICE
                && rules.filter_map(|rule| rule["port_range_min"].as_u64()).collect::<BTreeSet<_>>() == served
                && groups.contains(&json!(GROUP)) == (index == 0 && !load_balancer.security_groups.is_empty())
                && (found["allowed_address_pairs"][0]["ip_address"] == json!(vip.address))
                    == (index == 0 && load_balancer.is_pair());
            if !is_right {
                return Some(format!("Neutron has {found} for {load_balancer:?}, which serves {served:?}"));
            }
        }
    }
    None
}

pub fn unserved(snapshot: &Snapshot, cloud: &FakeCloud, hosts: &[Held]) -> Option<String> {
    let records = &snapshot.records;
    let of_one = |it: &LoadBalancer| {
        let status = it.status(snapshot);
        let copies = hosts.iter().filter(|held| held.lock().contains_key(&it.id)).count();
        let is_served = status.provisioning == ProvisioningStatus::Active && copies == it.placements.len();
        if is_served {
            // Every group in the fake cloud opens the listeners.
            let reason = it.serving(snapshot, Timestamp(0)).reason();
            difference(records, it, cloud).or(reason.filter(|reason| reason.contains("security groups")))
        } else {
            Some(format!("{} is {status:?} on {copies} hosts", it.id))
        }
    };
    records.all().find_map(of_one)
}

/// After tenants have meddled, each is served again. One whose VIP another device has must say so.
pub fn unmended(snapshot: &Snapshot, cloud: &FakeCloud) -> Option<String> {
    let of_one = |it: &LoadBalancer| {
        let (status, vip) = (it.status(snapshot), json!(it.vips.first()?.address));
        // Neutron may also give a deleted port's address to another load balancer's new port.
        let is_anothers = |device: &str| !device.is_empty() && device != neutron::label(it.id);
        let is_taken = |port: &Value| {
            port["device_id"].as_str().is_some_and(is_anothers) && port["fixed_ips"][0]["ip_address"] == vip
        };
        let says_so = status.provisioning == ProvisioningStatus::Error
            && it.serving(snapshot, Timestamp(0)).reason().is_some_and(|it| it.contains("could not be made again"));
        match status.provisioning {
            _ if cloud.all("ports").any(is_taken) => {
                (!says_so).then(|| format!("its VIP is taken, and it is {status:?}"))
            }
            ProvisioningStatus::Active => difference(&snapshot.records, it, cloud),
            _ => Some(format!("{} is {status:?}", it.id)),
        }
    };
    snapshot.records.all().find_map(of_one)
}

/// Also asks that Neutron holds no more than is needed.
pub fn unsettled(snapshot: &Snapshot, cloud: &FakeCloud, hosts: &[Held]) -> Option<String> {
    let records = &snapshot.records;
    let needed: BTreeSet<PortId> = records.all().flat_map(LoadBalancer::ports).chain([Id::new(BROUGHT)]).collect();
    let counts = (
        [needed.len(), records.count_all::<LoadBalancer>() + 1],
        ["ports", "security-groups"].map(|kind| cloud.all(kind).count()),
    );
    unserved(snapshot, cloud, hosts)
        .or_else(|| (counts.0 != counts.1).then(|| format!("of ports and groups, (needed, present) is {counts:?}")))
}

pub fn leak(records: &Records, cloud: &FakeCloud) -> Option<String> {
    let kept = [
        records.count_all::<LoadBalancer>(),
        records.count_all::<Claim>(),
        records.count_all::<Port>(),
        records.count_all::<Network>(),
        records.count_all::<Subnet>(),
        records.count_all::<Secret>(),
        records.count_all::<SecurityGroup>(),
    ];
    let as_found = |port: &Value| {
        FakeCloud::brought_port().as_object().into_iter().flatten().all(|(name, value)| port[name] == *value)
    };
    let left = cloud
        .all("ports")
        .find(|port| !as_found(port) && port["id"] != json!(FORGED) && port["device_id"] != OTHER_DEVICE)
        .or(cloud.all("security-groups").find(|group| group["id"] != json!(GROUP)));
    left.map(|thing| format!("Neutron has {thing}"))
        .or_else(|| (kept != [0; 7]).then(|| format!("the store has {kept:?} of each kind")))
}
