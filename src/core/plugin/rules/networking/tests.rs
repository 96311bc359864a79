use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::{Action, Input, LinkId};
use crate::protocol::{Hello, PortRules};
use crate::testing::*;

/// A router from a new subnet to the default network, and the L2 agents of "a" and "b".
struct Routed {
    rig: Rig,
    router: RouterId,
    inside: NetworkId,
    outside: NetworkId,
}

impl Routed {
    fn new() -> Self {
        let mut rig = Rig::with_agent();
        for (link, host) in [(8, "a"), (9, "b")] {
            rig.step(Input::Hello(
                LinkId(link),
                None,
                Hello { profile: profile(AgentKind::L2, host), seen: Epoch::default() },
            ));
        }
        let outside = rig.records().get(rig.subnet).unwrap().network;
        rig.run::<Network>(Action::UpdateNetwork(outside, request(json!({ "router:external": true })))).unwrap();
        let inside = rig.run(Action::CreateNetwork(request(json!({})))).unwrap();
        let subnet: SubnetId =
            rig.run(Action::CreateSubnet(request(json!({ "network_id": inside, "cidr": "192.0.2.0/24" })))).unwrap();
        let router = rig
            .run(Action::CreateRouter(request(json!({ "external_gateway_info": { "network_id": outside } }))))
            .unwrap();
        rig.run::<Port>(Action::AddRouterInterface(router, request(json!({ "subnet_id": subnet })))).unwrap();
        Self { rig, router, inside, outside }
    }

    fn port(&mut self, more: Value) -> PortId {
        self.rig.run(Action::CreatePort(request(with(json!({ "network_id": self.inside }), more)))).unwrap()
    }

    /// The hosts of the router's links, in order.
    fn hosts(&self) -> String {
        let mut hosts: Vec<&str> =
            self.rig.records().under::<Port, _>(self.router).filter_map(|port| port.host.as_deref()).collect();
        hosts.sort_unstable();
        hosts.concat()
    }
}

#[test]
fn a_router_runs_where_its_subnets_have_ports_and_a_floating_ip_follows_its_target() {
    let mut routed = Routed::new();
    assert_eq!(routed.hosts(), "");
    let port = routed.port(json!({ "binding:host_id": "a" }));
    let floating = request(json!({ "floating_network_id": routed.outside, "port_id": port }));
    let floating: Id<FloatingIp> = routed.rig.run(Action::CreateFloatingIp(floating)).unwrap();
    let state = |routed: &Routed| {
        (routed.hosts(), routed.rig.records().get(floating).unwrap().host.as_ref().map(ToString::to_string))
    };
    assert_eq!(state(&routed), ("aa".into(), Some("a".into())));

    routed.rig.run::<Port>(Action::UpdatePort(port, request(json!({ "binding:host_id": "b" })))).unwrap();
    assert_eq!(state(&routed), ("bb".into(), Some("b".into())));
    assert_eq!(routed.rig.records().gateways_of(routed.router).count(), 2, "a may still be using its address");
    routed.rig.run::<Port>(Action::DeletePort(port)).unwrap();
    assert_eq!(state(&routed), (String::new(), None));
}

#[test]
fn a_remote_group_stands_for_its_members_addresses() {
    let mut routed = Routed::new();
    let [own, _] =
        ["192.0.2.7", "192.0.2.8"].map(|address| routed.port(json!({ "fixed_ips": [{ "ip_address": address }] })));
    routed.port(json!({ "security_groups": [] }));
    let records = routed.rig.records();
    let Some(PortRules::Filter(filter)) =
        records.site_of(records.get(own).unwrap(), &mut Default::default()).unwrap().rules
    else {
        panic!()
    };
    let heard: Vec<String> = filter
        .permits
        .iter()
        .flat_map(|permit| &permit.remotes)
        .flat_map(|set| set.ranges())
        .map(ToString::to_string)
        .collect();
    assert_eq!(heard, ["192.0.2.7/32", "192.0.2.8/32"]);
}

#[test]
fn a_vips_own_group_follows_its_listeners_and_goes_with_it() {
    let mut rig = Rig::with_agent();
    let before = rig.records().all::<SecurityRule>().count();
    let id = rig.load_balancer(tree(json!({ "allowed_cidrs": ["192.0.2.0/24"] }), json!({})));
    let udp = rig.listener(id, "UDP", 53);
    let open = |rig: &Rig| {
        let group = rig.records().get(rig.records().get(id).unwrap().vips[0].port).unwrap().groups().next().unwrap();
        let rules = rig
            .records()
            .under::<SecurityRule, _>(group)
            .map(|rule| &rule.allows)
            .filter(|it| it.direction == Direction::Ingress);
        let mut open: Vec<_> =
            rules.map(|it| json!([it.packets.protocol, it.packets.min, it.remote_prefix]).to_string()).collect();
        open.sort();
        open.concat()
    };
    assert_eq!(open(&rig), r#"["tcp",80,"192.0.2.0/24"]["udp",53,null]"#);
    rig.run::<Listener>(Action::DeleteListener(udp)).unwrap();
    assert_eq!(open(&rig), r#"["tcp",80,"192.0.2.0/24"]"#);
    rig.run::<LoadBalancer>(Action::DeleteLoadBalancer { id, cascade: true }).unwrap();
    rig.apply_all();
    assert_eq!(rig.records().all::<SecurityRule>().count(), before);
}

#[test]
fn on_a_shared_network_only_its_owner_may_pass_for_another() {
    let Routed { mut rig, inside, .. } = Routed::new();
    let pools = json!({ "allocation_pools": [{ "start": "192.0.2.100", "end": "192.0.2.199" }] });
    rig.run::<Subnet>(Action::UpdateSubnet(rig.records().ids(Key::under(inside))[0], request(pools))).unwrap();
    rig.run::<Network>(Action::UpdateNetwork(inside, request(json!({ "shared": true })))).unwrap();
    rig.caller = Caller::new("other".parse().unwrap(), Access::Write);
    let mut port = |more| rig.run::<Port>(Action::CreatePort(request(with(json!({ "network_id": inside }), more))));
    for more in [
        json!({ "fixed_ips": [{ "ip_address": "192.0.2.30" }] }),
        json!({ "mac_address": "02:00:00:00:00:01" }),
        json!({ "port_security_enabled": false }),
        json!({ "allowed_address_pairs": [{ "ip_address": "192.0.2.30" }] }),
    ] {
        assert_eq!(port(more).unwrap_err().class(), Refusal::Forbidden.class());
    }
    let own = port(json!({ "fixed_ips": [{ "ip_address": "192.0.2.130" }] })).unwrap();
    let router = rig.run(Action::CreateRouter(request(json!({})))).unwrap();
    assert_eq!(
        rig.run::<Port>(Action::AddRouterInterface(router, request(json!({ "port_id": own })))),
        Err(Refusal::Forbidden)
    );
}

#[test]
fn a_gateway_that_found_no_address_gets_one_from_a_new_subnet() {
    let mut routed = Routed::new();
    let taken = routed.rig.records().gateways_of(routed.router).next().unwrap().fixed_ips[0].ip_address;
    let full = request(json!({ "allocation_pools": [{ "start": taken, "end": taken }] }));
    routed.rig.run::<Subnet>(Action::UpdateSubnet(routed.rig.subnet, full)).unwrap();
    for host in ["a", "b"] {
        routed.port(json!({ "binding:host_id": host }));
    }
    assert_eq!(routed.hosts(), "aab");
    let more = request(json!({ "network_id": routed.outside, "cidr": "198.51.100.0/24" }));
    routed.rig.run::<Subnet>(Action::CreateSubnet(more)).unwrap();
    assert_eq!(routed.hosts(), "aabb");
}

#[test]
fn a_brought_port_keeps_its_groups_and_they_also_close_the_member_subnets_ports() {
    let mut routed = Routed::new();
    let group: SecurityGroupId = routed.rig.run(Action::CreateSecurityGroup(request(json!({})))).unwrap();
    let port = routed.port(json!({ "security_groups": [group] }));
    let rig = &mut routed.rig;
    let members = json!({ "members": [{ "address": "10.77.0.9", "protocol_port": 80, "subnet_id": rig.subnet }] });
    let id: LoadBalancerId = rig
        .run(Action::CreateLoadBalancer(request(with(tree(json!({}), members), json!({ "vip_port_id": port })))))
        .unwrap();
    let records = rig.records();
    let filtered = records
        .get(id)
        .unwrap()
        .ports()
        .filter_map(|port| records.site_of(records.get(port)?, &mut Default::default())?.rules);
    assert_eq!(filtered.count(), 2);
    rig.run::<LoadBalancer>(Action::DeleteLoadBalancer { id, cascade: true }).unwrap();
    rig.apply_all();
    assert!(rig.records().get(port).unwrap().groups().eq([group]));
}
