//! What an agent does by itself with what it hears from other hosts, and with an order that it cannot read.

use std::time::Duration;

use serde_json::{Value, json};

use super::priority::CurrentPriority;
use super::*;
use crate::dataplane;
use crate::model::{AgentKind, Id, ProtocolVersion};
use crate::protocol::Connectivity::*;
use crate::protocol::{Connectivity, Watch};
use crate::testing::{at, order_for, pair_order, profile, tree};

fn agent_with(order: &Order, has_controller: bool) -> LoadBalancerAgent {
    let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) };
    let saved = vec![(order.id, Some(order.clone()))];
    let mut agent =
        LoadBalancerAgent::start(profile(AgentKind::LoadBalancer, "a"), timing, Default::default(), saved, at(0));
    if has_controller {
        agent.handle(at(0), AgentInput::Connected(ProtocolVersion::NEWEST));
        agent.handle(at(0), AgentInput::Message(ToAgent::Welcome(order.stamp.version.epoch, timing.heartbeat)));
    }
    agent
}

#[test]
fn a_notice_removes_only_a_copy_that_serves_and_has_no_controller() {
    let is_removed = |staged, has_controller| {
        let order = order_for(tree(json!({}), json!({})));
        let spec = Spec { staged, ..order.spec.clone().unwrap() };
        let notice = RoundResult { replaced: [spec.proxy.placement].into(), ..RoundResult::default() };
        let mut agent = agent_with(&Order::new(order.id, order.stamp.version, Some(spec)), has_controller);
        agent.handle(at(0), AgentInput::Probed(notice));
        agent.instances[&order.id].spec().is_none()
    };
    assert_eq!([is_removed(false, false), is_removed(true, false), is_removed(false, true)], [true, false, false]);
}

#[test]
fn notices_outlast_the_controller_that_asked_for_them_but_not_a_new_link() {
    let order = order_for(tree(json!({}), json!({})));
    let spec = order.spec.as_ref().unwrap();
    let sends_notices = |next: AgentInput<Event>| {
        let mut agent = agent_with(&order, true);
        let replaced = [(spec.ports[0].network, [Id::new(uuid::Uuid::max())].into())].into();
        agent.handle(at(0), AgentInput::Message(ToAgent::Watch(Watch { replaced, ..Watch::default() })));
        agent.handle(at(0), next);
        (1..20).any(|second| {
            let mut effects = agent.handle(at(second), AgentInput::Probed(RoundResult::default()));
            effects.extend(agent.handle(at(second + 1), AgentInput::Tick));
            effects.iter().any(|effect| matches!(effect, AgentEffect::Probe(round) if !round.replaced.is_empty()))
        })
    };
    assert!(sends_notices(AgentInput::Disconnected));
    assert!(!sends_notices(AgentInput::Message(ToAgent::Welcome(order.stamp.version.epoch, Duration::from_secs(1)))));
}

#[test]
fn an_order_with_an_unknown_field_is_refused_by_name_and_changes_nothing() {
    let order = order_for(tree(json!({}), json!({})));
    let mut message = json!(ToAgent::Order(order.clone()));
    message["order"]["spec"]["proxy"]["from_the_future"] = true.into();
    let (message, _) = ToAgent::read(message.to_string().as_bytes()).unwrap();
    let mut agent = agent_with(&order, true);
    let effects = agent.handle(at(0), AgentInput::Message(message));
    let [AgentEffect::Send(ToController::Report(report))] = &effects[..] else { panic!("{effects:?}") };
    assert_eq!(report.stamp, order.stamp);
    assert!(matches!(&report.outcome, Outcome::Failed(why) if why.ends_with("unknown field `from_the_future`")));
    assert_eq!(agent.instances[&order.id].spec(), order.spec.as_ref());
}

#[test]
fn a_port_or_a_message_that_cannot_be_read_is_left_out_and_nothing_is_removed_for_it() {
    let read = |message: Value| ToAgent::read(message.to_string().as_bytes()).unwrap();
    let [known, unknown] = [1, 2].map(|number| uuid::Uuid::from_u128(number).to_string());
    let port = json!({ "network": known, "mtu": 1450, "mac": [2, 0, 0, 0, 0, 1], "addresses": [], "fenced": [] });
    let ports = json!({ &known: port, unknown: crate::testing::with(port, json!({ "new": 1 })) });
    let wiring = read(json!({ "wiring": { "gateways": {}, "ports": ports, "partial": false } }));
    assert!(matches!(&wiring, (ToAgent::Wiring(it), Some(_)) if it.partial && it.ports.len() == 1), "{wiring:?}");
    assert!(matches!(read(json!({ "ports": ports })), (ToAgent::Ports(ports), Some(_)) if ports.len() == 1));
    assert!(matches!(read(json!({ "new": [1] })), (ToAgent::Heartbeat, Some(_))));
}

/// The VRRP priority that a copy has after these readings: whether it held the VIPs, and how its host was connected.
fn priority_after(readings: &[(bool, Connectivity)], is_lower_address: bool) -> u8 {
    let mut priority = CurrentPriority::default();
    let running = Keepalived::Running(String::new());
    priority.adopt(None, &running);
    for (holds_vips, connectivity) in readings {
        priority.lower_to(*connectivity);
        priority.on_reading(*holds_vips, *connectivity);
    }
    let [low, high] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(Into::into);
    let pair = if is_lower_address { Pair { own: low, other: high } } else { Pair { own: high, other: low } };
    priority.adopt(None, &running).number(pair)
}

#[test]
fn when_a_cut_heals_the_copy_that_clients_could_reach_wins_whatever_its_address() {
    let active = (true, Connected);
    let standby = (false, Connected);
    let wins = |winner: &[_], loser: &[_]| priority_after(winner, false) > priority_after(loser, true);
    assert!(wins(&[active], &[standby]));
    assert!(wins(&[active], &[standby, active, active]), "no probe saw the cut");
    let long_active = [vec![standby], vec![active; 40]].concat();
    assert!(wins(&long_active, &[standby, active, active]), "no probe saw the cut, long after a failover");
    for cut in [Unsure, Isolated, NoCarrier] {
        // The last reading may come just after the cut has healed, before the two have heard each other.
        assert!(wins(&[active], &[standby, (true, cut), (true, cut), active]), "the standby was {cut:?}");
    }
    assert!(wins(&[active, (true, Unsure)], &[standby, (true, Unsure)]), "either may have been cut off");
    for cut in [Isolated, NoCarrier] {
        assert!(wins(&[standby], &[active, (true, cut)]), "the active one was {cut:?}");
        assert!(wins(&[standby, active], &[active, (true, cut), active]), "the active one was {cut:?} until just now");
    }
}

#[test]
fn a_restarted_agent_keeps_the_priority_that_keepalived_has() {
    let spec = pair_order(tree(json!({}), json!({}))).spec.clone().unwrap();
    for priority in dataplane::keepalived::Priority::all() {
        let running = Keepalived::Running(dataplane::keepalived::render(&spec, priority).unwrap().unwrap().text);
        assert_eq!(CurrentPriority::default().adopt(Some(&spec), &running), priority);
    }
}

#[test]
fn an_order_that_a_release_stored_keeps_its_digest_and_its_protocol() {
    let stored: [&[u8]; 2] = [
        include_bytes!("../../../tests/fixtures/1/agent/orders/33d99897-d437-477d-8463-c981b3690dc2.json"),
        include_bytes!("../../../tests/fixtures/1/agent/orders/992e5a60-43bc-47ce-9ea1-fa25ac61e410.json"),
    ];
    for order in stored.map(|bytes| order_file::decode(bytes, 1).unwrap()) {
        assert_eq!(order.spec.as_ref().map(Spec::protocol), Some(ProtocolVersion::V1));
        assert_eq!(Order::new(order.id, order.stamp.version, order.spec).stamp, order.stamp);
    }
}
