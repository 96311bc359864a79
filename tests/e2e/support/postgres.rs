//! A PostgreSQL server on loopback, for one isolated test. Its files are in the private `/run`.

use std::process::Command;

const FOLDER: &str = "/run/postgres";
pub const DATABASE_PASSWORD: &str = "open-sesame";

pub struct PostgresServer {
    /// PostgreSQL does not run as root.
    as_user: &'static str,
}

impl PostgresServer {
    /// With a database `lbaasd`, of a user by that name who has no other rights.
    pub fn start() -> Self {
        let other_user = "setpriv --reuid=65534 --regid=65534 --clear-groups";
        // In a user namespace there is no other user, but root can go by another number.
        let exists = Command::new("sh").args(["-c", &format!("{other_user} true")]).output().unwrap().status.success();
        let server = Self { as_user: if exists { other_user } else { "unshare --map-user=65534 --map-group=65534" } };
        server.sh(&format!(
            "mkdir {FOLDER}; cd {FOLDER}
             initdb --no-sync --locale=C -E UTF8 -U postgres --auth-local=trust --auth-host=scram-sha-256 data
             echo \"unix_socket_directories = '{FOLDER}'\" >> data/postgresql.conf"
        ));
        server.control("start");
        server.sql("postgres", &format!("CREATE USER lbaasd PASSWORD '{DATABASE_PASSWORD}'"));
        server.create("lbaasd");
        server
    }

    /// Returns the new database's URL.
    pub fn create(&self, name: &str) -> String {
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER lbaasd"));
        format!("postgres://lbaasd:{DATABASE_PASSWORD}@127.0.0.1/{name}")
    }

    pub fn url(&self) -> String {
        format!("postgres://lbaasd:{DATABASE_PASSWORD}@127.0.0.1/lbaasd")
    }

    /// Runs `pg_ctl`, as with `start` or `stop -m immediate`.
    pub fn control(&self, action: &str) {
        self.sh(&format!("pg_ctl -D {FOLDER}/data -l {FOLDER}/log -w {action} </dev/null"));
    }

    /// Starts a copy that follows the server, on port 5433.
    pub fn start_standby(&self) {
        self.sh(&format!(
            "cd {FOLDER}; pg_basebackup -h {FOLDER} -U postgres -D standby --write-recovery-conf --checkpoint=fast --no-sync
             pg_ctl -D standby -l standby.log -o '-p 5433' -w start </dev/null"
        ));
    }

    /// Stops all the server's processes where they are, and promotes the standby once it has all that was written.
    pub fn hang_and_promote_standby(&self) {
        let written = self.sql("postgres", "SELECT pg_current_wal_flush_lsn()");
        let has_it = format!("SELECT bool_and(flush_lsn >= '{written}') FROM pg_stat_replication");
        assert!((0..1_000).any(|_| self.sql("postgres", &has_it) == "t"), "the standby does not catch up");
        self.sh(&format!(
            "cd {FOLDER}; server=$(head -1 data/postmaster.pid); kill -STOP $server
             for child in $(grep -l \"^PPid:.$server$\" /proc/[0-9]*/status | cut -d/ -f3); do kill -STOP $child; done
             pg_ctl -D standby -w promote </dev/null"
        ));
    }

    pub fn serve_tls(&self, certificate_and_key: &str) {
        self.sh(&format!(
            "cd {FOLDER}/data; umask 077; echo '{certificate_and_key}' | tee server.crt > server.key
             echo 'ssl = on' >> postgresql.conf; sed -i 's/^host /hostssl /' pg_hba.conf"
        ));
        self.control("restart");
    }

    /// As the superuser.
    #[track_caller]
    pub fn sql(&self, database: &str, statement: &str) -> String {
        self.sh(&format!("psql -h {FOLDER} -U postgres -d {database} -XAtq -c \"{statement}\""))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        // Debian keeps the server's programs off the PATH.
        let script = format!(
            "for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
             command -v initdb >/dev/null || {{ echo 'PostgreSQL is missing: scripts/test installs it' >&2; exit 1; }}
             {script}"
        );
        let mut words = self.as_user.split(' ');
        let mut command = Command::new(words.next().unwrap());
        let output = command.args(words).args(["sh", "-ec", &script]).current_dir("/").output().unwrap();
        assert!(output.status.success(), "{script} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}
