//! A cloud that is only read. The source is never held in any other way.

use anyhow::{Context, bail};
use axum::http::{Method, StatusCode};
use serde_json::Value;
use uuid::Uuid;

use super::translation::Parts;
use crate::cli::json::{items, text};
use crate::io::openstack::{CloudSession, Reply, Service};

pub struct Reader {
    session: CloudSession,
    /// What messages call it.
    name: &'static str,
}

impl Reader {
    pub fn new(session: CloudSession, name: &'static str) -> Self {
        Self { session, name }
    }

    pub async fn offers(&self, service: Service) -> anyhow::Result<bool> {
        self.session.offers(service).await.context(self.name)
    }

    pub async fn get(&self, service: Service, path: &str, accept: &str) -> anyhow::Result<Reply> {
        self.session.call_with(service, Method::GET, path, &Value::Null, &[("accept", accept)]).await.context(self.name)
    }

    /// The body of a success.
    pub async fn show(&self, service: Service, path: &str) -> anyhow::Result<Value> {
        self.get(service, path, "application/json").await?.accepted().context(self.name)
    }

    /// Whether the cloud has the service, and that answers 404.
    pub async fn lacks(&self, service: Service, path: &str) -> anyhow::Result<bool> {
        Ok(self.offers(service).await?
            && self.get(service, path, "application/json").await?.status == StatusCode::NOT_FOUND)
    }

    /// `None` where there is no such service or collection.
    pub async fn list(&self, service: Service, path: &str, plural: &str) -> anyhow::Result<Option<Vec<Value>>> {
        match self.session.list(service, path, plural).await {
            Ok(all) => Ok(Some(all)),
            Err(_) if !self.offers(service).await? || self.lacks(service, path).await? => Ok(None),
            Err(trouble) => Err(trouble).context(self.name),
        }
    }

    pub async fn all(&self, service: Service, path: &str, plural: &str) -> anyhow::Result<Vec<Value>> {
        Ok(self.list(service, path, plural).await?.unwrap_or_default())
    }

    pub async fn load_balancers(&self, service: Service) -> anyhow::Result<Option<Vec<Value>>> {
        self.list(service, "/lbaas/loadbalancers", "loadbalancers").await
    }

    /// Read after the load balancers, so that whatever those link to is either here or deleted.
    pub async fn parts(&self, service: Service) -> anyhow::Result<Parts> {
        let mut parts = Parts::default();
        for (plural, nested) in
            [("listeners", ""), ("l7policies", "rules"), ("pools", "members"), ("healthmonitors", "")]
        {
            let views = self.all(service, &format!("/lbaas/{plural}"), plural).await?;
            for parent in views.iter().filter(|view| items(&view[nested]).next().is_some()) {
                let path = format!("/lbaas/{plural}/{}/{nested}", segment(text(&parent["id"]))?);
                parts.extend(self.all(service, &path, nested).await?);
            }
            parts.extend(views);
        }
        Ok(parts)
    }
}

/// An id that a cloud gave, once it is known to be fit for a path.
pub fn segment(id: &str) -> anyhow::Result<&str> {
    if Uuid::try_parse(id).is_err() {
        bail!("'{}' is not a UUID", id.escape_debug());
    }
    Ok(id)
}
