//! A load balancer of each kind, their members, and clients for them.

use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use crate::support::*;
use crate::views;

pub struct Workload {
    pub single: Balancer,
    pub udp: Balancer,
    pub pair: Option<Balancer>,
    members: [Backend; 2],
    responders: [Responder; 2],
}

impl Workload {
    pub fn on_one_host(service: &Service) -> Self {
        let members = ["a", "b"].map(Backend::start);
        let responders = ["a", "b"].map(Responder::udp);
        let checked =
            json!({ "healthmonitor": monitor("TCP", json!({ "delay": 5, "timeout": 5, "max_retries_down": 3 })) });
        let single = service.simple(json!({}), checked, &[&members[0]]);
        let udp = service.load_balancer(udp_tree(json!({}), &[responders[0].member(json!({}))]));
        Self { single, udp, pair: None, members, responders }
    }

    pub fn with_a_pair(cluster: &Cluster) -> Self {
        let mut workload = Self::on_one_host(cluster);
        workload.pair = Some(cluster.pair(tree(json!({}), json!({}), &[&workload.members[0]])));
        workload
    }

    fn http(&self) -> Vec<&Balancer> {
        [Some(&self.single), self.pair.as_ref()].into_iter().flatten().collect()
    }

    pub fn all(&self) -> Vec<&Balancer> {
        [self.http(), vec![&self.udp]].concat()
    }

    /// Clients that count every failure, on kept-alive and on new connections.
    pub fn traffic(&self) -> Traffic {
        self.traffic_while_moving(|_| false)
    }

    /// A move cuts the connections that are open, so the clients of what may move send a request a second time.
    pub fn traffic_while_moving(&self, may_move: impl Fn(&Balancer) -> bool) -> Traffic {
        let load = |balancer: &Balancer| {
            let vip = balancer.vip;
            let mut clients: Vec<Ask> = if balancer.id == self.udp.id {
                vec![Box::new(move || ask_over_udp(vip)) as Ask]
            } else {
                vec![asking(&balancer.url(), true), asking(&balancer.url(), false)]
            };
            until("it serves", || clients[0]().is_ok());
            if may_move(balancer) {
                clients = clients.into_iter().map(with_a_second_try).collect();
            }
            Load::of(clients, Duration::from_millis(10), Duration::from_secs(300))
        };
        Traffic(self.all().into_iter().map(load).collect())
    }

    /// What the API shows of it, but for what traffic and time change.
    pub fn views(&self, api: &Api) -> Value {
        api.await_operating(&api.member_path(&self.single, &self.members[0]), "ONLINE");
        let paths = |it: &Balancer| [it.path(), it.listener_path(), it.pool_path(), it.members()];
        views::take(api, self.all().into_iter().flat_map(paths))
    }

    /// Adds a member to each load balancer, and has each haproxy reloaded. Then makes and deletes another load balancer.
    pub fn change_everything(&self, service: &Service) {
        for balancer in self.http() {
            service.add(&balancer.members(), self.members[1].member());
            service.settle(balancer);
            until("the new member serves", || fetch(&balancer.url()).unwrap() == "b");
            service.change(balancer, &balancer.listener_path(), json!({ "connection_limit": 500 }));
        }
        service.add(&self.udp.members(), self.responders[1].member(json!({})));
        service.settle(&self.udp);
        until("the new member serves", || ask_over_udp(self.udp.vip).unwrap() == "b");

        let another = service.simple(json!({}), json!({}), &[&self.members[1]]);
        assert_eq!(fetch(&another.url()).unwrap(), "b");
        service.delete(&format!("{}?cascade=true", another.path()));
        service.await_gone(&another.path());
    }
}

pub struct Traffic(Vec<Load>);

impl Traffic {
    pub fn let_run(&self) {
        self.0.iter().for_each(Load::let_run);
    }

    #[track_caller]
    pub fn assert_none_failed(self) {
        for load in self.0 {
            load.assert_none_failed();
        }
    }
}

fn with_a_second_try(mut ask: Ask) -> Ask {
    Box::new(move || ask().or_else(|_| ask()))
}

/// Each request is a new flow.
fn ask_over_udp(vip: IpAddr) -> Result<String, String> {
    static SENT: AtomicU16 = AtomicU16::new(0);
    let exchange = || {
        let socket = UdpSocket::bind(("0.0.0.0", 10_000 + SENT.fetch_add(1, Ordering::Relaxed) % 20_000))?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        socket.connect((vip, 53))?;
        socket.send(b"ping")?;
        let mut reply = [0; 64];
        let length = socket.recv(&mut reply)?;
        std::io::Result::Ok(String::from_utf8_lossy(&reply[..length]).into_owned())
    };
    exchange().map_err(|error| format!("UDP: {error}"))
}
