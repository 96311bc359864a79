//! How a command that is a client of lbaasd's API signs in.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;

use super::clouds::{find_account, open_session};
use crate::io::openstack::{Account, Session};

/// How long a command waits for each answer.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct SignIn {
    /// Sign in to lbaasd as this cloud of clouds.yaml [default: OS_CLOUD, or the other OS_* variables]
    #[arg(long, value_name = "CLOUD", conflicts_with = "state_dir")]
    to: Option<String>,
    /// Sign in to lbaasd as the administrator of this state folder
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl SignIn {
    pub fn open(&self) -> anyhow::Result<Session> {
        let variable = |name: &str| env::var(name).ok().filter(|text| !text.is_empty());
        let account = match (&self.state_dir, self.to.clone().or_else(|| variable("OS_CLOUD"))) {
            (Some(folder), _) => find_account("lbaasd", Some(&folder.join("clouds.yaml")))?,
            (None, Some(cloud)) => find_account(&cloud, None)?,
            (None, None) => Account::from_variables(&variable),
        };
        if let (Err(missing), false) = (account.credentials(), account.is_direct()) {
            bail!("cannot sign in to lbaasd: give --state-dir or --to, or set OS_{}", missing.to_uppercase());
        }
        open_session(account, PATIENCE)
    }
}
