//! How a link from another host begins. Every release must be able to read these two messages,
//! so fields are only ever added.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::model::{HostName, ProtocolVersion, PublicKey, SecretBytes};

/// The protocols that this release speaks. A new one is due when an older peer would misread a message.
pub const PROTOCOLS: RangeInclusive<u32> = ProtocolVersion::V1.0..=ProtocolVersion::NEWEST.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub protocols: RangeInclusive<u32>,
    pub host: HostName,
    /// Only to a controller that has shown that it has the token too.
    pub join_token: Option<SecretBytes>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    /// With the key by which the agent is to know its controller from now on.
    Admitted {
        protocol: u32,
        controller: PublicKey,
        /// From protocol 2 on, both sides send a message that is longer than this in parts.
        #[serde(default)]
        part_bytes: Option<usize>,
    },
    /// The agent's key is not on record, so it has to join.
    Stranger,
    Refused(String),
}

/// The newest protocol that both sides speak.
pub fn negotiate(agent: &RangeInclusive<u32>, controller: &RangeInclusive<u32>) -> Result<u32, String> {
    let newest = *agent.end().min(controller.end());
    if agent.contains(&newest) && controller.contains(&newest) {
        return Ok(newest);
    }
    let words = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
        (oldest, newest) if oldest == newest => format!("protocol {newest}"),
        (oldest, newest) => format!("protocols {oldest} to {newest}"),
    };
    let older = if agent.end() < controller.end() { "agent" } else { "controller" };
    Err(format!("The agent speaks {}, and the controller {}. Upgrade the {older}.", words(agent), words(controller)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixed_versions_take_the_newest_in_common_or_refuse_by_name() {
        assert_eq!((negotiate(&(1..=3), &(2..=5)), negotiate(&(1..=9), &(1..=1))), (Ok(3), Ok(1)));
        assert_eq!(
            negotiate(&(4..=5), &(1..=1)).unwrap_err(),
            "The agent speaks protocols 4 to 5, and the controller protocol 1. Upgrade the controller."
        );
    }
}
