//! What a new standalone store starts with.

use ipnet::IpNet;

use crate::hash::sha256;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

#[derive(Clone, Debug)]
pub struct BootstrapSettings {
    pub admin_password: PasswordHash,
    pub cidr: IpNet,
    pub gateway_host: HostName,
}

impl BootstrapSettings {
    pub fn network_id(cidr: IpNet) -> NetworkId {
        derived_id("network", cidr)
    }

    pub fn subnet_id(cidr: IpNet) -> SubnetId {
        derived_id("subnet", cidr)
    }
}

/// The default network's ids follow from its range. A store that is made anew then finds the old
/// bridge, and keeps clear of the addresses of the load balancers that still serve on it.
fn derived_id<R>(kind: &str, cidr: IpNet) -> Id<R> {
    let hash = sha256(format!("default {kind} {cidr}"));
    Id::new(uuid::Builder::from_random_bytes(hash.as_chunks().0[0]).into_uuid())
}

impl Transaction<'_> {
    pub fn bootstrap(&mut self, bootstrap: BootstrapSettings) -> Result<Id<Project>, Refusal> {
        self.caller.needs(Access::Administer)?;
        if self.records.is_bootstrapped() {
            return Err(Refusal::Forbidden);
        }
        let name = Name::builtin("admin");
        let project =
            Project { id: self.rng.id(), name: name.clone(), description: Description::default(), enabled: true };
        let password = Some(bootstrap.admin_password);
        let user = User { name, password, default_project: Some(project.id), ..User::new(self.rng.id()) };
        for (name, _) in Access::ROLES {
            let role = Role { id: self.rng.id(), name: Name::builtin(name) };
            self.records.put(Assignment { id: self.rng.id(), user: user.id, project: project.id, role: role.id });
            self.records.put(role);
        }
        let limits = Limited::ALL.map(|limited| (limited, Limit::default())).into();
        self.records.put(Quota { id: self.rng.id(), project_id: project.project_id(), limits });
        self.records.put(DefaultQuotas::of_a_new_store());

        let common = Common { name: Name::builtin("default"), ..Common::new(project.project_id(), self.now) };
        let id = BootstrapSettings::network_id(bootstrap.cidr);
        let cidr = bootstrap.cidr;
        self.records.put(Subnet::new(BootstrapSettings::subnet_id(cidr), common.clone(), id, cidr));
        self.default_group(&common.project_id);
        self.records.put(Network { gateway_host: Some(bootstrap.gateway_host), ..Network::new(id, common) });
        let id = project.id;
        self.records.put(project);
        self.records.put(user);
        Ok(id)
    }
}

impl Records {
    pub fn is_bootstrapped(&self) -> bool {
        self.all::<Role>().next().is_some() || self.all::<User>().next().is_some()
    }
}
