//! What adding and removing the copies of an announced load balancer changes in the records.
//! `plugin/announced_copies.rs` decides when each step is due.

use std::collections::BTreeSet;

use super::Placing;
use crate::api::FieldPath;
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::rules::networking::AddressRequest;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    /// The copy has no host yet, and until it has, no change waits for it.
    pub fn add_copy(&mut self, id: LoadBalancerId) -> Id<Placement> {
        let copy = Placement { lost: true, ..Placement::new(self.rng.id(), self.now, Vec::new()) };
        let copy_id = copy.id;
        self.edit_copies(id, |copies| copies.push(copy));
        copy_id
    }

    pub fn set_retiring(&mut self, id: LoadBalancerId, copy: Id<Placement>, retiring: Option<Retiring>) {
        self.edit_copies(id, |copies| {
            for own in copies.iter_mut().filter(|own| own.id == copy) {
                own.retiring = retiring;
            }
        });
    }

    /// Its host, if it has one, gets a tombstone.
    pub fn remove_copy(&mut self, id: LoadBalancerId, copy: Id<Placement>) {
        let Some(before) = self.records.get(id).cloned() else { return };
        let Some(index) = before.placements.iter().position(|own| own.id == copy) else { return };
        self.place(id, copy, Placing::Retire);
        for attachment in &before.placements[index].ports {
            self.records.release_port(attachment.port);
        }
        self.edit_copies(id, |copies| {
            copies.remove(index);
            // Statuses follow the copies that are not lost, so there has to be one.
            if copies.iter().all(|own| own.lost)
                && let Some(first) = copies.first_mut()
            {
                (first.lost, first.applied) = (false, first.applied.max(before.applied()));
            }
        });
    }

    /// Gives a copy the ports that it needs on an agent's host, in place of any that it had.
    pub fn give_ports(&mut self, id: LoadBalancerId, copy: Id<Placement>, agent: AgentId) -> Result<(), Refusal> {
        let records = self.records.clone();
        let load_balancer = records.require(id)?;
        let common = &load_balancer.common;
        let host = &records.require(agent)?.profile;
        let under = records.bgp_for(load_balancer).and_then(|bgp| Some((bgp, records.network_under(bgp, host)?)));
        let (bgp, over) = under.ok_or_else(|| Refusal::invalid("bgp", format!("has no router for {}", host.host)))?;
        for old in load_balancer.placements.iter().filter(|own| own.id == copy).flat_map(|own| &own.ports) {
            self.records.release_port(old.port);
        }
        let mut port = self.new_held_port(id, common, over, format!("octavia-lb-bgp-{id}"));
        port.mac = self.unused_mac(over, Mac::of_announced_copy);
        let mut member_subnets = records.member_subnets(id);
        for subnet in records.peer_subnets(bgp, over) {
            self.add_address(&mut port, &AddressRequest::any_in(subnet.clone()))?;
            member_subnets.remove(&subnet.id);
        }
        let mut ports = vec![Attachment::first(self.records.insert(port))];
        for subnet in member_subnets.into_iter().filter_map(|subnet| records.get(subnet)) {
            ports.push(self.new_member_port(id, common, subnet)?);
        }
        self.records.update(id, |load_balancer| {
            if let Some(own) = load_balancer.placements.iter_mut().find(|own| own.id == copy) {
                own.ports = ports;
            }
        });
        self.share_vip_security(id);
        Ok(())
    }

    /// What can be checked of other load balancers by their ports, for copies that may have none yet.
    pub(super) fn check_announced_member_subnet(
        &self,
        load_balancer: &LoadBalancer,
        subnet: &Subnet,
        field: &FieldPath,
    ) -> Result<(), Refusal> {
        let records = &self.records;
        if records.find::<Member>(Key::pair(load_balancer.id, subnet.id)).is_some() {
            return Ok(());
        }
        let known = records.member_subnets(load_balancer.id);
        limits::check("A load balancer", known.len() + 1, limits::MEMBER_SUBNETS, "member subnets")?;
        let bgp = records.bgp_for(load_balancer).into_iter();
        let of_peers = bgp.flat_map(|bgp| bgp.over.iter().flat_map(|over| records.peer_subnets(bgp, *over)));
        let mut others = of_peers.chain(known.iter().filter_map(|id| records.get(*id)));
        match others.find(|other| other.id != subnet.id && overlap(other.cidr, subnet.cidr)) {
            Some(other) => Err(field.invalid(format!("overlaps {}, where its copies have addresses", other.cidr))),
            None => Ok(()),
        }
    }

    fn edit_copies(&mut self, id: LoadBalancerId, edit: impl FnOnce(&mut Vec<Placement>)) {
        // Only a client's write earns a new deadline.
        let was_overdue = self.records.get(id).is_some_and(|load_balancer| load_balancer.overdue);
        self.touch(id);
        self.records.update(id, |load_balancer| {
            load_balancer.overdue = was_overdue;
            edit(&mut load_balancer.placements);
        });
    }
}

impl Records {
    pub fn member_subnets(&self, id: LoadBalancerId) -> BTreeSet<SubnetId> {
        let draining = self.under::<Drain, _>(id).map(|drain| &drain.member);
        self.alive_under::<Member, _>(id).chain(draining).filter_map(|member| member.subnet).collect()
    }

    /// Whether an announced copy has its own port in this subnet, or gets all its ports later.
    pub(super) fn needs_no_port_in(&self, copy: &Placement, subnet: SubnetId) -> bool {
        let own = copy.ports.first().and_then(|attachment| self.get(attachment.port));
        own.is_none_or(|port| port.fixed_ips.iter().any(|ip| ip.subnet_id == subnet))
    }
}
