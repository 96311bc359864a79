use std::collections::BTreeMap;

use super::offers::chosen;
use super::topology::copies_for;
use crate::api::{LoadBalancerChanges, NamedPool, NewLoadBalancer, Optional, PoolReference, stand_in_name};
use crate::cloud::PortSupply;
use crate::model::*;
use crate::plugin::transaction::Transaction;

/// The pools of a tree that is created in one request. They have no ids yet, so names link them.
pub(super) type NamedPools = BTreeMap<Name, PoolId>;

impl Transaction<'_> {
    pub fn create_load_balancer(&mut self, request: &NewLoadBalancer) -> Result<LoadBalancerId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        self.check_quota::<LoadBalancer>(Limited::LoadBalancer, &common)?;
        self.create_prerequisites(request)?;
        let id = match self.supply.as_ref().and_then(PortSupply::reserved_id) {
            Some(reserved) if !request.id.is_set() => reserved,
            _ => self.new_id(&request.id)?,
        };
        let flavor = chosen(&request.changes.flavor_id, self.verbatim, |id| self.records.get(id))?;
        let zone =
            chosen(&request.availability_zone, self.verbatim, |name| self.records.find(Key::Name(name.to_string())))?;
        let provider = request.provider.get()?.unwrap_or_default();
        let (port, vips) = self.take_vip_port(id, &common, &request.vip)?;
        let allowed = self.records.terms::<ZoneTerms>(zone).vip_networks;
        if !allowed.is_empty() && !vips.iter().all(|vip| allowed.contains(&vip.network)) {
            return Err(request
                .vip
                .vip_network_id
                .invalid("must be one of the availability zone's 'valid_vip_networks'"));
        }
        let of_flavor = self.records.terms::<FlavorTerms>(flavor).topology;
        let topology = request.changes.topology.get()?.map_or(of_flavor, |given| given.0);
        let announced = vips.iter().any(|vip| self.records.bgp_of(vip.network).is_some());
        if self.settings.in_cloud && topology == Topology::ActiveActive {
            let rule = "cannot be ACTIVE_ACTIVE inside OpenStack, whose networks lbaasd cannot announce by BGP";
            return Err(request.changes.topology.invalid(rule));
        }
        let copies = copies_for(topology, announced, None, &request.changes)?;
        let ports = match topology {
            // The plugin adds any further copies.
            _ if announced => vec![None],
            Topology::ActiveStandby => {
                vec![Some(self.new_own_port(id, &common, port)?), Some(self.new_own_port(id, &common, port)?)]
            }
            Topology::Single | Topology::ActiveActive => vec![Some(port)],
        };
        let load_balancer = LoadBalancer {
            provider,
            flavor,
            topology,
            copies,
            announced,
            zone,
            vips,
            ..self.new_load_balancer(id, common, ports.into_iter())
        };
        let pools = request.pools.items()?;
        let listeners = request.listeners.items()?;
        self.edit_load_balancer(load_balancer, &request.changes)?;

        let mut pools = Vec::from_iter(pools);
        for listener in listeners {
            pools.extend(listener.default_pool.get_ref()?.and_then(|pool| pool.definition.as_ref()));
            for policy in listener.l7policies.items()? {
                pools.extend(policy.redirect_pool.get_ref()?.and_then(|pool| pool.definition.as_ref()));
            }
        }
        let named = self.add_named_pools(id, pools)?;
        for listener in listeners {
            self.add_listener(id, listener, &named)?;
        }
        Ok(id)
    }

    /// One that is not stored yet, with a copy for each of `ports`.
    pub(super) fn new_load_balancer(
        &mut self,
        id: LoadBalancerId,
        common: Common,
        ports: impl Iterator<Item = Option<PortId>>,
    ) -> LoadBalancer {
        let family = self.dialect.family();
        let placement =
            |port: Option<PortId>| Placement::new(self.rng.id(), self.now, Vec::from_iter(port.map(Attachment::first)));
        let placements = ports.map(placement).collect();
        LoadBalancer {
            id,
            common,
            family,
            provider: Provider::default(),
            flavor: None,
            topology: Topology::Single,
            next_topology: None,
            copies: None,
            announced: false,
            zone: None,
            vips: Vec::new(),
            security_groups: Vec::new(),
            placements,
            generation: Generation::NONE,
            deleted: false,
            overdue: false,
            requested: Generation::NONE,
        }
    }

    pub fn update_load_balancer(
        &mut self,
        id: LoadBalancerId,
        changes: &LoadBalancerChanges,
    ) -> Result<LoadBalancerId, Refusal> {
        let mut load_balancer = self.writable_load_balancer(id)?;
        load_balancer.common.updated_at = Some(self.now);
        self.edit_load_balancer(load_balancer, changes)?;
        self.change_flavor_and_topology(id, changes)?;
        Ok(id)
    }

    pub fn delete_load_balancer(&mut self, id: LoadBalancerId, cascade: bool) -> Result<LoadBalancerId, Refusal> {
        self.writable_load_balancer(id)?;
        let has_children = self.records.alive_under::<Listener, _>(id).next().is_some()
            || self.records.alive_under::<Pool, _>(id).next().is_some();
        if has_children && !cascade {
            return Err(Refusal::HasChildren(id));
        }
        self.records.update(id, |load_balancer| load_balancer.deleted = true);
        self.touch(id);
        Ok(id)
    }

    /// Moves every copy, or just one, to another host. With none to go to, it gets a new proxy in place.
    pub fn fail_over(&mut self, id: LoadBalancerId, only: Option<Id<Placement>>) -> Result<LoadBalancerId, Refusal> {
        // It changes nothing that a tenant has set, so it is for every family.
        self.dialect =
            if self.records.require(id)?.family == ApiFamily::V1 { Dialect::NeutronV1 } else { self.dialect };
        let mut load_balancer = self.writable_load_balancer(id)?;
        self.caller.needs(Access::Administer)?;
        for placement in
            load_balancer.placements.iter_mut().filter(|placement| only.is_none_or(|only| only == placement.id))
        {
            placement.leaving = true;
        }
        self.records.put(load_balancer);
        self.touch(id);
        Ok(id)
    }

    fn edit_load_balancer(
        &mut self,
        mut load_balancer: LoadBalancer,
        changes: &LoadBalancerChanges,
    ) -> Result<(), Refusal> {
        // A new load balancer is made with its flavor and topology, and an old one is changed to them afterwards.
        let LoadBalancerChanges {
            common,
            flavor_id: _,
            topology: _,
            copies: _,
            vip_qos_policy_id,
            vip_sg_ids,
            unknown,
        } = changes;
        common.apply_to(&mut load_balancer.common)?;
        vip_qos_policy_id.refuse("a namespace's port has no QoS policy")?;
        let regroups = vip_sg_ids.is_present() || load_balancer.generation == Generation::NONE;
        vip_sg_ids.apply(&mut load_balancer.security_groups)?;
        unknown.refuse()?;
        let id = self.records.insert(load_balancer);
        self.touch(id);
        if regroups { self.secure_vips(id) } else { Ok(()) }
    }

    /// Adds a new load balancer's pools. Each needs a name of its own, unless it has brought its id.
    fn add_named_pools(&mut self, id: LoadBalancerId, pools: Vec<&NamedPool>) -> Result<NamedPools, Refusal> {
        let mut named = NamedPools::new();
        for NamedPool { name: field, pool } in pools {
            if pool.id.is_set() {
                self.add_pool(id, pool)?;
                continue;
            }
            let stand_in = (self.dialect == Dialect::NeutronV2).then(|| stand_in_name(field.path()));
            let name = field.get()?.or(stand_in).filter(|name| !name.is_empty() && !named.contains_key(name));
            let name = name.ok_or_else(|| field.invalid("is required, and must be unique in this request"))?;
            named.insert(name, self.add_pool(id, pool)?);
        }
        Ok(named)
    }
}

/// The pool that a request gives by id, or by its name in the same request.
pub(super) fn referenced_pool(
    by_id: &Optional<PoolId>,
    by_name: &impl PoolReference,
    named: &NamedPools,
) -> Result<Option<PoolId>, Refusal> {
    let by_id = by_id.get()?;
    let Some((name, field)) = by_name.name()? else { return Ok(by_id) };
    match named.get(&name) {
        Some(pool) if by_id.is_none() => Ok(Some(*pool)),
        _ => Err(field.invalid("must name a pool that this request defines")),
    }
}
