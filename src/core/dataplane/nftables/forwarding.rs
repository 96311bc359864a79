//! The listeners that the kernel carries, as nftables tables that can be replaced while they are in use.

use std::collections::BTreeSet;

use super::{Flow, direct, nat};
use crate::dataplane::RenderError;
use crate::model::*;
use crate::protocol::{Digest, PortSpec, ProxySpec};

/// The name of both tables. That of the `inet` family has the rules of `nat` and the markers, and is always there.
/// That of the `netdev` family has the rules of `direct`.
pub const TABLE: &str = "lbaasd";
pub(super) const DOWN_PREFIX: &str = "down_";
const LOADED_PREFIX: &str = "loaded_";
/// Of an empty chain that is named for the table's content, as it was read back from the kernel when it was loaded.
const CONTENT_PREFIX: &str = "content_";

/// What our tables hold, each thing with its name.
pub type Objects = BTreeSet<(ObjectKind, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKind {
    pub(super) family: &'static str,
    pub(super) kind: &'static str,
}

impl ObjectKind {
    pub(super) const FAMILIES: [&str; 2] = ["inet", "netdev"];
    pub(super) const KINDS: [&str; 4] = ["chain", "set", "map", "counter"];

    pub(super) fn inet(kind: &'static str) -> Self {
        Self { family: "inet", kind }
    }

    pub(super) fn netdev(kind: &'static str) -> Self {
        Self { family: "netdev", kind }
    }
}

#[derive(Debug)]
pub struct Ruleset {
    pub text: String,
    pub spec: ProxySpec,
    contents: Objects,
    /// An empty chain that is named for the text. It is added last, so it says that all is done.
    marker: String,
}

/// `None` when haproxy carries every listener. Clients arrive on the first of `ports`.
pub fn forwarding(spec: &ProxySpec, ports: &[PortSpec]) -> Result<Option<Ruleset>, RenderError> {
    if spec.forwarded().next().is_none() {
        return Ok(None);
    }
    let mut contents = Objects::new();
    let text = nat::render(spec, &mut contents)? + &direct::render(spec, ports, &mut contents)?;
    Ok(Some(Ruleset { marker: format!("{LOADED_PREFIX}{}", Digest::of(&text)), text, spec: spec.clone(), contents }))
}

fn has_direct_rules(objects: &Objects) -> bool {
    objects.iter().any(|(kind, _)| kind.family == "netdev")
}

/// Each has an empty chain that says so, for an agent that starts later.
pub fn members_left_out(objects: &Objects) -> impl Iterator<Item = MemberId> {
    objects.iter().filter_map(|(_, name)| Id::parse(name.strip_prefix(DOWN_PREFIX)?))
}

/// Whether a chain is one of those that are added after the rules, and so no part of their content.
pub fn is_marker(chain: &str) -> bool {
    chain.starts_with(LOADED_PREFIX) || chain.starts_with(CONTENT_PREFIX)
}

/// Whether a table whose content is now `content` was changed after it was loaded.
pub fn has_drifted(objects: &Objects, content: Option<Digest>) -> bool {
    content_when_loaded(objects).is_some_and(|loaded| content.is_none_or(|content| content.to_string() != loaded))
}

/// A table's objects, to be compared with [`Ruleset::objects`]. It counts as loaded only while its content is
/// known to be unchanged.
pub fn verified(mut objects: Objects, content: Option<Digest>) -> Objects {
    let is_intact = content_when_loaded(&objects).is_some() && !has_drifted(&objects, content);
    objects.retain(|(_, name)| !is_marker(name) || is_intact && name.starts_with(LOADED_PREFIX));
    objects
}

fn content_when_loaded(objects: &Objects) -> Option<&str> {
    objects.iter().find_map(|(_, name)| name.strip_prefix(CONTENT_PREFIX))
}

/// It works whether or not the table is there.
pub fn deleting_script(family: &str) -> String {
    format!("add table {family} {TABLE}\ndelete table {family} {TABLE}\n")
}

impl Ruleset {
    /// What the tables hold once this is loaded.
    pub fn objects(&self) -> Objects {
        self.contents.iter().cloned().chain([(ObjectKind::inet("chain"), self.marker.clone())]).collect()
    }

    /// One transaction that replaces the rules, and keeps the counters and sets that are still used.
    pub fn script(&self, present: &Objects) -> String {
        let keeps_direct = has_direct_rules(present) && has_direct_rules(&self.contents);
        self.script_deleting(present.difference(&self.contents), present, keeps_direct)
    }

    /// Also makes every chain anew, since somebody may have changed one's hook or policy.
    pub fn rebuilding_script(&self, present: &Objects) -> String {
        let suspect = present.iter().filter(|object| object.0.kind == "chain" || !self.contents.contains(object));
        self.script_deleting(suspect, present, false)
    }

    fn script_deleting<'a>(
        &self,
        objects: impl Iterator<Item = &'a (ObjectKind, String)>,
        present: &Objects,
        keeps_direct: bool,
    ) -> String {
        let mut script = format!("add table inet {TABLE}\nflush table inet {TABLE}\n");
        if keeps_direct {
            script += &format!("flush table netdev {TABLE}\n");
        } else if has_direct_rules(present) {
            script += &deleting_script("netdev");
        }
        for (ObjectKind { family, kind }, name) in objects.filter(|(kind, _)| keeps_direct || kind.family == "inet") {
            script += &format!("delete {kind} {family} {TABLE} {name}\n");
        }
        script + &self.text
    }

    pub fn marking_script(&self, content: Option<Digest>) -> String {
        let mut script = format!("add chain inet {TABLE} {}\n", self.marker);
        if let Some(content) = content {
            script += &format!("add chain inet {TABLE} {CONTENT_PREFIX}{content}\n");
        }
        script
    }

    /// Whether [`Self::disowns`] can be true of any flow.
    pub fn may_disown_flows(&self) -> bool {
        self.spec.forwarded().any(|(_, listener)| listener.protocol.transport() != Transport::Tcp)
    }

    /// Whether a flow to one of our listeners goes somewhere that these rules would not send it.
    /// A TCP connection cannot be moved, so it is left to end by itself, as haproxy leaves it.
    pub fn disowns(&self, flow: &Flow) -> bool {
        let listener = self.spec.listeners.values().find(|listener| {
            listener.protocol.transport() == flow.transport && listener.ports().contains(flow.to.port())
        });
        let listener = listener.filter(|_| flow.transport != Transport::Tcp && self.spec.vips.contains(&flow.to.ip()));
        listener.is_some_and(|listener| {
            let is_its_end = |server: &Server| {
                let port = if listener.ports().is_single() { server.port.into() } else { flow.to.port() };
                flow.reaches == (server.address.ip(), port).into()
            };
            let pool = listener.default_pool.and_then(|pool| self.spec.pools.get(&pool));
            !pool.is_some_and(|pool| self.spec.members_up(pool).any(|(_, server)| is_its_end(server)))
        })
    }
}
