//! Everyday HTTP and HTTPS, each set up by a file for `apply` and tried with real requests.

mod acme;
mod certificates;
mod grpc;
mod manual;
mod members;
mod messages;
pub mod names;
mod routes;
mod sessions;

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::commands::*;
use crate::support::*;

/// The load balancer `web`, whose pools `a`, `b` and `c` each have the member of that name.
struct Site {
    service: Service,
    members: [Backend; 3],
}

const VIP: &str = "10.77.0.80";

impl Site {
    fn start() -> Self {
        Self::with_settings("")
    }

    fn with_settings(settings: &str) -> Self {
        Self { service: Service::start_with(settings, &[]), members: ["a", "b", "c"].map(Backend::start) }
    }

    /// `more_pools` follow the three usual ones.
    fn file(&self, listeners: Value, more_pools: Value) -> String {
        let pool = |(name, member): (&str, &Backend)| json!({ "name": name, "members": [member.address] });
        let mut pools = Vec::from_iter(["a", "b", "c"].into_iter().zip(&self.members).map(pool));
        pools.extend(more_pools.as_array().unwrap().iter().cloned());
        format!(
            "{:#}",
            json!({ "load_balancers": [{ "name": "web", "address": VIP, "listeners": listeners, "pools": pools }] })
        )
    }

    /// Also checks that applying the export changes nothing.
    #[track_caller]
    fn apply_with(&self, listeners: Value, more_pools: Value) -> Balancer {
        let tree = apply(&self.service, &self.file(listeners, more_pools));
        save(&self.service, &succeed(&self.service, "export"));
        assert!(succeed(&self.service, "apply -f lb.yaml --dry-run").starts_with("Nothing to change."));
        Balancer::from(&tree)
    }

    /// One listener, on port 80 and with the pool `a` unless its settings differ.
    #[track_caller]
    fn apply(&self, settings: Value) -> Balancer {
        self.apply_with(json!([with(json!({ "port": 80, "pool": "a" }), settings)]), json!([]))
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.service.folder.path().join(name), text).unwrap();
    }
}

struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Answer {
    fn headers(&self, name: &str) -> Vec<&str> {
        self.head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
    }

    /// A 200's body, or else the status and any location.
    fn gist(&self) -> String {
        match (self.status, &self.headers("location")[..]) {
            (200, _) => self.body.clone(),
            (status, [location]) => format!("{status} {location}"),
            (status, _) => status.to_string(),
        }
    }
}

/// Sends the bytes as they are to port 80. `start` is a method and a path.
fn ask(start: &str, headers: &str) -> Answer {
    exchange(80, &format!("{start} HTTP/1.0\r\n{headers}\r\n\r\n"))
}

fn exchange(port: u16, request: &str) -> Answer {
    let mut stream = TcpStream::connect((VIP, port)).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    // A request that is refused before its end is followed by a reset.
    drop(stream.read_to_end(&mut answer));
    let answer = String::from_utf8_lossy(&answer);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

/// The processes of a load balancer, once any that a reload has replaced have ended.
fn settled_pids(lb: &Balancer) -> Vec<i32> {
    eventually("one haproxy is left", || Some(haproxy_pids(&lb.id)).filter(|pids| pids.len() == 1))
}
