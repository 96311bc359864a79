//! Nodes and pods that come and go under traffic.

use super::*;

fn set_node(cluster: &ControlPlane, number: usize, changes: Value) {
    let part = if changes["status"].is_null() { "" } else { "/status" };
    cluster.patch(&format!("/api/v1/nodes/node-{number}{part}"), changes);
}

#[test]
fn a_departing_node_drains_and_local_traffic_goes_only_to_nodes_with_pods() {
    isolated(|| {
        let (site, cluster, mut proxies) = cluster_with_kube_proxy(2);
        let _controller = site.controller("controller", &cluster, &[]);
        cluster.add_pod("a", "app", 1);
        let vip = cluster.await_serving(&cluster.add_service("app", "app", json!({}), json!({})));
        site.await_members(vip, "node-1=1 node-2=1");
        // kube-proxy on the other node gives a connection that node's address.
        let through_second = |it: &Conversation| it.seen_from == ip(&node_addresses(2)[0]);
        let mut open = eventually("the second node is used", || Some(greeted(vip, GREETER)).filter(through_second));

        set_node(&cluster, 2, json!({ "spec": { "unschedulable": true } }));
        site.await_members(vip, "node-1=1 node-2=0");
        assert!(open.goes_on() && !Conversation::many((vip, GREETER), 6).iter().any(through_second));
        set_node(&cluster, 2, json!({ "status": { "conditions": [{ "type": "Ready", "status": "False" }] } }));
        site.await_members(vip, "node-1=1");
        assert!(open.goes_on());
        set_node(&cluster, 2, json!({ "status": { "conditions": [{ "type": "Ready", "status": "True" }] } }));
        set_node(&cluster, 2, json!({ "spec": { "unschedulable": false } }));

        let path = cluster.add_service("local", "app", json!({}), json!({ "externalTrafficPolicy": "Local" }));
        let vip = cluster.await_serving(&path);
        site.await_members(vip, "node-1=1");
        assert_eq!(greeted(vip, GREETER).seen_from, vip, "no node has changed the address");
        cluster.add_pod("b", "app", 2);
        cluster.add_pod("c", "app", 2);
        site.await_members(vip, "node-1=1 node-2=2");
        let on_first = || Conversation::many((vip, GREETER), 9).iter().filter(|it| it.member == "a").count();
        until("each pod gets a third", || {
            Conversation::open_within((vip, GREETER), Duration::from_secs(1)).is_ok() && on_first() == 3
        });

        // Its rules stay, so only the health check port tells that it has gone.
        proxies.pop();
        until("the second node is left out", || on_first() == 9);
    });
}

#[test]
fn members_are_reached_through_the_subnet_that_a_flag_names() {
    isolated(|| {
        let (site, cluster) = cluster_with_pods(1);
        let subnet = text(&site.service.show_all("/network/v2.0/subnets?name=spare")[0]["id"]);
        let routes = json!({ "host_routes": [{ "destination": "10.244.0.0/16", "nexthop": "192.168.8.1" }] });
        site.service.update(&format!("/network/v2.0/subnets/{subnet}"), routes);
        let flags = ["--members", "pods", "--member-subnet", "spare"];
        let _controller = site.controller("controller", &cluster, &flags);
        cluster.add_pod("a", "app", 1);
        let vip = cluster.await_serving(&cluster.add_service("app", "app", json!({}), json!({})));
        let spare: ipnet::IpNet = "192.168.8.0/24".parse().unwrap();
        assert!(!spare.contains(&vip) && spare.contains(&greeted(vip, GREETER).seen_from));
    });
}

#[test]
fn a_terminating_pod_drains_and_a_rolling_update_fails_no_request() {
    isolated(|| {
        let (site, cluster) = cluster_with_pods(2);
        let _controller = site.controller("controller", &cluster, &["--members", "pods"]);
        cluster.add_pod("a", "app", 1);
        let vip = cluster.await_serving(&cluster.add_service("app", "app", json!({}), json!({})));
        let mut open = greeted(vip, GREETER);
        cluster.add_pod("b", "app", 2);
        site.await_members(vip, "a=1 b=1");
        cluster.delete(&format!("{PODS}/a"));
        site.await_members(vip, "a=0 b=1");
        assert_eq!(members_of(&Conversation::many((vip, GREETER), 4)), "b=4");
        assert!(open.goes_on());
        drop(open);
        site.await_members(vip, "b=1");

        let path =
            cluster.add_service("web", "web", json!({}), json!({ "ports": [{ "port": 80, "targetPort": 3000 }] }));
        cluster.roll_out("web", 4, "old");
        let url = format!("http://{}", cluster.await_serving(&path));
        let (load, old) = (Load::start(&url), fetch(&url).unwrap());
        cluster.roll_out("web", 4, "new");
        load.assert_none_failed();
        assert!(!spread(&url, 12).contains(&old));
    });
}
