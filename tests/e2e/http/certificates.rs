//! Certificates from files.

use super::*;

fn https(certificates: Value) -> Value {
    json!({ "port": 443, "certificates": certificates })
}

/// The subjects of the certificates that a client of this name is sent, in their order.
fn chain(name: &str) -> String {
    let handshake = format!("openssl s_client -connect {VIP}:443 -servername {name}.example </dev/null 2>/dev/null");
    sh(&format!("{handshake} | sed -n 's/^ [0-9] s:.*CN *= *//p' | xargs"))
}

/// Makes the certificates of these names, under `low`, which is under `high`, which is under the authority.
fn with_intermediates(names: &[&str]) -> Pki {
    let pki = Pki::new();
    let issue = |name: &str, issuer: &str, extension: &str| {
        pki.sh(&format!(
            "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -addext {extension} -keyout {name}.key |
             openssl x509 -req -CA {issuer}.crt -CAkey {issuer}.key -copy_extensions copy -out {name}.crt"
        ))
    };
    issue("high", "ca", "basicConstraints=CA:true");
    issue("low", "high", "basicConstraints=CA:true");
    for name in names {
        issue(name, "low", &format!("subjectAltName=DNS:{name}.example"));
    }
    pki
}

#[test]
fn files_are_taken_as_people_have_them() {
    isolated(|| {
        let names = ["two", "mixed", "locked", "legacy", "seven", "der", "wide"];
        let (site, pki) = (Site::start(), with_intermediates(&names));
        pki.sh("cat low.crt high.crt > chain.crt; cat two.crt chain.crt > full.crt
            cat high.crt mixed.key low.crt mixed.crt high.crt > mixed.pem
            openssl pkcs12 -export -in locked.crt -inkey locked.key -certfile chain.crt -passout pass:sesame -out locked.p12
            printf 'sesame\\r\\n' > passphrase
            openssl pkcs12 -export -legacy -in legacy.crt -inkey legacy.key -certfile chain.crt -passout pass: -out legacy.p12
            openssl crl2pkcs7 -nocrl -certfile chain.crt -out chain.p7b
            openssl crl2pkcs7 -nocrl -certfile chain.crt -outform der -out chain.p7c
            openssl x509 -in der.crt -outform der -out der.cer
            cat wide.crt chain.crt wide.key | sed 's/$/\\r/' | iconv -t UTF-16 > wide.pem");
        let at = |name| pki.path(name);
        site.apply(https(json!([
            { "certificate": at("full.crt"), "key": at("two.key") },
            at("mixed.pem"),
            { "certificate": at("locked.p12"), "passphrase_file": at("passphrase") },
            at("legacy.p12"),
            { "certificate": at("seven.crt"), "key": at("seven.key"), "chain": at("chain.p7b") },
            { "certificate": at("der.cer"), "key": at("der.key"), "chain": at("chain.p7c") },
            at("wide.pem"),
        ])));
        assert_eq!(names.map(chain), names.map(|name| format!("{name} low high")));
        assert_eq!(chain("unknown"), "two low high");

        pki.sh("echo nonsense > nonsense; (cat mixed.pem; head -n 4 ca.crt) > cut.pem");
        for (certificate, phrase) in [
            (json!({ "certificate": at("two.crt"), "key": at("mixed.key") }), "does not match"),
            (json!({ "certificate": at("mixed.pem"), "chain": at("nonsense") }), "neither certificates nor a key"),
            (json!(at("cut.pem")), "damaged or cut short"),
            (json!(at("locked.p12")), "needs a password"),
        ] {
            save(&site.service, &site.file(json!([https(json!([certificate]))]), json!([])));
            fail(&site.service, "apply -f lb.yaml", 2, phrase);
        }
    });
}

#[test]
fn a_renewal_takes_no_reload_fails_no_request_and_leaves_no_secret() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        let listener = https(json!([pki.issue("a").path("a.pem"), pki.issue("b").path("b.p12")]));
        let lb = site.apply(listener.clone());
        let pids = settled_pids(&lb);
        let request = format!(
            "curl -sf -m 20 --cacert {} --resolve a.example:443:{VIP} https://a.example || true",
            pki.path("ca.crt")
        );
        let answer = move || Some(sh(&request)).filter(|it| it == "a").ok_or("no answer".to_owned());
        let load = Load::of(vec![Box::new(answer)], std::time::Duration::ZERO, std::time::Duration::from_secs(120));
        pki.issue_to("a", "/CN=renewed");
        site.apply(listener);
        load.assert_none_failed();
        assert_eq!((chain("a"), chain("b"), haproxy_pids(&lb.id)), ("renewed".into(), "b".into(), pids));
        assert_eq!(site.service.get("/key-manager/v1/secrets")["total"], 0);

        let key = pki.sh("sed -n 2p a.key");
        let shown = ["export", "status web --json", "explain web --json"].map(|words| run(&site.service, words).1);
        assert!(!shown.concat().contains(&key) && !site.service.log().contains(&key));
    });
}

#[test]
fn an_expired_certificate_is_put_into_use_only_on_request() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        site.apply(https(json!([pki.issue("a").path("a.pem")])));
        pki.issue("old").sh("(openssl x509 -req -in old.csr -CA ca.crt -CAkey ca.key -days -1; cat old.key) > old.pem");
        let as_secret = json!({ "port": 443, "certificate": pki.store(&site.service, "old.pem") });
        for listener in [as_secret, https(json!([pki.path("old.pem")]))] {
            save(&site.service, &site.file(json!([listener]), json!([])));
            fail(&site.service, "apply -f lb.yaml", 2, "--allow-expired");
        }
        assert_eq!(chain("a"), "a");
        succeed(&site.service, "apply -f lb.yaml --allow-expired");
        assert_eq!(chain("a"), "old");
        // It is in use by now, and holds up no other change.
        site.apply(https(json!([pki.path("old.pem"), pki.path("a.pem")])));
    });
}

#[test]
fn a_dhe_cipher_completes_a_handshake() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        pki.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=rsa -keyout rsa.pem -out rsa.crt; cat rsa.crt >> rsa.pem");
        let ciphers = json!({ "tls_ciphers": "DHE-RSA-AES256-GCM-SHA384", "tls_versions": ["TLSv1.2"] });
        site.apply(with(https(json!([pki.path("rsa.pem")])), ciphers));
        assert_eq!(curl(&format!("--insecure --ciphers DHE-RSA-AES256-GCM-SHA384 https://{VIP}")), "a");
    });
}
