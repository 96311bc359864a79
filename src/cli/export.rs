//! `lbaasd export`.

use std::collections::BTreeSet;

use anyhow::Context;

use super::client::Api;
use super::import::draft::text;
use super::manifest::{Manifest, Part};
use super::terminal::say;
use super::{Exit, Failure, Outcome};

pub async fn run(api: &Api, names: &[String], json: bool) -> Outcome {
    let directory = api.directory().await?;
    let views = match names {
        [] => directory
            .all
            .iter()
            .filter(|it| directory.is_own(it) && it["provisioning_status"] != "PENDING_DELETE")
            .collect(),
        _ => names.iter().map(|name| directory.find(name)).collect::<Outcome<Vec<_>>>()?,
    };
    let mut load_balancers = Vec::new();
    let mut seen = BTreeSet::new();
    for view in views.into_iter().filter(|view| seen.insert(text(&view["id"]))) {
        let id = text(&view["id"]);
        let name = text(&view["name"]);
        // `apply` has to find it again.
        let is_known_by_name = matches!(directory.own(name), Ok(Some(found)) if found["id"] == id);
        load_balancers.push(Part::of_tree(&api.tree(id).await?, if is_known_by_name { name } else { id }));
    }
    for catalog in BTreeSet::from_iter(load_balancers.iter().flat_map(Part::catalogs)) {
        let known = api.catalog(catalog).await?;
        load_balancers.iter_mut().try_for_each(|part| part.ids_to_names(catalog, &known)).context("cannot export")?;
    }
    let manifest = Manifest { load_balancers };
    let file = match json {
        true => serde_json::to_string_pretty(&manifest).context("cannot write JSON")?,
        false => manifest.yaml().context("cannot write YAML")?,
    };
    // A full disk must not pass for a whole export.
    if file.lines().all(say) { Ok(()) } else { Err(Failure(Exit::Failed, "the output was cut short".into())) }
}
