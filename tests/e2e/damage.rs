//! Damaged files: a clear error, traffic untouched, and recovery when the cause goes.

use std::fs;
use std::path::Path;

use nix::sys::signal::{SIGKILL, SIGTERM};

use crate::startup::assert_refused;
use crate::support::*;

const PAGE: usize = 4096;

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_damaged_database_is_named_and_left_as_it_is_until_it_is_restored() {
    isolated(|| {
        let mut site = Installation::single("");
        let (fleet, state) = (Fleet::start(&site), site.state_dir());
        let (pids, load) = (fleet.pids(), fleet.load());
        let (database, log) = (state.join("lbaasd.db"), state.join("lbaasd.db-wal"));
        let run = |verb: &str, file: &str| {
            let mut command = lbaasd();
            command.args([verb, file, "--state-dir"]).arg(&state);
            command
        };
        output_of(&mut run("backup", "/run/good"));
        let index: usize =
            site.query("SELECT '' || rootpage FROM sqlite_schema WHERE type = 'index'")[0].parse().unwrap();
        site.stop_agent(SIGKILL);
        site.sh("mkdir /run/killed /run/stopped; cp lbaasd.db* /run/killed");
        site.start_agent();
        site.stop_agent(SIGTERM);
        site.sh("cp lbaasd.db* /run/stopped");

        let not_json = || {
            let sql = "UPDATE records SET json = 'garbage' WHERE kind = 'pool'";
            rusqlite::Connection::open(&database).unwrap().execute_batch(sql).unwrap();
        };
        let scribble = |file: &Path, at: usize| edit(file, |bytes| bytes[at..at + 16].fill(0xa5));
        let cases: [(&str, &dyn Fn(), &str); 10] = [
            ("stopped", &|| edit(&database, Vec::clear), "it is empty"),
            ("stopped", &|| edit(&database, |bytes| bytes.truncate(bytes.len() / 2)), "it is damaged"),
            ("stopped", &|| scribble(&database, 0), "not a database"),
            ("stopped", &|| scribble(&database, PAGE), "it is damaged"),
            ("stopped", &|| scribble(&database, (index - 1) * PAGE), "it is damaged"),
            ("stopped", &not_json, "a record of the kind 'pool' is damaged"),
            ("killed", &|| edit(&database, Vec::clear), "it is empty"),
            ("killed", &|| fs::remove_file(&database).unwrap(), "only its log is there"),
            ("killed", &|| scribble(&log, 0), "at byte 0 of its log"),
            ("killed", &|| scribble(&log, 9 * PAGE), "of its log"),
        ];
        for (copy, damage, phrase) in cases {
            site.sh(&format!("rm -f lbaasd.db*; cp /run/{copy}/* ."));
            damage();
            let before = fingerprint(&state);
            let remedy = if database.exists() { "lbaasd restore" } else { "put it back" };
            assert_refused(&mut site.agent_command(), &["lbaasd.db", phrase, remedy]);
            assert_refused(&mut run("backup", "/run/bad"), &[]);
            assert_eq!(fingerprint(&state), before, "{phrase}");

            output_of(&mut run("restore", "/run/good"));
            site.start_agent();
            fleet.await_active(&site);
            site.stop_agent(SIGTERM);
        }
        site.start_agent();
        fleet.assert_in_hand(&site);
        assert_eq!(fleet.pids(), pids);
        load.assert_none_failed();
    });
}

#[test]
fn a_database_that_is_taken_from_under_its_controller_acknowledges_nothing_until_it_is_back() {
    isolated(|| {
        let site = Installation::single("");
        let lb = site.load_balancer(json!({}));
        site.sh("mv lbaasd.db elsewhere");
        site.refusal(503, "PUT", &lb.path(), json!({ "name": "lost" }));
        assert!(site.log().contains("lbaasd.db has been moved or deleted"));
        site.sh("mv elsewhere lbaasd.db");
        site.change(&lb, &lb.path(), json!({ "name": "kept" }));
    });
}

#[test]
fn an_agents_damaged_files_are_named_and_written_anew() {
    isolated(|| {
        let mut site = Installation::remote("");
        let (fleet, state) = (Fleet::start(&site), site.agent_state());
        let (census, pids, load) = (site.census(), fleet.pids(), fleet.load());
        let orders: Vec<String> = fleet.balancers.iter().map(|lb| format!("orders/{}.json", lb.id)).collect();
        let is_json =
            |file: &str| fs::read(state.join(file)).is_ok_and(|it| serde_json::from_slice::<Value>(&it).is_ok());
        let survives = |site: &mut Installation, files: &[&str], damage: &str| {
            until("all are written", || files.iter().all(|file| is_json(file)));
            site.stop_agent(SIGTERM);
            site.sh(&format!("truncate -s 0 ../log; for file in {}; do {damage} $file; done", files.join(" ")));
            let damaged: Vec<_> = files.iter().map(|file| fs::read(state.join(file)).ok()).collect();
            site.start_agent();
            for (file, damaged) in files.iter().zip(damaged) {
                until(&format!("{file} is named"), || site.agent_log().contains(file));
                until(&format!("{file} is new"), || is_json(file) && fs::read(state.join(file)).ok() != damaged);
            }
            fleet.await_active(site);
        };
        let orders: Vec<&str> = orders.iter().map(String::as_str).collect();
        survives(&mut site, &[&orders[..], &["wiring.json"]].concat(), "truncate -s 99");
        // This still reads as an order, for members that are not there.
        survives(&mut site, &orders, r#"sed -i 's/"10.77.0.1"/"10.77.0.9"/g'"#);
        survives(&mut site, &orders[..2], "rm");
        assert_eq!(fleet.pids(), pids);

        // Without this nothing says what haproxy has, so it is reloaded.
        survives(&mut site, &[&format!("proxies/{}/loaded.json", fleet.balancers[0].id)], "truncate -s 99");
        assert_eq!(fleet.pids()[1], pids[1]);
        fleet.assert_in_hand(&site);
        site.await_census(&census);
        load.assert_none_failed();
    });
}
