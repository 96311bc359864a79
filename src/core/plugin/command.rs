//! Everything that a caller can ask the plugin to change.

use std::sync::Arc;

use uuid::Uuid;

use super::transaction::Transaction;
use super::{BootstrapSettings, DryRun, OfferAction, Snapshot, V1Action};
use crate::acme::OrderEvent;
use crate::api::*;
use crate::cloud::{CloudContext, CloudEvent, CloudReferences, MadePort, PortRequest};
use crate::lookups::LookupResult;
use crate::model::*;
use crate::secrets::{PemFiles, PemSource};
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
    /// A create that has been committed with this key is answered again, and not run again.
    pub idempotency_key: Option<IdempotencyKey>,
    /// Check it and show the outcome, but keep nothing.
    pub dry_run: bool,
    /// For administrators: what it makes has the ids and times that its fields give.
    pub verbatim: bool,
    /// Inside OpenStack, every command of a tenant has one.
    pub cloud_context: Option<CloudContext>,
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
            idempotency_key: None,
            dry_run: false,
            verbatim: false,
            cloud_context: None,
            pem_files: None,
        }
    }

    pub fn provide(&mut self, provided: Provided) {
        match provided {
            Provided::PemFiles(files) => Arc::make_mut(self.pem_files.get_or_insert_default()).extend(files),
            Provided::Ports(ports) => self.cloud_context.get_or_insert_default().made = ports,
        }
    }

    /// Those that Neutron has made for it.
    pub fn provided_ports(&self) -> Vec<PortRequest> {
        self.cloud_context
            .iter()
            .flat_map(|cloud_context| &cloud_context.made)
            .map(|(port_request, _)| port_request.clone())
            .collect()
    }

    /// One that lbaasd gives itself. It needs nothing from outside.
    pub fn internal(action: Action) -> Self {
        Self::new(Caller::internal(), action)
    }
}

/// How a command that was not refused has ended.
#[derive(Clone, Debug)]
pub enum CommandOutcome {
    Committed(Committed),
    /// It was a dry run.
    Previewed(DryRun),
    /// Its change is not made yet. It is to be given again, with [what it needs](Command::provide).
    /// If it needs ports, an intent has been committed, which reserves its id and quota.
    Needs(Need),
}

#[derive(Clone, Debug)]
pub struct Committed {
    /// Of the record that it made or changed.
    pub id: Uuid,
    /// The state just after it.
    pub snapshot: Box<Snapshot>,
}

/// Work that is too slow for the controller's loop, or that only another service can do.
#[derive(Clone, Debug)]
pub enum Need {
    PemFiles(Vec<PemSource>),
    Ports(Vec<PortRequest>),
}

/// The result of that work.
pub enum Provided {
    PemFiles(PemFiles),
    Ports(Vec<(PortRequest, MadePort)>),
}

/// Its requests have Octavia's and Neutron's fields. Another dialect renames its own to these.
#[derive(Clone, Debug)]
pub enum Action {
    Bootstrap(BootstrapSettings),
    Cloud(CloudEvent),
    /// These three come only from lbaasd itself.
    ReplaceLostPorts(LoadBalancerId),
    Acme(ListenerId, OrderEvent),
    LookedUp(PoolId, NameQuery, LookupResult),
    CreateLoadBalancer(Arc<NewLoadBalancer>),
    UpdateLoadBalancer(LoadBalancerId, Arc<LoadBalancerChanges>),
    UpdateTree(LoadBalancerId, Arc<TreeChanges>),
    DeleteLoadBalancer {
        id: LoadBalancerId,
        cascade: bool,
    },
    CreateListener(Arc<CreateListener>),
    UpdateListener(ListenerId, Arc<ListenerChanges>),
    DeleteListener(ListenerId),
    CreatePool(Arc<CreatePool>),
    UpdatePool(PoolId, Arc<PoolChanges>),
    DeletePool(PoolId),
    CreateMember(PoolId, Arc<NewMember>),
    UpdateMember(MemberId, Arc<MemberChanges>),
    DeleteMember(MemberId),
    SetMembers {
        pool: PoolId,
        request: Arc<SetMembers>,
        additive_only: bool,
    },
    CreateMonitor(Arc<CreateMonitor>),
    UpdateMonitor(MonitorId, Arc<MonitorChanges>),
    DeleteMonitor(MonitorId),
    CreatePolicy(Arc<CreatePolicy>),
    UpdatePolicy(PolicyId, Arc<PolicyChanges>),
    DeletePolicy(PolicyId),
    CreateRule(PolicyId, Arc<NewRule>),
    UpdateRule(RuleId, Arc<RuleChanges>),
    DeleteRule(RuleId),
    FailOver(LoadBalancerId, Option<Id<Placement>>),
    Rebalance,
    V1(V1Action),
    Flavors(OfferAction<FlavorTerms>),
    Zones(OfferAction<ZoneTerms>),
    CreateSecret(Arc<NewSecret>),
    SetPayload(Id<Secret>, Arc<PayloadFields>),
    DeleteSecret(Id<Secret>),
    CreateContainer(Arc<NewContainer>),
    DeleteContainer(Id<Container>),
    CreateProject(Arc<NewProject>),
    UpdateProject(Id<Project>, Arc<ProjectChanges>),
    DeleteProject(Id<Project>),
    CreateUser(Arc<NewUser>, Option<PasswordHash>),
    UpdateUser(Id<User>, Arc<UserChanges>, Option<PasswordHash>),
    DeleteUser(Id<User>),
    RevokeSignIn {
        user: Id<User>,
        expires_at: Timestamp,
    },
    /// The API has seen that the caller is that user, or an administrator. The secret arrives hashed.
    CreateCredential(Id<User>, Arc<NewApplicationCredential>, PasswordHash),
    DeleteCredential(Id<ApplicationCredential>),
    CreateRole(Arc<NewRole>),
    DeleteRole(Id<Role>),
    SetRole {
        user: Id<User>,
        project: Id<Project>,
        role: Id<Role>,
        granted: bool,
    },
    UpdateQuota(ProjectId, Arc<QuotaChanges>),
    ResetQuota(ProjectId),
    PurgeOrphan(Id<Leftover>),
    Join(HostName, PublicKey),
    UpdateAgent(AgentId, Arc<AgentChanges>),
    DeleteAgent(AgentId),
    CreateNetwork(Arc<NewNetwork>),
    UpdateNetwork(NetworkId, Arc<NetworkChanges>),
    DeleteNetwork(NetworkId),
    CreateSubnet(Arc<NewSubnet>),
    UpdateSubnet(SubnetId, Arc<SubnetChanges>),
    DeleteSubnet(SubnetId),
    CreatePort(Arc<NewPort>),
    UpdatePort(PortId, Arc<PortChanges>),
    DeletePort(PortId),
    CreateSecurityGroup(Arc<NewSecurityGroup>),
    UpdateSecurityGroup(SecurityGroupId, Arc<SecurityGroupChanges>),
    DeleteSecurityGroup(SecurityGroupId),
    CreateSecurityRule(Arc<NewSecurityRule>),
    DeleteSecurityRule(Id<SecurityRule>),
    CreateRouter(Arc<NewRouter>),
    UpdateRouter(RouterId, Arc<RouterChanges>),
    DeleteRouter(RouterId),
    AddRouterInterface(RouterId, Arc<RouterInterface>),
    RemoveRouterInterface(RouterId, Arc<RouterInterface>),
    CreateFloatingIp(Arc<NewFloatingIp>),
    UpdateFloatingIp(Id<FloatingIp>, Arc<FloatingIpChanges>),
    DeleteFloatingIp(Id<FloatingIp>),
}

impl Action {
    /// What it names in an OpenStack cloud. What is missed here cannot be used, so this decides no access.
    pub fn cloud_references(&self, records: &Records) -> CloudReferences {
        let mut named = CloudReferences::default();
        let visitor = &mut |value: &dyn std::any::Any| named.add(value, records);
        match self {
            Self::CreateLoadBalancer(request) => request.visit_values(visitor),
            Self::UpdateLoadBalancer(_, changes) => changes.visit_values(visitor),
            Self::UpdateTree(_, changes) => changes.visit_values(visitor),
            Self::CreateListener(request) => request.visit_values(visitor),
            Self::UpdateListener(_, changes) => changes.visit_values(visitor),
            Self::CreatePool(request) => request.visit_values(visitor),
            Self::UpdatePool(_, changes) => changes.visit_values(visitor),
            Self::CreateMember(_, request) => request.visit_values(visitor),
            Self::SetMembers { request, .. } => request.visit_values(visitor),
            Self::V1(V1Action::CreatePool(request)) => request.visit_values(visitor),
            Self::V1(V1Action::CreateVip(request)) => request.visit_values(visitor),
            Self::V1(V1Action::UpdateVip(_, changes)) => changes.visit_values(visitor),
            Self::V1(V1Action::CreateMember(request)) => request.visit_values(visitor),
            Self::V1(V1Action::UpdateMember(_, changes)) => changes.visit_values(visitor),
            _ => {}
        }
        named
    }

    /// What a caller needs in their own project. The action's rule may ask for more.
    pub fn least_access(&self) -> Access {
        match self {
            // Anyone may sign out, and manage their own credentials.
            Self::RevokeSignIn { .. } | Self::CreateCredential(..) | Self::DeleteCredential(_) => Access::Nothing,
            // A quota administrator needs no other role.
            Self::UpdateQuota(..) | Self::ResetQuota(_) => Access::Nothing,
            _ => Access::Write,
        }
    }

    pub(super) fn run(self, tx: &mut Transaction) -> Result<Uuid, Refusal> {
        tx.caller.needs(self.least_access())?;
        Ok(match self {
            Self::Bootstrap(bootstrap) => tx.bootstrap(bootstrap)?.uuid(),
            // The plugin takes these in itself.
            Self::Cloud(_) | Self::Rebalance => return Err(Refusal::Forbidden),
            Self::ReplaceLostPorts(id) => tx.replace_lost_ports(id)?.uuid(),
            Self::Acme(listener, event) => tx.note_order(listener, event)?.uuid(),
            Self::LookedUp(pool, query, result) => tx.note_lookup(pool, &query, result)?.uuid(),
            Self::CreateLoadBalancer(request) => tx.create_load_balancer(&request)?.uuid(),
            Self::UpdateLoadBalancer(id, changes) => tx.update_load_balancer(id, &changes)?.uuid(),
            Self::UpdateTree(id, changes) => tx.update_tree(id, &changes)?.uuid(),
            Self::DeleteLoadBalancer { id, cascade } => tx.delete_load_balancer(id, cascade)?.uuid(),
            Self::CreateListener(request) => tx.create_listener(&request)?.uuid(),
            Self::UpdateListener(id, changes) => tx.update_listener(id, &changes)?.uuid(),
            Self::DeleteListener(id) => tx.delete_listener(id)?.uuid(),
            Self::CreatePool(request) => tx.create_pool(&request)?.uuid(),
            Self::UpdatePool(id, changes) => tx.update_pool(id, &changes)?.uuid(),
            Self::DeletePool(id) => tx.delete_pool(id)?.uuid(),
            Self::CreateMember(pool, request) => tx.create_member(pool, &request)?.uuid(),
            Self::UpdateMember(id, changes) => tx.update_member(id, &changes)?.uuid(),
            Self::DeleteMember(id) => tx.delete_member(id)?.uuid(),
            Self::SetMembers { pool, request, additive_only } => tx.set_members(pool, &request, additive_only)?.uuid(),
            Self::CreateMonitor(request) => tx.create_monitor(&request)?.uuid(),
            Self::UpdateMonitor(id, changes) => tx.update_monitor(id, &changes)?.uuid(),
            Self::DeleteMonitor(id) => tx.delete_monitor(id)?.uuid(),
            Self::CreatePolicy(request) => tx.create_policy(&request)?.uuid(),
            Self::UpdatePolicy(id, changes) => tx.update_policy(id, &changes)?.uuid(),
            Self::DeletePolicy(id) => tx.delete_policy(id)?.uuid(),
            Self::CreateRule(policy, request) => tx.create_rule(policy, &request)?.uuid(),
            Self::UpdateRule(id, changes) => tx.update_rule(id, &changes)?.uuid(),
            Self::DeleteRule(id) => tx.delete_rule(id)?.uuid(),
            Self::FailOver(id, only) => tx.fail_over(id, only)?.uuid(),
            Self::V1(action) => action.run(tx)?,
            Self::Flavors(action) => action.run(tx)?,
            Self::Zones(action) => action.run(tx)?,
            Self::CreateSecret(request) => tx.create_secret(&request)?.uuid(),
            Self::SetPayload(id, request) => tx.set_payload(id, &request)?.uuid(),
            Self::DeleteSecret(id) => tx.delete_owned(id)?.uuid(),
            Self::CreateContainer(request) => tx.create_container(&request)?.uuid(),
            Self::DeleteContainer(id) => tx.delete_owned(id)?.uuid(),
            Self::CreateProject(request) => tx.create_project(&request)?.uuid(),
            Self::UpdateProject(id, changes) => tx.update_project(id, &changes)?.uuid(),
            Self::DeleteProject(id) => tx.delete_identity(id)?.uuid(),
            Self::CreateUser(request, password) => tx.create_user(&request, password)?.uuid(),
            Self::UpdateUser(id, changes, password) => tx.update_user(id, &changes, password)?.uuid(),
            Self::DeleteUser(id) => tx.delete_identity(id)?.uuid(),
            Self::RevokeSignIn { user, expires_at } => tx.revoke_sign_in(user, expires_at)?.uuid(),
            Self::CreateCredential(user, request, secret) => tx.create_credential(user, &request, secret)?.uuid(),
            Self::DeleteCredential(id) => tx.delete_credential(id)?.uuid(),
            Self::CreateRole(request) => tx.create_role(&request)?.uuid(),
            Self::DeleteRole(id) => tx.delete_identity(id)?.uuid(),
            Self::SetRole { user, project, role, granted } => tx.set_role(user, project, role, granted)?.uuid(),
            Self::UpdateQuota(project, changes) => tx.update_quota(project, &changes)?.uuid(),
            Self::ResetQuota(project) => tx.reset_quota(project)?.uuid(),
            Self::PurgeOrphan(id) => tx.purge_orphan(id)?.uuid(),
            Self::Join(host, key) => tx.join(host, key)?.uuid(),
            Self::UpdateAgent(id, changes) => tx.update_agent(id, &changes)?.uuid(),
            Self::DeleteAgent(id) => tx.delete_agent(id)?.uuid(),
            Self::CreateNetwork(request) => tx.create_network(&request)?.uuid(),
            Self::UpdateNetwork(id, changes) => tx.update_network(id, &changes)?.uuid(),
            Self::DeleteNetwork(id) => tx.delete_network(id)?.uuid(),
            Self::CreateSubnet(request) => tx.create_subnet(&request)?.uuid(),
            Self::UpdateSubnet(id, changes) => tx.update_subnet(id, &changes)?.uuid(),
            Self::DeleteSubnet(id) => tx.delete_subnet(id)?.uuid(),
            Self::CreatePort(request) => tx.create_port(&request)?.uuid(),
            Self::UpdatePort(id, changes) => tx.update_port(id, &changes)?.uuid(),
            Self::DeletePort(id) => tx.delete_port(id)?.uuid(),
            Self::CreateSecurityGroup(request) => tx.create_security_group(&request)?.uuid(),
            Self::UpdateSecurityGroup(id, changes) => tx.update_security_group(id, &changes)?.uuid(),
            Self::DeleteSecurityGroup(id) => tx.delete_security_group(id)?.uuid(),
            Self::CreateSecurityRule(request) => tx.create_security_rule(&request)?.uuid(),
            Self::DeleteSecurityRule(id) => tx.delete_security_rule(id)?.uuid(),
            Self::CreateRouter(request) => tx.create_router(&request)?.uuid(),
            Self::UpdateRouter(id, changes) => tx.update_router(id, &changes)?.uuid(),
            Self::DeleteRouter(id) => tx.delete_router(id)?.uuid(),
            Self::AddRouterInterface(id, request) => tx.add_router_interface(id, &request)?.uuid(),
            Self::RemoveRouterInterface(id, request) => tx.remove_router_interface(id, &request)?.uuid(),
            Self::CreateFloatingIp(request) => tx.create_floating_ip(&request)?.uuid(),
            Self::UpdateFloatingIp(id, changes) => tx.update_floating_ip(id, &changes)?.uuid(),
            Self::DeleteFloatingIp(id) => tx.delete_floating_ip(id)?.uuid(),
        })
    }
}
