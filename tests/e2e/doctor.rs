//! `lbaasd doctor`

use std::process::Command;

use crate::support::*;

#[test]
fn a_fit_host_passes_and_is_left_as_it_was() {
    isolated(|| {
        let report: Value = serde_json::from_str(&output_of(lbaasd().args(["doctor", "--json"]))).unwrap();
        for check in ["privileges", "haproxy", "nft", "keepalived", "veth", "bridge", "vxlan", "nft_nat"] {
            let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == check);
            assert_eq!(finding.unwrap()["verdict"], "ok", "{report}");
        }
        assert_eq!((link_names(), sh("nft list ruleset; ls /run")), (vec!["lo".to_owned()], String::new()));
    });
}

#[test]
fn an_unfit_host_gets_every_remedy_at_once() {
    isolated(|| {
        let mut powerless = Command::new("prlimit");
        powerless.args(["--nofile=1024", "setpriv", "--bounding-set=-all", "--inh-caps=-all"]);
        let output = powerless.arg(lbaasd().get_program()).args(["doctor", "--haproxy=/run/none"]).output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            ["as root", "install haproxy", "LimitNOFILE=8560"].iter().all(|remedy| said.contains(remedy)),
            "{said}"
        );
    });
}

fn finding(report: &Value, check: &str) -> Value {
    report["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap().clone()
}

/// Gives `doctor` the settings and the state folder of a service.
fn diagnose(service: &Service) -> Value {
    let mut doctor = lbaasd();
    doctor.args(["doctor", "--json", "--state-dir"]).arg(service.state_dir());
    let output = doctor.arg("--config").arg(service.folder.path().join("config.toml")).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["fit"], output.status.success());
    report
}

#[test]
fn it_refuses_the_settings_that_start_up_refuses_in_the_same_words() {
    isolated(|| {
        let _taken = std::net::TcpListener::bind("127.0.0.1:9000").unwrap();
        for (settings, files, check) in [
            ("bridge_mappings = 'lan:br-typo'", "", "switch"),
            ("switch = 'ovs'", "", "switch"),
            ("", "touch ovs.json", "switch"),
            ("local_ip = '192.0.2.9'", "", "local_ip"),
            ("listen = '192.0.2.9:9876'", "", "listen"),
            ("agent_listen = '127.0.0.1:9000'", "", "agent_listen"),
            ("tls_certificate = '/run/none.pem'", "", "tls_certificate"),
            ("key_file = '/run/none'", "", "key_file"),
            ("host = 'new'", "echo old > host", "state_dir"),
            ("", "echo 99 > format", "state_dir"),
            ("[openstack]\ncloud = 'none'\nclouds_file = '/run/none.yaml'", "", "openstack.cloud"),
        ] {
            let service = Service::new(settings);
            sh(&format!("mkdir {0}; cd {0}; {files}", service.state_dir().display()));
            let before = fingerprint(service.folder.path());
            let found = finding(&diagnose(&service), check);
            assert_eq!(found["verdict"], "failure", "{settings}");
            assert_eq!(fingerprint(service.folder.path()), before);

            let refusal = service.command(&[]).output().unwrap();
            let said = String::from_utf8(refusal.stderr).unwrap();
            assert!(!refusal.status.success() && said.contains(&text(&found["found"])), "{found} and {said}");
        }

        sh("ip link add br-lan type bridge");
        assert_eq!(diagnose(&Service::start_with("bridge_mappings = 'lan:br-lan'", &[]))["fit"], true);
    });
}

#[test]
fn it_and_explain_name_a_forward_chain_that_drops_bridged_packets() {
    isolated(|| {
        let service = Service::start();
        service.load_balancer(json!({}));
        plug_machine("member", &service.network, "10.77.0.2/16");
        let member = Backend::on("a", within("member", || std::net::TcpListener::bind("10.77.0.2:80").unwrap()));
        let lb = service.simple(json!({}), json!({}), &[&member]);
        let serves = || answers(lb.vip, std::time::Duration::from_millis(200));
        let explanation = || service.get(&format!("{}/explanation", lb.path())).to_string();
        let verdict = || finding(&diagnose(&service), "br_netfilter")["verdict"].take();
        until("it serves", serves);

        sh("echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables
            nft 'add table ip filter; add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }'");
        assert_eq!((serves(), verdict()), (false, json!("warning")));
        until("explain says why", || explanation().contains("chain FORWARD of the table ip filter"));

        sh("nft add rule ip filter FORWARD iifname '\"lbbr*\"' oifname '\"lbbr*\"' accept");
        until("it serves again", serves);
        assert_eq!(verdict(), "ok");
        until("explain no longer blames the chain", || !explanation().contains("br_netfilter"));

        sh("nft flush chain ip filter FORWARD; echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables");
        assert_eq!((serves(), verdict()), (true, json!("ok")));
    });
}
