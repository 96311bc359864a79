//! The commands that are clients of lbaasd's API.

mod apply;
mod client;
mod delete;
mod drain;
mod explain;
mod export;
mod generate;
mod hosts;
mod import;
mod json;
mod kubernetes;
mod logs;
pub mod manifest;
pub mod manual;
mod member;
mod orphans;
mod rebalance;
mod sign_in;
mod status;
mod terminal;
mod token;
mod views;

use std::time::Duration;

use self::client::Client;
pub use self::generate::Generate;
pub use self::import::{Import, import};
pub use self::kubernetes::KubernetesOptions;
use self::sign_in::SignIn;
use crate::io::openstack::ServiceError;

#[derive(clap::Subcommand)]
pub enum ClientCommand {
    /// Make load balancers, networks and projects match a YAML or JSON file, and wait until they are ACTIVE
    Apply(apply::Apply),
    /// Write load balancers as a file for `apply`
    Export {
        /// Load balancers, by name or id [default: all of your project's]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
    /// List load balancers, or show one as a tree with its health and traffic
    Status {
        /// A load balancer's name or id
        name: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Say why a load balancer is not serving, and what has happened to it lately
    Explain {
        /// A load balancer's name or id
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Show the access log of a load balancer's listeners, or turn it on or off
    Logs {
        #[command(flatten)]
        logs: logs::Logs,
        #[command(flatten)]
        options: Options,
    },
    /// Delete load balancers with all their parts. It asks first
    Delete {
        /// By name or id. Another project's is PROJECT/NAME
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        options: Options,
    },
    /// Take a member out of service for a deploy, and put it back
    #[command(subcommand)]
    Member(member::MemberCommand),
    /// Work with the application credentials that programs sign in with
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Give a user a new password, and print it
    Password {
        user: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        options: Options,
    },
    /// List the hosts, each with its state, its load and what it lacks
    Hosts {
        /// Forget a host that is gone for good. It asks first
        #[arg(long, value_name = "HOST")]
        remove: Option<String>,
        /// Do not ask
        #[arg(short, long, requires = "remove")]
        yes: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Spread the load balancers evenly over the hosts, as after a drain. A move cuts open connections
    Rebalance {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        options: Options,
    },
    /// List the load balancers that hosts run and the store does not know, as after a restore
    Orphans {
        /// Remove these, each named by its id or an address. It asks first
        #[arg(long, value_name = "ORPHAN", num_args = 1..)]
        remove: Vec<String>,
        /// Do not ask
        #[arg(short, long, requires = "remove")]
        yes: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Move every load balancer off a host, and keep new ones away
    Drain {
        /// The host's name
        host: String,
        /// Let the host take load balancers again
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
// Only an import has two clouds to tell apart.
#[command(mut_arg("to", |to| to.long("cloud")))]
pub struct Options {
    /// Write JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sign_in: SignIn,
}

impl Options {
    fn client(&self) -> anyhow::Result<Client> {
        self.sign_in.open().map(Client)
    }
}

#[derive(clap::Args)]
pub struct Wait {
    /// How long to wait. The work goes on after that
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

impl Wait {
    fn limit(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}

/// The exit codes, as docs/command-line.md lists them.
#[derive(Clone, Copy)]
enum Exit {
    Failed = 1,
    /// As for a wrong flag.
    FileError = 2,
    NotFound = 3,
    Unwell = 4,
    TimedOut = 5,
}

struct Failure(Exit, String);

type Outcome<T = ()> = Result<T, Failure>;

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        Self(Exit::Failed, error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(Exit::Failed, format!("{error:#}"))
    }
}

impl ClientCommand {
    /// Returns the exit code, having said on standard error why it is not zero.
    pub async fn run(self) -> i32 {
        let Err(Failure(exit, words)) = self.attempt().await else { return 0 };
        terminal::tell(&format!("lbaasd: {words}"));
        exit as i32
    }

    async fn attempt(self) -> Outcome {
        match self {
            Self::Apply(apply) => apply.run().await,
            Self::Export { names, options } => export::run(&options.client()?, &names, options.json).await,
            Self::Status { name: None, options } => status::list(&options.client()?, options.json).await,
            Self::Status { name: Some(name), options } => status::show(&options.client()?, &name, options.json).await,
            Self::Explain { name, options } => explain::run(&options.client()?, &name, options.json).await,
            Self::Logs { logs, options } => logs.run(&options.client()?, options.json).await,
            Self::Delete { names, yes, wait, options } => {
                delete::run(&options.client()?, &names, yes, &wait, options.json).await
            }
            Self::Member(command) => command.run().await,
            Self::Token(command) => command.run().await,
            Self::Password { user, yes, options } => token::new_password(&options, &user, yes).await,
            Self::Hosts { remove: None, options, .. } => hosts::list(&options.client()?, options.json).await,
            Self::Hosts { remove: Some(host), yes, options } => {
                hosts::remove(&options.client()?, &host, yes, options.json).await
            }
            Self::Rebalance { wait, options } => rebalance::run(&options.client()?, &wait, options.json).await,
            Self::Orphans { remove, options, .. } if remove.is_empty() => {
                orphans::list(&options.client()?, options.json).await
            }
            Self::Orphans { remove, yes, options } => {
                orphans::remove(&options.client()?, &remove, yes, options.json).await
            }
            Self::Drain { host, undo, wait, options } => {
                drain::run(&options.client()?, &host, undo, &wait, options.json).await
            }
        }
    }
}
