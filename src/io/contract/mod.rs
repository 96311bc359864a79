//! One suite for the fake host and the real one, so that the simulation cannot drift from Linux
//! and haproxy. Each case runs on the fake, on Linux bridges and on Open vSwitch.

mod drift;
#[allow(dead_code)]
#[path = "../../../tests/e2e/support/isolation.rs"]
mod isolation;
mod rigs;
mod stores;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lbaasd_core::agent::{Device, Event, Failure, Keepalived, Step, Work, plan};
use lbaasd_core::dataplane::{self, Exit, Tunnel};
use lbaasd_core::l2::{AppliedSite, Plug, SwitchEvent, SwitchTask};
use lbaasd_core::model::{FromField, Id, Mac, Part, Segment, Weight};
use lbaasd_core::protocol::{Health, LinkName, Order, Owner, PortRules, PortSpec, Route, Secrets, Site, Spec, Wiring};
use lbaasd_core::testing::{order_for, pair_order, tree, tunnel_end};
use serde_json::{Value, json};

use self::drift::{drift_in_a_namespace_is_found_and_mended, drift_on_the_switch_is_found_and_mended};
use self::rigs::{FakeRig, MEMBERS, RealRig, Rig};
use super::host::{DeviceDriver, Switch};
use super::sim::fakes::Answer;

macro_rules! contract {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn on_the_fake() {
                $case(Case::new(FakeRig::new())).await;
            }

            #[test]
            fn on_linux() {
                on_real(async { $case(Case::new(RealRig::new(rigs::bridges).await)).await });
            }

            #[test]
            fn on_open_vswitch() {
                on_real(async { $case(Case::new(RealRig::new(rigs::open_vswitch).await)).await });
            }
        }
    )+};
}

fn on_real(case: impl Future<Output = ()>) {
    isolation::isolated(|| tokio::runtime::Runtime::new().unwrap().block_on(case));
}

contract![
    a_deployment_serves_and_then_needs_nothing,
    a_link_is_dark_until_it_is_wired,
    steps_out_of_order_are_refused,
    binding_an_absent_address_is_refused_and_blamed_on_the_listener,
    tuning_changes_the_members_in_the_same_process,
    a_reload_keeps_the_old_processs_counters_for_one_reading,
    a_new_agent_finds_the_order_and_hears_of_the_proxys_death,
    a_namespace_deleted_by_hand_serves_on_and_is_named_again,
    a_member_that_goes_down_is_told_of_unasked,
    removal_leaves_nothing_and_can_be_repeated,
    rules_are_loaded_found_again_with_who_is_down_and_dropped,
    drift_in_a_namespace_is_found_and_mended,
    drift_on_the_switch_is_found_and_mended,
    a_hung_proxy_refuses_changes_until_it_is_killed,
    a_tunnel_and_the_wiring_read_back_as_they_were_set,
    a_port_is_not_raised_while_something_answers_for_its_address,
    a_routers_link_is_made_by_fitting_it_and_goes_when_it_is_unfitted,
    a_lone_copy_of_a_pair_takes_the_vip_and_gives_it_up_when_stopped,
];

const VIP: &str = "10.77.0.80:80";

struct Case<R> {
    rig: R,
    order: Arc<Order>,
    spec: Spec,
}

fn members(indices: &[usize]) -> Answer {
    Answer::Members(indices.iter().map(|index| MEMBERS[*index].parse().unwrap()).collect())
}

fn two_members() -> Value {
    let member = |at: SocketAddr| json!({ "address": at.ip(), "protocol_port": at.port() });
    tree(json!({}), json!({ "members": MEMBERS.map(|address| member(address.parse().unwrap())) }))
}

impl<R: Rig> Case<R> {
    fn new(rig: R) -> Self {
        let order = order_for(two_members());
        Self { rig, spec: order.spec.clone().unwrap(), order }
    }

    fn link(&self) -> LinkName {
        self.spec.ports[0].link()
    }

    fn bridge(&self) -> LinkName {
        LinkName::of_network(self.spec.ports[0].network)
    }

    fn plug(&self, link: LinkName) -> Plug {
        Plug { link, bridge: self.bridge(), mac: self.spec.ports[0].mac, owner: Some(self.order.id.into()) }
    }

    async fn apply(&self, step: Step) -> anyhow::Result<()> {
        self.rig.driver().apply(self.order.id, &step).await
    }

    async fn inspect(&self) -> Device {
        self.rig.driver().inspect(self.order.id).await.unwrap()
    }

    async fn wire(&self) {
        let gateway = BTreeSet::from(["10.77.0.1/16".parse().unwrap()]);
        self.rig.switch().run(&SwitchTask::SetBridge(self.bridge(), gateway)).await.unwrap();
        self.rig.switch().run(&SwitchTask::Wire { plug: self.plug(self.link()), up: true }).await.unwrap();
    }

    /// Does what the two agents would, and returns the work that it took.
    async fn converge(&self, spec: Option<&Spec>) -> Vec<String> {
        let work = plan(spec, &Secrets::default(), Default::default(), &self.inspect().await).unwrap();
        for step in work.iter().filter_map(|work| if let Work::Step(step) = work { Some(step.clone()) } else { None }) {
            if matches!(step, Step::AwaitCarrier(_)) {
                self.wire().await;
            }
            self.apply(step).await.unwrap();
        }
        work.iter().map(Work::to_string).collect()
    }

    async fn deploy(&self) {
        self.apply(Step::Save(self.order.clone())).await.unwrap();
        self.converge(Some(&self.spec)).await;
    }

    fn ask(&self) -> Answer {
        self.rig.ask(VIP.parse().unwrap())
    }

    async fn holds_vips(&self) -> bool {
        self.rig.driver().measure(self.order.id).await.unwrap().holds_vips
    }

    /// The connections that each process has counted.
    async fn counts(&self) -> Vec<u64> {
        let readings = self.rig.driver().measure(self.order.id).await.unwrap().listeners.readings;
        readings.values().map(|listeners| listeners.values().map(|counters| counters.total_connections).sum()).collect()
    }
}

async fn a_deployment_serves_and_then_needs_nothing(case: Case<impl Rig>) {
    assert_eq!(case.inspect().await, Device::default());
    case.deploy().await;
    assert_eq!(case.ask(), members(&[0, 1]));
    assert_eq!(case.rig.ask("10.77.0.80:81".parse().unwrap()), Answer::Refused);
    assert_eq!(case.converge(Some(&case.spec)).await, [""; 0]);
    let links = case.rig.switch().run(&SwitchTask::Survey).await.unwrap();
    assert_eq!(links.keys().collect::<Vec<_>>(), [&case.bridge(), &case.link()]);
    assert_eq!((links[&case.link()].bridge.clone(), links[&case.bridge()].addresses.len()), (Some(case.bridge()), 1));
}

async fn a_link_is_dark_until_it_is_wired(mut case: Case<impl Rig>) {
    for step in [Step::CreateNamespace, Step::CreateLink(case.link()), Step::ConfigureLink(case.spec.ports[0].clone())]
    {
        case.apply(step).await.unwrap();
    }
    let hint = tokio::time::timeout(Duration::from_secs(30), case.rig.events().1.recv()).await.unwrap();
    assert!(matches!(hint, Some(SwitchEvent::LinkChanged(name)) if name == case.link()));
    assert_eq!((case.inspect().await.links[&case.link()].carrier, case.ask()), (false, Answer::Unreachable));
    case.wire().await;
    case.apply(Step::AwaitCarrier(case.spec.ports[0].clone())).await.unwrap();
    assert_eq!((case.inspect().await.links[&case.link()].carrier, case.ask()), (true, Answer::Refused));
    assert_eq!(case.rig.switch().run(&SwitchTask::DeleteBridgeIfEmpty(case.bridge())).await.unwrap().len(), 1);
}

async fn steps_out_of_order_are_refused(case: Case<impl Rig>) {
    let configure = Step::ConfigureLink(case.spec.ports[0].clone());
    let far_route =
        Route { destination: "0.0.0.0/0".parse().unwrap(), via: "192.0.2.1".parse().unwrap(), link: case.link() };
    for (step, works) in [
        (Step::CreateLink(case.link()), false),
        (Step::CreateNamespace, true),
        (configure.clone(), false),
        (Step::CreateLink(case.link()), true),
        (Step::CreateLink(case.link()), false),
        (Step::SetRoutes(case.spec.routes.clone()), false),
        (configure, true),
        (Step::SetRoutes([far_route].into()), false),
        (Step::SetRoutes(case.spec.routes.clone()), true),
        (
            Step::UpdateAtRuntime(
                Arc::new(dataplane::haproxy::render(&case.spec.proxy).unwrap()),
                Default::default(),
                Default::default(),
            ),
            false,
        ),
    ] {
        assert_eq!(case.apply(step.clone()).await.is_ok(), works, "{}", Work::Step(step));
    }
}

async fn binding_an_absent_address_is_refused_and_blamed_on_the_listener(case: Case<impl Rig>) {
    case.apply(Step::CreateNamespace).await.unwrap();
    let config = Arc::new(dataplane::haproxy::render(&case.spec.proxy).unwrap());
    let failure =
        case.apply(Step::StartOrReloadProxy(config.clone(), Secrets::default())).await.unwrap_err().downcast();
    let Ok(Failure::Rejected(complaint)) = failure else { panic!("{failure:?}") };
    assert!(matches!(config.blame(&complaint), Some(Part::Listener(_))), "{complaint}");
    let proxy = case.inspect().await.proxy;
    assert_eq!((proxy.running, proxy.interrupted, proxy.last_good), (false, true, None));
}

async fn tuning_changes_the_members_in_the_same_process(case: Case<impl Rig>) {
    case.deploy().await;
    let is_first = |server: &lbaasd_core::model::Server| MEMBERS[0].ends_with(&server.port.to_string());
    let mut without = case.spec.clone();
    let mut drained = case.spec.clone();
    for pool in without.proxy.pools.values_mut() {
        pool.members.retain(|_, server| !is_first(server));
    }
    let servers = drained.proxy.pools.values_mut().flat_map(|pool| pool.members.values_mut());
    servers
        .filter(|server| !is_first(server))
        .for_each(|server| server.weight = Weight::from_field(Value::from(0)).unwrap());
    for (spec, expected) in [(&without, members(&[1])), (&case.spec, members(&[0, 1])), (&drained, members(&[0]))] {
        assert_eq!(case.converge(Some(spec)).await, ["change the running haproxy"]);
        assert_eq!(case.ask(), expected);
    }
    assert_eq!(case.counts().await.len(), 1);
}

async fn a_reload_keeps_the_old_processs_counters_for_one_reading(case: Case<impl Rig>) {
    case.deploy().await;
    case.ask();
    let mut moved = case.spec.clone();
    for listener in moved.proxy.listeners.values_mut() {
        listener.port = FromField::from_field(81.into()).unwrap();
    }
    assert_eq!(case.converge(Some(&moved)).await, ["read the statistics", "run haproxy"]);
    assert_eq!(case.counts().await, [rigs::REQUESTS, 0]);
    assert_eq!(case.counts().await, [0]);
    assert_eq!(case.ask(), Answer::Refused);
}

async fn a_new_agent_finds_the_order_and_hears_of_the_proxys_death(mut case: Case<impl Rig>) {
    case.deploy().await;
    case.rig.restart_agent();
    assert_eq!(case.rig.driver().saved_orders().await.unwrap(), [(case.order.id, Some(Order::clone(&case.order)))]);
    assert_eq!(case.converge(Some(&case.spec)).await, [""; 0]);
    case.rig.kill_proxy(case.order.id);
    let event = tokio::time::timeout(Duration::from_secs(30), case.rig.events().0.recv()).await.unwrap();
    assert!(matches!(event, Some(Event::Stopped(id)) if id == case.order.id));
    let proxy = case.inspect().await.proxy;
    assert_eq!((proxy.running, proxy.last_good.is_some(), case.counts().await.len()), (false, true, 0));
    case.converge(Some(&case.spec)).await;
    assert_eq!(case.ask(), members(&[0, 1]));
}

async fn a_namespace_deleted_by_hand_serves_on_and_is_named_again(case: Case<impl Rig>) {
    case.deploy().await;
    case.rig.delete_namespace(case.order.id);
    let device = case.inspect().await;
    assert_eq!((device.namespace, device.proxy.running, case.ask()), (false, true, members(&[0, 1])));
    case.rig.driver().measure(case.order.id).await.unwrap_err();
    assert_eq!(case.converge(Some(&case.spec)).await, ["name the namespace again", "inspect the host"]);
    assert_eq!((case.converge(Some(&case.spec)).await.len(), case.ask()), (0, members(&[0, 1])));
}

async fn removal_leaves_nothing_and_can_be_repeated(case: Case<impl Rig>) {
    case.deploy().await;
    for _ in 0..2 {
        case.converge(None).await;
        assert_eq!(
            (case.inspect().await, case.rig.driver().saved_orders().await.unwrap()),
            (Device::default(), Vec::new())
        );
    }
    case.rig.switch().run(&SwitchTask::DeleteBridgeIfEmpty(case.bridge())).await.unwrap();
    assert_eq!((case.rig.switch().run(&SwitchTask::Survey).await.unwrap().len(), case.ask()), (0, Answer::Unreachable));
}

async fn rules_are_loaded_found_again_with_who_is_down_and_dropped(case: Case<impl Rig>) {
    let mut spec = case.spec.clone();
    spec.proxy =
        order_for(tree(json!({ "protocol": "UDP" }), json!({ "protocol": "UDP" }))).spec.clone().unwrap().proxy;
    assert!(case.converge(Some(&spec)).await.contains(&"load the nftables rules".into()));
    spec.proxy.down = spec.proxy.pools.values().flat_map(|pool| pool.members.keys().copied()).take(1).collect();
    assert_eq!(case.converge(Some(&spec)).await, ["load the nftables rules"]);
    assert_eq!(
        (case.converge(Some(&spec)).await.len(), case.inspect().await.down(), case.counts().await),
        (0, spec.proxy.down.clone(), vec![0])
    );
    spec.proxy.listeners.clear();
    case.converge(Some(&spec)).await;
    assert_eq!(case.inspect().await.rules, None);
}

async fn a_hung_proxy_refuses_changes_until_it_is_killed(case: Case<impl Rig>) {
    case.deploy().await;
    case.rig.hang_proxy(case.order.id);
    let reload =
        Step::StartOrReloadProxy(Arc::new(dataplane::haproxy::render(&case.spec.proxy).unwrap()), Secrets::default());
    for error in [case.rig.driver().measure(case.order.id).await.unwrap_err(), case.apply(reload).await.unwrap_err()] {
        assert_eq!(error.downcast::<Failure>().unwrap(), Failure::Unresponsive);
    }
    case.apply(Step::KillProxy).await.unwrap();
    case.converge(Some(&case.spec)).await;
    assert_eq!(case.ask(), members(&[0, 1]));
}

async fn a_tunnel_and_the_wiring_read_back_as_they_were_set(case: Case<impl Rig>) {
    let port = &case.spec.ports[0];
    let switch = case.rig.switch();
    let link = LinkName::of_tunnel(port.network);
    let [a, b, c] = ["a", "b", "c"].map(tunnel_end);
    let mac = port.mac;
    let segment = Segment::of(port.network);
    for (peers, entries) in [(vec![b], vec![(mac, b)]), (vec![b, c], vec![(mac, c)]), (vec![c], vec![])] {
        let tunnel = Tunnel {
            segment,
            local: a,
            mtu: 1450,
            peers: peers.into_iter().collect(),
            entries: entries.into_iter().collect(),
        };
        let task =
            SwitchTask::SetExit { link: link.clone(), bridge: case.bridge(), exit: Exit::Tunnel(tunnel.clone()) };
        let found = switch.run(&task).await.unwrap().remove(&link).unwrap();
        assert_eq!((found.up, found.bridge, found.exit), (true, Some(case.bridge()), Some(Exit::Tunnel(tunnel))));
    }
    assert_eq!(switch.run(&SwitchTask::DeleteExit(link)).await.unwrap().len(), 0);
    let wiring = Wiring { partial: true, ..Wiring::default() };
    switch.run(&SwitchTask::Remember(wiring.clone())).await.unwrap();
    for (is_outdated, expected) in [(false, Some(&wiring)), (true, None), (true, None), (false, Some(&wiring))] {
        switch.run(&SwitchTask::MarkOutdated(is_outdated)).await.unwrap();
        assert_eq!(switch.remembered().as_ref(), expected);
    }
}

async fn a_port_is_not_raised_while_something_answers_for_its_address(mut case: Case<impl Rig>) {
    let subnet = case.spec.ports[0].addresses[0].0;
    case.spec.ports[0].addresses.push((subnet, "fd77::80/64".parse().unwrap()));
    case.deploy().await;
    let link = LinkName::of_port(Id::new(uuid::Uuid::max()));
    case.apply(Step::CreateLink(link.clone())).await.unwrap();
    for (address, is_free) in [("10.77.0.80", false), ("fd77::80", false), ("10.77.0.81", true), ("fd77::81", true)] {
        let addresses = vec![address.parse().unwrap()];
        let task =
            SwitchTask::WireIfUnclaimed { plug: Plug { mac: Mac([2; 6]), ..case.plug(link.clone()) }, addresses };
        assert_eq!(case.rig.switch().run(&task).await.is_ok_and(|links| links[&link].up), is_free, "{address}");
    }
}

async fn a_member_that_goes_down_is_told_of_unasked(mut case: Case<impl Rig>) {
    let mut monitored = two_members();
    monitored["listeners"][0]["default_pool"]["healthmonitor"] =
        json!({ "type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1 });
    case.order = order_for(monitored);
    case.spec = case.order.spec.clone().unwrap();
    case.deploy().await;
    case.counts().await;
    case.rig.cut_members_off();
    let event = tokio::time::timeout(Duration::from_secs(30), case.rig.events().0.recv()).await.unwrap();
    assert!(matches!(event, Some(Event::HealthChanged(id)) if id == case.order.id));
    let checks = case.rig.driver().measure(case.order.id).await.unwrap().checks;
    assert!(checks.values().any(|check| check.health == Health::Down), "{checks:?}");
}

async fn a_lone_copy_of_a_pair_takes_the_vip_and_gives_it_up_when_stopped(mut case: Case<impl Rig>) {
    case.order = pair_order(two_members());
    case.spec = case.order.spec.clone().unwrap();
    case.deploy().await;

    assert_eq!((case.holds_vips().await, case.ask()), (true, members(&[0, 1])));
    assert_eq!(case.converge(Some(&case.spec)).await, [""; 0]);

    case.rig.kill_keepalived(case.order.id);
    let event = tokio::time::timeout(Duration::from_secs(30), case.rig.events().0.recv()).await.unwrap();
    assert!(matches!(event, Some(Event::Stopped(_))));
    assert_eq!(case.inspect().await.keepalived, Keepalived::Stopped);
    assert_eq!(case.converge(Some(&case.spec)).await[0], "run keepalived");

    case.apply(Step::StopKeepalived).await.unwrap();
    assert_eq!((case.holds_vips().await, case.inspect().await.keepalived), (false, Keepalived::Absent));
}

async fn a_routers_link_is_made_by_fitting_it_and_goes_when_it_is_unfitted(case: Case<impl Rig>) {
    let (port, switch): (PortSpec, _) = (case.spec.ports[0].clone(), case.rig.switch());
    let rules = Some(PortRules::Gateway { snat: true, floating: Default::default() });
    let site = Site {
        owner: Owner::Router(Id::new(port.id.uuid())),
        port: Some(port),
        routes: case.spec.routes.clone(),
        rules,
    };
    let of_absent = Site { owner: case.order.id.into(), ..site.clone() };
    switch.run(&SwitchTask::Fit(case.link(), Box::new(of_absent))).await.unwrap_err();
    for _ in 0..2 {
        let link = switch
            .run(&SwitchTask::Fit(case.link(), Box::new(site.clone())))
            .await
            .unwrap()
            .remove(&case.link())
            .unwrap();
        assert_eq!((link.up, link.fitted), (false, AppliedSite::of(&site)));
    }
    assert_eq!(switch.run(&SwitchTask::Unfit(case.link(), site.owner)).await.unwrap().len(), 0);
}
