//! `lbaasd apply`.

use std::collections::{BTreeMap, btree_map};
use std::io::{self, Read};
use std::path::Path;

use axum::http::{Method, StatusCode};
use encoding_rs::UTF_8;
use serde_json::{Value, json};

use super::client::{Api, unwrap};
use super::import::draft::{items, text};
use super::manifest::{self, FileError, Part, Plan};
use super::terminal::{Progress, cell, say, say_json, say_table};
use super::{Exit, Failure, Options, Outcome, Wait};

/// One load balancer of the file.
struct Job<'a> {
    file: &'a Path,
    wanted: Part,
    plan: Plan,
    is_new: bool,
    /// As it was last seen.
    view: Value,
}

fn in_file(file: &Path, mistake: &FileError) -> Failure {
    Failure(Exit::FileError, format!("{}, {mistake}", file.display()))
}

pub async fn run(file: &Path, dry_run: bool, wait: &Wait, options: &Options) -> Outcome {
    let (bytes, file) = match file.to_str() {
        Some("-") => (read_input(), Path::new("standard input")),
        _ => (std::fs::read(file), file),
    };
    let bytes = bytes.map_err(|error| Failure(Exit::FileError, format!("cannot read {}: {error}", file.display())))?;
    let wanted = manifest::read(&UTF_8.decode(&bytes).0).map_err(|mistake| in_file(file, &mistake))?;
    let api = Api(options.sign_in.open()?);
    let mut jobs = plan(&api, file, wanted).await?;
    // So that a mistake near the end does not leave the file half applied.
    for job in jobs.iter().filter(|job| job.has_changes()) {
        job.send(&api, true).await?;
    }
    if !options.json {
        jobs.iter().flat_map(|job| &job.plan.diff).for_each(|line| _ = say(line));
        match (jobs.iter().any(Job::has_changes), dry_run) {
            (false, _) => say("Nothing to change."),
            (true, true) => say("") && say("This was a dry run, so nothing was changed."),
            (true, false) => say(""),
        };
    }
    if !dry_run {
        for job in jobs.iter_mut().filter(|job| job.has_changes()) {
            job.view = job.send(&api, false).await?;
        }
        await_all(&api, &mut jobs, wait).await?;
    }
    if options.json {
        say_json(&json!({ "dry_run": dry_run, "load_balancers": Value::from_iter(jobs.iter().map(Job::summary)) }));
    } else if !dry_run {
        say_table(&Vec::from_iter(jobs.iter().map(Job::row)));
    }
    if dry_run { Ok(()) } else { verdict(&jobs) }
}

fn read_input() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

async fn plan<'a>(api: &Api, file: &'a Path, all: Vec<Part>) -> Outcome<Vec<Job<'a>>> {
    let directory = api.directory().await?;
    let mut catalogs = BTreeMap::new();
    let mut jobs = Vec::new();
    for mut wanted in all {
        let tree = match directory.own(wanted.name())? {
            Some(view) => Some(api.tree(text(&view["id"])).await?),
            None => None,
        };
        if tree.is_none() {
            wanted.default_to_subnet("default");
        }
        for catalog in wanted.catalogs() {
            let known = match catalogs.entry(catalog) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(place) => place.insert(api.catalog(catalog).await?),
            };
            wanted.names_to_ids(catalog, known).map_err(|mistake| in_file(file, &mistake))?;
        }
        let present = tree.as_ref().map(|tree| Part::of_tree(tree, wanted.name()));
        let plan = Plan::new(&wanted, present.as_ref()).map_err(|mistake| in_file(file, &mistake))?;
        jobs.push(Job { file, wanted, plan, is_new: tree.is_none(), view: tree.unwrap_or_default() });
    }
    Ok(jobs)
}

async fn await_all(api: &Api, jobs: &mut [Job<'_>], wait: &Wait) -> Outcome {
    let mut progress = Progress::new(wait.limit());
    let count = jobs.len();
    for (number, job) in (1..).zip(jobs) {
        loop {
            job.view = api.tree(text(&job.view["id"])).await?;
            let state = format!("{number} of {count}: {} is {} {}", job.wanted.name(), job.status(), job.reason());
            if !job.status().starts_with("PENDING") || !progress.pause(state.trim_end()).await {
                break;
            }
        }
    }
    Ok(())
}

fn verdict(jobs: &[Job]) -> Outcome {
    let failed = jobs.iter().find(|job| job.status() == "ERROR").map(|job| (Exit::Unwell, job));
    let late = || jobs.iter().find(|job| job.status() != "ACTIVE").map(|job| (Exit::TimedOut, job));
    failed.or_else(late).map_or(Ok(()), |(exit, job)| {
        let name = job.wanted.name();
        Err(Failure(exit, format!("{name} is {}, not ACTIVE: see `lbaasd explain {name}`", job.status())))
    })
}

impl Job<'_> {
    fn has_changes(&self) -> bool {
        !self.plan.diff.is_empty()
    }

    async fn send(&self, api: &Api, dry_run: bool) -> Outcome<Value> {
        let body = json!({ "loadbalancer": self.plan.body });
        let query = if dry_run { "?dry_run=true" } else { "" };
        let reply = if self.is_new {
            api.send(Method::POST, &format!("loadbalancers{query}"), &body, &[]).await?
        } else {
            let path = format!("loadbalancers/{}/tree{query}", text(&self.view["id"]));
            api.send(Method::PUT, &path, &body, &[("if-match", &format!("\"{}\"", self.view["generation"]))]).await?
        };
        match reply.status {
            StatusCode::PRECONDITION_FAILED => Err(Failure(
                Exit::Failed,
                format!("{} changed meanwhile, and was left alone: apply again", self.wanted.name()),
            )),
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::NOT_IMPLEMENTED => {
                Err(in_file(self.file, &self.wanted.blame(&reply.message())))
            }
            _ => unwrap(&reply, "loadbalancer"),
        }
    }

    /// The load balancer, or a part that its host refused while the rest went on.
    fn worst(&self) -> &Value {
        let mut parts = items(&self.view["listeners"]).chain(items(&self.view["pools"]));
        let is_active = self.view["provisioning_status"] == "ACTIVE";
        parts.find(|part| is_active && part["provisioning_status"] == "ERROR").unwrap_or(&self.view)
    }

    fn status(&self) -> &str {
        text(&self.worst()["provisioning_status"])
    }

    fn reason(&self) -> &str {
        text(&self.worst()["status_reason"])
    }

    fn action(&self) -> &'static str {
        match (self.is_new, self.has_changes()) {
            (true, _) => "created",
            (false, true) => "changed",
            (false, false) => "unchanged",
        }
    }

    fn row(&self) -> Vec<String> {
        let address = cell(&self.view["vip_address"]);
        [self.wanted.name(), self.action(), self.status(), &address, self.reason()].map(String::from).into()
    }

    fn summary(&self) -> Value {
        json!({
            "name": self.wanted.name(), "id": self.view["id"], "action": self.action(), "diff": self.plan.diff,
            "vip_address": self.view["vip_address"], "provisioning_status": self.worst()["provisioning_status"],
            "status_reason": self.worst()["status_reason"],
        })
    }
}
