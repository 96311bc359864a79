//! Filters whose rules admit large groups.

use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::*;
use crate::protocol::*;
use crate::state::Records;
use crate::testing::*;
use crate::{dataplane, to_json};

const L2_LINK: LinkId = LinkId(9);

struct Groups {
    rig: Rig,
    network: NetworkId,
}

impl Groups {
    fn new() -> Self {
        let mut rig = Rig::new();
        let network = rig.run(Action::CreateNetwork(request(json!({})))).unwrap();
        Self { rig, network }
    }

    fn group(&mut self) -> SecurityGroupId {
        self.rig.run(Action::CreateSecurityGroup(request(json!({})))).unwrap()
    }

    fn port(&mut self, groups: &[SecurityGroupId], more: Value) -> Result<PortId, Refusal> {
        let port = with(json!({ "network_id": self.network, "security_groups": groups }), more);
        self.rig.run(Action::CreatePort(request(port)))
    }

    /// A port of 64 addresses.
    fn wide_port(&mut self, group: SecurityGroupId, number: usize) -> Result<PortId, Refusal> {
        let pair =
            |it: usize| json!({ "ip_address": format!("2001:db8:aaaa:bbbb:cccc:dddd:{:x}:{it:x}", 0x1000 + number) });
        self.port(&[group], json!({ "allowed_address_pairs": Vec::from_iter((0x1000..0x1080).step_by(2).map(pair)) }))
    }

    fn rule(&mut self, group: SecurityGroupId, remote: SecurityGroupId) -> Result<Id<SecurityRule>, Refusal> {
        let rule = json!({ "security_group_id": group, "remote_group_id": remote, "direction": "ingress",
            "ethertype": "IPv6", "protocol": "tcp", "port_range_min": 1, "port_range_max": 1 });
        self.rig.run(Action::CreateSecurityRule(request(rule)))
    }

    /// Puts records in the store past all checks, as an older release may have.
    fn store(&mut self, edit: impl FnOnce(&mut Records)) {
        let mut records = self.rig.records().clone();
        edit(&mut records);
        self.rig.commits.push(records.take_changes());
        self.rig.restart_from(usize::MAX);
    }

    /// Rules that admit `remote`, each to another port.
    fn rules(&mut self, group: SecurityGroupId, remote: SecurityGroupId, count: u16) {
        let first = self.rule(group, remote).unwrap();
        self.store(|records| {
            for number in 2..=count {
                let mut rule = records.get(first).unwrap().clone();
                rule.id = Id::new(uuid::Uuid::from_u128(first.uuid().as_u128() ^ u128::from(number)));
                rule.allows.packets.max = serde_json::from_value(json!(number)).unwrap();
                records.put(rule);
            }
        });
    }

    /// A group of 900 rules that each admit 1,024 addresses.
    fn heavy_group(&mut self) -> SecurityGroupId {
        let [group, remote] = [self.group(), self.group()];
        (0..16).for_each(|number| _ = self.wide_port(remote, number).unwrap());
        self.rules(group, remote, 900);
        group
    }

    /// With the warnings that came with it.
    fn wiring(&mut self, protocol: ProtocolVersion) -> (Wiring, Vec<String>) {
        let profile = AgentProfile { protocol, ..profile(AgentKind::L2, "a") };
        self.rig.step(Input::Hello(L2_LINK, None, Hello { profile, seen: Epoch::default() }));
        let mut wiring = None;
        let mut warnings = Vec::new();
        for effect in self.rig.step(Input::Message(L2_LINK, ToController::PortsUp(Default::default()))) {
            match effect {
                Effect::Send(_, ToAgent::Wiring(sent)) => wiring = Some(sent),
                Effect::Warning(warning) => warnings.push(warning),
                _ => {}
            }
        }
        (wiring.unwrap(), warnings)
    }
}

fn bound() -> Value {
    json!({ "binding:host_id": "a" })
}

fn filter(wiring: &Wiring, port: PortId) -> &Filter {
    let Some(PortRules::Filter(filter)) = &wiring.ports[&port].site.as_ref().unwrap().rules else { panic!() };
    filter
}

#[test]
fn a_group_that_many_rules_admit_is_said_once_on_the_link_and_to_nftables() {
    let mut groups = Groups::new();
    let heavy = groups.heavy_group();
    let port = groups.port(&[heavy], bound()).unwrap();
    let (wiring, _) = groups.wiring(ProtocolVersion::V2);
    let script =
        dataplane::nftables::port_rules(&LinkName::of_port(port), wiring.ports[&port].site.as_deref()).unwrap();
    for text in [to_json(&wiring), script] {
        assert_eq!(text.matches("cccc:dddd:100f:107e").count(), 1);
        assert!(text.len() < 200_000, "{}", text.len());
    }
    assert!(serde_json::from_str::<Wiring>(&to_json(&wiring)).unwrap() == wiring);
}

#[test]
fn an_older_agent_gets_each_rules_addresses_in_that_rule_and_a_small_filter_is_the_same_for_all() {
    let mut groups = Groups::new();
    let [group, remote] = [groups.group(), groups.group()];
    groups.rules(group, remote, 3);
    let port = groups.port(&[group], bound()).unwrap();
    groups.port(&[remote], json!({ "allowed_address_pairs": [{ "ip_address": "2001:db8::1" }] })).unwrap();
    let written = |groups: &mut Groups, protocol| json!(filter(&groups.wiring(protocol).0, port));
    assert_eq!(written(&mut groups, ProtocolVersion::V1), written(&mut groups, ProtocolVersion::V2));

    groups.wide_port(remote, 0).unwrap();
    let [old, new] = [ProtocolVersion::V1, ProtocolVersion::V2].map(|protocol| written(&mut groups, protocol));
    let names = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned()).join(" ");
    assert_eq!([names(&old), names(&old["permits"][0])], ["permits sources", "direction packets remotes"]);
    assert_eq!(old["permits"][2]["remotes"].as_array().unwrap().len(), 65);
    // A new agent under an older controller comes to the same filter, and so to the same digest.
    assert_eq!(json!(serde_json::from_value::<Filter>(old).unwrap()), new);
}

#[test]
fn filters_that_would_outgrow_an_older_agents_frame_lose_rules_and_others_keep_theirs() {
    let mut groups = Groups::new();
    let [heavy, light] = [groups.heavy_group(), groups.group()];
    let bystander = groups.port(&[light], bound()).unwrap();
    groups.port(&[heavy], bound()).unwrap();
    assert_eq!(groups.wiring(ProtocolVersion::V1).1, [""; 0]);

    groups.port(&[heavy], bound()).unwrap();
    let (wiring, warnings) = groups.wiring(ProtocolVersion::V1);
    assert!(matches!(&warnings[..], [warning] if warning.contains("upgrade that agent")), "{warnings:?}");
    assert_eq!(filter(&wiring, bystander).permits.len(), 2);
    // Encoding it all would take seconds, and every rule that admits the group is as long as any other.
    let permits = || wiring.ports.keys().flat_map(|port| &filter(&wiring, *port).permits);
    let longest = permits().filter_map(|permit| permit.remotes.as_ref()).next().map(to_json).unwrap().len() + 128;
    assert!(permits().count() * longest < LARGEST_FRAME);
    assert_eq!(groups.wiring(ProtocolVersion::V2).1, [""; 0]);
}

#[test]
fn a_filter_cannot_pass_its_limit_of_rules_but_one_that_is_past_it_can_shrink() {
    let mut groups = Groups::new();
    let [large, small, remote] = [groups.group(), groups.group(), groups.group()];
    let port = groups.port(&[large], json!({})).unwrap();
    groups.rules(large, remote, 10_001);
    let limit = "A port's filter can hold at most 10000 rules.";
    assert_eq!(groups.port(&[large], json!({})).unwrap_err().to_string(), limit);
    let join = Action::UpdatePort(port, request(json!({ "security_groups": [large, small] })));
    assert_eq!(groups.rig.run::<Port>(join).unwrap_err().to_string(), limit);
    let rule = groups.rig.records().under::<SecurityRule, _>(large).next().unwrap().id;
    groups.rig.run::<SecurityRule>(Action::DeleteSecurityRule(rule)).unwrap();
}

#[test]
fn a_remote_group_cannot_grow_past_what_a_filter_that_admits_it_can_hold() {
    let mut groups = Groups::new();
    let [group, remote] = [groups.group(), groups.group()];
    let first = groups.wide_port(remote, 0).unwrap();
    groups.store(|records| {
        for number in 1..100_000 / 64 {
            let id = Id::new(uuid::Uuid::from_u128(number));
            records.put(Port { id, ..records.get(first).unwrap().clone() });
        }
    });
    groups.port(&[group], json!({})).unwrap();
    groups.rule(group, remote).unwrap();
    let refusal = groups.wide_port(remote, 1).unwrap_err().to_string();
    assert_eq!(refusal, "A port's filter can hold at most 100000 addresses of remote groups.");
}

#[test]
fn a_change_of_groups_is_active_only_once_the_l2_agent_has_loaded_it() {
    let mut groups = Groups::new();
    let group = groups.group();
    let rig = &mut groups.rig;
    rig.join(0, Vec::new());
    rig.step(Input::Hello(L2_LINK, None, Hello { profile: profile(AgentKind::L2, "a"), seen: Epoch::default() }));
    let id = rig.load_balancer(json!({}));
    rig.apply_all();
    let port = rig.records().get(id).unwrap().vips[0].port;
    for chosen in [vec![group], Vec::new()] {
        rig.run::<LoadBalancer>(Action::UpdateLoadBalancer(id, request(json!({ "vip_sg_ids": chosen })))).unwrap();
        rig.apply_all();
        assert_eq!(rig.status(id), Some(ProvisioningStatus::PendingUpdate));
        assert_eq!(rig.reason(id), "Its host, a, has not loaded the rules of its security groups.");

        let site = rig.records().site_of(rig.records().get(port).unwrap(), &mut Default::default()).unwrap();
        let site = (!chosen.is_empty()).then(|| Digest::of(&site));
        let orders = rig.orders.len();
        rig.step(Input::Message(L2_LINK, ToController::PortFilters([(port, site)].into())));
        assert_eq!(rig.orders.len(), orders + 1);
        rig.apply_all();
        assert_eq!(rig.status(id), Some(ProvisioningStatus::Active));
    }
}
