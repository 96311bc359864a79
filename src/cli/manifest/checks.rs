//! What the parts of a file imply for each other, and the mistakes that show only among them.

use std::collections::BTreeMap;

use lbaasd_core::model::{FromField, ListenerProtocol, PoolProtocol, Topology};

use super::settings::{Kind, Setting};
use super::{FileError, Part, suggest};

/// Among siblings of one kind.
pub fn check_distinct<'a>(parts: impl Iterator<Item = &'a Part>) -> Result<(), FileError> {
    let mut seen = BTreeMap::new();
    for part in parts.filter(|part| !matches!(part.kind, Kind::Policy | Kind::Rule)) {
        let label = match part.protocol() {
            Some(protocol) => format!("listener on {} port {}", protocol.transport(), part.get("port")),
            None => part.label(),
        };
        if let Some(first) = seen.insert(label.clone(), part.line) {
            return Err(part.mistake("", format!("the {label} is already on line {first}: change or remove one")));
        }
    }
    Ok(())
}

impl Part {
    /// That of a listener.
    pub(super) fn protocol(&self) -> Option<ListenerProtocol> {
        ListenerProtocol::from_field(self.get("protocol").clone()).ok().filter(|_| self.kind == Kind::Listener)
    }

    /// A listener that has a certificate ends TLS.
    pub(super) fn imply_listener_protocol(&mut self) -> Result<(), FileError> {
        let certificate = self.text("certificate").to_ascii_lowercase();
        if [".pem", ".crt", ".cer", ".p12", ".pfx"].iter().any(|end| certificate.ends_with(end)) {
            return Err(
                self.mistake("certificate", "'certificate' takes a secret's URL: name files under 'certificates'")
            );
        }
        let ends_tls = !certificate.is_empty() || self.values.contains_key("acme");
        if ends_tls && !self.lines.contains_key("protocol") {
            self.values.insert("protocol", ListenerProtocol::TerminatedHttps.as_str().into());
        }
        if ends_tls && self.protocol().is_some_and(ListenerProtocol::passes_tls_through) {
            let words =
                "an HTTPS listener passes TLS through, and has no certificate: remove 'protocol' to end TLS here";
            return Err(self.mistake("protocol", words));
        }
        Ok(())
    }

    /// A pool with no `protocol` takes that of its listeners. It stays HTTP if one of them, or a setting, reads HTTP.
    pub(super) fn imply_pool_protocols(&mut self) {
        let mut implied = BTreeMap::<String, &str>::new();
        for listener in self.all(Kind::Listener) {
            let protocol = match listener.protocol() {
                Some(protocol) if !protocol.reads_http() && protocol != ListenerProtocol::Prometheus => {
                    protocol.as_str()
                }
                _ => "HTTP",
            };
            for (_, _, name) in listener.pool_references() {
                let known = implied.entry(name.into()).or_insert(protocol);
                if protocol == "HTTP" {
                    *known = protocol;
                }
            }
        }
        for pool in self.children.iter_mut().filter(|it| it.kind == Kind::Pool && !it.lines.contains_key("protocol")) {
            let needs_http = pool.get("session_persistence")["type"].as_str().is_some_and(|it| it.ends_with("COOKIE"))
                || *pool.get("h2c") == true
                || !pool.get("retry")["statuses"].is_null();
            if let Some(protocol) = implied.get(pool.name()).filter(|it| **it != "HTTP" && !needs_http) {
                pool.values.insert("protocol", (*protocol).into());
            }
        }
    }

    /// Earlier releases gave a TCP listener an HTTP pool. The file that made one must not replace it.
    pub fn keep_http_pools(&mut self, present: &Self) {
        let behind_tcp = present.all(Kind::Listener).filter(|it| it.protocol() == Some(ListenerProtocol::Tcp));
        for (_, _, name) in behind_tcp.flat_map(Self::pool_references) {
            let is_http = present.all(Kind::Pool).any(|it| it.name() == name && *it.get("protocol") == "HTTP");
            let wanted = self.children.iter_mut().find(|it| it.kind == Kind::Pool && it.name() == name);
            let is_implied = |pool: &&mut Self| !pool.lines.contains_key("protocol") && *pool.get("protocol") == "TCP";
            if let Some(pool) = wanted.filter(|pool| is_http && is_implied(pool)) {
                pool.values.remove("protocol");
            }
        }
    }

    /// The pools that a listener and its policies name, each with the part and the setting that does so.
    fn pool_references(&self) -> impl Iterator<Item = (&Self, &'static str, &str)> {
        [self].into_iter().chain(self.all(Kind::Policy)).flat_map(|user| {
            let weighted = user.get("pools").as_object().into_iter().flat_map(|pools| pools.keys());
            let single = user.get("pool").as_str().map(|name| (user, "pool", name));
            single.into_iter().chain(weighted.map(move |name| (user, "pools", name.as_str())))
        })
    }

    pub(super) fn check(&self) -> Result<(), FileError> {
        let is_missing = |it: &&Setting| it.is_required && self.get(it.name).is_null();
        if let Some(Setting { name, .. }) = self.kind.settings().iter().find(is_missing) {
            return Err(self.mistake(name, format!("this {} lacks '{name}': add it", self.kind.noun())));
        }
        check_distinct(self.children.iter())?;
        match self.kind {
            Kind::LoadBalancer => {
                self.check_copies()?;
                self.all(Kind::Listener).try_for_each(|listener| self.check_pools_of(listener))
            }
            Kind::Policy => self.check_target(),
            Kind::Network => self.check_network(),
            _ => Ok(()),
        }
    }

    /// The API would not see `copies` that have not changed, and would refuse the same file only the next time.
    fn check_copies(&self) -> Result<(), FileError> {
        match Topology::from_field(self.get("topology").clone()) {
            Ok(topology) if topology != Topology::ActiveActive && self.values.contains_key("copies") => {
                Err(self.mistake("copies", "'copies' needs a 'topology' of active_active: remove it"))
            }
            _ => Ok(()),
        }
    }

    fn check_pools_of(&self, listener: &Self) -> Result<(), FileError> {
        for (user, setting, name) in listener.pool_references() {
            let Some(pool) = self.all(Kind::Pool).find(|pool| pool.name() == name) else {
                let fix = suggest(name, self.all(Kind::Pool).map(Self::name));
                return Err(user.mistake(setting, format!("there is no pool '{name}' under 'pools': {fix}")));
            };
            if let Some(front) = listener.protocol()
                && let Ok(back) = PoolProtocol::from_field(pool.get("protocol").clone())
                && front.check_pool(back).is_err()
            {
                let words = format!("a {back} pool cannot serve the {}: set the pool's 'protocol'", listener.label());
                return Err(pool.mistake("protocol", words));
            }
        }
        Ok(())
    }

    /// The API would drop a target that the action has no use for, and the file would then never match.
    fn check_target(&self) -> Result<(), FileError> {
        let action = self.text("action");
        let uses: [(&str, &[&str]); 7] = [
            ("pool", &["REDIRECT_TO_POOL"]),
            ("pools", &["REDIRECT_TO_POOLS"]),
            ("redirect", &["REDIRECT"]),
            ("respond", &["RESPOND"]),
            ("redirect_url", &["REDIRECT_TO_URL"]),
            ("redirect_prefix", &["REDIRECT_PREFIX"]),
            ("redirect_http_code", &["REDIRECT_TO_URL", "REDIRECT_PREFIX"]),
        ];
        uses.into_iter().try_for_each(|(name, actions)| match actions.contains(&action) {
            true if self.get(name).is_null() => Err(self.mistake(name, format!("{action} needs '{name}': add it"))),
            false if self.values.contains_key(name) => {
                Err(self.mistake(name, format!("'{name}' has no meaning with {action}: remove it")))
            }
            _ => Ok(()),
        })
    }

    /// What a load balancer's policies do that their author is unlikely to mean.
    pub fn warnings(&self) -> Vec<FileError> {
        fn enabled(parent: &Part, kind: Kind) -> impl Iterator<Item = &Part> {
            parent.all(kind).filter(|part| *part.get("enabled") == true)
        }
        let mut warnings = Vec::new();
        for listener in self.all(Kind::Listener) {
            let mut policies = enabled(listener, Kind::Policy).peekable();
            while let Some(policy) = policies.next() {
                let takes_all = |rule: &Self| rule.condition().is_some_and(|it| it.matches_everything());
                if enabled(policy, Kind::Rule).next().is_none() {
                    let words =
                        "this policy has no rule, so it matches no request. A route with no 'match' takes them all";
                    warnings.push(policy.mistake("", words));
                } else if enabled(policy, Kind::Rule).all(takes_all) && policies.peek().is_some() {
                    warnings.push(policy.mistake("", "this route takes every request, so those after it get none"));
                    break;
                }
            }
        }
        warnings
    }
}
