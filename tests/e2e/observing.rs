//! What an operator is told: explanations, history, access logs, metrics, logs and the API's description.

use crate::support::*;

fn texts(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|it| text(&it["text"]) + "\n").collect()
}

#[test]
fn a_failing_member_is_explained_remembered_and_counted() {
    isolated(|| {
        let (service, a) = (Service::start_with("log_format = 'JSON'", &[]), Backend::start("a"));
        let check = monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "200-204" }));
        let lb = service.simple(json!({}), json!({ "healthmonitor": check }), &[&a]);
        let (member, ask) =
            (service.member_path(&lb, &a), |what: &str| service.get(&format!("{}/{what}", lb.path()))[what].clone());
        service.await_operating(&member, "ONLINE");
        assert_eq!(ask("explanation"), json!({ "serving": true, "remarks": [] }));
        service.change(&lb, &member, json!({ "weight": 7 }));
        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 99 }));
        assert!(text(&ask("configuration")["haproxy"]).contains("maxconn 99"));
        assert_eq!(spread(&lb.url(), 3), "a=3");

        a.set_healthy(false);
        service.await_operating(&member, "ERROR");
        let explanation = ask("explanation");
        assert_eq!(explanation["serving"], false);
        assert!(texts(&explanation["remarks"]).contains(" 50"), "{explanation}");
        until("the history has it", || texts(&ask("events")).contains("went down"));
        let events = ask("events");
        let change = events.as_array().unwrap().iter().find(|it| text(&it["text"]).contains("weight from 1 to 7"));
        assert_eq!(change.unwrap_or_else(|| panic!("{events}"))["user"], "admin");

        let token = std::fs::read_to_string(service.state_dir().join("metrics-token")).unwrap();
        let scrape = |token: &str| {
            Api::anonymous()
                .send("GET", "/metrics", &[("authorization", &format!("Bearer {}", token.trim()))], String::new())
                .unwrap()
        };
        assert_eq!(scrape("guess").status, 401);
        let sheet = text(&scrape(&token).body);
        let value = |name: &str| {
            sheet
                .lines()
                .find(|line| line.starts_with(&format!("lbaasd_{name}")))
                .and_then(|line| line.rsplit(' ').next())
        };
        let names = [
            "leader",
            "agent_up",
            "member_up",
            "listener_connections_total",
            "load_balancer_reloads_total",
            "time_to_active_seconds_count",
        ];
        assert_eq!(names.map(value), ["1", "1", "0", "3", "1", "3"].map(Some), "{sheet}");

        let lines: Vec<Value> = service.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        assert!(lines.iter().any(|line| line["level"] == "INFO" && text(&line["message"]).starts_with("PUT ")));
    });
}

#[test]
fn an_access_log_is_off_until_asked_for_leaves_out_queries_and_is_bounded() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let log = || service.get(&format!("{}/access_log", lb.listener_path()))["access_log"].clone();
        let last_is =
            |request: &str| log()["lines"].as_array().unwrap().last().is_some_and(|line| line["request"] == request);
        let visit = |path: &str| fetch(&format!("{}/{path}", lb.url().trim_end_matches('/'))).unwrap();
        visit("unseen");
        assert_eq!(log(), json!({ "enabled": false, "lines": [] }));

        service.change(&lb, &lb.listener_path(), json!({ "access_log": true }));
        visit("first?password=secret");
        until("it is logged", || last_is("GET /first"));
        let line = log()["lines"][0].clone();
        assert_eq!(
            (&line["request"], &line["status"], &line["member"]),
            (&json!("GET /first"), &json!(200), &json!(a.address))
        );

        (0..250).for_each(|number| drop(visit(&number.to_string())));
        until("all are logged", || last_is("GET /249"));
        assert_eq!(log()["lines"].as_array().unwrap().len(), 200);
        service.change(&lb, &lb.listener_path(), json!({ "access_log": false }));
        assert_eq!(log(), json!({ "enabled": false, "lines": [] }));
    });
}

/// As much of JSON Schema as the document uses.
fn fits(value: &Value, schema: &Value) -> bool {
    let among =
        |name: &str, fits: &dyn Fn(&Value) -> bool| schema[name].as_array().is_none_or(|all| all.iter().any(fits));
    let is_typed = match (schema["type"].as_str(), value) {
        (Some("array"), Value::Array(items)) => items.iter().all(|item| fits(item, &schema["items"])),
        (Some("object"), Value::Object(fields)) => schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .all(|(name, own)| fields.get(name).is_some_and(|field| fits(field, own))),
        (None, _)
        | (Some("string"), Value::String(_))
        | (Some("boolean"), Value::Bool(_))
        | (Some("null"), Value::Null)
        | (Some("integer" | "number"), Value::Number(_)) => true,
        _ => false,
    };
    is_typed && among("enum", &|one| one == value) && among("anyOf", &|one| fits(value, one))
}

#[test]
fn replies_are_as_the_openapi_document_says() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({ "healthmonitor": monitor("HTTP", json!({})) }), &[&a]);
        let document = Api::anonymous().get("/load-balancer/openapi.json");
        let schema =
            |path: &str| &document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"];
        let paths = document["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, item)| item["get"].is_object())
            .map(|(path, _)| path);
        let lists: Vec<&String> =
            paths.filter(|path| !path.contains('{') || *path == "/lbaas/pools/{parent}/members").collect();
        assert!(lists.len() > 12, "{lists:?}");
        for path in lists {
            let reply = service.get(&format!("/load-balancer/v2{}", path.replace("{parent}", id_of(&lb.pool_path()))));
            assert!(fits(&reply, schema(path)), "{path}: {reply} is not {}", schema(path));
        }
        let mut listeners = service.get("listeners");
        listeners["listeners"][0]["protocol"] = json!("GOPHER");
        assert!(!fits(&listeners, schema("/lbaas/listeners")));
    });
}
