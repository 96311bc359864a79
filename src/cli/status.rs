//! `lbaasd status`.

use serde_json::json;

use super::Outcome;
use super::client::Client;
use super::terminal::{self, or_blank, say, say_json, say_table};
use super::views::{ListenerTree, LoadBalancer, Resource, Tree, WeightedPool};

pub async fn list(client: &Client, json: bool) -> Outcome {
    let all = client.directory().await?.all;
    if json {
        say_json(&json!({ "load_balancers": Vec::from_iter(all.iter().map(|view| &view.json)) }));
    } else if all.is_empty() {
        say("There are no load balancers. `lbaasd apply -f FILE` makes some.");
    } else {
        let mut rows = vec![terminal::row([
            "NAME", "ADDRESS", "STATUS", "HEALTH", "ID", "SERVING", "PROJECT", "HOSTS", "RATE", "ERRORS", "LATENCY",
            "NOTE",
        ])];
        for view in &all {
            let resource = &view.resource;
            let [rate, errors, latency] = traffic(resource);
            rows.push(vec![
                resource.name.to_string(),
                view.vip_address.to_string(),
                resource.provisioning_status.to_string(),
                resource.operating_status.to_string(),
                resource.id.clone(),
                or_blank(resource.serving_status),
                view.project().into(),
                view.hosts_in_words(),
                rate,
                errors,
                latency,
                note(resource),
            ]);
        }
        say_table(&rows);
    }
    Ok(())
}

pub async fn show(client: &Client, name: &str, json: bool) -> Outcome {
    let tree = client.tree(&client.directory().await?.find(name)?.resource.id).await?;
    if json {
        say_json(&tree.json)
    } else {
        say_table(&rows(&tree));
        say("");
        say(&whereabouts(&tree.load_balancer));
    }
    Ok(())
}

fn rows(tree: &Tree) -> Vec<Vec<String>> {
    let pool_name = |id: &str| Some(tree.pools.iter().find(|pool| pool.resource.id == id)?.resource.name_or_id());
    let target = |id: &Option<String>| or_blank(id.as_deref().and_then(pool_name).map(|name| format!(" -> {name}")));
    let weighted = |it: &WeightedPool| format!(" -> {} ({})", or_blank(pool_name(&it.pool_id)), it.weight);
    let heading = terminal::row([
        "PART", "STATUS", "HEALTH", "SERVING", "OPEN", "TOTAL", "5XX", "IN", "OUT", "RATE", "ERRORS", "LATENCY", "NOTE",
    ]);
    let own = &tree.load_balancer;
    let mut rows = vec![heading, row(format!("{} at {}", own.resource.name_or_id(), own.vip_address), &own.resource)];
    for ListenerTree { listener, l7policies } in &tree.listeners {
        let forwarding = or_blank(listener.forwarding.as_ref().map(|it| format!(" by {}", it.to_lowercase())));
        rows.push(row(
            format!("  listener {}{forwarding}{}", listener.label(), target(&listener.default_pool_id)),
            &listener.resource,
        ));
        for policy in l7policies {
            let pools: String = policy.redirect_pools.iter().flatten().map(weighted).collect();
            rows.push(row(
                format!("    policy {}{}{pools}", policy.action, target(&policy.redirect_pool_id)),
                &policy.resource,
            ));
        }
    }
    for pool in &tree.pools {
        rows.push(row(format!("  pool {}", pool.resource.name_or_id()), &pool.resource));
        if let Some(monitor) = &pool.healthmonitor {
            rows.push(row(format!("    monitor {} {}", monitor.kind, monitor.url_path), &monitor.resource));
        }
        for member in &pool.members {
            rows.push(row(
                format!(
                    "    member {} {}",
                    or_blank(member.socket()),
                    member.resolved_from.as_deref().unwrap_or(&member.resource.name)
                ),
                &member.resource,
            ));
        }
    }
    rows
}

fn row(label: String, resource: &Resource) -> Vec<String> {
    let stats = resource.stats.clone().unwrap_or_default();
    let [rate, errors, latency] = traffic(resource);
    vec![
        label,
        resource.provisioning_status.to_string(),
        resource.operating_status.to_string(),
        or_blank(resource.serving_status),
        or_blank(stats.active_connections),
        or_blank(stats.total_connections),
        or_blank(stats.responses.map(|responses| responses.server_errors)),
        or_blank(stats.bytes_in.map(size)),
        or_blank(stats.bytes_out.map(size)),
        rate,
        errors,
        latency,
        note(resource),
    ]
}

/// Why it does not serve and why a change waits, or else how its last check went.
fn note(resource: &Resource) -> String {
    match (&resource.serving_status_reason, &resource.status_reason) {
        (Some(serving), Some(change)) if !serving.contains(change) => format!("{change} {serving}"),
        (Some(reason), _) | (None, Some(reason)) => reason.clone(),
        (None, None) => or_blank(resource.stats.as_ref().map(|stats| &stats.last_check)),
    }
}

/// Its rate, its share of 5xx and its mean latency, lately.
fn traffic(resource: &Resource) -> [String; 3] {
    let rates = resource.traffic;
    let of_member = resource.stats.as_ref().and_then(|stats| stats.latency_ms);
    [
        or_blank(rates.map(|it| format!("{:.1}/s", it.requests_per_second))),
        or_blank(rates.and_then(|it| it.error_share).map(|share| format!("{:.1}%", share * 100.0))),
        or_blank(rates.and_then(|it| it.mean_latency_ms).or(of_member).map(|mean| format!("{mean:.0} ms"))),
    ]
}

fn whereabouts(view: &LoadBalancer) -> String {
    let subnet = view.vip_subnet_name.iter().find(|name| !name.is_empty()).map(|name| format!(" Subnet: {name}."));
    let hosts = if view.hosts.is_empty() { "none".into() } else { view.hosts_in_words() };
    format!("Project: {}.{} Hosts: {hosts}.", view.project(), or_blank(subnet))
}

fn size(bytes: u64) -> String {
    let bytes = bytes as f64;
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let unit = units.into_iter().find(|(worth, _)| bytes >= *worth);
    unit.map_or_else(|| format!("{bytes} B"), |(worth, unit)| format!("{:.1} {unit}", bytes / worth))
}
