//! The commands of `lbaasd` and their flags. Each comment here is also the text of `--help`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cli::{ClientCommand, Generate, Import, KubernetesOptions};
use crate::daemon::config::Config;
use crate::daemon::log::LogWriter;

/// Load balancers as a service: the OpenStack APIs over haproxy, in one binary.
#[derive(Parser)]
#[command(version)]
pub enum Cli {
    /// Run the API, the controller and this host's agents. Load balancers outlive it.
    Serve {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        host: Host,
        /// Where the API listens [default: 127.0.0.1:9876]
        #[arg(long, value_name = "ADDR:PORT")]
        listen: Option<String>,
        /// Also serve the network API at the root of this port
        #[arg(long, value_name = "ADDR:PORT")]
        network_listen: Option<String>,
        /// Serve HTTPS, with this certificate and its chain
        #[arg(long, value_name = "FILE")]
        tls_certificate: Option<String>,
        /// That certificate's private key [default: in the certificate's file]
        #[arg(long, value_name = "FILE")]
        tls_key: Option<String>,
        /// Accept other hosts' agents here
        #[arg(long, value_name = "ADDR:PORT")]
        agent_listen: Option<String>,
        /// Be one of the controllers that share this PostgreSQL database [default: SQLite, in the state folder]
        #[arg(long, value_name = "postgres://...")]
        database: Option<String>,
        /// The key that the controllers share [default: 'key' in the state folder, made on first start]
        #[arg(long, value_name = "FILE")]
        key_file: Option<String>,
        /// The range of the network that a new store starts with [default: 10.77.0.0/16]
        #[arg(long, value_name = "CIDR")]
        default_subnet: Option<String>,
        /// Run no load balancers on this host
        #[arg(long)]
        no_agent: bool,
    },
    /// Run this host's agents for a controller on another. Load balancers outlive it.
    Agent {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        host: Host,
        /// The controller's --agent-listen address. With several, the one that leads is found
        #[arg(long, value_name = "ADDR:PORT[,...]")]
        controller: Option<String>,
        /// A copy of the file 'join-token' from the controller's state folder [default: LBAASD_JOIN_TOKEN has the token]
        #[arg(long, value_name = "FILE")]
        join_token_file: Option<String>,
    },
    /// Print the command that adds a host. Run this on a controller, and what it prints on the new host
    JoinCommand {
        #[command(flatten)]
        common: Common,
    },
    #[command(flatten)]
    Client(ClientCommand),
    /// Recreate the load balancers of a running Octavia or neutron-lbaas here. Changes nothing there.
    Import(Import),
    /// Give a Kubernetes cluster's Services and Gateways their load balancers. Load balancers outlive it.
    Kubernetes {
        #[command(flatten)]
        options: KubernetesOptions,
        #[command(flatten)]
        log: Log,
    },
    /// Work with the ports that are bound to this host
    #[command(subcommand)]
    Port(Port),
    /// Work with the controllers' store
    #[command(subcommand)]
    Db(Db),
    /// Check that this host can run load balancers, and say how to mend what is amiss. Exits with 1 if it cannot
    Doctor {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        host: Host,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write the store to a file. Controllers go on serving
    Backup(Archive),
    /// Put a backup in the store's place, while no controller runs. Keeps what it replaces
    Restore(Archive),
    /// Write completions, man pages, a commented configuration or the reference
    #[command(subcommand)]
    Generate(Generate),
    /// Remove every process, namespace and link that lbaasd made on this host. Keeps the database.
    Purge {
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Subcommand)]
pub enum Port {
    /// Give a namespace or a container a port's link, with its addresses, routes and security groups
    Attach {
        #[command(flatten)]
        common: Common,
        /// The port's id
        port: String,
        /// A name that `ip netns` knows, the id of a process in the container, or a namespace's file
        namespace: String,
    },
}

#[derive(Subcommand)]
pub enum Db {
    /// Copy a store into an empty one, while no controller runs on either
    #[command(override_usage = "lbaasd db copy <FROM> <TO>\n       lbaasd db copy --from <FROM> --to <TO>")]
    Copy {
        /// Each is a state folder, a SQLite file or a postgres:// URL
        #[arg(value_name = "FROM TO")]
        places: Vec<String>,
        /// The store to read
        #[arg(long)]
        from: Option<String>,
        /// The store to fill
        #[arg(long)]
        to: Option<String>,
    },
}

#[derive(Args)]
pub struct Common {
    /// The folder for the database, the credentials and each load balancer's files
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// A TOML file of settings. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    log: Log,
}

#[derive(Args)]
pub struct Log {
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// How log lines are written [default: text]
    #[arg(long, value_name = "text|json")]
    log_format: Option<String>,
}

#[derive(Args)]
pub struct Archive {
    /// The backup
    pub file: PathBuf,
    #[command(flatten)]
    common: Common,
    /// The controllers' PostgreSQL database [default: SQLite, in the state folder]
    #[arg(long, value_name = "postgres://...")]
    database: Option<String>,
    /// The controllers' key [default: 'key' in the state folder]
    #[arg(long, value_name = "FILE")]
    key_file: Option<String>,
}

impl Archive {
    pub fn configure(&self) -> anyhow::Result<Config> {
        self.common.configure(&[("database", &self.database), ("key_file", &self.key_file)])
    }
}

#[derive(Args)]
pub struct Host {
    /// This host's name, kept from the first start [default: the machine's]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The address at which other hosts' tunnels reach this one [default: that of the controller's link]
    #[arg(long, value_name = "IP")]
    local_ip: Option<String>,
    /// What ports are plugged into [default: bridge]
    #[arg(long, value_name = "bridge|ovs|openstack")]
    switch: Option<String>,
    /// The bridge by which this host reaches each physical network
    #[arg(long, value_name = "NETWORK:BRIDGE[,...]")]
    bridge_mappings: Option<String>,
    /// The haproxy program [default: the one on PATH, or in /usr/sbin]
    #[arg(long, value_name = "FILE")]
    haproxy: Option<String>,
    /// Write every line of this host's access logs there, as JSON
    #[arg(long, value_name = "FILE|syslog[:WHERE]")]
    access_log_to: Option<String>,
}

/// A setting's name, with the text that was given for it.
pub type Flag<'a> = (&'static str, &'a Option<String>);

impl Host {
    pub fn and<'a>(&'a self, more: &[Flag<'a>]) -> Vec<Flag<'a>> {
        let Self { host, local_ip, switch, bridge_mappings, haproxy, access_log_to } = self;
        [
            &[
                ("host", host),
                ("local_ip", local_ip),
                ("switch", switch),
                ("bridge_mappings", bridge_mappings),
                ("haproxy", haproxy),
                ("access_log_to", access_log_to),
            ],
            more,
        ]
        .concat()
    }
}

impl Common {
    /// Reads the settings, and starts logging as they say.
    pub fn configure(&self, more: &[Flag]) -> anyhow::Result<Config> {
        self.log.configure(self.config.as_deref(), &[&[("state_dir", &self.state_dir)], more].concat())
    }
}

impl Log {
    /// For a command that has no other settings.
    pub fn start(&self) -> anyhow::Result<()> {
        self.configure(None, &[]).map(drop)
    }

    fn configure(&self, file: Option<&Path>, more: &[Flag]) -> anyhow::Result<Config> {
        let flags = [("log_level", &self.log_level), ("log_format", &self.log_format)];
        let flags: Vec<_> = flags.iter().chain(more).map(|(name, text)| (*name, text.as_deref())).collect();
        let config = Config::load(file, &flags)?;
        let has_colours = std::io::stderr().is_terminal();
        let format = tracing_subscriber::fmt::layer().with_writer(move || LogWriter { has_colours }).with_target(false);
        // A log that nobody reads any more must not stop the service.
        let format = format.log_internal_errors(false).with_ansi(has_colours);
        let format = if config.logs_json() {
            format.json().flatten_event(true).with_span_list(false).boxed()
        } else {
            format.boxed()
        };
        let levels = Targets::new().with_target("lbaasd", config.log_level()).with_default(tracing::Level::ERROR);
        // It repeats, with less detail, each failure that `lbaasd kubernetes` logs once.
        let levels = levels.with_target("kube_client", LevelFilter::OFF);
        tracing_subscriber::registry().with(format).with(levels).init();
        Ok(config)
    }
}
