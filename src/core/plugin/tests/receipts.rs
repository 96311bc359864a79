//! A create that is sent again with its `Idempotency-Key`.

use std::time::Duration;

use uuid::Uuid;

use crate::model::*;
use crate::state::Records;
use crate::time::Timestamp;

fn key(project: &ProjectId, key: usize, request: &str) -> IdempotencyKey {
    IdempotencyKey::new(project, &key.to_string().parse().unwrap(), request)
}

#[test]
fn a_key_stands_for_one_request_of_one_project_for_a_day() {
    let [project, other] = [Uuid::nil(), Uuid::max()].map(ProjectId::from);
    let made = Uuid::from_u128(7);
    let after = |hours: u64| Timestamp(0) + Duration::from_secs(hours * 3600);
    let mut records = Records::default();
    records.add_receipt(key(&project, 1, "web"), &project, made, after(0));

    assert_eq!(records.made_with(&key(&project, 1, "web"), after(23)), Ok(Some(made)));
    assert_eq!(records.made_with(&key(&project, 1, "shop"), after(23)), Err(Refusal::KeyReused(made)));
    assert_eq!(records.made_with(&key(&other, 1, "web"), after(23)), Ok(None));
    assert_eq!(records.made_with(&key(&project, 1, "shop"), after(24)), Ok(None));
    records.add_receipt(key(&project, 2, "web"), &project, made, after(1));
    records.remove_old_receipts(after(24));
    assert_eq!(records.count_all::<Receipt>(), 1);
}

#[test]
fn a_project_keeps_its_latest_thousand_keys() {
    let project = ProjectId::from(Uuid::nil());
    let mut records = Records::default();
    for number in 0..1_001 {
        records.add_receipt(key(&project, number, ""), &project, Uuid::max(), Timestamp(number as i64));
    }
    let is_kept = |number| records.made_with(&key(&project, number, ""), Timestamp(2_000)) != Ok(None);
    assert_eq!([0, 1, 1_000].map(is_kept), [false, true, true]);
}
