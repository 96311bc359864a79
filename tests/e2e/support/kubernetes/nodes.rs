//! Nodes as namespaces on the LAN, each with a bridge for its pods.

use std::process::Command;

use super::{ControlPlane, Logged, ROUTER, kubernetes_program};
use crate::support::*;

pub fn node_addresses(number: usize) -> [String; 2] {
    [format!("192.168.5.{}", 10 + number), format!("fd05::{}", 10 + number)]
}

/// What the addresses of a node's pods begin with.
pub(super) fn pod_prefixes(node: usize) -> [String; 2] {
    [format!("10.244.{node}."), format!("fd44:{node}::")]
}

impl ControlPlane {
    /// Only the object, with no machine behind it.
    pub fn add_node_object(&self, name: &str, addresses: &[String]) {
        let addresses =
            Vec::from_iter(addresses.iter().map(|address| json!({ "type": "InternalIP", "address": address })));
        let status = json!({ "addresses": addresses, "conditions": [{ "type": "Ready", "status": "True" }] });
        self.create("/api/v1/nodes", json!({ "metadata": { "name": name }, "status": status }));
    }

    /// `node-1` and so on. The router leads to their pods.
    pub fn add_nodes(&self, count: usize) {
        for number in 1..=count {
            let ([v4, v6], [pods4, pods6], [router4, router6]) = (node_addresses(number), pod_prefixes(number), ROUTER);
            let node = format!("node-{number}");
            sh(&format!(
                "ip netns add {node}
                 ip netns exec {node} sh -c 'cd /proc/sys/net; echo 0 > ipv6/conf/default/accept_dad
                     echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding'
                 ip link add {node} master br-lan up type veth peer name eth0 netns {node}
                 ip -n {node} -batch - <<END
                 link set lo up
                 link set eth0 up
                 link add pods address 02:00:00:00:44:01 up type bridge
                 address add {v4}/22 dev eth0
                 address add {v6}/64 dev eth0
                 address add {pods4}1/24 dev pods
                 address add {pods6}1/64 dev pods
                 route add default via {router4}
                 route add default via {router6}
END
                 ip route add {pods4}0/24 via {v4}; ip route add {pods6}/64 via {v6}"
            ));
            self.add_node_object(&node, &[v4, v6]);
        }
    }

    /// The real one, which gives a node its node ports.
    pub fn start_kube_proxy(&self, number: usize) -> Logged {
        let node = format!("node-{number}");
        let mut command = Command::new("ip");
        command.args([
            "netns",
            "exec",
            &node,
            &kubernetes_program("kube-proxy"),
            "--proxy-mode=nftables",
            "--hostname-override",
            &node,
        ]);
        command.arg("--kubeconfig").arg(self.path("admin.kubeconfig"));
        // These would change the whole machine.
        command.args([
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ]);
        Logged::start(&mut command, self.path(&format!("kube-proxy-{number}.log")))
    }
}
