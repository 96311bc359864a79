//! Requests that create and change load balancers.

use std::any::Any;
use std::net::IpAddr;
use std::ops::Deref;

use serde_json::Value;

use super::*;
use crate::model::*;

request! {
    /// It may bring all its parts. A pool is defined once, in `pools` or where it is used, and may be named anywhere.
    pub struct NewLoadBalancer {
        ownership: Ownership,
        id: NewId<LoadBalancer>,
        spared_addresses: Verbatim<Optional<Vec<SparedAddress>>>,
        prerequisites: Verbatim<PrerequisitesField>,
        availability_zone: Blankable<Name>,
        provider: Blankable<Provider>,
        vip: VipFields,
        pools: List<NamedPool>,
        listeners: List<NewListener<Nested<InlinePool>>>,
        changes: LoadBalancerChanges,
    }

    pub struct VipFields {
        vip_port_id: Optional<PortId>,
        vip_network_id: Optional<NetworkId>,
        vip_subnet_id: Optional<SubnetId>,
        vip_address: Optional<IpAddr>,
        additional_vips: List<AdditionalVip>,
    }

    pub struct AdditionalVip {
        subnet_id: Required<SubnetId>,
        address: FixedIpFields,
    }

    pub struct LoadBalancerChanges {
        common: CommonFields,
        flavor_id: Blankable<Id<Flavor>>,
        topology: Optional<TopologyInAnyCase>,
        copies: Optional<Copies>,
        vip_qos_policy_id: Unsupported,
        vip_sg_ids: Optional<Vec<SecurityGroupId>>,
        unknown: Unknown,
    }

    /// What a load balancer from another cloud brings along. Those that are here already are left as they are.
    pub struct Prerequisites {
        projects: List<NewProject>,
        networks: List<NewNetwork>,
        subnets: List<NewSubnet>,
        secrets: List<NewSecret>,
        containers: List<NewContainer>,
        flavor_profiles: List<NewProfile<FlavorTerms>>,
        flavors: List<NewOffer<FlavorTerms>>,
        availability_zone_profiles: List<NewProfile<ZoneTerms>>,
        availability_zones: List<NewOffer<ZoneTerms>>,
        unknown: Unknown,
    }
}

/// A flavor's profile writes a topology in capitals, and a file in small letters.
#[derive(Clone, Copy, Debug)]
pub struct TopologyInAnyCase(pub Topology);

impl FromField for TopologyInAnyCase {
    fn from_field(value: Value) -> Result<Self, String> {
        Topology::from_field(value.as_str().map(str::to_ascii_uppercase).into()).map(Self)
    }
}

impl Schema for TopologyInAnyCase {
    fn schema() -> Value {
        Topology::schema()
    }
}

/// An address that another cloud uses, and that is therefore given only to a request that asks for it.
#[derive(Clone, Copy, Debug)]
pub struct SparedAddress(pub IpAddr);

impl FromField for SparedAddress {
    /// An import names every address that its source uses in a subnet.
    const MOST_IN_A_LIST: usize = 100_000;

    fn from_field(value: Value) -> Result<Self, String> {
        IpAddr::from_field(value).map(Self)
    }
}

impl Schema for SparedAddress {
    fn schema() -> Value {
        IpAddr::schema()
    }
}

/// Like any nested object, but refusals name its lists without `prerequisites.` before them.
#[derive(Clone, Debug)]
pub struct PrerequisitesField(Nested<Prerequisites>);

impl Deref for PrerequisitesField {
    type Target = Nested<Prerequisites>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Request for PrerequisitesField {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        Self(Nested::parse_under(reader, name, |_| String::new()))
    }

    fn describe(schema: &mut ObjectSchema, name: &'static str) {
        Nested::<Prerequisites>::describe(schema, name);
    }

    fn is_absent(&self) -> bool {
        self.0.is_absent()
    }

    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
        self.0.visit_values(visitor);
    }
}
