//! The first policy that matches a request is the rule that the Gateway API's text chooses for it.

use serde_json::Value;

use crate::kubernetes::Kind;
use crate::kubernetes::sample::*;
use crate::kubernetes::wanted::{WantedAction, WantedPolicy};
use crate::model::{Comparison, Condition, Subject};

#[derive(Debug)]
struct HttpRequest {
    host: &'static str,
    path: &'static str,
    method: &'static str,
    /// The values of `n0` and `n1`.
    headers: [&'static str; 2],
    query: &'static str,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// How well a hostname fits, if it does: an exact one best, and then the longest.
fn fit(name: &Value, host: &str) -> Option<usize> {
    match name.as_str() {
        None => Some(0),
        Some(name) if name == host => Some(1_000),
        Some(name) => (name.starts_with("*.") && host.ends_with(&name[1..])).then_some(name.len()),
    }
}

/// What the API ranks a match by, if it matches. More is better.
fn score(given: &Value, request: &HttpRequest) -> Option<(bool, usize, bool, usize, usize)> {
    let path = given["path"]["value"].as_str().unwrap_or("/");
    let is_exact = given["path"]["type"] == "Exact";
    let segments = |path: &str| Vec::from_iter(path.split('/').filter(|it| !it.is_empty()).map(String::from));
    let has_path = if is_exact { path == request.path } else { segments(request.path).starts_with(&segments(path)) };
    let (headers, query) = (list(&given["headers"]), list(&given["queryParams"]));
    let matches = has_path
        && (given["method"].is_null() || given["method"] == request.method)
        && headers.iter().zip(request.headers).all(|(it, value)| it["value"] == value)
        && query.iter().all(|it| it["value"] == request.query);
    matches
        .then(|| (is_exact, path.trim_end_matches('/').len(), !given["method"].is_null(), headers.len(), query.len()))
}

/// A backend's name, or the status of an error. `None` if no port is open.
fn by_the_api(objects: &Objects, request: &HttpRequest) -> Option<String> {
    let of_kind = |kind| objects.iter().filter(move |it| it.0 == kind).map(|it| &it.1);
    let listeners = list(&of_kind(Kind::Gateway).next().unwrap()["spec"]["listeners"]);
    listeners.first()?;
    let fitting = listeners.iter().filter_map(|it| Some((fit(&it["hostname"], request.host)?, it)));
    let Some((listener_fit, listener)) = fitting.max_by_key(|it| it.0) else { return Some("404".into()) };
    let mut routes = Vec::from_iter(of_kind(Kind::HttpRoute));
    routes.sort_by_key(|it| ["creationTimestamp", "name"].map(|field| it["metadata"][field].to_string()));
    let mut best = None;
    for spec in routes.into_iter().map(|it| &it["spec"]) {
        let section = &spec["parentRefs"][0]["sectionName"];
        let host_fit = match list(&spec["hostnames"]) {
            _ if !section.is_null() && *section != listener["name"] => None,
            [] => Some(0),
            names => names.iter().filter_map(|name| fit(name, request.host)).max(),
        };
        let Some(host_fit) = host_fit else { continue };
        for rule in list(&spec["rules"]) {
            let matches = if list(&rule["matches"]).is_empty() { &[Value::Null] } else { list(&rule["matches"]) };
            let rank =
                matches.iter().filter_map(|it| score(it, request)).max().map(|it| (host_fit.max(listener_fit), it));
            if rank > best.map(|(rank, _)| rank) {
                best = rank.zip(rule["backendRefs"][0]["name"].as_str());
            }
        }
    }
    Some(best.map_or("404", |(_, name)| if name == "missing" { "500" } else { name }).into())
}

fn holds(rule: &Condition, request: &HttpRequest) -> bool {
    let text = match (rule.subject, rule.key.as_deref()) {
        (Subject::SourceAddress, _) => return rule.matches_everything(),
        (Subject::HostName, _) => request.host,
        (Subject::Path, _) => request.path,
        (Subject::Method, _) => request.method,
        (Subject::Header, key) => request.headers[usize::from(key == Some("n1"))],
        _ => request.query,
    };
    match rule.comparison {
        Comparison::EndsWith => text.ends_with(rule.pattern()),
        Comparison::PathPrefix => format!("{text}/").starts_with(&format!("{}/", rule.path_prefix().unwrap())),
        _ => text == rule.pattern(),
    }
}

fn by_the_policies(policies: &[WantedPolicy], request: &HttpRequest) -> String {
    match &policies.iter().find(|it| it.rules.iter().all(|rule| holds(rule, request))).unwrap().action {
        WantedAction::RedirectToPool { pool } => pool.split(['/', ':']).nth(1).unwrap().into(),
        WantedAction::Respond { respond } => respond.status.to_string(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_request_goes_where_the_gateway_api_says() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..600 {
        let mut dice = Dice::new(seed);
        let objects = dice.plain_gateway();
        let wanted = requests(&cluster_of(&objects)).remove(0).wanted;
        for _ in 0..60 {
            let request = HttpRequest {
                host: dice.one(&[
                    "shop.example",
                    "a.shop.example",
                    "b.a.shop.example",
                    "x.example",
                    "other.test",
                    "example",
                ]),
                path: dice.one(&["/", "/api", "/api/", "/api/v1/x", "/api/v1", "/apis", "/x"]),
                method: dice.one(&["GET", "POST"]),
                headers: [dice.one(&["1", "2"]), dice.one(&["1", "2"])],
                query: dice.one(&["1", "2"]),
            };
            let found = wanted.listeners.first().map(|it| by_the_policies(&it.policies, &request));
            assert_eq!(found, by_the_api(&objects, &request), "seed {seed}: {request:?}");
            seen.extend(found);
        }
    }
    assert_eq!(Vec::from_iter(seen), ["404", "500", "a", "b", "c"]);
}

#[test]
fn what_is_wanted_does_not_depend_on_how_the_cluster_came_to_be() {
    for seed in 0..200 {
        let (earlier, mut objects) = (Dice::new(seed + 1_000).awkward_cluster(), Dice::new(seed).awkward_cluster());
        let expected = requests(&cluster_of(&objects));
        objects.reverse();
        let mut cluster = cluster_of(&[&earlier[..], &objects].concat());
        for (kind, json) in earlier
            .iter()
            .filter(|(_, old)| objects.iter().all(|(_, it)| it["metadata"]["uid"] != old["metadata"]["uid"]))
        {
            cluster.delete(*kind, &crate::kubernetes::cluster::key_of(json));
        }
        assert_eq!(requests(&cluster), expected, "seed {seed}");
    }
}
