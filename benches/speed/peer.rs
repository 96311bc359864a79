//! The API of lbaasd against that of an Octavia. lbaasd is isolated and cannot reach the peer, so the outer process
//! takes the peer's steps, when the inner one asks for them over the socket that is its standard input.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Run;
use crate::client::*;
use crate::measure::{in_turns, median, poll_gently};
use crate::member::{member, members};
use crate::process::pss;
use crate::report::{Target, memory, time};
use crate::support::*;

/// An Octavia without authentication takes any id for a project, and one that deploys nothing any for a subnet.
const ANY_ID: &str = "6c626161-7364-4000-8000-62656e636821";
const ROWS: [&str; 5] = [
    "Memory of an empty control plane (PSS)",
    "Add one member, to ACTIVE",
    "GET one load balancer",
    "List load balancers",
    "Batch of members, to ACTIVE",
];

#[derive(clap::Args)]
pub struct Options {
    /// The load-balancer endpoint of an Octavia, in plain HTTP and without /v2
    #[arg(long = "peer", value_name = "URL")]
    pub url: Option<String>,
    /// Its token, if it asks for one
    #[arg(long = "peer-token", value_name = "T", requires = "url")]
    token: Option<String>,
    /// Its subnet for VIPs
    #[arg(long = "peer-subnet", value_name = "ID", requires = "url", default_value = ANY_ID)]
    subnet: String,
    /// Its processes on this machine, whose memory counts with that of their descendants
    #[arg(long = "peer-pids", value_name = "'PID ...'", requires = "url", value_parser = pids)]
    pids: Option<std::vec::Vec<i32>>,
}

fn pids(words: &str) -> Result<Vec<i32>, std::num::ParseIntError> {
    words.split_whitespace().map(str::parse).collect()
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Memory,
    /// Until there are this many load balancers. The first is whole.
    Fill(usize),
    AddMember,
    Get,
    List,
    Batch(usize),
}

/// One of the two services. Dropping it deletes what it made.
struct Side {
    api: Api,
    place: Value,
    pids: Vec<i32>,
    made: Vec<Balancer>,
}

impl Side {
    fn take(&mut self, step: Step) -> f64 {
        match step {
            Step::Memory => {
                let size = pss(&self.pids);
                let found = self.api.get("loadbalancers?limit=1");
                assert_eq!(found["loadbalancers"], json!([]), "to compare memory, the control plane must be empty");
                size
            }
            Step::Fill(count) => {
                while self.made.len() < count {
                    self.create(self.made.is_empty());
                }
                0.0
            }
            Step::AddMember => add_member(&self.api, &self.made[0], member(2)),
            Step::Get => read(&self.api, &self.made[0].path()).0,
            Step::List => {
                let (time, body) = read(&self.api, &format!("loadbalancers?limit={}", self.made.len()));
                let listed = serde_json::from_str::<Value>(&body).unwrap()["loadbalancers"].as_array().unwrap().len();
                assert_eq!(listed, self.made.len());
                time
            }
            Step::Batch(count) => {
                let balancer = self.create(true);
                let time = set_members(&self.api, &balancer, members(count));
                assert_eq!(member_paths(&self.api, &balancer).len(), count);
                time
            }
        }
    }

    fn create(&mut self, whole: bool) -> Balancer {
        let fields = if whole { tree(json!({}), json!({ "members": members(2) }), &[]) } else { json!({}) };
        let balancer = Balancer::from(&self.api.create("loadbalancers", with(fields, self.place.clone())));
        self.made.push(balancer.clone());
        poll_gently("the load balancer is ACTIVE", Duration::from_millis(50), || is_active(&self.api, &balancer));
        balancer
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        for balancer in &self.made {
            let reply = self.api.send("DELETE", &format!("{}?cascade=true", balancer.path()), &[], String::new());
            if !reply.is_ok_and(|reply| reply.status == 204) {
                eprintln!("could not delete {} at {}", balancer.path(), self.api.origin);
            }
        }
    }
}

pub fn skip(run: &Run) {
    ROWS.iter().for_each(|what| run.report.not_run(what, "--peer"));
}

/// Runs the inner process, and takes the steps that it asks for. Returns whether it met its targets.
pub fn assist(options: &Options, mut again: Command) -> bool {
    let (outer, inner) = UnixStream::pair().unwrap();
    let mut child = again.stdin(OwnedFd::from(inner)).spawn().unwrap();
    // It holds the other end open.
    drop(again);
    let serve = move || {
        let origin = options.url.as_ref().unwrap().trim_end_matches('/');
        let api = Api { endpoint: "", token: options.token.clone().unwrap_or_default(), ..Api::at(origin) };
        let owner = if options.token.is_some() { json!({}) } else { json!({ "project_id": ANY_ID }) };
        let place = with(owner, json!({ "vip_subnet_id": options.subnet }));
        let mut peer =
            Side { api: connect(&api), place, pids: options.pids.clone().unwrap_or_default(), made: Vec::new() };
        for line in BufReader::new(&outer).lines() {
            writeln!(&outer, "{}", peer.take(serde_json::from_str(&line.unwrap()).unwrap())).unwrap();
        }
    };
    // A peer that fails must not keep the other groups from running.
    let served = std::thread::scope(|scope| scope.spawn(serve).join().is_ok());
    child.wait().unwrap().success() && served
}

pub fn run(run: &Run) {
    let (service, report) = (Service::start(), &run.report);
    let place = json!({ "vip_subnet_id": service.subnet });
    let mut ours = Side { api: connect(&service), place, pids: vec![service.pid()], made: Vec::new() };
    let outer = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut answers = BufReader::new(&outer).lines();
    let mut take = |at_peer: bool, step: Step| -> f64 {
        if !at_peer {
            return ours.take(step);
        }
        writeln!(&outer, "{}", json!(step)).unwrap();
        answers.next().expect("the peer failed").unwrap().parse().unwrap()
    };
    let mut both = |rounds, step| in_turns(rounds, [false, true], |at_peer, _| take(*at_peer, step)).map(median);
    let [empty, add, get, list, batch] = ROWS;

    if run.peer.pids.is_some() {
        report.ratio(empty, memory, both(1, Step::Memory), Target::TimesLess(20.0));
    } else {
        report.not_run(empty, "--peer-pids");
    }
    both(1, Step::Fill(1));
    report.ratio(add, time, both(run.size(21, 3), Step::AddMember), Target::TimesLess(40.0));
    let (listed, reads) = (run.size(100, 4), run.size(101, 11));
    both(1, Step::Fill(listed));
    report.ratio(get, time, both(reads, Step::Get), Target::TimesLess(20.0));
    report.ratio(&format!("{list} ({listed})"), time, both(reads, Step::List), Target::TimesLess(20.0));

    let size = run.size(500, 20);
    let mut times = [false, false, false, true, false, false].map(|at_peer| take(at_peer, Step::Batch(size))).to_vec();
    let theirs = times.remove(3);
    report.ratio(&format!("{batch} ({size})"), time, [median(times), theirs], Target::TimesLess(100.0));
    report.note("the peer's batch is slow, so it has one round, amid five of lbaasd's");
}
