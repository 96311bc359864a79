//! Calls under one account, which signs in when it has to.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, Request, Response, StatusCode, header};
use bytes::Bytes;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Account, HttpTransport, Reply, Service, ServiceError};

/// With several addresses: for how long they are tried in turn, which covers a change of leader.
const TAKEOVER_TIME: Duration = Duration::from_secs(15);
/// With several addresses: how long a sign-in at one of them may take.
const SIGN_IN_TIME: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);

/// Somebody else's token, with which a service shows what that user may see.
#[derive(Clone, Copy)]
pub struct UserToken<'a>(pub &'a str);

pub struct CloudSession {
    web: Arc<dyn HttpTransport>,
    account: Account,
    patience: Duration,
    /// It is used until a service refuses it, so no clock has to agree with Keystone's.
    grant: Mutex<Option<Arc<Grant>>>,
}

#[derive(Default)]
struct Grant {
    token: String,
    /// As Keystone describes the token, with the catalog.
    details: Value,
    /// Which of the account's addresses gave it.
    place: usize,
}

impl CloudSession {
    /// `patience` is how long each answer may take.
    pub fn new(web: Arc<dyn HttpTransport>, account: Account, patience: Duration) -> Self {
        Self { web, account, patience, grant: Mutex::default() }
    }

    /// The account's project, unless there is no Keystone to name it.
    pub async fn project(&self) -> Result<Option<String>, ServiceError> {
        Ok(self.grant(None).await?.details["project"]["id"].as_str().map(String::from))
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Keystone's description of the account's token.
    pub async fn token(&self) -> Result<Value, ServiceError> {
        Ok(self.grant(None).await?.details.clone())
    }

    pub async fn offers(&self, service: Service) -> Result<bool, ServiceError> {
        Ok(self.url(service, &*self.grant(None).await?).is_ok())
    }

    /// `path` comes after the API's version. A null `body` is none.
    pub async fn call(
        &self,
        service: Service,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Reply, ServiceError> {
        self.call_with(service, method, path, body, &[]).await
    }

    pub async fn call_with(
        &self,
        service: Service,
        method: Method,
        path: &str,
        body: &Value,
        headers: &[(&str, &str)],
    ) -> Result<Reply, ServiceError> {
        let mut grant = self.grant(None).await?;
        let mut is_retry = self.account.is_direct();
        let can_repeat = method != Method::POST || headers.iter().any(|(name, _)| *name == "idempotency-key");
        let began = Instant::now();
        loop {
            let url = self.url(service, &grant)? + path;
            let headers = [headers, &[("x-auth-token", &grant.token)]].concat();
            let response = self.send(service, method.clone(), &url, body, &headers).await;
            let reply = match response.and_then(|response| reply(service, response)) {
                Ok(reply) => reply,
                Err(_) if can_repeat && self.may_try_another(began) => {
                    sleep(PAUSE).await;
                    grant = self.grant(Some(&grant)).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            // A refused token has had no effect, so any method can be repeated.
            if reply.status != StatusCode::UNAUTHORIZED || std::mem::replace(&mut is_retry, true) {
                return Ok(reply);
            }
            grant = self.grant(Some(&grant)).await?;
        }
    }

    pub async fn get_as(
        &self,
        user: UserToken<'_>,
        service: Service,
        path: &str,
        accept: &str,
    ) -> Result<Reply, ServiceError> {
        let url = self.url(service, &*self.grant(None).await?)? + path;
        let headers = [("x-auth-token", user.0), ("accept", accept)];
        reply(service, self.send(service, Method::GET, &url, &Value::Null, &headers).await?)
    }

    /// Every page of a collection. Only the query of a link is used, as its host may be one that we cannot reach or trust.
    pub async fn list(&self, service: Service, path: &str, plural: &str) -> Result<Vec<Value>, ServiceError> {
        let mut all = Vec::new();
        let mut page = path.to_owned();
        let malformed = || ServiceError { service, problem: format!("sent a malformed list of {plural}") };
        loop {
            let mut body = self.call(service, Method::GET, &page, &Value::Null).await?.accepted()?;
            let Some(Value::Array(items)) = body.get_mut(plural).map(Value::take) else { return Err(malformed()) };
            let mut links = body[format!("{plural}_links")].as_array().into_iter().flatten();
            let next = links.find(|link| link["rel"] == "next").filter(|_| !items.is_empty());
            all.extend(items);
            let Some(next) = next else { return Ok(all) };
            let (_, query) = next["href"].as_str().and_then(|url| url.split_once('?')).ok_or_else(malformed)?;
            // Octavia's links leave the filters out.
            let paging = query.split('&').filter(|pair| pair.starts_with("marker=") || pair.starts_with("limit="));
            let next =
                format!("{path}{}{}", if path.contains('?') { '&' } else { '?' }, paging.collect::<Vec<_>>().join("&"));
            if std::mem::replace(&mut page, next) == page {
                return Err(malformed());
            }
        }
    }

    fn may_try_another(&self, began: Instant) -> bool {
        self.account.identity_urls().len() > 1 && began.elapsed() < TAKEOVER_TIME
    }

    /// After one that has `failed`, the next address is tried first.
    async fn grant(&self, failed: Option<&Arc<Grant>>) -> Result<Arc<Grant>, ServiceError> {
        let error = |problem: String| ServiceError { service: Service::Identity, problem };
        let mut kept = timeout(self.patience, self.grant.lock()).await.map_err(|_| self.late(Service::Identity))?;
        if let Some(grant) = kept.clone().filter(|grant| failed.is_none_or(|failed| !Arc::ptr_eq(grant, failed))) {
            return Ok(grant);
        }
        let mut grant = Grant { token: self.account.auth.token.clone().unwrap_or_default(), ..Grant::default() };
        if !self.account.is_direct() {
            let body = self.account.credentials().map_err(|name| error(format!("cannot be asked without '{name}'")))?;
            let reply;
            (grant, reply) = self.sign_in(&body, failed.map_or(0, |failed| failed.place + 1)).await?;
            if reply.status == StatusCode::UNAUTHORIZED {
                let advice = match self.account.auth.application_credential_secret {
                    Some(_) => {
                        "the application credential is wrong, has expired or was revoked, or its user has lost its roles"
                    }
                    None => "check the account's user, password and project",
                };
                return Err(error(format!("refused the sign-in: {advice}")));
            }
            grant.details = reply.accepted()?["token"].clone();
        }
        Ok(kept.insert(Arc::new(grant)).clone())
    }

    /// At the first address that answers. The grant has no details yet.
    async fn sign_in(&self, body: &Value, mut place: usize) -> Result<(Grant, Reply), ServiceError> {
        const SERVICE: Service = Service::Identity;
        let places = self.account.identity_urls().len().max(1);
        let limit = if places > 1 { SIGN_IN_TIME } else { Duration::MAX };
        let late = || ServiceError { service: SERVICE, problem: "did not answer in time".into() };
        let began = Instant::now();
        loop {
            let mut grant = Grant { place: place % places, ..Grant::default() };
            let url = self.url(SERVICE, &grant)? + "/auth/tokens";
            let response = timeout(limit, self.send(SERVICE, Method::POST, &url, body, &[])).await;
            let answer = response.unwrap_or_else(|_| Err(late())).and_then(|response| {
                let token = response.headers().get("x-subject-token").and_then(|token| token.to_str().ok());
                grant.token = token.unwrap_or_default().into();
                reply(SERVICE, response)
            });
            match answer {
                Err(_) if self.may_try_another(began) => sleep(PAUSE).await,
                answer => return answer.map(|reply| (grant, reply)),
            }
            place += 1;
        }
    }

    fn url(&self, service: Service, grant: &Grant) -> Result<String, ServiceError> {
        let interface = self.account.interface.as_deref().unwrap_or("public").trim_end_matches("URL");
        let entries =
            grant.details["catalog"].as_array().into_iter().flatten().filter(|entry| entry["type"] == service.as_str());
        let is_here = |endpoint: &Value| {
            self.account
                .region_name
                .as_ref()
                .is_none_or(|region| endpoint["region_id"] == **region || endpoint["region"] == **region)
        };
        let listed = entries
            .flat_map(|entry| entry["endpoints"].as_array())
            .flatten()
            .find(|endpoint| endpoint["interface"] == interface && is_here(endpoint));
        let url = self.account.fixed_url(service, grant.place).or_else(|| listed?["url"].as_str());
        let url = url
            .ok_or_else(|| ServiceError { service, problem: format!("has no {interface} endpoint in the catalog") })?
            .trim_end_matches('/');
        let versions = service.versions();
        Ok(if versions.iter().any(|version| url.ends_with(version)) {
            url.into()
        } else {
            format!("{url}{}", versions[0])
        })
    }

    async fn send(
        &self,
        service: Service,
        method: Method,
        url: &str,
        body: &Value,
        headers: &[(&str, &str)],
    ) -> Result<Response<Bytes>, ServiceError> {
        let mut request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, "application/json");
        if headers.iter().all(|(name, _)| *name != "accept") {
            request = request.header(header::ACCEPT, "application/json");
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(if body.is_null() { Bytes::new() } else { body.to_string().into() });
        let request =
            request.map_err(|error| ServiceError { service, problem: format!("cannot be asked: {error}") })?;
        let response = timeout(self.patience, self.web.send(request)).await.map_err(|_| self.late(service))?;
        response.map_err(|error| ServiceError { service, problem: format!("cannot be reached: {error}") })
    }

    fn late(&self, service: Service) -> ServiceError {
        ServiceError { service, problem: format!("did not answer within {} s", self.patience.as_secs()) }
    }
}

fn reply(service: Service, response: Response<Bytes>) -> Result<Reply, ServiceError> {
    let reply = Reply { service, status: response.status(), body: response.into_body() };
    let is_trouble = reply.status.is_server_error() && reply.status != StatusCode::NOT_IMPLEMENTED
        || reply.status == StatusCode::TOO_MANY_REQUESTS;
    if is_trouble { Err(reply.unexpected()) } else { Ok(reply) }
}
