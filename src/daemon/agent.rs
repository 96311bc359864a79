//! `lbaasd agent`.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use lbaasd_core::model::{PublicKey, SecretBytes, SwitchKind};
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;

use super::config::Config;
use super::host::{Agents, tunnel_end};
use super::{Loops, Signals, check_privileges, first_to_end, host_name, join, lock_state_dir};
use crate::io::clock::Clock;
use crate::io::link::Dialer;
use crate::io::real::haproxy::{Cgroups, find_program};
use crate::io::real::keys::{random_secret, read_join_token};
use crate::io::real::link::tls::{self, KeyPair};
use crate::io::real::state_dir::{StateDir, found, write_durably};
use crate::io::remote::{ANSWER_LIMIT, Proof, RemoteDialer, Transport, first_to_answer};

/// Runs this host's agents for a controller elsewhere, until SIGTERM or SIGINT.
pub async fn agent(config: Config) -> anyhow::Result<()> {
    let signals = Signals::catch()?;
    ensure!(!config.controllers.is_empty(), "name the controller's --agent-listen address with --controller");
    let haproxy = Some(find_program(config.haproxy.as_deref())?);
    check_privileges().await?;
    // Before anything slow, as the unit waits only some seconds for this.
    tokio::task::spawn_blocking(Cgroups::prepare).await?;
    let state = lock_state_dir(&config)?;
    let mut dialer = RemoteDialer { line: TlsTransport::new(&config, &state)?, host: host_name(&config, &state)? };
    let mut loops = Loops::new();
    let mut source = source_towards(&config.controllers).await;
    let run = async {
        tunnel_end(config.local_ip, None, &state).await?;
        if dialer.line.controller_key().is_none() {
            first_join(&mut dialer, &state).await?;
        }
        loop {
            let setup = config.agent(dialer.host.clone(), Clock::system());
            let tunnel = tunnel_end(config.local_ip, source, &state).await?;
            match tunnel {
                Some(tunnel) => {
                    tracing::info!("running the agents of {}, with tunnels at {}", dialer.host, tunnel.address)
                }
                None if config.switch == SwitchKind::OpenStack => {
                    tracing::info!("running the agent of {}", dialer.host)
                }
                None => tracing::warn!(
                    "running the agents of {} without tunnels: it has no address that other hosts reach",
                    dialer.host
                ),
            }
            Agents { setup, tunnel, haproxy: haproxy.clone() }
                .start(&mut loops, &config, &state, dialer.clone())
                .await?;
            source = tokio::select! {
                ended = first_to_end(&mut loops) => return ended,
                new = next_source(&config.controllers, source), if config.local_ip.is_none() => Some(new),
            };
            loops.shutdown().await;
        }
    };
    signals.interrupt(run).await?;
    loops.shutdown().await;
    Ok(())
}

/// A host that has never joined has nothing to keep running, so a refusal ends it.
async fn first_join(dialer: &mut RemoteDialer<TlsTransport>, state: &StateDir) -> anyhow::Result<()> {
    dialer.line.join_token()?;
    let mut last_complaint = String::new();
    loop {
        match timeout(Duration::from_secs(5), dialer.dial()).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(_) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                // So that the next try may be under another name.
                if !state.join("orders").exists() {
                    std::fs::remove_file(state.join("host"))?;
                }
                return Err(error.into());
            }
            Err(error) if std::mem::replace(&mut last_complaint, error.to_string()) == last_complaint => {}
            Err(error) => tracing::warn!("waiting to join: {error}"),
        }
        sleep(Duration::from_millis(250)).await;
    }
}

/// Waits until the host has another address, as it may after a boot or a new lease.
async fn next_source(controllers: &[String], present: Option<IpAddr>) -> IpAddr {
    loop {
        sleep(Duration::from_secs(1)).await;
        if let Some(new) = source_towards(controllers).await.filter(|new| Some(*new) != present) {
            return new;
        }
    }
}

/// The address from which this host would call a controller. Nothing is sent.
async fn source_towards(controllers: &[String]) -> Option<IpAddr> {
    let towards = async |controller: &str| {
        let to = lookup_host(controller).await.ok()?.next()?;
        let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect(to).await.and_then(|()| socket.local_addr()).ok()
    };
    for controller in controllers {
        if let Some(own) = towards(controller).await {
            return Some(own.ip());
        }
    }
    None
}

#[derive(Clone)]
struct TlsTransport {
    controllers: Vec<String>,
    key: KeyPair,
    join_token_file: Option<PathBuf>,
    controller_key: Arc<Mutex<Option<PublicKey>>>,
    controller_key_file: PathBuf,
}

impl TlsTransport {
    fn new(config: &Config, state: &StateDir) -> anyhow::Result<Self> {
        let controller_key_file = state.join("controller-key");
        let kept = found(std::fs::read_to_string(&controller_key_file))?.map(|text| PublicKey(text.trim().into()));
        Ok(Self {
            controllers: config.controllers.clone(),
            key: KeyPair::derive(state.read_or_create("host-key", random_secret)?.as_bytes())?,
            join_token_file: join::token_file(config, state)?,
            controller_key: Arc::new(Mutex::new(kept)),
            controller_key_file,
        })
    }
}

impl Transport for TlsTransport {
    type Stream = TlsStream<TcpStream>;

    async fn connect(&mut self, proof: &Proof) -> io::Result<Self::Stream> {
        let connect = async |address: &String| {
            let stream = timeout(ANSWER_LIMIT, TcpStream::connect(address)).await??;
            stream.set_nodelay(true)?;
            tls::connect(stream, &self.key, proof).await
        };
        first_to_answer(self.controllers.iter().map(|address| (address.clone(), connect(address))).collect()).await
    }

    fn join_token(&self) -> io::Result<SecretBytes> {
        let file = self.join_token_file.as_ref().context(
            "this host has to join: run what `lbaasd join-command` prints on the controller, or give --join-token-file",
        );
        file.and_then(|file| read_join_token(file)).map_err(|error| io::Error::other(format!("{error:#}")))
    }

    fn controller_key(&self) -> Option<PublicKey> {
        self.controller_key.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn keep_controller_key(&self, key: PublicKey) -> io::Result<()> {
        let mut kept = self.controller_key.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.as_ref() != Some(&key) {
            write_durably(&self.controller_key_file, &format!("{}\n", key.0)).map_err(io::Error::other)?;
            *kept = Some(key);
        }
        Ok(())
    }
}
