//! Keeping up with the priority that a pair's copy should have.

use super::Keepalived;
use crate::core::protocol::Spec;
use crate::core::render::{self, Priority};
use crate::core::witness::Connectivity;

/// Empty until the host has been looked at.
#[derive(Debug, Default)]
pub struct CurrentPriority(Option<Priority>);

impl CurrentPriority {
    /// A new agent goes on with the one that keepalived has, so that a restart changes nothing.
    pub fn adopt(&mut self, spec: Option<&Spec>, keepalived: &Keepalived) -> Priority {
        let Keepalived::Running(text) = keepalived else {
            // One that starts anew does so without the VIPs.
            return *self.0.insert(Priority { is_active: false, ..self.0.unwrap_or_default() });
        };
        let is_running = |priority: &Priority| {
            spec.is_some_and(|spec| matches!(render::keepalived(spec, *priority), Ok(Some(vrrp)) if vrrp.text == *text))
        };
        *self.0.get_or_insert_with(|| Priority::all().find(is_running).unwrap_or_default())
    }

    /// It falls as soon as the host is cut off. Returns whether it did.
    pub fn lower_to(&mut self, connectivity: Connectivity) -> bool {
        self.change(|priority| Priority { connectivity: connectivity.min(priority.connectivity), ..priority })
    }

    /// It rises only with a reading, and by one step. So when a cut heals, the two copies have agreed on a master
    /// before either counts as connected again. Returns whether it changed.
    pub fn on_reading(&mut self, holds_vips: bool, now: Connectivity) -> bool {
        self.change(|before| {
            let was_connected = before.connectivity == Connectivity::Connected && now == Connectivity::Connected;
            let is_active = holds_vips && (before.is_active || was_connected);
            // While it has the VIPs, it may be about to give them up.
            let waits = holds_vips && before.connectivity < Connectivity::Unsure && now > before.connectivity;
            Priority { connectivity: if waits { Connectivity::Unsure } else { now }, is_active: is_active && !waits }
        })
    }

    fn change(&mut self, change: impl FnOnce(Priority) -> Priority) -> bool {
        let before = self.0;
        self.0 = before.map(change);
        self.0 != before
    }
}
