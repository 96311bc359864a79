//! What the workload needs of a service, whether that is simulated or real.

use serde_json::Value;

/// The ids of what a new service is given before the workload starts.
#[derive(Clone, Debug)]
pub struct Fixtures {
    pub vip_subnet: String,
    /// On the same network, for additional VIPs.
    pub second_vip_subnet: String,
    /// On a network of its own, so a member there needs a port.
    pub far_subnet: String,
    /// It is also the external one.
    pub far_network: String,
    /// The project that is not the administrator's.
    pub tenant_project: String,
    /// The secret that new listeners get.
    pub certificate: String,
    /// Real clients and members have no certificates that an authority signed, and speak no SCTP.
    pub has_real_peers: bool,
}

/// Reads as an administrator.
pub trait ReadApi {
    /// What is under `key` in the answer.
    fn get(&self, path: &str, key: &str) -> anyhow::Result<Value>;

    fn list(&self, path: &str, key: &str) -> anyhow::Result<Vec<Value>> {
        match self.get(path, key)? {
            Value::Array(items) => Ok(items),
            other => anyhow::bail!("GET {path} gave no list under '{key}', but {other}"),
        }
    }

    /// A collection of the network API.
    fn network_list(&self, query: &str) -> Vec<Value> {
        let plural = query.split('?').next().unwrap_or_default().trim_start_matches("lb/").replace('-', "_");
        self.list(&format!("/network/v2.0/{query}"), &plural).unwrap_or_default()
    }

    /// The load-balancer agents that a filter lets through.
    fn agents(&self, filter: &str) -> Vec<Value> {
        self.network_list(&format!("agents?topic=n-lbaasv2_agent&{filter}"))
    }
}
