mod fairness;
mod wiring_file;

use std::collections::BTreeMap;

use super::*;
use crate::model::{AgentKind, Id, Mac, Mtu, NetworkId};
use crate::testing::{at, profile, tunnel_end};

const PORT: PortId = Id::new(uuid::Uuid::from_u128(1 << 120));
const NETWORK: NetworkId = Id::new(uuid::Uuid::from_u128(2 << 120));
const MAC: Mac = Mac([2; 6]);

/// The agent of the host "a", over a switch that has the port's link and does all that it is asked.
struct Host {
    agent: L2Agent,
    links: HostLinks,
    seconds: u64,
    tunnels_fail: bool,
    disk_is_full: bool,
    file_is_marked: bool,
    /// Tasks that change these links do not end until they are resumed.
    stuck: BTreeSet<LinkName>,
    hanging: Vec<SwitchTask>,
    /// What was changed, in words.
    done: Vec<&'static str>,
}

impl Host {
    fn start(remembered: Option<Wiring>) -> Self {
        let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) };
        let agent = L2Agent::start(profile(AgentKind::L2, "a"), timing, remembered, at(0));
        let links = [(LinkName::of_port(PORT), HostLink::default())].into();
        Self {
            agent,
            links,
            seconds: 0,
            tunnels_fail: false,
            disk_is_full: false,
            file_is_marked: false,
            stuck: BTreeSet::new(),
            hanging: Vec::new(),
            done: Vec::new(),
        }
    }

    fn tell(&mut self, wiring: Wiring) {
        self.step(AgentInput::Message(ToAgent::Welcome(Epoch::default(), Duration::MAX)));
        self.step(AgentInput::Message(ToAgent::Wiring(wiring)));
    }

    fn wait(&mut self, seconds: u64) {
        self.seconds += seconds;
        self.step(AgentInput::Tick);
    }

    fn step(&mut self, input: AgentInput<SwitchEvent>) {
        for effect in self.agent.handle(at(self.seconds), input) {
            if let AgentEffect::Run(task) = effect {
                let is_stuck = task.subject().is_some_and(|link| self.stuck.contains(link));
                if is_stuck && !matches!(task, SwitchTask::Look(_)) {
                    self.hanging.push(task);
                } else {
                    self.finish(task);
                }
            }
        }
    }

    fn finish(&mut self, task: SwitchTask) {
        let event = SwitchEvent::Finished(task.target(), self.run(task));
        self.step(AgentInput::Host(event));
    }

    fn resume(&mut self) {
        self.stuck.clear();
        for task in std::mem::take(&mut self.hanging) {
            self.finish(task);
        }
    }

    fn run(&mut self, task: SwitchTask) -> Result<HostLinks, String> {
        let fitted = task.subject().and_then(|link| self.links.get(link)?.fitted);
        let plugged = |bridge, up, exit| HostLink { up, bridge: Some(bridge), exit, fitted, ..HostLink::default() };
        let (words, link) = match task.clone() {
            SwitchTask::SetExit { .. } if self.tunnels_fail => return Err("no".into()),
            SwitchTask::SetExit { bridge, exit, .. } => (Some("tunnel"), Some(plugged(bridge, true, Some(exit)))),
            SwitchTask::Wire { plug, up } => {
                (Some(if up { "up" } else { "down" }), Some(plugged(plug.bridge, up, None)))
            }
            SwitchTask::WireIfUnclaimed { plug, .. } => (Some("probe"), Some(plugged(plug.bridge, true, None))),
            SwitchTask::Fit(link, site) => (
                Some("fit"),
                Some(HostLink { fitted: AppliedSite::of(&site), ..self.links.remove(&link).unwrap_or_default() }),
            ),
            SwitchTask::Unfit(link, _) => (self.links.remove(&link).map(|_| "unfit"), None),
            SwitchTask::SetFence(fence) => ((!fence.is_empty()).then_some("fence"), None),
            SwitchTask::Remember(_) if self.disk_is_full => return Err("full".into()),
            SwitchTask::MarkOutdated(is_outdated) => {
                self.file_is_marked = is_outdated;
                (None, None)
            }
            _ => (None, None),
        };
        self.done.extend(words);
        self.links.extend(task.subject().cloned().zip(link));
        let mut links = self.links.clone();
        links.retain(|name, _| task.subject().is_none_or(|subject| subject == name));
        Ok(links)
    }

    fn entries(&self) -> &BTreeMap<Mac, IpAddr> {
        &self.links[&LinkName::of_tunnel(NETWORK)].tunnel().unwrap().entries
    }
}

/// The port is up here, and `at` gets its traffic.
fn wiring(at: Option<&str>, fenced: &[&str]) -> Wiring {
    let at = at.map(tunnel_end);
    let fenced = fenced.iter().copied().map(tunnel_end).collect();
    let port = PortWiring {
        network: NETWORK,
        mtu: Mtu::default(),
        mac: MAC,
        up: Some(true),
        addresses: Vec::new(),
        at,
        fenced,
        physical: None,
        site: None,
    };
    Wiring { ports: [(PORT, port)].into(), ..Wiring::default() }
}

#[test]
fn a_staged_port_is_raised_only_once_its_traffic_is_led_elsewhere() {
    let mut host = Host::start(None);
    host.tunnels_fail = true;
    host.tell(wiring(Some("b"), &[]));
    assert_eq!(host.done, [""; 0]);
    host.tunnels_fail = false;
    host.wait(1);
    assert_eq!((&host.done[..], host.entries()[&MAC]), (&["tunnel", "up"][..], tunnel_end("b")));
}

#[test]
fn a_host_that_keeps_a_moved_port_is_fenced_and_one_that_lets_go_at_once_is_not() {
    for (lets_go, expected) in [(false, &["tunnel", "up", "fence"][..]), (true, &["tunnel", "up"])] {
        let mut host = Host::start(None);
        host.tell(wiring(None, &["b"]));
        lets_go.then(|| host.tell(wiring(None, &[])));
        host.wait(1);
        assert_eq!(host.done, expected);
    }
}

#[test]
fn without_a_controller_a_port_stays_down_until_a_timeout_and_a_probe() {
    let mut host = Host::start(Some(wiring(None, &["b"])));
    host.wait(29);
    assert_eq!(host.done, [""; 0]);
    host.wait(1);
    assert_eq!(host.done, ["fence", "tunnel", "probe"]);
}

#[test]
fn a_controller_that_has_just_started_takes_no_forwarding_entry_away() {
    let mut host = Host::start(None);
    host.tell(wiring(Some("b"), &[]));
    let mut other = wiring(Some("c"), &[]);
    for port in other.ports.values_mut() {
        port.mac = Mac([4; 6]);
    }
    host.tell(Wiring { partial: true, ..other.clone() });
    assert_eq!(host.entries().len(), 2);
    host.tell(other);
    assert_eq!(host.entries().len(), 1);
}

fn with_site(owner: Owner) -> Wiring {
    let rules = Some(PortRules::Filter(Filter::default()));
    let mut wiring = wiring(None, &[]);
    wiring.ports.get_mut(&PORT).unwrap().site =
        Some(Box::new(Site { owner, port: None, routes: BTreeSet::new(), rules }));
    wiring
}

#[test]
fn a_port_is_filtered_before_it_is_raised_and_stays_so_when_the_controller_has_forgotten_it() {
    let mut host = Host::start(None);
    host.tell(with_site(Owner::LoadBalancer(Id::new(PORT.uuid()))));
    host.tell(wiring(None, &[]));
    assert_eq!(host.done, ["fit", "up"]);
}

#[test]
fn a_routers_link_is_removed_by_a_controller_that_knows_and_not_by_one_that_may_not() {
    let mut host = Host::start(None);
    let unsure = Wiring { partial: true, ..Wiring::default() };
    host.tell(with_site(Owner::Router(Id::new(PORT.uuid()))));
    host.step(AgentInput::Connected(crate::model::ProtocolVersion::NEWEST));
    host.tell(unsure.clone());
    assert_eq!(host.done, ["fit", "up"]);
    host.tell(with_site(Owner::Router(Id::new(PORT.uuid()))));
    host.tell(unsure);
    assert_eq!(host.done, ["fit", "up", "unfit"]);
}
