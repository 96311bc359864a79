//! `lbaasd serve` and `lbaasd purge`: the real leaves, joined to the loops.

use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::serve::ListenerExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::bridge::BridgeSwitch;
use super::channel::ChannelDialer;
use super::config::Config;
use super::credentials::{admin_password, local_url, random_secret, random_seed, write_client_files};
use super::driver::NamespaceDriver;
use super::haproxy::find_program;
use super::namespace::Namespace;
use super::sqlite::SqliteStore;
use super::state_dir::StateDir;
use crate::core::model::{HostName, Listener, Pool, Secret};
use crate::core::plugin::{Action, Command, Founding, Snapshot};
use crate::core::protocol::LinkName;
use crate::io::agent::{AgentSetup, run_l2_agent, run_load_balancer_agent};
use crate::io::clock::Clock;
use crate::io::controller::Controller;
use crate::io::http::{self, Api, Tokens, hash_password};
use crate::io::link::QUEUE;

/// How long requests that are under way get to finish after SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

type Loops = JoinSet<anyhow::Result<()>>;

/// Runs the controller, and unless `agents` is false this host's agents, until SIGTERM or SIGINT.
pub async fn serve(config: Config, agents: bool) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let haproxy = agents.then(|| find_program(config.haproxy.as_deref())).transpose()?;
    if agents {
        check_privileges().await?;
    }
    let state = lock_state_dir(&config)?;
    let listener = TcpListener::bind(config.listen).await;
    let listener = listener.map_err(|error| {
        anyhow!("cannot listen on {} ({error}): free it, or choose another with --listen", config.listen)
    })?;
    let (url, host, clock) = (local_url(listener.local_addr()?), host_name(&config, &state)?, Clock::system());
    let key = state.read_or_create("key", random_secret)?;
    let (tokens, settings) = (Tokens::new(key.as_bytes(), config.token_lifetime)?, config.plugin(key.as_bytes()));
    state.read_or_create("join-token", random_secret)?;

    let store = SqliteStore::open(&state.join("lbaasd.db"))?;
    let (controller, controller_loop) = Controller::start(store, settings, random_seed()?, clock.clone()).await?;
    controller.snapshot().iter().try_for_each(|snapshot| check_key(snapshot, &state))?;
    let mut loops = Loops::new();
    loops.spawn(controller_loop.run());
    if controller.snapshot().is_some_and(|snapshot| !snapshot.records.is_founded()) {
        found(&config, &state, &controller, &url, host.clone()).await?;
    }
    if let Some(haproxy) = haproxy {
        start_agents(&mut loops, config.agent(host, clock.clone()), &state, haproxy, &controller)?;
    }

    let (stop, stopped) = oneshot::channel::<()>();
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let server = axum::serve(listener, http::router(Api::new(controller, tokens, clock, random_seed()?)));
    let server = tokio::spawn(server.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
    tracing::info!("serving on {url}; to sign in: . {}", state.join("openrc").display());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Some(ended) = loops.join_next() => return ended?,
    }
    tracing::info!("stopping; load balancers keep serving");
    drop(stop);
    drop(tokio::time::timeout(SHUTDOWN_GRACE, server).await);
    loops.shutdown().await;
    Ok(())
}

/// Removes from this host all that was made from a state folder, and says what that was.
pub async fn purge(config: Config) -> anyhow::Result<String> {
    check_privileges().await?;
    let state = lock_state_dir(&config)?;
    let load_balancers = NamespaceDriver::new(&state, "haproxy".into(), mpsc::channel(1).0)?.purge().await?;
    let links = BridgeSwitch::new(state.link_group())?.purge().await?;
    Ok(format!(
        "Removed {load_balancers} load balancer(s) and {links} link(s). The database stays, and `lbaasd serve` would deploy \
         what it holds again: delete the state folder to forget it."
    ))
}

/// Under another key, every load balancer that terminates TLS would fail at its next change.
fn check_key(snapshot: &Snapshot, state: &StateDir) -> anyhow::Result<()> {
    let records = &snapshot.records;
    let keyrings = records
        .all::<Listener>()
        .map(|listener| &listener.keyring)
        .chain(records.all::<Pool>().map(|pool| &pool.keyring));
    let payloads = records.all::<Secret>().flat_map(|secret| &secret.payload).map(|payload| &payload.sealed);
    let opened = payloads
        .chain(keyrings.flat_map(|keyring| keyring.values()))
        .next()
        .map(|sealed| snapshot.settings.vault.open(sealed));
    let wrong = |_| {
        anyhow!(
            "{} is not the key that the database's secrets are under: restore the right one",
            state.join("key").display()
        )
    };
    opened.transpose().map(drop).map_err(wrong)
}

async fn check_privileges() -> anyhow::Result<()> {
    let remedy = "run lbaasd as root, or in a user namespace as scripts/run does";
    Namespace::prepare_host().await.map_err(|error| anyhow!("{error:#}: {remedy}"))
}

fn lock_state_dir(config: &Config) -> anyhow::Result<StateDir> {
    StateDir::lock(config.state_dir.as_ref().context("name the folder for lbaasd's files with --state-dir")?)
}

/// The name is kept, since load balancers are placed by it and a machine's own may change.
fn host_name(config: &Config, state: &StateDir) -> anyhow::Result<HostName> {
    let first = || match &config.host {
        Some(host) => Ok(host.to_string()),
        None => Ok(nix::unistd::gethostname()?
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-")),
    };
    let kept = state.read_or_create("host", first)?;
    if let Some(host) = config.host.as_ref().filter(|host| ***host != kept) {
        anyhow::bail!(
            "this state folder belongs to the host '{kept}', not '{host}': drop --host, or choose another --state-dir"
        );
    }
    kept.parse().map_err(|rule| anyhow!("the name in {} {rule}: correct it", state.join("host").display()))
}

/// The files come before the commit, so that no store has a password that nobody holds.
async fn found(
    config: &Config,
    state: &StateDir,
    controller: &Controller,
    url: &str,
    host: HostName,
) -> anyhow::Result<()> {
    let cidr = config.default_subnet;
    let clash = BridgeSwitch::new(state.link_group())?
        .check_no_clash(&LinkName::of_network(Founding::network_id(cidr)), cidr)
        .await;
    clash.map_err(|error| anyhow!("{error}: choose another with --default-subnet"))?;
    let password = admin_password(state)?;
    write_client_files(state, url, &password)?;
    let founding =
        Founding { admin_password: hash_password(password, random_seed()?).await?, cidr, gateway_host: host };
    controller.execute(Command::internal(Action::Found(founding))).await?;
    Ok(())
}

fn start_agents(
    loops: &mut Loops,
    setup: AgentSetup,
    state: &StateDir,
    haproxy: std::path::PathBuf,
    controller: &Controller,
) -> anyhow::Result<()> {
    // Each load balancer costs a descriptor or two, and the usual soft limit is 1,024.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

    let (switch, (sender, events)) = (BridgeSwitch::new(state.link_group())?, mpsc::channel(QUEUE));
    switch.watch(sender)?;
    loops.spawn(run_l2_agent(setup.clone(), ChannelDialer(controller.clone()), switch, events));

    let (sender, events) = mpsc::channel(QUEUE);
    let driver = NamespaceDriver::new(state, haproxy, sender)?;
    loops.spawn(run_load_balancer_agent(setup, ChannelDialer(controller.clone()), driver, events));
    Ok(())
}
