//! Sends the model's requests for real, and compares what comes back.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use lbaasd::sim::remote::{Expectation, KEY, Outcome, Request};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use socket2::{Domain, Socket, Type};

use crate::members;
use crate::support::sh;

/// A closed port may send nothing back, so every round of requests can take this long.
const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The connection was refused, closed or left unanswered.
    Nothing,
    Member(SocketAddr),
    /// The load balancer answered by itself.
    Status {
        code: u64,
        location: Option<String>,
    },
}

pub fn add_addresses() {
    lbaasd::sim::remote::CLIENTS.iter().for_each(|client| drop(sh(&format!("ip address add {client}/32 dev lo"))));
}

/// Sends them all at once.
pub fn ask_all(expectations: &[Expectation]) -> Vec<(&Expectation, Answer)> {
    std::thread::scope(|scope| {
        let asking: Vec<_> = expectations.iter().map(|it| scope.spawn(move || (it, ask(it)))).collect();
        asking.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Answer {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Nothing | Self::Status { code: 502..=504, .. })
    }

    /// Amid faults a request may fail, but it may not be served in a way that the model rules out.
    pub fn is_allowed_by(&self, expected: &Expectation) -> bool {
        match (self, &expected.outcome) {
            (Self::Nothing, _) => true,
            (Self::Member(member), Outcome::Members(_)) => expected.other_members.contains(member),
            (_, Outcome::Members(_)) => self.is_failure(),
            _ => self.is_exactly(expected),
        }
    }

    pub fn is_exactly(&self, expected: &Expectation) -> bool {
        match (self, &expected.outcome) {
            (Self::Nothing, Outcome::Refused) | (Self::Status { code: 403, .. }, Outcome::Rejected) => true,
            (Self::Status { code, location: Some(location) }, Outcome::Redirected { code: right, location: to }) => {
                (code, location) == (right, to)
            }
            (Self::Member(member), Outcome::Members(members)) => {
                members.contains_key(member) || expected.is_sticky && expected.other_members.contains(member)
            }
            (_, Outcome::Members(members)) => members.is_empty() && self.is_failure(),
            _ => false,
        }
    }
}

fn ask(expectation: &Expectation) -> Answer {
    let request = &expectation.request;
    let answer = if request.transport == "udp" { send_datagram(request) } else { connect(expectation) };
    answer.unwrap_or(Answer::Nothing)
}

fn send_datagram(request: &Request) -> io::Result<Answer> {
    // The kernel remembers a flow after its socket has gone, so each gets a port of its own.
    static PORT: AtomicU16 = AtomicU16::new(10_000);
    let (socket, mut reply) = (UdpSocket::bind((request.client, PORT.fetch_add(1, Ordering::Relaxed)))?, [0; 64]);
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(request.to)?;
    socket.send(b"who")?;
    let length = socket.recv(&mut reply)?;
    String::from_utf8_lossy(&reply[..length]).parse().map(Answer::Member).map_err(io::Error::other)
}

fn connect(Expectation { request, needs_tls, .. }: &Expectation) -> io::Result<Answer> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::new(request.client, 0).into())?;
    socket.connect_timeout(&request.to.into(), PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let stream = TcpStream::from(socket);
    if !needs_tls {
        return exchange(stream, request);
    }
    static TLS: std::sync::LazyLock<SslConnector> = std::sync::LazyLock::new(|| {
        let mut connector = SslConnector::builder(SslMethod::tls()).unwrap();
        connector.set_verify(SslVerifyMode::NONE);
        connector.build()
    });
    exchange(TLS.connect(&request.host, stream).map_err(|_| io::ErrorKind::InvalidData)?, request)
}

fn exchange(mut stream: impl Read + Write, Request { host, path, team, .. }: &Request) -> io::Result<Answer> {
    let headers = format!("host: {host}\r\n{KEY}: {team}\r\ncookie: {KEY}={team}\r\nconnection: close\r\n");
    stream.write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n").as_bytes())?;
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let code = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    Ok(match (header(members::HEADER).and_then(|member| member.parse().ok()), code) {
        (Some(member), _) => Answer::Member(member),
        (None, Some(code)) => Answer::Status { code, location: header("location").map(String::from) },
        (None, None) => Answer::Nothing,
    })
}
