//! How many kept-alive connections a load balancer with no flavor holds at once.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Run;
use crate::measure::timed;
use crate::member::{self, members};
use crate::process::pss;
use crate::report::{memory, time};
use crate::support::*;

const TARGET: usize = 50_000;
/// Longer than the time between two readings of a quiet load balancer, and a reload.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn run(run: &Run) {
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors).unwrap();
    sh("sysctl -w net.ipv4.ip_local_port_range='11000 65535'");
    let service = Service::start();
    until("the host has its address", || TcpListener::bind("10.77.0.1:0").is_ok());
    let address = member::address(0);
    let sections = format!("frontend member\n bind {address}\n option httpclose\n http-request return status 200\n");
    let _member = member::haproxy("member", &[], &sections, address);
    let balancer = service.simple(json!({ "timeout_client_data": 600_000 }), json!({ "members": members(1) }), &[]);

    let (mut held, mut longest, mut told_to_close) = (Vec::new(), 0.0_f64, 0);
    while held.len() < run.size(TARGET, 100).min(descriptors as usize - 100) {
        let open = || {
            let connection = TcpStream::connect_timeout(&(balancer.vip, 80).into(), PATIENCE).ok()?;
            Some((answer_on(&connection)?, connection))
        };
        let (waited, Some((answer, connection))) = timed(open) else { break };
        // The process that a reload has just replaced answers, and says that the connection ends there.
        if answer.contains("connection: close") {
            told_to_close += 1;
            assert!(told_to_close < 100, "connections are not kept alive");
        } else {
            held.push(connection);
        }
        longest = longest.max(waited);
    }
    let status = service.show(&balancer.path())["serving_status"].take();
    let used = pss(&haproxy_pids(&balancer.id));
    let alive = held.iter().filter(|connection| ask(connection)).count();
    run.report.check("Connections held at once", &alive.to_string(), &format!("at least {TARGET}"), alive >= TARGET);
    run.report.check("Of those, dropped as it grew", &(held.len() - alive).to_string(), "none", alive == held.len());
    run.report.note(&format!("{told_to_close} more had an answer that said `Connection: close`"));
    run.report.note(&format!(
        "the longest wait for a first answer was {}; its haproxies took {}; it was {status}; a process may have {descriptors} descriptors",
        time(longest),
        memory(used)
    ));
}

pub fn ask(connection: &TcpStream) -> bool {
    answer_on(connection).is_some()
}

/// The head of a successful answer to one request, in lower case. It has no body.
fn answer_on(mut connection: &TcpStream) -> Option<String> {
    let mut answer = [0; 512];
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").ok()?;
    let length = connection.read(&mut answer).ok()?;
    let answer = String::from_utf8_lossy(&answer[..length]).to_lowercase();
    (answer.starts_with("http/1.1 200") && answer.ends_with("\r\n\r\n")).then_some(answer)
}
