//! What a command would do to its load balancers' hosts.

use std::collections::BTreeSet;

use similar::TextDiff;

use super::spec;
use crate::dataplane::{self, RenderError};
use crate::model::{Access, Caller, LoadBalancerId};
use crate::protocol::Spec;
use crate::state::Records;

#[derive(Debug)]
pub struct Preview {
    pub load_balancer: LoadBalancerId,
    /// A unified diff of haproxy's configuration and of the nftables rules.
    pub diff: String,
    /// Whether a running haproxy would be replaced by a new one.
    pub reloads: bool,
}

/// The records before and after a command that was only tried.
#[derive(Clone, Debug)]
pub struct DryRun {
    pub(super) before: Box<Records>,
    pub(super) after: Box<Records>,
    pub(super) touched: Vec<LoadBalancerId>,
}

impl DryRun {
    /// A change to a shared network also touches others' load balancers, which are left out.
    pub fn previews(&self, caller: &Caller) -> Result<Vec<Preview>, RenderError> {
        let touched = self.touched.iter().filter_map(|id| self.after.get(*id).or(self.before.get(*id)));
        let own = touched.filter(|it| caller.needs_in(&it.common.project_id, Access::Read).is_ok());
        own.map(|it| self.preview(it.id)).collect()
    }

    /// About how many records' worth of work the previews are.
    pub fn render_cost(&self) -> usize {
        self.touched.iter().map(|id| self.before.render_cost(*id) + self.after.render_cost(*id)).sum()
    }

    fn preview(&self, id: LoadBalancerId) -> Result<Preview, RenderError> {
        let [before, after] = [&self.before, &self.after].map(|records| first_spec(records, id));
        let [before, after] = [before.as_ref(), after.as_ref()];
        let [old, new] = [before, after].map(|spec| spec.map(|spec| &spec.proxy).filter(|it| it.needs_process()));
        let reloads = old.zip(new).is_some_and(|(old, new)| dataplane::haproxy::runtime_changes(old, new).is_none());
        let files = [dataplane::haproxy::CONFIG_FILE, "nftables"]
            .into_iter()
            .zip(configuration(before)?)
            .zip(configuration(after)?);
        let diffs = files.map(|((name, old), new)| diff(name, &old, &new));
        Ok(Preview { load_balancer: id, diff: diffs.collect(), reloads })
    }
}

impl Records {
    /// What a load balancer's host is given for haproxy and for nftables. One that it does without is empty.
    pub fn configuration(&self, id: LoadBalancerId) -> Result<[String; 2], RenderError> {
        configuration(first_spec(self, id).as_ref())
    }
}

fn configuration(spec: Option<&Spec>) -> Result<[String; 2], RenderError> {
    let Some(Spec { proxy, ports, .. }) = spec else { return Ok(Default::default()) };
    let haproxy = proxy.needs_process().then(|| dataplane::haproxy::render(proxy)).transpose()?;
    let rules = dataplane::nftables::forwarding(proxy, ports)?;
    Ok([haproxy.map(|config| config.with_its_maps()), rules.map(|rules| rules.text)].map(Option::unwrap_or_default))
}

/// Comparing takes the number of lines times the number that differ.
fn diff(name: &str, old: &str, new: &str) -> String {
    const MOST_WORK: usize = 100_000_000;
    // With nothing on one side there is nothing to compare.
    if !old.is_empty() && !new.is_empty() {
        let [before, after] = [old, new].map(|text| BTreeSet::from_iter(text.lines()));
        let lines = before.len().min(after.len());
        let differing = before.symmetric_difference(&after).count();
        if lines.saturating_mul(differing) > MOST_WORK {
            return format!("{name}: {differing} lines differ, which is too many to show\n");
        }
    }
    TextDiff::from_lines(old, new).unified_diff().header(name, name).to_string()
}

fn first_spec(records: &Records, id: LoadBalancerId) -> Option<Spec> {
    let load_balancer = records.get(id).filter(|load_balancer| !load_balancer.deleted)?;
    Some(spec::build(records, load_balancer, load_balancer.placements.first()?, false))
}
