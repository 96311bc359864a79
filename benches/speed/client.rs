//! The calls that are timed, the same for lbaasd and for its peer.

use std::time::Duration;

use crate::measure::{poll, poll_gently, timed};
use crate::support::*;

/// The same API over a connection of its own, with patience for a slow answer.
pub fn connect(api: &Api) -> Api {
    // With an overall limit, the client may start a thread for each request to resolve the host.
    let patience = Some(Duration::from_secs(300));
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    Api { client: config.timeout_recv_response(patience).timeout_recv_body(patience).build().into(), ..api.clone() }
}

pub fn connections(api: &Api, count: usize) -> Vec<Api> {
    (0..count).map(|_| connect(api)).collect()
}

/// Whether an answer turns the request away for now, in the proper way.
pub fn is_shed(status: u16, headers: &ureq::http::HeaderMap) -> bool {
    matches!(status, 429 | 503) && headers.contains_key("retry-after")
}

/// Creates a resource, and tries again while the service is overloaded.
pub fn create_patiently(api: &Api, collection: &str, fields: Value) -> Value {
    let (name, mut created) = (wrapper(collection), Value::Null);
    let body = json!({ &name: fields }).to_string();
    poll_gently("the write is taken", Duration::from_millis(100), || {
        let mut reply = api.send("POST", collection, &[], body.clone()).unwrap();
        if is_shed(reply.status, &reply.headers) {
            return false;
        }
        assert_eq!(reply.status, 201, "POST {collection} answered {}", reply.body);
        created = reply.body[&name].take();
        true
    });
    created
}

pub fn is_active(api: &Api, balancer: &Balancer) -> bool {
    let view = api.get(&balancer.path())["loadbalancer"].take();
    assert_ne!(view["provisioning_status"], "ERROR", "{view}");
    view["provisioning_status"] == "ACTIVE"
}

/// The time from the start of a write until its load balancer is ACTIVE.
pub fn to_active<T>(api: &Api, balancer: &Balancer, write: impl FnOnce() -> T) -> (f64, T) {
    timed(|| {
        let result = write();
        poll("the load balancer is ACTIVE", || is_active(api, balancer));
        result
    })
}

/// The time that adding a member takes, to ACTIVE. It is then removed again.
pub fn add_member(api: &Api, balancer: &Balancer, member: Value) -> f64 {
    let (time, path) = to_active(api, balancer, || api.add(&balancer.members(), member));
    to_active(api, balancer, || api.delete(&path));
    time
}

pub fn set_members(api: &Api, balancer: &Balancer, members: Vec<Value>) -> f64 {
    to_active(api, balancer, || api.expect(202, "PUT", &balancer.members(), json!({ "members": members }))).0
}

/// The time until the body is read, and the body.
pub fn read(api: &Api, path: &str) -> (f64, String) {
    let (time, response) = timed(|| api.exchange("GET", path, &[], String::new()).unwrap());
    assert_eq!(response.status(), 200, "GET {path} answered {}", response.body());
    (time, response.into_body())
}

/// The paths of a pool's members.
pub fn member_paths(api: &Api, balancer: &Balancer) -> Vec<String> {
    let members = api.show(&balancer.pool_path())["members"].take();
    members.as_array().unwrap().iter().map(|member| format!("{}/{}", balancer.members(), text(&member["id"]))).collect()
}

pub fn remove(api: &Api, path: &str) {
    api.delete(&format!("{path}?cascade=true"));
    api.await_gone(path);
}
