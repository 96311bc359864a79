//! What LBaaS v1 does differently. A pool has a load balancer to itself, and a VIP is that load
//! balancer's address and its one listener. All checks of single fields are the other rules'.

use uuid::Uuid;

use super::load_balancers::NamedPools;
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};

/// Fields have Octavia's names where it has the field.
#[derive(Clone, Debug)]
pub enum V1Action {
    CreatePool(Fields),
    UpdatePool(PoolId, Fields),
    DeletePool(PoolId),
    CreateVip(Fields),
    UpdateVip(ListenerId, Fields),
    DeleteVip(ListenerId),
    CreateMember(Fields),
    UpdateMember(MemberId, Fields),
    CreateMonitor(Fields),
    UpdateMonitor(MonitorId, Fields),
    DeleteMonitor(MonitorId),
    Associate(PoolId, MonitorId),
    Dissociate(PoolId, MonitorId),
}

impl V1Action {
    pub(in crate::plugin) fn run(self, tx: &mut Transaction) -> Result<Uuid, Refusal> {
        Ok(match self {
            Self::CreatePool(fields) => tx.create_v1_pool(fields)?.uuid(),
            Self::UpdatePool(id, mut fields) => {
                tx.set_monitors(id, &mut fields)?;
                tx.update_pool(id, fields)?.uuid()
            }
            Self::DeletePool(id) => {
                let parent = tx.open_child(id)?.life.load_balancer;
                tx.records.vip_of(id).iter().try_for_each(|vip| Err(Refusal::in_use(id, vip.id)))?;
                tx.delete_load_balancer(parent, true).map(|_| id.uuid())?
            }
            Self::CreateVip(fields) => tx.create_vip(fields)?.uuid(),
            Self::UpdateVip(id, fields) => tx.update_vip(id, fields)?.uuid(),
            Self::DeleteVip(id) => tx.delete_vip(id)?.uuid(),
            Self::CreateMember(mut fields) => tx.create_member(fields.required("pool_id")?, fields)?.uuid(),
            Self::UpdateMember(id, mut fields) => {
                fields.optional("pool_id")?.into_iter().try_for_each(|pool| tx.move_member(id, pool))?;
                tx.update_member(id, fields)?.uuid()
            }
            Self::CreateMonitor(mut fields) => {
                let (common, check) = (tx.new_common(&mut fields)?, Check::read(&mut fields)?);
                tx.check_quota::<Monitor>(Limited::Monitor, &common)?;
                let id = tx.records.insert(Monitor { id: tx.chance.id(), common, family: ApiFamily::V1, check });
                tx.update_v1_monitor(id, fields)?.uuid()
            }
            Self::UpdateMonitor(id, fields) => tx.update_v1_monitor(id, fields)?.uuid(),
            Self::DeleteMonitor(id) => {
                tx.check_family(id, tx.writable(id)?.family)?;
                tx.records.pools_of(id).try_for_each(|association| Err(Refusal::in_use(id, association.pool)))?;
                tx.records.remove(id);
                id.uuid()
            }
            Self::Associate(pool, monitor) => tx.associate(pool, monitor).map(|()| pool.uuid())?,
            Self::Dissociate(pool, monitor) => tx.dissociate(pool, monitor).map(|()| pool.uuid())?,
        })
    }
}

impl Records {
    pub fn vip_of(&self, pool: PoolId) -> Option<&Listener> {
        self.alive_under(pool).next()
    }

    /// A monitor's associations, but for those that are on their way out.
    pub fn pools_of(&self, monitor: MonitorId) -> impl Iterator<Item = &Association> {
        self.alive_under::<Association, _>(monitor)
            .filter(|it| self.get(it.life.load_balancer).is_some_and(|parent| !parent.deleted))
    }
}

impl Transaction<'_> {
    fn create_v1_pool(&mut self, mut fields: Fields) -> Result<PoolId, Refusal> {
        let (common, subnet) = (self.new_common(&mut fields)?, fields.required("subnet_id")?);
        self.records.usable_subnet(self.caller, subnet).ok_or_else(|| Refusal::not_found::<Subnet>(subnet))?;
        self.check_quota::<LoadBalancer>(Limited::LoadBalancer, &common)?;
        let (parent, provider) = (self.chance.id(), fields.optional("provider")?.unwrap_or_default());
        let load_balancer = LoadBalancer { provider, ..self.new_load_balancer(parent, common, [None].into_iter()) };
        self.records.put(load_balancer);

        let mut monitors = fields.split_off(&["health_monitors"]);
        let id = self.add_pool(parent, fields)?;
        self.records.update(id, |pool| {
            pool.v1 = Some(V1Pool { subnet, brought: Counters::default(), found: Counters::default() })
        });
        self.set_monitors(id, &mut monitors).map(|()| id)
    }

    fn create_vip(&mut self, mut fields: Fields) -> Result<ListenerId, Refusal> {
        let pool = self.pool_for_vip(fields.required("pool_id")?, fields.peek("protocol")?)?;
        let mut parent = self.open(pool.life.load_balancer)?;
        let (port, vips) = self.take_vip_port(parent.id, &parent.common, &mut fields)?;
        for placement in &mut parent.placements {
            placement.ports.insert(0, Attachment { port, member_subnet: None, released: None });
            self.records.bind_ports(placement);
        }
        let (vip, parent) = (vips.first().copied(), self.records.insert(LoadBalancer { vips, ..parent }));
        self.secure_vips(parent, &fields)?;
        self.reach_members(pool.id, &fields)?;

        self.update_pool(pool.id, fields.split_off(&["session_persistence"]))?;
        fields.insert("default_pool_id", pool.id.to_string());
        let id = self.add_listener(parent, fields, &NamedPools::new())?;
        self.records.update(id, |listener| listener.vip = vip);
        Ok(id)
    }

    fn update_vip(&mut self, id: ListenerId, mut fields: Fields) -> Result<ListenerId, Refusal> {
        let vip = self.open_child(id)?;
        let mut pool = vip.default_pool.ok_or_else(|| Refusal::not_found::<Listener>(id))?;
        if let Some(other) = fields.optional("pool_id")?.filter(|other| *other != pool) {
            let (old, new) = (self.open_child(pool)?, self.pool_for_vip(other, Some(vip.protocol))?);
            self.check_same_project(&vip, &new, &fields)?;
            self.exchange_providers(old.life.load_balancer, new.life.load_balancer)?;
            self.put_pool_in_place_of(old.clone(), &new);
            self.put_pool_in_place_of(new, &old);
            self.reach_members(other, &fields)?;
            fields.insert("default_pool_id", other.to_string());
            pool = other;
        }
        if fields.mentions("session_persistence") {
            self.update_pool(pool, fields.split_off(&["session_persistence"]))?;
        }
        self.update_listener(id, fields)
    }

    /// Its ports are given back once the host has let go of them.
    fn delete_vip(&mut self, id: ListenerId) -> Result<ListenerId, Refusal> {
        let vip = self.deletable(id)?;
        if !vip.life.deleted {
            let generation = self.touch(vip.life.load_balancer);
            self.records.update(vip.life.load_balancer, |parent| {
                parent.vips.clear();
                parent
                    .placements
                    .iter_mut()
                    .flat_map(|it| &mut it.ports)
                    .for_each(|port| _ = port.released.get_or_insert(generation));
            });
            vip.default_pool
                .into_iter()
                .for_each(|pool| self.records.update(pool, |pool| pool.options.persistence = None));
        }
        self.delete_listener(id)
    }

    fn pool_for_vip(&self, id: PoolId, protocol: Option<ListenerProtocol>) -> Result<Pool, Refusal> {
        let pool = self.open_child(id)?;
        if let Some(vip) = self.records.vip_of(id) {
            return Err(Class::Conflict.named("VipExists", format!("The pool {id} already has the VIP {}.", vip.id)));
        }
        match protocol.filter(|protocol| protocol.as_str() != pool.protocol.as_str()) {
            Some(listener) => Err(Refusal::ProtocolMismatch { listener, pool: pool.protocol }),
            None => Ok(pool),
        }
    }

    /// Gives the load balancer a port in its pool's subnet, unless the VIP is there, and in no other.
    fn reach_members(&mut self, pool: PoolId, fields: &Fields) -> Result<(), Refusal> {
        let Pool { life, v1: Some(V1Pool { subnet, .. }), .. } = self.records.require(pool)?.clone() else {
            return Ok(());
        };
        let attached =
            self.records.require(life.load_balancer)?.placements.iter().flat_map(|placement| &placement.ports);
        for other in attached.filter_map(|port| port.member_subnet).filter(|other| *other != subnet).collect::<Vec<_>>()
        {
            self.unplug_member_subnet(life.load_balancer, other);
        }
        // Its network may have been shared when the pool was made, and be so no longer.
        let usable = self.records.usable_subnet(self.caller, subnet).cloned();
        self.plug_member_subnet(
            life.load_balancer,
            usable.ok_or_else(|| Refusal::not_found::<Subnet>(subnet))?,
            fields,
        )?;
        self.check_no_loop(life.load_balancer, pool, fields)
    }

    /// Members come before the VIP here, and move, so the check of a new member is not enough.
    fn check_no_loop(&self, parent: LoadBalancerId, pool: PoolId, fields: &Fields) -> Result<(), Refusal> {
        let parent = self.records.require(parent)?;
        if self.records.alive_under::<Member, _>(pool).any(|member| parent.has_vip(member.server.address.ip())) {
            return Err(fields.invalid("pool_id", "must not be a pool that would have its own VIP as a member"));
        }
        Ok(())
    }

    /// The VIP keeps its namespace, its port and its persistence, so its move drops no connection.
    fn put_pool_in_place_of(&mut self, mut pool: Pool, other: &Pool) {
        let (id, parent) = (pool.id, other.life.load_balancer);
        let total = |pool: &Pool| {
            self.records.get(Traffic::id_for(pool.life.load_balancer)).map(|it| it.total).unwrap_or_default()
        };
        pool.v1 = pool.v1.clone().map(|v1| V1Pool { brought: v1.carried(total(&pool)), found: total(other), ..v1 });
        pool.options.persistence.clone_from(&other.options.persistence);
        self.adopt(parent, pool);
        self.alive_copies::<Member, _>(id).into_iter().for_each(|member| self.adopt(parent, member));
        self.alive_copies::<Association, _>(id).into_iter().for_each(|association| self.adopt(parent, association));
    }

    /// v1 shows the provider as the pool's, so it goes where the pool goes.
    fn exchange_providers(&mut self, one: LoadBalancerId, other: LoadBalancerId) -> Result<(), Refusal> {
        for (id, provider) in
            [(one, self.records.require(other)?.provider), (other, self.records.require(one)?.provider)]
        {
            self.records.update(id, |parent| parent.provider = provider);
        }
        Ok(())
    }

    fn move_member(&mut self, id: MemberId, pool: PoolId) -> Result<(), Refusal> {
        let (member, pool) = (self.open_child(id)?, self.open_child(pool)?);
        self.check_same_project(&member, &pool, &Fields::default())?;
        let Server { address, port, .. } = member.server;
        if self.records.find::<Member>(Member::endpoint_key(pool.id, address, port)).is_some_and(|other| other.id != id)
        {
            return Err(Refusal::DuplicateMember { address: address.ip(), port });
        }
        if pool.id != member.pool {
            self.make_room::<Member, _>(pool.id, limits::MEMBERS_IN_A_POOL)?;
        }
        self.touch(member.life.load_balancer);
        self.adopt(pool.life.load_balancer, Member { pool: pool.id, ..member });
        self.check_no_loop(pool.life.load_balancer, pool.id, &Fields::default())
    }

    /// Makes a child another load balancer's, where it shows as being updated.
    fn adopt<R: Stored + Child>(&mut self, parent: LoadBalancerId, mut child: R) {
        *child.life_mut() = Lifecycle::new(parent, Generation::NONE);
        self.save(child);
    }

    fn check_same_project(&self, own: &impl Owned, pool: &Pool, fields: &Fields) -> Result<(), Refusal> {
        let is_same = own.common().project_id == pool.common.project_id;
        if is_same { Ok(()) } else { Err(fields.invalid("pool_id", "must be a pool of the same project")) }
    }

    fn update_v1_monitor(&mut self, id: MonitorId, fields: Fields) -> Result<MonitorId, Refusal> {
        self.update_monitor(id, fields)?;
        // v1 has one number for both ways.
        self.records.update(id, |monitor| monitor.check.max_retries_down = monitor.check.max_retries);
        let Check { delay, timeout, .. } = self.records.require(id)?.check;
        if delay < timeout {
            Err(Class::Invalid.named("DelayOrTimeoutInvalid", "The 'delay' must be at least the 'timeout'."))
        } else {
            Ok(id)
        }
    }

    fn set_monitors(&mut self, pool: PoolId, fields: &mut Fields) -> Result<(), Refusal> {
        let Some(wanted) = fields.optional::<Vec<MonitorId>>("health_monitors")? else { return Ok(()) };
        let present: Vec<MonitorId> = self.records.alive_under::<Association, _>(pool).map(|it| it.monitor).collect();
        present.iter().filter(|it| !wanted.contains(it)).try_for_each(|monitor| self.dissociate(pool, *monitor))?;
        wanted.iter().filter(|it| !present.contains(it)).try_for_each(|monitor| self.associate(pool, *monitor))
    }

    fn associate(&mut self, pool: PoolId, monitor: MonitorId) -> Result<(), Refusal> {
        let (own, parent) = (self.writable(monitor)?, self.open_child(pool)?);
        self.check_family(monitor, own.family)?;
        self.check_same_project(&own, &parent, &Fields::default())?;
        if self.records.pools_of(monitor).any(|association| association.pool == pool) {
            return Err(Class::Conflict
                .named("PoolMonitorAssociationExists", format!("The pool {pool} already has the monitor {monitor}.")));
        }
        self.make_room::<Association, _>(pool, limits::MONITORS_ON_A_POOL)?;
        let life = Lifecycle::new(parent.life.load_balancer, self.touch(parent.life.load_balancer));
        self.records.put(Association { id: self.chance.id(), life, monitor, pool });
        Ok(())
    }

    fn dissociate(&mut self, pool: PoolId, monitor: MonitorId) -> Result<(), Refusal> {
        self.open_child(pool)?;
        let missing = || {
            Class::NotFound.named(
                "PoolMonitorAssociationNotFound",
                format!("The pool {pool} does not have the monitor {monitor}."),
            )
        };
        let association =
            self.records.pools_of(monitor).find(|association| association.pool == pool).cloned().ok_or_else(missing)?;
        self.mark_deleted(association);
        Ok(())
    }
}
