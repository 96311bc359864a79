//! The annotations by which a Service or a Gateway chooses what its own fields cannot say.

use std::net::IpAddr;

use super::MemberSource;
use super::conditions::Problem;
use super::objects::Labels;
use crate::model::{Copies, Forwarding, FromField, PoolProtocol, Topology};

const PREFIX: &str = "lbaasd.io/";
const NAMES: &str = "subnet, addresses, topology, copies, forwarding, proxy-protocol, members and health-check";
/// The older way to write `loadBalancerSourceRanges`.
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// The reason of a condition for an object that asks for something impossible.
pub const INVALID: &str = "InvalidSettings";

pub fn is_read(name: &str) -> bool {
    name.starts_with(PREFIX) || name == SOURCE_RANGES
}

#[derive(Debug, Default)]
pub struct Annotations {
    pub subnet: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub topology: Option<Topology>,
    pub copies: Option<Copies>,
    pub forwarding: Option<Forwarding>,
    pub proxy_protocol: Option<PoolProtocol>,
    pub members: Option<MemberSource>,
    pub skips_checks: bool,
}

impl Annotations {
    pub fn read(all: &Labels) -> Result<Self, Problem> {
        let mut read = Self::default();
        for (name, text) in all {
            let Some(setting) = name.strip_prefix(PREFIX) else { continue };
            let complain = |rule| Problem::new(INVALID, format!("The annotation {name} is '{text:.80}', but {rule}."));
            read.set(setting, text.trim()).map_err(complain)?;
        }
        if read.copies.is_some() && read.topology != Some(Topology::ActiveActive) {
            return Err(Problem::new(INVALID, format!("{PREFIX}copies needs {PREFIX}topology to be active_active.")));
        }
        Ok(read)
    }

    /// The error is the rule that the text breaks.
    fn set(&mut self, setting: &str, text: &str) -> Result<(), String> {
        let word = text.to_ascii_lowercase();
        match setting {
            "subnet" => self.subnet = Some(text.into()),
            "addresses" => {
                let addresses = list(text).map(str::parse).collect::<Result<_, _>>();
                self.addresses = addresses.map_err(|_| "must be IP addresses, with commas between them")?;
            }
            "topology" => self.topology = Some(choice(text)?),
            "copies" => self.copies = Some(Copies::from_field(text.into())?),
            "forwarding" => self.forwarding = Some(choice(text)?),
            "proxy-protocol" => {
                self.proxy_protocol = match word.as_str() {
                    "v1" => Some(PoolProtocol::Proxy),
                    "v2" => Some(PoolProtocol::ProxyV2),
                    "none" => None,
                    _ => return Err("must be v1, v2 or none".into()),
                }
            }
            "members" => self.members = Some(MemberSource::from_field(word.into())?),
            "health-check" => self.skips_checks = !word.parse::<bool>().map_err(|_| "must be true or false")?,
            _ => return Err(format!("there is no such annotation: lbaasd has {NAMES}")),
        }
        Ok(())
    }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// In any letter case, and with '-' or '_'.
fn choice<T: FromField>(text: &str) -> Result<T, String> {
    T::from_field(text.to_ascii_uppercase().replace('-', "_").into()).map_err(|rule| rule.to_lowercase())
}
