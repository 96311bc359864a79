//! The reference model: what the API should hold, worked out from the calls alone.
//!
//! It shares no code with the plugin. It knows resources by the unique names that the workload
//! gives them, and a deleted one is simply gone.

mod answers;
mod fields;
mod security;
mod tenancy;

use std::collections::{BTreeMap, BTreeSet};

use lbaasd_core::enum_with_all;
use serde_json::{Map, Value, json};

pub use self::fields::{monitors_for, pools_for, reads_http, rule_name, target_pools, transport};
pub use self::security::{IngressRule, RULED_PORTS};

pub type Name = String;
pub type Settings = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LoadBalancer,
    Listener,
    Pool,
    Member,
    Monitor,
    Policy,
    Rule,
    Catalog(Entry),
}

enum_with_all! {
    /// What load balancers draw on, without its being part of one.
    Entry { FlavorProfile, Flavor, ZoneProfile, Zone, Secret, Quota }
}

/// The project that is not the administrator's, and the name of its quota.
pub const TENANT: &str = "tenant";
pub const PAIR: &str = "ACTIVE_STANDBY";

pub fn object(value: Value) -> Settings {
    if let Value::Object(settings) = value { settings } else { Settings::new() }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: Kind,
    pub parent: Option<Name>,
    /// A reference to another resource is its name.
    pub settings: Settings,
    /// A batch renames the members that it keeps, while other calls for them are under way.
    pub former_names: Vec<Name>,
}

impl Resource {
    pub fn get(&self, field: &str) -> &Value {
        self.settings.get(field).unwrap_or(&Value::Null)
    }

    pub fn text(&self, field: &str) -> &str {
        self.get(field).as_str().unwrap_or_default()
    }

    pub fn is_enabled(&self) -> bool {
        self.get("admin_state_up") == true
    }
}

/// A call is a list of these, which all happen or none.
#[derive(Clone, Debug)]
pub enum Edit {
    Add {
        name: Name,
        kind: Kind,
        parent: Option<Name>,
        settings: Settings,
    },
    Set(Name, Settings),
    /// Makes a new pool the default of a listener that has none.
    Bind {
        listener: Name,
        pool: Name,
    },
    Remove {
        name: Name,
        cascade: bool,
    },
    /// These must be among its children of that kind, and the others go.
    KeepOnly {
        parent: Name,
        kind: Kind,
        names: Vec<Name>,
    },
    SetHostRoutes(Vec<Value>),
    AddIngressRule(IngressRule),
    RemoveIngressRule(IngressRule),
    /// By its id.
    RemoveSecurityGroup(String),
    /// The pool's members become these. One whose address and port are already there stays the same member.
    ReplaceMembers {
        pool: Name,
        members: Vec<(Name, Settings)>,
    },
    /// Draws on a catalog's entry, which must be there and enabled.
    Use {
        entry: Name,
        by: Name,
    },
    /// The tenant asks, and may only change a load balancer of its own.
    AsTenant(Name),
    /// The tenant asks for what only an administrator may.
    Forbidden,
    /// Breaks a rule of the API.
    Invalid,
    /// May be refused with this status, for reasons that the model does not follow.
    MayFail(u16),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    pub resources: BTreeMap<Name, Resource>,
    /// How much has gone with deleted load balancers. It counts against a quota until their hosts let go.
    pub leaving: usize,
    /// Those of the VIPs' subnet.
    pub host_routes: Vec<Value>,
    pub ingress_rules: BTreeSet<IngressRule>,
}

pub struct Prediction {
    /// The model after the call, if it may be accepted.
    pub accepted: Option<Model>,
    /// The statuses with which it may be refused.
    pub refusals: BTreeSet<u16>,
}

/// What is deleted answers 409 until its host has dropped it, and 404 from then on.
const GONE: &[u16] = &[404, 409];
type Expected = Result<(), &'static [u16]>;

impl Model {
    pub fn predict(&self, edits: &[Edit]) -> Prediction {
        let mut after = self.clone();
        let mut refusals = BTreeSet::new();
        let mut allowed = true;
        for edit in edits {
            match edit {
                Edit::MayFail(status) => refusals.extend([status]),
                // A deletion that has gone to ERROR may be asked for again.
                Edit::Remove { name, .. } if after.present_name(name).is_none() => refusals.extend(GONE),
                _ => after.check_tenancy(edit).and_then(|()| after.apply(edit)).unwrap_or_else(|statuses| {
                    allowed = false;
                    refusals.extend(statuses);
                }),
            }
        }
        self.within_quota(Prediction { accepted: allowed.then_some(after), refusals })
    }

    pub fn children<'a>(&'a self, parent: &'a str, kind: Kind) -> impl Iterator<Item = (&'a Name, &'a Resource)> {
        self.resources
            .iter()
            .filter(move |(_, resource)| resource.kind == kind && resource.parent.as_deref() == Some(parent))
    }

    fn apply(&mut self, edit: &Edit) -> Expected {
        match edit {
            Edit::Add { name, kind, parent, settings } => {
                parent.iter().try_for_each(|parent| self.resources.get(parent).map(drop).ok_or(GONE))?;
                self.resources.insert(
                    name.clone(),
                    Resource {
                        kind: *kind,
                        parent: parent.clone(),
                        settings: kind.defaults().clone(),
                        former_names: Vec::new(),
                    },
                );
                self.set(name, settings)
            }
            Edit::Set(name, settings) => self.set(&self.present_name(name).ok_or(GONE)?, settings),
            Edit::Bind { listener, pool } => match self.resources.get(listener).ok_or(GONE)?.get("default_pool_id") {
                Value::Null => self.set(listener, &object(json!({ "default_pool_id": pool }))),
                _ => Err(&[409]),
            },
            Edit::Remove { name, .. }
                if self.resources.values().any(|it| target_pools(&it.settings).any(|(pool, _)| pool == name)) =>
            {
                Err(&[409])
            }
            Edit::Remove { name, cascade } => self.remove(&self.present_name(name).ok_or(GONE)?, *cascade),
            Edit::ReplaceMembers { pool, members } => self.replace_members(pool, members),
            Edit::KeepOnly { parent, kind, names } => {
                let present: Vec<Name> = self.children(parent, *kind).map(|(name, _)| name.clone()).collect();
                if !names.iter().all(|name| present.contains(name)) {
                    return Err(&[400]);
                }
                let mut unlisted = present.into_iter().filter(|name| !names.contains(name));
                unlisted.try_for_each(|name| self.apply(&Edit::Remove { name, cascade: false }))
            }
            Edit::SetHostRoutes(routes) => {
                self.host_routes.clone_from(routes);
                Ok(())
            }
            Edit::AddIngressRule(rule) => self.ingress_rules.insert(rule.clone()).then_some(()).ok_or(&[409]),
            Edit::RemoveIngressRule(rule) => self.ingress_rules.remove(rule).then_some(()).ok_or(&[404]),
            Edit::RemoveSecurityGroup(id) => self.remove_security_group(id),
            Edit::Invalid => Err(&[400, 404, 409]),
            Edit::MayFail(_) | Edit::Use { .. } | Edit::AsTenant(_) | Edit::Forbidden => Ok(()),
        }
    }

    fn present_name(&self, name: &Name) -> Option<Name> {
        self.resources
            .iter()
            .find(|(present, resource)| *present == name || resource.former_names.contains(name))
            .map(|(name, _)| name.clone())
    }

    fn set(&mut self, name: &str, settings: &Settings) -> Expected {
        let had_a_pairs_flavor = self.has_a_pairs_flavor(name);
        let resource = self.resources.get_mut(name).ok_or(GONE)?;
        for (field, default) in resource.kind.defaults() {
            if let Some(value) = settings.get(field) {
                resource.settings.insert(field.clone(), if value.is_null() { default } else { value }.clone());
            }
        }
        resource.apply_implied();
        if let Some(listener) = resource.parent.clone().filter(|_| resource.kind == Kind::Policy) {
            self.renumber(&listener, Some(name));
        }
        if self.has_a_pairs_flavor(name) != had_a_pairs_flavor && !settings.contains_key("topology") {
            self.set(name, &object(json!({ "topology": if had_a_pairs_flavor { "SINGLE" } else { PAIR } })))?;
        }
        self.check(name)
    }

    /// The policy that was `moved` takes the position that it asks for, and the rest close up.
    fn renumber(&mut self, listener: &str, moved: Option<&str>) {
        let mut order: Vec<_> = self
            .children(listener, Kind::Policy)
            .map(|(name, policy)| (policy.get("position").as_u64(), name.clone()))
            .collect();
        order.sort();
        if let Some(entry) =
            order.iter().position(|(_, name)| Some(name.as_str()) == moved).map(|index| order.remove(index))
        {
            order.insert((entry.0.unwrap_or(1) as usize - 1).min(order.len()), entry);
        }
        for (position, (_, name)) in (1..).zip(order) {
            self.resources
                .entry(name)
                .and_modify(|policy| drop(policy.settings.insert("position".into(), json!(position))));
        }
    }

    fn check(&self, name: &str) -> Expected {
        let resource = &self.resources[name];
        let parent = resource.parent.as_ref().map_or(resource, |parent| &self.resources[parent]);
        let listener = if resource.kind == Kind::Policy { parent } else { resource };
        let protocol = listener.text("protocol");
        if resource.kind == Kind::Policy && !reads_http(protocol) && protocol != "HTTPS" {
            return Err(&[501]);
        }
        if self.needs_to_decrypt(resource) || resource.get("h2c") == true && resource.get("tls_enabled") == true {
            return Err(&[400]);
        }
        let targets = target_pools(&resource.settings).map(|(pool, _)| pool);
        for pool in targets.chain(resource.get("default_pool_id").as_str()) {
            let pool = self.resources.get(pool).filter(|pool| pool.parent == listener.parent).ok_or(GONE)?;
            if !pools_for(listener.text("protocol")).contains(&pool.text("protocol")) {
                return Err(&[400]);
            }
        }
        if resource.kind == Kind::Monitor && !monitors_for(parent.text("protocol")).contains(&resource.text("type")) {
            return Err(&[400]);
        }
        let clashes = |other: &Resource| match resource.kind {
            Kind::Listener => {
                other.get("protocol_port") == resource.get("protocol_port")
                    && transport(other.text("protocol")) == transport(resource.text("protocol"))
            }
            Kind::Member => is_same_member(&other.settings, &resource.settings),
            kind => kind == Kind::Monitor,
        };
        let mut siblings = self.children(resource.parent.as_deref().unwrap_or_default(), resource.kind);
        if siblings.any(|(other, sibling)| other != name && clashes(sibling)) { Err(&[409]) } else { Ok(()) }
    }

    /// Whether it is a policy or a rule of a listener that passes TLS through, and asks for more than that can do.
    fn needs_to_decrypt(&self, part: &Resource) -> bool {
        let parent_of = |child: &Resource| self.resources.get(child.parent.as_ref()?);
        let (listener, field, possible): (_, _, &[&str]) = match part.kind {
            Kind::Policy => (parent_of(part), "action", &["REJECT", "REDIRECT_TO_POOL", "REDIRECT_TO_POOLS"]),
            Kind::Rule => (parent_of(part).and_then(parent_of), "type", &["HOST_NAME", "SOURCE_ADDRESS"]),
            _ => return false,
        };
        listener.is_some_and(|it| it.text("protocol") == "HTTPS") && !possible.contains(&part.text(field))
    }

    fn remove(&mut self, name: &str, cascade: bool) -> Expected {
        let children: Vec<Name> = self
            .resources
            .iter()
            .filter(|(_, child)| child.parent.as_deref() == Some(name))
            .map(|(name, _)| name.clone())
            .collect();
        let removed = self.resources.remove(name).ok_or(GONE)?;
        if let Some(parent) = &removed.parent {
            self.renumber(parent, None);
        }
        if removed.kind == Kind::LoadBalancer && !cascade && !children.is_empty() {
            return Err(&[400]);
        }
        for listener in self.resources.values_mut().filter(|resource| resource.get("default_pool_id") == name) {
            listener.settings.insert("default_pool_id".into(), Value::Null);
        }
        let before = self.resources.len() + 1;
        children.iter().try_for_each(|child| self.remove(child, true))?;
        if removed.get("project_id") == TENANT {
            self.leaving += before - self.resources.len();
        }
        Ok(())
    }

    fn replace_members(&mut self, pool: &Name, members: &[(Name, Settings)]) -> Expected {
        self.resources.get(pool).ok_or(GONE)?;
        let is_member =
            |_: &Name, resource: &mut Resource| resource.kind == Kind::Member && resource.parent.as_ref() == Some(pool);
        let before: Vec<(Name, Resource)> = self.resources.extract_if(.., is_member).collect();
        for (name, settings) in members {
            let kept = before.iter().find(|(_, member)| is_same_member(&member.settings, settings));
            let mut settings = settings.clone();
            settings.extend(
                kept.iter()
                    .flat_map(|(_, kept)| ["tags", "subnet_id"].map(|field| (field.into(), kept.get(field).clone()))),
            );
            self.apply(&Edit::Add { name: name.clone(), kind: Kind::Member, parent: Some(pool.clone()), settings })?;
            if let Some((member, (old_name, kept))) = self.resources.get_mut(name).zip(kept) {
                member.former_names = kept.former_names.iter().chain([old_name]).cloned().collect();
            }
        }
        Ok(())
    }

    /// The first way in which two models differ, in words.
    pub fn difference(&self, api: &Self) -> Option<String> {
        if self.host_routes != api.host_routes {
            return Some(format!("the host routes should be {:?}, not {:?}", self.host_routes, api.host_routes));
        }
        if self.ingress_rules != api.ingress_rules {
            return Some(format!("the rules should be {:?}, not {:?}", self.ingress_rules, api.ingress_rules));
        }
        let name = self
            .resources
            .keys()
            .chain(api.resources.keys())
            .find(|name| self.resources.get(*name) != api.resources.get(*name))?;
        let show = |model: &Self| {
            model.resources.get(name).map_or("nothing".into(), |resource| json!(resource.settings).to_string())
        };
        Some(format!("{name} should be {}, and the API shows {}", show(self), show(api)))
    }
}

fn is_same_member(one: &Settings, other: &Settings) -> bool {
    ["address", "protocol_port"].iter().all(|field| one.get(*field) == other.get(*field))
}
