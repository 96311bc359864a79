//! How long members have taken to begin their responses, as a histogram.

use serde::{Deserialize, Serialize};

/// In milliseconds. These are Prometheus's usual buckets.
const BOUNDS: [u64; 11] = [5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies {
    /// The responses that fell below each bound and no lower one, and then the rest.
    buckets: [u64; BOUNDS.len() + 1],
    pub total_milliseconds: u64,
}

impl Latencies {
    pub fn count_in(&mut self, milliseconds: u64, responses: u64) {
        let bucket = &mut self.buckets[BOUNDS.partition_point(|bound| *bound <= milliseconds)];
        *bucket = bucket.saturating_add(responses);
        self.total_milliseconds = self.total_milliseconds.saturating_add(milliseconds.saturating_mul(responses));
    }

    pub(super) fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            buckets: std::array::from_fn(|index| combine(self.buckets[index], other.buckets[index])),
            total_milliseconds: combine(self.total_milliseconds, other.total_milliseconds),
        }
    }

    pub(super) fn numbers_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        self.buckets.iter_mut().chain([&mut self.total_milliseconds])
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub fn count(&self) -> u64 {
        self.buckets.into_iter().fold(0, u64::saturating_add)
    }

    pub fn mean_milliseconds(&self) -> Option<f64> {
        (!self.is_empty()).then(|| self.total_milliseconds as f64 / self.count() as f64)
    }

    /// Each bound in milliseconds, with all the responses that fell below it.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        BOUNDS.into_iter().zip(self.buckets).scan(0, |below: &mut u64, (bound, count)| {
            *below = below.saturating_add(count);
            Some((bound, *below))
        })
    }
}
