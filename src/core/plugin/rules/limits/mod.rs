//! How large things may grow, whatever the quotas. They keep a step short, on the controller and on a host.
//! docs/limits.md lists them. What was stored under a higher limit still opens, and can be made smaller.

mod sizes;

use self::sizes::{FilterSize, FilterSizes};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};

pub const MEMBERS_IN_A_POOL: usize = 10_000;
/// With more, some would get few of the hash's buckets, or none.
pub const HASHED_MEMBERS: usize = 512;
pub const MONITORS_ON_A_POOL: usize = 16;
/// Each new one reorders the others.
pub const POLICIES_ON_A_LISTENER: usize = 500;
/// As in Octavia. They share one line of haproxy's, which holds 64 words.
pub const RULES_IN_A_POLICY: usize = 53;
pub const POOLS_IN_A_POLICY: usize = 16;
pub const SNI_CERTIFICATES: usize = 500;
pub const RULES_IN_A_GROUP: usize = 1_000;
/// Its own, and as many in its address pairs.
pub const ADDRESSES_ON_A_PORT: usize = 64;
pub const SECRET_BYTES: usize = 1 << 20;
pub const SECRETS_IN_A_CONTAINER: usize = 100;
pub const CREDENTIALS_OF_A_USER: usize = 100;

// These are for each port's filter, whoever makes it grow. nftables has to load it within one task.
const FILTER_RULES: usize = 10_000;
const FILTER_REMOTE_GROUPS: usize = 1_000;
const FILTER_ADDRESSES: usize = 100_000;

// These are for each load balancer.
pub const LISTENERS: usize = 1_000;
pub const POOLS: usize = 2_000;
pub const MEMBERS: usize = 50_000;
pub const POLICIES: usize = 2_000;
pub const RULES: usize = 10_000;
pub const MEMBER_SUBNETS: usize = 64;
pub const ADDITIONAL_VIPS: usize = 63;
const ALLOWED_CIDRS: usize = 50_000;
const CERTIFICATE_BYTES: usize = 16 << 20;
const SECRET_REFERENCES: usize = 10_000;
pub const SERVERS: usize = 150_000;
const MEMBER_NAMES: usize = 200;
const ACME_HOSTS: usize = 1_000;
pub const HEADER_EDITS: usize = 10_000;
pub const HTTP_TEXT_BYTES: usize = 4 << 20;

// These are for each project, of what has no quota.
const NETWORKS: usize = 1_000;
const SUBNETS: usize = 2_000;
const PORTS: usize = 50_000;
const GROUPS: usize = 50_000;
const ROUTERS: usize = 100;
const SECRETS: usize = 10_000;
const PAYLOAD_BYTES: usize = 64 << 20;
const FILTER_ENTRIES: usize = 1_000_000;

pub fn check(holder: &str, count: usize, most: usize, what: &str) -> Result<(), Refusal> {
    if count <= most { Ok(()) } else { Err(Refusal::PastLimit { holder: holder.into(), most, what: what.into() }) }
}

impl Transaction<'_> {
    /// Checks that a parent has room for one more child, which is about to be made.
    pub fn check_child_limit<R: Stored + Child, P: Record>(
        &mut self,
        parent: Id<P>,
        most: usize,
    ) -> Result<(), Refusal> {
        // Counting anew for each of a batch would be quadratic. The tally may be too high, so it is not trusted to refuse.
        let tally = self.tallies.entry((R::KIND, parent.uuid()));
        let tally = tally.or_insert_with(|| self.records.count::<R>(&Key::under(parent)));
        if *tally >= most {
            *tally = self.records.alive_under::<R, P>(parent).count();
        }
        *tally += 1;
        if *tally <= most { Ok(()) } else { check(&format!("The {} {parent}", P::KIND), *tally, most, &plural::<R>()) }
    }

    /// The limits that are checked once, when a command has run. `before` is what it started from.
    pub fn check_growth(&self, before: &Records) -> Result<(), Refusal> {
        let records = &self.records;
        let mut sums = Vec::<Sum>::new();
        let is_reshaped = records.has_edits::<Listener>() || records.has_edits::<Pool>();
        let has_newcomers =
            records.edits::<Member>().any(|edit| edit.before.is_none()) || records.has_edits::<Policy>();
        for &id in &self.touched {
            let mut add = |most, what, sum: fn(&Records, LoadBalancerId) -> usize| {
                sums.push(("A load balancer", most, what, Box::new(move |records| sum(records, id))));
            };
            if is_reshaped {
                add(CERTIFICATE_BYTES, "bytes of certificates and keys", Records::certificate_bytes);
                add(MEMBER_NAMES, "names of members", Records::member_names);
                add(ACME_HOSTS, "hosts in 'acme'", Records::acme_hosts);
                add(SECRET_REFERENCES, "references to secrets", Records::secret_references);
                add(ALLOWED_CIDRS, "'allowed_cidrs', counted for each VIP", Records::allowed_ranges);
            }
            if is_reshaped || records.has_edits::<Policy>() {
                add(HEADER_EDITS, "headers to set, add or remove", Records::header_edit_count);
                add(HTTP_TEXT_BYTES, "bytes of headers, error pages and fixed responses", Records::http_text_bytes);
            }
            if is_reshaped || has_newcomers {
                add(SERVERS, "members, counted for each listener and policy that leads to them", Records::servers);
            }
        }
        // A cloud has quotas of its own.
        if !self.caller.is_admin() && !self.settings.in_cloud {
            let project = &Key::Project(self.caller.project.clone());
            let mut add = |most, what, sum: fn(&Records, &Key) -> usize| {
                let project = project.clone();
                sums.push(("A project", most, what, Box::new(move |records| sum(records, &project))));
            };
            add(NETWORKS, "networks", Records::count::<Network>);
            add(SUBNETS, "subnets", Records::count::<Subnet>);
            add(PORTS, "ports", Records::count::<Port>);
            add(GROUPS, "security groups", Records::count::<SecurityGroup>);
            add(ROUTERS, "routers", Records::count::<Router>);
            add(SECRETS, "secrets", Records::count::<Secret>);
            add(SECRETS, "containers", Records::count::<Container>);
            if records.has_edits::<Secret>() {
                add(PAYLOAD_BYTES, "bytes of secrets", Records::payload_bytes);
            }
            if records.has_filter_edits() {
                add(FILTER_ENTRIES, "entries in its ports' filters", Records::filter_entries);
            }
        }
        if !self.settings.in_cloud {
            self.check_filters(before)?;
        }
        sums.into_iter().try_for_each(|(holder, most, what, sum)| match sum(records) {
            now if now > most && now > sum(before) => check(holder, now, most, what),
            _ => Ok(()),
        })
    }

    /// A filter also grows when another port joins a group that its rules admit.
    fn check_filters(&self, before: &Records) -> Result<(), Refusal> {
        let mut sizes = FilterSizes::new(&self.records);
        let mut earlier_sizes = FilterSizes::new(before);
        let edited = self.records.edits::<Port>().map(|edit| edit.id);
        for port in edited.chain(self.records.sites_concerned()) {
            let size = sizes.of(port);
            let measures: [(usize, &str, Measure); 3] = [
                (FILTER_RULES, "rules", |size| size.rules),
                (FILTER_REMOTE_GROUPS, "remote groups", |size| size.remote_groups),
                (FILTER_ADDRESSES, "addresses of remote groups", |size| size.addresses),
            ];
            for (most, what, measure) in measures {
                if measure(size) > most && measure(size) > measure(earlier_sizes.of(port)) {
                    return check("A port's filter", measure(size), most, what);
                }
            }
        }
        Ok(())
    }
}

type Measure = fn(FilterSize) -> usize;

/// What holds it, its limit, its name, and how to count it.
type Sum = (&'static str, usize, &'static str, Box<dyn Fn(&Records) -> usize>);

fn plural<R: Record>() -> String {
    R::KIND.to_string().strip_suffix('y').map_or_else(|| format!("{}s", R::KIND), |stem| format!("{stem}ies"))
}
