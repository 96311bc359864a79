//! Any controller answers, and the commands take a list of them.

use nix::sys::signal::SIGKILL;

use super::run_with;
use crate::support::*;

#[test]
fn a_standby_passes_requests_on_and_a_command_outlasts_a_change_of_leader() {
    isolated(|| {
        let mut all = Controllers::without_hosts(&[]);
        let standby = &all.apis[1];
        until("it knows the leader", || standby.call("GET", "loadbalancers", Value::Null).status == 200);
        standby.create("/network/v2.0/networks", json!({ "name": "passed-on" }));
        assert_eq!(all.apis[0].show_all("/network/v2.0/networks?name=passed-on").len(), 1);
        assert_eq!(all.health(1), Some(503));
        // The client goes on talking to the controller that it chose.
        let version = standby.get("/identity/v3");
        assert!(text(&version["version"]["links"][0]["href"]).starts_with(&standby.origin), "{version}");

        let urls = all.apis.each_ref().map(|api| format!("{}/identity/v3", api.origin)).join(",");
        let variables = format!(". {}/openrc; export OS_AUTH_URL={urls}", all.path("0").display());
        all.signal(0, SIGKILL);
        let (code, said) = run_with(&variables, "export");
        assert!(code == 0 && said.contains("load_balancers"), "{said}");
    });
}
