//! Changing a topology or a flavor in place.

use serde_json::{Value, json};

use super::moves::{agent, answer, cluster, deploy, disable, hosts};
use crate::model::ProvisioningStatus::*;
use crate::model::*;
use crate::plugin::{Action, OfferAction};
use crate::testing::*;

fn change(rig: &mut Rig, id: LoadBalancerId, fields: Value) -> Result<LoadBalancerId, Refusal> {
    rig.run(Action::UpdateLoadBalancer(id, request(fields)))
}

fn ports(rig: &Rig) -> usize {
    rig.records().count_all::<Port>()
}

#[test]
fn a_single_turns_into_a_pair_and_back_on_its_own_host_and_keeps_only_its_own_port() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({}));
    let vip = rig.records().get(id).unwrap().vips[0];
    let ports_of_a_single = ports(&rig);

    change(&mut rig, id, json!({ "topology": "active_standby" })).unwrap();
    assert_eq!((hosts(&rig, id), rig.status(id)), ("a".into(), Some(PendingUpdate)), "the second copy has to wait");
    assert!(rig.records().get(vip.port).unwrap().host.is_some(), "the old port serves until the new one does");
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), rig.status(id)), ("ab".into(), Some(Active)));
    assert_eq!((rig.records().get(vip.port).unwrap().host.clone(), ports(&rig)), (None, ports_of_a_single + 2));

    let own_port = rig.records().get(id).unwrap().placements[0].ports[0].port;
    change(&mut rig, id, json!({ "topology": "SINGLE" })).unwrap();
    assert!(answer(&mut rig).contains(&"b: remove".into()));
    rig.wait_hearing(1, &[0, 1, 2]);
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), rig.status(id), ports(&rig)), ("a".into(), Some(Active), ports_of_a_single + 1));
    let single = rig.records().get(id).unwrap();
    let spec = crate::plugin::spec::build(rig.records(), single, &single.placements[0], false);
    assert_eq!((spec.ports[0].id, spec.static_vips()), (own_port, [vip.address].into()));
    assert_eq!(spec.protocol(), ProtocolVersion::V4, "an older agent would not add the VIP");

    change(&mut rig, id, json!({ "topology": "active_standby" })).unwrap();
    assert_eq!(hosts(&rig, id), "a", "the second copy has to wait again");
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), ports(&rig)), ("ab".into(), ports_of_a_single + 2));
    assert_eq!(rig.records().get(id).unwrap().placements[0].ports[0].port, own_port);
}

#[test]
fn a_pair_that_has_left_a_dead_host_becomes_a_single_once_that_host_is_removed() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({ "topology": "ACTIVE_STANDBY" }));
    let settle = |rig: &mut Rig, seconds| {
        for _ in 0..seconds {
            rig.wait_hearing(1, &[1, 2]);
            answer(rig);
        }
    };
    settle(&mut rig, 7);
    assert_eq!(hosts(&rig, id), "cb");

    change(&mut rig, id, json!({ "topology": "SINGLE" })).unwrap();
    settle(&mut rig, 3);
    assert!(rig.reason(id).contains("It waits for a to remove a copy"), "{}", rig.reason(id));
    rig.run::<Agent>(Action::DeleteAgent(agent(&rig, "a"))).unwrap();
    settle(&mut rig, 2);
    assert_eq!((hosts(&rig, id).len(), rig.status(id)), (1, Some(Active)));
}

#[test]
fn a_deleted_listener_goes_with_the_standby_that_never_applied_its_deletion() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({ "topology": "ACTIVE_STANDBY" }));
    let listener = rig.records().ids::<Listener>(Key::under(id))[0];
    rig.run::<Listener>(Action::DeleteListener(listener)).unwrap();
    let of_b = rig.recipients.iter().position(|link| link.0 == 1).unwrap();
    (_, _) = (rig.orders.remove(of_b), rig.recipients.remove(of_b));
    answer(&mut rig);
    assert_eq!(rig.status(listener), Some(PendingDelete));

    change(&mut rig, id, json!({ "topology": "SINGLE" })).unwrap();
    rig.run::<Agent>(Action::DeleteAgent(agent(&rig, "b"))).unwrap();
    assert_eq!((rig.records().get(id).unwrap().topology, rig.status(listener)), (Topology::Single, None));
}

#[test]
fn a_single_that_has_no_host_yet_turns_into_a_pair() {
    let mut rig = cluster(2);
    rig.restart_from(rig.commits.len());
    let id = rig.load_balancer(json!({}));
    change(&mut rig, id, json!({ "topology": "ACTIVE_STANDBY" })).unwrap();
    assert_eq!(hosts(&rig, id), "");
    (0..2).for_each(|link| rig.join(link, Vec::new()));
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), rig.status(id)), ("ab".into(), Some(Active)));
}

#[test]
fn a_drained_host_does_not_count_as_the_second() {
    let mut rig = cluster(2);
    let id = deploy(&mut rig, json!({}));
    disable(&mut rig, "b");
    let refusal = change(&mut rig, id, json!({ "topology": "ACTIVE_STANDBY" })).unwrap_err();
    assert!(refusal.to_string().contains("not drained"), "{refusal}");
}

#[test]
fn a_change_that_is_undone_at_once_leaves_a_single() {
    let mut rig = cluster(2);
    let id = deploy(&mut rig, json!({}));
    let before = ports(&rig);
    change(&mut rig, id, json!({ "topology": "ACTIVE_STANDBY" })).unwrap();
    change(&mut rig, id, json!({ "topology": "SINGLE" })).unwrap();
    assert!(answer(&mut rig).iter().all(|order| order == "a: serve"));
    let load_balancer = rig.records().get(id).unwrap();
    assert_eq!((load_balancer.topology, rig.status(id), ports(&rig)), (Topology::Single, Some(Active), before + 1));
    assert!(rig.records().get(load_balancer.vips[0].port).unwrap().host.is_none());
}

#[test]
fn with_one_host_a_single_stays_one_and_a_pair_that_never_fitted_can_become_one() {
    let mut rig = cluster(1);
    let single = deploy(&mut rig, json!({}));
    let refusal = change(&mut rig, single, json!({ "topology": "ACTIVE_STANDBY" })).unwrap_err();
    assert!(refusal.to_string().contains("needs a second host"), "{refusal}");

    let pair = deploy(&mut rig, json!({ "topology": "ACTIVE_STANDBY" }));
    assert_eq!(rig.status(pair), Some(PendingCreate));
    change(&mut rig, pair, json!({ "topology": "SINGLE" })).unwrap();
    answer(&mut rig);
    assert_eq!((hosts(&rig, pair), rig.status(pair)), ("a".into(), Some(Active)));
}

#[test]
fn a_flavor_changes_the_topology_only_if_its_own_differs_from_the_last_ones() {
    let mut rig = cluster(2);
    let profile = json!({ "name": "big", "provider_name": "haproxy", "flavor_data": r#"{"threads": 2}"# });
    let profile: Id<Flavor> = rig.run(Action::Flavors(OfferAction::CreateProfile(request(profile)))).unwrap();
    let big = request(json!({ "name": "big", "flavor_profile_id": profile }));
    let big: Id<Flavor> = rig.run(Action::Flavors(OfferAction::Create(big))).unwrap();
    let wanted = |rig: &Rig, id: LoadBalancerId| rig.records().get(id).unwrap().wanted_topology();

    let pair = deploy(&mut rig, json!({ "topology": "ACTIVE_STANDBY" }));
    change(&mut rig, pair, json!({ "flavor_id": big })).unwrap();
    assert_eq!(u8::from(rig.last_order().spec.as_ref().unwrap().proxy.size.threads), 2);
    assert_eq!(wanted(&rig, pair), Topology::ActiveStandby);

    let single = deploy(&mut rig, json!({ "flavor_id": big }));
    let of_a_pair = as_pair(&mut rig);
    change(&mut rig, single, of_a_pair).unwrap();
    assert_eq!(wanted(&rig, single), Topology::ActiveStandby);
}
