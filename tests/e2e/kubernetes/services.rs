//! What a Service's fields and annotations do to its traffic.

use super::*;

fn tcp_and_udp() -> Value {
    json!([{ "name": "tcp", "port": GREETER }, { "name": "udp", "port": GREETER, "protocol": "UDP" }])
}

#[test]
fn a_service_carries_three_protocols_in_two_families_through_node_ports() {
    isolated(|| {
        let (site, cluster, _proxies) = cluster_with_kube_proxy(1);
        sh(DROP_SCTP_ABORTS);
        let _controller = site.controller_as_in_a_pod(&cluster);
        cluster.add_pod("a", "app", 1);
        let mut ports = tcp_and_udp();
        ports.as_array_mut().unwrap().push(json!({ "name": "sctp", "port": 3868, "protocol": "SCTP" }));
        let spec = json!({ "ports": ports, "ipFamilyPolicy": "RequireDualStack", "loadBalancerIP": "192.168.5.222" });
        let path = cluster.add_service("all", "app", json!({}), spec);
        let foreign =
            cluster.add_service("foreign", "app", json!({}), json!({ "loadBalancerClass": "other.example/lb" }));
        let classless = cluster.add_service("classless", "app", json!({}), json!({ "loadBalancerClass": null }));

        assert_eq!(cluster.await_serving(&path), ip("192.168.5.222"));
        let v6 = &site.tree_at(ip("192.168.5.222"))["additional_vips"][0]["ip_address"];
        let ingress = json!([{ "ip": "192.168.5.222", "ipMode": "Proxy" }, { "ip": v6, "ipMode": "Proxy" }]);
        assert_eq!(cluster.get(&path)["status"]["loadBalancer"]["ingress"], ingress);
        for vip in cluster.addresses(&path) {
            assert_eq!((greeted(vip, GREETER).member, udp_member(vip)), ("a".into(), "a".into()));
        }
        await_sctp_answer(ip("192.168.5.222"), 5000);
        for other in [foreign, classless] {
            let service = cluster.get(&other);
            assert_eq!(
                (&service["status"], &service["metadata"]["finalizers"]),
                (&json!({ "loadBalancer": {} }), &Value::Null)
            );
        }

        assert_eq!(cluster.get(&path)["metadata"]["finalizers"], json!(["lbaasd.io/load-balancer"]));
        cluster.delete(&path);
        cluster.api.await_gone(&path);
        assert_eq!(site.load_balancers(), [Value::Null; 0]);
    });
}

#[test]
fn source_ranges_and_affinity_hold_for_pods_as_members() {
    isolated(|| {
        let (site, cluster) = cluster_with_pods(2);
        let _controller = site.controller("controller", &cluster, &["--members", "pods", "--default-class"]);
        cluster.add_pod("a", "app", 1);
        cluster.add_pod("b", "app", 2);
        let spec = json!({ "loadBalancerClass": null, "ports": tcp_and_udp(), "ipFamilyPolicy": "PreferDualStack" });
        let path = cluster.add_service("app", "app", json!({}), spec);
        let v4 = cluster.await_serving(&path);
        let v6 = cluster.addresses(&path)[1];
        until("both pods get clients", || members_of(&Conversation::many((v4, GREETER), 8)) == "a=4 b=4");

        cluster.patch(&path, json!({ "spec": { "sessionAffinity": "ClientIP" } }));
        until("a client stays with one pod", || !members_of(&Conversation::many((v4, GREETER), 8)).contains(' '));
        until("also by UDP", || !tally((0..8).map(|_| udp_member(v4))).contains(' '));

        let is_open = |vip| Conversation::open_within((vip, GREETER), Duration::from_secs(1)).is_ok();
        let allow = |range: &str| cluster.patch(&path, json!({ "spec": { "loadBalancerSourceRanges": [range] } }));
        allow("192.168.5.11/32");
        until("the router is kept out", || !is_open(v4) && !is_open(v6));
        within("node-1", || greeted(v4, GREETER));
        allow("fd05::1/128");
        until("only its IPv6 address is let in", || is_open(v6) && !is_open(v4));

        // With no VIP in the family of any range, nobody may come in.
        cluster.patch(&path, json!({ "spec": { "ipFamilyPolicy": "SingleStack" } }));
        until("it has one address, the same as before", || cluster.addresses(&path) == [v4]);
        cluster.await_reason(&path, "NotServing");
        assert!(!is_open(v4));
    });
}

#[test]
fn annotations_choose_how_traffic_is_forwarded() {
    isolated(|| {
        let (site, cluster, _proxies) = cluster_with_kube_proxy(1);
        let _controller = site.controller("controller", &cluster, &[]);
        cluster.add_pod("a", "app", 1);
        let serve = |name: &str, annotations: Value, spec: Value| {
            let path = cluster.add_service(name, "app", annotations, spec);
            let vip = cluster.await_serving(&path);
            (vip, text(&cluster.get(&path)["status"]["loadBalancer"]["ingress"][0]["ipMode"]))
        };
        let client = ip(ROUTER[0]);

        for version in ["v1", "v2"] {
            let spec = json!({ "ports": [{ "port": 80, "targetPort": 7001 }] });
            let (vip, mode) = serve(version, json!({ "lbaasd.io/proxy-protocol": version }), spec);
            assert_eq!((greeted(vip, 80).seen_from, &*mode), (client, "Proxy"));
        }

        let (vip, mode) =
            serve("nat", json!({ "lbaasd.io/forwarding": "nat", "lbaasd.io/members": "pods" }), json!({}));
        assert_eq!((greeted(vip, GREETER).seen_from, &*mode), (vip, "Proxy"));
        assert_eq!(haproxy_pids(&text(&site.tree_at(vip)["id"])), [0; 0]);

        let spec = json!({ "externalTrafficPolicy": "Local", "ports": tcp_and_udp() });
        let (vip, mode) = serve("direct", json!({ "lbaasd.io/forwarding": "direct" }), spec);
        assert_eq!((greeted(vip, GREETER).seen_from, &*mode, udp_member(vip)), (client, "VIP", "a".into()));

        let annotations = json!({ "lbaasd.io/subnet": "lan6", "lbaasd.io/addresses": "fd05::2aa" });
        let (vip, _) = serve("six", annotations, json!({ "ipFamilies": ["IPv6"] }));
        assert_eq!((vip, greeted(vip, GREETER).member), (ip("fd05::2aa"), "a".into()));

        let _second_host = site.add_host();
        let (vip, _) = serve("pair", json!({ "lbaasd.io/topology": "active-standby" }), json!({}));
        let hosts = site.tree_at(vip)["hosts"].as_array().unwrap().len();
        assert_eq!((hosts, greeted(vip, GREETER).member), (2, "a".into()));
    });
}

#[test]
fn a_mistake_is_an_event_and_costs_no_load_balancer() {
    isolated(|| {
        let (site, cluster) = cluster_with_pods(1);
        let _controller = site.controller("controller", &cluster, &["--members", "pods"]);
        let path = cluster.add_service("app", "app", json!({}), json!({}));
        // Some programs need the address before they start their pods.
        cluster.await_reason(&path, "NoEndpoints");
        let vip = cluster.addresses(&path)[0];
        cluster.add_pod("a", "app", 1);
        assert_eq!(cluster.await_serving(&path), vip);
        let mut conversation = greeted(vip, GREETER);

        let annotate =
            |name: &str, value: Value| cluster.patch(&path, json!({ "metadata": { "annotations": { name: value } } }));
        let taken = cluster.await_serving(&cluster.add_service("other", "app", json!({}), json!({})));
        for (name, value, words) in [
            ("lbaasd.io/forwarding", "fast", "is 'fast', but must be one of proxy, nat, direct"),
            ("lbaasd.io/sbunet", "lan", "there is no such annotation"),
            ("lbaasd.io/subnet", "wan", "There is no subnet 'wan'"),
            ("lbaasd.io/addresses", "192.0.2.1", "is not in the subnet 'lan'"),
            ("lbaasd.io/addresses", "192.168.5.77", "allocation pools"),
            ("lbaasd.io/addresses", &taken.to_string(), "is already in use"),
        ] {
            annotate(name, value.into());
            cluster.await_warning("app", words);
            annotate(name, Value::Null);
            assert_eq!(cluster.await_serving(&path), vip);
        }
        assert!(conversation.goes_on());

        annotate("lbaasd.io/addresses", SPARE_ADDRESS.into());
        until("it has the new address", || cluster.addresses(&path) == [ip(SPARE_ADDRESS)]);
        greeted(ip(SPARE_ADDRESS), GREETER);
        assert_eq!(site.load_balancers().len(), 2);

        // The router no longer leads to the pods.
        sh("ip route replace unreachable 10.244.1.0/24");
        let dark = cluster.add_service("dark", "app", json!({}), json!({}));
        cluster.await_warning("dark", "serves no client");
        assert_eq!(cluster.addresses(&dark), [vip; 0]);

        cluster.patch(&path, json!({ "spec": { "type": "ClusterIP" } }));
        until("it is let go", || cluster.get(&path)["metadata"]["finalizers"].is_null());
        assert_eq!((&cluster.get(&path)["status"], site.load_balancers().len()), (&json!({ "loadBalancer": {} }), 2));
    });
}
