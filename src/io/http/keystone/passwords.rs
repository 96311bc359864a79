use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use tokio::sync::Semaphore;

use crate::core::model::{PasswordHash, Seed};

/// Each hash takes 19 MiB and tens of milliseconds, so a burst of sign-ins waits its turn.
static HASHING: Semaphore = Semaphore::const_new(2);

pub async fn hash_password(password: String, salt: Seed) -> anyhow::Result<PasswordHash> {
    let hash = in_turn(move || Argon2::default().hash_password_with_salt(password.as_bytes(), &salt)).await?;
    Ok(PasswordHash(hash.map_err(|error| anyhow::anyhow!("cannot hash the password: {error}"))?.to_string()))
}

/// Takes as long without a hash as with one, so that timing does not tell which users exist.
pub async fn is_correct(password: String, hash: Option<PasswordHash>) -> bool {
    let Some(hash) = hash.and_then(|hash| phc::PasswordHash::new(&hash.0).ok()) else {
        drop(hash_password(password, Seed::default()).await);
        return false;
    };
    in_turn(move || Argon2::default().verify_password(password.as_bytes(), &hash).is_ok()).await.unwrap_or(false)
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    let turn = HASHING.acquire().await?;
    let result = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    Ok(result.await?)
}
