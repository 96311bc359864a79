//! Who a token stands for, as Keystone says.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::{Method, StatusCode};
use lbaasd_core::cloud::AccessRules;
use lbaasd_core::hash::sha256;
use lbaasd_core::model::{Caller, Name, Refusal};
use lbaasd_core::time::{Timestamp, Uptime};
use serde_json::Value;

use super::{Cloud, CloudError};
use crate::io::controller::CommandError;
use crate::io::openstack::{Service, UserToken};
use crate::io::shares::Shares;

/// So a revoked token, or a role that is taken away, works for at most this long.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
const MOST_CACHED: usize = 10_000;
/// Anybody can send a token, and Keystone must not be flooded through us. This is for each client.
const MOST_QUESTIONS: usize = 64;

type Fingerprint = [u8; 32];

#[derive(Clone)]
pub struct TokenOwner {
    pub caller: Caller,
    pub user_name: Option<Name>,
    pub rules: AccessRules,
}

pub struct TokenCache {
    known: Mutex<CachedTokens>,
    questions: Shares<Option<IpAddr>>,
}

#[derive(Default)]
struct CachedTokens {
    callers: BTreeMap<Fingerprint, (TokenOwner, Uptime)>,
    oldest_first: VecDeque<Fingerprint>,
}

impl Default for TokenCache {
    fn default() -> Self {
        Self { known: Mutex::default(), questions: Shares::new(MOST_QUESTIONS * 4, MOST_QUESTIONS) }
    }
}

impl TokenCache {
    fn lock(&self) -> MutexGuard<'_, CachedTokens> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CachedTokens {
    fn keep(&mut self, token: Fingerprint, caller: TokenOwner, until: Uptime) {
        if self.callers.insert(token, (caller, until)).is_none() {
            self.oldest_first.push_back(token);
        }
        if self.callers.len() > MOST_CACHED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.callers.remove(&oldest);
        }
    }
}

impl Cloud {
    pub async fn caller(
        &self,
        UserToken(token): UserToken<'_>,
        client: Option<IpAddr>,
    ) -> Result<TokenOwner, CloudError> {
        let fingerprint = sha256(token);
        let now = self.clock.now();
        if let Some((caller, _)) = self.tokens.lock().callers.get(&fingerprint).filter(|(_, until)| now.uptime < *until)
        {
            return Ok(caller.clone());
        }
        let _turn = self.tokens.questions.try_take(&client, 1).ok_or(CommandError::Busy)?;
        // Keystone vouches for a token with access rules only to a service that says it enforces them.
        let subject = [("x-subject-token", token), ("openstack-identity-access-rules", "1")];
        let reply = self
            .session
            .call_with(Service::Identity, Method::GET, "/auth/tokens?nocatalog", &Value::Null, &subject)
            .await?;
        // A 401 would be about our own token.
        if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST) {
            return Err(CloudError::Unauthorized);
        }
        let details = &reply.accepted()?["token"];
        // As in Octavia, a token for a domain or for the system may do nothing.
        let project = details["project"]["id"].as_str().and_then(|id| id.parse().ok()).ok_or(Refusal::Forbidden)?;
        let roles = details["roles"].as_array().into_iter().flatten().filter_map(|role| role["name"].as_str());
        let caller = TokenOwner {
            caller: Caller::with_cloud_roles(project, roles),
            user_name: details["user"]["name"].as_str().and_then(|name| name.parse().ok()),
            rules: AccessRules::of_token(details),
        };
        let expires_at =
            details["expires_at"].as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok()).unwrap_or_default();
        let left = now.wall.until(Timestamp(expires_at.as_microsecond()));
        self.tokens.lock().keep(fingerprint, caller.clone(), now.uptime + left.min(TRUSTED_FOR));
        Ok(caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_forgets_its_oldest_token_when_it_is_full() {
        let mut known = CachedTokens::default();
        let token = |number: usize| sha256(number.to_string());
        let owner = TokenOwner { caller: Caller::internal(), user_name: None, rules: AccessRules::default() };
        (0..=MOST_CACHED).chain([5]).for_each(|number| known.keep(token(number), owner.clone(), Uptime::default()));
        assert_eq!((known.callers.len(), known.oldest_first.len()), (MOST_CACHED, MOST_CACHED));
        assert_eq!([0, 1].map(|number| known.callers.contains_key(&token(number))), [false, true]);
    }
}
