//! What can happen to one simulated process: it pauses, dies at a chosen point, or has bad luck.

use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;

use lbaasd_core::model::Seed;
use lbaasd_core::time::{Timestamp, Uptime};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::io::clock::Clock;
use crate::io::sim::{Shared, situations};

/// Some day in 2027.
const WALL_CLOCK_START: i64 = 1_800_000_000_000_000;

#[derive(Clone)]
pub struct Process(Shared<State>);

struct State {
    /// Each process has dice of its own, so that a change to one leaves the others' luck alone.
    dice: ChaCha8Rng,
    rates: Rates,
    paused: bool,
    /// It has hit a crash point. It does nothing more, and is crashed when the tick ends.
    dying: bool,
    waker: Option<Waker>,
    clock_error_seconds: i64,
    /// From the database.
    cut_off: bool,
    /// When its monotonic clock last changed its rate, what it showed then, and that rate in percent.
    pace: (Duration, Duration, u32),
}

impl Process {
    pub fn new(seed: u64, rates: Rates) -> Self {
        let dice = ChaCha8Rng::seed_from_u64(seed);
        let (paused, dying, waker, clock_error_seconds, cut_off) = Default::default();
        let pace = (Duration::ZERO, Duration::ZERO, 100);
        Self(Shared::new(State { dice, rates, paused, dying, waker, clock_error_seconds, cut_off, pace }))
    }

    pub fn seed(&self) -> Seed {
        self.0.lock().dice.random()
    }

    /// Whether the fault with this rate strikes now.
    pub fn strikes(&self, rate: fn(&Rates) -> u32) -> bool {
        let mut state = self.0.lock();
        state.dice.random_range(0..1000) < rate(&state.rates)
    }

    pub fn toss(&self) -> bool {
        self.0.lock().dice.random()
    }

    pub fn stop_faults(&self) {
        self.0.lock().rates = Rates::default();
    }

    /// Lets other things happen before an effect does.
    pub async fn take_time(&self) {
        let delay = [0, 0, 0, 10, 30, 90][self.0.lock().dice.random_range(0..6)];
        if delay > 0 {
            tokio::time::sleep(Duration::from_millis(delay)).await;
        }
        if self.is_dying() {
            std::future::pending::<()>().await;
        }
    }

    pub fn doom(&self) {
        self.0.lock().dying = true;
    }

    pub async fn die<T>(&self) -> T {
        self.doom();
        std::future::pending().await
    }

    pub fn is_dying(&self) -> bool {
        self.0.lock().dying
    }

    pub fn reset(&self) {
        let mut state = self.0.lock();
        (state.dying, state.paused, state.waker) = (false, false, None);
    }

    pub fn set_paused(&self, paused: bool) {
        let mut state = self.0.lock();
        state.paused = paused;
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Runs the process's loops, except while it is paused or dying.
    pub async fn govern<T>(&self, loops: impl Future<Output = T>) -> T {
        let mut loops = pin!(loops);
        std::future::poll_fn(|context| {
            let mut state = self.0.lock();
            if state.paused || state.dying {
                state.waker = Some(context.waker().clone());
                return Poll::Pending;
            }
            drop(state);
            loops.as_mut().poll(context)
        })
        .await
    }

    pub fn is_paused(&self) -> bool {
        self.0.lock().paused
    }

    pub fn is_cut_off(&self) -> bool {
        self.0.lock().cut_off
    }

    pub fn set_cut_off(&self, cut_off: bool) {
        self.0.lock().cut_off = cut_off;
    }

    /// What the lease is timed by. It can be read between ticks too.
    pub fn uptime(&self) -> Uptime {
        let (since, shown, percent) = self.0.lock().pace;
        Uptime(shown + situations::elapsed().saturating_sub(since) * percent / 100)
    }

    pub fn set_clock_rate(&self, percent: u32) {
        let shown = self.uptime().0;
        self.0.lock().pace = (situations::elapsed(), shown, percent);
    }

    pub fn set_clock_error(&self, seconds: i32) {
        self.0.lock().clock_error_seconds = seconds.into();
    }

    pub fn clock(&self) -> Clock {
        let state = self.0.clone();
        Clock::new(move || {
            Timestamp(WALL_CLOCK_START + state.lock().clock_error_seconds * 1_000_000) + situations::elapsed()
        })
    }
}

/// Faults that strike inside a process, in chances per thousand effects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rates {
    pub commit_fails: u32,
    pub commit_unknown: u32,
    pub controller_crashes: u32,
    pub step_fails: u32,
    pub step_hangs: u32,
    pub step_half_done: u32,
    pub agent_crashes: u32,
}

impl Rates {
    pub fn each_mut(&mut self) -> [&mut u32; 7] {
        let Self {
            commit_fails,
            commit_unknown,
            controller_crashes,
            step_fails,
            step_hangs,
            step_half_done,
            agent_crashes,
        } = self;
        [commit_fails, commit_unknown, controller_crashes, step_fails, step_hangs, step_half_done, agent_crashes]
    }
}
