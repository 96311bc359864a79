//! The metrics that count events, and so are kept from the start of the process.

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

const BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];

#[derive(Clone)]
pub struct Meters {
    pub registry: Registry,
    pub requests: IntCounterVec,
    pub request_time: HistogramVec,
    pub time_to_active: Histogram,
}

impl Default for Meters {
    #[expect(clippy::expect_used, reason = "the names and buckets are constants")]
    fn default() -> Self {
        Self::new().expect("valid metrics")
    }
}

impl Meters {
    fn new() -> prometheus::Result<Self> {
        let timing = |name: &str, help: &str| HistogramOpts::new(name, help).buckets(BUCKETS.into());
        let meters = Self {
            registry: Registry::new(),
            requests: IntCounterVec::new(
                Opts::new("lbaasd_api_requests_total", "Requests to the APIs"),
                &["method", "status"],
            )?,
            request_time: HistogramVec::new(
                timing("lbaasd_api_request_seconds", "How long requests took to answer"),
                &["method"],
            )?,
            time_to_active: Histogram::with_opts(timing(
                "lbaasd_time_to_active_seconds",
                "From accepting a change to ACTIVE",
            ))?,
        };
        meters.registry.register(Box::new(meters.requests.clone()))?;
        meters.registry.register(Box::new(meters.request_time.clone()))?;
        meters.registry.register(Box::new(meters.time_to_active.clone()))?;
        Ok(meters)
    }
}
