//! The Ethernet frames with which a host asks a network who has an address, and the reading of the answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, Ethernet2Header, Icmpv6Type, LinkSlice, NetSlice, PacketBuilder,
    SlicedPacket, TransportSlice,
};
use uuid::Uuid;

use crate::model::{Id, Mac, Placement, VlanId};
use crate::protocol::SynProbe;

pub const BROADCAST: Mac = Mac([0xff; 6]);
/// IEEE 802's first type for local use. Such a frame lists copies that were replaced.
pub const NOTICE_TYPE: u16 = 0x88b5;
const NOTICE_HEADING: &[u8] = b"lbaasd replaced\0";
/// As many as fit the smallest MTU.
const COPIES_IN_A_NOTICE: usize = 64;
/// The source port of a [`SynProbe`].
pub const SYN_PORT: u16 = 9877;
/// Neighbour discovery takes no packet with less.
const HOP_LIMIT: u8 = 255;

/// Asks whether anything has an address, and names no address of the sender: an ARP probe (RFC 5227), or
/// duplicate address detection (RFC 4862). The answer goes to everybody.
pub fn ask_everybody(from: Mac, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => arp_request((from, BROADCAST), (BROADCAST, Ipv4Addr::UNSPECIFIED), address),
        IpAddr::V6(address) => solicitation(from, None, Ipv6Addr::UNSPECIFIED, address),
    }
}

/// Asks the same of one MAC, or of all if that is not known. The answer goes to the sender alone.
pub fn ask(from: Mac, to: Option<Mac>, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => arp_request((from, to.unwrap_or(BROADCAST)), (from, Ipv4Addr::UNSPECIFIED), address),
        IpAddr::V6(address) => solicitation(from, to, link_local(from), address),
    }
}

/// A question that tells the port where to send its reply, and then the SYN.
pub fn syn(from: Mac, to: Mac, probe: SynProbe) -> Vec<Vec<u8>> {
    let ethernet = PacketBuilder::ethernet2(from.0, to.0);
    let (introduction, packet) = match (probe.from, probe.to.ip()) {
        (IpAddr::V4(source), IpAddr::V4(vip)) => {
            (arp_request((from, to), (from, source), vip), ethernet.ipv4(source.octets(), vip.octets(), HOP_LIMIT))
        }
        (_, IpAddr::V6(vip)) => {
            (ask(from, Some(to), vip.into()), ethernet.ipv6(link_local(from).octets(), vip.octets(), HOP_LIMIT))
        }
        (IpAddr::V6(_), IpAddr::V4(_)) => return Vec::new(),
    };
    let mut frame = Vec::new();
    let written = packet.tcp(SYN_PORT, probe.to.port(), 0, 1024).syn().write_to_vec(&mut frame, &[]);
    written.map_or(Vec::new(), |()| vec![introduction, frame])
}

/// Tells the hosts that still have these copies to remove them. Only administrators see a copy's id.
pub fn notices(from: Mac, copies: &[Id<Placement>]) -> Vec<Vec<u8>> {
    let header = Ethernet2Header { source: from.0, destination: BROADCAST.0, ether_type: EtherType(NOTICE_TYPE) };
    let notice = |copies: &[Id<Placement>]| {
        let ids: Vec<u8> = copies.iter().flat_map(|id| id.uuid().into_bytes()).collect();
        [&header.to_bytes(), NOTICE_HEADING, &ids].concat()
    };
    copies.chunks(COPIES_IN_A_NOTICE).map(notice).collect()
}

pub fn read_notice(frame: &[u8]) -> Vec<Id<Placement>> {
    let ids = frame.get(Ethernet2Header::LEN..).and_then(|rest| rest.strip_prefix(NOTICE_HEADING));
    ids.unwrap_or_default().as_chunks().0.iter().map(|id| Id::new(Uuid::from_bytes(*id))).collect()
}

/// Puts an 802.1Q tag after the two MACs.
pub fn tagged(mut frame: Vec<u8>, vlan: Option<VlanId>) -> Vec<u8> {
    if let Some(vlan) = vlan.filter(|_| frame.len() >= Ethernet2Header::LEN) {
        let tag = [EtherType::VLAN_TAGGED_FRAME.0, vlan.into()];
        frame.splice(12..12, tag.into_iter().flat_map(u16::to_be_bytes));
    }
    frame
}

/// A frame in which a machine speaks for one of its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub from: Mac,
    pub to: Mac,
    pub address: IpAddr,
    /// It is a TCP reset, and not an answer to a question for the address.
    pub is_reset: bool,
}

impl Answer {
    pub fn read(frame: &[u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let LinkSlice::Ethernet2(ethernet) = packet.link? else { return None };
        let (address, is_reset) = match (packet.net?, packet.transport) {
            (NetSlice::Arp(arp), _) => (arp.to_packet().try_eth_ipv4().ok()?.sender_ipv4_addr().into(), false),
            (_, Some(TransportSlice::Icmpv6(icmp))) => {
                let Icmpv6Type::NeighborAdvertisement(_) = icmp.icmp_type() else { return None };
                (IpAddr::from(*icmp.payload().first_chunk::<16>()?), false)
            }
            (NetSlice::Ipv4(ip), Some(TransportSlice::Tcp(tcp))) if tcp.rst() => {
                (ip.header().source_addr().into(), true)
            }
            (NetSlice::Ipv6(ip), Some(TransportSlice::Tcp(tcp))) if tcp.rst() => {
                (ip.header().source_addr().into(), true)
            }
            _ => return None,
        };
        Some(Self { from: Mac(ethernet.source()), to: Mac(ethernet.destination()), address, is_reset })
    }

    pub fn is_to_everybody(self) -> bool {
        self.to.0[0] & 1 == 1
    }
}

/// `sender` is where the reply goes, which need not be where the frame comes from.
fn arp_request((from, to): (Mac, Mac), sender: (Mac, Ipv4Addr), address: Ipv4Addr) -> Vec<u8> {
    let header = Ethernet2Header { source: from.0, destination: to.0, ether_type: EtherType::ARP };
    let request = ArpEthIpv4Packet {
        operation: ArpOperation::REQUEST,
        sender_mac: sender.0.0,
        sender_ipv4: sender.1.octets(),
        target_mac: [0; 6],
        target_ipv4: address.octets(),
    };
    [&header.to_bytes()[..], &request.to_bytes()].concat()
}

fn solicitation(from: Mac, to: Option<Mac>, source: Ipv6Addr, address: Ipv6Addr) -> Vec<u8> {
    const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
    let [.., a, b, c] = address.octets();
    let group = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c];
    let mut body = address.octets().to_vec();
    if !source.is_unspecified() {
        body.extend(SOURCE_MAC_OPTION.into_iter().chain(from.0));
    }
    let packet = PacketBuilder::ethernet2(from.0, to.map_or([0x33, 0x33, 0xff, a, b, c], |to| to.0))
        .ipv6(source.octets(), if to.is_some() { address.octets() } else { group }, HOP_LIMIT)
        .icmpv6(Icmpv6Type::NeighborSolicitation);
    let mut frame = Vec::new();
    packet.write_to_vec(&mut frame, &body).map_or(Vec::new(), |()| frame)
}

/// The address that follows from a MAC (RFC 4291, appendix A).
fn link_local(Mac([a, b, c, d, e, f]): Mac) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);

    #[test]
    fn notices_fit_the_smallest_mtu_and_read_back() {
        let copies: Vec<_> = (0..100).map(|number| Id::new(Uuid::from_u128(number))).collect();
        let frames = notices(OWN, &copies);
        assert!(frames.iter().all(|frame| frame.len() <= 1280));
        assert_eq!(frames.iter().flat_map(|frame| read_notice(frame)).collect::<Vec<_>>(), copies);
    }

    #[test]
    fn a_tagged_question_is_on_its_vlan_and_asks_the_same() {
        let vlan = serde_json::from_str("7").unwrap();
        let question = ask(OWN, None, [192, 0, 2, 1].into());
        let frame = tagged(question.clone(), Some(vlan));
        let packet = SlicedPacket::from_ethernet(&frame).unwrap();
        assert_eq!(packet.vlan_ids()[0].value(), 7);
        assert_eq!(packet.net, SlicedPacket::from_ethernet(&question).unwrap().net);
    }

    #[test]
    fn no_part_of_a_frame_is_taken_for_an_answer_or_a_notice() {
        let probe = SynProbe { to: "[2001:db8::1]:80".parse().unwrap(), from: Ipv6Addr::UNSPECIFIED.into() };
        let frames = [syn(OWN, OWN, probe), vec![ask(OWN, None, [192, 0, 2, 1].into())]].concat();
        assert_eq!(frames.len(), 3);
        for part in frames.iter().flat_map(|frame| (0..frame.len()).map(|length| &frame[..length])) {
            assert_eq!((Answer::read(part), read_notice(part)), (None, Vec::new()));
        }
    }
}
