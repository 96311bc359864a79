//! A controller with its agents inside it, or with them on one other host, and a census of all that it holds.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::*;

pub struct Installation {
    pub host: Option<Host>,
    pub service: Service,
}

/// One line for each namespace, link, daemon and file, and for the number of records of each kind.
pub type Census = BTreeSet<String>;

impl Installation {
    pub fn single(config: &str) -> Self {
        Self { host: None, service: Service::start_with(config, &[]) }
    }

    pub fn remote(config: &str) -> Self {
        lay_cables();
        let service = Service::start_with(&format!("host = 'controller'\n{config}"), &CONTROLLER_FLAGS);
        let host = Host::new("a", 11, Switch::Bridge, service.folder.path().join("a"), CONTROLLER);
        let host = host.install(config, &service.state_dir().join("join-token"));
        let installation = Self { host: Some(host), service };
        installation.await_agents();
        installation
    }

    pub fn await_agents(&self) {
        let alive = || self.get(&format!("{AGENTS}?alive=true"))["agents"].as_array().unwrap().len();
        until("all agents are alive", || alive() == 2 + usize::from(self.host.is_some()));
    }

    pub fn flags(&self) -> &'static [&'static str] {
        if self.host.is_some() { &CONTROLLER_FLAGS } else { &[] }
    }

    pub fn launch(&mut self) {
        self.service.launch(self.flags());
    }

    pub fn stop_agent(&mut self, signal: Signal) {
        match &mut self.host {
            Some(host) => host.stop_agent(&signal.as_str()[3..]),
            None => drop(self.service.stop(signal)),
        }
    }

    pub fn start_agent(&mut self) {
        match &mut self.host {
            Some(host) => host.start_agent(),
            None => self.launch(),
        }
    }

    /// For a start that is to fail.
    pub fn agent_command(&self) -> Command {
        let remote = |host: &Host| host.command(&format!("exec {}", host.agent_command("state", "token", host.name)));
        self.host.as_ref().map_or_else(|| self.command(&[]), remote)
    }

    pub fn agent_log(&self) -> String {
        self.host.as_ref().map_or_else(|| self.log(), Host::log)
    }

    /// The state folder of the host that has the load balancers.
    pub fn agent_state(&self) -> PathBuf {
        self.host.as_ref().map_or_else(|| self.state_dir(), |host| host.folder.join("state"))
    }

    /// A shell on that host, in that folder.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let script = format!("cd {}; {script}", self.agent_state().display());
        self.host.as_ref().map_or_else(|| sh(&script), |host| host.sh(&script))
    }

    /// The first column of each row, from a connection that only reads.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let database = rusqlite::Connection::open_with_flags(self.state_dir().join("lbaasd.db"), flags).unwrap();
        let mut statement = database.prepare(sql).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    pub fn census(&self) -> Census {
        // What is being removed may go between a listing and a look at it. The wiring is written a second late,
        // by way of a draft. A haproxy that starts on a full disk does without its members' last health.
        let of_host = self.sh(r#"ip netns list | sed 's/ .*//; s/^/namespace /'
            ip -brief link | sed 's/[@ ].*//; s/^/link /'
            grep -hs ' (\(haproxy\|keepalived\|nft\|conntrack\)) ' /proc/[0-9]*/stat | cut -d' ' -f2 | sort | uniq -c
            find . ! -name wiring.json ! -name wiring.json.new ! -name health.state 2>/dev/null | sed 's/^/file /'"#);
        // History and counters grow to a limit for as long as their load balancer lives.
        let records = self.query(
            "SELECT count(*) || ' ' || kind FROM records WHERE kind NOT IN ('happening', 'traffic')
             OR coalesce(json ->> 'load_balancer', id) NOT IN (SELECT id FROM records WHERE kind = 'load_balancer')
             GROUP BY kind",
        );
        of_host.lines().map(String::from).chain(records).collect()
    }

    #[track_caller]
    pub fn await_census(&self, expected: &Census) {
        let started = Instant::now();
        while let found = self.census()
            && found != *expected
        {
            let (more, fewer) = (&found - expected, expected - &found);
            assert!(started.elapsed() < Duration::from_secs(45), "leaked: {more:#?}\nin the place of: {fewer:#?}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl std::ops::Deref for Installation {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

/// A number from the environment, by which `scripts/soak` makes a test long.
pub fn number_from(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}
