//! A newer format is refused by name, and left byte for byte as it was.

use nix::sys::signal::{SIGKILL, SIGTERM};
use rusqlite::config::DbConfig;

use crate::backup::command;
use crate::startup::assert_refused;
use crate::support::*;

const REFUSAL: &str = "it has format 99, and this lbaasd reads up to format";

#[test]
fn of_sqlite_and_of_a_backup() {
    isolated(|| {
        let mut service = Service::start_with("", &["--no-agent"]);
        let state = service.state_dir();
        output_of(&mut command("backup", "/run/good", &service));
        service.stop(SIGKILL);
        // As after a crash, where the newer number is only in the log, and as after a stop.
        for keeps_its_log in [true, false] {
            let database = rusqlite::Connection::open(state.join("lbaasd.db")).unwrap();
            database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeps_its_log).unwrap();
            database.pragma_update(None, "user_version", 99).unwrap();
            drop(database);
            let before = fingerprint(&state);
            assert_eq!(before.contains("lbaasd.db-wal"), keeps_its_log);
            assert_refused(&mut service.command(&[]), &["lbaasd.db", REFUSAL]);
            assert_refused(&mut command("backup", "/run/other", &service), &["lbaasd.db", REFUSAL]);
            assert_eq!(fingerprint(&state), before);
        }

        let before = fingerprint(&state);
        sh(r#"cd /run; echo '{"format":99,"all":"else"}' > body
              (head -1 good; echo sha256 $(sha256sum < body | cut -c-64); cat body) > newer"#);
        assert_refused(&mut command("restore", "/run/newer", &service), &["/run/newer", REFUSAL]);
        assert_eq!(fingerprint(&state), before);

        // The way back keeps what it replaces.
        sh(&format!("cp {}/lbaasd.db /run", state.display()));
        output_of(&mut command("restore", "/run/good", &service));
        sh(&format!("cmp /run/lbaasd.db {}/replaced-1/lbaasd.db", state.display()));
        service.launch(&["--no-agent"]);
    });
}

#[test]
fn of_postgresql() {
    isolated(|| {
        let postgres = PostgresServer::start();
        let config = format!("database = '{}'\nlog_level = 'error'", postgres.url());
        let mut service = Service::start_with(&config, &["--no-agent"]);
        output_of(&mut command("backup", "/run/good", &service));
        service.stop(SIGTERM);
        postgres.sql("lbaasd", "UPDATE lbaasd_store SET format = 99");
        // `xmin` changes with any write to a row, even of the same values.
        let rows = |table| postgres.sql("lbaasd", &format!("SELECT xmin, * FROM lbaasd_{table} ORDER BY ctid"));
        let before = ["store", "lease", "records"].map(rows);
        assert_refused(&mut service.command(&["--no-agent"]), &[REFUSAL]);
        for verb in ["backup", "restore"] {
            assert_refused(&mut command(verb, "/run/good", &service), &[REFUSAL]);
        }
        assert_eq!(["store", "lease", "records"].map(rows), before);
    });
}

#[test]
fn of_an_agents_folder_and_of_an_order() {
    isolated(|| {
        let mut site = Installation::remote("log_level = 'error'");
        let (fleet, state) = (Fleet::start(&site), site.agent_state());
        let (pids, load) = (fleet.pids(), fleet.load());
        site.stop_agent(SIGTERM);
        let order = format!("orders/{}.json", fleet.balancers[0].id);
        for (file, text, named) in [("format", "99", "state folder"), (&order, r#"{"format":99}"#, &order)] {
            site.sh(&format!("mv {file} /run/kept; echo '{text}' > {file}"));
            let before = fingerprint(&state);
            assert_refused(&mut site.agent_command(), &[named, REFUSAL]);
            let purge = format!("exec {} purge --state-dir state", program());
            assert_refused(&mut site.host.as_ref().unwrap().command(&purge), &[named, REFUSAL]);
            assert_eq!(fingerprint(&state), before);
            site.sh(&format!("mv /run/kept {file}"));
        }
        site.start_agent();
        fleet.assert_in_hand(&site);
        assert_eq!(fleet.pids(), pids);
        load.assert_none_failed();
    });
}
