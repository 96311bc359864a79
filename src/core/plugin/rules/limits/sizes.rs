//! How large a load balancer, a filter or a project is, by the measures that limits are set in.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::*;
use crate::state::Records;

impl Records {
    /// About how many records' worth of work it is to show or render all of it.
    pub fn render_cost(&self, id: LoadBalancerId) -> usize {
        let parts = self.count::<Rule>(&Key::under(id)) + self.count::<Listener>(&Key::under(id));
        let bytes = self.certificate_bytes(id) + self.http_text_bytes(id);
        parts + self.servers(id) + self.allowed_ranges(id) + self.header_edit_count(id) + bytes / 100
    }

    /// A pool is written out for each way to it. Those that are draining, or being deleted, still count.
    pub(super) fn servers(&self, id: LoadBalancerId) -> usize {
        let servers = |pool: &Pool| {
            let key = &Key::under(pool.id);
            let ways = self.count::<Listener>(key) + self.count::<Policy>(key);
            ways.max(1) * (self.count::<Member>(key) + self.count::<Drain>(key))
        };
        self.under(id).map(servers).sum()
    }

    pub(super) fn allowed_ranges(&self, id: LoadBalancerId) -> usize {
        let ranges: usize = self.alive_under(id).map(|it: &Listener| it.options.allowed_cidrs.len()).sum();
        ranges * self.get(id).map_or(1, |it| it.vips.len())
    }

    pub(super) fn member_names(&self, id: LoadBalancerId) -> usize {
        self.alive_under(id).map(|it: &Pool| it.names.len()).sum()
    }

    pub(super) fn acme_hosts(&self, id: LoadBalancerId) -> usize {
        self.alive_under(id).flat_map(|it: &Listener| &it.acme).map(|acme| acme.hosts.len()).sum()
    }

    pub(super) fn header_edit_count(&self, id: LoadBalancerId) -> usize {
        self.header_edits(id).map(HeaderEdits::count).sum()
    }

    pub(super) fn http_text_bytes(&self, id: LoadBalancerId) -> usize {
        let pages = self.alive_under(id).flat_map(|it: &Listener| &it.options.http.error_pages).flatten();
        let responses = self.alive_under(id).filter_map(|it: &Policy| it.verdict.fixed_response());
        let bodies = pages.map(|(_, page)| &page.body).chain(responses.map(|response| &response.body));
        bodies.map(|body| body.as_str().len()).chain(self.header_edits(id).map(HeaderEdits::added_bytes)).sum()
    }

    fn header_edits(&self, id: LoadBalancerId) -> impl Iterator<Item = &HeaderEdits> {
        let listeners = self.alive_under(id).map(|it: &Listener| &it.options.http);
        let policies = self.alive_under(id).map(|it: &Policy| &it.options);
        let of_listeners = listeners.flat_map(|it| [&it.request_headers, &it.response_headers]);
        of_listeners.chain(policies.flat_map(|it| [&it.request_headers, &it.response_headers])).flatten()
    }

    pub(super) fn certificate_bytes(&self, id: LoadBalancerId) -> usize {
        let keyrings = self.alive_under(id).map(|it: &Listener| &it.keyring);
        let keyrings = keyrings.chain(self.alive_under(id).map(|it: &Pool| &it.keyring));
        keyrings.flat_map(Keyring::values).map(Encrypted::size).sum()
    }

    pub(super) fn secret_references(&self, id: LoadBalancerId) -> usize {
        self.alive_under(id).flat_map(|it: &Listener| &it.options.tls).map(|tls| tls.secrets().count()).sum()
    }

    pub(super) fn payload_bytes(&self, project: &Key) -> usize {
        self.by_key(project.clone()).flat_map(|it: &Secret| &it.payload).map(|it| it.encrypted.size()).sum()
    }

    /// Whether a group that a caller made has other rules or ports than at the last commit.
    pub(super) fn has_filter_edits(&self) -> bool {
        let of_ports = self.edits::<Port>().filter_map(|edit| edit.after).flat_map(Port::groups);
        let mut groups = self.edits::<SecurityRule>().filter_map(|edit| Some(edit.after?.group)).chain(of_ports);
        groups.any(|id| self.get(id).is_some_and(|group| group.mirrors.is_none()))
    }

    /// Each port gets its own copy of each rule, and of each address that a rule admits.
    pub(super) fn filter_entries(&self, project: &Key) -> usize {
        /// A rule takes as much room as so many addresses.
        const RULE: usize = 4;
        let mut admitted = BTreeMap::new();
        let mut entries = |rule: &SecurityRule| {
            let count = |group| *admitted.entry(group).or_insert_with(|| self.addresses_in(group));
            RULE + rule.allows.remote_group.map_or(0, count)
        };
        let groups = self.by_key(project.clone()).filter(|it: &&SecurityGroup| it.mirrors.is_none());
        let in_use = groups.map(|it| (it.id, self.count::<Port>(&Key::under(it.id)))).filter(|(_, ports)| *ports > 0);
        in_use.map(|(group, ports)| ports * self.under(group).map(&mut entries).sum::<usize>()).sum()
    }

    fn addresses_in(&self, group: SecurityGroupId) -> usize {
        let pairs = |port: &Port| port.security.as_ref().map_or(0, |it| it.address_pairs.len());
        self.under(group).map(|port: &Port| port.fixed_ips.len() + pairs(port)).sum()
    }
}

/// A load balancer's own group is left out, as its listeners have limits of their own.
#[derive(Clone, Copy, Default)]
pub(super) struct FilterSize {
    pub rules: usize,
    pub remote_groups: usize,
    /// Of each remote group once.
    pub addresses: usize,
}

/// Measures ports' filters. Ports that are in the same groups are measured once.
pub(super) struct FilterSizes<'a> {
    records: &'a Records,
    by_groups: BTreeMap<&'a BTreeSet<SecurityGroupId>, FilterSize>,
    addresses: BTreeMap<SecurityGroupId, usize>,
}

impl<'a> FilterSizes<'a> {
    pub fn new(records: &'a Records) -> Self {
        Self { records, by_groups: BTreeMap::new(), addresses: BTreeMap::new() }
    }

    pub fn of(&mut self, port: PortId) -> FilterSize {
        let records = self.records;
        let Some(security) = records.get(port).and_then(|port| port.security.as_ref()) else {
            return FilterSize::default();
        };
        *self.by_groups.entry(&security.groups).or_insert_with(|| {
            let groups = security.groups.iter().filter_map(|id| records.get(*id)).filter(|it| it.mirrors.is_none());
            let rules: Vec<&SecurityRule> = groups.flat_map(|group| records.under(group.id)).collect();
            let remote: BTreeSet<SecurityGroupId> = rules.iter().filter_map(|rule| rule.allows.remote_group).collect();
            let count = |id: &SecurityGroupId| *self.addresses.entry(*id).or_insert_with(|| records.addresses_in(*id));
            FilterSize { rules: rules.len(), remote_groups: remote.len(), addresses: remote.iter().map(count).sum() }
        })
    }
}
