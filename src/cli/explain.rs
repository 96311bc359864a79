//! `lbaasd explain`.

use serde_json::{Value, json};

use super::client::{Api, name_of};
use super::import::draft::{items, text};
use super::terminal::{cell, say, say_json, say_table};
use super::{Exit, Failure, Outcome};

/// `--json` has them all.
const MOST_EVENTS: usize = 15;

pub async fn run(api: &Api, name: &str, json: bool) -> Outcome {
    let directory = api.directory().await?;
    let view = directory.find(name)?;
    let id = text(&view["id"]);
    let name = name_of(view);
    let explanation = api.show(&format!("loadbalancers/{id}/explanation"), "explanation").await?;
    let events = api.show(&format!("loadbalancers/{id}/events"), "events").await?;
    let is_serving = explanation["serving"] == true;
    let remarks = &explanation["remarks"];
    if json {
        say_json(
            &json!({ "id": id, "name": view["name"], "serving": is_serving, "serving_status": view["serving_status"], "remarks": remarks, "events": events }),
        );
    } else {
        let state = match view["serving_status"].as_str() {
            Some("NOT_SERVING") if !is_serving => "is not serving",
            _ if !is_serving => "is not fully serving",
            _ if view["provisioning_status"] == "ERROR" => "is in ERROR, and lacks its latest change",
            Some("PENDING") => "is not known to serve yet",
            Some("UNKNOWN") => "has no known problem",
            _ => "is serving",
        };
        say(&format!("{name} at {} {state}.", text(&view["vip_address"])));
        let remark = |it: &Value| vec![format!("  {}:", text(&it["severity"])), cell(&it["text"])];
        say_table(&Vec::from_iter(items(remarks).map(remark)));
        say("");
        say("Recent events, newest first:");
        let event = |it: &Value| vec![format!("  {}", text(&it["time"])), cell(&it["user"]), cell(&it["text"])];
        say_table(&Vec::from_iter(items(&events).take(MOST_EVENTS).map(event)));
    }
    if is_serving { Ok(()) } else { Err(Failure(Exit::Unwell, format!("{name} has a problem"))) }
}
