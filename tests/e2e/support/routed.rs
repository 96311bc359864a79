//! A site whose VIPs are announced by BGP. The test's own machine is the router, and runs FRR.
//!
//! The hosts "a", "b" and "c" are 192.168.5.11 to .13 on the LAN "office", and fd05::11 to ::13. Clients are in a
//! namespace on the router's other side.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;

pub const BGP_PASSWORD: &str = "s3cr$t#'";
pub const CLIENT: [&str; 2] = ["198.51.100.2", "2001:db8:c::2"];
const NETWORKS: &str = "/network/v2.0/networks";
const SUBNETS: &str = "/network/v2.0/subnets";

pub struct Routed {
    pub cluster: Cluster,
}

impl Routed {
    /// With no network yet. Each host's physical network has the name that is given for it.
    pub fn start(physical: [&str; 3], host_settings: &str) -> Self {
        let settings = physical.map(|name| format!("bridge_mappings = '{name}:br-office-lan'\n{host_settings}"));
        let site = Self { cluster: Cluster::with_hosts(Switch::Bridge, "", settings) };
        sh(&format!(
            "ip address add fd05::1/64 dev office nodad
             ip netns add client; ip link add outside up type veth peer name eth0 netns client
             ip address add 198.51.100.1/24 dev outside; ip address add 2001:db8:c::1/64 dev outside nodad
             ip -n client address add {}/24 dev eth0; ip -n client address add {}/64 dev eth0 nodad
             ip -n client link set eth0 up
             ip -n client route add default via 198.51.100.1; ip -n client route add default via 2001:db8:c::1
             cd /proc/sys/net; echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding",
            CLIENT[0], CLIENT[1]
        ));
        // By addresses, protocol and ports. Policy 1 would take over the hash that the client's socket chose, since no
        // wire is between them, and a socket chooses anew when it has to send again.
        sh(
            "cd /proc/sys/net; echo 55 | tee ipv?/fib_multipath_hash_fields; echo 3 | tee ipv?/fib_multipath_hash_policy",
        );
        (0..3).for_each(|host| site.put_on_the_lan(host));
        start_frr();
        site
    }

    /// With the networks "lan" and "public", each in both IP versions, and all sessions up.
    pub fn furnished(bfd: bool) -> Self {
        Self::furnished_with(bfd, "")
    }

    pub fn furnished_with(bfd: bool, host_settings: &str) -> Self {
        let site = Self::start(["lan"; 3], host_settings);
        let provider = json!({ "name": "lan", "provider:network_type": "flat", "provider:physical_network": "lan" });
        let lan = site.create(NETWORKS, provider)["id"].take();
        for (name, cidr, first) in [("lan", "192.168.5.0/24", "192.168.5."), ("lan6", "fd05::/64", "fd05::")] {
            let pools = json!([{ "start": format!("{first}100"), "end": format!("{first}250") }]);
            site.create(SUBNETS, json!({ "name": name, "network_id": lan, "cidr": cidr, "allocation_pools": pools }));
        }
        let peer = |address| json!({ "address": address, "asn": 65000, "bfd": bfd, "password": BGP_PASSWORD });
        let bgp = json!({ "over": [lan], "asn": 65001, "peers": [peer("192.168.5.1"), peer("fd05::1")] });
        let public = site.create(NETWORKS, json!({ "name": "public", "shared": true, "bgp": bgp }))["id"].take();
        for (name, cidr) in [("public", "203.0.113.0/24"), ("public6", "2001:db8:f::/64")] {
            site.create(SUBNETS, json!({ "name": name, "network_id": public, "cidr": cidr }));
        }
        site.await_sessions(6);
        site
    }

    pub fn put_on_the_lan(&self, host: usize) {
        self.hosts[host].sh(&format!(
            "ip address add 192.168.5.1{0}/24 dev br-office-lan; ip address add fd05::1{0}/64 dev br-office-lan nodad",
            host + 1
        ));
    }

    pub fn await_sessions(&self, count: usize) {
        let established = || json!(self.agents("")).to_string().matches(r#""established":true"#).count();
        until("the sessions are up", || established() == count);
    }

    pub fn subnet_id(&self, name: &str) -> Value {
        self.show_all(&format!("{SUBNETS}?name={name}"))[0]["id"].take()
    }

    /// The host of each copy, with that copy's own address.
    pub fn copies_of(&self, balancer: &Balancer) -> Vec<(usize, IpAddr)> {
        let amphorae = self.show_all(&format!("/load-balancer/v2/octavia/amphorae?loadbalancer_id={}", balancer.id));
        let copy = |amphora: &Value| {
            let host = self.hosts.iter().position(|host| amphora["host"] == host.name)?;
            Some((host, text(&amphora["vrrp_ip"]).parse().unwrap()))
        };
        amphorae.iter().filter_map(copy).collect()
    }
}

impl std::ops::Deref for Routed {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub fn as_client<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    within("client", work)
}

/// The configuration that `docs/networking.md` gives, with IPv6 and a second rack added.
fn start_frr() {
    let page = include_str!("../../../docs/networking.md");
    let documented = page.split("```").find_map(|block| block.strip_prefix("frr\n")).unwrap();
    let more = " neighbor 192.168.6.13 peer-group hosts
 neighbor hosts6 peer-group
 neighbor hosts6 remote-as 65001
 neighbor hosts6 password change-me
 neighbor hosts6 bfd profile fast
 bgp listen range fd05::10/124 peer-group hosts6
 address-family ipv6 unicast
  neighbor hosts6 activate
";
    // FRR leaves a folder for each process in /var/tmp/frr.
    sh("install -d -o frr -g frr /run/frr /var/tmp/frr; mount --bind /run/frr /var/tmp/frr; touch /run/frr/zebra.conf");
    let (bfd, bgp) = documented.split_at(documented.find("router bgp").unwrap());
    fs::write("/run/frr/bfdd.conf", bfd).unwrap();
    fs::write("/run/frr/bgpd.conf", format!("{bgp}{more}").replace("change-me", BGP_PASSWORD)).unwrap();
    // It stands for a machine of its own, which a busy test does not slow down.
    sh("for name in zebra bfdd bgpd; do
            nice -n -20 /usr/lib/frr/$name --daemon --vty_port 0 --config_file /run/frr/$name.conf >>/run/frr.log 2>&1
        done");
}

/// Those that FRR has put into the router's table for a VIP.
pub fn next_hops(vip: IpAddr) -> BTreeSet<IpAddr> {
    let listed = sh(&format!("ip -{} -json route show {vip} proto bgp", if vip.is_ipv4() { 4 } else { 6 }));
    let route = serde_json::from_str::<Value>(&listed).unwrap()[0].clone();
    let hops = route["nexthops"].as_array().into_iter().flatten().chain([&route]);
    hops.filter_map(|hop| hop["gateway"].as_str()?.parse().ok()).collect()
}

#[track_caller]
pub fn await_next_hops(vip: IpAddr, count: usize) {
    until(&format!("the router has {count} ways to {vip}"), || next_hops(vip).len() == count);
}

/// Debian 12's FRR makes no resilient groups. This puts its next hops for an IPv4 VIP into one, which the router prefers.
pub struct ResilientGroup {
    stop: Arc<AtomicBool>,
    present: Arc<std::sync::Mutex<BTreeSet<IpAddr>>>,
}

impl ResilientGroup {
    pub fn follow(vip: IpAddr) -> Self {
        let group = Self { stop: Arc::default(), present: Arc::default() };
        // In the main table, FRR would take its own route away.
        sh("ip rule add table 80");
        let (stop, present) = (group.stop.clone(), group.present.clone());
        std::thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                let hops = next_hops(vip);
                if !hops.is_empty() && hops != *present.lock().unwrap() {
                    let id = |hop: &IpAddr| format!("9{}", hop.to_string().rsplit('.').next().unwrap());
                    let each =
                        hops.iter().map(|hop| format!("ip nexthop replace id {} via {hop} dev office\n", id(hop)));
                    sh(&format!(
                        "{}ip nexthop replace id 8000 group {} type resilient buckets 256
                         ip route replace {vip} nhid 8000 table 80",
                        String::from_iter(each),
                        Vec::from_iter(hops.iter().map(id)).join("/")
                    ));
                    *present.lock().unwrap() = hops;
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        group
    }

    #[track_caller]
    pub fn await_size(&self, count: usize) {
        until(&format!("the group has {count} next hops"), || self.present.lock().unwrap().len() == count);
    }
}

impl Drop for ResilientGroup {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// A machine on the LAN, at 192.168.5.NUMBER and fd05::NUMBER, that is set up for `direct` as the docs say.
pub fn lan_machine(number: u8, vips: &[IpAddr]) -> String {
    let name = format!("m{number}");
    // Until its link-local address has passed that check, a machine cannot answer from a VIP.
    sh(&format!(
        "ip netns add {name}; ip netns exec {name} sh -c 'echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad'"
    ));
    sh(&format!(
        "ip link add {name} up master office type veth peer name eth0 netns {name}
         ip -n {name} address add 192.168.5.{number}/24 dev eth0; ip -n {name} address add fd05::{number}/64 dev eth0 nodad
         ip -n {name} link set eth0 up; ip -n {name} link set lo up
         ip -n {name} route add default via 192.168.5.1; ip -n {name} route add default via fd05::1"
    ));
    within(&name, || hold_vips(vips));
    name
}

/// What a member of a `direct` listener needs.
pub fn hold_vips(vips: &[IpAddr]) {
    sh("cd /proc/sys/net/ipv4/conf/all; echo 1 > arp_ignore; echo 2 > arp_announce");
    for vip in vips {
        sh(&format!("ip address add {vip} dev lo"));
    }
}
