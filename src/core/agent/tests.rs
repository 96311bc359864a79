use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::dataplane::{self, Link};
use crate::model::{AgentKind, Connections, Epoch, Generation, Id, Physical, ProxySize, Threads};
use crate::protocol::{Neighbour, ProbeTarget, Reach, Watch};
use crate::testing::{at, order_for, tree};

pub(super) fn order() -> Arc<Order> {
    order_for(tree(json!({}), json!({})))
}

/// The device that a spec leads to.
pub(super) fn deployed(spec: &Spec) -> Device {
    let link = |port: &PortSpec| {
        (
            port.link(),
            Link {
                mac: port.mac,
                mtu: u16::from(port.mtu).into(),
                up: true,
                carrier: true,
                addresses: port.address_set(),
            },
        )
    };
    let last_good = Some(Arc::new(dataplane::haproxy::render(&spec.proxy).unwrap().loaded));
    let proxy = HaproxyState { running: true, interrupted: false, last_good };
    Device {
        namespace: true,
        links: spec.ports.iter().map(link).collect(),
        routes: spec.routes.clone(),
        proxy,
        ..Device::default()
    }
}

fn connected(saved: Vec<Option<Order>>, welcome: Epoch) -> (LoadBalancerAgent, Vec<AgentEffect<Task>>) {
    let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) };
    let profile = AgentProfile::new(AgentKind::LoadBalancer, "a".parse().unwrap());
    let saved = saved.into_iter().map(|saved| (order().id, saved)).collect();
    let mut agent = LoadBalancerAgent::start(profile, timing, Default::default(), saved, at(0));
    agent.handle(at(0), AgentInput::Connected(crate::model::ProtocolVersion::NEWEST));
    let effects = agent.handle(at(0), AgentInput::Message(ToAgent::Welcome(welcome, timing.heartbeat)));
    (agent, effects)
}

#[test]
fn a_stale_version_is_reported_not_applied() {
    let held = order();
    let (mut agent, _) = connected(vec![Some(Order::clone(&held))], held.stamp.version.epoch);
    let stale = Order::new(held.id, Version { generation: Generation::NONE, ..held.stamp.version }, None);
    let effects = agent.handle(at(0), AgentInput::Message(ToAgent::Order(Arc::new(stale))));
    assert!(
        matches!(&effects[..], [AgentEffect::Send(ToController::Report(report))] if report.stamp == held.stamp),
        "{effects:?}"
    );
}

#[test]
fn a_deposed_controller_is_ignored() {
    let (_, effects) = connected(vec![Some(Order::clone(&order()))], Epoch::default());
    assert!(effects.is_empty(), "{effects:?}");
}

#[test]
fn what_runs_for_an_unreadable_order_is_left_alone_until_another_comes() {
    let (mut agent, effects) = connected(vec![None], Epoch::default());
    assert!(
        matches!(&effects[..], [AgentEffect::Send(ToController::Inventory(held))] if held.len() == 1),
        "{effects:?}"
    );
    let effects = agent.handle(at(0), AgentInput::Message(ToAgent::Order(order())));
    assert!(matches!(&effects[..], [AgentEffect::Run(Task::Work(_, Work::Step(Step::Save(_))))]), "{effects:?}");
}

#[test]
fn what_is_adopted_is_read_at_once_and_so_is_a_change_of_health() {
    let held = order();
    let (mut agent, _) = connected(vec![Some(Order::clone(&held))], held.stamp.version.epoch);
    let mut measures = |seconds, event| {
        let effects = agent.handle(at(seconds), AgentInput::Host(event));
        effects.iter().any(|effect| matches!(effect, AgentEffect::Run(Task::Work(_, Work::Measure))))
    };
    assert!(measures(0, Event::Finished(held.id, Ok(Finding::Device(deployed(held.spec.as_ref().unwrap()))))));
    assert!(!measures(0, Event::Finished(held.id, Ok(Finding::Measurement(Measurement::default())))));
    assert!(!measures(0, Event::HealthChanged(held.id)), "a member that flaps must leave a pause");
    assert!(measures(1, Event::HealthChanged(held.id)));
}

#[test]
fn a_move_is_announced_before_its_order_is_saved_also_by_an_agent_that_has_restarted() {
    let arrived = order();
    let first_work = |staged| {
        let spec = arrived.spec.clone().map(|spec| Spec { staged, ..spec });
        let saved = Order::new(arrived.id, Version { generation: Generation::NONE, ..arrived.stamp.version }, spec);
        let mut instance = Instance::adopt(Some(saved), Default::default());
        instance.replace_order(arrived.clone());
        instance.request(Job::Converge);
        instance.begin().unwrap()
    };
    assert!(matches!(first_work(true), Work::Step(Step::AnnounceArrival(_))));
    assert!(matches!(first_work(false), Work::Step(Step::Save(_))));
}

/// An agent that has found one load balancer as it should be, at time 0.
fn agent_that_adopted(held: &Order, has_physical_network: bool) -> LoadBalancerAgent {
    let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(300) };
    let mut profile = AgentProfile::new(AgentKind::LoadBalancer, "a".parse().unwrap());
    profile.bridge_mappings.extend(has_physical_network.then(|| ("lan".parse().unwrap(), "br-lan".into())));
    let mut agent =
        LoadBalancerAgent::start(profile, timing, Default::default(), vec![(held.id, Some(held.clone()))], at(0));
    agent.handle(at(0), AgentInput::Connected(crate::model::ProtocolVersion::NEWEST));
    agent.handle(
        at(0),
        AgentInput::Host(Event::Finished(held.id, Ok(Finding::Device(deployed(held.spec.as_ref().unwrap()))))),
    );
    agent.handle(at(0), AgentInput::Host(Event::Finished(held.id, Ok(Finding::Measurement(Measurement::default())))));
    agent
}

/// Lets the agent hear a heartbeat and finish what is due, on a host that is as it should be.
fn work_at(agent: &mut LoadBalancerAgent, seconds: u64, held: &Order, readings_fail: bool) -> Vec<Work> {
    let mut done = Vec::new();
    let mut effects = agent.handle(at(seconds), AgentInput::Tick);
    effects.extend(agent.handle(at(seconds), AgentInput::Message(ToAgent::Heartbeat)));
    while let Some(effect) = effects.pop() {
        let AgentEffect::Run(Task::Work(id, work)) = effect else { continue };
        let result = match work {
            Work::Measure if readings_fail => Err(Failure::Other("the namespace has lost its name".into())),
            Work::Measure => Ok(Finding::Measurement(Measurement::default())),
            Work::Inspect => Ok(Finding::Device(deployed(held.spec.as_ref().unwrap()))),
            Work::Step(_) => Ok(Finding::Stepped),
        };
        done.push(work);
        effects.extend(agent.handle(at(seconds), AgentInput::Host(Event::Finished(id, result))));
    }
    done
}

fn announces_at(agent: &mut LoadBalancerAgent, seconds: u64, held: &Order) -> bool {
    let work = work_at(agent, seconds, held, false);
    work.iter().any(|work| matches!(work, Work::Step(Step::Announce(_))))
}

fn welcome(held: &Order) -> AgentInput<Event> {
    AgentInput::Message(ToAgent::Welcome(held.stamp.version.epoch, Duration::from_secs(1)))
}

#[test]
fn a_restarted_agent_on_a_physical_network_announces_its_ports_once_a_controller_has_left_them_there() {
    let held = order();
    let announces = |has_physical_network: bool, inputs: Vec<AgentInput<Event>>| {
        let mut agent = agent_that_adopted(&held, has_physical_network);
        for input in inputs {
            agent.handle(at(0), input);
        }
        announces_at(&mut agent, 2, &held)
    };
    assert!(announces(true, vec![welcome(&held)]));
    assert!(!announces(true, Vec::new()));
    assert!(!announces(true, vec![welcome(&held), AgentInput::Disconnected]));
    assert!(!announces(false, vec![welcome(&held)]));
}

#[test]
fn ports_are_announced_again_on_each_new_link_since_an_old_copy_may_have_come_and_gone() {
    let held = order();
    let mut agent = agent_that_adopted(&held, true);
    agent.handle(at(0), welcome(&held));
    assert!(announces_at(&mut agent, 2, &held));

    agent.handle(at(2), AgentInput::Disconnected);
    agent.handle(at(2), AgentInput::Connected(crate::model::ProtocolVersion::NEWEST));
    agent.handle(at(2), welcome(&held));
    assert!(announces_at(&mut agent, 4, &held));
}

#[test]
fn ports_are_announced_again_once_a_pulled_cable_is_back() {
    let held = order();
    let mut agent = agent_that_adopted(&held, true);
    agent.handle(at(0), welcome(&held));
    assert!(announces_at(&mut agent, 2, &held));

    let uplink_faults = [(HostNetwork::Physical("lan".parse().unwrap()), "no carrier".into())].into();
    agent.on_round(at(2).uptime, RoundResult { uplink_faults, ..RoundResult::default() });
    assert!(!announces_at(&mut agent, 5, &held));
    agent.on_round(at(5).uptime, RoundResult::default());
    // The link may be dead without the agent knowing, so it waits to hear the controller.
    let unheard = agent.handle(at(7), AgentInput::Tick);
    assert!(!unheard.iter().any(|effect| matches!(effect, AgentEffect::Run(Task::Work(_, Work::Step(_))))));
    agent.handle(at(7), AgentInput::Host(Event::Finished(held.id, Ok(Finding::Measurement(Measurement::default())))));
    assert!(announces_at(&mut agent, 7, &held));
    agent.on_round(at(7).uptime, RoundResult::default());
    assert!(!announces_at(&mut agent, 10, &held));
}

#[test]
fn ports_are_announced_again_once_a_network_that_had_never_answered_does() {
    let held = order();
    let physical = Some(Physical { name: "lan".parse().unwrap(), vlan: None });
    let router = Neighbour { network: Id::new(uuid::Uuid::max()), physical, address: [192, 0, 2, 1].into(), mac: None };
    let router = ProbeTarget::Gateway(router);
    let announces_after = |answers: &[Reach]| {
        let mut agent = agent_that_adopted(&held, true);
        agent.handle(at(0), welcome(&held));
        assert!(announces_at(&mut agent, 2, &held));
        for answer in answers {
            // The controller may name other targets just as the cable comes back.
            if *answer == Reach::Answered {
                agent.witness.on_watch(Watch::default());
            }
            agent.witness.on_watch(Watch { targets: [router.clone()].into(), ..Watch::default() });
            let answers = vec![(router.clone(), Some(*answer))];
            agent.on_round(at(2).uptime, RoundResult { answers, ..RoundResult::default() });
        }
        announces_at(&mut agent, 5, &held)
    };
    assert!(announces_after(&[Reach::Unanswered, Reach::Unanswered, Reach::Answered]));
    assert!(!announces_after(&[Reach::Unanswered; 3]));
    assert!(!announces_after(&[Reach::Answered; 3]));
}

#[test]
fn a_port_that_comes_up_between_two_attempts_is_still_announced() {
    let held = order();
    let mut agent = agent_that_adopted(&held, true);
    agent.handle(at(0), welcome(&held));
    assert!(announces_at(&mut agent, 2, &held));

    let mut unwired = deployed(held.spec.as_ref().unwrap());
    for link in unwired.links.values_mut() {
        link.carrier = false;
    }
    agent.handle(at(2), AgentInput::Host(Event::Stopped(held.id)));
    agent.handle(at(2), AgentInput::Host(Event::Finished(held.id, Ok(Finding::Device(unwired)))));
    agent.handle(at(3), AgentInput::Host(Event::Finished(held.id, Err(Failure::Other("no carrier".into())))));
    // A reading follows the failed attempt.
    agent.handle(at(3), AgentInput::Host(Event::Finished(held.id, Ok(Finding::Measurement(Measurement::default())))));
    assert!(!announces_at(&mut agent, 4, &held));
    assert!(announces_at(&mut agent, 6, &held));
}

#[test]
fn the_second_failed_reading_in_a_row_has_the_host_inspected() {
    let held = order();
    let mut agent = agent_that_adopted(&held, false);
    let inspected = [10, 20, 30]
        .map(|seconds| work_at(&mut agent, seconds, &held, true).iter().any(|work| matches!(work, Work::Inspect)));
    assert_eq!(inspected, [false, true, false]);
}

#[test]
fn a_proxy_that_does_not_answer_gives_up_its_turn_and_other_slow_work_does_not() {
    let held = order();
    let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) };
    let ids =
        Vec::from_iter((0..2 * MOST_BUSY as u128).map(|number| LoadBalancerId::new(uuid::Uuid::from_u128(number))));
    let saved = ids.iter().map(|id| (*id, Some(Order::new(*id, held.stamp.version, held.spec.clone())))).collect();
    let profile = AgentProfile::new(AgentKind::LoadBalancer, "a".parse().unwrap());
    let mut agent = LoadBalancerAgent::start(profile, timing, Default::default(), saved, at(0));
    let mut started = |seconds, input| {
        agent.handle(at(seconds), input).iter().filter(|effect| matches!(effect, AgentEffect::Run(_))).count()
    };
    assert_eq!([0, 1].map(|seconds| started(seconds, AgentInput::Tick)), [MOST_BUSY, 0]);
    // Each that has been inspected is read next, and no reading ever ends.
    for id in &ids {
        let device = Finding::Device(deployed(held.spec.as_ref().unwrap()));
        assert_eq!(started(1, AgentInput::Host(Event::Finished(*id, Ok(device)))), 1);
    }
    assert_eq!(started(2, AgentInput::Tick), MOST_BUSY);
}

#[test]
fn an_order_that_cannot_be_saved_fails_and_the_last_saved_one_is_kept_running() {
    let held = order();
    let (mut agent, _) = connected(vec![Some(Order::clone(&held))], held.stamp.version.epoch);
    let mut device = deployed(held.spec.as_ref().unwrap());
    let done = |result| AgentInput::Host(Event::Finished(held.id, result));
    agent.handle(at(0), done(Ok(Finding::Device(device.clone()))));
    agent.handle(at(0), done(Ok(Finding::Measurement(Measurement::default()))));
    let mut spec = held.spec.clone().unwrap();
    for pool in spec.proxy.pools.values_mut() {
        pool.members.clear();
    }
    let version = Version { generation: held.stamp.version.generation.next(), ..held.stamp.version };
    agent.handle(at(0), AgentInput::Message(ToAgent::Order(Arc::new(Order::new(held.id, version, Some(spec))))));

    agent.handle(at(0), done(Err(Failure::Rejected("no room".into()))));
    device.proxy.running = false;
    agent.handle(at(0), done(Ok(Finding::Device(device))));
    let effects = agent.handle(at(0), done(Ok(Finding::Stepped)));
    assert!(
        matches!(&effects[..], [AgentEffect::Run(Task::Work(_, Work::Step(Step::StartOrReloadProxy(config, _))))]
            if config.loaded.spec == held.spec.as_ref().unwrap().proxy),
        "{effects:?}"
    );
    let effects = agent.handle(at(0), done(Ok(Finding::Stepped)));
    assert!(
        matches!(effects.last(), Some(AgentEffect::Send(ToController::Report(Report { outcome: Outcome::Failed(why), .. })))
            if why.contains("no room")),
        "{effects:?}"
    );
}

#[test]
fn no_flipped_bit_in_an_orders_file_gives_another_order() {
    let bytes = order_file::encode(&order(), 1).into_bytes();
    let read = |bytes: &[u8]| order_file::decode(bytes, 1).ok().map(|order| crate::to_json(&order));
    let whole = Some(crate::to_json(&order()));
    assert_eq!(read(&bytes), whole);
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1;
        assert!([&None, &whole].contains(&&read(&flipped)) && read(&bytes[..at]).is_none(), "{at}");
    }
}

#[test]
fn without_credit_counters_wait_but_not_a_change_of_status_or_the_last_reading_of_a_process() {
    use crate::model::{Counters, ProcessKey};
    let held = order();
    let listener = *held.spec.as_ref().unwrap().proxy.listeners.keys().next().unwrap();
    let mut agent = agent_that_adopted(&held, false);
    agent.handle(at(0), AgentInput::Message(ToAgent::Welcome(held.stamp.version.epoch, Duration::from_secs(1))));
    let counted = |effects: Vec<AgentEffect<Task>>| -> Vec<u64> {
        let count = |effect| match effect {
            AgentEffect::Send(ToController::Observed(_, seen)) => Some(
                seen.measurement.listeners.readings.values().map(|it| it[&listener].total_connections).sum::<u64>(),
            ),
            _ => None,
        };
        effects.into_iter().filter_map(count).collect()
    };
    let read = |agent: &mut LoadBalancerAgent, process, total_connections, is_full: bool| {
        let now = at(total_connections * 10);
        let mut reading = Measurement::default();
        reading.listeners.add(ProcessKey(process), listener, Counters { total_connections, ..Counters::default() }, 0);
        reading.full_listeners.extend(is_full.then_some((listener, ReachedLimit::Listener(1))));
        agent.handle(now, AgentInput::Tick);
        counted(agent.handle(now, AgentInput::Host(Event::Finished(held.id, Ok(Finding::Measurement(reading))))))
    };
    agent.handle(at(0), AgentInput::Message(ToAgent::Credit(1)));
    assert_eq!([1, 2].map(|count| read(&mut agent, 1, count, false)), [vec![1], vec![]]);
    assert_eq!([3, 4].map(|count| read(&mut agent, 1, count, true)), [vec![3], vec![]]);
    assert_eq!([5, 6].map(|count| read(&mut agent, 2, count, true)), [vec![4], vec![]]);
    assert_eq!(counted(agent.handle(at(60), AgentInput::Message(ToAgent::Credit(1)))), [6]);
}

/// Does all the jobs that are due, on a host where `running` runs and every reload fails.
/// Returns the sizes that were tried, and how the order fared each time.
fn with_failing_reloads(
    mut instance: Instance,
    running: &Spec,
    reading: &Measurement,
    failure: &Failure,
) -> (Vec<ProxySize>, Vec<Outcome>) {
    let (mut tried, mut verdicts) = (Vec::new(), Vec::new());
    while let Some(mut work) = instance.begin() {
        let ended = loop {
            let result = match &work {
                Work::Inspect => Ok(Finding::Device(deployed(running))),
                Work::Measure => Ok(Finding::Measurement(reading.clone())),
                Work::Step(Step::StartOrReloadProxy(config, _)) => {
                    tried.push(config.loaded.spec.size);
                    Err(failure.clone())
                }
                Work::Step(step) => panic!("{step:?}"),
            };
            match instance.advance(result) {
                instance::JobProgress::Next(next) => work = next,
                instance::JobProgress::Ended(ended) => break ended,
            }
        };
        verdicts.extend(ended.verdict.map(|(_, outcome)| outcome));
    }
    (tried, verdicts)
}

fn on_a_large_host(held: &Order) -> Instance {
    let mut instance = Instance::adopt(Some(held.clone()), HostSize { cores: 8, descriptors: 500_000 });
    instance.request(Job::Converge);
    instance
}

#[test]
fn a_reload_to_a_larger_size_that_fails_leaves_the_proxy_as_it_runs_and_the_order_applied() {
    let held = order();
    let spec = held.spec.as_ref().unwrap();
    let mut crowded = Measurement::default();
    crowded.listeners.active.extend(spec.proxy.listeners.keys().map(|id| (*id, 3_000)));
    let larger = ProxySize { connections: Some(Connections::nearest_to(50_000)), ..ProxySize::default() };
    for failure in [Failure::Rejected("out of memory".into()), Failure::Other("it ended with signal 11".into())] {
        let mut instance = on_a_large_host(&held);
        instance.request(Job::Measure);
        let outcome = with_failing_reloads(instance, spec, &crowded, &failure);
        assert_eq!(outcome, (vec![larger], vec![Outcome::Applied(Vec::new()); 2]));
    }
}

#[test]
fn the_size_of_a_flavor_that_was_taken_away_is_not_taken_for_growth() {
    let held = order();
    let mut running = held.spec.clone().unwrap();
    running.proxy.size.threads = Threads::nearest_to(4);
    running.proxy.size.connections = Some(Connections::nearest_to(9_000));
    let failure = Failure::Other("it ended with signal 11".into());
    let (tried, verdicts) = with_failing_reloads(on_a_large_host(&held), &running, &Measurement::default(), &failure);
    assert_eq!(tried, [ProxySize::default()]);
    assert!(matches!(verdicts[..], [Outcome::Failed(_)]), "{verdicts:?}");
}

/// Starts an announced copy whose first listener haproxy refuses. Returns the routes that it announces.
fn routes_with_a_refused_listener(order: &Order) -> Vec<BgpRoutes> {
    let mut held = order.clone();
    let spec = held.spec.as_mut().unwrap();
    spec.bgp_routes = Some(BgpRoutes { next_hops: Default::default(), failed_parts: 0 });
    let listener = *spec.proxy.listeners.keys().next().unwrap();
    let complaint = format!("[ALERT] (1) : Binding for frontend {listener}: cannot bind socket");
    let device = Device { proxy: HaproxyState::default(), bgp_routes: None, ..deployed(spec) };

    let mut instance = on_a_large_host(&held);
    let mut work = instance.begin().unwrap();
    let mut announced = Vec::new();
    let ended = loop {
        let result = match &work {
            Work::Inspect => Ok(Finding::Device(device.clone())),
            Work::Step(Step::StartOrReloadProxy(config, _)) if config.text.contains(&listener.to_string()) => {
                Err(Failure::Rejected(complaint.clone()))
            }
            Work::Step(Step::AnnounceRoutes(routes)) => {
                announced.push(routes.clone());
                Ok(Finding::Stepped)
            }
            _ => Ok(Finding::Stepped),
        };
        match instance.advance(result) {
            instance::JobProgress::Next(next) => work = next,
            instance::JobProgress::Ended(ended) => break ended,
        }
    };
    assert!(matches!(ended.verdict, Some((_, Outcome::Applied(_)))), "{:?}", ended.verdict);
    assert_eq!(ended.left_out, [crate::model::Part::Listener(listener)].into());
    announced
}

#[test]
fn a_copy_whose_only_listener_is_refused_is_not_announced() {
    assert_eq!(routes_with_a_refused_listener(&order()), []);
}

#[test]
fn a_copy_that_lacks_one_of_its_listeners_is_announced_as_the_worse_way() {
    let mut order = Order::clone(&order());
    let listeners = &mut order.spec.as_mut().unwrap().proxy.listeners;
    let second = listeners.values().next().unwrap().clone();
    listeners.insert(Id::new(uuid::Uuid::max()), second);
    assert!(matches!(routes_with_a_refused_listener(&order)[..], [BgpRoutes { failed_parts: 1, .. }]));
}
