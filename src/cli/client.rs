//! The calls that the commands share, and finding a load balancer by its name.

use axum::http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{items, text};
use super::manifest::{Catalog, suggest};
use super::views::{
    AccessLog, Agent, Event, Explanation, Listener, LoadBalancer, Member, Move, Orphan, Tree, WithJson,
};
use super::{Exit, Failure, Outcome};
use crate::io::openstack::{CloudSession, Reply, Service};
use crate::io::real::keys::random_secret;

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
        let Some(present) = present else {
            // With a key, it can be sent again to another controller.
            let has_several = self.0.account().identity_urls().len() > 1;
            return self.create_tree(tree, has_several.then_some(&*random_secret()?), dry_run, &[]).await;
        };
        let path = format!("/lbaas/loadbalancers/{}/tree{}", present.resource.id, write_query(dry_run, &[]));
        let headers = [("if-match", &*format!("\"{}\"", present.generation))];
        self.send(Method::PUT, &path, &json!({ "loadbalancer": tree }), &headers).await
    }

    /// With no `fields`, the reply has all of them, and all the parts.
    pub async fn create_tree(
        &self,
        tree: &Value,
        idempotency_key: Option<&str>,
        dry_run: bool,
        fields: &[&str],
    ) -> Outcome<Reply> {
        let path = format!("/lbaas/loadbalancers{}", write_query(dry_run, fields));
        let headers = Vec::from_iter(idempotency_key.map(|key| ("idempotency-key", key)));
        self.send(Method::POST, &path, &json!({ "loadbalancer": tree }), &headers).await
    }

    /// The load balancers with all these tags. An administrator too gets only the own project's, as anybody can set a tag.
    pub async fn tagged<T: DeserializeOwned>(&self, tags: &[String], fields: &[&str]) -> Outcome<Vec<T>> {
        let project = self.0.project().await?;
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(tags.iter().map(|tag| ("tags", tag)))
            .extend_pairs(fields.iter().map(|field| ("fields", field)))
            .extend_pairs(project.map(|project| ("project_id", project)))
            .finish();
        self.list(&format!("/lbaas/loadbalancers?{query}"), "loadbalancers").await
    }

    pub async fn subnets<T: DeserializeOwned>(&self) -> Outcome<Vec<T>> {
        parse(self.catalog(Catalog::Subnets).await?.into())
    }

    pub async fn show_load_balancer<T: DeserializeOwned>(&self, id: &str) -> Outcome<T> {
        self.show(&format!("/lbaas/loadbalancers/{id}"), "loadbalancer").await
    }

    /// `None` once it has gone.
    pub async fn load_balancer(&self, id: &str) -> Outcome<Option<LoadBalancer>> {
        match self.show_load_balancer(id).await {
            Err(Failure(Exit::NotFound, _)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// With all its parts. One that has gone already is no error.
    pub async fn delete_load_balancer(&self, id: &str) -> Outcome {
        self.delete(Service::LoadBalancer, &format!("/lbaas/loadbalancers/{id}?cascade=true")).await
    }

    pub async fn set_weight(&self, pool: &str, member: &str, weight: u16) -> Outcome<Member> {
        self.update(&format!("/lbaas/pools/{pool}/members/{member}"), "member", json!({ "weight": weight })).await
    }

    pub async fn orphans(&self) -> Outcome<Vec<WithJson<Orphan>>> {
        self.list("/lbaas/orphans", "orphans").await
    }

    pub async fn rebalance(&self) -> Outcome<Vec<WithJson<Move>>> {
        view_in(&self.send(Method::PUT, "/octavia/rebalance", &Value::Null, &[]).await?, "moves")
    }

    /// Whether identity and networks are lbaasd's own, and not a cloud's.
    pub async fn is_standalone(&self) -> Outcome<bool> {
        Ok(items(&self.0.token().await?["catalog"]).any(|service| service["id"] == "keystone"))
    }

    /// `what` is the subject of a sentence, and `instead` is what a cloud has for that job.
    pub async fn check_is_standalone(&self, what: &str, instead: &str) -> Outcome {
        let words = || format!("{what} is for a standalone lbaasd: inside OpenStack, use the cloud's {instead}");
        if self.is_standalone().await? { Ok(()) } else { Err(Failure(Exit::Failed, words())) }
    }

    /// The project, user or role of that name or id. Only an administrator can list them.
    pub async fn identity_named(&self, noun: &str, name: &str) -> Outcome<Value> {
        let all = self.0.list(Service::Identity, &format!("/{noun}s"), &format!("{noun}s")).await?;
        all.iter().find(|it| it["name"] == name || it["id"] == name).cloned().ok_or_else(|| {
            let fix = suggest(name, all.iter().map(|it| text(&it["name"])));
            Failure(Exit::NotFound, format!("there is no {noun} '{name}': {fix}"))
        })
    }

    /// Sends `fields` inside their `wrapper` to any service.
    pub async fn write(
        &self,
        service: Service,
        method: Method,
        path: &str,
        wrapper: &str,
        fields: Value,
    ) -> Outcome<Reply> {
        Ok(self.0.call(service, method, path, &json!({ wrapper: fields })).await?)
    }

    /// What has gone already is no error.
    pub async fn delete(&self, service: Service, path: &str) -> Outcome {
        let reply = self.0.call(service, Method::DELETE, path, &Value::Null).await?;
        if reply.status != StatusCode::NOT_FOUND {
            reply.accepted()?;
        }
        Ok(())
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

fn write_query(dry_run: bool, fields: &[&str]) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(dry_run.then_some(("dry_run", "true")))
        .extend_pairs(fields.iter().map(|field| ("fields", field)))
        .finish();
    if query.is_empty() { query } else { format!("?{query}") }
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
        self.is_own_project(&view.project_id)
    }

    pub fn is_own_project(&self, id: &str) -> bool {
        self.project.as_ref().is_none_or(|project| project == id)
    }

    /// The one that a file means. A name never reaches into another project, so that no file changes one by chance.
    pub fn own(&self, name: &str) -> Outcome<Option<&LoadBalancer>> {
        self.only(name, |view| self.is_own(view))
    }

    /// The one that a person means to look at.
    pub fn find(&self, name: &str) -> Outcome<&LoadBalancer> {
        match self.find_to_change(name) {
            Err(missing @ Failure(Exit::NotFound, _)) => self.only(name, |_| true)?.ok_or(missing),
            found => found,
        }
    }

    /// Another project's is only found by its id, or as `PROJECT/NAME`.
    pub fn find_to_change(&self, name: &str) -> Outcome<&LoadBalancer> {
        let mut found = self.own(name)?;
        if let (None, Some((project, name))) = (found, name.split_once('/')) {
            found = self.only(name, |view| [view.project(), &view.project_id].contains(&project))?;
        }
        found.ok_or_else(|| {
            let names = Vec::from_iter(self.all.iter().map(|view| self.full_name(view)));
            let elsewhere = self.all.iter().find(|view| *view.resource.name == *name);
            let fix = match elsewhere {
                Some(view) => format!("did you mean '{}'?", self.full_name(view)),
                None => suggest(name, names.iter().map(String::as_str)),
            };
            Failure(Exit::NotFound, format!("there is no load balancer '{name}': {fix}"))
        })
    }

    pub fn full_name(&self, view: &LoadBalancer) -> String {
        let name = view.resource.name_or_id();
        if self.is_own(view) { name.into() } else { format!("{}/{name}", view.project()) }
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
                let ids = several.iter().map(|view| format!("{} (in {})", view.resource.id, view.project()));
                let ids = Vec::from_iter(ids).join(", ");
                Err(Failure(Exit::FileError, format!("several load balancers are named '{name}': give one of {ids}")))
            }
        }
    }
}
