//! `lbaasd import`: a client of another cloud's API, and of our own.

mod plan;
mod reader;
mod references;
mod translation;
mod writer;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use uuid::Uuid;

use self::plan::{Entry, ImportAction, Plan};
use self::reader::Reader;
use self::writer::Writer;
use super::json::{items, text};
use super::sign_in::{PATIENCE, SignIn};
use super::terminal::{Progress, say};
use crate::io::real::openstack::{find_account, open_session};

const HERE: &str = "at the destination";
/// The destination reports ERROR by itself long before, unless its `apply_timeout` is longer still.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const AGAIN: &str = "the import stopped; run it again to go on";

#[derive(clap::Args)]
pub struct Import {
    /// The source, as clouds.yaml names it
    #[arg(long, value_name = "NAME")]
    cloud: String,
    #[command(flatten)]
    destination: SignIn,
    /// Read neutron-lbaas v2, even where there is an Octavia
    #[arg(long)]
    neutron_lbaas: bool,
    /// Take only this load balancer. May be repeated
    #[arg(long, value_name = "NAME|ID")]
    only: Vec<String>,
    /// Put what is in the source's subnet OLD into the subnet NEW, both by id. May be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = pair_of_ids)]
    subnet: Vec<(String, String)>,
    /// The same for a VIP's security group
    #[arg(long, value_name = "OLD=NEW", value_parser = pair_of_ids)]
    security_group: Vec<(String, String)>,
    /// Show the plan, and stop
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before acting
    #[arg(long)]
    yes: bool,
}

fn pair_of_ids(text: &str) -> Result<(String, String), &'static str> {
    let id = |text: &str| Uuid::try_parse(text.trim()).ok().map(|id| id.to_string());
    text.split_once('=').and_then(|(old, new)| id(old).zip(id(new))).ok_or("it must be two ids, with '=' between them")
}

pub async fn import(options: Import) -> anyhow::Result<()> {
    let source = Reader::new(open_session(find_account(&options.cloud, None)?, PATIENCE)?, "at the source");
    let here = Reader::new(options.destination.open()?, HERE);
    let mut writer = Writer::new(options.destination.open()?).await?;
    say(&format!("Reading the cloud '{}', and checking what it has.", options.cloud));
    let mut plan = Plan::make(&options, &source, &here, &mut writer).await?;
    for line in plan.to_string().lines() {
        say(line);
    }
    let mut inactive = 0;
    if !options.dry_run {
        let new = plan.count(|action| matches!(action, ImportAction::New(_)));
        ensure!(new == 0 || options.yes || is_confirmed(new)?, "nothing was imported");
        create(&mut plan, new, &writer).await.context(AGAIN)?;
        inactive = await_active(&plan, &writer).await.context(AGAIN)?;
    }
    let incomplete = plan.incomplete();
    let all = plan.0.len();
    ensure!(incomplete == 0, "load balancers that stay behind, whole or in part: {incomplete} of {all}");
    ensure!(inactive == 0, "load balancers that are here but not ACTIVE: {inactive} of {all}");
    Ok(())
}

/// A script is not asked.
fn is_confirmed(new: usize) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    write!(io::stderr(), "Create {new} of them? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

async fn create(plan: &mut Plan, count: usize, writer: &Writer) -> anyhow::Result<()> {
    let new = plan.0.iter_mut().filter(|entry| matches!(entry.action, ImportAction::New(_)));
    for (number, Entry { label, translation, action }) in (1..).zip(new) {
        let (ImportAction::New(needs), planned) = (&*action, translation.changes.len()) else { continue };
        match writer.create(translation, needs, false).await? {
            Ok(()) => {
                say(&format!("[{number}/{count}] created {label}"));
            }
            Err(refusal) => {
                say(&format!("[{number}/{count}] refused {label}: {refusal}"));
                *action = ImportAction::Left(refusal);
            }
        }
        for change in translation.changes.iter().skip(planned) {
            say(&format!("           {change}"));
        }
    }
    Ok(())
}

/// Also for those of an earlier run, which may have been cut short. Returns how many did not get there.
async fn await_active(plan: &Plan, writer: &Writer) -> anyhow::Result<usize> {
    let mut progress = Progress::new(LONGEST_WAIT);
    let mut inactive = 0;
    for Entry { label, translation, .. } in
        plan.0.iter().filter(|entry| matches!(entry.action, ImportAction::New(_) | ImportAction::Present))
    {
        let id = text(&translation.body["id"]);
        let pending = |view: &Value| {
            let status = text(&view["provisioning_status"]);
            status.starts_with("PENDING").then(|| format!("{label} is {status}"))
        };
        let view = progress.wait(async || writer.load_balancer(id).await, pending).await?;
        let more = items(&view["additional_vips"]).map(|vip| text(&vip["ip_address"]));
        let addresses = Vec::from_iter([text(&view["vip_address"])].into_iter().chain(more)).join(" and ");
        let status = text(&view["provisioning_status"]);
        let reason = view["status_reason"].as_str();
        say(&format!(
            "{status:8} {label} at {addresses}{}",
            reason.map(|reason| format!(": {reason}")).unwrap_or_default()
        ));
        inactive += usize::from(status != "ACTIVE");
    }
    Ok(inactive)
}
