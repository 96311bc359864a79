//! `lbaasd kubernetes` with a real control plane. Starting one is slow, so each test covers several things.

mod faults;
mod gateways;
mod members;
mod services;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use crate::support::kubernetes::*;
use crate::support::*;

/// The port on which pods greet, by TCP and by UDP.
const GREETER: u16 = 7000;

/// lbaasd, and a cluster of this many nodes. kube-proxy runs on each for as long as the last value lives.
fn cluster_with_kube_proxy(nodes: usize) -> (Site, ControlPlane, Vec<Logged>) {
    let (site, cluster) = cluster_with_pods(nodes);
    let proxies = (1..=nodes).map(|node| cluster.start_kube_proxy(node)).collect();
    (site, cluster, proxies)
}

fn cluster_with_pods(nodes: usize) -> (Site, ControlPlane) {
    let (site, cluster) = (Site::start(), ControlPlane::start(1));
    cluster.add_nodes(nodes);
    cluster.run_pods(nodes, test_images);
    (site, cluster)
}

/// kube-proxy may be a second behind the load balancer.
#[track_caller]
fn greeted(vip: IpAddr, port: u16) -> Conversation {
    eventually("a pod answers", || Conversation::open_within((vip, port), Duration::from_secs(2)).ok())
}

/// The name of the pod that answers a new flow.
#[track_caller]
fn udp_member(vip: IpAddr) -> String {
    eventually("a pod answers by UDP", || {
        let socket = UdpSocket::bind(if vip.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
        socket.connect(SocketAddr::new(vip, GREETER)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        socket.send(b"hello").unwrap();
        let mut answer = [0; 100];
        let length = socket.recv(&mut answer).ok()?;
        Some(String::from_utf8_lossy(&answer[..length]).split(' ').next()?.to_owned())
    })
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}
