//! Members that are given by a name in the DNS. Each address that a name has becomes an ordinary member.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::object_schema;
use super::*;

/// In lower case, and with no dot at its end. It is never completed by a search domain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DomainName(String);

impl DomainName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DomainName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromField for DomainName {
    fn from_field(value: Value) -> Result<Self, String> {
        let text = String::from_field(value)?.to_ascii_lowercase();
        let name = text.strip_suffix('.').unwrap_or(&text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        // Otherwise a mistyped address, such as 192.0.2.300, would pass for a name.
        let ends_in_a_word = name.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_alphabetic));
        if name.len() <= 253 && name.split('.').all(is_label) && ends_in_a_word {
            Ok(Self(name.into()))
        } else {
            Err("must be a name in ASCII such as app.example, with no wildcard".into())
        }
    }
}

impl Schema for DomainName {
    fn schema() -> Value {
        String::schema()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NameQuery {
    /// For its A and AAAA records.
    Host { address: DomainName, port: PortNumber },
    /// Its SRV records also give ports, weights and priorities.
    Service { srv: DomainName },
}

impl fmt::Display for NameQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host { address, port } => write!(f, "{address}:{port}"),
            Self::Service { srv } => srv.fmt(f),
        }
    }
}

/// As a request gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberName {
    #[serde(flatten)]
    pub query: NameQuery,
    /// These two are for each address of a host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight: Weight,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: bool,
}

impl FromField for MemberName {
    const MOST_IN_A_LIST: usize = 100;

    fn from_field(value: Value) -> Result<Self, String> {
        object(value, |fields| {
            if let Some(srv) = fields.optional("srv")? {
                return Ok(Self { query: NameQuery::Service { srv }, weight: Weight::default(), backup: false });
            }
            Ok(Self {
                query: NameQuery::Host { address: fields.required("address")?, port: fields.required("port")? },
                weight: fields.optional("weight")?.unwrap_or_default(),
                backup: fields.optional("backup")?.unwrap_or_default(),
            })
        })
    }
}

impl Schema for MemberName {
    fn schema() -> Value {
        let name = DomainName::schema();
        let fields = json!({
            "address": name, "port": PortNumber::schema(), "weight": Weight::schema(), "backup": bool::schema(), "srv": name,
        });
        object_schema(fields, &[])
    }
}

/// One of a pool's names, and how its last lookup went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedName {
    pub name: MemberName,
    /// Only then may the host's own resolvers be asked.
    pub by_administrator: bool,
    pub lookup: Progress,
    /// The last that gave members. Some of its addresses may be members already, by another name or by none.
    pub answer: Vec<Resolved>,
}

/// One address of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resolved {
    /// These two are an SRV record's, and otherwise 0.
    pub priority: u16,
    pub weight: u16,
    pub address: IpAddr,
    pub port: u16,
}

/// Of work that another service has a part in, such as a lookup or an order for a certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "reason", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Progress {
    Pending,
    Done,
    /// With whole sentences.
    Failed(String),
}

impl Schema for Progress {
    fn schema() -> Value {
        let state = json!({ "type": "string", "enum": ["PENDING", "DONE", "FAILED"] });
        object_schema(json!({ "state": state, "reason": String::schema() }), &["state"])
    }
}
