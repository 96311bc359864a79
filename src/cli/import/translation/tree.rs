//! One load balancer with all its parts, as the one request that makes it.

use std::collections::{BTreeMap, BTreeSet};

use lbaasd_core::api::{HttpCheckFields, NewLoadBalancer, Request, field_names, parse_verbatim};
use lbaasd_core::model::{Fields, FromField, Id, Member, MemberId, Provider, SecretUrl};
use serde_json::Value;

use super::shapes::{self, Shape};
use super::{is_blank, items, items_mut, label, pick, text};

/// Listeners, pools and all below them, as Octavia or neutron-lbaas v2 shows them.
#[derive(Default)]
pub struct Parts(BTreeMap<String, Value>);

/// One of the source's load balancers in the terms of our API.
#[derive(Debug, Default)]
pub struct Translation {
    /// Of the request that creates it.
    pub body: Value,
    /// Settings that stay behind, each with the reason.
    pub omissions: Vec<String>,
    /// What comes along, but not quite as it was.
    pub changes: Vec<String>,
}

impl Extend<Value> for Parts {
    fn extend<I: IntoIterator<Item = Value>>(&mut self, views: I) {
        self.0.extend(views.into_iter().map(|view| (text(&view["id"]).into(), view)));
    }
}

impl Parts {
    /// The error says why there can be none.
    pub fn translate(&self, view: &Value) -> Result<Translation, String> {
        if is_leaving(view) {
            return Err("it is being deleted".into());
        }
        let mut translation = Translation::default();
        let mut body = shapes::LOAD_BALANCER.body(view, &mut translation.omissions);
        if !is_blank(&body["provider"]) && Provider::from_field(body["provider"].clone()).is_err() {
            translation.changes.push(format!("the provider {} becomes haproxy", body["provider"].take()));
        }
        if let Some(vips) = view.get("additional_vips") {
            body["additional_vips"] = items(vips).map(|vip| pick(vip, &["subnet_id", "ip_address"])).collect();
        }
        let mut listeners = Vec::new();
        for listener in self.linked(&shapes::LISTENER, ids(&view["listeners"]))? {
            listeners.push(self.listener(listener, &mut translation)?);
        }
        // Before pools could be shared, only listeners led to them.
        let defaults = listeners.iter().map(|listener| text(&listener["default_pool_id"]));
        let pools = self.linked(&shapes::POOL, ids(&view["pools"]).chain(defaults))?;
        body["pools"] = pools.into_iter().map(|pool| self.pool(pool, &mut translation)).collect::<Result<_, _>>()?;
        body["listeners"] = listeners.into();
        Ok(Translation { body, ..translation })
    }

    fn listener(&self, view: &Value, translation: &mut Translation) -> Result<Value, String> {
        let mut body = shapes::LISTENER.body(view, &mut translation.omissions);
        let mut policies = self.linked(&shapes::POLICY, ids(&view["l7policies"]))?;
        policies.sort_by_key(|policy| policy["position"].as_u64());
        let policy = |(position, view): (u64, &Value)| {
            let mut body = shapes::POLICY.body(view, &mut translation.omissions);
            let rules = self.linked(&shapes::RULE, ids(&view["rules"]))?;
            body["rules"] = rules.into_iter().map(|rule| shapes::RULE.body(rule, &mut translation.omissions)).collect();
            body["position"] = position.into();
            Ok(body)
        };
        body["l7policies"] = (1..).zip(policies).map(policy).collect::<Result<_, String>>()?;
        Ok(body)
    }

    fn pool(&self, view: &Value, translation: &mut Translation) -> Result<Value, String> {
        let mut body = shapes::POOL.body(view, &mut translation.omissions);
        body.get_mut("session_persistence").filter(|persistence| is_blank(persistence)).map(Value::take);
        let mut members = self.linked(&shapes::MEMBER, ids(&view["members"]))?;
        // The pool's names bring these back.
        members.retain(|member| member["resolved_from"].is_null());
        let mut members: Vec<Value> =
            members.into_iter().map(|it| shapes::MEMBER.body(it, &mut translation.omissions)).collect();
        tell_apart(&mut members, &mut translation.changes);
        body["members"] = members.into();
        let monitor = self.linked(&shapes::MONITOR, [text(&view["healthmonitor_id"])].into_iter())?.pop().map(|view| {
            let mut body = shapes::MONITOR.body(view, &mut translation.omissions);
            // neutron-lbaas shows these on every type.
            if !text(&view["type"]).starts_with("HTTP") {
                for name in field_names::<HttpCheckFields>() {
                    body.get_mut(name).map(Value::take);
                }
            }
            body
        });
        body["healthmonitor"] = monitor.into();
        Ok(body)
    }

    /// In the order of their ids, so that each run makes the same choices.
    fn linked<'a>(&self, shape: &Shape, ids: impl Iterator<Item = &'a str>) -> Result<Vec<&Value>, String> {
        let missing = |id: &str| {
            format!("its {} {} was not listed: it may just have been deleted", shape.noun, id.escape_debug())
        };
        let ids: BTreeSet<&str> = ids.filter(|id| !id.is_empty()).collect();
        let views = ids.into_iter().map(|id| self.0.get(id).ok_or_else(|| missing(id)));
        views.filter(|view| !view.as_ref().is_ok_and(|view| is_leaving(view))).collect()
    }
}

fn ids(links: &Value) -> impl Iterator<Item = &str> {
    items(links).map(|link| text(&link["id"]))
}

fn is_leaving(view: &Value) -> bool {
    matches!(text(&view["provisioning_status"]), "PENDING_DELETE" | "DELETED")
}

/// A proxy numbers a pool's members by their ids. One whose number is taken gets the next id that is free.
fn tell_apart(members: &mut [Value], changes: &mut Vec<String>) {
    let id_of = |member: &Value| MemberId::parse(text(&member["id"]));
    let mut taken = BTreeSet::new();
    let clashing: Vec<_> =
        members.iter_mut().filter(|member| id_of(member).is_some_and(|id| !taken.insert(Member::number(id)))).collect();
    for member in clashing {
        let old = id_of(member).map_or(0, |id| id.uuid().as_u128());
        let mut next = (1..1_000_000).map(|step| Id::new(uuid::Uuid::from_u128(old.wrapping_add(step))));
        if let Some(id) = next.find(|id| taken.insert(Member::number(*id))) {
            changes.push(format!(
                "the member {} gets the id {id}, since its own gives another's server number",
                label(member)
            ));
            member["id"] = id.to_string().into();
        }
    }
}

impl Translation {
    pub fn members(&self) -> impl Iterator<Item = &Value> {
        items(&self.body["pools"]).flat_map(|pool| items(&pool["members"]))
    }

    pub fn subnets(&self) -> BTreeSet<String> {
        let members = self.members().map(|member| text(&member["subnet_id"]));
        self.vips().map(|(subnet, _)| subnet).chain(members).filter(|id| !id.is_empty()).map(String::from).collect()
    }

    /// Its references to secrets and containers, in whichever fields have that type.
    pub fn certificates(&self) -> BTreeSet<String> {
        let fields = Fields::from(self.body.as_object().cloned().unwrap_or_default());
        let mut urls = BTreeSet::new();
        parse_verbatim::<NewLoadBalancer>(&fields).visit_values(&mut |value| {
            let list = value.downcast_ref::<Vec<SecretUrl>>().into_iter().flatten();
            urls.extend(list.chain(value.downcast_ref::<SecretUrl>()).map(|url| url.to_string()));
        });
        urls
    }

    /// Puts other subnets, security groups or flavors in the place of those that it names.
    pub fn replace_ids(&mut self, new_ids: &BTreeMap<String, String>) {
        let replace = |id: Option<&mut Value>| {
            if let Some(Value::String(id)) = id
                && let Some(new) = new_ids.get(id)
            {
                id.clone_from(new);
            }
        };
        replace(self.body.get_mut("flavor_id"));
        replace(self.body.get_mut("vip_subnet_id"));
        for group in items_mut(&mut self.body, "vip_sg_ids") {
            replace(Some(group));
        }
        for vip in items_mut(&mut self.body, "additional_vips") {
            replace(vip.get_mut("subnet_id"));
        }
        for member in items_mut(&mut self.body, "pools").flat_map(|pool| items_mut(pool, "members")) {
            replace(member.get_mut("subnet_id"));
        }
    }
}
