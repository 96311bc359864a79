//! Keeping up with the priority that a pair's copy should have.

use super::Keepalived;
use crate::dataplane;
use crate::dataplane::keepalived::{Priority, VrrpRole};
use crate::protocol::{Connectivity, Spec};

/// A copy that has taken over counts as the active one after this many readings, which take two minutes.
const READINGS_UNTIL_ACTIVE: u8 = 40;

#[derive(Debug, Default)]
pub struct CurrentPriority {
    /// Empty until the host has been looked at.
    priority: Option<Priority>,
    /// It has had no role yet. If it has the VIPs at its first reading, it has taken them from nobody.
    is_new: bool,
    /// Readings in a row at which it had the VIPs, on a host that was connected.
    held_for: u8,
}

impl CurrentPriority {
    /// A new agent goes on with the one that keepalived has, so that a restart changes nothing.
    pub fn adopt(&mut self, spec: Option<&Spec>, keepalived: &Keepalived) -> Priority {
        let Keepalived::Running(text) = keepalived else {
            // One that starts anew does so without the VIPs.
            self.is_new = true;
            return *self.priority.insert(Priority { role: VrrpRole::Standby, ..self.priority.unwrap_or_default() });
        };
        let is_running = |priority: &Priority| {
            spec.is_some_and(
                |spec| matches!(dataplane::keepalived::render(spec, *priority), Ok(Some(vrrp)) if vrrp.text == *text),
            )
        };
        if self.priority.is_none() {
            self.priority = Priority::all().find(is_running);
            self.is_new = self.priority.is_none();
        }
        *self.priority.get_or_insert_default()
    }

    /// It falls as soon as the host is cut off. Returns whether it did.
    pub fn lower_to(&mut self, connectivity: Connectivity) -> bool {
        let Some(before) = self.priority else { return false };
        self.priority = Some(Priority { connectivity: connectivity.min(before.connectivity), ..before });
        self.priority != Some(before)
    }

    /// It rises only with a reading, and by one step. So when a cut heals, the two copies have agreed on a master
    /// before either counts as connected again. Returns whether it changed.
    pub fn on_reading(&mut self, holds_vips: bool, now: Connectivity) -> bool {
        let Some(before) = self.priority else { return false };
        let is_new = std::mem::take(&mut self.is_new);
        let stays_connected = before.connectivity == Connectivity::Connected && now == Connectivity::Connected;
        self.held_for = if holds_vips && stays_connected { self.held_for.saturating_add(1) } else { 0 };
        // While it has the VIPs, it may be about to give them up.
        let has_just_returned = holds_vips && before.connectivity < Connectivity::Unsure && now > before.connectivity;
        let role = match before.role {
            _ if !holds_vips || has_just_returned => VrrpRole::Standby,
            role if !stays_connected => role,
            _ if is_new || self.held_for >= READINGS_UNTIL_ACTIVE => VrrpRole::Active,
            VrrpRole::Standby => VrrpRole::TookOver,
            role => role,
        };
        let connectivity = if has_just_returned { Connectivity::Unsure } else { now };
        self.priority = Some(Priority { connectivity, role });
        self.priority != Some(before)
    }
}
