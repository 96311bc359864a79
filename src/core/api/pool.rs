//! Requests that create and change pools.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::listener::url_of;
use super::*;
use crate::model::*;

settings! {
    /// In the order in which `lbaasd export` writes them.
    pub struct PoolSettings for Pool, where options starts as PoolOptions::new(Algorithm::RoundRobin);
    lb_algorithm: NotNull<Algorithm> => options.algorithm,
    session_persistence: Nested<PersistenceFields> => options.persistence.as_ref().map(persistence_view),
    drain_timeout: Optional<Seconds> => options.drain_timeout,
    slow_start: Optional<Seconds> => options.slow_start,
    retry: Optional<Retry> => options.retry,
    h2c: Optional<bool> => options.h2c,
    tls_enabled: Optional<bool> => options.tls.enabled,
    tls_container_ref: Blankable<SecretUrl> => url_of(&options.tls.certificate),
    ca_tls_container_ref: Blankable<SecretUrl> => url_of(&options.tls.trust.authority),
    crl_container_ref: Blankable<SecretUrl> => url_of(&options.tls.trust.revocations),
    tls_ciphers: Optional<Ciphers> => shown_handshake(options).map(|handshake| &handshake.ciphers),
    tls_versions: Optional<TlsVersions> => shown_handshake(options).map(|handshake| &handshake.versions),
    alpn_protocols: Optional<AlpnProtocols> => shown_handshake(options).map(|handshake| &handshake.alpn),
}

request! {
    /// The pool becomes the default of the listeners that it names.
    pub struct CreatePool {
        loadbalancer_id: Optional<LoadBalancerId>,
        listener_id: Optional<ListenerId>,
        listeners: List<ListenerLink>,
        pool: NewPool,
    }

    pub struct ListenerLink {
        id: Required<ListenerId>,
        unknown: Unknown,
    }

    pub struct NewPool {
        ownership: Ownership,
        id: NewId<Pool>,
        protocol: Required<PoolProtocol>,
        lb_algorithm: Required<Algorithm>,
        members: List<NewMember>,
        healthmonitor: Nested<NewMonitor>,
        changes: PoolChanges,
    }

    pub struct PoolChanges {
        common: CommonFields,
        member_names: Optional<Vec<MemberName>>,
        settings: PoolSettings,
        unknown: Unknown,
    }

    pub struct PersistenceFields {
        kind("type"): Required<PersistenceKind>,
        cookie_name: Blankable<Token>,
        persistence_timeout: Optional<Seconds>,
        persistence_granularity: Optional<IpAddr>,
        unknown: Unknown,
    }
}

impl PoolSettings {
    /// The references to secrets need the store, so the plugin's rules see to those.
    pub fn apply_to(&self, options: &mut PoolOptions, protocol: PoolProtocol) -> Result<(), Refusal> {
        // Both lists are complete, so that the compiler finds a field that one of the two types lacks.
        let Self {
            lb_algorithm,
            session_persistence,
            drain_timeout,
            slow_start,
            retry,
            h2c,
            tls_enabled,
            tls_container_ref: _,
            ca_tls_container_ref: _,
            crl_container_ref: _,
            tls_ciphers,
            tls_versions,
            alpn_protocols,
        } = self;
        let PoolOptions {
            algorithm,
            persistence,
            tls,
            drain_timeout: drain_seconds,
            slow_start: slow_start_seconds,
            retry: retry_policy,
            h2c: speaks_h2c,
        } = options;
        let is_tcp = protocol.transport() == Transport::Tcp;
        lb_algorithm.apply_required(algorithm)?;
        apply_persistence(session_persistence, persistence, protocol)?;
        if !is_tcp {
            const RULE: &str = "has no meaning on a UDP or SCTP pool";
            slow_start.refuse_unless_empty(RULE)?;
            tls_enabled.refuse_unless_empty(RULE)?;
            retry.refuse_unless_empty(RULE)?;
        }
        drain_timeout.apply_optional(drain_seconds)?;
        if is_tcp {
            slow_start.apply_optional(slow_start_seconds)?;
            tls_enabled.apply(&mut tls.enabled)?;
        }
        retry.apply_optional(retry_policy)?;
        h2c.apply(speaks_h2c)?;
        let can_carry_http = ListenerProtocol::Http.check_pool(protocol).is_ok();
        if !can_carry_http && retry_policy.as_ref().is_some_and(|retry| !retry.statuses.is_empty()) {
            return Err(retry.invalid(format!("cannot have 'statuses' on a {protocol} pool, whose HTTP is not read")));
        }
        if *speaks_h2c && protocol != PoolProtocol::Http {
            return Err(h2c.invalid("needs an HTTP pool"));
        }
        if *speaks_h2c && tls.enabled {
            return Err(h2c.invalid("is HTTP/2 without TLS: with 'tls_enabled', 'alpn_protocols' offers HTTP/2"));
        }
        HandshakeFields { ciphers: tls_ciphers, versions: tls_versions, alpn: alpn_protocols }
            .apply_to(&mut tls.handshake)
    }
}

pub fn apply_persistence(
    field: &Nested<PersistenceFields>,
    persistence: &mut Option<Persistence>,
    protocol: PoolProtocol,
) -> Result<(), Refusal> {
    if field.is_present() {
        *persistence = field.get_ref()?.map(|fields| fields.read(protocol)).transpose()?;
    }
    Ok(())
}

impl PersistenceFields {
    fn read(&self, protocol: PoolProtocol) -> Result<Persistence, Refusal> {
        let persistence = Persistence {
            kind: self.kind.required()?,
            cookie_name: self.cookie_name.get()?,
            timeout: self.persistence_timeout.get()?,
            granularity: self.persistence_granularity.get()?,
        };
        self.unknown.refuse()?;
        persistence.check(protocol.transport()).map_err(Refusal::BadPersistence)?;
        Ok(persistence)
    }
}

fn persistence_view(persistence: &Persistence) -> Value {
    json!({
        "type": persistence.kind,
        "cookie_name": persistence.cookie_name,
        "persistence_timeout": persistence.timeout,
        "persistence_granularity": persistence.granularity,
    })
}

/// The defaults show only once they apply.
fn shown_handshake(options: &PoolOptions) -> Option<&Handshake> {
    let PoolTls { enabled, handshake, .. } = &options.tls;
    (*enabled || *handshake != Handshake::default()).then_some(handshake)
}
