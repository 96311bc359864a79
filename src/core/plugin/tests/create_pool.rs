//! Each rule of create_pool. `Rig::run` checks that every refusal changes nothing.

use serde_json::json;

use crate::model::*;
use crate::plugin::Action;
use crate::testing::*;

fn with_listener(protocol: &str) -> (Rig, LoadBalancerId, ListenerId) {
    let mut rig = Rig::with_agent();
    let load_balancer = rig.load_balancer(json!({}));
    let listener = rig.listener(load_balancer, protocol, 80);
    (rig, load_balancer, listener)
}

#[test]
fn one_step_adds_the_pool_binds_its_listeners_and_raises_the_generation_once() {
    let (mut rig, load_balancer, first) = with_listener("HTTP");
    let second = rig.listener(load_balancer, "TCP", 81);
    rig.apply_all();
    let generation = rig.records().get(load_balancer).unwrap().generation;
    let commits = rig.commits.len();
    let pool = rig.pool(json!({ "listeners": [{ "id": first }, { "id": second }] })).unwrap();
    assert_eq!(rig.commits.len(), commits + 1);
    assert_eq!(rig.last_order().stamp.version.generation, generation.next());
    assert!(
        rig.last_order()
            .spec
            .as_ref()
            .unwrap()
            .proxy
            .listeners
            .values()
            .all(|listener| listener.default_pool == Some(pool))
    );
}

#[test]
fn the_listeners_must_exist() {
    let (mut rig, load_balancer, _) = with_listener("HTTP");
    assert_eq!(rig.pool(json!({ "listener_id": load_balancer })), Err(Refusal::not_found::<Listener>(load_balancer)));
}

#[test]
fn the_load_balancer_must_exist() {
    let (mut rig, _, listener) = with_listener("HTTP");
    assert_eq!(rig.pool(json!({ "loadbalancer_id": listener })), Err(Refusal::not_found::<LoadBalancer>(listener)));
}

#[test]
fn a_load_balancer_must_be_named_or_implied() {
    assert_eq!(Rig::new().pool(json!({})), Err(Refusal::PoolWithoutLoadBalancer));
}

#[test]
fn the_listeners_must_be_on_one_load_balancer() {
    let (mut rig, _, listener) = with_listener("HTTP");
    let load_balancer = rig.load_balancer(json!({}));
    let other = rig.listener(load_balancer, "HTTP", 80);
    let refusal = rig.pool(json!({ "listener_id": listener, "loadbalancer_id": load_balancer }));
    assert_eq!(refusal, Err(Refusal::ListenerOnOtherLoadBalancer { listener, load_balancer }));
    let refusal = rig.pool(json!({ "listeners": [{ "id": listener }, { "id": other }] }));
    assert!(matches!(refusal, Err(Refusal::ListenerOnOtherLoadBalancer { .. })));
}

#[test]
fn a_listener_must_have_no_default_pool_yet() {
    let (mut rig, _, listener) = with_listener("HTTP");
    let pool = rig.pool(json!({ "listener_id": listener })).unwrap();
    assert_eq!(rig.pool(json!({ "listener_id": listener })), Err(Refusal::DefaultPoolAlreadySet { listener, pool }));
    rig.run::<Pool>(Action::DeletePool(pool)).unwrap();
    rig.pool(json!({ "listener_id": listener })).unwrap();
}

#[test]
fn the_protocols_must_be_compatible() {
    for (listener, fitting) in
        [("HTTP", vec!["HTTP"]), ("HTTPS", vec!["HTTPS", "TCP"]), ("TCP", vec!["HTTP", "HTTPS", "TCP"])]
    {
        for pool in ["HTTP", "HTTPS", "TCP"] {
            let (mut rig, _, id) = with_listener(listener);
            match rig.pool(json!({ "listener_id": id, "protocol": pool })) {
                Ok(_) => assert!(fitting.contains(&pool), "{listener} took {pool}"),
                Err(refusal) => {
                    assert!(!fitting.contains(&pool) && matches!(refusal, Refusal::ProtocolMismatch { .. }))
                }
            }
        }
    }
}

#[test]
fn session_persistence_must_be_consistent() {
    let (mut rig, _, listener) = with_listener("HTTP");
    for persistence in [json!({ "type": "APP_COOKIE" }), json!({ "type": "HTTP_COOKIE", "cookie_name": "a" })] {
        let refusal = rig.pool(json!({ "listener_id": listener, "session_persistence": persistence }));
        assert!(matches!(refusal, Err(Refusal::BadPersistence(_))), "{refusal:?}");
    }
}

#[test]
fn the_quota_must_allow_it_and_a_deleted_pool_frees_its_share_at_once() {
    let (mut rig, load_balancer, _) = with_listener("HTTP");
    rig.run::<Quota>(Action::UpdateQuota(rig.caller.project.clone(), request(json!({ "pool": 1 })))).unwrap();
    let pool = rig.pool(json!({ "loadbalancer_id": load_balancer })).unwrap();
    assert_eq!(
        rig.pool(json!({ "loadbalancer_id": load_balancer })),
        Err(Refusal::OverQuota { kind: Pool::KIND, limit: 1 })
    );
    rig.run::<Pool>(Action::DeletePool(pool)).unwrap();
    rig.pool(json!({ "loadbalancer_id": load_balancer })).unwrap();
}

#[test]
fn the_caller_must_be_a_member_of_the_project() {
    let (mut rig, _, listener) = with_listener("HTTP");
    for (project, access, allowed) in
        [("other", Access::Write, false), ("tenant", Access::Read, false), ("tenant", Access::Write, true)]
    {
        rig.caller = Caller::new(project.parse().unwrap(), access);
        assert_eq!(rig.pool(json!({ "listener_id": listener })).err(), (!allowed).then_some(Refusal::Forbidden));
    }
}

#[test]
fn the_load_balancer_must_not_be_on_its_way_out() {
    let (mut rig, id, listener) = with_listener("HTTP");
    rig.run::<LoadBalancer>(Action::DeleteLoadBalancer { id, cascade: true }).unwrap();
    assert_eq!(rig.pool(json!({ "listener_id": listener })), Err(Refusal::being_deleted(id)));
}
