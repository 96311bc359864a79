//! Reasons that a host can have not to take a load balancer.

use lbaasd_core::model::{AgentProfile, Capability, SwitchKind, TunnelEnd};

/// What an agent says of its host when it starts.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Capacity(usize),
    NoDriver,
    NoNftables,
    NoRoomOnBridges,
    OtherSwitch,
    NoBridgeMapping,
    NoTunnel,
    NarrowTunnel,
}

impl Shortage {
    pub fn apply_to(self, profile: &mut AgentProfile) {
        match self {
            Self::Capacity(capacity) => profile.capacity = Some(capacity),
            Self::NoDriver => profile.drivers.clear(),
            Self::NoNftables => _ = profile.capabilities.remove(Capability::Nftables.as_str()),
            Self::NoRoomOnBridges => profile.ports_per_network = Some(0),
            Self::OtherSwitch => profile.switch = SwitchKind::OpenStack,
            Self::NoBridgeMapping => profile.bridge_mappings.clear(),
            Self::NoTunnel => profile.tunnel = None,
            Self::NarrowTunnel => profile.tunnel = profile.tunnel.map(|end| TunnelEnd { mtu: 1_000, ..end }),
        }
    }

    pub fn objection(self) -> &'static str {
        match self {
            Self::Capacity(_) => "is full",
            Self::NoDriver => "lacks the haproxy driver",
            Self::NoNftables => "lacks nftables",
            Self::NoRoomOnBridges => "has no room",
            Self::OtherSwitch => "has a 'switch' setting",
            Self::NoBridgeMapping => "has no bridge mapping for the physical network",
            Self::NoTunnel => "has no tunnel to host-1",
            Self::NarrowTunnel => "has a tunnel to host-1 that carries 1000 bytes",
        }
    }
}
