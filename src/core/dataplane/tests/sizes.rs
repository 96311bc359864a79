//! Large configurations, and the memory that a flavor allows.

use super::*;
use crate::model::{FromField, ProxySize, Weight};

fn pool_of(members: u16, weight: u16, settings: Value) -> Value {
    let member = |port| json!({ "address": "192.0.2.1", "protocol_port": port, "weight": weight });
    with(settings, json!({ "members": (1..=members).map(member).collect::<Vec<_>>() }))
}

fn hashed(members: u16, weight: u16) -> ProxySpec {
    spec(tree(json!({}), pool_of(members, weight, json!({ "lb_algorithm": "SOURCE_IP" }))))
}

fn weights(spec: &ProxySpec) -> BTreeSet<u16> {
    let text = haproxy::render(spec).unwrap().text;
    text.lines().filter_map(|line| line.rsplit_once(" weight ")?.1.parse().ok()).collect()
}

fn without_members(spec: &ProxySpec, count: usize) -> ProxySpec {
    let mut fewer = spec.clone();
    for pool in fewer.pools.values_mut() {
        for _ in 0..count {
            pool.members.pop_first();
        }
    }
    fewer
}

fn size(terms: Value) -> ProxySize {
    FlavorTerms::read(&mut fields(terms)).unwrap().size
}

#[test]
fn only_the_weights_of_a_heavy_hashed_pool_are_divided() {
    assert_eq!(weights(&hashed(500, 256)), [256].into());
    assert_eq!(weights(&spec(tree(json!({}), pool_of(1500, 256, json!({}))))), [256].into());

    let mut both = tree(json!({}), pool_of(1500, 256, json!({ "lb_algorithm": "SOURCE_IP" })));
    let light = pool_of(2, 7, json!({ "name": "light", "lb_algorithm": "SOURCE_IP_PORT" }));
    let light = tree(json!({ "protocol_port": 81 }), light)["listeners"][0].clone();
    both["listeners"].as_array_mut().unwrap().push(light);
    let mut both = spec(both);
    let heavy = both.pools.values_mut().max_by_key(|pool| pool.members.len()).unwrap();
    for (server, weight) in heavy.members.values_mut().zip([0, 1, 128]) {
        server.weight = Weight::from_field(json!(weight)).unwrap();
    }
    assert_eq!(weights(&both), [0, 1, 7, 32, 64].into());
}

#[test]
fn a_member_joins_a_divided_pool_at_its_divided_weight_and_a_new_divisor_takes_a_reload() {
    let spec = hashed(1500, 256);
    let added = runtime_changes(&without_members(&spec, 1), &spec).unwrap().members[0].change;
    assert_eq!(added, MemberChange::Add(Weight::from_field(json!(64)).unwrap()));
    assert_eq!(runtime_changes(&without_members(&spec, 1000), &spec), None);
}

#[test]
fn many_additions_to_a_large_pool_with_inserted_cookies_take_a_reload() {
    let spec = spec(tree(json!({}), pool_of(1000, 1, json!({ "session_persistence": { "type": "HTTP_COOKIE" } }))));
    assert!(runtime_changes(&without_members(&spec, 1), &spec).is_some());
    assert_eq!(runtime_changes(&without_members(&spec, 100), &spec), None);
}

#[test]
fn a_configuration_that_outgrows_its_memory_is_reloaded_with_more() {
    let large = spec(tree(json!({}), pool_of(3000, 1, json!({}))));
    let large = ProxySpec { size: size(json!({ "memory_mb": 64 })), ..large };
    let small = without_members(&large, 2900);
    assert_eq!(limits(&small).process_mebibytes(), 64);
    assert!(limits(&large).process_mebibytes() > 64);
    assert_eq!(runtime_changes(&small, &large), None);
}

#[test]
fn a_stored_flavor_that_would_now_be_refused_gets_the_memory_that_its_threads_need() {
    let size = size(json!({ "threads": 64, "memory_mb": 64 }));
    assert!(confinement::Confinement::check_flavor(size).is_err());
    assert!(limits(&ProxySpec { size, ..hashed(1, 1) }).process_mebibytes() > 64 * 3);
}
