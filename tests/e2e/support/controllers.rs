//! Two controllers and their PostgreSQL on the test's own machine, and two hosts as in a [`Cluster`].
//! The first controller has the gateway's L2 agent inside it.

use std::fs;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::*;

pub const BOTH_CONTROLLERS: &str = "172.16.0.1:9877,172.16.0.1:9887";

pub struct Controllers {
    pub postgres: PostgresServer,
    pub hosts: Vec<Host>,
    folder: tempfile::TempDir,
    processes: [Option<Child>; 2],
    flags: Vec<String>,
    /// They have one token, which the first controller issued.
    pub apis: [Api; 2],
}

impl Controllers {
    pub fn start() -> Self {
        let mut all = Self::without_hosts(&[]);
        for (name, number) in [("a", 11), ("b", 12)] {
            let host = Host::new(name, number, Switch::Bridge, all.path(name), BOTH_CONTROLLERS);
            // The token is from the controller that does not lead.
            all.hosts.push(host.install("", &all.path("1/join-token")));
        }
        until("all agents are alive", || all.agents_alive() == 5);
        all
    }

    /// The first leads. Both get these flags.
    pub fn without_hosts(flags: &[&str]) -> Self {
        lay_cables();
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(folder.path().join("key"), format!("{}\n", "5".repeat(64))).unwrap();
        let apis = [0, 1].map(|index| Api::at(&format!("http://127.0.0.1:{}", 9876 + 10 * index)));
        let (hosts, processes, flags) =
            (Vec::new(), Default::default(), flags.iter().map(|it| it.to_string()).collect());
        let mut all = Self { postgres: PostgresServer::start(), hosts, folder, processes, flags, apis };
        all.launch(0);
        all.leader();
        all.launch(1);
        let token = all.apis[0].clone().signed_in("admin", &admin_password(&all.path("0")), "admin").unwrap().token;
        all.apis.iter_mut().for_each(|api| api.token = token.clone());
        all
    }

    pub fn agents_alive(&self) -> usize {
        self.apis[self.leader()].get(&format!("{AGENTS}?alive=true"))["agents"].as_array().unwrap().len()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn launch(&mut self, index: usize) {
        let (mut serve, port) = (lbaasd(), 9876 + 10 * index);
        let log = fs::File::options().create(true).append(true).open(self.path(&format!("{index}.log"))).unwrap();
        serve.args(["serve", "--no-agent", "--host", ["one", "two"][index], "--database", &self.postgres.url()]);
        serve.args(["--listen", &format!("127.0.0.1:{port}"), "--agent-listen", &format!("172.16.0.1:{}", port + 1)]);
        serve.arg("--key-file").arg(self.path("key")).arg("--state-dir").arg(self.path(&index.to_string()));
        serve.args((index == 0).then_some("--local-ip=172.16.0.1")).args(&self.flags);
        self.processes[index] = Some(serve.stderr(log).spawn().unwrap());
        until("the controller listens", || self.health(index).is_some());
    }

    pub fn signal(&mut self, index: usize, which: Signal) {
        let process = self.processes[index].as_mut().unwrap();
        signal(process.id().try_into().unwrap(), which);
        if matches!(which, Signal::SIGKILL | Signal::SIGTERM) {
            process.wait().unwrap();
        }
    }

    pub fn health(&self, index: usize) -> Option<u16> {
        self.apis[index].send("GET", "/healthcheck", &[], String::new()).ok().map(|reply| reply.status)
    }

    /// Waits until there is one. No controller may be paused.
    pub fn leader(&self) -> usize {
        eventually("a controller serves", || (0..2).find(|index| self.health(*index) == Some(200)))
    }

    /// Sends the leader a signal. Returns which that was, and how long the other took to serve.
    pub fn depose(&mut self, which: Signal) -> (usize, Duration) {
        let (old, started) = (self.leader(), Instant::now());
        self.signal(old, which);
        until("the other controller serves", || self.health(1 - old) == Some(200));
        (old, started.elapsed())
    }

    /// A load balancer with one member, once it is ACTIVE.
    pub fn simple(&self, member: &Backend) -> Balancer {
        let api = &self.apis[self.leader()];
        let subnet = api.get("/network/v2.0/subnets?name=default")["subnets"][0]["id"].clone();
        let fields = with(tree(json!({}), json!({}), &[member]), json!({ "vip_subnet_id": subnet }));
        let balancer = Balancer::from(&api.create("loadbalancers", fields));
        api.settle(&balancer);
        balancer
    }

    pub fn log(&self, index: usize) -> String {
        fs::read_to_string(self.path(&format!("{index}.log"))).unwrap_or_default()
    }
}

impl Drop for Controllers {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().flatten() {
            drop(process.kill().and_then(|()| process.wait()));
        }
        for (index, log) in (0..2).filter(|_| std::thread::panicking()).map(|index| (index, self.log(index))) {
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains("request{")).collect();
            eprintln!("the end of log {index}:\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
