//! `lbaasd member drain` and `lbaasd member resume`, for a rolling deploy.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Instant;

use lbaasd_core::model::ProvisioningStatus;
use serde_json::json;

use super::manifest::suggest;
use super::terminal::{Progress, confirm, or_blank, say, say_json, tell};
use super::views::{Member, Pool, Tree, WithJson};
use super::{Exit, Failure, Options, Outcome, Wait};

#[derive(clap::Subcommand)]
pub enum MemberCommand {
    /// Give a member no new clients, and wait until it has none left
    Drain {
        #[command(flatten)]
        target: Target,
        /// Do not ask, although no other member of its pool serves
        #[arg(short, long)]
        yes: bool,
    },
    /// Wait until a drained member passes its check, and then give it its own weight back
    Resume {
        #[command(flatten)]
        target: Target,
        /// This weight instead
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..=256))]
        weight: Option<u16>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// A load balancer's name or id
    name: String,
    /// The member, or its name
    #[arg(value_name = "ADDRESS:PORT")]
    member: String,
    /// Only in this pool [default: in each that has it]
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    options: Options,
}

impl MemberCommand {
    pub(super) async fn run(self) -> Outcome {
        let (Self::Drain { target, .. } | Self::Resume { target, .. }) = &self;
        let client = target.options.client()?;
        let id = client.directory().await?.find_to_change(&target.name)?.resource.id.clone();
        let tree = client.tree(&id).await?;
        let changes = self.new_weights(&target.find(&tree)?)?;
        let look = async || client.tree(&id).await.map(WithJson::into_view);
        let mut progress = Progress::new(target.wait.limit());
        if matches!(self, Self::Resume { .. }) {
            target.await_health(&mut progress, &look).await?;
        }
        for (pool, member, weight) in changes {
            client.set_weight(&pool.resource.id, &member.resource.id, weight).await?;
        }
        let pending = |tree: &Tree| target.find(tree).ok()?.iter().find_map(|(_, member)| self.still_to_come(member));
        let tree = progress.wait(look, pending).await?;
        if let Some(words) = pending(&tree) {
            return Err(Failure(Exit::TimedOut, words));
        }
        self.report(target, &target.find(&tree)?)
    }

    /// Those that have to change. Nothing has been changed if this fails.
    fn new_weights<'a>(&self, found: &[(&'a Pool, &'a Member)]) -> Outcome<Vec<(&'a Pool, &'a Member, u16)>> {
        let mut changes = Vec::new();
        for &(pool, member) in found {
            let weight = match *self {
                Self::Drain { yes, .. } if are_the_last(pool, found) && serves(member) => {
                    let pool = pool.resource.name_or_id();
                    confirm(&format!("No other member of {pool} serves, so its clients will fail. Drain it?"), yes)?;
                    0
                }
                Self::Drain { .. } => 0,
                Self::Resume { .. } if member.admin_state_up == Some(false) => {
                    return Err(Failure(Exit::FileError, format!("{} is disabled: enable it first", label(member))));
                }
                Self::Resume { weight: Some(weight), .. } => weight,
                Self::Resume { .. } if member.weight > 0 => member.weight,
                Self::Resume { .. } => member.resume_weight.ok_or_else(|| {
                    Failure(Exit::FileError, format!("{} has never had a weight: give --weight", label(member)))
                })?,
            };
            changes.extend((weight != member.weight).then_some((pool, member, weight)));
        }
        Ok(changes)
    }

    /// What a member waits for. One in ERROR, or whose weight somebody else has changed, waits for nothing.
    fn still_to_come(&self, member: &Member) -> Option<String> {
        let resource = &member.resource;
        let stats = resource.stats.clone().unwrap_or_default();
        let open = stats.active_connections.unwrap_or_default();
        let words = match self {
            _ if resource.provisioning_status == ProvisioningStatus::Error => return None,
            _ if resource.is_pending() => "waits for its host".into(),
            Self::Drain { .. } if member.weight == 0 && open > 0 => format!("still has clients: {open}"),
            Self::Drain { .. } if member.weight == 0 && stats.drained == Some(false) => "may still have clients".into(),
            _ => return None,
        };
        Some(format!("{} {words}", label(member)))
    }

    fn report(&self, target: &Target, found: &[(&Pool, &Member)]) -> Outcome {
        let is_drain = matches!(self, Self::Drain { .. });
        for (pool, member) in found {
            if member.resource.provisioning_status == ProvisioningStatus::Error {
                return Err(Failure(
                    Exit::Unwell,
                    format!("{} is in ERROR. {}", label(member), member.resource.reason()),
                ));
            }
            if (member.weight == 0) != is_drain {
                return Err(Failure(Exit::Failed, format!("somebody else has changed {} meanwhile", label(member))));
            }
            if is_drain && !pool.session_persistence.is_null() {
                tell(&format!("Clients with a session on {} still return to it, until it stops.", label(member)));
            }
        }
        if target.options.json {
            let summary = |(pool, member): &(&Pool, &Member)| {
                json!({
                    "id": member.resource.id, "pool": pool.resource.name_or_id(), "member": member.socket(),
                    "weight": member.weight, "resume_weight": member.resume_weight,
                })
            };
            say_json(&json!({ "members": Vec::from_iter(found.iter().map(summary)) }));
            return Ok(());
        }
        for (pool, member) in found {
            let state = if is_drain {
                "is drained, and has no clients".into()
            } else {
                format!("has weight {}", member.weight)
            };
            say(&format!("{} in {} {state}.", label(member), pool.resource.name_or_id()));
        }
        Ok(())
    }
}

impl Target {
    /// A member's health may date from before its deploy. So it must recover, or stay up for as long as its check
    /// would take to notice that it is broken.
    async fn await_health(&self, progress: &mut Progress, look: impl AsyncFn() -> Outcome<Tree>) -> Outcome {
        let (began, seen_down) = (Instant::now(), RefCell::new(BTreeSet::new()));
        let doubt = |(pool, member): &(&Pool, &Member)| {
            let (resource, monitor) = (&member.resource, pool.healthmonitor.as_ref()?);
            if &*resource.operating_status == "ERROR" {
                seen_down.borrow_mut().insert(resource.id.clone());
                let last_check = resource.stats.clone().unwrap_or_default().last_check;
                return Some(format!("{} fails its check. {last_check}", label(member)));
            }
            let is_known = member.weight > 0 || seen_down.borrow().contains(&resource.id);
            (!is_known && began.elapsed() < monitor.time_to_notice())
                .then(|| format!("{} is being checked.", label(member)))
        };
        let pending = |tree: &Tree| Vec::from_iter(self.find(tree).ok()?.iter().filter_map(doubt)).pop();
        match pending(&progress.wait(look, &pending).await?) {
            Some(words) => Err(Failure(Exit::Unwell, format!("{words} Its weight was not changed."))),
            None => Ok(()),
        }
    }

    fn find<'a>(&self, tree: &'a Tree) -> Outcome<Vec<(&'a Pool, &'a Member)>> {
        let is_meant =
            |pool: &&Pool| self.pool.iter().all(|it| [&*pool.resource.name, &pool.resource.id].contains(&it.as_str()));
        let all = tree.pools.iter().filter(is_meant).flat_map(|pool| pool.members.iter().map(move |it| (pool, it)));
        let socket = self.member.parse::<SocketAddr>().ok();
        let is_named = |member: &Member| !self.member.is_empty() && *member.resource.name == *self.member;
        let (found, others): (Vec<_>, Vec<_>) =
            all.partition(|(_, member)| socket.is_some() && member.socket() == socket || is_named(member));
        if !found.is_empty() {
            return Ok(found);
        }
        let others = Vec::from_iter(others.iter().map(|(_, member)| label(member)));
        let within = or_blank(self.pool.as_ref().map(|pool| format!(" in a pool '{pool}'")));
        let fix = suggest(&self.member, others.iter().map(String::as_str));
        Err(Failure(Exit::NotFound, format!("{} has no member '{}'{within}: {fix}", self.name, self.member)))
    }
}

fn label(member: &Member) -> String {
    or_blank(member.socket())
}

fn serves(member: &Member) -> bool {
    ["ONLINE", "NO_MONITOR"].contains(&&*member.resource.operating_status)
}

fn are_the_last(pool: &Pool, found: &[(&Pool, &Member)]) -> bool {
    let is_found = |member: &Member| found.iter().any(|(_, it)| it.resource.id == member.resource.id);
    pool.members.iter().filter(|member| serves(member)).all(is_found)
}
