//! The wiring on the disk, by which a host starts when there is no controller.
//!
//! A change is applied at once and saved a second later, or much later on a full disk. An agent that restarted in
//! between and followed the file would undo the change. So the file is marked as outdated before the host is changed.
//! The mark does not outlast a restart of the host, which leaves nothing to undo. If it cannot be set, the change goes
//! ahead all the same, since clients wait for it.

use super::SwitchTask;
use crate::protocol::Wiring;

#[derive(Debug)]
pub struct WiringFile {
    /// `None` while that is not known.
    content: Option<Wiring>,
    is_outdated: bool,
    /// Whether the host has the mark, if that is known.
    is_marked: Option<bool>,
}

impl WiringFile {
    pub fn new(content: Option<Wiring>) -> Self {
        Self { content, is_outdated: false, is_marked: None }
    }

    pub fn content(&self) -> Option<&Wiring> {
        self.content.as_ref()
    }

    /// Whoever reads the file takes it as partial, so that field makes no difference.
    fn holds(&self, wanted: &Wiring) -> bool {
        self.content().is_some_and(|Wiring { gateways, ports, partial: _ }| {
            *gateways == wanted.gateways && *ports == wanted.ports
        })
    }

    pub fn on_change(&mut self, wanted: &Wiring) {
        self.is_outdated = self.is_outdated || !self.holds(wanted);
    }

    pub fn save(&mut self, wanted: &Wiring) -> Option<SwitchTask> {
        self.is_outdated = !self.holds(wanted);
        if !self.is_outdated {
            return None;
        }
        // A save that fails may still have replaced the file.
        self.content = None;
        Some(SwitchTask::Remember(wanted.clone()))
    }

    pub fn on_saved(&mut self, saved: Wiring, wanted: &Wiring) {
        self.content = Some(saved);
        self.is_outdated = !self.holds(wanted);
    }

    pub fn update_mark(&mut self) -> Option<SwitchTask> {
        if self.is_marked == Some(self.is_outdated) {
            return None;
        }
        self.is_marked = None;
        Some(SwitchTask::MarkOutdated(self.is_outdated))
    }

    pub fn on_marked(&mut self, is_marked: bool) {
        self.is_marked = Some(is_marked);
    }
}
