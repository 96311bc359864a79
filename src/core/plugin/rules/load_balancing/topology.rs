//! What a new flavor or topology changes in the records. `plugin/topology.rs` decides when each step is due.

use super::offers::chosen;
use crate::api::{FieldPath, LoadBalancerChanges};
use crate::model::*;
use crate::plugin::transaction::Transaction;

/// How many copies an active-active load balancer is to have. It refuses a topology that the network cannot carry.
pub(super) fn copies_for(
    topology: Topology,
    announced: bool,
    present: Option<Copies>,
    changes: &LoadBalancerChanges,
) -> Result<Option<Copies>, Refusal> {
    let copies = changes.copies.updated_optional(present)?;
    let rule = match topology {
        Topology::ActiveActive if announced => return Ok(Some(copies.unwrap_or_default())),
        Topology::ActiveActive => "cannot be ACTIVE_ACTIVE, since the VIP's network is not announced by BGP",
        Topology::ActiveStandby if announced => {
            "cannot be ACTIVE_STANDBY on a network that is announced by BGP: use ACTIVE_ACTIVE"
        }
        Topology::ActiveStandby | Topology::Single => {
            return changes.copies.refuse_unless_null("needs a 'topology' of ACTIVE_ACTIVE").map(|()| None);
        }
    };
    Err(changes.topology.invalid(rule))
}

impl Transaction<'_> {
    pub(super) fn change_flavor_and_topology(
        &mut self,
        id: LoadBalancerId,
        changes: &LoadBalancerChanges,
    ) -> Result<(), Refusal> {
        let LoadBalancerChanges { flavor_id, topology, .. } = changes;
        let before = self.records.require(id)?.clone();
        let mut flavor = before.flavor;
        if flavor_id.is_present() && flavor_id.get()? != flavor {
            flavor = chosen(flavor_id, false, |id| self.records.get(id))?;
            self.records.update(id, |load_balancer| load_balancer.flavor = flavor);
        }
        let [of_old_flavor, of_new_flavor] = [before.flavor, flavor].map(|it| self.records.terms(it).topology);
        let (wanted, field) = match topology.get()? {
            Some(given) => (given.0, topology.path()),
            None if topology.is_present() => (of_new_flavor, topology.path()),
            // A flavor that only gives another size must not take a pair's second copy away.
            None if of_old_flavor == of_new_flavor => (before.wanted_topology(), topology.path()),
            None => (of_new_flavor, flavor_id.path()),
        };
        let copies = copies_for(wanted, before.announced, before.copies, changes)?;
        if before.announced {
            self.records.update(id, |load_balancer| (load_balancer.topology, load_balancer.copies) = (wanted, copies));
            return Ok(());
        }
        if wanted == before.wanted_topology() {
            return Ok(());
        }
        self.check_can_change_topology(&before, field)?;
        if !before.is_pair() {
            self.make_pair(id)?;
        }
        self.records.update(id, |load_balancer| load_balancer.next_topology = Some(wanted));
        Ok(())
    }

    fn check_can_change_topology(&self, load_balancer: &LoadBalancer, field: &FieldPath) -> Result<(), Refusal> {
        if self.settings.in_cloud {
            let reason = "inside OpenStack, a load balancer keeps the topology that it was made with";
            return Err(Refusal::Unsupported { field: field.to_string(), reason });
        }
        let refuse = |why: String| Err(Refusal::TopologyCannotChange { field: field.to_string(), why });
        let own = Vec::from_iter(load_balancer.agents().filter_map(|agent| self.records.get(agent)));
        if let Some(agent) = own.iter().find(|agent| agent.protocol() < ProtocolVersion::V4) {
            return refuse(format!("the agent on {} is too old for that, so upgrade it first", agent.profile.host));
        }
        if load_balancer.is_pair() {
            return Ok(());
        }
        let lacks = |agent: &Agent| {
            [Capability::Keepalived, Capability::Nftables].into_iter().find(|needed| !agent.profile.has(*needed))
        };
        if let Some((host, missing)) = own.iter().find_map(|agent| Some((&agent.profile.host, lacks(agent)?))) {
            return refuse(format!("a pair needs {missing}, which its host, {host}, lacks"));
        }
        let hosts = self.records.all::<Agent>().filter(|agent| agent.profile.kind == AgentKind::LoadBalancer);
        let could_run_one =
            |agent: &&Agent| lacks(agent).is_none() && (agent.admin_state_up || own.iter().any(|it| it.id == agent.id));
        if hosts.filter(could_run_one).count() < 2 {
            return refuse("a pair needs a second host that is not drained, and has keepalived and nftables".into());
        }
        Ok(())
    }

    /// Gives the one copy a port of its own beside the VIPs', and adds a second copy that has no host yet.
    fn make_pair(&mut self, id: LoadBalancerId) -> Result<(), Refusal> {
        self.give_own_port(id)?;
        let mut load_balancer = self.records.require(id)?.clone();
        let common = &load_balancer.common;
        let vip_port = load_balancer.vips.first().ok_or_else(|| Refusal::invalid("topology", "needs a VIP"))?.port;
        let first = &load_balancer.placements[0];

        let mut ports = vec![Attachment::first(self.new_own_port(id, common, vip_port)?)];
        for subnet in first.ports.iter().filter(|it| it.released.is_none()).filter_map(|it| it.member_subnet) {
            let subnet = self.records.require(subnet)?.clone();
            ports.push(self.new_member_port(id, common, &subnet)?);
        }
        let second = Placement { lost: true, ..Placement::new(self.rng.id(), self.now, ports) };

        load_balancer.placements.push(second);
        load_balancer.topology = Topology::ActiveStandby;
        self.records.put(load_balancer);
        self.share_vip_security(id);
        Ok(())
    }

    /// Forgets a pair's copy that has no host.
    pub fn make_single(&mut self, id: LoadBalancerId, dropped: Id<Placement>) {
        let was_overdue = self.records.get(id).is_some_and(|load_balancer| load_balancer.overdue);
        self.touch(id);
        let Some(mut load_balancer) = self.records.get(id).cloned() else { return };
        let dropped = Vec::from_iter(load_balancer.placements.extract_if(.., |copy| copy.id == dropped));
        for attachment in dropped.iter().flat_map(|copy| &copy.ports) {
            self.records.detach_port(&load_balancer, attachment.port);
        }
        for copy in &mut load_balancer.placements {
            copy.lost = false;
        }
        load_balancer.topology = Topology::Single;
        load_balancer.next_topology = None;
        load_balancer.overdue = was_overdue;
        self.records.put_with_changed_copies(load_balancer);
    }
}
