//! The one form that the plugin and both agents share.

use super::time::{Now, Uptime};

/// Given the time and one input, changes its state and names what should happen outside.
///
/// Whatever can fail is an effect whose result comes back as an input.
pub trait Machine {
    type Input;
    type Effect;

    /// The caller starts effects in order, and finishes a commit before any later send or reply.
    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect>;

    /// When to deliver the next tick. It follows from the state, so nothing is ever cancelled.
    fn deadline(&self) -> Option<Uptime>;
}
