//! The security groups of a load balancer's VIPs. Its own one follows its listeners.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    /// Puts a load balancer's VIPs into the groups that its owner has chosen, or else into its own.
    pub fn secure_vips(&mut self, id: LoadBalancerId) -> Result<(), Refusal> {
        let LoadBalancer { common, vips, security_groups: chosen, .. } = self.records.require(id)?.clone();
        let refusal = |_| Refusal::invalid("vip_sg_ids", "must be security groups of your project");
        chosen.iter().try_for_each(|group| self.changeable_group(*group).map(drop)).map_err(refusal)?;
        let own = self.records.find(Key::under(id)).map(SecurityGroup::id);
        // A port that the caller has brought keeps the groups that they gave it.
        let given = vips
            .first()
            .and_then(|vip| self.records.get(vip.port))
            .filter(|_| own.is_none())
            .into_iter()
            .flat_map(Port::groups);
        let given: Vec<_> =
            given.filter(|group| self.records.get(*group).is_some_and(|group| !group.is_default())).collect();
        let own = own.unwrap_or_else(|| {
            self.new_group(
                Common { name: Name::builtin(format!("lb-{id}")), ..Common::new(common.project_id, self.now) },
                Some(id),
            )
        });
        let groups =
            if chosen.is_empty() { given.into_iter().chain([own]).collect() } else { chosen.into_iter().collect() };
        if let Some(vip) = vips.first() {
            self.records.update(vip.port, |port| port.security.get_or_insert_default().groups = groups);
        }
        self.share_vip_security(id);
        Ok(())
    }

    /// Where copies have ports of their own, the VIPs answer on those.
    pub fn share_vip_security(&mut self, id: LoadBalancerId) {
        let Some(load_balancer) = self.records.get(id).filter(|it| it.has_own_ports()).cloned() else { return };
        let security = load_balancer.vips.first().and_then(|vip| self.records.get(vip.port)?.security.clone());
        for own in load_balancer.placements.iter().filter_map(|copy| copy.ports.first()) {
            self.records.update(own.port, |port| port.security.clone_from(&security));
        }
    }

    /// Makes its load balancer's own group open what a listener serves.
    pub fn mirror_listener(&mut self, id: ListenerId) -> ListenerId {
        let Some(listener) = self.records.get(id) else { return id };
        let parent = listener.life.load_balancer;
        let transport = listener.protocol.transport();
        let ports = listener.ports();
        let mut ranges: BTreeSet<(Ethertype, Option<IpNet>)> =
            listener.options.allowed_cidrs.iter().map(|range| (Ethertype::of(range.addr()), Some(*range))).collect();
        if ranges.is_empty() {
            let vips = self.records.get(parent).into_iter().flat_map(|it| &it.vips);
            ranges.extend(vips.map(|vip| (Ethertype::of(vip.address), None)));
        }
        let is_open = listener.common.admin_state_up && !listener.life.deleted;
        let group = self.records.find(Key::under(parent)).map(SecurityGroup::id).filter(|_| is_open);
        let is_outdated = |rule: &&SecurityRule| {
            let TrafficRule { packets, remote_prefix, .. } = &rule.allows;
            Some(rule.group) != group
                || *packets != PacketMatch::to_ports(packets.ethertype, transport, ports)
                || !ranges.remove(&(packets.ethertype, *remote_prefix))
        };
        for rule in Vec::from_iter(self.records.under(id).filter(is_outdated).map(SecurityRule::id)) {
            self.records.remove(rule);
        }
        let Some(group) = group else { return id };
        for (ethertype, remote_prefix) in ranges {
            let packets = PacketMatch::to_ports(ethertype, transport, ports);
            let allows = TrafficRule { direction: Direction::Ingress, packets, remote_prefix, remote_group: None };
            self.add_rule_to(group, allows, Some(id));
        }
        id
    }
}
