//! Certificates from Pebble, an ACME authority for tests.

use std::process::Command;

use super::*;

/// Its name server says that every host is at one address.
pub struct Pebble {
    pki: Pki,
    _processes: [Daemon; 2],
}

impl Pebble {
    pub fn start(address: &str) -> Self {
        let pki = Pki::new();
        pki.sh("openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pebble -addext subjectAltName=IP:127.0.0.1 -keyout own.key |
                openssl x509 -req -CA ca.crt -CAkey ca.key -copy_extensions copy -out own.crt");
        let settings = json!({ "pebble": {
            "listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000", "httpPort": 80, "tlsPort": 443,
            "certificate": pki.path("own.crt"), "privateKey": pki.path("own.key"),
        } });
        std::fs::write(pki.path("pebble.json"), settings.to_string()).unwrap();
        let mut names = Command::new("pebble-challtestsrv");
        names.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6=", "-defaultIPv4", address]);
        names.args(["-dns01", "127.0.0.1:8053", "-management", "127.0.0.1:8055"]);
        let mut authority = Command::new("pebble");
        authority.args(["-dnsserver", "127.0.0.1:8053", "-config", &pki.path("pebble.json")]);
        authority.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0");
        let processes = [names, authority].map(|mut command| Daemon(command.spawn().unwrap()));
        for port in [8053, 14000, 15000] {
            until("Pebble listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        }
        pki.sh("curl -fsS --cacert ca.crt https://127.0.0.1:15000/roots/0 > root.crt");
        Self { pki, _processes: processes }
    }

    pub fn settings(&self) -> String {
        let ca_file = self.pki.path("ca.crt");
        format!("[acme]\ndirectory = 'https://127.0.0.1:14000/dir'\nca_file = '{ca_file}'\nemail = 'ops@shop.example'")
    }

    /// The file of the authority behind the certificates that it gives.
    pub fn root(&self) -> String {
        self.pki.path("root.crt")
    }

    /// The body, or nothing if the certificate is not a good one for the host.
    pub fn fetch(&self, host: &str) -> String {
        sh(&format!("curl -s -m 5 --cacert {} --connect-to ::{VIP} https://{host} || true", self.root()))
    }
}

fn listeners(hosts: &[&str]) -> Value {
    json!([{ "port": 80, "routes": [{ "redirect": { "scheme": "https" } }] }, { "port": 443, "acme": hosts, "pool": "a" }])
}

#[test]
fn a_failed_order_leaves_the_old_certificate_and_is_explained() {
    isolated(|| {
        let pebble = Pebble::start(VIP);
        let site = Site::with_settings(&pebble.settings());
        site.apply_with(listeners(&["shop.example", "www.shop.example"]), json!([]));
        assert_eq!(["shop.example", "www.shop.example", "new.example"].map(|it| pebble.fetch(it)), ["a", "a", ""]);
        assert_eq!(site.service.get("/key-manager/v1/secrets")["total"], 0);
        let challenge = |token: &str, host| ask(&format!("GET /.well-known/acme-challenge/{token}"), host).status;
        assert_eq!(challenge("token", "Host: SHOP.example:80"), 200);
        assert_eq!([challenge("<b>", "Host: shop.example"), challenge("token", "Host: other.example")], [302; 2]);

        sh(r#"curl -fsS -d '{"host":"new.example","addresses":["127.0.0.9"]}' http://127.0.0.1:8055/add-a"#);
        save(&site.service, &site.file(listeners(&["shop.example", "new.example"]), json!([])));
        fail(&site.service, "apply -f lb.yaml", 4, "The last order failed (validation)");
        assert_eq!(["shop.example", "new.example"].map(|it| pebble.fetch(it)), ["a", ""]);
        assert!(run(&site.service, "explain web").1.contains("has no certificate for new.example"));
        let metrics = text(&site.service.get("/metrics"));
        let is_about_it = |line: &str| line.starts_with("lbaasd_listener_acme_failing") && line.contains("validation");
        assert!(metrics.lines().any(is_about_it), "{metrics}");
    });
}

#[test]
fn apply_fails_if_the_authority_takes_longer_than_it_waits() {
    isolated(|| {
        let _silent = std::net::TcpListener::bind("127.0.0.1:14000").unwrap();
        let site = Site::with_settings("[acme]\ndirectory = 'https://127.0.0.1:14000/dir'");
        save(&site.service, &site.file(listeners(&["shop.example"]), json!([])));
        until("only the certificate is missing", || {
            let (code, _, errors) = run(&site.service, "apply -f lb.yaml --timeout 1");
            assert_eq!(code, 5, "{errors}");
            errors.contains("lbaasd: web waits for a certificate")
        });
    });
}

#[test]
fn a_pair_gets_a_certificate_before_and_after_a_move() {
    isolated(|| {
        let pebble = Pebble::start(VIP);
        let cluster = Cluster::with_settings(Switch::Bridge, &pebble.settings());
        let member = Backend::start("a");
        let mut fields = with(tree(json!({}), json!({}), &[&member]), json!({ "vip_address": VIP }));
        let https = json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "acme": ["shop.example"] });
        fields["listeners"].as_array_mut().unwrap().push(with(https, json!({ "default_pool": { "name": "pool" } })));
        let pair = cluster.pair(fields);
        until("the certificate is served", || pebble.fetch("shop.example") == "a");

        cluster.drain(cluster.vip_holders(&pair)[0]);
        until("it is served after the move", || pebble.fetch("shop.example") == "a");
        let listener = text(&cluster.show_all("listeners?protocol_port=443")[0]["id"]);
        cluster.change(&pair, &format!("listeners/{listener}"), json!({ "acme": ["shop.example", "new.example"] }));
        until("the second certificate is served", || pebble.fetch("new.example") == "a");
    });
}
