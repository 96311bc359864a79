//! The commands that are clients of lbaasd's API.

mod apply;
mod client;
mod drain;
mod explain;
mod export;
mod generate;
mod import;
mod json;
mod logs;
pub mod manifest;
pub mod manual;
mod sign_in;
mod status;
mod terminal;
mod views;

use std::path::PathBuf;
use std::time::Duration;

use self::client::Client;
pub use self::generate::Generate;
pub use self::import::{Import, import};
use self::sign_in::SignIn;
use crate::io::openstack::ServiceError;

#[derive(clap::Subcommand)]
pub enum ClientCommand {
    /// Make load balancers match a YAML or JSON file, and wait until they are ACTIVE
    Apply {
        /// The description, or - for standard input
        #[arg(short, long)]
        file: PathBuf,
        /// Check the file and show the diff, but change nothing
        #[arg(long)]
        dry_run: bool,
        /// Put a certificate into use although it has expired, or is not valid yet
        #[arg(long)]
        allow_expired: bool,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        options: Options,
    },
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
        let client = |options: &Options| options.sign_in.open().map(Client);
        match self {
            Self::Apply { file, dry_run, allow_expired, wait, options } => {
                apply::run(&file, dry_run, allow_expired, &wait, &options).await
            }
            Self::Export { names, options } => export::run(&client(&options)?, &names, options.json).await,
            Self::Status { name: None, options } => status::list(&client(&options)?, options.json).await,
            Self::Status { name: Some(name), options } => status::show(&client(&options)?, &name, options.json).await,
            Self::Explain { name, options } => explain::run(&client(&options)?, &name, options.json).await,
            Self::Logs { logs, options } => logs.run(&client(&options)?, options.json).await,
            Self::Drain { host, undo, wait, options } => {
                drain::run(&client(&options)?, &host, undo, &wait, options.json).await
            }
        }
    }
}
