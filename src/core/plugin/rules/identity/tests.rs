//! Ending tokens, under a clock that is wrong for a while.

use serde_json::{Value, json};

use super::MOST_REVOKED;
use crate::model::{Id, PasswordHash, TokenStamp, User};
use crate::plugin::Action;
use crate::testing::{Rig, at, request};
use crate::time::Timestamp;

const HOUR: u64 = 3_600;
/// The clock's right reading, and one that is half an hour fast.
const RIGHT: u64 = 10 * HOUR;
const FAST: u64 = RIGHT + HOUR / 2;

#[derive(Clone, Copy)]
struct Token {
    stamp: Option<TokenStamp>,
    issued_at: Timestamp,
    expires_at: Timestamp,
}

struct Account {
    rig: Rig,
    id: Id<User>,
}

impl Account {
    fn new() -> Self {
        let mut rig = Rig::new();
        let password = Some(PasswordHash("first".into()));
        let id = rig.run(Action::CreateUser(request(json!({ "name": "ada" })), password)).unwrap();
        Self { rig, id }
    }

    fn user(&self) -> &User {
        self.rig.records().get(self.id).unwrap()
    }

    fn sign_in(&self, clock: u64) -> Token {
        Token { stamp: Some(self.user().token_stamp()), issued_at: at(clock).wall, expires_at: at(clock + HOUR).wall }
    }

    fn accepts(&self, token: Token) -> bool {
        self.user().accepts_token(token.stamp, token.issued_at, token.expires_at)
    }

    fn run(&mut self, clock: u64, action: Action) {
        self.rig.seconds = clock;
        self.rig.run::<User>(action).unwrap();
    }

    fn edit(&mut self, clock: u64, changes: Value) {
        self.run(clock, Action::UpdateUser(self.id, request(changes), None));
    }

    fn change_password(&mut self, clock: u64) {
        self.run(clock, Action::UpdateUser(self.id, request(json!({})), Some(PasswordHash("next".into()))));
    }

    fn disable_and_enable(&mut self, clock: u64) {
        self.edit(clock, json!({ "enabled": false }));
        self.edit(clock, json!({ "enabled": true }));
    }

    fn revoke(&mut self, clock: u64, expires_at: Timestamp) {
        self.run(clock, Action::RevokeSignIn { user: self.id, expires_at });
    }
}

#[test]
fn ending_a_users_tokens_ends_the_earlier_ones_and_no_later_one_whatever_the_clock_says() {
    for end in [Account::change_password, Account::disable_and_enable] {
        let mut account = Account::new();
        for (signed_in, ended) in [(FAST, RIGHT), (RIGHT, FAST), (RIGHT, RIGHT), (RIGHT, RIGHT)] {
            let token = account.sign_in(signed_in);
            assert!(account.accepts(token));
            end(&mut account, ended);
            assert!(!account.accepts(token));
        }
    }
}

#[test]
fn a_token_without_a_stamp_holds_until_the_users_tokens_are_ended() {
    let mut account = Account::new();
    let token = Token { stamp: None, ..account.sign_in(FAST) };
    account.edit(RIGHT, json!({ "description": "still the same" }));
    assert!(account.accepts(token));
    account.change_password(RIGHT);
    assert!(!account.accepts(token));
}

#[test]
fn a_revocation_that_is_pruned_under_a_fast_clock_still_holds() {
    let mut account = Account::new();
    let token = account.sign_in(RIGHT);
    account.revoke(RIGHT, token.expires_at);
    let next_day = RIGHT + 24 * HOUR;
    for index in 0..MOST_REVOKED as u64 {
        account.revoke(next_day, at(RIGHT + 2 * HOUR + index).wall);
    }
    assert!(!account.user().revoked.contains(&token.expires_at));
    assert!(!account.accepts(token));
    assert!(account.accepts(account.sign_in(RIGHT + 1)));
}
