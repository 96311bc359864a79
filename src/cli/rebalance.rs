//! `lbaasd rebalance`.

use serde_json::json;

use super::client::Client;
use super::terminal::{Progress, say, say_json};
use super::views::{LoadBalancer, Move};
use super::{Exit, Failure, Outcome, Wait};

pub async fn run(client: &Client, wait: &Wait, json: bool) -> Outcome {
    let mut progress = Progress::new(wait.limit());
    let mut done = Vec::new();
    // The service starts only so many moves at a time.
    while let moves = client.rebalance().await?
        && !moves.is_empty()
    {
        for planned in moves {
            let words = await_move(client, &planned, &mut progress).await?;
            if !json {
                say(&words);
            }
            done.push(planned.json);
        }
    }
    if json {
        say_json(&json!({ "moves": done }));
    } else {
        say("The load balancers are spread as evenly as they can be.");
    }
    Ok(())
}

async fn await_move(client: &Client, planned: &Move, progress: &mut Progress) -> Outcome<String> {
    let Move { loadbalancer_id: id, name, from, to } = planned;
    let name = if name.is_empty() { id.as_str() } else { name };
    let moving = format!("{name} is on its way from {from} to {to}");
    let pending = |view: &Option<LoadBalancer>| view.as_ref()?.resource.is_pending().then(|| moving.clone());
    match progress.wait(async || client.load_balancer(id).await, pending).await? {
        None => Ok(format!("{name} was deleted meanwhile.")),
        Some(view) if view.resource.is_pending() => Err(Failure(Exit::TimedOut, moving)),
        Some(view) if view.hosts.contains(to) => Ok(format!("Moved {name} from {from} to {to}.")),
        Some(_) => Err(Failure(Exit::Unwell, format!("{name} could not move to {to}: see `lbaasd explain {id}`"))),
    }
}
