//! Splitting a URL's settings by host and address. tokio-postgres would try them all in one call, and
//! wait for ever at one that takes the connection and then says nothing.

use std::io;

use tokio_postgres::config::{Config, Host};

const DEFAULT_PORT: u16 = 5432;

/// The settings for each host, in the URL's order.
pub fn each_host(all: &Config) -> anyhow::Result<Vec<Config>> {
    let hosts = all.get_hosts();
    let addresses = all.get_hostaddrs();
    let ports = all.get_ports();
    let count = hosts.len().max(addresses.len());
    anyhow::ensure!(
        [0, count].contains(&hosts.len())
            && [0, count].contains(&addresses.len())
            && [0, 1, count].contains(&ports.len()),
        "the database's URL must have as many ports, and as many values of hostaddr, as it has hosts"
    );
    let host = |index: usize| {
        let mut one = without_hosts(all);
        if let Some(host) = hosts.get(index) {
            match host {
                Host::Tcp(name) => one.host(name),
                Host::Unix(folder) => one.host_path(folder),
            };
        }
        if let Some(address) = addresses.get(index) {
            one.hostaddr(*address);
        }
        one.port(ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT));
        one
    };
    Ok((0..count).map(host).collect())
}

/// The settings for each address that one host's name has.
pub async fn each_address(host: &Config) -> io::Result<Vec<Config>> {
    let ([Host::Tcp(name)], []) = (host.get_hosts(), host.get_hostaddrs()) else { return Ok(vec![host.clone()]) };
    let addresses = tokio::net::lookup_host((name.as_str(), DEFAULT_PORT)).await?;
    Ok(addresses.map(|address| host.clone().hostaddr(address.ip()).clone()).collect())
}

/// A `Config` cannot drop a host, so all else is copied to a new one.
fn without_hosts(all: &Config) -> Config {
    let mut copy = Config::new();
    copy.ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs())
        .keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle());
    if let Some(user) = all.get_user() {
        copy.user(user);
    }
    if let Some(password) = all.get_password() {
        copy.password(password);
    }
    if let Some(name) = all.get_dbname() {
        copy.dbname(name);
    }
    if let Some(options) = all.get_options() {
        copy.options(options);
    }
    if let Some(name) = all.get_application_name() {
        copy.application_name(name);
    }
    if let Some(limit) = all.get_connect_timeout() {
        copy.connect_timeout(*limit);
    }
    if let Some(limit) = all.get_tcp_user_timeout() {
        copy.tcp_user_timeout(*limit);
    }
    if let Some(interval) = all.get_keepalives_interval() {
        copy.keepalives_interval(interval);
    }
    if let Some(retries) = all.get_keepalives_retries() {
        copy.keepalives_retries(retries);
    }
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_keeps_every_other_setting() {
        let settings = "user=me password=secret dbname=db options=-x application_name=app sslmode=require \
            sslnegotiation=direct channel_binding=require target_session_attrs=read-write connect_timeout=3 \
            tcp_user_timeout=4 keepalives=0 keepalives_idle=5 keepalives_interval=6 keepalives_retries=7";
        let parse = |hosts: &str| format!("{hosts} {settings}").parse::<Config>().unwrap();
        let expected = [parse("host=one port=1"), parse("host=/run/two port=2")];
        assert_eq!(each_host(&parse("host=one,/run/two port=1,2")).unwrap(), expected);
        assert!(each_host(&parse("host=one,two,three port=1,2")).is_err());
    }
}
