//! How long a controller takes to load its records: at a start, and at a takeover beyond the lease's wait.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::SIGTERM;

use crate::Run;
use crate::measure::{in_turns, median, poll_gently, timed};
use crate::process::pss;
use crate::report::{Target, memory, time};
use crate::support::*;

const WHAT: &str = "A takeover with those, against the first release's";
const LOG: &str = "/run/controller.log";
const RENEW_THE_LEASE: &str = "UPDATE lbaasd_lease SET holder = 1, beat = beat + 1";
const RELEASE_THE_LEASE: &str = "UPDATE lbaasd_lease SET holder = NULL, beat = beat + 1";
/// What the standby has missed: new counters for every load balancer, and a change to one in 256 of the other records.
const CHANGE_RECORDS: &str = "UPDATE lbaasd_records SET json = json || ' ' WHERE kind = 'traffic' OR id LIKE '00%'";

/// `database` is a SQLite file.
pub fn run(run: &Run, database: &Path) {
    let Some(first_release) = &run.first_release else { return run.report.not_run(WHAT, "--first-release") };
    let postgres = PostgresServer::start();
    fs::write("/run/key", format!("{}\n", "5".repeat(64))).unwrap();
    // It makes the tables.
    start(&postgres, first_release);
    export(database, "/run/records.csv");
    postgres.sql("lbaasd", "TRUNCATE lbaasd_records; COPY lbaasd_records FROM '/run/records.csv' CSV");
    postgres.sql("lbaasd", "VACUUM ANALYZE lbaasd_records");
    fs::remove_file("/run/records.csv").unwrap();

    let (ours, rounds) = (Path::new(program()), run.size(3, 1));
    // The first release keeps no cache.
    let sides = [(ours, "ready to take over"), (first_release, "standing by")];
    let takeovers = in_turns(rounds, sides, |(program, is_ready), _| take_over(&postgres, program, is_ready));
    let times = takeovers.each_ref().map(|side| median(Vec::from_iter(side.iter().map(|it| it.seconds))));
    run.report.ratio(WHAT, time, times, Target::TimesLess(5.0));
    run.report.note(&format!("until then the standby takes {}", memory(takeovers[0][0].memory_before)));
    let starts = in_turns(rounds, [ours, first_release], |program, _| start(&postgres, program)).map(median);
    let [own, first] = starts.map(time);
    let ratio = starts[1] / starts[0];
    run.report.note(&format!("a start, which has no cache: {own} against {first}, ratio 1/{ratio:.1}"));
}

/// Returns how long that took.
pub fn await_service(controller: &mut Daemon) -> f64 {
    let serves = || {
        assert_eq!(controller.0.try_wait().unwrap(), None, "the controller has stopped");
        fetch(&format!("{ORIGIN}/healthcheck")).is_ok()
    };
    timed(|| poll_gently("the controller serves", Duration::from_millis(10), serves)).0
}

struct Controller {
    process: Daemon,
    _folder: tempfile::TempDir,
}

impl Controller {
    fn launch(postgres: &PostgresServer, program: &Path) -> Self {
        let folder = tempfile::tempdir_in("/run").unwrap();
        let mut command = Command::new(program);
        command.args(["serve", "--no-agent", "--key-file", "/run/key", "--database", &postgres.url(), "--state-dir"]);
        command.arg(folder.path().join("state")).stderr(File::create(LOG).unwrap());
        Self { process: Daemon(command.spawn().unwrap()), _folder: folder }
    }

    fn pid(&self) -> i32 {
        self.process.0.id().try_into().unwrap()
    }

    /// Returns how long it took to serve. It then gives up the lease, and ends.
    fn serve_once(mut self) -> f64 {
        let seconds = await_service(&mut self.process);
        signal(self.pid(), SIGTERM);
        self.process.0.wait().unwrap();
        seconds
    }
}

fn start(postgres: &PostgresServer, program: &Path) -> f64 {
    Controller::launch(postgres, program).serve_once()
}

struct Takeover {
    seconds: f64,
    memory_before: f64,
}

/// This plays the leader until the standby logs `is_ready`, and then releases the lease.
fn take_over(postgres: &PostgresServer, program: &Path, is_ready: &str) -> Takeover {
    postgres.sql("lbaasd", RENEW_THE_LEASE);
    let standby = Controller::launch(postgres, program);
    std::thread::scope(|scope| {
        let leading = scope.spawn(|| {
            let is_logged = || fs::read_to_string(LOG).unwrap().contains(is_ready);
            poll_gently("the standby is ready", Duration::from_millis(100), is_logged);
            postgres.sql("lbaasd", CHANGE_RECORDS);
        });
        while !leading.is_finished() {
            postgres.sql("lbaasd", RENEW_THE_LEASE);
            std::thread::sleep(Duration::from_millis(500));
        }
    });
    assert!(!fs::read_to_string(LOG).unwrap().contains("leading"), "the standby took the lease too early");
    let memory_before = pss(&[standby.pid()]);
    postgres.sql("lbaasd", RELEASE_THE_LEASE);
    let seconds = standby.serve_once();
    postgres.sql("lbaasd", "VACUUM lbaasd_records");
    Takeover { seconds, memory_before }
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
