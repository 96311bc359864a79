//! Making the load balancers of a file what it says.

use std::path::Path;
use std::rc::Rc;

use axum::http::StatusCode;
use lbaasd_core::model::{self, ProvisioningStatus};
use lbaasd_core::plugin::ServingStatus;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{action, in_file, is_about_the_file};
use crate::cli::client::{Client, view_in};
use crate::cli::manifest::{Catalog, FileError, Part, Plan, with_names};
use crate::cli::terminal::{Progress, tell};
use crate::cli::views::{DryRun, LoadBalancer, Resource, Tree, WithJson};
use crate::cli::{Exit, Failure, Outcome, Wait};

/// Of a request whose load balancer has had a new generation, but no change of settings.
const MOST_REPEATS: usize = 5;
const WAITS: &str = "waits for a certificate or a lookup";

/// One load balancer of the file.
pub struct Job<'a> {
    file: &'a Path,
    pub wanted: Part,
    pub plan: Plan,
    /// What the plan was made against, unless it is new.
    present: Option<Part>,
    /// As it was last seen, if it exists.
    tree: Option<Tree>,
    subnets: Rc<[Value]>,
}

/// `subnets_to_come` have a name, and an id that only stands in for the one that they will get.
pub async fn plan<'a>(
    client: &Client,
    file: &'a Path,
    all: &[Part],
    subnets_to_come: &[Value],
) -> Outcome<Vec<Job<'a>>> {
    let directory = client.directory().await?;
    let names = |catalog| all.iter().any(|wanted| wanted.catalogs().contains(&catalog));
    let mut subnets = subnets_to_come.to_vec();
    if names(Catalog::Subnets) || all.iter().any(|wanted| matches!(directory.own(wanted.name()), Ok(None))) {
        subnets.extend(client.catalog(Catalog::Subnets).await?);
    }
    let subnets: Rc<[Value]> = subnets.into();
    let flavors = if names(Catalog::Flavors) { client.catalog(Catalog::Flavors).await? } else { Vec::new() };
    let with_names = |words: &str| with_names(&with_names(words, &subnets), &flavors);
    let mistake = |error: FileError| in_file(file, &FileError { words: with_names(&error.words), ..error });

    let mut jobs = Vec::new();
    for mut wanted in all.iter().cloned() {
        let tree = match directory.own(wanted.name())? {
            Some(view) => Some(client.tree(&view.resource.id).await?),
            None => None,
        };
        if tree.is_none() {
            wanted.choose_subnet(&subnets).map_err(mistake)?;
        }
        wanted.names_to_ids(Catalog::Subnets, &subnets).map_err(mistake)?;
        wanted.names_to_ids(Catalog::Flavors, &flavors).map_err(mistake)?;
        let present = tree.as_ref().map(|tree| Part::of_tree(&tree.json, wanted.name()));
        if let Some(present) = &present {
            wanted.keep_http_pools(present);
        }
        let mut plan = Plan::new(&wanted, present.as_ref()).map_err(mistake)?;
        plan.diff = plan.diff.iter().map(|line| with_names(line)).collect();
        jobs.push(Job { file, wanted, plan, present, tree: tree.map(WithJson::into_view), subnets: subnets.clone() });
    }
    Ok(jobs)
}

pub async fn await_all(client: &Client, jobs: &mut [Job<'_>], ids: &[String], wait: &Wait) -> Outcome {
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

pub fn verdict(jobs: &[Job]) -> Outcome {
    let statuses =
        Vec::from_iter(jobs.iter().filter_map(|job| Some((job.wanted.name(), job.worst()?.provisioning_status))));
    let failed = statuses.iter().find(|(_, status)| *status == ProvisioningStatus::Error);
    let late = statuses.iter().find(|(_, status)| *status != ProvisioningStatus::Active);
    let Some((name, status)) = failed.or(late) else {
        if let Some(name) = jobs
            .iter()
            .find(|job| job.tree.iter().any(fails_clients_for_an_order_or_lookup))
            .map(|job| job.wanted.name())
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
fn fails_clients_for_an_order_or_lookup(tree: &Tree) -> bool {
    let has_failed = tree.outside_work().any(|work| matches!(work, model::Progress::Failed(_)));
    has_failed && tree.load_balancer.resource.serving_status.is_some_and(ServingStatus::is_problem)
}

impl Job<'_> {
    pub fn has_changes(&self) -> bool {
        !self.plan.diff.is_empty()
    }

    pub async fn try_out(&self, client: &Client, allow_expired: bool) -> Outcome {
        let dry_run: DryRun = self.send(client, true).await?;
        let Some(it) = dry_run.invalid_certificates.first().filter(|_| !allow_expired) else { return Ok(()) };
        let words = format!(
            "this certificate with its chain is valid only from {} to {} UTC, so clients would refuse it now: \
             replace it, or give --allow-expired",
            it.not_before, it.not_after
        );
        Err(in_file(self.file, &self.wanted.blame_certificate(it.protocol_port, &it.reference, words)))
    }

    /// Returns its id.
    pub async fn carry_out(&self, client: &Client) -> Outcome<String> {
        Ok(match &self.tree {
            Some(tree) if !self.has_changes() => tree.load_balancer.resource.id.clone(),
            _ => self.send::<LoadBalancer>(client, false).await?.resource.id,
        })
    }

    pub fn id(&self) -> Option<&str> {
        self.load_balancer().map(|it| it.resource.id.as_str())
    }

    async fn send<T: DeserializeOwned>(&self, client: &Client, dry_run: bool) -> Outcome<T> {
        let mut reply = client.send_tree(&self.plan.body, self.load_balancer(), dry_run).await?;
        for _ in 0..MOST_REPEATS {
            if reply.status != StatusCode::PRECONDITION_FAILED {
                break;
            }
            let Some(unchanged) = self.read_if_unchanged(client).await? else { break };
            reply = client.send_tree(&self.plan.body, Some(&unchanged), dry_run).await?;
        }
        match reply.status {
            StatusCode::PRECONDITION_FAILED => Err(Failure(
                Exit::Failed,
                format!("{} changed meanwhile, and was left alone: apply again", self.wanted.name()),
            )),
            _ if is_about_the_file(&reply) => {
                Err(in_file(self.file, &self.wanted.blame(&with_names(&reply.message(), &self.subnets))))
            }
            _ => view_in(&reply, if dry_run { "dry_run" } else { "loadbalancer" }),
        }
    }

    /// The controller's own steps, such as a move, also make a new generation. The plan still holds after those.
    async fn read_if_unchanged(&self, client: &Client) -> Outcome<Option<LoadBalancer>> {
        let Some((id, present)) = self.id().zip(self.present.as_ref()) else { return Ok(None) };
        let tree = client.tree(id).await?;
        let is_unchanged = Part::of_tree(&tree.json, self.wanted.name()).is_same_as(present);
        Ok(is_unchanged.then(|| tree.into_view().load_balancer))
    }

    fn load_balancer(&self) -> Option<&LoadBalancer> {
        self.tree.as_ref().map(|tree| &tree.load_balancer)
    }

    fn worst(&self) -> Option<&Resource> {
        self.tree.as_ref().map(Tree::worst)
    }

    fn action(&self) -> &'static str {
        action(self.present.is_none(), &self.plan)
    }

    pub fn row(&self) -> Vec<String> {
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

    pub fn summary(&self) -> Value {
        json!({
            "name": self.wanted.name(),
            "id": self.id(),
            "action": self.action(),
            "diff": self.plan.diff,
            "vip_address": self.load_balancer().map(|it| &*it.vip_address),
            "provisioning_status": self.worst().map(|it| it.provisioning_status),
            "status_reason": self.worst().map(|it| &it.status_reason),
        })
    }
}
