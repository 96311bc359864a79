//! A member that answers with its own name.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::routing::any;
use axum::serve::ListenerExt;

use super::{Pki, Value, json};

/// Dropping it stops it.
pub struct Backend {
    pub address: SocketAddr,
    healthy: Arc<AtomicBool>,
    _runtime: tokio::runtime::Runtime,
}

impl Backend {
    /// On the host's own address in the default network.
    pub fn start(name: &'static str) -> Self {
        Self::at(name, "10.77.0.1:0".parse().unwrap())
    }

    pub fn at(name: &'static str, address: SocketAddr) -> Self {
        Self::on(name, super::eventually("the member's address is usable", || TcpListener::bind(address).ok()))
    }

    pub fn on(name: &'static str, listener: TcpListener) -> Self {
        let (address, healthy) = (listener.local_addr().unwrap(), Arc::new(AtomicBool::new(true)));
        let health = healthy.clone();
        let health = move |request: Request| {
            let right_host = request.headers().get(header::HOST).is_none_or(|host| host != "wrong.example");
            let healthy = health.load(Ordering::Relaxed) && right_host;
            async move { if healthy { StatusCode::NO_CONTENT } else { StatusCode::INTERNAL_SERVER_ERROR } }
        };
        let echo = async |request: Request| {
            let headers =
                request.headers().iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
            format!("{} {:?}\n{}", request.uri(), request.version(), headers.collect::<String>())
        };
        let slow = move || async move {
            tokio::time::sleep(Duration::from_secs(2)).await;
            name
        };
        let router = Router::new()
            .route("/health", any(health))
            .route("/echo", any(echo))
            .route("/slow", any(slow))
            .route("/login", any(move || async move { ([(header::SET_COOKIE, format!("sid=of-{name}"))], name) }))
            .fallback(move || async move { name });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        listener.set_nonblocking(true).unwrap();
        runtime.spawn(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await
        });
        Self { address, healthy, _runtime: runtime }
    }

    /// Changes what `/health` answers.
    pub fn set_healthy(&self, healthy: bool) {
        self.healthy.store(healthy, Ordering::Relaxed);
    }

    pub fn member(&self) -> Value {
        json!({ "address": self.address.ip(), "protocol_port": self.address.port() })
    }
}

/// A member that is another program, on the host's address. Dropping it stops it.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn start(command: &mut Command, port: u16) -> Self {
        let daemon = Self(command.spawn().unwrap());
        super::until("the member listens", || std::net::TcpStream::connect(("10.77.0.1", port)).is_ok());
        daemon
    }

    /// A haproxy with these words on its `bind` line, which answers with this log format.
    pub fn haproxy(port: u16, bind: &str, answer: &str) -> Self {
        super::until("the host has its address", || TcpListener::bind("10.77.0.1:0").is_ok());
        let file = format!("/run/member-{port}.cfg");
        let answer = format!("http-request return status 200 content-type text/plain lf-string '{answer}'");
        std::fs::write(
            &file,
            format!("frontend f\n mode http\n timeout client 9s\n bind 10.77.0.1:{port} {bind}\n {answer}\n"),
        )
        .unwrap();
        Self::start(Command::new("haproxy").args(["-db", "-n", "100", "-f", &file]), port)
    }

    /// It speaks TLS 1.2 or newer, with a certificate for its name, which is also its answer.
    pub fn tls(name: &str, port: u16) -> Self {
        let pki = Pki::new();
        Self::haproxy(port, &format!("ssl crt {} alpn h2,http/1.1", pki.issue(name).path(&format!("{name}.pem"))), name)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

pub fn host_member(port: u16) -> Value {
    json!({ "address": "10.77.0.1", "protocol_port": port })
}
