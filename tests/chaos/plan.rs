//! What a seed picks: the site, the calls and the faults.

use std::fmt;

use lbaasd::sim::Intent;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::faults::Fault;

pub const FAULTS_IN_A_RUN: usize = 3;
/// Chaos drains hosts itself, and the model does not say what the others do to traffic.
const LEFT_OUT: [Intent; 4] = [Intent::ToggleAgent, Intent::Route, Intent::Secure, Intent::UseV1];
/// A pair takes a profile and a flavor first.
const OPENING: [Intent; 5] =
    [Intent::CreateTree, Intent::CreatePair, Intent::CreatePair, Intent::CreatePair, Intent::CreateTree];
/// These change who is served, or by whom, so a copy that lacks one shows.
const FREQUENT: [Intent; 5] =
    [Intent::ReplaceMembers, Intent::Update, Intent::CreateMember, Intent::CreatePolicy, Intent::ReplaceMembers];

pub struct Plan {
    pub hosts: usize,
    /// The VIPs are on a physical network. Otherwise they are on tunnels.
    pub is_on_lan: bool,
    /// Two controllers share PostgreSQL. Otherwise one has SQLite.
    pub has_two_controllers: bool,
    pub opening: Vec<Call>,
    pub rounds: Vec<Round>,
}

pub struct Round {
    pub calls_before: Vec<Call>,
    pub fault: Fault,
    /// Chooses where the fault strikes.
    pub pick: usize,
    pub calls_amid: Vec<Call>,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub intent: Intent,
    pub pick: u8,
    pub knob: u16,
}

impl Plan {
    pub fn of(seed: u64) -> Self {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut intents: Vec<Intent> =
            Intent::ALL.iter().copied().filter(|it| !LEFT_OUT.contains(it) && !it.needs_new_agents()).collect();
        intents.extend([FREQUENT; 4].concat());
        let call = |dice: &mut ChaCha8Rng, intent| Call { intent, pick: dice.random(), knob: dice.random() };
        let calls = |dice: &mut ChaCha8Rng, count: usize| {
            let one = |_| {
                let intent = intents[dice.random_range(0..intents.len())];
                call(dice, intent)
            };
            (0..count).map(one).collect()
        };
        let round = |_| Round {
            calls_before: calls(&mut dice, 7),
            fault: Fault::ALL[dice.random_range(0..Fault::ALL.len())],
            pick: dice.random_range(0..60),
            calls_amid: calls(&mut dice, 6),
        };
        Self {
            rounds: (0..FAULTS_IN_A_RUN).map(round).collect(),
            opening: OPENING.map(|intent| call(&mut dice, intent)).into(),
            hosts: dice.random_range(3..=5),
            is_on_lan: seed % 2 == 1,
            has_two_controllers: seed % 3 == 2,
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let network = if self.is_on_lan { "a LAN" } else { "tunnels" };
        let store = if self.has_two_controllers { "PostgreSQL" } else { "SQLite" };
        let faults: Vec<Fault> = self.rounds.iter().map(|round| round.fault).collect();
        write!(f, "{} hosts on {network}, {store}, {faults:?}", self.hosts)
    }
}
