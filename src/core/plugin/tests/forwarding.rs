//! What the kernel's path refuses, and what it needs of a host.

use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::Action;
use crate::testing::*;

fn create(rig: &mut Rig, listener: Value, pool: Value) -> Result<LoadBalancerId, Refusal> {
    let members = json!([{ "address": "10.77.0.9", "protocol_port": 80 }]);
    let pool = with(json!({ "protocol": "TCP", "members": members }), pool);
    let fields = tree(with(json!({ "protocol": "TCP", "forwarding": "NAT" }), listener), pool);
    rig.run(Action::CreateLoadBalancer(request(with(fields, json!({ "vip_subnet_id": rig.subnet })))))
}

#[test]
fn what_cannot_work_is_a_400_that_says_why() {
    let direct = |more| with(json!({ "forwarding": "DIRECT" }), more);
    let member = |address, port| json!({ "members": [{ "address": address, "protocol_port": port }] });
    let sni = json!([{ "action": "REJECT", "rules": [{ "type": "HOST_NAME", "compare_type": "EQUAL_TO", "value": "a.example" }] }]);
    let tls_hello = json!({ "type": "TLS-HELLO", "delay": 1, "timeout": 1, "max_retries": 1 });
    let none = || json!({});
    for (listener, pool, words) in [
        (json!({ "protocol": "HTTP" }), json!({ "protocol": "HTTP" }), "the kernel reads no HTTP"),
        (
            json!({ "protocol": "UDP", "forwarding": "PROXY" }),
            json!({ "protocol": "UDP" }),
            "haproxy does not carry UDP",
        ),
        (json!({ "protocol": "HTTPS", "l7policies": sni }), none(), "only haproxy can follow its routes"),
        (json!({ "access_log": true }), none(), "access_log' cannot be used with a 'forwarding' of NAT"),
        (json!({ "forwarding": null, "last_port": 90 }), none(), "range of ports, which needs a 'forwarding'"),
        (json!({ "last_port": 80 }), none(), "must be above the listener's port, 80"),
        (none(), json!({ "protocol": "PROXY" }), "the protocol PROXY"),
        (none(), json!({ "lb_algorithm": "LEAST_CONNECTIONS" }), "LEAST_CONNECTIONS, which needs haproxy"),
        (none(), json!({ "session_persistence": { "type": "HTTP_COOKIE" } }), "persistence by a cookie"),
        (none(), json!({ "slow_start": 5 }), "'slow_start'"),
        (none(), json!({ "healthmonitor": tls_hello }), "a TLS-HELLO check"),
        (none(), member("2001:db8::9", 80), "has no VIP"),
        (direct(json!({ "rate_limit": 5 })), none(), "rate_limit' cannot be used"),
        (direct(none()), member("10.77.0.9", 8080), "the member 10.77.0.9:8080 must be on port 80"),
        (direct(none()), member("192.0.2.9", 80), "is not on a segment with the load balancer"),
    ] {
        let refusal = create(&mut Rig::with_agent(), listener, pool).unwrap_err();
        assert!(refusal.class() == Class::Invalid && refusal.to_string().contains(words), "{words}: {refusal}");
    }
}

#[test]
fn a_later_change_cannot_bring_what_was_refused_at_first() {
    let mut rig = Rig::with_agent();
    let id = create(&mut rig, json!({ "forwarding": "DIRECT" }), json!({})).unwrap();
    let pool = rig.records().ids::<Pool>(Key::under(id))[0];
    let elsewhere = request(json!({ "address": "192.0.2.9", "protocol_port": 80 }));
    assert!(rig.run::<Member>(Action::CreateMember(pool, elsewhere)).is_err());

    let proxied = json!({ "loadbalancer_id": id, "protocol": "TCP", "protocol_port": 81, "default_pool_id": pool });
    let refusal = rig.run::<Listener>(Action::CreateListener(request(proxied))).unwrap_err();
    assert!(refusal.to_string().contains("also serves the listener TCP:81, which forwards by PROXY"), "{refusal}");

    let group: SecurityGroupId = rig.run(Action::CreateSecurityGroup(request(json!({ "name": "own" })))).unwrap();
    let regroup = Action::UpdateLoadBalancer(id, request(json!({ "vip_sg_ids": [group] })));
    assert!(rig.run::<LoadBalancer>(regroup).unwrap_err().to_string().contains("security groups"));
    let vip_port = rig.records().get(id).unwrap().vips[0].port;
    let by_its_port = Action::UpdatePort(vip_port, request(json!({ "security_groups": [group] })));
    assert!(rig.run::<Port>(by_its_port).unwrap_err().to_string().contains("security groups"));
}

#[test]
fn a_vip_of_a_projects_own_choice_cannot_be_sent_from_on_anothers_network() {
    let mut rig = Rig::with_agent();
    let tenant = rig.caller.project.to_string();
    let mut add_subnet = |project: &str, cidr: &str| -> SubnetId {
        let network = json!({ "project_id": project, "shared": true });
        let network: NetworkId = rig.run(Action::CreateNetwork(request(network))).unwrap();
        rig.run(Action::CreateSubnet(request(json!({ "network_id": network, "cidr": cidr })))).unwrap()
    };
    let (shared, own) = (add_subnet("other", "10.9.0.0/24"), add_subnet(&tenant, "203.0.113.0/24"));
    let members = json!([{ "address": "10.9.0.9", "protocol_port": 80, "subnet_id": shared }]);
    rig.subnet = own;
    let refusal = create(&mut rig, json!({ "forwarding": "DIRECT" }), json!({ "members": members })).unwrap_err();
    assert!(refusal.to_string().contains("may not send from this VIP"), "{refusal}");
}

#[test]
fn direct_gets_an_address_beside_the_vip_and_needs_no_haproxy_but_a_new_agent() {
    let mut rig = Rig::with_agent();
    let id = create(&mut rig, json!({ "forwarding": "DIRECT" }), json!({})).unwrap();
    let (spec, vip) = (rig.last_order().spec.clone().unwrap(), rig.records().get(id).unwrap().vips[0]);
    assert_eq!((spec.static_vips(), spec.protocol()), ([vip.address].into(), ProtocolVersion::V5));
    assert!(spec.ports[0].id != vip.port && !spec.proxy.needs_process());
}
