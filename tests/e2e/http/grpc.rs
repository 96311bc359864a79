//! gRPC, with its own library at both ends.

use super::*;

#[test]
fn calls_and_their_statuses_pass_from_a_tls_listener_to_a_clear_text_member() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        let certificate = pki.issue("shop").path("shop.pem");
        site.apply_with(
            json!([{ "port": 443, "pool": "grpc", "certificates": [certificate] }]),
            json!([{ "name": "grpc", "h2c": true, "members": ["10.77.0.1:8100"] }]),
        );
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/grpc/calls.py");
        let said = sh(&format!("{} {script} 10.77.0.1:8100 {VIP}:443 {}", tool("grpc/bin/python"), pki.path("ca.crt")));
        // docs/http.md says which haproxy passes on the status of a stream that the client is still sending on.
        let said = if haproxy_version() < (3, 0) {
            said.replace("NOT_FOUND\nCANCELLED", "NOT_FOUND\nNOT_FOUND")
        } else {
            said
        };
        assert_eq!(Vec::from_iter(said.lines()), ["onetwo", "NOT_FOUND", "NOT_FOUND"]);
    });
}
