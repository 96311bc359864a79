//! Which of the members' names are looked up, and what an answer comes to.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::*;
use crate::recurring::OfProject;
use crate::state::Records;

pub const LOOKUPS_AT_ONCE: usize = 128;
/// For one name, so also of an SRV name's targets.
pub const MOST_ADDRESSES: usize = 256;
pub const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// For a name with all its SRV targets.
pub const LOOKUP_LIMIT: Duration = Duration::from_secs(10);
/// A TTL counts as no less and no more than these.
const SHORTEST_TTL: Duration = Duration::from_secs(2);
const LONGEST_TTL: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub pool: PoolId,
    pub query: NameQuery,
    project: ProjectId,
    /// Those that the load balancer has a VIP in. It could reach no other.
    pub families: BTreeSet<Ethertype>,
    pub may_ask_the_host: bool,
    /// This makes a name that was removed and given again another task, which waits for no TTL.
    is_first: bool,
}

impl OfProject for Lookup {
    fn project(&self) -> &ProjectId {
        &self.project
    }
}

/// The error says why there is no answer, as the end of a sentence.
pub type LookupResult = Result<Vec<Resolved>, String>;

pub fn wanted(records: &Records) -> BTreeSet<Lookup> {
    let mut lookups = BTreeSet::new();
    for pool in records.by_key::<Pool>(Key::Maintained) {
        let Some(load_balancer) = records.get(pool.life.load_balancer).filter(|it| !it.deleted) else { continue };
        lookups.extend(pool.names.iter().map(|followed| Lookup {
            pool: pool.id,
            query: followed.name.query.clone(),
            project: pool.common.project_id.clone(),
            families: load_balancer.vips.iter().map(|vip| Ethertype::of(vip.address)).collect(),
            may_ask_the_host: followed.by_administrator,
            is_first: followed.lookup == Progress::Pending,
        }));
    }
    lookups
}

/// Until an answer with this TTL is asked for again.
pub fn pause(ttl: Duration) -> Duration {
    ttl.clamp(SHORTEST_TTL, LONGEST_TTL)
}

/// The members that an answer asks for, or for each address the rule that it breaks. SRV records of the lowest priority
/// take the clients, and all others are backups. The answer must be sorted.
pub fn servers(name: &MemberName, answer: &[Resolved]) -> Vec<Result<Server, String>> {
    let mut seen = BTreeSet::new();
    let answer = Vec::from_iter(answer.iter().filter(|it| seen.insert((it.address.to_canonical(), it.port))));
    let first_priority = answer.first().map(|it| it.priority);
    let largest_weight = answer.iter().map(|it| it.weight).max().unwrap_or_default();
    let server = |it: &Resolved| {
        let address = MemberAddress::new(it.address.to_canonical(), Dialect::Octavia)
            .map_err(|rule| format!("An address {rule}."))?;
        let port = PortNumber::from_field(it.port.into()).map_err(|rule| format!("A port {rule}."))?;
        let (weight, backup) = match name.query {
            NameQuery::Host { .. } => (name.weight, name.backup),
            NameQuery::Service { .. } => {
                (Weight::scaled(it.weight, largest_weight), Some(it.priority) != first_priority)
            }
        };
        Ok(Server { weight, backup, ..Server::new(address, port) })
    };
    answer.into_iter().map(server).collect()
}
