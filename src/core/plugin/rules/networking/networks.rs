use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_network(&mut self, mut fields: Fields) -> Result<NetworkId, Refusal> {
        let common = self.new_common(&mut fields)?;
        let id =
            self.new_id_where(&mut fields, "begins with the same six digits as another network's", |records, id| {
                records.find::<Network>(Segment::of(id).key()).is_none()
            })?;
        let physical = self.read_physical(&mut fields)?;
        let mtu = if physical.is_some() { Mtu::ETHERNET } else { Mtu::default() };
        self.default_group(&common.project_id);
        let network = Network { physical, mtu, ..Network::new(id, common) };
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
        let pool =
            self.records.under::<Subnet, _>(id).find_map(|subnet| self.records.find::<Pool>(Key::under(subnet.id)));
        pool.iter().try_for_each(|pool| Err(Refusal::in_use(id, pool.id)))?;
        self.records.remove_all::<Subnet>(Key::under(id));
        self.records.remove(id);
        Ok(id)
    }

    fn read_physical(&self, fields: &mut Fields) -> Result<Option<Physical>, Refusal> {
        const NAME: &str = "provider:physical_network";
        const NUMBER: &str = "provider:segmentation_id";
        [NAME, NUMBER].into_iter().for_each(|name| fields.blank_as_null(name));
        let kind = fields.optional("provider:network_type")?;
        kind.iter().try_for_each(|_| self.caller.needs(Access::Administer))?;
        let physical = match kind {
            None | Some(NetworkType::Vxlan) => {
                return fields
                    .out_of_place(&[NAME, NUMBER], "is only for a 'provider:network_type' of flat or vlan")
                    .map(|()| None);
            }
            Some(NetworkType::Flat) => Physical { name: fields.required(NAME)?, vlan: None },
            Some(NetworkType::Vlan) => Physical { name: fields.required(NAME)?, vlan: Some(fields.required(NUMBER)?) },
        };
        fields.out_of_place(&[NUMBER], "is not for a flat network")?;
        let Some(other) = self.records.find::<Network>(physical.key()) else { return Ok(Some(physical)) };
        let name = if physical.vlan.is_some() { "VlanIdInUse" } else { "FlatNetworkInUse" };
        Err(Class::Conflict.named(name, format!("The network {} already is that part of {}.", other.id, physical.name)))
    }

    fn widest_packet_between_hosts_of(&self, id: NetworkId) -> Option<u32> {
        let profiles = self.records.all::<Agent>().map(|agent| &agent.profile);
        let on_it: Vec<_> =
            profiles.filter(|profile| profile.kind == AgentKind::L2 && self.records.is_on(&profile.host, id)).collect();
        on_it.iter().filter(|_| on_it.len() > 1).filter_map(|profile| Some(profile.tunnel?.mtu)).min()
    }

    fn edit_network(&mut self, mut network: Network, mut fields: Fields) -> Result<NetworkId, Refusal> {
        let (id, was) = (network.id, (network.shared, network.external));
        network.common.edit(&mut fields)?;
        fields.edit("shared", &mut network.shared)?;
        let old_mtu = network.mtu;
        fields.edit("mtu", &mut network.mtu)?;
        if let Some(widest) = self.widest_packet_between_hosts_of(id).filter(|widest| {
            network.physical.is_none() && network.mtu > old_mtu && *widest < u16::from(network.mtu).into()
        }) {
            return Err(fields.invalid(
                "mtu",
                format!("must be at most {widest}, which is what the tunnels between its hosts carry"),
            ));
        }
        fields.edit("router:external", &mut network.external)?;
        fields.edit_or("port_security_enabled", &mut network.port_security, true)?;
        fields.unsupported("is_default", "no network is allocated automatically")?;
        fields.finish()?;
        if (network.shared, network.external) != was {
            self.caller.needs(Access::Administer)?;
        }
        let is_routed_to = |port: &Port| matches!(port.service, Some(Service::Gateway { .. } | Service::Floating(_)));
        if was.1 && !network.external && self.records.under(id).any(is_routed_to) {
            return Err(Class::Conflict
                .named("ExternalNetworkInUse", "It stays external while it has gateways or floating IPs."));
        }
        self.records.put(network);
        Ok(id)
    }
}
