//! What the rules of `nat` and of `direct` share: choosing a member, and naming counters.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use crate::model::*;
use crate::protocol::{Digest, ListenerSpec, PoolSpec, ProxySpec};

/// It never changes, since another number would move every connection.
pub const BUCKETS: u32 = 4_096;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Family {
    pub header: &'static str,
    pub nfproto: &'static str,
}

impl Family {
    const ALL: [Self; 2] = [Self { header: "ip", nfproto: "ipv4" }, Self { header: "ip6", nfproto: "ipv6" }];

    pub fn of(address: IpAddr) -> Self {
        Self::ALL[usize::from(address.is_ipv6())]
    }

    /// Those in which the load balancer has a VIP. Addresses cannot be translated, so each is balanced by itself.
    pub fn all_of(spec: &ProxySpec) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|family| !family.vips(spec).is_empty())
    }

    pub fn vips(self, spec: &ProxySpec) -> Vec<IpAddr> {
        spec.vips.iter().copied().filter(|vip| Self::of(*vip) == self).collect()
    }

    pub fn allowed_ranges(self, listener: &ListenerSpec) -> Vec<IpNet> {
        listener.options.allowed_cidrs.iter().copied().filter(|range| Self::of(range.addr()) == self).collect()
    }
}

/// Each name says whose it is, and by what the owner's flows are known: `read_forwarding` has
/// nothing else to go by.
#[derive(Clone, Serialize)]
pub struct CounterNames {
    pub flows: String,
    pub original: String,
    pub reply: String,
    /// For a listener the packets dropped at its limit, and for a member the ICMP errors.
    pub errors: String,
    /// The TCP connections that a member has refused.
    pub refused: String,
}

impl CounterNames {
    pub fn of_listener(id: ListenerId, listener: &ListenerSpec) -> Self {
        Self::new(id, &flow_key(listener))
    }

    pub fn of_member(id: MemberId, mark: u32) -> Self {
        Self::new(id, &format!("mark{mark}"))
    }

    fn new<R: Record>(id: Id<R>, flow_key: &str) -> Self {
        let [flows, original, reply, errors, refused] =
            ["flows", "in", "out", "errors", "refused"].map(|what| format!("{}_{id}_{flow_key}_{what}", R::KIND));
        Self { flows, original, reply, errors, refused }
    }
}

/// Such as `udp53` or `tcp8000-8099`.
pub fn flow_key(listener: &ListenerSpec) -> String {
    format!("{}{}", listener.protocol.transport(), listener.ports())
}

/// The members of one family that are up, without the backups while another can take clients.
pub fn in_use<'a>(spec: &'a ProxySpec, pool: &'a PoolSpec, family: Family) -> Vec<(MemberId, &'a Server)> {
    let up = spec.members_up(pool).filter(|(_, server)| Family::of(server.address.ip()) == family);
    let mut members = Vec::from_iter(up.map(|(id, server)| (*id, server)));
    if members.iter().any(|(_, server)| !server.backup && server.weight != Weight::ZERO) {
        members.retain(|(_, server)| !server.backup);
    }
    members
}

/// What a client's member follows from.
#[derive(Serialize)]
pub struct HashKey {
    pub with_port: bool,
    /// Clients within one such network share a member.
    pub mask: Option<IpAddr>,
}

impl HashKey {
    pub fn of(options: &PoolOptions, family: Family) -> Self {
        let granularity = options.persistence.as_ref().and_then(|persistence| persistence.granularity);
        Self {
            with_port: options.persistence.is_none() && options.algorithm != Algorithm::SourceIp,
            mask: granularity.filter(|mask| Family::of(*mask) == family),
        }
    }
}

/// The member for each bucket, by weighted rendezvous hashing. It is empty if none has a weight.
///
/// Each member draws a score for each bucket from its own address alone, and the best one wins. So every copy
/// finds the same members, and one that comes or goes moves no bucket between the others.
pub fn buckets(members: &[(MemberId, &Server)]) -> Vec<MemberId> {
    let weighted = members.iter().filter(|(_, server)| server.weight != Weight::ZERO);
    let entrants = Vec::from_iter(
        weighted.map(|(id, server)| (*id, Digest::of(&server.socket()).number(), f64::from(u16::from(server.weight)))),
    );
    let winner = |bucket: u32| {
        let scores = entrants.iter().map(|(id, seed, weight)| (draw(*seed, bucket).ln() / weight, *id));
        scores.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, id)| id)
    };
    (0..BUCKETS).filter_map(winner).collect()
}

/// A number between 0 and 1, by SplitMix64. It is written out, since copies of different releases must agree on it.
fn draw(seed: u64, bucket: u32) -> f64 {
    let mut bits = seed.wrapping_add(u64::from(bucket).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits ^ bits >> 31) as f64 + 0.5) / u64::MAX as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(weights: &[u16]) -> Vec<(MemberId, Server)> {
        let server = |(number, weight): (u8, &u16)| {
            let address = MemberAddress::from_field(format!("192.0.2.{number}").into()).unwrap();
            let server = Server::new(address, PortNumber::from_field(80.into()).unwrap());
            let weight = Weight::from_field((*weight).into()).unwrap();
            (Id::new(uuid::Uuid::from_u128(number.into())), Server { weight, ..server })
        };
        (1..).zip(weights).map(server).collect()
    }

    fn numbers(weights: &[u16]) -> Vec<u128> {
        let servers = servers(weights);
        let members = Vec::from_iter(servers.iter().map(|(id, server)| (*id, server)));
        buckets(&members).into_iter().map(|id| id.uuid().as_u128()).collect()
    }

    #[test]
    fn shares_follow_the_weights() {
        let all = numbers(&[1, 3, 0, 4]);
        let percent = |number| (all.iter().filter(|it| **it == number).count() * 100).div_ceil(all.len());
        for (number, expected) in [(1, 13), (2, 38), (3, 0), (4, 50)] {
            assert!(percent(number).abs_diff(expected) <= 2, "{number} has {}%", percent(number));
        }
        assert!(numbers(&[0, 0]).is_empty());
    }

    #[test]
    fn a_change_to_one_member_moves_no_bucket_between_the_others() {
        let before = numbers(&[2; 10]);
        for (index, weight) in (0..10).zip([0, 1, 5].into_iter().cycle()) {
            let mut weights = [2; 10];
            weights[index] = weight;
            let changed = index as u128 + 1;
            assert!(
                before.iter().zip(numbers(&weights)).all(|(old, new)| *old == new || [*old, new].contains(&changed))
            );
        }
    }

    #[test]
    fn the_buckets_are_those_of_every_earlier_release() {
        assert_eq!(numbers(&[1; 3])[..12], [1, 3, 2, 2, 3, 3, 2, 1, 2, 3, 2, 1]);
    }
}
