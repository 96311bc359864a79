//! Where `lbaasd` starts: it reads the flags, and makes one call for each command.
//!
//! An async function is compiled in the crate that awaits it. So this is in the library, or the binary's crate would
//! compile much of the generic code a second time.

mod flags;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::flags::{Cli, Db, Port};
use crate::cli;
use crate::daemon::{self, backup};

#[tokio::main]
async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli {
        Cli::Serve {
            common,
            host,
            listen,
            network_listen,
            tls_certificate,
            tls_key,
            agent_listen,
            database,
            key_file,
            default_subnet,
            no_agent,
        } => {
            let flags = [
                ("listen", &listen),
                ("network_listen", &network_listen),
                ("tls_certificate", &tls_certificate),
                ("tls_key", &tls_key),
                ("agent_listen", &agent_listen),
                ("database", &database),
                ("key_file", &key_file),
                ("default_subnet", &default_subnet),
            ];
            daemon::serve(common.configure(&host.and(&flags))?, !no_agent).await
        }
        Cli::Agent { common, host, controller, join_token_file } => {
            let flags = [("controller", &controller), ("join_token_file", &join_token_file)];
            daemon::agent(common.configure(&host.and(&flags))?).await
        }
        Cli::JoinCommand { common } => daemon::join_command(&common.configure(&[])?).map(|line| println!("{line}")),
        Cli::Client(command) => std::process::exit(command.run().await),
        Cli::Import(options) => cli::import(options).await,
        Cli::Kubernetes { options, log } => {
            log.start()?;
            options.run().await
        }
        Cli::Port(Port::Attach { common, port, namespace }) => {
            daemon::attach(common.configure(&[])?, &port, &namespace).await.map(|summary| println!("{summary}"))
        }
        Cli::Db(Db::Copy { places, from, to }) => match &Vec::from_iter(from.into_iter().chain(places).chain(to))[..] {
            [from, to] => daemon::copy_store(from, to).await.map(|summary| println!("{summary}")),
            _ => anyhow::bail!("name one source and one target: lbaasd db copy FROM TO"),
        },
        Cli::Doctor { common, host, json } => daemon::doctor(common.configure(&host.and(&[]))?, json).await,
        Cli::Backup(to) => backup::backup(to.configure()?, &to.file).await.map(|summary| println!("{summary}")),
        Cli::Restore(from) => backup::restore(from.configure()?, &from.file).await.map(|summary| println!("{summary}")),
        Cli::Generate(what) => what.run(Cli::command()),
        Cli::Purge { common } => daemon::purge(common.configure(&[])?).await.map(|summary| println!("{summary}")),
    }
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lbaasd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
