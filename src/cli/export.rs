//! `lbaasd export`.

use std::collections::BTreeSet;

use anyhow::Context;
use lbaasd_core::model::ProvisioningStatus;

use super::apply::networks::Network;
use super::apply::projects::Identity;
use super::client::Client;
use super::json::text;
use super::manifest::{Manifest, Part};
use super::terminal::say;
use super::{Exit, Failure, Outcome};

pub async fn run(client: &Client, names: &[String], json: bool) -> Outcome {
    let directory = client.directory().await?;
    let views = match names {
        [] => directory
            .all
            .iter()
            .filter(|it| directory.is_own(it) && it.resource.provisioning_status != ProvisioningStatus::PendingDelete)
            .map(|it| &**it)
            .collect(),
        _ => names.iter().map(|name| directory.find(name)).collect::<Outcome<Vec<_>>>()?,
    };
    let mut load_balancers = Vec::new();
    let mut seen = BTreeSet::new();
    for view in views.into_iter().filter(|view| seen.insert(&view.resource.id)) {
        let id = view.resource.id.as_str();
        let name = &*view.resource.name;
        // `apply` has to find it again.
        let is_known_by_name = matches!(directory.own(name), Ok(Some(found)) if found.resource.id == id);
        load_balancers.push(Part::of_tree(&client.tree(id).await?.json, if is_known_by_name { name } else { id }));
    }
    for catalog in BTreeSet::from_iter(load_balancers.iter().flat_map(Part::catalogs)) {
        let known = client.catalog(catalog).await?;
        load_balancers.iter_mut().try_for_each(|part| part.ids_to_names(catalog, &known)).context("cannot export")?;
    }
    load_balancers.iter_mut().for_each(Part::drop_usual_topology);
    let mut manifest = Manifest { load_balancers: Some(load_balancers), ..Manifest::default() };
    if names.is_empty() && client.is_standalone().await? {
        let networks = Network::all(client).await?;
        let networks = networks.iter().filter(|it| it.belongs_in_a_file(&networks)).filter_map(Network::as_part);
        manifest.networks = Some(networks.collect()).filter(|all: &Vec<_>| !all.is_empty());
        if let Some(identity) = Identity::read(client).await? {
            let others = identity.projects.iter().filter(|it| !directory.is_own_project(text(&it["id"])));
            let others = others.map(|project| identity.as_part(project, None));
            manifest.projects = Some(others.collect()).filter(|all: &Vec<_>| !all.is_empty());
        }
    }
    let file = match json {
        true => serde_json::to_string_pretty(&manifest).context("cannot write JSON")?,
        false => manifest.yaml().context("cannot write YAML")?,
    };
    // A full disk must not pass for a whole export.
    if file.lines().all(say) { Ok(()) } else { Err(Failure(Exit::Failed, "the output was cut short".into())) }
}
