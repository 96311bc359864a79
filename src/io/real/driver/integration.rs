//! Plugging ports into an OpenStack host's own integration bridge, where Neutron's agent or OVN wires them.

use anyhow::Context;

use crate::core::model::LoadBalancerId;
use crate::core::protocol::{LinkName, PortSpec};
use crate::io::real::namespace::Namespace;
use crate::io::real::state_dir::{StateDir, write_durably};
use crate::io::real::switch::OvsSettings;

/// Tells `purge` that there may be ports to unplug.
const FILE: &str = "integration-bridge";
/// Neutron's agent drops all that has this tag, until it sets the real one. OVN looks at none.
const DEAD_VLAN: u16 = 4095;

pub struct IntegrationBridge(OvsSettings);

impl IntegrationBridge {
    pub async fn open(state: &StateDir, settings: OvsSettings) -> anyhow::Result<Self> {
        let name = &settings.integration_bridge;
        settings.vsctl(&format!("br-exists {name}")).await.with_context(|| {
            format!("Open vSwitch does not answer, or lacks {name}: start the cloud's own agent first, or set 'openstack.integration_bridge'")
        })?;
        write_durably(&state.join(FILE), &format!("{name}\n"))?;
        Ok(Self(settings))
    }

    pub fn if_used(state: &StateDir, settings: OvsSettings) -> Option<Self> {
        state.join(FILE).exists().then_some(Self(settings))
    }

    /// It is a new port each time, so that the cloud's agent wires it anew.
    pub async fn plug(&self, id: LoadBalancerId, namespace: &Namespace, port: &PortSpec) -> anyhow::Result<()> {
        let (link, bridge) = (port.link(), &self.0.integration_bridge);
        self.0.prepare(namespace, &link).await?;
        self.unplug(&link).await?;
        let ids = [
            ("iface-id", port.id.to_string()),
            ("attached-mac", port.mac.to_string()),
            ("iface-status", "active".into()),
            ("lbaasd", id.to_string()),
        ];
        let ids = ids.map(|(key, value)| format!("external_ids:{key}=\"{value}\"")).join(" ");
        self.0.vsctl(&format!("add-port {bridge} {link} tag={DEAD_VLAN} -- set Interface {link} {ids}")).await.map(drop)
    }

    pub async fn unplug(&self, link: &LinkName) -> anyhow::Result<()> {
        self.0.vsctl(&format!("--if-exists del-port {link}")).await.map(drop)
    }

    /// Also those whose links a reboot has taken.
    pub async fn unplug_all(&self, id: LoadBalancerId) -> anyhow::Result<()> {
        let names = self.0.vsctl(&format!("--bare --columns=name find Interface external_ids:lbaasd=\"{id}\"")).await?;
        for link in names.split_whitespace().filter_map(LinkName::recognise) {
            self.unplug(&link).await?;
        }
        Ok(())
    }
}
