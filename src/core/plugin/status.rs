//! Statuses, derived on each read. None is stored, so none can be left behind.
//!
//! `provisioning_status` says whether the host has applied a resource, and `operating_status`
//! whether it is alive.

use super::Snapshot;
use crate::model::*;
use crate::protocol::Health;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub provisioning: ProvisioningStatus,
    /// Why it is in ERROR, or what it is waiting for.
    pub reason: Option<String>,
}

/// A resource that has the two statuses.
pub trait Tracked {
    fn load_balancer(&self, snapshot: &Snapshot) -> Option<LoadBalancerId>;
    fn status(&self, snapshot: &Snapshot) -> Status;
    fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus;

    fn family(&self, snapshot: &Snapshot) -> ApiFamily {
        self.load_balancer(snapshot)
            .and_then(|id| snapshot.records.get(id))
            .map_or(ApiFamily::V2, |parent| parent.family)
    }
}

impl Tracked for LoadBalancer {
    fn load_balancer(&self, _: &Snapshot) -> Option<LoadBalancerId> {
        Some(self.id)
    }

    fn status(&self, snapshot: &Snapshot) -> Status {
        // A move ends with one more generation.
        let changed = if self.is_moving() { self.generation.next() } else { self.generation };
        let mut status =
            snapshot.status(&Lifecycle { changed, ..Lifecycle::new(self.id, Generation::NONE.next()) }, None);
        let rejection = || {
            let rejected = self.placements.iter().flat_map(|placement| &placement.rejected).next()?;
            Some(format!("The {} is in ERROR. {}", rejected.part, rejected.reason))
        };
        status.reason = (status.reason.or_else(|| snapshot.outage(self)))
            .or_else(|| snapshot.missing_copy(self))
            .or_else(|| snapshot.host_trouble(self))
            .or_else(rejection);
        if let Some(why) = snapshot.stranded.get(&self.id) {
            let cause = status.reason.take().or_else(|| snapshot.why_to_leave(self));
            let cause = cause.as_deref().unwrap_or("It should leave its host.");
            status.reason = Some(format!("{cause} {why}"));
        }
        status
    }

    fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus {
        if let Some(status) = snapshot.not_serving(self, &self.common, Generation::NONE.next()) {
            return status;
        }
        let pools = snapshot.records.alive_under::<Pool, _>(self.id).map(|pool| pool.operating_status(snapshot));
        let pools = pools.chain(snapshot.missing_copy(self).map(|_| OperatingStatus::Degraded));
        let listeners = snapshot.records.alive_under::<Listener, _>(self.id).map(|it| it.operating_status(snapshot));
        // As in Octavia: one pool with no member left is an error for the whole.
        pools
            .chain(listeners)
            .filter(|status| *status >= OperatingStatus::Degraded)
            .max()
            .unwrap_or(OperatingStatus::Online)
    }
}

impl Tracked for Listener {
    fn load_balancer(&self, _: &Snapshot) -> Option<LoadBalancerId> {
        Some(self.life.load_balancer)
    }

    fn status(&self, snapshot: &Snapshot) -> Status {
        snapshot.part_status(&self.life, Part::Listener(self.id))
    }

    fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus {
        match snapshot.child_not_serving(&self.life, &self.common) {
            Some(status) => status,
            None if let Some(left_out) = snapshot.left_out(&self.life, Part::Listener(self.id)) => {
                left_out.operating_status()
            }
            // As in Octavia.
            None if snapshot.reached_limit(self).is_some() => OperatingStatus::Degraded,
            None => OperatingStatus::Online,
        }
    }
}

impl Tracked for Pool {
    fn load_balancer(&self, _: &Snapshot) -> Option<LoadBalancerId> {
        Some(self.life.load_balancer)
    }

    fn status(&self, snapshot: &Snapshot) -> Status {
        snapshot.part_status(&self.life, Part::Pool(self.id))
    }

    fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus {
        if let Some(status) = snapshot.pool_not_serving(self) {
            return status;
        }
        if let Some(left_out) = snapshot.left_out(&self.life, Part::Pool(self.id)) {
            return left_out.operating_status();
        }
        // ERROR means that every member fails its check, so counted errors never go beyond DEGRADED.
        let unless_down = match snapshot.members_with_errors(self).next() {
            Some(_) => OperatingStatus::Degraded,
            None => OperatingStatus::Online,
        };
        let observation = snapshot.records.get(self.life.load_balancer).and_then(|parent| snapshot.observation(parent));
        let checks = observation.map(|observation| &observation.measurement.checks);
        // Clients poll this, so a large pool's members are only looked up when one is down.
        let is_troubled = checks.is_some_and(|checks| checks.values().any(|check| check.health == Health::Down));
        if !is_troubled || snapshot.records.active_monitor(self.id).is_none() {
            return unless_down;
        }
        let members = snapshot.records.alive_under::<Member, _>(self.id).filter(|member| member.common.admin_state_up);
        let down: Vec<bool> = members
            .map(|member| {
                checks.and_then(|checks| checks.get(&member.id)).is_some_and(|check| check.health == Health::Down)
            })
            .collect();
        match (down.contains(&true), down.contains(&false)) {
            (false, _) => unless_down,
            (true, true) => OperatingStatus::Degraded,
            (true, false) => OperatingStatus::Error,
        }
    }
}

impl Tracked for Member {
    fn load_balancer(&self, _: &Snapshot) -> Option<LoadBalancerId> {
        Some(self.life.load_balancer)
    }

    fn status(&self, snapshot: &Snapshot) -> Status {
        let mut status = snapshot.status(&self.life, Some(self.part()));
        if snapshot.lacks_a_vip(self) {
            status.reason.get_or_insert_with(|| {
                "It gets no traffic: the kernel's path needs a VIP of the member's IP version.".into()
            });
        }
        status
    }

    fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus {
        let monitored = snapshot.records.active_monitor(self.pool).is_some();
        let health = snapshot.health(self).filter(|_| monitored);
        let pool = snapshot.records.get(self.pool);
        match pool.and_then(|pool| snapshot.pool_not_serving(pool)) {
            _ if !self.common.admin_state_up => OperatingStatus::Offline,
            Some(status) => status,
            None if health == Some(Health::Down) => OperatingStatus::Error,
            None if u16::from(self.server.weight) == 0 => OperatingStatus::Draining,
            None if !monitored => OperatingStatus::NoMonitor,
            None if health.is_some() => OperatingStatus::Online,
            // Its first check has not come back.
            None => OperatingStatus::Offline,
        }
    }
}

/// These have no health of their own: they are alive while they are enabled and deployed.
macro_rules! tracked_as_settings {
    ($($record:ty),+) => {$(
        impl Tracked for $record {
            fn load_balancer(&self, _: &Snapshot) -> Option<LoadBalancerId> {
                Some(self.life.load_balancer)
            }

            fn status(&self, snapshot: &Snapshot) -> Status {
                snapshot.status(&self.life, Some(self.part()))
            }

            fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus {
                snapshot.child_not_serving(&self.life, &self.common).unwrap_or(OperatingStatus::Online)
            }
        }
    )+};
}

tracked_as_settings!(Policy, Rule);

impl Tracked for Monitor {
    fn family(&self, _: &Snapshot) -> ApiFamily {
        self.family
    }

    fn load_balancer(&self, snapshot: &Snapshot) -> Option<LoadBalancerId> {
        snapshot.records.under::<PoolMonitor, _>(self.id).next().map(|association| association.life.load_balancer)
    }

    fn status(&self, snapshot: &Snapshot) -> Status {
        let associations = snapshot.records.under::<PoolMonitor, _>(self.id);
        let statuses = associations.map(|association| snapshot.association_status(association));
        statuses.max_by_key(|status| status.provisioning).unwrap_or(Status::ACTIVE)
    }

    fn operating_status(&self, snapshot: &Snapshot) -> OperatingStatus {
        let mut associations = snapshot.records.under::<PoolMonitor, _>(self.id);
        associations
            .find_map(|association| snapshot.child_not_serving(&association.life, &self.common))
            .unwrap_or(OperatingStatus::Online)
    }
}

impl Status {
    const ACTIVE: Self = Self { provisioning: ProvisioningStatus::Active, reason: None };

    fn error(reason: String) -> Self {
        Self { provisioning: ProvisioningStatus::Error, reason: Some(reason) }
    }
}

impl Snapshot {
    pub fn association_status(&self, association: &PoolMonitor) -> Status {
        self.status(&association.life, Some(association.part()))
    }

    /// `within` is the listener or pool that the resource stands or falls with.
    fn status(&self, life: &Lifecycle, within: Option<Part>) -> Status {
        let Some(parent) = self.records.get(life.load_balancer) else { return Status::ACTIVE };
        if life.changed <= parent.applied() && !parent.deleted {
            let stale = self.stale_copies.get(&parent.id);
            if let Some(stale) = stale.filter(|stale| life.changed.min(parent.requested) > stale.applied) {
                return stale.status(life);
            }
            return match within.and_then(|part| parent.rejection(part)) {
                Some(rejected) if life.changed > rejected.applied => Status::error(rejected.reason.clone()),
                _ => Status::ACTIVE,
            };
        }
        let obstacle = self.obstacles.get(&parent.id).map(|reason| reason.to_string());
        let reason = self.host_trouble(parent).or(obstacle);
        if parent.overdue {
            let seconds = self.settings.apply_timeout.as_secs();
            let behind = parent.placements.iter().find(|copy| !copy.lost && copy.applied < life.changed);
            let late = behind.and_then(|copy| copy.agent).or(parent.agents().last());
            let host = late.and_then(|agent| self.records.host_of(agent)).map(|host| format!(", {host},"));
            let host = host.unwrap_or_default();
            return Status::error(
                reason.unwrap_or_else(|| format!("Its host{host} has not applied the change within {seconds} s.")),
            );
        }
        let provisioning = if life.deleted || parent.deleted {
            ProvisioningStatus::PendingDelete
        } else if life.created > parent.applied() {
            ProvisioningStatus::PendingCreate
        } else {
            ProvisioningStatus::PendingUpdate
        };
        Status { provisioning, reason }
    }

    /// A part that haproxy refuses is in ERROR even when it is not what changed.
    fn part_status(&self, life: &Lifecycle, part: Part) -> Status {
        let status = self.status(life, Some(part));
        match self.records.get(life.load_balancer).and_then(|parent| parent.rejection(part)) {
            Some(rejected) if status == Status::ACTIVE => Status::error(rejected.reason.clone()),
            _ => status,
        }
    }

    /// The status of a resource that is disabled, not yet deployed, or on a host in trouble.
    fn not_serving(&self, parent: &LoadBalancer, own: &Common, created: Generation) -> Option<OperatingStatus> {
        if !own.admin_state_up || !parent.common.admin_state_up || created > parent.applied() {
            return Some(OperatingStatus::Offline);
        }
        self.outage(parent).map(|_| OperatingStatus::Error)
    }

    fn child_not_serving(&self, life: &Lifecycle, own: &Common) -> Option<OperatingStatus> {
        self.not_serving(self.records.get(life.load_balancer)?, own, life.created)
    }

    fn pool_not_serving(&self, pool: &Pool) -> Option<OperatingStatus> {
        if self.is_in_use(pool) {
            self.child_not_serving(&pool.life, &pool.common)
        } else {
            Some(OperatingStatus::Offline)
        }
    }

    /// Whether an enabled listener can send a client to it.
    pub(super) fn is_in_use(&self, pool: &Pool) -> bool {
        let records = &self.records;
        let policies = records.under::<Policy, _>(pool.id).filter(|policy| records.can_match(policy));
        let mut listeners = records.under(pool.id).chain(policies.filter_map(|policy| records.get(policy.listener)));
        listeners.any(|listener| listener.common.admin_state_up)
    }

    /// nftables cannot translate between IP versions.
    pub(super) fn lacks_a_vip(&self, member: &Member) -> bool {
        let is_forwarded = self
            .records
            .get(member.pool)
            .is_some_and(|pool| self.records.forwarding_of(pool).engine() == Engine::Kernel);
        let mut vips = self.records.get(member.life.load_balancer).into_iter().flat_map(|parent| &parent.vips);
        is_forwarded && !vips.any(|vip| vip.address.is_ipv4() == member.server.address.ip().is_ipv4())
    }

    pub(super) fn health(&self, member: &Member) -> Option<Health> {
        self.observation(self.records.get(member.life.load_balancer)?)?
            .measurement
            .checks
            .get(&member.id)
            .map(|check| check.health)
    }
}
