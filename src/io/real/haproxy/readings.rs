//! Asking one haproxy process for its counters.

use std::sync::Arc;

use lbaasd_core::dataplane::haproxy::{FrontendActivity, LATENCY_TABLE, read_latencies, read_statistics};
use lbaasd_core::model::ProcessKey;
use lbaasd_core::protocol::Measurement;

use super::admin::Admin;

/// What it has answered.
pub struct Readings {
    process: ProcessKey,
    pub statistics: String,
    pub latencies: LatencyTable,
}

/// A process's table of latencies, and its activity just before that was read.
#[derive(Clone, Default)]
pub struct LatencyTable {
    text: Arc<str>,
    activity: FrontendActivity,
}

impl Readings {
    /// `last` is from the same process, or the default. It spares an idle one a second question.
    pub async fn ask(admin: &mut Admin, process: ProcessKey, last: &LatencyTable) -> anyhow::Result<Self> {
        // Of frontends and servers.
        let statistics = admin.ask("show stat -1 5 -1").await?;
        let activity = FrontendActivity::read(&statistics);
        // One that an earlier release started answers that it has no such table, which is read as an empty one.
        let text = match activity.may_have_responses_since(last.activity) {
            true => admin.ask(&format!("show table {LATENCY_TABLE}")).await?.into(),
            false => last.text.clone(),
        };
        Ok(Self { process, statistics, latencies: LatencyTable { text, activity } })
    }

    pub fn add_to(&self, measurement: &mut Measurement, is_current: bool) {
        read_statistics(&self.statistics, self.process, is_current, measurement);
        read_latencies(&self.latencies.text, &self.statistics, self.process, measurement);
    }
}
