//! Everything that a caller can ask the plugin to change.

use uuid::Uuid;

use super::{Founding, Snapshot};
use crate::core::model::*;
use crate::core::state::Transaction;

#[derive(Clone, Debug)]
pub struct Command {
    pub caller: Caller,
    pub action: Action,
    /// Refuse the command unless the load balancer is still at this generation.
    pub if_match: Option<Generation>,
}

/// An accepted command: what it made or changed, and the world just after it.
#[derive(Clone, Debug)]
pub struct Done {
    pub id: Uuid,
    pub snapshot: Box<Snapshot>,
}

/// Fields have Octavia's and Neutron's names. Another dialect renames its own to these.
#[derive(Clone, Debug)]
pub enum Action {
    Found(Founding),
    CreateLoadBalancer(Fields),
    UpdateLoadBalancer(LoadBalancerId, Fields),
    DeleteLoadBalancer { id: LoadBalancerId, cascade: bool },
    CreateListener(Fields),
    UpdateListener(ListenerId, Fields),
    DeleteListener(ListenerId),
    CreatePool(Fields),
    UpdatePool(PoolId, Fields),
    DeletePool(PoolId),
    CreateMember(PoolId, Fields),
    UpdateMember(MemberId, Fields),
    DeleteMember(MemberId),
    SetMembers { pool: PoolId, fields: Fields, additive_only: bool },
    CreateMonitor(Fields),
    UpdateMonitor(MonitorId, Fields),
    DeleteMonitor(MonitorId),
    UpdateQuota(ProjectId, Fields),
    ResetQuota(ProjectId),
    PurgeOrphan(Id<Leftover>),
    CreateNetwork(Fields),
    UpdateNetwork(NetworkId, Fields),
    DeleteNetwork(NetworkId),
    CreateSubnet(Fields),
    UpdateSubnet(SubnetId, Fields),
    DeleteSubnet(SubnetId),
    CreatePort(Fields),
    UpdatePort(PortId, Fields),
    DeletePort(PortId),
}

impl Action {
    pub(super) fn run(self, tx: &mut Transaction) -> Result<Uuid, Refusal> {
        tx.caller.needs(Access::Write)?;
        Ok(match self {
            Self::Found(founding) => tx.found(founding)?.uuid(),
            Self::CreateLoadBalancer(fields) => tx.create_load_balancer(fields)?.uuid(),
            Self::UpdateLoadBalancer(id, fields) => tx.update_load_balancer(id, fields)?.uuid(),
            Self::DeleteLoadBalancer { id, cascade } => tx.delete_load_balancer(id, cascade)?.uuid(),
            Self::CreateListener(fields) => tx.create_listener(fields)?.uuid(),
            Self::UpdateListener(id, fields) => tx.update_listener(id, fields)?.uuid(),
            Self::DeleteListener(id) => tx.delete_listener(id)?.uuid(),
            Self::CreatePool(fields) => tx.create_pool(fields)?.uuid(),
            Self::UpdatePool(id, fields) => tx.update_pool(id, fields)?.uuid(),
            Self::DeletePool(id) => tx.delete_pool(id)?.uuid(),
            Self::CreateMember(pool, fields) => tx.create_member(pool, fields)?.uuid(),
            Self::UpdateMember(id, fields) => tx.update_member(id, fields)?.uuid(),
            Self::DeleteMember(id) => tx.delete_member(id)?.uuid(),
            Self::SetMembers { pool, fields, additive_only } => tx.set_members(pool, fields, additive_only)?.uuid(),
            Self::CreateMonitor(fields) => tx.create_monitor(fields)?.uuid(),
            Self::UpdateMonitor(id, fields) => tx.update_monitor(id, fields)?.uuid(),
            Self::DeleteMonitor(id) => tx.delete_monitor(id)?.uuid(),
            Self::UpdateQuota(project, fields) => tx.update_quota(project, fields)?.uuid(),
            Self::ResetQuota(project) => tx.reset_quota(project)?.uuid(),
            Self::PurgeOrphan(id) => tx.purge_orphan(id)?.uuid(),
            Self::CreateNetwork(fields) => tx.create_network(fields)?.uuid(),
            Self::UpdateNetwork(id, fields) => tx.update_network(id, fields)?.uuid(),
            Self::DeleteNetwork(id) => tx.delete_network(id)?.uuid(),
            Self::CreateSubnet(fields) => tx.create_subnet(fields)?.uuid(),
            Self::UpdateSubnet(id, fields) => tx.update_subnet(id, fields)?.uuid(),
            Self::DeleteSubnet(id) => tx.delete_subnet(id)?.uuid(),
            Self::CreatePort(fields) => tx.create_port(fields)?.uuid(),
            Self::UpdatePort(id, fields) => tx.update_port(id, fields)?.uuid(),
            Self::DeletePort(id) => tx.delete_port(id)?.uuid(),
        })
    }
}
