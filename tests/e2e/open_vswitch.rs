//! What only Open vSwitch does, and VLANs.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::SIGKILL;
use socket2::{Domain, Socket, Type};

use crate::support::*;
use crate::switches::network;

/// Sends and hears whole frames on the cable to host "a". The kernel may lack VLAN links.
struct Cable(Socket);

impl Cable {
    fn open() -> Self {
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(3u16.to_be()).into())).unwrap();
        let mut links = nix::ifaddrs::getifaddrs().unwrap().filter(|link| link.interface_name == "office-a");
        nix::sys::socket::bind(
            socket.as_raw_fd(),
            &links.find_map(|link| link.address?.as_link_addr().copied()).unwrap(),
        )
        .unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        Self(socket)
    }

    /// An ARP request for 192.0.2.`to`, from 192.0.2.`from`.
    fn ask(&self, vlan: Option<u16>, from: u8, to: u8) {
        let (mac, tag) =
            ([2, 0, 0, 0, 0, from], vlan.map(|vlan| [[0x81, 0], vlan.to_be_bytes()].concat()).unwrap_or_default());
        self.0
            .send(
                &[
                    &[0xff; 6][..],
                    &mac,
                    &tag,
                    &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
                    &mac,
                    &[192, 0, 2, from],
                    &[0; 6],
                    &[192, 0, 2, to],
                ]
                .concat(),
            )
            .unwrap();
    }

    /// The last byte of the sender and of the target, for each ARP packet in the next second.
    fn listen(&self) -> Vec<(u8, u8)> {
        let (started, mut frame, mut heard) = (Instant::now(), [0; 64], Vec::new());
        // Witnesses ask from no address, and are answered to none.
        let is_probe = |frame: &[u8]| frame[28..32] == [0; 4] || frame[38..42] == [0; 4];
        while started.elapsed() < Duration::from_secs(1) {
            // The kernel has taken any tag off.
            if (&self.0).read(&mut frame).is_ok() && frame[12..14] == [8, 6] && !is_probe(&frame) {
                heard.push((frame[31], frame[41]));
            }
        }
        heard
    }
}

fn vlan_100() -> Value {
    json!({ "provider:network_type": "vlan", "provider:physical_network": "office", "provider:segmentation_id": 100 })
}

#[test]
fn a_frame_with_an_unknown_vlan_does_not_cross_between_the_bridges() {
    isolated(|| {
        let mut cluster = Cluster::on(Switch::Ovs);
        let (_, subnet) = network(&cluster, vlan_100(), "192.0.2.0/24");
        let lb = cluster.load_balancer(json!({ "vip_subnet_id": subnet, "vip_address": "192.0.2.80" }));
        let (overlay, _) = network(&cluster, json!({}), "192.0.2.0/24");
        let machine =
            cluster.machine(0, json!({ "network_id": overlay, "fixed_ips": [{ "ip_address": "192.0.2.70" }] }));
        let cable = Cable::open();

        // The low numbers are local VLANs on the integration bridge.
        for vlan in [None, Some(1), Some(2), Some(3), Some(99)] {
            [70, 80].into_iter().for_each(|to| cable.ask(vlan, 9, to));
        }
        assert!(!machine.reaches("192.0.2.71".parse().unwrap()));
        until("the known VLAN is answered", || {
            cable.ask(Some(100), 10, 80);
            let heard = cable.listen();
            assert!(heard.iter().all(|packet| [(80, 10), (80, 80)].contains(packet)), "{heard:?}");
            heard.contains(&(80, 10))
        });
        let neighbours =
            cluster.hosts[0].sh(&format!("ip -n {} neighbour", lb.namespace())) + &machine.run(|| sh("ip neighbour"));
        assert!(neighbours.contains("192.0.2.10") && !neighbours.contains("192.0.2.9"), "{neighbours}");

        cluster.hosts[0].kill_agent();
        cluster.hosts[0].sh("sed -i /bridge_mappings/d config.toml");
        cluster.hosts[0].start_agent();
        let of_ours = "ovs-vsctl list-ports br-office-lan; ovs-ofctl --no-stats dump-flows br-office-lan";
        until("a bridge that is no longer mapped is left as it was found", || {
            cluster.hosts[0].sh(of_ours) == "eth1\n priority=0 actions=NORMAL"
        });
    });
}

#[test]
fn on_linux_bridges_a_vlan_works_or_is_named_as_missing() {
    isolated(|| {
        let cluster = Cluster::start();
        let kernel_can = Command::new("ip")
            .args("link add link lan name probe type vlan id 9".split(' '))
            .output()
            .unwrap()
            .status
            .success();
        let missing = cluster.show(&cluster.agent(0))["configurations"]["missing_capabilities"].take();
        // A test sees no cgroups unless it asks for them.
        assert_eq!(missing, Value::from_iter((!kernel_can).then_some("vlan").into_iter().chain(["cpu_cgroups"])));
        let (_, subnet) = network(&cluster, vlan_100(), "192.0.2.0/24");
        let lb = cluster.create("loadbalancers", json!({ "vip_subnet_id": subnet, "vip_address": "192.0.2.80" }));
        if kernel_can {
            let cable = Cable::open();
            until("it answers", || (cable.ask(Some(100), 10, 80), cable.listen().contains(&(80, 10))).1);
        } else {
            assert!(text(&lb["status_reason"]).contains("a lacks vlan"), "{lb}");
        }
    });
}

#[test]
fn through_a_root_helper_the_agents_restart_drops_nothing_and_the_switchs_is_repaired() {
    isolated(|| {
        // Only in its own mount namespace can the switch's sockets be reached.
        let script = format!("mount -t tmpfs tmpfs /run; {START_OVS}; touch /run/ready; sleep 300");
        let mut container = Command::new("unshare").args(["--mount", "sh", "-ec", &script]).spawn().unwrap();
        until("the switch runs", || std::fs::exists(format!("/proc/{}/root/run/ready", container.id())).unwrap());
        let helper = format!("nsenter --mount=/proc/{}/ns/mnt", container.id());
        let refused = lbaasd().args(["serve", "--state-dir", "/run/other", "--switch", "ovs"]).output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("Open vSwitch does not answer"), "{refused:?}");

        let mut service = Service::start_with(&format!("{}root_helper = '{helper}'", Switch::Ovs.settings()), &[]);
        let member = Backend::start("member");
        let lb = service.simple(json!({}), json!({}), &[&member]);
        let (load, darkness) = (Load::start(&lb.url()), Darkness::watch(lb.vip));
        let ports = || sh(&format!("{helper} ovs-vsctl --columns=_uuid,name,tag list Port | sort"));
        let before = ports();
        service.stop(SIGKILL);
        service.launch(&[]);
        until("the port is up again", || {
            service.show(&format!("/network/v2.0/ports/{}", lb.port))["status"] == "ACTIVE"
        });
        load.assert_none_failed();
        assert_eq!(ports(), before);

        let restart = format!("ovs-appctl -t ovs-vswitchd exit; ovs-appctl -t ovsdb-server exit; sleep 1; {START_OVS}");
        sh(&format!("{helper} sh -ec '{restart}'"));
        until("it answers again", || answers(lb.vip, Duration::from_millis(100)));
        assert!(darkness.longest() < Duration::from_secs(20), "it waited for a resync");

        service.stop(SIGKILL);
        output_of(
            lbaasd()
                .arg("purge")
                .arg("--state-dir")
                .arg(service.state_dir())
                .arg("--config")
                .arg(service.folder.path().join("config.toml")),
        );
        assert_eq!((sh(&format!("{helper} ovs-vsctl list-br")), sh("ip netns")), Default::default());
        container.kill().and_then(|()| container.wait()).unwrap();
    });
}
