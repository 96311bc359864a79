//! Hashing passwords, and checking them.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use axum::http::StatusCode;
use lbaasd_core::model::{PasswordHash, Seed};
use lbaasd_core::throttle::{Attempt, Throttle};
use tokio::sync::Semaphore;

use crate::io::clock::Clock;
use crate::io::http::error::{ApiError, Cause};
use crate::io::shares::{Shares, in_turn};

/// Each hash takes 19 MiB and tens of milliseconds, so a burst waits its turn.
const AT_ONCE: usize = 2;

pub async fn hash_password(password: String, salt: Seed) -> anyhow::Result<PasswordHash> {
    static TURNS: Semaphore = Semaphore::const_new(AT_ONCE);
    in_turn(TURNS.acquire().await?, move || hash(&password, salt)).await?
}

#[derive(Clone)]
pub struct SignIns {
    throttle: Arc<Mutex<Throttle>>,
    turns: Shares<IpAddr>,
}

impl Default for SignIns {
    fn default() -> Self {
        Self { throttle: Arc::default(), turns: Shares::new(AT_ONCE, AT_ONCE) }
    }
}

impl SignIns {
    /// Takes as long without a hash as with one, so that timing does not tell which users exist.
    pub async fn check(
        &self,
        clock: &Clock,
        attempt: Attempt,
        password: String,
        known: Option<PasswordHash>,
    ) -> Result<(), ApiError> {
        self.check_pace(clock, &attempt)?;
        let turn = self.turns.take(&attempt.from, 1).await;
        // Those before it in the queue may have used the allowance up.
        self.check_pace(clock, &attempt)?;
        let this = self.clone();
        let clock = clock.clone();
        let is_correct = in_turn(turn, move || {
            let is_correct = match known.and_then(|known| phc::PasswordHash::new(&known.0).ok()) {
                Some(known) => Argon2::default().verify_password(password.as_bytes(), &known).is_ok(),
                None => {
                    drop(hash(&password, Seed::default()));
                    false
                }
            };
            // Here, so that hanging up does not make a guess free.
            this.throttle().note(clock.now().uptime, &attempt, is_correct);
            is_correct
        });
        if is_correct.await.unwrap_or(false) { Ok(()) } else { Err(ApiError::unauthorized()) }
    }

    fn check_pace(&self, clock: &Clock, attempt: &Attempt) -> Result<(), ApiError> {
        let Some(wait) = self.throttle().wait(clock.now().uptime, attempt) else { return Ok(()) };
        let seconds = wait.as_secs() + 1;
        let message = format!("Too many sign-ins have failed. Try again in {seconds} s.");
        Err(ApiError { status: StatusCode::TOO_MANY_REQUESTS, message, cause: Cause::TooOften(seconds) })
    }

    fn throttle(&self) -> MutexGuard<'_, Throttle> {
        self.throttle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash(password: &str, salt: Seed) -> anyhow::Result<PasswordHash> {
    let hash = Argon2::default().hash_password_with_salt(password.as_bytes(), &salt);
    Ok(PasswordHash(hash.map_err(|error| anyhow::anyhow!("cannot hash the password: {error}"))?.to_string()))
}
