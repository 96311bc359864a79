//! A proxy whose configuration takes longer to load than a step has must still be restarted.

use std::time::Duration;

use super::checks::{Checked, Rule};
use super::world::World;

pub const SLOW_START: Duration = Duration::from_secs(21);
const MARGIN: Duration = Duration::from_secs(2);

impl World<'_> {
    pub(super) fn check_slow_start(&mut self) -> Checked<()> {
        let running = |host: &super::Shared<super::fake::FakeHost>| host.lock().proxies.running.keys().next().copied();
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
