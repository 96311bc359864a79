use serde_json::json;

use super::*;
use crate::model::*;
use crate::testing::{request, with};

#[test]
fn an_absent_field_keeps_its_value_and_a_null_one_resets_it() {
    let mut options = ListenerOptions::default();
    let mut limit_after = |settings| {
        request::<ListenerSettings>(settings).apply_to(&mut options, ListenerProtocol::Http).unwrap();
        options.connection_limit.ceiling()
    };
    assert_eq!(limit_after(json!({ "connection_limit": 7 })), Some(7));
    assert_eq!(limit_after(json!({})), Some(7));
    assert_eq!(limit_after(json!({ "connection_limit": null })), None);
}

#[test]
fn a_wrong_field_is_refused_by_its_whole_path_and_only_when_it_is_read() {
    let pool: Arc<NewPool> = request(json!({ "protocol": "TCP", "members": [{}, { "weight": -1 }] }));
    assert_eq!(pool.protocol.required(), Ok(PoolProtocol::Tcp));
    let refusal = pool.members.items().unwrap()[1].changes.weight.get().unwrap_err();
    assert_eq!(refusal, Refusal::invalid("members[1].weight", "must be a whole number from 0 to 256"));
}

#[test]
fn only_a_verbatim_request_takes_an_id() {
    let fields = Fields::from_field(json!({ "id": uuid::Uuid::max() })).unwrap();
    assert_eq!(parse::<NewPool>(&fields).changes.unknown.refuse(), Err(Refusal::unknown_field("id")));
    let verbatim = parse_verbatim::<NewPool>(&fields);
    assert_eq!(verbatim.changes.unknown.refuse(), Ok(()));
    assert_eq!(verbatim.id.get(), Ok(Some(Id::new(uuid::Uuid::max()))));
}

#[test]
fn ids_are_found_by_their_type_at_any_depth() {
    let [subnet, other] = [1, 2].map(uuid::Uuid::from_u128);
    let pool = json!({ "name": other, "members": [{ "subnet_id": subnet }] });
    let tree = with(json!({ "vip_port_id": other }), json!({ "listeners": [{ "default_pool": pool }] }));
    let mut subnets: Vec<SubnetId> = Vec::new();
    request::<NewLoadBalancer>(tree).visit_values(&mut |value| subnets.extend(value.downcast_ref::<SubnetId>()));
    assert_eq!(subnets, [Id::new(subnet)]);
}

#[test]
fn a_quota_request_has_a_field_for_each_spelling_of_each_limit() {
    for limited in Limited::ALL {
        for name in limited.alias().into_iter().chain([limited.as_str()]) {
            let mut limits = Quotas::new();
            request::<QuotaChanges>(json!({ name: 1 })).apply_to(&mut limits).unwrap();
            assert_eq!(Vec::from_iter(limits.into_keys()), [limited]);
        }
    }
}
