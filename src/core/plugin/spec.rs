//! Builds the spec of one placement from the records.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::Snapshot;
use crate::acme;
use crate::model::*;
use crate::protocol::*;
use crate::state::Records;

pub fn build(records: &Records, load_balancer: &LoadBalancer, placement: &Placement, staged: bool) -> Spec {
    let attached = placement.ports.iter().filter(|attachment| attachment.released.is_none());
    let mut ports: Vec<PortSpec> =
        attached.filter_map(|attachment| records.port_spec(records.get(attachment.port)?)).collect();
    let mut proxy = proxy(records, load_balancer, placement);
    if staged {
        // The answers would go to the old copy, and every member would be down at the handover.
        for pool in proxy.pools.values_mut() {
            pool.checks.clear();
        }
        // On a physical network nothing would keep the traffic from it. In a cloud, Neutron would show the port as
        // DOWN for good if OVN wired it before the binding was complete.
        let in_cloud = records.get(Claim::id_for(load_balancer.id)).is_some();
        for port in &mut ports {
            port.enabled &= !in_cloud && records.physical(port.network).is_none();
        }
    }
    let shared_vips = load_balancer.vips.iter().filter(|_| load_balancer.has_own_ports());
    // The VIPs answer on each copy's own port, which stands in for theirs.
    if let Some((port, vip)) = ports.first_mut().zip(shared_vips.clone().next()) {
        port.enabled &= records.get(vip.port).is_some_and(|port| records.is_enabled(port));
    }
    let common = &load_balancer.common;
    let labels = LogLabels { project: common.project_id.clone(), name: common.name.clone() };
    let is_announced = load_balancer.announced
        && placement.retiring != Some(Retiring::Withdrawing)
        && ports.first().is_some_and(|port| port.enabled)
        && !proxy.listeners.is_empty();
    let next_hops = is_announced.then(|| records.next_hops(load_balancer, placement));
    let ways_out: Vec<SubnetId> = match ports.first().filter(|_| load_balancer.announced) {
        // Members may be of an IP version that no VIP has.
        Some(own) => own.addresses.iter().map(|(subnet, _)| *subnet).collect(),
        None => load_balancer.vips.iter().map(|vip| vip.subnet).collect(),
    };
    Spec {
        bgp_routes: next_hops.map(|next_hops| BgpRoutes { next_hops, failed_parts: 0 }),
        log_labels: proxy.has_access_log().then_some(labels),
        driver: load_balancer.provider.driver(),
        routes: records.routes(&ports, ways_out.into_iter()),
        ports,
        proxy,
        shared_vips: shared_vips.map(|vip| FixedIp { subnet_id: vip.subnet, ip_address: vip.address }).collect(),
        staged,
    }
}

pub fn sharing(records: &Records, load_balancer: &LoadBalancer) -> Sharing {
    let profile = load_balancer.flavor.and_then(|flavor| records.get(records.get(flavor)?.profile));
    Sharing {
        project: load_balancer.common.project_id.clone(),
        may_gain_threads: !profile.is_some_and(Profile::names_threads),
    }
}

fn proxy(records: &Records, load_balancer: &LoadBalancer, placement: &Placement) -> ProxySpec {
    let vips = load_balancer.vips.iter().map(|vip| vip.address).collect();
    let (listeners, pools, down, grown) = Default::default();
    let mut spec = ProxySpec {
        placement: placement.id,
        size: records.terms(load_balancer.flavor.filter(|_| !planted!(FlavorIsIgnored))).size,
        vips,
        pair: records.pair(load_balancer, placement),
        siblings: records.siblings(load_balancer, placement),
        listeners,
        pools,
        down,
        grown,
    };
    let listeners = records.alive_under::<Listener, _>(load_balancer.id);
    for listener in listeners.filter(|listener| listener.common.admin_state_up && load_balancer.common.admin_state_up) {
        let policies =
            records.policies_of(listener.id).into_iter().filter_map(|policy| policy_spec(records, policy)).collect();
        let protocol = listener.protocol;
        let port = listener.port;
        let options = listener.options.clone();
        let challenges = (acme::takes_challenges(listener) && !planted!(ChallengesAreNotAnswered))
            .then(|| challenges(records, load_balancer.id))
            .flatten();
        let own = ListenerSpec { protocol, port, default_pool: listener.default_pool, options, policies, challenges };
        for pool in own.pools().filter_map(|pool| records.get(pool)).filter(|pool| pool.common.admin_state_up) {
            spec.pools.entry(pool.id).or_insert_with(|| Box::new(pool_spec(records, pool)));
        }
        spec.listeners.insert(listener.id, Box::new(own));
    }
    if planted!(AllowedCidrsAreDropped) {
        for listener in spec.listeners.values_mut() {
            listener.options.allowed_cidrs.clear();
        }
    }
    if planted!(MembersGetTheWrongPort)
        && let Some(listener) = spec.listeners.values().next()
    {
        for it in spec.pools.values_mut().flat_map(|pool| pool.members.values_mut()) {
            it.port = listener.port;
        }
    }
    spec
}

fn challenges(records: &Records, id: LoadBalancerId) -> Option<AcmeChallenges> {
    let all = || records.alive_under(id).flat_map(|listener: &Listener| &listener.acme);
    let thumbprint = all().next()?.thumbprint.clone();
    Some(AcmeChallenges { hosts: all().flat_map(|acme| acme.hosts.clone()).collect(), thumbprint })
}

/// `None` for a policy that can never match.
fn policy_spec(records: &Records, policy: &Policy) -> Option<PolicySpec> {
    let rules = records.alive_under::<Rule, _>(policy.id).filter(|rule| rule.common.admin_state_up);
    records.can_match(policy).then(|| PolicySpec {
        verdict: policy.verdict.clone(),
        conditions: rules.map(|rule| rule.condition.clone()).collect(),
        options: policy.options.clone(),
    })
}

fn pool_spec(records: &Records, pool: &Pool) -> PoolSpec {
    let members = records.alive_under::<Member, _>(pool.id).filter(|member| member.common.admin_state_up);
    let draining = records
        .under::<Drain, _>(pool.id)
        .map(|Drain { member, .. }| (member.id, Server { weight: Weight::ZERO, ..member.server }));
    let mut checks: Vec<Check> = records.active_monitors(pool.id).map(|monitor| monitor.check.clone()).collect();
    checks.sort_by_key(|check| check.kind == CheckKind::Ping);
    PoolSpec {
        protocol: pool.protocol,
        forwarding: records.chosen_forwarding(pool),
        options: pool.options.clone(),
        checks,
        members: members.map(|member| (member.id, member.server)).chain(draining).collect::<BTreeMap<_, _>>(),
    }
}

/// The bytes behind the digests in an order's spec. They are decrypted only to be sent.
pub fn secrets(state: &Snapshot, order: &Order) -> Secrets {
    let keyring = |part| match part {
        Part::Listener(id) => state.records.get(id).map(|listener| &listener.keyring),
        Part::Pool(id) => state.records.get(id).map(|pool| &pool.keyring),
    };
    let encrypted = order.spec.iter().flat_map(|spec| spec.proxy.parts()).filter_map(keyring).flatten();
    Secrets::new(
        encrypted
            .filter_map(|(digest, encrypted)| Some((digest.clone(), state.settings.vault.decrypt(encrypted).ok()?)))
            .collect(),
    )
}

impl Records {
    /// A copy's address beside the main VIP. Unless it has a port of its own, that is the VIP.
    pub fn own_address(&self, load_balancer: &LoadBalancer, placement: &Placement) -> Option<IpAddr> {
        let vip = load_balancer.vips.first()?;
        Some(if load_balancer.has_own_ports() { self.address_beside(placement, vip)?.ip_address } else { vip.address })
    }

    /// That of a copy's first port in a VIP's subnet or, if the VIP is announced, of the VIP's IP version.
    pub(super) fn address_beside(&self, placement: &Placement, vip: &Vip) -> Option<FixedIp> {
        let own = || self.get(placement.ports.first()?.port).map(|port| port.fixed_ips.iter().copied());
        let of_its_version = || own()?.find(|ip| ip.ip_address.is_ipv4() == vip.address.is_ipv4());
        own()?.find(|ip| ip.subnet_id == vip.subnet).or_else(of_its_version)
    }

    fn siblings(&self, load_balancer: &LoadBalancer, placement: &Placement) -> Option<Siblings> {
        let address = |placement| self.own_address(load_balancer, placement).filter(|_| load_balancer.announced);
        Some(Siblings {
            own: address(placement)?,
            others: load_balancer.others(placement).filter_map(address).collect(),
        })
    }

    pub fn pair(&self, load_balancer: &LoadBalancer, placement: &Placement) -> Option<Pair> {
        let address = |placement| self.own_address(load_balancer, placement);
        Some(Pair { other: address(load_balancer.twin_of(placement)?)?, own: address(placement)? })
    }

    /// The pool's monitor, or else one that is on its way out.
    pub fn shown_monitor(&self, pool: PoolId) -> Option<&Monitor> {
        self.get(self.under::<PoolMonitor, _>(pool).min_by_key(|association| association.life.deleted)?.monitor)
    }

    pub fn active_monitor(&self, pool: PoolId) -> Option<&Monitor> {
        self.active_monitors(pool).next()
    }

    fn active_monitors(&self, pool: PoolId) -> impl Iterator<Item = &Monitor> {
        let monitors = self.alive_under::<PoolMonitor, _>(pool).filter_map(|association| self.get(association.monitor));
        monitors.filter(|monitor| monitor.common.admin_state_up)
    }
}
