//! Whether the links by which this host reaches its networks have a carrier.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lbaasd_core::model::{AgentProfile, BridgeMappings, SwitchKind};
use lbaasd_core::protocol::{HostNetwork, LinkName};
use lbaasd_core::witness::{BridgePort, bridge_fault};

use crate::io::real::host::netlink::{LinkInfo, Netlink};
use crate::io::real::host::notices::Notices;
use crate::io::real::switch::OvsSettings;

/// Listing every link of a full host is slow, and an operator's bridge seldom gets another port.
const LISTING_LASTS: Duration = Duration::from_secs(10);

pub struct Uplinks {
    address: Option<IpAddr>,
    mappings: BridgeMappings,
    group: u32,
    ovs: Option<OvsSettings>,
    notices: Notices,
    has_changed: bool,
    listed_at: Option<Instant>,
    uplinks: BTreeMap<HostNetwork, Uplink>,
    faults: BTreeMap<HostNetwork, String>,
}

struct Uplink {
    name: String,
    /// Of a bridge: the ports that are not ours. A bridge keeps its own carrier for as long as one of ours has one.
    ports: Vec<String>,
}

impl Uplinks {
    pub fn new(profile: &AgentProfile, group: u32, ovs: OvsSettings) -> anyhow::Result<Self> {
        Ok(Self {
            address: profile.address(),
            mappings: profile.bridge_mappings.clone(),
            group,
            ovs: (profile.switch == SwitchKind::Ovs).then_some(ovs),
            notices: Notices::subscribe(Notices::LINKS)?,
            has_changed: true,
            listed_at: None,
            uplinks: BTreeMap::new(),
            faults: BTreeMap::new(),
        })
    }

    pub async fn faults(&mut self, netlink: &Netlink) -> anyhow::Result<BTreeMap<HostNetwork, String>> {
        let is_news = self.notices.take();
        self.has_changed |= is_news;
        let is_listed = self.listed_at.is_some_and(|at| at.elapsed() < LISTING_LASTS);
        // A fault may be over because the bridge has got another port.
        let lists = self.has_changed && !is_listed || is_news && !self.faults.is_empty();
        if lists {
            self.listed_at = Some(Instant::now());
            self.list(netlink).await?;
            self.has_changed = false;
        }
        if lists || is_news {
            let mut faults = BTreeMap::new();
            for (network, uplink) in &self.uplinks {
                faults.extend(self.fault(netlink, uplink).await?.map(|fault| (network.clone(), fault)));
            }
            self.faults = faults;
        }
        Ok(self.faults.clone())
    }

    async fn fault(&self, netlink: &Netlink, uplink: &Uplink) -> anyhow::Result<Option<String>> {
        let name = &uplink.name;
        let Some(link) = netlink.link_named(name).await? else { return Ok(Some(format!("{name} is missing"))) };
        // Open vSwitch forwards whether or not a bridge's own link is up.
        let is_ovs_bridge = self.ovs.is_some() && !link.is_bridge && !uplink.ports.is_empty();
        if !link.up && !is_ovs_bridge && (self.ovs.is_none() || !self.mappings.values().any(|it| it == name)) {
            return Ok(Some(format!("{name} is down")));
        }
        if !link.is_bridge && self.ovs.is_none() {
            return Ok((!link.running).then(|| format!("{name} has no carrier")));
        }
        let mut ports = Vec::new();
        for name in &uplink.ports {
            let port = netlink.link_named(name).await?;
            let port = port.filter(|port| is_ovs_bridge || port.controller == Some(link.index));
            ports.push(BridgePort {
                name: name.clone(),
                is_hardware: port.as_ref().is_some_and(|port| port.is_hardware),
                carrier: port.map(|port| port.running),
            });
        }
        Ok(bridge_fault(name, &ports))
    }

    async fn list(&mut self, netlink: &Netlink) -> anyhow::Result<()> {
        if self.address.is_none() && self.mappings.is_empty() {
            return Ok(());
        }
        let links = netlink.links().await?;
        let addresses = netlink.addresses().await?;
        let has_address = |link: &&LinkInfo| {
            addresses.get(&link.index).into_iter().flatten().any(|own| Some(own.addr()) == self.address)
        };
        let underlay = links.iter().find(has_address).map(|link| (HostNetwork::Underlay, link.name.clone()));
        let mapped = self.mappings.iter().map(|(name, link)| (HostNetwork::Physical(name.clone()), link.clone()));
        for (network, name) in mapped.chain(underlay) {
            let in_ovs: BTreeSet<String> = match &self.ovs {
                // This fails for a link that is no bridge of Open vSwitch.
                Some(ovs) => ovs
                    .vsctl(&format!("list-ifaces {name}"))
                    .await
                    .unwrap_or_default()
                    .lines()
                    .map(Into::into)
                    .collect(),
                None => BTreeSet::new(),
            };
            let bridge = links.iter().find(|link| link.name == name && link.is_bridge).map(|link| link.index);
            let is_port =
                |link: &&LinkInfo| in_ovs.contains(&link.name) || bridge.is_some() && link.controller == bridge;
            let is_ours = |link: &LinkInfo| link.group == self.group || LinkName::recognise(&link.name).is_some();
            let mut ports: Vec<String> =
                links.iter().filter(is_port).filter(|link| !is_ours(link)).map(|link| link.name.clone()).collect();
            // A bridge that has lost its last port is told from one that never had any.
            if let Some(before) = self.uplinks.get(&network).filter(|before| before.name == name && ports.is_empty()) {
                ports.clone_from(&before.ports);
            }
            self.uplinks.insert(network, Uplink { name, ports });
        }
        Ok(())
    }
}
