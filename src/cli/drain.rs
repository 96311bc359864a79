//! `lbaasd drain`.

use axum::http::Method;
use serde_json::{Value, json};

use super::client::{Api, unwrap};
use super::import::draft::text;
use super::manifest::suggest;
use super::terminal::{Progress, say, say_json};
use super::{Exit, Failure, Outcome, Wait};
use crate::io::openstack::Service;

pub async fn run(api: &Api, host: &str, undo: bool, wait: &Wait, json: bool) -> Outcome {
    let mut agents = api.0.list(Service::LoadBalancer, "/octavia/agents", "agents").await?;
    agents.retain(|agent| agent["agent_type"] == "Loadbalancerv2 agent");
    let agent = agents.iter().find(|agent| agent["host"] == host).ok_or_else(|| {
        let fix = suggest(host, agents.iter().map(|agent| text(&agent["host"])));
        Failure(Exit::NotFound, format!("there is no host '{host}' for load balancers: {fix}"))
    })?;
    let path = format!("/octavia/agents/{}", text(&agent["id"]));
    let load = async |method, body: Value| -> Outcome<u64> {
        let agent = unwrap(&api.0.call(Service::LoadBalancer, method, &path, &body).await?, "agent")?;
        agent["load"].as_u64().ok_or_else(|| Failure(Exit::Failed, format!("the API does not tell what {host} holds")))
    };
    let mut left = load(Method::PUT, json!({ "agent": { "admin_state_up": undo } })).await?;
    let mut progress = Progress::new(wait.limit());
    while !undo && left > 0 && progress.pause(&format!("load balancers still on {host}: {left}")).await {
        left = load(Method::GET, Value::Null).await?;
    }
    if json {
        say_json(&json!({ "host": host, "enabled": undo, "load_balancers": left }));
    } else if undo {
        say(&format!("{host} takes load balancers again."));
    } else if left == 0 {
        say(&format!("{host} is empty. It takes no load balancers until `lbaasd drain {host} --undo`."));
    }
    if undo || left == 0 {
        return Ok(());
    }
    let words =
        format!("load balancers still on {host}: {left}. They keep serving, and move once another host has room");
    Err(Failure(Exit::TimedOut, words))
}
