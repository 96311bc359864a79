//! A name server and an ACME authority, each as well or as ill as a run has made it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use lbaasd_core::acme::AccountKey;
use lbaasd_core::enum_with_all;
use lbaasd_core::lookups::Lookup;
use lbaasd_core::model::{AcmeCause, AcmeFailure, DomainName, Resolved, SecretBytes};
use lbaasd_core::protocol::ListenerSpec;
use lbaasd_core::secrets::self_signed;
use lbaasd_core::time::Timestamp;
use tokio::time::sleep;

use super::Fabric;
use crate::io::certificates::Authority;
use crate::io::clock::Clock;
use crate::io::lookups::{Answer, Resolver};
use crate::io::sim::Shared;
use crate::io::sim::site::vip_bridge;

pub const CERTIFICATE_LIFE: Duration = Duration::from_secs(90 * 86_400);
pub const NAMED_PORT: u16 = 8080;
const TTL: Duration = Duration::from_secs(3);
/// Long enough for a fault to strike in the middle.
const ORDER_TIME: Duration = Duration::from_secs(2);

enum_with_all! {
    AuthorityFault { Unreachable, RateLimits, CertifiesAnotherHost }
}

enum_with_all! {
    NameServerFault { Fails, Hangs, HasNoAddress, GivesALoopbackAddress }
}

#[derive(Default)]
pub struct Internet {
    /// Where the authority looks for every host.
    pub vip: Option<IpAddr>,
    pub authority_fault: Option<AuthorityFault>,
    pub order_times: Vec<Timestamp>,
    /// What every name leads to.
    pub addresses: BTreeSet<IpAddr>,
    pub name_server_fault: Option<NameServerFault>,
}

/// How one controller reaches both.
#[derive(Clone)]
pub struct InternetClient {
    pub internet: Shared<Internet>,
    pub fabric: Fabric,
    pub clock: Clock,
}

impl Resolver for InternetClient {
    async fn look_up(&self, _: &Lookup) -> Result<Answer<Resolved>, String> {
        let fault = self.internet.lock().name_server_fault;
        let addresses = match fault {
            None => self.internet.lock().addresses.clone(),
            Some(NameServerFault::Fails) => return Err("the server has failed".into()),
            Some(NameServerFault::Hangs) => std::future::pending().await,
            Some(NameServerFault::HasNoAddress) => BTreeSet::new(),
            Some(NameServerFault::GivesALoopbackAddress) => [[127, 0, 0, 1].into()].into(),
        };
        let resolved = |address| Resolved { priority: 0, weight: 0, address, port: NAMED_PORT };
        Ok(Answer { items: addresses.into_iter().map(resolved).collect(), ttl: TTL })
    }
}

impl Authority for InternetClient {
    async fn order(&self, account: &AccountKey, hosts: &BTreeSet<DomainName>) -> Result<SecretBytes, AcmeFailure> {
        let now = self.clock.now().wall;
        self.internet.lock().order_times.push(now);
        let fault = self.internet.lock().authority_fault;
        sleep(ORDER_TIME).await;
        let failure = |cause| AcmeFailure::new(cause, "the authority's words");
        let names = match fault {
            Some(AuthorityFault::Unreachable) => return Err(failure(AcmeCause::Unreachable)),
            Some(AuthorityFault::RateLimits) => return Err(failure(AcmeCause::RateLimited)),
            _ if !self.validates(account, hosts) => return Err(failure(AcmeCause::Validation)),
            Some(AuthorityFault::CertifiesAnotherHost) => vec!["other.example"],
            None => hosts.iter().map(DomainName::as_str).collect(),
        };
        let [from, until] = [now, now + CERTIFICATE_LIFE].map(|time| time.0 / 1_000_000);
        let pem = self_signed(&[7; 32], "issued", &names, from..until).map_err(|_| failure(AcmeCause::Refused))?;
        Ok(SecretBytes::new(pem))
    }
}

impl InternetClient {
    /// Whether the copy that the gateway reaches would answer each host's challenge on port 80.
    fn validates(&self, account: &AccountKey, hosts: &BTreeSet<DomainName>) -> bool {
        let Some(vip) = self.internet.lock().vip else { return false };
        let view = self.fabric.view();
        let Some((host, _)) = view.holders(view.router(&vip_bridge()), vip).pop_first() else { return false };
        let answers = |listener: &ListenerSpec| {
            let challenges = listener.challenges.as_ref().filter(|_| u16::from(listener.port) == 80);
            challenges.is_some_and(|it| it.thumbprint == account.thumbprint && it.hosts.is_superset(hosts))
        };
        let listeners = view.0[host].holders(vip).filter_map(|id| view.0[host].service(id, vip)).flatten();
        listeners.into_iter().any(|(id, spec)| answers(&spec.listeners[&id]))
    }
}
