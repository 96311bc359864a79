//! Listing lbaasd now and then. That finds changes of health, changes by hand, and load balancers whose owners have gone.

use std::time::Duration;

use super::addresses::Subnet;
use super::conditions::Problem;
use super::readiness::{TOLERATED_OUTAGE, unreachable};
use crate::time::{Backoff, Uptime};

const EVERY: Duration = Duration::from_secs(5);
/// From when the owners are told of an outage, so that the term does not end before that is written.
const GIVE_WAY_AFTER: Duration = Duration::from_secs(30);

pub struct Listings {
    /// `None` until the first listing.
    pub subnets: Option<Vec<Subnet>>,
    /// `None` while one is under way.
    pub next_at: Option<Uptime>,
    /// What all owners are told while listings fail.
    pub outage: Option<Problem>,
    /// The start of the first listing since the last that succeeded. One that hangs fails only much later.
    unanswered_since: Option<Uptime>,
    give_way_at: Option<Uptime>,
    backoff: Backoff,
}

impl Listings {
    pub fn starting_at(at: Uptime) -> Self {
        Self {
            subnets: None,
            next_at: Some(at),
            outage: None,
            unanswered_since: None,
            give_way_at: None,
            backoff: Backoff::default(),
        }
    }

    /// Returns whether one starts now.
    pub fn start_if_due(&mut self, now: Uptime) -> bool {
        let is_due = self.next_at.take_if(|at| *at <= now).is_some();
        if is_due {
            self.unanswered_since.get_or_insert(now);
        }
        is_due
    }

    /// Returns whether that concerns all owners.
    pub fn succeeded(&mut self, subnets: Vec<Subnet>, now: Uptime) -> bool {
        let is_news = self.subnets.as_ref() != Some(&subnets) || self.outage.is_some();
        *self = Self { subnets: Some(subnets), ..Self::starting_at(now + EVERY) };
        is_news
    }

    pub fn has_failed_for_long(&self, now: Uptime) -> bool {
        self.give_way_at.is_some_and(|at| at <= now)
    }

    /// Returns whether an outage begins with this.
    pub fn failed(&mut self, words: &str, now: Uptime) -> bool {
        self.next_at = Some(now + self.backoff.next_pause());
        let begins =
            self.outage.is_none() && self.unanswered_since.is_some_and(|since| now.since(since) >= TOLERATED_OUTAGE);
        if begins {
            self.outage = Some(unreachable(words));
            self.give_way_at = Some(now + GIVE_WAY_AFTER);
        }
        begins
    }
}
