//! Load from `wrk`.

use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::signal;

pub struct Wrk(Child);

pub struct Outcome {
    pub requests: u64,
    pub rate: f64,
    /// Socket errors, timeouts, and answers with an error's status.
    pub failed: u64,
    pub said: String,
}

impl Outcome {
    /// In seconds. It needs the option `--latency`.
    pub fn percentile_99(&self) -> f64 {
        let time = self.said.lines().find_map(|line| line.trim().strip_prefix("99%")).unwrap().trim();
        let (number, unit) = time.split_at(time.find(char::is_alphabetic).unwrap());
        let unit = [("us", 1e-6), ("ms", 1e-3), ("s", 1.0)].into_iter().find(|(name, _)| *name == unit).unwrap().1;
        number.parse::<f64>().unwrap() * unit
    }
}

impl Wrk {
    pub fn start(url: &str, options: &[&str]) -> Self {
        let mut command = Command::new("wrk");
        Self(command.arg("-t1").args(options).arg(url).stdout(Stdio::piped()).spawn().expect("this needs `wrk`"))
    }

    pub fn interrupt(mut self) -> Outcome {
        assert_eq!(self.0.try_wait().unwrap(), None, "wrk ended early");
        signal(self.0.id().try_into().unwrap(), Signal::SIGINT);
        self.finish()
    }

    pub fn finish(self) -> Outcome {
        let output = self.0.wait_with_output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "wrk failed: {said}");
        let line = |mark: &str| said.lines().find(|line| line.contains(mark));
        let numbers = |mark| line(mark).into_iter().flat_map(|line| line.split([' ', ','])).flat_map(str::parse::<f64>);
        let first = |mark| numbers(mark).next().unwrap_or_else(|| panic!("no '{mark}' in: {said}"));
        // It leaves these two lines out when they would be all zeros.
        let failed = numbers("Socket errors:").chain(numbers("Non-2xx")).sum::<f64>() as u64;
        Outcome { requests: first(" requests in ") as u64, rate: first("Requests/sec:"), failed, said: said.clone() }
    }
}
