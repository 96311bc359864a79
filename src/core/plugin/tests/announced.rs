//! Networks that are announced by BGP, and the copies of their load balancers.

use serde_json::{Value, json};

use super::moves::{add_lan, agent, answer, disable, hosts};
use crate::model::*;
use crate::plugin::{Action, Effect, Input, LinkId, Tracked, spec};
use crate::protocol::*;
use crate::testing::*;

const ROUTER: &str = "192.168.5.1";

struct Site {
    rig: Rig,
    lan: NetworkId,
    public: NetworkId,
}

fn bgp(over: NetworkId, peer: &str) -> Value {
    json!({ "over": over, "asn": 65001, "peers": [{ "address": peer, "asn": 65000 }] })
}

/// The rig's own subnet is then the announced one.
fn site() -> Site {
    let mut rig = Rig::new();
    let lan = add_lan(&mut rig, "192.168.5.0/24");
    let lan = rig.records().get(lan).unwrap().network;
    let public = json!({ "name": "public", "shared": true, "bgp": bgp(lan, ROUTER) });
    let public = rig.run(Action::CreateNetwork(request(public))).unwrap();
    rig.subnet = add_subnet(&mut rig, public, "203.0.113.0/24").unwrap();
    Site { rig, lan, public }
}

fn add_subnet(rig: &mut Rig, network: NetworkId, cidr: &str) -> Result<SubnetId, Refusal> {
    rig.run(Action::CreateSubnet(request(json!({ "network_id": network, "cidr": cidr }))))
}

/// Returns what the host is told of its peers.
fn join(rig: &mut Rig, link: u8, zone: &str, has_bird: bool) -> Option<Peerings> {
    let mut profile = profile(AgentKind::LoadBalancer, &char::from(b'a' + link).to_string());
    profile.capabilities.extend(has_bird.then(|| Capability::Bird.to_string()));
    profile.bridge_mappings.insert("lan".parse().unwrap(), "br-lan".into());
    profile.availability_zone = Some(Name::builtin(zone));
    rig.step(Input::Hello(LinkId(link.into()), None, Hello { profile, seen: Epoch::default() }));
    let effects = rig.step(Input::Message(LinkId(link.into()), ToController::Inventory(Vec::new())));
    effects.into_iter().find_map(|it| if let Effect::Send(_, ToAgent::Peerings(all)) = it { Some(all) } else { None })
}

fn set_session(rig: &mut Rig, link: u8, is_established: bool) {
    let sessions = [(ROUTER.parse().unwrap(), BgpSession { is_established, state: "Connect".into() })];
    rig.step(Input::Message(LinkId(link.into()), ToController::BgpSessions(sessions.into())));
    rig.step(Input::Tick);
}

fn with_hosts(zones: &[&str]) -> Rig {
    let mut rig = site().rig;
    for (link, zone) in (0..).zip(zones) {
        join(&mut rig, link, zone, true);
        set_session(&mut rig, link, true);
    }
    rig
}

fn deploy(rig: &mut Rig, copies: u8) -> LoadBalancerId {
    let topology = if copies == 1 { json!({}) } else { json!({ "topology": "active_active", "copies": copies }) };
    super::moves::deploy(rig, topology)
}

/// As `answer`, where haproxy refuses a listener on the hosts of some links. Some of those have an earlier version.
fn answer_refusing(rig: &mut Rig, listener: ListenerId, lacking: &[u64], with_earlier: &[u64]) {
    let part = Part::Listener(listener);
    while !rig.orders.is_empty() {
        let (order, link) = (rig.orders.remove(0), rig.recipients.remove(0));
        let refuses = lacking.contains(&link.0) || with_earlier.contains(&link.0);
        let refused = Vec::from_iter(refuses.then(|| (part, "It is too long.".into())));
        let outcome = if order.spec.is_some() { Outcome::Applied(refused) } else { Outcome::Removed };
        let left_out = lacking.contains(&link.0).then_some(part).into_iter().collect();
        rig.step(Input::Message(
            link,
            ToController::Report(Report { id: order.id, stamp: order.stamp, outcome, left_out }),
        ));
    }
}

#[test]
fn what_could_not_be_announced_is_refused() {
    let Site { mut rig, lan, public } = site();
    let default = rig.records().all::<Network>().find(|it| it.gateway_host.is_some()).unwrap().id;
    let default_subnet = rig.records().ids::<Subnet>(Key::under(default))[0];
    let update = |fields| Action::UpdateNetwork(public, request(json!({ "bgp": fields })));
    let subnet = |cidr| Action::CreateSubnet(request(json!({ "network_id": public, "cidr": cidr })));
    let create = |subnet, more| Action::CreateLoadBalancer(request(with(json!({ "vip_subnet_id": subnet }), more)));
    let other_asn = with(bgp(lan, ROUTER), json!({ "asn": 65002 }));
    for (action, words) in [
        (update(bgp(default, "10.77.0.1")), "to be physical"),
        (update(bgp(lan, "192.168.6.1")), "needs the peer 192.168.6.1 to be in exactly one subnet"),
        (subnet("2001:db8::/64"), "needs IPv6 peers"),
        (subnet("192.168.0.0/16"), "overlaps 192.168.5.0/24"),
        (Action::DeleteNetwork(lan), "to be there"),
        (Action::CreateNetwork(request(json!({ "bgp": other_asn }))), "the same settings everywhere"),
        (Action::CreatePort(request(json!({ "network_id": public, "binding:host_id": "a" }))), "only VIPs"),
        (create(rig.subnet, json!({ "topology": "ACTIVE_STANDBY" })), "use ACTIVE_ACTIVE"),
        (create(rig.subnet, json!({ "copies": 3 })), "needs a 'topology' of ACTIVE_ACTIVE"),
        (create(default_subnet, json!({ "topology": "ACTIVE_ACTIVE" })), "is not announced by BGP"),
    ] {
        let refusal = rig.run::<Network>(action).unwrap_err();
        assert!(refusal.class() == Class::Invalid && refusal.to_string().contains(words), "{words}: {refusal}");
    }
}

#[test]
fn a_tenant_cannot_have_another_prefix_announced_even_on_a_network_of_its_own_project() {
    let Site { mut rig, lan, public } = site();
    rig.caller.access = Access::Write;
    assert_eq!(add_subnet(&mut rig, public, "198.51.100.0/24"), Err(Refusal::Forbidden));
    let own = Action::CreateNetwork(request(json!({ "bgp": bgp(lan, ROUTER) })));
    assert_eq!(rig.run::<Network>(own), Err(Refusal::Forbidden));
    let outside = json!({ "vip_subnet_id": rig.subnet, "vip_address": "198.51.100.7" });
    assert!(rig.run::<LoadBalancer>(Action::CreateLoadBalancer(request(outside))).is_err());

    let peerings = join(&mut rig, 0, "east", true).unwrap();
    assert_eq!(json!(peerings)[ROUTER]["ranges"], json!(["203.0.113.0/24"]));
}

#[test]
fn a_load_balancer_waits_for_a_host_with_bird_and_a_session_and_says_which_is_missing() {
    let mut rig = site().rig;
    assert_eq!(join(&mut rig, 0, "east", false), None);
    join(&mut rig, 1, "east", true);
    set_session(&mut rig, 1, false);
    let id = deploy(&mut rig, 1);
    assert_eq!(rig.reason(id), "No agent can host it: a lacks bird; b has no BGP session with 192.168.5.1 (Connect).");
    set_session(&mut rig, 1, true);
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), rig.status(id)), ("b".into(), Some(ProvisioningStatus::Active)));
}

#[test]
fn copies_spread_over_zones_and_one_that_has_no_host_only_degrades_it() {
    let mut rig = with_hosts(&["east", "east", "west"]);
    let two = deploy(&mut rig, 2);
    assert_eq!(hosts(&rig, two), "ac");
    let four = deploy(&mut rig, 4);
    let health = rig.records().get(four).unwrap().operating_status(rig.plugin.snapshot());
    assert_eq!((rig.status(four), health), (Some(ProvisioningStatus::Active), OperatingStatus::Degraded));
    assert!(rig.reason(four).contains("a has a copy of it"), "{}", rig.reason(four));
}

#[test]
fn a_copy_whose_agent_was_deleted_is_not_awaited_once_another_has_a_host() {
    let mut rig = with_hosts(&["east"]);
    let id = deploy(&mut rig, 3);
    // The replacement comes last among the copies, so the others get a host before it does.
    disable(&mut rig, "a");
    join(&mut rig, 1, "east", true);
    set_session(&mut rig, 1, true);
    answer(&mut rig);
    assert_eq!(hosts(&rig, id), "b");

    rig.wait_hearing(6, &[0]);
    rig.run::<Agent>(Action::DeleteAgent(agent(&rig, "b"))).unwrap();
    join(&mut rig, 2, "east", true);
    set_session(&mut rig, 2, true);
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), rig.status(id)), ("c".into(), Some(ProvisioningStatus::Active)));
}

#[test]
fn what_haproxy_refused_is_forgotten_with_the_agent_of_a_lost_copy() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 2);
    let listener = rig.listener(id, "TCP", 8443);
    answer_refusing(&mut rig, listener, &[1], &[]);
    assert_eq!(rig.status(listener), Some(ProvisioningStatus::Error));

    rig.wait_hearing(6, &[0]);
    rig.run::<Agent>(Action::DeleteAgent(agent(&rig, "b"))).unwrap();
    answer(&mut rig);
    assert_eq!(rig.status(listener), Some(ProvisioningStatus::Active));
}

/// One copy on "a", with a second listener that it has applied.
fn with_a_listener(zones: &[&str]) -> (Rig, LoadBalancerId, ListenerId) {
    let mut rig = with_hosts(zones);
    let id = deploy(&mut rig, 1);
    let listener = rig.listener(id, "TCP", 8443);
    answer(&mut rig);
    (rig, id, listener)
}

fn operating_status(rig: &Rig, listener: ListenerId) -> OperatingStatus {
    rig.records().get(listener).unwrap().operating_status(rig.plugin.snapshot())
}

#[test]
fn a_drained_copy_stays_while_only_it_has_a_version_of_a_listener() {
    for with_earlier in [&[][..], &[0]] {
        let (mut rig, id, listener) = with_a_listener(&["east", "east"]);
        disable(&mut rig, "a");
        answer_refusing(&mut rig, listener, &[1], with_earlier);
        let why = format!("Its copy on a stays, since the others cannot load the listener {listener}. It is too long.");
        assert_eq!((hosts(&rig, id), rig.reason(id)), ("ab".into(), why));
        assert_eq!(operating_status(&rig, listener), OperatingStatus::Online);

        rig.run::<Listener>(Action::DeleteListener(listener)).unwrap();
        answer(&mut rig);
        assert_eq!((hosts(&rig, id), rig.status(id)), ("b".into(), Some(ProvisioningStatus::Active)));
    }
}

#[test]
fn a_listener_that_no_copy_has_holds_no_drain_up_and_is_not_online() {
    let (mut rig, id, listener) = with_a_listener(&["east", "east"]);
    disable(&mut rig, "a");
    answer_refusing(&mut rig, listener, &[0, 1], &[]);
    assert_eq!((hosts(&rig, id), operating_status(&rig, listener)), ("b".into(), OperatingStatus::Error));
}

#[test]
fn a_replacement_that_lacks_a_listener_is_given_up_for_one_on_another_host() {
    let (mut rig, id, listener) = with_a_listener(&["east", "east", "east"]);
    disable(&mut rig, "a");
    for _ in 0..17 {
        answer_refusing(&mut rig, listener, &[1], &[]);
        rig.wait_hearing(1, &[0, 1, 2]);
    }
    assert_eq!((hosts(&rig, id), rig.status(id)), ("c".into(), Some(ProvisioningStatus::Active)));
}

#[test]
fn a_drain_tries_every_host_before_it_tries_one_again() {
    let (mut rig, id, listener) = with_a_listener(&["east"; 5]);
    disable(&mut rig, "a");
    for _ in 0..50 {
        answer_refusing(&mut rig, listener, &[1, 2, 3], &[]);
        rig.wait_hearing(1, &[0, 1, 2, 3, 4]);
    }
    assert_eq!((hosts(&rig, id), rig.status(id)), ("e".into(), Some(ProvisioningStatus::Active)));
    assert!(rig.plugin.moves.failed.is_empty());
}

#[test]
fn a_listener_is_degraded_while_routers_use_a_copy_that_lacks_it_beside_one_that_has_it() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 2);
    let listeners = [8443, 8444].map(|port| rig.listener(id, "TCP", port));
    // Each copy lacks another listener, so their routes are equally good.
    while !rig.orders.is_empty() {
        let (order, link) = (rig.orders.remove(0), rig.recipients.remove(0));
        let part = Part::Listener(listeners[link.0 as usize]);
        let outcome = Outcome::Applied(vec![(part, "It is too long.".into())]);
        let report = Report { id, stamp: order.stamp, outcome, left_out: [part].into() };
        rig.step(Input::Message(link, ToController::Report(report)));
    }
    assert_eq!(listeners.map(|listener| operating_status(&rig, listener)), [OperatingStatus::Degraded; 2]);
}

#[test]
fn a_drain_that_no_host_can_finish_goes_to_error_and_ends_when_the_host_is_enabled_again() {
    let (mut rig, id, listener) = with_a_listener(&["east", "east"]);
    let wait = |rig: &mut Rig, seconds| {
        for _ in 0..seconds {
            answer_refusing(rig, listener, &[1], &[]);
            rig.wait_hearing(1, &[0, 1]);
        }
    };
    disable(&mut rig, "a");
    wait(&mut rig, 2);
    let generation = rig.records().get(id).unwrap().generation;
    wait(&mut rig, 60);
    assert_eq!(
        (rig.status(id), rig.records().get(id).unwrap().generation),
        (Some(ProvisioningStatus::Error), generation)
    );
    assert!(rig.reason(id).contains("cannot load the listener"), "{}", rig.reason(id));

    rig.run::<Agent>(Action::UpdateAgent(agent(&rig, "a"), request(json!({ "admin_state_up": true })))).unwrap();
    wait(&mut rig, 17);
    assert_eq!((hosts(&rig, id), rig.status(id)), ("a".into(), Some(ProvisioningStatus::Active)));
}

#[test]
fn a_listener_that_one_copy_runs_in_an_earlier_version_is_online() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 2);
    let listener = rig.listener(id, "TCP", 8443);
    answer_refusing(&mut rig, listener, &[1], &[]);
    rig.run::<Listener>(Action::UpdateListener(listener, request(json!({ "connection_limit": 9 })))).unwrap();
    answer_refusing(&mut rig, listener, &[1], &[0]);
    assert_eq!(operating_status(&rig, listener), OperatingStatus::Online);
}

#[test]
fn of_two_copies_the_one_that_lacks_a_listener_goes_and_one_goes_if_both_lack_it() {
    for (lacking, left) in [(&[0][..], "b"), (&[0, 1], "a")] {
        let mut rig = with_hosts(&["east", "east"]);
        let id = deploy(&mut rig, 2);
        let listener = rig.listener(id, "TCP", 8443);
        answer_refusing(&mut rig, listener, lacking, &[]);
        rig.run::<LoadBalancer>(Action::UpdateLoadBalancer(id, request(json!({ "topology": "SINGLE" })))).unwrap();
        answer_refusing(&mut rig, listener, lacking, &[]);
        assert_eq!(hosts(&rig, id), left);
    }
}

#[test]
fn a_copy_that_is_being_withdrawn_is_announced_again_if_its_replacement_loses_its_session() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 1);
    disable(&mut rig, "a");
    let retiring = |rig: &Rig| rig.records().get(id).unwrap().placements[0].retiring;
    while retiring(&rig) != Some(Retiring::Withdrawing) {
        let (order, link) = (rig.orders.remove(0), rig.recipients.remove(0));
        rig.step(Input::Message(
            link,
            ToController::Report(Report::new(id, order.stamp, Outcome::Applied(Vec::new()))),
        ));
    }
    set_session(&mut rig, 1, false);
    answer(&mut rig);
    assert_eq!((hosts(&rig, id), retiring(&rig)), ("ab".into(), Some(Retiring::Waiting)));
}

#[test]
fn a_drained_copy_is_withdrawn_only_once_its_replacement_is_announced_and_is_removed_after_that() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 1);
    disable(&mut rig, "a");
    let mut steps = Vec::new();
    while !rig.orders.is_empty() {
        let (order, link) = (rig.orders.remove(0), rig.recipients.remove(0));
        let step = (link.0, order.spec.as_ref().map(|spec| spec.bgp_routes.is_some()));
        steps.extend((!steps.contains(&step)).then_some(step));
        let outcome = if order.spec.is_some() { Outcome::Applied(Vec::new()) } else { Outcome::Removed };
        rig.step(Input::Message(link, ToController::Report(Report::new(id, order.stamp, outcome))));
    }
    steps.retain(|step| *step != (0, Some(true)));
    assert_eq!(steps, [(1, Some(true)), (0, Some(false)), (0, None)]);
    assert_eq!((hosts(&rig, id), rig.records().count_all::<Port>()), ("b".into(), 2));
}

#[test]
fn a_router_that_restarts_moves_nothing_to_the_first_host_that_it_takes_back() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 1);
    for (link, is_established) in [(1, false), (0, false), (1, true)] {
        set_session(&mut rig, link, is_established);
    }
    rig.wait_hearing(3, &[0, 1]);
    assert_eq!(hosts(&rig, id), "a");
    assert!(rig.reason(id).contains("has no BGP session"), "{}", rig.reason(id));
    rig.wait_hearing(8, &[0, 1]);
    assert_eq!(hosts(&rig, id), "b");
}

#[test]
fn a_load_balancer_does_not_serve_while_the_network_of_its_copies_is_disabled() {
    let mut rig = with_hosts(&["east"]);
    let id = deploy(&mut rig, 1);
    let lan = rig.records().all::<Network>().find(|it| it.physical.is_some()).unwrap().id;
    let is_down = |rig: &Rig| rig.plugin.snapshot().down(rig.records().get(id).unwrap()).is_some();
    assert!(!is_down(&rig));
    rig.run::<Network>(Action::UpdateNetwork(lan, request(json!({ "admin_state_up": false })))).unwrap();
    assert!(is_down(&rig));
}

#[test]
fn a_second_segment_is_refused_while_a_direct_member_is_only_on_the_first() {
    let Site { mut rig, lan, public } = site();
    let pool = json!({ "protocol": "TCP", "members": [{ "address": "192.168.5.21", "protocol_port": 80 }] });
    let fields =
        with(tree(json!({ "protocol": "TCP", "forwarding": "DIRECT" }), pool), json!({ "vip_subnet_id": rig.subnet }));
    rig.run::<LoadBalancer>(Action::CreateLoadBalancer(request(fields))).unwrap();
    let rack = json!({ "provider:network_type": "flat", "provider:physical_network": "rack" });
    let rack: NetworkId = rig.run(Action::CreateNetwork(request(rack))).unwrap();
    add_subnet(&mut rig, rack, "192.168.6.0/24").unwrap();
    let peers = json!([{ "address": ROUTER, "asn": 65000 }, { "address": "192.168.6.1", "asn": 65000 }]);
    let both = json!({ "bgp": { "over": [lan, rack], "asn": 65001, "peers": peers } });
    let refusal = rig.run::<Network>(Action::UpdateNetwork(public, request(both))).unwrap_err();
    assert!(refusal.to_string().contains("is not on a segment"), "{refusal}");
}

#[test]
fn a_copy_whose_port_is_disabled_does_not_stand_in_for_one_that_has_lost_its_session() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 2);
    let is_down = |rig: &Rig| rig.plugin.snapshot().down(rig.records().get(id).unwrap()).is_some();
    let on_a = rig.records().get(id).unwrap().placement_on(agent(&rig, "a")).unwrap().ports[0].port;
    rig.run::<Port>(Action::UpdatePort(on_a, request(json!({ "admin_state_up": false })))).unwrap();
    assert!(!is_down(&rig));
    set_session(&mut rig, 1, false);
    assert!(is_down(&rig));
}

#[test]
fn a_member_that_only_one_copy_reaches_is_down_while_that_has_no_session() {
    let mut rig = with_hosts(&["east", "east"]);
    let monitor = json!({ "type": "TCP", "delay": 5, "timeout": 1, "max_retries": 1 });
    let pool = json!({ "healthmonitor": monitor, "members": [{ "address": "192.168.5.21", "protocol_port": 80 }] });
    let id = super::moves::deploy(&mut rig, with(tree(json!({}), pool), json!({ "topology": "active_active" })));
    let member = rig.records().all::<Member>().next().unwrap().clone();
    for (link, health) in [(0, Health::Down), (1, Health::Up)] {
        let mut observation = Observation::default();
        observation.measurement.checks.insert(member.id, CheckResult { health, words: String::new() });
        rig.step(Input::Message(LinkId(link), ToController::Observed(id, observation)));
    }
    assert_eq!(rig.plugin.snapshot().health(&member), Some(Health::Up));
    set_session(&mut rig, 1, false);
    assert_eq!(rig.plugin.snapshot().health(&member), Some(Health::Down));
    set_session(&mut rig, 1, true);
    rig.wait_hearing(2, &[0, 1]);
    assert_eq!(rig.plugin.snapshot().health(&member), Some(Health::Up));
    assert!(rig.plugin.moves.to_review.is_empty(), "it would be looked at again at every pulse");
}

#[test]
fn each_copy_is_told_where_the_others_share_their_sessions() {
    let mut rig = with_hosts(&["east", "east"]);
    let id = deploy(&mut rig, 2);
    let load_balancer = rig.records().get(id).unwrap();
    let [first, second] = [0, 1].map(|index| {
        let spec = spec::build(rig.records(), load_balancer, &load_balancer.placements[index], false);
        let siblings = spec.proxy.siblings.unwrap();
        assert!(spec.ports[0].address_set().iter().any(|address| address.addr() == siblings.own));
        siblings
    });
    assert_eq!((first.others, second.others), ([second.own].into(), [first.own].into()));
}
