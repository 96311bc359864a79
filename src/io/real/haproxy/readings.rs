//! Asking one haproxy process for its counters.

use lbaasd_core::dataplane::haproxy::{LATENCY_TABLE, has_read_http, read_latencies, read_statistics};
use lbaasd_core::model::ProcessKey;
use lbaasd_core::protocol::Measurement;

use super::admin::Admin;

/// What it has answered.
pub struct Readings {
    process: ProcessKey,
    pub statistics: String,
    latencies: String,
}

impl Readings {
    pub async fn ask(admin: &mut Admin, process: ProcessKey) -> anyhow::Result<Self> {
        // Of frontends and servers.
        let statistics = admin.ask("show stat -1 5 -1").await?;
        // One that an earlier release started answers that it has no such table, which is read as an empty one.
        let latencies = match has_read_http(&statistics) {
            true => admin.ask(&format!("show table {LATENCY_TABLE}")).await?,
            false => String::new(),
        };
        Ok(Self { process, statistics, latencies })
    }

    pub fn add_to(&self, measurement: &mut Measurement, is_current: bool) {
        read_statistics(&self.statistics, self.process, is_current, measurement);
        read_latencies(&self.latencies, &self.statistics, self.process, measurement);
    }
}
