//! Asking the kernel about nftables, over a blocking netlink socket.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use rtnetlink::packet_core::{
    DefaultNla, Emitable, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NlasIterator,
};

const SUBSYSTEM: u16 = 10;
const NETLINK_HEADER: usize = 16;
const NETFILTER_HEADER: usize = 4;
/// The kernel fills a datagram of a dump with half of this at the most.
const LARGEST_DATAGRAM: usize = 64 << 10;

/// The numbers of `NFT_MSG_GET...`.
#[derive(Clone, Copy)]
pub enum Get {
    Tables = 1,
    Chains = 4,
    Rules = 7,
    Sets = 10,
    Elements = 13,
    Generation = 16,
}

/// A table, chain, rule or set, or some of a set's elements.
pub struct Object {
    pub family: u8,
    pub attributes: Vec<u8>,
}

impl Object {
    /// An attribute that is missing is empty.
    pub fn bytes(&self, kind: u16) -> &[u8] {
        attributes(&self.attributes).find(|(own, _)| *own == kind).map_or(&[], |(_, value)| value)
    }

    pub fn text(&self, kind: u16) -> &str {
        str::from_utf8(self.bytes(kind)).unwrap_or_default().trim_end_matches('\0')
    }

    pub fn number(&self, kind: u16) -> Option<u32> {
        self.bytes(kind).try_into().ok().map(u32::from_be_bytes)
    }
}

pub fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    NlasIterator::new(bytes).map_while(Result::ok).filter_map(|attribute| {
        let kind = attribute.kind();
        let length = usize::from(attribute.length());
        Some((kind, attribute.into_inner().get(4..length)?))
    })
}

/// Stays in the namespace in which it was made.
pub struct Socket(OwnedFd);

impl Socket {
    pub fn open() -> io::Result<Self> {
        let protocol = SockProtocol::NetlinkNetFilter;
        Ok(Self(socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?))
    }

    /// `names` narrow the question: first to a table, and then to a set. Family 0 stands for all.
    /// An answer during which the rules changed is [`io::ErrorKind::Interrupted`].
    pub fn get(&self, what: Get, family: u8, names: &[&str]) -> io::Result<Vec<Object>> {
        let is_dump = !matches!(what, Get::Generation);
        socket::send(self.0.as_raw_fd(), &request(what, is_dump, family, names), MsgFlags::empty())?;
        let mut datagram = vec![0; if is_dump { LARGEST_DATAGRAM } else { 1024 }];
        let mut objects = Vec::new();
        let mut is_interrupted = false;
        loop {
            let length = socket::recv(self.0.as_raw_fd(), &mut datagram, MsgFlags::empty())?;
            let mut rest = &datagram[..length];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                let Some((header, attributes)) = message.payload().split_first_chunk::<NETFILTER_HEADER>() else {
                    return Err(io::ErrorKind::InvalidData.into());
                };
                is_interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
                if [NLMSG_DONE, NLMSG_ERROR].contains(&message.message_type()) {
                    return match i32::from_ne_bytes(*header) {
                        code if code < 0 => Err(io::Error::from_raw_os_error(-code)),
                        _ if is_interrupted => Err(io::ErrorKind::Interrupted.into()),
                        _ => Ok(objects),
                    };
                }
                objects.push(Object { family: header[0], attributes: attributes.into() });
                rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            }
            if !is_dump {
                return Ok(objects);
            }
        }
    }
}

fn request(what: Get, is_dump: bool, family: u8, names: &[&str]) -> Vec<u8> {
    let names: Vec<DefaultNla> =
        names.iter().zip(1..).map(|(name, kind)| DefaultNla::new(kind, format!("{name}\0").into_bytes())).collect();
    let names = names.as_slice();
    let length = NETLINK_HEADER + NETFILTER_HEADER + names.buffer_len();
    let mut bytes = vec![0; length];
    let mut message = NetlinkBuffer::new(&mut bytes);
    message.set_length(length as u32);
    message.set_message_type(SUBSYSTEM << 8 | what as u16);
    message.set_flags(if is_dump { NLM_F_REQUEST | NLM_F_DUMP } else { NLM_F_REQUEST });
    bytes[NETLINK_HEADER] = family;
    names.emit(&mut bytes[NETLINK_HEADER + NETFILTER_HEADER..]);
    bytes
}
