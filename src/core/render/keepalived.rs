//! The configuration with which the two copies of a pair agree on who has the VIPs.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::{RenderError, template};
use crate::core::protocol::Spec;

#[derive(Clone, Debug)]
pub struct Vrrp {
    pub text: String,

    pub vips: Vec<IpAddr>,
}

/// `None` for a copy that must not take any VIP.
pub fn keepalived(spec: &Spec) -> Result<Option<Vrrp>, RenderError> {
    let port = spec.ports.first().filter(|port| port.enabled && !spec.staged);
    let Some((port, pair)) = port.zip(spec.proxy.pair) else { return Ok(None) };
    let (link, vips) = (port.link(), spec.proxy.vips.clone());
    // With the longest prefix they add no route, and members see the copy's own address.
    let addresses: Vec<IpNet> = vips.iter().copied().map(IpNet::from).collect();
    let (main, others) = addresses.split_at(addresses.len().min(1));
    let view = json!({ "link": link, "pair": pair, "priority": pair.priority(), "main": main, "others": others });
    Ok(Some(Vrrp { text: template::render(template::KEEPALIVED, &view)?, vips }))
}
