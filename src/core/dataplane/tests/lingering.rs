//! The commands for a member that is removed, and returns while haproxy may still hold its server.

use super::*;

/// The update that removes a pool's one member, and the one that adds it.
fn removal_and_addition() -> (MemberUpdate, MemberUpdate) {
    let full = spec(tree(json!({}), json!({ "members": [{ "address": "192.0.2.1", "protocol_port": 80 }] })));
    let mut empty = full.clone();
    for pool in empty.pools.values_mut() {
        pool.members.clear();
    }
    let update = |from, to| runtime_changes(from, to).unwrap().members.remove(0);
    (update(&full, &empty), update(&empty, &full))
}

fn lines(lingering: &mut LingeringMembers, update: &MemberUpdate) -> Vec<String> {
    let shorten = |line: String| line.replace(&update.server(), "S").replace(&update.settings, "...");
    lingering.commands_for(update).into_iter().map(|command| shorten(update.line(command))).collect()
}

#[test]
fn a_member_that_was_deleted_is_added_anew() {
    let (removal, addition) = removal_and_addition();
    let mut lingering = LingeringMembers::default();
    assert_eq!(lines(&mut lingering, &removal), ["disable server S", "del server S"]);
    lingering.deleted(&removal);
    assert_eq!(lingering.removals(), []);
    assert_eq!(
        lines(&mut lingering, &addition),
        ["add server S ... weight 1 pool-max-conn -1 pool-purge-delay 5s", "enable server S"]
    );
}

#[test]
fn a_lingering_member_gets_its_server_back() {
    let (removal, addition) = removal_and_addition();
    let mut lingering = LingeringMembers::default();
    lingering.commands_for(&removal);
    assert_eq!(lingering.removals(), [removal]);
    assert_eq!(lines(&mut lingering, &addition), ["set weight S 1", "enable server S"]);
    assert_eq!(lingering.removals(), []);
}

#[test]
fn a_lingering_member_with_other_settings_needs_a_new_server() {
    let (removal, mut addition) = removal_and_addition();
    let mut lingering = LingeringMembers::default();
    lingering.commands_for(&removal);
    addition.settings += " backup";
    assert_eq!(
        lines(&mut lingering, &addition),
        ["del server S", "add server S ... weight 1 pool-max-conn -1 pool-purge-delay 5s", "enable server S"]
    );
}
