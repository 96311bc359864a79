//! Everything that a caller can ask the plugin to change.

use std::sync::Arc;

use uuid::Uuid;

use super::transaction::Transaction;
use super::{Founding, OfferAction, Snapshot, V1Action};
use crate::cloud::{Errand, News, PortOrder};
use crate::model::*;
use crate::secrets::{PemFiles, Unread};
use crate::state::Records;
use crate::time::Timestamp;

#[derive(Clone, Debug)]
pub struct Command {
    pub caller: Caller,
    /// The user, for the history.
    pub author: Option<Name>,
    pub dialect: Dialect,
    pub action: Action,
    /// Refuse the command unless the load balancer is still at this generation.
    pub if_match: Option<Generation>,
    /// Check it and show the outcome, but keep nothing.
    pub dry_run: bool,
    /// For administrators: what it makes has the ids and times that its fields give.
    pub verbatim: bool,
    /// Inside OpenStack, every command of a tenant has one.
    pub errand: Option<Errand>,
    /// The secrets that have been read for it. With none, it reads them itself.
    pub pem_files: Option<Arc<PemFiles>>,
}

impl Command {
    pub fn new(caller: Caller, action: Action) -> Self {
        Self {
            caller,
            author: None,
            dialect: Dialect::default(),
            action,
            if_match: None,
            dry_run: false,
            verbatim: false,
            errand: None,
            pem_files: None,
        }
    }

    /// One that lbaasd gives itself.
    pub fn internal(action: Action) -> Self {
        Self::new(Caller::internal(), action)
    }
}

/// An accepted command: what it made or changed, and the world just after it.
#[derive(Clone, Debug)]
pub struct Done {
    pub id: Uuid,
    pub snapshot: Box<Snapshot>,
    pub before: Box<Records>,
    pub touched: Vec<LoadBalancerId>,
    /// If there are any, nothing is done yet. The command is to be given again once these are made.
    pub orders: Vec<PortOrder>,
    /// Likewise, once these are read.
    pub unread: Vec<Unread>,
}

/// Fields have Octavia's and Neutron's names. Another dialect renames its own to these.
#[derive(Clone, Debug)]
pub enum Action {
    Found(Founding),
    Cloud(News),
    CreateLoadBalancer(Fields),
    UpdateLoadBalancer(LoadBalancerId, Fields),
    UpdateTree(LoadBalancerId, Fields),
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
    CreatePolicy(Fields),
    UpdatePolicy(PolicyId, Fields),
    DeletePolicy(PolicyId),
    CreateRule(PolicyId, Fields),
    UpdateRule(RuleId, Fields),
    DeleteRule(RuleId),
    FailOver(LoadBalancerId, Option<Id<Placement>>),
    V1(V1Action),
    Flavors(OfferAction<FlavorTerms>),
    Zones(OfferAction<ZoneTerms>),
    CreateSecret(Fields),
    SetPayload(Id<Secret>, Fields),
    DeleteSecret(Id<Secret>),
    CreateContainer(Fields),
    DeleteContainer(Id<Container>),
    SaveProject(Option<Id<Project>>, Fields),
    DeleteProject(Id<Project>),
    SaveUser(Option<Id<User>>, Fields, Option<PasswordHash>),
    DeleteUser(Id<User>),
    RevokeSignIn { user: Id<User>, expires_at: Timestamp },
    CreateRole(Fields),
    DeleteRole(Id<Role>),
    SetRole { user: Id<User>, project: Id<Project>, role: Id<Role>, granted: bool },
    UpdateQuota(ProjectId, Fields),
    ResetQuota(ProjectId),
    PurgeOrphan(Id<Leftover>),
    Join(HostName, PublicKey),
    UpdateAgent(AgentId, Fields),
    DeleteAgent(AgentId),
    CreateNetwork(Fields),
    UpdateNetwork(NetworkId, Fields),
    DeleteNetwork(NetworkId),
    CreateSubnet(Fields),
    UpdateSubnet(SubnetId, Fields),
    DeleteSubnet(SubnetId),
    CreatePort(Fields),
    UpdatePort(PortId, Fields),
    DeletePort(PortId),
    CreateSecurityGroup(Fields),
    UpdateSecurityGroup(SecurityGroupId, Fields),
    DeleteSecurityGroup(SecurityGroupId),
    CreateSecurityRule(Fields),
    DeleteSecurityRule(Id<SecurityRule>),
    CreateRouter(Fields),
    UpdateRouter(RouterId, Fields),
    DeleteRouter(RouterId),
    AddRouterInterface(RouterId, Fields),
    RemoveRouterInterface(RouterId, Fields),
    CreateFloatingIp(Fields),
    UpdateFloatingIp(Id<FloatingIp>, Fields),
    DeleteFloatingIp(Id<FloatingIp>),
}

impl Action {
    pub(super) fn run(self, tx: &mut Transaction) -> Result<Uuid, Refusal> {
        // Anyone may sign out.
        tx.caller.needs(if matches!(self, Self::RevokeSignIn { .. }) { Access::Nothing } else { Access::Write })?;
        Ok(match self {
            Self::Found(founding) => tx.found(founding)?.uuid(),
            // The plugin takes this in itself.
            Self::Cloud(_) => return Err(Refusal::Forbidden),
            Self::CreateLoadBalancer(fields) => tx.create_load_balancer(fields)?.uuid(),
            Self::UpdateLoadBalancer(id, fields) => tx.update_load_balancer(id, fields)?.uuid(),
            Self::UpdateTree(id, fields) => tx.update_tree(id, fields)?.uuid(),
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
            Self::CreatePolicy(fields) => tx.create_policy(fields)?.uuid(),
            Self::UpdatePolicy(id, fields) => tx.update_policy(id, fields)?.uuid(),
            Self::DeletePolicy(id) => tx.delete_policy(id)?.uuid(),
            Self::CreateRule(policy, fields) => tx.create_rule(policy, fields)?.uuid(),
            Self::UpdateRule(id, fields) => tx.update_rule(id, fields)?.uuid(),
            Self::DeleteRule(id) => tx.delete_rule(id)?.uuid(),
            Self::FailOver(id, only) => tx.fail_over(id, only)?.uuid(),
            Self::V1(action) => action.run(tx)?,
            Self::Flavors(action) => action.run(tx)?,
            Self::Zones(action) => action.run(tx)?,
            Self::CreateSecret(fields) => tx.create_secret(fields)?.uuid(),
            Self::SetPayload(id, fields) => tx.set_payload(id, fields)?.uuid(),
            Self::DeleteSecret(id) => tx.delete_owned(id)?.uuid(),
            Self::CreateContainer(fields) => tx.create_container(fields)?.uuid(),
            Self::DeleteContainer(id) => tx.delete_owned(id)?.uuid(),
            Self::SaveProject(id, fields) => tx.save_project(id, fields)?.uuid(),
            Self::DeleteProject(id) => tx.delete_identity(id)?.uuid(),
            Self::SaveUser(id, fields, password) => tx.save_user(id, fields, password)?.uuid(),
            Self::DeleteUser(id) => tx.delete_identity(id)?.uuid(),
            Self::RevokeSignIn { user, expires_at } => tx.revoke_sign_in(user, expires_at)?.uuid(),
            Self::CreateRole(fields) => tx.create_role(fields)?.uuid(),
            Self::DeleteRole(id) => tx.delete_identity(id)?.uuid(),
            Self::SetRole { user, project, role, granted } => tx.set_role(user, project, role, granted)?.uuid(),
            Self::UpdateQuota(project, fields) => tx.update_quota(project, fields)?.uuid(),
            Self::ResetQuota(project) => tx.reset_quota(project)?.uuid(),
            Self::PurgeOrphan(id) => tx.purge_orphan(id)?.uuid(),
            Self::Join(host, key) => tx.join(host, key)?.uuid(),
            Self::UpdateAgent(id, fields) => tx.update_agent(id, fields)?.uuid(),
            Self::DeleteAgent(id) => tx.delete_agent(id)?.uuid(),
            Self::CreateNetwork(fields) => tx.create_network(fields)?.uuid(),
            Self::UpdateNetwork(id, fields) => tx.update_network(id, fields)?.uuid(),
            Self::DeleteNetwork(id) => tx.delete_network(id)?.uuid(),
            Self::CreateSubnet(fields) => tx.create_subnet(fields)?.uuid(),
            Self::UpdateSubnet(id, fields) => tx.update_subnet(id, fields)?.uuid(),
            Self::DeleteSubnet(id) => tx.delete_subnet(id)?.uuid(),
            Self::CreatePort(fields) => tx.create_port(fields)?.uuid(),
            Self::UpdatePort(id, fields) => tx.update_port(id, fields)?.uuid(),
            Self::DeletePort(id) => tx.delete_port(id)?.uuid(),
            Self::CreateSecurityGroup(fields) => tx.create_security_group(fields)?.uuid(),
            Self::UpdateSecurityGroup(id, fields) => tx.update_security_group(id, fields)?.uuid(),
            Self::DeleteSecurityGroup(id) => tx.delete_security_group(id)?.uuid(),
            Self::CreateSecurityRule(fields) => tx.create_security_rule(fields)?.uuid(),
            Self::DeleteSecurityRule(id) => tx.delete_security_rule(id)?.uuid(),
            Self::CreateRouter(fields) => tx.create_router(fields)?.uuid(),
            Self::UpdateRouter(id, fields) => tx.update_router(id, fields)?.uuid(),
            Self::DeleteRouter(id) => tx.delete_router(id)?.uuid(),
            Self::AddRouterInterface(id, fields) => tx.add_router_interface(id, fields)?.uuid(),
            Self::RemoveRouterInterface(id, fields) => tx.remove_router_interface(id, fields)?.uuid(),
            Self::CreateFloatingIp(fields) => tx.create_floating_ip(fields)?.uuid(),
            Self::UpdateFloatingIp(id, fields) => tx.update_floating_ip(id, fields)?.uuid(),
            Self::DeleteFloatingIp(id) => tx.delete_floating_ip(id)?.uuid(),
        })
    }
}
