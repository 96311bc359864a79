//! A standby controller's copy of the records, so that a takeover reads only those that have changed.
//!
//! It is compared with the store by checksums of the records' text. So it does not matter who wrote the store, or
//! whether it was restored meanwhile. Each record is kept with its own checksum, so an update may stop at any point.

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use super::Records;
use super::loading::{LoadError, Parser};
use crate::model::Kind;

/// Of a record's text. The store chooses how it is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Checksum(pub i64);

/// Some records' checksums, by their kind and id.
#[derive(Debug, Default)]
pub struct Checksums(BTreeMap<Kind, Vec<(Uuid, Checksum)>>);

impl Checksums {
    pub fn add(&mut self, kind: &str, id: Uuid, checksum: Checksum) -> Result<(), LoadError> {
        self.0.entry(Records::kind_named(kind)?).or_default().push((id, checksum));
        Ok(())
    }

    fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    fn sort(&mut self) {
        self.0.values_mut().for_each(|entries| entries.sort_unstable());
    }

    /// They must be sorted.
    fn contains(&self, kind: Kind, entry: &(Uuid, Checksum)) -> bool {
        self.0.get(&kind).is_some_and(|entries| entries.binary_search(entry).is_ok())
    }

    /// `other` must be sorted.
    fn without(&self, other: &Self) -> Ids {
        let of_kind = |(&kind, entries): (&Kind, &Vec<_>)| {
            (kind, entries.iter().filter(|entry| !other.contains(kind, entry)).map(|(id, _)| *id).collect())
        };
        Ids(self.0.iter().map(of_kind).collect())
    }
}

/// Some records' ids, in order, by their kind.
pub struct Ids(BTreeMap<Kind, Vec<Uuid>>);

impl Ids {
    fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Each has at most `size` ids, of one kind.
    pub fn batches(&self, size: usize) -> Vec<(Kind, &[Uuid])> {
        self.0.iter().flat_map(|(kind, ids)| ids.chunks(size).map(|batch| (*kind, batch))).collect()
    }
}

/// Between a cache and its store. A record that has changed is both outdated and missing.
pub struct Differences {
    outdated: Ids,
    missing: Ids,
    stored: usize,
}

impl Differences {
    pub fn count_stored(&self) -> usize {
        self.stored
    }

    pub fn count_missing(&self) -> usize {
        self.missing.count()
    }

    /// Whether a full load would be quicker. That uses every core, and builds each index at once.
    pub fn are_too_many(&self) -> bool {
        const ALWAYS_QUICK: usize = 10_000;
        self.missing.count().max(self.outdated.count()) > ALWAYS_QUICK.max(self.stored / 5)
    }
}

#[derive(Default)]
pub struct Cache {
    records: Records,
    checksums: Checksums,
    parser: Parser,
}

impl Cache {
    /// Before the first update. A controller that finds the lease free has it by then.
    pub const FIRST_PAUSE: Duration = Duration::from_secs(2);

    /// An update reads the whole store, so updates should take only a twentieth of the time.
    pub fn pause_after(update: Duration) -> Duration {
        update.saturating_mul(19).clamp(Duration::from_secs(10), Duration::from_secs(180))
    }

    pub fn compare_with(&mut self, mut stored: Checksums) -> Differences {
        stored.sort();
        self.checksums.sort();
        let (outdated, missing) = (self.checksums.without(&stored), stored.without(&self.checksums));
        Differences { outdated, missing, stored: stored.count() }
    }

    /// Returns the records that must then be added.
    pub fn drop_outdated(&mut self, differences: Differences) -> Ids {
        for (kind, ids) in differences.outdated.0 {
            self.checksums.0.entry(kind).or_default().retain(|(id, _)| ids.binary_search(id).is_err());
            for id in ids.into_iter().filter(|_| !planted!(CacheKeepsDeletedRecords)) {
                self.records.load_row(kind, id, None);
            }
        }
        differences.missing
    }

    /// The checksum must be read with the text, since the record may have changed again since the comparison.
    pub fn add(&mut self, kind: Kind, id: Uuid, json: &str, checksum: Checksum) -> Result<(), LoadError> {
        let (_, own_id, record) = self.parser.parse(kind.0, json)?;
        if own_id != id {
            return Err(LoadError::UnderAnotherId(own_id, id));
        }
        self.records.load_row(kind, id, Some(record));
        self.checksums.0.entry(kind).or_default().push((id, checksum));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.checksums.count()
    }

    pub fn records(&self) -> &Records {
        &self.records
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::fingerprint;
    use crate::model::{HostKey, Id, Key, PublicKey, Record, Rng};
    use crate::state::Row;
    use crate::to_json;

    const HOSTS: [&str; 3] = ["a", "b", "c"];

    type Store = BTreeMap<Uuid, String>;

    fn checksum(json: &str) -> Checksum {
        Checksum(fingerprint(&json) as i64)
    }

    /// There are so few ids and values that a record often returns to an earlier one.
    fn write(store: &mut Store, rng: &mut Rng) {
        let id = Uuid::from_u128((rng.number() % 8).into());
        let record = |host: &&str| HostKey { id: Id::new(id), host: host.parse().unwrap(), key: PublicKey("k".into()) };
        match HOSTS.get(rng.number() as usize % 4) {
            Some(host) => store.insert(id, to_json(&record(host))),
            None => store.remove(&id),
        };
    }

    fn compare(cache: &mut Cache, store: &Store) -> Vec<Uuid> {
        let mut stored = Checksums::default();
        store.iter().for_each(|(id, json)| stored.add(HostKey::KIND.0, *id, checksum(json)).unwrap());
        let differences = cache.compare_with(stored);
        cache.drop_outdated(differences).batches(3).into_iter().flat_map(|(_, ids)| ids.to_vec()).collect()
    }

    fn fetch(cache: &mut Cache, store: &Store, id: Uuid) {
        store.get(&id).inspect(|json| cache.add(HostKey::KIND, id, json, checksum(json)).unwrap());
    }

    #[test]
    fn updates_that_stop_early_or_meet_writes_leave_a_cache_that_the_next_update_makes_right() {
        for seed in 0..200 {
            let mut rng = Rng::new([seed; 32]);
            let (mut cache, mut store) = (Cache::default(), Store::new());
            for _ in 0..10 {
                write(&mut store, &mut rng);
                for id in compare(&mut cache, &store).into_iter().take(rng.number() as usize % 5) {
                    write(&mut store, &mut rng);
                    fetch(&mut cache, &store, id);
                }
            }
            compare(&mut cache, &store).into_iter().for_each(|id| fetch(&mut cache, &store, id));
            assert_eq!((compare(&mut cache, &store), cache.count()), (vec![], store.len()));

            let rows = store.into_values().map(|json| Row { kind: HostKey::KIND.0.into(), json });
            let [cached, loaded] = [cache.records().clone(), Records::load(rows).unwrap()].map(|mut records| {
                assert!(records.take_changes().is_empty());
                let by_host = HOSTS.map(|host| records.ids::<HostKey>(Key::Host(host.parse().unwrap())));
                (Vec::from_iter(records.all::<HostKey>().map(to_json)), by_host)
            });
            assert_eq!(cached, loaded, "seed {seed}");
        }
    }

    #[test]
    fn a_full_load_is_better_once_a_fifth_of_a_large_store_is_missing_or_outdated() {
        let checksums = |count| {
            let mut all = Checksums::default();
            (0..count).for_each(|id| all.add(HostKey::KIND.0, Uuid::from_u128(id), Checksum(0)).unwrap());
            all
        };
        let are_too_many = |(cached, stored)| {
            Cache { checksums: checksums(cached), ..Cache::default() }.compare_with(checksums(stored)).are_too_many()
        };
        let cases = [(0, 10_000), (0, 10_001), (48_000, 60_000), (47_999, 60_000), (72_001, 60_000)];
        assert_eq!(cases.map(are_too_many), [false, true, false, true, true]);
    }
}
