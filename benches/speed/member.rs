//! Members that cost little, and haproxies that are written by hand.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use crate::support::*;

const FIRST_PORT: u16 = 10_000;

/// One haproxy on the gateway's address, which answers 200 on a port for each member.
pub struct Members {
    _daemon: Daemon,
}

impl Members {
    pub fn start(count: usize) -> Self {
        until("the host has its address", || TcpListener::bind("10.77.0.1:0").is_ok());
        let (first, last) = (address(0), address(count - 1));
        let sections = format!("frontend members\n bind {first}-{}\n http-request return status 200\n", last.port());
        Self { _daemon: haproxy("members", &[], &sections, last) }
    }
}

pub fn address(number: usize) -> SocketAddr {
    ([10, 77, 0, 1], FIRST_PORT + u16::try_from(number).unwrap()).into()
}

pub fn member(number: usize) -> Value {
    host_member(address(number).port())
}

pub fn members(count: usize) -> Vec<Value> {
    (0..count).map(member).collect()
}

/// One thread, no log, and connections to members always reused. Returns once `address` listens.
pub fn haproxy(name: &str, prefix: &[&str], sections: &str, address: SocketAddr) -> Daemon {
    let file = format!("/run/{name}.cfg");
    let common = "global\n nbthread 1\n maxconn 4000\n httpclient.ssl.verify none\n\
         defaults\n mode http\n http-reuse always\n timeout connect 5s\n timeout client 50s\n timeout server 50s\n";
    std::fs::write(&file, format!("{common}{sections}")).unwrap();
    let words = [prefix, &["haproxy", "-db", "-f", &file]].concat();
    let mut daemon = Daemon(Command::new(words[0]).args(&words[1..]).spawn().unwrap());
    until(&format!("{address} listens"), || {
        assert_eq!(daemon.0.try_wait().unwrap(), None, "haproxy refused {file}");
        TcpStream::connect(address).is_ok()
    });
    daemon
}
