//! What the API shows of a store, and whether a later build still shows all of that.

use std::time::{Duration, Instant};

use crate::support::*;

/// They tell of the machine, the moment or the build, and not of what is stored.
const PASSING: [&str; 12] = [
    "alive",
    "heartbeat_timestamp",
    "started_at",
    "configurations",
    "capacity",
    "last_check",
    "active_connections",
    "version",
    "resource_versions",
    "links",
    "traffic",
    "latency_ms",
];

/// The body of each path.
pub fn take(api: &Api, paths: impl IntoIterator<Item = String>) -> Value {
    fn lasting(value: Value) -> Value {
        match value {
            Value::Array(items) => items.into_iter().map(lasting).collect(),
            Value::Object(fields) => {
                let kept = fields.into_iter().filter(|(name, _)| !PASSING.contains(&name.as_str()));
                kept.map(|(name, value)| (name, lasting(value))).collect()
            }
            other => other,
        }
    }
    paths.into_iter().map(|path| (path.clone(), lasting(api.get(&path)))).collect()
}

/// Waits, as health and the like take a moment to return.
#[track_caller]
pub fn await_all(api: &Api, stored: &Value) {
    let (started, paths) = (Instant::now(), || stored.as_object().unwrap().keys().cloned());
    while let Some(loss) = loss("", stored, &take(api, paths())) {
        assert!(started.elapsed() < Duration::from_secs(45), "{loss}");
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// The first thing that is shown no longer, or differently. Fields may be added, and so may history and roles.
fn loss(at: &str, stored: &Value, shown: &Value) -> Option<String> {
    let differs = || Some(format!("{at} was {stored}, and is {shown}"));
    match (stored, shown) {
        (Value::Object(fields), Value::Object(_)) => {
            // A fixture may hold a field that was only later seen to pass.
            let mut lasting = fields.iter().filter(|(name, _)| !PASSING.contains(&name.as_str()));
            lasting.find_map(|(name, value)| loss(&format!("{at} {name}"), value, &shown[name]))
        }
        (Value::Array(old), Value::Array(new)) if at.contains("/events") || at.contains("/roles") => {
            old.iter().find(|old| new.iter().all(|new| loss(at, old, new).is_some())).and_then(|_| differs())
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).find_map(|(old, new)| loss(at, old, new))
        }
        // A member's drain has ended since the fixture was made, which is a change.
        _ if at.ends_with("loadbalancers generation") && shown.as_u64() > stored.as_u64() => None,
        _ if stored == shown => None,
        _ => differs(),
    }
}

#[test]
fn a_new_field_is_no_loss_and_a_changed_or_missing_one_is() {
    let stored = json!({ "pools": [{ "name": "a" }] });
    let is_lost = |pools: Value| loss("", &stored, &json!({ "pools": pools })).is_some();
    assert!(!is_lost(json!([{ "name": "a", "new": 1 }])));
    assert!([json!([{ "name": "b" }]), json!([{}]), json!([])].into_iter().all(is_lost));
}
