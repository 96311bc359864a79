//! `lbaasd generate`.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap_complete::Shell;

use super::manual;

#[derive(clap::Subcommand)]
pub enum Generate {
    /// Print a shell's completions
    Completions {
        /// bash, zsh, fish, elvish or powershell
        #[arg(hide_possible_values = true)]
        shell: Shell,
    },
    /// Print a configuration file that has every setting as a comment
    Config,
    /// Write a man page for each command
    Man {
        /// The folder for the pages
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Print the reference of settings and commands, as Markdown
    Reference,
}

impl Generate {
    pub fn run(self, mut program: clap::Command) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        match self {
            Self::Completions { shell } => clap_complete::generate(shell, &mut program, "lbaasd", &mut bytes),
            Self::Config => bytes = manual::settings::commented_file().into(),
            Self::Reference => bytes = manual::reference(program).into(),
            Self::Man { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(program, &folder))
                .with_context(|| format!("cannot write to {}", folder.display()))?,
        }
        match std::io::stdout().write_all(&bytes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}
