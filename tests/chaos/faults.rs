//! What is done to the site, how it is undone, and what the docs promise meanwhile.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::api::Leader;
use crate::site::{RESYNC_INTERVAL, Site};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    StopAgent,
    KillAgent,
    PauseAgent,
    StopController,
    KillController,
    PauseController,
    KillHaproxy,
    PauseHaproxy,
    PowerLoss,
    /// The one that carries the VIPs' network.
    PullCable,
    /// The same for a moment, on the host of the pair's standby.
    WiggleStandbyCable,
    CutHostFromController,
    CutControllerFromAll,
    /// From everything, while its links keep their carrier.
    CutHostOff,
    /// In a load balancer's namespace.
    ChangeByHand,
    Drain,
}

/// Where a fault strikes.
pub struct Target {
    pub host: usize,
    /// That of a steady load balancer on that host.
    pub balancer: Balancer,
    pub controller: usize,
    pub pick: usize,
}

pub struct Promise {
    pub longest_dark_single: Duration,
    pub longest_dark_pair: Duration,
    pub moves_nothing: bool,
}

/// With no fault. Less than this cannot be told from a busy machine.
pub const UNDISTURBED: Promise = promise(1, 1, true);

const fn promise(single: u64, pair: u64, moves_nothing: bool) -> Promise {
    let (longest_dark_single, longest_dark_pair) = (Duration::from_secs(single), Duration::from_secs(pair));
    Promise { longest_dark_single, longest_dark_pair, moves_nothing }
}

const CHANGES_BY_HAND: [&str; 4] =
    ["ip route flush table main", "ip address flush dev $port", "ip link set $port down", "ip rule add blackhole"];
/// The controllers' ports for agents.
const AGENT_PORTS: &str = "{ 9877, 9887 }";

impl Fault {
    pub const ALL: [Self; 16] = [
        Self::StopAgent,
        Self::KillAgent,
        Self::PauseAgent,
        Self::StopController,
        Self::KillController,
        Self::PauseController,
        Self::KillHaproxy,
        Self::PauseHaproxy,
        Self::PowerLoss,
        Self::PullCable,
        Self::WiggleStandbyCable,
        Self::CutHostFromController,
        Self::CutControllerFromAll,
        Self::CutHostOff,
        Self::ChangeByHand,
        Self::Drain,
    ];

    /// From `docs/cluster.md`, `docs/operating.md` and `docs/performance.md`.
    pub fn promise(self) -> Promise {
        match self {
            Self::StopAgent | Self::KillAgent | Self::PauseAgent | Self::CutHostFromController => UNDISTURBED,
            Self::StopController | Self::KillController | Self::PauseController | Self::CutControllerFromAll => {
                UNDISTURBED
            }
            Self::KillHaproxy => promise(2, 2, true),
            Self::PauseHaproxy => promise(25, 25, true),
            Self::ChangeByHand => promise(RESYNC_INTERVAL + 2, RESYNC_INTERVAL + 2, true),
            Self::PowerLoss | Self::PullCable | Self::CutHostOff | Self::WiggleStandbyCable => promise(2, 1, false),
            Self::Drain => promise(1, 1, false),
        }
    }

    /// Most last for longer than it takes an agent to count as down, and a move to follow.
    pub fn lasts(self) -> Duration {
        match self {
            Self::WiggleStandbyCable => Duration::from_secs(1),
            Self::KillHaproxy | Self::PauseHaproxy | Self::ChangeByHand | Self::Drain => Duration::from_secs(3),
            _ => Duration::from_secs(9),
        }
    }

    pub fn begin(self, site: &mut Site, leader: &Leader, target: &Target) {
        let (cable, host) = (cable(site, target), &mut site.hosts[target.host]);
        let haproxy = format!("$(pgrep --full '[h]aproxy .*{}')", target.balancer.id);
        match self {
            Self::StopAgent => host.stop_agent("TERM"),
            Self::KillAgent => host.kill_agent(),
            Self::PauseAgent => host.signal_agent("STOP"),
            Self::StopController => site.controllers.signal(target.controller, Signal::SIGTERM),
            Self::KillController => site.controllers.signal(target.controller, Signal::SIGKILL),
            Self::PauseController => {
                site.controllers.signal(target.controller, Signal::SIGSTOP);
                until("all its threads have stopped", || !leader.serves(target.controller));
            }
            Self::KillHaproxy => drop(host.sh(&format!("kill -KILL {haproxy}"))),
            Self::PauseHaproxy => drop(host.sh(&format!("kill -STOP {haproxy}"))),
            Self::PowerLoss => host.power_off(),
            Self::PullCable | Self::WiggleStandbyCable => drop(sh(&format!("ip link set {cable} down"))),
            Self::CutHostFromController => drop(host.sh(&drop_agent_links(""))),
            // The gateway's agent is on the controllers' own machine.
            Self::CutControllerFromAll => drop(sh(&drop_agent_links("iifname lan"))),
            Self::CutHostOff => {
                drop(sh(&format!("ip link set to-{0} nomaster; ip link set office-{0} nomaster", host.name)))
            }
            Self::ChangeByHand => {
                let change = CHANGES_BY_HAND[target.pick % CHANGES_BY_HAND.len()];
                let script = format!("port=$(ls /proc/sys/net/ipv4/conf | grep ^tap); {change}");
                within(&host.namespace(&target.balancer.namespace()).display().to_string(), || sh(&script));
            }
            Self::Drain => enable_agent(leader.admin(), host, false),
        }
    }

    pub fn end(self, site: &mut Site, leader: &Leader, target: &Target) {
        let (cable, host) = (cable(site, target), &mut site.hosts[target.host]);
        match self {
            Self::StopAgent | Self::KillAgent => host.start_agent(),
            Self::PauseAgent => host.signal_agent("CONT"),
            Self::StopController | Self::KillController => site.controllers.start_again(target.controller),
            Self::PauseController => site.controllers.signal(target.controller, Signal::SIGCONT),
            Self::KillHaproxy | Self::PauseHaproxy | Self::ChangeByHand => {}
            Self::PowerLoss => host.power_on(),
            Self::PullCable | Self::WiggleStandbyCable => drop(sh(&format!("ip link set {cable} up"))),
            Self::CutHostFromController => drop(host.sh("nft delete table inet chaos")),
            Self::CutControllerFromAll => drop(sh("nft delete table inet chaos")),
            Self::CutHostOff => {
                drop(sh(&format!("ip link set to-{0} master lan; ip link set office-{0} master office", host.name)))
            }
            Self::Drain => enable_agent(leader.admin(), host, true),
        }
    }
}

fn cable(site: &Site, target: &Target) -> String {
    format!("{}-{}", if site.is_on_lan { "office" } else { "to" }, site.hosts[target.host].name)
}

/// The command that drops what comes in on the links between agents and controllers.
fn drop_agent_links(only: &str) -> String {
    let rules = format!("{only} tcp sport {AGENT_PORTS} drop; {only} tcp dport {AGENT_PORTS} drop;");
    format!("nft 'table inet chaos {{ chain input {{ type filter hook input priority 0; {rules} }}; }}'")
}

fn enable_agent(api: &Api, host: &Host, enabled: bool) {
    let agent = api.show_all(&format!("{AGENTS}?agent_type=Loadbalancerv2+agent&host={}", host.name)).remove(0);
    api.update(&format!("{AGENTS}/{}", text(&agent["id"])), json!({ "admin_state_up": enabled }));
}
