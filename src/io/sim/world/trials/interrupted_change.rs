//! A change that a host has half made is undone. The order is then the last good one, and the proxy still differs.

use std::time::Duration;

use crate::io::sim::rules::Checked;
use crate::io::sim::world::World;

/// For an order to reach its hosts, and be tried.
const ATTEMPT: Duration = Duration::from_secs(2);

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_interrupted_change(&mut self) -> Checked<()> {
        let Some(listener) = self.a_proxied_listener() else { return Ok(()) };
        tracing::info!("a change to {listener} is interrupted, and undone");
        self.set_connection_limit(&listener, 1111)?;
        self.converge()?;

        self.interrupt_changes(true);
        for limit in [2222, 1111] {
            self.set_connection_limit(&listener, limit)?;
            self.run_for(ATTEMPT)?;
        }
        self.interrupt_changes(false);
        self.converge()
    }

    fn interrupt_changes(&self, interrupts: bool) {
        for node in &self.hosts {
            node.host.lock().proxies.interrupts_changes = interrupts;
        }
    }
}
