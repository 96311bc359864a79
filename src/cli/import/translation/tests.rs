use lbaasd_core::api::{ListenerSettings, PoolSettings, Setting};
use lbaasd_core::testing::with;
use serde_json::{Value, json};

use super::*;

/// As an early neutron-lbaas shows it: tenants, and no list of pools.
fn old_tree(balancer: Value, member: Value) -> Result<Translation, String> {
    let mut parts = Parts::default();
    parts.extend([
        json!({ "id": "l", "default_pool_id": "p", "l7policies": [{ "id": "a" }, { "id": "b" }], "sni_container_refs": ["x"] }),
        json!({ "id": "a", "position": 9 }),
        json!({ "id": "b", "position": 4 }),
        json!({ "id": "p", "members": [{ "id": "m" }], "healthmonitor_id": "h", "session_persistence": {} }),
        with(json!({ "id": "m", "name": "one", "address": "10.1.0.9", "subnet_id": "far", "weight": 1 }), member),
        json!({ "id": "h", "type": "TCP", "url_path": "/" }),
    ]);
    let view = json!({ "id": "lb", "tenant_id": "t", "vip_subnet_id": "near", "vip_address": "10.0.0.5", "listeners": [{ "id": "l" }] });
    parts.translate(&with(view, balancer))
}

fn plain() -> Translation {
    old_tree(json!({}), json!({})).unwrap()
}

#[test]
fn an_old_tree_becomes_one_request() {
    let translation = plain();
    let pool = &translation.body["pools"][0];
    let policies = &translation.body["listeners"][0]["l7policies"];
    assert_eq!((&translation.body["project_id"], &pool["session_persistence"]), (&json!("t"), &Value::Null));
    assert_eq!(pool["healthmonitor"], json!({ "id": "h", "type": "TCP", "url_path": null }));
    assert_eq!(
        *policies,
        json!([{ "id": "b", "position": 1, "rules": [] }, { "id": "a", "position": 2, "rules": [] }])
    );
    assert_eq!(
        (Vec::from_iter(translation.subnets()), Vec::from_iter(translation.certificates())),
        (vec!["far".into(), "near".into()], vec!["x".into()])
    );
    assert!(translation.omissions.is_empty() && translation.changes.is_empty(), "{translation:?}");
}

#[test]
fn what_is_not_carried_is_named() {
    let balancer = json!({ "provider": "ovn", "vip_qos_policy_id": null, "vip_vnic_type": "normal" });
    let translation = old_tree(balancer, json!({ "vnic_type": "direct" })).unwrap();
    assert_eq!(translation.omissions, [r#"'vnic_type' = "direct" of the member one (m): lbaasd has no such setting"#]);
    assert_eq!(translation.changes, [r#"the provider "ovn" becomes haproxy"#]);
}

#[test]
fn a_tree_with_a_hole_is_not_translated_and_a_leaving_part_is_left_out() {
    assert!(old_tree(json!({}), json!({ "id": "other" })).unwrap_err().starts_with("its member m was not listed"));
    let leaving = json!({ "provisioning_status": "PENDING_DELETE" });
    assert_eq!(old_tree(leaving.clone(), json!({})).unwrap_err(), "it is being deleted");
    assert_eq!(old_tree(json!({}), leaving).unwrap().members().count(), 0);
}

#[test]
fn members_with_one_server_number_are_told_apart() {
    let ids = [7, 8, 1_000_007].map(|number| json!({ "id": uuid::Uuid::from_u128(number) }));
    let mut parts = Parts::default();
    parts.extend(ids.iter().cloned().chain([json!({ "id": "p", "members": ids })]));
    let translation = parts.translate(&json!({ "pools": [{ "id": "p" }] })).unwrap();
    let ids: Vec<u128> =
        translation.members().map(|it| text(&it["id"]).parse::<uuid::Uuid>().unwrap().as_u128()).collect();
    assert_eq!((ids, translation.changes.len()), (vec![7, 8, 1_000_009], 1));
}

#[test]
fn others_addresses_are_spared_only_where_one_will_be_drawn() {
    let mut translation = plain();
    let mut spared = ReservedAddresses::default();
    translation.replace_ids(&[("far".into(), "new".into())].into());
    spared.add(&translation);
    assert_eq!(json!(spared.around(&translation)), json!(["10.1.0.9"]));
    assert_eq!(translation.vip_named_in("The address 10.0.0.50 is in use."), None);
    translation.give_up(translation.vip_named_in("It has 10.0.0.5.").unwrap());
    assert_eq!(json!(spared.around(&translation)), json!(["10.0.0.5", "10.1.0.9"]));
}

#[test]
fn a_difference_is_named_but_a_default_or_an_address_is_none() {
    let source = old_tree(json!({ "provider": null, "tags": ["a", "b"], "description": null }), json!({})).unwrap();
    let same = json!({ "provider": "haproxy", "tags": ["b", "a"], "description": "", "vip_address": "10.0.0.6" });
    assert_eq!(differences(&source, &old_tree(same.clone(), json!({})).unwrap()), [""; 0]);
    let heavier = old_tree(same.clone(), json!({ "weight": 0 })).unwrap();
    assert_eq!(differences(&source, &heavier), ["'weight' of one (m) is 0 here, and 1 at the source"]);
    let bare = old_tree(with(same, json!({ "listeners": [] })), json!({})).unwrap();
    assert_eq!(differences(&source, &bare), ["'listeners' lacks l", "'pools' lacks p"]);
}

#[test]
fn every_setting_of_a_listener_and_a_pool_is_carried() {
    fn each_set<R>(settings: Vec<Setting<R>>) -> Value {
        settings.iter().map(|setting| (setting.name, 1)).collect()
    }
    for (shape, view) in
        [(shapes::LISTENER, each_set(ListenerSettings::all())), (shapes::POOL, each_set(PoolSettings::all()))]
    {
        let mut omissions = Vec::new();
        assert_eq!(shape.body(&view, &mut omissions), view);
        assert_eq!(omissions, [""; 0]);
    }
}

#[test]
fn certificates_are_found_in_every_field_that_names_one() {
    let listener = json!({
        "default_tls_container_ref": "a", "sni_container_refs": ["b", "c"],
        "client_ca_tls_container_ref": "d", "client_crl_container_ref": "e", "name": "no certificate",
    });
    let pool = json!({ "tls_container_ref": "f", "ca_tls_container_ref": "g", "crl_container_ref": "h" });
    let blank = json!({ "tls_container_ref": "", "ca_tls_container_ref": null });
    let body = json!({ "listeners": [listener], "pools": [pool, blank] });
    assert_eq!(String::from_iter(Translation { body, ..Translation::default() }.certificates()), "abcdefgh");
}

#[test]
fn ids_are_replaced_only_where_they_are_references() {
    let body = |id: &str| {
        json!({
            "name": "old", "flavor_id": id, "vip_subnet_id": id, "vip_sg_ids": [id, "other"],
            "additional_vips": [{ "subnet_id": id }],
            "pools": [{ "members": [{ "name": "old", "subnet_id": id }, {}] }],
        })
    };
    let mut translation = Translation { body: body("old"), ..Translation::default() };
    translation.replace_ids(&[("old".into(), "new".into())].into());
    assert_eq!(translation.body, body("new"));
}
