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
