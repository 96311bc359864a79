//! A client's request, and what can become of it. The model and the fake network each give an outcome.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

/// Each is in one of the ranges that the workload gives to `allowed_cidrs`.
pub const CLIENTS: [Ipv4Addr; 2] = [Ipv4Addr::new(198, 51, 100, 7), Ipv4Addr::new(203, 0, 113, 7)];
/// The one header, the one cookie and the one query parameter that a request has.
pub const KEY: &str = "team";

#[derive(Clone, Debug)]
pub struct Request {
    pub client: IpAddr,
    /// `tcp`, `udp` or `sctp`.
    pub transport: &'static str,
    pub to: SocketAddr,
    pub host: String,
    pub path: String,
    /// The value of those three.
    pub team: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing listens, or the client is not allowed.
    Refused,
    /// By a policy.
    Rejected,
    Redirected {
        code: u64,
        location: String,
    },
    /// With a fixed response.
    Answered {
        status: u64,
    },
    /// It goes to one of these, by that route. With no member, or no route, it fails.
    Members(BTreeMap<SocketAddr, Option<NextHop>>),
}

impl Outcome {
    /// A redirect that changes only the host.
    pub fn moved_to(host: &str) -> Self {
        Self::Redirected { code: 302, location: host.into() }
    }
}

/// The route that a load balancer takes to a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextHop {
    pub destination: IpNet,
    /// Empty on a subnet where the load balancer has an address.
    pub via: Option<IpAddr>,
}

impl Request {
    /// It has `word` in each part that a rule can look at.
    pub fn with_word(client: IpAddr, transport: &'static str, to: SocketAddr, word: &str) -> Self {
        Self { client, transport, to, host: word.into(), path: format!("/{word}/index.{word}"), team: word.into() }
    }

    /// Whether a rule matches, before `invert`. The workload's regular expressions are plain words.
    pub fn matches(&self, kind: &str, comparison: &str, key: Option<&str>, value: &str) -> bool {
        let mut alternatives = value.split(',');
        let part = match kind {
            "METHOD" => return alternatives.any(|method| method == "GET"),
            "SOURCE_ADDRESS" => {
                return alternatives
                    .filter_map(|range| range.parse::<IpNet>().ok())
                    .any(|it| it.contains(&self.client));
            }
            "HOST_NAME" => &self.host,
            "PATH" => &self.path,
            "FILE_TYPE" => self.path.rsplit('.').next().unwrap_or_default(),
            "HEADER" | "COOKIE" | "QUERY" if key == Some(KEY) => &self.team,
            _ => return false,
        };
        match comparison {
            "EQUAL_TO" => part == value,
            "STARTS_WITH" => part.starts_with(value),
            "PATH_PREFIX" => format!("{part}/").starts_with(&format!("{value}/")),
            "ENDS_WITH" => part.ends_with(value),
            _ => part.contains(value),
        }
    }
}
