//! A PostgreSQL URL with several hosts.

use crate::support::*;

#[test]
fn a_host_that_hangs_does_not_keep_lbaasd_from_the_next() {
    isolated(|| {
        let postgres = PostgresServer::start();
        postgres.start_standby();
        std::fs::write("/run/key", "5".repeat(64)).unwrap();
        let url = postgres.url().replace("127.0.0.1", "127.0.0.1:5432,localhost:5433");
        let service = Service::start_with("", &["--no-agent", "--database", &url, "--key-file", "/run/key"]);
        let before = service.add("/network/v2.0/networks", json!({ "name": "before" }));

        postgres.hang_and_promote_standby();
        until("a write is stored", || {
            let body = json!({ "network": { "name": "after" } }).to_string();
            service.send("POST", "/network/v2.0/networks", &[], body).is_ok_and(|reply| reply.status == 201)
        });
        assert_eq!(service.show(&before)["name"], "before");
    });
}
