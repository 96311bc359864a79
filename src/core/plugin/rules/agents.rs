//! Hosts joining, and what administrators do to their agents.

use super::Placing;
use crate::api::AgentChanges;
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    /// Gives a name to the holder of a key, who has shown the join token.
    pub fn join(&mut self, host: HostName, key: PublicKey) -> Result<Id<HostKey>, Refusal> {
        self.caller.needs(Access::Administer)?;
        let name = || Key::Host(host.clone());
        match self.records.find::<HostKey>(Key::Name(key.0.clone())) {
            Some(known) if known.host == host => Ok(known.id),
            Some(known) => Err(Refusal::IdentityOfOtherHost(known.host.clone())),
            None => {
                let has_key = self.records.find::<HostKey>(name()).is_some();
                if self.records.by_key::<Agent>(name()).any(|agent| has_key || agent.local) {
                    return Err(Refusal::HostNameTaken(host));
                }
                // A host that joined and never started an agent is in no list, so nobody could remove it.
                self.records.remove_all::<HostKey>(name());
                Ok(self.records.insert(HostKey { id: self.rng.id(), host, key }))
            }
        }
    }

    pub fn update_agent(&mut self, id: AgentId, changes: &AgentChanges) -> Result<AgentId, Refusal> {
        let mut agent = self.administered(id)?;
        changes.apply_to(&mut agent)?;
        Ok(self.records.insert(agent))
    }

    /// Takes away its load balancers, and its host's identity.
    pub fn delete_agent(&mut self, id: AgentId) -> Result<AgentId, Refusal> {
        self.caller.needs(Access::Administer)?;
        let host = self.records.require(id)?.profile.host.clone();
        for hosted in self.records.ids::<LoadBalancer>(Key::Agent(Some(id))) {
            let Some(placement) = self.records.get(hosted).and_then(|it| it.placement_on(id)) else { continue };
            self.place(
                hosted,
                placement.id,
                if placement.agent == Some(id) { Placing::HandOver } else { Placing::Stay },
            );
        }
        // Its addresses are free from now on. The tombstones stay, in case it returns.
        let held = self.records.by_key::<Leftover>(Key::Host(host.clone())).filter(|leftover| leftover.agent == id);
        for mut leftover in held.cloned().collect::<Vec<_>>() {
            leftover.make_tombstone();
            for port in &mut leftover.ports {
                port.fixed_ips.clear();
            }
            self.records.put(leftover);
        }
        self.records.remove_all::<HostKey>(Key::Host(host));
        self.records.remove(id);
        Ok(id)
    }
}
