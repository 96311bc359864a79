//! Three hosts on one Ethernet, each with its own network, mount and PID namespaces. The test's own
//! machine has the controller and the default network's gateway, and runs no load balancers.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::*;

pub const AGENTS: &str = "/network/v2.0/agents";
pub const CONTROLLER: &str = "172.16.0.1:9877";
pub const CONTROLLER_FLAGS: [&str; 7] =
    ["--no-agent", "--local-ip", "172.16.0.1", "--agent-listen", CONTROLLER, "--network-listen", "127.0.0.1:9696"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    Bridge,
    Ovs,
}

impl Switch {
    pub fn settings(self) -> &'static str {
        if self == Self::Ovs { "switch = 'ovs'\novs_datapath = 'netdev'\n" } else { "" }
    }
}

/// A namespace on one of the hosts, with a port.
pub struct Machine {
    namespace: String,
    pub port: String,
    pub address: IpAddr,
}

impl Machine {
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        within(&self.namespace, work)
    }

    /// On port 80 of all its addresses.
    pub fn serve(&self, name: &'static str) -> Backend {
        let mut backend = Backend::on(name, self.run(|| std::net::TcpListener::bind("[::]:80").unwrap()));
        backend.address.set_ip(self.address);
        backend
    }

    /// Within the time that a first packet may lose to address resolution.
    pub fn reaches(&self, address: IpAddr) -> bool {
        self.run(|| answers(address, Duration::from_millis(3500)))
    }
}

pub fn lay_cables() {
    sh("ip link add lan up address 02:00:00:00:00:01 type bridge; ip address add 172.16.0.1/24 dev lan
        ip link add office up address 02:00:00:00:00:02 type bridge; ip address add 192.168.5.1/24 dev office");
}

pub struct Cluster {
    pub hosts: [Host; 3],
    pub service: Service,
    started: Instant,
}

impl Cluster {
    pub fn start() -> Self {
        Self::on(Switch::Bridge)
    }

    /// The hosts "a" and "b" are in the zone "east", and "c" in "west". The first two also reach the physical network
    /// "office", on which the test's machine is 192.168.5.1.
    pub fn on(switch: Switch) -> Self {
        Self::with_settings(switch, "")
    }

    /// The settings are the controller's.
    pub fn with_settings(switch: Switch, settings: &str) -> Self {
        let on_office = "bridge_mappings = 'office:br-office-lan'";
        Self::with_hosts(switch, settings, [on_office, on_office, "bridge_mappings = ''"].map(String::from))
    }

    /// Each host also gets settings of its own.
    pub fn with_hosts(switch: Switch, settings: &str, of_hosts: [String; 3]) -> Self {
        lay_cables();
        let (service, started) = (Service::start_with(settings, &CONTROLLER_FLAGS), Instant::now());
        let hosts = [("a", 11, "east"), ("b", 12, "east"), ("c", 13, "west")].map(|(name, number, zone)| {
            let own = &of_hosts[usize::from(number - 11)];
            let config = format!("availability_zone = '{zone}'\n{own}\n{}", switch.settings());
            let (folder, token) = (service.folder.path().join(name), service.state_dir().join("join-token"));
            Host::new(name, number, switch, folder, CONTROLLER).install(&config, &token)
        });
        let cluster = Self { hosts, service, started };
        cluster.await_all_agents();
        cluster
    }

    pub fn await_all_agents(&self) {
        until("all agents are alive", || self.agents("alive=true").len() == 7);
    }

    /// From here on, the pause that follows a controller's start holds no move up.
    pub fn warm_up(&self) {
        std::thread::sleep(Duration::from_secs(7).saturating_sub(self.started.elapsed()));
    }

    pub fn agents(&self, filter: &str) -> Vec<Value> {
        self.get(&format!("{AGENTS}?{filter}"))["agents"].as_array().unwrap().clone()
    }

    /// The path of a host's load-balancer agent.
    pub fn agent(&self, host: usize) -> String {
        let found = self.agents(&format!("agent_type=Loadbalancerv2+agent&host={}", self.hosts[host].name));
        format!("{AGENTS}/{}", text(&found[0]["id"]))
    }

    /// The host that serves a load balancer.
    pub fn host_of(&self, balancer: &Balancer) -> usize {
        let agent = self.show(&format!("/network/v2.0/lbaas/{}/loadbalancer-hosting-agent", balancer.path()));
        self.hosts.iter().position(|host| agent["host"] == host.name).unwrap()
    }

    /// The hosts that really have a copy of it, among those with power.
    pub fn copies(&self, balancer: &Balancer) -> Vec<usize> {
        let has_it = |host: &Host| host.machine.is_some() && host.namespace(&balancer.namespace()).exists();
        (0..3).filter(|host| has_it(&self.hosts[*host])).collect()
    }

    /// The hosts on which a pair's copy really has the VIP.
    pub fn vip_holders(&self, pair: &Balancer) -> Vec<usize> {
        let addresses = |host: usize| self.hosts[host].sh(&format!("ip -n {} address", pair.namespace()));
        self.copies(pair).into_iter().filter(|host| addresses(*host).contains(&format!("{}/32", pair.vip))).collect()
    }

    /// Makes the physical network, and returns its id and its subnet's.
    pub fn office(&self) -> (Value, Value) {
        let provider =
            json!({ "provider:network_type": "flat", "provider:physical_network": "office", "router:external": true });
        let network = self.create("/network/v2.0/networks", provider)["id"].take();
        let subnet = self.create("/network/v2.0/subnets", json!({ "network_id": network, "cidr": "192.168.5.0/24" }));
        (network, subnet["id"].clone())
    }

    /// One load balancer on each host, in the hosts' order.
    pub fn singles(&self, member: &Backend) -> [Balancer; 3] {
        let mut singles = [(); 3].map(|()| self.simple(json!({}), json!({}), &[member]));
        singles.sort_by_key(|single| self.host_of(single));
        singles
    }

    pub fn pair(&self, fields: Value) -> Balancer {
        let mut flavor = self.get("flavors?name=pair")["flavors"][0].clone();
        if flavor.is_null() {
            let data = json!({ "loadbalancer_topology": "ACTIVE_STANDBY" }).to_string();
            let profile = json!({ "name": "pair", "provider_name": "haproxy", "flavor_data": data });
            let profile = self.create("flavorprofiles", profile);
            flavor = self.create("flavors", json!({ "name": "pair", "flavor_profile_id": profile["id"] }));
        }
        self.load_balancer(with(fields, json!({ "flavor_id": flavor["id"] })))
    }

    pub fn drain(&self, host: usize) {
        let agent = self.agent(host);
        self.update(&agent, json!({ "admin_state_up": false }));
        until("the host is empty", || self.show(&agent)["load"] == 0 && self.hosts[host].sh("ip netns").is_empty());
    }

    /// Makes a port with these fields, and attaches a new namespace to it.
    pub fn machine(&self, host: usize, fields: Value) -> Machine {
        let host = &self.hosts[host];
        let port = self.create("/network/v2.0/ports", with(fields, json!({ "binding:host_id": host.name })));
        let (id, address) = (text(&port["id"]), text(&port["fixed_ips"][0]["ip_address"]));
        let attach = format!("{} port attach --state-dir state {id} m-{id}", program());
        let said = host.sh(&format!("ip netns add m-{id}; ip -n m-{id} link set lo up; {attach}"));
        assert!(said.contains(&address), "{said}");
        let namespace = host.namespace(&format!("m-{id}")).display().to_string();
        Machine { namespace, port: format!("/network/v2.0/ports/{id}"), address: address.parse().unwrap() }
    }
}

impl std::ops::Deref for Cluster {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

pub struct Host {
    pub name: &'static str,
    number: u8,
    switch: Switch,
    pub folder: PathBuf,
    /// The binary that its agent's next start runs.
    pub program: String,
    controllers: &'static str,
    machine: Option<Child>,
    agent: Option<Child>,
}

impl Host {
    pub fn new(name: &'static str, number: u8, switch: Switch, folder: PathBuf, controllers: &'static str) -> Self {
        Self { name, number, switch, folder, program: program().into(), controllers, machine: None, agent: None }
    }

    /// Gives it its files, and starts it.
    pub fn install(mut self, config: &str, join_token: &Path) -> Self {
        fs::create_dir(&self.folder).unwrap();
        fs::write(self.folder.join("config.toml"), config).unwrap();
        fs::copy(join_token, self.folder.join("token")).unwrap();
        self.power_on();
        self
    }

    /// Only its folder is as it was.
    pub fn power_on(&mut self) {
        self.boot();
        self.start_agent();
    }

    /// It has its networks, and runs nothing of lbaasd.
    pub fn boot(&mut self) {
        let mut machine = Command::new("unshare");
        machine.args(["--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-c"]);
        let machine = machine.arg("mount -t tmpfs tmpfs /run; touch /run/booted; sleep 1d & wait").spawn().unwrap();
        let (pid, name, number) = (self.machine.insert(machine).id(), self.name, self.number);
        until("the host has booted", || fs::exists(format!("/proc/{pid}/root/run/booted")).unwrap());
        sh(&format!(
            "ip link add to-{name} up master lan type veth peer name eth0 netns {pid}
     ip link add office-{name} up master office type veth peer name eth1 netns {pid}"
        ));
        let mac = format!("02:00:00:00:00:{number}");
        self.sh("ip link set lo up; ip link set eth0 up; ip link set eth1 up");
        if self.switch == Switch::Bridge {
            self.sh(&format!("ip link set eth0 address {mac}; ip address add 172.16.0.{number}/24 dev eth0"));
            self.sh("ip link add br-office-lan up type bridge; ip link set eth1 master br-office-lan");
        } else {
            // In userspace, tunnels leave through a bridge, and checksums have to be complete.
            sh(&format!("ethtool -K to-{name} tx off; ethtool -K office-{name} tx off"));
            self.sh(&format!(
        "{START_OVS}; echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore
         ovs-vsctl add-br br-under -- set Bridge br-under datapath_type=netdev other_config:hwaddr={mac} -- add-port br-under eth0
         ovs-vsctl add-br br-office-lan -- set Bridge br-office-lan datapath_type=netdev -- add-port br-office-lan eth1
         ip address add 172.16.0.{number}/24 dev br-under; ip link set br-under up"
    ));
        }
    }

    /// The cable goes first, so that no connection is closed in good order.
    pub fn power_off(&mut self) {
        self.set_plugged(false);
        sh(&format!("ip link delete to-{0}; ip link delete office-{0}", self.name));
        self.halt();
    }

    fn halt(&mut self) {
        for mut process in self.machine.take().into_iter().chain(self.agent.take()) {
            drop(process.kill().and_then(|()| process.wait()));
        }
    }

    /// Its own link keeps its carrier.
    pub fn set_plugged(&self, plugged: bool) {
        sh(&format!("ip link set to-{} {}", self.name, if plugged { "master lan" } else { "nomaster" }));
    }

    pub fn start_agent(&mut self) {
        let log = fs::File::options().create(true).append(true).open(self.folder.join("log")).unwrap();
        let script = format!("echo $$ > /run/agent.pid; exec {}", self.agent_command("state", "token", self.name));
        self.sh("rm -f /run/agent.pid");
        self.agent = Some(self.command(&script).stderr(log).spawn().unwrap());
    }

    pub fn agent_command(&self, state_dir: &str, token_file: &str, name: &str) -> String {
        let flags = format!("--state-dir {state_dir} --join-token-file {token_file} --host {name}");
        format!("{} agent --config config.toml --controller {} {flags}", self.program, self.controllers)
    }

    pub fn kill_agent(&mut self) {
        self.stop_agent("KILL");
    }

    pub fn stop_agent(&mut self, signal: &str) {
        self.signal_agent(signal);
        let mut nsenter = self.agent.take().unwrap();
        // If the agent was ever paused, nsenter has paused itself too, and would never see it end.
        super::signal(nsenter.id().try_into().unwrap(), nix::sys::signal::SIGCONT);
        nsenter.wait().unwrap();
    }

    pub fn signal_agent(&self, signal: &str) {
        until("the agent has started", || !self.sh("cat /run/agent.pid || true").is_empty());
        self.sh(&format!("kill -{signal} $(cat /run/agent.pid)"));
    }

    /// A shell on the host, in its folder.
    pub fn command(&self, script: &str) -> Command {
        let namespaces = format!("/proc/{}/ns", self.machine.as_ref().unwrap().id());
        let mut command = Command::new("nsenter");
        command.args(
            [("net", "net"), ("mount", "mnt"), ("uts", "uts"), ("pid", "pid_for_children")]
                .map(|(flag, file)| format!("--{flag}={namespaces}/{file}")),
        );
        command.args(["sh", "-ec", &format!("cd {}; {script}", self.folder.display())]).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        output_of(&mut self.command(script))
    }

    pub fn namespace(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root/run/netns/{name}", self.machine.as_ref().unwrap().id()).into()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.halt();
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.name, self.log());
        }
    }
}
