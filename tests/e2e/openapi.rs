//! What the OpenAPI document says of requests is what the rules do. `scripts/schemathesis` then tries much more.

use std::collections::BTreeSet;

use crate::support::*;

fn schema_in(holder: &Value) -> &Value {
    &holder["content"]["application/json"]["schema"]
}

/// Of alternatives, the first that the value could be.
fn branch<'a>(schema: &'a Value, value: &Value) -> &'a Value {
    let Some(all) = schema["anyOf"].as_array().filter(|_| schema["type"].is_null()) else { return schema };
    let could_be = |one: &&Value| required(one).all(|name| value.get(name).is_some());
    branch(all.iter().find(could_be).unwrap_or(&all[0]), value)
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn names(schema: &Value) -> impl Iterator<Item = &String> {
    schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys())
}

/// A value just outside a schema, and how its refusal ends if the rule has that same type.
fn breach(schema: &Value) -> (Value, String) {
    let schema = branch(schema, &Value::Null);
    let [least, most, longest] = ["minimum", "maximum", "maxLength"].map(|name| schema[name].as_i64());
    match (schema["type"].as_str().unwrap_or_default(), schema["enum"].as_array()) {
        ("string", Some(all)) => ("?".into(), format!("one of {}", Vec::from_iter(all.iter().map(text)).join(", "))),
        ("string", _) if schema["format"] == "uuid" => ("?".into(), "a UUID".into()),
        ("string", _) if let Some(longest) = longest => {
            ("a".repeat(longest as usize + 1).into(), format!("at most {longest} characters long"))
        }
        ("string", _) => (json!([7]), String::new()),
        ("integer", _) => ((most.unwrap() + 1).into(), format!("from {} to {}", least.unwrap(), most.unwrap())),
        ("boolean", _) => ("?".into(), "true or false".into()),
        ("object", _) => ("?".into(), "an object".into()),
        ("array", _) => {
            let (item, ending) = breach(&schema["items"]);
            (json!([item]), ending)
        }
        _ => ("?".into(), String::new()),
    }
}

/// One request that succeeds, from which each field in turn departs.
struct Trial<'a> {
    api: &'a Api,
    method: &'a str,
    path: String,
    body: Value,
    /// A new field shows in replies, so these have every name that the document could have missed.
    shown: BTreeSet<&'a String>,
}

impl Trial<'_> {
    fn refusal_of(&self, body: Value) -> Option<String> {
        let reply = self.api.call(self.method, &format!("/load-balancer/v2{}?dry_run=true", self.path), body);
        (reply.status != 200).then(|| text(&reply.body["faultstring"]).trim_end_matches('.').into())
    }

    fn refusal(&self, at: &str, name: &str, value: Option<Value>) -> Option<String> {
        let mut body = self.body.clone();
        let fields = body.pointer_mut(at).unwrap().as_object_mut().unwrap();
        fields.remove(name);
        fields.extend(value.map(|value| (name.into(), value)));
        self.refusal_of(body)
    }

    /// Returns what is untrue of the value at a JSON pointer, and of all within it.
    fn untruths(&self, at: &str, schema: &Value) -> Vec<String> {
        let Some(value) = self.body.pointer(at) else { return Vec::new() };
        let (schema, mut untruths) = (branch(schema, value), Vec::new());
        for index in 0..value.as_array().map_or(0, Vec::len) {
            untruths.extend(self.untruths(&format!("{at}/{index}"), &schema["items"]));
        }
        for name in names(schema) {
            let own = &schema["properties"][name];
            let mut expect = |holds: bool, what: &str, refusal: &Option<String>| {
                untruths
                    .extend((!holds).then(|| format!("{} {} {at}/{name}: {what}: {refusal:?}", self.method, self.path)))
            };
            let is_missed =
                |it: &Option<String>| it.as_ref().is_some_and(|it| it.ends_with(&format!("{name}' is required")));

            let (wrong, ending) = breach(own);
            let refusal = self.refusal(at, name, Some(wrong));
            let is_for_its_type = |it: &String| it.contains(name) && it.ends_with(&ending) && !it.contains("unknown");
            expect(refusal.as_ref().is_some_and(is_for_its_type), "its type", &refusal);

            let refusal = self.refusal(at, name, Some(Value::Null));
            let takes_null = own["anyOf"][1]["type"] == "null"
                || own["type"] == "null"
                || own["enum"][1] == Value::Null && own["type"].is_null();
            expect(if takes_null { !is_missed(&refusal) } else { refusal.is_some() }, "null", &refusal);

            if value.get(name).is_some() || required(schema).any(|it| it == name) {
                let refusal = self.refusal(at, name, None);
                let is_required = required(schema).any(|it| it == name);
                expect(if is_required { refusal.is_some() } else { !is_missed(&refusal) }, "required", &refusal);
            }
            untruths.extend(self.untruths(&format!("{at}/{name}"), own));
        }
        untruths
    }

    fn unlisted(&self, at: &str, schema: &Value) -> Vec<String> {
        let others = self.shown.iter().filter(|name| schema["properties"][name].is_null());
        let is_unknown = |name: &str| self.refusal(at, name, Some("?".into())).is_some_and(|it| it.contains("unknown"));
        others
            .filter(|name| !is_unknown(name))
            .map(|name| format!("{} {} takes {name}", self.method, self.path))
            .collect()
    }
}

/// For each request with a body: its method, its path in the document, what stands for that path's ids, and a body.
fn requests(service: &Service) -> Vec<(&'static str, String, [String; 2], Value)> {
    let certificate = Pki::new().issue("a").store(service, "a.p12");
    let rule = json!({ "type": "PATH", "compare_type": "EQUAL_TO", "value": "/" });
    let policy = json!({ "action": "REJECT", "rules": [rule] });
    let (member, check) = (json!({ "address": "10.77.0.1", "protocol_port": 1 }), monitor("HTTP", json!({})));
    let bare_pool = json!({ "name": "a", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" });
    let parts = json!({ "members": [member], "healthmonitor": check, "session_persistence": { "type": "SOURCE_IP" } });
    let pool = with(bare_pool.clone(), parts);
    let listener =
        json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 1, "default_tls_container_ref": certificate });
    let parts = json!({ "pools": [pool], "listeners": [with(listener.clone(), json!({ "l7policies": [policy] }))] });

    let lb =
        text(&service.create("loadbalancers", with(json!({ "vip_subnet_id": service.subnet }), parts.clone()))["id"]);
    let tree = service.show(&format!("loadbalancers/{lb}/tree"));
    let [listener_id, policy_id, rule_id, pool_id, member_id, monitor_id] = [
        "listeners/0",
        "listeners/0/l7policies/0",
        "listeners/0/l7policies/0/rules/0",
        "pools/0",
        "pools/0/members/0",
        "pools/0/healthmonitor",
    ]
    .map(|at| text(&tree.pointer(&format!("/{at}")).unwrap()["id"]));
    let empty_pool = text(&service.create("pools", with(bare_pool, json!({ "loadbalancer_id": lb })))["id"]);

    let mut all = Vec::new();
    let mut resource = |path: &str, wrapper: &str, [parent, id]: [&str; 2], new: Value| {
        let ids = [parent, id].map(String::from);
        all.extend((!new.is_null()).then(|| ("POST", path.to_owned(), ids.clone(), json!({ wrapper: new }))));
        all.push(("PUT", format!("{path}/{{id}}"), ids, json!({ wrapper: {} })));
    };
    resource(
        "/lbaas/loadbalancers",
        "loadbalancer",
        ["", &lb],
        with(parts, json!({ "vip_subnet_id": service.subnet })),
    );
    resource(
        "/lbaas/listeners",
        "listener",
        ["", &listener_id],
        with(listener, json!({ "loadbalancer_id": lb, "protocol_port": 2 })),
    );
    resource("/lbaas/pools", "pool", ["", &pool_id], with(pool, json!({ "loadbalancer_id": lb })));
    resource(
        "/lbaas/pools/{parent}/members",
        "member",
        [&pool_id, &member_id],
        with(member.clone(), json!({ "protocol_port": 2 })),
    );
    resource(
        "/lbaas/healthmonitors",
        "healthmonitor",
        ["", &monitor_id],
        with(check, json!({ "pool_id": empty_pool })),
    );
    resource("/lbaas/l7policies", "l7policy", ["", &policy_id], with(policy, json!({ "listener_id": listener_id })));
    resource("/lbaas/l7policies/{parent}/rules", "rule", [&policy_id, &rule_id], rule);
    let agent = eventually("an agent is there", || {
        service.get("/load-balancer/v2/octavia/agents")["agents"][0]["id"].as_str().map(String::from)
    });
    resource("/octavia/agents", "agent", ["", &agent], Value::Null);
    for (noun, profile_wrapper, handle) in
        [("flavor", "flavorprofile", "id"), ("availability_zone", "availability_zone_profile", "name")]
    {
        let path = format!("/lbaas/{}", noun.replace('_', ""));
        let make = |plural: &str, wrapper: &str, fields: &Value| {
            service.expect(201, "POST", &format!("/load-balancer/v2{path}{plural}"), json!({ wrapper: fields }))
                [wrapper]
                .take()
        };
        let profile = json!({ "name": "a", "provider_name": "haproxy", format!("{noun}_data"): "{}" });
        let profile_id = text(&make("profiles", profile_wrapper, &profile)["id"]);
        let offer = json!({ "name": "a", format!("{noun}_profile_id"): profile_id });
        let handle = text(&make("s", noun, &offer)[handle]);
        resource(&format!("{path}profiles"), profile_wrapper, ["", &profile_id], profile);
        resource(&format!("{path}s"), noun, ["", &handle], with(offer, json!({ "name": "b" })));
    }

    let changes = json!({
        "listeners": [{ "id": listener_id, "l7policies": [{ "id": policy_id, "rules": [{ "id": rule_id }] }] }],
        "pools": [{ "id": pool_id, "members": [{ "id": member_id }], "healthmonitor": { "id": monitor_id } }],
    });
    let others = [
        ("/lbaas/loadbalancers/{id}/tree", lb, json!({ "loadbalancer": changes })),
        ("/lbaas/pools/{parent}/members", pool_id, json!({ "members": [member] })),
        ("/lbaas/quotas/{project}", String::new(), json!({ "quota": {} })),
    ];
    all.extend(others.map(|(path, id, body)| ("PUT", path.into(), [id.clone(), id], body)));
    all
}

#[test]
fn the_document_gives_each_request_the_fields_that_the_rules_read() {
    isolated(|| {
        let service = Service::start();
        let paths = &service.get("/load-balancer/openapi.json")["paths"];
        let (mut untruths, mut tried) = (Vec::new(), BTreeSet::new());
        for (method, template, [parent, id], body) in requests(&service) {
            let schema = schema_in(&paths[&template][method.to_lowercase()]["requestBody"]);
            let wrapper = required(schema).next().unwrap();
            let one = if method == "POST" { format!("{template}/{{id}}") } else { template.clone() };
            let shown = names(&schema_in(&paths[one]["get"]["responses"]["200"])["properties"][wrapper]).collect();
            let path = template.replace("{parent}", &parent).replace("{id}", &id).replace("{project}", "other");
            let trial = Trial { api: &service, method, path, body, shown };
            assert_eq!(trial.refusal_of(trial.body.clone()), None, "{method} {template}");
            let (at, schema) = (format!("/{wrapper}"), &schema["properties"][wrapper]);
            untruths.extend([trial.untruths(&at, schema), trial.unlisted(&at, schema)].concat());
            tried.insert((method.to_lowercase(), template));
        }
        assert!(untruths.is_empty(), "see the requests in src/core/api:\n{}", untruths.join("\n"));
        let operations = paths.as_object().unwrap().iter().flat_map(|(path, item)| {
            let with_body = ["post", "put"].into_iter().filter(|method| item[*method]["requestBody"].is_object());
            with_body.map(|method| (method.to_owned(), path.clone()))
        });
        assert_eq!(tried, operations.collect());
    });
}

#[test]
fn the_document_has_both_shapes_of_refusal() {
    isolated(|| {
        let service = Service::start();
        let document = service.get("/load-balancer/openapi.json");
        let schema = schema_in(&document["components"]["responses"]["refusal"]);
        for path in ["pools?limit=a", "pools?a=b"] {
            let refusal = service.expect(400, "GET", path, Value::Null);
            assert!(required(branch(schema, &refusal)).all(|name| refusal[name].is_string()), "{refusal}");
        }
    });
}
