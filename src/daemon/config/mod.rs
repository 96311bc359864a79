//! Settings: a flag wins over the file, and the file over the default.

mod file;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use encoding_rs::UTF_8;
use ipnet::{IpNet, Ipv4Net};
use lbaasd_core::choice;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Settings;
use lbaasd_core::protocol::{AgentTiming, PROTOCOLS};
use lbaasd_core::scheduler::Strategy;
use lbaasd_core::secrets::Vault;

use self::values::*;
use crate::io::agent::AgentSetup;
use crate::io::clock::Clock;
use crate::io::real::access_log::LogTarget;
use crate::io::real::acme::AcmeSettings;
use crate::io::real::store::postgres::DatabaseUrl;
use crate::io::real::switch::OvsSettings;

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) listen: SocketAddr,
    pub(crate) network_listen: Option<SocketAddr>,
    pub(crate) tls_certificate: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) agent_listen: Option<SocketAddr>,
    pub(crate) database: Option<DatabaseUrl>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) controllers: Vec<String>,
    pub(crate) join_token_file: Option<PathBuf>,
    pub(crate) local_ip: Option<IpAddr>,
    pub(crate) switch: SwitchKind,
    pub(crate) bridge_mappings: BridgeMappings,
    pub(crate) ovs: OvsSettings,
    pub(crate) cloud: Option<String>,
    pub(crate) clouds_file: Option<PathBuf>,
    pub(crate) acme: AcmeSettings,
    pub(crate) dns_servers: Vec<SocketAddr>,
    pub(crate) host: Option<HostName>,
    pub(crate) haproxy: Option<PathBuf>,
    pub(crate) default_subnet: IpNet,
    pub(crate) log_level: tracing::Level,
    logs_json: bool,
    pub(crate) access_log_to: Option<LogTarget>,
    pub(crate) token_lifetime: Duration,
    pub(crate) availability_zone: Option<Name>,
    pub(crate) capacity: Option<usize>,
    strategy: Strategy,
    apply_timeout: Duration,
    agent_down_after: Duration,
    default_limits: Quotas,
    pub(crate) timing: AgentTiming,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: None,
            listen: (Ipv4Addr::LOCALHOST, 9876).into(),
            network_listen: None,
            tls_certificate: None,
            tls_key: None,
            trusted_proxies: Vec::new(),
            agent_listen: None,
            database: None,
            key_file: None,
            controllers: Vec::new(),
            join_token_file: None,
            local_ip: None,
            switch: SwitchKind::default(),
            bridge_mappings: BridgeMappings::new(),
            ovs: OvsSettings::default(),
            cloud: None,
            clouds_file: None,
            acme: AcmeSettings::default(),
            dns_servers: Vec::new(),
            host: None,
            haproxy: None,
            default_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 77, 0, 0), 16).into(),
            log_level: tracing::Level::INFO,
            logs_json: false,
            access_log_to: None,
            token_lifetime: Duration::from_secs(3600),
            availability_zone: None,
            capacity: None,
            strategy: Strategy::default(),
            apply_timeout: Duration::from_secs(30),
            agent_down_after: Duration::from_secs(5),
            default_limits: Quotas::new(),
            timing: AgentTiming { heartbeat: Duration::from_secs(1), resync: Duration::from_secs(30) },
        }
    }
}

choice!(Datapath { Kernel = "system", Userspace = "netdev" });

type Setter = fn(&mut Config, &str) -> Result<(), String>;

/// Every setting but the quotas. Values arrive as text, so `30` and `"30"` mean the same.
const SETTINGS: &[(&str, Setter)] = &[
    ("state_dir", |config, text| path(text).map(|path| config.state_dir = Some(path))),
    ("listen", |config, text| socket(text).map(|listen| config.listen = listen)),
    ("network_listen", |config, text| socket(text).map(|listen| config.network_listen = Some(listen))),
    ("tls_certificate", |config, text| path(text).map(|path| config.tls_certificate = Some(path))),
    ("tls_key", |config, text| path(text).map(|path| config.tls_key = Some(path))),
    ("trusted_proxies", |config, text| ranges(text).map(|all| config.trusted_proxies = all)),
    ("agent_listen", |config, text| socket(text).map(|listen| config.agent_listen = Some(listen))),
    ("database", |config, text| text.parse().map(|url| config.database = Some(url))),
    ("key_file", |config, text| path(text).map(|path| config.key_file = Some(path))),
    ("controller", |config, text| controllers(text).map(|all| config.controllers = all)),
    ("join_token_file", |config, text| path(text).map(|path| config.join_token_file = Some(path))),
    ("local_ip", |config, text| parse(text, "an IP address").map(|address| config.local_ip = Some(address))),
    ("switch", |config, text| choice(text).map(|switch| config.switch = switch)),
    ("bridge_mappings", |config, text| mappings(text).map(|mappings| config.bridge_mappings = mappings)),
    ("root_helper", |config, text| parse(text, "a command").map(|helper| config.ovs.root_helper = helper)),
    ("ovs_datapath", |config, text| {
        choice(text).map(|datapath: Datapath| config.ovs.userspace = datapath == Datapath::Userspace)
    }),
    ("capacity", |config, text| parse(text, "a whole number").map(|capacity| config.capacity = Some(capacity))),
    ("scheduler", |config, text| choice(text).map(|strategy| config.strategy = strategy)),
    ("host", |config, text| text.trim().parse().map(|host| config.host = Some(host))),
    ("availability_zone", |config, text| text.trim().parse().map(|zone| config.availability_zone = Some(zone))),
    ("haproxy", |config, text| path(text).map(|path| config.haproxy = Some(path))),
    ("default_subnet", |config, text| subnet(text).map(|cidr| config.default_subnet = cidr)),
    ("log_level", |config, text| {
        parse(text, "error, warn, info, debug or trace").map(|level| config.log_level = level)
    }),
    ("log_format", |config, text| {
        let format = ["text", "json"].into_iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
        format.map(|format| config.logs_json = format == "json").ok_or_else(|| "must be text or json".into())
    }),
    ("access_log_to", |config, text| text.parse().map(|target| config.access_log_to = Some(target))),
    ("token_lifetime", |config, text| seconds(text).map(|time| config.token_lifetime = time)),
    ("apply_timeout", |config, text| seconds(text).map(|time| config.apply_timeout = time)),
    ("agent_down_after", |config, text| seconds(text).map(|time| config.agent_down_after = time)),
    ("heartbeat_interval", |config, text| seconds(text).map(|time| config.timing.heartbeat = time)),
    ("resync_interval", |config, text| seconds(text).map(|time| config.timing.resync = time)),
    ("dns_servers", |config, text| name_servers(text).map(|all| config.dns_servers = all)),
    ("acme.directory", |config, text| https_url(text).map(|url| config.acme.directory = Some(url))),
    ("acme.ca_file", |config, text| path(text).map(|path| config.acme.ca_file = Some(path))),
    ("acme.email", |config, text| email(text).map(|address| config.acme.email = Some(address))),
    ("openstack.cloud", |config, text| {
        parse(text, "a name in clouds.yaml")
            .map(|name| (config.cloud, config.switch) = (Some(name), SwitchKind::OpenStack))
    }),
    ("openstack.clouds_file", |config, text| path(text).map(|path| config.clouds_file = Some(path))),
    ("openstack.integration_bridge", |config, text| {
        text.trim().parse().map(|name: HostName| config.ovs.integration_bridge = name.to_string())
    }),
];

impl Config {
    /// Each flag is a setting's name with the text given for it.
    pub fn load(file: Option<&Path>, flags: &[(&str, Option<&str>)]) -> anyhow::Result<Self> {
        let mut config = Self::default();
        let mut lines = BTreeMap::new();
        if let Some(file) = file {
            let bytes =
                std::fs::read(file).with_context(|| format!("cannot read the configuration {}", file.display()))?;
            lines = config
                .read(&UTF_8.decode(&bytes).0)
                .map_err(|(line, problem)| anyhow!("{}, line {line}: {problem}", file.display()))?;
        }
        for (name, text) in flags {
            if let Some(Err(problem)) = text.map(|text| config.set(name, text)) {
                bail!("--{}: {problem}", name.replace('_', "-"));
            }
        }
        if let Some((file, line)) = file.zip(lines.get("acme.email").or(lines.get("acme.ca_file")))
            && config.acme.directory.is_none()
        {
            bail!("{}, line {line}: [acme] lacks 'directory': add the URL of your authority's", file.display());
        }
        if config.agent_down_after < config.timing.heartbeat * 2 {
            let line = lines.get("agent_down_after").or(lines.get("heartbeat_interval"));
            let place = file.zip(line).map(|(file, line)| format!("{}, line {line}: ", file.display()));
            bail!(
                "{}'agent_down_after' must be at least twice 'heartbeat_interval': raise the one or lower the other",
                place.unwrap_or_default()
            );
        }
        Ok(config)
    }

    pub fn logs_json(&self) -> bool {
        self.logs_json
    }

    pub fn log_level(&self) -> tracing::Level {
        self.log_level
    }

    pub(crate) fn plugin(&self, key: &[u8]) -> Settings {
        let Self { apply_timeout, agent_down_after, strategy, .. } = *self;
        Settings {
            apply_timeout,
            agent_down_after,
            heartbeat: self.timing.heartbeat,
            strategy,
            default_limits: self.default_limits.clone(),
            vault: Vault::new(key),
            in_cloud: self.cloud.is_some(),
            acme_directory: self.acme.directory.clone(),
            has_dns_servers: !self.dns_servers.is_empty(),
            traffic_pace: Default::default(),
        }
    }

    pub(crate) fn agent(&self, host: HostName, clock: Clock) -> AgentSetup {
        let versions = [("lbaasd", env!("CARGO_PKG_VERSION").into()), ("protocol", PROTOCOLS.end().to_string())];
        let profile = AgentProfile {
            availability_zone: self.availability_zone.clone(),
            capacity: self.capacity,
            switch: self.switch,
            bridge_mappings: self.bridge_mappings.clone(),
            versions: versions.map(|(name, version)| (name.into(), version)).into(),
            run: clock.now().wall,
            ..AgentProfile::new(AgentKind::LoadBalancer, host)
        };
        AgentSetup {
            profile,
            timing: self.timing,
            patience: self.agent_down_after,
            clock,
            host_size: Default::default(),
        }
    }

    fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        let quota_name = |limited: &Limited| format!("quotas.{limited}");
        let result = if let Some((_, set)) = SETTINGS.iter().find(|(known, _)| *known == name) {
            set(self, text)
        } else if let Some(limited) = Limited::ALL.into_iter().find(|limited| quota_name(limited) == name) {
            Limit::from_field(text.into()).map(|limit| self.default_limits.extend([(limited, limit)]))
        } else {
            let known = SETTINGS.iter().map(|(name, _)| name.to_string()).chain(Limited::ALL.iter().map(quota_name));
            return Err(unknown(name, known));
        };
        // A URL may hold a password.
        let given = if name == "database" { String::new() } else { format!(", not '{}'", text.escape_debug()) };
        result.map_err(|rule| format!("'{name}' {rule}{given}"))
    }
}

fn unknown(name: &str, known: impl Iterator<Item = String>) -> String {
    let lower = name.to_lowercase();
    let last = lower.rsplit('.').next().unwrap_or_default();
    let likeness = |known: &str| strsim::jaro(known, &lower).max(strsim::jaro(known, last));
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|nearest| likeness(nearest) > 0.75);
    let name = name.escape_debug();
    match nearest {
        Some(nearest) if nearest == last => {
            format!("'{last}' is not part of a section: move it to the top of the file")
        }
        Some(nearest) => format!("there is no setting '{name}': did you mean '{nearest}'?"),
        None => format!("there is no setting '{name}': remove it, or see `lbaasd generate config` for the list"),
    }
}
