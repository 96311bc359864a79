//! From nothing to the first HTTP 200 through a VIP: lbaasd, in turns with the same steps done by
//! hand with `ip` and haproxy. Both find the bridge and the member already there.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::io::Write;
use std::net::IpAddr;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use support::*;

const ROUNDS: u8 = 41;
const TARGET_RATIO: f64 = 3.0;

fn main() -> ExitCode {
    if let Some(mut again) = reenter(&[]) {
        return ExitCode::from(u8::from(!again.status().unwrap().success()));
    }
    let (service, member) = (Service::start(), Backend::start("member"));
    plug_machine("idle", &service.network, "10.77.0.2/16");
    let (mut floor, mut lbaasd): (Vec<_>, Vec<_>) = (1..=ROUNDS)
        .map(|round| {
            (
                by_hand(&service, &member, [10, 77, 1, round].into()),
                by_api(&service, &member, [10, 77, 2, round].into()),
            )
        })
        .unzip();

    println!(
        "Nothing to the first HTTP 200, {ROUNDS} rounds in turns, load average {}",
        sh("cut -d' ' -f1 /proc/loadavg")
    );
    let ratio = 1.0 / summarise("ip and haproxy by hand", &mut floor) * summarise("lbaasd, from the POST", &mut lbaasd);
    println!("ratio of medians {ratio:.2} (target: at most {TARGET_RATIO})");
    ExitCode::from(u8::from(ratio > TARGET_RATIO))
}

fn summarise(name: &str, times: &mut [Duration]) -> f64 {
    times.sort();
    let [min, median, max] = [0, times.len() / 2, times.len() - 1].map(|index| times[index].as_secs_f64() * 1000.0);
    println!("  {name:24} median {median:6.1} ms   min {min:6.1}   max {max:6.1}");
    median
}

fn by_api(service: &Service, member: &Backend, vip: IpAddr) -> Duration {
    let fields =
        with(tree(json!({}), json!({}), &[member]), json!({ "vip_subnet_id": service.subnet, "vip_address": vip }));
    let started = Instant::now();
    let path = service.add("loadbalancers", fields);
    await_200(vip);
    let elapsed = started.elapsed();
    service.delete(&format!("{path}?cascade=true"));
    service.await_gone(&path);
    let_the_kernel_tidy();
    elapsed
}

fn by_hand(service: &Service, member: &Backend, vip: IpAddr) -> Duration {
    let config = format!(
        "global\n nbthread 1\n maxconn 1000\n httpclient.ssl.verify none\n\
         defaults\n mode http\n timeout connect 5s\n timeout client 50s\n timeout server 50s\n\
         listen hand\n bind {vip}:80\n server member {}\n",
        member.address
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
    let elapsed = started.elapsed();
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

fn await_200(vip: IpAddr) {
    let started = Instant::now();
    while !answers(vip, Duration::from_millis(2)) {
        assert!(started.elapsed() < Duration::from_secs(10), "no HTTP 200 from {vip}");
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// It frees a namespace in the background, which would slow the next round.
fn let_the_kernel_tidy() {
    std::thread::sleep(Duration::from_millis(100));
}
