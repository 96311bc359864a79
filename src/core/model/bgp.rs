//! How a network's VIPs are announced to the site's routers.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::object_schema;
use super::*;

const MOST_PEERS: usize = 256;

/// `N` is how it names a network. A file does so by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bgp<N = NetworkId> {
    /// The physical networks on which the routers are. A copy has its own port on the first that its host reaches.
    pub over: Vec<N>,
    /// That of the hosts.
    pub asn: Asn,
    pub peers: Vec<BgpPeer>,
}

/// A router.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BgpPeer {
    pub address: IpAddr,
    pub asn: Asn,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bfd: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<BgpPassword>,
}

bounded!(Asn(u32): 1..=4_294_967_294u32);

/// The key of the TCP MD5 signatures.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpPassword(String);

impl fmt::Debug for BgpPassword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(a password)")
    }
}

impl FromField for BgpPassword {
    fn from_field(value: Value) -> Result<Self, String> {
        let text = String::from_field(value)?;
        // The kernel takes 80 bytes, and BIRD has no way to quote these two.
        let fits = (1..=80).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic() && !"\"\\".contains(c));
        let rule = "must be 1 to 80 visible ASCII characters, without a double quote or a backslash";
        if fits { Ok(Self(text)) } else { Err(rule.into()) }
    }
}

impl FromField for BgpPeer {
    fn from_field(value: Value) -> Result<Self, String> {
        object(value, |fields| {
            Ok(Self {
                address: fields.required("address")?,
                asn: fields.required("asn")?,
                bfd: fields.optional("bfd")?.unwrap_or_default(),
                password: fields.optional("password")?,
            })
        })
    }
}

impl<N: FromField> FromField for Bgp<N> {
    fn from_field(mut value: Value) -> Result<Self, String> {
        if let Some(one) = value.get_mut("over").filter(|over| over.is_string()) {
            *one = json!([one.take()]);
        }
        object(value, |fields| {
            let over: Vec<N> = fields.required("over")?;
            let peers: Vec<BgpPeer> = fields.required("peers")?;
            if over.is_empty() {
                return Err(fields.invalid("over", "must name a network"));
            }
            if !(1..=MOST_PEERS).contains(&peers.len()) {
                return Err(fields.invalid("peers", format!("must list 1 to {MOST_PEERS} routers")));
            }
            Ok(Self { over, asn: fields.required("asn")?, peers })
        })
    }
}

impl Schema for Bgp {
    fn schema() -> Value {
        let peer = json!({
            "address": IpAddr::schema(), "asn": Asn::schema(), "bfd": bool::schema(), "password": String::schema(),
        });
        let peers = json!({ "type": "array", "items": object_schema(peer, &["address", "asn"]) });
        let fields = json!({ "over": Vec::<NetworkId>::schema(), "asn": Asn::schema(), "peers": peers });
        object_schema(fields, &["over", "asn", "peers"])
    }
}
