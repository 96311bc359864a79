//! `lbaasd delete`.

use lbaasd_core::model::ProvisioningStatus;
use serde_json::json;

use super::client::Client;
use super::terminal::{Progress, confirm, say, say_json};
use super::views::LoadBalancer;
use super::{Exit, Failure, Outcome, Wait};

pub async fn run(client: &Client, names: &[String], yes: bool, wait: &Wait, json: bool) -> Outcome {
    let directory = client.directory().await?;
    let mut doomed = names.iter().map(|name| directory.find_to_change(name)).collect::<Outcome<Vec<_>>>()?;
    doomed.sort_by_key(|view| (directory.full_name(view), &view.resource.id));
    doomed.dedup_by_key(|view| &view.resource.id);
    let labels = Vec::from_iter(doomed.iter().map(|it| format!("{} at {}", directory.full_name(it), it.vip_address)));
    confirm(&format!("Delete {}, with all parts? Clients will be cut off.", labels.join(", ")), yes)?;
    delete_all(client, &doomed, wait).await?;
    if json {
        let summary = |it: &&LoadBalancer| json!({ "id": it.resource.id, "name": *it.resource.name });
        say_json(&json!({ "deleted": Vec::from_iter(doomed.iter().map(summary)) }));
    } else {
        labels.iter().all(|label| say(&format!("Deleted {label}.")));
    }
    Ok(())
}

/// Returns once they have gone.
pub async fn delete_all(client: &Client, doomed: &[&LoadBalancer], wait: &Wait) -> Outcome {
    for view in doomed.iter().filter(|view| view.resource.provisioning_status != ProvisioningStatus::PendingDelete) {
        client.delete_load_balancer(&view.resource.id).await?;
    }
    let mut progress = Progress::new(wait.limit());
    for view in doomed {
        let words = format!("{} is still being deleted", view.resource.name_or_id());
        let look = async || client.load_balancer(&view.resource.id).await;
        if progress.wait(look, |left| left.as_ref().map(|_| words.clone())).await?.is_some() {
            return Err(Failure(Exit::TimedOut, words));
        }
    }
    Ok(())
}
