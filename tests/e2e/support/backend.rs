//! A member that answers with its own name.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::routing::any;
use axum::serve::ListenerExt;

use super::{Value, json};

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

/// A member that speaks TLS with a certificate of its own making.
pub struct TlsBackend(std::process::Child, #[expect(dead_code, reason = "removed on drop")] tempfile::TempDir);

impl TlsBackend {
    pub fn start(name: &str, port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "defaults\n mode http\n timeout client 9s\nfrontend f\n bind 10.77.0.1:{port} ssl crt both.pem alpn h2,http/1.1\n \
             http-request return status 200 content-type text/plain string {name}\n"
        );
        std::fs::write(folder.path().join("member.cfg"), config).unwrap();
        super::sh(&format!(
            "cd {}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout key.pem -out cert.pem
             cat cert.pem key.pem > both.pem",
            folder.path().display()
        ));
        let child =
            std::process::Command::new("haproxy").args(["-db", "-f", "member.cfg"]).current_dir(&folder).spawn();
        let backend = Self(child.unwrap(), folder);
        super::until("the TLS member listens", || std::net::TcpStream::connect(("10.77.0.1", port)).is_ok());
        backend
    }
}

impl Drop for TlsBackend {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
