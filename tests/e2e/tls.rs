//! TLS towards clients and towards members.

use crate::support::*;

struct Site {
    service: Service,
    pki: Pki,
    lb: Balancer,
    _member: Backend,
}

impl Site {
    /// Port 443 with the certificate of `a.example`.
    fn start(listener: impl FnOnce(&Service, &Pki) -> Value) -> Self {
        let (service, pki, member) = (Service::start(), Pki::new(), Backend::start("member"));
        let certificate = pki.issue("a").store(&service, "a.p12");
        let base =
            json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": certificate });
        let lb = service.simple(with(base, listener(&service, &pki)), json!({}), &[&member]);
        Self { service, pki, lb, _member: member }
    }

    fn plain() -> Self {
        Self::start(|_, _| json!({}))
    }

    fn store(&self, file: &str) -> String {
        self.pki.store(&self.service, file)
    }

    #[track_caller]
    fn change(&self, fields: Value) {
        self.service.change(&self.lb, &self.lb.listener_path(), fields);
    }

    #[track_caller]
    fn refusal(&self, fields: Value) -> String {
        self.service.refusal(400, "PUT", &self.lb.listener_path(), fields)
    }

    /// The answer, with the certificate checked, or `refused`.
    fn get(&self, path: &str, options: &str) -> String {
        let target = format!("--cacert ca.crt --resolve a.example:443:{} https://a.example{path}", self.lb.vip);
        self.pki.sh(&format!("curl --silent --max-time 20 {options} {target} || echo refused"))
    }

    /// The host that the certificate is for, which a port presents to a client that asks for `name`.
    fn presents(&self, port: u16, name: &str) -> String {
        let handshake = format!(
            "openssl s_client -connect {}:{port} -servername {name}.example </dev/null 2>/dev/null",
            self.lb.vip
        );
        sh(&format!("{handshake} | openssl x509 -noout -ext subjectAltName | sed -n 's/.*DNS:\\(.*\\).example/\\1/p'"))
    }
}

#[test]
fn http_2_is_negotiated_as_alpn_allows_and_hsts_and_the_scheme_are_sent() {
    isolated(|| {
        let more = json!({ "hsts_max_age": 300, "hsts_include_subdomains": true, "hsts_preload": true, "insert_headers": { "X-Forwarded-Proto": "true" } });
        let site = Site::start(|_, _| more);
        let answer = site.get("/echo", "--include");
        let hsts = "strict-transport-security: max-age=300; includeSubDomains; preload";
        assert!(
            answer.starts_with("HTTP/2 200") && answer.contains(hsts) && answer.contains("x-forwarded-proto: https"),
            "{answer}"
        );
        site.change(json!({ "alpn_protocols": ["http/1.1"], "hsts_max_age": null }));
        let answer = site.get("/", "--include");
        assert!(answer.starts_with("HTTP/1.1 200") && !answer.contains("strict-transport"), "{answer}");
    });
}

#[test]
fn each_listener_presents_only_its_own_certificates_and_follows_their_updates() {
    isolated(|| {
        let site = Site::plain();
        let [b, c, d] = ["b", "c", "d"].map(|name| site.pki.issue(name).store(&site.service, &format!("{name}.p12")));
        let other = json!({ "loadbalancer_id": site.lb.id, "protocol": "TERMINATED_HTTPS", "protocol_port": 8443, "default_tls_container_ref": c });
        site.service.create("listeners", other);
        let presented = || ["a", "b", "c", "d"].map(|name| site.presents(443, name)).concat();
        for (sni, expected) in
            [(json!([b]), "abaa"), (json!([b, c, d]), "abcd"), (json!([d]), "aaad"), (json!([]), "aaaa")]
        {
            site.change(json!({ "sni_container_refs": sni }));
            assert_eq!((presented(), site.presents(8443, "a")), (expected.into(), "c".into()));
        }
        site.change(json!({ "default_tls_container_ref": site.store("b.pem") }));
        assert_eq!(presented(), "bbbb");
        let keys = sh(&format!(
            "find {}/proxies/{}/tls -type f -name '*.pem' -printf '%m\\n'",
            site.service.state_dir().display(),
            site.lb.id
        ));
        assert_eq!(keys, "600\n600", "only the two in use are on the host");
    });
}

#[test]
fn certificates_are_renewed_in_the_running_process_for_one_listener_alone_and_outlast_a_reload() {
    isolated(|| {
        let site =
            Site::start(|service, pki| json!({ "sni_container_refs": [pki.issue("b").store(service, "b.p12")] }));
        let old = site.service.show(&site.lb.listener_path())["default_tls_container_ref"].clone();
        site.service.create("listeners", json!({ "loadbalancer_id": site.lb.id, "protocol": "TERMINATED_HTTPS", "protocol_port": 8443, "default_tls_container_ref": old }));
        site.service.settle(&site.lb);
        until("the old process has ended", || haproxy_pids(&site.lb.id).len() == 1);
        let pids = haproxy_pids(&site.lb.id);
        let presented = || [site.presents(443, "b"), site.presents(443, "d"), site.presents(8443, "c")].concat();
        for (default, sni, expected) in [("c", "d", "cda"), ("d", "b", "bda")] {
            let [default, sni] =
                [default, sni].map(|name| site.pki.issue(name).store(&site.service, &format!("{name}.p12")));
            site.change(json!({ "default_tls_container_ref": default, "sni_container_refs": [sni] }));
            assert_eq!((presented(), haproxy_pids(&site.lb.id)), (expected.into(), pids.clone()));
        }
        site.change(json!({ "connection_limit": 99 }));
        assert_eq!(presented(), "bda");
    });
}

#[test]
fn a_container_with_a_passphrase_an_empty_subject_and_untidy_pem_all_work() {
    isolated(|| {
        let site = Site::plain();
        site.pki
            .issue_to("bare", "/")
            .issue("untidy")
            .sh(r"openssl pkey -in bare.key -aes256 -passout pass:sesame -out locked.key; echo sesame > passphrase
              (printf '\357\273\277'; cat ca.crt untidy.key untidy.crt) | sed 's/^/  /; s/$/\r/' > untidy.txt");
        let parts = [
            ("certificate", "bare.crt"),
            ("private_key", "locked.key"),
            ("intermediates", "ca.crt"),
            ("private_key_passphrase", "passphrase"),
        ];
        let parts = parts.map(|(name, file)| json!({ "name": name, "secret_ref": site.store(file) }));
        let container = site.service.expect(
            201,
            "POST",
            "/key-manager/v1/containers",
            json!({ "type": "certificate", "secret_refs": parts }),
        );
        site.change(json!({ "sni_container_refs": [container["container_ref"], site.store("untidy.txt")] }));
        assert_eq!(["bare", "untidy"].map(|name| site.presents(443, name)), ["bare", "untidy"]);
    });
}

#[test]
fn what_haproxy_would_refuse_is_a_400_that_says_why() {
    isolated(|| {
        let site = Site::plain();
        site.pki.issue("b").sh("cat a.crt b.key > mismatch; echo nonsense > nonsense
             openssl pkcs12 -export -in a.crt -inkey a.key -passout pass:x -out locked.p12
             openssl req -x509 -newkey rsa:512 -nodes -subj /CN=weak -keyout weak -out weak.crt; cat weak.crt >> weak");
        let certificate = |file| json!({ "default_tls_container_ref": site.store(file) });
        for (fields, phrase) in [
            (certificate("mismatch"), "private key that does not match"),
            (certificate("a.crt"), "no private key"),
            (certificate("nonsense"), "no certificate"),
            (certificate("locked.p12"), "needs a password"),
            (certificate("weak"), "too small"),
            (json!({ "default_tls_container_ref": null }), "is required"),
            (json!({ "sni_container_refs": ["nothing"] }), "must refer to a secret"),
            (json!({ "client_ca_tls_container_ref": site.store("a.key") }), "no certificate"),
            (json!({ "client_authentication": "MANDATORY" }), "needs a 'client_ca_tls_container_ref'"),
            (json!({ "tls_ciphers": "ECDHE-RSA-AES128-GCM-SHA256:NO-SUCH" }), "'NO-SUCH'"),
            (json!({ "tls_ciphers": "TLS_NO_SUCH" }), "'TLS_NO_SUCH'"),
            (json!({ "tls_ciphers": "HIGH:!HIGH" }), "leaves no cipher"),
            (json!({ "tls_versions": ["TLSv1", "TLSv1.3"] }), "no gap"),
        ] {
            let reason = site.refusal(fields);
            assert!(reason.contains(phrase), "{reason}");
        }
        assert_eq!(site.get("/", ""), "member");
    });
}

#[test]
fn only_the_listed_versions_and_ciphers_are_spoken() {
    isolated(|| {
        let site = Site::plain();
        let speaks = |options: &str| {
            sh(&format!(
                "openssl s_client -connect {}:443 {options} </dev/null >/dev/null 2>&1 && echo yes || true",
                site.lb.vip
            )) == "yes"
        };
        let old = "-tls1_1 -cipher DEFAULT:@SECLEVEL=0";
        assert_eq!([old, "-tls1_2", "-tls1_3"].map(speaks), [false, true, true]);
        site.change(json!({ "tls_versions": ["TLSv1.1", "TLSv1.2"], "tls_ciphers": "ECDHE-ECDSA-AES128-SHA" }));
        assert_eq!([old, "-tls1_2", "-tls1_2 -cipher AESGCM", "-tls1_3"].map(speaks), [true, true, false, false]);
        site.change(json!({ "tls_versions": ["TLSv1.3"], "tls_ciphers": "TLS_AES_128_GCM_SHA256" }));
        let suites = ["-tls1_2", "-ciphersuites TLS_AES_128_GCM_SHA256", "-ciphersuites TLS_AES_256_GCM_SHA384"];
        assert_eq!(suites.map(speaks), [false, true, false]);
    });
}

#[test]
fn client_certificates_are_required_checked_revoked_and_passed_on() {
    isolated(|| {
        let site = Site::start(|service, pki| {
            pki.issue("alice").issue("mallory").revoke("mallory");
            let headers = json!({ "X-SSL-Client-CN": "true", "X-SSL-Client-Has-Cert": "true", "X-SSL-Issuer": "true" });
            json!({ "client_authentication": "MANDATORY", "client_ca_tls_container_ref": pki.store(service, "ca.crt"), "insert_headers": headers })
        });
        let stranger = Pki::new();
        let clients = [
            "".into(),
            "--cert alice.pem".into(),
            "--cert mallory.pem".into(),
            format!("--cert {}", stranger.issue("alice").path("alice.pem")),
        ];
        let admitted = || clients.each_ref().map(|options| site.get("/", options) == "member");
        assert_eq!(admitted(), [false, true, true, false]);
        let seen = site.get("/echo", "--cert alice.pem");
        assert!(
            ["client-cn: alice", "has-cert: 1", "issuer: /CN=ca"].iter().all(|header| seen.contains(header)),
            "{seen}"
        );
        site.change(json!({ "client_authentication": "OPTIONAL", "client_crl_container_ref": site.store("ca.crl") }));
        assert_eq!(admitted(), [true, true, false, false]);
    });
}

#[test]
fn a_session_from_an_open_listener_does_not_get_past_another_that_wants_a_certificate() {
    isolated(|| {
        let site = Site::plain();
        let guarded = json!({
            "loadbalancer_id": site.lb.id, "protocol": "TERMINATED_HTTPS", "protocol_port": 444, "default_pool_id": site.lb.pool,
            "default_tls_container_ref": site.store("a.p12"), "client_authentication": "MANDATORY", "client_ca_tls_container_ref": site.store("ca.crt"),
        });
        site.service.create("listeners", guarded);
        site.service.settle(&site.lb);
        for options in ["-tls1_2", "-tls1_2 -no_ticket", "-tls1_3", "-tls1_3 -no_ticket"] {
            let answer = |port, session| {
                let client = format!("openssl s_client -quiet -connect {}:{port} {options} {session}", site.lb.vip);
                site.pki.sh(&format!(r"printf 'GET / HTTP/1.0\r\n\r\n' | {client} 2>/dev/null || true"))
            };
            assert!(answer(443, "-sess_out session").ends_with("member"), "{options}");
            assert_eq!(answer(444, "-sess_in session"), "", "{options}");
        }
    });
}

#[test]
fn rules_on_the_client_certificate_match_and_do_not() {
    isolated(|| {
        let site = Site::start(
            |service, pki| json!({ "client_authentication": "OPTIONAL", "client_ca_tls_container_ref": pki.store(service, "ca.crt") }),
        );
        site.pki.issue("alice").issue("bob");
        let rule = |kind, comparison, key: Option<&str>, value| json!({ "type": kind, "compare_type": comparison, "key": key, "value": value });
        let name = |comparison, value| (rule("SSL_DN_FIELD", comparison, Some("CN"), value), [false, true, false]);
        for (rule, rejected) in [
            (rule("SSL_CONN_HAS_CERT", "EQUAL_TO", None, "True"), [false, true, true]),
            (rule("SSL_VERIFY_RESULT", "EQUAL_TO", None, "0"), [true, true, true]),
            (rule("SSL_VERIFY_RESULT", "EQUAL_TO", None, "23"), [false, false, false]),
            name("EQUAL_TO", "alice"),
            name("STARTS_WITH", "al"),
            name("ENDS_WITH", "ce"),
            name("CONTAINS", "lic"),
            name("REGEX", "^a.+e$"),
        ] {
            let policy = site
                .service
                .add("l7policies", json!({ "listener_id": site.lb.listener, "action": "REJECT", "rules": [rule] }));
            site.service.settle(&site.lb);
            assert_eq!(
                ["", "--cert alice.pem", "--cert bob.pem"].map(|client| site.get("/", client).contains("403")),
                rejected,
                "{rule}"
            );
            site.service.delete(&policy);
        }
    });
}

#[test]
fn secrets_are_encrypted_in_the_store_and_deleting_them_holds_nothing_up() {
    isolated(|| {
        let mut site = Site::start(
            |service, pki| json!({ "client_authentication": "OPTIONAL", "client_ca_tls_container_ref": pki.store(service, "ca.crt") }),
        );
        let key = site.store("a.key").replace(ORIGIN, "");
        assert_eq!(text(&site.service.get(&format!("{key}/payload"))).trim(), site.pki.sh("cat a.key"));
        let needles = site.pki.sh("sed -n 2p a.key; base64 a.key | sed -n 2p");
        let found = sh(&format!(
            "cat {0}/state/lbaasd.db* {0}/log | grep -caF '{needles}' || true",
            site.service.folder.path().display()
        ));
        assert_eq!(found, "0");

        for secret in site.service.get("/key-manager/v1/secrets")["secrets"].as_array().unwrap() {
            site.service.delete(&text(&secret["secret_ref"]).replace(ORIGIN, ""));
        }
        site.change(json!({ "client_ca_tls_container_ref": null, "client_authentication": "NONE" }));
        site.service.stop(nix::sys::signal::SIGTERM);
        assert!(lbaasd().args(["purge", "--state-dir"]).arg(site.service.state_dir()).status().unwrap().success());
        site.service.launch(&[]);
        until("it is rebuilt from its own copy of the certificate", || site.get("/", "") == "member");

        site.service.delete(&format!("{}?cascade=true", site.lb.path()));
        site.service.await_gone(&site.lb.path());
        assert_eq!(sh(&format!("find {} -mindepth 2; ip netns list", site.service.state_dir().display())), "");
    });
}

#[test]
fn members_are_reached_over_tls_checked_against_an_authority_and_shown_a_certificate() {
    isolated(|| {
        let (service, pki, stranger) = (Service::start(), Pki::new(), Pki::new());
        pki.issue("member").issue("balancer");
        let bind = format!(
            "ssl crt {} ca-file {} verify optional alpn h2,http/1.1",
            pki.path("member.pem"),
            pki.path("ca.crt")
        );
        let _member = Daemon::haproxy(8443, &bind, "%[ssl_fc_alpn] %[ssl_fc_protocol] for %[ssl_c_s_dn(cn)]");
        let lb = service.simple(json!({}), json!({ "tls_enabled": true, "members": [host_member(8443)] }), &[]);
        let refused = Err("status 503".to_owned());
        for (fields, expected) in [
            (json!({}), Ok("h2 TLSv1.3 for ")),
            (
                json!({ "tls_container_ref": pki.store(&service, "balancer.p12"), "ca_tls_container_ref": pki.store(&service, "ca.crt") }),
                Ok("h2 TLSv1.3 for balancer"),
            ),
            (
                json!({ "alpn_protocols": ["http/1.1"], "tls_versions": ["TLSv1.2"] }),
                Ok("http/1.1 TLSv1.2 for balancer"),
            ),
            (json!({ "crl_container_ref": pki.revoke("member").store(&service, "ca.crl") }), refused.clone()),
            (json!({ "crl_container_ref": null, "ca_tls_container_ref": stranger.store(&service, "ca.crt") }), refused),
        ] {
            service.change(&lb, &lb.pool_path(), fields.clone());
            assert_eq!(fetch(&lb.url()), expected.map(String::from), "{fields}");
        }
    });
}

#[test]
fn checks_pass_against_healthy_tls_members_and_fail_against_plain_ones() {
    isolated(|| {
        let (service, plain, _secure) = (Service::start(), Backend::start("plain"), Daemon::tls("secure", 8443));
        let h2 = json!({ "tls_enabled": true, "alpn_protocols": ["h2"], "healthmonitor": monitor("HTTPS", json!({})) });
        for pool in [h2, json!({ "healthmonitor": monitor("TLS-HELLO", json!({})) })] {
            let lb = service.simple(json!({}), pool, &[&plain]);
            let secure = service.add(&lb.members(), host_member(8443));
            service.await_operating(&secure, "ONLINE");
            service.await_operating(&service.member_path(&lb, &plain), "ERROR");
        }
    });
}

/// What gRPC needs of a proxy: HTTP/2 at both ends, a body each way, and trailers after it.
#[test]
fn a_grpc_exchange_keeps_its_trailers() {
    isolated(|| {
        let site = Site::plain();
        let mut server = std::process::Command::new("nghttpd");
        server
            .args(["--echo-upload", "--trailer=grpc-status: 7", "8443", "a.key", "a.crt"])
            .current_dir(site.pki.path(""));
        let _member = Daemon::start(&mut server, 8443);
        site.service.expect(202, "PUT", &site.lb.members(), json!({ "members": [host_member(8443)] }));
        site.service.change(&site.lb, &site.lb.pool_path(), json!({ "tls_enabled": true, "alpn_protocols": ["h2"] }));
        let call = "nghttp -v --no-verify-peer -H 'content-type: application/grpc' -H 'te: trailers' -d message";
        let exchange =
            site.pki.sh(&format!(r"printf '\0\0\0\0\5hello' > message; {call} https://{}/pkg.Echo/Say", site.lb.vip));
        assert!(
            exchange.split_once("\0\0\0\0\x05hello").is_some_and(|(_, after)| after.contains("grpc-status: 7")),
            "{exchange}"
        );
    });
}
