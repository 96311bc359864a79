//! Requests to a VIP.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ureq::Agent;

pub fn client() -> Agent {
    Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(20)))
        .build()
        .into()
}

fn fetch_with(client: &Agent, url: &str) -> Result<String, String> {
    let mut response = client.get(url).call().map_err(|error| error.to_string())?;
    let body = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    if response.status() == 200 { Ok(body) } else { Err(format!("status {}", response.status().as_u16())) }
}

/// The body of a 200, over a new connection.
pub fn fetch(url: &str) -> Result<String, String> {
    fetch_with(&client(), url)
}

/// Who answered how many of `count` requests, as `a=3 b=1`.
#[track_caller]
pub fn spread(url: &str, count: usize) -> String {
    tally((0..count).map(|_| fetch(url).unwrap()))
}

pub fn tally(answers: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::new();
    answers.for_each(|answer| *counts.entry(answer).or_insert(0) += 1);
    counts.iter().map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn curl(arguments: &str) -> String {
    super::sh(&format!("curl --silent --show-error --globoff --max-time 20 {arguments}"))
}

/// One request, which may say why it failed.
pub type Ask = Box<dyn FnMut() -> Result<String, String> + Send>;

pub fn asking(url: &str, keep_alive: bool) -> Ask {
    let (url, kept) = (url.to_owned(), client());
    Box::new(move || if keep_alive { fetch_with(&kept, &url) } else { fetch(&url) })
}

/// Steady requests, for a limited time.
pub struct Load {
    stop: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
    threads: Vec<JoinHandle<Vec<String>>>,
}

impl Load {
    /// On kept-alive and on new connections, for two minutes at the most.
    pub fn start(url: &str) -> Self {
        let asks = [true, true, false, false].map(|keep_alive| asking(url, keep_alive));
        Self::of(asks.into(), Duration::from_millis(2), Duration::from_secs(120))
    }

    pub fn of(asks: Vec<Ask>, pause: Duration, longest: Duration) -> Self {
        let (stop, answered) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let spawn = |mut ask: Ask| {
            let (stop, answered) = (stop.clone(), answered.clone());
            std::thread::spawn(move || {
                let (started, mut failures) = (Instant::now(), Vec::new());
                while !stop.load(Ordering::Relaxed) && started.elapsed() < longest {
                    failures.extend(ask().err().map(|error| format!("{error}, at {}", jiff::Timestamp::now())));
                    answered.fetch_add(1, Ordering::Relaxed);
                    std::thread::sleep(pause);
                }
                failures
            })
        };
        let load = Self { threads: asks.into_iter().map(spawn).collect(), stop, answered };
        load.let_run();
        load
    }

    pub fn requests(&self) -> usize {
        self.answered.load(Ordering::Relaxed)
    }

    /// Waits for another fifty requests.
    pub fn let_run(&self) {
        let before = self.answered.load(Ordering::Relaxed);
        super::until("requests are answered", || self.answered.load(Ordering::Relaxed) > before + 50);
    }

    /// Ends it.
    pub fn failures(self) -> Vec<String> {
        self.let_run();
        self.stop.store(true, Ordering::Relaxed);
        self.threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_none_failed(self) {
        self.answered_in_all();
    }

    /// Ends it, and asserts that none has failed.
    #[track_caller]
    pub fn answered_in_all(self) -> usize {
        let answered = self.answered.clone();
        let failures = self.failures();
        assert!(failures.is_empty(), "{} of {answered:?} requests failed: {failures:?}", failures.len());
        answered.load(Ordering::Relaxed)
    }
}

/// Whether a new connection to port 80 gets a 200, with this long for each step.
pub fn answers(vip: IpAddr, patience: Duration) -> bool {
    let ask = || {
        let (mut stream, mut status) = (TcpStream::connect_timeout(&(vip, 80).into(), patience)?, [0; 12]);
        stream.set_read_timeout(Some(patience * 5))?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_exact(&mut status).map(|()| status.ends_with(b"200"))
    };
    ask().unwrap_or(false)
}

/// Asks a VIP again and again, to learn the longest time for which it was dark.
pub struct Darkness {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Duration>,
}

impl Darkness {
    pub fn watch(vip: IpAddr) -> Self {
        super::until("the VIP answers", || answers(vip, Duration::from_secs(1)));
        let (stop, mut answered_at, mut longest) = (Arc::new(AtomicBool::new(false)), Instant::now(), Duration::ZERO);
        let (stopped, started) = (stop.clone(), answered_at);
        let thread = std::thread::spawn(move || {
            while answered_at.elapsed() < Duration::from_secs(30) && started.elapsed() < Duration::from_secs(120) {
                let is_last = stopped.load(Ordering::Relaxed);
                if answers(vip, Duration::from_millis(20)) {
                    longest = longest.max(std::mem::replace(&mut answered_at, Instant::now()).elapsed());
                    if is_last {
                        return longest;
                    }
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            Duration::MAX
        });
        Self { stop, thread }
    }

    /// Waits for one more answer.
    pub fn longest(self) -> Duration {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}
