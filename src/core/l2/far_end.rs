//! What the namespace at a port's far end holds, and whether that is what its site asks for.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::dataplane::Link;
use crate::drift::Drift;
use crate::protocol::{Owner, PortRules, PortSpec, Route, Site};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FarEnd {
    /// A load balancer's is left out, as its own agent looks after that.
    pub link: Option<Link>,
    /// The static routes over that link.
    pub routes: BTreeSet<Route>,
    /// A route over another link wins over the site's.
    pub routed_elsewhere: BTreeSet<IpNet>,
    /// The port has nftables tables. Whether they have changed is part of `drift`.
    pub has_rules: bool,
    pub drift: BTreeSet<Drift>,
}

impl FarEnd {
    /// A guest's namespace is its user's, who may add addresses and routes. A router's has only the site's.
    pub fn matches(&self, site: &Site) -> bool {
        if !self.drift.is_empty() || self.has_rules != site.rules.is_some() {
            return false;
        }
        let (Some(link), Some(port)) = (&self.link, site.link()) else { return true };
        let is_routed =
            |route: &Route| self.routes.contains(route) || self.routed_elsewhere.contains(&route.destination);
        let has_no_more = link.addresses.is_subset(&port.address_set()) && self.routes.is_subset(&site.routes);
        link.carries(&port)
            && site.routes.iter().all(is_routed)
            && (has_no_more || matches!(site.owner, Owner::Guest(_)))
    }
}

impl Site {
    /// The port as its link should be. A router's gateway also has the floating IPs.
    pub fn link(&self) -> Option<PortSpec> {
        let mut port = self.port.clone()?;
        if let Some(PortRules::Gateway { floating, .. }) = &self.rules
            && let Some((subnet, _)) = port.addresses.first().copied()
        {
            port.addresses.extend(floating.keys().map(|address| (subnet, IpNet::from(*address))));
        }
        Some(port)
    }
}
