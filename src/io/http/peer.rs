//! The other end of a request's connection.

use std::net::{IpAddr, Ipv6Addr};

use axum::http::HeaderMap;
use ipnet::IpNet;

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    pub uses_tls: bool,
}

impl Default for Peer {
    fn default() -> Self {
        Self { address: Ipv6Addr::UNSPECIFIED.into(), uses_tls: false }
    }
}

impl Peer {
    /// Who limits are counted for. One IPv6 machine can have a whole /64.
    pub fn client(self) -> IpAddr {
        match self.address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    /// Each proxy appends the address that called it. What comes before the first that is no proxy's may be made up.
    pub fn behind(mut self, proxies: &[IpNet], headers: &HeaderMap) -> Self {
        let lists = headers.get_all("x-forwarded-for").iter().rev().map(|list| list.to_str().unwrap_or_default());
        let mut earlier = lists.flat_map(|list| list.rsplit(',')).map_while(|hop| hop.trim().parse().ok());
        while proxies.iter().any(|range| range.contains(&self.address.to_canonical()))
            && let Some(address) = earlier.next()
        {
            self.address = address;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_proxy_is_believed_about_its_client() {
        let client = |from: &str, forwarded: &str| {
            let headers = HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), forwarded.parse().unwrap())]);
            let peer = Peer { address: from.parse().unwrap(), uses_tls: false };
            peer.behind(&["10.0.0.0/8".parse().unwrap()], &headers).client().to_string()
        };
        assert_eq!(client("192.0.2.1", "198.51.100.1"), "192.0.2.1");
        assert_eq!(client("::ffff:10.0.0.1", "198.51.100.1, 192.0.2.1, 10.0.0.2"), "192.0.2.1");
        assert_eq!(client("10.0.0.1", "192.0.2.1, unknown"), "10.0.0.1");
        assert_eq!(client("10.0.0.1", "2001:db8::5"), "2001:db8::");
    }
}
