//! The two hosts that the contract is run on.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use lbaasd_core::agent::Event;
use lbaasd_core::l2::{SwitchEvent, SwitchTask};
use lbaasd_core::model::{LoadBalancerId, Transport};
use tokio::sync::mpsc::{Receiver, channel};

use crate::io::host::{DeviceDriver, Switch};
use crate::io::real::driver::NamespaceDriver;
use crate::io::real::haproxy::find_program;
use crate::io::real::host::namespace::Namespace;
use crate::io::real::state_dir::StateDir;
use crate::io::real::switch::{Backend, Bridges, Host, HostSwitch, Ovs, OvsSettings};
use crate::io::sim::fakes::process::Process;
use crate::io::sim::fakes::{Answer, Fabric, FakeDriver, FakeHost, Tampering};
use crate::io::sim::{Rates, Shared};

pub const MEMBERS: [&str; 2] = ["10.77.0.1:8001", "10.77.0.1:8002"];
/// How many requests one question takes: enough to meet every member.
pub const REQUESTS: u64 = 4;

type Events = (Receiver<Event>, Receiver<SwitchEvent>);

pub trait Rig {
    fn driver(&self) -> &impl DeviceDriver;
    fn switch(&self) -> &impl Switch;
    fn events(&mut self) -> &mut Events;
    fn restart_agent(&mut self);
    fn kill_proxy(&self, id: LoadBalancerId);
    fn kill_keepalived(&self, id: LoadBalancerId);
    fn hang_proxy(&self, id: LoadBalancerId);
    fn delete_namespace(&self, id: LoadBalancerId);
    fn tamper(&self, id: LoadBalancerId, tampering: Tampering);
    fn cut_members_off(&self);
    /// Where do requests to this address go?
    fn ask(&self, to: SocketAddr) -> Answer;
}

pub struct FakeRig {
    host: Shared<FakeHost>,
    driver: FakeDriver,
    events: Events,
}

impl FakeRig {
    pub fn new() -> Self {
        Self::on(Shared::default())
    }

    fn on(host: Shared<FakeHost>) -> Self {
        let (sender, events) = channel(64);
        let (switch_sender, switch_events) = channel(64);
        let fabric = Fabric(vec![host.clone()]);
        let driver = FakeDriver::new(fabric.clone(), 0, Process::new(0, Rates::default()), sender, switch_sender);
        tokio::spawn(async move {
            loop {
                fabric.elect();
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
        Self { host, driver, events: (events, switch_events) }
    }
}

impl Rig for FakeRig {
    fn driver(&self) -> &impl DeviceDriver {
        &self.driver
    }

    fn switch(&self) -> &impl Switch {
        &self.driver
    }

    fn events(&mut self) -> &mut Events {
        &mut self.events
    }

    fn restart_agent(&mut self) {
        *self = Self::on(self.host.clone());
    }

    fn kill_proxy(&self, id: LoadBalancerId) {
        self.host.lock().kill_proxy(id);
    }

    fn kill_keepalived(&self, id: LoadBalancerId) {
        self.host.lock().kill_keepalived(id);
    }

    fn hang_proxy(&self, id: LoadBalancerId) {
        self.host.lock().hang_proxy(id);
    }

    fn delete_namespace(&self, id: LoadBalancerId) {
        self.host.lock().delete_namespace_by_hand(id);
    }

    fn tamper(&self, id: LoadBalancerId, tampering: Tampering) {
        self.host.lock().tamper(id, tampering);
    }

    fn cut_members_off(&self) {
        self.host.lock().flip_health(&[[10, 77, 0, 1].into()].into());
    }

    fn ask(&self, to: SocketAddr) -> Answer {
        (0..REQUESTS).map(|_| self.host.lock().request(Transport::Tcp, to)).collect::<Vec<_>>().remove(0)
    }
}

pub struct RealRig<B> {
    state: StateDir,
    driver: NamespaceDriver,
    switch: HostSwitch<B>,
    events: Events,
}

pub fn bridges(_: &StateDir) -> Bridges {
    Bridges::default()
}

pub fn open_vswitch(state: &StateDir) -> Ovs {
    shell(super::isolation::START_OVS);
    Ovs::new(state, OvsSettings { userspace: true, ..OvsSettings::default() }, Default::default())
}

impl<B: Backend> RealRig<B> {
    /// Needs a private `/run` and a private network.
    pub async fn new(backend: fn(&StateDir) -> B) -> Self {
        Namespace::prepare_host().await.unwrap();
        for member in MEMBERS {
            let listener = TcpListener::bind(member.replace("10.77.0.1", "0.0.0.0")).unwrap();
            listener.set_nonblocking(true).unwrap();
            let router = axum::Router::new().fallback(move || async move { ([("connection", "close")], member) });
            tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).into_future());
        }
        let state = StateDir::lock("/run/state".as_ref()).unwrap();
        let switch = HostSwitch(Host::new(&state).unwrap(), backend(&state));
        let (sender, switch_events) = channel(64);
        switch.run(&SwitchTask::Survey).await.unwrap();
        switch.0.watch(sender).unwrap();
        let (driver, events) = new_driver(&state);
        Self { state, driver, switch, events: (events, switch_events) }
    }
}

fn new_driver(state: &StateDir) -> (NamespaceDriver, Receiver<Event>) {
    let (sender, events) = channel(64);
    (NamespaceDriver::new(state, find_program(None).unwrap(), None, sender, None).unwrap(), events)
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

impl<B: Backend> Rig for RealRig<B> {
    fn driver(&self) -> &impl DeviceDriver {
        &self.driver
    }

    fn switch(&self) -> &impl Switch {
        &self.switch
    }

    fn events(&mut self) -> &mut Events {
        &mut self.events
    }

    fn restart_agent(&mut self) {
        (self.driver, self.events.0) = new_driver(&self.state);
    }

    fn kill_proxy(&self, id: LoadBalancerId) {
        shell(&format!("kill -9 $(cat /run/state/proxies/{id}/haproxy.pid)"));
    }

    fn kill_keepalived(&self, id: LoadBalancerId) {
        shell(&format!("kill -9 $(cat /run/state/keepalived/{id}/keepalived.pid)"));
    }

    fn hang_proxy(&self, id: LoadBalancerId) {
        shell(&format!("kill -STOP $(cat /run/state/proxies/{id}/haproxy.pid)"));
    }

    fn delete_namespace(&self, id: LoadBalancerId) {
        shell(&format!("ip netns delete qlbaas-{id}"));
    }

    fn tamper(&self, id: LoadBalancerId, tampering: Tampering) {
        shell(&super::drift::script(tampering, &format!("qlbaas-{id}")));
    }

    fn cut_members_off(&self) {
        shell("ip route add blackhole 10.77.0.80");
    }

    fn ask(&self, to: SocketAddr) -> Answer {
        let mut members = BTreeSet::new();
        for _ in 0..REQUESTS {
            let mut stream = match TcpStream::connect_timeout(&to, Duration::from_secs(10)) {
                Ok(stream) => stream,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Answer::Refused,
                Err(_) => return Answer::Unreachable,
            };
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            members.extend(
                std::io::read_to_string(stream)
                    .unwrap()
                    .lines()
                    .last()
                    .and_then(|body| body.parse::<SocketAddr>().ok()),
            );
        }
        Answer::Members(members)
    }
}
