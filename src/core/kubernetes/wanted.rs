//! The load balancer that an owner asks for. It is written as in a file for `lbaasd apply`, whose code then makes it so.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::addresses::Vip;
use super::objects::IpFamily;
use crate::model::*;

/// Clients of a cluster do not expect an idle connection to be cut after lbaasd's usual 50 s.
pub const IDLE_CONNECTION_MILLISECONDS: u32 = 3_600_000;

/// It has no addresses, since those cannot be changed once it is made.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wanted {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) tags: Vec<String>,
    pub(super) topology: Option<Topology>,
    pub(super) copies: Option<Copies>,
    pub(super) listeners: Vec<WantedListener>,
    pub(super) pools: Vec<WantedPool>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WantedListener {
    pub port: PortNumber,
    pub protocol: ListenerProtocol,
    pub enabled: bool,
    pub pool: Option<String>,
    pub forwarding: Option<Forwarding>,
    pub allowed_cidrs: Vec<IpNet>,
    pub timeout_tunnel: Option<u32>,
    pub timeout_client_data: Option<u32>,
    pub timeout_member_data: Option<u32>,
    pub forwarded_for: Option<ForwardedFor>,
    pub insert_headers: Vec<InsertedHeader>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<Certificate>,
    pub policies: Vec<WantedPolicy>,
}

impl WantedListener {
    pub fn new(protocol: ListenerProtocol, port: PortNumber) -> Self {
        Self {
            port,
            protocol,
            enabled: true,
            pool: None,
            forwarding: None,
            allowed_cidrs: Vec::new(),
            timeout_tunnel: None,
            timeout_client_data: None,
            timeout_member_data: None,
            forwarded_for: None,
            insert_headers: Vec::new(),
            certificates: Vec::new(),
            policies: Vec::new(),
        }
    }
}

/// It is written as its name, which stands for a file.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Certificate {
    pub name: String,
    #[serde(skip)]
    pub pem: SecretBytes,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WantedPolicy {
    pub name: String,
    #[serde(serialize_with = "write_rules")]
    pub rules: Vec<Condition>,
    #[serde(flatten)]
    pub action: WantedAction,
    #[serde(flatten)]
    pub options: PolicyOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum WantedAction {
    RedirectToPool { pool: String },
    RedirectToPools { pools: BTreeMap<String, u32> },
    Redirect { redirect: Redirect },
    Respond { respond: FixedResponse },
    Reject,
}

impl WantedAction {
    pub fn redirect(&self) -> Option<&Redirect> {
        if let Self::Redirect { redirect } = self { Some(redirect) } else { None }
    }

    /// The names of those that it leads to.
    pub fn pools(&self) -> impl Iterator<Item = &String> {
        let (one, several) = match self {
            Self::RedirectToPool { pool } => (Some(pool), None),
            Self::RedirectToPools { pools } => (None, Some(pools)),
            _ => (None, None),
        };
        one.into_iter().chain(several.into_iter().flat_map(BTreeMap::keys))
    }
}

fn write_rules<S: Serializer>(rules: &[Condition], serializer: S) -> Result<S::Ok, S::Error> {
    let write =
        |it: &Condition| json!({ "type": it.subject, "compare_type": it.comparison, "key": it.key, "value": it.value });
    serializer.collect_seq(rules.iter().map(write))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WantedPool {
    pub name: String,
    pub protocol: PoolProtocol,
    #[serde(skip)]
    pub engine: Engine,
    pub h2c: bool,
    pub session_persistence: Option<Affinity>,
    pub monitor: Option<WantedMonitor>,
    pub members: Vec<WantedMember>,
}

impl WantedPool {
    pub fn empty(name: String, protocol: PoolProtocol) -> Self {
        let engine = Engine::Haproxy;
        Self { name, protocol, engine, h2c: false, session_persistence: None, monitor: None, members: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Affinity {
    #[serde(rename = "type")]
    pub kind: PersistenceKind,
    pub persistence_timeout: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WantedMonitor {
    #[serde(rename = "type")]
    pub kind: CheckKind,
    pub url_path: Option<&'static str>,
    pub delay: u32,
    pub timeout: u32,
    pub max_retries: u8,
    pub max_retries_down: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WantedMember {
    pub name: String,
    pub address: IpAddr,
    pub port: PortNumber,
    pub weight: Weight,
    pub monitor_port: Option<PortNumber>,
    pub subnet: Option<SubnetId>,
}

impl Wanted {
    /// What is left of it on a load balancer whose VIPs are of these families.
    pub(super) fn for_families(self: &Arc<Self>, families: &[IpFamily]) -> Arc<Self> {
        let has_vip = |address: IpAddr| families.contains(&IpFamily::of(address));
        let ranges = self.listeners.iter().flat_map(|it| &it.allowed_cidrs).map(IpNet::addr);
        // This runs before every call, and nearly always has nothing to leave out.
        if self.pools.iter().flat_map(|it| &it.members).map(|it| it.address).chain(ranges).all(has_vip) {
            return self.clone();
        }
        let mut fitted = Self::clone(self);
        for listener in fitted.listeners.iter_mut().filter(|it| !it.allowed_cidrs.is_empty()) {
            listener.allowed_cidrs.retain(|range| has_vip(range.addr()));
            // No range at all would let everybody in.
            listener.enabled = !listener.allowed_cidrs.is_empty();
        }
        for WantedPool { engine, members, .. } in &mut fitted.pools {
            members.retain(|it| has_vip(it.address) || it.subnet.is_some() && *engine == Engine::Haproxy);
        }
        fitted.into()
    }

    pub(super) fn for_vips(self: &Arc<Self>, vips: &[Vip]) -> Arc<Self> {
        self.for_families(&Vec::from_iter(vips.iter().map(|vip| vip.family)))
    }

    /// Its entry in a file. `vips` are empty for one that exists.
    pub fn file_entry(&self, vips: &[Vip]) -> Value {
        let mut entry = json!(self);
        if let [first, others @ ..] = vips {
            entry["subnet"] = json!(first.subnet);
            entry["address"] = json!(first.address);
            let write = |vip: &Vip| json!({ "subnet_id": vip.subnet, "ip_address": vip.address });
            entry["additional_vips"] = others.iter().map(write).collect();
        }
        entry
    }

    /// The contents of a file that [`Self::file_entry`] names.
    pub fn certificate(&self, name: &str) -> Option<&SecretBytes> {
        self.listeners.iter().flat_map(|it| &it.certificates).find(|it| it.name == name).map(|it| &it.pem)
    }
}
