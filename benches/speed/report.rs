//! One line for each row, as soon as it is known.

use std::sync::atomic::{AtomicBool, Ordering};

/// How a figure is written.
pub type Unit = fn(f64) -> String;

pub fn time(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        0.001.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.1} µs", seconds * 1e6),
    }
}

pub fn memory(bytes: f64) -> String {
    format!("{:.2} MiB", bytes / MIB)
}

pub fn cores(share: f64) -> String {
    format!("{:.2}% CPU", share * 100.0)
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.0}/s")
}

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy)]
pub enum Target {
    /// Of ours divided by the baseline.
    AtMost(f64),
    AtLeast(f64),
    /// The baseline is at least this many times ours.
    TimesLess(f64),
}

#[derive(Default)]
pub struct Report {
    missed: AtomicBool,
}

impl Report {
    pub fn heading(&self) {
        line("", &figures("lbaasd", "baseline", "ratio"), "target", "");
    }

    pub fn ratio(&self, what: &str, unit: Unit, [ours, baseline]: [f64; 2], target: Target) {
        let ratio = ours / baseline;
        let (shown, target, met) = match target {
            Target::AtMost(limit) => (format!("{ratio:.3}"), format!("at most {limit:.2}"), ratio <= limit),
            Target::AtLeast(limit) => (format!("{ratio:.3}"), format!("at least {limit:.2}"), ratio >= limit),
            Target::TimesLess(times) => {
                (format!("1/{:.1}", 1.0 / ratio), format!("at most 1/{times}"), ratio * times <= 1.0)
            }
        };
        // A zero on either side means that nothing was measured.
        self.check(what, &figures(&unit(ours), &unit(baseline), &shown), &target, met && ratio.is_normal());
    }

    pub fn check(&self, what: &str, found: &str, target: &str, met: bool) {
        self.missed.fetch_or(!met, Ordering::Relaxed);
        line(what, found, target, if met { "met" } else { "MISSED" });
    }

    pub fn not_run(&self, what: &str, flag: &str) {
        line(what, &format!("not run: needs {flag}"), "", "");
    }

    /// A detail that has no target.
    pub fn note(&self, text: &str) {
        println!("      {text}");
    }

    pub fn all_met(&self) -> bool {
        !self.missed.load(Ordering::Relaxed)
    }
}

fn figures(ours: &str, baseline: &str, ratio: &str) -> String {
    format!("{ours:>12} {baseline:>12} {ratio:>9}")
}

fn line(what: &str, found: &str, target: &str, verdict: &str) {
    println!("{}", format!("  {what:58} {found:>35}   {target:17} {verdict}").trim_end());
}
