//! `lbaasd apply`.

mod file;
mod load_balancers;
pub mod networks;
pub mod projects;
mod prune;

use std::path::{Path, PathBuf};

use axum::http::StatusCode;
use serde_json::{Value, json};

use self::load_balancers::Job;
use self::networks::Network;
use self::projects::Identity;
use self::prune::Unlisted;
use super::client::Client;
use super::json::text;
use super::manifest::{FileError, Part, Plan};
use super::terminal::{confirm, say, say_json, say_table, tell};
use super::{Exit, Failure, Options, Outcome, Wait};
use crate::io::openstack::{Reply, Service};

#[derive(clap::Args)]
#[group(skip)]
pub struct Apply {
    /// The description, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Check the file and show the diff, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the file's lists do not name. It asks first
    #[arg(long)]
    prune: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Put a certificate into use although it has expired, or is not valid yet
    #[arg(long)]
    allow_expired: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    options: Options,
}

/// All that a file asks for.
struct Jobs<'a> {
    networks: Vec<networks::Job<'a>>,
    projects: Vec<projects::Job<'a>>,
    load_balancers: Vec<Job<'a>>,
    unlisted: Unlisted<'a>,
}

impl Apply {
    pub(super) async fn run(&self) -> Outcome {
        let (manifest, file) = file::read(&self.file)?;
        let [wanted_networks, wanted_projects, wanted] =
            [&manifest.networks, &manifest.projects, &manifest.load_balancers]
                .map(|list| list.as_deref().unwrap_or_default());
        let client = self.options.client()?;
        if wanted_networks.iter().any(Part::is_announced) {
            client.check_is_standalone("a network's 'bgp'", "routers and floating IPs").await?;
        }
        let present_networks = if manifest.networks.is_some() { Network::all(&client).await? } else { Vec::new() };
        let identity = if manifest.projects.is_some() { Some(Identity::require(&client).await?) } else { None };
        if self.prune && client.0.project().await?.is_none() {
            let words = "--prune must know which project is yours, so sign in with a password or a credential";
            return Err(Failure(Exit::Failed, words.into()));
        }
        let directory = if self.prune { Some(client.directory().await?) } else { None };

        let networks = networks::plan(file, wanted_networks, &present_networks)?;
        let projects = identity.as_ref().map(|identity| projects::plan(file, wanted_projects, identity)).transpose()?;
        let subnets_to_come = networks::subnets_to_come(&networks);
        let load_balancers = load_balancers::plan(&client, file, wanted, &subnets_to_come).await?;
        self.try_out(&client, &load_balancers, &subnets_to_come).await?;
        let unlisted = match &directory {
            Some(all) => Unlisted::find(&manifest, &load_balancers, all, &present_networks, identity.as_ref())?,
            None => Unlisted::default(),
        };
        let mut jobs = Jobs { networks, projects: projects.unwrap_or_default(), load_balancers, unlisted };
        self.show_diff(&jobs);
        if self.dry_run {
            self.show_result(&jobs);
            return Ok(());
        }
        self.confirm_losses(&jobs)?;
        self.carry_out(&client, file, wanted, &mut jobs).await
    }

    fn confirm_losses(&self, jobs: &Jobs) -> Outcome {
        let deletions = jobs.unlisted.labels().into_iter().map(|label| format!("Delete the {label}"));
        let losses = Vec::from_iter(deletions.chain(jobs.projects.iter().flat_map(projects::Job::lost_roles)));
        let [first, rest @ ..] = &losses[..] else { return Ok(()) };
        if rest.is_empty() {
            return confirm(&format!("{first}?"), self.yes);
        }
        // With `--json`, no diff has shown them.
        losses.iter().filter(|_| self.options.json && !self.yes).for_each(|loss| tell(loss));
        confirm(&format!("{first}, and {} more?", rest.len()), self.yes)
    }

    /// So that a mistake near the end does not leave the file half applied.
    async fn try_out(&self, client: &Client, jobs: &[Job<'_>], subnets_to_come: &[Value]) -> Outcome {
        let can_be_tried = |job: &&Job| !subnets_to_come.iter().any(|it| job.wanted.uses_subnet(text(&it["id"])));
        for job in jobs.iter().filter(|job| job.has_changes()).filter(can_be_tried) {
            job.try_out(client, self.allow_expired).await?;
        }
        Ok(())
    }

    async fn carry_out<'a>(&self, client: &Client, file: &'a Path, wanted: &[Part], jobs: &mut Jobs<'a>) -> Outcome {
        let mut made = Vec::new();
        if let Err(failure) = self.make_networks(client, file, wanted, jobs, &mut made).await {
            for network in made.into_iter().rev() {
                client.delete(Service::Network, &network).await?;
            }
            return Err(failure);
        }
        for job in &jobs.projects {
            job.carry_out(client).await?;
        }
        let mut ids = Vec::new();
        for job in &jobs.load_balancers {
            let carried_out = job.carry_out(client).await;
            if carried_out.is_err() && jobs.load_balancers[..ids.len()].iter().any(Job::has_changes) {
                tell(&format!("The load balancers before {} were applied, and the rest were not.", job.wanted.name()));
            }
            ids.push(carried_out?);
        }
        load_balancers::await_all(client, &mut jobs.load_balancers, &ids, &self.wait).await?;
        let verdict = load_balancers::verdict(&jobs.load_balancers);
        // What is to be pruned may still serve in place of one that has failed.
        match verdict {
            Ok(()) => jobs.unlisted.delete(client, &self.wait).await?,
            Err(_) => jobs.unlisted = Unlisted::default(),
        }
        self.show_result(jobs);
        verdict
            .map_err(|Failure(exit, words)| Failure(exit, words + if self.prune { ". Nothing was pruned" } else { "" }))
    }

    /// Only then can the load balancers on new networks be tried out.
    async fn make_networks<'a>(
        &self,
        client: &Client,
        file: &'a Path,
        wanted: &[Part],
        jobs: &mut Jobs<'a>,
        made: &mut Vec<String>,
    ) -> Outcome {
        for job in &jobs.networks {
            job.carry_out(client, made).await?;
        }
        if jobs.networks.iter().any(|job| !job.plan.diff.is_empty()) {
            jobs.load_balancers = load_balancers::plan(client, file, wanted, &[]).await?;
            self.try_out(client, &jobs.load_balancers, &[]).await?;
        }
        Ok(())
    }

    fn show_diff(&self, jobs: &Jobs) {
        if self.options.json {
            return;
        }
        let of_site = jobs.networks.iter().map(|job| &job.plan).chain(jobs.projects.iter().map(|job| &job.plan));
        let plans = of_site.chain(jobs.load_balancers.iter().map(|job| &job.plan));
        let deletions = jobs.unlisted.labels().into_iter().map(|label| format!("- {label}"));
        let diff = Vec::from_iter(plans.flat_map(|plan| plan.diff.clone()).chain(deletions));
        diff.iter().all(|line| say(line));
        match (diff.is_empty(), self.dry_run) {
            (true, _) => say("Nothing to change."),
            (false, true) => say("") && say("This was a dry run, so nothing was changed."),
            (false, false) => say(""),
        };
    }

    fn show_result(&self, jobs: &Jobs) {
        let networks = jobs.networks.iter().map(|job| (job.wanted, &job.plan, job.present.is_none()));
        let projects = jobs.projects.iter().map(|job| (job.wanted, &job.plan, job.present.is_none()));
        if self.options.json {
            let summary = |(part, plan, is_new): (&Part, &Plan, bool)| json!({ "name": part.name(), "action": action(is_new, plan), "diff": plan.diff });
            say_json(&json!({
                "dry_run": self.dry_run,
                "networks": Value::from_iter(networks.map(summary)),
                "projects": Value::from_iter(projects.map(summary)),
                "load_balancers": Value::from_iter(jobs.load_balancers.iter().map(Job::summary)),
                "pruned": jobs.unlisted.summary(),
            }));
        } else if !self.dry_run {
            let of_site =
                networks.chain(projects).map(|(part, plan, is_new)| vec![part.label(), action(is_new, plan).into()]);
            let pruned = jobs.unlisted.labels().into_iter().map(|label| vec![label, "deleted".into()]);
            say_table(&Vec::from_iter(of_site.chain(jobs.load_balancers.iter().map(Job::row)).chain(pruned)));
        }
    }
}

fn action(is_new: bool, plan: &Plan) -> &'static str {
    match (is_new, plan.diff.is_empty()) {
        (true, _) => "created",
        (false, false) => "changed",
        (false, true) => "unchanged",
    }
}

fn in_file(file: &Path, error: &FileError) -> Failure {
    Failure(Exit::FileError, format!("{}, {error}", file.display()))
}

/// Whether the service has refused something that the file says. A 403 does so only if it names a field.
fn is_about_the_file(reply: &Reply) -> bool {
    match reply.status {
        StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::NOT_IMPLEMENTED => true,
        StatusCode::FORBIDDEN => reply.message().contains(": '"),
        _ => false,
    }
}
