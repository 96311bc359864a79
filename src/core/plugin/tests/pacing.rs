//! What keeps routine work from crowding out writes in a large cloud.

use std::time::Duration;

use serde_json::json;

use crate::machine::Machine;
use crate::model::*;
use crate::plugin::{Effect, Input, LinkId};
use crate::protocol::*;
use crate::testing::*;
use crate::time::Now;

fn sent(effects: Vec<Effect>) -> Vec<ToAgent> {
    effects.into_iter().filter_map(|it| if let Effect::Send(_, message) = it { Some(message) } else { None }).collect()
}

/// The orders that the one host has applied.
fn fill(rig: &mut Rig, count: usize) -> Vec<std::sync::Arc<Order>> {
    let create = |_| {
        rig.load_balancer(json!({ "listeners": [{ "protocol": "TCP", "protocol_port": 80 }] }));
        rig.apply_all();
        rig.last_order()
    };
    (0..count).map(create).collect()
}

#[test]
fn an_inventory_is_asked_for_unless_its_digest_is_right_and_nothing_is_under_way() {
    let mut rig = Rig::with_agent();
    let orders = fill(&mut rig, 2);
    let is_asked = |rig: &mut Rig, held: &[Stamp]| {
        let effects = rig.say(ToController::InventoryDigest(Digest::of_inventory(held.iter().copied())));
        sent(effects).iter().any(|message| matches!(message, ToAgent::SendInventory))
    };
    let [first, second] = [0, 1].map(|index| orders[index].stamp);
    assert!(!is_asked(&mut rig, &[second, first]));
    assert!(is_asked(&mut rig, &[first]) && is_asked(&mut rig, &[first, second, first]));
    rig.listener(orders[1].id, "TCP", 81);
    let pending = rig.last_order().stamp;
    assert!(is_asked(&mut rig, &[first, second]) && is_asked(&mut rig, &[first, pending]));
    rig.apply_all();
    assert!(!is_asked(&mut rig, &[first, pending]));
}

#[test]
fn counters_are_saved_a_few_at_a_time_and_credit_stops_while_too_many_wait() {
    let mut rig = Rig::with_agent();
    let orders = fill(&mut rig, 1_100);
    let credits = |effects| sent(effects).iter().filter(|message| matches!(message, ToAgent::Credit(32))).count();
    let mut given = Vec::new();
    for order in &orders {
        let mut observation = Observation::default();
        let listener = *order.spec.as_ref().unwrap().proxy.listeners.keys().next().unwrap();
        let counters = Counters { total_connections: 7, ..Counters::default() };
        observation.measurement.listeners.add(ProcessKey(1), listener, counters, 0);
        given.push(credits(rig.say(ToController::Observed(order.id, observation))));
    }
    assert_eq!([&given[..1_023], &given[1_023..]].map(|part| part.iter().sum::<usize>()), [63, 0]);

    let mut later_credits = 0;
    for commit in 1..=69 {
        let now = Now { uptime: at(0).uptime + Duration::from_millis(16) * commit, ..at(0) };
        later_credits += credits(rig.plugin.handle(now, Input::Tick));
        assert_eq!(rig.records().count_all::<Traffic>(), (16 * commit as usize).min(orders.len()));
    }
    assert_eq!(later_credits, 1);
    let shown = |order: &std::sync::Arc<Order>| rig.plugin.snapshot().load_balancer_statistics(order.id);
    assert!(orders.iter().all(|order| shown(order).counters.total_connections == 7));
}

#[test]
fn a_large_wiring_is_repeated_only_after_a_pause_but_a_new_link_gets_it_at_once() {
    let mut rig = Rig::with_agent();
    fill(&mut rig, 600);
    let is_wired = |effects| sent(effects).iter().any(|message| matches!(message, ToAgent::Wiring(_)));
    let resync = |rig: &mut Rig, link| is_wired(rig.step(Input::Message(link, ToController::PortsUp([].into()))));
    let connect = |rig: &mut Rig, link| {
        rig.step(Input::Hello(link, None, Hello { profile: profile(AgentKind::L2, "a"), seen: Epoch::default() }))
    };
    connect(&mut rig, LinkId(8));
    assert_eq!([(); 3].map(|()| resync(&mut rig, LinkId(8))), [true, true, false]);
    let after = |milliseconds| Now { uptime: at(0).uptime + Duration::from_millis(milliseconds), ..at(0) };
    assert_eq!([499, 500].map(|time| is_wired(rig.plugin.handle(after(time), Input::Tick))), [false, true]);
    connect(&mut rig, LinkId(9));
    assert!(resync(&mut rig, LinkId(9)));
}
