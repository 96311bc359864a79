//! `lbaasd orphans`.

use serde_json::json;

use super::client::Client;
use super::terminal::{confirm, row, say, say_json, say_table};
use super::views::Orphan;
use super::{Exit, Failure, Outcome};
use crate::io::openstack::Service;

pub async fn list(client: &Client, json: bool) -> Outcome {
    let orphans = client.orphans().await?;
    if json {
        say_json(&json!({ "orphans": Vec::from_iter(orphans.iter().map(|orphan| &orphan.json)) }));
    } else if orphans.is_empty() {
        say("There are no orphans.");
    } else {
        let mut rows = vec![row(["ID", "ADDRESSES", "HOST", "FOUND"])];
        rows.extend(orphans.iter().map(|it| row([&it.loadbalancer_id, &addresses(it), &it.host, &it.created_at])));
        say_table(&rows);
        say("");
        say("These still serve, but the store does not know them. `lbaasd orphans --remove ADDRESS` removes one.");
    }
    Ok(())
}

/// Each is named by its load balancer's id or by an address. Both copies of a pair go together.
pub async fn remove(client: &Client, names: &[String], yes: bool, json: bool) -> Outcome {
    let orphans = client.orphans().await?;
    let mut ids = Vec::new();
    for name in names {
        let is_meant = |orphan: &Orphan| {
            [&orphan.id, &orphan.loadbalancer_id].contains(&name)
                || orphan.fixed_ips.iter().any(|ip| name.parse() == Ok(ip.ip_address))
        };
        let mut meant = Vec::from_iter(orphans.iter().filter(|it| is_meant(it)).map(|it| &it.loadbalancer_id));
        meant.sort();
        meant.dedup();
        match meant[..] {
            [id] => ids.push(id),
            [] => return Err(Failure(Exit::NotFound, format!("there is no orphan '{name}': see `lbaasd orphans`"))),
            _ => return Err(Failure(Exit::FileError, format!("several orphans have the address {name}: give an id"))),
        }
    }
    let doomed = Vec::from_iter(orphans.iter().filter(|orphan| ids.contains(&&orphan.loadbalancer_id)));
    let labels = Vec::from_iter(doomed.iter().map(|it| format!("the orphan at {} on {}", addresses(it), it.host)));
    confirm(&format!("Remove {}? Clients will be cut off.", labels.join(", and ")), yes)?;
    for orphan in &doomed {
        client.delete(Service::LoadBalancer, &format!("/lbaas/orphans/{}", orphan.id)).await?;
    }
    if json {
        say_json(&json!({ "removed": Vec::from_iter(doomed.iter().map(|orphan| &orphan.json)) }));
    } else {
        labels.iter().all(|label| say(&format!("Removing {label}. Its addresses are free once that host has.")));
    }
    Ok(())
}

fn addresses(orphan: &Orphan) -> String {
    Vec::from_iter(orphan.fixed_ips.iter().map(|ip| ip.ip_address.to_string())).join(", ")
}
