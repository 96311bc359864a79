//! Three hosts on one Ethernet, each with its own network, mount and PID namespaces. The test's own
//! machine has the controller and the default network's gateway, and runs no load balancers.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::*;

pub const AGENTS: &str = "/network/v2.0/agents";
pub const CONTROLLER: &str = "172.16.0.1:9877";
pub const CONTROLLER_FLAGS: [&str; 7] =
    ["--no-agent", "--local-ip", "172.16.0.1", "--agent-listen", CONTROLLER, "--network-listen", "127.0.0.1:9696"];

pub struct Cluster {
    pub hosts: [Host; 3],
    pub service: Service,
    started: Instant,
}

impl Cluster {
    /// The hosts "a" and "b" are in the zone "east", and "c" in "west".
    pub fn start() -> Self {
        sh("ip link add lan up address 02:00:00:00:00:01 type bridge; ip address add 172.16.0.1/24 dev lan");
        let (service, started) = (Service::start_with("", &CONTROLLER_FLAGS), Instant::now());
        let hosts = [("a", 11, "east"), ("b", 12, "east"), ("c", 13, "west")].map(|(name, number, zone)| {
            let folder = service.folder.path().join(name);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("config.toml"), format!("availability_zone = '{zone}'")).unwrap();
            fs::copy(service.state_dir().join("join-token"), folder.join("token")).unwrap();
            let mut host = Host { name, number, folder, machine: None, agent: None };
            host.power_on();
            host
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

    /// One load balancer on each host, in the hosts' order.
    pub fn singles(&self, member: &Backend) -> [Balancer; 3] {
        let mut singles = [(); 3].map(|()| self.simple(json!({}), json!({}), &[member]));
        singles.sort_by_key(|single| self.host_of(single));
        singles
    }

    pub fn pair(&self, fields: Value) -> Balancer {
        let data = json!({ "loadbalancer_topology": "ACTIVE_STANDBY" }).to_string();
        let profile = json!({ "name": "pair", "provider_name": "haproxy", "flavor_data": data });
        let flavor = json!({ "name": "pair", "flavor_profile_id": self.create("flavorprofiles", profile)["id"] });
        self.load_balancer(with(fields, json!({ "flavor_id": self.create("flavors", flavor)["id"] })))
    }

    pub fn drain(&self, host: usize) {
        let agent = self.agent(host);
        self.update(&agent, json!({ "admin_state_up": false }));
        until("the host is empty", || self.show(&agent)["load"] == 0 && self.hosts[host].sh("ip netns").is_empty());
    }

    /// Plugs a machine into the default network on a host. Returns its namespace and its address.
    pub fn plug(&self, host: usize) -> (String, std::net::IpAddr) {
        let host = &self.hosts[host];
        let port =
            self.create("/network/v2.0/ports", json!({ "network_id": self.network, "binding:host_id": host.name }));
        let (address, mac) = (text(&port["fixed_ips"][0]["ip_address"]), text(&port["mac_address"]));
        until("the host has the network", || host.sh("ip link").contains("lbvx"));
        host.sh(&plugging("machine", &self.network, &format!("{address}/16")));
        host.sh(&format!("ip -n machine link set eth0 address {mac}"));
        (host.namespace("machine").display().to_string(), address.parse().unwrap())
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
    pub folder: PathBuf,
    machine: Option<Child>,
    agent: Option<Child>,
}

impl Host {
    /// Only its folder is as it was.
    pub fn power_on(&mut self) {
        let mut machine = Command::new("unshare");
        machine.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c"]);
        let machine = machine.arg("mount -t tmpfs tmpfs /run; touch /run/booted; sleep 600 & wait").spawn().unwrap();
        let (pid, name, number) = (self.machine.insert(machine).id(), self.name, self.number);
        until("the host has booted", || fs::exists(format!("/proc/{pid}/root/run/booted")).unwrap());
        sh(&format!(
            "ip link add to-{name} up master lan type veth peer name eth0 address 02:00:00:00:00:{number} netns {pid}"
        ));
        self.sh(&format!("ip link set lo up; ip address add 172.16.0.{number}/24 dev eth0; ip link set eth0 up"));
        self.start_agent();
    }

    /// The cable goes first, so that no connection is closed in good order.
    pub fn power_off(&mut self) {
        self.set_plugged(false);
        sh(&format!("ip link delete to-{}", self.name));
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
        self.agent = Some(self.command(&script).stderr(log).spawn().unwrap());
    }

    pub fn agent_command(&self, state_dir: &str, token_file: &str, name: &str) -> String {
        let flags = format!("--state-dir {state_dir} --join-token-file {token_file} --host {name}");
        format!("{} agent --config config.toml --controller {CONTROLLER} {flags}", env!("CARGO_BIN_EXE_lbaasd"))
    }

    pub fn kill_agent(&mut self) {
        self.sh("kill -9 $(cat /run/agent.pid)");
        self.agent.take().unwrap().wait().unwrap();
    }

    /// A shell on the host, in its folder.
    pub fn command(&self, script: &str) -> Command {
        let namespaces = format!("/proc/{}/ns", self.machine.as_ref().unwrap().id());
        let mut command = Command::new("nsenter");
        command.args(
            [("net", "net"), ("mount", "mnt"), ("pid", "pid_for_children")]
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
