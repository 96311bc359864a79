//! Settings: a flag wins over the file, and the file over the default.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ipnet::{IpNet, Ipv4Net};
use toml::{Spanned, Value};

use crate::core::model::*;
use crate::core::plugin::Settings;
use crate::core::protocol::{AgentTiming, PROTOCOLS};
use crate::core::scheduler::Strategy;
use crate::core::secrets::Vault;
use crate::io::agent::AgentSetup;
use crate::io::clock::Clock;
use crate::io::real::postgres::DatabaseUrl;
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
    pub(crate) host: Option<HostName>,
    pub(crate) haproxy: Option<PathBuf>,
    pub(crate) default_subnet: IpNet,
    pub(crate) log_level: tracing::Level,
    logs_json: bool,
    pub(crate) token_lifetime: Duration,
    pub(crate) availability_zone: Option<Name>,
    pub(crate) capacity: Option<usize>,
    strategy: Strategy,
    apply_timeout: Duration,
    agent_down_after: Duration,
    default_limits: Limits,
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
            host: None,
            haproxy: None,
            default_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 77, 0, 0), 16).into(),
            log_level: tracing::Level::INFO,
            logs_json: false,
            token_lifetime: Duration::from_secs(3600),
            availability_zone: None,
            capacity: None,
            strategy: Strategy::default(),
            apply_timeout: Duration::from_secs(30),
            agent_down_after: Duration::from_secs(5),
            default_limits: Limits::new(),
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
    ("token_lifetime", |config, text| seconds(text).map(|time| config.token_lifetime = time)),
    ("apply_timeout", |config, text| seconds(text).map(|time| config.apply_timeout = time)),
    ("agent_down_after", |config, text| seconds(text).map(|time| config.agent_down_after = time)),
    ("heartbeat_interval", |config, text| seconds(text).map(|time| config.timing.heartbeat = time)),
    ("resync_interval", |config, text| seconds(text).map(|time| config.timing.resync = time)),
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
        let (mut config, mut lines) = (Self::default(), BTreeMap::new());
        if let Some(file) = file {
            let bytes =
                std::fs::read(file).with_context(|| format!("cannot read the configuration {}", file.display()))?;
            lines = config
                .read(&decode(&bytes))
                .map_err(|(line, problem)| anyhow!("{}, line {line}: {problem}", file.display()))?;
        }
        for (name, text) in flags {
            if let Some(Err(problem)) = text.map(|text| config.set(name, text)) {
                bail!("--{}: {problem}", name.replace('_', "-"));
            }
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
        AgentSetup { profile, timing: self.timing, patience: self.agent_down_after, clock }
    }

    /// Returns the line of each setting.
    pub(crate) fn read(&mut self, text: &str) -> Result<BTreeMap<String, usize>, (usize, String)> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let line_at = |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let syntax = |error: toml::de::Error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let problem = error.message().replace('\n', "; ");
            (line, format!("{problem}: {}", likely_fix(&problem, text.lines().nth(line - 1).unwrap_or_default())))
        };
        let mut settings = Vec::new();
        for (name, value) in toml::from_str::<BTreeMap<Spanned<String>, Value>>(text).map_err(syntax)? {
            let start = name.span().start;
            match value {
                Value::Table(table) if usual_spelling(name.get_ref()) == "bridge_mappings" => {
                    let pairs = table
                        .iter()
                        .map(|(network, bridge)| format!("{network}:{}", bridge.as_str().unwrap_or_default()).into());
                    settings.push((start, name.into_inner(), Value::Array(pairs.collect())));
                }
                Value::Table(table) => settings.extend(table.into_iter().map(|(key, value)| {
                    // A comment may name the key before the line that sets it does.
                    let is_set =
                        |at: &usize| !text[..*at].rsplit('\n').next().is_some_and(|before| before.contains('#'));
                    let offset = text.match_indices(&key).map(|(at, _)| at).filter(|at| *at > start).find(is_set);
                    (offset.unwrap_or(start), format!("{name}.{key}"), value)
                })),
                value => settings.push((start, name.into_inner(), value)),
            }
        }
        settings.sort_by_key(|(offset, ..)| *offset);
        let mut lines = BTreeMap::new();
        for (offset, name, value) in settings {
            let (name, line) = (usual_spelling(&name), line_at(offset));
            if let Some(earlier) = lines.insert(name.clone(), line) {
                return Err((line, format!("'{}' is set on line {earlier} too: keep one", name.escape_debug())));
            }
            let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let text = match value
                .as_array()
                .filter(|_| ["controller", "bridge_mappings", "trusted_proxies"].contains(&&*name))
            {
                Some(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
                None => plain(&value),
            };
            self.set(&name, &text).map_err(|problem| (line, problem))?;
        }
        Ok(lines)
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

fn usual_spelling(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// For a line that is not TOML. It quotes nothing of the line, which may hold a password.
fn likely_fix(problem: &str, line: &str) -> &'static str {
    let line = line.trim();
    match line.split_once('=').map(|(_, value)| value.trim()) {
        _ if problem.contains("duplicate") => "keep one of the two",
        _ if line.starts_with([';', '/']) => "begin a comment with #",
        _ if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) => "use straight quotes, not curly ones",
        _ if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => "type its spaces again, as plain ones",
        None if line.starts_with('[') => "write a section as [quotas]",
        None => "write a setting as name = \"value\"",
        Some(value) if value.contains('\\') => "put a value that has a backslash in single quotes",
        Some(_) => "put the value between two quotes, as in name = \"value\"",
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

/// Editors on Windows add a byte-order mark, and some save as UTF-16.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn parse<T: FromStr>(text: &str, expected: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("must be {expected}"))
}

fn choice<T: FromField>(text: &str) -> Result<T, String> {
    T::from_field(text.trim().to_lowercase().into())
}

fn mappings(text: &str) -> Result<BridgeMappings, String> {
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

fn ranges(text: &str) -> Result<Vec<IpNet>, String> {
    let range = |one: &str| one.parse().ok().or_else(|| one.parse::<IpAddr>().ok().map(IpNet::from));
    let all: Option<_> = text.split(',').map(str::trim).filter(|one| !one.is_empty()).map(range).collect();
    all.ok_or_else(|| "must be addresses or CIDRs, with commas between them".into())
}

fn socket(text: &str) -> Result<SocketAddr, String> {
    parse(text, "an address and port such as 127.0.0.1:9876")
}

fn controllers(text: &str) -> Result<Vec<String>, String> {
    let is_named = |(name, port): (&str, &str)| name.parse::<HostName>().is_ok() && port.parse::<u16>().is_ok();
    let check = |one: &str| (socket(one).is_ok() || one.split_once(':').is_some_and(is_named)).then(|| one.to_owned());
    let all: Option<Vec<String>> = text.split(',').map(str::trim).map(check).collect();
    all.ok_or_else(|| "must be addresses with ports, such as 192.0.2.1:9877, with commas between them".into())
}

fn path(text: &str) -> Result<PathBuf, String> {
    // The mark of bytes that were not UTF-8: using it would make a folder that nobody meant.
    if text.is_empty() || text.contains(char::REPLACEMENT_CHARACTER) {
        Err("must be a path in UTF-8".into())
    } else {
        Ok(text.into())
    }
}

fn subnet(text: &str) -> Result<IpNet, String> {
    let cidr = IpNet::from_field(text.trim().into())?;
    Subnet::check_cidr(cidr).map(|()| cidr).map_err(String::from)
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds =
        text.trim().trim_end_matches('s').parse::<f64>().ok().filter(|seconds| (0.01..=31_536_000.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "must be a number of seconds, from 0.01 to 31536000".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::manual::settings::{self, Unset};

    fn load(bytes: &[u8], flags: &[(&str, Option<&str>)]) -> Result<Config, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Config::load(Some(file.path()), flags)
            .map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "FILE"))
    }

    #[test]
    fn a_flag_wins_over_the_file_and_the_file_over_the_default() {
        let config =
            load(b"listen = '127.0.0.1:1'\napply_timeout = 7", &[("listen", Some("127.0.0.1:2")), ("host", None)])
                .unwrap();
        assert_eq!(config.listen.port(), 2);
        assert_eq!(config.apply_timeout, Duration::from_secs(7));
        assert_eq!(config.timing.resync, Duration::from_secs(30));
    }

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let text = "# caf\u{e9}\r\napply_timeout = \"7\"\r\nlog_level = 'DEBUG'\r\n[quotas]\r\npool = \"3\"\r\n";
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
        for bytes in [format!("\u{feff}{text}").into_bytes(), utf16, latin1] {
            let config = load(&bytes, &[]).unwrap();
            assert_eq!((config.apply_timeout.as_secs(), config.log_level), (7, tracing::Level::DEBUG));
            assert_eq!(config.default_limits[&Limited::Pool].ceiling(), Some(3));
        }
    }

    #[test]
    fn a_mistake_names_the_line_and_the_fix() {
        for (text, message) in [
            ("\nlistne = 'x'", "FILE, line 2: there is no setting 'listne': did you mean 'listen'?"),
            ("[quotas]\n\npools = 1", "FILE, line 3: there is no setting 'quotas.pools': did you mean 'quotas.pool'?"),
            ("[quotas]\nhost = 'a'", "FILE, line 2: 'host' is not part of a section: move it to the top of the file"),
            (
                "apply_timeout = -1",
                "FILE, line 1: 'apply_timeout' must be a number of seconds, from 0.01 to 31536000, not '-1'",
            ),
        ] {
            assert_eq!(load(text.as_bytes(), &[]).unwrap_err(), message);
        }
    }

    #[test]
    fn names_may_be_in_any_case_and_have_hyphens() {
        let clean = load(b"log_level = 'warn'\n[quotas]\npool = 3", &[]).unwrap();
        let typed = load(b"Log-Level = 'Warn'\r[QUOTAS]\rPool = 3", &[]).unwrap();
        assert_eq!(format!("{typed:?}"), format!("{clean:?}"));
    }

    #[test]
    fn a_line_that_is_not_toml_or_is_at_odds_with_another_gets_a_fix_too() {
        for (text, fix) in [
            ("\nlisten = 127.0.0.1:1", "between two quotes"),
            ("\nhost = \u{201c}a\u{201d}", "straight quotes"),
            ("\nhost: a", "name = "),
            ("\n; note", "comment with #"),
            ("host = 'a'\nHOST = 'b'", "on line 1 too"),
            ("\nheartbeat_interval = 9", "at least twice"),
            ("[quotas] # a pool\npool = 'x'", "'quotas.pool' must"),
        ] {
            let message = load(text.as_bytes(), &[]).unwrap_err();
            assert!(message.starts_with("FILE, line 2: ") && message.contains(fix), "{message}");
        }
    }

    #[test]
    fn the_manual_has_every_setting_and_its_true_default() {
        let described: Vec<String> =
            settings::all().map(|(name, ..)| name).filter(|it| !it.starts_with("quotas.")).collect();
        assert_eq!(
            described,
            SETTINGS.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
            "see src/core/manual/settings.rs"
        );
        for (name, unset, _) in settings::all() {
            let (Unset::Is(value) | Unset::Like(_, value)) = unset;
            let config = load(format!("{name} = {value}").as_bytes(), &[]).unwrap();
            assert_eq!(
                format!("{config:?}") == format!("{:?}", Config::default()),
                matches!(unset, Unset::Is(_)),
                "{name}"
            );
        }
    }

    #[test]
    fn the_commented_file_sets_only_the_state_folder_and_each_comment_can_be_switched_on() {
        let file = settings::commented_file();
        let expected = Config { state_dir: Some("/var/lib/lbaasd".into()), ..Config::default() };
        assert_eq!(format!("{:?}", load(file.as_bytes(), &[]).unwrap()), format!("{expected:?}"));
        let lines = file.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#'));
        let set = Config::default().read(&lines.collect::<Vec<_>>().join("\n")).unwrap();
        assert_eq!(set.len(), settings::all().count());
    }
}
