//! Hashing passwords, and checking them.

use std::sync::PoisonError;

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use axum::http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::core::identity::Attempt;
use crate::core::model::{PasswordHash, Seed};
use crate::io::http::Api;
use crate::io::http::error::{ApiError, Cause};

/// Each hash takes 19 MiB and tens of milliseconds, so a burst of sign-ins waits its turn.
static HASHING: Semaphore = Semaphore::const_new(2);

pub async fn hash_password(password: String, salt: Seed) -> anyhow::Result<PasswordHash> {
    in_turn(HASHING.acquire().await?, move || hash(&password, salt)).await?
}

/// Takes as long without a hash as with one, so that timing does not tell which users exist.
pub async fn check(api: &Api, attempt: Attempt, password: String, known: Option<PasswordHash>) -> Result<(), ApiError> {
    check_pace(api, &attempt)?;
    let turn = HASHING.acquire().await.map_err(|_| ApiError::unauthorized())?;
    // Those before it in the queue may have used the allowance up.
    check_pace(api, &attempt)?;
    let api = api.clone();
    let is_correct = in_turn(turn, move || {
        let is_correct = match known.and_then(|known| phc::PasswordHash::new(&known.0).ok()) {
            Some(known) => Argon2::default().verify_password(password.as_bytes(), &known).is_ok(),
            None => {
                drop(hash(&password, Seed::default()));
                false
            }
        };
        // Here, so that hanging up does not make a guess free.
        api.throttle.lock().unwrap_or_else(PoisonError::into_inner).note(api.clock.now().uptime, &attempt, is_correct);
        is_correct
    });
    if is_correct.await.unwrap_or(false) { Ok(()) } else { Err(ApiError::unauthorized()) }
}

fn check_pace(api: &Api, attempt: &Attempt) -> Result<(), ApiError> {
    let wait = api.throttle.lock().unwrap_or_else(PoisonError::into_inner).wait(api.clock.now().uptime, attempt);
    let Some(seconds) = wait.map(|wait| wait.as_secs() + 1) else { return Ok(()) };
    let message = format!("Too many sign-ins have failed. Try again in {seconds} s.");
    Err(ApiError { status: StatusCode::TOO_MANY_REQUESTS, message, cause: Cause::TooOften(seconds) })
}

fn hash(password: &str, salt: Seed) -> anyhow::Result<PasswordHash> {
    let hash = Argon2::default().hash_password_with_salt(password.as_bytes(), &salt);
    Ok(PasswordHash(hash.map_err(|error| anyhow::anyhow!("cannot hash the password: {error}"))?.to_string()))
}

async fn in_turn<T: Send + 'static>(
    turn: SemaphorePermit<'static>,
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<T> {
    let result = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    Ok(result.await?)
}
