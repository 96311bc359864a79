//! What LBaaS v1 does differently. A pool has a load balancer to itself, and a VIP is that load
//! balancer's address and its one listener. All checks of single fields are the other rules'.

use std::sync::Arc;

use uuid::Uuid;

use super::load_balancers::NamedPools;
use crate::api::*;
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};

#[derive(Clone, Debug)]
pub enum V1Action {
    CreatePool(Arc<NewV1Pool>),
    UpdatePool(PoolId, Arc<V1PoolChanges>),
    DeletePool(PoolId),
    CreateVip(Arc<NewVip>),
    UpdateVip(ListenerId, Arc<VipChanges>),
    DeleteVip(ListenerId),
    CreateMember(Arc<NewV1Member>),
    UpdateMember(MemberId, Arc<V1MemberChanges>),
    CreateMonitor(Arc<NewMonitor>),
    UpdateMonitor(MonitorId, Arc<MonitorChanges>),
    DeleteMonitor(MonitorId),
    Associate(PoolId, MonitorId),
    Dissociate(PoolId, MonitorId),
}

impl V1Action {
    pub(in crate::plugin) fn run(self, tx: &mut Transaction) -> Result<Uuid, Refusal> {
        Ok(match self {
            Self::CreatePool(request) => tx.create_v1_pool(&request)?.uuid(),
            Self::UpdatePool(id, request) => {
                tx.set_monitors(id, &request.health_monitors)?;
                tx.update_pool(id, &request.changes)?.uuid()
            }
            Self::DeletePool(id) => tx.delete_v1_pool(id)?.uuid(),
            Self::CreateVip(request) => tx.create_vip(&request)?.uuid(),
            Self::UpdateVip(id, request) => tx.update_vip(id, &request)?.uuid(),
            Self::DeleteVip(id) => tx.delete_vip(id)?.uuid(),
            Self::CreateMember(request) => tx.create_member(request.pool_id.required()?, &request.member)?.uuid(),
            Self::UpdateMember(id, request) => {
                if let Some(pool) = request.pool_id.get()? {
                    tx.move_member(id, pool)?;
                }
                tx.update_member(id, &request.changes)?.uuid()
            }
            Self::CreateMonitor(request) => tx.create_v1_monitor(&request)?.uuid(),
            Self::UpdateMonitor(id, changes) => tx.update_v1_monitor(id, &changes)?.uuid(),
            Self::DeleteMonitor(id) => tx.delete_v1_monitor(id)?.uuid(),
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
    pub fn pools_of(&self, monitor: MonitorId) -> impl Iterator<Item = &PoolMonitor> {
        self.alive_under::<PoolMonitor, _>(monitor)
            .filter(|it| self.get(it.life.load_balancer).is_some_and(|parent| !parent.deleted))
    }
}

impl Transaction<'_> {
    fn create_v1_pool(&mut self, request: &NewV1Pool) -> Result<PoolId, Refusal> {
        let common = self.new_common(&request.pool.ownership)?;
        let subnet = request.subnet_id.required()?;
        self.records.usable_subnet(self.caller, subnet).ok_or_else(|| Refusal::not_found::<Subnet>(subnet))?;
        self.check_quota::<LoadBalancer>(Limited::LoadBalancer, &common)?;
        let parent = self.rng.id();
        let provider = request.provider.get()?.unwrap_or_default();
        let load_balancer = LoadBalancer { provider, ..self.new_load_balancer(parent, common, [None].into_iter()) };
        self.records.put(load_balancer);

        let id = self.add_pool(parent, &request.pool)?;
        self.records.update(id, |pool| {
            pool.v1 = Some(Box::new(V1Pool { subnet, brought: Counters::default(), found: Counters::default() }))
        });
        self.set_monitors(id, &request.health_monitors)?;
        Ok(id)
    }

    fn delete_v1_pool(&mut self, id: PoolId) -> Result<PoolId, Refusal> {
        let parent = self.writable_child(id)?.life.load_balancer;
        if let Some(vip) = self.records.vip_of(id) {
            return Err(Refusal::in_use(id, vip.id));
        }
        self.delete_load_balancer(parent, true)?;
        Ok(id)
    }

    fn create_vip(&mut self, request: &NewVip) -> Result<ListenerId, Refusal> {
        let pool = self.pool_for_vip(request.pool_id.required()?, request.listener.protocol.get()?)?;
        let mut parent = self.writable_load_balancer(pool.life.load_balancer)?;
        let (port, vips) = self.take_vip_port(parent.id, &parent.common, &request.vip)?;
        if vips.iter().any(|vip| self.records.bgp_of(vip.network).is_some()) {
            return Err(Refusal::invalid("subnet_id", "is announced by BGP, which needs the v2 API"));
        }
        for placement in &mut parent.placements {
            placement.ports.insert(0, Attachment { port, member_subnet: None, released: None });
            self.records.bind_ports(placement);
        }
        let vip = vips.first().copied();
        let parent = self.records.insert(LoadBalancer { vips, ..parent });
        self.secure_vips(parent)?;
        self.reach_members(pool.id)?;

        self.set_persistence(pool.id, &request.session_persistence)?;
        let mut listener = request.listener.clone();
        listener.changes.default_pool_id.set(Some(pool.id));
        let id = self.add_listener(parent, &listener, &NamedPools::new())?;
        self.records.update(id, |listener| listener.vip = vip);
        Ok(id)
    }

    fn update_vip(&mut self, id: ListenerId, request: &VipChanges) -> Result<ListenerId, Refusal> {
        let vip = self.writable_child(id)?;
        let mut pool = vip.default_pool.ok_or_else(|| Refusal::not_found::<Listener>(id))?;
        let mut changes = request.changes.clone();
        if let Some(other) = request.pool_id.get()?.filter(|other| *other != pool) {
            let old = self.writable_child(pool)?;
            let new = self.pool_for_vip(other, Some(vip.protocol))?;
            check_same_project(&vip, &new)?;
            self.exchange_providers(old.life.load_balancer, new.life.load_balancer)?;
            self.put_pool_in_place_of(old.clone(), &new);
            self.put_pool_in_place_of(new, &old);
            self.reach_members(other)?;
            changes.default_pool_id.set(Some(other));
            pool = other;
        }
        if request.session_persistence.is_present() {
            self.set_persistence(pool, &request.session_persistence)?;
        }
        self.update_listener(id, &changes)
    }

    fn set_persistence(&mut self, id: PoolId, field: &Nested<PersistenceFields>) -> Result<(), Refusal> {
        let mut pool = self.writable_child(id)?;
        pool.common.updated_at = Some(self.now);
        apply_persistence(field, &mut pool.options.persistence, pool.protocol)?;
        self.save(pool);
        Ok(())
    }

    /// Its ports are given back once the host has let go of them.
    fn delete_vip(&mut self, id: ListenerId) -> Result<ListenerId, Refusal> {
        let vip = self.deletable(id)?;
        if !vip.life.deleted {
            let generation = self.touch(vip.life.load_balancer);
            self.records.update(vip.life.load_balancer, |parent| {
                parent.vips.clear();
                for port in parent.placements.iter_mut().flat_map(|it| &mut it.ports) {
                    port.released.get_or_insert(generation);
                }
            });
            if let Some(pool) = vip.default_pool {
                self.records.update(pool, |pool| pool.options.persistence = None);
            }
        }
        self.delete_listener(id)
    }

    fn pool_for_vip(&self, id: PoolId, protocol: Option<ListenerProtocol>) -> Result<Pool, Refusal> {
        let pool = self.writable_child(id)?;
        if let Some(vip) = self.records.vip_of(id) {
            return Err(Class::Conflict.named("VipExists", format!("The pool {id} already has the VIP {}.", vip.id)));
        }
        match protocol.filter(|protocol| protocol.as_str() != pool.protocol.as_str()) {
            Some(listener) => Err(Refusal::ProtocolMismatch { listener, pool: pool.protocol }),
            None => Ok(pool),
        }
    }

    /// Gives the load balancer a port in its pool's subnet, unless the VIP is there, and in no other.
    fn reach_members(&mut self, pool: PoolId) -> Result<(), Refusal> {
        let Pool { life, v1, .. } = self.records.require(pool)?.clone();
        let Some(subnet) = v1.map(|v1| v1.subnet) else { return Ok(()) };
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
            &FieldPath::at_top("subnet_id"),
        )?;
        self.check_no_loop(life.load_balancer, pool)
    }

    /// Members come before the VIP here, and move, so the check of a new member is not enough.
    fn check_no_loop(&self, parent: LoadBalancerId, pool: PoolId) -> Result<(), Refusal> {
        let parent = self.records.require(parent)?;
        if self.records.alive_under::<Member, _>(pool).any(|member| parent.has_vip(member.server.address.ip())) {
            return Err(Refusal::invalid("pool_id", "must not be a pool that would have its own VIP as a member"));
        }
        Ok(())
    }

    /// The VIP keeps its namespace, its port and its persistence, so its move drops no connection.
    fn put_pool_in_place_of(&mut self, mut pool: Pool, other: &Pool) {
        let id = pool.id;
        let parent = other.life.load_balancer;
        let total = |pool: &Pool| {
            self.records.get(Traffic::id_for(pool.life.load_balancer)).map(|it| it.total).unwrap_or_default()
        };
        pool.v1 = pool
            .v1
            .clone()
            .map(|v1| Box::new(V1Pool { brought: v1.carried(total(&pool)), found: total(other), ..*v1 }));
        pool.options.persistence.clone_from(&other.options.persistence);
        self.move_under(parent, pool);
        for member in self.cloned_children::<Member, _>(id) {
            self.move_under(parent, member);
        }
        for association in self.cloned_children::<PoolMonitor, _>(id) {
            self.move_under(parent, association);
        }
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
        let member = self.writable_child(id)?;
        let pool = self.writable_child(pool)?;
        check_same_project(&member, &pool)?;
        let Server { address, port, .. } = member.server;
        if self.records.find::<Member>(Member::endpoint_key(pool.id, address, port)).is_some_and(|other| other.id != id)
        {
            return Err(Refusal::DuplicateMember { address: address.ip(), port });
        }
        if pool.id != member.pool {
            self.check_child_limit::<Member, _>(pool.id, limits::MEMBERS_IN_A_POOL)?;
        }
        self.touch(member.life.load_balancer);
        self.move_under(pool.life.load_balancer, Member { pool: pool.id, ..member });
        self.check_no_loop(pool.life.load_balancer, pool.id)
    }

    /// Makes a child another load balancer's, where it shows as being updated.
    fn move_under<R: Stored + Child>(&mut self, parent: LoadBalancerId, mut child: R) {
        *child.life_mut() = Lifecycle::new(parent, Generation::NONE);
        self.save(child);
    }

    fn create_v1_monitor(&mut self, request: &NewMonitor) -> Result<MonitorId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        let check = request.check()?;
        self.check_quota::<Monitor>(Limited::Monitor, &common)?;
        let id = self.records.insert(Monitor { id: self.rng.id(), common, family: ApiFamily::V1, check });
        self.update_v1_monitor(id, &request.changes)
    }

    fn update_v1_monitor(&mut self, id: MonitorId, changes: &MonitorChanges) -> Result<MonitorId, Refusal> {
        self.update_monitor(id, changes)?;
        // v1 has one number for both ways.
        self.records.update(id, |monitor| monitor.check.max_retries_down = monitor.check.max_retries);
        let Check { delay, timeout, .. } = self.records.require(id)?.check;
        if delay < timeout {
            Err(Class::Invalid.named("DelayOrTimeoutInvalid", "The 'delay' must be at least the 'timeout'."))
        } else {
            Ok(id)
        }
    }

    fn delete_v1_monitor(&mut self, id: MonitorId) -> Result<MonitorId, Refusal> {
        self.check_family(id, self.writable(id)?.family)?;
        if let Some(association) = self.records.pools_of(id).next() {
            return Err(Refusal::in_use(id, association.pool));
        }
        self.records.remove(id);
        Ok(id)
    }

    fn set_monitors(&mut self, pool: PoolId, field: &Optional<Vec<MonitorId>>) -> Result<(), Refusal> {
        let Some(wanted) = field.get_ref()? else { return Ok(()) };
        let present: Vec<MonitorId> = self.records.alive_under::<PoolMonitor, _>(pool).map(|it| it.monitor).collect();
        for monitor in present.iter().filter(|monitor| !wanted.contains(monitor)) {
            self.dissociate(pool, *monitor)?;
        }
        for monitor in wanted.iter().filter(|monitor| !present.contains(monitor)) {
            self.associate(pool, *monitor)?;
        }
        Ok(())
    }

    fn associate(&mut self, pool: PoolId, monitor: MonitorId) -> Result<(), Refusal> {
        let own = self.writable(monitor)?;
        let parent = self.writable_child(pool)?;
        self.check_family(monitor, own.family)?;
        check_same_project(&own, &parent)?;
        if self.records.pools_of(monitor).any(|association| association.pool == pool) {
            return Err(Class::Conflict
                .named("PoolMonitorAssociationExists", format!("The pool {pool} already has the monitor {monitor}.")));
        }
        self.check_child_limit::<PoolMonitor, _>(pool, limits::MONITORS_ON_A_POOL)?;
        let life = Lifecycle::new(parent.life.load_balancer, self.touch(parent.life.load_balancer));
        self.records.put(PoolMonitor { id: self.rng.id(), life, monitor, pool });
        Ok(())
    }

    fn dissociate(&mut self, pool: PoolId, monitor: MonitorId) -> Result<(), Refusal> {
        self.writable_child(pool)?;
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

fn check_same_project(own: &impl Owned, pool: &Pool) -> Result<(), Refusal> {
    let is_same = own.common().project_id == pool.common.project_id;
    if is_same { Ok(()) } else { Err(Refusal::invalid("pool_id", "must be a pool of the same project")) }
}
