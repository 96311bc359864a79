//! The backend that drives Open vSwitch, through `ovs-vsctl` and `ovs-ofctl`.
//!
//! A network's "bridge" is an internal port of the integration bridge, whose tag is the network's
//! local VLAN. Exits and fences exist only as flows, so they are also kept in a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use lbaasd_core::dataplane::ovs::{
    CANARY, COOKIE, INTEGRATION_BRIDGE, Layout, LocalNetwork, PATCH_PREFIXES, TUNNEL_BRIDGE, VXLAN, openflow, patch,
};
use lbaasd_core::dataplane::{Exit, MacFilter};
use lbaasd_core::l2::{HostLink, HostLinks, Plug, SwitchEvent};
use lbaasd_core::model::{BridgeMappings, Mac};
use lbaasd_core::protocol::LinkName;
use lbaasd_core::{from_json, to_json};
use rtnetlink::LinkUnspec;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};

use super::{Backend, Host, OvsSettings};
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::netlink::LinkInfo;
use crate::io::real::state_dir::{StateDir, found, read_json, write_if_changed};

pub struct Ovs {
    settings: OvsSettings,
    mappings: BridgeMappings,
    file: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kept: SavedOvsState,
    /// Our ports, as the database last listed them.
    ports: BTreeMap<LinkName, OvsPort>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SavedOvsState {
    /// Each with its bridge.
    exits: BTreeMap<LinkName, (LinkName, Exit)>,
    fence: MacFilter,
    /// Of the ports that are up.
    macs: BTreeMap<LinkName, Mac>,
}

struct OvsPort {
    vlan: u16,
    /// Below one while its link is missing.
    number: i64,
}

impl Ovs {
    const FILE: &str = "ovs.json";

    pub fn new(state: &StateDir, settings: OvsSettings, mappings: BridgeMappings) -> Self {
        let file = state.join(Self::FILE);
        let kept = read_json(&file, from_json).unwrap_or_default();
        Self { settings, mappings, file, state: Mutex::new(State { kept, ports: BTreeMap::new() }) }
    }

    pub fn was_used(state_folder: &Path) -> bool {
        state_folder.join(Self::FILE).exists()
    }

    /// Refuses a switch that does not answer, or lacks a bridge that is mapped.
    pub async fn check(settings: &OvsSettings, mappings: &BridgeMappings) -> anyhow::Result<()> {
        let bridges =
            settings.vsctl("list-br").await.context("Open vSwitch does not answer: start it, or set 'root_helper'")?;
        let missing = mappings.values().find(|mapped| !bridges.lines().any(|bridge| bridge == *mapped));
        missing.map_or(Ok(()), |name| {
            anyhow::bail!("'bridge_mappings' names {name}, which Open vSwitch lacks: make it with `ovs-vsctl add-br`")
        })
    }

    /// Asks for a survey whenever the flows have gone, until the receiver is dropped.
    pub fn watch(&self, events: mpsc::Sender<SwitchEvent>) {
        let settings = self.settings.clone();
        let question = format!("dump-flows {INTEGRATION_BRIDGE} {CANARY}");
        tokio::spawn(async move {
            while !events.is_closed() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if settings.ofctl(&question, "").await.is_ok_and(|flows| !flows.contains(CANARY)) {
                    tracing::warn!("Open vSwitch has lost its flows");
                    drop(events.send(SwitchEvent::Overrun).await);
                }
            }
        });
    }

    pub async fn purge(&self) -> anyhow::Result<()> {
        self.unpatch_all_but(&[]).await?;
        self.settings
            .vsctl(&format!("--if-exists del-br {INTEGRATION_BRIDGE} -- --if-exists del-br {TUNNEL_BRIDGE}"))
            .await?;
        Ok(found(std::fs::remove_file(&self.file)).map(drop)?)
    }

    /// Leaves the bridges that are no longer mapped as they were found.
    async fn unpatch_all_but(&self, bridges: &[&str]) -> anyhow::Result<()> {
        let wanted: Vec<String> = bridges.iter().copied().flat_map(patch).collect();
        let patches = self.settings.vsctl("--bare --columns=name find Interface type=patch").await?;
        let ours =
            patches.split_whitespace().filter(|name| PATCH_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        for name in ours.filter(|name| wanted.iter().all(|wanted| wanted != name)) {
            let bridge = self.settings.vsctl(&format!("port-to-br {name} -- del-port {name}")).await?;
            if bridge.trim() != INTEGRATION_BRIDGE {
                self.settings.ofctl(&format!("del-flows {bridge} {COOKIE}/-1"), "").await?;
            }
        }
        Ok(())
    }

    /// Changes the database, and reads our ports back from it.
    async fn transact(&self, state: &mut State, commands: &str) -> anyhow::Result<()> {
        self.settings.vsctl(commands).await?;
        let tables = self
            .settings
            .vsctl("--format=json -- --columns=name,tag list Port -- --columns=name,ofport list Interface")
            .await?;
        let read = |table: &str| -> Option<BTreeMap<LinkName, i64>> {
            let rows: Value = serde_json::from_str(table).ok()?;
            let row = |row: &Value| Some((LinkName::recognise(row[0].as_str()?)?, row[1].as_i64()?));
            Some(rows["data"].as_array()?.iter().filter_map(row).collect())
        };
        let (tags, numbers) = tables
            .split_once('\n')
            .and_then(|(tags, numbers)| read(tags).zip(read(numbers)))
            .context("ovs-vsctl gave no tables")?;
        let port = |(name, tag): (LinkName, i64)| {
            let number = numbers.get(&name).copied().unwrap_or_default();
            Some((name, OvsPort { vlan: tag.try_into().ok()?, number }))
        };
        state.ports = tags.into_iter().filter_map(port).collect();
        Ok(())
    }

    /// Makes the flows match a change, which is kept only once they do.
    async fn change(&self, state: &mut State, change: impl FnOnce(&mut SavedOvsState)) -> anyhow::Result<()> {
        let mut kept = state.kept.clone();
        change(&mut kept);
        let network = |(bridge, own): (&LinkName, &OvsPort)| {
            let ports = state.ports.iter().filter(|(_, port)| port.vlan == own.vlan && port.number > 0);
            let mac = |name: &LinkName| {
                if name == bridge { Some(bridge.gateway_mac()) } else { kept.macs.get(name).copied() }
            };
            let exit = kept.exits.values().find(|(own, _)| own == bridge).map(|(_, exit)| exit);
            LocalNetwork {
                vlan: own.vlan,
                ports: ports.filter_map(|(name, port)| Some((mac(name)?, port.number))).collect(),
                exit,
            }
        };
        let networks = state.ports.iter().filter(|(name, _)| name.is_bridge()).map(network).collect();
        for (bridge, bundle) in openflow(&Layout { networks, fence: &kept.fence, mappings: &self.mappings }) {
            self.settings.ofctl(&format!("--bundle add-flows {bridge} -"), &bundle).await?;
        }
        write_if_changed(&self.file, to_json(&kept))?;
        state.kept = kept;
        Ok(())
    }

    /// An internal port's link is made by Open vSwitch, and so lacks our group.
    async fn claim(&self, host: &Host, bridge: &LinkName) -> anyhow::Result<()> {
        Ok(host.netlink.set(LinkUnspec::new_with_name(bridge.as_str()).link_group(host.group)).await?)
    }
}

impl State {
    fn bridge_of(&self, port: &LinkName) -> Option<&LinkName> {
        let vlan = self.ports.get(port).filter(|port| port.number > 0)?.vlan;
        self.ports
            .iter()
            .take_while(|(name, _)| name.is_bridge())
            .find(|(_, bridge)| bridge.vlan == vlan)
            .map(|(name, _)| name)
    }
}

impl Backend for Ovs {
    async fn add_bridge(&self, host: &Host, name: &LinkName) -> anyhow::Result<()> {
        let state = &mut *self.state.lock().await;
        if state.ports.contains_key(name) && host.link(name).await.is_ok_and(|link| link.is_some()) {
            return Ok(());
        }
        let free = (1..4095).find(|vlan| state.ports.values().all(|port| port.vlan != *vlan));
        let vlan = state.ports.get(name).map(|port| port.vlan).or(free).context("every local VLAN is in use")?;
        let add = format!(
            "--if-exists del-port {name} -- add-port {INTEGRATION_BRIDGE} {name} tag={vlan} -- set Interface {name} type=internal"
        );
        self.transact(state, &add).await?;
        self.change(state, |_| ()).await?;
        self.claim(host, name).await
    }

    async fn delete_bridge_if_empty(&self, host: &Host, bridge: &LinkName) -> anyhow::Result<()> {
        let state = &mut *self.state.lock().await;
        let vlan = state.ports.get(bridge).filter(|_| state.kept.exits.values().all(|(own, _)| own != bridge));
        let Some(vlan) = vlan.map(|port| port.vlan) else { return Ok(()) };
        for (name, _) in state.ports.iter().filter(|(name, port)| port.vlan == vlan && *name != bridge) {
            if host.netlink.link(name).await?.is_some() {
                return Ok(());
            }
        }
        self.transact(state, &format!("--if-exists del-port {bridge}")).await?;
        self.change(state, |_| ()).await
    }

    async fn plug(&self, _: &Host, Plug { link, bridge, mac, owner }: &Plug, up: bool) -> anyhow::Result<()> {
        if let Some(owner) = owner.filter(|_| up && self.settings.userspace) {
            self.settings.prepare(&Namespace::require(owner)?, link).await?;
        }
        let state = &mut *self.state.lock().await;
        let vlan = state.ports.get(bridge).with_context(|| format!("{bridge} has gone"))?.vlan;
        self.transact(
            state,
            &format!("--if-exists del-port {link} -- add-port {INTEGRATION_BRIDGE} {link} tag={vlan}"),
        )
        .await?;
        ensure!(
            state.bridge_of(link).is_some(),
            "Open vSwitch cannot open {link}: it must be in this network namespace"
        );
        self.change(state, |kept| _ = if up { kept.macs.insert(link.clone(), *mac) } else { kept.macs.remove(link) })
            .await
    }

    async fn set_exit(&self, _: &Host, link: &LinkName, bridge: &LinkName, exit: &Exit) -> anyhow::Result<()> {
        if let Exit::Physical(physical) = exit {
            ensure!(self.mappings.contains_key(&physical.name), "'bridge_mappings' lacks {}", physical.name);
        }
        self.change(&mut *self.state.lock().await, |kept| {
            _ = kept.exits.insert(link.clone(), (bridge.clone(), exit.clone()))
        })
        .await
    }

    async fn delete_exit(&self, _: &Host, link: &LinkName) -> anyhow::Result<()> {
        self.change(&mut *self.state.lock().await, |kept| _ = kept.exits.remove(link)).await
    }

    async fn set_fence(&self, host: &Host, fence: &MacFilter) -> anyhow::Result<()> {
        // Flows that are written before the ports are known would leave those out.
        if self.state.lock().await.ports.is_empty() {
            self.repair(host).await?;
        }
        self.change(&mut *self.state.lock().await, |kept| kept.fence.clone_from(fence)).await
    }

    async fn repair(&self, host: &Host) -> anyhow::Result<()> {
        let datapath = if self.settings.userspace { "netdev" } else { "system" };
        let bridge = |name| {
            format!("-- --may-exist add-br {name} -- set Bridge {name} datapath_type={datapath} fail_mode=secure ")
        };
        let port = |bridge: &str, name: &str, settings: &str| {
            format!("-- --may-exist add-port {bridge} {name} -- set Interface {name} {settings} ")
        };
        let mut commands = bridge(INTEGRATION_BRIDGE) + &bridge(TUNNEL_BRIDGE);
        commands +=
            &port(TUNNEL_BRIDGE, VXLAN, "type=vxlan options:remote_ip=flow options:local_ip=flow options:key=flow");
        let others: Vec<&str> = self.mappings.values().map(String::as_str).chain([TUNNEL_BRIDGE]).collect();
        self.unpatch_all_but(&others).await?;
        for other in others {
            let [inner, outer] = patch(other);
            commands += &port(INTEGRATION_BRIDGE, &inner, &format!("type=patch options:peer={outer}"));
            commands += &port(other, &outer, &format!("type=patch options:peer={inner}"));
        }
        let state = &mut *self.state.lock().await;
        self.transact(state, &commands).await?;
        for (bridge, _) in state.ports.iter().filter(|(name, port)| name.is_bridge() && port.number > 0) {
            if host.netlink.link(bridge).await?.is_some_and(|link| link.group != host.group) {
                self.claim(host, bridge).await?;
            }
        }
        self.change(state, |_| ()).await
    }

    async fn mend(&self, _: &Host, _: &LinkName) -> anyhow::Result<()> {
        Ok(())
    }

    async fn describe(
        &self,
        _: &Host,
        only: Option<&LinkName>,
        _: &[LinkInfo],
        links: &mut HostLinks,
    ) -> anyhow::Result<()> {
        let state = &mut *self.state.lock().await;
        let is_asked = |name: &LinkName| only.is_none_or(|only| only == name);
        let gone: Vec<LinkName> = state
            .ports
            .keys()
            .filter(|name| is_asked(name) && !name.is_bridge() && !links.contains_key(name))
            .cloned()
            .collect();
        if !gone.is_empty() {
            self.transact(
                state,
                &gone.iter().map(|name| format!("-- --if-exists del-port {name} ")).collect::<String>(),
            )
            .await?;
            self.change(state, |kept| kept.macs.retain(|name, _| !gone.contains(name))).await?;
        }
        for (name, link) in
            links.iter_mut().filter(|(name, link)| !name.is_bridge() && link.up == state.kept.macs.contains_key(name))
        {
            link.bridge = state.bridge_of(name).cloned();
        }
        for (name, (bridge, exit)) in state.kept.exits.iter().filter(|(name, _)| is_asked(name)) {
            let bridge = Some(bridge.clone()).filter(|bridge| state.ports.contains_key(bridge));
            links.insert(name.clone(), HostLink { up: true, bridge, exit: Some(exit.clone()), ..HostLink::default() });
        }
        Ok(())
    }
}
