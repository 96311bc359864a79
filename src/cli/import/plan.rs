//! What will become of each of the source's load balancers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Context;
use serde_json::Value;

use super::Import;
use super::reader::Reader;
use super::references::ReferenceResolver;
use super::translation::{Prerequisite, Translation, differences, label};
use super::writer::Writer;
use crate::cli::json::text;
use crate::io::escape::escaped;
use crate::io::openstack::Service::{LoadBalancer, Network};

pub struct Entry {
    pub label: String,
    pub translation: Translation,
    pub action: ImportAction,
}

pub enum ImportAction {
    New(Vec<Prerequisite>),
    Present,
    Differs(Vec<String>),
    Left(String),
}

impl Entry {
    fn left(view: &Value, why: impl Into<String>) -> Self {
        Self { label: label(view), translation: Translation::default(), action: ImportAction::Left(why.into()) }
    }
}

pub struct Plan(pub Vec<Entry>);

impl Plan {
    pub async fn make(options: &Import, source: &Reader, here: &Reader, writer: &mut Writer) -> anyhow::Result<Self> {
        let mut entries = read(options, source).await?;
        let new_ids = options.subnet.iter().chain(&options.security_group).cloned().collect();
        for entry in &mut entries {
            entry.translation.replace_ids(&new_ids);
            writer.spared.add(&entry.translation);
        }
        let is_named = |entry: &Entry, name: &String| {
            entry.label == *name
                || entry.label.starts_with(&format!("{name} ("))
                || entry.label.ends_with(&format!(" ({name})"))
        };
        if let Some(name) = options.only.iter().find(|name| !entries.iter().any(|entry| is_named(entry, name))) {
            anyhow::bail!("the source shows no load balancer '{name}'");
        }
        entries.retain(|entry| options.only.is_empty() || options.only.iter().any(|name| is_named(entry, name)));

        let present = here.load_balancers(LoadBalancer).await?.unwrap_or_default();
        let present: BTreeMap<&str, &Value> = present.iter().map(|view| (text(&view["id"]), view)).collect();
        let parts = here.parts(LoadBalancer).await?;
        let mut resolver = ReferenceResolver::new(source, here).await?;
        for Entry { translation, action, .. } in
            entries.iter_mut().filter(|entry| matches!(entry.action, ImportAction::New(_)))
        {
            let found = async {
                resolver.match_flavor(translation).await?;
                let Some(view) = present.get(text(&translation.body["id"])) else {
                    let needs = resolver.prerequisites(translation).await?;
                    return resolver.yield_addresses(translation).await.map(|()| ImportAction::New(needs));
                };
                let found = parts
                    .translate(view)
                    .map_or_else(|why| vec![format!("here, {why}")], |it| differences(translation, &it));
                Ok(if found.is_empty() { ImportAction::Present } else { ImportAction::Differs(found) })
            };
            *action = found.await.unwrap_or_else(|error| ImportAction::Left(format!("{error:#}")));
            if let ImportAction::New(needs) = action
                && let Err(refusal) = writer.create(translation, needs, true).await?
            {
                *action = ImportAction::Left(refusal);
            }
        }
        Ok(Self(entries))
    }

    pub fn count(&self, is: fn(&ImportAction) -> bool) -> usize {
        self.0.iter().filter(|entry| is(&entry.action)).count()
    }

    /// How many stay behind, whole or in part.
    pub fn incomplete(&self) -> usize {
        let is_whole = |entry: &&Entry| {
            matches!(entry.action, ImportAction::New(_) | ImportAction::Present)
                && entry.translation.omissions.is_empty()
        };
        self.0.len() - self.0.iter().filter(is_whole).count()
    }
}

/// Every load balancer that the source shows, in any of its APIs.
async fn read(options: &Import, source: &Reader) -> anyhow::Result<Vec<Entry>> {
    let octavia = if options.neutron_lbaas { None } else { source.load_balancers(LoadBalancer).await? };
    let neutron = source.load_balancers(Network).await?;
    let v1 = source.list(Network, "/lb/pools", "pools").await?;
    let (service, views, others) = match (octavia, neutron) {
        (Some(views), others) => (LoadBalancer, views, others.unwrap_or_default()),
        (None, views) => {
            let views = views.or(v1.as_ref().map(|_| Vec::new()));
            (
                Network,
                views.context("the source has no such load-balancer API: check its catalog, region and interface")?,
                Vec::new(),
            )
        }
    };
    let parts = source.parts(service).await?;
    let ids = views.iter().map(|view| text(&view["id"])).collect::<BTreeSet<_>>();
    let entry = |view| match parts.translate(view) {
        Ok(translation) => Entry { label: label(view), translation, action: ImportAction::New(Vec::new()) },
        Err(why) => Entry::left(view, why),
    };
    let others = others.iter().filter(|view| !ids.contains(text(&view["id"])));
    let others = others.map(|view| Entry::left(view, "only neutron-lbaas has it: import it with --neutron-lbaas"));
    let v1 = v1.iter().flatten().map(|view| Entry::left(view, "it is a pool of LBaaS v1, which is not imported"));
    Ok(views
        .iter()
        .filter(|view| view["provisioning_status"] != "DELETED")
        .map(entry)
        .chain(others)
        .chain(v1)
        .collect())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut told = BTreeSet::new();
        for Entry { label, translation, action } in &self.0 {
            let (word, mut lines) = match action {
                ImportAction::New(needs) => {
                    let first_told = needs.iter().filter(|need| told.insert(&need.summary));
                    (
                        "new",
                        first_told
                            .map(|need| format!("brings the {}", need.summary))
                            .chain(translation.changes.clone())
                            .collect(),
                    )
                }
                ImportAction::Present => ("there", Vec::new()),
                ImportAction::Differs(differences) => ("differs", differences.clone()),
                ImportAction::Left(why) => ("cannot", vec![why.clone()]),
            };
            lines.extend(translation.omissions.iter().map(|omission| format!("leaves behind {omission}")));
            writeln!(f, "{word:8} {label}")?;
            lines.iter().try_for_each(|line| writeln!(f, "           {}", escaped(line)))?;
        }
        write!(
            f,
            "{} new, {} there already, {} different and left alone, {} that cannot be carried.",
            self.count(|action| matches!(action, ImportAction::New(_))),
            self.count(|action| matches!(action, ImportAction::Present)),
            self.count(|action| matches!(action, ImportAction::Differs(_))),
            self.count(|action| matches!(action, ImportAction::Left(_))),
        )
    }
}
