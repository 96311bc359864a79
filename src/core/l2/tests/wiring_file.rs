//! The file is marked as outdated for as long as the host may be ahead of it.

use super::*;

fn tasks(host: &mut Host, input: AgentInput<SwitchEvent>) -> Vec<SwitchTask> {
    let effects = host.agent.handle(at(host.seconds), input).into_iter();
    effects.filter_map(|effect| if let AgentEffect::Run(task) = effect { Some(task) } else { None }).collect()
}

fn settled_host() -> Host {
    let mut host = Host::start(Some(wiring(None, &[])));
    host.tell(wiring(None, &[]));
    host.wait(1);
    host
}

#[test]
fn nothing_is_changed_before_the_file_is_marked() {
    let change = AgentInput::Message(ToAgent::Ports(
        wiring(Some("b"), &[]).ports.into_iter().map(|(id, port)| (id, Some(port))).collect(),
    ));
    assert_eq!(tasks(&mut settled_host(), change), [SwitchTask::MarkOutdated(true)]);
}

#[test]
fn a_resync_that_changes_nothing_leaves_the_file_current() {
    let mut host = settled_host();
    for partial in [false, true] {
        host.tell(Wiring { partial, ..wiring(None, &[]) });
        assert!(!host.file_is_marked);
    }
}

#[test]
fn the_mark_stays_until_a_save_has_succeeded() {
    let mut host = settled_host();
    host.disk_is_full = true;
    host.tell(wiring(Some("b"), &[]));
    host.wait(2);
    assert!(host.file_is_marked);
    host.disk_is_full = false;
    host.wait(2);
    assert!(!host.file_is_marked);
}

#[test]
fn a_change_during_a_save_keeps_the_mark_even_if_it_returns_to_the_older_wiring() {
    let mut host = settled_host();
    host.tell(wiring(Some("b"), &[]));
    host.seconds += 1;
    let running = tasks(&mut host, AgentInput::Tick);
    assert_eq!(running, [SwitchTask::Remember(wiring(Some("b"), &[]))]);
    host.tell(wiring(None, &[]));
    running.into_iter().for_each(|task| host.finish(task));
    assert!(host.file_is_marked);
    host.wait(1);
    assert!(!host.file_is_marked);
}
