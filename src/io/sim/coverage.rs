//! No field of a request goes unchecked.
//!
//! A field that the model follows is compared with the API after every step, and with the hosts unless
//! `checks/service.rs` says that it is not for them. So it is enough that the model follows each, through two values.

use std::collections::{BTreeMap, BTreeSet};

use lbaasd_core::api::{self, field_names};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::audit::Audit;
use super::model::Kind;
use super::scenario::{Scenario, Step};
use super::workload::Intent::*;
use super::world::World;

/// These say which resource is meant, or hold other resources.
const STRUCTURE: [&str; 13] = [
    "name",
    "certificates",
    "tenant_id",
    "project_id",
    "loadbalancer_id",
    "listener_id",
    "pool_id",
    "listeners",
    "pools",
    "members",
    "healthmonitor",
    "l7policies",
    "rules",
];
/// `docs/simulation.md` lists these among what the model does not follow.
const UNMODELLED: [&str; 7] =
    ["acme", "member_names", "provider", "vip_address", "vip_subnet_id", "vip_network_id", "vip_port_id"];

/// Runs on an announced network vary these, and compare them with the hosts.
const OF_ANNOUNCED_RUNS: [&str; 3] = ["copies", "forwarding", "last_port"];

/// A request that creates a resource has every field of the one that changes it.
fn fields_of_requests(kind: Kind) -> BTreeSet<String> {
    let fields = match kind {
        Kind::LoadBalancer => field_names::<api::NewLoadBalancer>(),
        Kind::Listener => field_names::<api::CreateListener>(),
        Kind::Pool => field_names::<api::CreatePool>(),
        Kind::Member => field_names::<api::NewMember>(),
        Kind::Monitor => field_names::<api::CreateMonitor>(),
        Kind::Policy => field_names::<api::CreatePolicy>(),
        Kind::Rule => field_names::<api::NewRule>(),
        Kind::Catalog(_) => unreachable!(),
    };
    let is_exempt = |field: &&str| [&STRUCTURE[..], &UNMODELLED, &OF_ANNOUNCED_RUNS].concat().contains(field);
    fields.into_iter().filter(|field| !is_exempt(field)).map(String::from).collect()
}

fn note_values(audit: &Audit, values: &mut BTreeMap<(Kind, String), BTreeSet<String>>) {
    for shown in audit.shown.values() {
        for field in shown.kind.defaults().keys() {
            values.entry((shown.kind, field.clone())).or_default().insert(shown.view[field].to_string());
        }
    }
}

#[test]
fn the_model_follows_every_field_of_a_request() {
    for kind in Kind::PARTS {
        let mut fields = fields_of_requests(kind);
        assert!(fields.contains("admin_state_up"), "{kind:?}");
        fields.retain(|field| !kind.defaults().contains_key(field));
        assert_eq!(fields, BTreeSet::new(), "add these of a {kind:?} to model/fields.rs");
    }
}

#[test]
fn the_workload_varies_every_field_that_the_model_follows() {
    let intents = [
        [CreateFromCatalog, StockCatalog, SetBackup, CreateListener, CreatePool, CreateMember, CreateMonitor]
            .as_slice(),
        &[
            CreatePolicy,
            CreatePolicy,
            CreateRule,
            CreateRoute,
            ChangeRoute,
            ChangeHttpSettings,
            ChangeTopology,
            Secure,
            Secure,
            Toggle,
            Toggle,
            Toggle,
            Update,
            Update,
            Update,
            Update,
        ],
    ]
    .concat();
    let mut wanted: BTreeSet<(Kind, String)> =
        Kind::PARTS.iter().flat_map(|kind| kind.defaults().keys().map(|field| (*kind, field.clone()))).collect();
    let mut values = BTreeMap::new();
    for seed in 0..200 {
        let mut world =
            World::new(&Scenario { varies_settings: true, ..Scenario::quiet(seed, if seed == 1 { 3 } else { 1 }) })
                .unwrap();
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        for _ in 0..50 {
            let intent = intents[dice.random_range(0..intents.len())];
            world.apply(Step::Call { intent, pick: dice.random(), knob: dice.random(), over_http: true }).unwrap();
            note_values(&world.audit, &mut values);
        }
        wanted.retain(|field| values.get(field).is_none_or(|values| values.len() < 2));
        if wanted.is_empty() {
            break;
        }
    }
    assert_eq!(wanted, BTreeSet::new(), "vary these in workload/settings.rs");
}
