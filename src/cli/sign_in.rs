//! How a command that is a client of lbaasd's API signs in.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;

use crate::daemon::join::USUAL_STATE_DIR;
use crate::io::openstack::{Account, CloudSession};
use crate::io::real::openstack::{find_account, find_account_over, open_session};

/// How long a command waits for each answer.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct SignIn {
    /// Sign in to lbaasd as this cloud of clouds.yaml [default: OS_CLOUD, or the other OS_* variables]
    #[arg(long, visible_alias = "os-cloud", value_name = "CLOUD", conflicts_with = "state_dir")]
    to: Option<String>,
    /// Sign in to lbaasd as the administrator of this state folder [default: /var/lib/lbaasd, if no OS_* variable is set]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl SignIn {
    /// The one whose administrator signs in, if any.
    pub fn state_folder(&self) -> Option<&Path> {
        // Variables that are only half set must not make an administrator of a tenant.
        let names_nobody =
            self.to.is_none() && !env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"OS_"));
        let local = Some(Path::new(USUAL_STATE_DIR)).filter(|folder| names_nobody && folder.is_dir());
        self.state_dir.as_deref().or(local)
    }

    pub fn open(&self) -> anyhow::Result<CloudSession> {
        self.open_with_patience(PATIENCE)
    }

    pub fn open_with_patience(&self, patience: Duration) -> anyhow::Result<CloudSession> {
        let variable = |name: &str| env::var(name).ok().filter(|text| !text.is_empty());
        let account = match (self.state_folder(), self.to.clone().or_else(|| variable("OS_CLOUD"))) {
            (Some(folder), _) => find_account("lbaasd", Some(&folder.join("clouds.yaml")))?,
            (None, Some(cloud)) => find_account_over(Account::from_variables(&variable), &cloud, None)?,
            (None, None) => Account::from_variables(&variable),
        };
        if let (Err(missing), false) = (account.credentials(), account.is_direct()) {
            bail!("cannot sign in to lbaasd: give --state-dir or --os-cloud, or set OS_{}", missing.to_uppercase());
        }
        open_session(account, patience)
    }
}
