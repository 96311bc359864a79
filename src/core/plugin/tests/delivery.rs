//! From a write to ACTIVE, and what happens when the host does not play along.

use serde_json::json;

use crate::model::ProvisioningStatus::*;
use crate::model::*;
use crate::plugin::{Action, Tracked};
use crate::protocol::*;
use crate::testing::*;

fn rename(rig: &mut Rig, id: LoadBalancerId) {
    rig.run::<LoadBalancer>(Action::UpdateLoadBalancer(id, request(json!({ "name": "new" })))).unwrap();
}

fn active() -> (Rig, LoadBalancerId) {
    let mut rig = Rig::with_agent();
    let id = rig.load_balancer(tree(json!({}), json!({})));
    rig.apply_all();
    (rig, id)
}

#[test]
fn writes_fold_into_one_order_while_another_is_in_flight() {
    let mut rig = Rig::with_agent();
    let id = rig.load_balancer(json!({}));
    let listeners = [80, 81, 82].map(|port| rig.listener(id, "TCP", port));
    assert_eq!((rig.orders.len(), rig.status(id)), (1, Some(PendingCreate)));
    rig.report(&rig.last_order(), Outcome::Applied(Vec::new()));
    assert_eq!(
        (rig.orders.len(), rig.status(id), rig.status(listeners[0])),
        (2, Some(PendingUpdate), Some(PendingCreate))
    );
    rig.apply_all();
    assert_eq!((rig.orders.len(), rig.status(id), rig.status(listeners[2])), (2, Some(Active), Some(Active)));
}

#[test]
fn a_report_counts_only_for_its_exact_version_and_digest() {
    let (mut rig, id) = active();
    let old = rig.last_order();
    rename(&mut rig, id);
    let Stamp { version, digest } = rig.last_order().stamp;
    for stamp in [old.stamp, Stamp { version, ..old.stamp }, Stamp { digest, ..old.stamp }] {
        rig.say(ToController::Report(Report::new(id, stamp, Outcome::Applied(Vec::new()))));
        assert_eq!(rig.status(id), Some(PendingUpdate));
    }
}

#[test]
fn adding_a_member_writes_only_the_member_its_load_balancer_and_a_line_of_history() {
    let (mut rig, id) = active();
    let pool = rig.records().ids::<Pool>(Key::under(id))[0];
    rig.run::<Member>(Action::CreateMember(pool, request(json!({ "address": "192.0.2.9", "protocol_port": "80" }))))
        .unwrap();
    assert_eq!(
        rig.commits.last().unwrap().iter().map(|change| change.kind).collect::<Vec<_>>(),
        [LoadBalancer::KIND, Member::KIND, HistoryEntry::KIND]
    );
}

#[test]
fn a_deleted_child_frees_its_port_at_once_and_vanishes_as_its_parent_turns_active() {
    let (mut rig, id) = active();
    let old = rig.records().ids::<Listener>(Key::under(id))[0];
    rig.run::<Listener>(Action::DeleteListener(old)).unwrap();
    assert_eq!(rig.run::<Listener>(Action::UpdateListener(old, request(json!({})))), Err(Refusal::being_deleted(old)));
    rig.listener(id, "TCP", 80);
    assert_eq!(rig.status(old), Some(PendingDelete));
    rig.apply_all();
    assert_eq!((rig.status(old), rig.status(id)), (None, Some(Active)));
}

#[test]
fn with_no_agent_it_goes_to_error_at_the_deadline_and_heals_when_one_arrives() {
    let mut rig = Rig::new();
    let id = rig.load_balancer(json!({}));
    rig.wait(29, false);
    assert_eq!(rig.status(id), Some(PendingCreate));
    rig.wait(1, false);
    assert_eq!((rig.status(id), rig.reason(id)), (Some(Error), "No agent has registered.".into()));
    rig.connect(Epoch::default(), Vec::new());
    rig.apply_all();
    assert_eq!((rig.status(id), rig.reason(id)), (Some(Active), String::new()));
}

#[test]
fn a_failure_gives_its_reason_and_a_write_in_error_is_pending_again() {
    let (mut rig, id) = active();
    rename(&mut rig, id);
    rig.report(&rig.last_order(), Outcome::Failed("No space.".into()));
    rig.wait(30, true);
    assert_eq!((rig.status(id), rig.reason(id)), (Some(Error), "On a: No space.".into()));
    rename(&mut rig, id);
    assert_eq!(rig.status(id), Some(PendingUpdate));
}

#[test]
fn a_silent_host_changes_only_the_operating_status() {
    let (mut rig, id) = active();
    let operating = |rig: &Rig| rig.records().get(id).unwrap().operating_status(rig.plugin.snapshot());
    rig.wait(4, false);
    assert_eq!(operating(&rig), OperatingStatus::Online);
    rig.wait(60, false);
    assert_eq!((rig.status(id), operating(&rig)), (Some(Active), OperatingStatus::Error));
    assert_eq!(rig.reason(id), "Its host, a, is not answering.");
}

#[test]
fn on_a_dead_host_a_deletion_completes_and_keeps_the_address_until_the_host_lets_go() {
    let (mut rig, id) = active();
    let held = inventory_entry(&rig.last_order());
    let address = rig.records().get(id).unwrap().vips[0].address;
    let again = Action::CreateLoadBalancer(request(json!({ "vip_subnet_id": rig.subnet, "vip_address": address })));
    rig.wait(5, false);
    rig.run::<LoadBalancer>(Action::DeleteLoadBalancer { id, cascade: true }).unwrap();
    assert_eq!(rig.status(id), None);
    assert!(matches!(rig.run::<LoadBalancer>(again.clone()), Err(Refusal::AddressInUse { .. })));

    rig.connect(Epoch::default(), vec![held]);
    assert_eq!(rig.last_order().spec, None);
    rig.apply_all();
    rig.run::<LoadBalancer>(again).unwrap();
}

#[test]
fn a_restart_sends_nothing_to_a_host_that_is_in_step() {
    let (mut rig, id) = active();
    let order = rig.last_order();
    rig.restart_from(rig.commits.len());
    rig.connect(order.stamp.version.epoch, vec![inventory_entry(&order)]);
    assert_eq!((rig.orders.len(), rig.status(id)), (1, Some(Active)));
}

#[test]
fn a_restored_backup_outranks_what_the_agent_has_seen() {
    let (mut rig, id) = active();
    let backup = rig.commits.len();
    let mut newest = Order::clone(&rig.last_order());
    newest.stamp = Stamp {
        version: Version { epoch: Epoch { number: 9, run: 0 }, generation: Generation(7) },
        digest: Digest::default(),
    };
    rig.restart_from(backup);
    rig.connect(newest.stamp.version.epoch, vec![inventory_entry(&newest)]);
    assert!(rig.last_order().stamp.version > newest.stamp.version);
    assert_eq!(rig.status(id), Some(PendingUpdate));
}

#[test]
fn what_the_store_has_never_heard_of_is_left_alone_until_it_is_purged() {
    let (mut rig, _) = active();
    let order = rig.last_order();
    rig.restart_from(1);
    rig.connect(order.stamp.version.epoch, vec![inventory_entry(&order)]);
    rig.wait(100, true);
    assert_eq!(rig.orders.len(), 1);

    let orphan = rig.records().all::<Leftover>().next().unwrap().id;
    rig.run::<Leftover>(Action::PurgeOrphan(orphan)).unwrap();
    assert!(rig.last_order().spec.is_none() && rig.last_order().stamp.version > order.stamp.version);
}

#[test]
fn an_orphan_keeps_its_addresses_when_its_agent_can_no_longer_read_its_order() {
    let (mut rig, id) = active();
    let order = rig.last_order();
    rig.restart_from(1);
    rig.connect(order.stamp.version.epoch, vec![inventory_entry(&order)]);

    let report = Report::new(id, Stamp::default(), Outcome::Working);
    rig.say(ToController::Inventory(vec![InventoryEntry {
        report,
        ports: Vec::new(),
        observation: Default::default(),
    }]));
    assert_eq!(rig.records().all::<Leftover>().next().unwrap().ports, inventory_entry(&order).ports);
}
