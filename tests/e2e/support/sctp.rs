//! SCTP's first two packets through raw sockets, which works on kernels without SCTP.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use socket2::{Domain, Protocol, Socket, Type};

/// A kernel that has SCTP would abort what only a raw socket is listening for.
pub const DROP_SCTP_ABORTS: &str = "nft 'add table inet t; add chain inet t o { type filter hook output priority 0; }; add rule inet t o sctp chunk abort exists drop'";

pub fn raw_sctp() -> UdpSocket {
    Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::SCTP)).unwrap().into()
}

pub fn sctp_packet(from: u16, to: u16, tag: &[u8], chunk: u8) -> Vec<u8> {
    let body = [chunk, 0, 0, 20, 1, 2, 3, 4, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
    let mut packet = [&from.to_be_bytes()[..], &to.to_be_bytes(), tag, &[0; 4], &body].concat();
    let checksum = crc32c::crc32c(&packet).to_le_bytes();
    packet[8..12].copy_from_slice(&checksum);
    packet
}

/// Sends an INIT from `port` to port 3868.
pub fn await_sctp_answer(vip: IpAddr, port: u16) {
    let client = raw_sctp();
    client.connect((vip, 0)).unwrap();
    client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    client.send(&sctp_packet(port, 3868, &[0; 4], 1)).unwrap();
    let (expected, mut packet) = (sctp_packet(3868, port, &[1, 2, 3, 4], 2), [0; 1500]);
    super::until("the INIT ACK comes back from the VIP", || {
        client.recv(&mut packet).map(|length| packet[20..length] == expected).unwrap()
    });
}
