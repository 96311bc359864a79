use super::*;
use crate::model::{AgentKind, Epoch};
use crate::testing::{at, profile, tunnel_end};

/// A witness with a controller, and the hosts "b" and "c" to watch.
struct Rig {
    witness: Witness,
    uplink: Uplink,
    now: Uptime,
    testimony: Testimony,
}

impl Rig {
    fn new() -> Self {
        let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) };
        let mut uplink = Uplink::new(profile(AgentKind::L2, "a"), timing, Epoch::default());
        let welcome = AgentInput::<()>::Message(ToAgent::Welcome(Epoch::default(), timing.heartbeat));
        uplink.handle::<(), ()>(at(0).uptime, welcome, &mut Vec::new());
        let mut witness = Witness::default();
        let targets = ["b", "c"].map(|host| ProbeTarget::Host(host.parse().unwrap(), tunnel_end(host)));
        witness.on_watch(Watch { targets: targets.into(), ..Watch::default() });
        Self { witness, uplink, now: at(0).uptime, testimony: Testimony::default() }
    }

    /// Returns what it then says of each host: `+` answered, `-` lost.
    fn rounds(&mut self, count: usize, answering: &str, pause: Duration) -> String {
        for _ in 0..count {
            let mut effects: Vec<AgentEffect<()>> = Vec::new();
            self.now = self.now + pause;
            self.witness.poll(self.now, false, &self.uplink, &mut effects);
            let Some(AgentEffect::Probe(round)) = effects.pop() else { panic!("no round was begun") };
            let answer = |target: ProbeTarget| {
                let answers = answering.contains(&**target.host().unwrap());
                (target, Some(if answers { Reach::Answered } else { Reach::Unanswered }))
            };
            let answers = round.targets.into_iter().map(answer).collect();
            self.witness.on_probed(self.now, RoundResult { answers, ..RoundResult::default() });
            self.witness.poll(self.now, false, &self.uplink, &mut effects);
            if let Some(AgentEffect::Send(ToController::Witnessed(testimony))) = effects.pop() {
                self.testimony = testimony;
            }
        }
        let sign = |reach| if reach == Reach::Answered { '+' } else { '-' };
        self.testimony.findings.iter().map(|(it, reach)| format!("{}{}", it.host().unwrap(), sign(*reach))).collect()
    }

    fn connectivity(&self) -> Connectivity {
        self.witness.connectivity(Id::new(uuid::Uuid::nil()))
    }
}

#[test]
fn a_host_is_lost_after_five_probes_however_long_those_take() {
    for pause in [ROUND, Duration::from_secs(60)] {
        let mut rig = Rig::new();
        assert_eq!(rig.rounds(1, "bc", pause), "b+c+");
        assert_eq!(rig.rounds(1, "c", pause), "b+c+");
        assert_eq!(rig.rounds(3, "c", pause), "c+");
        assert_eq!(rig.rounds(1, "c", pause), "b-c+");
        assert_eq!(rig.rounds(1, "bc", pause), "b+c+");
    }
}

#[test]
fn nothing_is_said_of_a_host_that_never_answered_this_witness_or_another() {
    let mut rig = Rig::new();
    assert_eq!(rig.rounds(20, "c", ROUND), "c+");
    let answered_before = [ProbeTarget::Host("b".parse().unwrap(), tunnel_end("b"))].into();
    rig.witness.on_watch(Watch { answered_before, ..rig.witness.watch.clone().unwrap() });
    assert_eq!(rig.rounds(1, "c", ROUND), "b-c+");
}

#[test]
fn after_its_own_outage_a_witness_gives_the_others_time_to_return() {
    let mut rig = Rig::new();
    rig.rounds(1, "bc", ROUND);
    assert_eq!((rig.rounds(10, "", ROUND), rig.connectivity()), ("b-c-".into(), Connectivity::Isolated));
    assert_eq!((rig.rounds(15, "c", ROUND), rig.connectivity()), ("c+".into(), Connectivity::Connected));
    assert_eq!(rig.rounds(5, "c", ROUND), "b-c+");
}

#[test]
fn losing_its_only_peer_does_not_tell_a_host_that_it_is_the_one_cut_off() {
    let mut rig = Rig::new();
    rig.rounds(1, "b", ROUND);
    rig.rounds(10, "", ROUND);
    assert_eq!(rig.connectivity(), Connectivity::Unsure);
}

#[test]
fn a_bridge_is_judged_by_its_cards_and_not_by_its_virtual_machines() {
    let port = |name: &str, is_hardware, carrier| BridgePort { name: name.into(), is_hardware, carrier };
    let fault = |ports: &[BridgePort]| bridge_fault("br0", ports).unwrap_or_default();
    assert_eq!(
        fault(&[port("vm", false, Some(true)), port("eth1", true, Some(false))]),
        "eth1, the uplink of br0, has no carrier"
    );
    assert_eq!(fault(&[port("eth1", true, Some(false)), port("eth2", true, Some(true))]), "");
    assert_eq!(fault(&[port("veth", false, None)]), "veth is no longer a port of br0");
    assert_eq!(fault(&[]), "");
}
