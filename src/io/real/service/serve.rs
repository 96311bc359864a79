//! `lbaasd serve`.

use super::listeners::{Servers, bind};
use crate::io::cloud::{self, Cloud, keep_claims};
use crate::io::real::clouds::{find_account, open_session};
use anyhow::{anyhow, bail};

use futures::future::OptionFuture;

use super::gate::Gate;
use super::host::{Agents, tunnel_end};
use super::{Loops, Signals, check_privileges, first_to_end, host_name, lock_state_dir};
use crate::core::model::{Claim, HostName, Listener, Pool, Secret};
use crate::core::plugin::{Action, Command, Founding, Snapshot};
use crate::core::protocol::LinkName;
use crate::io::clock::Clock;
use crate::io::controller::Controller;
use crate::io::http::{self, Api, Tokens, hash_password};
use crate::io::real::channel::ChannelDialer;
use crate::io::real::config::Config;
use crate::io::real::credentials::*;
use crate::io::real::haproxy::find_program;
use crate::io::real::sqlite::SqliteStore;
use crate::io::real::state_dir::StateDir;
use crate::io::real::switch::Host;

/// Runs the controller, and unless `agents` is false this host's agents, until SIGTERM or SIGINT.
pub async fn serve(config: Config, agents: bool) -> anyhow::Result<()> {
    serve_beside(config, agents, |_, _| {}).await
}

/// `more` may start further loops.
pub async fn serve_beside(
    config: Config,
    agents: bool,
    more: impl FnOnce(&Controller, &mut Loops),
) -> anyhow::Result<()> {
    let signals = Signals::catch()?;
    super::return_large_blocks();
    let haproxy = agents.then(|| find_program(config.haproxy.as_deref())).transpose()?;
    // With an address of its own, a host that runs no load balancers is still their gateway.
    let is_wired = agents || config.local_ip.is_some();
    if is_wired {
        check_privileges().await?;
    }
    let state = lock_state_dir(&config)?;
    let listener = bind(config.listen, "listen").await?;
    let network_listener =
        OptionFuture::from(config.network_listen.map(|at| bind(at, "network-listen"))).await.transpose()?;
    let agent_listener =
        OptionFuture::from(config.agent_listen.map(|at| bind(at, "agent-listen"))).await.transpose()?;
    let tunnel =
        tunnel_end(config.local_ip, config.agent_listen.filter(|_| is_wired).map(|at| at.ip()), &state).await?;
    let (url, host, clock) = (local_url(listener.local_addr()?), host_name(&config, &state)?, Clock::system());
    let account = config.cloud.as_ref().map(|name| find_account(name, config.clouds_file.as_deref())).transpose()?;
    let cloud = account
        .map(|account| open_session(account, cloud::PATIENCE))
        .transpose()?
        .map(|session| Cloud::new(session, clock.clone()));
    let key = state.read_or_create("key", random_secret)?;
    let (tokens, settings) = (Tokens::new(key.as_bytes(), config.token_lifetime)?, config.plugin(key.as_bytes()));
    if !state.join("join-token").exists() {
        state.read_or_create("join-token", random_secret)?;
    }

    let store = SqliteStore::open(&state.join("lbaasd.db"))?;
    let (controller, controller_loop) = Controller::start(store, settings, random_seed()?, clock.clone()).await?;
    controller.snapshot().iter().try_for_each(|snapshot| check_key(snapshot, &state))?;
    let mut loops = Loops::new();
    loops.spawn(controller_loop.run());
    controller.snapshot().iter().try_for_each(|snapshot| check_setting(snapshot))?;
    if cloud.is_none() && controller.snapshot().is_some_and(|snapshot| !snapshot.records.is_founded()) {
        found(&config, &state, &controller, &url, host.clone()).await?;
    }
    if is_wired {
        let agents = Agents { setup: config.agent(host, clock.clone()), tunnel, haproxy };
        agents.start(&mut loops, &config, &state, ChannelDialer(controller.clone())).await?;
    }
    if let Some(listener) = agent_listener {
        loops.spawn(Gate::new(controller.clone(), key.as_bytes(), state.join("join-token"))?.accept_hosts(listener));
    }

    more(&controller, &mut loops);
    if let Some(cloud) = &cloud {
        loops.spawn(keep_claims(cloud.clone(), controller.clone()));
    }
    let api = Api::new(controller, tokens, clock, random_seed()?, cloud);
    let network = network_listener.map(|listener| (listener, http::network_router(api.clone())));
    let servers = Servers::start(network.into_iter().chain([(listener, http::router(api))]))?;
    match &config.cloud {
        Some(name) => tracing::info!("serving on {url}, inside the cloud {name}"),
        None => tracing::info!("serving on {url}; to sign in: . {}", state.join("openrc").display()),
    }
    signals.interrupt(first_to_end(&mut loops)).await?;
    servers.finish().await;
    loops.shutdown().await;
    Ok(())
}

fn check_setting(snapshot: &Snapshot) -> anyhow::Result<()> {
    match (snapshot.settings.in_cloud, &snapshot.records) {
        (true, records) if records.is_founded() => {
            bail!("the database is a standalone one: drop the 'openstack' section, or start a new database")
        }
        (false, records) if records.len::<Claim>() > 0 => {
            bail!("the database is from inside OpenStack: put the 'openstack' section back")
        }
        _ => Ok(()),
    }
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

/// The files come before the commit, so that no store has a password that nobody holds.
async fn found(
    config: &Config,
    state: &StateDir,
    controller: &Controller,
    url: &str,
    host: HostName,
) -> anyhow::Result<()> {
    let cidr = config.default_subnet;
    let clash = Host::new(state)?.check_no_clash(&LinkName::of_network(Founding::network_id(cidr)), cidr).await;
    clash.map_err(|error| anyhow!("{error}: choose another with --default-subnet"))?;
    let password = admin_password(state)?;
    write_client_files(state, url, &password)?;
    let founding =
        Founding { admin_password: hash_password(password, random_seed()?).await?, cidr, gateway_host: host };
    controller.execute(Command::internal(Action::Found(founding))).await?;
    Ok(())
}
