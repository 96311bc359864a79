//! What a host is sent, and what it is not.

use serde_json::{Value, json};

use super::moves::add_lan;
use crate::model::*;
use crate::plugin::{Action, Command, Effect, Input, OfferAction, RequestId, V1Action, spec};
use crate::protocol::*;
use crate::secrets::sample::certificate_with_key;
use crate::testing::committed_id;
use crate::testing::*;

fn proxy_of(tree: Value) -> ProxySpec {
    order_for(tree).spec.clone().unwrap().proxy
}

fn built(rig: &Rig, id: LoadBalancerId, staged: bool) -> Spec {
    let load_balancer = rig.records().get(id).unwrap();
    spec::build(rig.records(), load_balancer, &load_balancer.placements[0], staged)
}

fn with_monitor(admin_state_up: bool) -> Value {
    let monitor =
        json!({ "type": "TCP", "delay": 5, "timeout": 1, "max_retries": 1, "admin_state_up": admin_state_up });
    tree(json!({}), json!({ "healthmonitor": monitor }))
}

fn checks(spec: &Spec) -> Vec<CheckKind> {
    spec.proxy.pools.values().flat_map(|pool| &pool.checks).map(|check| check.kind).collect()
}

#[test]
fn what_is_disabled_is_left_out() {
    let off = json!({ "admin_state_up": false });
    let counts = |tree| {
        let proxy = proxy_of(tree);
        (proxy.listeners.len(), proxy.pools.len())
    };
    assert_eq!(counts(tree(json!({}), json!({}))), (1, 1));
    assert_eq!(counts(tree(json!({}), off.clone())), (1, 0));
    assert_eq!(counts(tree(off.clone(), json!({}))), (0, 0));
    assert_eq!(counts(with(tree(json!({}), json!({})), off)), (0, 0));
}

#[test]
fn a_policy_is_sent_only_if_it_is_enabled_and_has_an_enabled_rule() {
    let is_sent = |policy: bool, rule: bool| {
        let rule = json!({ "type": "PATH", "compare_type": "EQUAL_TO", "value": "/", "admin_state_up": rule });
        let policies = json!([{ "action": "REJECT", "admin_state_up": policy, "rules": [rule] }]);
        proxy_of(tree(json!({ "l7policies": policies }), json!({})))
            .listeners
            .values()
            .any(|it| !it.policies.is_empty())
    };
    assert_eq!([is_sent(true, true), is_sent(true, false), is_sent(false, true)], [true, false, false]);
}

#[test]
fn only_an_enabled_monitor_checks_and_a_disabled_one_is_still_shown() {
    for is_enabled in [true, false] {
        let mut rig = Rig::with_agent();
        let id = rig.load_balancer(with_monitor(is_enabled));
        let pool = rig.records().ids::<Pool>(Key::under(id))[0];
        assert_eq!(checks(&built(&rig, id, false)).len(), usize::from(is_enabled));
        assert_eq!(rig.records().active_monitor(pool).is_some(), is_enabled);
        assert!(rig.records().shown_monitor(pool).is_some());
    }
}

#[test]
fn a_staged_copy_makes_no_checks_and_keeps_its_port_down_only_on_a_physical_network() {
    let mut rig = Rig::with_agent();
    let on_tunnels = rig.load_balancer(with_monitor(true));
    let subnet = add_lan(&mut rig, "192.0.2.0/24");
    let on_lan = rig.load_balancer(json!({ "vip_subnet_id": subnet }));

    assert_eq!(checks(&built(&rig, on_tunnels, true)), []);
    let is_up = |id, staged| built(&rig, id, staged).ports[0].enabled;
    assert_eq!([is_up(on_tunnels, true), is_up(on_lan, true), is_up(on_lan, false)], [true, false, true]);
}

#[test]
fn a_disabled_vip_port_lowers_the_port_of_a_staged_copy_and_of_a_pairs_copy() {
    let mut rig = Rig::with_agent();
    let pair = as_pair(&mut rig);
    for id in [rig.load_balancer(json!({})), rig.load_balancer(pair)] {
        assert!(built(&rig, id, false).ports[0].enabled);
        let port = rig.records().get(id).unwrap().vips[0].port;
        rig.run::<Port>(Action::UpdatePort(port, request(json!({ "admin_state_up": false })))).unwrap();
        assert_eq!([false, true].map(|staged| built(&rig, id, staged).ports[0].enabled), [false; 2]);
    }
}

#[test]
fn a_member_that_drains_stays_with_no_weight() {
    let mut rig = Rig::with_agent();
    let id = rig.load_balancer(tree(json!({}), json!({ "drain_timeout": 30 })));
    rig.apply_all();
    let member = rig.records().all::<Member>().next().unwrap().id;
    rig.run::<Member>(Action::DeleteMember(member)).unwrap();
    let spec = built(&rig, id, false);
    assert_eq!(spec.proxy.pools.values().next().unwrap().members[&member].weight, Weight::ZERO);
}

#[test]
fn an_order_comes_with_the_certificates_that_it_names() {
    let mut rig = Rig::with_agent();
    let secret = json!({ "payload": certificate_with_key(0).unwrap(), "payload_content_type": "text/plain" });
    let secret: Id<Secret> = rig.run(Action::CreateSecret(request(secret))).unwrap();
    let listener = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": secret });
    rig.load_balancer(tree(listener, json!({})));
    assert_ne!(spec::secrets(rig.plugin.snapshot(), &rig.last_order()), Secrets::default());
}

#[test]
fn a_flavor_sizes_the_proxy() {
    let mut rig = Rig::with_agent();
    let data = json!({ "threads": 2 }).to_string();
    let profile = request(json!({ "name": "large", "provider_name": "haproxy", "flavor_data": data }));
    let profile: Id<Flavor> = rig.run(Action::Flavors(OfferAction::CreateProfile(profile))).unwrap();
    let flavor = request(json!({ "name": "large", "flavor_profile_id": profile }));
    let flavor: Id<Flavor> = rig.run(Action::Flavors(OfferAction::Create(flavor))).unwrap();
    let id = rig.load_balancer(json!({ "flavor_id": flavor }));
    assert_eq!(json!(built(&rig, id, false).proxy.size)["threads"], 2);
}

fn run_v1<R>(rig: &mut Rig, action: V1Action) -> Id<R> {
    let command = Command { dialect: Dialect::NeutronV1, ..Command::new(rig.caller.clone(), Action::V1(action)) };
    let reply = rig.step(Input::Command(RequestId(0), command)).into_iter().find_map(|effect| match effect {
        Effect::Reply(_, result) => Some(result),
        _ => None,
    });
    committed_id(reply.unwrap().unwrap())
}

/// haproxy makes only a pool's first check, and cannot ping.
#[test]
fn of_a_v1_pools_monitors_a_ping_comes_last() {
    let mut rig = Rig::with_agent();
    let pool = json!({ "subnet_id": rig.subnet, "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" });
    let pool: PoolId = run_v1(&mut rig, V1Action::CreatePool(request(pool)));
    let vip = json!({ "vip_subnet_id": rig.subnet, "protocol": "HTTP", "protocol_port": 80, "pool_id": pool });
    run_v1::<Listener>(&mut rig, V1Action::CreateVip(request(vip)));
    for kind in ["PING", "TCP"] {
        let monitor = request(json!({ "type": kind, "delay": 5, "timeout": 1, "max_retries": 1 }));
        let monitor: MonitorId = run_v1(&mut rig, V1Action::CreateMonitor(monitor));
        run_v1::<Monitor>(&mut rig, V1Action::Associate(pool, monitor));
    }
    let id = rig.records().get(pool).unwrap().life.load_balancer;
    assert_eq!(checks(&built(&rig, id, false)), [CheckKind::Tcp, CheckKind::Ping]);
}

#[test]
fn a_pairs_copy_has_its_own_address_in_the_subnet_of_the_main_vip() {
    let mut rig = Rig::with_agent();
    let network = rig.records().get(rig.subnet).unwrap().network;
    let second = request(json!({ "network_id": network, "cidr": "10.78.0.0/24" }));
    let second: SubnetId = rig.run(Action::CreateSubnet(second)).unwrap();
    let pair = with(as_pair(&mut rig), json!({ "additional_vips": [{ "subnet_id": second }] }));
    let id = rig.load_balancer(pair);
    let load_balancer = rig.records().get(id).unwrap();
    let own = rig.records().own_address(load_balancer, &load_balancer.placements[0]).unwrap();
    assert!(rig.records().get(rig.subnet).unwrap().cidr.contains(&own), "{own}");
}
