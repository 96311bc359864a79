//! Races that chance almost never arranges. They are staged in an empty cloud, after the other faults have stopped.

use std::time::Duration;

use axum::http::Request;
use bytes::Bytes;
use lbaasd_core::model::{LoadBalancer, Pool, PortId, ProvisioningStatus};
use lbaasd_core::plugin::{Status, Tracked};

use super::{World, checks, workload};
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::{CloudIntent, Step};
use crate::io::sim::site::host_name;

/// What happens to the next call of one kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Race {
    /// A call that binds a port to a host is given up on, and takes effect later.
    LateBinding,
    /// A call that makes a port takes effect at once, and is answered slowly.
    SlowNewPort,
    /// Just before a call that makes a port, a tenant deletes this one.
    DeletionBeforeNewPort(PortId),
}

impl Race {
    pub fn applies_to(self, request: &Request<Bytes>) -> bool {
        match self {
            Self::LateBinding => {
                request.method() == "PUT" && String::from_utf8_lossy(request.body()).contains("binding:host_id")
            }
            Self::SlowNewPort | Self::DeletionBeforeNewPort(_) => {
                request.method() == "POST" && request.uri().path().ends_with("/ports")
            }
        }
    }
}

impl World<'_> {
    pub(super) fn bind_a_port_late(&mut self) -> Checked<()> {
        tracing::info!("a caller's own port is bound late, when its load balancer may have gone");
        self.apply(Step::CloudCall { intent: CloudIntent::CreateWithPort, knob: 0 })?;
        self.await_served()?;
        *self.outside.race.lock() = Some(Race::LateBinding);
        self.apply(Step::CloudCall { intent: CloudIntent::FailOver, knob: 0 })?;
        self.run_for(Duration::from_secs(2))?;
        self.delete_everything()
    }

    pub(super) fn overtake_a_new_port(&mut self) -> Checked<()> {
        tracing::info!("one change overtakes another, whose port is made but not yet recorded");
        self.outside.send(workload::create_with_an_empty_pool());
        self.await_served()?;
        let snapshot = self.outside.snapshot();
        let made =
            snapshot.as_ref().and_then(|it| it.records.all::<LoadBalancer>().zip(it.records.all::<Pool>()).next());
        let (load_balancer, pool) = made.ok_or_else(|| Rule::CloudMatchesTheApi.broken("a create was lost"))?;
        *self.outside.race.lock() = Some(Race::SlowNewPort);
        self.outside.send(workload::add_member_on_another_network(pool));
        self.run_for(Duration::from_secs(1))?;
        self.outside.send(workload::add_listener(load_balancer, 80));
        self.await_served()?;
        self.delete_everything()
    }

    pub(super) fn offer_a_vip_to_a_new_port(&mut self) -> Checked<()> {
        tracing::info!("a pair's VIP is free when the port of one of its copies is made again");
        // The first two calls may go to making a flavor.
        for _ in 0..3 {
            if self.ports_of_the_pair().is_err() {
                self.apply(Step::CloudCall { intent: CloudIntent::CreatePair, knob: 0 })?;
                self.await_served()?;
            }
        }
        // The fake's ids ascend. Once it has been made again, the VIP's port no longer comes first by chance.
        let (of_vip, _) = self.ports_of_the_pair()?;
        self.outside.cloud.lock().delete_port(of_vip);
        self.await_served()?;

        let (of_vip, of_copy) = self.ports_of_the_pair()?;
        *self.outside.race.lock() = Some(Race::DeletionBeforeNewPort(of_vip));
        self.outside.cloud.lock().delete_port(of_copy);
        self.await_served()?;
        self.delete_everything()
    }

    /// Those of its VIP and of its first copy.
    fn ports_of_the_pair(&self) -> Checked<(PortId, PortId)> {
        let ports = self.outside.snapshot().and_then(|snapshot| {
            let pair = snapshot.records.all::<LoadBalancer>().next()?;
            Some((pair.vips.first()?.port, pair.placements.first()?.ports.first()?.port))
        });
        ports.ok_or_else(|| Rule::CloudMatchesTheApi.broken("a create was lost"))
    }

    pub(super) fn fail_to_bind(&mut self) -> Checked<()> {
        tracing::info!("Neutron can bind ports only to the last host, then to none, and then again to all");
        self.outside.cloud.lock().hosts_without_agent = (0..2).map(host_name).collect();
        self.outside.send(workload::create_with_an_empty_pool());
        self.await_served()?;
        self.outside.cloud.lock().hosts_without_agent.insert(host_name(2));
        self.outside.send(workload::create_with_an_empty_pool());
        self.await_calm(Rule::CloudMatchesTheApi, |_, snapshot| {
            let says_why = |status: Status| {
                status.provisioning == ProvisioningStatus::Error
                    && status.reason.is_some_and(|it| it.contains("binding_failed"))
            };
            let mut all = snapshot.records.all::<LoadBalancer>();
            (!all.any(|it| says_why(it.status(snapshot)))).then(|| "none says that its binding has failed".into())
        })?;
        self.outside.cloud.lock().hosts_without_agent.clear();
        self.await_served()?;
        self.delete_everything()
    }

    fn await_served(&mut self) -> Checked<()> {
        self.run_for(2 * super::SLOW_ANSWER)?;
        self.await_calm(Rule::CloudMatchesTheApi, |outside, snapshot| {
            checks::unserved(snapshot, &outside.cloud.lock(), &outside.hosts)
        })
    }
}
