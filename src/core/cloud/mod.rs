//! Inside an OpenStack cloud, where Neutron owns networks and ports, and Barbican the secrets.
//!
//! The rules are the standalone ones. A command is given what the cloud says of all that it names.
//! If it then needs ports, it keeps nothing but an intent, and is run again once they have been made.

mod access_rules;
pub mod inspection;
pub mod neutron;
mod reconciler;
mod records;
mod supply;

pub use access_rules::AccessRules;
pub use reconciler::{CloudTask, Reconciler, ReconcilerEffect, ReconcilerInput};
pub use records::{CloudRecords, CloudReferences, check_group, check_network};
pub use supply::{MadePort, PortRequest, PortSupply, intents_of};

use std::collections::BTreeMap;

use super::model::{LoadBalancerId, PortId};

/// As Neutron shows them.
pub type PortViews = BTreeMap<PortId, serde_json::Value>;

/// What comes with a command.
#[derive(Clone, Debug, Default)]
pub struct CloudContext {
    pub facts: CloudRecords,
    /// The ports that its first run asked for.
    pub made: Vec<(PortRequest, MadePort)>,
}

/// What lbaasd itself has to say of the cloud.
#[derive(Clone, Debug)]
pub enum CloudEvent {
    /// The command that needed these ports has failed.
    Abandoned {
        port_requests: Vec<PortRequest>,
        in_doubt: bool,
    },
    /// Neutron matches this version of a claim.
    Confirmed {
        load_balancer: LoadBalancerId,
        version: u64,
        in_doubt: bool,
        /// Nothing is there beside what is wanted.
        is_tidy: bool,
    },
    Failed(LoadBalancerId, String),
    Refreshed(CloudRecords),
    /// With those of its ports that Neutron has.
    Inspected(inspection::Inspection, PortViews),
    /// Why lost ports could not be made again.
    NotReplaced(LoadBalancerId, String),
}
