//! Every benchmark. A figure is compared with a baseline that is taken in turns with it, in the same run.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

mod announced;
mod changes;
mod client;
mod connections;
mod density;
mod endurance;
mod failover;
mod first;
mod floor;
mod growth;
mod kernel_path;
mod kubernetes;
mod loading;
mod measure;
mod member;
mod million;
mod neighbours;
mod observability;
mod overload;
mod peer;
mod plane;
mod plot;
mod process;
mod proxies;
mod report;
mod routes;
mod scale;
mod takeover;
mod traffic;
mod wrk;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use report::Report;
use support::{reenter, sh};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Group {
    /// From a POST to the first HTTP 200
    First,
    /// 1,000 load balancers on one host: time, memory, idle CPU and a restart
    Density,
    /// The API against an Octavia
    Peer,
    /// Requests a second through a VIP
    Traffic,
    /// Requests a second against nginx, Caddy and a hand-tuned haproxy
    Proxies,
    /// How many connections one load balancer holds at once
    Connections,
    /// A quiet load balancer's latency while another project's are flooded
    Neighbours,
    /// Requests a second with many routes, and beside a listener that uses every setting of HTTP
    Routes,
    /// Requests a second with the latency histogram, and with full access logs
    Observability,
    /// TCP by `nat`, against haproxy and against nftables written by hand
    Kernel,
    /// How soon a router drops the route of a host that has lost power
    Announced,
    /// Services against direct creates, and a rolling update under load
    Kubernetes,
    /// Changes under load, health, and a large pool
    Changes,
    /// Time and memory at each limit, against a tenth of it
    Growth,
    /// 100,000 load balancers on fake hosts, overload, a takeover, and agents that reconnect
    Scale,
    /// 1,000,000 load balancers on fake hosts. It needs 20 GiB of memory, and runs only when it is named
    Million,
    /// For how long VIPs are dark when a host is lost, cut off or drained, and the API when a controller is
    Failover,
    /// Ten minutes with every core saturated, five of them with an agent stopped
    Endurance,
}

/// Runs the benchmarks, and fails if one misses its target.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
pub struct Run {
    #[command(flatten)]
    peer: peer::Options,
    /// Where `scale` draws cost against size, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// A release build of the first release, with whose takeover `scale` compares ours
    #[arg(long, value_name = "PROGRAM")]
    first_release: Option<PathBuf>,
    /// Shrink all sizes, to debug the benchmarks
    #[arg(long)]
    small: bool,
    /// All but `million`, if none is named
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// The one group that this process runs, in namespaces of its own.
    #[arg(long, hide = true)]
    inside: Option<Group>,
    /// Makes this process the controller that `scale` measures.
    #[arg(long, hide = true, num_args = 3, value_names = ["HOSTS", "ADDR:PORT", "DIR"])]
    fake_hosts: Vec<String>,
    /// Cargo adds this.
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(skip)]
    report: Report,
}

impl Run {
    fn size<T>(&self, full: T, small: T) -> T {
        if self.small { small } else { full }
    }

    fn all_groups(&self) -> bool {
        if self.small || cfg!(debug_assertions) {
            println!("With --small or on a debug build, these figures only serve to debug the benchmarks.");
        }
        let usual = Vec::from_iter(Group::value_variants().iter().copied().filter(|group| *group != Group::Million));
        let groups = if self.groups.is_empty() { &usual } else { &self.groups };
        let failed: Vec<String> = groups.iter().filter(|group| !self.isolate(**group)).map(name).collect();
        if !failed.is_empty() {
            println!("\nMissed a target, or could not run: {}", failed.join(", "));
        }
        failed.is_empty()
    }

    fn isolate(&self, group: Group) -> bool {
        println!("\n{} (load average {})", name(&group), sh("cut -d' ' -f1 /proc/loadavg"));
        self.report.heading();
        let mut again = reenter(&["--inside", &name(&group)]).unwrap();
        again.args(std::env::args_os().skip(1));
        let _cgroups = support::Cgroups::round(&mut again);
        match group {
            Group::Peer if self.peer.url.is_none() => {
                peer::skip(self);
                self.groups.is_empty()
            }
            Group::Peer => peer::assist(&self.peer, again),
            _ => again.status().unwrap().success(),
        }
    }

    fn one_group(&self, group: Group) -> bool {
        match group {
            Group::First => first::run(self),
            Group::Density => density::run(self),
            Group::Peer => peer::run(self),
            Group::Traffic => traffic::run(self),
            Group::Proxies => proxies::run(self),
            Group::Connections => connections::run(self),
            Group::Neighbours => neighbours::run(self),
            Group::Million => million::run(self),
            Group::Routes => routes::run(self),
            Group::Observability => observability::run(self),
            Group::Kernel => kernel_path::run(self),
            Group::Announced => announced::run(self),
            Group::Kubernetes => kubernetes::run(self),
            Group::Changes => changes::run(self),
            Group::Growth => growth::run(self),
            Group::Endurance => endurance::run(self),
            Group::Scale => scale::run(self),
            Group::Failover => {
                failover::run(self);
                takeover::run(self);
            }
        }
        self.report.all_met()
    }
}

fn name(group: &Group) -> String {
    format!("{group:?}").to_lowercase()
}

fn main() -> ExitCode {
    let run = Run::parse();
    if let [hosts, listen, state_dir] = &run.fake_hosts[..] {
        lbaasd::sim::run_with_fake_hosts(hosts.parse().unwrap(), Some(state_dir), Some(listen)).unwrap();
        return ExitCode::SUCCESS;
    }
    let met = run.inside.map_or_else(|| run.all_groups(), |group| run.one_group(group));
    ExitCode::from(u8::from(!met))
}
