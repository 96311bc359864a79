//! From one link as it is and as it is wanted, to the next task.

use super::*;

impl L2Agent {
    pub(super) fn check_bridge(&self, name: LinkName) -> Option<SwitchTask> {
        let present = self.links.get(&name);
        let addresses = match self.wanted.gateway(&name) {
            Some(addresses) => addresses.clone(),
            None if self.wanted.ports_on(&name).next().is_some() => present?.addresses.clone(),
            None => return present.map(|_| SwitchTask::DeleteBridgeIfEmpty(name)),
        };
        present
            .is_none_or(|bridge| !bridge.up || bridge.addresses != addresses)
            .then_some(SwitchTask::SetBridge(name, addresses))
    }

    pub(super) fn check_exit(&mut self, name: LinkName) -> Option<SwitchTask> {
        let present = self.links.get(&name);
        let task = match self.wanted.exit(&name, self.tunnel_end, present.and_then(HostLink::tunnel)) {
            None => (present.is_some() && !self.wanted.wiring.partial).then(|| SwitchTask::DeleteExit(name.clone())),
            Some((bridge, exit)) => {
                let is_set = |link: &HostLink| {
                    link.up && link.bridge.as_ref() == Some(&bridge) && link.exit.as_ref() == Some(&exit)
                };
                if !present.is_some_and(is_set) {
                    return Some(SwitchTask::SetExit { link: name, bridge, exit });
                }
                None
            }
        };
        if self.broken.remove(&name) {
            self.check(self.wanted.names().collect::<Vec<_>>());
        }
        task
    }

    pub(super) fn check_port(&mut self, name: LinkName) -> Option<SwitchTask> {
        let Some((id, port)) = self.wanted.port(&name).map(|(id, port)| (id, port.clone())) else {
            return self.check_unwanted(name);
        };

        let (bridge, up, link) = (LinkName::of_network(port.network), port.up?, self.links.get(&name).cloned());
        let wired = link.as_ref().is_some_and(|link| link.bridge.as_ref() == Some(&bridge) && link.up == up);
        let is_due = |site: &Site| up && Fitted::of(site) != link.as_ref().and_then(|link| link.fitted);
        let due = self.wanted.site(&port, wired).filter(|site| is_due(site));
        self.report(id, wired && up);
        if let Some(site) = due.filter(|_| link.is_some() || self.wanted.is_routers(&name)) {
            return Some(SwitchTask::Fit(name, site));
        }
        if wired || link.is_none() || up && self.broken.contains(&port.exit()) {
            return None;
        }
        let plug = Plug { link: name, bridge, mac: port.mac, owner: port.site.as_ref().map(|site| site.owner) };
        match self.knowledge {
            Knowledge::Remembered if up && self.links.contains_key(&port.exit()) => {
                let mut addresses = port.addresses;
                if let Some(PortRules::Gateway { floating, .. }) = port.site.and_then(|site| site.rules) {
                    addresses.extend(floating.into_keys());
                }
                Some(SwitchTask::WireIfUnclaimed { plug, addresses })
            }
            _ => Some(SwitchTask::Wire { plug, up }),
        }
    }

    /// A load balancer's link stays as it is: the agent that made it removes it.
    fn check_unwanted(&mut self, name: LinkName) -> Option<SwitchTask> {
        match self.links.get(&name).and_then(|link| link.fitted) {
            Some(Fitted(owner @ (Owner::Guest(_) | Owner::Router(_)), _)) => (!self.wanted.wiring.partial
                || self.mentioned.contains(&name))
            .then_some(SwitchTask::Unfit(name, owner)),
            _ => {
                self.mentioned.remove(&name);
                None
            }
        }
    }
}
