//! `lbaasd apply`.

use std::collections::{BTreeMap, btree_map};
use std::io::{self, Read};
use std::path::Path;

use axum::http::StatusCode;
use encoding_rs::UTF_8;
use lbaasd_core::model::{self, ProvisioningStatus};
use lbaasd_core::plugin::ServingStatus;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client::{Client, view_in};
use super::manifest::{self, FileError, Part, Plan};
use super::terminal::{Progress, say, say_json, say_table, tell};
use super::views::{DryRun, LoadBalancer, Resource, Tree, WithJson};
use super::{Exit, Failure, Options, Outcome, Wait};

const WAITS: &str = "waits for a certificate or a lookup";

/// One load balancer of the file.
struct Job<'a> {
    file: &'a Path,
    wanted: Part,
    plan: Plan,
    is_new: bool,
    /// As it was last seen, if it exists.
    tree: Option<Tree>,
}

fn in_file(file: &Path, error: &FileError) -> Failure {
    Failure(Exit::FileError, format!("{}, {error}", file.display()))
}

pub async fn run(file: &Path, dry_run: bool, allow_expired: bool, wait: &Wait, options: &Options) -> Outcome {
    let (bytes, file) = match file.to_str() {
        Some("-") => (read_input(), Path::new("standard input")),
        _ => (std::fs::read(file), file),
    };
    let bytes = bytes.map_err(|error| Failure(Exit::FileError, format!("cannot read {}: {error}", file.display())))?;
    let folder = file.parent().unwrap_or(file);
    let wanted = manifest::read(&UTF_8.decode(&bytes).0, &|name| read_named_file(&folder.join(name)));
    let wanted = wanted.map_err(|error| in_file(file, &error))?;
    for warning in wanted.iter().flat_map(Part::warnings) {
        tell(&format!("lbaasd: warning: {}, {warning}", file.display()));
    }
    let client = Client(options.sign_in.open()?);
    let mut jobs = plan(&client, file, wanted).await?;
    // So that a mistake near the end does not leave the file half applied.
    for job in jobs.iter().filter(|job| job.has_changes()) {
        job.try_out(&client, allow_expired).await?;
    }
    if !options.json {
        for line in jobs.iter().flat_map(|job| &job.plan.diff) {
            _ = say(line);
        }
        match (jobs.iter().any(Job::has_changes), dry_run) {
            (false, _) => say("Nothing to change."),
            (true, true) => say("") && say("This was a dry run, so nothing was changed."),
            (true, false) => say(""),
        };
    }
    if !dry_run {
        let mut ids = Vec::new();
        for job in &jobs {
            ids.push(match &job.tree {
                Some(tree) if !job.has_changes() => tree.load_balancer.resource.id.clone(),
                _ => job.send::<LoadBalancer>(&client, false).await?.resource.id,
            });
        }
        await_all(&client, &mut jobs, &ids, wait).await?;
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

/// A certificate or a page.
fn read_named_file(path: &Path) -> io::Result<Vec<u8>> {
    const MOST_BYTES: usize = 1 << 20;
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MOST_BYTES { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(bytes) }
}

async fn plan<'a>(client: &Client, file: &'a Path, all: Vec<Part>) -> Outcome<Vec<Job<'a>>> {
    let directory = client.directory().await?;
    let mut catalogs = BTreeMap::new();
    let mut jobs = Vec::new();
    for mut wanted in all {
        let tree = match directory.own(wanted.name())? {
            Some(view) => Some(client.tree(&view.resource.id).await?),
            None => None,
        };
        if tree.is_none() {
            wanted.default_to_subnet("default");
        }
        for catalog in wanted.catalogs() {
            let known = match catalogs.entry(catalog) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(place) => place.insert(client.catalog(catalog).await?),
            };
            wanted.names_to_ids(catalog, known).map_err(|error| in_file(file, &error))?;
        }
        let present = tree.as_ref().map(|tree| Part::of_tree(&tree.json, wanted.name()));
        if let Some(present) = &present {
            wanted.keep_http_pools(present);
        }
        let plan = Plan::new(&wanted, present.as_ref()).map_err(|error| in_file(file, &error))?;
        jobs.push(Job { file, wanted, plan, is_new: tree.is_none(), tree: tree.map(WithJson::into_view) });
    }
    Ok(jobs)
}

async fn await_all(client: &Client, jobs: &mut [Job<'_>], ids: &[String], wait: &Wait) -> Outcome {
    let mut progress = Progress::new(wait.limit());
    for (number, (job, id)) in (1..).zip(jobs.iter_mut().zip(ids)) {
        let pending = |tree: &Tree| {
            let worst = tree.worst();
            let name = job.wanted.name();
            if !worst.is_pending() {
                return tree.waits_for_outside_work().then(|| format!("{number} of {}: {name} {WAITS}", ids.len()));
            }
            let state =
                format!("{number} of {}: {name} is {} {}", ids.len(), worst.provisioning_status, worst.reason());
            Some(state.trim_end().into())
        };
        let tree = progress.wait(async || client.tree(id).await.map(WithJson::into_view), pending).await?;
        for work in tree.outside_work() {
            if let model::Progress::Failed(why) = work {
                tell(&format!("lbaasd: warning: {}: {why}", job.wanted.name()));
            }
        }
        job.tree = Some(tree);
    }
    Ok(())
}

fn verdict(jobs: &[Job]) -> Outcome {
    let statuses =
        Vec::from_iter(jobs.iter().filter_map(|job| Some((job.wanted.name(), job.worst()?.provisioning_status))));
    let failed = statuses.iter().find(|(_, status)| *status == ProvisioningStatus::Error);
    let late = statuses.iter().find(|(_, status)| *status != ProvisioningStatus::Active);
    let Some((name, status)) = failed.or(late) else {
        if let Some(name) = jobs.iter().find(|job| job.tree.iter().any(lacks_outside_work)).map(|job| job.wanted.name())
        {
            let words = format!("an order or a lookup has failed, and {name} does not serve all its clients");
            return Err(Failure(Exit::Unwell, format!("{words}: see `lbaasd explain {name}`")));
        }
        let waiting = jobs.iter().find(|job| job.tree.as_ref().is_some_and(Tree::waits_for_outside_work));
        return waiting.map_or(Ok(()), |job| Err(Failure(Exit::TimedOut, format!("{} {WAITS}", job.wanted.name()))));
    };
    let exit = if failed.is_some() { Exit::Unwell } else { Exit::TimedOut };
    Err(Failure(exit, format!("{name} is {status}, not ACTIVE: see `lbaasd explain {name}`")))
}

/// A failure that leaves a good certificate, or the last answer's members, is only worth a warning.
fn lacks_outside_work(tree: &Tree) -> bool {
    let has_failed = tree.outside_work().any(|work| matches!(work, model::Progress::Failed(_)));
    has_failed && tree.load_balancer.resource.serving_status.is_some_and(ServingStatus::is_problem)
}

impl Job<'_> {
    fn has_changes(&self) -> bool {
        !self.plan.diff.is_empty()
    }

    async fn try_out(&self, client: &Client, allow_expired: bool) -> Outcome {
        let dry_run: DryRun = self.send(client, true).await?;
        let Some(it) = dry_run.invalid_certificates.first().filter(|_| !allow_expired) else { return Ok(()) };
        let words = format!(
            "this certificate with its chain is valid only from {} to {} UTC, so clients would refuse it now: \
             replace it, or give --allow-expired",
            it.not_before, it.not_after
        );
        Err(in_file(self.file, &self.wanted.blame_certificate(it.protocol_port, &it.reference, words)))
    }

    async fn send<T: DeserializeOwned>(&self, client: &Client, dry_run: bool) -> Outcome<T> {
        let reply = client.send_tree(&self.plan.body, self.load_balancer(), dry_run).await?;
        match reply.status {
            StatusCode::PRECONDITION_FAILED => Err(Failure(
                Exit::Failed,
                format!("{} changed meanwhile, and was left alone: apply again", self.wanted.name()),
            )),
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::NOT_IMPLEMENTED => {
                Err(in_file(self.file, &self.wanted.blame(&reply.message())))
            }
            _ => view_in(&reply, if dry_run { "dry_run" } else { "loadbalancer" }),
        }
    }

    fn load_balancer(&self) -> Option<&LoadBalancer> {
        self.tree.as_ref().map(|tree| &tree.load_balancer)
    }

    fn worst(&self) -> Option<&Resource> {
        self.tree.as_ref().map(Tree::worst)
    }

    fn action(&self) -> &'static str {
        match (self.is_new, self.has_changes()) {
            (true, _) => "created",
            (false, true) => "changed",
            (false, false) => "unchanged",
        }
    }

    fn row(&self) -> Vec<String> {
        let mut row = vec![self.wanted.name().into(), self.action().into()];
        if let Some(tree) = &self.tree {
            let worst = tree.worst();
            row.extend([
                worst.provisioning_status.to_string(),
                tree.load_balancer.vip_address.to_string(),
                worst.reason().into(),
            ]);
        }
        row
    }

    fn summary(&self) -> Value {
        json!({
            "name": self.wanted.name(),
            "id": self.load_balancer().map(|it| &it.resource.id),
            "action": self.action(),
            "diff": self.plan.diff,
            "vip_address": self.load_balancer().map(|it| &*it.vip_address),
            "provisioning_status": self.worst().map(|it| it.provisioning_status),
            "status_reason": self.worst().map(|it| &it.status_reason),
        })
    }
}
