use super::load_balancers::NamedPools;
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_listener(&mut self, mut fields: Fields) -> Result<ListenerId, Refusal> {
        let parent = fields.required("loadbalancer_id")?;
        self.add_listener(parent, fields, &NamedPools::new())
    }

    pub(super) fn add_listener(
        &mut self,
        parent: LoadBalancerId,
        mut fields: Fields,
        named: &NamedPools,
    ) -> Result<ListenerId, Refusal> {
        let (common, life) = self.new_child(parent, &mut fields)?;
        let policies = fields.nested_list("l7policies")?;
        let listener = Listener {
            id: self.new_id(&mut fields)?,
            common,
            life,
            protocol: fields.required("protocol")?,
            port: fields.required("protocol_port")?,
            default_pool: self.referenced_pool(&mut fields, "default_pool", named)?,
            options: ListenerOptions::default(),
            keyring: Keyring::new(),
            vip: None,
        };
        let listener = self.edited_listener(listener, fields)?;
        let socket = |listener: &Listener| (listener.protocol.transport(), listener.port);
        if let Some(other) =
            self.records.alive_under::<Listener, _>(parent).find(|other| socket(other) == socket(&listener))
        {
            return Err(Refusal::PortTaken { listener: other.id, port: other.port });
        }
        self.make_room::<Listener, _>(parent, limits::LISTENERS)?;
        self.check_quota::<Listener>(Limited::Listener, &listener.common)?;
        let id = self.save(listener);
        self.mirror_listener(id);
        policies.into_iter().try_for_each(|policy| self.add_policy(id, policy, named).map(drop))?;
        Ok(id)
    }

    pub fn update_listener(&mut self, id: ListenerId, mut fields: Fields) -> Result<ListenerId, Refusal> {
        let mut listener = self.open_child(id)?;
        listener.common.updated_at = Some(self.now);
        fields.edit("default_pool_id", &mut listener.default_pool)?;
        let listener = self.edited_listener(listener, fields)?;
        self.save(listener);
        Ok(self.mirror_listener(id))
    }

    pub fn delete_listener(&mut self, id: ListenerId) -> Result<ListenerId, Refusal> {
        let listener = self.deletable(id)?;
        let policies = self.alive_copies::<Policy, _>(id);
        if let (Dialect::NeutronV2, Some(policy)) = (self.dialect, policies.first()) {
            return Err(Refusal::in_use(id, policy.id));
        }
        policies.into_iter().for_each(|policy| self.drop_policy(policy));
        self.mark_deleted(listener);
        Ok(self.mirror_listener(id))
    }

    fn edited_listener(&mut self, mut listener: Listener, mut fields: Fields) -> Result<Listener, Refusal> {
        listener.edit(&mut fields)?;
        self.edit_listener_tls(&mut listener, &mut fields)?;
        fields.finish()?;
        if let Some(pool) = listener.default_pool {
            listener.protocol.check_pool(self.sibling_pool(&listener.life, pool)?.protocol)?;
        }
        let vips = &self.records.require(listener.life.load_balancer)?.vips;
        let has_family = |range: &ipnet::IpNet| vips.iter().any(|vip| vip.address.is_ipv4() == range.addr().is_ipv4());
        if !listener.options.allowed_cidrs.iter().all(has_family) {
            return Err(fields.invalid("allowed_cidrs", "must be of an IP version that the load balancer has a VIP in"));
        }
        Ok(listener)
    }

    /// A pool of another load balancer is as good as none.
    pub(super) fn sibling_pool(&self, life: &Lifecycle, id: PoolId) -> Result<Pool, Refusal> {
        match self.records.get(id) {
            Some(pool) if pool.life.load_balancer == life.load_balancer => self.open_child(id),
            _ => Err(Refusal::not_found::<Pool>(id)),
        }
    }
}
