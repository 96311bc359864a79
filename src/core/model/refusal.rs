//! Why a command was refused. Each dialect words these in its own shape.

use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::*;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Invalid input: '{field}' {rule}.")]
    Invalid { field: String, rule: String },
    #[error("'{field}' is not supported: {reason}.")]
    Unsupported { field: String, reason: &'static str },
    #[error("The {kind} {id} was not found.")]
    NotFound { kind: Kind, id: String },
    #[error("Policy does not allow this request to be performed.")]
    Forbidden,
    #[error("The quota of {limit} for the resource '{kind}' has been met.")]
    OverQuota { kind: Kind, limit: usize },
    #[error("{holder} can hold at most {most} {what}.")]
    PastLimit { holder: String, most: usize, what: String },
    #[error("The {kind} {id} is being deleted and cannot be changed.")]
    BeingDeleted { kind: Kind, id: Uuid },
    #[error("The {kind} {id} is in use by the {user_kind} {user}.")]
    InUse { kind: Kind, id: Uuid, user_kind: Kind, user: Uuid },
    #[error("{} {kind} with the 'name' {name} already exists.", if *kind == ApplicationCredential::KIND { "An" } else { "A" })]
    NameTaken { kind: Kind, name: Name },
    #[error("The 'id' {0} is taken.")]
    IdTaken(Uuid),
    #[error("The {kind} {id} belongs to the {family} API, and can only be changed through that.")]
    OtherFamily { kind: Kind, id: Uuid, family: ApiFamily },
    #[error("The secret {0} already has its payload.")]
    PayloadAlreadySet(Uuid),
    #[error("A secret cannot be decrypted: lbaasd's key is not the one that it was stored under.")]
    WrongKey,
    #[error("This would leave no enabled user with the admin role.")]
    LastAdministrator,
    #[error("The resource has changed since the ETag in 'If-Match' was read.")]
    Stale,
    #[error("The load balancer changed while its ports were being made, so nothing was done. Try again.")]
    Overtaken,
    #[error(
        "The name {0} belongs to another host. Choose another with --host, or remove that host with `lbaasd hosts --remove`."
    )]
    HostNameTaken(HostName),
    #[error("This identity belongs to the host {0}.")]
    IdentityOfOtherHost(HostName),
    #[error("The agent serves the load balancer {load_balancer}, which has nowhere to go. {why}")]
    NowhereToGo { load_balancer: LoadBalancerId, why: String },
    #[error("The 'Idempotency-Key' has been used for another request, which made {0}.")]
    KeyReused(Uuid),
    #[error("A token from an application credential cannot create or delete one, or set a password.")]
    RestrictedToken,

    #[error("The load balancer {0} has listeners or pools. Delete them first, or set 'cascade'.")]
    HasChildren(LoadBalancerId),
    #[error("The listener {listener} already uses 'protocol_port' {port} on this load balancer.")]
    PortTaken { listener: ListenerId, port: PortNumber },
    #[error("Two listeners of this load balancer would overlap: {0} and {1}.")]
    PortsOverlap(PortRange, PortRange),
    #[error("A pool needs a 'loadbalancer_id' or a 'listener_id'.")]
    PoolWithoutLoadBalancer,
    #[error("The listener {listener} is not on the pool's load balancer {load_balancer}.")]
    ListenerOnOtherLoadBalancer { listener: ListenerId, load_balancer: LoadBalancerId },
    #[error("The listener {listener} already has the default pool {pool}.")]
    DefaultPoolAlreadySet { listener: ListenerId, pool: PoolId },
    #[error("A pool with 'protocol' {pool} cannot serve a listener with 'protocol' {listener}.")]
    ProtocolMismatch { listener: ListenerProtocol, pool: PoolProtocol },
    #[error("Invalid input: 'session_persistence' {0}.")]
    BadPersistence(&'static str),
    #[error("The pool already has a member with 'address' {address} and 'protocol_port' {port}.")]
    DuplicateMember { address: IpAddr, port: PortNumber },
    #[error("'{field}' cannot change: {why}.")]
    TopologyCannotChange { field: String, why: String },
    #[error("Invalid input: the {listener} cannot forward by {forwarding}: {why}.")]
    CannotForward { listener: String, forwarding: Forwarding, why: String },
    #[error("The pool {0} already has a health monitor.")]
    DuplicateMonitor(PoolId),

    #[error("The address {address} is already in use in the subnet {subnet}.")]
    AddressInUse { address: IpAddr, subnet: SubnetId },
    #[error(
        "The address {address} is already in use in the subnet {subnet}, by an orphan on {host}: a load balancer that \
        the store does not know. An administrator can remove it with `lbaasd orphans`."
    )]
    AddressHeldByOrphan { address: IpAddr, subnet: SubnetId, host: HostName },
    #[error(
        "Policy does not allow this request to be performed: '{field}' must be in the subnet's allocation pools \
        ({pools}). Only the network's owner may take other addresses."
    )]
    AddressOutsidePools { field: String, pools: String },
    #[error("No address is left in the subnet {0}.")]
    AddressesExhausted(SubnetId),
    #[error("Invalid input: 'cidr' {cidr} overlaps another subnet of the network {network}.")]
    SubnetOverlaps { cidr: IpNet, network: NetworkId },
    #[error("Invalid input: '{field}' must be a host address of its subnet.")]
    AddressOutside { field: String, subnet_is_named: bool },
    /// One that only the network API can meet, under Neutron's name for it.
    #[error("{message}")]
    Network { name: &'static str, class: Class, message: String },
}

/// The kinds of refusal that a caller can act on differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Invalid,
    Forbidden,
    NotFound,
    Conflict,
    Stale,
    Unsupported,
}

impl Refusal {
    pub fn invalid(field: impl Into<String>, rule: impl Into<String>) -> Self {
        Self::Invalid { field: field.into(), rule: rule.into() }
    }

    pub fn unknown_field(field: &str) -> Self {
        Self::invalid(field, "is unknown, or cannot be set in this request")
    }

    pub fn not_found<R: Record>(id: impl ToString) -> Self {
        Self::NotFound { kind: R::KIND, id: id.to_string() }
    }

    pub fn in_use<R: Record, U: Record>(id: Id<R>, user: Id<U>) -> Self {
        Self::InUse { kind: R::KIND, id: id.uuid(), user_kind: U::KIND, user: user.uuid() }
    }

    pub fn being_deleted<R: Record>(id: Id<R>) -> Self {
        Self::BeingDeleted { kind: R::KIND, id: id.uuid() }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Invalid { .. }
            | Self::PastLimit { .. }
            | Self::HasChildren(_)
            | Self::PoolWithoutLoadBalancer
            | Self::ListenerOnOtherLoadBalancer { .. }
            | Self::ProtocolMismatch { .. }
            | Self::BadPersistence(_)
            | Self::CannotForward { .. }
            | Self::AddressOutside { .. }
            | Self::SubnetOverlaps { .. } => Class::Invalid,
            Self::Network { class, .. } => *class,
            Self::Forbidden | Self::OverQuota { .. } | Self::RestrictedToken | Self::AddressOutsidePools { .. } => {
                Class::Forbidden
            }
            Self::NotFound { .. } => Class::NotFound,
            Self::BeingDeleted { .. }
            | Self::InUse { .. }
            | Self::LastAdministrator
            | Self::WrongKey
            | Self::Overtaken
            | Self::OtherFamily { .. }
            | Self::HostNameTaken(_)
            | Self::IdentityOfOtherHost(_)
            | Self::NowhereToGo { .. }
            | Self::NameTaken { .. }
            | Self::IdTaken(_)
            | Self::PayloadAlreadySet(_)
            | Self::PortTaken { .. }
            | Self::PortsOverlap(..)
            | Self::DefaultPoolAlreadySet { .. }
            | Self::DuplicateMember { .. }
            | Self::DuplicateMonitor(_)
            | Self::TopologyCannotChange { .. }
            | Self::KeyReused(_)
            | Self::AddressInUse { .. }
            | Self::AddressHeldByOrphan { .. }
            | Self::AddressesExhausted(_) => Class::Conflict,
            Self::Stale => Class::Stale,
            Self::Unsupported { .. } => Class::Unsupported,
        }
    }
}

impl Class {
    pub fn named(self, name: &'static str, message: impl Into<String>) -> Refusal {
        Refusal::Network { name, class: self, message: message.into() }
    }
}
