//! Time as a value that is passed in.

use std::ops::Add;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub uptime: Uptime,
    pub wall: Timestamp,
}

/// Time since the process started. Every deadline uses it, so setting the clock moves none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub Duration);

impl Uptime {
    /// Zero when that is still to come.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay))
    }
}

/// Microseconds since 1970, UTC. Shown to people; it can jump either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Zero when it has passed.
    pub fn until(self, later: Self) -> Duration {
        Duration::from_micros(later.0.saturating_sub(self.0).try_into().unwrap_or_default())
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(delay.as_micros()).unwrap_or(i64::MAX)))
    }
}

/// At most one deadline for each key.
#[derive(Clone, Debug)]
pub struct Timers<K: Ord + Clone> {
    by_key: OrdMap<K, Uptime>,
    by_time: OrdSet<(Uptime, K)>,
}

impl<K: Ord + Clone> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: OrdMap::new(), by_time: OrdSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub fn set(&mut self, key: K, at: Uptime) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key));
    }

    /// Sets the timer unless it already fires by then.
    pub fn set_at_latest(&mut self, key: K, at: Uptime) {
        if self.by_key.get(&key).is_none_or(|current| at < *current) {
            self.set(key, at);
        }
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(at) = self.by_key.remove(key) {
            self.by_time.remove(&(at, key.clone()));
        }
    }

    pub fn next(&self) -> Option<Uptime> {
        self.by_time.get_min().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Uptime) -> Option<K> {
        let (_, key) = self.by_time.get_min().filter(|(at, _)| *at <= now)?.clone();
        self.cancel(&key);
        Some(key)
    }
}

/// Pauses between retries: doubling from 100 ms up to 5 s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(5);

    pub fn next_pause(&mut self) -> Duration {
        let pause = Self::FIRST.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        pause.min(Self::LONGEST)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Uptime {
        Uptime(Duration::from_secs(seconds))
    }

    #[test]
    fn a_timer_fires_once_at_its_last_setting() {
        let mut timers = Timers::default();
        timers.set("a", at(1));
        timers.set("a", at(3));
        timers.set_at_latest("a", at(4));
        assert_eq!(timers.pop_due(at(2)), None);
        assert_eq!(timers.pop_due(at(3)), Some("a"));
        assert_eq!(timers.next(), None);
    }

    #[test]
    fn backoff_grows_to_its_limit_and_stays_there() {
        let mut backoff = Backoff::default();
        assert_eq!(backoff.next_pause(), Duration::from_millis(100));
        assert_eq!(backoff.next_pause(), Duration::from_millis(200));
        assert_eq!((0..100).map(|_| backoff.next_pause()).last(), Some(Duration::from_secs(5)));
    }
}
