//! The calls that the commands share, and finding a load balancer by its name.

use axum::http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::manifest::{Catalog, suggest};
use super::views::{AccessLog, Agent, Event, Explanation, Listener, LoadBalancer, Tree, WithJson};
use super::{Exit, Failure, Outcome};
use crate::io::openstack::{CloudSession, Reply, Service};

pub struct Client(pub CloudSession);

impl Client {
    pub async fn directory(&self) -> Outcome<Directory> {
        let all = self.list("/lbaas/loadbalancers", "loadbalancers").await?;
        Ok(Directory { all, project: self.0.project().await? })
    }

    pub async fn tree(&self, id: &str) -> Outcome<WithJson<Tree>> {
        self.show(&format!("/lbaas/loadbalancers/{id}/tree"), "loadbalancer").await
    }

    /// Creates a load balancer, or changes `present` unless somebody else has meanwhile.
    pub async fn send_tree(&self, tree: &Value, present: Option<&LoadBalancer>, dry_run: bool) -> Outcome<Reply> {
        let body = json!({ "loadbalancer": tree });
        let query = if dry_run { "?dry_run=true" } else { "" };
        let Some(present) = present else {
            return self.send(Method::POST, &format!("/lbaas/loadbalancers{query}"), &body, &[]).await;
        };
        let path = format!("/lbaas/loadbalancers/{}/tree{query}", present.resource.id);
        self.send(Method::PUT, &path, &body, &[("if-match", &format!("\"{}\"", present.generation))]).await
    }

    pub async fn explanation(&self, id: &str) -> Outcome<WithJson<Explanation>> {
        self.show(&format!("/lbaas/loadbalancers/{id}/explanation"), "explanation").await
    }

    pub async fn events(&self, id: &str) -> Outcome<WithJson<Vec<Event>>> {
        self.show(&format!("/lbaas/loadbalancers/{id}/events"), "events").await
    }

    pub async fn listeners(&self) -> Outcome<Vec<Listener>> {
        self.list("/lbaas/listeners", "listeners").await
    }

    pub async fn listener(&self, id: &str) -> Outcome<Listener> {
        self.show(&format!("/lbaas/listeners/{id}"), "listener").await
    }

    pub async fn set_access_log(&self, listener: &str, on: bool) -> Outcome<Listener> {
        self.update(&format!("/lbaas/listeners/{listener}"), "listener", json!({ "access_log": on })).await
    }

    pub async fn access_log(&self, listener: &str) -> Outcome<AccessLog> {
        self.show(&format!("/lbaas/listeners/{listener}/access_log"), "access_log").await
    }

    pub async fn agents(&self) -> Outcome<Vec<Agent>> {
        self.list("/octavia/agents", "agents").await
    }

    pub async fn agent(&self, id: &str) -> Outcome<Agent> {
        self.show(&format!("/octavia/agents/{id}"), "agent").await
    }

    pub async fn enable_agent(&self, id: &str, enabled: bool) -> Outcome<Agent> {
        self.update(&format!("/octavia/agents/{id}"), "agent", json!({ "admin_state_up": enabled })).await
    }

    pub async fn catalog(&self, catalog: Catalog) -> Outcome<Vec<Value>> {
        Ok(match catalog {
            Catalog::Subnets => self.0.list(Service::Network, "/subnets", "subnets").await?,
            Catalog::Flavors => self.0.list(Service::LoadBalancer, "/lbaas/flavors", "flavors").await?,
        })
    }

    async fn list<T: DeserializeOwned>(&self, path: &str, wrapper: &str) -> Outcome<Vec<T>> {
        parse(self.0.list(Service::LoadBalancer, path, wrapper).await?.into())
    }

    async fn show<T: DeserializeOwned>(&self, path: &str, wrapper: &str) -> Outcome<T> {
        view_in(&self.send(Method::GET, path, &Value::Null, &[]).await?, wrapper)
    }

    async fn update<T: DeserializeOwned>(&self, path: &str, wrapper: &str, changes: Value) -> Outcome<T> {
        view_in(&self.send(Method::PUT, path, &json!({ wrapper: changes }), &[]).await?, wrapper)
    }

    async fn send(&self, method: Method, path: &str, body: &Value, headers: &[(&str, &str)]) -> Outcome<Reply> {
        Ok(self.0.call_with(Service::LoadBalancer, method, path, body, headers).await?)
    }
}

/// What a success holds under its wrapper.
pub fn view_in<T: DeserializeOwned>(reply: &Reply, wrapper: &str) -> Outcome<T> {
    if reply.status == StatusCode::NOT_FOUND {
        return Err(Failure(Exit::NotFound, reply.message()));
    }
    parse(reply.accepted()?.get_mut(wrapper).map(Value::take).unwrap_or_default())
}

fn parse<T: DeserializeOwned>(json: Value) -> Outcome<T> {
    serde_json::from_value(json).map_err(|error| Failure(Exit::Failed, format!("cannot read the API's reply: {error}")))
}

/// The load balancers that the caller can see. An administrator sees every project's.
pub struct Directory {
    pub all: Vec<WithJson<LoadBalancer>>,
    project: Option<String>,
}

impl Directory {
    pub fn is_own(&self, view: &LoadBalancer) -> bool {
        self.project.as_ref().is_none_or(|project| *view.project_id == **project)
    }

    /// The one that a file means. A name never reaches into another project, so that no file changes one by chance.
    pub fn own(&self, name: &str) -> Outcome<Option<&LoadBalancer>> {
        self.only(name, |view| self.is_own(view))
    }

    /// The one that a person means.
    pub fn find(&self, name: &str) -> Outcome<&LoadBalancer> {
        let found = self.own(name)?.map_or_else(|| self.only(name, |_| true), |own| Ok(Some(own)))?;
        found.ok_or_else(|| {
            let fix = suggest(name, self.all.iter().map(|view| view.resource.name_or_id()));
            Failure(Exit::NotFound, format!("there is no load balancer '{name}': {fix}"))
        })
    }

    fn only(&self, name: &str, counts: impl Fn(&LoadBalancer) -> bool) -> Outcome<Option<&LoadBalancer>> {
        if let Some(view) = self.all.iter().find(|view| view.resource.id == name) {
            return Ok(Some(view));
        }
        let named = self.all.iter().filter(|view| !name.is_empty() && *view.resource.name == *name && counts(view));
        match Vec::from_iter(named)[..] {
            [] => Ok(None),
            [view] => Ok(Some(view)),
            ref several => {
                let ids = Vec::from_iter(several.iter().map(|view| view.resource.id.as_str())).join(", ");
                Err(Failure(Exit::FileError, format!("several load balancers are named '{name}': give one of {ids}")))
            }
        }
    }
}
