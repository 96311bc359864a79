//! The members and addresses that a Service asks for.

use serde_json::{Value, json};

use crate::kubernetes::addresses::AddressRequest;
use crate::kubernetes::calls::{is_held_by_an_orphan, refused_address};
use crate::kubernetes::conditions::{Condition, Problem};
use crate::kubernetes::owner::{Event, FINALIZER, READY};
use crate::kubernetes::progress::{Context, Goal, Progress, Step};
use crate::kubernetes::sample::*;
use crate::kubernetes::{Answer, Call, Controller, Effect, Input, Kind, Vip, service::request};
use crate::machine::Machine;
use crate::model::Ethertype::{V4, V6};
use crate::model::{Id, LoadBalancer, Refusal};
use crate::testing::at;

/// Of the first pool, as `ADDRESS:PORT=WEIGHT`.
fn members(objects: &[(Kind, Value)]) -> String {
    let (wanted, _) = load_balancers(objects, &subnets()).remove(0);
    Vec::from_iter(wanted.pools[0].members.iter().map(|it| format!("{}:{}={}", it.address, it.port, it.weight)))
        .join(" ")
}

#[test]
fn only_the_best_nodes_get_new_clients() {
    let web = service("shop/web", json!({}), json!({}));
    let leaving = json!({ "taints": [{ "key": "ToBeDeletedByClusterAutoscaler" }] });
    let mut excluded = node(5, "True", json!({}));
    excluded.1["metadata"]["labels"] = json!({ "node.kubernetes.io/exclude-from-external-load-balancers": "" });
    let all = [
        node(1, "True", json!({})),
        node(2, "True", leaving),
        node(3, "Unknown", json!({})),
        node(4, "False", json!({})),
        excluded,
        web,
    ];
    assert_eq!(members(&all), "192.168.5.1:30080=1 192.168.5.2:30080=0");
    assert_eq!(members(&all[1..]), "192.168.5.2:30080=1");
    assert_eq!(members(&all[2..]), "192.168.5.3:30080=1");
    assert_eq!(members(&all[3..]), "");
}

#[test]
fn local_traffic_goes_to_the_nodes_with_pods_by_their_numbers() {
    let web =
        service("shop/web", json!({}), json!({ "externalTrafficPolicy": "Local", "healthCheckNodePort": 32_000 }));
    let pods = [
        ("10.0.0.1", 1, "ready"),
        ("10.0.0.2", 1, "ready"),
        ("10.0.0.3", 2, "terminating"),
        ("10.0.0.4", 3, "failing"),
    ];
    let mut all = vec![web, slice("shop/web", "", &pods), node(1, "True", json!({ "unschedulable": true }))];
    all.extend([2, 3].map(|number| node(number, "True", json!({}))));
    assert_eq!(members(&all), "192.168.5.1:30080=2 192.168.5.2:30080=1");
}

#[test]
fn a_terminating_pod_gets_new_clients_only_when_no_other_is_ready() {
    let web = service("shop/web", json!({ "lbaasd.io/members": "pods" }), json!({}));
    let leaving = slice(
        "shop/web",
        "-1",
        &[("10.0.0.1", 1, "terminating"), ("10.0.0.2", 1, "failing"), ("fd44::1", 1, "terminating")],
    );
    let moved = slice("shop/web", "-2", &[("10.0.0.2", 1, "ready"), ("169.254.169.254", 1, "ready")]);
    let all = [web, leaving, slice("other/web", "", &[("10.0.0.9", 1, "ready")]), moved];
    assert_eq!(members(&all), "10.0.0.1:3000=0 10.0.0.2:3000=1");
    assert_eq!(members(&all[..3]), "10.0.0.1:3000=1");
}

#[test]
fn members_are_reached_through_the_member_subnet_of_their_family() {
    let cluster = cluster_of(&[
        service("shop/web", json!({}), json!({ "ipFamilies": ["IPv6", "IPv4"] })),
        node(1, "True", json!({})),
    ]);
    let wanted =
        request(cluster.services.values().next().unwrap(), &cluster, &settings(), &subnets()[2..]).unwrap().wanted;
    let subnets_of =
        |families: &[_]| Vec::from_iter(wanted.for_families(families).pools[0].members.iter().map(|it| it.subnet));
    assert_eq!(subnets_of(&[V6]), [Some(subnets()[2].id), None]);
    assert_eq!(subnets_of(&[V4]), [Some(subnets()[2].id)]);
}

#[test]
fn source_ranges_never_leave_a_listener_open() {
    let listener = |annotations, spec| {
        load_balancers(&[service("shop/web", annotations, spec)], &subnets()).remove(0).0.listeners.remove(0)
    };
    let older = listener(
        json!({ "service.beta.kubernetes.io/load-balancer-source-ranges": "10.1.2.3/8, fd00::/8" }),
        json!({}),
    );
    assert_eq!((older.allowed_cidrs, older.enabled), (vec!["10.0.0.0/8".parse().unwrap()], true));
    assert!(!listener(json!({}), json!({ "loadBalancerSourceRanges": ["fd00::/8"] })).enabled);
}

#[test]
fn addresses_are_chosen_on_one_network() {
    let parse = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| text.parse().unwrap()));
    let choose = |subnet: Option<&str>, families: &[_], needs_all_families, addresses: &[&str], kept: &[&str]| {
        let subnet = subnet.map(String::from);
        let request = AddressRequest {
            subnet,
            families: families.into(),
            needs_all_families,
            addresses: parse(addresses),
            published: Vec::new(),
        };
        let shown = |vip: Vip| {
            vip.address.map_or_else(|| format!("any in {}", vip.subnet.uuid().as_u128()), |it| it.to_string())
        };
        request
            .vips(&subnets(), "lan", &parse(kept))
            .map_or_else(|words| words, |vips| Vec::from_iter(vips.into_iter().map(shown)).join(", "))
    };
    assert_eq!(choose(None, &[V6, V4], true, &[], &["192.168.5.9", "2001:db8::1"]), "any in 2, 192.168.5.9");
    assert_eq!(choose(None, &[V4], true, &["192.168.5.7"], &["192.168.5.9"]), "192.168.5.7");
    assert_eq!(choose(Some("dmz"), &[V4, V6], false, &[], &["192.168.5.9"]), "any in 3");
    assert_eq!(choose(Some("dmz"), &[V4, V6], true, &[], &[]), "The network of the subnet 'dmz' has no IPv6 subnet.");
    assert!(choose(None, &[V4], true, &["fd05::7"], &[]).contains("not in 'ipFamilies'"));
    assert!(choose(Some("lan"), &[V4], true, &["192.168.6.7"], &[]).contains("is not in the subnet 'lan'"));
    // An address finds its own subnet, whatever `--subnet` says by now.
    assert_eq!(choose(None, &[V4], true, &["192.168.6.7"], &["192.168.5.9"]), "192.168.6.7");
    assert_eq!(choose(None, &[V4], true, &[], &["192.168.6.7"]), "192.168.6.7");
}

#[test]
fn a_family_that_is_only_preferred_replaces_no_load_balancer() {
    let preferred = AddressRequest { families: vec![V4, V6], ..AddressRequest::default() };
    let required = AddressRequest { needs_all_families: true, ..preferred.clone() };
    let named = AddressRequest { addresses: vec!["fd05::7".parse().unwrap()], ..preferred.clone() };
    assert_eq!([preferred, required, named].map(|it| it.for_existing(&[V4]).families.len()), [1, 2, 2]);
}

#[test]
fn a_refused_create_waits_and_counts_the_keys_from_zero_again() {
    let cluster = cluster_of(&[service("shop/web", json!({}), json!({}))]);
    let (owner, settings, subnets) = (cluster.references(Kind::Service).remove(0), settings(), subnets());
    let mut progress = Progress::default();
    progress.goal = Goal::Serve(requests(&cluster).remove(0).into());
    let mut answers = [Answer::KeyUsed, Answer::Absent, Answer::Refused("The quota has been met".into())].into_iter();
    let mut steps = String::new();
    for second in [0, 0, 0, 0, 1] {
        let now = at(second).uptime;
        let context = Context { settings: &settings, subnets: &subnets, now };
        steps += &match progress.next_step(&owner, context, false) {
            Step::Call(Call::Create { key, .. }) => format!("create{} ", &key[key.len() - 2..]),
            Step::Call(_) => "find ".into(),
            _ => "wait ".into(),
        };
        progress.answered(answers.next().unwrap_or(Answer::Done), now);
    }
    assert_eq!(steps, "create-0 find create-1 wait create-0 ");
}

/// The controller tells these refusals by their words.
#[test]
fn the_apis_refusals_are_understood() {
    let subnet = subnets()[0].id;
    let [v4, v6] = ["192.168.5.9", "fd05::9"].map(|text| text.parse().unwrap());
    let vips = [(V4, v4), (V6, v6)].map(|(family, address)| Vip { subnet, family, address: Some(address) });
    let refused = |refusal: Refusal| refused_address(&vips, &refusal.to_string());
    assert_eq!(refused(Refusal::AddressInUse { address: v6, subnet }), Some(v6));
    for (field, address) in [("vip_address", v4), ("additional_vips[0].ip_address", v6)] {
        assert_eq!(refused(Refusal::AddressOutsidePools { field: field.into(), pools: String::new() }), Some(address));
        assert_eq!(refused(Refusal::AddressOutside { field: field.into(), subnet_is_named: true }), Some(address));
    }
    assert_eq!(refused(Refusal::AddressesExhausted(subnet)), None);
    let by_orphan = Refusal::AddressHeldByOrphan { address: v4, subnet, host: "one".parse().unwrap() };
    assert_eq!((is_held_by_an_orphan(&by_orphan.to_string()), refused(by_orphan)), (true, Some(v4)));

    let made = Id::<LoadBalancer>::new(subnet.uuid());
    let refusals = [
        Refusal::KeyReused(made.uuid()),
        Refusal::not_found::<LoadBalancer>(made),
        Refusal::not_found::<crate::model::Subnet>(subnet),
    ];
    assert_eq!(refusals.map(|it| Answer::says_key_is_used(&it.to_string())), [true, true, false]);
}

#[test]
fn a_service_with_every_feature_matches_its_snapshot() {
    let spec = json!({
        "ports": [{ "name": "web", "port": 80, "nodePort": 30_080 }, { "name": "dns", "port": 53, "protocol": "UDP", "nodePort": 30_053 }],
        "ipFamilies": ["IPv4", "IPv6"],
        "loadBalancerIP": "192.168.5.80",
        "loadBalancerSourceRanges": ["10.0.0.0/8"],
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": { "clientIP": { "timeoutSeconds": 600 } },
        "externalTrafficPolicy": "Local",
        "healthCheckNodePort": 32_000,
    });
    let annotations = json!({ "lbaasd.io/proxy-protocol": "v2", "lbaasd.io/topology": "active_standby" });
    let objects = [
        service("shop/web", annotations, spec),
        node(1, "True", json!({})),
        slice("shop/web", "", &[("10.0.0.1", 1, "ready")]),
    ];
    super::assert_snapshot("kubernetes_service", &objects);
}

/// The seconds at which a Service is warned and the leader gives way, if each listing fails after this many.
fn with_lbaasd_down(seconds_to_fail: u64) -> (Option<u64>, Option<u64>) {
    let mut controller = Controller::new(settings());
    let mut web = service("shop/web", json!({}), json!({})).1;
    web["metadata"]["finalizers"] = json!([FINALIZER]);
    for (kind, objects) in [(Kind::Service, vec![web]), (Kind::EndpointSlice, vec![]), (Kind::Node, vec![])] {
        controller.handle(at(0), Input::Listed(kind, objects));
    }
    let (mut fails_at, mut warned_at) = (None, None);
    for second in 0..200 {
        if fails_at.take_if(|at| *at <= second).is_some() {
            controller.handle(at(second), Input::Listing(Err("no answer".into())));
        }
        for effect in controller.handle(at(second), Input::Tick) {
            match effect {
                Effect::List(_) => fails_at = Some(second + seconds_to_fail),
                Effect::Patch(patch) if patch.event.as_ref().is_some_and(|it| it.is_warning) => {
                    warned_at.get_or_insert(second);
                }
                Effect::GiveWay => return (warned_at, Some(second)),
                _ => {}
            }
        }
    }
    (warned_at, None)
}

#[test]
fn a_leader_that_cannot_ask_lbaasd_tells_the_owners_before_it_gives_way() {
    assert_eq!(with_lbaasd_down(1), (Some(3), Some(33)));
    assert_eq!(with_lbaasd_down(30), (Some(30), Some(60)));
}

#[test]
fn a_fault_and_its_end_are_events_but_a_good_start_is_none() {
    let serving = Condition::unless(READY, None);
    let refused = Condition::unless(READY, Some(&Problem::new("Refused", "The quota has been met.")));
    let is_warning = |old: &[Condition], new| Event::for_change(old, new, None, at(0).wall).map(|it| it.is_warning);
    assert_eq!([&serving, &refused].map(|new| is_warning(&[], new)), [None, Some(true)]);
    assert_eq!([&serving, &refused].map(|new| is_warning(std::slice::from_ref(&refused), new)), [Some(false), None]);
}
