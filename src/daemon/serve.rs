//! `lbaasd serve`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use lbaasd_core::lease::Candidate;
use lbaasd_core::model::TunnelEnd;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::agent_listener::AgentListener;
use super::api_servers::{Servers, bind};
use super::client_files::{Endpoint, follow_scheme, local_address};
use super::config::Config;
use super::host::{Agents, tunnel_end};
use super::https::Https;
use super::leader_dialer::LeaderDialer;
use super::leading::LeaderDuties;
use super::passing_on::{ApiPort, Standby, passed_on_router};
use super::{DATABASE_FILE, Loops, Signals, check_privileges, first_to_end, host_name, join, lock_state_dir};
use crate::io::certificates::keep_certificates;
use crate::io::clock::Clock;
use crate::io::cloud::{self, Cloud, keep_claims};
use crate::io::controller::Controller;
use crate::io::http::{self, Api, Tokens};
use crate::io::leadership::Leadership;
use crate::io::link::QUEUE;
use crate::io::lookups::follow_names;
use crate::io::real::acme::AcmeClient;
use crate::io::real::dns::DnsClient;
use crate::io::real::haproxy::{Cgroups, find_program};
use crate::io::real::host::ceilings::raise_descriptor_limit;
use crate::io::real::keys::*;
use crate::io::real::link::tls::KeyPair;
use crate::io::real::openstack::{find_account, open_session};
use crate::io::real::state_dir::write_if_changed;
use crate::io::real::store::postgres::{KeyPrint, Postgres};
use crate::io::real::store::sqlite::SqliteStore;

/// A lease that is not released by then runs out by itself.
const RELEASE_LIMIT: Duration = Duration::from_secs(3);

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
    raise_descriptor_limit()?;
    let https = Https::open(&config)?;
    let authority = AcmeClient::open(&config.acme)?;
    let haproxy = agents.then(|| find_program(config.haproxy.as_deref())).transpose()?;
    // With an address of its own, a host that runs no load balancers is still their gateway.
    let is_wired = agents || config.local_ip.is_some();
    if is_wired {
        check_privileges().await?;
    }
    // Before anything slow, as the unit waits only some seconds for this.
    if agents {
        tokio::task::spawn_blocking(Cgroups::prepare).await?;
    }
    let state = Arc::new(lock_state_dir(&config)?);
    let listener = bind(config.listen, "listen").await?;
    let network_listener =
        OptionFuture::from(config.network_listen.map(|at| bind(at, "network-listen"))).await.transpose()?;
    let agent_listener =
        OptionFuture::from(config.agent_listen.map(|at| bind(at, "agent-listen"))).await.transpose()?;
    let tunnel =
        tunnel_end(config.local_ip, config.agent_listen.filter(|_| is_wired).map(|at| at.ip()), &state).await?;
    let local = local_address(listener.local_addr()?);
    let host = host_name(&config, &state)?;
    let clock = Clock::system();
    let plain = || Endpoint { url: format!("http://{local}"), root: None };
    let endpoint = https.as_ref().map_or_else(plain, |https| https.endpoint(local));
    follow_scheme(&state, local, &endpoint)?;
    let account = config.cloud.as_ref().map(|name| find_account(name, config.clouds_file.as_deref())).transpose()?;
    let cloud = account
        .map(|account| open_session(account, cloud::PATIENCE))
        .transpose()?
        .map(|session| Cloud::new(session, clock.clone()));
    let key_file = config.key_file.clone().unwrap_or_else(|| state.join("key"));
    if config.key_file.is_none() && !key_file.exists() {
        state.read_or_create("key", random_secret)?;
    }
    let key = read_key(&key_file)?;
    let tokens = Tokens::new(key.as_bytes(), config.token_lifetime)?;
    let settings = config.plugin(key.as_bytes());
    write_if_changed(&state.join("metrics-token"), tokens.for_metrics() + "\n")?;
    let shared = match &config.database {
        Some(url) => Some((Postgres::new(url)?, KeyPrint::new(&key, &key_file))),
        None => None,
    };
    if !state.join("join-token").exists() {
        // A host may join through any controller.
        let token = || if shared.is_some() { Ok(derive_secret(&key, "lbaasd join token")) } else { random_secret() };
        state.read_or_create("join-token", token)?;
    }

    let mut loops = Loops::new();
    let controller = if let Some((database, print)) = &shared {
        let candidate = Candidate::new(random_holder()?, agent_address(&config, tunnel)?);
        let uptime = clock.clone();
        let (leadership, lease_loop) =
            Leadership::start(database.lease(Some(print.clone())), candidate, Arc::new(move || uptime.now().uptime));
        let (controller, controller_loop) =
            Controller::stand_by(database.store(), settings, random_seed()?, clock.clone(), leadership);
        loops.spawn(lease_loop);
        loops.spawn(controller_loop.run());
        controller
    } else {
        let store = SqliteStore::open(&state.join(DATABASE_FILE))?;
        let (controller, controller_loop) = Controller::start(store, settings, random_seed()?, clock.clone()).await?;
        loops.spawn(controller_loop.run());
        controller
    };
    let duties = LeaderDuties {
        config: config.clone(),
        state: state.clone(),
        controller: controller.clone(),
        endpoint: endpoint.clone(),
        host: host.clone(),
        key_file,
        shared,
    };
    if controller.leadership().is_some() {
        loops.spawn(duties.in_every_term());
    } else {
        duties.upon_leading().await?;
    }
    if is_wired {
        let dialer =
            LeaderDialer { own: controller.clone(), key: KeyPair::derive(key.as_bytes())?, host: host.clone() };
        let agents = Agents { setup: config.agent(host, clock.clone()), tunnel, haproxy };
        agents.start(&mut loops, &config, &state, dialer).await?;
    }
    let (api_link_sender, api_links) = mpsc::channel(QUEUE);
    if let Some(listener) = agent_listener {
        let gate = AgentListener::new(controller.clone(), key.as_bytes(), state.join("join-token"), api_link_sender)?;
        loops.spawn(gate.accept_hosts(listener));
    }
    join::keep_flags(&config, &state, agent_address(&config, tunnel)?)?;

    more(&controller, &mut loops);
    if let Some(cloud) = &cloud {
        loops.spawn(keep_claims(cloud.clone(), controller.for_clients()));
    }
    let resolver = DnsClient { servers: config.dns_servers.clone() };
    loops.spawn(follow_names(resolver, controller.for_clients(), clock.clone()));
    if let Some(authority) = authority {
        loops.spawn(keep_certificates(authority, controller.for_clients(), clock.clone()));
    }
    let api = Api::new(controller.for_clients(), tokens, clock, random_seed()?, cloud);
    let standby = Standby { controller: controller.clone(), key: KeyPair::derive(key.as_bytes())? };
    let all_apis = http::router(api.clone());
    let network_api = || http::network_router(api.clone());
    let mut ports = vec![(listener, standby.in_front_of(all_apis.clone(), ApiPort::All))];
    ports.extend(network_listener.map(|listener| (listener, standby.in_front_of(network_api(), ApiPort::Network))));
    let servers = Servers::start(ports, https, &config.trusted_proxies)?;
    if controller.leadership().is_some() {
        servers.serve_links(api_links, passed_on_router(all_apis, network_api()));
    }
    let url = endpoint.url;
    match (&config.database, &config.cloud) {
        (Some(database), _) => tracing::info!("listening on {url}, as one of the controllers of {database}"),
        (None, Some(name)) => tracing::info!("serving on {url}, inside the cloud {name}"),
        (None, None) => tracing::info!("serving on {url}; to sign in: . {}", state.join("openrc").display()),
    }
    let ended = signals.interrupt(first_to_end(&mut loops)).await;
    if ended.is_ok() {
        servers.finish().await;
    }
    drop(timeout(RELEASE_LIMIT, OptionFuture::from(controller.leadership().map(Leadership::leave))).await);
    loops.shutdown().await;
    ended
}

/// Where other controllers' agents are to call this one.
fn agent_address(config: &Config, tunnel: Option<TunnelEnd>) -> anyhow::Result<Option<String>> {
    let Some(mut address) = config.agent_listen else { return Ok(None) };
    if address.ip().is_unspecified() {
        let Some(tunnel) = tunnel else {
            return Ok(Some(format!("{}:{}", nix::unistd::gethostname()?.display(), address.port())));
        };
        address.set_ip(tunnel.address);
    }
    Ok(Some(address.to_string()))
}
