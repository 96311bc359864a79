//! Making the projects of a file what it says, with their quotas and their users' roles.

use std::collections::BTreeMap;
use std::path::Path;

use axum::http::{Method, StatusCode};
use lbaasd_core::model::Limited;
use serde_json::{Value, json};

use super::in_file;
use crate::cli::client::{Client, view_in};
use crate::cli::json::text;
use crate::cli::manifest::{Part, Plan, suggest};
use crate::cli::{Exit, Failure, Outcome};
use crate::io::openstack::Service;

/// All that Keystone knows, and the quotas.
pub struct Identity {
    pub projects: Vec<Value>,
    roles: Vec<Value>,
    assignments: Vec<Value>,
    /// Those in force, for the projects that have any of their own.
    quotas: Vec<Value>,
    default_quotas: Value,
    /// Keystone's description of the caller's token. Null with a token that was given as it is.
    caller: Value,
}

impl Identity {
    /// `None` for a caller who is no administrator.
    pub async fn read(client: &Client) -> Outcome<Option<Self>> {
        let probe = client.0.call(Service::Identity, Method::GET, "/role_assignments?limit=1", &Value::Null).await?;
        if probe.status == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        let list = async |plural: &str| client.0.list(Service::Identity, &format!("/{plural}"), plural).await;
        let defaults =
            client.0.call(Service::LoadBalancer, Method::GET, "/lbaas/quotas/defaults", &Value::Null).await?;
        Ok(Some(Self {
            projects: list("projects").await?,
            roles: list("roles").await?,
            assignments: list("role_assignments").await?,
            quotas: client.0.list(Service::LoadBalancer, "/lbaas/quotas", "quotas").await?,
            caller: client.0.token().await.unwrap_or_default(),
            default_quotas: view_in(&defaults, "quota")?,
        }))
    }

    pub async fn require(client: &Client) -> Outcome<Self> {
        client.check_is_standalone("'projects'", "Keystone").await?;
        let refusal = || Failure(Exit::Failed, "only an administrator can apply a file that has 'projects'".into());
        Self::read(client).await?.ok_or_else(refusal)
    }

    /// With as much as `wanted` speaks of, or with all.
    pub fn as_part(&self, project: &Value, wanted: Option<&Part>) -> Part {
        let in_force = self.quotas.iter().find(|it| it["project_id"] == project["id"]).unwrap_or(&self.default_quotas);
        let given = wanted.and_then(Part::quota_fields).unwrap_or_default();
        let is_told = |name: &&str| in_force[name] != self.default_quotas[name] || !given[name].is_null();
        let names = Limited::ALL.map(Limited::as_str).into_iter().filter(is_told);
        let quotas = names.map(|name| (name, in_force[name].clone())).collect();

        let mut users: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for it in self.assignments_in(project).filter(|_| wanted.is_none_or(|wanted| wanted.users().is_some())) {
            users.entry(text(&it["user"]["name"]).into()).or_default().push(text(&it["role"]["name"]).into());
        }
        Part::of_project(project, quotas, &users)
    }

    fn assignments_in(&self, project: &Value) -> impl Iterator<Item = &Value> {
        self.assignments.iter().filter(|it| it["scope"]["project"]["id"] == project["id"])
    }

    fn is_callers_admin_role(&self, assignment: &Value) -> bool {
        assignment["user"]["id"] == self.caller["user"]["id"]
            && assignment["scope"]["project"]["id"] == self.caller["project"]["id"]
            && assignment["role"]["name"] == "admin"
    }

    fn role_id(&self, name: &str) -> Option<&str> {
        self.roles.iter().find(|role| role["name"] == name).map(|role| text(&role["id"]))
    }
}

pub struct Job<'a> {
    identity: &'a Identity,
    pub wanted: &'a Part,
    pub plan: Plan,
    pub present: Option<&'a Value>,
}

pub fn plan<'a>(file: &Path, all: &'a [Part], identity: &'a Identity) -> Outcome<Vec<Job<'a>>> {
    let job = |wanted: &'a Part| {
        for user in wanted.users().unwrap_or_default() {
            if let Some(role) = user.roles().iter().find(|role| identity.role_id(role).is_none()) {
                let fix = suggest(role, identity.roles.iter().map(|it| text(&it["name"])));
                return Err(user.mistake("role", format!("there is no role '{role}': {fix}")));
            }
        }
        let present = identity.projects.iter().find(|project| project["name"] == wanted.name());
        let part = present.map(|project| identity.as_part(project, Some(wanted)));
        let job = Job { identity, wanted, plan: Plan::new(wanted, part.as_ref())?, present };
        if job.lost_assignments().any(|it| identity.is_callers_admin_role(it)) {
            let me = text(&identity.caller["user"]["name"]);
            return Err(wanted.mistake("users", format!("this would lock you out: list {me} with the role admin")));
        }
        Ok(job)
    };
    all.iter().map(|wanted| job(wanted).map_err(|error| in_file(file, &error))).collect()
}

impl Job<'_> {
    /// Each as the words of a question.
    pub fn lost_roles(&self) -> impl Iterator<Item = String> {
        self.lost_assignments().map(|it| {
            let [user, role] = ["user", "role"].map(|part| text(&it[part]["name"]));
            format!("Take the role {role} in {} from {user}", self.wanted.name())
        })
    }

    fn lost_assignments(&self) -> impl Iterator<Item = &Value> {
        self.present.zip(self.wanted.users()).into_iter().flat_map(|(project, users)| {
            self.identity.assignments_in(project).filter(|it| {
                let user = users.iter().find(|user| it["user"]["name"] == user.name());
                user.is_none_or(|user| user.roles().iter().all(|role| it["role"]["name"] != **role))
            })
        })
    }

    pub async fn carry_out(&self, client: &Client) -> Outcome {
        if self.plan.diff.is_empty() {
            return Ok(());
        }
        let (method, path) = match self.present {
            Some(project) => (Method::PATCH, format!("/projects/{}", text(&project["id"]))),
            None => (Method::POST, "/projects".into()),
        };
        let reply = client.write(Service::Identity, method, &path, "project", self.wanted.project_fields()).await?;
        let project: Value = view_in(&reply, "project")?;
        // Before its users, who would otherwise have a moment without limits.
        if let Some(quotas) = self.wanted.quota_fields() {
            let path = format!("/lbaas/quotas/{}", text(&project["id"]));
            client.write(Service::LoadBalancer, Method::PUT, &path, "quota", quotas).await?.accepted()?;
        }
        match self.wanted.users() {
            Some(users) => self.set_roles(client, &project, users).await,
            None => Ok(()),
        }
    }

    /// A user who is no longer listed loses the roles there, and stays.
    async fn set_roles(&self, client: &Client, project: &Value, users: &[Part]) -> Outcome {
        let path = |user: &str, role: &str| format!("/projects/{}/users/{user}/roles/{role}", text(&project["id"]));
        let known = client.0.list(Service::Identity, "/users", "users").await?;
        let mut granted = Vec::new();
        for wanted in users {
            let user = match known.iter().find(|user| user["name"] == wanted.name()) {
                Some(user) => user.clone(),
                None => {
                    let fields = json!({ "name": wanted.name(), "default_project_id": project["id"] });
                    view_in(&client.write(Service::Identity, Method::POST, "/users", "user", fields).await?, "user")?
                }
            };
            let roles = wanted.roles();
            let roles = roles.iter().filter_map(|role| self.identity.role_id(role));
            granted.extend(roles.map(|role| path(text(&user["id"]), role)));
        }
        let path_of = |it: &Value| path(text(&it["user"]["id"]), text(&it["role"]["id"]));
        let before = Vec::from_iter(self.identity.assignments_in(project).map(path_of));
        for new in granted.iter().filter(|path| !before.contains(path)) {
            client.0.call(Service::Identity, Method::PUT, new, &Value::Null).await?.accepted()?;
        }
        for lost in self.lost_assignments() {
            client.delete(Service::Identity, &path_of(lost)).await?;
        }
        Ok(())
    }
}
