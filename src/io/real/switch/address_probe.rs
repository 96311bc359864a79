//! Asking a network whether anything has an address, without claiming it: an ARP probe (RFC 5227),
//! or IPv6's duplicate address detection (RFC 4862).

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use lbaasd_core::protocol::LinkName;
use socket2::{Domain, Socket, Type};

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(100);
const EVERY_PROTOCOL: u16 = 3;
const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

pub async fn check_unclaimed(bridge: LinkName, addresses: Vec<IpAddr>) -> anyhow::Result<()> {
    tokio::task::spawn_blocking(move || ask(&bridge, &addresses)).await?
}

fn ask(bridge: &LinkName, addresses: &[IpAddr]) -> anyhow::Result<()> {
    let mut own = nix::ifaddrs::getifaddrs()?.filter(|interface| interface.interface_name == bridge.as_str());
    let link = own.find_map(|interface| interface.address?.as_link_addr().copied()).context("the bridge has gone")?;
    let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(EVERY_PROTOCOL.to_be()).into()))?;
    nix::sys::socket::bind(socket.as_raw_fd(), &link)?;
    socket.set_read_timeout(Some(ROUND / 4))?;
    for _ in 0..ROUNDS {
        addresses
            .iter()
            .try_for_each(|address| socket.send(&question(link.addr().unwrap_or_default(), *address)).map(drop))?;
        let asked = Instant::now();
        while asked.elapsed() < ROUND {
            let mut frame = [0; 78];
            match (&socket).read(&mut frame) {
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Err(error.into());
                }
                _ => {}
            }
            if let Some(address) = claim(&frame).filter(|address| addresses.contains(address)) {
                bail!("{address} is in use elsewhere, so its port stays down");
            }
        }
    }
    Ok(())
}

fn question(mac: [u8; 6], address: IpAddr) -> Vec<u8> {
    let address = match address {
        IpAddr::V4(v4) => {
            return [&[0xff; 6][..], &mac, &ARP, &[0, 1, 8, 0, 6, 4, 0, 1], &mac, &[0; 10], &v4.octets()].concat();
        }
        IpAddr::V6(v6) => v6,
    };
    let group = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff).octets();
    let mut message = [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..], &address.octets()].concat();
    let summed = [&group[..], &[0, 24, 0, ICMPV6], &message].concat();
    let sum: u32 = summed.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    message[2..4].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    [&[0x33, 0x33][..], &group[12..], &mac, &IPV6, &[0x60, 0, 0, 0, 0, 24, ICMPV6, 255], &[0; 16], &group, &message]
        .concat()
}

/// The address that a frame's sender says it has.
fn claim(frame: &[u8; 78]) -> Option<IpAddr> {
    match [frame[12], frame[13]] {
        ARP => frame[28..].first_chunk::<4>().copied().map(IpAddr::from),
        IPV6 if frame[20] == ICMPV6 && frame[54] == ADVERTISEMENT => {
            frame.last_chunk::<16>().copied().map(IpAddr::from)
        }
        _ => None,
    }
}
