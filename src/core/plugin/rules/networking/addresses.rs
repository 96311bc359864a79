//! Address arithmetic and allocation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

/// Addresses are drawn from this many at the start of a range, which keeps IPv6 ones short.
const WINDOW: u128 = 1 << 16;

fn to_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

fn to_address(cidr: IpNet, number: u128) -> IpAddr {
    match cidr {
        IpNet::V4(_) => Ipv4Addr::from_bits(u32::try_from(number).unwrap_or(u32::MAX)).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}

/// The addresses that a host may have: not the network's own, and not IPv4's broadcast.
pub fn host_range(cidr: IpNet) -> AddressRange {
    let last = to_number(cidr.broadcast()).saturating_sub(cidr.addr().is_ipv4().into());
    AddressRange { start: to_address(cidr, to_number(cidr.network()).saturating_add(1)), end: to_address(cidr, last) }
}

pub fn contains(range: AddressRange, address: IpAddr) -> bool {
    (range.start..=range.end).contains(&address)
}

/// Every host address but the gateway's.
pub fn default_pools(cidr: IpNet, gateway: Option<IpAddr>) -> Vec<AddressRange> {
    let hosts = host_range(cidr);
    let Some(gateway) = gateway else { return vec![hosts] };
    let below = AddressRange { start: hosts.start, end: to_address(cidr, to_number(gateway).saturating_sub(1)) };
    let above = AddressRange { start: to_address(cidr, to_number(gateway).saturating_add(1)), end: hosts.end };
    [below, above].into_iter().filter(|range| range.start <= range.end && !contains(*range, gateway)).collect()
}

impl Records {
    pub(super) fn is_taken(&self, ip: FixedIp) -> bool {
        self.find::<Port>(ip.key()).is_some() || self.find::<Leftover>(ip.key()).is_some()
    }
}

impl Transaction<'_> {
    /// Takes the wanted address, or else any free one that `also_taken` does not hold.
    ///
    /// The search starts at random. After a restore from an old backup, the next address in order
    /// is just the one that a forgotten load balancer is most likely to hold.
    pub(super) fn allocate(
        &mut self,
        subnet: &Subnet,
        wanted: Option<IpAddr>,
        also_taken: &[FixedIp],
    ) -> Result<FixedIp, Refusal> {
        let fixed = |ip_address| FixedIp { subnet_id: subnet.id, ip_address };
        let is_free = |ip: &FixedIp| !self.records.is_taken(*ip) && !also_taken.contains(ip);
        if let Some(address) = wanted {
            if let Some(orphan) = self.records.by_key::<Leftover>(fixed(address).key()).find(|it| it.is_orphan()) {
                return Err(Refusal::AddressHeldByOrphan { address, subnet: subnet.id, host: orphan.host.clone() });
            }
            let free = Some(fixed(address)).filter(|ip| is_free(ip) && subnet.gateway != wanted);
            return free.ok_or(Refusal::AddressInUse { address, subnet: subnet.id });
        }
        let draw = u128::from(self.rng.number());
        let numbers = subnet.allocation_pools.iter().flat_map(|pool| {
            let first = to_number(pool.start);
            let last = to_number(pool.end);
            let start = first + draw % (last - first).saturating_add(1).min(WINDOW);
            (start..=last).chain(first..start)
        });
        let addresses = numbers.map(|number| to_address(subnet.cidr, number));
        let mut candidates = addresses.filter(|address| !self.spared.contains(address)).map(fixed);
        candidates.find(is_free).ok_or(Refusal::AddressesExhausted(subnet.id))
    }
}
