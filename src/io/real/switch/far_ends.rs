//! Looking at what the far end of a port holds, for the L2 agent to compare with its site.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lbaasd_core::drift::Drift;
use lbaasd_core::l2::{AppliedSite, FarEnd};
use lbaasd_core::protocol::{LinkName, Owner};
use tokio::time::timeout;

use super::sites::LinkAlias;
use crate::io::real::host::drift;
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::netlink::LinkInfo;
use crate::io::real::host::routing::Routing;
use crate::io::real::host::sysctls::Sysctls;
use crate::io::real::nftables::{self, Reading};

/// A guest's user can make its namespace slow to read, and a survey holds up every other port.
const LOOK_LIMIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct FarEnds {
    /// Each port's rules as they were last read, by the index of its link on the host. A filter can be large.
    readings: Mutex<BTreeMap<u32, Reading>>,
}

impl FarEnds {
    /// Gives `None` for a link that has no site, or whose far end cannot be read just now.
    pub async fn look(&self, name: &LinkName, outer: &LinkInfo) -> Option<FarEnd> {
        let note = LinkAlias::on(outer)?;
        // One namespace that is on its way out must not fail the survey of all.
        let seen = timeout(LOOK_LIMIT, self.try_to_look(name, outer.index, note)).await;
        let seen = seen.unwrap_or_else(|late| Err(late.into()));
        seen.inspect_err(|error| tracing::debug!("could not look at the far end of {name}: {error:#}")).ok()?
    }

    pub fn forget_all_but(&self, links: &[LinkInfo]) {
        let mut readings = self.readings();
        *readings = links.iter().filter_map(|link| readings.remove_entry(&link.index)).collect();
    }

    async fn try_to_look(&self, name: &LinkName, index: u32, note: LinkAlias) -> anyhow::Result<Option<FarEnd>> {
        let AppliedSite(owner, _) = note.fitted;
        let Some(namespace) = Namespace::open(owner)? else { return Ok(None) };
        let mut far_end = FarEnd::default();
        // A load balancer's own agent looks after all but its filter.
        if !matches!(owner, Owner::LoadBalancer(_)) {
            let inside = namespace.netlink()?;
            let routing = Routing::read(&inside).await?;
            let Some(inner) = routing.links.iter().find(|link| link.name == name.as_str()) else { return Ok(None) };
            far_end.link = Some(inner.with_addresses(routing.addresses_on(inner.index)));
            far_end.routes = routing.own_routes().into_iter().filter(|route| route.link == *name).collect();
            far_end.routed_elsewhere = routing.routed_elsewhere(inner.index);
            if matches!(owner, Owner::Router(_)) {
                far_end.drift = drift::find(&inside, &routing).await?;
                if namespace.request(|| Sysctls::of_router().forwarding_on(name.as_str()).have_drifted())? {
                    far_end.drift.insert(Drift::Sysctls);
                }
            } else {
                far_end.drift.extend(routing.kernel_route_drift(inner));
            }
        }
        let last = self.readings().get(&index).copied();
        let reading = nftables::read(Some(&namespace), &table_of(name), last).await?;
        self.readings().insert(index, reading);
        far_end.has_rules = reading.content.is_some();
        if reading.content != note.rules {
            far_end.drift.insert(Drift::Nftables);
        }
        Ok(Some(far_end))
    }

    fn readings(&self) -> MutexGuard<'_, BTreeMap<u32, Reading>> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn table_of(link: &LinkName) -> String {
    format!("lbaasd_{link}")
}
