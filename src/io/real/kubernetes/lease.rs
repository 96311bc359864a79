//! The lease of `lbaasd kubernetes`, as a Lease in the cluster. Its resource version makes a write a compare-and-swap.

use std::time::Duration;

use kube::api::{Api, DynamicObject, PostParams};
use lbaasd_core::lease::{Lease, Swap, Swapped, Timing};
use serde_json::json;

use super::{ApiServer, RequestError, answer};
use crate::io::store::{LeaseError, LeaseStore};

/// One place for all replicas, whatever namespace each runs in, and also for those outside the cluster.
const NAMESPACE: &str = "kube-system";
const NAME: &str = "lbaasd";
/// A Lease has the time of its last renewal, but no clock is trusted here.
const BEAT: &str = "lbaasd.io/renewals";

pub struct ClusterLease {
    api: Api<DynamicObject>,
    /// As it was last seen, with its resource version if it exists.
    seen: (Lease, Option<String>),
}

impl ClusterLease {
    pub const TIMING: Timing = Timing {
        renew_after: Duration::from_secs(2),
        term: Duration::from_secs(8),
        take_over_after: Duration::from_secs(10),
    };

    pub fn new(server: &ApiServer) -> Self {
        Self { api: server.api("coordination.k8s.io/v1", "leases", NAMESPACE), seen: Default::default() }
    }

    /// A PUT also creates a Lease, and unlike a POST can be allowed for this one name alone.
    async fn write(&self, lease: &Lease) -> Result<DynamicObject, RequestError> {
        let mut object = DynamicObject { types: None, metadata: Default::default(), data: json!({}) };
        object.metadata.name = Some(NAME.into());
        object.metadata.resource_version.clone_from(&self.seen.1);
        object.metadata.annotations = Some([(BEAT.into(), lease.beat.to_string())].into());
        object.data["spec"] = json!({
            "holderIdentity": lease.holder.map(|holder| holder.to_string()),
            "leaseTransitions": lease.epoch,
            "leaseDurationSeconds": Self::TIMING.take_over_after.as_secs(),
        });
        answer(self.api.replace(NAME, &PostParams::default(), &object)).await
    }

    async fn swap_or_read(&mut self, swap: Option<Swap>) -> Result<bool, RequestError> {
        if let Some(Swap { to, .. }) = swap.filter(|swap| swap.from == self.seen.0) {
            match self.write(&to).await {
                Ok(object) => {
                    self.seen = read(object);
                    return Ok(true);
                }
                // Without a version it is refused as invalid, if another has created it meanwhile.
                Err(error) if matches!(error.code(), Some(409 | 422)) => {}
                Err(error) => return Err(error),
            }
        }
        self.seen = match answer(self.api.get(NAME)).await {
            Err(error) if error.code() == Some(404) => Default::default(),
            outcome => read(outcome?),
        };
        Ok(false)
    }
}

fn read(DynamicObject { metadata, data, .. }: DynamicObject) -> (Lease, Option<String>) {
    let lease = Lease {
        epoch: data["spec"]["leaseTransitions"].as_i64().unwrap_or_default(),
        beat: metadata.annotations.and_then(|all| all.get(BEAT)?.parse().ok()).unwrap_or_default(),
        holder: data["spec"]["holderIdentity"].as_str().and_then(|holder| holder.parse().ok()),
        address: None,
    };
    (lease, metadata.resource_version)
}

impl LeaseStore for ClusterLease {
    const NAME: &str = "the cluster";

    async fn swap(&mut self, swap: Option<Swap>) -> Result<Swapped, LeaseError> {
        let won = self.swap_or_read(swap).await.map_err(|error| LeaseError::Unreachable(error.to_string()))?;
        Ok(Swapped { won, present: self.seen.0.clone() })
    }
}
