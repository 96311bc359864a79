//! Writes that bring their own ids and times.

use serde_json::{Value, json};

use crate::api::{parse, parse_verbatim};
use crate::model::*;
use crate::plugin::*;
use crate::testing::*;
use crate::time::Timestamp;

const ID: &str = "11111111-0000-4000-8000-000000000001";
const OTHER: &str = "22222222-0000-4000-8000-000000000002";

fn create(rig: &mut Rig, verbatim: bool, more: Value) -> Result<LoadBalancerId, Refusal> {
    let fields = fields(with(json!({ "vip_subnet_id": rig.subnet }), more));
    let action = Action::CreateLoadBalancer(if verbatim { parse_verbatim(&fields) } else { parse(&fields) });
    let effects =
        rig.step(Input::Command(RequestId(0), Command { verbatim, ..Command::new(rig.caller.clone(), action) }));
    let reply =
        effects.into_iter().find_map(|effect| if let Effect::Reply(_, reply) = effect { Some(reply) } else { None });
    reply.unwrap().map(committed_id)
}

#[test]
fn only_an_administrator_who_asks_for_it_gives_ids_and_times() {
    let mut rig = Rig::new();
    let given = json!({ "id": ID, "created_at": "1970-01-01T00:00:07", "updated_at": "1970-01-01T01:00:08+01:00" });
    for (name, value) in
        with(given.clone(), json!({ "prerequisites": {}, "spared_addresses": [] })).as_object().unwrap()
    {
        let refusal = create(&mut rig, false, json!({ name: value }));
        assert!(matches!(&refusal, Err(Refusal::Invalid { field, .. }) if field == name), "{refusal:?}");
    }
    rig.caller.access = Access::Write;
    assert_eq!(create(&mut rig, true, given.clone()), Err(Refusal::Forbidden));
    rig.caller.access = Access::Administer;
    let id = create(&mut rig, true, given).unwrap();
    let Common { created_at, updated_at, .. } = rig.records().get(id).unwrap().common;
    assert_eq!((&*id.to_string(), created_at, updated_at), (ID, Timestamp(7_000_000), Some(Timestamp(8_000_000))));
}

#[test]
fn an_id_that_anything_has_is_refused() {
    let mut rig = Rig::new();
    let pool = |id| json!({ "id": id, "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" });
    let subnet = rig.subnet.to_string();
    for (more, taken) in [
        (json!({ "id": subnet }), &*subnet),
        (json!({ "id": ID, "pools": [pool(ID)] }), ID),
        (json!({ "pools": [pool(OTHER), pool(OTHER)] }), OTHER),
    ] {
        assert_eq!(create(&mut rig, true, more), Err(Refusal::IdTaken(taken.parse().unwrap())));
    }
}

#[test]
fn prerequisites_are_made_once_and_spared_addresses_are_not_drawn() {
    let mut rig = Rig::new();
    let subnet = json!({ "id": OTHER, "network_id": ID, "cidr": "192.0.2.0/29" });
    let more = json!({
        "vip_subnet_id": OTHER,
        "prerequisites": { "networks": [{ "id": ID }], "subnets": [subnet] },
        "spared_addresses": ["192.0.2.2", "192.0.2.3", "192.0.2.5", "192.0.2.6"],
    });
    let id = create(&mut rig, true, more.clone()).unwrap();
    assert_eq!(rig.records().get(id).unwrap().vips[0].address.to_string(), "192.0.2.4");
    assert_eq!(create(&mut rig, true, more.clone()), Err(Refusal::AddressesExhausted(Id::parse(OTHER).unwrap())));
    create(&mut rig, true, with(more, json!({ "vip_address": "192.0.2.2" }))).unwrap();
}
