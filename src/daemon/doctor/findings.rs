//! Whether a host is fit to run load balancers, and how to mend it.

use std::collections::{BTreeMap, BTreeSet};

use lbaasd_core::dataplane::nftables::{BRIDGE_FILTER_REMEDY, bridge_filter_effect};
use lbaasd_core::protocol::BgpSessions;
use serde::Serialize;

use crate::io::real::haproxy::{OLDEST_HAPROXY, haproxy_version};
use crate::io::real::host::programs::version;

const OLDEST_KERNEL: (u32, u32) = (5, 4);
/// Limits are held against this many load balancers, unless `capacity` is set.
const USUAL_CAPACITY: usize = 1_000;

/// A program, its Debian package, and what a host does without if it is missing.
pub const PROGRAMS: [(&str, &str, &str); 4] = [
    ("nft", "nftables", "listeners on the kernel's path, security groups, fencing and shielding the host"),
    ("conntrack", "conntrack", "listeners on the kernel's path"),
    ("keepalived", "keepalived", "active/standby pairs"),
    ("bird", "bird2", "networks that are announced by BGP"),
];
pub const OVS_PROGRAMS: [&str; 2] = ["ovs-vsctl", "ovs-ofctl"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Veth,
    Bridge,
    Vxlan,
    Vlan,
    Nat,
}

impl Feature {
    /// Its kernel module, and what needs it.
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Veth => ("veth", "load balancers"),
            Self::Bridge => ("bridge", "networks"),
            Self::Vxlan => ("vxlan", "networks that span hosts"),
            Self::Vlan => ("8021q", "VLAN networks"),
            Self::Nat => ("nft_nat", "listeners on the kernel's path, and routers"),
        }
    }
}

/// What was seen on a host. An `Err` holds what the system said.
#[derive(Clone, Debug)]
pub struct HostFacts {
    pub kernel: String,
    pub privileges: Result<(), String>,
    /// The program's path, and what it printed for `-v`.
    pub haproxy: Option<(String, Result<String, String>)>,
    pub programs: BTreeSet<&'static str>,
    /// Those that could be tried.
    pub features: Vec<(Feature, Result<(), String>)>,
    /// How many load balancers each limit leaves room for, and the value at which it would for `wanted`.
    pub limits: BTreeMap<String, (usize, u64)>,
    pub wanted: usize,
    pub uses_ovs: bool,
    /// Whether each haproxy can have a user id of its own.
    pub has_own_users: bool,
    /// The folders in which load balancers' cgroups would be made.
    pub cgroups: Result<Vec<String>, String>,
    /// What start-up would say of each setting that it holds against the host.
    pub settings: Vec<(&'static str, Result<(), String>)>,
    /// The chain of the host's firewall that drops what Linux bridges forward.
    pub bridge_filter: Option<String>,
    pub bgp_sessions: BgpSessions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Load balancers run, but not every kind, or not as many.
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    check: String,
    verdict: Severity,
    found: String,
    remedy: Option<String>,
}

impl Finding {
    fn fine(check: &str, found: impl Into<String>) -> Self {
        Self { check: check.into(), verdict: Severity::Ok, found: found.into(), remedy: None }
    }

    fn fault(verdict: Severity, check: &str, found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { verdict, remedy: Some(remedy.into()), ..Self::fine(check, found) }
    }
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub fit: bool,
    findings: Vec<Finding>,
}

pub fn wanted_capacity(configured: Option<usize>) -> usize {
    configured.unwrap_or(USUAL_CAPACITY)
}

impl HostFacts {
    pub fn diagnose(&self) -> Diagnosis {
        let findings: Vec<Finding> = [self.kernel(), self.privileges(), self.haproxy(), self.users(), self.cgroups()]
            .into_iter()
            .chain(self.programs())
            .chain(self.features())
            .chain(self.limits())
            .chain(self.firewall())
            .chain(self.bgp_sessions())
            .chain(self.settings())
            .collect();
        Diagnosis { fit: findings.iter().all(|finding| finding.verdict != Severity::Failure), findings }
    }

    fn kernel(&self) -> Finding {
        let found = format!("Linux {}", self.kernel);
        let (major, minor) = OLDEST_KERNEL;
        let remedy = format!("run Linux {major}.{minor} or newer");
        match version(&self.kernel) {
            Some(version) if version >= OLDEST_KERNEL => Finding::fine("kernel", found),
            Some(_) => Finding::fault(Severity::Failure, "kernel", found + " is too old", remedy),
            None => Finding::fault(Severity::Warning, "kernel", "its version is not known", remedy),
        }
    }

    fn privileges(&self) -> Finding {
        match &self.privileges {
            Ok(()) => Finding::fine("privileges", "may make network namespaces"),
            Err(error) => Finding::fault(
                Severity::Failure,
                "privileges",
                format!("{error}, so the kernel's features were not tried"),
                "run lbaasd as root; in a container, grant CAP_SYS_ADMIN and CAP_NET_ADMIN",
            ),
        }
    }

    fn haproxy(&self) -> Finding {
        let found = match &self.haproxy {
            None => "not found".into(),
            Some((path, Err(error))) => format!("cannot run {path}: {error}"),
            Some((path, Ok(banner))) => match haproxy_version(banner) {
                None => format!("{path} is not haproxy"),
                Some((major, minor)) if (major, minor) < OLDEST_HAPROXY => {
                    format!("{major}.{minor} at {path} is too old")
                }
                Some((major, minor)) => return Finding::fine("haproxy", format!("{major}.{minor} at {path}")),
            },
        };
        let (major, minor) = OLDEST_HAPROXY;
        let remedy = format!("apt-get install haproxy, or name version {major}.{minor} or newer with --haproxy");
        Finding::fault(Severity::Failure, "haproxy", found, remedy)
    }

    fn users(&self) -> Finding {
        if self.has_own_users {
            return Finding::fine("users", "each haproxy has its own");
        }
        let found = "too few user ids are mapped, so all haproxy processes share one";
        Finding::fault(Severity::Warning, "users", found, "to keep tenants apart, run lbaasd outside a user namespace")
    }

    fn cgroups(&self) -> Finding {
        match &self.cgroups {
            Ok(folders) => Finding::fine("cgroups", format!("made in {}", folders.join(" and "))),
            Err(error) => Finding::fault(
                Severity::Warning,
                "cgroups",
                format!("{error}: started from here, lbaasd limits only each process"),
                "nothing, if lbaasd runs from the package's unit: that delegates a cgroup to it, which a shell lacks",
            ),
        }
    }

    /// Open vSwitch passes nothing through netfilter.
    fn firewall(&self) -> Option<Finding> {
        (!self.uses_ovs).then(|| match &self.bridge_filter {
            None => Finding::fine("br_netfilter", "no forward chain's policy drops bridged packets"),
            Some(chain) => {
                Finding::fault(Severity::Warning, "br_netfilter", bridge_filter_effect(chain), BRIDGE_FILTER_REMEDY)
            }
        })
    }

    fn bgp_sessions(&self) -> impl Iterator<Item = Finding> {
        const REMEDY: &str = "give this host an address in the router's subnet, and check that the router has it as a neighbour, with the same AS numbers and password";
        self.bgp_sessions.iter().map(|(peer, session)| match session.is_established {
            true => Finding::fine(&format!("bgp {peer}"), &session.state),
            false => Finding::fault(Severity::Warning, &format!("bgp {peer}"), &session.state, REMEDY),
        })
    }

    fn settings(&self) -> impl Iterator<Item = Finding> {
        self.settings.iter().map(|(name, tried)| match tried {
            Ok(()) => Finding::fine(name, "fits this host"),
            Err(error) => {
                Finding::fault(Severity::Failure, name, error, "lbaasd does not start until this is put right")
            }
        })
    }

    fn programs(&self) -> impl Iterator<Item = Finding> {
        let for_ovs =
            OVS_PROGRAMS.map(|name| (Severity::Failure, (name, "openvswitch-switch", "ports on Open vSwitch")));
        let all = PROGRAMS.map(|program| (Severity::Warning, program)).into_iter();
        all.chain(for_ovs.into_iter().filter(|_| self.uses_ovs)).map(|(verdict, (name, package, purpose))| {
            if self.programs.contains(name) {
                return Finding::fine(name, "installed");
            }
            Finding::fault(verdict, name, format!("not found: {purpose} need it"), format!("apt-get install {package}"))
        })
    }

    fn features(&self) -> impl Iterator<Item = Finding> {
        // Open vSwitch brings its own bridges, tags and tunnels.
        let used = |feature: Feature| !self.uses_ovs || matches!(feature, Feature::Veth | Feature::Nat);
        self.features.iter().filter(move |(feature, _)| used(*feature)).map(|(feature, tried)| {
            let (module, purpose) = feature.describe();
            let Err(error) = tried else { return Finding::fine(module, "the kernel has it") };
            let verdict =
                if matches!(feature, Feature::Veth | Feature::Bridge) { Severity::Failure } else { Severity::Warning };
            let remedy = format!("modprobe {module}, or run a kernel that has it");
            Finding::fault(verdict, module, format!("the kernel refuses it ({error}): {purpose} need it"), remedy)
        })
    }

    fn limits(&self) -> impl Iterator<Item = Finding> {
        self.limits.iter().map(|(name, &(room, enough))| {
            let found = format!("room for {room} load balancers");
            if room >= self.wanted {
                return Finding::fine(name, found);
            }
            let how = match name.as_str() {
                "nofile" => format!("ulimit -n {enough}, or LimitNOFILE={enough} in a systemd unit"),
                _ => format!("sysctl -w {name}={enough}, and keep that in /etc/sysctl.d"),
            };
            let verdict = if room == 0 { Severity::Failure } else { Severity::Warning };
            Finding::fault(verdict, name, found, format!("for {}: {how}", self.wanted))
        })
    }
}

impl Diagnosis {
    pub fn to_text(&self) -> String {
        let width = self.findings.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
        let lines = self.findings.iter().map(|Finding { check, verdict, found, remedy }| {
            let verdict = match verdict {
                Severity::Ok => "ok",
                Severity::Warning => "warning",
                Severity::Failure => "FAILURE",
            };
            let remedy = remedy.as_ref().map(|remedy| format!("{:9}{:width$}  -> {remedy}\n", "", ""));
            format!("{verdict:9}{check:width$}  {found}\n{}", remedy.unwrap_or_default())
        });
        lines.chain(self.fit.then(|| "\nThis host can run load balancers.\n".into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a healthy host is still fit after a change, and each remedy.
    fn after(change: impl FnOnce(&mut HostFacts)) -> (bool, String) {
        let mut facts = HostFacts {
            kernel: "6.1.0-9-amd64".into(),
            privileges: Ok(()),
            haproxy: Some(("/usr/sbin/haproxy".into(), Ok("HAProxy version 2.10.1".into()))),
            programs: PROGRAMS.map(|(name, ..)| name).into(),
            features: vec![(Feature::Veth, Ok(()))],
            limits: [("nofile".into(), (1000, 6512))].into(),
            wanted: 1000,
            uses_ovs: false,
            has_own_users: true,
            cgroups: Ok(vec!["/sys/fs/cgroup".into()]),
            settings: vec![("switch", Ok(()))],
            bridge_filter: None,
            bgp_sessions: BgpSessions::new(),
        };
        change(&mut facts);
        let Diagnosis { fit, findings } = facts.diagnose();
        (fit, findings.into_iter().filter_map(|finding| finding.remedy).collect())
    }

    #[test]
    fn what_stops_every_load_balancer_is_a_failure_with_a_remedy() {
        assert_eq!(after(|_| {}), (true, String::new()));
        for ((fit, remedy), phrase) in [
            (after(|host| host.kernel = "4.19.0".into()), "Linux 5.4"),
            (after(|host| host.privileges = Err("no".into())), "as root"),
            (after(|host| host.haproxy = None), "install haproxy"),
            (after(|host| host.haproxy = Some(("h".into(), Ok("HA-Proxy version 2.2.9".into())))), "2.6 or newer"),
            (after(|host| host.features.push((Feature::Bridge, Err("no".into())))), "modprobe bridge"),
            (after(|host| host.settings.push(("local_ip", Err("no".into())))), "does not start"),
            (after(|host| host.uses_ovs = true), "openvswitch-switch"),
            (after(|host| host.limits = [("nofile".into(), (0, 6512))].into()), "LimitNOFILE=6512"),
        ] {
            assert!(!fit && remedy.contains(phrase), "{phrase}: {remedy}");
        }
    }

    #[test]
    fn what_only_narrows_a_host_is_a_warning_with_a_remedy() {
        for ((fit, remedy), phrase) in [
            (after(|host| host.programs.retain(|name| *name != "nft")), "install nftables"),
            (after(|host| host.features.push((Feature::Vlan, Err("no".into())))), "modprobe 8021q"),
            (after(|host| host.bridge_filter = Some("FORWARD".into())), "-i lbbr+"),
            (after(|host| host.has_own_users = false), "outside a user namespace"),
            (after(|host| host.cgroups = Err("no".into())), "delegates a cgroup"),
            (after(|host| host.limits = [("a.b".into(), (256, 4000))].into()), "sysctl -w a.b=4000"),
        ] {
            assert!(fit && remedy.contains(phrase), "{phrase}: {remedy}");
        }
    }

    #[test]
    fn both_spellings_of_the_banner_give_a_version() {
        assert_eq!(haproxy_version("HAProxy version 3.0.11-1 2025/06/02"), Some((3, 0)));
        assert_eq!(haproxy_version("HA-Proxy version 2.2.9-2"), Some((2, 2)));
        assert_eq!(haproxy_version("true (GNU coreutils) 9.1"), None);
    }
}
