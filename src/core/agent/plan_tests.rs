//! The steps that each difference between a spec and a host leads to.

use ipnet::IpNet;
use serde_json::json;

use super::plan::{plan, saving};
use super::tests::{deployed, order};
use super::*;
use crate::dataplane::{self, Link};
use crate::drift::Drift;
use crate::model::{Generation, Id};
use crate::protocol::{BgpRoutes, Siblings};
use crate::testing::{order_for, pair_order, tree};

const NOTHING: [&str; 0] = [];

fn single() -> Spec {
    order().spec.clone().unwrap()
}

/// With keepalived running, and the VIP on its link.
fn deployed_pair() -> (Spec, Device) {
    let spec = pair_order(tree(json!({}), json!({}))).spec.clone().unwrap();
    let vrrp = dataplane::keepalived::render(&spec, Default::default()).unwrap().unwrap();
    let shared_vips = vrrp.vips.into_iter().collect();
    let device = Device { keepalived: Keepalived::Running(vrrp.text), shared_vips, ..deployed(&spec) };
    (spec, device)
}

/// With one TCP listener, which the kernel carries.
fn forwarded(forwarding: &str) -> Spec {
    let pool = json!({ "protocol": "TCP", "members": [{ "address": "10.77.0.9", "protocol_port": 80 }] });
    order_for(tree(json!({ "protocol": "TCP", "forwarding": forwarding }), pool)).spec.clone().unwrap()
}

fn deployed_in_the_kernel(spec: &Spec) -> Device {
    let rules = dataplane::nftables::forwarding(&spec.proxy, &spec.ports).unwrap().map(|rules| rules.objects());
    Device { rules, shared_vips: spec.static_vips(), proxy: HaproxyState::default(), ..deployed(spec) }
}

fn routes() -> Option<BgpRoutes> {
    Some(BgpRoutes { next_hops: Default::default(), failed_parts: 0 })
}

fn first_link<'a>(spec: &Spec, device: &'a mut Device) -> &'a mut Link {
    device.links.get_mut(&spec.ports[0].link()).unwrap()
}

fn add_second_port(spec: &mut Spec) {
    spec.ports.push(PortSpec { id: Id::new(uuid::Uuid::max()), ..spec.ports[0].clone() });
}

fn planned(spec: &Spec, device: &Device) -> Vec<String> {
    let words = |work: &Work| {
        let mut words = work.to_string();
        for (port, name) in spec.ports.iter().zip(["the link", "the second link"]) {
            words = words.replace(port.link().as_str(), name);
        }
        words
    };
    plan(Some(spec), &Secrets::default(), Default::default(), device).unwrap().iter().map(words).collect()
}

#[test]
fn an_empty_host_gets_every_step_in_order_and_a_finished_one_none() {
    let spec = order().spec.clone().unwrap();
    let steps = [
        "create the namespace",
        "create the link",
        "configure the link",
        "set the routes",
        "get the link wired",
        "announce the addresses of the link",
        "run haproxy",
    ];
    assert_eq!(planned(&spec, &Device::default()), steps);
    assert_eq!(planned(&spec, &deployed(&spec)), [""; 0]);
}

#[test]
fn a_member_change_is_tuned_unless_an_earlier_change_was_interrupted() {
    let mut spec = order().spec.clone().unwrap();
    let mut device = deployed(&spec);
    for pool in spec.proxy.pools.values_mut() {
        pool.members.clear();
    }
    assert_eq!(planned(&spec, &device), ["change the running haproxy"]);
    device.proxy.interrupted = true;
    assert_eq!(planned(&spec, &device), ["read the statistics", "run haproxy"]);
}

#[test]
fn a_pairs_copy_stands_for_election_only_once_it_can_serve_and_is_not_staged() {
    let mut spec = pair_order(tree(json!({}), json!({}))).spec.clone().unwrap();
    let last = ["run haproxy", "run keepalived", "get an answer from 10.77.0.80", "read the statistics"];
    assert!(planned(&spec, &Device::default()).ends_with(&last.map(String::from)));
    spec.staged = true;
    assert_eq!(planned(&spec, &deployed(&spec)), [""; 0]);
}

#[test]
fn a_removal_reads_the_counters_first_and_deletes_links_before_their_namespace() {
    let removal = |device: &Device| {
        let work = plan(None, &Secrets::default(), Default::default(), device).unwrap();
        Vec::from_iter(work.iter().map(|work| work.to_string()))
    };
    let (spec, mut device) = deployed_pair();
    let link = format!("delete {}", spec.ports[0].link());
    let steps =
        ["stop keepalived", "read the statistics", "stop haproxy", &link, "delete the namespace", "remove the files"];
    assert_eq!(removal(&device), steps);
    device.keepalived = Keepalived::Absent;
    assert_eq!(removal(&device), steps[1..]);
}

#[test]
fn a_spec_without_ports_has_nothing_on_its_host_and_keeps_its_order() {
    let device = deployed(&single());
    let spec = Spec { ports: Vec::new(), ..single() };
    assert_eq!(planned(&spec, &Device::default()), NOTHING);
    assert_eq!(planned(&spec, &device).last().unwrap(), "delete the namespace");
}

#[test]
fn a_running_proxy_gets_its_namespace_named_again_before_anything_else() {
    let spec = single();
    let device = Device { proxy: deployed(&spec).proxy, ..Device::default() };
    assert_eq!(planned(&spec, &device), ["name the namespace again", "inspect the host"]);
}

#[test]
fn drift_and_missing_routes_are_mended_without_touching_the_proxy() {
    let spec = single();
    let drifted = Device { drift: [Drift::Sysctls].into(), ..deployed(&spec) };
    assert_eq!(planned(&spec, &drifted), ["mend changed sysctls"]);
    let without_routes = Device { routes: Default::default(), ..deployed(&spec) };
    assert_eq!(planned(&spec, &without_routes), ["set the routes"]);
}

#[test]
fn a_link_that_is_configured_anew_gets_its_routes_and_is_announced() {
    let spec = single();
    let mut device = deployed(&spec);
    first_link(&spec, &mut device).mtu = 500;
    assert_eq!(planned(&spec, &device), ["configure the link", "set the routes", "announce the addresses of the link"]);
}

#[test]
fn only_an_enabled_port_waits_for_its_carrier() {
    let mut spec = single();
    let mut device = deployed(&spec);
    first_link(&spec, &mut device).carrier = false;
    assert_eq!(planned(&spec, &device), ["get the link wired", "announce the addresses of the link"]);
    spec.ports[0].enabled = false;
    assert_eq!(planned(&spec, &device), NOTHING);
}

#[test]
fn a_new_member_port_is_wired_before_a_first_start_and_after_the_restart_of_a_dead_proxy() {
    let mut spec = single();
    add_second_port(&mut spec);
    let mut device = deployed(&spec);
    device.links.get_mut(&spec.ports[1].link()).unwrap().carrier = false;
    let first = "announce the addresses of the link";
    let [wire, announce] = ["get the second link wired", "announce the addresses of the second link"];

    device.proxy.interrupted = true;
    assert_eq!(planned(&spec, &device), ["read the statistics", wire, announce, "run haproxy"]);
    device.proxy.running = false;
    assert_eq!(planned(&spec, &device), [first, "run haproxy", wire, announce]);
    device.proxy.last_good = None;
    assert_eq!(planned(&spec, &device), [first, wire, announce, "run haproxy"]);
}

#[test]
fn a_link_that_the_spec_no_longer_has_is_deleted() {
    let mut wider = single();
    add_second_port(&mut wider);
    wider.ports[1].addresses.iter_mut().for_each(|(_, address)| *address = "10.88.0.5/24".parse().unwrap());
    assert_eq!(planned(&single(), &deployed(&wider)), [format!("delete {}", wider.ports[1].link())]);
}

#[test]
fn a_foreign_address_is_deleted_by_itself_unless_its_link_is_configured_anew() {
    let spec = single();
    let mut device = deployed(&spec);
    let foreign: IpNet = "198.51.100.7/24".parse().unwrap();
    first_link(&spec, &mut device).addresses.insert(foreign);
    let work = plan(Some(&spec), &Secrets::default(), Default::default(), &device).unwrap();
    assert!(
        matches!(&work[..], [Work::Step(Step::DeleteAddresses(gone)), Work::Inspect] if *gone == [foreign].into()),
        "{work:?}"
    );
    first_link(&spec, &mut device).up = false;
    assert_eq!(planned(&spec, &device)[0], "configure the link");
}

#[test]
fn a_shared_address_is_left_to_a_keepalived_that_may_have_it_in_its_configuration() {
    let (spec, mut device) = deployed_pair();
    assert_eq!(planned(&spec, &device), NOTHING);
    device.shared_vips.insert("198.51.100.7".parse().unwrap());
    let is_deleted = |keepalived| {
        planned(&spec, &Device { keepalived, ..device.clone() }).contains(&"delete unwanted addresses".into())
    };
    let unknown = Keepalived::Running(String::new());
    let states = [device.keepalived.clone(), Keepalived::Absent, unknown, Keepalived::Stopped];
    assert_eq!(states.map(is_deleted), [true, true, false, false]);
}

#[test]
fn keepalived_is_reloaded_for_a_change_and_started_anew_only_if_it_has_stopped_or_lost_its_link() {
    let (mut spec, device) = deployed_pair();
    let is_started = |device: &Device| planned(&spec, device).contains(&"run keepalived".into());
    assert!(is_started(&Device { keepalived: Keepalived::Stopped, ..device.clone() }));
    let mut without_link = device.clone();
    first_link(&spec, &mut without_link).up = false;
    assert!(is_started(&without_link));

    let outdated = Device { keepalived: Keepalived::Running(String::new()), ..device.clone() };
    assert_eq!(planned(&spec, &outdated), ["reload keepalived"]);
    spec.staged = true;
    assert_eq!(planned(&spec, &device), ["stop keepalived"]);
}

#[test]
fn keepalived_is_stopped_before_its_link_is_made_again() {
    let (spec, mut device) = deployed_pair();
    device.links.clear();
    let steps = planned(&spec, &device);
    assert_eq!(steps[..2], ["stop keepalived", "create the link"]);
    assert!(steps.contains(&"run keepalived".into()), "{steps:?}");
}

#[test]
fn keepalived_holds_the_vips_on_the_old_link_while_a_new_one_is_wired_unless_the_copy_is_staged() {
    let (mut spec, device) = deployed_pair();
    spec.ports[0].id = Id::new(uuid::Uuid::max());
    let order_of_steps = |spec: &Spec| {
        let mut steps = planned(spec, &device);
        steps.retain(|step| step.contains("keepalived") || step == "create the link");
        steps
    };
    assert_eq!(order_of_steps(&spec), ["create the link", "run keepalived"]);
    spec.staged = true;
    assert_eq!(order_of_steps(&spec), ["stop keepalived", "create the link"]);
}

#[test]
fn a_proxy_and_rules_come_and_go_with_the_listeners_that_need_them() {
    let udp = order_for(tree(json!({ "protocol": "UDP" }), json!({ "protocol": "UDP", "members": [] })));
    let udp = udp.spec.clone().unwrap();
    let mut device = deployed(&single());
    assert_eq!(planned(&udp, &device), ["read the statistics", "stop haproxy", "load the nftables rules"]);

    device.rules = dataplane::nftables::forwarding(&udp.proxy, &udp.ports).unwrap().map(|rules| rules.objects());
    assert_eq!(planned(&single(), &device), ["read the statistics", "drop the nftables rules"]);
    device.proxy = HaproxyState::default();
    assert_eq!(planned(&udp, &device), NOTHING);
}

#[test]
fn an_arrival_is_announced_only_when_a_staged_copy_starts_to_serve() {
    let version = |generation: Generation, staged| {
        let first = order();
        Arc::new(Order::new(first.id, Version { generation, ..first.stamp.version }, Some(Spec { staged, ..single() })))
    };
    let first = Generation::NONE.next();
    let announces = |was_staged, is_staged| {
        let work = saving(Some(&version(first, was_staged)), &version(first.next(), is_staged));
        assert!(matches!(work.last(), Some(Work::Step(Step::Save(_)))), "{work:?}");
        matches!(work[0], Work::Step(Step::AnnounceArrival(_)))
    };
    assert!(announces(true, false));
    assert_eq!([announces(true, true), announces(false, false), announces(false, true)], [false; 3]);
    assert!(saving(Some(&version(first, false)), &version(first, false)).is_empty());
}

#[test]
fn a_pair_that_turns_into_a_single_gets_its_vips_back_at_once_and_keeps_its_link() {
    let (mut spec, mut device) = deployed_pair();
    spec.proxy.pair = None;
    let steps = planned(&spec, &device);
    assert_eq!(steps[1..4], ["stop keepalived", "add the VIPs to the link", "announce the addresses of the link"]);

    device = Device { shared_vips: spec.static_vips(), ..deployed(&spec) };
    assert_eq!(planned(&spec, &device), NOTHING);
    device.shared_vips.clear();
    assert_eq!(planned(&spec, &device), ["add the VIPs to the link", "announce the addresses of the link"]);
}

#[test]
fn a_vip_that_goes_back_to_its_own_port_stays_on_the_old_link_until_the_new_one_is_wired() {
    let (pair, device) = deployed_pair();
    let (announce, delete) = ("announce the addresses of the link", format!("delete {}", pair.ports[0].link()));
    let wired = ["create the link", "configure the link", "get the link wired", announce, "set the routes"];
    let steps = planned(&single(), &device);
    assert_eq!(steps[1..6], wired);
    assert_eq!(steps[6..], ["run haproxy", "stop keepalived", &delete, announce]);

    let device = Device { keepalived: Keepalived::Absent, ..device };
    assert_eq!(planned(&single(), &device)[6..], ["run haproxy", &delete, announce]);
    let device = Device { shared_vips: device.shared_vips, ..deployed(&single()) };
    assert_eq!(planned(&single(), &device)[0], "delete unwanted addresses");
}

#[test]
fn vips_that_are_only_on_a_link_that_is_to_go_are_added_to_the_new_one() {
    let (mut spec, _) = deployed_pair();
    spec.proxy.pair = None;
    let mut both = spec.clone();
    add_second_port(&mut both);
    let device = Device { shared_vips: spec.static_vips(), ..deployed(&both) };
    assert_eq!(planned(&spec, &device)[0], "add the VIPs to the link");
}

#[test]
fn a_new_copy_with_persistence_starts_once_the_others_accept_it_and_is_announced_once_it_has_their_tables() {
    let sticky = tree(json!({}), json!({ "session_persistence": { "type": "SOURCE_IP" } }));
    let mut spec = order_for(sticky).spec.clone().unwrap();
    let [own, other] = ["10.0.0.1", "10.0.0.2"].map(|address| address.parse().unwrap());
    spec.proxy.siblings = Some(Siblings { own, others: [other].into() });
    spec.bgp_routes = routes();
    let last = [
        "wait for the other copies to accept this one",
        "run haproxy",
        "wait for the other copies' stick tables",
        "announce the routes",
    ];
    assert_eq!(planned(&spec, &Device::default()).last_chunk::<4>().unwrap(), &last);

    let waits = |spec: &Spec, device: &Device| planned(spec, device).iter().any(|step| step.starts_with("wait"));
    assert!(!waits(&spec, &deployed(&spec)), "one that runs has the tables already");
    let mut alone = spec.clone();
    alone.proxy.siblings = Some(Siblings { own, others: [].into() });
    assert!(!waits(&alone, &Device::default()));
    spec.proxy.pools.values_mut().for_each(|pool| pool.options.persistence = None);
    assert!(!waits(&spec, &Device::default()));
}

#[test]
fn routes_are_withdrawn_first_from_a_copy_that_cannot_serve() {
    let withdraws = |spec: &Spec, device: &Device| {
        let spec = Spec { bgp_routes: routes(), ..spec.clone() };
        planned(&spec, &Device { bgp_routes: routes(), ..device.clone() })
            == ["withdraw the routes", "inspect the host"]
    };
    let (mut proxied, _) = deployed_pair();
    proxied.proxy.pair = None;
    let whole = Device { shared_vips: proxied.static_vips(), ..deployed(&proxied) };
    let [mut no_carrier, mut link_down, mut no_vips, mut no_proxy] = [(); 4].map(|()| whole.clone());
    first_link(&proxied, &mut no_carrier).carrier = false;
    first_link(&proxied, &mut link_down).up = false;
    no_vips.shared_vips.clear();
    no_proxy.proxy = HaproxyState::default();
    assert!(!withdraws(&proxied, &whole));
    assert_eq!([no_carrier, link_down, no_vips, no_proxy].map(|device| withdraws(&proxied, &device)), [true; 4]);

    let nat = forwarded("NAT");
    let mut device = deployed_in_the_kernel(&nat);
    assert!(!withdraws(&nat, &device));
    device.proxy = HaproxyState { running: false, ..whole.proxy };
    assert!(withdraws(&nat, &device), "rules do not serve the listeners of a haproxy that has died");
}

#[test]
fn the_kernels_rules_are_loaded_before_haproxy_stops_and_while_a_new_port_is_being_wired() {
    let spec = forwarded("NAT");
    let load = "load the nftables rules";
    assert_eq!(planned(&spec, &deployed(&single())), [load, "read the statistics", "stop haproxy"]);
    let wired = [load, "get the link wired", "announce the addresses of the link"];
    assert_eq!(planned(&spec, &Device::default()).last_chunk::<3>().unwrap(), &wired);
}

#[test]
fn rules_for_direct_are_dropped_before_their_link_is_made_anew_and_then_loaded_again() {
    let mut spec = forwarded("DIRECT");
    let device = deployed_in_the_kernel(&spec);
    assert_eq!(planned(&spec, &device), NOTHING);
    let steps = planned(&spec, &Device { links: Default::default(), ..device.clone() });
    assert_eq!(steps[1..3], ["drop the nftables rules", "create the link"]);
    assert_eq!(steps.last().unwrap(), "load the nftables rules");

    add_second_port(&mut spec);
    assert_eq!(planned(&spec, &device)[0], "create the second link");
}

#[test]
fn a_keepalived_whose_namespace_has_lost_its_name_is_stopped_before_another_is_made() {
    let (spec, deployed) = deployed_pair();
    let device = Device { keepalived: deployed.keepalived, ..Device::default() };
    assert_eq!(planned(&spec, &device)[0], "stop keepalived");
}
