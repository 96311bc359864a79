//! Looking up members' names.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use lbaasd_core::lookups::{self, Lookup};
use lbaasd_core::model::{Ethertype, NameQuery, Resolved};

use crate::io::lookups::{Answer, Resolver};

const QUERY_LIMIT: Duration = Duration::from_secs(2);
const TARGETS_AT_ONCE: usize = 16;

/// With no `servers` it asks the host's own resolvers, and only for names that an administrator has given.
pub struct DnsClient {
    pub servers: Vec<SocketAddr>,
}

impl Resolver for DnsClient {
    async fn look_up(&self, lookup: &Lookup) -> Result<Answer<Resolved>, String> {
        if self.servers.is_empty() && !lookup.may_ask_the_host {
            return Err("lbaasd's settings have no 'dns_servers'".into());
        }
        ask(&self.servers, lookup).await.map_err(|error| error.to_string())
    }
}

async fn ask(servers: &[SocketAddr], lookup: &Lookup) -> Result<Answer<Resolved>, NetError> {
    let resolver = resolver(servers)?;
    match &lookup.query {
        NameQuery::Host { address, port } => {
            let resolved = |address| Resolved { priority: 0, weight: 0, address, port: u16::from(*port) };
            addresses(&resolver, Name::from_ascii(format!("{address}."))?, &lookup.families, resolved).await
        }
        NameQuery::Service { srv } => service(&resolver, Name::from_ascii(format!("{srv}."))?, &lookup.families).await,
    }
}

fn join_answers<T>(parts: Vec<Answer<T>>) -> Answer<T> {
    let ttl = parts.iter().filter(|part| !part.items.is_empty()).map(|part| part.ttl).min();
    Answer {
        items: parts.into_iter().flat_map(|part| part.items).collect(),
        ttl: ttl.unwrap_or(lookups::AFTER_A_FAILURE),
    }
}

/// One for each lookup: it then has no cache that could outlast a TTL, and it sees a new `/etc/resolv.conf`.
fn resolver(servers: &[SocketAddr]) -> Result<TokioResolver, NetError> {
    let server = |socket: &SocketAddr| {
        let mut config = NameServerConfig::udp_and_tcp(socket.ip());
        for connection in &mut config.connections {
            connection.port = socket.port();
        }
        config
    };
    let mut builder = if servers.is_empty() {
        TokioResolver::builder_tokio()?
    } else {
        let config = ResolverConfig::from_name_servers(servers.iter().map(server).collect());
        let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        builder.options_mut().use_hosts_file = ResolveHosts::Never;
        builder
    };
    builder.options_mut().timeout = QUERY_LIMIT;
    builder.options_mut().attempts = 1;
    builder.build()
}

/// A name that has no such record gives an empty answer.
async fn records(resolver: &TokioResolver, name: Name, kind: RecordType) -> Result<Answer<RData>, NetError> {
    let records = match resolver.lookup(name, kind).await {
        Ok(found) => found.answers().to_vec(),
        Err(error) if error.is_no_records_found() => Vec::new(),
        Err(error) => return Err(error),
    };
    let ttl = records.iter().map(|record| record.ttl).min().unwrap_or_default();
    Ok(Answer { items: records.into_iter().map(|record| record.data).collect(), ttl: Duration::from_secs(ttl.into()) })
}

/// If one IP version gets no answer the whole fails, since a part would remove the other members.
async fn addresses(
    resolver: &TokioResolver,
    name: Name,
    families: &BTreeSet<Ethertype>,
    resolved: impl Fn(IpAddr) -> Resolved,
) -> Result<Answer<Resolved>, NetError> {
    let kind = |family: &Ethertype| if *family == Ethertype::V4 { RecordType::A } else { RecordType::AAAA };
    let Answer { items, ttl } =
        join_answers(try_join_all(families.iter().map(|it| records(resolver, name.clone(), kind(it)))).await?);
    Ok(Answer { items: items.iter().filter_map(RData::ip_addr).map(resolved).collect(), ttl })
}

async fn service(
    resolver: &TokioResolver,
    name: Name,
    families: &BTreeSet<Ethertype>,
) -> Result<Answer<Resolved>, NetError> {
    let found = records(resolver, name, RecordType::SRV).await?;
    let mut parts = Vec::new();
    // One more than can be taken, so that the answer is seen to be too large.
    for record in found.items.iter().take(lookups::MOST_ADDRESSES + 1) {
        if let RData::SRV(srv) = record
            && !srv.target.is_root()
        {
            let resolved =
                move |address| Resolved { priority: srv.priority, weight: srv.weight, address, port: srv.port };
            parts.push(addresses(resolver, srv.target.clone(), families, resolved));
        }
    }
    let answer = join_answers(stream::iter(parts).buffered(TARGETS_AT_ONCE).try_collect().await?);
    Ok(Answer { ttl: if answer.items.is_empty() { answer.ttl } else { answer.ttl.min(found.ttl) }, ..answer })
}
