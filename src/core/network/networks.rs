use crate::core::model::*;
use crate::core::state::Transaction;

impl Transaction<'_> {
    pub fn create_network(&mut self, mut fields: Fields) -> Result<NetworkId, Refusal> {
        let common = self.new_common(&mut fields)?;
        let mut id = self.chance.id();
        while self.records.find::<Network>(Segment::of(id).key()).is_some() {
            id = self.chance.id();
        }
        let network = Network { id, common, shared: false, mtu: Mtu::default(), gateway_host: None };
        self.edit_network(network, fields)
    }

    pub fn update_network(&mut self, id: NetworkId, fields: Fields) -> Result<NetworkId, Refusal> {
        let mut network = self.own(id)?;
        network.common.updated_at = Some(self.now);
        if fields.mentions("mtu") || fields.mentions("admin_state_up") {
            self.touch_users_of(id);
        }
        self.edit_network(network, fields)
    }

    pub fn delete_network(&mut self, id: NetworkId) -> Result<NetworkId, Refusal> {
        self.own(id)?;
        self.records.check_unused::<_, Port>(id)?;
        self.records.remove_all::<Subnet>(Key::under(id));
        self.records.remove(id);
        Ok(id)
    }

    fn widest_packet_between_hosts_of(&self, id: NetworkId) -> Option<u32> {
        let profiles = self.records.all::<Agent>().map(|agent| &agent.profile);
        let on_it: Vec<_> =
            profiles.filter(|profile| profile.kind == AgentKind::L2 && self.records.is_on(&profile.host, id)).collect();
        on_it.iter().filter(|_| on_it.len() > 1).filter_map(|profile| Some(profile.tunnel?.mtu)).min()
    }

    fn edit_network(&mut self, mut network: Network, mut fields: Fields) -> Result<NetworkId, Refusal> {
        let (id, was_shared) = (network.id, network.shared);
        network.common.edit(&mut fields)?;
        fields.edit("shared", &mut network.shared)?;
        let old_mtu = network.mtu;
        fields.edit("mtu", &mut network.mtu)?;
        if let Some(widest) = self
            .widest_packet_between_hosts_of(id)
            .filter(|widest| network.mtu > old_mtu && *widest < u16::from(network.mtu).into())
        {
            return Err(fields.invalid(
                "mtu",
                format!("must be at most {widest}, which is what the tunnels between its hosts carry"),
            ));
        }
        fields.unsupported("router:external", "there are no routers")?;
        fields.unsupported("port_security_enabled", "ports are not filtered")?;
        fields.finish()?;
        if network.shared != was_shared {
            self.caller.needs(Access::Administer)?;
        }
        self.records.put(network);
        Ok(id)
    }
}
