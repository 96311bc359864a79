//! Listing lbaasd now and then. That finds changes of health, changes by hand, and load balancers whose owners have gone.

use std::time::Duration;

use super::addresses::Subnet;
use super::conditions::Problem;
use super::readiness::{TOLERATED_OUTAGE, unreachable};
use crate::time::{Backoff, Uptime};

const EVERY: Duration = Duration::from_secs(5);
const GIVE_WAY_AFTER: Duration = Duration::from_secs(30);

pub struct Listings {
    /// `None` until the first listing.
    pub subnets: Option<Vec<Subnet>>,
    /// `None` while one is under way.
    pub next_at: Option<Uptime>,
    /// What all owners are told while listings fail.
    pub outage: Option<Problem>,
    failing_since: Option<Uptime>,
    backoff: Backoff,
}

impl Listings {
    pub fn starting_at(at: Uptime) -> Self {
        Self { subnets: None, next_at: Some(at), outage: None, failing_since: None, backoff: Backoff::default() }
    }

    /// Returns whether that concerns all owners.
    pub fn succeeded(&mut self, subnets: Vec<Subnet>, now: Uptime) -> bool {
        let is_news = self.subnets.as_ref() != Some(&subnets) || self.outage.is_some();
        *self = Self { subnets: Some(subnets), ..Self::starting_at(now + EVERY) };
        is_news
    }

    pub fn has_failed_for_long(&self, now: Uptime) -> bool {
        self.failing_since.is_some_and(|since| now.since(since) >= GIVE_WAY_AFTER)
    }

    /// Returns whether an outage begins with this.
    pub fn failed(&mut self, words: &str, now: Uptime) -> bool {
        self.next_at = Some(now + self.backoff.next_pause());
        let begins = now.since(*self.failing_since.get_or_insert(now)) >= TOLERATED_OUTAGE && self.outage.is_none();
        if begins {
            self.outage = Some(unreachable(words));
        }
        begins
    }
}
