//! `lbaasd explain`.

use lbaasd_core::model::ProvisioningStatus;
use lbaasd_core::plugin::ServingStatus;
use serde_json::json;

use super::client::Client;
use super::terminal::{say, say_json, say_table};
use super::views::{Event, Remark};
use super::{Exit, Failure, Outcome};

/// `--json` has them all.
const MOST_EVENTS: usize = 15;

pub async fn run(client: &Client, name: &str, json: bool) -> Outcome {
    let directory = client.directory().await?;
    let view = directory.find(name)?;
    let resource = &view.resource;
    let name = resource.name_or_id();
    let explanation = client.explanation(&resource.id).await?;
    let events = client.events(&resource.id).await?;
    let is_serving = explanation.serving;
    if json {
        say_json(&json!({
            "id": resource.id, "name": *resource.name, "serving": is_serving, "serving_status": resource.serving_status,
            "remarks": explanation.json["remarks"], "events": events.json,
        }));
    } else {
        let state = match resource.serving_status {
            Some(ServingStatus::NotServing) if !is_serving => "is not serving",
            _ if !is_serving => "is not fully serving",
            _ if resource.provisioning_status == ProvisioningStatus::Error => {
                "is in ERROR, and lacks its latest change"
            }
            Some(ServingStatus::Pending) => "is not known to serve yet",
            Some(ServingStatus::Unknown) => "has no known problem",
            _ => "is serving",
        };
        say(&format!("{name} at {} {state}.", view.vip_address));
        let remark = |it: &Remark| vec![format!("  {}:", it.severity), it.text.clone()];
        say_table(&Vec::from_iter(explanation.remarks.iter().map(remark)));
        say("");
        say("Recent events, newest first:");
        let event = |it: &Event| vec![format!("  {}", it.time), it.user.to_string(), it.text.clone()];
        say_table(&Vec::from_iter(events.iter().take(MOST_EVENTS).map(event)));
    }
    if is_serving { Ok(()) } else { Err(Failure(Exit::Unwell, format!("{name} has a problem"))) }
}
