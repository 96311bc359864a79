//! From one link as it is and as it is wanted, to the next task.

use super::*;
use crate::drift::Drift;

impl L2Agent {
    pub(super) fn check_bridge(&self, name: LinkName) -> Option<SwitchTask> {
        let present = self.links.get(&name);
        let addresses = match self.wanted.gateway(&name) {
            Some(addresses) => addresses.clone(),
            None if self.wanted.ports_on(&name).next().is_some() => present?.addresses.clone(),
            None => return present.map(|_| SwitchTask::DeleteBridgeIfEmpty(name)),
        };
        let is_gateway = self.wanted.gateway(&name).is_some();
        let has_its_mac = |bridge: &HostLink| !is_gateway || !bridge.drift.contains(&Drift::Mac);
        if present.is_some_and(|bridge| bridge.up && bridge.addresses == addresses && has_its_mac(bridge)) {
            return self.check_drift(name, None);
        }
        Some(SwitchTask::SetBridge(name, addresses))
    }

    /// For a link that needs nothing else.
    fn check_drift(&self, name: LinkName, mtu: Option<u32>) -> Option<SwitchTask> {
        let link = self.links.get(&name)?;
        let mut drift = link.drift.clone();
        // Only a gateway's MAC matters, and setting the bridge sees to that.
        drift.remove(&Drift::Mac);
        if link.mtu.zip(mtu).is_some_and(|(present, wanted)| present != wanted) {
            drift.insert(Drift::Mtu);
        }
        (!drift.is_empty()).then_some(SwitchTask::Mend { link: name, drift, mtu })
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
        task.or_else(|| self.check_drift(name, None))
    }

    pub(super) fn check_port(&mut self, name: LinkName) -> Option<SwitchTask> {
        let Some((id, port)) = self.wanted.port(&name).map(|(id, port)| (id, port.clone())) else {
            return self.check_unwanted(name);
        };

        let mut bridge = LinkName::of_network(port.network);
        let up = port.up?;
        let link = self.links.get(&name).cloned();
        if planted!(PortOnTheWrongBridge) {
            bridge = self.links.keys().find(|name| name.is_bridge()).cloned().unwrap_or(bridge);
        }
        let wired = link.as_ref().is_some_and(|link| link.bridge.as_ref() == Some(&bridge) && link.up == up);
        let fitted = link.as_ref().and_then(|link| link.fitted);
        let is_new =
            |site: &Site| AppliedSite::of(site) != fitted && !(planted!(FilterIsNeverRenewed) && fitted.is_some());
        let far_end = link.as_ref().and_then(|link| link.far_end.as_ref());
        let is_due = |site: &Site| up && (is_new(site) || far_end.is_some_and(|far_end| !far_end.matches(site)));
        let due = self.wanted.site(&port, wired).filter(|site| is_due(site));
        self.report(id, wired && up);
        if wired && up {
            let filtered = fitted.filter(|AppliedSite(owner, _)| matches!(owner, Owner::LoadBalancer(_)));
            self.report_filter(id, filtered.map(|AppliedSite(_, site)| site));
        }
        if let Some(site) = due.filter(|_| link.is_some() || self.wanted.is_routers(&name)) {
            return Some(SwitchTask::Fit(name, site));
        }
        if wired {
            return self.check_drift(name, Some(u16::from(port.mtu).into()));
        }
        if link.is_none() || up && self.broken.contains(&port.exit()) {
            return None;
        }
        let plug = Plug { link: name, bridge, mac: port.mac, owner: port.site.as_ref().map(|site| site.owner) };
        match self.knowledge {
            WiringState::Remembered if up && self.links.contains_key(&port.exit()) => {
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
            Some(AppliedSite(owner @ (Owner::Guest(_) | Owner::Router(_)), _)) => (!self.wanted.wiring.partial
                || self.mentioned.contains(&name))
            .then_some(SwitchTask::Unfit(name, owner)),
            _ => {
                self.mentioned.remove(&name);
                self.check_drift(name, None)
            }
        }
    }
}
