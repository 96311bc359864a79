//! Between a file's terms and the API's: its trees, its ids and its refusals.

use std::collections::{BTreeMap, BTreeSet};

use lbaasd_core::model::Topology;
use serde_json::Value;
use uuid::Uuid;

use super::settings::{Catalog, Kind};
use super::{FileError, Part, suggest};
use crate::cli::json::{items, text};

/// What a file calls one of these views: its name, or its id where the name does not tell it from the others.
fn handle<'a>(view: &'a Value, all: &[Value]) -> &'a str {
    let is_unique = !text(&view["name"]).is_empty() && all.iter().filter(|it| it["name"] == view["name"]).count() == 1;
    text(&view[if is_unique { "name" } else { "id" }])
}

/// Puts names in the place of ids, in words for people.
pub fn with_names(words: &str, all: &[Value]) -> String {
    let named = all.iter().filter(|view| words.contains(text(&view["id"])));
    named.fold(words.into(), |words, view| words.replace(text(&view["id"]), handle(view, all)))
}

impl Part {
    /// From `GET loadbalancers/ID/tree`.
    pub fn of_tree(tree: &Value, name: &str) -> Self {
        let pools = tree["pools"].as_array().map_or(&[][..], Vec::as_slice);
        let handles = pools.iter().map(|pool| (text(&pool["id"]), handle(pool, pools))).collect();
        let mut part = Self::of_view(Kind::LoadBalancer, tree, &handles);
        part.values.insert("name", name.into());
        part
    }

    /// Of two readings from the API: whether they have the same parts, with the same settings.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.id, &self.values, self.children.len()) == (&other.id, &other.values, other.children.len())
            && self.children.iter().zip(&other.children).all(|(own, other)| own.is_same_as(other))
    }

    pub(super) fn of_view(kind: Kind, view: &Value, pools: &BTreeMap<&str, &str>) -> Self {
        let mut part = Self { id: text(&view["id"]).into(), ..Self::new(kind, 0) };
        for setting in kind.settings() {
            let value = &view[setting.field];
            if let Some(weighted) = value.as_array().filter(|_| setting.name == "pools") {
                let weight = |it: &Value| Some((pools.get(text(&it["pool_id"]))?.to_string(), it["weight"].clone()));
                part.set(setting, weighted.iter().filter_map(weight).collect());
                continue;
            }
            let pool = match (kind, setting.name) {
                (Kind::Pool, "name") => pools.get(&*part.id),
                (_, "pool") => pools.get(text(value)),
                _ => None,
            };
            match pool {
                Some(pool) => part.set(setting, (*pool).into()),
                None if value.is_null() => {}
                None => part.set(setting, (setting.read)(value.clone()).unwrap_or_else(|_| value.clone())),
            }
        }
        for child in kind.children() {
            let nested = &view[child.field()];
            let views = items(nested).chain(Some(nested).filter(|it| it.is_object()));
            let views = views.filter(|view| view["resolved_from"].is_null());
            part.children.extend(views.map(|view| Self::of_view(*child, view, pools)));
        }
        part
    }

    /// A new load balancer that names no subnet goes in the one that a new store starts with, or in the only one.
    pub fn choose_subnet(&mut self, usable: &[Value]) -> Result<(), FileError> {
        let name = match usable {
            _ if self.text("subnet").parse::<Uuid>().is_ok() => return Ok(()),
            [] => {
                let words =
                    "your project has no network: declare one under 'networks', or ask an administrator to share one";
                return Err(self.mistake("subnet", words));
            }
            [only] => handle(only, usable),
            _ => "default",
        };
        self.values.entry("subnet").or_insert_with(|| name.into());
        Ok(())
    }

    /// For `export`: a single with no flavor is what a file gets anyway.
    pub fn drop_usual_topology(&mut self) {
        if self.text("topology") == Topology::Single.as_str() && !self.values.contains_key("flavor") {
            self.values.remove("topology");
        }
    }

    /// Whether it, or any of its parts, is on that subnet.
    pub fn uses_subnet(&self, id: &str) -> bool {
        self.text("subnet") == id || self.children.iter().any(|child| child.uses_subnet(id))
    }

    /// Those that it names anything in.
    pub fn catalogs(&self) -> BTreeSet<Catalog> {
        let own = self.values.keys().filter_map(|name| self.kind.setting(name)?.catalog);
        own.chain(self.children.iter().flat_map(Self::catalogs)).collect()
    }

    pub fn names_to_ids(&mut self, catalog: Catalog, all: &[Value]) -> Result<(), FileError> {
        self.translate(catalog, &|setting, given| match Vec::from_iter(all.iter().filter(|it| it["name"] == given))[..]
        {
            _ if let Ok(id) = Uuid::try_parse(given) => Ok(id.to_string()),
            [one] => Ok(text(&one["id"]).into()),
            [] => {
                let fix = suggest(given, all.iter().map(|it| handle(it, all)));
                Err(format!("there is no {setting} '{given}', so set '{setting}' to another: {fix}"))
            }
            _ => Err(format!("several {setting}s are named '{given}': give an id")),
        })
    }

    pub fn ids_to_names(&mut self, catalog: Catalog, all: &[Value]) -> Result<(), FileError> {
        self.translate(catalog, &|_, id| {
            Ok(all.iter().find(|it| it["id"] == id).map_or(id, |it| handle(it, all)).into())
        })
    }

    fn translate(
        &mut self,
        catalog: Catalog,
        translate: &impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<(), FileError> {
        for name in self.kind.settings().iter().filter(|it| it.catalog == Some(catalog)).map(|it| it.name) {
            if let Some(given) = self.values.get(name) {
                let other = translate(name, text(given)).map_err(|words| self.mistake(name, words))?;
                self.values.insert(name, other.into());
            }
        }
        self.children.iter_mut().try_for_each(|child| child.translate(catalog, translate))
    }

    /// Lays a mistake at the line of a listener's certificate.
    pub fn blame_certificate(&self, port: u16, reference: &str, words: String) -> FileError {
        let listener =
            self.all(Kind::Listener).find(|it| *it.get("port") == port && it.values.contains_key("certificate"));
        let listener = listener.unwrap_or(self);
        match listener.certificates.iter().find(|(pem, _)| *pem.reference() == *reference) {
            Some((_, line)) => FileError { line: *line, words },
            None if listener.text("certificate") == reference => listener.mistake("certificate", words),
            None => listener.mistake("sni_container_refs", words),
        }
    }

    /// Lays the API's refusal at its line. A request lists the parts in the file's order, so its paths lead there.
    pub fn blame(&self, refusal: &str) -> FileError {
        // A plain quote may also be an apostrophe.
        let quoted = refusal.strip_prefix('\'').or(refusal.split_once(" '").map(|(_, rest)| rest));
        let path = quoted.and_then(|rest| rest.split('\'').next()).unwrap_or_default();
        let mut part = self;
        for step in path.split('.') {
            let (field, index) = step.trim_end_matches(']').split_once('[').unwrap_or((step, "0"));
            let mut children = part.children.iter().filter(|child| child.kind.field() == field);
            if let Some(child) = index.parse().ok().and_then(|index| children.nth(index)) {
                part = child;
            } else if field == "certificates" {
                return part.mistake(field, refusal.trim_start_matches("Invalid input: ").replacen(path, field, 1));
            } else if let Some(setting) = part.kind.settings().iter().find(|setting| setting.field == field) {
                let words = refusal.trim_start_matches("Invalid input: ").replacen(path, setting.name, 1);
                return part.mistake(setting.name, words);
            }
        }
        part.mistake("", format!("the {} was refused: {refusal}", part.label()))
    }
}
