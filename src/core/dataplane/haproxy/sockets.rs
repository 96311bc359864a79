//! Reading the kernel's list of a namespace's TCP sockets, for connections that no haproxy will tell of.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use crate::protocol::{Measurement, ProxySpec};

const ESTABLISHED: &str = "01";

/// Raises each count of open connections to what `/proc/net/tcp` and `tcp6` list.
pub fn read_open_sockets(listing: &str, spec: &ProxySpec, into: &mut Measurement) {
    let mut by_local: BTreeMap<SocketAddr, u64> = BTreeMap::new();
    let mut by_remote: BTreeMap<SocketAddr, u64> = BTreeMap::new();
    for (local, remote) in listing.lines().filter_map(read_connection) {
        *by_local.entry(local).or_default() += 1;
        *by_remote.entry(remote).or_default() += 1;
    }
    for (id, listener) in spec.proxied() {
        let open = spec.vips.iter().filter_map(|vip| by_local.get(&SocketAddr::new(*vip, listener.port.into()))).sum();
        raise(&mut into.listeners.active, *id, open);
        for (id, server) in listener.pools().filter_map(|pool| spec.pools.get(&pool)).flat_map(|pool| &pool.members) {
            raise(&mut into.members.active, *id, by_remote.get(&server.socket()).copied().unwrap_or_default());
        }
    }
}

fn raise<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, least: u64) {
    if least > counts.get(&key).copied().unwrap_or_default() {
        counts.insert(key, least);
    }
}

/// Its local and its remote end. One with no inode still waits to be accepted.
fn read_connection(line: &str) -> Option<(SocketAddr, SocketAddr)> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, ESTABLISHED, _, _, _, _, _, inode, ..] if inode != "0" => {
            Some((read_end(local)?, read_end(remote)?))
        }
        _ => None,
    }
}

/// The kernel prints an address as words of 32 bits, in the host's byte order.
fn read_end(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{order_for, tree};

    #[test]
    fn only_accepted_and_open_connections_count() {
        let line = |local, remote, state, inode| format!(" 0: {local} {remote} {state} 0:0 00:0 0 0 0 {inode} 1\n");
        let listing = [
            line("50004D0A:0050", "00000000:0000", "0A", 7),
            line("50004D0A:0050", "01004D0A:9000", "01", 8),
            line("50004D0A:0050", "01004D0A:9001", "01", 0),
            line("50004D0A:0050", "01004D0A:9002", "06", 9),
            line("B80D0120000000000000000009000000:9000", "B80D0120000000000000000002000000:1F40", "01", 10),
            line("5é004D0A:", ":0050", "01", 11),
        ];
        let order = order_for(tree(json!({}), json!({})));
        let mut read = Measurement::default();
        read_open_sockets(&listing.concat(), &order.spec.as_ref().unwrap().proxy, &mut read);
        assert_eq!(Vec::from_iter(read.listeners.active.into_values()), [1]);
        assert_eq!(Vec::from_iter(read.members.active.into_values()), [1]);
    }
}
