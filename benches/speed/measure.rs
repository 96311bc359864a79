//! Taking samples, and summing them up. Times are in seconds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64(), result)
}

/// The samples of both sides. They take turns at going first, so that neither always pays for the other's wake.
pub fn in_turns<S, T>(rounds: usize, sides: [S; 2], mut sample: impl FnMut(&S, usize) -> T) -> [Vec<T>; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            samples[side].push(sample(&sides[side], round));
        }
    }
    samples
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(samples: impl AsRef<[f64]>) -> f64 {
    quantile(samples.as_ref(), 0.5)
}

/// Polls so that the wait overshoots by about a twentieth, whether it takes a millisecond or a minute.
#[track_caller]
pub fn poll(what: &str, holds: impl FnMut() -> bool) {
    poll_gently(what, Duration::from_micros(100), holds);
}

#[track_caller]
pub fn poll_gently(what: &str, shortest_pause: Duration, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(600), "gave up waiting until {what}");
        std::thread::sleep((started.elapsed() / 20).max(shortest_pause));
    }
}

/// Does the numbered jobs, each on whichever worker is free. The results are in the jobs' order.
pub fn share_out<W: Sync, T: Send>(workers: &[W], jobs: usize, work: impl Fn(&W, usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|job| *job < jobs);
    let drain = |worker| std::iter::from_fn(&take).map(|job| (job, work(worker, job))).collect::<Vec<_>>();
    let mut results: Vec<(usize, T)> = std::thread::scope(|scope| {
        let threads: Vec<_> = workers.iter().map(|worker| scope.spawn(|| drain(worker))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    results.sort_by_key(|(job, _)| *job);
    results.into_iter().map(|(_, result)| result).collect()
}
