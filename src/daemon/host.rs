//! Finding out what this host can do, and starting its agents.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lbaasd_core::dataplane::bird;
use lbaasd_core::model::{AgentProfile, Capability, SwitchKind, TunnelEnd};
use tokio::sync::mpsc;

use super::Loops;
use super::config::Config;
use crate::io::agent::{AgentSetup, run_l2_agent, run_load_balancer_agent};
use crate::io::link::{Dialer, QUEUE};
use crate::io::real::access_log::LogReceiver;
use crate::io::real::driver::{IntegrationBridge, NamespaceDriver};
use crate::io::real::haproxy::Cgroups;
use crate::io::real::host::ceilings::{PORTS_ON_A_BRIDGE, ceilings, host_size};
use crate::io::real::host::netlink::Netlink;
use crate::io::real::host::programs::locate;
use crate::io::real::prober::NetworkProber;
use crate::io::real::state_dir::StateDir;
use crate::io::real::switch::{Bridges, Host, HostSwitch, Ovs};

const PROGRAMS: [(Capability, &[&str]); 3] = [
    (Capability::Nftables, &["nft", "conntrack"]),
    (Capability::Keepalived, &["keepalived"]),
    (Capability::Bird, &["bird"]),
];

pub struct Agents {
    pub setup: AgentSetup,
    pub tunnel: Option<TunnelEnd>,
    /// Without it, only the L2 agent runs.
    pub haproxy: Option<PathBuf>,
}

impl Agents {
    pub async fn start(
        self,
        loops: &mut Loops,
        config: &Config,
        state: &StateDir,
        dialer: impl Dialer + Clone,
    ) -> anyhow::Result<()> {
        let Self { mut setup, tunnel, haproxy } = self;
        check_switch(config, Some(state.path())).await?;
        setup.profile.keep_within(ceilings().await?);
        setup.host_size = host_size()?;
        setup.profile.ports_per_network = (config.switch == SwitchKind::Bridge).then_some(PORTS_ON_A_BRIDGE);
        let AgentProfile { capacity, ceilings, .. } = &setup.profile;
        if let Some((limit, room)) = ceilings.iter().find(|(_, room)| haproxy.is_some() && Some(**room) == *capacity) {
            tracing::info!("this host takes {room} load balancers; for more, raise its limit '{limit}'");
        }
        if let Some(error) = Cgroups::why_unused() {
            tracing::info!("load balancers get no cgroups, only limits on each process: {error:#}");
        }
        let installed = PROGRAMS.iter().filter(|(_, programs)| programs.iter().all(|name| locate(name).is_some()));
        let of_switch = match config.switch {
            SwitchKind::Bridge => Bridges::capabilities().await?,
            SwitchKind::Ovs => [Capability::Vlan, Capability::Vxlan].into(),
            SwitchKind::OpenStack => Default::default(),
        };
        let of_cgroups = Cgroups::in_use().is_some_and(Cgroups::can_share_cpu).then_some(Capability::CpuCgroups);
        let capabilities = installed.map(|(capability, _)| capability).chain(&of_switch).chain(&of_cgroups);
        setup.profile.capabilities = capabilities.map(ToString::to_string).collect();
        setup.profile.tunnel = tunnel.filter(|_| of_switch.contains(&Capability::Vxlan));
        setup.profile.address = tunnel.map(|tunnel| tunnel.address);

        let bridge = match config.switch {
            SwitchKind::OpenStack => Some(IntegrationBridge::open(state, config.ovs.clone())?),
            _ => start_l2_agent(loops, setup.clone(), config, state, dialer.clone()).map(|()| None)?,
        };
        if let Some(haproxy) = haproxy {
            let (sender, events) = mpsc::channel(QUEUE);
            let log_receiver = config.access_log_to.clone().map(LogReceiver::start).transpose()?;
            let mut driver = NamespaceDriver::new(state, haproxy, bridge, sender, log_receiver)?;
            driver.set_router_id(bird::router_id(&setup.profile));
            if config.switch == SwitchKind::Bridge {
                driver.watch_bridge_filter();
            }
            let prober = NetworkProber::new(&setup.profile, state.link_group(), config.ovs.clone())?;
            loops.spawn(run_load_balancer_agent(setup, dialer, prober, driver, events));
        }
        Ok(())
    }
}

/// Refuses a switch that does not answer, or lacks a bridge that the settings name. It changes nothing.
pub async fn check_switch(config: &Config, state_folder: Option<&Path>) -> anyhow::Result<()> {
    match config.switch {
        SwitchKind::OpenStack => IntegrationBridge::check(&config.ovs).await,
        SwitchKind::Ovs => Ovs::check(&config.ovs, &config.bridge_mappings).await,
        SwitchKind::Bridge => {
            ensure!(
                !state_folder.is_some_and(Ovs::was_used),
                "this host's ports are on Open vSwitch: set --switch ovs, or run `lbaasd purge` first"
            );
            for name in config.bridge_mappings.values() {
                let found = Netlink::connect()?.link_named(name).await.ok().flatten();
                found.with_context(|| {
                    format!("'bridge_mappings' names {name}, which this host lacks: make that bridge first")
                })?;
            }
            Ok(())
        }
    }
}

fn start_l2_agent(
    loops: &mut Loops,
    setup: AgentSetup,
    config: &Config,
    state: &StateDir,
    dialer: impl Dialer,
) -> anyhow::Result<()> {
    let host = Host::new(state)?;
    let mappings = config.bridge_mappings.clone();
    let (sender, events) = mpsc::channel(QUEUE);
    host.watch(sender.clone())?;
    let prober = NetworkProber::new(&setup.profile, state.link_group(), config.ovs.clone())?;
    if config.switch == SwitchKind::Ovs {
        let ovs = Ovs::new(state, config.ovs.clone(), mappings);
        ovs.watch(sender);
        loops.spawn(run_l2_agent(setup, dialer, prober, HostSwitch(host, ovs), events));
        return Ok(());
    }
    loops.spawn(run_l2_agent(setup, dialer, prober, HostSwitch(host, Bridges(mappings)), events));
    Ok(())
}

/// Where this host's tunnels end: at the address that is set, or else at the one that its link with
/// the controller uses. That may be loopback, which gives none, or unspecified.
pub async fn tunnel_end(
    set: Option<IpAddr>,
    used: Option<IpAddr>,
    state: &StateDir,
) -> anyhow::Result<Option<TunnelEnd>> {
    tunnel_end_among(set, used, Some(state.link_group())).await
}

/// Looks at all links but those of `own_group`.
pub async fn tunnel_end_among(
    set: Option<IpAddr>,
    used: Option<IpAddr>,
    own_group: Option<u32>,
) -> anyhow::Result<Option<TunnelEnd>> {
    let Some(wanted) = set.or(used).filter(|address| !address.is_loopback()) else { return Ok(None) };
    let netlink = Netlink::connect()?;
    let links = netlink.links().await?;
    let addresses = netlink.addresses().await?;
    let ends = links.iter().filter(|link| Some(link.group) != own_group).flat_map(|link| {
        let own = addresses.get(&link.index).into_iter().flatten();
        own.map(|address| (link.index, TunnelEnd::over_link(address.addr(), link.mtu)))
    });
    let mut ends: Vec<_> = ends.collect();
    if !wanted.is_unspecified() {
        let found = ends.into_iter().find(|(_, end)| end.address == wanted);
        return Ok(Some(
            found
                .with_context(|| {
                    format!("this host does not have the address {wanted}: name one that it has with --local-ip")
                })?
                .1,
        ));
    }
    // `[::]` takes both IP versions, and then IPv4 leaves more room in a packet.
    let ipv4 = wanted.is_ipv4() || ends.iter().any(|(_, end)| end.address.is_ipv4());
    ends.retain(|(_, end)| end.address.is_ipv4() == ipv4);
    let routes = netlink.routes().await?;
    let is_default =
        |index: u32| routes.iter().any(|route| route.destination.prefix_len() == 0 && route.link == Some(index));
    match (&ends[..], ends.iter().find(|(index, _)| is_default(*index))) {
        ([], _) => Ok(None),
        ([(_, end)], _) | (_, Some((_, end))) => Ok(Some(*end)),
        _ => bail!("this host has several addresses: name the one that other hosts reach with --local-ip"),
    }
}
