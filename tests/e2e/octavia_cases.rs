//! Answers that a real Octavia gave, replayed from `tests/octavia`.

use crate::support::*;

#[test]
fn every_recorded_case_passes() {
    isolated(|| {
        let kinds = ["loadbalancer", "listener", "pool", "member", "healthmonitor", "l7policy", "l7rule"];
        let octavias_quotas = kinds.map(|kind| format!("{kind} = -1\n")).concat();
        let service = Service::start_with(&format!("[quotas]\n{octavias_quotas}"), &[]);
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/octavia");
        let project = service.show(&format!("/network/v2.0/subnets/{}", service.subnet))["project_id"].clone();
        let options = format!("--token {} --subnet {} --project {project} --jobs 2", service.token, service.subnet);
        let output = sh(&format!(
            "python3 {folder}/replay.py {ORIGIN}/load-balancer {folder}/cases.json {options} 2>&1 || true"
        ));
        let cases: Vec<Value> = serde_json::from_str(include_str!("../octavia/cases.json")).unwrap();
        assert_eq!(output, format!("{} passed, 0 failed", cases.len()));
    });
}
