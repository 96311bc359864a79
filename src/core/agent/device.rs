//! The words in which the agent and a device driver talk.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use crate::dataplane::haproxy::{Loaded, Rendered, RuntimeChanges};
use crate::dataplane::keepalived::Vrrp;
use crate::dataplane::nftables::{Objects, Ruleset};
use crate::dataplane::{self, Link};
use crate::drift::{Drift, in_words};
use crate::model::{Check, LoadBalancerId, MemberId, PoolId};
use crate::protocol::{
    BgpRoutes, BgpSessions, CheckResult, Grown, LinkName, Measurement, Order, Peerings, PortSpec, Route, Secrets,
    Siblings,
};

/// How long [`Step::AwaitRouters`] takes, since nothing tells when it is done. [`Step::AwaitStickTables`] takes no longer.
pub const TIME_TO_CONVERGE: Duration = Duration::from_secs(2);

/// What the agent asks its driver to do.
#[derive(Debug)]
pub enum Task {
    /// A load balancer has one of these under way at a time.
    Work(LoadBalancerId, Work),
    /// It changes nothing and may take seconds, so it runs beside the work.
    Probe(LoadBalancerId, Probe),
    /// Has BIRD run with these peers, or else with those that it had, and reads its sessions.
    Peer(Option<Peerings>),
}

/// A pool, and which of the agent's checks on it.
pub type ProbeId = (PoolId, usize);

/// One round of checks on a pool's members.
#[derive(Clone, Debug)]
pub struct Probe {
    pub id: ProbeId,
    pub check: Check,
    pub targets: Vec<(MemberId, SocketAddr)>,
}

pub type ProbeResults = Vec<(MemberId, CheckResult)>;

/// One call to the driver: to read the host, to read the statistics, or to change something.
#[derive(Clone, Debug)]
pub enum Work {
    Inspect,
    Measure,
    Step(Step),
}

/// One change to a host. The agent may die between any two, or in the middle of one, so each
/// leaves something that [`Work::Inspect`] can see and a later plan can finish.
#[derive(Clone, Debug)]
pub enum Step {
    /// Comes before anything else is made, so that nothing exists without its order.
    Save(Arc<Order>),
    CreateNamespace,
    /// Gives its name back to the namespace that the proxy runs in.
    RenameNamespace,
    /// A veth from the namespace to the host, where the L2 agent wires it.
    CreateLink(LinkName),
    /// Sets the MAC, the MTU and exactly these addresses, and brings the link up.
    ConfigureLink(PortSpec),
    /// Puts the namespace's sysctls, loopback link and routing back as they were made. It carries what was found.
    Mend(BTreeSet<Drift>),
    /// Leaves all else on the links as it is, and so also a pair's VIPs.
    DeleteAddresses(BTreeSet<IpNet>),
    /// Adds these beside a link's own addresses, with the longest prefix.
    AddVips(LinkName, BTreeSet<IpAddr>),
    SetRoutes(BTreeSet<Route>),
    /// Inside OpenStack, where no L2 agent of ours does, it first plugs the link in.
    AwaitCarrier(PortSpec),
    /// Tells the neighbours where the port's addresses now are.
    Announce(PortSpec),
    /// Begins to tell physical switches, several times, that a move has brought the port here.
    AnnounceArrival(PortSpec),
    /// Starts the proxy, taking the sockets over from one that runs.
    StartOrReloadProxy(Arc<Rendered>, Secrets),
    /// Brings the running proxy to this configuration without a reload.
    UpdateAtRuntime(Arc<Rendered>, RuntimeChanges, Secrets),
    /// Ends a proxy that has stopped answering, and keeps its files.
    KillProxy,
    StopProxy,
    /// Replaces the nftables rules, and moves the flows that they no longer allow.
    LoadRules(Arc<Ruleset>),
    DropRules,
    /// Starts keepalived anew, without the VIPs.
    RunKeepalived(Arc<Vrrp>),
    /// Gives the running keepalived another configuration. It keeps the VIPs if it has them.
    ReloadKeepalived(Arc<Vrrp>),
    /// Also takes the VIPs off the link.
    StopKeepalived,
    /// Waits until one copy of the pair has this VIP.
    AwaitElection(IpAddr),
    /// Has the host's BIRD announce these for the load balancer, and no others.
    AnnounceRoutes(BgpRoutes),
    WithdrawRoutes,
    /// Gives the routers time to act on a withdrawal.
    AwaitRouters,
    /// Waits until the other copies' haproxies accept this one. A new haproxy asks for their stick tables only as it starts.
    AwaitSiblings(Siblings),
    /// Waits until a new haproxy has the other copies' stick tables.
    AwaitStickTables,
    DeleteLink(LinkName),
    DeleteNamespace,
    /// Removes the files, and last of all the order.
    Forget,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "an event is handled at once, and most are the large one")]
pub enum Event {
    Finished(LoadBalancerId, Result<Finding, Failure>),
    /// With no results when the checks could not be made, which says nothing of the members.
    Probed(LoadBalancerId, ProbeId, ProbeResults),
    /// The result of [`Task::Peer`], unless that took too long.
    Peered(Option<BgpSessions>),
    /// haproxy or keepalived has ended by itself, or BIRD has lost the load balancer's routes.
    Stopped(LoadBalancerId),
    /// One of haproxy's checks has taken a member out, or brought it back.
    HealthChanged(LoadBalancerId),
}

#[derive(Debug)]
pub enum Finding {
    Device(Device),
    Measurement(Measurement),
    Stepped,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The proxy would not take the configuration, in these words. What ran before still runs.
    #[error("{0}")]
    Rejected(String),
    #[error("haproxy does not answer")]
    Unresponsive,
    #[error("{0}")]
    Other(String),
}

/// What a host has of one load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub namespace: bool,
    pub links: BTreeMap<LinkName, Link>,
    pub routes: BTreeSet<Route>,
    /// The links' addresses that have the longest prefix, as VIPs do on a copy's own port.
    pub shared_vips: BTreeSet<IpAddr>,
    /// What is wrong with the namespace, whatever the spec.
    pub drift: BTreeSet<Drift>,
    pub proxy: HaproxyState,
    /// What the nftables table holds. It lacks its marker if its content has changed since it was loaded.
    pub rules: Option<Objects>,
    pub keepalived: Keepalived,
    /// Those that a running BIRD has.
    pub bgp_routes: Option<BgpRoutes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Keepalived {
    #[default]
    Absent,
    /// It may have left files and addresses behind.
    Stopped,
    /// With this configuration.
    Running(String),
}

impl Device {
    /// The members that the running rules and configuration leave out as down.
    pub fn down(&self) -> BTreeSet<MemberId> {
        let of_proxy = self.proxy.last_good.iter().flat_map(|loaded| loaded.spec.down.iter().copied());
        of_proxy.chain(self.rules.iter().flat_map(dataplane::nftables::members_left_out)).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HaproxyState {
    pub running: bool,
    /// A change was begun and not finished, or another release wrote the text. So what runs may not be `last_good`.
    pub interrupted: bool,
    /// The last configuration that it took. It outlives a crash of the proxy, but not a stop.
    pub last_good: Option<Arc<Loaded>>,
}

impl HaproxyState {
    pub fn grown(&self) -> Grown {
        self.last_good.as_ref().map(|loaded| loaded.spec.grown).unwrap_or_default()
    }
}

/// Completes "Could not ...".
impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = match self {
            Self::Inspect => return f.write_str("inspect the host"),
            Self::Measure => return f.write_str("read the statistics"),
            Self::Step(step) => step,
        };
        match step {
            Step::Save(order) => write!(f, "save version {}", order.stamp.version),
            Step::CreateNamespace => f.write_str("create the namespace"),
            Step::CreateLink(link) => write!(f, "create {link}"),
            Step::ConfigureLink(port) => write!(f, "configure {}", port.link()),
            Step::Mend(drift) => write!(f, "mend {}", in_words(drift)),
            Step::DeleteAddresses(_) => f.write_str("delete unwanted addresses"),
            Step::AddVips(link, _) => write!(f, "add the VIPs to {link}"),
            Step::SetRoutes(_) => f.write_str("set the routes"),
            Step::AwaitCarrier(port) => write!(f, "get {} wired", port.link()),
            Step::Announce(port) => write!(f, "announce the addresses of {}", port.link()),
            Step::AnnounceArrival(port) => write!(f, "announce the arrival of {}", port.link()),
            Step::RenameNamespace => f.write_str("name the namespace again"),
            Step::KillProxy => f.write_str("kill haproxy"),
            Step::LoadRules(_) => f.write_str("load the nftables rules"),
            Step::DropRules => f.write_str("drop the nftables rules"),
            Step::RunKeepalived(_) => f.write_str("run keepalived"),
            Step::ReloadKeepalived(_) => f.write_str("reload keepalived"),
            Step::StopKeepalived => f.write_str("stop keepalived"),
            Step::AwaitElection(vip) => write!(f, "get an answer from {vip}"),
            Step::StartOrReloadProxy(..) => f.write_str("run haproxy"),
            Step::UpdateAtRuntime(..) => f.write_str("change the running haproxy"),
            Step::StopProxy => f.write_str("stop haproxy"),
            Step::AnnounceRoutes(_) => f.write_str("announce the routes"),
            Step::WithdrawRoutes => f.write_str("withdraw the routes"),
            Step::AwaitSiblings(_) => f.write_str("wait for the other copies to accept this one"),
            Step::AwaitStickTables => f.write_str("wait for the other copies' stick tables"),
            Step::AwaitRouters => f.write_str("wait for the routers"),
            Step::DeleteLink(link) => write!(f, "delete {link}"),
            Step::DeleteNamespace => f.write_str("delete the namespace"),
            Step::Forget => f.write_str("remove the files"),
        }
    }
}
