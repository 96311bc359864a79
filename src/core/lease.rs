//! Which of several controllers leads. No two clocks are compared: each measures time that has passed.
//!
//! A holder serves for [`TERM`] from when it sent its last renewal. Any other waits longer than that from
//! when it first saw that renewal, which cannot have been before it was sent.

use std::time::Duration;

use super::time::Uptime;

pub const RENEW_AFTER: Duration = Duration::from_millis(500);
pub const TERM: Duration = Duration::from_secs(4);
/// The excess over [`TERM`] allows for one clock that runs an eighth faster than another.
pub const TAKE_OVER_AFTER: Duration = Duration::from_millis(4_500);
/// Long enough for every other controller to see that the lease is free.
pub const GIVE_WAY_FOR: Duration = Duration::from_millis(1_500);

/// The three times above, for a store that is slower than a database of lbaasd's own.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub renew_after: Duration,
    pub term: Duration,
    pub take_over_after: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { renew_after: RENEW_AFTER, term: TERM, take_over_after: TAKE_OVER_AFTER }
    }
}

/// The one row that the controllers share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub epoch: i64,
    /// Goes up with every write, so that a renewal shows.
    pub beat: i64,
    /// Drawn for each run of a process. There is none once the lease is released.
    pub holder: Option<i64>,
    /// Where the holder accepts agents.
    pub address: Option<String>,
}

/// What the lease must still say for a commit to count. The holder is part of it, as a restore can repeat an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FencingToken {
    pub epoch: i64,
    pub holder: i64,
}

impl Lease {
    pub fn fence(&self) -> Option<FencingToken> {
        self.holder.map(|holder| FencingToken { epoch: self.epoch, holder })
    }

    pub fn renewed(&self) -> Self {
        Self { beat: self.beat.saturating_add(1), ..self.clone() }
    }

    pub fn released(&self) -> Self {
        Self { holder: None, address: None, ..self.renewed() }
    }

    pub fn taken(&self, holder: i64, address: Option<String>) -> Self {
        Self { epoch: self.epoch.saturating_add(1), holder: Some(holder), address, ..self.renewed() }
    }
}

/// Writes `to`, if the row still is `from`.
#[derive(Clone, Debug)]
pub struct Swap {
    pub from: Lease,
    pub to: Lease,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swapped {
    pub won: bool,
    pub present: Lease,
}

/// Leave to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub fence: FencingToken,
    pub until: Uptime,
}

/// One controller's side. It has one swap under way at a time, and is told nothing of one that gets no answer.
#[derive(Debug, Default)]
pub struct Candidate {
    me: i64,
    address: Option<String>,
    timing: Timing,
    /// The row, and since when it is known to be so.
    seen: Option<(Lease, Uptime)>,
    term: Option<Term>,
    last_epoch: i64,
    sent_at: Uptime,
    due: Uptime,
    abstains_until: Uptime,
}

impl Candidate {
    pub fn new(me: i64, address: Option<String>) -> Self {
        Self { me, address, ..Self::default() }
    }

    pub fn with_timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }

    /// It may have run out.
    pub fn term(&self) -> Option<Term> {
        self.term
    }

    pub fn is_holder(&self) -> bool {
        self.seen.as_ref().is_some_and(|(lease, _)| lease.holder == Some(self.me))
    }

    /// When to propose next.
    pub fn due(&self) -> Uptime {
        self.due
    }

    /// What to send now. With no swap, the row is only read.
    pub fn propose(&mut self, now: Uptime) -> Option<Swap> {
        (self.sent_at, self.due) = (now, now + self.timing.renew_after);
        self.term = self.term.filter(|term| now < term.until);
        let from = self.seen.as_ref()?.0.clone();
        let to = if self.term.is_some() {
            from.renewed()
        } else if self.may_take_at()? <= now {
            Lease { epoch: from.epoch.max(self.last_epoch), ..from.clone() }.taken(self.me, self.address.clone())
        } else {
            self.is_holder().then(|| from.released())?
        };
        Some(Swap { from, to })
    }

    pub fn learn(&mut self, now: Uptime, Swapped { won, present }: Swapped) {
        // A row that went back was restored, and so were the records.
        let went_back = self.seen.as_ref().is_some_and(|(seen, _)| present.beat < seen.beat);
        self.term = match present.fence().filter(|fence| fence.holder == self.me) {
            Some(fence) if won => Some(Term { fence, until: self.sent_at + self.timing.term }),
            fence => self.term.filter(|term| Some(term.fence) == fence && !went_back),
        };
        self.last_epoch = self.last_epoch.max(present.epoch);
        if self.seen.as_ref().is_none_or(|(seen, _)| *seen != present) {
            self.seen = Some((present, now));
        }
        if let Some(at) = self.may_take_at().filter(|_| self.term.is_none()) {
            self.due = self.due.min(at);
        }
    }

    /// Ends the term of this epoch. The next is taken after `pause`, and meanwhile the lease is left to others.
    pub fn give_up(&mut self, now: Uptime, epoch: i64, pause: Duration) {
        if self.term.take_if(|term| term.fence.epoch == epoch).is_some() {
            (self.due, self.abstains_until) = (now, self.abstains_until.max(now + pause));
        }
    }

    /// Releases the lease, and never takes it again.
    pub fn leave(&mut self, now: Uptime) {
        (self.term, self.due, self.abstains_until) = (None, now, now + Duration::MAX);
    }

    fn may_take_at(&self) -> Option<Uptime> {
        let (lease, since) = self.seen.as_ref()?;
        let is_anothers = lease.holder.is_some_and(|holder| holder != self.me);
        let wait = if planted!(TakeOverWithinTheTerm) { TERM / 2 } else { self.timing.take_over_after };
        Some(self.abstains_until.max(if is_anothers { *since + wait } else { *since }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: u64) -> Uptime {
        Uptime(Duration::from_millis(ms))
    }

    fn send(candidate: &mut Candidate, row: &mut Lease, ms: u64) -> Swapped {
        let swap = candidate.propose(at(ms)).filter(|swap| swap.from == *row);
        let won = swap.map(|swap| *row = swap.to).is_some();
        Swapped { won, present: row.clone() }
    }

    /// One round trip that takes no time. Returns the epoch in which the candidate then leads.
    fn ask(candidate: &mut Candidate, row: &mut Lease, ms: u64) -> Option<i64> {
        let answer = send(candidate, row, ms);
        candidate.learn(at(ms), answer);
        candidate.term().map(|term| term.fence.epoch)
    }

    /// A leader, and another that has seen it, at time zero.
    fn two() -> (Candidate, Candidate, Lease) {
        let mut leader = Candidate::new(1, None);
        let mut other = Candidate::new(2, None);
        let mut row = Lease::default();
        assert_eq!([ask(&mut leader, &mut row, 0), ask(&mut leader, &mut row, 0)], [None, Some(1)]);
        assert_eq!(ask(&mut other, &mut row, 0), None);
        (leader, other, row)
    }

    #[test]
    fn a_lease_that_is_renewed_is_never_taken() {
        let (mut leader, mut other, mut row) = two();
        for ms in (3_000..60_000).step_by(3_000) {
            assert_eq!([ask(&mut leader, &mut row, ms), ask(&mut other, &mut row, ms + 2_000)], [Some(1), None]);
        }
    }

    #[test]
    fn a_silent_holder_is_replaced_only_after_its_term_and_the_margin() {
        let (mut leader, mut other, mut row) = two();
        assert_eq!(leader.term().unwrap().until, at(4_000));
        assert_eq!(ask(&mut other, &mut row, 4_499), None);
        assert_eq!(other.due(), at(4_500));
        assert_eq!(ask(&mut other, &mut row, 4_500), Some(2));
        assert_eq!(ask(&mut leader, &mut row, 4_600), None);
    }

    #[test]
    fn a_term_counts_from_when_the_renewal_was_sent() {
        let (mut leader, _, mut row) = two();
        let answer = send(&mut leader, &mut row, 500);
        leader.learn(at(3_000), answer);
        assert_eq!(leader.term().unwrap().until, at(4_500));
    }

    #[test]
    fn a_renewal_whose_answer_was_lost_neither_ends_nor_extends_the_term() {
        let (mut leader, _, mut row) = two();
        assert!(send(&mut leader, &mut row, 500).won);
        assert_eq!(ask(&mut leader, &mut row, 1_000), Some(1));
        assert_eq!(leader.term().unwrap().until, at(4_000));
        assert_eq!(ask(&mut leader, &mut row, 1_500), Some(1));
        assert_eq!(leader.term().unwrap().until, at(5_500));
    }

    #[test]
    fn a_term_that_ran_out_or_was_given_up_is_followed_by_a_new_epoch() {
        let (mut leader, _, mut row) = two();
        assert_eq!(ask(&mut leader, &mut row, 4_000), Some(2));
        leader.give_up(at(4_100), 1, Duration::ZERO);
        assert_eq!(ask(&mut leader, &mut row, 4_100), Some(2));
        leader.give_up(at(4_200), 2, Duration::ZERO);
        assert_eq!(ask(&mut leader, &mut row, 4_200), Some(3));
    }

    #[test]
    fn a_row_that_went_back_ends_the_term() {
        let (mut leader, _, mut row) = two();
        let mut restored = row.clone();
        ask(&mut leader, &mut row, 500);
        assert_eq!([1_000, 1_000].map(|ms| ask(&mut leader, &mut restored, ms)), [None, Some(2)]);
    }

    #[test]
    fn a_released_lease_is_taken_at_once_and_not_by_the_one_that_gave_way() {
        let (mut leader, mut other, mut row) = two();
        leader.give_up(at(100), 1, GIVE_WAY_FOR);
        assert_eq!([100, 1_000].map(|ms| ask(&mut leader, &mut row, ms)), [None, None]);
        assert_eq!([1_000, 1_000].map(|ms| ask(&mut other, &mut row, ms)), [None, Some(2)]);
        other.leave(at(2_000));
        assert_eq!([2_000, 60_000].map(|ms| ask(&mut other, &mut row, ms)), [None, None]);
        assert_eq!(row.holder, None);
    }
}
