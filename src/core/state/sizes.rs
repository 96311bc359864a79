//! How large a load balancer or a project is, by the measures that limits are set in.

use super::Records;
use crate::core::model::*;

impl Records {
    /// About how many records' worth of work it is to show or render all of it.
    pub fn heft(&self, id: LoadBalancerId) -> usize {
        let parts = self.count::<Rule>(&Key::under(id)) + self.count::<Listener>(&Key::under(id));
        parts + self.servers(id) + self.allowed_ranges(id) + self.certificate_bytes(id) / 100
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

    pub(super) fn certificate_bytes(&self, id: LoadBalancerId) -> usize {
        let keyrings = self.alive_under(id).map(|it: &Listener| &it.keyring);
        let keyrings = keyrings.chain(self.alive_under(id).map(|it: &Pool| &it.keyring));
        keyrings.flat_map(Keyring::values).map(Sealed::size).sum()
    }

    pub(super) fn secret_references(&self, id: LoadBalancerId) -> usize {
        self.alive_under(id).flat_map(|it: &Listener| &it.options.tls).map(|tls| tls.secrets().count()).sum()
    }

    pub(super) fn payload_bytes(&self, project: &Key) -> usize {
        self.by_key(project.clone()).flat_map(|it: &Secret| &it.payload).map(|it| it.sealed.size()).sum()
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
        let sources =
            |port: &Port| port.fixed_ips.len() + port.security.as_ref().map_or(0, |it| it.address_pairs.len());
        let mut admitted = std::collections::BTreeMap::new();
        let mut entries = |rule: &SecurityRule| {
            let count = |group| *admitted.entry(group).or_insert_with(|| self.under(group).map(sources).sum::<usize>());
            RULE + rule.allows.remote_group.map_or(0, count)
        };
        let groups = self.by_key(project.clone()).filter(|it: &&SecurityGroup| it.mirrors.is_none());
        groups
            .map(|it| self.count::<Port>(&Key::under(it.id)) * self.under(it.id).map(&mut entries).sum::<usize>())
            .sum()
    }
}
