//! What a listener and its pool may have when the kernel forwards their traffic, and not haproxy.

use crate::api::ListenerSettings;
use crate::model::*;
use crate::plugin::labels::Labelled;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    /// For a listener that is about to be stored.
    pub(super) fn edit_forwarding(&mut self, listener: &Listener, settings: &ListenerSettings) -> Result<(), Refusal> {
        let Listener { protocol, options, .. } = listener;
        let forwarding = listener.forwarding();
        if options.last_port.is_some_and(|last| last <= listener.port) {
            return Err(settings.last_port.invalid(format!("must be above the listener's port, {}", listener.port)));
        }
        if forwarding == Forwarding::Proxy {
            if protocol.transport() != Transport::Tcp {
                return Err(settings.forwarding.invalid(format!("cannot be PROXY: haproxy does not carry {protocol}")));
            }
            return match options.last_port {
                Some(_) => Err(settings
                    .last_port
                    .invalid("makes a range of ports, which needs a 'forwarding' of NAT or DIRECT")),
                None => Ok(()),
            };
        }
        if protocol.reads_http() || *protocol == ListenerProtocol::Prometheus {
            let rule = format!("cannot be {forwarding}, since the kernel reads no HTTP: use a TCP listener");
            return Err(settings.forwarding.invalid(rule));
        }
        let is_direct = forwarding == Forwarding::Direct;
        let unfit = [
            (options.access_log, settings.access_log.path()),
            (options.timeout_tunnel.is_some(), settings.timeout_tunnel.path()),
            (is_direct && options.rate_limit.is_some(), settings.rate_limit.path()),
            (is_direct && options.connection_limit.ceiling().is_some(), settings.connection_limit.path()),
        ];
        if let Some((_, field)) = unfit.into_iter().find(|(is_set, _)| *is_set) {
            return Err(field.invalid(format!("cannot be used with a 'forwarding' of {forwarding}")));
        }
        if !is_direct {
            return Ok(());
        }
        if self.settings.in_cloud {
            return Err(settings.forwarding.invalid("cannot be DIRECT inside OpenStack, whose ports would drop it"));
        }
        // A member has the VIP too, so it would not answer a check that came from there.
        self.give_own_port(listener.life.load_balancer)
    }

    /// Runs at the end of a command, since one command may change a listener and its pool together.
    pub fn check_forwarding(&self) -> Result<(), Refusal> {
        for load_balancer in self.touched.iter().filter_map(|id| self.records.get(*id)).filter(|it| !it.deleted) {
            let listeners = self.records.alive_under::<Listener, _>(load_balancer.id);
            for listener in listeners.filter(|listener| listener.engine() == Engine::Kernel) {
                self.records.check_kernel_path(load_balancer, listener)?;
            }
        }
        Ok(())
    }
}

impl Records {
    /// That of a pool's listeners, which all have the same.
    pub fn forwarding_of(&self, pool: &Pool) -> Forwarding {
        let listener = self.alive_under::<Listener, _>(pool.id).next();
        listener.map_or(pool.protocol.transport().usual_forwarding(), Listener::forwarding)
    }

    /// The same, but `None` for a pool that an agent of the first release would forward as it should.
    pub fn chosen_forwarding(&self, pool: &Pool) -> Option<Forwarding> {
        let is_chosen = self.alive_under::<Listener, _>(pool.id).any(|listener| listener.options.forwarding.is_some())
            || self.get(pool.life.load_balancer).is_some_and(|parent| parent.announced);
        Some(self.forwarding_of(pool)).filter(|it| is_chosen && it.engine() == Engine::Kernel)
    }

    pub fn has_direct_listener(&self, id: LoadBalancerId) -> bool {
        self.alive_under::<Listener, _>(id).any(|listener| listener.forwarding() == Forwarding::Direct)
    }

    fn check_kernel_path(&self, load_balancer: &LoadBalancer, listener: &Listener) -> Result<(), Refusal> {
        let forwarding = listener.forwarding();
        let refuse = |why: String| Err(Refusal::CannotForward { listener: listener.label(), forwarding, why });
        if self.alive_under::<Policy, _>(listener.id).next().is_some() {
            return refuse("only haproxy can follow its routes or policies".into());
        }
        if forwarding == Forwarding::Direct && self.needs_filter(load_balancer) {
            return refuse("its packets would not pass the VIP's security groups, so use 'allowed_cidrs'".into());
        }
        let Some(pool) = listener.default_pool.and_then(|pool| self.get(pool)) else { return Ok(()) };
        // Nothing that the first release took is refused.
        if listener.options.forwarding.is_none() && self.chosen_forwarding(pool).is_none() {
            return Ok(());
        }
        let policies = self.alive_under::<Policy, _>(pool.id).filter_map(|policy| self.get(policy.listener));
        if let Some(other) = self.alive_under(pool.id).chain(policies).find(|it| it.forwarding() != forwarding) {
            let (pool, theirs) = (pool.label(), other.forwarding());
            return refuse(format!("its {pool} also serves the {}, which forwards by {theirs}", other.label()));
        }
        if let Some(feature) = self.feature_of_haproxy(pool, forwarding) {
            return refuse(format!("its {} has {feature}", pool.label()));
        }
        let members = || self.alive_under::<Member, _>(pool.id);
        if pool.options.is_hashed(forwarding) {
            let holder = "A pool whose members the kernel chooses by a hash";
            limits::check(holder, members().count(), limits::HASHED_MEMBERS, "members")?;
        }
        let segments = self.segments_of(load_balancer);
        for member in members().filter(|member| member.resolved_from.is_none()) {
            let address = member.server.address.ip();
            let in_own_subnet = member.subnet.and_then(|id| self.get(id)).is_some_and(|it| it.cidr.contains(&address));
            let fault = if !load_balancer.vips.iter().any(|vip| vip.address.is_ipv4() == address.is_ipv4()) {
                "is of an IP version in which the load balancer has no VIP".into()
            } else if forwarding != Forwarding::Direct {
                continue;
            } else if !listener.ports().contains(member.server.port.into()) {
                format!("must be on port {}, since it gets the client's packets unchanged", listener.ports())
            } else if !in_own_subnet && !segments.iter().any(|subnet| subnet.cidr.contains(&address)) {
                "is not on a segment with the load balancer: give it the subnet that it is in".into()
            } else if member.subnet.is_some_and(|subnet| !self.may_send_as_vip(load_balancer, subnet)) {
                "is on another project's network, where it may not send from this VIP".into()
            } else {
                continue;
            };
            return refuse(format!("the {} {fault}", member.label()));
        }
        Ok(())
    }

    /// A project chooses the addresses of its own networks, so it could otherwise pass for anybody on a shared one.
    fn may_send_as_vip(&self, load_balancer: &LoadBalancer, subnet: SubnetId) -> bool {
        let owner = |network: NetworkId| self.get(network).map(|it| &it.common.project_id);
        let Some(network) = self.get(subnet).map(|subnet| subnet.network) else { return false };
        let is_own = |network: NetworkId| owner(network) == Some(&load_balancer.common.project_id);
        load_balancer.announced || is_own(network) || !load_balancer.vips.iter().any(|vip| is_own(vip.network))
    }

    /// Completes "The pool has ...".
    fn feature_of_haproxy(&self, pool: &Pool, forwarding: Forwarding) -> Option<String> {
        let options = &pool.options;
        if matches!(pool.protocol, PoolProtocol::Http | PoolProtocol::Proxy | PoolProtocol::ProxyV2) {
            return Some(format!("the protocol {}, which only haproxy speaks", pool.protocol));
        }
        if forwarding == Forwarding::Direct && !pool.names.is_empty() {
            return Some("members by name, which could be anywhere".into());
        }
        let features = [
            (options.tls.enabled, "'tls_enabled'"),
            (options.slow_start.is_some(), "'slow_start'"),
            (options.retry.is_some(), "'retry'"),
            (options.algorithm == Algorithm::LeastConnections, "the algorithm LEAST_CONNECTIONS"),
            (options.persistence.iter().any(|it| it.kind != PersistenceKind::SourceIp), "persistence by a cookie"),
            (self.active_monitor(pool.id).is_some_and(|it| it.check.kind == CheckKind::TlsHello), "a TLS-HELLO check"),
        ];
        features.into_iter().find(|(has_it, _)| *has_it).map(|(_, name)| format!("{name}, which needs haproxy"))
    }

    /// The subnets in which every copy has an address, whatever its members.
    pub fn segments_of(&self, load_balancer: &LoadBalancer) -> Vec<&Subnet> {
        match self.bgp_for(load_balancer) {
            Some(bgp) if let [only] = bgp.over[..] => self.peer_subnets(bgp, only),
            Some(_) => Vec::new(),
            None => load_balancer.vips.iter().filter_map(|vip| self.get(vip.subnet)).collect(),
        }
    }
}
