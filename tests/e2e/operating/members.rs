//! Draining a member, and how long members take to answer.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::commands::*;
use crate::support::*;

fn web(service: &Service, [a, b]: [&Backend; 2]) -> Balancer {
    let members =
        format!("[{{name: first, address: 10.77.0.1, port: {}, weight: 100}}, '{}']", a.address.port(), b.address);
    let parts =
        format!("listeners: [{{name: front, port: 80, pool: app}}], pools: [{{name: app, members: {members}}}]");
    Balancer::from(&apply(service, &format!("load_balancers: [{{name: web, {parts}}}]")))
}

#[test]
fn a_drain_waits_for_the_last_client_and_a_resume_brings_the_weight_back() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let web = web(&service, [&a, &b]);
        succeed(&service, &format!("member drain web {}", b.address));
        fail(&service, "member drain web first", 2, "No other member of app serves");
        fail(&service, "member drain web 10.77.0.1:1", 3, "web has no member");

        let is_answered = AtomicBool::new(false);
        std::thread::scope(|threads| {
            threads
                .spawn(|| is_answered.store(fetch(&format!("{}/slow", web.url())) == Ok("a".into()), Ordering::SeqCst));
            let to_the_member = format!("ss -Htn state established 'sport = :{}'", a.address.port());
            until("the request is under way", || !sh(&to_the_member).is_empty());
            succeed(&service, &format!("member drain web {} --yes", a.address));
            assert!(is_answered.load(Ordering::SeqCst));
        });
        succeed(&service, "member drain web first");
        assert!(succeed(&service, "member resume web first").contains("has weight 100"));
        assert_eq!(spread(&web.url(), 4), "a=4");
    });
}

#[test]
fn a_member_that_its_deploy_has_just_broken_is_not_resumed() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let check = monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "204", "max_retries_down": 2 }));
        let web = service.simple(json!({}), json!({ "healthmonitor": check }), &[&a, &b]);
        service.await_operating(&service.member_path(&web, &b), "ONLINE");
        let member = format!("{} {}", web.id, a.address);
        succeed(&service, &format!("member drain {member}"));
        a.set_healthy(false);
        fail(&service, &format!("member resume {member} --timeout 4"), 4, "Its weight was not changed");
        assert_eq!(spread(&web.url(), 4), "b=4");
        a.set_healthy(true);
        succeed(&service, &format!("member resume {member}"));
        assert_eq!(spread(&web.url(), 4), "a=2 b=2");
    });
}

#[test]
fn rates_errors_and_latencies_are_in_the_status_and_the_metrics_with_names() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let web = web(&service, [&a, &b]);
        succeed(&service, &format!("member drain web {}", b.address));
        a.set_healthy(false);
        fetch(&format!("{}/slow", web.url())).unwrap();
        // The counts outlast a reload.
        service.change(&web, &web.listener_path(), json!({ "connection_limit": 900 }));
        spread(&web.url(), 7);
        assert!((0..2).all(|_| fetch(&format!("{}/health", web.url())).is_err()));

        let value = |name: &str, label: &str| -> Option<f64> {
            let metrics = text(&service.get("/metrics"));
            let line =
                metrics.lines().find(|line| line.starts_with(&format!("lbaasd_{name}{{")) && line.contains(label))?;
            line.rsplit(' ').next()?.parse().ok()
        };
        let names = r#"project_name="admin",listener_name="front""#;
        until("all are counted", || value("listener_request_seconds_count", names) == Some(10.0));
        assert_eq!(value("listener_request_seconds_bucket", r#"le="1""#), Some(9.0));
        assert_eq!(value("listener_request_seconds_bucket", r#"le="10""#), Some(10.0));
        assert!(value("listener_request_seconds_sum", names) >= Some(2.0));
        assert_eq!(value("member_responses_total", r#"pool_name="app",member_name="first",code="5xx""#), Some(2.0));
        assert!(value("member_response_seconds", "first").is_some());

        let traffic = service.show(&web.path())["traffic"].take();
        assert_eq!(traffic["error_share"], 0.2, "{traffic}");
        assert!(
            traffic["mean_latency_ms"].as_f64() >= Some(200.0) && traffic["requests_per_second"].as_f64() > Some(0.0)
        );
        for command in ["status", "status web"] {
            let said = succeed(&service, command);
            assert!(["/s ", " 20.0% ", " ms"].iter().all(|figure| said.contains(figure)), "{said}");
        }
    });
}
