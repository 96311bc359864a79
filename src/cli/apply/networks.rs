//! Making the networks of a file what it says. Each is a network with one subnet, and both have its name.

use std::path::Path;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{in_file, is_about_the_file};
use crate::cli::Outcome;
use crate::cli::client::{Client, view_in};
use crate::cli::json::text;
use crate::cli::manifest::{Catalog, Part, Plan, suggest, with_names};
use crate::cli::terminal::tell;
use crate::io::openstack::Service;

/// One of the caller's project, as Neutron shows it.
#[derive(Clone)]
pub struct Network {
    view: Value,
    subnets: Vec<Value>,
}

impl Network {
    pub async fn all(client: &Client) -> Outcome<Vec<Self>> {
        let project = client.0.project().await?;
        let subnets = client.catalog(Catalog::Subnets).await?;
        let mut views = client.0.list(Service::Network, "/networks", "networks").await?;
        let known = views.clone();
        for over in views.iter_mut().filter_map(|view| view.pointer_mut("/bgp/over")?.as_array_mut()).flatten() {
            *over = with_names(text(over), &known).into();
        }
        views.retain(|view| project.iter().all(|project| view["project_id"] == **project));
        let with_subnets = |view: Value| {
            let subnets = subnets.iter().filter(|subnet| subnet["network_id"] == view["id"]).cloned().collect();
            Self { view, subnets }
        };
        Ok(views.into_iter().map(with_subnets).collect())
    }

    pub fn name(&self) -> &str {
        text(&self.view["name"])
    }

    pub fn id(&self) -> &str {
        text(&self.view["id"])
    }

    pub fn path(&self) -> String {
        format!("/networks/{}", self.id())
    }

    pub fn is_announced(&self) -> bool {
        self.view["announced"] == true
    }

    /// Whether `export` writes it and `--prune` may delete it. A store starts with `default`, and a file knows a
    /// network by its name.
    pub fn belongs_in_a_file(&self, all: &[Self]) -> bool {
        let is_alone = all.iter().filter(|other| other.name() == self.name()).count() == 1;
        self.name() != "default" && is_alone && self.as_part().is_some()
    }

    /// `None` for one that a file cannot describe whole.
    pub fn as_part(&self) -> Option<Part> {
        let [subnet] = &self.subnets[..] else { return None };
        let fits = !self.name().is_empty() && subnet["name"] == self.name() && self.view["router:external"] != true;
        fits.then(|| Part::of_network(&self.view, Some(subnet)))
    }

    /// The one that a file means: by its name, or else the only one.
    fn subnet(&self) -> Option<&Value> {
        let only = self.subnets.first().filter(|_| self.subnets.len() == 1);
        self.subnets.iter().find(|subnet| subnet["name"] == self.name()).or(only)
    }
}

pub struct Job<'a> {
    file: &'a Path,
    pub wanted: &'a Part,
    pub plan: Plan,
    pub present: Option<Network>,
}

pub fn plan<'a>(file: &'a Path, all: &'a [Part], present: &[Network]) -> Outcome<Vec<Job<'a>>> {
    let job = |wanted: &'a Part| {
        let named = Vec::from_iter(present.iter().filter(|network| network.name() == wanted.name()));
        if named.len() > 1 {
            return Err(wanted.mistake("name", format!("several networks are named '{}': rename one", wanted.name())));
        }
        let names = || all.iter().map(Part::name).chain(present.iter().map(Network::name));
        let is_known = |over: &&str| names().any(|name| name == *over) || Uuid::try_parse(over).is_ok();
        if let Some(over) = wanted.announced_over().find(|over| !is_known(over)) {
            return Err(wanted.mistake("bgp", format!("there is no network '{over}': {}", suggest(over, names()))));
        }
        let present = named.first().copied().cloned();
        // One that lacks its subnet is finished as if it were new.
        let part = present.as_ref().and_then(|it| Some(Part::of_network(&it.view, Some(it.subnet()?))));
        Ok(Job { file, wanted, plan: Plan::new(wanted, part.as_ref())?, present })
    };
    // An announced one needs the networks that it is announced over.
    let mut in_order = Vec::from_iter(all);
    in_order.sort_by_key(|wanted| wanted.is_announced());
    in_order.into_iter().map(|wanted| job(wanted).map_err(|error| in_file(file, &error))).collect()
}

/// The subnets that these will make, each with an id that stands in for its own.
pub fn subnets_to_come(jobs: &[Job]) -> Vec<Value> {
    let new = jobs.iter().filter(|job| job.present.as_ref().and_then(Network::subnet).is_none());
    (1..).zip(new).map(|(number, job)| json!({ "id": Uuid::from_u128(number), "name": job.wanted.name() })).collect()
}

impl Job<'_> {
    /// Adds to `made` the path of a network that it has made.
    pub async fn carry_out(&self, client: &Client, made: &mut Vec<String>) -> Outcome {
        if self.plan.diff.is_empty() {
            return Ok(());
        }
        let was_announced = self.present.as_ref().is_some_and(Network::is_announced);
        let mut fields = self.wanted.network_fields(self.present.is_none(), was_announced);
        if self.wanted.is_announced() {
            let known = Network::all(client).await?;
            let id_of = |over| known.iter().find(|it| it.name() == over).map_or(over, Network::id);
            fields["bgp"]["over"] = self.wanted.announced_over().map(id_of).collect();
        }
        let view = self.save(client, "network", self.present.as_ref().map(|it| &it.view), fields).await?;
        let id = text(&view["id"]);
        made.extend(self.present.is_none().then(|| format!("/networks/{id}")));
        let subnet = self.present.as_ref().and_then(Network::subnet);
        let mut fields = self.wanted.subnet_fields(subnet.is_none().then_some(id));
        if let Some(subnet) = subnet {
            fields["name"] = subnet["name"].clone();
        }
        self.save(client, "subnet", subnet, fields).await?;
        if self.wanted.is_announced() {
            let name = self.wanted.name();
            tell(&format!("The BGP sessions of {name} are not waited for. `lbaasd hosts` shows whether they are up."));
        }
        Ok(())
    }

    async fn save(&self, client: &Client, noun: &str, present: Option<&Value>, fields: Value) -> Outcome<Value> {
        let (method, path) = match present {
            Some(view) => (Method::PUT, format!("/{noun}s/{}", text(&view["id"]))),
            None => (Method::POST, format!("/{noun}s")),
        };
        let reply = client.write(Service::Network, method, &path, noun, fields).await?;
        if is_about_the_file(&reply) {
            return Err(in_file(self.file, &self.wanted.blame(&reply.message())));
        }
        if reply.status == StatusCode::FORBIDDEN {
            let words = "this was refused: only an administrator may set 'physical', 'vlan', 'bgp' or 'shared'";
            return Err(in_file(self.file, &self.wanted.mistake("", words)));
        }
        view_in(&reply, noun)
    }
}
