//! One suite for SQLite, PostgreSQL and the simulation's store.

#[allow(dead_code)]
#[path = "../../../tests/e2e/support/postgres.rs"]
mod server;

use std::time::Duration;

use futures::future::join_all;
use lbaasd_core::lease::{FencingToken, Lease, Swap, Swapped};
use lbaasd_core::model::{HostKey, Id, Kind, PublicKey, Record};
use lbaasd_core::state::Change;
use lbaasd_core::to_json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use self::server::PostgresServer;
use super::on_real;
use crate::io::real::store::postgres::Postgres;
use crate::io::real::store::sqlite::{Database, SqliteStore};
use crate::io::sim::fakes::disk::{Disk, FaultyStore};
use crate::io::sim::fakes::process::Process;
use crate::io::sim::{Rates, Shared};
use crate::io::store::{CommitError, LeaseStore, Store};

trait Rig {
    /// As a new process would have it.
    fn open(&self) -> impl Store;
    /// Makes the store ready for a load.
    async fn begin_term(&self) -> Option<FencingToken>;
    /// Makes every write of a record whose JSON has this word fail.
    fn refuse(&self, word: &str);
}

trait SharedRig: Rig {
    fn lease(&self) -> impl LeaseStore;
}

const REFUSING_TRIGGER: &str =
    "CREATE TRIGGER refuse BEFORE INSERT ON records WHEN instr(new.json, 'WORD') BEGIN SELECT raise(ABORT, 'no'); END";

impl Rig for tempfile::TempDir {
    fn open(&self) -> impl Store {
        SqliteStore::open(&self.path().join("db")).unwrap()
    }

    async fn begin_term(&self) -> Option<FencingToken> {
        None
    }

    fn refuse(&self, word: &str) {
        let database = Database::open(&self.path().join("db")).unwrap();
        database.0.execute_batch(&REFUSING_TRIGGER.replace("WORD", word)).unwrap();
    }
}

impl Rig for Shared<Disk> {
    fn open(&self) -> impl Store {
        FaultyStore::new(self.clone(), Process::new(0, Rates::default()))
    }

    async fn begin_term(&self) -> Option<FencingToken> {
        take(&mut self.lease()).await.fence()
    }

    fn refuse(&self, word: &str) {
        self.lock().database.0.execute_batch(&REFUSING_TRIGGER.replace("WORD", word)).unwrap();
    }
}

impl SharedRig for Shared<Disk> {
    fn lease(&self) -> impl LeaseStore {
        FaultyStore::new(self.clone(), Process::new(0, Rates::default()))
    }
}

struct PostgresRig(PostgresServer, Postgres);

impl PostgresRig {
    fn new() -> Self {
        let server = PostgresServer::start();
        let database = Postgres::new(&server.url().parse().unwrap()).unwrap();
        Self(server, database)
    }

    /// Runs this in each commit, after the fence is checked.
    fn upon_writing(&self, action: &str) {
        let trigger = format!(
            "CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; RETURN new; END';
             CREATE TRIGGER act BEFORE INSERT ON lbaasd_records FOR EACH ROW EXECUTE FUNCTION act()",
            action.replace('\'', "''")
        );
        self.0.sql("lbaasd", &trigger);
    }

    async fn await_sleeping_commit(&self) {
        while self.0.sql("lbaasd", "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "0" {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Rig for PostgresRig {
    fn open(&self) -> impl Store {
        self.1.store()
    }

    async fn begin_term(&self) -> Option<FencingToken> {
        take(&mut self.lease()).await.fence()
    }

    fn refuse(&self, word: &str) {
        self.0.sql("lbaasd", &format!("ALTER TABLE lbaasd_records ADD CHECK (json NOT LIKE '%{word}%')"));
    }
}

impl SharedRig for PostgresRig {
    fn lease(&self) -> impl LeaseStore {
        self.1.lease(None)
    }
}

macro_rules! contract {
    ($($case:ident $(and $on_sqlite:ident)?),+ $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn on_the_simulations() {
                $case(Shared::new(Disk::new().unwrap())).await;
            }

            #[test]
            fn on_postgresql() {
                on_real(async { $case(PostgresRig::new()).await });
            }

            $(#[tokio::test]
            async fn $on_sqlite() {
                $case(tempfile::tempdir().unwrap()).await;
            })?
        }
    )+};
}

contract![
    what_is_committed_is_loaded_and_the_last_change_wins and on_sqlite,
    a_commit_that_fails_writes_nothing_and_the_next_works and on_sqlite,
    records_of_a_newer_release_are_refused_by_name and on_sqlite,
    of_first_starts_at_one_moment_exactly_one_takes_the_lease,
    a_fence_holds_through_renewals_and_ends_with_a_takeover_or_a_release,
    a_standby_loads_what_is_stored_whatever_its_cache_held,
    a_cache_does_not_hide_a_record_of_a_newer_release,
];

fn put(number: u128, text: &str) -> Change {
    let id = Uuid::from_u128(number);
    let record = HostKey { id: Id::new(id), host: "a".parse().unwrap(), key: PublicKey(text.into()) };
    Change { kind: HostKey::KIND, id, json: Some(to_json(&record)) }
}

fn delete(number: u128) -> Change {
    Change { json: None, ..put(number, "") }
}

async fn loaded(rig: &impl Rig) -> impl Store {
    let mut store = rig.open();
    store.load(rig.begin_term().await).await.unwrap();
    store
}

/// What the next controller finds.
async fn stored(rig: &impl Rig) -> Vec<String> {
    stored_for(rig.open(), rig).await
}

async fn stored_for(mut next: impl Store, rig: &impl Rig) -> Vec<String> {
    let records = next.load(rig.begin_term().await).await.unwrap();
    records.all::<HostKey>().map(|record| record.key.0.clone()).collect()
}

async fn write(lease: &mut impl LeaseStore, change: impl FnOnce(&Lease) -> Lease) -> Lease {
    let from = lease.swap(None).await.unwrap().present;
    let to = change(&from);
    assert_eq!(
        lease.swap(Some(Swap { from, to: to.clone() })).await.unwrap(),
        Swapped { won: true, present: to.clone() }
    );
    to
}

async fn take(lease: &mut impl LeaseStore) -> Lease {
    write(lease, |from| from.taken(7, None)).await
}

async fn what_is_committed_is_loaded_and_the_last_change_wins(rig: impl Rig) {
    assert_eq!(stored(&rig).await, [""; 0]);
    let mut store = loaded(&rig).await;
    let odd = format!("'\"\\\0{{,}}NULL caf\u{e9} \u{1f980}{}", "x".repeat(1 << 20));
    store.commit((1..5_000).map(|number| put(number, "old")).collect()).await.unwrap();
    store.commit((5..6_000).map(delete).collect()).await.unwrap();
    let changes = [put(1, "lost"), put(1, "new"), delete(2), put(2, &odd), put(3, "lost"), delete(3)];
    store.commit(changes.into()).await.unwrap();
    assert!(stored(&rig).await == ["new", &odd, "old"]);
}

async fn a_commit_that_fails_writes_nothing_and_the_next_works(rig: impl Rig) {
    let mut store = loaded(&rig).await;
    store.commit(vec![put(1, "kept")]).await.unwrap();
    rig.refuse("poison");
    let result = store.commit(vec![delete(1), put(2, "lost"), put(3, "poison")]).await;
    assert!(matches!(result, Err(CommitError::Failed(_))), "{result:?}");
    store.commit(vec![put(4, "next")]).await.unwrap();
    assert_eq!(stored(&rig).await, ["kept", "next"]);
}

async fn records_of_a_newer_release_are_refused_by_name(rig: impl Rig) {
    loaded(&rig).await.commit(vec![Change { kind: Kind("novelty"), ..put(1, "") }]).await.unwrap();
    let error = rig.open().load(rig.begin_term().await).await.unwrap_err().to_string();
    assert!(error.contains("'novelty'"), "{error}");
}

async fn of_first_starts_at_one_moment_exactly_one_takes_the_lease(rig: impl SharedRig) {
    let swap =
        |holder| Swap { from: Lease::default(), to: Lease::default().taken(holder, Some(format!("{holder}:1"))) };
    let answers = join_all((0..6).map(async |holder| rig.lease().swap(Some(swap(holder))).await.unwrap())).await;
    let winners: Vec<Lease> = answers.into_iter().filter(|it| it.won).map(|it| it.present).collect();
    let late = rig.lease().swap(Some(swap(9))).await.unwrap();
    assert_eq!((winners, late.won), (vec![late.present], false));
}

async fn a_fence_holds_through_renewals_and_ends_with_a_takeover_or_a_release(rig: impl SharedRig) {
    let restored = |lease: &Lease| Lease { holder: Some(8), ..lease.renewed() };
    for end in [|lease: &Lease| lease.taken(8, None), |lease: &Lease| lease.taken(7, None), Lease::released, restored] {
        let mut store = loaded(&rig).await;
        let mut lease = rig.lease();
        let fence = write(&mut lease, Lease::renewed).await.fence();
        store.commit(vec![put(1, "kept")]).await.unwrap();
        write(&mut lease, end).await;
        let result = store.commit(vec![delete(1), put(2, "late")]).await;
        assert!(matches!(result, Err(CommitError::Deposed)), "{result:?}");
        assert!(store.load(fence).await.is_err());
        assert_eq!(stored(&rig).await, ["kept"]);
    }
}

async fn a_standby_loads_what_is_stored_whatever_its_cache_held(rig: impl SharedRig) {
    let (mut leader, mut standby) = (loaded(&rig).await, rig.open());
    // The last is long enough to be stored in pieces.
    let long = |end: &str| format!("{}{end}", "x".repeat(1 << 20));
    leader.commit(vec![put(1, "kept"), put(2, "old"), put(3, "lost"), put(4, &long("old"))]).await.unwrap();
    assert_eq!(standby.update_cache().await.unwrap(), 4);
    leader.commit(vec![put(2, "between"), put(5, "lost")]).await.unwrap();
    assert_eq!(standby.update_cache().await.unwrap(), 5);
    leader.commit(vec![put(2, "old"), delete(3), put(4, &long("new")), delete(5), put(6, "new")]).await.unwrap();
    assert!(stored_for(standby, &rig).await == ["kept", "old", &long("new"), "new"]);
}

async fn a_cache_does_not_hide_a_record_of_a_newer_release(rig: impl SharedRig) {
    let (mut leader, mut standby) = (loaded(&rig).await, rig.open());
    standby.update_cache().await.unwrap();
    leader.commit(vec![Change { kind: Kind("novelty"), ..put(1, "") }]).await.unwrap();
    for error in [standby.update_cache().await.unwrap_err(), standby.load(rig.begin_term().await).await.unwrap_err()] {
        assert!(error.to_string().contains("'novelty'"), "{error}");
    }
}

#[test]
fn on_postgresql_a_standby_also_loads_a_row_whose_id_was_edited_by_hand() {
    on_real(async {
        let rig = PostgresRig::new();
        for id in ["replace(id, '-', '')", &format!("'{}'", Uuid::max()), "'no id'"] {
            let mut standby = rig.open();
            loaded(&rig).await.commit(vec![put(1, "kept")]).await.unwrap();
            standby.update_cache().await.unwrap();
            rig.0
                .sql("lbaasd", &format!("UPDATE lbaasd_records SET id = {id}, json = replace(json, 'kept', 'edited')"));
            assert_eq!(stored_for(standby, &rig).await, ["edited"], "{id}");
            rig.0.sql("lbaasd", "TRUNCATE lbaasd_records");
        }
    });
}

#[test]
fn on_postgresql_a_commit_under_way_holds_up_a_takeover_and_no_renewal() {
    on_real(async {
        let rig = PostgresRig::new();
        let mut store = loaded(&rig).await;
        let mut lease = rig.lease();
        rig.upon_writing(
            "WHILE NOT EXISTS (SELECT FROM lbaasd_store WHERE key = 'go') LOOP PERFORM pg_sleep(0.05); END LOOP",
        );
        let meanwhile = async {
            rig.await_sleeping_commit().await;
            write(&mut lease, Lease::renewed).await;
            let mut takeover = std::pin::pin!(take(&mut lease));
            assert!(timeout(Duration::from_millis(300), &mut takeover).await.is_err());
            rig.0.sql("lbaasd", "UPDATE lbaasd_store SET key = 'go'");
            takeover.await
        };
        tokio::join!(store.commit(vec![put(1, "slow")]), meanwhile).0.unwrap();
        assert_eq!(stored(&rig).await, ["slow"]);
    });
}

#[test]
fn on_postgresql_a_commit_is_unknown_only_if_it_was_sent_and_durable_whatever_the_defaults() {
    on_real(async {
        let rig = PostgresRig::new();
        rig.0.sql("lbaasd", "ALTER USER lbaasd SET synchronous_commit = off");
        let mut store = loaded(&rig).await;
        rig.upon_writing(
            "ASSERT current_setting('synchronous_commit') = 'on'; PERFORM pg_sleep(9) WHERE new.json ~ 'slow'",
        );
        let crash = async {
            rig.await_sleeping_commit().await;
            rig.0.control("stop -m immediate");
        };
        let result = tokio::select! {
            result = store.commit(vec![put(1, "slow")]) => result,
            never = async { crash.await; std::future::pending().await } => never,
        };
        assert!(matches!(result, Err(CommitError::Unknown(_))), "{result:?}");
        assert!(matches!(store.commit(vec![put(2, "lost")]).await, Err(CommitError::Failed(_))));
        rig.0.control("start");
        store.commit(vec![put(3, "next")]).await.unwrap();
        assert_eq!(stored(&rig).await, ["next"]);
    });
}
