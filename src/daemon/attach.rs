//! `lbaasd port attach`.

use std::time::Duration;

use anyhow::{Context, bail};
use lbaasd_core::model::Id;
use lbaasd_core::protocol::{LinkName, Owner, Site};
use tokio::time::{Instant, sleep};

use super::check_privileges;
use super::config::Config;
use crate::io::real::switch::Host;

/// The agent writes a new port to its disk a second after it has heard of it.
const BOUND_WITHIN: Duration = Duration::from_secs(5);
/// A router's links come first, and on a busy host each takes Open vSwitch a second or more.
const WIRED_WITHIN: Duration = Duration::from_secs(20);

/// Gives a namespace the link of a port that is bound to this host, and says what it got.
/// `namespace` is a name that `ip netns` knows, a process id, or a namespace's file.
pub async fn attach(config: Config, port: &str, namespace: &str) -> anyhow::Result<String> {
    let id = Id::parse(port)
        .with_context(|| format!("'{port}' is not an id: `openstack port show -f value -c id {port}` gives it"))?;
    let folder = config.state_dir.context("name the agent's folder with --state-dir")?;
    let host =
        Host::at(&folder.canonicalize().with_context(|| format!("cannot use the state folder {}", folder.display()))?)?;
    check_privileges().await?;

    let site = || host.remembered()?.ports.remove(&id)?.site;
    let site = wait(BOUND_WITHIN, async || site()).await;
    let site = site.with_context(|| {
        format!("the port is not bound to this host: `openstack port set --host HOST {id}` does that")
    })?;
    let Site { owner: Owner::Guest(_), port: Some(spec), .. } = *site else {
        bail!("the port belongs to a load balancer or a router")
    };

    let file = match namespace {
        path if path.contains('/') => path.to_owned(),
        pid if pid.parse::<u32>().is_ok() => format!("/proc/{pid}/ns/net"),
        name => format!("/run/netns/{name}"),
    };
    let inside = host.attach(id, &file).await?.netlink()?;
    let link = LinkName::of_port(id);
    if !spec.enabled {
        return Ok(format!("{link} is attached, and stays down while its port or network is disabled."));
    }
    let wired = wait(WIRED_WITHIN, async || inside.link(&link).await.ok()?.filter(|link| link.running)).await;
    wired.with_context(|| {
        format!("{link} is attached, but is not up yet: see whether this host's lbaasd runs, and what it logs")
    })?;
    let addresses: Vec<String> = spec.address_set().iter().map(ToString::to_string).collect();
    Ok(format!("{link} is up, with {}.", addresses.join(" and ")))
}

async fn wait<T>(patience: Duration, look: impl AsyncFn() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match look().await {
            None if started.elapsed() < patience => sleep(Duration::from_millis(20)).await,
            found => return found,
        }
    }
}
