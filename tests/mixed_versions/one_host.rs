//! One `lbaasd serve`, with its agents inside it.

use std::process::Command;

use nix::sys::signal::SIGTERM;

use crate::support::*;
use crate::workload::Workload;
use crate::{NEW, begin_with_the_release, views};

fn upgrade(service: &mut Service) {
    assert!(service.stop(SIGTERM).success());
    service.program = NEW.into();
    service.launch(&[]);
}

#[test]
fn the_store_the_state_folder_and_the_tokens_outlast_an_upgrade() {
    isolated(|| {
        begin_with_the_release();
        let mut service = Service::start();
        let workload = Workload::on_one_host(&service);
        let shown = workload.views(&service);
        let with_old_token = service.api.clone();
        let traffic = workload.traffic();
        upgrade(&mut service);
        views::await_all(&with_old_token, &shown);
        workload.change_everything(&service);
        traffic.assert_none_failed();

        let admin = text(&service.get("/identity/v3/users?name=admin")["users"][0]["id"]);
        service.expect(
            200,
            "PATCH",
            &format!("/identity/v3/users/{admin}"),
            json!({ "user": { "password": "another" } }),
        );
        for api in [&with_old_token, &service.api] {
            api.expect(401, "GET", "loadbalancers", Value::Null);
        }
        Api::sign_in("admin", "another", "admin").unwrap().get("loadbalancers");
    });
}

#[test]
fn the_old_commands_work_against_the_new_api() {
    isolated(|| {
        let old = begin_with_the_release();
        let mut service = Service::start();
        upgrade(&mut service);
        let (a, b) = (Backend::start("a"), Backend::start("b"));
        let run = |words: &str| {
            let mut command = Command::new(&old);
            command.current_dir(service.folder.path()).args(words.split(' ')).args(["--state-dir", "state"]);
            output_of(&mut command)
        };
        let apply = |file: &str| {
            std::fs::write(service.folder.path().join("lb.yaml"), file).unwrap();
            run("apply -f lb.yaml")
        };
        let file = |members: &[&Backend]| {
            let members: Vec<String> = members.iter().map(|member| member.address.to_string()).collect();
            let rule = json!({ "type": "path", "compare_type": "starts_with", "value": "/private" });
            let listener = json!({ "port": 80, "pool": "app", "policies": [{ "action": "reject", "rules": [rule] }] });
            let pool = json!({ "name": "app", "monitor": { "type": "tcp" }, "members": members });
            json!({ "load_balancers": [{ "name": "web", "listeners": [listener], "pools": [pool] }] }).to_string()
        };

        apply(&file(&[&a]));
        let status: Value = serde_json::from_str(&run("status web --json")).unwrap();
        let balancer = Balancer::from(&status);
        let load = Load::start(&balancer.url());
        apply(&file(&[&a, &b]));
        until("the new member serves", || fetch(&balancer.url()).unwrap() == "b");
        assert_eq!(fetch(&format!("{}/private", balancer.url())), Err("status 403".into()));
        assert!(apply(&file(&[&a, &b])).starts_with("Nothing to change."));

        let list = run("status");
        assert!(list.contains("web") && list.contains(&balancer.vip.to_string()), "{list}");
        let tree = run("status web");
        assert!(tree.contains(&b.address.to_string()), "{tree}");
        let exported = run("export");
        assert!(exported.contains(&b.address.to_string()) && exported.contains("/private"), "{exported}");
        assert!(apply(&exported).starts_with("Nothing to change."));
        load.assert_none_failed();
    });
}
