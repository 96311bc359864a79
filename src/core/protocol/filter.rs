//! A port's filter. Many rules may admit one large group, so each set of addresses is held and sent once.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::{Direction, Mac, PacketMatch, PortRange, Transport};

/// A smaller set is written in each rule that has it, as protocol 1 does, so a usual filter keeps its digest.
const SMALLEST_SHARED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "SerializedFilter", try_from = "SerializedFilter")]
pub struct Filter {
    /// All that the port may send from.
    pub sources: BTreeSet<(Mac, IpNet)>,
    pub permits: BTreeSet<Permit>,
    /// It may also answer clients as these.
    pub direct_listeners: BTreeSet<DirectListener>,
    /// It is on its way to an agent of protocol 1, which needs each rule's addresses in that rule.
    pub repeats_sets: bool,
}

/// One VIP of a listener that forwards by `direct` to a port's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DirectListener {
    /// The port's own.
    pub mac: Mac,
    pub vip: IpAddr,
    pub transport: Transport,
    pub ports: PortRange,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permit {
    pub direction: Direction,
    pub packets: PacketMatch,
    /// `None` is anybody.
    pub remotes: Option<AddressSet>,
}

impl Filter {
    pub fn new(sources: BTreeSet<(Mac, IpNet)>, permits: BTreeSet<Permit>) -> Self {
        Self { sources, permits, direct_listeners: BTreeSet::new(), repeats_sets: false }
    }

    /// Each set, with the number of rules that have it.
    pub fn sets(&self) -> BTreeMap<&AddressSet, usize> {
        let mut sets = BTreeMap::new();
        for set in self.permits.iter().filter_map(|permit| permit.remotes.as_ref()) {
            *sets.entry(set).or_default() += 1;
        }
        sets
    }

    /// Its rules, and the addresses of each set once.
    pub fn entries(&self) -> usize {
        self.permits.len() + self.sets().keys().map(|set| set.ranges().len()).sum::<usize>()
    }
}

/// Copies share their memory, and are compared at no cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressSet(Arc<BTreeSet<IpNet>>);

impl AddressSet {
    pub fn ranges(&self) -> &BTreeSet<IpNet> {
        &self.0
    }
}

impl FromIterator<IpNet> for AddressSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(ranges: I) -> Self {
        Self(Arc::new(ranges.into_iter().collect()))
    }
}

impl Ord for AddressSet {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for AddressSet {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A filter on a link, on the disk and in a digest.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SerializedFilter {
    sources: BTreeSet<(Mac, IpNet)>,
    permits: Vec<SerializedPermit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sets: Vec<AddressSet>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    direct_listeners: BTreeSet<DirectListener>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SerializedPermit {
    direction: Direction,
    packets: PacketMatch,
    remotes: Option<AddressSet>,
    /// In place of `remotes`: an index into `sets`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set: Option<usize>,
}

impl From<Filter> for SerializedFilter {
    fn from(filter: Filter) -> Self {
        let is_shared = |set: &AddressSet, uses| !filter.repeats_sets && uses > 1 && set.0.len() >= SMALLEST_SHARED;
        let shared = filter.sets().into_iter().filter(|(set, uses)| is_shared(set, *uses));
        let sets: Vec<AddressSet> = shared.map(|(set, _)| set.clone()).collect();
        let write = |Permit { direction, packets, remotes }| {
            let set = remotes.as_ref().and_then(|remotes| sets.binary_search(remotes).ok());
            SerializedPermit { direction, packets, remotes: remotes.filter(|_| set.is_none()), set }
        };
        let permits = filter.permits.into_iter().map(write).collect();
        Self { sources: filter.sources, permits, sets, direct_listeners: filter.direct_listeners }
    }
}

impl TryFrom<SerializedFilter> for Filter {
    type Error = &'static str;

    fn try_from(written: SerializedFilter) -> Result<Self, Self::Error> {
        // An older controller repeats its sets, and they are kept once all the same.
        let mut known: BTreeSet<AddressSet> = BTreeSet::new();
        let mut permits = BTreeSet::new();
        for SerializedPermit { direction, packets, remotes, set } in written.permits {
            let remotes = match set {
                Some(index) => Some(written.sets.get(index).ok_or("a rule names a set that its filter lacks")?.clone()),
                None => remotes,
            };
            let remotes = remotes.map(|remotes| known.get(&remotes).cloned().unwrap_or(remotes));
            known.extend(remotes.clone());
            permits.insert(Permit { direction, packets, remotes });
        }
        Ok(Self { direct_listeners: written.direct_listeners, ..Self::new(written.sources, permits) })
    }
}
