use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::*;
use crate::plugin::{CommandOutcome, Need};
use crate::secrets::PemFiles;
use crate::secrets::sample::certificate_with_key;
use crate::testing::*;
use crate::time::Timestamp;

fn many(count: usize, make: impl Fn(usize) -> Value) -> Vec<Value> {
    (1..=count).map(make).collect()
}

fn member(port: usize) -> Value {
    json!({ "address": "192.0.2.1", "protocol_port": port })
}

fn policy(rules: usize) -> Value {
    json!({ "action": "REJECT", "rules": many(rules, |_| json!({ "type": "PATH", "compare_type": "EQUAL_TO", "value": "/" })) })
}

fn listeners(count: usize, more: Value) -> Value {
    json!({ "listeners": many(count, |port| with(json!({ "protocol": "HTTP", "protocol_port": port }), more.clone())) })
}

fn pools(count: usize) -> Value {
    json!({ "pools": many(count, |it| json!({ "name": it.to_string(), "protocol": "TCP", "lb_algorithm": "SOURCE_IP" })) })
}

fn secret(rig: &mut Rig, payload: String) -> Result<Id<Secret>, Refusal> {
    rig.run(Action::CreateSecret(request(json!({ "payload": payload, "payload_content_type": "text/plain" }))))
}

fn creation(rig: &Rig, tree: Value) -> Action {
    Action::CreateLoadBalancer(request(with(json!({ "vip_subnet_id": rig.subnet }), tree)))
}

#[test]
fn a_tree_past_a_limit_is_refused_by_its_name() {
    let mut rig = Rig::new();
    let padded = secret(&mut rig, certificate_with_key(1).unwrap() + &" ".repeat(1_000_000)).unwrap();
    let https = |id| json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": id });
    let plain = secret(&mut rig, certificate_with_key(1).unwrap()).unwrap();
    let aliases = many(500, |it| format!("{it}/{plain}").into());
    let shared_pool = json!({ "pools": [{ "name": "a", "protocol": "HTTP", "lb_algorithm": "SOURCE_IP", "members": many(1_000, member) }] });
    let ranges = many(10_000, |it| format!("10.0.{}.{}/32", it / 256, it % 256).into());
    for (tree, limit) in [
        (listeners(1_001, json!({})), "at most 1000 listeners"),
        (pools(2_001), "at most 2000 pools"),
        (listeners(1, json!({ "l7policies": many(501, |_| policy(0)) })), "at most 500 l7 policies"),
        (listeners(41, json!({ "l7policies": many(50, |_| policy(0)) })), "at most 2000 l7 policies"),
        (listeners(1, json!({ "l7policies": [policy(54)] })), "at most 53 l7 rules"),
        (listeners(201, json!({ "l7policies": [policy(50)] })), "at most 10000 l7 rules"),
        (listeners(6, json!({ "allowed_cidrs": ranges })), "at most 50000 'allowed_cidrs'"),
        (listeners(17, https(padded)), "past the 16777216 bytes of secrets"),
        (
            with(listeners(151, json!({ "default_pool": { "name": "a" } })), shared_pool),
            "at most 150000 members, counted",
        ),
        (listeners(21, with(https(plain), json!({ "sni_container_refs": aliases }))), "at most 10000 references"),
        (json!({ "additional_vips": many(64, |_| json!({})) }), "at most 63 additional VIPs"),
    ] {
        // As the API gives it, so that no certificate is read.
        let command =
            Command { pem_files: Some(Default::default()), ..Command::new(rig.caller.clone(), creation(&rig, tree)) };
        let [Effect::Reply(_, Err(refusal))] = &rig.step(Input::Command(RequestId(0), command))[..] else {
            panic!("{limit}")
        };
        let refusal = refusal.to_string();
        assert!(refusal.contains(limit), "{limit}: {refusal}");
    }
}

#[test]
fn a_full_pool_takes_no_more_but_can_swap_a_member() {
    let mut rig = Rig::new();
    let id = rig.load_balancer(json!({}));
    let pool = rig.pool(json!({ "loadbalancer_id": id, "members": many(10_000, member) })).unwrap();
    let mut add = |port| rig.run::<Member>(Action::CreateMember(pool, request(member(port))));
    assert_eq!(add(10_001).unwrap_err().to_string(), format!("The pool {pool} can hold at most 10000 members."));
    let first = rig.records().all::<Member>().next().unwrap().id;
    rig.run::<Member>(Action::DeleteMember(first)).unwrap();
    rig.run::<Member>(Action::CreateMember(pool, request(member(10_001)))).unwrap();
}

#[test]
fn what_has_no_quota_is_limited_for_a_tenant_who_can_still_shrink() {
    let mut rig = Rig::new();
    let create = |rig: &mut Rig| rig.run::<Router>(Action::CreateRouter(request(json!({}))));
    let routers: Vec<_> = (0..102).map(|_| create(&mut rig).unwrap()).collect();
    rig.caller.access = Access::Write;
    assert_eq!(create(&mut rig).unwrap_err().to_string(), "A project can hold at most 100 routers.");
    for id in &routers[..3] {
        rig.run::<Router>(Action::DeleteRouter(*id)).unwrap();
    }
    create(&mut rig).unwrap();
}

#[test]
fn a_command_keeps_nothing_until_its_certificates_have_been_read_for_it() {
    let mut rig = Rig::with_agent();
    let id = secret(&mut rig, certificate_with_key(1).unwrap()).unwrap();
    let action =
        creation(&rig, listeners(2, json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": id })));
    let command = Command::new(rig.caller.clone(), action);
    let vault = rig.plugin.snapshot().settings.vault.clone();
    let give = |rig: &mut Rig, pem_files: PemFiles| {
        rig.step(Input::Command(RequestId(0), Command { pem_files: Some(pem_files.into()), ..command.clone() }))
    };
    let [Effect::Reply(_, Ok(CommandOutcome::Needs(Need::PemFiles(needed))))] = &give(&mut rig, PemFiles::new())[..]
    else {
        panic!("it did more than ask for the keys")
    };
    assert_eq!((needed.len(), rig.records().count_all::<LoadBalancer>()), (1, 0));
    give(&mut rig, needed.iter().map(|it| it.read(&vault)).collect());
    assert!(
        rig.records()
            .all::<Listener>()
            .map(|it| it.keyring.values().all(|pem| vault.decrypt(pem).is_ok()))
            .eq([true, true])
    );
}

#[test]
fn revocations_are_forgotten_when_they_expire_and_too_many_end_every_token() {
    let mut rig = Rig::new();
    let hour = at(3_600).wall.0;
    let user = rig.records().all::<User>().next().unwrap().id;
    let mut revoke = |seconds, expires_at| {
        rig.seconds = seconds;
        rig.run::<User>(Action::RevokeSignIn { user, expires_at: Timestamp(expires_at) }).unwrap();
        let user = rig.records().get(user).unwrap();
        (user.revoked.len(), user.accepts_token(None, at(0).wall, Timestamp(hour)))
    };
    assert_eq!(revoke(1, at(2).wall.0), (1, true));
    assert_eq!((1..=1_000).map(|it| revoke(3, hour + it)).last(), Some((1_000, true)));
    assert_eq!(revoke(3, hour - 1), (1, false));
}

#[test]
fn rules_that_admit_a_group_count_for_each_of_its_addresses_on_each_port() {
    let mut rig = Rig::new();
    rig.caller.access = Access::Write;
    let network: NetworkId = rig.run(Action::CreateNetwork(request(json!({})))).unwrap();
    let group: SecurityGroupId = rig.run(Action::CreateSecurityGroup(request(json!({})))).unwrap();
    let pairs = many(64, |it| json!({ "ip_address": format!("192.0.2.{it}") }));
    let port = json!({ "network_id": network, "security_groups": [group], "allowed_address_pairs": pairs });
    (0..50).for_each(|_| _ = rig.run::<Port>(Action::CreatePort(request(port.clone()))).unwrap());
    let rule = |protocol| json!({ "security_group_id": group, "remote_group_id": group, "direction": "ingress", "protocol": protocol });
    let mut add = |protocol| rig.run::<SecurityRule>(Action::CreateSecurityRule(request(rule(protocol))));
    (1..=6).for_each(|protocol| _ = add(json!(100 + protocol)).unwrap());
    assert!(add(json!(107)).unwrap_err().to_string().contains("at most 1000000 entries"));
    assert!(add(json!(format!("{:0>99}", 6))).unwrap_err().to_string().contains("'protocol' must be"));
}
