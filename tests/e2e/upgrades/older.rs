//! Every fixture opens whole: as a database of either kind, as a backup, and as an agent's folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::views;
use crate::backup::command;
use crate::http::names::{DNS_SETTING, name_server};
use crate::inside_openstack::start_in_a_cloud_with;
use crate::support::*;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
pub const INSERT: &str = "INSERT INTO records VALUES ('";

/// Where the load balancers of every fixture send to.
pub fn members() -> (Backend, Responder) {
    (Backend::at("member", "10.77.0.1:8000".parse().unwrap()), Responder::udp_at("member", "10.77.0.1:8000"))
}

/// Starts the name server of every fixture, and gives the settings that name it and an authority which is never asked.
pub fn names_and_acme() -> (Daemon, String) {
    let server = name_server(&["--host-record=app.example,10.77.0.1".into()]);
    (server, format!("{DNS_SETTING}[acme]\ndirectory = 'https://127.0.0.1:14000/dir'"))
}

fn fixtures() -> Vec<PathBuf> {
    let all: Vec<PathBuf> = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!all.is_empty());
    all
}

fn read(fixture: &Path, file: &str) -> String {
    fs::read_to_string(fixture.join(file)).unwrap()
}

/// Fails for a kind of record, or a format version, that none of them has.
#[track_caller]
pub fn assert_cover_all(fixtures: &[PathBuf]) {
    let (store, folder, kinds) = lbaasd::sim::stored_formats();
    let sql: String = fixtures.iter().flat_map(|it| [read(it, "store.sql"), read(it, "cloud.sql")]).collect();
    let remedy = "make another fixture, as docs/upgrading.md says";
    let missing: BTreeSet<_> = kinds.into_iter().filter(|kind| !sql.contains(&format!("{INSERT}{kind}'"))).collect();
    assert!(missing.is_empty(), "no fixture has {missing:?}: {remedy}");
    assert!(sql.contains(&format!("user_version = {store};")), "no store has format {store}: {remedy}");
    let has_format = |fixture: &PathBuf| read(fixture, "agent/format").trim() == folder.to_string();
    assert!(fixtures.iter().any(has_format), "no state folder has format {folder}: {remedy}");
}

#[test]
fn the_fixtures_have_every_kind_of_record_and_the_present_formats() {
    assert_cover_all(&fixtures());
}

/// A test has one machine, so each fixture gets a run of its own.
fn with_each_fixture(test: impl Fn(&Path)) {
    const CASE: &str = "LBAASD_TEST_FIXTURE";
    for fixture in std::env::var_os(CASE).map_or_else(fixtures, |chosen| vec![chosen.into()]) {
        isolated_with(|again| _ = again.env(CASE, &fixture), || test(&fixture));
    }
}

fn make_database(state: &Path, sql: &str) {
    fs::create_dir_all(state).unwrap();
    rusqlite::Connection::open(state.join("lbaasd.db")).unwrap().execute_batch(sql).unwrap();
}

/// `fill` gives the controller its records.
fn opens_whole(fixture: &Path, config: &str, fill: impl FnOnce(&Service)) {
    lay_cables();
    let (_name_server, settings) = names_and_acme();
    let service = Service::new(&format!("{config}\n{settings}"));
    sh(&format!("cp -r {}/controller {}", fixture.display(), service.state_dir().display()));
    fill(&service);
    let folder = service.folder.path().join("a");
    sh(&format!("mkdir {0}; cp -r {1}/agent {0}/state; touch {0}/config.toml", folder.display(), fixture.display()));

    // With no controller yet and no join token, all that the host does comes from its folder.
    let mut host = Host::new("a", 11, Switch::Bridge, folder, CONTROLLER);
    host.power_on();
    let vips: Value = serde_json::from_str(&read(fixture, "vips.json")).unwrap();
    let orders = fs::read_dir(fixture.join("agent/orders")).unwrap().count();
    until("each order has its namespace", || host.sh("ip netns").matches("qlbaas-").count() == orders);

    let site = Installation { service: service.started(&CONTROLLER_FLAGS), host: Some(host) };
    let _members = members();
    views::await_all(&site, &serde_json::from_str(&read(fixture, "views.json")).unwrap());
    for kind in Kind::ALL {
        for vip in vips[format!("{kind:?}")].as_array().unwrap() {
            assert_eq!(kind.await_answer(text(vip).parse().unwrap()), "member");
        }
    }
    assert!(!site.agent_log().contains("cannot read"));
    Api::sign_in("member-of-blue", "secret", "blue").unwrap();
    // A new order needs the secrets, and so the key.
    for balancer in site.show_all("loadbalancers").iter().map(Balancer::from) {
        site.change(&balancer, &balancer.path(), json!({ "description": "upgraded" }));
    }
}

#[test]
fn an_sqlite_database_and_an_agents_folder_open_whole() {
    with_each_fixture(|fixture| {
        opens_whole(fixture, "", |service| make_database(&service.state_dir(), &read(fixture, "store.sql")));
    });
}

#[test]
fn a_postgresql_database_opens_whole() {
    with_each_fixture(|fixture| {
        let (postgres, store) = (PostgresServer::start(), read(fixture, "store.sql"));
        let rows = store.lines().filter(|line| line.starts_with(INSERT));
        let rows = rows.map(|line| line.replacen("records", "public.lbaasd_records", 1));
        fs::write("/run/fill.sql", read(fixture, "postgres.sql") + &rows.collect::<String>()).unwrap();
        sh(&format!("psql {} -Xq -v ON_ERROR_STOP=1 -f /run/fill.sql", postgres.url()));
        opens_whole(fixture, &format!("database = '{}'", postgres.url()), |_| {});
    });
}

#[test]
fn a_backup_opens_whole() {
    with_each_fixture(|fixture| {
        let file = fixture.join("backup").display().to_string();
        opens_whole(fixture, "", |service| drop(output_of(&mut command("restore", &file, service))));
    });
}

#[test]
fn a_database_from_inside_openstack_opens_whole() {
    with_each_fixture(|fixture| {
        make_database(Path::new("/run/state"), &read(fixture, "cloud.sql"));
        let views: Value = serde_json::from_str(&read(fixture, "cloud-views.json")).unwrap();
        let stored = &views.as_object().unwrap().values().next().unwrap()["loadbalancers"][0];
        let port = json!({ "id": stored["vip_port_id"], "fixed_ips": [{ "ip_address": stored["vip_address"] }] });
        let _running = start_in_a_cloud_with(&[port]);
        let alpha = Api { token: "alpha".into(), ..Api::anonymous() };
        views::await_all(&alpha, &serde_json::from_str(&read(fixture, "cloud-views.json")).unwrap());
    });
}
