//! Subnets, and the addresses that ports get from them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::Action;
use crate::testing::*;

fn subnet(rig: &mut Rig, more: Value) -> Result<(NetworkId, SubnetId), Refusal> {
    let network = rig.run(Action::CreateNetwork(request(json!({}))))?;
    Ok((network, rig.run(Action::CreateSubnet(request(with(json!({ "network_id": network }), more))))?))
}

#[test]
fn every_address_but_the_gateways_is_given_out_once() {
    for (cidr, gateway, expected) in [("192.0.2.0/29", "192.0.2.3", 5), ("2001:db8::/125", "2001:db8::7", 6)] {
        let mut rig = Rig::new();
        let (network, subnet) = subnet(&mut rig, json!({ "cidr": cidr, "gateway_ip": gateway })).unwrap();
        let create = Action::CreatePort(request(json!({ "network_id": network })));
        let ports: Vec<PortId> = (0..expected).map(|_| rig.run(create.clone()).unwrap()).collect();
        let addresses: BTreeSet<String> =
            ports.iter().map(|id| rig.records().get(*id).unwrap().fixed_ips[0].ip_address.to_string()).collect();
        assert!(addresses.len() == expected && !addresses.contains(gateway), "{addresses:?}");
        assert_eq!(rig.run::<Port>(create), Err(Refusal::AddressesExhausted(subnet)));
    }
}

#[test]
fn a_subnet_that_cannot_work_is_refused_by_field() {
    let pools = |start, end| json!({ "allocation_pools": [{ "start": start, "end": end }] });
    for (more, field) in [
        (json!({ "cidr": "192.0.2.0/31" }), "cidr"),
        (json!({ "cidr": "169.254.169.0/24" }), "cidr"),
        (json!({ "ip_version": 6 }), "ip_version"),
        (json!({ "gateway_ip": "192.0.2.255" }), "gateway_ip"),
        (pools("192.0.2.1", "192.0.2.9"), "gateway_ip"),
        (pools("192.0.2.9", "192.0.2.2"), "allocation_pools"),
        (pools("192.0.2.9", "2001:db8::1"), "allocation_pools"),
        (json!({ "host_routes": [{ "destination": "::/0", "nexthop": "192.0.2.9" }] }), "host_routes"),
    ] {
        let refusal = subnet(&mut Rig::new(), with(json!({ "cidr": "192.0.2.0/24" }), more.clone())).unwrap_err();
        assert!(matches!(&refusal, Refusal::Invalid { field: named, .. } if named == field), "{more}: {refusal}");
    }
}

#[test]
fn a_port_that_the_caller_brought_outlives_its_load_balancer() {
    let mut rig = Rig::with_agent();
    let (network, _) = subnet(&mut rig, json!({ "cidr": "192.0.2.0/24" })).unwrap();
    let port: PortId = rig.run(Action::CreatePort(request(json!({ "network_id": network })))).unwrap();
    let id = rig.load_balancer(json!({ "vip_subnet_id": null, "vip_port_id": port }));
    assert_eq!(rig.run::<Port>(Action::DeletePort(port)), Err(Refusal::in_use(port, id)));
    rig.run::<LoadBalancer>(Action::DeleteLoadBalancer { id, cascade: false }).unwrap();
    rig.apply_all();
    rig.run::<Port>(Action::DeletePort(port)).unwrap();
}

#[test]
fn the_default_network_is_for_the_administrator_alone() {
    let mut rig = Rig::new();
    rig.caller.access = Access::Write;
    let refusal = rig.run::<LoadBalancer>(Action::CreateLoadBalancer(request(json!({ "vip_subnet_id": rig.subnet }))));
    assert!(matches!(refusal, Err(Refusal::Invalid { field, .. }) if field == "vip_subnet_id"));
}
