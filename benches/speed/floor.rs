//! The floor: from nothing to the first HTTP 200 through a VIP, by hand with `ip` and haproxy.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::*;

/// Every round then finds the bridge there, with its carrier up.
pub fn prepare(service: &Service) {
    plug_machine("idle", &service.network, "10.77.0.2/16");
}

/// Each round has its own VIP, as a neighbour entry from an earlier one would be stale.
pub fn by_hand(service: &Service, member: SocketAddr, round: usize) -> f64 {
    let vip = vip(1, round);
    let config = format!(
        "global\n nbthread 1\n maxconn 1000\n httpclient.ssl.verify none\n\
         defaults\n mode http\n timeout connect 5s\n timeout client 50s\n timeout server 50s\n\
         listen hand\n bind {vip}:80\n server member {member}\n"
    );
    let started = Instant::now();
    ip(
        &[],
        &format!(
            "netns add hand\nlink add hand up master lbbr{:.11} type veth peer name eth0 netns hand\n",
            service.network
        ),
    );
    ip(&["-n", "hand"], &format!("address add {vip}/16 dev eth0\nlink set eth0 up\n"));
    std::fs::write("/run/hand.cfg", config).unwrap();
    let mut haproxy =
        Command::new("ip").args(["netns", "exec", "hand", "haproxy", "-db", "-f", "/run/hand.cfg"]).spawn().unwrap();
    await_200(vip);
    let elapsed = started.elapsed().as_secs_f64();
    haproxy.kill().and_then(|()| haproxy.wait()).unwrap();
    ip(&[], "link delete hand\nnetns delete hand\n");
    let_the_kernel_tidy();
    elapsed
}

fn ip(options: &[&str], batch: &str) {
    let mut child = Command::new("ip").args(options).args(["-batch", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(batch.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{batch}");
}

/// The addresses of the default subnet, from `10.77.BLOCK.1` on.
pub fn vip(block: usize, number: usize) -> IpAddr {
    [10, 77, block + number / 250, 1 + number % 250].map(|byte| u8::try_from(byte).unwrap()).into()
}

pub fn await_200(vip: IpAddr) {
    let started = Instant::now();
    while !answers(vip, Duration::from_millis(2)) {
        assert!(started.elapsed() < Duration::from_secs(10), "no HTTP 200 from {vip}");
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// It frees a namespace in the background, which would slow the next round.
pub fn let_the_kernel_tidy() {
    std::thread::sleep(Duration::from_millis(100));
}
