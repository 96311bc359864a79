//! Which of a Gateway's listeners can be served, and which routes each takes.

use super::hostnames::{Hostname, covers};
use super::objects::{GROUP, Gateway, Listener, ListenerStatus, ObjectRef, RouteKind};
use super::{ACCEPTED, RESOLVED_REFS, UNSUPPORTED_VALUE, grants};
use crate::kubernetes::cluster::{Cluster, Kind, Object};
use crate::kubernetes::conditions::{Condition, Problem, Status};
use crate::kubernetes::objects::Key;
use crate::kubernetes::wanted::Certificate;
use crate::model::ListenerProtocol;

pub struct CheckedListener<'a> {
    pub spec: &'a Listener,
    namespace: &'a str,
    /// That of lbaasd's listener for its port.
    pub protocol: Result<ListenerProtocol, Problem>,
    kinds: Vec<Kind>,
    unsupported_kind: Option<Problem>,
    pub certificates: Result<Vec<Certificate>, Problem>,
    conflict: Option<Problem>,
    /// Another listener that ends TLS on its port has some of its names.
    overlaps: bool,
    pub attached_routes: usize,
}

pub fn check_all<'a>(gateway: &'a Object<Gateway>, cluster: &Cluster) -> Vec<CheckedListener<'a>> {
    let mut all =
        Vec::from_iter(gateway.spec.listeners.iter().map(|spec| CheckedListener::new(spec, gateway, cluster)));
    let supported = Vec::from_iter(all.iter().filter(|it| it.protocol.is_ok()).map(|it| it.spec));
    for listener in all.iter_mut().filter(|it| it.protocol.is_ok()) {
        let own = listener.spec;
        for other in supported.iter().filter(|it| it.port == own.port && it.name != own.name) {
            let conflict =
                |reason, what| Problem::new(reason, format!("The listener {} has its port, and {what}.", other.name));
            if other.protocol != own.protocol {
                listener.conflict = Some(conflict("ProtocolConflict", "another protocol"));
            } else if other.hostname == own.hostname {
                listener.conflict = Some(conflict("HostnameConflict", "the same hostname"));
            } else if own.protocol == "HTTPS" {
                let names = [own, other].map(|it| it.hostname.as_deref());
                listener.overlaps |= covers(names[0], names[1]) || covers(names[1], names[0]);
            }
        }
    }
    all
}

impl<'a> CheckedListener<'a> {
    fn new(spec: &'a Listener, gateway: &'a Object<Gateway>, cluster: &Cluster) -> Self {
        let namespace = &gateway.metadata.namespace;
        let protocol = protocol_of(spec, gateway);
        let possible: &[Kind] = match protocol {
            Ok(ListenerProtocol::Https) => &[Kind::TlsRoute],
            Ok(_) => &[Kind::HttpRoute, Kind::GrpcRoute],
            Err(_) => &[],
        };
        let names = |asked: &RouteKind, kind: &Kind| {
            asked.kind == kind.as_str() && asked.group.as_ref().is_none_or(|it| it == GROUP)
        };
        let asked = &spec.allowed_routes.kinds;
        let unsupported = asked.iter().find(|asked| !possible.iter().any(|kind| names(asked, kind)));
        Self {
            spec,
            namespace,
            kinds: possible
                .iter()
                .copied()
                .filter(|kind| asked.is_empty() || asked.iter().any(|it| names(it, kind)))
                .collect(),
            unsupported_kind: unsupported
                .map(|it| Problem::new("InvalidRouteKinds", format!("This listener cannot take a {}.", it.kind))),
            certificates: match protocol {
                Ok(ListenerProtocol::TerminatedHttps) => certificates(&spec.tls.certificate_refs, namespace, cluster),
                _ => Ok(Vec::new()),
            },
            protocol,
            conflict: None,
            overlaps: false,
            attached_routes: 0,
        }
    }

    pub fn hostname(&self) -> Hostname<'a> {
        self.spec.hostname.as_deref()
    }

    pub fn why_not_accepted(&self) -> Option<&Problem> {
        self.protocol.as_ref().err().or(self.conflict.as_ref())
    }

    pub fn why_not_served(&self) -> Option<&Problem> {
        let takes_no_route = self.unsupported_kind.as_ref().filter(|_| self.kinds.is_empty());
        self.why_not_accepted().or(self.certificates.as_ref().err()).or(takes_no_route)
    }

    pub fn allows(&self, kind: Kind, namespace: &str, cluster: &Cluster) -> bool {
        let allowed = &self.spec.allowed_routes.namespaces;
        let labels = cluster.namespaces.get(&Key::new("", namespace)).map(|it| &it.metadata.labels);
        self.kinds.contains(&kind)
            && match allowed.from.as_str() {
                "All" => true,
                "Selector" => {
                    allowed.selector.as_ref().zip(labels).is_some_and(|(selector, labels)| selector.selects(labels))
                }
                "Same" | "" => namespace == self.namespace,
                _ => false,
            }
    }

    /// Without `Programmed`, which depends on the load balancer.
    pub fn status(&self) -> ListenerStatus {
        let mut conditions = vec![
            Condition::unless(ACCEPTED, self.why_not_accepted()),
            Condition::unless(RESOLVED_REFS, self.certificates.as_ref().err().or(self.unsupported_kind.as_ref())),
            match &self.conflict {
                Some(conflict) => Condition::new("Conflicted", Status::True, conflict.reason, &conflict.message),
                None => Condition::new("Conflicted", Status::False, "NoConflicts", ""),
            },
        ];
        if self.overlaps {
            let message = "Another listener on this port has some of these names. A request goes by its Host header.";
            conditions.push(Condition::new("OverlappingTLSConfig", Status::True, "OverlappingHostnames", message));
        }
        ListenerStatus {
            name: self.spec.name.clone(),
            supported_kinds: self
                .kinds
                .iter()
                .map(|kind| RouteKind { group: Some(GROUP.into()), kind: kind.to_string() })
                .collect(),
            attached_routes: self.attached_routes,
            conditions,
        }
    }
}

fn protocol_of(listener: &Listener, gateway: &Gateway) -> Result<ListenerProtocol, Problem> {
    let unsupported = |words| Err(Problem::new(UNSUPPORTED_VALUE, words));
    match (listener.protocol.as_str(), listener.tls.mode == "Passthrough") {
        ("HTTP", _) => Ok(ListenerProtocol::Http),
        // To serve it anyway would let in clients that were meant to be kept out.
        ("HTTPS", _) if gateway.spec.tls.frontend.is_some() => {
            unsupported("Clients' certificates cannot be checked: remove 'tls.frontend'.")
        }
        ("HTTPS", false) => Ok(ListenerProtocol::TerminatedHttps),
        ("HTTPS", true) => unsupported("Passthrough needs the protocol TLS."),
        ("TLS", true) => Ok(ListenerProtocol::Https),
        ("TLS", false) => unsupported("The protocol TLS needs the mode Passthrough. To end TLS, use HTTPS."),
        (other, _) => {
            let message =
                format!("The protocol is {other}, but must be HTTP, HTTPS or TLS. A Service can carry TCP and UDP.");
            Err(Problem::new("UnsupportedProtocol", message))
        }
    }
}

fn certificates(references: &[ObjectRef], namespace: &str, cluster: &Cluster) -> Result<Vec<Certificate>, Problem> {
    let invalid = |message: String| Problem::new("InvalidCertificateRef", message);
    let read = |reference: &ObjectRef| {
        let key = reference.key(namespace);
        if !reference.is_to("", Kind::Secret.as_str()) {
            return Err(invalid(format!("The certificate {key} must be a Secret.")));
        }
        grants::check(cluster, (Kind::Gateway, namespace), (Kind::Secret, &key))?;
        let missing = || invalid(format!("There is no Secret {key}, or its type is not kubernetes.io/tls."));
        let pem = cluster.secrets.get(&key).ok_or_else(missing)?.pem().clone();
        Ok(Certificate {
            name: key.to_string(),
            pem: pem.map_err(|rule| {
                invalid(format!(
                    "The Secret {key} needs a certificate in tls.crt and its key in tls.key, but it {rule}."
                ))
            })?,
        })
    };
    if references.is_empty() {
        return Err(invalid("An HTTPS listener needs 'tls.certificateRefs'.".into()));
    }
    references.iter().map(read).collect()
}
