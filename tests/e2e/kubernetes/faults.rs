//! No fault makes a second load balancer, deletes one that is wanted, or changes an address.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use super::*;

/// Their ids, by their addresses.
fn ids(site: &Site) -> BTreeMap<String, String> {
    site.load_balancers().iter().map(|it| (text(&it["vip_address"]), text(&it["id"]))).collect()
}

/// With no pods, so it has its address as soon as it is ACTIVE.
fn add_idle(cluster: &ControlPlane, name: &str) -> String {
    cluster.add_service(name, "none", json!({ "lbaasd.io/members": "pods" }), json!({}))
}

#[track_caller]
fn address_of(cluster: &ControlPlane, path: &str) -> IpAddr {
    cluster.await_reason(path, "NoEndpoints");
    cluster.addresses(path)[0]
}

fn leads(replica: &Logged) -> bool {
    replica.log().contains("leading, in epoch")
}

#[test]
fn replicas_take_over_from_each_other_without_a_duplicate() {
    isolated(|| {
        let (site, cluster) = (Site::start(), ControlPlane::start(1));
        let mut replicas = Vec::from(["first", "second"].map(|name| site.controller(name, &cluster, &[])));
        let mut paths = vec![add_idle(&cluster, "before")];
        address_of(&cluster, &paths[0]);
        let before = ids(&site);
        replicas.sort_by_key(leads);
        assert_eq!(Vec::from_iter(replicas.iter().map(leads)), [false, true]);

        // The leader is paused in the middle of its work, and wakes after the other has taken over.
        paths.extend((0..12).map(|number| add_idle(&cluster, &format!("during-{number}"))));
        replicas[1].signal(Signal::SIGSTOP);
        paths.push(add_idle(&cluster, "after"));
        paths.iter().for_each(|path| _ = address_of(&cluster, path));
        let last = paths.remove(12);
        cluster.delete(&last);
        cluster.api.await_gone(&last);
        replicas[1].signal(Signal::SIGCONT);
        until("it knows that it no longer leads", || replicas[1].log().contains("the lease is lost"));

        assert!(replicas.remove(0).terminate().success());
        paths.push(add_idle(&cluster, "handed-back"));
        let addresses = BTreeMap::from_iter(paths.iter().map(|path| (address_of(&cluster, path).to_string(), path)));
        until("each Service has one load balancer", || ids(&site).keys().eq(addresses.keys()));
        assert!(before.iter().all(|(address, id)| ids(&site)[address] == *id));
    });
}

#[test]
fn nothing_is_lost_while_either_server_is_down() {
    isolated(|| {
        let (mut site, mut cluster) = cluster_with_pods(1);
        let controller = site.controller("controller", &cluster, &["--members", "pods"]);
        cluster.add_pod("a", "app", 1);
        let path = cluster.add_service("app", "app", json!({}), json!({}));
        let vip = cluster.await_serving(&path);
        let [doomed, forced] = ["doomed", "forced"].map(|name| add_idle(&cluster, name));
        let gone = [&doomed, &forced].map(|path| address_of(&cluster, path).to_string());
        let (mut open, mut expected) = (greeted(vip, GREETER), ids(&site));

        site.service.stop(Signal::SIGKILL);
        let new = add_idle(&cluster, "new");
        cluster.delete(&doomed);
        for name in ["new", "app", "doomed"] {
            cluster.await_warning(name, "lbaasd cannot be asked");
        }
        assert_eq!(cluster.addresses(&path), [vip]);
        site.service.launch(&Site::FLAGS);
        cluster.api.await_gone(&doomed);
        let address = address_of(&cluster, &new).to_string();
        expected.remove(&gone[0]);
        expected.insert(address.clone(), ids(&site)[&address].clone());
        assert_eq!((cluster.await_serving(&path), ids(&site)), (vip, expected.clone()));

        // The watches miss this, and the API server then forgets the events.
        controller.signal(Signal::SIGSTOP);
        cluster.kill_server();
        cluster.start_server();
        cluster.patch(&forced, json!({ "metadata": { "finalizers": null } }));
        cluster.delete(&forced);
        cluster.kill_server();
        controller.signal(Signal::SIGCONT);
        until("the controller has given up its lease", || controller.log().contains("the lease is lost"));
        assert_eq!(ids(&site), expected, "it cannot know that one has gone");
        cluster.start_server();
        expected.remove(&gone[1]);
        until("only the load balancer with no Service is deleted", || ids(&site) == expected);
        assert!(open.goes_on());
    });
}

#[test]
fn a_spent_quota_is_retried_and_changes_by_hand_are_undone() {
    isolated(|| {
        let (site, cluster) = cluster_with_pods(1);
        let _controller = site.controller("controller", &cluster, &["--members", "pods"]);
        cluster.add_pod("a", "app", 1);
        let first = add_idle(&cluster, "first");
        address_of(&cluster, &first);
        let path = cluster.add_service("app", "app", json!({}), json!({}));
        let vip = cluster.await_serving(&path);
        let tree = site.tree_at(vip);
        let quota = format!("quotas/{}", text(&tree["project_id"]));
        let set_quota =
            |limit: i32| site.service.expect(202, "PUT", &quota, json!({ "quota": { "load_balancer": limit } }));

        set_quota(2);
        let over = add_idle(&cluster, "over");
        cluster.await_warning("over", "The quota of 2");
        set_quota(3);
        address_of(&cluster, &over);

        site.service.delete(&format!("listeners/{}", text(&tree["listeners"][0]["id"])));
        until("the listener is made again", || site.tree_at(vip)["listeners"][0]["provisioning_status"] == "ACTIVE");
        greeted(vip, GREETER);

        // A lower address is free by then, and the quota is spent for a while.
        cluster.delete(&first);
        cluster.api.await_gone(&first);
        set_quota(1);
        site.service.delete(&format!("loadbalancers/{}?cascade=true", text(&tree["id"])));
        cluster.await_warning("app", "The quota of 1");
        set_quota(2);
        assert_eq!(cluster.await_serving(&path), vip);
        assert_ne!(site.tree_at(vip)["id"], tree["id"]);
        greeted(vip, GREETER);
    });
}

#[test]
fn two_clusters_in_one_project_leave_each_other_alone() {
    isolated(|| {
        let site = Site::start();
        let clusters = [1, 2].map(ControlPlane::start);
        let _controllers =
            [0, 1].map(|number| site.controller(&format!("controller-{number}"), &clusters[number], &[]));
        let by_hand = site.service.load_balancer(json!({}));
        let paths = clusters.each_ref().map(|cluster| add_idle(cluster, "same"));
        let addresses = [0, 1].map(|number| address_of(&clusters[number], &paths[number]));
        let mut expected = ids(&site);
        assert_eq!(expected.len(), 3);

        clusters[0].delete(&paths[0]);
        clusters[0].api.await_gone(&paths[0]);
        expected.remove(&addresses[0].to_string());
        // Each controller has looked for load balancers without a Service once it has undone a change by hand.
        let again = address_of(&clusters[0], &add_idle(&clusters[0], "again"));
        for vip in [again, addresses[1]] {
            site.service
                .update(&format!("loadbalancers/{}", ids(&site)[&vip.to_string()]), json!({ "admin_state_up": false }));
            until("it is enabled again", || site.tree_at(vip)["admin_state_up"] == true);
        }
        let mut left = ids(&site);
        left.remove(&again.to_string());
        assert_eq!(left, expected);
        assert!(expected.contains_key(&by_hand.vip.to_string()));
    });
}

#[test]
fn services_keep_the_addresses_that_another_controller_gave_them() {
    isolated(|| {
        let (site, cluster) = (Site::start(), ControlPlane::start(1));
        let file = "networks: [{name: tiny, subnet: 10.9.0.0/24, range: [10.9.0.10, 10.9.0.18], shared: true}]";
        commands::save(&site.service, file);
        commands::succeed(&site.service, "apply -f lb.yaml");
        let add = |name: String, address: Option<String>| {
            let path = cluster.add_service(
                &name,
                "none",
                json!({ "lbaasd.io/subnet": "tiny" }),
                json!({ "loadBalancerClass": null }),
            );
            let ingress = Vec::from_iter(address.map(|ip| json!({ "ip": ip })));
            cluster.patch(&format!("{path}/status"), json!({ "status": { "loadBalancer": { "ingress": ingress } } }));
            path
        };
        // Those without one come first by their names.
        let new = Vec::from_iter((0..4).map(|number| add(format!("a-{number}"), None)));
        let old = Vec::from_iter(
            (10..14).map(|number| (add(format!("b-{number}"), Some(format!("10.9.0.{number}"))), number)),
        );
        let outside = add("outside".into(), Some("10.9.0.99".into()));

        let _controller = site.controller("controller", &cluster, &["--default-class"]);
        for (path, number) in old {
            assert_eq!(address_of(&cluster, &path), ip(&format!("10.9.0.{number}")));
        }
        cluster.await_warning("outside", "It has lost the address 10.9.0.99");
        new.iter().chain([&outside]).for_each(|path| _ = address_of(&cluster, path));
        assert_eq!(ids(&site).len(), 9);
    });
}
