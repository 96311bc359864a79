//! Several controllers on a real PostgreSQL. `scripts/bench failover` holds the takeovers to their time.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use crate::startup::assert_refused;
use crate::support::*;

/// Keeps adding members through both controllers. They are disabled, so they get no traffic.
struct Writers {
    stop: Arc<AtomicBool>,
    acknowledged: Arc<Mutex<BTreeSet<String>>>,
    threads: [JoinHandle<()>; 2],
}

impl Writers {
    fn start(all: &Controllers, balancer: &Balancer) -> Self {
        let (stop, acknowledged) = (Arc::<AtomicBool>::default(), Arc::<Mutex<BTreeSet<String>>>::default());
        let threads = [0, 1].map(|index| {
            let (api, path) = (all.apis[index].clone(), balancer.members());
            let (stop, acknowledged) = (stop.clone(), acknowledged.clone());
            std::thread::spawn(move || {
                for port in (10_000 + index..60_000).step_by(2).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    let member = json!({ "address": "10.77.0.1", "protocol_port": port, "admin_state_up": false });
                    if let Ok(reply) = api.send("POST", &path, &[], json!({ "member": member }).to_string()) {
                        assert!([201, 503].contains(&reply.status), "{reply:?}");
                        acknowledged.lock().unwrap().extend(reply.body["member"]["id"].as_str().map(String::from));
                    }
                    sleep(Duration::from_millis(20));
                }
            })
        });
        let writers = Self { stop, acknowledged, threads };
        writers.let_run();
        writers
    }

    fn let_run(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        until("writes are acknowledged", || count() > before + 10);
    }

    fn finish(self) -> BTreeSet<String> {
        self.let_run();
        self.stop.store(true, Ordering::Relaxed);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
        self.acknowledged.lock().unwrap().clone()
    }
}

/// No acknowledged write is lost, no request fails, and the load balancer stays where it is.
fn survives(fault: fn(&mut Controllers, &Writers)) {
    isolated(|| {
        let (mut all, member) = (Controllers::start(), Backend::start("member"));
        let balancer = all.simple(&member);
        let interface = |all: &Controllers| -> Vec<String> {
            let script = format!("ip -n {} -oneline link || echo none", balancer.namespace());
            all.hosts.iter().map(|host| host.sh(&script)).collect()
        };
        let (before, load, writers) = (interface(&all), Load::start(&balancer.url()), Writers::start(&all, &balancer));
        fault(&mut all, &writers);

        let (acknowledged, leader) = (writers.finish(), all.leader());
        let listed = all.apis[leader].get(&format!("{}?fields=id", balancer.members()));
        let listed: BTreeSet<String> = listed["members"].as_array().unwrap().iter().map(|it| text(&it["id"])).collect();
        assert_eq!(Vec::from_iter(acknowledged.difference(&listed)), Vec::<&String>::new());
        all.apis[leader].settle(&balancer);
        // Until a new leader no longer holds moves back.
        sleep(Duration::from_secs(11));
        load.assert_none_failed();
        assert_eq!((interface(&all), all.agents_alive(), all.health(1 - all.leader())), (before, 5, Some(503)));
        assert!((0..2).all(|index| !all.log(index).contains(DATABASE_PASSWORD)));
    });
}

#[test]
fn a_leader_that_is_killed_or_stopped_is_replaced() {
    survives(|all, writers| {
        let reply = all.apis[1].call("GET", "/healthcheck", Value::Null);
        assert_eq!((reply.status, reply.headers.contains_key("retry-after")), (503, true));
        assert!(reply.body.to_string().contains("stands by"), "{reply:?}");
        // The first takeover is from a cache that lacks the latest writes.
        until("the standby has filled its cache", || all.log(1).contains("ready to take over"));
        writers.let_run();
        for signal in [SIGKILL, SIGTERM] {
            let (old, took) = all.depose(signal);
            println!("after {signal}, the other served in {took:.2?}");
            all.launch(old);
            writers.let_run();
        }
        assert!(all.log(1).contains("taking over from the cache"));
        // A controller that is stopped leaves no lease to wait for.
        let leader = all.leader();
        all.signal(1 - leader, SIGTERM);
        all.signal(leader, SIGTERM);
        assert_eq!(all.postgres.sql("lbaasd", "SELECT holder IS NULL FROM lbaasd_lease"), "t");
        (0..2).for_each(|index| all.launch(index));
    });
}

/// The L2 agent inside it has to find the other controller too.
#[test]
fn a_paused_leader_is_replaced_and_answers_nothing_from_its_memory_when_it_wakes() {
    survives(|all, writers| {
        let (old, took) = all.depose(SIGSTOP);
        println!("after SIGSTOP, the other served in {took:.2?}");
        writers.let_run();
        all.apis[1 - old].create("/network/v2.0/networks", json!({ "name": "made-meanwhile" }));
        let mut waiting = TcpStream::connect("127.0.0.1:9876").unwrap();
        let token = &all.apis[old].token;
        write!(waiting, "GET /network/v2.0/networks HTTP/1.0\r\nHost: a\r\nX-Auth-Token: {token}\r\n\r\n").unwrap();
        all.signal(old, SIGCONT);
        let mut answer = String::new();
        waiting.read_to_string(&mut answer).unwrap();
        // If it has already heard of the new leader, it passes the request on.
        assert!(answer.starts_with("HTTP/1.0 503") || answer.contains("made-meanwhile"), "{answer}");
    });
}

#[test]
fn postgresql_may_restart_crash_and_stay_away() {
    survives(|all, writers| {
        all.postgres.control("restart -m fast");
        writers.let_run();
        all.postgres.control("stop -m immediate");
        until("both answer 503", || (0..2).all(|index| all.health(index) == Some(503)));
        // A commit may fail before the lease's loop has found out why.
        until("it says why", || {
            let reply = all.apis[0].call("POST", "loadbalancers", json!({}));
            assert_eq!(reply.status, 503, "{reply:?}");
            reply.body.to_string().contains("cannot reach its database")
        });
        all.signal(1, SIGKILL);
        all.launch(1);
        all.postgres.control("start");
        until("the one that started meanwhile takes part", || {
            all.log(1)
                .rsplit("waiting for the database")
                .next()
                .is_some_and(|it| it.contains("epoch") || it.contains("standing by"))
        });
    });
}

fn serve(url: &str, key: &str) -> Command {
    let mut command = lbaasd();
    command.args(["serve", "--no-agent", "--log-level", "error", "--listen", "127.0.0.1:9000"]);
    command.args(["--state-dir", "/run/state", "--database", url, "--key-file", key]);
    command
}

#[test]
fn tls_is_as_the_url_asks_and_a_start_that_cannot_work_says_why() {
    isolated(|| {
        let (postgres, pki, strangers) = (PostgresServer::start(), Pki::new(), Pki::new());
        sh("openssl rand -hex 32 > /run/key; openssl rand -hex 32 > /run/other-key");
        // The certificate's name, or another, at the server's address.
        let url = |name: &str, query: &str| {
            format!("{}?hostaddr=127.0.0.1&{query}", postgres.url().replace("127.0.0.1", name))
        };
        let refused = |url: &str, phrase| assert_refused(&mut serve(url, "/run/key"), &[phrase]);
        refused(&url("db.example", "sslmode=require"), "does not support TLS");
        postgres.serve_tls(&pki.issue("db").sh("cat db.pem"));

        let checked = |mode, by: &Pki| format!("sslmode={mode}&sslrootcert={}", by.path("ca.crt"));
        refused(&url("db.example", "sslmode=disable"), "no encryption");
        refused(&url("db.example", &checked("verify-ca", &strangers)), "certificate verify failed");
        refused(&url("other.example", &checked("verify-full", &pki)), "certificate verify failed");
        refused(&postgres.url().replace(DATABASE_PASSWORD, "wrong"), "password authentication failed");
        for url in [
            url("db.example", &checked("verify-full", &pki)),
            url("other.example", &checked("verify-ca", &pki)),
            url("other.example", "sslmode=require"),
            postgres.url().replace("postgres:", "postgresql:"),
        ] {
            let mut process = serve(&url, "/run/key").spawn().unwrap();
            until(&format!("it serves on {url}"), || fetch("http://127.0.0.1:9000/healthcheck").is_ok());
            signal(process.id().try_into().unwrap(), SIGTERM);
            assert!(process.wait().unwrap().success());
        }

        assert_refused(&mut serve(&postgres.url(), "/run/other-key"), &["/run/other-key is not the key", "--key-file"]);
        assert_refused(&mut serve(&postgres.url(), "/run/no-key"), &["cannot read the key /run/no-key"]);
        postgres.sql("lbaasd", "UPDATE lbaasd_store SET format = 99");
        refused(&postgres.url(), "format 99");
    });
}

#[test]
fn a_store_is_copied_to_postgresql_and_back() {
    isolated(|| {
        let (postgres, mut service, member) = (PostgresServer::start(), Service::start(), Backend::start("member"));
        let (url, state) = (postgres.url(), service.state_dir().display().to_string());
        let secret = Pki::new().store(&service, "ca.crt").replace(ORIGIN, "") + "/payload";
        let balancer = service.simple(json!({ "name": "caf\u{e9} \u{1f980} \"\\" }), json!({}), &[&member]);
        let listener = |service: &Service| with(service.show(&balancer.listener_path()), json!({ "traffic": null }));
        let views = |service: &Service| [listener(service), service.get(&secret)];
        let (before, load) = (views(&service), Load::start(&balancer.url()));
        let copy = |from: &str, to: &str| {
            let mut command = lbaasd();
            command.args(["db", "copy", from, to]);
            command
        };

        assert_refused(&mut copy(&state, &url), &["a running controller holds it"]);
        service.stop(SIGTERM);
        assert!(output_of(&mut copy(&state, &url)).contains("--key-file"));
        assert_refused(&mut copy(&state, &url), &["not empty"]);
        assert_refused(&mut copy("/run/nothing.db", &url), &["no database at /run/nothing.db"]);
        sh("openssl rand -hex 32 > /run/other-key");
        assert_refused(&mut serve(&url, "/run/other-key"), &["is not the key"]);

        output_of(lbaasd().args(["db", "copy", "--from", &url, "--to", "/run/back.db"]));
        let rows = |file: &str| -> Vec<String> {
            let database = rusqlite::Connection::open(file).unwrap();
            let mut select = database.prepare("SELECT kind || id || json FROM records ORDER BY 1").unwrap();
            select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        };
        assert_eq!(rows("/run/back.db"), rows(&format!("{state}/lbaasd.db")));

        sh(&format!("rm {state}/lbaasd.db*"));
        service.launch(&["--database", &url]);
        until("all is as before", || views(&service) == before);
        assert_refused(&mut copy(&url, "/run/again.db"), &["a running controller holds it"]);
        service.change(&balancer, &balancer.path(), json!({ "name": "on PostgreSQL" }));
        service.stop(SIGTERM);
        output_of(&mut copy(&url, &state));
        service.launch(&[]);
        assert_eq!(service.show(&balancer.path())["name"], "on PostgreSQL");
        load.assert_none_failed();
    });
}
