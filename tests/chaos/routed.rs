//! A run on a network that is announced by BGP, with each topology and each forwarding.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lbaasd::sim::{Checked, Rule};
use nix::sys::signal::Signal;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::plan::FAULTS_IN_A_RUN;
use crate::run::{GUARDS, await_none};
use crate::site::leak_on;
use crate::support::commands::{save, succeed};
use crate::support::*;
use crate::timeline::note;

const FORWARDINGS: [&str; 3] = ["proxy", "nat", "direct"];
const MEMBERS: [u8; 4] = [21, 22, 23, 24];
const PATIENCE: Duration = Duration::from_millis(200);
const FAULT_LASTS: Duration = Duration::from_secs(9);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    KillAgent,
    PauseAgent,
    KillController,
    KillHaproxy,
    KillBird,
    PowerLoss,
    PullCable,
    Drain,
}

/// What a seed picks.
pub struct Plan {
    rounds: Vec<Round>,
}

struct Round {
    /// What the changing load balancer becomes before the fault.
    change: Wanted,
    fault: Fault,
    /// The fault strikes the host of the single with this forwarding.
    target: usize,
}

/// A load balancer, as the apply file has it.
#[derive(Clone, Debug)]
struct Wanted {
    vip: IpAddr,
    copies: usize,
    forwarding: &'static str,
    members: Vec<u8>,
}

impl Plan {
    pub fn of(seed: u64) -> Self {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut round = || {
            let (copies, forwarding) = (dice.random_range(1..=3), *FORWARDINGS.choose(&mut dice).unwrap());
            let members = MEMBERS.sample(&mut dice, 2).copied().collect();
            let fault = *Fault::ALL.choose(&mut dice).unwrap();
            let target = if fault == Fault::KillHaproxy { 0 } else { dice.random_range(0..FORWARDINGS.len()) };
            Round { change: Wanted { vip: vip(99), copies, forwarding, members }, fault, target }
        };
        Self { rounds: (0..FAULTS_IN_A_RUN).map(|_| round()).collect() }
    }

    pub fn follow(&self, site: &mut Routed) -> Checked<()> {
        let steady = steady();
        let vips = Vec::from_iter(steady.iter().map(|wanted| wanted.vip).chain([vip(99)]));
        for number in MEMBERS {
            within(&lan_machine(number, &vips), || greet_on(80, &number.to_string()));
        }
        apply(site, &steady);
        converge(site, &steady)?;
        let clients = Vec::from_iter(steady.iter().map(Client::start));
        for round in &self.rounds {
            let all = [&steady[..], std::slice::from_ref(&round.change)].concat();
            note(format!("applying {:?}", round.change));
            apply(site, &all);
            converge(site, &all)?;
            sleep(GUARDS);
            check_failures(&clients, None)?;

            let host = site.copies_of(&steady[round.target].find(site))[0].0;
            note(format!("{:?} begins, on host {}", round.fault, site.hosts[host].name));
            round.fault.begin(site, host);
            sleep(FAULT_LASTS);
            round.fault.end(site, host);
            note(format!("{:?} ends", round.fault));
            converge(site, &all)?;
            check_failures(&clients, Some(round.fault))?;
        }
        drop(clients);
        save(site, "load_balancers: []");
        succeed(site, "apply -f lb.yaml --prune --yes");
        await_none(Rule::NothingStaysAnnounced, || {
            Ok(vips.iter().find(|vip| !next_hops(**vip).is_empty()).map(|vip| format!("{vip} is announced")))
        })?;
        await_none(Rule::NothingLeaks, || {
            let port = site.show_all("/network/v2.0/ports?device_owner=Octavia").pop();
            Ok(port.map(|port| format!("the API still shows {port}")).or_else(|| leak_on(&site.hosts)))
        })
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "3 hosts with BGP, SQLite, {:?}", Vec::from_iter(self.rounds.iter().map(|round| round.fault)))
    }
}

fn vip(number: u8) -> IpAddr {
    Ipv4Addr::new(203, 0, 113, number).into()
}

/// A single with each forwarding, and then one of three copies with each.
fn steady() -> Vec<Wanted> {
    let kinds = [1, 3].into_iter().flat_map(|copies| FORWARDINGS.map(|forwarding| (copies, forwarding)));
    let wanted =
        |(number, (copies, forwarding))| Wanted { vip: vip(number), copies, forwarding, members: MEMBERS.into() };
    (80..).zip(kinds).map(wanted).collect()
}

fn apply(site: &Routed, all: &[Wanted]) {
    save(site, &json!({ "load_balancers": Vec::from_iter(all.iter().map(Wanted::entry)) }).to_string());
    succeed(site, "apply -f lb.yaml");
}

fn converge(site: &Routed, all: &[Wanted]) -> Checked<()> {
    await_none(Rule::Converges, || Ok(all.iter().find_map(|wanted| wanted.complaint(site))))?;
    note("all is ONLINE, announced by each of its copies, and served by its own members");
    Ok(())
}

fn check_failures(clients: &[Client], fault: Option<Fault>) -> Checked<()> {
    let spans = Vec::from_iter(clients.iter().map(Client::take_failing_time));
    note(format!("requests to the singles and to the active-active ones failed for {spans:.2?}"));
    let rule = if fault.is_some() { Rule::SurvivesItsHost } else { Rule::ServingNeverStops };
    clients.iter().zip(spans).try_for_each(|(Client { wanted, .. }, span)| {
        let limit = fault.map_or(Duration::from_secs(1), |fault| fault.may_fail_for(wanted));
        rule.holds(span < limit, || format!("{wanted:?} failed for {span:.2?}, and may for {limit:?}"))
    })
}

impl Wanted {
    fn entry(&self) -> Value {
        let members = Vec::from_iter(self.members.iter().map(|number| format!("192.168.5.{number}:80")));
        let topology = match self.copies {
            1 => json!({ "topology": "single" }),
            copies => json!({ "topology": "active_active", "copies": copies }),
        };
        let entry = json!({
            "name": self.vip, "subnet": "public", "address": self.vip,
            "listeners": [{ "port": 80, "protocol": "tcp", "forwarding": self.forwarding, "pool": "app" }],
            "pools": [{ "name": "app", "monitor": "tcp", "members": members }],
        });
        with(entry, topology)
    }

    fn find(&self, site: &Routed) -> Balancer {
        Balancer::from(&site.show_all(&format!("loadbalancers?vip_address={}", self.vip))[0])
    }

    fn complaint(&self, site: &Routed) -> Option<String> {
        let balancer = self.find(site);
        let shown = site.show(&balancer.path());
        if shown["provisioning_status"] != "ACTIVE" || shown["operating_status"] != "ONLINE" {
            return Some(format!("{self:?} has not settled: {shown}"));
        }
        let (hops, copies) = (next_hops(self.vip), site.copies_of(&balancer));
        if copies.len() != self.copies || hops != copies.iter().map(|(_, address)| *address).collect() {
            return Some(format!("{self:?} has the copies {copies:?}, and the router the next hops {hops:?}"));
        }
        as_client(|| (0..20).find_map(|_| self.ask().err())).map(|wrong| format!("{self:?} {wrong}"))
    }

    /// From the clients' namespace.
    fn ask(&self) -> Result<(), String> {
        let answer = Conversation::open_within((self.vip, 80), PATIENCE).map_err(|error| format!("failed: {error}"))?;
        let is_own = self.members.iter().any(|number| number.to_string() == answer.member);
        let sees_client = answer.seen_from.to_string() == CLIENT[0];
        if is_own && sees_client == (self.forwarding == "direct") {
            return Ok(());
        }
        Err(format!("was served by {}, which saw {}", answer.member, answer.seen_from))
    }
}

/// Asks one load balancer until it is dropped. One dead copy of three leaves no dark time, so this notes failures.
struct Client {
    wanted: Wanted,
    failures: Arc<Mutex<Vec<Instant>>>,
}

impl Client {
    fn start(wanted: &Wanted) -> Self {
        let client = Self { wanted: wanted.clone(), failures: Arc::default() };
        let (wanted, shared) = (wanted.clone(), Arc::downgrade(&client.failures));
        let ask = move || {
            while let Some(failures) = shared.upgrade() {
                if wanted.ask().is_err() {
                    failures.lock().unwrap().push(Instant::now());
                }
                sleep(Duration::from_millis(50));
            }
        };
        std::thread::spawn(|| as_client(ask));
        client
    }

    /// The longest time for which requests kept failing, since this was last asked.
    fn take_failing_time(&self) -> Duration {
        let failures = std::mem::take(&mut *self.failures.lock().unwrap());
        let outages = failures.chunk_by(|earlier, later| *later - *earlier < Duration::from_secs(2));
        outages.map(|outage| outage[outage.len() - 1] - outage[0] + PATIENCE).max().unwrap_or_default()
    }
}

impl Fault {
    const ALL: [Self; 8] = [
        Self::KillAgent,
        Self::PauseAgent,
        Self::KillController,
        Self::KillHaproxy,
        Self::KillBird,
        Self::PowerLoss,
        Self::PullCable,
        Self::Drain,
    ];

    /// From `docs/chaos.md`.
    fn may_fail_for(self, wanted: &Wanted) -> Duration {
        Duration::from_secs(match self {
            Self::KillBird if wanted.copies == 1 => 8,
            Self::PowerLoss | Self::PullCable if wanted.copies == 1 => 2,
            Self::KillHaproxy if wanted.forwarding == "proxy" => 2,
            _ => 1,
        })
    }

    fn begin(self, site: &mut Routed, index: usize) {
        let host = &mut site.cluster.hosts[index];
        match self {
            Self::KillAgent => host.kill_agent(),
            Self::PauseAgent => host.signal_agent("STOP"),
            Self::KillController => drop(site.cluster.service.stop(Signal::SIGKILL)),
            Self::KillHaproxy => drop(host.sh("kill -KILL $(pgrep -x haproxy)")),
            Self::KillBird => drop(host.sh("kill -KILL $(cat state/bird/bird.pid)")),
            Self::PowerLoss => host.power_off(),
            Self::PullCable => drop(sh(&format!("ip link set office-{} down", host.name))),
            Self::Drain => drop(site.update(&site.agent(index), json!({ "admin_state_up": false }))),
        }
    }

    fn end(self, site: &mut Routed, index: usize) {
        let host = &mut site.cluster.hosts[index];
        match self {
            Self::KillAgent => host.start_agent(),
            Self::PauseAgent => host.signal_agent("CONT"),
            Self::KillController => site.cluster.service.launch(&CONTROLLER_FLAGS),
            Self::KillHaproxy | Self::KillBird => {}
            Self::PowerLoss => {
                host.power_on();
                site.put_on_the_lan(index);
            }
            Self::PullCable => drop(sh(&format!("ip link set office-{} up", host.name))),
            Self::Drain => drop(site.update(&site.agent(index), json!({ "admin_state_up": true }))),
        }
    }
}
