//! The calls that the commands share, and finding a load balancer by its name.

use axum::http::{Method, StatusCode};
use serde_json::Value;

use super::import::draft::text;
use super::manifest::{Catalog, suggest};
use super::{Exit, Failure, Outcome};
use crate::io::openstack::{CloudSession, Reply, Service};

pub struct Api(pub CloudSession);

impl Api {
    /// `path` is under `/lbaas/`.
    pub async fn send(&self, method: Method, path: &str, body: &Value, headers: &[(&str, &str)]) -> Outcome<Reply> {
        Ok(self.0.call_with(Service::LoadBalancer, method, &format!("/lbaas/{path}"), body, headers).await?)
    }

    pub async fn show(&self, path: &str, wrapper: &str) -> Outcome<Value> {
        unwrap(&self.send(Method::GET, path, &Value::Null, &[]).await?, wrapper)
    }

    pub async fn tree(&self, id: &str) -> Outcome<Value> {
        self.show(&format!("loadbalancers/{id}/tree"), "loadbalancer").await
    }

    pub async fn catalog(&self, catalog: Catalog) -> Outcome<Vec<Value>> {
        Ok(match catalog {
            Catalog::Subnets => self.0.list(Service::Network, "/subnets", "subnets").await?,
            Catalog::Flavors => self.0.list(Service::LoadBalancer, "/lbaas/flavors", "flavors").await?,
        })
    }

    pub async fn directory(&self) -> Outcome<Directory> {
        let all = self.0.list(Service::LoadBalancer, "/lbaas/loadbalancers", "loadbalancers").await?;
        Ok(Directory { all, project: self.0.project().await? })
    }
}

/// What a success holds under its wrapper.
pub fn unwrap(reply: &Reply, wrapper: &str) -> Outcome<Value> {
    if reply.status == StatusCode::NOT_FOUND {
        return Err(Failure(Exit::NotFound, reply.message()));
    }
    Ok(reply.accepted()?.get_mut(wrapper).map(Value::take).unwrap_or_default())
}

/// The load balancers that the caller can see. An administrator sees every project's.
pub struct Directory {
    pub all: Vec<Value>,
    project: Option<String>,
}

impl Directory {
    pub fn is_own(&self, view: &Value) -> bool {
        self.project.as_ref().is_none_or(|project| view["project_id"] == **project)
    }

    /// The one that a file means. A name never reaches into another project, so that no file changes one by chance.
    pub fn own(&self, name: &str) -> Outcome<Option<&Value>> {
        self.only(name, |view| self.is_own(view))
    }

    /// The one that a person means.
    pub fn find(&self, name: &str) -> Outcome<&Value> {
        let found = self.own(name)?.map_or_else(|| self.only(name, |_| true), |own| Ok(Some(own)))?;
        found.ok_or_else(|| {
            let fix = suggest(name, self.all.iter().map(name_of));
            Failure(Exit::NotFound, format!("there is no load balancer '{name}': {fix}"))
        })
    }

    fn only(&self, name: &str, counts: impl Fn(&Value) -> bool) -> Outcome<Option<&Value>> {
        let named = self.all.iter().filter(|view| !name.is_empty() && view["name"] == name && counts(view));
        match (self.all.iter().find(|view| view["id"] == name), &Vec::from_iter(named)[..]) {
            (Some(view), _) | (None, &[view]) => Ok(Some(view)),
            (None, []) => Ok(None),
            (None, several) => {
                let ids = Vec::from_iter(several.iter().map(|view| text(&view["id"]))).join(", ");
                Err(Failure(Exit::FileError, format!("several load balancers are named '{name}': give one of {ids}")))
            }
        }
    }
}

pub fn name_of(view: &Value) -> &str {
    Some(text(&view["name"])).filter(|name| !name.is_empty()).unwrap_or(text(&view["id"]))
}

/// Listeners seldom have names.
pub fn listener_label(view: &Value) -> String {
    format!("{}:{}", text(&view["protocol"]), view["protocol_port"])
}
