//! Plugging ports into an OpenStack host's own integration bridge, where Neutron's agent or OVN wires them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Context;
use lbaasd_core::agent::Device;
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{LinkName, PortSpec};
use tokio::sync::Mutex;

use crate::io::real::host::namespace::Namespace;
use crate::io::real::state_dir::{StateDir, write_durably};
use crate::io::real::switch::OvsSettings;

/// Tells `purge` that there may be ports to unplug.
const FILE: &str = "integration-bridge";
/// Neutron's agent drops all that has this tag, until it sets the real one. OVN looks at none.
const DEAD_VLAN: u16 = 4095;

/// One listing serves all the load balancers that are looked at within this time.
const LISTING_LASTS: Duration = Duration::from_secs(5);

pub struct IntegrationBridge {
    ovs: OvsSettings,
    listing: Mutex<Option<(Instant, BTreeSet<LinkName>)>>,
}

impl IntegrationBridge {
    pub async fn check(settings: &OvsSettings) -> anyhow::Result<()> {
        let name = &settings.integration_bridge;
        settings.vsctl(&format!("br-exists {name}")).await.with_context(|| {
            format!("Open vSwitch does not answer, or lacks {name}: start the cloud's own agent first, or set 'openstack.integration_bridge'")
        })?;
        Ok(())
    }

    pub fn open(state: &StateDir, settings: OvsSettings) -> anyhow::Result<Self> {
        write_durably(&state.join(FILE), &format!("{}\n", settings.integration_bridge))?;
        Ok(Self { ovs: settings, listing: Mutex::default() })
    }

    pub fn if_used(state: &StateDir, settings: OvsSettings) -> Option<Self> {
        state.join(FILE).exists().then_some(Self { ovs: settings, listing: Mutex::default() })
    }

    /// It is a new port each time, so that the cloud's agent wires it anew.
    pub async fn plug(&self, id: LoadBalancerId, namespace: &Namespace, port: &PortSpec) -> anyhow::Result<()> {
        let link = port.link();
        let bridge = &self.ovs.integration_bridge;
        self.ovs.prepare(namespace, &link).await?;
        self.unplug(&link).await?;
        let ids = [
            ("iface-id", port.id.to_string()),
            ("attached-mac", port.mac.to_string()),
            ("iface-status", "active".into()),
            ("lbaasd", id.to_string()),
        ];
        let ids = ids.map(|(key, value)| format!("external_ids:{key}=\"{value}\"")).join(" ");
        // With the tag alone, ports that wait for the cloud's agent reach each other. That agent clears the other two.
        let isolated = format!("tag={DEAD_VLAN} vlan_mode=trunk trunks={DEAD_VLAN}");
        self.ovs.vsctl(&format!("add-port {bridge} {link} {isolated} -- set Interface {link} {ids}")).await?;
        if let Some((_, plugged)) = &mut *self.listing.lock().await {
            plugged.insert(link);
        }
        Ok(())
    }

    /// A link keeps its carrier when somebody takes it out of the bridge, or resets Open vSwitch.
    pub async fn mark_unplugged(&self, device: &mut Device) {
        let mut listing = self.listing.lock().await;
        if listing.as_ref().is_none_or(|(at, _)| at.elapsed() > LISTING_LASTS) {
            let names = self.ovs.vsctl(&format!("list-ports {}", self.ovs.integration_bridge)).await.ok();
            *listing = names.map(|names| (Instant::now(), names.lines().filter_map(LinkName::recognise).collect()));
        }
        if let Some((_, plugged)) = &*listing {
            for (name, link) in &mut device.links {
                link.carrier &= plugged.contains(name);
            }
        }
    }

    pub async fn unplug(&self, link: &LinkName) -> anyhow::Result<()> {
        self.ovs.vsctl(&format!("--if-exists del-port {link}")).await.map(drop)
    }

    /// Also those whose links a reboot has taken.
    pub async fn unplug_all(&self, id: LoadBalancerId) -> anyhow::Result<()> {
        let names =
            self.ovs.vsctl(&format!("--bare --columns=name find Interface external_ids:lbaasd=\"{id}\"")).await?;
        for link in names.split_whitespace().filter_map(LinkName::recognise) {
            self.unplug(&link).await?;
        }
        Ok(())
    }
}
