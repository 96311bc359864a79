//! `lbaasd status`.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::Outcome;
use super::client::{Api, listener_label, name_of};
use super::import::draft::{items, text};
use super::terminal::{cell, say, say_json, say_table};

pub async fn list(api: &Api, json: bool) -> Outcome {
    let all = api.directory().await?.all;
    if json {
        say_json(&json!({ "load_balancers": all }));
    } else if all.is_empty() {
        say("There are no load balancers. `lbaasd apply -f FILE` makes some.");
    } else {
        let row = |view: &Value| {
            let fields = ["name", "vip_address", "provisioning_status", "operating_status", "id", "serving_status"];
            fields.map(|field| cell(&view[field])).into_iter().chain([note(view)]).collect()
        };
        let heading = ["NAME", "ADDRESS", "STATUS", "HEALTH", "ID", "SERVING", "NOTE"].map(String::from).to_vec();
        say_table(&Vec::from_iter([heading].into_iter().chain(all.iter().map(row))));
    }
    Ok(())
}

pub async fn show(api: &Api, name: &str, json: bool) -> Outcome {
    let tree = api.tree(text(&api.directory().await?.find(name)?["id"])).await?;
    if json {
        say_json(&tree)
    } else {
        say_table(&rows(&tree))
    }
    Ok(())
}

fn rows(tree: &Value) -> Vec<Vec<String>> {
    let target =
        |id: &Value| items(&tree["pools"]).find(|pool| pool["id"] == *id).map(|it| format!(" -> {}", name_of(it)));
    let heading =
        ["PART", "STATUS", "HEALTH", "SERVING", "OPEN", "TOTAL", "5XX", "IN", "OUT", "NOTE"].map(String::from).to_vec();
    let mut rows = vec![heading, row(format!("{} at {}", name_of(tree), text(&tree["vip_address"])), tree)];
    for listener in items(&tree["listeners"]) {
        let pool = target(&listener["default_pool_id"]).unwrap_or_default();
        rows.push(row(format!("  listener {}{pool}", listener_label(listener)), listener));
        for policy in items(&listener["l7policies"]) {
            let pool = target(&policy["redirect_pool_id"]).unwrap_or_default();
            rows.push(row(format!("    policy {}{pool}", text(&policy["action"])), policy));
        }
    }
    for pool in items(&tree["pools"]) {
        rows.push(row(format!("  pool {}", name_of(pool)), pool));
        let monitor = &pool["healthmonitor"];
        let label = format!("    monitor {} {}", text(&monitor["type"]), text(&monitor["url_path"]));
        rows.extend(monitor.is_object().then(|| row(label, monitor)));
        for member in items(&pool["members"]) {
            let port = member["protocol_port"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or_default();
            let socket = text(&member["address"]).parse().map(|address| SocketAddr::new(address, port).to_string());
            rows.push(row(format!("    member {} {}", socket.unwrap_or_default(), text(&member["name"])), member));
        }
    }
    rows
}

fn row(label: String, view: &Value) -> Vec<String> {
    let stats = &view["stats"];
    vec![
        label,
        cell(&view["provisioning_status"]),
        cell(&view["operating_status"]),
        cell(&view["serving_status"]),
        cell(&stats["active_connections"]),
        cell(&stats["total_connections"]),
        cell(&stats["responses"]["5xx"]),
        stats["bytes_in"].as_f64().map(size).unwrap_or_default(),
        stats["bytes_out"].as_f64().map(size).unwrap_or_default(),
        note(view),
    ]
}

/// Why it does not serve and why a change waits, or else how its last check went.
fn note(view: &Value) -> String {
    match (view["serving_status_reason"].as_str(), view["status_reason"].as_str()) {
        (Some(serving), Some(change)) if !serving.contains(change) => format!("{change} {serving}"),
        (Some(reason), _) | (None, Some(reason)) => reason.into(),
        (None, None) => text(&view["stats"]["last_check"]).into(),
    }
}

fn size(bytes: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let unit = units.into_iter().find(|(worth, _)| bytes >= *worth);
    unit.map_or_else(|| format!("{bytes} B"), |(worth, unit)| format!("{:.1} {unit}", bytes / worth))
}
