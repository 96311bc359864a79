//! What a load balancer's namespace gets from its network, subnet and port.

use crate::support::*;

const NETWORKS: &str = "/network/v2.0/networks";
const SUBNETS: &str = "/network/v2.0/subnets";

#[test]
fn the_link_has_the_ports_name_mac_and_mtu_and_follows_changes() {
    isolated(|| {
        let service = Service::start();
        let lb = service.load_balancer(json!({}));
        let port = service.show(&format!("/network/v2.0/ports/{}", lb.port));
        let inner = || sh(&format!("ip -n {} link show tap{:.11}", lb.namespace(), lb.port));
        assert!(inner().contains(&text(&port["mac_address"])) && inner().contains("mtu 1450"), "{}", inner());
        assert_eq!(haproxy_pids(""), [0; 0], "with no listener there is no process");

        service.change(&lb, &format!("{NETWORKS}/{}", service.network), json!({ "mtu": 9000 }));
        assert!(inner().contains("mtu 9000") && sh(&format!("ip link show tap{:.11}", lb.port)).contains("mtu 9000"));
    });
}

#[test]
fn replies_use_the_default_gateway_and_members_the_host_routes() {
    isolated(|| {
        let service = Service::start();
        let six = service.create(SUBNETS, json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        // The member is behind a router that is not the gateway, and the clients behind the gateway.
        until("the bridge exists", || link_names().len() > 1);
        plug_machine("router", &service.network, "10.77.0.2/16");
        sh(
            "ip -n router address add 198.51.100.7/32 dev lo; ip address add 203.0.113.5/32 dev lo; ip address add fd99::5/128 dev lo",
        );
        let member = Backend::on("far", within("router", || std::net::TcpListener::bind("198.51.100.7:80").unwrap()));
        let vips = json!({ "vip_address": "10.77.0.80", "additional_vips": [{ "subnet_id": six["id"], "ip_address": "fd77::80" }] });
        let lb = service.load_balancer(with(tree(json!({}), json!({}), &[&member]), vips));

        let subnet = format!("{SUBNETS}/{}", service.subnet);
        service
            .update(&subnet, json!({ "host_routes": [{ "destination": "198.51.100.0/24", "nexthop": "10.77.0.2" }] }));
        service.settle(&lb);
        assert_eq!(curl(&format!("--interface 203.0.113.5 {}", lb.url())), "far");
        assert_eq!(curl("--interface fd99::5 http://[fd77::80]"), "far");

        service.change(&lb, &subnet, json!({ "host_routes": [] }));
        assert!(!sh(&format!("ip -n {} route", lb.namespace())).contains("198.51.100"));
    });
}

#[test]
fn a_reused_address_is_announced_with_its_new_mac() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let six = service.create(SUBNETS, json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        let vips = json!({ "vip_address": "10.77.0.80", "additional_vips": [{ "subnet_id": six["id"], "ip_address": "fd77::80" }] });
        // The bridge forgets its neighbours when its last port goes.
        service.load_balancer(json!({ "vip_address": "10.77.0.81" }));
        let first = service.load_balancer(with(tree(json!({}), json!({}), &[&a]), vips.clone()));
        assert!(fetch("http://10.77.0.80").is_ok() && fetch("http://[fd77::80]").is_ok());
        service.delete(&format!("{}?cascade=true", first.path()));
        service.await_gone(&first.path());

        let second = service.load_balancer(vips);
        let mac = text(&service.show(&format!("/network/v2.0/ports/{}", second.port))["mac_address"]);
        for address in ["10.77.0.80", "fd77::80"] {
            until("the host has learnt the new MAC without asking", || {
                sh(&format!("ip neighbour show {address}")).contains(&mac)
            });
        }
    });
}

#[test]
fn the_first_connection_after_active_works_on_ipv6() {
    isolated(|| {
        let service = Service::start();
        let six = service.create(SUBNETS, json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        let a = Backend::at("a", "[fd77::1]:0".parse().unwrap());
        for _ in 0..20 {
            let lb =
                service.load_balancer(with(tree(json!({}), json!({}), &[&a]), json!({ "vip_subnet_id": six["id"] })));
            assert_eq!(fetch(&lb.url()).unwrap(), "a");
        }
    });
}

#[test]
fn a_member_on_another_network_gets_a_port_there_for_as_long_as_it_is_needed() {
    isolated(|| {
        let service = Service::start();
        let network = text(&service.create(NETWORKS, json!({}))["id"]);
        let pools = json!([{ "start": "192.0.2.100", "end": "192.0.2.199" }]);
        let subnet = service
            .create(SUBNETS, json!({ "network_id": network, "cidr": "192.0.2.0/24", "allocation_pools": pools }));
        let lb = service.simple(json!({}), json!({}), &[]);
        let member = service
            .add(&lb.members(), json!({ "address": "192.0.2.7", "protocol_port": 80, "subnet_id": subnet["id"] }));
        service.settle(&lb);
        plug_machine("member", &network, "192.0.2.7/24");
        let _backend = Backend::on("inner", within("member", || std::net::TcpListener::bind("192.0.2.7:80").unwrap()));
        assert_eq!(fetch(&lb.url()).unwrap(), "inner");
        let twin = service.create(NETWORKS, json!({}));
        let twin = service.create(SUBNETS, json!({ "network_id": twin["id"], "cidr": "10.77.0.0/24" }));
        assert!(
            service
                .refusal(400, "POST", &lb.members(), with(host_member(80), json!({ "subnet_id": twin["id"] })))
                .contains("overlaps")
        );
        service.expect(409, "DELETE", &format!("{NETWORKS}/{network}"), Value::Null);

        service.delete(&member);
        service.settle(&lb);
        assert_eq!(link_names().iter().filter(|name| name.starts_with("tap")).count(), 1);
        service.delete(&format!("{NETWORKS}/{network}"));
    });
}

#[test]
fn a_disabled_port_is_down_until_it_is_enabled() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let port = format!("/network/v2.0/ports/{}", lb.port);
        for (enabled, status) in [(false, "DOWN"), (true, "ACTIVE")] {
            service.change(&lb, &port, json!({ "admin_state_up": enabled }));
            until("the port's status follows", || service.show(&port)["status"] == status);
            until("its link follows", || {
                sh(&format!("ip link show tap{:.11}", lb.port)).contains("state UP") == enabled
            });
        }
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
    });
}

#[test]
fn bad_input_gets_neutrons_status_and_type_and_changes_nothing() {
    isolated(|| {
        let service = Service::start();
        let path = |rest: &str| format!("/network/v2.0/{rest}");
        let [(small, subnet), (other, overlapping)] =
            ["192.0.2.0/30", "192.0.2.0/24"].map(|cidr| crate::switches::network(&service, json!({}), cidr));
        service.update(&format!("{NETWORKS}/{}", service.network), json!({ "router:external": true }));
        let router = service.add(&path("routers"), json!({}));
        let interface =
            service.expect(200, "PUT", &format!("{router}/add_router_interface"), json!({ "subnet_id": subnet }));
        let port = service.create(&path("ports"), json!({ "network_id": small }));
        let lb = service.load_balancer(json!({}));
        let rule = |more| json!({ "security_group_rule": with(json!({ "security_group_id": port["security_groups"][0], "direction": "egress" }), more) });
        let outside =
            json!({ "network_id": other, "fixed_ips": [{ "subnet_id": overlapping, "ip_address": "10.0.0.9" }] });
        let floating = json!({ "floatingip": { "floating_network_id": service.network, "port_id": port["id"] } });

        let everything = || {
            ["networks", "subnets", "ports", "routers", "floatingips", "security-groups"]
                .map(|list| service.get(&path(list)))
        };
        until("the VIP's port is up", || service.show(&path(&format!("ports/{}", lb.port)))["status"] == "ACTIVE");
        let before = everything();
        for (method, path, body, status, kind) in [
            ("PUT", format!("{router}/add_router_interface"), json!({ "subnet_id": overlapping }), 400, "BadRequest"),
            ("POST", path("ports"), json!({ "port": outside }), 400, "InvalidIpForSubnet"),
            ("POST", path("ports"), json!({ "port": { "network_id": small } }), 409, "IpAddressGenerationFailure"),
            ("DELETE", format!("{NETWORKS}/{}", text(&small)), Value::Null, 409, "NetworkInUse"),
            ("DELETE", format!("{SUBNETS}/{}", text(&subnet)), Value::Null, 409, "SubnetInUse"),
            ("DELETE", path(&format!("ports/{}", text(&interface["port_id"]))), Value::Null, 409, "ServicePortInUse"),
            ("DELETE", path(&format!("ports/{}", lb.port)), Value::Null, 409, "PortInUse"),
            ("DELETE", router.clone(), Value::Null, 409, "RouterInUse"),
            (
                "DELETE",
                path(&format!("security-groups/{}", text(&port["security_groups"][0]))),
                Value::Null,
                409,
                "SecurityGroupInUse",
            ),
            ("POST", path("floatingips"), floating, 404, "ExternalGatewayForFloatingIPNotFound"),
            ("POST", path("security-group-rules"), rule(json!({})), 409, "SecurityGroupRuleExists"),
            (
                "POST",
                path("security-group-rules"),
                rule(json!({ "protocol": "tcp", "port_range_min": 9 })),
                400,
                "SecurityGroupInvalidPortRange",
            ),
            (
                "POST",
                path("security-group-rules"),
                rule(json!({ "remote_ip_prefix": "::/0" })),
                400,
                "SecurityGroupRuleParameterConflict",
            ),
        ] {
            assert_eq!(service.expect(status, method, &path, body)["NeutronError"]["type"], kind, "{method} {path}");
        }
        assert_eq!(everything(), before);
    });
}

#[test]
fn tags_are_added_and_removed_one_by_one_and_none_is_lost() {
    isolated(|| {
        let service = Service::start();
        let group = service.create("/network/v2.0/security-groups", json!({ "name": "web" }));
        let tags = format!("/network/v2.0/security_groups/{}/tags", text(&group["id"]));
        let status = |method, tag: &str| service.call(method, &format!("{tags}/{tag}"), Value::Null).status;
        std::thread::scope(|scope| {
            for number in 0..20 {
                scope.spawn(move || assert_eq!(status("PUT", &number.to_string()), 201));
            }
        });
        assert_eq!(service.get(&tags)["tags"].as_array().unwrap().len(), 20);
        assert_eq!(["GET", "DELETE", "GET", "DELETE"].map(|method| status(method, "7")), [204, 204, 404, 404]);
        service.expect(204, "DELETE", &tags, Value::Null);
        assert_eq!(status("PUT", "a%20b"), 201);
        assert_eq!(service.expect(200, "POST", &tags, json!({ "tags": ["c", "a b"] }))["tags"], json!(["a b", "c"]));
    });
}
