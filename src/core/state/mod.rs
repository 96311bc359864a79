//! The controller's working copy of everything stored. Cloning it costs a few pointers, which is
//! what makes snapshots, and commands that change nothing when refused, free.

mod rows;
mod table;

pub use table::{Change, Edit, Table};

use super::model::*;

/// A record type that has a table in [`Records`].
pub trait Stored: Record {
    fn table(records: &Records) -> &Table<Self>;
    fn table_mut(records: &mut Records) -> &mut Table<Self>;
}

/// A record as the store returns it.
#[derive(Clone, Debug)]
pub struct Row {
    pub kind: String,
    pub json: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it holds records of the kind '{0}', which a newer lbaasd wrote")]
    UnknownKind(String),
    #[error("a record of the kind '{0}' is damaged: {1}")]
    Damaged(String, serde_json::Error),
}

macro_rules! records {
    ($($field:ident: $record:ty),+ $(,)?) => {
        #[derive(Clone, Debug, Default)]
        pub struct Records {
            $($field: Table<$record>),+
        }

        impl Records {
            #[cfg(feature = "sim")]
            pub const KINDS: &[Kind] = &[$(<$record>::KIND),+];

            pub fn load(rows: impl IntoIterator<Item = Row>) -> Result<Self, LoadError> {
                let mut records = Self::default();
                for Row { kind, json } in rows {
                    let loaded = match kind.as_str() {
                        $(name if name == <$record>::KIND.0 => records.$field.load(&json),)+
                        _ => return Err(LoadError::UnknownKind(kind)),
                    };
                    loaded.map_err(|error| LoadError::Damaged(kind, error))?;
                }
                Ok(records)
            }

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
        }

        $(impl Stored for $record {
            fn table(records: &Records) -> &Table<Self> {
                &records.$field
            }

            fn table_mut(records: &mut Records) -> &mut Table<Self> {
                &mut records.$field
            }
        })+
    };
}

records! {
    epoch: Epoch,
    agents: Agent,
    host_keys: HostKey,
    load_balancers: LoadBalancer,
    listeners: Listener,
    pools: Pool,
    members: Member,
    monitors: Monitor,
    associations: PoolMonitor,
    policies: Policy,
    rules: Rule,
    drains: Drain,
    flavors: Flavor,
    flavor_profiles: Profile<FlavorTerms>,
    zones: Zone,
    zone_profiles: Profile<ZoneTerms>,
    secrets: Secret,
    containers: Container,
    traffic: Traffic,
    history: HistoryEntry,
    leftovers: Leftover,
    claims: Claim,
    quotas: Quota,
    networks: Network,
    subnets: Subnet,
    ports: Port,
    security_groups: SecurityGroup,
    security_rules: SecurityRule,
    routers: Router,
    floating_ips: FloatingIp,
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
