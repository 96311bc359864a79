//! What routes and the settings of HTTP cost, against a load balancer that has neither.

use crate::Run;
use crate::measure::{in_turns, median};
use crate::member::{Members, members};
use crate::report::{Target, rate};
use crate::support::*;
use crate::wrk::Wrk;

const ROUTES: usize = 500;

pub fn run(run: &Run) {
    let (service, _members) = (Service::start(), Members::start(1));
    let create = |listener| service.simple(listener, json!({ "members": members(1) }), &[]);
    let plain = create(json!({}));
    let routed = create(json!({ "l7policies": Vec::from_iter((1..=ROUTES).map(route)) }));
    let mixed = create(json!({}));
    service
        .add("listeners", with(every_setting(), json!({ "loadbalancer_id": mixed.id, "default_pool_id": mixed.pool })));
    service.settle(&mixed);

    let compare = |what: &str, ours: &Balancer, site: usize, target| {
        let host = format!("Host: site{site}.example");
        let samples = in_turns(run.size(31, 1), [ours, &plain], |balancer, _| {
            let outcome =
                Wrk::start(&format!("{}/app{site}/x", balancer.url()), &["-c32", "-d1s", "-H", &host]).finish();
            assert!(outcome.failed == 0 && outcome.requests > 0, "{}", outcome.said);
            outcome.rate
        });
        run.report.ratio(&format!("Requests a second, {what}"), rate, samples.map(median), Target::AtLeast(target));
    };
    compare("beside a listener with every setting", &mixed, 0, 0.95);
    compare(&format!("{ROUTES} routes, none matches"), &routed, 0, 0.85);
    compare(&format!("{ROUTES} routes, the last matches"), &routed, ROUTES, 0.85);
}

fn route(number: usize) -> Value {
    let rules = json!([
        { "type": "HOST_NAME", "compare_type": "EQUAL_TO", "value": format!("site{number}.example") },
        { "type": "PATH", "compare_type": "PATH_PREFIX", "value": format!("/app{number}") },
    ]);
    json!({ "action": "REDIRECT_TO_POOL", "redirect_pool": { "name": "pool" }, "rules": rules })
}

fn every_setting() -> Value {
    let edits = json!({ "set": { "X-Env": "prod" }, "remove": ["X-Debug"] });
    json!({
        "protocol": "HTTP", "protocol_port": 81, "request_headers": edits, "response_headers": edits,
        "forwarded_for": "APPEND", "compression": true, "error_pages": { "503": { "body": "sorry" } },
        "max_header_size": 32_768, "timeout_tunnel": 600_000,
    })
}
