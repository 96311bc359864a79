use super::load_balancers::{NamedPools, referenced_pool};
use crate::api::{CreateListener, ListenerChanges, NewListener, PoolReference};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_listener(&mut self, request: &CreateListener) -> Result<ListenerId, Refusal> {
        self.add_listener(request.loadbalancer_id.required()?, &request.listener, &NamedPools::new())
    }

    pub(super) fn add_listener(
        &mut self,
        parent: LoadBalancerId,
        request: &NewListener<impl PoolReference>,
        named: &NamedPools,
    ) -> Result<ListenerId, Refusal> {
        let (common, life) = self.new_child(parent, &request.ownership)?;
        let policies = request.l7policies.items()?;
        let mut listener = Listener {
            id: self.new_id(&request.id)?,
            common,
            life,
            protocol: request.protocol.required()?,
            port: request.protocol_port.required()?,
            default_pool: referenced_pool(&request.changes.default_pool_id, &request.default_pool, named)?,
            options: ListenerOptions::default(),
            keyring: Keyring::new(),
            vip: None,
            acme: None,
        };
        self.edit_listener(&mut listener, &request.changes)?;
        self.check_child_limit::<Listener, _>(parent, limits::LISTENERS)?;
        self.check_quota::<Listener>(Limited::Listener, &listener.common)?;
        let id = self.save(listener);
        self.mirror_listener(id);
        for policy in policies {
            self.add_policy(id, policy, named)?;
        }
        Ok(id)
    }

    fn check_port_is_free(&self, new: &Listener) -> Result<(), Refusal> {
        let parent = new.life.load_balancer;
        // Going through all the others for each of a batch would be quadratic.
        let has_any = |key| self.records.find::<Listener>(key).is_some();
        let may_overlap = new.has_port_range()
            || has_any(Listener::port_range_key(parent))
            || has_any(Listener::port_key(parent, new.port));
        if !may_overlap {
            return Ok(());
        }
        let mut others = self.records.alive_under::<Listener, _>(parent);
        let is_in_the_way = |other: &&Listener| {
            other.id != new.id
                && other.ports().overlaps(new.ports())
                && other.protocol.transport() == new.protocol.transport()
        };
        match others.find(is_in_the_way) {
            Some(other) if other.options.last_port.or(new.options.last_port).is_some() => {
                Err(Refusal::PortsOverlap(new.ports(), other.ports()))
            }
            Some(other) => Err(Refusal::PortTaken { listener: other.id, port: other.port.max(new.port) }),
            None => Ok(()),
        }
    }

    pub fn update_listener(&mut self, id: ListenerId, changes: &ListenerChanges) -> Result<ListenerId, Refusal> {
        let mut listener = self.writable_child(id)?;
        listener.common.updated_at = Some(self.now);
        changes.default_pool_id.apply_optional(&mut listener.default_pool)?;
        self.edit_listener(&mut listener, changes)?;
        self.save(listener);
        Ok(self.mirror_listener(id))
    }

    pub fn delete_listener(&mut self, id: ListenerId) -> Result<ListenerId, Refusal> {
        let listener = self.deletable(id)?;
        let policies = self.cloned_children::<Policy, _>(id);
        if let (Dialect::NeutronV2, Some(policy)) = (self.dialect, policies.first()) {
            return Err(Refusal::in_use(id, policy.id));
        }
        for policy in policies {
            self.drop_policy(policy);
        }
        self.mark_deleted(listener);
        Ok(self.mirror_listener(id))
    }

    fn edit_listener(&mut self, listener: &mut Listener, changes: &ListenerChanges) -> Result<(), Refusal> {
        let ListenerChanges { common, default_pool_id: _, certificates: _, acme: _, settings, unknown } = changes;
        common.apply_to(&mut listener.common)?;
        settings.apply_to(&mut listener.options, listener.protocol)?;
        self.edit_listener_tls(listener, changes)?;
        unknown.refuse()?;
        if let Some(pool) = listener.default_pool {
            listener.protocol.check_pool(self.sibling_pool(&listener.life, pool)?.protocol)?;
        }
        let vips = &self.records.require(listener.life.load_balancer)?.vips;
        let has_family = |range: &ipnet::IpNet| vips.iter().any(|vip| vip.address.is_ipv4() == range.addr().is_ipv4());
        if !listener.options.allowed_cidrs.iter().all(has_family) {
            return Err(settings.allowed_cidrs.invalid("must be of an IP version that the load balancer has a VIP in"));
        }
        self.edit_forwarding(listener, settings)?;
        self.check_port_is_free(listener)
    }

    /// A pool of another load balancer is as good as none.
    pub(super) fn sibling_pool(&self, life: &Lifecycle, id: PoolId) -> Result<Pool, Refusal> {
        match self.records.get(id) {
            Some(pool) if pool.life.load_balancer == life.load_balancer => self.writable_child(id),
            _ => Err(Refusal::not_found::<Pool>(id)),
        }
    }
}
