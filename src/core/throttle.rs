//! How often a password may be wrong. So that guessers cannot simply lock a user out, an account is still tried
//! from an address at which it has signed in before.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::time::Uptime;

const MOST_FAMILIAR: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    /// It need not exist.
    pub account: String,
    pub from: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ThrottleKey {
    Both(Attempt),
    Account(String),
    Address(IpAddr),
}

impl ThrottleKey {
    /// So many failures at once, and then one in so long.
    fn allowance(&self) -> (u32, Duration) {
        match self {
            Self::Both(_) => (10, Duration::from_secs(30)),
            Self::Account(_) => (50, Duration::from_secs(6)),
            Self::Address(_) => (50, Duration::from_secs(2)),
        }
    }
}

#[derive(Default)]
pub struct Throttle {
    /// When each one's failures will all be forgotten.
    debts: BTreeMap<ThrottleKey, Uptime>,
    /// When each last succeeded.
    familiar: BTreeMap<Attempt, Uptime>,
}

impl Throttle {
    /// For how long its password must not even be looked at.
    pub fn wait(&self, now: Uptime, attempt: &Attempt) -> Option<Duration> {
        let wait = |debtor: ThrottleKey| {
            let (burst, each) = debtor.allowance();
            Some(self.debts.get(&debtor)?.since(now).saturating_sub(each * (burst - 1)))
        };
        self.debtors(attempt).filter_map(wait).max().filter(|wait| !wait.is_zero())
    }

    pub fn note(&mut self, now: Uptime, attempt: &Attempt, succeeded: bool) {
        // Hashing allows so few attempts a second that these scans stay short.
        self.debts.retain(|_, forgotten| *forgotten > now);
        if succeeded {
            self.familiar.insert(attempt.clone(), now);
            if self.familiar.len() > MOST_FAMILIAR {
                let oldest = self.familiar.values().min().copied();
                self.familiar.retain(|_, last| Some(*last) != oldest);
            }
            return;
        }
        for debtor in Vec::from_iter(self.debtors(attempt)) {
            let (_, each) = debtor.allowance();
            let forgotten = self.debts.entry(debtor).or_insert(now);
            *forgotten = *forgotten + each;
        }
    }

    fn debtors(&self, attempt: &Attempt) -> impl Iterator<Item = ThrottleKey> {
        let wider = [ThrottleKey::Account(attempt.account.clone()), ThrottleKey::Address(attempt.from)];
        let is_stranger = !self.familiar.contains_key(attempt);
        wider.into_iter().filter(move |_| is_stranger).chain([ThrottleKey::Both(attempt.clone())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(account: impl ToString, host: u8) -> Attempt {
        Attempt { account: account.to_string(), from: [192, 0, 2, host].into() }
    }

    fn at(seconds: u64) -> Uptime {
        Uptime(Duration::from_secs(seconds))
    }

    /// How many of these wrong passwords are looked at.
    fn guess(throttle: &mut Throttle, now: Uptime, attempts: impl Iterator<Item = Attempt>) -> usize {
        attempts.filter(|it| throttle.wait(now, it).is_none().then(|| throttle.note(now, it, false)).is_some()).count()
    }

    #[test]
    fn guesses_come_ten_at_once_and_then_one_in_half_a_minute() {
        let mut throttle = Throttle::default();
        let many = || (0..99).map(|_| attempt("a", 1));
        assert_eq!([0, 29, 30, 90, 999].map(|second| guess(&mut throttle, at(second), many())), [10, 0, 1, 2, 10]);
        assert_eq!(throttle.wait(at(1000), &attempt("a", 1)), Some(Duration::from_secs(29)));
        assert_eq!([attempt("a", 2), attempt("b", 1)].map(|other| throttle.wait(at(1000), &other)), [None, None]);
    }

    #[test]
    fn spreading_over_accounts_or_addresses_is_limited_and_locks_no_regular_out() {
        let mut throttle = Throttle::default();
        let regular = attempt("a", 1);
        throttle.note(at(0), &regular, true);
        assert_eq!(guess(&mut throttle, at(0), (0..200).map(|account| attempt(account, 1))), 50);
        assert_eq!(guess(&mut throttle, at(0), (2..200).map(|host| attempt("a", host))), 50);
        assert_eq!(throttle.wait(at(0), &regular), None);
        throttle.note(at(999), &regular, true);
        assert!(throttle.debts.is_empty());
    }
}
