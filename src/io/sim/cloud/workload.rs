//! What tenants ask of lbaasd inside a cloud.

use lbaasd_core::model::*;
use lbaasd_core::state::{Records, Stored};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::fake::{BROUGHT, EXTERNAL, GROUP, OWN, SECOND, SECRET, SHARED};
use crate::io::sim::audit::LBAAS;
use crate::io::sim::scenario::CloudIntent;

#[derive(Clone, Debug)]
pub struct Call {
    pub token: &'static str,
    pub method: &'static str,
    pub path: String,
    pub body: Value,
    /// It names what is not its caller's.
    pub trespasses: bool,
}

fn call(token: &'static str, method: &'static str, path: String, body: Value) -> Call {
    Call { token, method, path: format!("{LBAAS}/{path}"), body, trespasses: false }
}

fn create(token: &'static str, fields: Value) -> Call {
    call(token, "POST", "loadbalancers".into(), json!({ "loadbalancer": fields }))
}

fn any<'a, R: Stored>(records: &'a Records, dice: &mut ChaCha8Rng) -> Option<&'a R> {
    records.all().nth(dice.random_range(0..records.count_all::<R>().max(1)))
}

pub fn call_for(intent: CloudIntent, records: &Records, dice: &mut ChaCha8Rng) -> Call {
    try_call(intent, records, dice).unwrap_or_else(|| create("alpha", json!({ "vip_network_id": OWN })))
}

fn try_call(intent: CloudIntent, records: &Records, dice: &mut ChaCha8Rng) -> Option<Call> {
    let member = json!({ "address": "192.0.2.1", "protocol_port": dice.random_range(1..999), "subnet_id": ([OWN, SECOND, SHARED][dice.random_range(0..3)]) });
    let pools = json!([{ "name": "pool", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": [member] }]);
    let secure = json!([{ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": SECRET }]);
    let flavor = records.all::<Flavor>().next().map(Flavor::id);
    Some(match intent {
        CloudIntent::CreateWithAddress => create(
            "alpha",
            json!({ "vip_subnet_id": OWN, "vip_address": "10.0.1.3", "pools": pools, "listeners": secure }),
        ),
        CloudIntent::CreateWithGroup => {
            let listeners = json!([{ "protocol": "HTTP", "protocol_port": 80, "default_pool": pools[0] }]);
            create("alpha", json!({ "vip_subnet_id": SHARED, "listeners": listeners, "vip_sg_ids": [GROUP] }))
        }
        CloudIntent::CreateWithPort => create("alpha", json!({ "vip_port_id": BROUGHT, "pools": pools })),
        CloudIntent::CreatePair => match records.all::<Profile<FlavorTerms>>().next() {
            _ if flavor.is_some() => {
                create("alpha", json!({ "vip_subnet_id": OWN, "flavor_id": flavor, "pools": pools }))
            }
            Some(profile) => call(
                "admin",
                "POST",
                "flavors".into(),
                json!({ "flavor": { "name": "pair", "flavor_profile_id": profile.id } }),
            ),
            None => {
                let profile = json!({ "name": "pair", "provider_name": "haproxy", "flavor_data": r#"{"loadbalancer_topology": "ACTIVE_STANDBY"}"# });
                call("admin", "POST", "flavorprofiles".into(), json!({ "flavorprofile": profile }))
            }
        },
        CloudIntent::Trespass => {
            let attempts = [
                json!({ "vip_subnet_id": OWN }),
                json!({ "vip_network_id": EXTERNAL }),
                json!({ "vip_port_id": BROUGHT }),
                json!({ "vip_subnet_id": SHARED, "listeners": secure }),
                json!({ "vip_subnet_id": SHARED, "vip_sg_ids": [GROUP] }),
            ];
            Call { trespasses: true, ..create("beta", attempts[dice.random_range(0..attempts.len())].clone()) }
        }
        CloudIntent::AddMember => call(
            "alpha",
            "POST",
            format!("pools/{}/members", any::<Pool>(records, dice)?.id),
            json!({ "member": member }),
        ),
        CloudIntent::RemoveMember => any::<Member>(records, dice)
            .map(|it| call("alpha", "DELETE", format!("pools/{}/members/{}", it.pool, it.id), Value::Null))?,
        CloudIntent::AddListener => add_listener(any(records, dice)?, dice.random_range(80..84)),
        CloudIntent::RemoveListener => {
            call("alpha", "DELETE", format!("listeners/{}", any::<Listener>(records, dice)?.id), Value::Null)
        }
        CloudIntent::FailOver => call(
            "admin",
            "PUT",
            format!("loadbalancers/{}/failover", any::<LoadBalancer>(records, dice)?.id),
            Value::Null,
        ),
        CloudIntent::Delete => delete(any(records, dice)?),
    })
}

pub fn create_with_an_empty_pool() -> Call {
    let pools = json!([{ "name": "pool", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" }]);
    create("alpha", json!({ "vip_subnet_id": OWN, "pools": pools }))
}

pub fn add_member_on_another_network(to: &Pool) -> Call {
    let member = json!({ "address": "192.0.2.1", "protocol_port": 80, "subnet_id": SHARED });
    call("alpha", "POST", format!("pools/{}/members", to.id), json!({ "member": member }))
}

pub fn add_listener(to: &LoadBalancer, port: u16) -> Call {
    let listener = json!({ "loadbalancer_id": to.id, "protocol": "TCP", "protocol_port": port });
    call("alpha", "POST", "listeners".into(), json!({ "listener": listener }))
}

fn delete(load_balancer: &LoadBalancer) -> Call {
    call("alpha", "DELETE", format!("loadbalancers/{}?cascade=true", load_balancer.id), Value::Null)
}

pub fn delete_all(records: &Records) -> impl Iterator<Item = Call> {
    records.all::<LoadBalancer>().filter(|it| !it.deleted).map(delete)
}
