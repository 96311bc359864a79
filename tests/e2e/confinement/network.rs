//! What a tenant can send towards the host, whose API and agents' port listen on all its addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::support::*;
use crate::switches::network;
use crate::tenants::user;

const HOST: Ipv4Addr = Ipv4Addr::new(172, 16, 0, 1);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
const PORTS: [u16; 2] = [9876, 9877];
const TUNNEL_PORT: u16 = 4789;
/// It stands for any other service of the host.
const OTHER_PORT: u16 = 5353;
const EVERYBODY: [u8; 6] = [0xff; 6];
/// Bridges keep this one for themselves.
const NOT_FORWARDED: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x0e];

struct Site {
    service: Service,
    tenant: Api,
}

/// A tenant's namespace, which may send whatever it likes.
struct Guest {
    name: &'static str,
    link: String,
    address: Ipv4Addr,
}

impl Site {
    /// The host is a router, as one with containers is. It counts all that its own stack takes in, by the last rule.
    fn start(switch: Switch) -> Self {
        sh(&format!(
            "ip link add eth0 up type veth peer name wire; ip link set wire up; ip address add {HOST}/24 dev eth0
             ip route add default via 172.16.0.254; cd /proc/sys/net; echo 1 > ipv4/ip_forward
             for it in all default; do echo 0 > ipv4/conf/$it/rp_filter; echo 0 > ipv4/conf/$it/arp_ignore; done
             nft 'table inet test {{ counter taken {{}}
                 chain in {{ type filter hook input priority 100; iifname != {{ lo, eth0, wire }} counter name taken; }}
                 chain on {{ type filter hook forward priority 100; oifname eth0 counter name taken; }}; }}'"
        ));
        if switch == Switch::Ovs {
            sh(START_OVS);
        }
        let service = Service::start_with(switch.settings(), &["--listen=[::]:9876", "--agent-listen=0.0.0.0:9877"]);
        Self { tenant: user(&service, "blue", "member"), service }
    }

    fn guest(&self, name: &'static str, network: &Value) -> Guest {
        let port = self.tenant.create("/network/v2.0/ports", json!({ "network_id": network }));
        let (id, state) = (text(&port["id"]), self.service.state_dir());
        let host = std::fs::read_to_string(state.join("host")).unwrap();
        self.service.update(&format!("/network/v2.0/ports/{id}"), json!({ "binding:host_id": host.trim() }));
        sh(&format!("ip netns add {name}; ip -n {name} link set lo up"));
        output_of(lbaasd().args(["port", "attach", &id, name, "--state-dir"]).arg(state));
        Guest {
            name,
            link: format!("tap{id:.11}"),
            address: text(&port["fixed_ips"][0]["ip_address"]).parse().unwrap(),
        }
    }

    fn network(&self, cidr: &str) -> (Value, Value) {
        network(&self.tenant, json!({ "port_security_enabled": false }), cidr)
    }
}

/// The packets that the host has taken in since the last call.
fn taken() -> u64 {
    let listing: Value = serde_json::from_str(&sh("nft --json reset counter inet test taken")).unwrap();
    listing["nftables"][1]["counter"]["packets"].as_u64().unwrap()
}

fn link_address(link: &str) -> nix::sys::socket::LinkAddr {
    let mut own = nix::ifaddrs::getifaddrs().unwrap().filter(|it| it.interface_name == link);
    own.find_map(|it| it.address?.as_link_addr().copied()).unwrap()
}

/// An empty datagram, from its Ethernet type on.
fn datagram(from: Ipv4Addr, to: Ipv4Addr, port: u16) -> Vec<u8> {
    let mut header = [&[0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0][..], &from.octets(), &to.octets()].concat();
    let sum: u32 = header.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    header[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    [&[8, 0][..], &header, &[4, 0], &port.to_be_bytes(), &[0, 8, 0, 0]].concat()
}

impl Guest {
    fn sh(&self, script: &str) -> String {
        within(self.name, || sh(&script.replace("LINK", &self.link)))
    }

    fn send_frame(&self, to: [u8; 6], packet: &[u8]) {
        within(self.name, || {
            let (socket, link) = (Socket::new(Domain::PACKET, Type::RAW, None).unwrap(), link_address(&self.link));
            nix::sys::socket::bind(socket.as_raw_fd(), &link).unwrap();
            socket.send(&[&to[..], &link.addr().unwrap(), packet].concat()).unwrap();
        });
    }

    fn send(&self, to: SocketAddr) {
        within(self.name, || UdpSocket::bind("[::]:0").unwrap().send_to(b"x", to).unwrap());
    }

    /// To the link-local address that every IPv6 machine has.
    fn send_to_all_nodes(&self) {
        self.sh("ip address replace fe80::9/64 dev LINK nodad");
        let scope = within(self.name, || link_address(&self.link).ifindex());
        self.send(format!("[ff02::1%{scope}]:{OTHER_PORT}").parse().unwrap());
    }

    /// Starts connections to the host's ports. Whether they arrive is the counter's to tell.
    fn knock(&self, address: Ipv4Addr) {
        for port in PORTS {
            within(self.name, || drop(TcpStream::connect_timeout(&(address, port).into(), Duration::from_millis(10))));
        }
    }

    /// Returns once all that it sent before has gone the same way, and been dealt with.
    fn flush_to(&self, address: impl Into<IpAddr>, listener: &UdpSocket) {
        let to = SocketAddr::new(address.into(), listener.local_addr().unwrap().port());
        listener.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        until("a datagram gets through", || {
            self.send(to);
            listener.recv(&mut [0]).is_ok()
        });
    }

    fn listen(&self) -> UdpSocket {
        within(self.name, || UdpSocket::bind("0.0.0.0:0").unwrap())
    }
}

fn no_frame_reaches_the_host(switch: Switch) {
    let site = Site::start(switch);
    let (network, _) = site.network("192.0.2.0/24");
    let (guest, neighbour) = (site.guest("guest", &network), site.guest("neighbour", &network));
    let links = [format!("lbbr{:.11}", text(&network)), guest.link.clone()];
    let macs = links.each_ref().map(|link| link_address(link).addr().unwrap());
    let frame = |mac: [u8; 6], from, to, port| guest.send_frame(mac, &datagram(from, to, port));
    let (nobody, beyond) = (Ipv4Addr::UNSPECIFIED, Ipv4Addr::new(172, 16, 0, 2));
    let asks_for_the_host = || {
        guest.sh(&format!("ip neighbour flush all nud all; ip route replace {HOST} dev LINK"));
        guest.knock(HOST);
    };
    let attempts: [(&str, &dyn Fn()); 8] = [
        ("to the host's MACs", &|| macs.iter().for_each(|mac| frame(*mac, guest.address, HOST, OTHER_PORT))),
        ("to the tunnel port", &|| macs.iter().for_each(|mac| frame(*mac, guest.address, HOST, TUNNEL_PORT))),
        ("through the host", &|| macs.iter().for_each(|mac| frame(*mac, guest.address, beyond, OTHER_PORT))),
        ("to a MAC that is not forwarded", &|| frame(NOT_FORWARDED, guest.address, GATEWAY, OTHER_PORT)),
        ("to everybody", &|| frame(EVERYBODY, guest.address, Ipv4Addr::BROADCAST, OTHER_PORT)),
        ("from nobody", &|| frame(EVERYBODY, nobody, Ipv4Addr::BROADCAST, OTHER_PORT)),
        ("after asking for the host's address", &asks_for_the_host),
        ("over IPv6", &|| guest.send_to_all_nodes()),
    ];
    for (name, attempt) in attempts {
        attempt();
        guest.flush_to(neighbour.address, &neighbour.listen());
        assert_eq!(taken(), 0, "{name}");
    }
    assert!(!guest.sh(&format!("ip neighbour show {HOST}")).contains("lladdr"), "the host answered ARP");
    assert!(links.iter().all(|link| !sh(&format!("ip address show {link}")).contains("inet")));

    // Each of them gets through on a host that is as Linux leaves it.
    let Site { mut service, .. } = site;
    service.stop(nix::sys::signal::SIGTERM);
    sh(&format!(
        "nft delete $(nft list tables | grep shield); cd /proc/sys/net
         for it in {}; do for file in ipv4/conf/$it/rp_filter ipv4/conf/$it/arp_ignore ipv6/conf/$it/disable_ipv6; do echo 0 > $file; done; done",
        links.join(" ")
    ));
    for (name, attempt) in attempts {
        guest.flush_to(neighbour.address, &neighbour.listen());
        taken();
        until(&format!("the control arrives {name}"), || {
            attempt();
            taken() > 0
        });
    }
}

#[test]
fn no_frame_reaches_the_host_on_linux_bridges() {
    isolated(|| no_frame_reaches_the_host(Switch::Bridge));
}

#[test]
fn no_frame_reaches_the_host_on_open_vswitch() {
    isolated(|| no_frame_reaches_the_host(Switch::Ovs));
}

#[test]
fn a_tenants_load_balancer_cannot_have_the_host_for_a_member() {
    isolated(|| {
        let site = Site::start(Switch::Bridge);
        let members = |address: Ipv4Addr| PORTS.map(|port| json!({ "address": address, "protocol_port": port }));
        let check = monitor("TCP", json!({}));
        let pool = json!({ "members": ([members(HOST), members(GATEWAY)].concat()), "healthmonitor": check });
        let health = |api: &Api, lb: &Balancer, status: &str| {
            let all = || api.get(&lb.members())["members"].as_array().unwrap().clone();
            until(&format!("the members are {status}"), || all().iter().all(|it| it["operating_status"] == status));
        };
        // Its subnet has the host's own range, and it has been told the bridge's MAC for its gateway.
        let (network, subnet) = site.network("10.77.0.0/24");
        let fields = with(tree(json!({}), json!({}), &[]), json!({ "vip_subnet_id": subnet }));
        let lb = Balancer::from(&site.tenant.create("loadbalancers", fields));
        site.tenant.settle(&lb);
        let mac = sh(&format!("ip -brief link show lbbr{:.11} | awk '{{print $3}}'", text(&network)));
        sh(&format!("ip -n {} neighbour replace {GATEWAY} lladdr {mac} dev tap{:.11}", lb.namespace(), lb.port));
        site.tenant.expect(202, "PUT", &lb.members(), json!({ "members": pool["members"] }));
        site.tenant.add("healthmonitors", with(check, json!({ "pool_id": lb.pool })));
        health(&site.tenant, &lb, "ERROR");
        assert_eq!(taken(), 0);
        for address in ["127.0.0.1", "::1", "0.0.0.0", "::ffff:127.0.0.1", "fe80::1"] {
            site.tenant.refusal(400, "POST", &lb.members(), json!({ "address": address, "protocol_port": PORTS[0] }));
        }
        site.tenant.refusal(
            400,
            "POST",
            &lb.members(),
            with(host_member(80), json!({ "subnet_id": site.service.subnet })),
        );

        // The administrator's, on the host's own network, can.
        health(&site.service, &site.service.simple(json!({}), pool, &[]), "ONLINE");
        assert_ne!(taken(), 0);
    });
}

#[test]
fn a_router_leads_to_the_host_only_where_the_administrator_says_and_never_into_a_tunnel() {
    isolated(|| {
        let site @ Site { service, tenant } = &Site::start(Switch::Bridge);
        let router = tenant.add("/network/v2.0/routers", json!({}));
        let [guest, far] = [("guest", "192.0.2.0/24"), ("far", "198.51.100.0/24")].map(|(name, cidr)| {
            let (network, subnet) = site.network(cidr);
            tenant.expect(200, "PUT", &format!("{router}/add_router_interface"), json!({ "subnet_id": subnet }));
            site.guest(name, &network)
        });
        guest.flush_to(far.address, &far.listen());
        [HOST, GATEWAY].into_iter().for_each(|address| guest.knock(address));
        guest.flush_to(far.address, &far.listen());
        assert_eq!(taken(), 0);
        let outside = json!({ "external_gateway_info": { "network_id": service.network } });
        assert!(tenant.call("PUT", &router, json!({ "router": outside })).status >= 400);

        service.update(&format!("/network/v2.0/networks/{}", service.network), json!({ "router:external": true }));
        tenant.update(&router, outside);
        let [tunnel, other] = [TUNNEL_PORT, OTHER_PORT].map(|port| UdpSocket::bind(("0.0.0.0", port)).unwrap());
        guest.flush_to(HOST, &other);
        [HOST, GATEWAY].into_iter().for_each(|address| guest.send((address, TUNNEL_PORT).into()));
        guest.flush_to(HOST, &UdpSocket::bind("0.0.0.0:0").unwrap());
        tunnel.set_nonblocking(true).unwrap();
        tunnel.recv(&mut [0]).unwrap_err();
    });
}
