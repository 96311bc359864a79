//! The controller's working copy of everything stored. Cloning it costs a few pointers, which is
//! what makes snapshots, and commands that change nothing when refused, free.

mod cache;
mod index;
mod loading;
mod rows;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use cache::{Cache, Checksum, Checksums, Differences};
pub use loading::{LoadError, Loader, Row, SortedTable, UnsortedTable};
pub use table::{Change, Edit, Table};

use self::loading::{Parsed, Parser};
use self::rows::AnyRecord;
use super::model::*;

/// A record type that has a table in [`Records`].
pub trait Stored: Record {
    fn table(records: &Records) -> &Table<Self>;
    fn table_mut(records: &mut Records) -> &mut Table<Self>;

    fn common_if_owned(&self) -> Option<&Common> {
        None
    }

    fn common_mut_if_owned(&mut self) -> Option<&mut Common> {
        None
    }
}

/// A table that is marked `[with common]` has [owned](Owned) records.
macro_rules! records {
    ($($field:ident: $record:ty $([with $common:ident])?),+ $(,)?) => {
        #[derive(Clone, Debug, Default)]
        pub struct Records {
            $($field: Table<$record>),+
        }

        impl Records {
            pub const KINDS: &[Kind] = &[$(<$record>::KIND),+];

            /// Whether a record of any kind has this id. A claim only shares the id of a load balancer, or of one to come.
            pub fn holds(&self, id: uuid::Uuid) -> bool {
                $((<$record>::KIND != Claim::KIND && self.$field.get(Id::new(id)).is_some()))||+
            }

            /// What must be committed since the last call.
            pub fn take_changes(&mut self) -> Vec<Change> {
                let mut changes = Vec::new();
                $(self.$field.take_changes(&mut changes);)+
                changes
            }

            /// Puts or removes a record as the store has done already, so it is no change.
            fn load_row(&mut self, kind: Kind, id: uuid::Uuid, record: Option<Arc<dyn AnyRecord>>) {
                $(if kind == <$record>::KIND {
                    return drop(self.$field.rows.replace(id, record));
                })+
            }
        }

        impl Parser {
            fn parse(&mut self, kind: &str, json: &str) -> Result<Parsed, LoadError> {
                let parsed = match kind {
                    $(name if name == <$record>::KIND.0 => self.parse_as::<$record>(json),)+
                    _ => return Err(LoadError::UnknownKind(kind.into())),
                };
                parsed.map_err(|error| LoadError::Damaged(kind.into(), error))
            }
        }

        impl FromIterator<SortedTable> for Records {
            fn from_iter<T: IntoIterator<Item = SortedTable>>(tables: T) -> Self {
                let mut rows: BTreeMap<_, _> = tables.into_iter().map(|table| (table.kind, table.rows)).collect();
                Self { $($field: Table::of(rows.remove(&<$record>::KIND).unwrap_or_default())),+ }
            }
        }

        $(impl Stored for $record {
            fn table(records: &Records) -> &Table<Self> {
                &records.$field
            }

            fn table_mut(records: &mut Records) -> &mut Table<Self> {
                &mut records.$field
            }

            $(fn common_if_owned(&self) -> Option<&Common> {
                Some(&self.$common)
            }

            fn common_mut_if_owned(&mut self) -> Option<&mut Common> {
                Some(&mut self.$common)
            })?
        })+
    };
}

records! {
    epoch: Epoch,
    agents: Agent,
    host_keys: HostKey,
    load_balancers: LoadBalancer [with common],
    listeners: Listener [with common],
    pools: Pool [with common],
    members: Member [with common],
    monitors: Monitor [with common],
    associations: PoolMonitor,
    policies: Policy [with common],
    rules: Rule [with common],
    drains: Drain,
    flavors: Flavor,
    flavor_profiles: Profile<FlavorTerms>,
    zones: Zone,
    zone_profiles: Profile<ZoneTerms>,
    secrets: Secret [with common],
    containers: Container [with common],
    traffic: Traffic,
    history: HistoryEntry,
    leftovers: Leftover,
    claims: Claim,
    quotas: Quota,
    default_quotas: DefaultQuotas,
    networks: Network [with common],
    subnets: Subnet [with common],
    ports: Port [with common],
    security_groups: SecurityGroup [with common],
    security_rules: SecurityRule [with common],
    routers: Router [with common],
    floating_ips: FloatingIp [with common],
    projects: Project,
    users: User,
    roles: Role,
    assignments: Assignment,
    credentials: ApplicationCredential,
    receipts: Receipt,
}

impl Records {
    pub fn get<R: Stored>(&self, id: Id<R>) -> Option<&R> {
        R::table(self).get(id)
    }

    pub fn require<R: Stored>(&self, id: Id<R>) -> Result<&R, Refusal> {
        self.get(id).ok_or_else(|| Refusal::not_found::<R>(id))
    }

    pub fn all<R: Stored>(&self) -> impl Iterator<Item = &R> {
        R::table(self).all()
    }

    pub fn by_key<R: Stored>(&self, key: Key) -> impl Iterator<Item = &R> {
        R::table(self).by_key(key)
    }

    /// Up to `count` records that follow each other in age, from `first` on, or else from the oldest. They come oldest
    /// first. Only [owned](Owned) records are indexed by their age.
    pub fn by_age<R: Stored>(&self, first: Option<Id<R>>, backwards: bool, count: usize) -> Vec<&R> {
        R::table(self).by_age(first, backwards, count)
    }

    pub fn find<R: Stored>(&self, key: Key) -> Option<&R> {
        self.by_key(key).next()
    }

    pub fn ids<R: Stored>(&self, key: Key) -> Vec<Id<R>> {
        self.by_key(key).map(R::id).collect()
    }

    /// The records that belong to, or refer to, another.
    pub fn under<R: Stored, P>(&self, parent: Id<P>) -> impl Iterator<Item = &R> {
        self.by_key(Key::under(parent))
    }

    /// Like [`Self::under`], without the deleted ones.
    pub fn alive_under<R: Stored + Child, P>(&self, parent: Id<P>) -> impl Iterator<Item = &R> {
        self.under::<R, P>(parent).filter(|child| !child.life().deleted)
    }

    pub fn count_all<R: Stored>(&self) -> usize {
        R::table(self).len()
    }

    /// Immediate for keys that are [counted](Key::is_counted).
    pub fn count<R: Stored>(&self, key: &Key) -> usize {
        R::table(self).count(key)
    }

    pub fn put<R: Stored>(&mut self, record: R) {
        R::table_mut(self).put(record);
    }

    /// Like [`Self::put`], for a command that answers with the record's id.
    pub fn insert<R: Stored>(&mut self, record: R) -> Id<R> {
        let id = record.id();
        self.put(record);
        id
    }

    /// Refuses while any record of the kind `User` refers to this one.
    pub fn check_unused<R: Record, User: Stored>(&self, id: Id<R>) -> Result<(), Refusal> {
        self.under::<User, _>(id).next().map_or(Ok(()), |user| Err(Refusal::in_use(id, user.id())))
    }

    /// Does nothing when there is no such record.
    pub fn update<R: Stored>(&mut self, id: Id<R>, change: impl FnOnce(&mut R)) {
        if let Some(mut record) = self.get(id).cloned() {
            change(&mut record);
            self.put(record);
        }
    }

    pub fn remove<R: Stored>(&mut self, id: Id<R>) {
        R::table_mut(self).remove(id);
    }

    pub fn remove_all<R: Stored>(&mut self, key: Key) {
        for id in self.ids::<R>(key) {
            self.remove(id);
        }
    }

    pub fn has_edits<R: Stored>(&self) -> bool {
        self.edits::<R>().next().is_some()
    }

    /// The records of one kind that changed since the last [`Self::take_changes`].
    pub fn edits<R: Stored>(&self) -> impl Iterator<Item = Edit<'_, R>> {
        R::table(self).edits()
    }
}
