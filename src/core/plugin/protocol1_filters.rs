//! Filters for an L2 agent of protocol 1, which takes no shared sets and no message in parts.

use std::cmp::Reverse;

use crate::model::{Ethertype, PortId};
use crate::protocol::{Filter, LARGEST_FRAME, Permit, PortRules, PortWiring};

/// The rest of a frame is for the ports themselves.
const BYTES_FOR_FILTERS: usize = LARGEST_FRAME / 8 * 7;

/// Makes one message's filters readable by such an agent, and returns the ports that had to lose rules.
///
/// A message that outgrew its frame would end the link for every tenant of the host. So the largest filters
/// give up their longest rules instead. Rules only ever allow, so this lets nobody in who should be kept out.
pub(super) fn fit_in_one_frame<'a>(ports: impl Iterator<Item = (&'a PortId, &'a mut PortWiring)>) -> Vec<PortId> {
    let mut filters: Vec<(PortId, &mut Filter)> = Vec::new();
    for (id, port) in ports {
        if let Some(PortRules::Filter(filter)) = port.site.as_mut().and_then(|site| site.rules.as_mut()) {
            filter.repeats_sets = true;
            filters.push((*id, filter));
        }
    }
    let size = |filter: &Filter| filter.permits.iter().map(most_bytes).sum::<usize>();
    let total: usize = filters.iter().map(|(_, filter)| size(filter)).sum();
    let mut excess = total.saturating_sub(BYTES_FOR_FILTERS);
    filters.sort_by_cached_key(|(_, filter)| Reverse(size(filter)));
    let mut cut = Vec::new();
    for (id, filter) in filters {
        if excess == 0 {
            break;
        }
        let mut permits = Vec::from_iter(std::mem::take(&mut filter.permits));
        permits.sort_by_key(most_bytes);
        while excess > 0
            && let Some(longest) = permits.pop()
        {
            excess = excess.saturating_sub(most_bytes(&longest));
        }
        filter.permits = permits.into_iter().collect();
        cut.push(id);
    }
    cut
}

/// As JSON, with the longest values that there are.
fn most_bytes(permit: &Permit) -> usize {
    let range = if permit.packets.ethertype == Ethertype::V4 { 21 } else { 46 };
    128 + range * permit.remotes.as_ref().map_or(0, |set| set.ranges().len())
}
