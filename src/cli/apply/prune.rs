//! `apply --prune`: deleting what the file's lists do not name.

use serde_json::{Value, json};

use super::load_balancers::Job;
use super::networks::Network;
use super::projects::Identity;
use crate::cli::client::{Client, Directory};
use crate::cli::delete::delete_all;
use crate::cli::json::text;
use crate::cli::manifest::{Manifest, Part};
use crate::cli::views::{LoadBalancer, WithJson};
use crate::cli::{Exit, Failure, Outcome, Wait};
use crate::io::openstack::Service;

#[derive(Default)]
pub struct Unlisted<'a> {
    load_balancers: Vec<&'a LoadBalancer>,
    networks: Vec<&'a Network>,
    projects: Vec<&'a Value>,
}

fn lacks(list: &Option<Vec<Part>>, name: &str) -> bool {
    list.as_ref().is_some_and(|list| list.iter().all(|part| part.name() != name))
}

impl<'a> Unlisted<'a> {
    /// Only the caller's own load balancers and networks, and never the caller's own project.
    pub fn find(
        manifest: &Manifest,
        jobs: &[Job],
        directory: &'a Directory,
        networks: &'a [Network],
        identity: Option<&'a Identity>,
    ) -> Outcome<Self> {
        let mut unlisted = Self::default();
        for view in directory.all.iter().filter(|view| manifest.load_balancers.is_some() && directory.is_own(view)) {
            if jobs.iter().all(|job| job.id() != Some(&view.resource.id)) {
                unlisted.load_balancers.push(view);
            }
        }
        let is_of_a_file = |network: &&Network| network.belongs_in_a_file(networks);
        unlisted
            .networks
            .extend(networks.iter().filter(is_of_a_file).filter(|it| lacks(&manifest.networks, it.name())));
        // An announced one goes before the networks that it is announced over.
        unlisted.networks.sort_by_key(|network| !network.is_announced());
        let stays = |view: &&WithJson<LoadBalancer>| {
            unlisted.load_balancers.iter().all(|pruned| pruned.resource.id != view.resource.id)
        };
        for view in directory.all.iter().filter(stays) {
            if let Some(network) = unlisted.networks.iter().find(|it| view.json["vip_network_id"] == it.id()) {
                let (name, user) = (network.name(), directory.full_name(view));
                let words = format!("the file lacks the network {name}, which {user} still uses: delete that first");
                return Err(Failure(Exit::FileError, words));
            }
        }

        for project in identity.iter().flat_map(|identity| &identity.projects) {
            let (id, name) = (text(&project["id"]), text(&project["name"]));
            if directory.is_own_project(id) || !lacks(&manifest.projects, name) {
                continue;
            }
            if let Some(view) = directory.all.iter().find(|view| *view.project_id == *id) {
                let owned = directory.full_name(view);
                let words = format!("the file lacks the project {name}, which still has {owned}: delete that first");
                return Err(Failure(Exit::FileError, words));
            }
            unlisted.projects.push(project);
        }
        Ok(unlisted)
    }

    pub fn labels(&self) -> Vec<String> {
        let load_balancer = |it: &&LoadBalancer| {
            format!("load balancer {} at {} in {}", it.resource.name_or_id(), it.vip_address, it.project())
        };
        let networks = self.networks.iter().map(|network| format!("network {}", network.name()));
        let projects = self.projects.iter().map(|project| format!("project {}", text(&project["name"])));
        self.load_balancers.iter().map(load_balancer).chain(networks).chain(projects).collect()
    }

    pub fn summary(&self) -> Value {
        let load_balancer = |it: &&LoadBalancer| json!({ "name": *it.resource.name, "id": it.resource.id });
        json!({
            "load_balancers": Value::from_iter(self.load_balancers.iter().map(load_balancer)),
            "networks": Value::from_iter(self.networks.iter().map(|it| json!({ "name": it.name() }))),
            "projects": Value::from_iter(self.projects.iter().map(|it| json!({ "name": it["name"], "id": it["id"] }))),
        })
    }

    pub async fn delete(&self, client: &Client, wait: &Wait) -> Outcome {
        delete_all(client, &self.load_balancers, wait).await?;
        for network in &self.networks {
            let failed = |Failure(exit, words)| Failure(exit, format!("the network {} stays. {words}", network.name()));
            client.delete(Service::Network, &network.path()).await.map_err(failed)?;
        }
        for project in &self.projects {
            let id = text(&project["id"]);
            client.delete(Service::Identity, &format!("/projects/{id}")).await?;
            client.delete(Service::LoadBalancer, &format!("/lbaas/quotas/{id}")).await?;
        }
        Ok(())
    }
}
