//! Leaving a host, and the guards against doing so by mistake.

use crate::state::{Records, Row};
use serde_json::json;

use crate::model::ProvisioningStatus::*;
use crate::model::*;
use crate::plugin::{Action, Input, LinkId, Serves, ServingStatus, Tracked};
use crate::protocol::*;
use crate::testing::*;

/// With the hosts "a", "b", ..., past the pause that follows a start.
pub fn cluster(size: u8) -> Rig {
    let mut rig = Rig::new();
    (0..size).for_each(|link| rig.join(link, Vec::new()));
    rig.wait_hearing(11, &Vec::from_iter(0..size.into()));
    rig
}

/// Makes a flat network on the physical network "lan", and returns its subnet.
pub fn add_lan(rig: &mut Rig, cidr: &str) -> SubnetId {
    let network = json!({ "provider:network_type": "flat", "provider:physical_network": "lan" });
    let network: NetworkId = rig.run(Action::CreateNetwork(request(network))).unwrap();
    rig.run(Action::CreateSubnet(request(json!({ "network_id": network, "cidr": cidr })))).unwrap()
}

pub fn deploy(rig: &mut Rig, more: serde_json::Value) -> LoadBalancerId {
    let id = rig.load_balancer(with(tree(json!({}), json!({})), more));
    answer(rig);
    id
}

/// Has each host that is still linked apply what it is sent, and returns the orders in words.
pub fn answer(rig: &mut Rig) -> Vec<String> {
    let mut seen = Vec::new();
    while !rig.orders.is_empty() {
        let order = rig.orders.remove(0);
        let link = rig.recipients.remove(0);
        let (what, outcome) = match &order.spec {
            None => ("remove", Outcome::Removed),
            Some(spec) => (if spec.staged { "stage" } else { "serve" }, Outcome::Applied(Vec::new())),
        };
        seen.push(format!("{}: {what}", char::from(b'a' + link.0 as u8)));
        rig.step(Input::Message(link, ToController::Report(Report::new(order.id, order.stamp, outcome))));
    }
    seen
}

pub fn hosts(rig: &Rig, id: LoadBalancerId) -> String {
    let agents = rig.records().get(id).unwrap().agents();
    agents.map(|agent| rig.records().host_of(agent).unwrap().to_string()).collect()
}

pub fn agent(rig: &Rig, host: &str) -> AgentId {
    rig.records().find::<Agent>(Agent::key(AgentKind::LoadBalancer, &host.parse().unwrap())).unwrap().id
}

pub fn disable(rig: &mut Rig, host: &str) {
    rig.run::<Agent>(Action::UpdateAgent(agent(rig, host), request(json!({ "admin_state_up": false })))).unwrap();
    rig.step(Input::Tick);
}

#[test]
fn a_dead_hosts_load_balancer_moves_with_its_port_and_is_taken_from_it_when_it_returns() {
    let mut rig = cluster(3);
    let id = rig.load_balancer(json!({}));
    let first = rig.last_order();
    answer(&mut rig);
    rig.wait_hearing(4, &[1, 2]);
    assert_eq!(hosts(&rig, id), "a");

    rig.wait_hearing(1, &[1, 2]);
    assert_eq!(rig.last_order().spec.as_ref().unwrap().ports, first.spec.as_ref().unwrap().ports);
    assert_eq!(rig.status(id), Some(PendingUpdate));
    assert_eq!(answer(&mut rig), ["b: stage", "b: serve"]);
    assert_eq!((hosts(&rig, id), rig.status(id)), ("b".into(), Some(Active)));

    rig.join(0, vec![inventory_entry(&first)]);
    assert_eq!(answer(&mut rig), ["a: remove"]);
}

#[test]
fn an_agent_is_heard_until_it_has_missed_a_heartbeat() {
    let mut rig = cluster(1);
    let id = agent(&rig, "a");
    for is_heard in [true, false] {
        rig.wait(1, false);
        assert_eq!(rig.plugin.is_heard(id), is_heard);
    }
}

#[test]
fn a_drained_host_lets_go_only_once_the_next_is_ready() {
    let mut rig = cluster(2);
    let id = deploy(&mut rig, json!({}));
    disable(&mut rig, "a");
    assert_eq!(answer(&mut rig), ["a: serve", "b: stage", "a: remove", "b: serve"]);
    assert_eq!(hosts(&rig, id), "b");
}

#[test]
fn a_listener_that_haproxy_refuses_after_a_move_from_a_dead_host_is_not_called_serving() {
    let mut rig = cluster(2);
    let id = deploy(&mut rig, json!({}));
    let listener = rig.records().ids::<Listener>(Key::under(id))[0];
    let part = Part::Listener(listener);
    rig.wait_hearing(5, &[1]);
    while let Some(order) = rig.orders.pop() {
        let outcome = Outcome::Applied(vec![(part, "No.".into())]);
        let report = Report { id, stamp: order.stamp, outcome, left_out: [part].into() };
        rig.step(Input::Message(LinkId(1), ToController::Report(report)));
    }
    let (load_balancer, snapshot) = (rig.records().get(id).unwrap(), rig.plugin.snapshot());
    assert_eq!((hosts(&rig, id), load_balancer.operating_status(snapshot)), ("b".into(), OperatingStatus::Error));
    let serving = load_balancer.serving(snapshot, at(0).wall);
    assert_eq!(serving.status, ServingStatus::NotServing);
}

#[test]
fn a_live_host_does_not_hand_over_to_one_whose_haproxy_refuses_a_part() {
    let mut rig = cluster(2);
    let id = deploy(&mut rig, json!({}));
    disable(&mut rig, "a");
    let order = rig.last_order();
    let refused = order.spec.iter().flat_map(|spec| spec.proxy.parts()).map(|part| (part, "No.".into())).collect();
    let report = Report::new(id, order.stamp, Outcome::Applied(refused));
    rig.step(Input::Message(LinkId(1), ToController::Report(report)));
    assert_eq!(hosts(&rig, id), "ab");
}

#[test]
fn what_has_nowhere_to_go_keeps_serving_and_keeps_its_agent_from_being_deleted() {
    let mut rig = cluster(1);
    let id = deploy(&mut rig, json!({}));
    disable(&mut rig, "a");
    assert_eq!((rig.orders.len(), rig.status(id)), (0, Some(Active)));
    assert_eq!(rig.reason(id), "Its host, a, is disabled. It is not being moved. No agent can host it: a is disabled.");
    assert!(matches!(rig.run::<Agent>(Action::DeleteAgent(agent(&rig, "a"))), Err(Refusal::NowhereToGo { .. })));
}

#[test]
fn a_successor_that_never_gets_ready_is_given_up_for_another_and_the_wait_has_a_deadline() {
    let mut rig = cluster(7);
    let id = deploy(&mut rig, json!({}));
    disable(&mut rig, "a");
    assert_eq!(hosts(&rig, id), "ab");
    let all = Vec::from_iter(0..7);
    rig.wait_hearing(16, &all);
    assert_eq!(hosts(&rig, id), "ac");
    for expected in [PendingUpdate, Error, Error] {
        let order = rig.orders[rig.recipients.iter().rposition(|link| *link == LINK).unwrap()].clone();
        rig.report(&order, Outcome::Applied(Vec::new()));
        assert_eq!(rig.status(id), Some(expected));
        rig.wait_hearing(15, &all);
    }
    answer(&mut rig);
    assert_eq!((hosts(&rig, id).len(), rig.status(id)), (1, Some(Active)));
}

#[test]
fn nothing_moves_while_most_hosts_are_silent_nor_just_after() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({}));
    rig.wait_hearing(45, &[2]);
    assert_eq!(hosts(&rig, id), "a");
    assert!(rig.reason(id).ends_with("so the fault may be the controller's."), "{}", rig.reason(id));
    rig.join(1, Vec::new());
    rig.wait_hearing(9, &[1, 2]);
    assert_eq!(hosts(&rig, id), "a");
    rig.wait_hearing(2, &[1, 2]);
    assert_eq!(hosts(&rig, id), "ab");
}

#[test]
fn nothing_moves_for_ten_seconds_after_a_start_or_a_stall() {
    for restarts in [true, false] {
        let mut rig = cluster(3);
        let id = deploy(&mut rig, json!({}));
        if restarts {
            rig.restart_from(rig.commits.len());
        } else {
            rig.seconds += 60;
        }
        (1..3).for_each(|link| rig.join(link, Vec::new()));
        rig.wait_hearing(9, &[1, 2]);
        assert_eq!(hosts(&rig, id), "a");
        rig.wait_hearing(2, &[1, 2]);
        assert_eq!(hosts(&rig, id), "ab");
    }
}

#[test]
fn a_full_cluster_searches_for_a_limited_number_each_pulse_and_for_each_in_turn() {
    let mut rig = Rig::new();
    let ids: Vec<_> = (0..120).map(|_| rig.load_balancer(json!({}))).collect();
    let searched = |rig: &Rig| ids.iter().filter(|id| rig.reason(**id).contains("a is full")).count();
    rejoin(&mut rig, "a", |profile| profile.capacity = Some(0));
    assert_eq!(searched(&rig), 50);
    for expected in [100, 120] {
        rig.wait(1, true);
        assert_eq!(searched(&rig), expected);
    }
}

#[test]
fn moves_are_rate_limited() {
    let mut rig = cluster(1);
    let ids: Vec<_> = (0..60).map(|_| deploy(&mut rig, json!({}))).collect();
    rig.join(1, Vec::new());
    disable(&mut rig, "a");
    let moving = |rig: &Rig| ids.iter().filter(|id| hosts(rig, **id) == "ab").count();
    assert_eq!(moving(&rig), 50);
    rig.wait_hearing(1, &[0, 1]);
    assert_eq!(moving(&rig), 60);
}

#[test]
fn a_pair_goes_on_without_a_lost_copy_and_replaces_it_when_it_can() {
    let mut rig = cluster(2);
    let pair = as_pair(&mut rig);
    let id = deploy(&mut rig, pair);
    let state = |rig: &Rig| {
        let operating = rig.records().get(id).unwrap().operating_status(rig.plugin.snapshot());
        (hosts(rig, id), rig.status(id).unwrap(), operating)
    };
    assert_eq!(state(&rig), ("ab".into(), Active, OperatingStatus::Online));

    rig.wait_hearing(6, &[1]);
    rig.listener(id, "TCP", 81);
    answer(&mut rig);
    assert_eq!(state(&rig), ("ab".into(), Active, OperatingStatus::Degraded));

    rig.join(2, Vec::new());
    rig.wait_hearing(1, &[1, 2]);
    answer(&mut rig);
    assert_eq!(state(&rig), ("cb".into(), Active, OperatingStatus::Online));
}

#[test]
fn a_deleted_agent_that_returns_drops_what_it_held_and_registers_anew() {
    let mut rig = cluster(2);
    let id = rig.load_balancer(json!({}));
    let held = inventory_entry(&rig.last_order());
    let old = agent(&rig, "a");
    answer(&mut rig);
    rig.run::<Agent>(Action::DeleteAgent(old)).unwrap();
    assert_eq!((answer(&mut rig), hosts(&rig, id)), (vec!["b: serve".into()], "b".into()));
    rig.join(0, vec![held]);
    assert_eq!(answer(&mut rig), ["a: remove"]);
    assert_ne!(agent(&rig, "a"), old);
}

#[test]
fn only_the_holder_of_a_hosts_key_may_speak_for_it() {
    let mut rig = cluster(1);
    let key = |text: &str| PublicKey(text.into());
    let mut join = |host: &str, text| rig.run::<HostKey>(Action::Join(host.parse().unwrap(), key(text))).map(drop);
    assert_eq!((join("b", "unused"), join("b", "b's"), join("c", "c's")), (Ok(()), Ok(()), Ok(())));
    assert!(matches!(join("a", "new"), Err(Refusal::HostNameTaken(_))));
    for (host, shown, agents) in [("b", "c's", 1), ("b", "unused", 1), ("a", "c's", 1), ("b", "b's", 2)] {
        let hello = Hello { profile: profile(AgentKind::LoadBalancer, host), seen: Epoch::default() };
        let effects = rig.step(Input::Hello(LinkId(9), Some(key(shown)), hello));
        assert_eq!(format!("{effects:?}").contains("Welcome"), agents == 2, "{effects:?}");
        assert_eq!(rig.records().all::<Agent>().count(), agents);
    }
    let second_b = rig.run::<HostKey>(Action::Join("b".parse().unwrap(), key("new")));
    assert!(matches!(second_b, Err(Refusal::HostNameTaken(_))));
}

fn rejoin(rig: &mut Rig, host: &str, change: fn(&mut AgentProfile)) {
    let mut profile = profile(AgentKind::LoadBalancer, host);
    let link = LinkId((host.as_bytes()[0] - b'a').into());
    change(&mut profile);
    rig.step(Input::Hello(link, None, Hello { profile, seen: Epoch::default() }));
    rig.step(Input::Message(link, ToController::Inventory(Vec::new())));
    answer(rig);
}

#[test]
fn a_host_that_has_lost_its_tunnel_disqualifies_only_itself() {
    let mut rig = cluster(3);
    let [_, on_b] = [(); 2].map(|()| deploy(&mut rig, json!({})));
    rejoin(&mut rig, "b", |profile| profile.tunnel = None);
    let new = deploy(&mut rig, json!({}));
    disable(&mut rig, "b");
    answer(&mut rig);
    assert_eq!([new, on_b].map(|id| hosts(&rig, id)), ["c", "a"]);
}

#[test]
fn a_narrow_tunnel_is_taken_rather_than_an_outage() {
    let mut rig = cluster(2);
    rejoin(&mut rig, "b", |profile| profile.tunnel.iter_mut().for_each(|tunnel| tunnel.mtu = 1400));
    let ids = [(); 2].map(|()| deploy(&mut rig, json!({})));
    assert_eq!(ids.map(|id| hosts(&rig, id)), ["a", "a"]);
    rig.wait_hearing(5, &[1]);
    assert_eq!(ids.map(|id| hosts(&rig, id)), ["ab", "ab"]);
}

#[test]
fn an_agent_is_not_deleted_unless_there_is_room_for_all_that_it_has() {
    let mut rig = cluster(1);
    (0..2).for_each(|_| _ = deploy(&mut rig, json!({})));
    rejoin(&mut rig, "b", |profile| profile.capacity = Some(1));
    assert!(matches!(rig.run::<Agent>(Action::DeleteAgent(agent(&rig, "a"))), Err(Refusal::NowhereToGo { .. })));
}

#[test]
fn a_host_that_was_gone_long_before_a_start_does_not_count_as_falling_with_others() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({}));
    rig.wait_hearing(200, &[0, 1]);
    rig.restart_from(rig.commits.len());
    rig.join(1, Vec::new());
    rig.wait_hearing(11, &[1]);
    assert_eq!(hosts(&rig, id), "ab");
}

#[test]
fn a_load_balancer_moves_to_the_host_that_reaches_a_network_which_it_comes_to_need() {
    let mut rig = cluster(1);
    let id = deploy(&mut rig, json!({}));
    let subnet = add_lan(&mut rig, "192.0.2.0/24");
    let member = request(json!({ "address": "192.0.2.9", "protocol_port": 80, "subnet_id": subnet }));
    rig.run::<Member>(Action::CreateMember(rig.records().ids(Key::under(id))[0], member)).unwrap();
    rig.wait(2, true);
    assert!(rig.reason(id).contains("lacks a network"), "{}", rig.reason(id));
    rejoin(&mut rig, "b", |profile| profile.bridge_mappings = [("lan".parse().unwrap(), "br-lan".into())].into());
    rig.wait_hearing(1, &[0, 1]);
    answer(&mut rig);
    assert_eq!(hosts(&rig, id), "b");
}

#[test]
fn those_that_come_to_need_another_host_all_move_although_they_are_too_many_for_one_pulse() {
    let mut rig = cluster(1);
    let ids: Vec<_> = (0..60).map(|_| deploy(&mut rig, json!({}))).collect();
    let subnet = add_lan(&mut rig, "198.51.100.0/24");
    for id in &ids {
        let member = request(json!({ "address": "198.51.100.9", "protocol_port": 80, "subnet_id": subnet }));
        rig.run::<Member>(Action::CreateMember(rig.records().ids(Key::under(*id))[0], member)).unwrap();
    }
    answer(&mut rig);
    rig.wait(3, true);
    rejoin(&mut rig, "b", |profile| profile.bridge_mappings = [("lan".parse().unwrap(), "br-lan".into())].into());
    rig.wait_hearing(3, &[0, 1]);
    answer(&mut rig);
    assert_eq!(ids.iter().filter(|id| hosts(&rig, **id) == "b").count(), 60, "{}", rig.reason(ids[0]));
}

#[test]
fn hosts_that_are_between_two_heartbeats_do_not_count_as_silent() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({}));
    for _ in 0..6 {
        rig.wait(1, false);
        for link in [1, 2] {
            rig.step(Input::Message(LinkId(link), ToController::Heartbeat));
        }
    }
    assert_eq!(hosts(&rig, id), "ab");
}

#[test]
fn empty_hosts_that_fall_silent_together_hold_no_later_move_back() {
    let mut rig = cluster(5);
    let id = deploy(&mut rig, json!({}));
    rig.wait_hearing(7, &[0, 1]);
    rig.wait_hearing(6, &[1]);
    assert_eq!(hosts(&rig, id), "ab");
}

#[test]
fn hosts_that_fell_silent_together_before_a_start_are_still_held_after_it() {
    let mut rig = cluster(3);
    let id = deploy(&mut rig, json!({}));
    rig.wait_hearing(7, &[2]);
    rig.restart_from(rig.commits.len());
    rig.join(2, Vec::new());
    rig.wait_hearing(20, &[2]);
    assert_eq!(hosts(&rig, id), "a");
}

#[test]
fn a_pair_that_was_stored_without_its_topology_loads_as_a_pair() {
    let mut rig = cluster(2);
    let as_pair = as_pair(&mut rig);
    for (id, topology) in
        [(deploy(&mut rig, as_pair), Topology::ActiveStandby), (deploy(&mut rig, json!({})), Topology::Single)]
    {
        let mut stored = json!(rig.records().get(id).unwrap());
        stored.as_object_mut().unwrap().remove("topology");
        let row = Row { kind: "load_balancer".into(), json: stored.to_string() };
        assert_eq!(Records::load([row]).unwrap().get(id).unwrap().topology, topology);
    }
}
