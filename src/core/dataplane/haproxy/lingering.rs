//! Removed members that a running haproxy still holds. It deletes a server only once that has no connection left, and
//! until then the server is disabled and its name is taken.

use std::collections::BTreeMap;

use super::runtime::{MemberChange, MemberUpdate, ServerCommand};

/// The update that removed each, by the server's name.
#[derive(Default)]
pub struct LingeringMembers(BTreeMap<String, MemberUpdate>);

impl LingeringMembers {
    /// The commands that make this update. A member that returns as it was gets its old server back, so that
    /// its connections go on and no reload is needed.
    pub fn commands_for(&mut self, update: &MemberUpdate) -> Vec<ServerCommand> {
        let mut commands = update.commands.clone();
        match update.change {
            MemberChange::Add(weight) => match self.0.remove(&update.server()) {
                Some(removal) if removal.settings == update.settings => {
                    commands.retain(|command| *command != ServerCommand::Add(weight));
                    commands.insert(0, ServerCommand::SetWeight(weight));
                }
                // If the old server still has connections, the addition fails, and a reload follows.
                Some(_) => commands.insert(0, ServerCommand::Delete),
                None => {}
            },
            MemberChange::Remove { .. } => {
                self.0.insert(update.server(), update.clone());
            }
            MemberChange::Reweight(_) => {}
        }
        commands
    }

    /// Those whose deletion is to be tried again.
    pub fn removals(&self) -> Vec<MemberUpdate> {
        self.0.values().cloned().collect()
    }

    /// haproxy has obeyed a [`ServerCommand::Delete`].
    pub fn deleted(&mut self, update: &MemberUpdate) {
        self.0.remove(&update.server());
    }
}
