//! The link between a controller and an agent. What decodes is given to the machine that would get it.

use std::collections::VecDeque;
use std::io::Cursor;
use std::time::Duration;

use futures::StreamExt;
use lbaasd_core::agent::{Device, Event, Finding, LoadBalancerAgent, Task, Work};
use lbaasd_core::l2::{L2Agent, SwitchEvent};
use lbaasd_core::machine::Machine;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Effect, Input};
use lbaasd_core::protocol::*;
use lbaasd_core::state::{Records, Row};
use lbaasd_core::testing::{LINK, at, inventory_entry, profile};
use lbaasd_core::{Json, to_json};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stage::{L2_LINK, STAGE, block_on, controller, hello, read_everything};
use super::{assert_round_trip, haproxy};
use crate::io::codec::{ByteStream, Frames};
use crate::io::remote::{Acceptor, greet};

const TOKEN: &str = "token";

/// The bytes as they are, and each of their lines in a frame, since few changes leave a length right.
fn streams(bytes: &[u8]) -> [impl ByteStream; 2] {
    let frame = |line: &[u8]| [&(line.len() as u32).to_be_bytes(), line].concat();
    [bytes.to_vec(), bytes.split(|byte| *byte == b'\n').flat_map(frame).collect()]
        .map(|bytes| tokio::io::join(Cursor::new(bytes), tokio::io::sink()))
}

/// As far as the first that breaks the link.
fn messages<T: Json + Serialize + DeserializeOwned + 'static>(bytes: &[u8]) -> Vec<T> {
    let read = |stream| {
        futures::executor::block_on_stream(Frames::new(stream).into_link::<T, T>(ProtocolVersion::NEWEST).stream.fuse())
    };
    let messages = streams(bytes).into_iter().flat_map(|stream| read(stream).map_while(Result::ok));
    messages.inspect(assert_round_trip).collect()
}

fn lines<T: Serialize>(messages: &[T]) -> String {
    messages.iter().map(to_json).collect::<Vec<_>>().join("\n")
}

/// Both ends of it. A stranger gets in only with the token, and under a name that is one.
pub fn greeting(bytes: &[u8]) -> bool {
    block_on(async {
        let (controller, running) = controller(&STAGE.rig).await;
        tokio::spawn(running);
        let reception = Acceptor { controller, key: PublicKey("00".into()), part_bytes: PART_BYTES };
        let mut is_taken = false;
        for stream in streams(bytes) {
            let admitted = reception.admit(stream, &PublicKey("01".into()), Some(&SecretBytes::new(TOKEN))).await;
            if let Ok(Some(_)) = admitted {
                let greeting = messages::<Greeting>(bytes).remove(0);
                assert_eq!(greeting.join_token.unwrap().reveal(), TOKEN.as_bytes());
                assert!(
                    greeting.host.parse::<HostName>().is_ok() && negotiate(&greeting.protocols, &PROTOCOLS).is_ok()
                );
                is_taken = true;
            }
        }
        for stream in streams(bytes) {
            is_taken |= greet(stream, "a".parse().unwrap(), None).await.is_ok();
        }
        is_taken
    })
}

pub fn greetings() -> Vec<String> {
    let greeting =
        Greeting { protocols: PROTOCOLS, host: "c".parse().unwrap(), join_token: Some(SecretBytes::new(TOKEN)) };
    let admission = Admission::Admitted {
        protocol: *PROTOCOLS.end(),
        controller: PublicKey("00".into()),
        part_bytes: Some(PART_BYTES),
    };
    vec![to_json(&greeting), to_json(&admission)]
}

/// The plugin goes on, and commits and sends only what can be read again.
pub fn to_controller(bytes: &[u8]) -> bool {
    let messages = messages::<ToController>(bytes);
    if messages.is_empty() {
        return false;
    }
    let mut plugin = STAGE.rig.plugin.clone();
    let inputs = messages.into_iter().map(|message| match message {
        ToController::Hello(hello) if hello.profile.kind == AgentKind::L2 => Input::Hello(L2_LINK, None, hello),
        ToController::Hello(hello) => Input::Hello(LINK, None, hello),
        ToController::PortsUp(_) | ToController::PortStatus { .. } | ToController::PortFilters(_) => {
            Input::Message(L2_LINK, message)
        }
        _ => Input::Message(LINK, message),
    });
    for (seconds, input) in inputs.map(|input| (0, input)).chain([1, 2].map(|seconds| (seconds, Input::Tick))) {
        for effect in plugin.handle(at(seconds), input) {
            match effect {
                Effect::Commit(changes) => {
                    let rows =
                        changes.into_iter().filter_map(|it| Some(Row { kind: it.kind.0.into(), json: it.json? }));
                    Records::load(rows).unwrap();
                }
                Effect::Send(_, message) => assert_round_trip(&message),
                _ => {}
            }
        }
    }
    read_everything(&plugin);
    true
}

pub fn of_agents() -> Vec<String> {
    use ToController::*;
    let observation = Observation { reloads: 1, measurement: haproxy::measurement(), ..Observation::default() };
    let held = InventoryEntry { observation: observation.clone(), ..inventory_entry(&STAGE.order) };
    let orphan = inventory_entry(&Order { id: Id::new(uuid::Uuid::max()), ..Order::clone(&STAGE.order) });
    let pending = STAGE.rig.orders.iter().zip(&STAGE.rig.recipients).rfind(|(_, link)| **link == LINK).unwrap().0;
    let report = |outcome| Report(self::Report { outcome, ..inventory_entry(pending).report });
    let refused = pending.spec.iter().flat_map(|spec| spec.proxy.parts()).map(|part| (part, "no".into()));
    let port = *STAGE.wiring.ports.keys().next().unwrap();
    vec![
        lines(&[Hello(hello(AgentKind::LoadBalancer)), Inventory(vec![held, orphan]), Heartbeat]),
        lines(&[InventoryDigest(Digest::default())]),
        lines(&[Hello(hello(AgentKind::L2)), PortsUp([port].into()), PortStatus { port, up: false }]),
        lines(&[Hello(hello(AgentKind::L2)), PortFilters([(port, Some(Digest::default()))].into())]),
        lines(&[report(Outcome::Failed("no".into())), report(Outcome::Applied(refused.collect()))]),
        lines(&[Observed(STAGE.order.id, observation.clone()), Observed(STAGE.order.id, observation)]),
    ]
}

/// Both agents, on a host that is empty and on which every task succeeds.
pub fn to_agent(bytes: &[u8]) -> bool {
    // What an agent only partly understands must not end it either.
    for line in bytes.split(|byte| *byte == b'\n') {
        drop(ToAgent::read(line));
    }
    let messages = messages::<ToAgent>(bytes);
    if messages.is_empty() {
        return false;
    }
    let timing = AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) };
    let agent =
        LoadBalancerAgent::start(profile(AgentKind::LoadBalancer, "a"), timing, Default::default(), Vec::new(), at(0));
    obey(agent, &messages, |task| match task {
        Task::Work(id, Work::Inspect) => Event::Finished(id, Ok(Finding::Device(Device::default()))),
        Task::Work(id, Work::Measure) => Event::Finished(id, Ok(Finding::Measurement(Measurement::default()))),
        Task::Work(id, Work::Step(_)) => Event::Finished(id, Ok(Finding::Stepped)),
        Task::Probe(id, probe) => Event::Probed(id, probe.id, Vec::new()),
        Task::Peer(_) => Event::Peered(None),
    });
    obey(L2Agent::start(profile(AgentKind::L2, "a"), timing, None, at(0)), &messages, |task| {
        SwitchEvent::Finished(
            task.target(),
            Ok(task.subject().map(|link| (link.clone(), Default::default())).into_iter().collect()),
        )
    });
    true
}

fn obey<E, T>(
    mut agent: impl Machine<Input = AgentInput<E>, Effect = AgentEffect<T>>,
    messages: &[ToAgent],
    run: impl Fn(T) -> E,
) {
    // This host never changes, so an agent may go on trying.
    const MOST_TASKS: usize = 30;
    let inputs = messages.iter().map(|message| (0, AgentInput::Message(message.clone())));
    for (seconds, input) in inputs.chain([1, 7].map(|seconds| (seconds, AgentInput::Tick))) {
        let mut effects = VecDeque::from(agent.handle(at(seconds), input));
        for _ in 0..MOST_TASKS {
            match effects.pop_front() {
                Some(AgentEffect::Run(task)) => effects.extend(agent.handle(at(seconds), AgentInput::Host(run(task)))),
                Some(AgentEffect::Send(message)) => assert_round_trip(&message),
                Some(AgentEffect::Probe(_)) => {}
                None => break,
            }
        }
    }
    agent.handle(at(7), AgentInput::Tick);
    assert!(agent.deadline().is_none_or(|deadline| deadline > at(7).uptime), "the agent would never sleep");
}

pub fn of_controller() -> Vec<String> {
    let welcome = ToAgent::Welcome(STAGE.order.stamp.version.epoch, Duration::from_secs(1));
    let ports = STAGE.wiring.ports.iter().take(2).zip([true, false]);
    let ports = ports.map(|((id, port), stays)| (*id, stays.then(|| port.clone()))).collect();
    let messages = [
        vec![ToAgent::Credit(1), ToAgent::SendInventory, ToAgent::Heartbeat, ToAgent::Refused("no".into())],
        vec![ToAgent::Order(STAGE.order.clone())],
        vec![ToAgent::Order(STAGE.rig.last_order())],
        vec![ToAgent::Wiring(STAGE.wiring.clone()), ToAgent::Ports(ports)],
    ];
    messages.map(|rest| lines(&[vec![welcome.clone()], rest].concat())).into()
}
