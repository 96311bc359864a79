//! `lbaasd drain`.

use serde_json::json;

use super::client::Client;
use super::manifest::suggest;
use super::terminal::{Progress, say, say_json, tell};
use super::views::Agent;
use super::{Exit, Failure, Outcome, Wait};

const MOST_NAMED: usize = 10;

pub async fn run(client: &Client, host: &str, undo: bool, wait: &Wait, json: bool) -> Outcome {
    let mut agents = client.agents().await?;
    agents.retain(Agent::runs_load_balancers);
    let agent = agents.iter().find(|agent| agent.host == host).ok_or_else(|| {
        let fix = suggest(host, agents.iter().map(|agent| agent.host.as_str()));
        Failure(Exit::NotFound, format!("there is no host '{host}' for load balancers: {fix}"))
    })?;
    let load_of = |agent: Agent| {
        agent.load.ok_or_else(|| Failure(Exit::Failed, format!("the API does not tell what {host} holds")))
    };
    let mut left = load_of(client.enable_agent(&agent.id, undo).await?)?;
    if !undo && left > 0 {
        let look = async || load_of(client.agent(&agent.id).await?);
        let pending = |left: &u64| (*left > 0).then(|| format!("load balancers still on {host}: {left}"));
        left = Progress::new(wait.limit()).wait(look, pending).await?;
    }
    if json {
        say_json(&json!({ "host": host, "enabled": undo, "load_balancers": left }));
    } else if undo {
        say(&format!("{host} takes load balancers again. `lbaasd rebalance` moves some back."));
    } else if left == 0 {
        say(&format!("{host} is empty. It takes no load balancers until `lbaasd drain {host} --undo`."));
    }
    if undo || left == 0 {
        return Ok(());
    }
    let directory = client.directory().await?;
    for view in directory.all.iter().filter(|view| view.hosts.iter().any(|it| it == host)).take(MOST_NAMED) {
        tell(&format!("{}: {}", directory.full_name(view), view.resource.reason()));
    }
    let words = format!("load balancers still on {host}: {left}. They keep serving, and move once another host fits");
    Err(Failure(Exit::TimedOut, words))
}
