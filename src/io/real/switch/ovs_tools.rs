//! Running Open vSwitch's programs, for the switch and for the driver inside OpenStack.

use lbaasd_core::protocol::LinkName;

use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::programs::{run, succeeded};

#[derive(Clone, Debug)]
pub struct OvsSettings {
    /// A command, with its arguments, that the switch's commands are run through.
    pub root_helper: String,
    pub userspace: bool,
    /// Of the cloud, inside OpenStack.
    pub integration_bridge: String,
}

impl Default for OvsSettings {
    fn default() -> Self {
        Self { root_helper: String::new(), userspace: false, integration_bridge: "br-int".into() }
    }
}

impl OvsSettings {
    /// The userspace datapath would pass on checksums that the sender had left to the hardware.
    pub async fn prepare(&self, namespace: &Namespace, link: &LinkName) -> anyhow::Result<()> {
        if self.userspace {
            succeeded(run(Some(namespace), "ethtool", &format!("-K {link} tx off"), "").await?)?;
        }
        Ok(())
    }

    pub async fn vsctl(&self, arguments: &str) -> anyhow::Result<String> {
        self.run(&format!("ovs-vsctl --timeout=5 {arguments}"), "").await
    }

    pub(super) async fn ofctl(&self, arguments: &str, input: &str) -> anyhow::Result<String> {
        self.run(&format!("ovs-ofctl --timeout=5 -O OpenFlow14 {arguments}"), input).await
    }

    async fn run(&self, command: &str, input: &str) -> anyhow::Result<String> {
        let line = format!("{} {command}", self.root_helper);
        let (program, arguments) = line.trim().split_once(' ').unwrap_or_default();
        succeeded(run(None, program, arguments, input).await?)
    }
}
