//! A Kubernetes cluster on a LAN with lbaasd. The test's own namespace is the LAN's router, and its client.

mod control_plane;
mod nodes;
mod pods;

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

pub use control_plane::*;
use nix::sys::signal::Signal;
pub use nodes::*;
pub use pods::*;

use super::commands::save;
use super::*;

/// In a further subnet of `lan`, so only a load balancer that asks for it gets it.
pub const SPARE_ADDRESS: &str = "192.168.8.80";
pub const ROUTER: [&str; 2] = ["192.168.5.1", "fd05::1"];

/// A program whose output goes to a file, the end of which is shown if the test fails. Dropping it kills it.
pub struct Logged {
    child: Child,
    log: PathBuf,
}

impl Logged {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = fs::File::options().create(true).append(true).open(&log).unwrap();
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn pid(&self) -> i32 {
        self.child.id().try_into().unwrap()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    #[track_caller]
    pub fn assert_runs(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has stopped", self.log.display());
    }

    /// Asks it to stop, and waits for that.
    pub fn terminate(mut self) -> std::process::ExitStatus {
        self.signal(Signal::SIGTERM);
        self.child.wait().unwrap()
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines().rev().take(12).map(|line| format!("{line:.400}")));
            eprintln!("the end of {}:\n{}", self.log.display(), Vec::from_iter(lines.into_iter().rev()).join("\n"));
        }
    }
}

/// lbaasd, with the dual-stack network `lan`, and the project `shop` for the clusters.
pub struct Site {
    pub service: Service,
    /// As `lbaasd token create` prints them.
    variables: String,
}

impl Site {
    pub const FLAGS: [&str; 4] = ["--bridge-mappings", "lan:br-lan", "--agent-listen", "192.168.5.1:9877"];

    pub fn start() -> Self {
        let [v4, v6] = ROUTER;
        sh(&format!(
            "cd /proc/sys/net; echo 0 | tee ipv6/conf/default/accept_dad ipv4/conf/*/send_redirects ipv4/conf/*/rp_filter
             echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding
             ip link add br-lan address 02:00:00:00:05:01 up type bridge
             ip link add uplink master br-lan up type veth peer name wall; ip link set wall up
             ip address add {v4}/22 dev br-lan; ip address add {v6}/64 dev br-lan
             ip address add 192.168.8.1/24 dev br-lan"
        ));
        let service = Service::start_with("", &Self::FLAGS);
        let as_administrator = |words: &[&str]| {
            output_of(lbaasd().current_dir(service.folder.path()).args(words).args(["--state-dir", "state"]))
        };
        let lan = "name: lan, physical: lan, subnet: 192.168.4.0/22, gateway: 192.168.5.1, range: [192.168.5.200, 192.168.7.250]";
        save(&service, &format!("networks: [{{{lan}, shared: true}}]\nprojects: [{{name: shop, users: [cluster]}}]"));
        as_administrator(&["apply", "-f", "lb.yaml"]);
        let network = &service.show_all("/network/v2.0/networks?name=lan")[0]["id"];
        let range = json!([{ "start": "fd05::200", "end": "fd05::2ff" }]);
        let subnet = json!({ "name": "lan6", "network_id": network, "cidr": "fd05::/64", "ip_version": 6, "allocation_pools": range });
        service.create("/network/v2.0/subnets", subnet);
        let subnet = json!({ "name": "spare", "network_id": network, "cidr": "192.168.8.0/24", "ip_version": 4 });
        service.create("/network/v2.0/subnets", subnet);
        let variables = as_administrator(&["token", "create", "cluster", "--project", "shop", "--user", "cluster"]);
        Self { service, variables }
    }

    /// A second host on the LAN, for pairs.
    pub fn add_host(&self) -> Logged {
        sh("ip netns add two; ip link add two master br-lan up type veth peer name eth0 netns two
            ip -n two link add br-lan address 02:00:00:00:05:02 up type bridge; ip -n two link set eth0 master br-lan up
            ip -n two link set lo up; ip -n two address add 192.168.5.2/22 dev br-lan");
        let (folder, mut command) = (self.service.folder.path(), Command::new("nsenter"));
        command.args([
            "--net=/run/netns/two",
            "unshare",
            "--mount",
            "sh",
            "-c",
            "mount -t tmpfs tmpfs /run && exec \"$@\"",
            "sh",
        ]);
        command.args([program(), "agent", "--host", "two", "--controller", Self::FLAGS[3]]).args(&Self::FLAGS[..2]);
        command
            .arg("--state-dir")
            .arg(folder.join("two"))
            .arg("--join-token-file")
            .arg(self.service.state_dir().join("join-token"));
        Logged::start(&mut command, folder.join("two.log"))
    }

    /// `lbaasd`, signed in with the project's application credential.
    pub fn command(&self) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{}\nexec \"$@\"", self.variables), "sh", program()]);
        command
    }

    /// Beside the cluster, with the manifest's service account. Each needs a name of its own.
    pub fn controller(&self, name: &str, cluster: &ControlPlane, flags: &[&str]) -> Logged {
        let mut command = self.command();
        command
            .args(["kubernetes", "--subnet", "lan", "--kubeconfig"])
            .arg(cluster.path("lbaasd.kubeconfig"))
            .args(flags);
        Logged::start(&mut command, self.service.folder.path().join(name))
    }

    /// As the manifest's Deployment would run it, with that one's arguments and a pod's token.
    pub fn controller_as_in_a_pod(&self, cluster: &ControlPlane) -> Logged {
        let deployment = cluster.get("/apis/apps/v1/namespaces/lbaasd/deployments/lbaasd");
        let arguments =
            deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text);
        let folder = Path::new("/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("namespace"), "lbaasd").unwrap();
        fs::copy(cluster.path("lbaasd.token"), folder.join("token")).unwrap();
        fs::copy(cluster.path("apiserver.crt"), folder.join("ca.crt")).unwrap();
        let mut command = self.command();
        command.args(arguments).env_remove("KUBECONFIG").env("HOME", "/nonexistent");
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", cluster.port().to_string());
        Logged::start(&mut command, self.service.folder.path().join("controller"))
    }

    pub fn load_balancers(&self) -> Vec<Value> {
        self.service.show_all("loadbalancers")
    }

    /// The whole of the one at that address.
    pub fn tree_at(&self, vip: IpAddr) -> Value {
        let [found] = &self.service.show_all(&format!("loadbalancers?vip_address={vip}"))[..] else {
            panic!("none is at {vip}")
        };
        self.service.show(&format!("loadbalancers/{}/tree", text(&found["id"])))
    }

    /// Waits until its first pool has these members, written as `a=1 b=0` by their names and weights.
    #[track_caller]
    pub fn await_members(&self, vip: IpAddr, expected: &str) {
        until(&format!("the members are {expected}"), || {
            let tree = self.tree_at(vip);
            let members = tree["pools"][0]["members"].as_array().unwrap().iter();
            let members = std::collections::BTreeSet::from_iter(
                members.map(|it| format!("{}={}", text(&it["name"]), it["weight"])),
            );
            tree["provisioning_status"] == "ACTIVE" && Vec::from_iter(members).join(" ") == expected
        });
    }
}
