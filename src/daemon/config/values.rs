//! Reading one setting's text. An error completes "'the setting' ...".

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use lbaasd_core::model::{BridgeMappings, FromField, HostName, Subnet};

pub fn parse<T: FromStr>(text: &str, expected: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("must be {expected}"))
}

pub fn choice<T: FromField>(text: &str) -> Result<T, String> {
    T::from_field(text.trim().to_lowercase().into())
}

pub fn mappings(text: &str) -> Result<BridgeMappings, String> {
    let mut all = BridgeMappings::new();
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let names =
            pair.split_once(':').and_then(|(network, bridge)| Some((network.trim().parse().ok()?, bridge.trim())));
        let is_link = |name: &str| name.len() <= 15 && !name.starts_with('-') && name.parse::<HostName>().is_ok();
        let (network, bridge) = names
            .filter(|(_, bridge)| is_link(bridge))
            .ok_or("must be pairs such as lan:br-lan, with commas between them")?;
        if all.values().any(|other| other == bridge) || all.insert(network, bridge.into()).is_some() {
            return Err("must name each physical network and each bridge once".into());
        }
    }
    Ok(all)
}

pub fn ranges(text: &str) -> Result<Vec<IpNet>, String> {
    let range = |one: &str| one.parse().ok().or_else(|| one.parse::<IpAddr>().ok().map(IpNet::from));
    let all: Option<_> = text.split(',').map(str::trim).filter(|one| !one.is_empty()).map(range).collect();
    all.ok_or_else(|| "must be addresses or CIDRs, with commas between them".into())
}

pub fn socket(text: &str) -> Result<SocketAddr, String> {
    parse(text, "an address and port such as 127.0.0.1:9876")
}

pub fn controllers(text: &str) -> Result<Vec<String>, String> {
    let is_named = |(name, port): (&str, &str)| name.parse::<HostName>().is_ok() && port.parse::<u16>().is_ok();
    let check = |one: &str| (socket(one).is_ok() || one.split_once(':').is_some_and(is_named)).then(|| one.to_owned());
    let all: Option<Vec<String>> = text.split(',').map(str::trim).map(check).collect();
    all.ok_or_else(|| "must be addresses with ports, such as 192.0.2.1:9877, with commas between them".into())
}

pub fn name_servers(text: &str) -> Result<Vec<SocketAddr>, String> {
    let read = |one: &str| one.parse().or_else(|_| one.parse().map(|address| SocketAddr::new(address, 53))).ok();
    let all: Option<Vec<SocketAddr>> = text.split(',').map(str::trim).filter(|one| !one.is_empty()).map(read).collect();
    all.ok_or_else(|| "must be IP addresses, each perhaps with a port, such as 192.0.2.53:53".into())
}

pub fn https_url(text: &str) -> Result<String, String> {
    let url = text.trim().parse::<reqwest::Url>().ok().filter(|url| url.scheme() == "https");
    url.map(String::from).ok_or_else(|| "must be a URL that begins with https://".into())
}

pub fn email(text: &str) -> Result<String, String> {
    let address = text.trim();
    let is_one = address.matches('@').count() == 1 && !address.contains(char::is_whitespace);
    if is_one { Ok(address.into()) } else { Err("must be one address, such as ops@example.com".into()) }
}

pub fn path(text: &str) -> Result<PathBuf, String> {
    // The mark of bytes that were not UTF-8: using it would make a folder that nobody meant.
    if text.is_empty() || text.contains(char::REPLACEMENT_CHARACTER) {
        Err("must be a path in UTF-8".into())
    } else {
        Ok(text.into())
    }
}

pub fn subnet(text: &str) -> Result<IpNet, String> {
    let cidr = IpNet::from_field(text.trim().into())?;
    Subnet::check_cidr(cidr).map(|()| cidr).map_err(String::from)
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds =
        text.trim().trim_end_matches('s').parse::<f64>().ok().filter(|seconds| (0.01..=31_536_000.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "must be a number of seconds, from 0.01 to 31536000".into())
}
