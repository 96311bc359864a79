//! How a load balancer differs from its description, in words and as one request.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Map, Value, json};

use super::settings::{Change, Kind};
use super::{FileError, Part};

#[derive(Debug)]
pub struct Plan {
    /// For `POST loadbalancers`, or for `PUT loadbalancers/ID/tree` if it is there.
    pub body: Value,
    /// A line for each part that is added (+), changed (~) or removed (-). With none, nothing is to be sent.
    pub diff: Vec<String>,
}

/// The ids of the pools that stay, by name.
type KeptPools<'a> = BTreeMap<&'a str, &'a str>;

/// A wanted part, and the present one that it is.
type Pair<'a> = (&'a Part, Option<&'a Part>);

impl Plan {
    pub fn new(wanted: &Part, present: Option<&Part>) -> Result<Self, FileError> {
        present.map(|present| check_fixed(wanted, present)).transpose()?;
        let (pairs, _) = pair(Kind::Pool, wanted, present);
        let pools = pairs.into_iter().filter_map(|(wanted, present)| Some((wanted.name(), &*present?.id))).collect();
        let mut plan = Self::of_part(wanted, present, &pools);
        plan.body.as_object_mut().map(|body| body.remove("id"));
        Ok(plan)
    }

    fn of_part(wanted: &Part, present: Option<&Part>, pools: &KeptPools) -> Self {
        let (mut body, words) = own_changes(wanted, present, pools);
        let mut below = Vec::new();
        for kind in wanted.kind.children().iter().copied() {
            let (pairs, gone) = pair(kind, wanted, present);
            let lines_before = below.len();
            below.extend(gone.iter().map(|part| format!("- {}", part.label())));
            let kept = pairs.iter().filter_map(|(_, present)| Some(&present.as_ref()?.id));
            let place = |id: &String| present?.children.iter().position(|child| child.id == *id);
            let is_reordered = kind == Kind::Policy && !kept.map(place).is_sorted();
            below.extend(is_reordered.then(|| "~ the order of the policies".into()));
            let mut bodies = Vec::new();
            for (position, (wanted, present)) in (1..).zip(pairs) {
                let mut plan = Self::of_part(wanted, present, pools);
                if kind == Kind::Policy && (is_reordered || present.is_none()) {
                    plan.body["position"] = json!(position);
                }
                below.extend(plan.diff);
                bodies.push(plan.body);
            }
            if below.len() > lines_before {
                body[kind.field()] = if kind == Kind::Monitor { bodies.pop().into() } else { bodies.into() };
            }
        }
        let sign = match present {
            None => '+',
            Some(_) if !words.is_empty() => '~',
            Some(_) if !below.is_empty() => ' ',
            Some(_) => return Self { body, diff: Vec::new() },
        };
        let colon = if words.is_empty() { "" } else { ": " };
        let heading = format!("{sign} {}{colon}{}", wanted.label(), words.join(", "));
        let indented =
            below.iter().filter_map(|line| line.split_at_checked(1)).map(|(sign, rest)| format!("{sign}  {rest}"));
        Self { body, diff: [heading].into_iter().chain(indented).collect() }
    }
}

/// The fields to send for a part itself, and the words for them.
fn own_changes(wanted: &Part, present: Option<&Part>, pools: &KeptPools) -> (Value, Vec<String>) {
    let mut body = present.map_or_else(|| json!({}), |it| json!({ "id": it.id }));
    let mut words = Vec::new();
    for setting in wanted.kind.settings() {
        let name = setting.name;
        let value = wanted.get(setting.name);
        let given = wanted.values.get(setting.name);
        let pool = given.and_then(Value::as_str).filter(|_| name == "pool").map(|pool| pools.get(pool));
        let weights = given.and_then(Value::as_object).filter(|_| name == "pools");
        let has_a_new_pool = weights.is_some_and(|weights| weights.keys().any(|pool| !pools.contains_key(&**pool)));
        match present.map(|present| present.get(name)) {
            None if given.is_none() && !setting.is_required => continue,
            None if given.is_none() || setting.change == Change::Replaces => {}
            None => words.push(format!("{name} {}", shown(value))),
            Some(_) if setting.change == Change::UpdatesIfGiven && given.is_none() => continue,
            Some(_) if matches!(setting.change, Change::Replaces | Change::IsRefused) => continue,
            Some(old) if old != value => words.push(change_in_words(name, old, value)),
            Some(_) if pool == Some(None) => words.push(format!("the new pool {}", shown(value))),
            Some(_) if has_a_new_pool => words.push(format!("a new pool among {}", shown(value))),
            Some(_) => continue,
        }
        match pool {
            _ if let Some(weights) = weights => body[setting.field] = weighted_pools(weights, pools),
            Some(Some(id)) => body[setting.field] = json!(id),
            // It has no id yet.
            Some(None) => body[setting.field.trim_end_matches("_id")] = json!({ "name": value }),
            None => body[setting.field] = json!(given.or(setting.is_required.then_some(value))),
        }
    }
    send_certificates(wanted, &mut body);
    (body, words)
}

fn change_in_words(name: &str, old: &Value, new: &Value) -> String {
    match [old, new].map(shown) {
        // They differ in a password, or beyond what is shown of them.
        [old, new] if old == new => format!("{name} changes"),
        [old, new] => format!("{name} {old} -> {new}"),
    }
}

fn weighted_pools(weights: &Map<String, Value>, pools: &KeptPools) -> Value {
    let entry = |(name, weight): (&String, &Value)| match pools.get(&**name) {
        Some(id) => json!({ "pool_id": id, "weight": weight }),
        None => json!({ "pool": { "name": name }, "weight": weight }),
    };
    weights.iter().map(entry).collect()
}

/// Where certificates from files have changed, the request brings them in place of their references.
fn send_certificates(listener: &Part, body: &mut Value) {
    let Some(fields) = body.as_object_mut().filter(|_| !listener.certificates.is_empty()) else { return };
    let references = ["default_tls_container_ref", "sni_container_refs"].map(|field| fields.remove(field));
    if references.iter().any(Option::is_some) {
        let texts = listener.certificates.iter().map(|(pem, _)| String::from_utf8_lossy(pem.0.reveal()));
        fields.insert("certificates".into(), texts.collect());
    }
}

fn shown(value: &Value) -> String {
    /// An object may hold a whole page.
    const LONGEST_OBJECT: usize = 200;
    let mut value = value.clone();
    let bgp_peers = value.get_mut("peers").and_then(Value::as_array_mut).into_iter().flatten();
    for password in bgp_peers.filter_map(|peer| peer.get_mut("password")).filter(|it| it.is_string()) {
        *password = "(hidden)".into();
    }
    match &value {
        Value::Object(_) if value.to_string().chars().count() > LONGEST_OBJECT => {
            format!("{:.LONGEST_OBJECT$}...", value.to_string())
        }
        Value::Null => "none".into(),
        Value::String(text) if !text.contains([' ', ',']) => text.clone(),
        other => other.to_string(),
    }
}

/// Each wanted child with the present one that it is, and then the present ones that are left over.
fn pair<'a>(kind: Kind, wanted: &'a Part, present: Option<&'a Part>) -> (Vec<Pair<'a>>, Vec<&'a Part>) {
    let mut pairs: Vec<Pair> = wanted.all(kind).map(|part| (part, None)).collect();
    let mut left = Vec::from_iter(present.into_iter().flat_map(|present| present.all(kind)));
    // Nothing tells one policy from another for sure, so the likest are paired first.
    let keys: &[fn(&Part) -> String] = if kind == Kind::Policy {
        &[|it| json!(it).to_string(), name_and_rules, |it| it.name().into()]
    } else {
        &[identity]
    };
    for key in keys {
        let mut by_key: BTreeMap<String, VecDeque<&Part>> = BTreeMap::new();
        for part in left {
            by_key.entry(key(part)).or_default().push_back(part);
        }
        for (wanted, found) in pairs.iter_mut().filter(|(_, found)| found.is_none()) {
            *found = by_key.get_mut(&key(wanted)).and_then(VecDeque::pop_front);
        }
        left = by_key.into_values().flatten().collect();
    }
    (pairs, left)
}

fn name_and_rules(policy: &Part) -> String {
    json!([policy.name(), BTreeSet::from_iter(policy.children.iter().map(identity))]).to_string()
}

fn identity(part: &Part) -> String {
    let settings = part.kind.settings().iter().filter(|setting| setting.change == Change::Replaces);
    Value::from_iter(settings.map(|setting| part.get(setting.name).clone())).to_string()
}

/// To make the load balancer anew would drop its clients, so that is left to its owner.
fn check_fixed(wanted: &Part, present: &Part) -> Result<(), FileError> {
    for name in wanted.kind.settings().iter().filter(|it| it.change == Change::IsRefused).map(|it| it.name) {
        if wanted.values.get(name).is_some_and(|value| !is_met(value, present.get(name))) {
            let old = shown(present.get(name));
            let words = format!("'{name}' is {old} now, and cannot be changed: leave it out, or give another 'name'");
            return Err(wanted.mistake(name, words));
        }
    }
    Ok(())
}

/// What the file leaves out was the service's to choose.
fn is_met(wanted: &Value, present: &Value) -> bool {
    match (wanted, present) {
        (Value::Object(entries), _) => entries.iter().all(|(name, value)| present[name] == *value),
        (Value::Array(wanted), Value::Array(present)) => {
            wanted.len() == present.len() && wanted.iter().all(|one| present.iter().any(|other| is_met(one, other)))
        }
        _ => wanted == present,
    }
}
