use crate::api::{NetworkChanges, NewNetwork};
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_network(&mut self, request: &NewNetwork) -> Result<NetworkId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        let id =
            self.new_id_where(&request.id, "begins with the same six digits as another network's", |records, id| {
                records.find::<Network>(Segment::of(id).key()).is_none()
            })?;
        let physical = self.read_physical(request)?;
        let mtu = if physical.is_some() { Mtu::ETHERNET } else { Mtu::default() };
        self.default_group(&common.project_id);
        let network = Network { physical, mtu, ..Network::new(id, common) };
        self.edit_network(network, &request.changes)
    }

    pub fn update_network(&mut self, id: NetworkId, changes: &NetworkChanges) -> Result<NetworkId, Refusal> {
        let mut network = self.own(id)?;
        network.common.updated_at = Some(self.now);
        if changes.mtu.is_present() || changes.common.admin_state_up.is_present() {
            self.touch_users_of(id);
        }
        self.edit_network(network, changes)
    }

    pub fn delete_network(&mut self, id: NetworkId) -> Result<NetworkId, Refusal> {
        self.own(id)?;
        self.records.check_unused::<_, Port>(id)?;
        let pool =
            self.records.under::<Subnet, _>(id).find_map(|subnet| self.records.find::<Pool>(Key::under(subnet.id)));
        if let Some(pool) = pool {
            return Err(Refusal::in_use(id, pool.id));
        }
        self.records.remove_all::<Subnet>(Key::under(id));
        self.records.remove(id);
        Ok(id)
    }

    fn read_physical(&self, request: &NewNetwork) -> Result<Option<Physical>, Refusal> {
        let NewNetwork { network_type, physical_network, segmentation_id, .. } = request;
        let kind = network_type.get()?;
        if kind.is_some() {
            self.caller.needs(Access::Administer)?;
        }
        let physical = match kind {
            None | Some(NetworkType::Vxlan) => {
                const RULE: &str = "is only for a 'provider:network_type' of flat or vlan";
                physical_network.refuse_unless_empty(RULE)?;
                segmentation_id.refuse_unless_empty(RULE)?;
                return Ok(None);
            }
            Some(NetworkType::Flat) => {
                let name = physical_network.required()?;
                segmentation_id.refuse_unless_empty("is not for a flat network")?;
                Physical { name, vlan: None }
            }
            Some(NetworkType::Vlan) => {
                Physical { name: physical_network.required()?, vlan: Some(segmentation_id.required()?) }
            }
        };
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

    fn edit_network(&mut self, mut network: Network, changes: &NetworkChanges) -> Result<NetworkId, Refusal> {
        let NetworkChanges { common, shared, mtu, external, port_security_enabled, bgp, is_default, unknown } = changes;
        let Network { id, shared: was_shared, external: was_external, mtu: old_mtu, .. } = network;
        common.apply_to(&mut network.common)?;
        shared.apply(&mut network.shared)?;
        mtu.apply(&mut network.mtu)?;
        if network.physical.is_none()
            && network.mtu > old_mtu
            && let Some(widest) = self.widest_packet_between_hosts_of(id)
            && widest < u16::from(network.mtu).into()
        {
            return Err(
                mtu.invalid(format!("must be at most {widest}, which is what the tunnels between its hosts carry"))
            );
        }
        external.apply(&mut network.external)?;
        port_security_enabled.apply_or(&mut network.port_security, true)?;
        self.edit_bgp(&mut network, bgp)?;
        is_default.refuse("no network is allocated automatically")?;
        unknown.refuse()?;
        if network.shared != was_shared || network.external != was_external {
            self.caller.needs(Access::Administer)?;
        }
        let is_routed_to =
            |port: &Port| matches!(port.service, Some(RouterRole::Gateway { .. } | RouterRole::Floating(_)));
        if was_external && !network.external && self.records.under(id).any(is_routed_to) {
            return Err(Class::Conflict
                .named("ExternalNetworkInUse", "It stays external while it has gateways or floating IPs."));
        }
        Ok(self.records.insert(network))
    }
}
