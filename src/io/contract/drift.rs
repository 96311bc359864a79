//! What is changed by hand shows in the same way on every host, and goes when it is mended.

use std::collections::BTreeSet;

use lbaasd_core::drift::Drift;
use lbaasd_core::l2::{HostLink, SwitchTask};
use lbaasd_core::protocol::{Filter, LinkName, PortRules, Site};
use lbaasd_core::testing::{order_for, tree};
use serde_json::json;

use super::rigs::Rig;
use super::{Case, members};
use crate::io::host::Switch;
use crate::io::sim::fakes::Tampering;

/// The commands that do to a real host what the fake is told.
pub fn script(tampering: Tampering, namespace: &str) -> String {
    let command = match tampering {
        Tampering::FlushRoutes => "ip -n $ns route flush table main",
        Tampering::AddRoute => "ip -n $ns route add blackhole 198.18.0.0/16",
        Tampering::AddAddress => "ip -n $ns address add 198.18.0.1/16 dev $port",
        Tampering::LowerLoopback => "ip -n $ns link set lo down",
        Tampering::ChangeSysctl => "ip netns exec $ns sh -c 'echo 8 > /proc/sys/net/ipv4/conf/all/arp_ignore'",
        Tampering::FlushRules => "ip netns exec $ns nft flush chain inet lbaasd balance",
        Tampering::FlushFilter => "ip netns exec $ns nft flush chain inet lbaasd_$port of_ingress",
        Tampering::DisableRpFilter => "echo 0 > /proc/sys/net/ipv4/conf/$port/rp_filter",
        Tampering::ChangeHostMtu => "ip link set $port mtu 1300",
        Tampering::FlushBridgeRoutes => "ip route flush 10.77.0.0/16",
    };
    format!("ns={namespace}; port=$(ip netns exec $ns ls /proc/sys/net/ipv4/conf | grep ^tap); {command}")
}

impl<R: Rig> Case<R> {
    async fn surveyed(&self, link: &LinkName) -> HostLink {
        self.rig.switch().run(&SwitchTask::Survey).await.unwrap().remove(link).unwrap()
    }
}

pub(super) async fn drift_in_a_namespace_is_found_and_mended(case: Case<impl Rig>) {
    case.deploy().await;
    for (tampering, work) in [
        (Tampering::FlushRoutes, &["mend missing routes", "set the routes"][..]),
        (Tampering::AddRoute, &["mend foreign routes"]),
        (Tampering::AddAddress, &["delete unwanted addresses", "inspect the host"]),
        (Tampering::LowerLoopback, &["mend a changed loopback link"]),
        (Tampering::ChangeSysctl, &["mend changed sysctls"]),
    ] {
        case.rig.tamper(case.order.id, tampering);
        assert_eq!(case.converge(Some(&case.spec)).await, work);
        assert_eq!(case.converge(Some(&case.spec)).await, [""; 0], "{tampering:?}");
        assert_eq!(case.ask(), members(&[0, 1]), "{tampering:?}");
    }

    let mut spec = case.spec.clone();
    let udp = order_for(tree(json!({ "protocol": "UDP" }), json!({ "protocol": "UDP" })));
    spec.proxy = udp.spec.clone().unwrap().proxy;
    case.converge(Some(&spec)).await;
    case.rig.tamper(case.order.id, Tampering::FlushRules);
    assert_eq!(case.converge(Some(&spec)).await, ["load the nftables rules"]);
    assert_eq!(case.converge(Some(&spec)).await, [""; 0]);
}

pub(super) async fn drift_on_the_switch_is_found_and_mended(case: Case<impl Rig>) {
    case.deploy().await;
    let switch = case.rig.switch();
    for (tampering, link, drift) in [
        (Tampering::DisableRpFilter, case.link(), Drift::Sysctls),
        (Tampering::FlushBridgeRoutes, case.bridge(), Drift::MissingRoutes),
    ] {
        assert_eq!(case.surveyed(&link).await.drift, BTreeSet::new());
        case.rig.tamper(case.order.id, tampering);
        assert_eq!(case.surveyed(&link).await.drift, [drift].into());
        let mend = SwitchTask::Mend { link: link.clone(), drift: [drift].into(), mtu: None };
        assert_eq!(switch.run(&mend).await.unwrap()[&link].drift, BTreeSet::new());
    }

    let link = case.link();
    case.rig.tamper(case.order.id, Tampering::ChangeHostMtu);
    assert_eq!(case.surveyed(&link).await.mtu, Some(1300));
    let mend = SwitchTask::Mend { link: link.clone(), drift: [Drift::Mtu].into(), mtu: Some(1450) };
    assert_eq!(switch.run(&mend).await.unwrap()[&link].mtu, Some(1450));
    assert_eq!(case.ask(), members(&[0, 1]));

    let rules = Some(PortRules::Filter(Filter::default()));
    let site = Site { owner: case.order.id.into(), port: None, routes: BTreeSet::new(), rules };
    for _ in 0..2 {
        switch.run(&SwitchTask::Fit(link.clone(), Box::new(site.clone()))).await.unwrap();
        assert!(case.surveyed(&link).await.far_end.unwrap().matches(&site));
        case.rig.tamper(case.order.id, Tampering::FlushFilter);
        assert!(!case.surveyed(&link).await.far_end.unwrap().matches(&site));
    }
}

#[test]
fn a_listing_is_whole_although_addresses_go_while_the_kernel_sends_it() {
    use std::process::Command;

    use crate::io::real::host::netlink::Netlink;

    super::on_real(async {
        // The kernel resumes a listing by position, so each early address that goes would hide a later one.
        let address = |number: usize| format!("10.{}.{}.1/24 dev lo", number / 250, number % 250);
        let batch = |verb: &str, count: usize| {
            let lines: String = (0..count).map(|number| format!("address {verb} {}\n", address(number))).collect();
            std::fs::write("/run/batch", lines).unwrap();
            Command::new("ip").args(["-batch", "/run/batch"]).spawn().unwrap()
        };
        assert!(batch("add", 3000).wait().unwrap().success());
        let netlink = Netlink::connect().unwrap();
        let all = netlink.addresses().await.unwrap().remove(&1).unwrap();
        let staying: BTreeSet<_> = all.into_iter().skip(500).collect();
        assert_eq!(staying.len(), 2500);

        let mut deleting = batch("delete", 500);
        while deleting.try_wait().unwrap().is_none() {
            assert!(netlink.addresses().await.unwrap()[&1].is_superset(&staying));
        }
    });
}
