use serde_json::{Value, json};

use crate::core::model::*;
use crate::core::plugin::{Action, Input, LinkId};
use crate::core::protocol::{Hello, PortRules};
use crate::core::testing::*;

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
        rig.run::<Network>(Action::UpdateNetwork(outside, fields(json!({ "router:external": true })))).unwrap();
        let inside = rig.run(Action::CreateNetwork(Fields::default())).unwrap();
        let subnet: SubnetId =
            rig.run(Action::CreateSubnet(fields(json!({ "network_id": inside, "cidr": "192.0.2.0/24" })))).unwrap();
        let router = rig
            .run(Action::CreateRouter(fields(json!({ "external_gateway_info": { "network_id": outside } }))))
            .unwrap();
        rig.run::<Port>(Action::AddRouterInterface(router, fields(json!({ "subnet_id": subnet })))).unwrap();
        Self { rig, router, inside, outside }
    }

    fn port(&mut self, more: Value) -> PortId {
        self.rig.run(Action::CreatePort(fields(with(json!({ "network_id": self.inside }), more)))).unwrap()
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
    let floating = fields(json!({ "floating_network_id": routed.outside, "port_id": port }));
    let floating: Id<FloatingIp> = routed.rig.run(Action::CreateFloatingIp(floating)).unwrap();
    let state = |routed: &Routed| {
        (routed.hosts(), routed.rig.records().get(floating).unwrap().host.as_ref().map(ToString::to_string))
    };
    assert_eq!(state(&routed), ("aa".into(), Some("a".into())));

    routed.rig.run::<Port>(Action::UpdatePort(port, fields(json!({ "binding:host_id": "b" })))).unwrap();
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
    let Some(PortRules::Filter(filter)) = records.site_of(records.get(own).unwrap()).unwrap().rules else { panic!() };
    let heard: Vec<String> =
        filter.permits.iter().flat_map(|permit| &permit.remotes).flatten().map(ToString::to_string).collect();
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
