//! The raw sockets that probes leave by, and that their answers wait in until the next round.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use etherparse::{EtherType, IcmpEchoHeader, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type};
use lbaasd_core::dataplane::frames::{self, Answer, NOTICE_TYPE, SYN_PORT};
use lbaasd_core::model::{Id, Placement};
use lbaasd_core::protocol::ProbeTarget;
use nix::libc;
use nix::sys::socket::{LinkAddr, MsgFlags, SockaddrLike, recvfrom, sendto, setsockopt, sockopt};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

/// Tells our pings from others' on this host.
const ECHO_ID: u16 = 0x6c62;
/// Pings to a dead host wait in this for some seconds, and must leave room for the rest.
const BUFFER: usize = 4 << 20;
/// A round's own answers are fewer. With this many, the kernel may have dropped some.
const FLOOD: usize = 500;
/// A socket that is needed in one round of several is not opened anew each time.
const KEPT_FOR_ROUNDS: u16 = 100;

/// What one socket takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listening {
    Echoes { ipv4: bool },
    Neighbours { ipv4: bool },
    Resets { ipv4: bool },
    Notices,
}

#[derive(Default)]
pub struct Received {
    pub echoes: BTreeSet<IpAddr>,
    /// Each with the index of the link that it came in on.
    pub answers: Vec<(u32, Answer)>,
    pub replaced: BTreeSet<Id<Placement>>,
    pub flooded: Vec<Listening>,
}

#[derive(Default)]
pub struct Sockets {
    /// Each with the rounds since it was last needed. The kernel shows it packets for as long as it is open.
    listening: BTreeMap<Listening, (UdpSocket, u16)>,
    sending: Option<Socket>,
}

impl Sockets {
    pub fn listen_for(&mut self, wanted: &BTreeSet<Listening>) -> io::Result<()> {
        self.listening.retain(|kind, (_, unused)| {
            *unused = if wanted.contains(kind) { 0 } else { *unused + 1 };
            *unused < if *kind == Listening::Notices { 1 } else { KEPT_FOR_ROUNDS }
        });
        for kind in wanted {
            if !self.listening.contains_key(kind) {
                self.listening.insert(*kind, (kind.open()?.into(), 0));
            }
        }
        Ok(())
    }

    pub fn ping(&self, address: IpAddr) -> io::Result<()> {
        let (socket, _) =
            self.listening.get(&Listening::Echoes { ipv4: address.is_ipv4() }).ok_or(ErrorKind::NotFound)?;
        let echo = IcmpEchoHeader { id: ECHO_ID, seq: 0 };
        let request = match address {
            IpAddr::V4(_) => Icmpv4Header::with_checksum(Icmpv4Type::EchoRequest(echo), &[]).to_bytes().to_vec(),
            // The kernel fills in this one's checksum.
            IpAddr::V6(_) => Icmpv6Header::new(Icmpv6Type::EchoRequest(echo)).to_bytes().to_vec(),
        };
        match socket.send_to(&request, SocketAddr::new(address, 0)) {
            // To have no route there is a way of not being answered.
            Err(error) if matches!(error.kind(), ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable) => Ok(()),
            result => result.map(drop),
        }
    }

    pub fn send(&mut self, link: u32, frame: &[u8]) -> io::Result<()> {
        let socket = match self.sending.take() {
            Some(socket) => socket,
            // With no protocol it takes nothing in.
            None => Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?,
        };
        let socket = self.sending.insert(socket);
        match sendto(socket.as_raw_fd(), frame, &link_address(link)?, MsgFlags::empty()) {
            // A link without a carrier drops the frame.
            Ok(_) | Err(nix::Error::ENOBUFS) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn receive(&self) -> Received {
        let mut received = Received::default();
        for (kind, (socket, _)) in &self.listening {
            let count = (0..FLOOD).take_while(|_| kind.receive(socket, &mut received).is_ok()).count();
            if count == FLOOD {
                received.flooded.push(*kind);
            }
        }
        received
    }
}

impl Listening {
    pub fn for_target(target: &ProbeTarget) -> Vec<Self> {
        let mut kinds = Vec::from_iter(target.neighbour().map(|it| Self::Neighbours { ipv4: it.address.is_ipv4() }));
        match target {
            ProbeTarget::Host(_, address) => kinds.push(Self::Echoes { ipv4: address.is_ipv4() }),
            ProbeTarget::Copy { listener: Some(syn), .. } => kinds.push(Self::Resets { ipv4: syn.to.is_ipv4() }),
            _ => {}
        }
        kinds
    }

    /// Each comes with the 16-bit words that its packets have, by their offsets. Only IPv6's echoes come without headers.
    fn open(self) -> io::Result<Socket> {
        let frames = |kind: u16| (Domain::PACKET, Protocol::from(i32::from(kind.to_be())));
        let ((domain, protocol), words): (_, &[(u32, u16)]) = match self {
            Self::Echoes { ipv4: true } => ((Domain::IPV4, Protocol::ICMPV4), &[(20, 0), (24, ECHO_ID)]),
            Self::Echoes { ipv4: false } => ((Domain::IPV6, Protocol::ICMPV6), &[(0, 129 << 8), (4, ECHO_ID)]),
            Self::Neighbours { ipv4: true } => (frames(EtherType::ARP.0), &[(20, 2)]),
            Self::Neighbours { ipv4: false } => (frames(EtherType::IPV6.0), &[(20, 58 << 8 | 255), (54, 136 << 8)]),
            Self::Resets { ipv4: true } => (frames(EtherType::IPV4.0), &[(16, 40), (36, SYN_PORT)]),
            Self::Resets { ipv4: false } => (frames(EtherType::IPV6.0), &[(18, 20), (56, SYN_PORT)]),
            Self::Notices => (frames(NOTICE_TYPE), &[]),
        };
        let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(protocol))?;
        socket.attach_filter(&filter(words))?;
        // Only the host's root may exceed the system's limit.
        setsockopt(&socket, sockopt::RcvBufForce, &BUFFER).or_else(|_| socket.set_recv_buffer_size(BUFFER))?;
        setsockopt(&socket, sockopt::SndBufForce, &BUFFER).or_else(|_| socket.set_send_buffer_size(BUFFER))?;
        Ok(socket)
    }

    fn receive(self, socket: &UdpSocket, into: &mut Received) -> io::Result<()> {
        let mut packet = [0; 1280];
        if let Self::Echoes { .. } = self {
            into.echoes.insert(socket.recv_from(&mut packet)?.1.ip());
            return Ok(());
        }
        let (length, from) = recvfrom::<LinkAddr>(socket.as_raw_fd(), &mut packet)?;
        let link = from.and_then(|from| u32::try_from(from.ifindex()).ok());
        match self {
            Self::Notices => into.replaced.extend(frames::read_notice(&packet[..length])),
            _ => into.answers.extend(link.zip(Answer::read(&packet[..length]))),
        }
        Ok(())
    }
}

/// A classic BPF program that takes the packets which have all of these words.
fn filter(words: &[(u32, u16)]) -> Vec<SockFilter> {
    let instruction = |code: u32, skip_if_equal: u8, value: u32| SockFilter::new(code as u16, skip_if_equal, 0, value);
    let take = |length: u32| instruction(libc::BPF_RET | libc::BPF_K, 0, length);
    let check = |(offset, word): &(u32, u16)| {
        let load = instruction(libc::BPF_LD | libc::BPF_H | libc::BPF_ABS, 0, *offset);
        [load, instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, u32::from(*word)), take(0)]
    };
    words.iter().flat_map(check).chain([take(u32::MAX)]).collect()
}

fn link_address(index: u32) -> io::Result<LinkAddr> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: 0,
        sll_ifindex: index.try_into().map_err(io::Error::other)?,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    #[expect(unsafe_code, reason = "sendto needs a link's address, and nix makes one only from a pointer")]
    // SAFETY: it points to a whole `sockaddr_ll`, which is copied before this returns.
    let address = unsafe { LinkAddr::from_raw((&raw const address).cast(), None) };
    address.ok_or_else(|| ErrorKind::InvalidInput.into())
}
