//! A scenario is plain data, and every step is legal in every state. So any part of one is a
//! scenario too, which is what lets a failure shrink.

mod fault;

use lbaasd_core::enum_with_all;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::fakes::process::Rates;

pub use self::fault::Fault;
use super::workload::Intent;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// For all that the steps leave open: delays, ids, and when the rates strike.
    pub seed: u64,
    pub hosts: usize,
    /// With more than one, they share the store under a lease.
    #[serde(default = "one")]
    pub controllers: usize,
    /// Every second host speaks only the first protocol.
    #[serde(default)]
    pub has_old_agents: bool,
    /// No host answers a ping, so most moves go by silence alone.
    #[serde(default)]
    pub drops_pings: bool,
    /// The VIPs are on a physical network, and not on tunnels.
    #[serde(default)]
    pub is_on_lan: bool,
    /// Calls set any field of a resource, and not only the few that make calls meet each other.
    #[serde(default)]
    pub varies_settings: bool,
    /// The controller runs inside a fake OpenStack. Only the seed, the rates and the steps count there.
    #[serde(default)]
    pub in_cloud: bool,
    /// The VIPs are on a network that is announced by BGP, over the LAN.
    #[serde(default)]
    pub is_announced: bool,
    /// Calls that may be under way at once.
    pub clients: usize,
    pub rates: Rates,
    pub steps: Vec<Step>,
}

fn one() -> usize {
    1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Waits for a free client and a controller that is up, but not for the answer.
    Call {
        intent: Intent,
        pick: u8,
        knob: u16,
        over_http: bool,
    },
    /// Inside OpenStack. The knob seeds the choice of what to work on, and of the values.
    CloudCall {
        intent: CloudIntent,
        knob: u16,
    },
    /// On an announced network. The knob chooses what to work on, and the values.
    Announced {
        intent: AnnouncedIntent,
        knob: u16,
    },
    Wait {
        ms: u32,
    },
    /// Sends a request to every port of every load balancer.
    Traffic,
    /// `pick` chooses the host or the load balancer. What lasts, ends after `ms`.
    Fault {
        fault: Fault,
        pick: u8,
        ms: u32,
    },
}

impl Scenario {
    /// Each seed leaves out many intents and faults. A rare interplay is likelier in a run that
    /// has few kinds of event than in one that has all of them.
    pub fn generate(seed: u64) -> Self {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let for_all = Vec::from_iter(Intent::ALL.iter().copied().filter(|it| !it.needs_new_agents()));
        let mut intents = swarm(&mut dice, &for_all, 0.75);
        let has_old_agents = seed % 13 == 3;
        if seed % 7 == 5 && !has_old_agents {
            intents.extend(Intent::OF_ROUTES.repeat(6));
        }
        let has_an_operator = seed % 19 == 11 && !has_old_agents;
        if has_an_operator {
            intents.extend(Intent::OF_OPERATORS.repeat(3).into_iter().chain([Intent::ChangeTopology; 9]));
        }
        intents.extend([Intent::CreateTree, Intent::CreatePool, Intent::CreateMember]);
        if intents.contains(&Intent::CreateFromCatalog) {
            intents.extend([Intent::StockCatalog; 2]);
        }
        // These take several calls to get anywhere.
        for intent in [Intent::CreatePair, Intent::Route, Intent::UseV1] {
            intents.extend([intent; 3].into_iter().filter(|_| intents.contains(&intent)).collect::<Vec<_>>());
        }
        let (of_several, usual): (Vec<Fault>, Vec<Fault>) = Fault::ALL.iter().partition(|it| it.needs_several());
        let mut faults = swarm(&mut dice, &usual, 0.3);
        let controllers = if seed % 5 == 4 { dice.random_range(2..=3) } else { 1 };
        if controllers > 1 {
            faults.extend(swarm(&mut dice, &of_several, 0.7));
            faults.extend(swarm(&mut dice, &[Fault::PauseController, Fault::CrashController], 0.7));
        }
        if faults.contains(&Fault::RestoreBackup) {
            faults.push(Fault::TakeBackup);
        }
        let mut rates = Rates::default();
        for (rate, highest) in rates.each_mut().into_iter().zip([150, 40, 40, 120, 15, 80, 15]) {
            *rate = if dice.random_bool(0.3) { dice.random_range(1..=highest) } else { 0 };
        }
        // A change that is undone while half made is too rare to leave to chance.
        let is_fickle = seed % 8 == 7;
        if is_fickle {
            rates.step_half_done = 150;
            intents.extend([Intent::CreateListener; 20]);
        }
        let fault_chance = dice.random_range(0.05..0.6);
        let pause_chance = dice.random_range(0.3..0.9);
        let mut steps = Vec::new();
        for _ in 0..dice.random_range(30..=60) {
            let intent = one_of(&mut dice, &intents);
            steps.push(Step::Call { intent, pick: dice.random(), knob: dice.random(), over_http: dice.random() });
            let is_undone = is_fickle && intent == Intent::CreateListener;
            steps.extend(is_undone.then(|| Step::Wait { ms: dice.random_range(20..400) }));
            if is_undone || intent == Intent::CreateMember && dice.random_bool(0.3) {
                steps.push(Step::Call { intent: Intent::DeleteNewest, pick: 0, knob: 0, over_http: false });
            }
            while dice.random_bool(fault_chance) && !faults.is_empty() {
                steps.extend(dice.random_bool(0.5).then(|| Step::Wait { ms: dice.random_range(20..600) }));
                let longest = one_of(&mut dice, &[300, 3_000, 9_000, 9_000, 45_000]);
                let fault = one_of(&mut dice, &faults);
                steps.push(Step::Fault { fault, pick: dice.random(), ms: dice.random_range(20..longest) });
                steps.extend(fault.bait().map(|intent| Step::Call {
                    intent,
                    pick: dice.random(),
                    knob: dice.random(),
                    over_http: false,
                }));
            }
            if dice.random_bool(pause_chance) {
                let longest = one_of(&mut dice, &[100, 500, 500, 2_000, 2_000, 8_000]);
                steps.push(Step::Wait { ms: dice.random_range(20..longest) });
                steps.extend(dice.random_bool(0.4).then_some(Step::Traffic));
            }
        }
        let is_on_lan = matches!(seed % 11, 7 | 8);
        // Only the default network is made anew with the id that it had.
        steps.retain(|step| !(is_on_lan && matches!(step, Step::Fault { fault: Fault::EmptyDatabase, .. })));
        Self {
            seed,
            hosts: one_of(&mut dice, &[1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5, 6, 7, 8]).max(if has_an_operator {
                3
            } else {
                1
            }),
            controllers,
            has_old_agents,
            drops_pings: seed % 13 == 6,
            is_on_lan,
            clients: dice.random_range(1..=4),
            varies_settings: dice.random(),
            in_cloud: false,
            is_announced: false,
            rates,
            steps,
        }
    }

    /// A seed's run inside OpenStack.
    pub fn generate_in_cloud(seed: u64) -> Self {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut rates = Rates::default();
        for (rate, highest) in rates.each_mut().into_iter().zip([60, 30, 30, 100, 50, 100, 30]) {
            *rate = if dice.random_bool(0.5) { dice.random_range(1..=highest) } else { 0 };
        }
        let mut intents = swarm(&mut dice, CloudIntent::ALL, 0.7);
        intents.push(CloudIntent::Delete);
        let mut steps = Vec::new();
        for _ in 0..40 {
            steps.push(Step::CloudCall { intent: one_of(&mut dice, &intents), knob: dice.random() });
            steps.extend(one_of(&mut dice, &[None, Some(100), Some(500), Some(2_000)]).map(|ms| Step::Wait { ms }));
        }
        Self { in_cloud: true, rates, steps, ..Self::quiet(seed, 1) }
    }

    /// A seed's run on a network that is announced by BGP.
    pub fn generate_announced(seed: u64) -> Self {
        use Fault::*;
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut rates = Rates::default();
        for (rate, highest) in rates.each_mut().into_iter().zip([100, 30, 30, 100, 15, 60, 15]) {
            *rate = if dice.random_bool(0.3) { dice.random_range(1..=highest) } else { 0 };
        }
        let of_links = [Partition, IsolateHost, CutFromNetwork, ReconnectStorm, AllHostsSilent];
        let of_processes = [CrashController, CrashAgent, RebootHost, PauseAgent, DeleteAgent, FullHostDisk];
        let of_copies = [KillProxy, FussyProxy, DeleteLink, DeleteNamespace, FlipMemberHealth];
        let mut faults = swarm(&mut dice, &[&of_links[..], &of_processes, &of_copies].concat(), 0.4);
        faults.push(KillProxy);
        let mut intents = swarm(&mut dice, AnnouncedIntent::ALL, 0.7);
        intents.push(AnnouncedIntent::SetCopies);
        let mut steps = Vec::new();
        for _ in 0..25 {
            steps.push(Step::Announced { intent: one_of(&mut dice, &intents), knob: dice.random() });
            steps.push(Step::Wait { ms: one_of(&mut dice, &[50, 500, 2_000, 5_000]) });
            if dice.random_bool(0.4) {
                let ms = one_of(&mut dice, &[300, 3_000, 9_000, 30_000]);
                steps.push(Step::Fault { fault: one_of(&mut dice, &faults), pick: dice.random(), ms });
            }
        }
        Self { is_announced: true, is_on_lan: true, rates, steps, ..Self::quiet(seed, dice.random_range(2..=5)) }
    }

    /// One client, one controller, and no steps or faults yet.
    pub fn quiet(seed: u64, hosts: usize) -> Self {
        Self {
            seed,
            hosts,
            controllers: 1,
            has_old_agents: false,
            drops_pings: false,
            is_on_lan: false,
            varies_settings: false,
            in_cloud: false,
            is_announced: false,
            clients: 1,
            rates: Rates::default(),
            steps: Vec::new(),
        }
    }

    /// JSON with one step a line.
    pub fn to_json(&self) -> String {
        let steps: Vec<String> = self.steps.iter().map(|step| format!("  {}", lbaasd_core::to_json(step))).collect();
        let head = lbaasd_core::to_json(&Self { steps: Vec::new(), ..self.clone() });
        format!("{}\n{}\n]}}\n", head.trim_end_matches("]}"), steps.join(",\n"))
    }
}

/// A random part of `all`, with some repeated so that they come up more.
fn swarm<T: Copy>(dice: &mut ChaCha8Rng, all: &[T], chance: f64) -> Vec<T> {
    all.iter().flat_map(|item| vec![*item; usize::from(dice.random_bool(chance)) * dice.random_range(1..=3)]).collect()
}

fn one_of<T: Copy>(dice: &mut ChaCha8Rng, options: &[T]) -> T {
    options[dice.random_range(0..options.len())]
}

enum_with_all! {
    /// With nothing to work on, each creates a load balancer.
    CloudIntent {
        CreateWithAddress, CreateWithGroup, CreateWithPort, CreatePair, Trespass, AddMember, RemoveMember, AddListener,
        RemoveListener, FailOver, Delete,
    }
}

enum_with_all! {
    /// Calls, and the two faults that only BGP has. With nothing to work on, a call creates a load balancer.
    AnnouncedIntent {
        Create, SetCopies, SetForwarding, SetMembers, Toggle, FailOver, ToggleHost, Delete, KillBird, ToggleSession,
    }
}
