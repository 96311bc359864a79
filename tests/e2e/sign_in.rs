//! Passwords, tokens, the API's own TLS, and where secrets must never show.

use std::fs;
use std::process::Stdio;

use base64::Engine;
use nix::sys::signal::Signal;

use crate::support::*;
use crate::tenants::user;

const TOKENS: &str = "/identity/v3/auth/tokens";

fn status(api: &Api) -> u16 {
    api.call("GET", "loadbalancers", Value::Null).status
}

#[test]
fn guessing_is_cut_short_for_any_name_and_locks_no_other_address_out() {
    isolated(|| {
        let service = Service::start_with("trusted_proxies = ['127.0.0.3']", &[]);
        for name in ["admin", "nobody"] {
            let guesses = (0..20).map(|_| Api::sign_in(name, "wrong", "admin").err().unwrap());
            assert_eq!(guesses.take_while(|status| *status == 401).count(), 10);
        }
        let identity = json!({ "password": { "user": { "name": "admin", "password": service.password() } } });
        let right = json!({ "auth": { "identity": identity } });
        let refusal = Api::anonymous().call("POST", TOKENS, right.clone());
        assert_eq!((refusal.status, refusal.headers.contains_key("retry-after")), (429, true));
        let from = |host, forwarded| {
            let flags =
                format!("--interface 127.0.0.{host} -H 'X-Forwarded-For: 127.0.0.{forwarded}' --json '{right}'");
            curl(&format!("{flags} -o /dev/null -w %{{http_code}} {ORIGIN}{TOKENS}"))
        };
        assert_eq!([from(1, 2), from(2, 1), from(3, 1), from(3, 2)], ["429", "201", "429", "201"]);
        assert_eq!(status(&service), 200);
    });
}

#[test]
fn a_revoked_token_stays_dead_with_those_made_from_it_and_other_sign_ins_live() {
    isolated(|| {
        let mut service = Service::start();
        let (first, second) =
            (user(&service, "blue", "reader"), Api::sign_in("reader-of-blue", "secret", "blue").unwrap());
        let renewal = json!({ "auth": { "identity": { "token": { "id": first.token } }, "scope": { "project": { "name": "blue" } } } });
        let token = first.call("POST", TOKENS, renewal.clone()).headers["x-subject-token"].to_str().unwrap().into();
        let derived = Api { token, ..first.clone() };
        assert_eq!([&first, &derived].map(status), [200, 200]);

        assert_eq!(
            first.send("DELETE", TOKENS, &[("x-subject-token", &first.token)], String::new()).unwrap().status,
            204
        );
        service.stop(Signal::SIGKILL);
        service.launch(&[]);
        let [first, derived, second] = [first, derived, second].map(|api| Api { client: client(), ..api });
        assert_eq!([&first, &derived, &second].map(status), [401, 401, 200]);
        first.expect(401, "POST", TOKENS, renewal);

        let path = format!(
            "/identity/v3/users/{}",
            text(&service.get("/identity/v3/users?name=reader-of-blue")["users"][0]["id"])
        );
        for enabled in [false, true] {
            service.expect(200, "PATCH", &path, json!({ "user": { "enabled": enabled } }));
            assert_eq!(status(&second), 401);
        }
    });
}

#[test]
fn the_api_warns_without_tls_and_with_it_serves_clients_and_takes_a_renewal() {
    isolated(|| {
        let (mut service, pki) = (Service::start(), Pki::new());
        assert!(!service.log().contains("without TLS"));
        service.stop(Signal::SIGTERM);
        service.launch(&["--listen", "0.0.0.0:9876"]);
        assert!(service.log().contains("the API listens on 0.0.0.0:9876 without TLS"));
        service.stop(Signal::SIGTERM);

        let issue = |name: &str| {
            pki.sh(&format!(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -addext subjectAltName=DNS:localhost -keyout api.key -out api.crt"
            ))
        };
        issue("first");
        let (state, certificate) = (service.state_dir(), pki.path("api.crt"));
        let serve = |key: &str| {
            let mut command = lbaasd();
            command.args([
                "serve",
                "--listen",
                "0.0.0.0:9876",
                "--tls-certificate",
                &certificate,
                "--tls-key",
                &pki.path(key),
            ]);
            command.arg("--state-dir").arg(&state).stderr(Stdio::piped());
            command
        };
        let refusal = String::from_utf8(serve("ca.key").output().unwrap().stderr).unwrap();
        assert!(refusal.contains("ca.key, holds a private key that does not match"), "{refusal}");

        let server = serve("api.key").spawn().unwrap();
        let ask = |path: &str| sh(&format!("curl -s --cacert {certificate} https://localhost:9876{path} || true"));
        until("it serves", || ask("/healthcheck").contains("ok"));
        assert!(ask("/identity/v3").contains("https://localhost:9876/identity/v3"));
        assert!(fetch(&format!("{ORIGIN}/healthcheck")).is_err());
        let program = env!("CARGO_BIN_EXE_lbaasd");
        sh(&format!("{program} status --state-dir {0}; . {0}/openrc; {program} status", state.display()));

        issue("second");
        assert!(ask("/healthcheck").contains("ok"), "only the new certificate is trusted");
        fs::write(pki.path("api.key"), "half written").unwrap();
        assert!(ask("/healthcheck").contains("ok"));
        signal(server.id().try_into().unwrap(), Signal::SIGTERM);
        let log = String::from_utf8(server.wait_with_output().unwrap().stderr).unwrap();
        assert!(log.contains("keeps its last certificate") && !log.contains("without TLS"), "{log}");

        service.launch(&[]);
        sh(&format!("{program} status --state-dir {}", state.display()));
    });
}

/// A secret as it is, in hex, and in base64 at each of its three alignments.
fn spellings(secret: &[u8]) -> Vec<Vec<u8>> {
    let base64 = |skipped: usize| {
        let whole = &secret[skipped..][..(secret.len() - skipped) / 3 * 3];
        base64::engine::general_purpose::STANDARD.encode(whole).into_bytes()
    };
    let numbers = format!("{:?}", &secret[..12]).trim_matches(['[', ']']).to_owned();
    vec![secret.into(), hex::encode(secret).into(), numbers.into(), base64(0), base64(1), base64(2)]
}

fn shows(haystack: &[u8], secret: &[u8]) -> bool {
    spellings(secret).iter().any(|needle| haystack.windows(needle.len()).any(|window| window == needle))
}

#[test]
fn no_secret_shows_in_logs_errors_metrics_views_the_store_or_a_backup() {
    isolated(|| {
        let (service, pki) = (Service::start_with("log_level = 'trace'", &[]), Pki::new());
        let (password, wrong, passphrase) = ("correct-horse-7391", "incorrect-horse-5520", "open-sesame-40417");
        pki.issue("site").issue("other").sh(&format!(
            "openssl pkey -in site.key -aes256 -passout pass:{passphrase} -out locked.key; printf {passphrase} >phrase
             cat site.crt other.key >mismatched.pem"
        ));
        let mut said = String::new();
        let mut ask = |status: u16, method: &str, path: &str, body: Value| {
            said += &service.expect(status, method, path, body).to_string()
        };
        let sign_in = |user: Value| json!({ "auth": { "identity": { "password": { "user": user } } } });
        ask(201, "POST", "/identity/v3/users", json!({ "user": { "name": "ann", "password": password } }));
        ask(409, "POST", "/identity/v3/users", json!({ "user": { "name": "ann", "password": wrong } }));
        ask(
            400,
            "POST",
            "/identity/v3/users",
            json!({ "user": { "name": "bob", "password": format!("{wrong}\u{0}") } }),
        );
        ask(201, "POST", TOKENS, sign_in(json!({ "name": "ann", "password": password })));
        ask(401, "POST", TOKENS, sign_in(json!({ "name": "ann", "password": wrong })));
        ask(401, "POST", TOKENS, sign_in(json!({ "name": password, "password": "ann" })));
        ask(400, "POST", TOKENS, sign_in(json!(password)));
        let key = fs::read_to_string(pki.path("site.key")).unwrap();
        let unencoded = json!({ "payload": key, "payload_content_type": "a/b", "payload_content_encoding": "base64" });
        ask(400, "POST", "/key-manager/v1/secrets", unencoded);

        let parts = [("certificate", "site.crt"), ("private_key", "locked.key"), ("private_key_passphrase", "phrase")];
        let parts = parts.map(|(name, file)| json!({ "name": name, "secret_ref": pki.store(&service, file) }));
        let container = service.expect(
            201,
            "POST",
            "/key-manager/v1/containers",
            json!({ "type": "certificate", "secret_refs": parts }),
        );
        let listener = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": container["container_ref"], "access_log": true });
        let lb = service.simple(listener, json!({}), &[]);
        let renewal = |file| json!({ "listener": { "default_tls_container_ref": pki.store(&service, file) } });
        ask(400, "PUT", &lb.listener_path(), renewal("mismatched.pem"));
        ask(200, "PUT", &format!("{}?dry_run=true", lb.listener_path()), renewal("other.pem"));
        ask(200, "PUT", &lb.listener_path(), renewal("other.pem"));
        service.settle(&lb);
        for view in ["tree", "configuration", "events", "explanation", "status"] {
            ask(200, "GET", &format!("{}/{view}", lb.path()), Value::Null);
        }
        for path in [
            "/metrics",
            "/identity/v3/users",
            "/key-manager/v1/secrets",
            "/key-manager/v1/containers",
            "/network/v2.0/agents",
        ] {
            ask(200, "GET", path, Value::Null);
        }

        let (state, backup) = (service.state_dir(), pki.path("backup"));
        let mut commands = String::new();
        for arguments in [
            format!("backup {backup} --state-dir {}", state.display()),
            format!("export --state-dir {}", state.display()),
            format!("doctor --state-dir {}", state.display()),
            format!(
                "backup {backup}2 --state-dir {} --log-level trace --database postgres://u:{wrong}@127.0.0.1:1/d",
                state.display()
            ),
        ] {
            commands += &sh(&format!("{} {arguments} 2>&1 || true", env!("CARGO_BIN_EXE_lbaasd")));
        }

        let read = |file: &str| fs::read(state.join(file)).unwrap();
        let key_line = |name: &str| pki.sh(&format!("sed -n 3p {name}.key"));
        let own_files =
            ["key", "join-token", "metrics-token"].map(|file| String::from_utf8(read(file)).unwrap().trim().to_owned());
        let signature = service.token.rsplit('.').next().unwrap();
        let mut secrets = Vec::from([password, wrong, passphrase, signature].map(String::from));
        secrets.extend(own_files.into_iter().chain([service.password(), key_line("site"), key_line("other")]));
        let order = read(&format!("orders/{}.json", lb.id));
        assert!(shows(&order, key_line("other").as_bytes()), "the search finds a key where one has to be");

        let store = [read("lbaasd.db"), read("lbaasd.db-wal")].concat();
        assert!(shows(&store, b"$argon2id$v=19$m=19456,t=2,p=1$"));
        let told = [("the log", service.log()), ("the API", said), ("a command", commands)];
        assert!(told.iter().all(|(_, text)| text.contains(&lb.vip.to_string()) || text.contains(&lb.id)));
        assert!(told.iter().all(|(_, text)| !text.contains("$argon2")));
        let kept = [("the store", store), ("the backup", fs::read(&backup).unwrap())];
        for (place, bytes) in told.map(|(place, text)| (place, text.into_bytes())).into_iter().chain(kept) {
            assert_eq!(secrets.iter().find(|secret| shows(&bytes, secret.as_bytes())), None, "in {place}");
        }
    });
}
