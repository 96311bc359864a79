//! A proxy whose configuration takes longer to load than a step has must still be restarted.

use std::time::Duration;

use crate::io::sim::fakes::SLOW_START;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::world::World;

const MARGIN: Duration = Duration::from_secs(2);

impl World<'_> {
    pub fn check_slow_start(&mut self) -> Checked<()> {
        let running = |host: &crate::io::sim::Shared<crate::io::sim::fakes::FakeHost>| {
            host.lock().proxies.running.keys().next().copied()
        };
        let Some((host, id)) = self.hosts.iter().find_map(|node| Some((node.host.clone(), running(&node.host)?)))
        else {
            return Ok(());
        };
        tracing::info!("the proxy of {id} is killed, and takes {SLOW_START:?} to start");
        self.watch.host_was_damaged(id);
        host.lock().proxies.slow_to_start.insert(id);
        host.lock().kill_proxy(id);
        self.run_for(SLOW_START + MARGIN)?;
        host.lock().proxies.slow_to_start.remove(&id);
        let is_back = host.lock().proxies.running.contains_key(&id);
        Rule::DeadProxiesAreRestarted.holds(is_back, || format!("{id}, which is slow to start, is not back"))?;
        self.converge()
    }
}
