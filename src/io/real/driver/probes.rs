//! The health checks that the agent makes itself, from inside a load balancer's namespace.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::ensure;
use axum::http::{Request, Version, header};
use futures::future::{join_all, try_join_all};
use hyper_util::rt::TokioIo;
use lbaasd_core::agent::{Probe, ProbeResults};
use lbaasd_core::model::{Check, CheckKind, HttpCheck, HttpVersion, LoadBalancerId, MemberId};
use lbaasd_core::protocol::{CheckResult, Health};
use nix::sys::socket::{setsockopt, sockopt};
use openssl::ssl::{Ssl, SslContext, SslMethod};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;
use tokio_openssl::SslStream;

use crate::io::codec::ByteStream;
use crate::io::real::host::ceilings::MOST_PROBES;
use crate::io::real::host::namespace::Namespace;
use crate::io::shares::Shares;

/// Less than the time that a task gets.
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// How long a round that takes all of that may wait for its sockets.
const SLACK: Duration = Duration::from_secs(1);
const BATCH: usize = 64;
static SOCKETS: LazyLock<Shares<LoadBalancerId>> = LazyLock::new(|| Shares::new(MOST_PROBES, MOST_PROBES / 4));
const SCTP_INIT_ACK: u8 = 2;

/// Members for which there is no socket in time are left out. Each round begins elsewhere, so all have their turn.
pub async fn run(id: LoadBalancerId, namespace: &Namespace, probe: &Probe) -> anyhow::Result<ProbeResults> {
    let wait = Duration::from(probe.check.timeout).min(LONGEST_WAIT);
    let mut batches = Vec::from_iter(probe.targets.chunks(BATCH));
    let first = getrandom::u32().unwrap_or_default() as usize % batches.len().max(1);
    batches.rotate_left(first);
    let rounds = batches.into_iter().map(|batch| async move {
        match timeout(LONGEST_WAIT + SLACK - wait, SOCKETS.take(&id, batch.len())).await {
            Ok(_share) => check_all(namespace, &probe.check, batch, wait).await,
            Err(_) => Ok(Vec::new()),
        }
    });
    Ok(try_join_all(rounds).await?.concat())
}

async fn check_all(
    namespace: &Namespace,
    how: &Check,
    batch: &[(MemberId, SocketAddr)],
    wait: Duration,
) -> anyhow::Result<ProbeResults> {
    let kind = how.kind;
    let targets = batch.to_vec();
    let sockets =
        namespace.enter(move || targets.iter().map(|(_, target)| open(kind, *target)).collect::<io::Result<Vec<_>>>());
    let checks = sockets.await?.into_iter().zip(batch).map(|(socket, (member, target))| async move {
        let (health, words) = match timeout(wait, check(how, socket, *target)).await {
            Ok(Ok(words)) => (Health::Up, words),
            // A UDP service need not answer. Only an ICMP error tells that there is none.
            Err(_) if kind == CheckKind::UdpConnect => (Health::Up, "Nothing refused the datagram.".into()),
            Err(_) => (Health::Down, "It did not answer in time.".into()),
            Ok(Err(error)) => (Health::Down, format!("The check failed: {error}.")),
        };
        (*member, CheckResult { health, words })
    });
    Ok(join_all(checks).await)
}

/// Pings an address, which may be the namespace's own, until it answers.
pub async fn await_answer(namespace: &Namespace, address: IpAddr) -> anyhow::Result<()> {
    const PAUSE: Duration = Duration::from_millis(50);
    let target = SocketAddr::new(address, 0);
    loop {
        let socket = namespace.enter(move || open(CheckKind::Ping, target)).await?;
        match timeout(PAUSE, ping(socket, target)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(_)) => tokio::time::sleep(PAUSE).await,
            Err(_) => {}
        }
    }
}

async fn ping(socket: Socket, target: SocketAddr) -> io::Result<()> {
    let echo_request = [if target.is_ipv4() { 8 } else { 128 }, 0, 0, 0, 0, 0, 0, 1];
    send(socket, target, &echo_request).await?.recv(&mut [0; 64]).await.map(drop)
}

fn open(kind: CheckKind, target: SocketAddr) -> io::Result<Socket> {
    let (style, protocol) = match kind {
        // For these the kernel fills in the checksum, and hands over only the matching reply.
        CheckKind::Ping => (Type::DGRAM, if target.is_ipv4() { Protocol::ICMPV4 } else { Protocol::ICMPV6 }),
        CheckKind::UdpConnect => (Type::DGRAM, Protocol::UDP),
        // Raw, so that it also works on a kernel without SCTP.
        CheckKind::Sctp => (Type::RAW, Protocol::SCTP),
        _ => (Type::STREAM, Protocol::TCP),
    };
    let socket = Socket::new(Domain::for_address(target), style.nonblocking(), Some(protocol))?;
    // Without this an unreachable host is no error on a datagram socket.
    match (style == Type::DGRAM, target.is_ipv4()) {
        (true, true) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
        (true, false) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
        (false, _) => {}
    }
    Ok(socket)
}

async fn check(check: &Check, socket: Socket, target: SocketAddr) -> anyhow::Result<String> {
    match check.kind {
        CheckKind::Ping => {
            ping(socket, target).await?;
            Ok("It answered the ping.".into())
        }
        CheckKind::UdpConnect => {
            send(socket, target, b"\n").await?.recv(&mut [0; 64]).await?;
            Ok("It answered the datagram.".into())
        }
        CheckKind::Sctp => sctp(socket, target).await,
        _ => {
            let stream = TcpSocket::from_std_stream(socket.into()).connect(target).await?;
            match &check.http {
                Some(settings) if check.kind == CheckKind::Https => {
                    http(encrypt(stream).await?, settings, target).await
                }
                Some(settings) => http(stream, settings, target).await,
                None => Ok("It took the connection.".into()),
            }
        }
    }
}

async fn send(socket: Socket, target: SocketAddr, packet: &[u8]) -> io::Result<UdpSocket> {
    socket.connect(&target.into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    socket.send(packet).await?;
    Ok(socket)
}

/// An INIT leaves no state in a listening peer, which answers it with an INIT ACK (RFC 9260).
async fn sctp(socket: Socket, target: SocketAddr) -> anyhow::Result<String> {
    let tag = (getrandom::u32().map_err(|error| anyhow::anyhow!("{error}"))? | 0x8000_0000).to_be_bytes();
    let port = target.port().to_be_bytes();
    let window = 65_535u32.to_be_bytes();
    let streams = [0, 1, 0, 1];
    let mut packet = [&tag[..2], &port, &[0; 8], &[1, 0, 0, 20], &tag, &window, &streams, &tag].concat();
    let checksum = crc32c::crc32c(&packet).to_le_bytes();
    packet[8..12].copy_from_slice(&checksum);
    // On a raw IPv6 socket the port would be taken for a protocol number.
    let socket = send(socket, SocketAddr::new(target.ip(), 0), &packet).await?;
    loop {
        let mut reply = [0; 128];
        socket.recv(&mut reply).await?;
        // Only IPv4 hands over its own header too.
        let sctp = &reply[if target.is_ipv4() { usize::from(reply[0] & 0xf) * 4 } else { 0 }..];
        if sctp[4..8] == tag {
            ensure!(sctp[12] == SCTP_INIT_ACK, "it refused the association");
            return Ok("It answered the INIT.".into());
        }
    }
}

/// As in haproxy's own check, the member's certificate is not verified.
async fn encrypt(stream: TcpStream) -> anyhow::Result<SslStream<TcpStream>> {
    let context = SslContext::builder(SslMethod::tls_client())?.build();
    let mut stream = SslStream::new(Ssl::new(&context)?, stream)?;
    std::pin::Pin::new(&mut stream).connect().await?;
    Ok(stream)
}

async fn http(stream: impl ByteStream, check: &HttpCheck, target: SocketAddr) -> anyhow::Result<String> {
    let request = Request::builder()
        .method(check.method.to_string().as_str())
        .uri(&*check.path)
        .version(if check.version == Some(HttpVersion::V1_1) { Version::HTTP_11 } else { Version::HTTP_10 })
        .header(header::HOST, check.domain_name.as_ref().map_or_else(|| target.to_string(), ToString::to_string))
        .body(String::new())?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let mut driver = tokio::task::JoinSet::new();
    driver.spawn(connection);
    let status = sender.send_request(request).await?.status().as_u16();
    ensure!(check.expected_codes.includes(status), "it answered {status}, which is not an expected status");
    Ok(format!("It answered {status}."))
}
