//! A member that answers packets.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Value, eventually, json, tree, with};

/// Dropping it stops it.
pub struct Responder {
    pub address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Responder {
    pub fn udp(name: &'static str) -> Self {
        Self::udp_at(name, "10.77.0.1:0")
    }

    pub fn udp_at(name: &'static str, address: &str) -> Self {
        let socket = eventually("the member's address is usable", || UdpSocket::bind(address).ok());
        Self::on(socket.local_addr().unwrap(), socket, move |_| Some(name.into()))
    }

    pub fn on(
        address: SocketAddr,
        socket: UdpSocket,
        answer: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + 'static,
    ) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        let thread = std::thread::spawn(move || {
            let mut packet = [0; 1500];
            while !stopped.load(Ordering::Relaxed) {
                if let Ok((length, from)) = socket.recv_from(&mut packet) {
                    answer(&packet[..length]).map(|reply| socket.send_to(&reply, from));
                }
            }
        });
        Self { address, stop, thread: Some(thread) }
    }

    pub fn member(&self, more: Value) -> Value {
        with(json!({ "address": self.address.ip(), "protocol_port": self.address.port() }), more)
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap();
    }
}

pub fn udp_tree(pool: Value, members: &[Value]) -> Value {
    tree(
        json!({ "protocol": "UDP", "protocol_port": 53 }),
        with(json!({ "protocol": "UDP", "members": members }), pool),
        &[],
    )
}
