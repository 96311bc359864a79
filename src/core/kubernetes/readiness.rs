//! How a load balancer stands, as far as its owner's status tells of that.

use std::net::IpAddr;
use std::time::Duration;

use super::calls::LoadBalancerView;
use super::conditions::{Condition, Problem, Status};
use super::owner::READY;
use crate::plugin::ServingStatus;

// The reasons that `lbaasd.io/Ready` gives for a load balancer that is not as its owner asks.
pub const ADDRESS_NOT_USABLE: &str = "AddressNotUsable";
pub const REFUSED: &str = "Refused";
pub const UNREACHABLE: &str = "LbaasdUnreachable";
pub const PENDING: &str = "Pending";
pub const IN_ERROR: &str = "InError";

/// Owners are told once lbaasd has not answered for this long, which covers a restart.
pub const TOLERATED_OUTAGE: Duration = Duration::from_secs(3);

pub struct Readiness<'a> {
    /// It is ACTIVE and as its owner asks, or else why not.
    pub applied: Result<&'a LoadBalancerView, Problem>,
    /// The addresses that the owner must no longer show.
    pub lost: Vec<IpAddr>,
}

impl Readiness<'_> {
    /// Whether clients are served, or at least nothing says that none are.
    pub fn serves(&self) -> bool {
        self.applied.as_ref().is_ok_and(|view| view.serving_status != ServingStatus::NotServing)
    }

    /// `idle` is why the owner gives it nobody to serve.
    pub fn ready(&self, idle: Option<&Problem>) -> Condition {
        let view = match (&self.applied, idle) {
            (Err(problem), _) => return Condition::new(READY, status_for(problem), problem.reason, &problem.message),
            (Ok(_), Some(idle)) if !self.serves() => return Condition::unless(READY, Some(idle)),
            (Ok(view), _) => view,
        };
        let at = Vec::from_iter(view.addresses().iter().map(IpAddr::to_string)).join(" and ");
        let (status, reason, words) = match view.serving_status {
            ServingStatus::Serving => (Status::True, "Serving", "serves"),
            ServingStatus::Pending | ServingStatus::Unknown => (Status::Unknown, "Unknown", "is not known to serve"),
            ServingStatus::Partial => (Status::False, "Partial", "fails some clients"),
            ServingStatus::NotServing => (Status::False, "NotServing", "serves no client"),
        };
        let why = view.serving_status_reason.as_deref().unwrap_or_default();
        Condition::new(READY, status, reason, format!("The load balancer at {at} {words}. {why}").trim_end())
    }
}

pub fn unreachable(words: &str) -> Problem {
    Problem::new(UNREACHABLE, format!("lbaasd cannot be asked, and is tried again. {words}"))
}

/// Load balancers go on serving while lbaasd's API is down.
pub fn status_for(problem: &Problem) -> Status {
    if problem.reason == UNREACHABLE { Status::Unknown } else { Status::False }
}
