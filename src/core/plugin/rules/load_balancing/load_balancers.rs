use std::collections::BTreeMap;

use super::offers::chosen;
use crate::cloud::Supply;
use crate::model::*;
use crate::plugin::transaction::Transaction;

/// The pools of a tree that is created in one request. They have no ids yet, so names link them.
pub(super) type NamedPools = BTreeMap<Name, PoolId>;

impl Transaction<'_> {
    pub fn create_load_balancer(&mut self, mut fields: Fields) -> Result<LoadBalancerId, Refusal> {
        let common = self.new_common(&mut fields)?;
        self.check_quota::<LoadBalancer>(Limited::LoadBalancer, &common)?;
        self.prepare_ground(&mut fields)?;
        let drawn = self.supply.as_ref().and_then(Supply::reserved_id).filter(|_| !fields.has("id"));
        let id = drawn.map_or_else(|| self.new_id(&mut fields), Ok)?;
        let flavor = chosen(&mut fields, "flavor_id", self.verbatim, |id| self.records.get(id))?;
        let zone = chosen(&mut fields, "availability_zone", self.verbatim, |name: Name| {
            self.records.find(Key::Name(name.to_string()))
        })?;
        fields.blank_as_null("provider");
        let provider = fields.optional("provider")?.unwrap_or_default();
        let (port, vips) = self.take_vip_port(id, &common, &mut fields)?;
        let allowed = self.records.terms::<ZoneTerms>(zone).vip_networks;
        if !allowed.is_empty() && !vips.iter().all(|vip| allowed.contains(&vip.network)) {
            return Err(fields.invalid("vip_network_id", "must be one of the availability zone's 'valid_vip_networks'"));
        }
        let ports = match self.records.terms::<FlavorTerms>(flavor).topology {
            Topology::Single => vec![port],
            Topology::ActiveStandby => {
                vec![self.new_pair_port(id, &common, port)?, self.new_pair_port(id, &common, port)?]
            }
        };
        let load_balancer = LoadBalancer {
            provider,
            flavor,
            zone,
            vips,
            ..self.new_load_balancer(id, common, ports.into_iter().map(Some))
        };
        let (pools, listeners) = (fields.nested_list("pools")?, fields.nested_list("listeners")?);
        self.edit_load_balancer(load_balancer, fields)?;
        self.create_tree(id, pools, listeners)?;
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
        let placement = |port: Option<PortId>| Placement {
            id: self.chance.id(),
            created_at: self.now,
            agent: None,
            successor: None,
            leaving: false,
            lost: false,
            ports: port.into_iter().map(|port| Attachment { port, member_subnet: None, released: None }).collect(),
            applied: Generation::NONE,
            rejected: Vec::new(),
        };
        let (provider, flavor, zone, vips, security_groups, generation) = Default::default();
        let placements = ports.map(placement).collect();
        LoadBalancer {
            id,
            common,
            family,
            provider,
            flavor,
            zone,
            vips,
            security_groups,
            placements,
            generation,
            deleted: false,
            overdue: false,
            requested: Generation::NONE,
        }
    }

    pub fn update_load_balancer(&mut self, id: LoadBalancerId, fields: Fields) -> Result<LoadBalancerId, Refusal> {
        let mut load_balancer = self.open(id)?;
        load_balancer.common.updated_at = Some(self.now);
        self.edit_load_balancer(load_balancer, fields)?;
        Ok(id)
    }

    pub fn delete_load_balancer(&mut self, id: LoadBalancerId, cascade: bool) -> Result<LoadBalancerId, Refusal> {
        self.open(id)?;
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
        let mut load_balancer = self.open(id)?;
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

    fn edit_load_balancer(&mut self, mut load_balancer: LoadBalancer, mut fields: Fields) -> Result<(), Refusal> {
        load_balancer.common.edit(&mut fields)?;
        fields.unsupported("vip_qos_policy_id", "a namespace's port has no QoS policy")?;
        let regroups = fields.mentions("vip_sg_ids") || load_balancer.generation == Generation::NONE;
        fields.edit("vip_sg_ids", &mut load_balancer.security_groups)?;
        fields.finish()?;
        let id = load_balancer.id;
        self.records.put(load_balancer);
        self.touch(id);
        if regroups { self.secure_vips(id, &fields) } else { Ok(()) }
    }

    /// A pool is defined once, at the top or inside a listener, and may be named anywhere.
    fn create_tree(
        &mut self,
        id: LoadBalancerId,
        mut pools: Vec<Fields>,
        mut listeners: Vec<Fields>,
    ) -> Result<(), Refusal> {
        for listener in &mut listeners {
            pools.extend(listener.hoist_definition("default_pool")?);
            listener.each_nested("l7policies", |policy| {
                policy.hoist_definition("redirect_pool").map(|pool| pools.extend(pool))
            })?;
        }
        let mut named = NamedPools::new();
        for fields in pools {
            if self.verbatim && fields.has("id") {
                self.add_pool(id, fields)?;
                continue;
            }
            let unnamed = (self.dialect == Dialect::NeutronV2).then(|| Name::builtin(fields.path_of("")));
            let name =
                fields.peek::<Name>("name")?.or(unnamed).filter(|name| !name.is_empty() && !named.contains_key(name));
            let name = name.ok_or_else(|| fields.invalid("name", "is required, and must be unique in this request"))?;
            named.insert(name, self.add_pool(id, fields)?);
        }
        listeners.into_iter().try_for_each(|fields| self.add_listener(id, fields, &named).map(drop))
    }

    /// The pool that a request gives by id, or by its name in the same request.
    pub(super) fn referenced_pool(
        &self,
        fields: &mut Fields,
        name: &str,
        named: &NamedPools,
    ) -> Result<Option<PoolId>, Refusal> {
        let by_id = fields.optional(&format!("{name}_id"))?;
        let Some(mut reference) = fields.nested(name)? else { return Ok(by_id) };
        match named.get(&reference.required("name")?) {
            Some(pool) if by_id.is_none() => Ok(Some(*pool)),
            _ => Err(reference.invalid("name", "must name a pool that this request defines")),
        }
    }
}
