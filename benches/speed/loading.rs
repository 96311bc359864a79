//! What a takeover takes beyond the lease's wait: a controller starts on a PostgreSQL store whose lease is free.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::SIGTERM;

use crate::Run;
use crate::measure::{in_turns, median, poll_gently, timed};
use crate::report::{Target, time};
use crate::support::*;

const WHAT: &str = "A takeover with those, against the first release's";

/// `database` is a SQLite file.
pub fn run(run: &Run, database: &Path) {
    let Some(first_release) = &run.first_release else { return run.report.not_run(WHAT, "--first-release") };
    let postgres = PostgresServer::start();
    fs::write("/run/key", format!("{}\n", "5".repeat(64))).unwrap();
    let start = |program: &Path| {
        let folder = tempfile::tempdir_in("/run").unwrap();
        let mut command = Command::new(program);
        command.args(["serve", "--no-agent", "--key-file", "/run/key", "--database", &postgres.url(), "--state-dir"]);
        let mut controller = Daemon(command.arg(folder.path().join("state")).stderr(Stdio::null()).spawn().unwrap());
        let (took, ()) = timed(|| {
            poll_gently("the controller serves", Duration::from_millis(10), || {
                assert_eq!(controller.0.try_wait().unwrap(), None, "{} has stopped", program.display());
                fetch(&format!("{ORIGIN}/healthcheck")).is_ok()
            })
        });
        // It gives up the lease.
        signal(controller.0.id().try_into().unwrap(), SIGTERM);
        controller.0.wait().unwrap();
        took
    };
    // It makes the tables.
    start(first_release);
    export(database, "/run/records.csv");
    postgres.sql("lbaasd", "TRUNCATE lbaasd_records; COPY lbaasd_records FROM '/run/records.csv' CSV");
    postgres.sql("lbaasd", "VACUUM lbaasd_records");
    fs::remove_file("/run/records.csv").unwrap();
    let times = in_turns(run.size(3, 1), [Path::new(program()), first_release], |program, _| start(program));
    run.report.ratio(WHAT, time, times.map(median), Target::TimesLess(5.0));
}

/// All but the one record that the first release cannot read.
fn export(database: &Path, file: &str) {
    let database = rusqlite::Connection::open(database).unwrap();
    let mut select = database.prepare("SELECT kind, id, json FROM records WHERE kind <> 'default_quotas'").unwrap();
    let mut rows = select.query([]).unwrap();
    let mut file = BufWriter::new(File::create(file).unwrap());
    while let Some(row) = rows.next().unwrap() {
        let [kind, id, json] = [0, 1, 2].map(|column| row.get::<_, String>(column).unwrap());
        writeln!(file, r#"{kind},{id},"{}""#, json.replace('"', r#""""#)).unwrap();
    }
    file.flush().unwrap();
}
