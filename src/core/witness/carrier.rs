//! Whether an operator's bridge still leads out of the host.

pub struct BridgePort {
    pub name: String,
    /// It is a network card, or made of some, and not the link of a virtual machine or a container.
    pub is_hardware: bool,
    /// `None` once it has left the bridge.
    pub carrier: Option<bool>,
}

/// What is wrong, if no port that may be the uplink has a carrier. A bridge that never had a port needs none.
pub fn bridge_fault(bridge: &str, ports: &[BridgePort]) -> Option<String> {
    let has_hardware = ports.iter().any(|port| port.is_hardware);
    let uplinks: Vec<&BridgePort> = ports.iter().filter(|port| port.is_hardware == has_hardware).collect();
    if uplinks.iter().any(|port| port.carrier == Some(true)) {
        return None;
    }
    let BridgePort { name, carrier, .. } = uplinks.first()?;
    Some(match carrier {
        Some(_) => format!("{name}, the uplink of {bridge}, has no carrier"),
        None => format!("{name} is no longer a port of {bridge}"),
    })
}
