//! The real binary on a real integration bridge, with the simulation's fake cloud behind real HTTP.
//! `scripts/openstack` has the real services.

use std::sync::{Arc, Mutex};

use lbaasd::sim::fake_cloud::{FakeCloud, OWN};

use crate::support::*;

const CLOUD: &str = "127.0.0.1:5000";
/// While this file exists, the cloud shows no port as wired.
const AGENT_IS_STOPPED: &str = "/run/cloud-agent-is-stopped";

fn serve(cloud: &Arc<Mutex<FakeCloud>>) -> tokio::runtime::Runtime {
    let cloud = cloud.clone();
    let answer = async move |parts: axum::http::request::Parts, body: axum::body::Bytes| {
        let mut cloud = cloud.lock().unwrap();
        cloud.show_bound_ports_as(if std::path::Path::new(AGENT_IS_STOPPED).exists() { "DOWN" } else { "ACTIVE" });
        cloud.answer(&axum::http::Request::from_parts(parts, body)).map(axum::body::Body::from)
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(CLOUD)).unwrap();
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    runtime
}

/// The cloud, what serves it, and lbaasd.
pub fn start_in_a_cloud() -> (Arc<Mutex<FakeCloud>>, tokio::runtime::Runtime, Daemon) {
    start_in_a_cloud_with(&[])
}

pub fn start_in_a_cloud_with(ports: &[Value]) -> (Arc<Mutex<FakeCloud>>, tokio::runtime::Runtime, Daemon) {
    sh(&format!(
        "{START_OVS}; ovs-vsctl add-br br-int -- set Bridge br-int datapath_type=netdev -- set Port br-int tag=1
         ip address add 10.0.1.1/24 dev br-int; ip link set br-int up mtu 1400
         echo 'clouds: {{c: {{auth: {{auth_url: \"http://{CLOUD}\", username: u, password: p, project_name: service}}}}}}' > /run/clouds.yaml
         printf \"host = 'here'\\novs_datapath = 'netdev'\\n[openstack]\\ncloud = 'c'\\nclouds_file = '/run/clouds.yaml'\" > /run/lbaasd.toml"
    ));
    let cloud = Arc::new(Mutex::new(FakeCloud::new(&format!("http://{CLOUD}"))));
    ports.iter().for_each(|port| cloud.lock().unwrap().put("ports", port.clone()));
    let server = serve(&cloud);
    let lbaasd =
        Daemon(lbaasd().args(["serve", "--state-dir", "/run/state", "--config", "/run/lbaasd.toml"]).spawn().unwrap());
    until("lbaasd serves", || fetch(&format!("{ORIGIN}/healthcheck")).is_ok());
    (cloud, server, lbaasd)
}

#[test]
fn a_port_is_made_bound_plugged_served_and_given_back_and_an_outage_is_a_clear_503() {
    isolated(|| {
        let (cloud, mut server, _lbaasd) = start_in_a_cloud();
        let member = Backend::at("member", "10.0.1.1:0".parse().unwrap());
        let [alpha, beta, stranger] = ["alpha", "beta", "stranger"].map(|token| {
            let mut api = Api::anonymous();
            api.token = token.into();
            api
        });
        let fields = with(tree(json!({}), json!({}), &[&member]), json!({ "vip_subnet_id": OWN }));
        sh(&format!("touch {AGENT_IS_STOPPED}"));
        let lb = Balancer::from(&alpha.create("loadbalancers", fields.clone()));
        let shown = || alpha.get(&lb.path())["loadbalancer"].clone();
        until("it waits for the cloud", || shown()["status_reason"].to_string().contains("has yet to wire"));
        assert_eq!(shown()["provisioning_status"], "PENDING_CREATE");
        sh(&format!("rm {AGENT_IS_STOPPED}"));
        alpha.settle(&lb);
        let port = || cloud.lock().unwrap().all("ports").find(|port| port["id"] == lb.port).cloned();
        assert_eq!(port().unwrap()["binding:host_id"], "here");
        let (link, mac) = (format!("tap{:.11}", lb.port), text(&port().unwrap()["mac_address"]));
        let shown = sh(&format!(
            "ovs-vsctl get Interface {link} external_ids:iface-id external_ids:attached-mac external_ids:iface-status -- get Port {link} tag"
        ));
        assert_eq!(shown.replace('"', ""), format!("{}\n{mac}\nactive\n4095", lb.port));
        sh(&format!("ovs-vsctl del-port {link}"));
        until("it is plugged in again", || sh("ovs-vsctl list-ports br-int") == link);
        sh("ovs-vsctl set Port br-int tag=4095");
        assert!(!answers(lb.vip, std::time::Duration::from_secs(1)), "another port in the dead VLAN reaches it");
        sh("ovs-vsctl set Port br-int tag=1");
        // As the cloud's own agent would.
        sh(&format!("ovs-vsctl set Port {link} tag=1 vlan_mode=[] trunks=[]"));
        until("the VIP answers", || fetch(&lb.url()).is_ok_and(|body| body == "member"));

        assert_eq!([&beta, &stranger].map(|api| api.call("GET", &lb.path(), Value::Null).status), [403, 401]);
        beta.refusal(400, "POST", "loadbalancers", fields.clone());
        alpha.expect(404, "POST", "/network/v2.0/networks", json!({ "network": {} }));
        drop(server);
        assert!(
            alpha.refusal(503, "POST", "loadbalancers", fields).starts_with("The network service cannot be reached")
        );
        alpha.change(&lb, &alpha.member_path(&lb, &member), json!({ "weight": 2 }));
        server = serve(&cloud);

        alpha.delete(&format!("{}?cascade=true", lb.path()));
        alpha.await_gone(&lb.path());
        assert_eq!((port(), sh("ovs-vsctl list-ports br-int")), (None, String::new()));
        drop(server);
    });
}
