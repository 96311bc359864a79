use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use lbaasd::Config;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Load balancers as a service: the OpenStack APIs over haproxy, in one binary.
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// Run the API, the controller and this host's agents. Load balancers outlive it.
    Serve {
        #[command(flatten)]
        common: Common,
        /// Where the API listens [default: 127.0.0.1:9876]
        #[arg(long, value_name = "ADDR:PORT")]
        listen: Option<String>,
        /// This host's name, kept from the first start [default: the machine's]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// The range of the network that a new store starts with [default: 10.77.0.0/16]
        #[arg(long, value_name = "CIDR")]
        default_subnet: Option<String>,
        /// The haproxy program [default: the one on PATH, or in /usr/sbin]
        #[arg(long, value_name = "FILE")]
        haproxy: Option<String>,
        /// Run no agents, and so no load balancers, on this host
        #[arg(long)]
        no_agent: bool,
    },
    /// Remove every process, namespace and link that lbaasd made on this host. Keeps the database.
    Purge {
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
struct Common {
    /// The folder for the database, the credentials and each load balancer's files
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// A TOML file of settings. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

impl Common {
    /// Reads the settings, and starts logging as they say.
    fn configure(&self, more: &[(&str, Option<&str>)]) -> anyhow::Result<Config> {
        let flags = [("state_dir", self.state_dir.as_deref()), ("log_level", self.log_level.as_deref())];
        let config = Config::load(self.config.as_deref(), &[&flags, more].concat())?;
        let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        // A log that nobody reads any more must not stop the service.
        let format = format.log_internal_errors(false).with_ansi(std::io::stderr().is_terminal());
        let levels = Targets::new().with_target("lbaasd", config.log_level()).with_default(tracing::Level::ERROR);
        tracing_subscriber::registry().with(format).with(levels).init();
        Ok(config)
    }
}

#[tokio::main]
async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli {
        Cli::Serve { common, listen, host, default_subnet, haproxy, no_agent } => {
            let flags = [
                ("listen", listen.as_deref()),
                ("host", host.as_deref()),
                ("default_subnet", default_subnet.as_deref()),
                ("haproxy", haproxy.as_deref()),
            ];
            lbaasd::serve(common.configure(&flags)?, !no_agent).await
        }
        Cli::Purge { common } => lbaasd::purge(common.configure(&[])?).await.map(|summary| println!("{summary}")),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lbaasd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
