//! A task that hangs holds up what depends on it, and nothing else.

use super::*;
use crate::model::{Direction, Ethertype, PacketMatch};

fn id<R>(number: u8) -> Id<R> {
    Id::new(uuid::Uuid::from_u128(u128::from(number) << 120))
}

fn link(number: u8) -> LinkName {
    LinkName::of_port(id(number))
}

fn port(network: NetworkId, owner: Owner, rules: PortRules) -> PortWiring {
    let site = Site { owner, port: None, routes: BTreeSet::new(), rules: Some(rules) };
    PortWiring { network, site: Some(Box::new(site)), ..wiring(None, &[]).ports[&PORT].clone() }
}

fn filtered(number: u8, addresses: u16) -> PortWiring {
    let remotes = (0..addresses).map(|it| IpAddr::from([10, 0, (it >> 8) as u8, it as u8]).into()).collect();
    let permit =
        Permit { direction: Direction::Ingress, packets: PacketMatch::all(Ethertype::V4), remotes: Some(remotes) };
    port(NETWORK, Owner::LoadBalancer(id(number)), PortRules::Filter(Filter::new(BTreeSet::new(), [permit].into())))
}

fn wiring_of(ports: impl IntoIterator<Item = (u8, PortWiring)>) -> Wiring {
    Wiring { ports: ports.into_iter().map(|(number, port)| (id(number), port)).collect(), ..Wiring::default() }
}

impl Host {
    fn with_links(mut self, numbers: impl IntoIterator<Item = u8>) -> Self {
        self.links.extend(numbers.into_iter().map(|number| (link(number), HostLink::default())));
        self
    }

    fn is_up(&self, number: u8) -> bool {
        self.links[&link(number)].up
    }
}

#[test]
fn large_filters_that_hang_hold_up_no_other_port_and_run_a_few_at_a_time() {
    let mut host = Host::start(None).with_links(10..=100);
    host.stuck = (10..100).map(link).collect();
    host.tell(wiring_of((10..100).map(|it| (it, filtered(it, 300))).chain([(100, filtered(100, 1))])));
    assert_eq!((host.hanging.len(), host.is_up(10), host.is_up(100)), (8, false, true));
    host.resume();
    assert!((10..100).all(|it| host.is_up(it)));
}

#[test]
fn a_change_or_a_survey_during_a_task_starts_no_second_one_on_its_link_and_is_not_lost() {
    let mut host = Host::start(None).with_links([10]);
    host.stuck.insert(link(10));
    host.tell(wiring_of([(10, filtered(10, 1))]));
    host.tell(wiring_of([(10, filtered(10, 2))]));
    assert_eq!(host.hanging.len(), 1);
    host.resume();
    assert_eq!(host.done, ["fit", "fit", "up"]);
    assert_eq!(host.links[&link(10)].fitted, AppliedSite::of(&filtered(10, 2).site.unwrap()));
}

#[test]
fn surveys_that_take_longer_than_a_resync_still_let_a_port_be_wired() {
    let mut host = Host::start(None).with_links([10]);
    let resync = || AgentInput::Message(ToAgent::Wiring(wiring_of([(10, filtered(10, 1))])));
    let is_survey = |effect: &AgentEffect<SwitchTask>| matches!(effect, AgentEffect::Run(SwitchTask::Survey));
    host.tell(Wiring::default());
    assert!(host.agent.handle(at(0), resync()).iter().any(is_survey));
    host.step(resync());

    let surveyed = SwitchEvent::Finished(SwitchTask::Survey.target(), Ok(host.links.clone()));
    let effects = host.agent.handle(at(0), AgentInput::Host(surveyed));
    assert!(effects.iter().any(|effect| matches!(effect, AgentEffect::Run(SwitchTask::Fit(..)))), "{effects:?}");
    // The second survey is put off, and not lost.
    assert!(!effects.iter().any(is_survey));
    assert!(host.agent.handle(at(1), AgentInput::Tick).iter().any(is_survey));
}

#[test]
fn a_port_waits_for_its_own_networks_tunnel_alone() {
    let mut host = Host::start(None).with_links([10, 11]);
    let staged = |number, network| PortWiring { network, at: Some(tunnel_end("b")), ..filtered(number, 1) };
    host.stuck.insert(LinkName::of_tunnel(NETWORK));
    host.tell(wiring_of([(10, staged(10, NETWORK)), (11, staged(11, id(3)))]));
    assert_eq!((host.is_up(10), host.is_up(11)), (false, true));
    host.resume();
    assert!(host.is_up(10));
}

#[test]
fn a_port_waits_for_its_router_and_not_for_one_that_only_has_a_gateway_on_its_network() {
    let inside = id(3);
    let router = Owner::Router(id(4));
    let leg = port(inside, router, PortRules::Leg { answers: BTreeSet::new(), answers_strangers: false });
    let gateway = port(NETWORK, router, PortRules::Gateway { snat: true, floating: BTreeMap::new() });
    let routed = PortWiring { network: inside, ..filtered(10, 1) };
    let mut host = Host::start(None).with_links([10, 11]);
    host.stuck.insert(link(21));
    host.tell(wiring_of([(10, routed), (11, filtered(11, 1)), (20, leg), (21, gateway)]));
    assert_eq!((host.is_up(10), host.is_up(11)), (false, true));
    host.resume();
    assert!([10, 20, 21].into_iter().all(|it| host.is_up(it)));
}

#[test]
fn a_probe_that_hangs_holds_up_no_other_on_its_network() {
    let unfiltered = |number| (number, wiring(Some("b"), &[]).ports[&PORT].clone());
    let mut host = Host::start(Some(wiring_of([10, 11].map(unfiltered)))).with_links([10, 11]);
    host.links.insert(LinkName::of_network(NETWORK), HostLink { up: true, ..HostLink::default() });
    host.stuck.insert(link(10));
    host.wait(30);
    assert!(matches!(host.hanging[..], [SwitchTask::WireIfUnclaimed { .. }]));
    assert_eq!((host.is_up(10), host.is_up(11)), (false, true));
}

#[test]
fn a_task_is_logged_without_its_content() {
    let task = SwitchTask::Fit(link(10), filtered(10, 1_000).site.unwrap());
    assert_eq!(task.to_string(), format!("set up {} in qlbaas-{}", link(10), id::<()>(10)));
}
