//! Telling a silent agent from a dead host, and a dead host from a witness that is cut off.

use std::collections::BTreeMap;

use serde_json::json;

use super::moves::{add_lan, answer, deploy, disable, hosts};
use crate::machine::Machine;
use crate::model::ProvisioningStatus::*;
use crate::model::*;
use crate::plugin::evidence::REVIEW_AFTER;
use crate::plugin::{Action, Input, LinkId, Serves, Tracked};
use crate::protocol::*;
use crate::testing::*;

/// The hosts "a", "b", ..., which are all on the physical network "lan".
struct Site {
    rig: Rig,
    lan: SubnetId,
    /// The hosts whose agents speak.
    heard: &'static str,
    /// Hosts that answer nobody on a network, and reach nobody there.
    cut: Vec<(char, HostNetwork)>,
    /// What a probe of one copy, or of a moved port, finds.
    copies: Option<Reach>,
    uplink_faults: BTreeMap<char, String>,
}

fn lan() -> HostNetwork {
    HostNetwork::Physical("lan".parse().unwrap())
}

fn link_of(host: char) -> LinkId {
    LinkId(host as u64 - 'a' as u64)
}

impl Site {
    fn new(hosts: &'static str) -> Self {
        let mut rig = Rig::new();
        let lan = add_lan(&mut rig, "192.0.2.0/24");
        let mut site = Self { rig, lan, heard: hosts, cut: Vec::new(), copies: None, uplink_faults: BTreeMap::new() };
        for host in hosts.chars() {
            site.connect(host, ProtocolVersion::NEWEST);
        }
        site.wait(11);
        site
    }

    fn connect(&mut self, host: char, protocol: ProtocolVersion) {
        let bridge_mappings = [("lan".parse().unwrap(), "br-lan".into())].into();
        let profile = AgentProfile { bridge_mappings, protocol, ..profile(AgentKind::LoadBalancer, &host.to_string()) };
        self.rig.step(Input::Hello(link_of(host), None, Hello { profile, seen: Epoch::default() }));
        self.rig.step(Input::Message(link_of(host), ToController::Inventory(Vec::new())));
    }

    fn deploy_on_lan(&mut self, more: serde_json::Value) -> LoadBalancerId {
        let id = deploy(&mut self.rig, with(json!({ "vip_subnet_id": self.lan }), more));
        self.wait(2);
        id
    }

    fn lose_power(&mut self, host: char) {
        self.cut.extend([(host, HostNetwork::Underlay), (host, lan())]);
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.rig.seconds += 1;
            for host in self.heard.chars() {
                let message = self.testimony(host).map_or(ToController::Heartbeat, ToController::Witnessed);
                self.rig.step(Input::Message(link_of(host), message));
            }
            self.rig.step(Input::Tick);
        }
    }

    fn testimony(&self, witness: char) -> Option<Testimony> {
        let finding = |target: &ProbeTarget| {
            let Some(network) = target.host_network() else { return Some((target.clone(), self.copies?)) };
            let mut ends = target.host().into_iter().flat_map(|host| host.chars()).chain([witness]);
            let is_cut = ends.any(|host| self.cut.contains(&(host, network.clone())));
            Some((target.clone(), if is_cut { Reach::Unanswered } else { Reach::Answered }))
        };
        let findings = self.rig.watches.get(&link_of(witness))?.targets.iter().filter_map(finding).collect();
        let uplink_faults = self.uplink_faults.get(&witness).map(|fault| (lan(), fault.clone())).into_iter().collect();
        Some(Testimony { findings, uplink_faults })
    }

    fn state(&self, id: LoadBalancerId) -> (String, ProvisioningStatus, OperatingStatus) {
        let operating = self.rig.records().get(id).unwrap().operating_status(self.rig.plugin.snapshot());
        (hosts(&self.rig, id), self.rig.status(id).unwrap(), operating)
    }

    #[track_caller]
    fn assert_reason_has(&self, id: LoadBalancerId, words: &str) {
        assert!(self.rig.reason(id).contains(words), "{}", self.rig.reason(id));
    }
}

#[test]
fn a_copy_that_serves_stays_without_its_agent_until_an_administrator_moves_it() {
    let mut site = Site::new("abc");
    let [_, id] = [(); 2].map(|()| deploy(&mut site.rig, json!({})));
    site.heard = "ac";
    site.wait(300);
    assert_eq!(site.state(id), ("b".into(), Active, OperatingStatus::Online));
    site.assert_reason_has(id, "Its host, b, runs, but the agent there is not answering.");

    site.rig.listener(id, "TCP", 81);
    site.wait(31);
    assert_eq!(site.state(id), ("b".into(), Error, OperatingStatus::Online));
    site.rig.run::<LoadBalancer>(Action::FailOver(id, None)).unwrap();
    answer(&mut site.rig);
    assert_eq!(site.state(id), ("c".into(), Active, OperatingStatus::Online));
}

#[test]
fn a_dead_host_is_given_up_before_its_agent_counts_as_down() {
    let mut site = Site::new("abc");
    let id = deploy(&mut site.rig, json!({}));
    site.heard = "bc";
    site.lose_power('a');
    site.wait(2);
    assert_eq!(hosts(&site.rig, id), "ab");
    answer(&mut site.rig);
    let history = json!(Vec::from_iter(site.rig.records().under::<HistoryEntry, _>(id))).to_string();
    assert!(history.contains("It was moved from a to b. Its host, a, does not answer"), "{history}");
}

#[test]
fn a_copy_without_its_agent_moves_once_it_stops_answering() {
    for (reach, words) in [(Reach::Refused, "has lost its haproxy"), (Reach::Unanswered, "no longer answers")] {
        let mut site = Site::new("abc");
        let id = site.deploy_on_lan(json!({}));
        (site.heard, site.copies) = ("bc", Some(Reach::Answered));
        site.wait(20);
        assert_eq!(hosts(&site.rig, id), "a");
        site.copies = Some(reach);
        site.wait(1);
        assert_eq!(hosts(&site.rig, id), "ab");
        site.assert_reason_has(id, words);
    }
}

#[test]
fn a_copy_on_a_physical_network_stays_when_its_host_loses_only_the_other_hosts_and_the_controller() {
    let mut site = Site::new("abc");
    let on_lan = site.deploy_on_lan(json!({}));
    site.heard = "bc";
    site.cut.push(('a', HostNetwork::Underlay));
    site.wait(100);
    assert_eq!(site.state(on_lan), ("a".into(), Active, OperatingStatus::Online));
}

#[test]
fn a_pair_is_not_active_while_the_copy_of_a_silent_agent_lacks_a_change() {
    let mut site = Site::new("ab");
    let pair = as_pair(&mut site.rig);
    let id = deploy(&mut site.rig, pair);
    site.heard = "b";
    site.wait(20);
    site.rig.listener(id, "TCP", 81);
    answer(&mut site.rig);
    site.wait(10);
    assert_eq!(site.state(id), ("ab".into(), PendingUpdate, OperatingStatus::Online));

    site.lose_power('a');
    site.wait(2);
    answer(&mut site.rig);
    assert_eq!(site.state(id), ("ab".into(), Active, OperatingStatus::Degraded));
}

#[test]
fn a_pair_is_down_while_the_copy_that_has_its_vip_has_neither_an_agent_nor_a_proxy() {
    let mut site = Site::new("ab");
    let pair = as_pair(&mut site.rig);
    let id = site.deploy_on_lan(pair);
    (site.heard, site.copies) = ("b", Some(Reach::Refused));
    site.wait(20);
    site.rig.listener(id, "TCP", 81);
    answer(&mut site.rig);
    assert_eq!(site.state(id), ("ab".into(), PendingUpdate, OperatingStatus::Error));
}

#[test]
fn disabling_its_port_does_not_move_a_copy_from_a_silent_agent() {
    let mut site = Site::new("abc");
    let id = site.deploy_on_lan(json!({}));
    site.heard = "bc";
    site.wait(20);
    let port = site.rig.records().get(id).unwrap().vips[0].port;
    site.rig.run::<Port>(Action::UpdatePort(port, request(json!({ "admin_state_up": false })))).unwrap();
    site.wait(10);
    assert_eq!(hosts(&site.rig, id), "a");
}

#[test]
fn every_port_of_an_old_agents_host_must_answer_once_one_has() {
    let mut site = Site::new("bc");
    site.connect('a', ProtocolVersion::V1);
    site.heard = "abc";
    site.deploy_on_lan(json!({}));
    site.wait(2);
    let watch = &site.rig.watches[&link_of('b')];
    assert!(matches!(watch.answered_before.first(), Some(ProbeTarget::Port(host, _)) if &**host == "a"), "{watch:?}");
}

#[test]
fn a_lost_copy_that_answers_again_holds_changes_up_again() {
    let mut site = Site::new("ab");
    let pair = as_pair(&mut site.rig);
    let id = site.deploy_on_lan(pair);
    site.heard = "b";
    site.lose_power('a');
    site.wait(6);
    answer(&mut site.rig);
    assert_eq!(site.rig.status(id), Some(Active));
    site.cut.clear();
    site.copies = Some(Reach::Answered);
    site.wait(2);
    answer(&mut site.rig);
    assert_eq!(site.rig.status(id), Some(PendingUpdate));
}

#[test]
fn a_host_without_a_carrier_loses_its_singles_and_gets_no_more_and_its_pairs_are_degraded() {
    let mut site = Site::new("ab");
    let pair = as_pair(&mut site.rig);
    let single = site.deploy_on_lan(json!({}));
    let pair = site.deploy_on_lan(pair);
    site.uplink_faults.insert('a', "eth1 has no carrier".into());
    site.wait(1);
    answer(&mut site.rig);
    assert_eq!(site.state(single), ("b".into(), Active, OperatingStatus::Online));
    assert_eq!(site.state(pair).2, OperatingStatus::Degraded);
    site.assert_reason_has(pair, "a, is cut off from the physical network lan: eth1 has no carrier.");
    let new = site.deploy_on_lan(json!({}));
    assert_eq!(hosts(&site.rig, new), "b");
}

#[test]
fn a_move_begins_with_the_evidence_and_does_not_wait_for_the_next_pulse() {
    let mut site = Site::new("abc");
    let id = site.deploy_on_lan(json!({}));
    site.uplink_faults.insert('a', "eth1 has no carrier".into());
    let testimony = site.testimony('a').unwrap();
    site.rig.step(Input::Message(link_of('a'), ToController::Witnessed(testimony)));
    assert_eq!(hosts(&site.rig, id), "a");

    let mut soon = at(site.rig.seconds);
    soon.uptime = soon.uptime + REVIEW_AFTER;
    while site.rig.plugin.deadline().is_some_and(|deadline| deadline <= soon.uptime) {
        site.rig.plugin.handle(soon, Input::Tick);
    }
    assert_eq!(hosts(&site.rig, id), "ab");
}

#[test]
fn a_witness_that_is_cut_off_itself_moves_nothing_but_its_own() {
    let mut site = Site::new("abc");
    let ids = [(); 3].map(|()| site.deploy_on_lan(json!({})));
    site.cut.push(('b', lan()));
    site.wait(2);
    answer(&mut site.rig);
    assert_eq!(ids.map(|id| hosts(&site.rig, id)), ["a", "a", "c"]);
}

#[test]
fn a_lone_host_that_its_gateway_no_longer_answers_does_not_claim_to_serve() {
    let mut site = Site::new("a");
    let on_lan = site.deploy_on_lan(json!({}));
    let on_tunnels = deploy(&mut site.rig, json!({}));
    let reason = |site: &Site, id: LoadBalancerId| {
        site.rig.records().get(id).unwrap().serving(site.rig.plugin.snapshot(), Default::default()).reason()
    };
    let before = [on_lan, on_tunnels].map(|id| reason(&site, id));

    site.cut.push(('a', lan()));
    site.wait(2);
    assert_eq!(
        reason(&site, on_lan).unwrap(),
        "The gateway on the physical network lan no longer answers a. Either that host is cut off, or the gateway is down."
    );
    assert_eq!(reason(&site, on_tunnels), before[1]);
    assert_eq!(site.state(on_lan), ("a".into(), Active, OperatingStatus::Online));

    site.cut.clear();
    site.wait(2);
    assert_eq!(reason(&site, on_lan), before[0]);
}

#[test]
fn the_first_host_to_get_its_carrier_back_is_not_given_the_others_load_balancers() {
    let mut site = Site::new("abc");
    let ids = [(); 3].map(|()| site.deploy_on_lan(json!({})));
    site.uplink_faults = "abc".chars().map(|host| (host, "eth1 has no carrier".into())).collect();
    site.wait(30);
    assert_eq!(site.state(ids[0]).2, OperatingStatus::Error);
    for host in "abc".chars() {
        site.uplink_faults.remove(&host);
        site.wait(3);
    }
    assert_eq!(ids.map(|id| hosts(&site.rig, id)), ["a", "b", "c"]);
}

#[test]
fn hosts_that_fall_together_are_held_for_a_minute_unless_those_that_are_left_reach_each_other() {
    for (all, left, wait) in [("abc", "c", 62), ("abcde", "de", 3)] {
        let mut site = Site::new(all);
        let id = deploy(&mut site.rig, json!({}));
        site.heard = left;
        for host in all.chars().filter(|host| !left.contains(*host)) {
            site.lose_power(host);
        }
        site.wait(wait - wait.min(5));
        assert_eq!(hosts(&site.rig, id), "a");
        site.wait(wait.min(5));
        assert_eq!(hosts(&site.rig, id).len(), 2, "{all}");
    }
}

#[test]
fn a_new_leader_does_not_wait_for_a_host_that_died_half_a_minute_before() {
    let mut site = Site::new("abc");
    let id = deploy(&mut site.rig, json!({}));
    site.heard = "ab";
    site.lose_power('c');
    site.wait(30);
    site.rig.restart_from(site.rig.commits.len());
    site.heard = "b";
    site.lose_power('a');
    site.connect('b', ProtocolVersion::NEWEST);
    site.wait(3);
    assert_eq!(hosts(&site.rig, id), "ab");
}

#[test]
fn no_change_is_active_while_an_old_copy_answers_on_a_physical_network() {
    let mut site = Site::new("abc");
    let id = site.deploy_on_lan(json!({}));
    let old = site.rig.records().get(id).unwrap().placements[0].id;
    site.heard = "bc";
    site.wait(10);
    disable(&mut site.rig, "a");
    answer(&mut site.rig);
    site.copies = Some(Reach::AnsweredTwice);
    site.wait(2);
    assert_eq!(site.state(id), ("b".into(), Active, OperatingStatus::Degraded));
    assert!(site.rig.watches[&link_of('b')].replaced.values().any(|copies| copies.contains(&old)));

    let listener = site.rig.listener(id, "TCP", 81);
    answer(&mut site.rig);
    assert_eq!((site.rig.status(id), site.rig.status(listener)), (Some(Error), Some(Error)));
    site.assert_reason_has(id, "Its old copy on a still answers");
    site.copies = Some(Reach::Answered);
    site.wait(1);
    assert_eq!(site.state(id), ("b".into(), Active, OperatingStatus::Online));
}

#[test]
fn a_copy_that_the_store_never_placed_has_its_address_probed_so_that_the_switch_learns_of_the_right_one() {
    let mut site = Site::new("ab");
    site.rig.load_balancer(json!({ "vip_subnet_id": site.lan }));
    let spare = inventory_entry(&site.rig.last_order());
    answer(&mut site.rig);
    let is_probed = |site: &Site| {
        site.rig.watches[&link_of('a')].targets.iter().any(|target| matches!(target, ProbeTarget::Moved(_)))
    };
    site.rig.step(Input::Message(link_of('b'), ToController::Inventory(vec![spare])));
    assert!(is_probed(&site));
    assert_eq!(answer(&mut site.rig), ["b: remove"]);
    site.wait(1);
    assert!(!is_probed(&site));
}

#[test]
fn a_copy_that_the_store_never_placed_is_named_while_it_answers_without_its_agent() {
    let mut site = Site::new("abc");
    let id = site.rig.load_balancer(json!({ "vip_subnet_id": site.lan }));
    let spare = inventory_entry(&site.rig.last_order());
    answer(&mut site.rig);
    site.rig.step(Input::Message(link_of('b'), ToController::Inventory(vec![spare])));
    site.heard = "ac";
    site.copies = Some(Reach::AnsweredTwice);
    site.wait(7);
    assert_eq!(site.state(id), ("a".into(), Active, OperatingStatus::Degraded));
    site.assert_reason_has(id, "Its old copy on b still answers");
    site.copies = Some(Reach::Answered);
    site.wait(1);
    assert_eq!(site.state(id), ("a".into(), Active, OperatingStatus::Online));
}

/// "a" is the network's gateway, and "b" gets a machine.
#[test]
fn no_change_is_active_while_an_old_copy_may_serve_the_machines_on_its_host() {
    for (index, host, others) in [(0, 'a', "bc"), (1, 'b', "ac")] {
        let mut site = Site::new("abc");
        let id = [(); 2].map(|()| deploy(&mut site.rig, json!({})))[index];
        let network = site.rig.records().get(id).unwrap().vips[0].network;
        let machine = json!({ "network_id": network, "binding:host_id": "b" });
        site.rig.run::<Port>(Action::CreatePort(request(machine))).unwrap();
        site.heard = others;
        site.wait(10);
        site.rig.run::<LoadBalancer>(Action::FailOver(id, None)).unwrap();
        answer(&mut site.rig);
        assert_eq!(site.state(id), ("c".into(), Active, OperatingStatus::Online));

        let listener = site.rig.listener(id, "TCP", 81);
        answer(&mut site.rig);
        assert_eq!((site.rig.status(id), site.rig.status(listener)), (Some(Error), Some(Error)));
        site.assert_reason_has(id, &format!("Its old copy on {host} may still serve the machines on that host"));
        site.lose_power(host);
        site.wait(3);
        assert_eq!(site.rig.status(id), Some(Active));
    }
}

#[test]
fn a_listener_that_the_old_copy_refused_is_not_active_while_that_copy_may_serve() {
    let mut site = Site::new("abc");
    let id = deploy(&mut site.rig, json!({}));
    let listener = site.rig.listener(id, "TCP", 81);
    let order = site.rig.orders.remove(0);
    let link = site.rig.recipients.remove(0);
    let outcome = Outcome::Applied(vec![(Part::Listener(listener), "No.".into())]);
    site.rig.step(Input::Message(link, ToController::Report(Report::new(id, order.stamp, outcome))));
    site.heard = "bc";
    site.wait(10);
    site.rig.run::<LoadBalancer>(Action::FailOver(id, None)).unwrap();
    answer(&mut site.rig);
    assert_eq!(site.rig.status(listener), Some(Error));
    site.assert_reason_has(id, "Its old copy on a may still serve the machines on that host");
    site.lose_power('a');
    site.wait(3);
    assert_eq!(site.rig.status(listener), Some(Active));
}

#[test]
fn probes_do_not_grow_with_load_balancers() {
    let mut site = Site::new("abc");
    let mut targets_with = |count| {
        (0..count).for_each(|_| _ = site.deploy_on_lan(json!({})));
        site.rig.watches.values().map(|watch| watch.targets.len()).sum::<usize>()
    };
    assert_eq!(targets_with(6), targets_with(30));
}

#[test]
fn an_agent_of_the_first_protocol_is_watched_and_is_asked_to_watch_nothing() {
    let mut site = Site::new("bc");
    site.connect('a', ProtocolVersion::V1);
    site.heard = "abc";
    let id = deploy(&mut site.rig, json!({}));
    site.wait(2);
    site.heard = "bc";
    site.wait(30);
    assert_eq!(site.state(id), ("a".into(), Active, OperatingStatus::Online));
    assert!(!site.rig.watches.contains_key(&link_of('a')));
}

#[test]
fn an_agent_that_is_too_old_for_a_load_balancer_is_not_given_it_and_is_relieved_of_it() {
    let older = ProtocolVersion(ProtocolVersion::V1.0 - 1);
    let mut site = Site::new("a");
    let id = deploy(&mut site.rig, json!({}));
    site.connect('a', older);
    site.wait(1);
    assert!(site.rig.orders.is_empty());
    site.assert_reason_has(id, "the agent on a is too old for");

    site.connect('b', ProtocolVersion::NEWEST);
    site.heard = "ab";
    site.wait(1);
    answer(&mut site.rig);
    let new = [(); 2].map(|()| deploy(&mut site.rig, json!({})));
    assert_eq!([id, new[0], new[1]].map(|id| hosts(&site.rig, id)), ["b"; 3]);
}
