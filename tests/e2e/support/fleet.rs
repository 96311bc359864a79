//! One load balancer of each kind, whose traffic must go on whatever happens.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::time::Duration;

use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};

use super::*;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Http,
    Tls,
    Udp,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Http, Self::Tls, Self::Udp];

    /// The member's answer, over a new connection. The certificate is not checked, so it may have expired.
    pub fn ask(self, vip: IpAddr, patience: Duration) -> Result<String, String> {
        let connect = |port| {
            let stream = TcpStream::connect_timeout(&(vip, port).into(), patience)?;
            stream.set_read_timeout(Some(patience)).map(|()| stream)
        };
        let ask = || match self {
            Self::Http => get(connect(80)?),
            Self::Tls => {
                static CONNECTOR: std::sync::LazyLock<SslConnector> = std::sync::LazyLock::new(|| {
                    let mut connector = SslConnector::builder(SslMethod::tls()).unwrap();
                    connector.set_verify(SslVerifyMode::NONE);
                    connector.build()
                });
                get(CONNECTOR.connect("a.example", connect(443)?)?)
            }
            Self::Udp => {
                let (socket, mut reply) = (UdpSocket::bind("0.0.0.0:0")?, [0; 64]);
                socket.set_read_timeout(Some(patience))?;
                socket.connect((vip, 53))?;
                let length = socket.send(b"ping").and_then(|_| socket.recv(&mut reply))?;
                Ok(String::from_utf8_lossy(&reply[..length]).into())
            }
        };
        ask().map_err(|error| format!("{self:?} to {vip}: {error}"))
    }

    #[track_caller]
    pub fn await_answer(self, vip: IpAddr) -> String {
        eventually(&format!("{vip} answers {self:?}"), || self.ask(vip, Duration::from_millis(500)).ok())
    }
}

fn get(mut stream: impl Read + Write) -> anyhow::Result<String> {
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let answer = std::io::read_to_string(stream)?;
    anyhow::ensure!(answer.split(' ').nth(1) == Some("200"), "it answered {:?}", answer.lines().next());
    Ok(answer.rsplit('\n').next().unwrap().into())
}

pub struct Fleet {
    /// In the order of [`Kind::ALL`].
    pub balancers: Vec<Balancer>,
    pub pki: Pki,
    certificate: String,
    /// A member and a spare one, for TCP and for UDP.
    members: ([Backend; 2], [Responder; 2]),
}

impl Fleet {
    pub fn start(service: &Service) -> Self {
        let (pki, members) = (Pki::new(), (["a", "b"].map(Backend::start), ["a", "b"].map(Responder::udp)));
        let certificate = pki.issue("a").store(service, "a.p12");
        let mut fleet = Self { balancers: Vec::new(), pki, certificate, members };
        fleet.balancers = Kind::ALL.map(|kind| service.load_balancer(fleet.tree(kind))).into();
        fleet.await_answers();
        fleet
    }

    /// The fields of another like it.
    pub fn tree(&self, kind: Kind) -> Value {
        let tls = json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": self.certificate });
        // Patient, so that a busy machine takes no member out.
        let check =
            json!({ "healthmonitor": monitor("HTTP", json!({ "delay": 5, "timeout": 5, "max_retries_down": 3 })) });
        match kind {
            Kind::Http => tree(json!({}), check, &[&self.members.0[0]]),
            Kind::Tls => tree(tls, json!({}), &[&self.members.0[0]]),
            Kind::Udp => udp_tree(json!({}), &[self.members.1[0].member(json!({}))]),
        }
    }

    /// The fields of a member that answers "b".
    pub fn spare(&self, kind: Kind) -> Value {
        if kind == Kind::Udp { self.members.1[1].member(json!({})) } else { self.members.0[1].member() }
    }

    pub fn each(&self) -> impl Iterator<Item = (Kind, &Balancer)> {
        Kind::ALL.into_iter().zip(&self.balancers)
    }

    #[track_caller]
    pub fn await_answers(&self) {
        self.each().for_each(|(kind, balancer)| drop(kind.await_answer(balancer.vip)));
    }

    /// Waits until all are ACTIVE. Unlike [`Api::settle`], it lets them be in ERROR on the way.
    #[track_caller]
    pub fn await_active(&self, api: &Api) {
        let is_active = |balancer: &Balancer| api.show(&balancer.path())["provisioning_status"] == "ACTIVE";
        until("all are ACTIVE", || self.balancers.iter().all(is_active));
    }

    /// Shows that the control plane works: each gets the spare member, sends to it, and loses it again.
    #[track_caller]
    pub fn assert_in_hand(&self, api: &Api) {
        for (kind, balancer) in self.each() {
            // The greatest weight, since a test may have raised the other member's.
            let spare = api.add(&balancer.members(), with(self.spare(kind), json!({ "weight": 256 })));
            until("the new member answers", || kind.ask(balancer.vip, PATIENCE).unwrap() == "b");
            api.delete(&spare);
            api.await_gone(&spare);
        }
        self.await_active(api);
    }

    pub fn pids(&self) -> Vec<Vec<i32>> {
        self.balancers.iter().map(|balancer| haproxy_pids(&balancer.id)).collect()
    }

    pub fn load(&self) -> Load {
        self.load_for(Duration::from_secs(300))
    }

    /// About 150 requests a second, of which a quarter are on a kept-alive connection.
    pub fn load_for(&self, longest: Duration) -> Load {
        let new = |(kind, &Balancer { vip, .. }): (Kind, _)| Box::new(move || kind.ask(vip, PATIENCE)) as Ask;
        let asks = self.each().map(new).chain([asking(&self.balancers[0].url(), true)]);
        Load::of(asks.collect(), Duration::from_millis(25), longest)
    }
}
