//! The requests of LBaaS v1. Fields have Octavia's names where it has the field.

use super::*;
use crate::model::*;

request! {
    pub struct NewV1Pool {
        subnet_id: Required<SubnetId>,
        provider: Optional<Provider>,
        health_monitors: Optional<Vec<MonitorId>>,
        pool: NewPool,
    }

    pub struct V1PoolChanges {
        health_monitors: Optional<Vec<MonitorId>>,
        changes: PoolChanges,
    }

    /// A VIP is a listener with an address, and it sets its pool's persistence.
    pub struct NewVip {
        pool_id: Required<PoolId>,
        vip: VipFields,
        session_persistence: Nested<PersistenceFields>,
        listener: NewListener<NoPoolReference>,
    }

    pub struct VipChanges {
        pool_id: Optional<PoolId>,
        session_persistence: Nested<PersistenceFields>,
        changes: ListenerChanges,
    }

    pub struct NewV1Member {
        pool_id: Required<PoolId>,
        member: NewMember,
    }

    pub struct V1MemberChanges {
        pool_id: Optional<PoolId>,
        changes: MemberChanges,
    }
}
