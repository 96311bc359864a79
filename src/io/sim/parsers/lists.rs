//! Lists' queries, through the router. The first byte picks the list.

use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use lbaasd_core::model::{Key, LoadBalancer, Project, User};
use lbaasd_core::time::Timestamp;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::stage::{STAGE, block_on, clock, controller};
use crate::io::http::{self, Api, Claims, Tokens};

const LISTS: [(&str, &str); 4] = [
    ("/load-balancer/v2/lbaas/loadbalancers", "loadbalancers"),
    ("/load-balancer/v2/lbaas/listeners", "listeners"),
    ("/network/v2.0/ports", "ports"),
    ("/identity/v3/roles", "roles"),
];
/// More than any of them has records.
const MOST_PAGES: usize = 20;

/// With an administrator's token.
static SERVICE: LazyLock<(Router, String)> = LazyLock::new(|| {
    let mut rig = STAGE.rig.clone();
    rig.load_balancer(json!({ "name": "web", "tags": ["b"], "admin_state_up": false }));
    let records = rig.records();
    let admin = || Key::Name("admin".into());
    let user = records.find::<User>(admin()).unwrap().id;
    let project = records.find::<Project>(admin()).unwrap().id;
    let tokens = Tokens::new(&[0; 32], Duration::ZERO).unwrap();
    let token = tokens.issue(&Claims {
        credential: None,
        user,
        project: Some(project),
        issued_at: Timestamp(0),
        expires_at: Timestamp(i64::MAX),
        stamp: None,
    });
    (
        block_on(async {
            http::router_with_shared_routes(
                Api::new(controller(&rig).await.0, tokens, clock(), [0; 32], None).without_threads(),
            )
        }),
        token,
    )
});

fn get(uri: &str) -> Option<Value> {
    let (router, token) = &*SERVICE;
    let request = Request::get(uri).header("x-auth-token", token).body(Body::empty()).ok()?;
    block_on(async {
        let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
        let body: Value = serde_json::from_slice(&axum::body::to_bytes(body, 1 << 20).await.unwrap()).unwrap();
        assert!([StatusCode::OK, StatusCode::BAD_REQUEST].contains(&head.status), "{uri}: {} {body}", head.status);
        head.status.is_success().then_some(body)
    })
}

/// From any page, the links to the next lead through the rest of the list, and end.
pub fn query(bytes: &[u8]) -> bool {
    let Some((choice, query)) = bytes.split_first() else { return false };
    let (path, plural) = LISTS[usize::from(*choice) % LISTS.len()];
    let query = String::from_utf8_lossy(query);
    let query = query.split('#').next().unwrap_or_default();
    let Some(mut page) = get(&format!("{path}?{query}")) else { return false };
    let mut walked = Vec::new();
    for pages in 1.. {
        assert!(pages < MOST_PAGES, "{query}: the pages do not end");
        walked.append(page[plural].as_array_mut().unwrap());
        let links = page[format!("{plural}_links")].as_array().unwrap();
        let Some(next) = links.iter().find(|link| link["rel"] == "next") else { break };
        page = get(next["href"].as_str().unwrap()).unwrap();
    }
    let pairs = || form_urlencoded::parse(query.as_bytes());
    let unpaged = pairs().filter(|(name, _)| !["limit", "marker", "page_reverse"].contains(&&**name));
    let unpaged = form_urlencoded::Serializer::new(String::new()).extend_pairs(unpaged).finish();
    let whole = get(&format!("{path}?{unpaged}")).unwrap();
    let whole = whole[plural].as_array().unwrap();
    let has_marker = pairs().any(|(name, _)| name == "marker");
    assert!(if has_marker { whole.ends_with(&walked) } else { *whole == walked }, "{query}");
    true
}

pub fn queries() -> Vec<String> {
    let marker = STAGE.rig.records().all::<LoadBalancer>().last().unwrap().id;
    vec![
        "0limit=1&sort=name:desc,id&fields=id,name&tags-any=a,b&not-tags=c".into(),
        format!("0marker={marker}&page_reverse=True&limit=1&sort=admin_state_up&fields=id"),
        "1protocol_port=80&admin_state_up=true&protocol=HTTP&protocol=UDP&fields=id&fields=tags".into(),
        "2limit=3&sort_key=fixed_ips&sort_dir=desc&sort_key=name&fields=fixed_ips".into(),
        "2fixed_ips=ip_address%3D10.77.0.2&fields=id".into(),
        "3name=admin&limit=0".into(),
    ]
}
