//! Flavors and availability zones. Each is a name that tenants choose, for a profile that only
//! administrators see, so one mechanism serves both.

use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Description, Fields, Id, Key, Kind, Name, NetworkId, Provider, Record, Refusal};

/// What a profile's JSON says.
pub trait Terms: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// How the API's fields begin.
    const NOUN: &str;
    const DATA_FIELD: &str;
    const PROFILE_FIELD: &str;
    const PROFILE_KIND: Kind;
    /// Each key that the JSON may have, with its meaning.
    const CAPABILITIES: &[(&str, &str)];

    fn read(fields: &mut Fields) -> Result<Self, Refusal>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "T: Terms")]
pub struct Profile<T> {
    pub id: Id<Self>,
    pub name: Name,
    pub provider: Provider,
    /// As it was given.
    pub json: String,
    pub terms: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Offer<T> {
    pub id: Id<Self>,
    pub name: Name,
    pub description: Description,
    pub enabled: bool,
    pub profile: Id<Profile<T>>,
}

pub type Flavor = Offer<FlavorTerms>;
pub type Zone = Offer<ZoneTerms>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlavorTerms {
    pub topology: Topology,
    pub size: ProxySize,
}

choice!(
    #[derive(Default)]
    Topology { #[default] Single = "SINGLE", ActiveStandby = "ACTIVE_STANDBY", ActiveActive = "ACTIVE_ACTIVE" }
);

bounded!(
    /// Of an active-active load balancer.
    Copies(u8): 2..=16, default 2
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProxySize {
    pub threads: Threads,
    pub connections: Option<Connections>,
    pub memory: Option<Mebibytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_cap: Option<CpuPercent>,
}

bounded!(Threads(u8): 1..=64, default 1);
bounded!(Connections(u32): 1..=1_000_000);
bounded!(Mebibytes(u32): 64..=1_048_576);
bounded!(
    /// Of one core. With less, a proxy would be too slow to answer its agent.
    CpuPercent(u16): 5..=6_400
);

impl Threads {
    pub fn nearest_to(count: usize) -> Self {
        Self(count.clamp(1, 64) as u8)
    }
}

impl Connections {
    pub fn nearest_to(count: u64) -> Self {
        Self(count.clamp(1, 1_000_000) as u32)
    }
}

impl Profile<FlavorTerms> {
    /// The terms cannot tell, as they have one thread either way.
    pub fn names_threads(&self) -> bool {
        serde_json::from_str::<serde_json::Value>(&self.json).is_ok_and(|data| !data["threads"].is_null())
    }
}

impl Terms for FlavorTerms {
    const NOUN: &str = "flavor";
    const DATA_FIELD: &str = "flavor_data";
    const PROFILE_FIELD: &str = "flavor_profile_id";
    const PROFILE_KIND: Kind = Kind("flavor_profile");
    const CAPABILITIES: &[(&str, &str)] = &[
        // ACTIVE_ACTIVE is taken too. Operators' tempest configurations hold this text word for word.
        ("loadbalancer_topology", "SINGLE or ACTIVE_STANDBY"),
        ("threads", "The threads that haproxy runs, from 1 to 64"),
        ("max_connections", "The connections that the whole load balancer takes at once"),
        ("memory_mb", "The memory that a haproxy process may use, in MiB"),
        ("cpu_percent", "The most CPU time that haproxy may use, in percent of one core, from 5 to 6400"),
    ];

    fn read(fields: &mut Fields) -> Result<Self, Refusal> {
        let threads = fields.optional("threads")?.unwrap_or_default();
        let size = ProxySize {
            threads,
            connections: fields.optional("max_connections")?,
            memory: fields.optional("memory_mb")?,
            cpu_cap: fields.optional("cpu_percent")?,
        };
        Ok(Self { topology: fields.optional("loadbalancer_topology")?.unwrap_or_default(), size })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneTerms {
    pub host_zone: Option<Name>,
    /// Empty allows any.
    pub vip_networks: Vec<NetworkId>,
}

impl Terms for ZoneTerms {
    const NOUN: &str = "availability_zone";
    const DATA_FIELD: &str = "availability_zone_data";
    const PROFILE_FIELD: &str = "availability_zone_profile_id";
    const PROFILE_KIND: Kind = Kind("availability_zone_profile");
    const CAPABILITIES: &[(&str, &str)] = &[
        ("compute_zone", "The availability_zone setting of the hosts to use"),
        ("valid_vip_networks", "The networks on which a VIP may be"),
        ("management_network", "Kept for Octavia's sake: there is no virtual machine to manage"),
    ];

    fn read(fields: &mut Fields) -> Result<Self, Refusal> {
        fields.optional::<NetworkId>("management_network")?;
        Ok(Self {
            host_zone: fields.optional("compute_zone")?,
            vip_networks: fields.optional("valid_vip_networks")?.unwrap_or_default(),
        })
    }
}

impl<T: Terms> Record for Profile<T> {
    const KIND: Kind = T::PROFILE_KIND;

    fn id(&self) -> Id<Self> {
        self.id
    }
}

impl<T: Terms> Record for Offer<T> {
    const KIND: Kind = Kind(T::NOUN);

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::Name(self.name.to_string()), Key::under(self.profile)]
    }
}
