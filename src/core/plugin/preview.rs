//! What a command would do to its load balancers' hosts.

use similar::TextDiff;

use super::{Done, spec};
use crate::core::model::LoadBalancerId;
use crate::core::protocol::ProxySpec;
use crate::core::render::{self, RenderError};
use crate::core::state::Records;

#[derive(Debug)]
pub struct Preview {
    pub load_balancer: LoadBalancerId,
    /// A unified diff of haproxy's configuration and of the nftables rules.
    pub diff: String,
    /// Whether a running haproxy would be replaced by a new one.
    pub reloads: bool,
}

impl Done {
    pub fn previews(&self) -> Result<Vec<Preview>, RenderError> {
        self.touched
            .iter()
            .map(|id| preview(*id, proxy(&self.before, *id), proxy(&self.snapshot.records, *id)))
            .collect()
    }
}

fn proxy(records: &Records, id: LoadBalancerId) -> Option<ProxySpec> {
    let load_balancer = records.get(id).filter(|load_balancer| !load_balancer.deleted)?;
    Some(spec::build(records, load_balancer, load_balancer.placements.first()?, false).proxy)
}

fn preview(
    load_balancer: LoadBalancerId,
    before: Option<ProxySpec>,
    after: Option<ProxySpec>,
) -> Result<Preview, RenderError> {
    let haproxy =
        |spec: &Option<ProxySpec>| spec.as_ref().filter(|spec| spec.needs_process()).map(render::haproxy).transpose();
    let rules = |spec: &Option<ProxySpec>| {
        Ok(spec.as_ref().map(render::nftables).transpose()?.flatten().map(|rules| rules.text))
    };
    let (old, new) = (haproxy(&before)?, haproxy(&after)?);
    let reloads = old
        .as_ref()
        .zip(new.as_ref())
        .is_some_and(|(old, new)| render::tunes(&old.loaded.spec, &new.loaded.spec).is_none());
    let files = [
        (render::CONFIG_FILE, old.map(|old| old.text), new.map(|new| new.text)),
        ("nftables", rules(&before)?, rules(&after)?),
    ];
    let diffs = files.map(|(name, old, new)| {
        TextDiff::from_lines(&old.unwrap_or_default(), &new.unwrap_or_default())
            .unified_diff()
            .header(name, name)
            .to_string()
    });
    Ok(Preview { load_balancer, diff: diffs.concat(), reloads })
}
