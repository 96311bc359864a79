//! The commands that are clients of the API.

use crate::support::commands::*;
use crate::support::*;

fn simple(member: &Backend) -> String {
    let member = member.member();
    format!(
        "load_balancers:
- name: web
  listeners:
  - {{port: 80, pool: app}}
  pools:
  - name: app
    monitor: {{type: http, url_path: /health, expected_codes: 204, delay: 1, timeout: 1, max_retries: 1, max_retries_down: 1}}
    members:
    - {}:{}
",
        text(&member["address"]),
        member["protocol_port"]
    )
}

fn generation(tree: &Value) -> u64 {
    tree["generation"].as_u64().unwrap()
}

#[test]
fn apply_makes_each_change_in_one_step_and_keeps_what_stays() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        save(&service, &simple(&a));
        assert!(succeed(&service, "apply -f lb.yaml --dry-run").starts_with("+ load balancer web"));
        fail(&service, "status web", 3, "no load balancer 'web'");
        let first = apply(&service, &format!("\u{feff}{}", simple(&a).replace('\n', "\r\n")));
        let lb = Balancer::from(&first);
        assert_eq!(fetch(&lb.url()).unwrap(), "a");

        let to_api =
            "{action: redirect_to_pool, pool: api, rules: [{type: path, compare_type: starts_with, value: /api}]}";
        let reject = "{action: reject, rules: [{type: path, value: /api/secret}]}";
        let with_policies = |policies: [&str; 2]| {
            let listener = format!("pool: app, policies: [{}]}}", policies.join(", "));
            simple(&a).replace("pool: app}", &listener) + &format!("  - {{name: api, members: [{}]}}\n", b.member())
        };
        let second = apply(&service, &with_policies([to_api, reject]));
        assert_eq!(generation(&second), generation(&first) + 1);
        assert_eq!(second["pools"][0]["members"][0]["id"], first["pools"][0]["members"][0]["id"]);
        let secret = format!("{}/api/secret", lb.url());
        assert_eq!([fetch(&lb.url()).unwrap(), fetch(&secret).unwrap()], ["a", "b"]);
        let third = apply(&service, &with_policies([reject, to_api]));
        assert_eq!(third["listeners"][0]["l7policies"][0]["id"], second["listeners"][0]["l7policies"][1]["id"]);
        assert!(fetch(&secret).is_err());

        // The service refuses the last line, so nothing before it happens.
        let bad = "- name: other\n  listeners:\n  - port: 1\n    protocol: tcp\n    insert_headers: X-Forwarded-For\n";
        save(&service, &(simple(&b) + bad));
        fail(&service, "apply -f lb.yaml", 2, "lb.yaml, line 14: 'insert_headers' needs");
        let (path, tag) = (format!("{}/tree", lb.path()), generation(&second).to_string());
        let stale = service.send(
            "PUT",
            &path,
            &[("if-match", &tag)],
            json!({ "loadbalancer": { "pools": [] , "listeners": [] } }).to_string(),
        );
        assert_eq!(stale.unwrap().status, 412);
        assert_eq!(generation(&service.show(&path)), generation(&third));

        // A pool cannot change its protocol, so the listener gets a new one.
        let tcp = |file: String| file.replace("pool: app", "pool: app, protocol: tcp");
        let checked_by_tcp = tcp(simple(&a)).replace("type: http, url_path: /health, expected_codes: 204", "type: tcp");
        let fourth = apply(&service, &(checked_by_tcp + "    protocol: http\n"));
        assert_eq!(fourth["pools"][0]["id"], first["pools"][0]["id"]);
        let fifth = apply(&service, &(tcp(simple(&b)) + "    protocol: tcp\n"));
        assert_eq!(fifth["pools"][0]["protocol"], "TCP");
        assert_eq!(
            (generation(&fifth), &fifth["listeners"][0]["id"]),
            (generation(&fourth) + 1, &fourth["listeners"][0]["id"])
        );
        assert_eq!(fetch(&lb.url()).unwrap(), "b");
    });
}

#[test]
fn an_export_of_what_the_api_made_changes_nothing_when_applied() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let listener = json!({ "insert_headers": { "X-Forwarded-For": "True" }, "allowed_cidrs": ["10.0.0.0/8"] });
        let pool = json!({ "session_persistence": { "type": "HTTP_COOKIE" }, "healthmonitor": monitor("HTTP", json!({ "http_version": 1.1 })) });
        let lb = service.simple(listener, pool, &[&a]);
        service.change(&lb, &lb.pool_path(), json!({ "name": "", "description": "two\r\nlines\tand a tab" }));
        for name in ["twin", "twin", "负载 \u{202e}007"] {
            service.load_balancer(json!({ "name": name, "tags": ["1.10"] }));
        }
        for export in ["export", "export --json"] {
            save(&service, &succeed(&service, export));
            assert!(succeed(&service, "apply -f lb.yaml").starts_with("Nothing to change."));
        }
        assert!(succeed(&service, "status").contains(r"负载 \u202e007"));
        fail(&service, "status twin", 2, "several load balancers are named 'twin'");
    });
}

#[test]
fn an_operator_sees_traffic_a_failing_member_and_a_host_that_cannot_be_emptied() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = Balancer::from(&apply(&service, &simple(&a)));
        fail(&service, "logs web", 3, "lbaasd logs web --on");
        succeed(&service, "logs web --on");
        assert_eq!(fetch(&format!("{}/hello", lb.url())).unwrap(), "a");
        until("the request is in the log", || succeed(&service, "logs web").contains("/hello"));
        assert!(succeed(&service, "explain web").contains("is serving"));

        a.set_healthy(false);
        service.await_operating(&service.member_path(&lb, &a), "ERROR");
        fail(&service, "explain web", 4, "problem:");
        assert!(succeed(&service, "status web").lines().any(|line| line.contains("member") && line.contains("ERROR")));

        let host = text(&service.get("/network/v2.0/agents")["agents"][0]["host"]);
        fail(&service, "drain nowhere", 3, "no host 'nowhere'");
        fail(&service, &format!("drain {host} --timeout 0"), 5, &format!("still on {host}: 1"));
        save(&service, "load_balancers: [{name: new}]");
        assert!(matches!(run(&service, "apply -f lb.yaml --timeout 1").0, 4 | 5));
        fail(&service, "explain new", 4, "problem:");
        succeed(&service, &format!("drain {host} --undo"));
        until("it has a host", || run(&service, "apply -f lb.yaml").0 == 0);
    });
}

#[test]
fn drain_returns_once_the_host_is_empty() {
    isolated(|| {
        let cluster = Cluster::start();
        let lb = Balancer::from(&apply(&cluster, &simple(&Backend::start("a"))));
        let before = cluster.host_of(&lb);
        let host = text(&cluster.show(&cluster.agent(before))["host"]);
        assert!(succeed(&cluster, &format!("drain {host}")).contains("is empty"));
        assert_ne!(cluster.host_of(&lb), before);
    });
}

#[test]
fn a_cloud_is_put_together_from_its_files_and_the_variables() {
    isolated(|| {
        let (service, folder) = (Service::start(), tempfile::tempdir().unwrap());
        let (url, password) =
            (format!("auth_url: {ORIGIN}/identity/v3"), format!("password: '{}'", service.password()));
        let user = "username: admin, project_name: admin";
        for (name, text) in [
            (
                "clouds",
                format!(
                    "clouds: {{profiled: {{profile: here, auth: {{{user}, {password}}}}}, asks: {{auth: {{{url}, {user}}}}}}}"
                ),
            ),
            ("secure", format!("clouds: {{hidden: {{auth: {{{url}, {user}, {password}}}}}}}")),
            ("clouds-public", format!("public-clouds: {{here: {{auth: {{{url}}}}}}}")),
        ] {
            std::fs::write(folder.path().join(format!("{name}.yaml")), text).unwrap();
        }
        for (cloud, password) in
            [("profiled", "wrong".into()), ("hidden", "wrong".into()), ("asks", service.password())]
        {
            let mut status = lbaasd();
            status.current_dir(&folder).env("OS_CLOUD", cloud).env("OS_PASSWORD", password).arg("status");
            assert!(output_of(&mut status).starts_with("There are no load balancers."), "{cloud}");
        }
    });
}

#[test]
fn apply_stops_for_a_change_since_its_diff_but_not_for_a_mere_new_generation() {
    isolated(|| {
        let service = Service::start();
        let web = Balancer::from(&apply(&service, "load_balancers: [{name: web}, {name: old}]"));
        save(&service, "load_balancers: [{name: web, description: mine}]");
        let shown = |field: &str| service.show(&format!("{}/tree", web.path()))[field].take();
        let apply_while_another_describes_it = || {
            let before = shown("generation");
            run_and_agree(&service, "apply -f lb.yaml --prune", || {
                service.change(&web, &web.path(), json!({ "description": "theirs" }));
                assert_ne!(shown("generation"), before);
            })
        };
        assert_eq!((apply_while_another_describes_it(), shown("description")), (1, json!("theirs")));
        assert_eq!((apply_while_another_describes_it(), shown("description")), (0, json!("mine")));
    });
}
