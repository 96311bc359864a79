use std::collections::BTreeSet;

use crate::api::{CreatePool, NewPool, PoolChanges};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    /// Adds a pool and makes it the default of the listeners that it names, or does nothing.
    pub fn create_pool(&mut self, request: &CreatePool) -> Result<PoolId, Refusal> {
        let mut ids: BTreeSet<ListenerId> = request.listener_id.get()?.into_iter().collect();
        for link in request.listeners.items()? {
            ids.insert(link.id.required()?);
            link.unknown.refuse()?;
        }
        let listeners = ids.into_iter().map(|id| self.writable_child(id)).collect::<Result<Vec<Listener>, _>>()?;
        let implied = listeners.first().map(|listener| listener.life.load_balancer);
        let load_balancer = request.loadbalancer_id.get()?.or(implied).ok_or(Refusal::PoolWithoutLoadBalancer)?;
        self.writable_load_balancer_ref(load_balancer)?;
        for listener in &listeners {
            if listener.life.load_balancer != load_balancer && !planted!(PoolTakesAForeignListener) {
                return Err(Refusal::ListenerOnOtherLoadBalancer { listener: listener.id, load_balancer });
            }
            if let Some(pool) = listener.default_pool.filter(|_| !planted!(PoolReplacesADefault)) {
                return Err(Refusal::DefaultPoolAlreadySet { listener: listener.id, pool });
            }
        }
        let id = self.add_pool(load_balancer, &request.pool)?;
        for listener in listeners {
            if !planted!(PoolFitsAnyListener) {
                listener.protocol.check_pool(self.records.require(id)?.protocol)?;
            }
            self.save(Listener { default_pool: Some(id), ..listener });
        }
        Ok(id)
    }

    /// Adds a pool with the members and the monitor that it brings.
    pub(super) fn add_pool(&mut self, parent: LoadBalancerId, request: &NewPool) -> Result<PoolId, Refusal> {
        let (common, life) = self.new_child(parent, &request.ownership)?;
        let protocol = request.protocol.required()?;
        let options = PoolOptions::new(request.lb_algorithm.required()?);
        let id = self.new_id(&request.id)?;
        let members = request.members.items()?;
        let monitor = request.healthmonitor.get_ref()?;
        let mut pool =
            Pool { id, common, life, protocol, options, keyring: Keyring::new(), v1: None, names: Vec::new() };
        self.edit_pool(&mut pool, &request.changes)?;
        self.check_child_limit::<Pool, _>(parent, limits::POOLS)?;
        self.check_quota::<Pool>(Limited::Pool, &pool.common)?;
        self.save(pool);
        for member in members {
            self.create_member(id, member)?;
        }
        if let Some(monitor) = monitor {
            self.add_monitor(id, monitor)?;
        }
        Ok(id)
    }

    pub fn update_pool(&mut self, id: PoolId, changes: &PoolChanges) -> Result<PoolId, Refusal> {
        let mut pool = self.writable_child(id)?;
        pool.common.updated_at = Some(self.now);
        self.edit_pool(&mut pool, changes)?;
        Ok(self.save(pool))
    }

    fn edit_pool(&mut self, pool: &mut Pool, changes: &PoolChanges) -> Result<(), Refusal> {
        let PoolChanges { common, member_names, settings, unknown } = changes;
        common.apply_to(&mut pool.common)?;
        settings.apply_to(&mut pool.options, pool.protocol)?;
        self.edit_pool_tls(pool, settings)?;
        self.edit_member_names(pool, member_names)?;
        unknown.refuse()
    }

    pub fn delete_pool(&mut self, id: PoolId) -> Result<PoolId, Refusal> {
        let pool = self.deletable(id)?;
        self.records.check_unused::<Pool, Policy>(id)?;
        let monitors = self.cloned_children::<PoolMonitor, _>(id);
        if let (Dialect::NeutronV2, Some(association)) = (self.dialect, monitors.first()) {
            return Err(Refusal::in_use(id, association.monitor));
        }
        for listener in self.cloned_children::<Listener, _>(id) {
            self.save(Listener { default_pool: None, ..listener });
        }
        for member in self.cloned_children::<Member, _>(id) {
            self.drop_member(member);
        }
        for drain in self.records.ids::<Drain>(Key::under(id)) {
            self.end_drain(drain);
        }
        for association in monitors {
            self.mark_deleted(association);
        }
        Ok(self.mark_deleted(pool))
    }
}
