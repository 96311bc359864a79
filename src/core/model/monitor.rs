use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;

pub type MonitorId = Id<Monitor>;

/// Belongs to a project, and reaches pools through associations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Monitor {
    pub id: MonitorId,
    pub common: Common,
    /// A v1 monitor also exists without a pool.
    pub family: ApiFamily,
    pub check: Check,
}

/// One monitor on one pool. The v2 APIs allow one for each pool and one for each monitor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolMonitor {
    pub id: Id<PoolMonitor>,
    pub life: Lifecycle,
    pub monitor: MonitorId,
    pub pool: PoolId,
}

/// The settings that go to the host as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub kind: CheckKind,
    pub delay: Seconds,
    pub timeout: Seconds,
    /// Successes in a row that bring a member back.
    pub max_retries: Retries,
    /// Failures in a row that take a member out.
    pub max_retries_down: Retries,
    pub http: Option<HttpCheck>,
}

choice!(CheckKind {
    Tcp = "TCP", Http = "HTTP", Https = "HTTPS", TlsHello = "TLS-HELLO", Ping = "PING", UdpConnect = "UDP-CONNECT", Sctp = "SCTP",
});

impl CheckKind {
    pub fn fits(self, pool: PoolProtocol) -> bool {
        match self {
            Self::Tcp | Self::Http => true,
            Self::Https | Self::TlsHello | Self::Ping => pool.transport() == Transport::Tcp,
            Self::UdpConnect | Self::Sctp => pool.transport() != Transport::Tcp,
        }
    }
}

bounded!(Seconds(u32): 1..=2_073_600);
bounded!(Retries(u8): 1..=10, default 3);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpCheck {
    pub method: HttpMethod,
    pub path: UrlPath,
    pub expected_codes: ExpectedCodes,
    pub version: Option<HttpVersion>,
    pub domain_name: Option<HostName>,
}

choice!(
    #[derive(Default)]
    HttpMethod {
        #[default] Get = "GET", Head = "HEAD", Post = "POST", Put = "PUT", Delete = "DELETE",
        Trace = "TRACE", Options = "OPTIONS", Connect = "CONNECT", Patch = "PATCH",
    }
);

text!(UrlPath, at most 2048, default "/", "must start with '/' and hold only visible ASCII characters", |text| {
    text.starts_with('/') && text.chars().all(|c| c.is_ascii_graphic())
});

text!(
    ExpectedCodes, at most 64, default "200", "must be a status code, a list such as 200,202 or a range such as 200-204",
    |text| {
        let code = |text: &str| text.trim().parse::<u16>().ok().filter(|code| (100..600).contains(code) && text.trim().len() == 3);
        match text.split_once('-') {
            Some((low, high)) => code(low).zip(code(high)).is_some_and(|(low, high)| low <= high),
            None => text.split(',').all(|text| code(text).is_some()),
        }
    }
);

impl ExpectedCodes {
    pub fn includes(&self, status: u16) -> bool {
        let code = |text: &str| text.trim().parse::<u16>().ok();
        match self.split_once('-') {
            Some((low, high)) => (code(low)..=code(high)).contains(&Some(status)),
            None => self.split(',').any(|text| code(text) == Some(status)),
        }
    }
}

impl From<Seconds> for std::time::Duration {
    fn from(seconds: Seconds) -> Self {
        Self::from_secs(seconds.0.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HttpVersion {
    #[serde(rename = "1.0")]
    V1_0,
    #[serde(rename = "1.1")]
    V1_1,
}

impl HttpVersion {
    /// The API writes a version as a number.
    pub fn number(self) -> f64 {
        match self {
            Self::V1_0 => 1.0,
            Self::V1_1 => 1.1,
        }
    }
}

impl FromField for HttpVersion {
    fn from_field(value: Value) -> Result<Self, String> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let versions = [Self::V1_0, Self::V1_1];
        versions.into_iter().find(|version| Some(version.number()) == number).ok_or_else(|| "must be 1.0 or 1.1".into())
    }
}

impl Record for Monitor {
    const KIND: Kind = Kind("health_monitor");

    fn id(&self) -> MonitorId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![self.common.project_key()]
    }
}

impl Record for PoolMonitor {
    const KIND: Kind = Kind("monitor_association");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let mut keys = self.life.keys([]);
        keys.extend([Key::under(self.monitor), Key::under(self.pool)]);
        keys
    }
}

accessors!(Monitor: common);
accessors!(PoolMonitor: life in Pool(pool));
