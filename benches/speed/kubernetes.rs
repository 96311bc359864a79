//! `lbaasd kubernetes` on a real control plane, against the same load balancers made through the API.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::time::Duration;

use crate::client::{self, connections, create_patiently};
use crate::measure::{in_turns, median, poll_gently, share_out, timed};
use crate::process::{pss, total_cpu};
use crate::report::{Target, memory, time};
use crate::support::kubernetes::*;
use crate::support::*;
use crate::wrk::Wrk;
use crate::{Run, floor, member};

const CLIENTS: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);

pub fn run(run: &Run) {
    let (site, cluster) = (Site::start(), ControlPlane::start(1));
    cluster.add_nodes(2);
    cluster.run_pods(2, test_images);
    let controller = site.controller("pods", &cluster, &["--members", "pods"]);
    one_service(run, &site, &cluster);
    rolling_update(run, &cluster);
    controller.terminate();
    drop(cluster);

    let cluster = ControlPlane::start(2);
    many_services(run, &site, &cluster);
}

/// The changes of Services from now on. Polling would take the API server's time.
fn watch_services(cluster: &ControlPlane) -> impl Iterator<Item = Value> + use<> {
    let version = text(&cluster.get(SERVICES)["metadata"]["resourceVersion"]);
    let url = format!("{}{SERVICES}?watch=true&resourceVersion={version}&timeoutSeconds=900", cluster.api.origin);
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let lines = BufReader::new(client.get(url).call().unwrap().into_body().into_reader()).lines();
    lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["object"].take())
}

/// Its name and address, once its status says that it serves.
fn served(service: Value) -> Option<(String, IpAddr)> {
    let address = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?.parse().unwrap();
    (condition(&service["status"], "lbaasd.io/Ready")["status"] == "True")
        .then(|| (text(&service["metadata"]["name"]), address))
}

/// What a Service with one port turns into.
fn same_tree(site: &Site, members: Vec<Value>) -> Value {
    let check = json!({ "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 2 });
    let pool = json!({ "protocol": "TCP", "members": members, "healthmonitor": check });
    let subnet = &site.service.show_all("/network/v2.0/subnets?name=lan")[0]["id"];
    with(tree(json!({ "protocol": "TCP" }), pool, &[]), json!({ "vip_subnet_id": subnet }))
}

fn http_port() -> Value {
    json!({ "ports": [{ "port": 80, "targetPort": 3000 }] })
}

fn one_service(run: &Run, site: &Site, cluster: &ControlPlane) {
    cluster.add_pod("only", "only", 1);
    let pod = &cluster.get(&format!("{PODS}/only"))["status"]["podIP"];
    let fields = same_tree(site, vec![json!({ "address": pod, "protocol_port": 3000 })]);
    let api = client::connect(&site.service);
    let by_service = |round: usize| {
        let (name, changes) = (format!("one-{round}"), watch_services(cluster));
        let (time, path) = timed(|| {
            let path = cluster.add_service(&name, "only", json!({}), http_port());
            floor::await_200(changes.filter_map(served).find(|it| it.0 == name).unwrap().1);
            path
        });
        cluster.delete(&path);
        cluster.api.await_gone(&path);
        time
    };
    let directly = |_| {
        let (time, created) = timed(|| {
            let created = Balancer::from(&api.create("loadbalancers", fields.clone()));
            floor::await_200(created.vip);
            created
        });
        client::remove(&api, &created.path());
        time
    };
    let times = in_turns(run.size(41, 3), [&by_service as &dyn Fn(usize) -> f64, &directly], |side, round| {
        floor::let_the_kernel_tidy();
        side(round)
    });
    run.report.ratio(
        "A new Service has its address and answers, against a POST",
        time,
        times.map(median),
        Target::AtMost(5.0),
    );
}

fn rolling_update(run: &Run, cluster: &ControlPlane) {
    let pods = run.size(20, 3);
    cluster.roll_out("web", pods, "old");
    let service = cluster.add_service("web", "web", json!({}), http_port());
    cluster.install_gateway_api();
    let objects = [
        ("GatewayClass", json!({ "controllerName": "lbaasd.io/gateway" })),
        (
            "Gateway",
            json!({ "gatewayClassName": "web", "listeners": [{ "name": "http", "port": 80, "protocol": "HTTP" }] }),
        ),
        (
            "HTTPRoute",
            json!({ "parentRefs": [{ "name": "web" }], "rules": [{ "backendRefs": [{ "name": "web", "port": 80 }] }] }),
        ),
    ];
    for (kind, spec) in objects {
        cluster.apply(&json!({ "apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": { "name": "web" }, "spec": spec }).to_string());
    }
    let gateway = format!("{GATEWAY_API}/gateways/web");
    for (kind, path) in [("Service", &service), ("Gateway", &gateway)] {
        let wrk =
            Wrk::start(&format!("http://{}", cluster.await_serving(path)), &["-c32", "-d300s", "--timeout", "10s"]);
        let (took, ()) = timed(|| cluster.roll_out("web", pods, kind));
        let outcome = wrk.interrupt();
        let found = format!("{} of {} in {}", outcome.failed, outcome.requests, time(took));
        run.report.check(
            &format!("Requests that fail while {pods} pods are replaced, by a {kind}"),
            &found,
            "none",
            outcome.failed == 0 && outcome.requests > 0,
        );
    }
    for path in [service, gateway] {
        cluster.delete(&path);
        cluster.api.await_gone(&path);
    }
}

/// The nodes are addresses of the router's, where one server answers on every node port.
fn many_services(run: &Run, site: &Site, cluster: &ControlPlane) {
    let (count, nodes) = (run.size(500, 10), run.size(100, 5));
    sh("ip route add local 10.80.0.0/24 dev lo");
    let sections = "frontend nodes\n bind :30000-32767\n http-request return status 200\n";
    let _server = member::haproxy("nodes", &[], sections, "10.80.0.1:32767".parse().unwrap());
    let addresses = Vec::from_iter((1..=nodes).map(|number| format!("10.80.0.{number}")));
    for (number, address) in addresses.iter().enumerate() {
        cluster.add_node_object(&format!("node-{number}"), std::slice::from_ref(address));
    }
    let apis = connections(&site.service, CLIENTS);
    let fields = same_tree(
        site,
        addresses.iter().map(|address| json!({ "address": address, "protocol_port": 30_000 })).collect(),
    );
    let (directly, made) = timed(|| {
        let made =
            share_out(&apis, count, |api, _| Balancer::from(&create_patiently(api, "loadbalancers", fields.clone())));
        for balancer in &made {
            poll_gently("it serves", PAUSE, || apis[0].show(&balancer.path())["serving_status"] == "SERVING");
        }
        made
    });
    share_out(&apis, count, |api, number| client::remove(api, &made[number].path()));
    // The kernel frees their namespaces in the background.
    std::thread::sleep(Duration::from_secs(run.size(10, 0)));

    let project = text(&site.service.show_all("/identity/v3/projects?name=shop")[0]["id"]);
    let quota =
        json!({ "quota": { "loadbalancer": -1, "listener": -1, "pool": -1, "member": -1, "healthmonitor": -1 } });
    site.service.expect(202, "PUT", &format!("quotas/{project}"), quota);
    let controller = site.controller("nodes", cluster, &[]);
    until("it leads", || controller.log().contains("leading"));
    let (mut changes, mut all) = (watch_services(cluster).filter_map(served), BTreeSet::new());
    let (by_services, ()) = timed(|| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                share_out(&[(); CLIENTS], count, |(), number| {
                    cluster.add_service(&format!("many-{number}"), "none", json!({}), http_port())
                })
            });
            while all.len() < count {
                all.insert(changes.next().unwrap());
            }
        });
    });
    assert!(all.iter().all(|(_, vip)| answers(*vip, Duration::from_secs(20))), "one of them does not answer");
    let what = format!("{count} Services on {nodes} nodes serve, against as many POSTs");
    run.report.ratio(&what, time, [by_services, directly], Target::AtMost(2.0));
    let [cpu, size] = [time(total_cpu(controller.pid())), memory(pss(&[controller.pid()]))];
    run.report.note(&format!("`lbaasd kubernetes` took {cpu} of CPU time for those, and holds {size}"));
}
