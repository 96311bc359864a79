//! Every member that the workload can name. Each answers with its own address, until the run ends.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread::spawn;
use std::time::Duration;

use lbaasd::sim::remote::{MEMBER_PORTS, certificate_with_key};
use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::X509;

/// The header of an answer that has the member's address.
pub const HEADER: &str = "x-member";
const PATIENCE: Duration = Duration::from_secs(5);

/// In the calling thread's namespace.
pub fn start(addresses: &[IpAddr]) {
    let tls = acceptor();
    for port in MEMBER_PORTS {
        let (listener, tls) = (TcpListener::bind(("0.0.0.0", port)).unwrap(), tls.clone());
        spawn(move || {
            for stream in listener.incoming().flatten() {
                let tls = tls.clone();
                spawn(move || serve(stream, &tls));
            }
        });
        for address in addresses {
            let socket = UdpSocket::bind((*address, port)).unwrap();
            spawn(move || answer_datagrams(&socket));
        }
    }
}

fn acceptor() -> SslAcceptor {
    let pem = certificate_with_key(9).unwrap();
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate(&X509::from_pem(pem.as_bytes()).unwrap()).unwrap();
    acceptor.set_private_key(&PKey::private_key_from_pem(pem.as_bytes()).unwrap()).unwrap();
    acceptor.build()
}

fn answer_datagrams(socket: &UdpSocket) -> io::Result<()> {
    loop {
        let (_, from) = socket.recv_from(&mut [0; 64])?;
        drop(socket.send_to(socket.local_addr()?.to_string().as_bytes(), from));
    }
}

/// One port serves pools of every protocol: HTTP may come inside TLS, and after a PROXY header.
fn serve(mut stream: TcpStream, tls: &SslAcceptor) -> io::Result<()> {
    const TLS_HANDSHAKE: u8 = 22;
    let address = stream.local_addr()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_nodelay(true)?;
    skip_proxy_header(&mut stream)?;
    if first_byte(&stream)? == TLS_HANDSHAKE {
        answer(tls.accept(stream).map_err(|_| io::ErrorKind::InvalidData)?, address)
    } else {
        answer(stream, address)
    }
}

fn first_byte(stream: &TcpStream) -> io::Result<u8> {
    let mut byte = [0];
    stream.peek(&mut byte).map(|_| byte[0])
}

/// Clients and checks use no method that starts with a P.
fn skip_proxy_header(stream: &mut TcpStream) -> io::Result<()> {
    match first_byte(stream)? {
        b'P' => BufReader::with_capacity(1, stream).skip_until(b'\n').map(drop),
        b'\r' => {
            let mut head = [0; 16];
            stream.read_exact(&mut head)?;
            stream.read_exact(&mut vec![0; u16::from_be_bytes([head[14], head[15]]).into()])
        }
        _ => Ok(()),
    }
}

fn answer(mut stream: impl Read + Write, address: SocketAddr) -> io::Result<()> {
    let head = BufReader::new(&mut stream).lines().map_while(Result::ok);
    if head.take_while(|line| !line.is_empty()).count() == 0 {
        return Ok(());
    }
    let answer = format!("HTTP/1.1 200 OK\r\n{HEADER}: {address}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    stream.write_all(answer.as_bytes())
}
