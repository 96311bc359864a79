//! The HTTP surface: sign-in, error shapes, bad input and listing.

use crate::support::*;

#[test]
fn only_discovery_health_and_sign_in_work_without_a_token() {
    isolated(|| {
        let (service, nobody) = (Service::start(), Api::anonymous());
        for (path, status) in [
            ("/healthcheck", 200),
            ("/identity/", 300),
            ("/identity/v3", 200),
            ("/load-balancer/", 200),
            ("/network", 200),
        ] {
            nobody.expect(status, "GET", path, Value::Null);
        }
        for path in [
            "loadbalancers",
            "quotas/defaults",
            "orphans",
            "/network/v2.0/ports",
            "/network/v2.0/floatingips",
            "/identity/v3/projects",
        ] {
            nobody.expect(401, "GET", path, Value::Null);
            service.get(path);
        }
        assert_eq!(Api::sign_in("admin", "wrong", "admin").err(), Some(401));
        assert_eq!(Api::sign_in("nobody", &service.password(), "admin").err(), Some(401));
        assert_eq!(Api::sign_in("admin", &service.password(), "other").err(), Some(401));
    });
}

#[test]
fn bad_input_is_named_in_octavias_shape_and_changes_nothing() {
    isolated(|| {
        let service = Service::start();
        let lb = service.simple(json!({}), json!({}), &[]);
        let everything = || {
            ["loadbalancers", "listeners", "pools", "healthmonitors", &lb.members(), "/network/v2.0/ports?fields=id"]
                .map(|path| service.get(path))
        };
        let before = everything();
        let balancer = |more| with(json!({ "vip_subnet_id": service.subnet }), more);
        let listener = |more| with(json!({ "loadbalancer_id": lb.id, "protocol": "TCP", "protocol_port": 81 }), more);
        let member = |more| with(json!({ "address": "10.77.0.1", "protocol_port": 80 }), more);
        let check = |more| monitor("HTTP", with(json!({ "pool_id": lb.pool }), more));
        let deep = tree(json!({}), json!({ "members": [member(json!({})), member(json!({ "weight": -1 }))] }), &[]);
        let cases = [
            ("loadbalancers", json!({}), 400, "'vip_subnet_id' is required"),
            ("loadbalancers", balancer(json!({ "colour": "red" })), 400, "'colour' is unknown"),
            ("loadbalancers", balancer(json!({ "name": "n".repeat(256) })), 400, "'name' must be at most 255"),
            (
                "loadbalancers",
                balancer(json!({ "vip_address": "192.0.2.1" })),
                400,
                "'vip_address' must be a host address",
            ),
            ("loadbalancers", balancer(json!({ "vip_address": lb.vip })), 409, "already in use"),
            (
                "loadbalancers",
                balancer(json!({ "vip_qos_policy_id": lb.id })),
                501,
                "'vip_qos_policy_id' is not supported",
            ),
            (
                "loadbalancers",
                balancer(deep),
                400,
                "'listeners[0].default_pool.members[1].weight' must be a whole number from 0 to 256",
            ),
            (
                "listeners",
                listener(json!({ "protocol_port": 65536 })),
                400,
                "'protocol_port' must be a whole number from 1 to 65535",
            ),
            ("listeners", listener(json!({ "protocol_port": 80 })), 409, "'protocol_port' 80"),
            ("listeners", listener(json!({ "protocol": "http" })), 400, "'protocol' must be one of HTTP"),
            (
                &lb.members(),
                member(json!({ "address": "169.254.169.254" })),
                400,
                "'address' must not be a reserved address",
            ),
            (
                &lb.members(),
                member(json!({ "address": "::ffff:127.0.0.1" })),
                400,
                "'address' must not be a reserved address",
            ),
            (&lb.members(), member(json!({ "address": lb.vip })), 400, "'address' must not be a VIP"),
            (
                "healthmonitors",
                check(json!({ "url_path": "/a\nb" })),
                400,
                "'url_path' must not contain control characters",
            ),
            (
                "healthmonitors",
                check(json!({ "expected_codes": "204-200" })),
                400,
                "'expected_codes' must be a status code",
            ),
        ];
        for (path, fields, status, phrase) in cases {
            let body = service.expect(status, "POST", path, json!({ wrapper(path): fields }));
            assert!(text(&body["faultstring"]).contains(phrase) && body["faultcode"].is_string(), "{body}");
        }
        for (body, media_type, status) in
            [("{", "application/json", 400), ("[]", "application/json", 400), ("{}", "text/plain", 415)]
        {
            assert_eq!(
                service.send("POST", "pools", &[("content-type", media_type)], body.into()).unwrap().status,
                status
            );
        }
        assert_eq!(service.expect(404, "GET", "nothing", Value::Null)["code"], 404);
        assert_eq!(
            service.expect(404, "GET", "/network/v2.0/subnets/blue", Value::Null)["NeutronError"]["type"],
            "SubnetNotFound"
        );
        assert_eq!(everything(), before);
    });
}

#[test]
fn a_write_with_a_stale_etag_loses() {
    isolated(|| {
        let service = Service::start();
        let lb = service.load_balancer(json!({}));
        let etag = service.call("GET", &lb.path(), Value::Null).headers["etag"].to_str().unwrap().to_owned();
        let rename = |name| {
            service.send(
                "PUT",
                &lb.path(),
                &[("if-match", &etag)],
                json!({ "loadbalancer": { "name": name } }).to_string(),
            )
        };
        assert_eq!([rename("first"), rename("second")].map(|reply| reply.unwrap().status), [200, 412]);
        assert_eq!(service.show(&lb.path())["name"], "first");
    });
}

#[test]
fn lists_filter_sort_and_page_on_untidy_paths_and_requests_are_logged_by_id() {
    isolated(|| {
        let service = Service::start();
        for (name, tags) in [("b", json!(["x"])), ("a z", json!(["x", "y"])), ("c", json!([]))] {
            service.load_balancer(json!({ "name": name, "tags": tags }));
        }
        let names = |page: &Value| {
            page["loadbalancers"].as_array().unwrap().iter().map(|view| text(&view["name"])).collect::<Vec<_>>()
        };
        let list = |query| service.get(&format!("//load-balancer//v2.0/lbaas/loadbalancers.json?{query}"));
        assert_eq!(names(&list("")), ["b", "a z", "c"]);
        assert_eq!(names(&list("name=a+z&admin_state_up=True")), ["a z"]);
        assert_eq!(names(&list("not-tags=x,y&sort=name:desc")), ["c", "b"]);
        assert_eq!(names(&list("sort=name:DESC")), ["c", "b", "a z"]);
        assert_eq!(names(&list("sort=")), ["b", "a z", "c"]);
        let first = list("tags=x&sort=name&limit=1");
        let second = service.get(text(&first["loadbalancers_links"][0]["href"]).trim_start_matches(ORIGIN));
        assert_eq!((names(&first), names(&second)), (vec!["a z".into()], vec!["b".into()]));

        let refused = service.call("GET", "loadbalancers?colour=red", Value::Null);
        let id = refused.headers["x-openstack-request-id"].to_str().unwrap();
        assert!(service.log().lines().any(|line| line.contains(id) && line.ends_with("400")), "{id}");
    });
}

#[test]
fn a_page_holds_a_thousand_at_most_and_leads_to_the_rest() {
    isolated(|| {
        let service = Service::start_with("", &["--no-agent"]);
        let members: Vec<Value> = (1..=2_100).map(host_member).collect();
        let fields =
            with(tree(json!({}), json!({ "members": members }), &[]), json!({ "vip_subnet_id": service.subnet }));
        let lb = Balancer::from(&service.create("loadbalancers", fields));
        let (mut next, mut sizes) = (Some(format!("{}?limit=5000&fields=id", lb.members())), Vec::new());
        while let Some(page) = next.map(|path| service.get(path.trim_start_matches(ORIGIN))) {
            sizes.push(page["members"].as_array().unwrap().len());
            next = page["members_links"]
                .as_array()
                .unwrap()
                .iter()
                .find(|link| link["rel"] == "next")
                .map(|link| text(&link["href"]));
        }
        assert_eq!(sizes, [1_000, 1_000, 100]);
    });
}

/// What the kernel still holds of an IPv4 connection, at both of its ends.
fn queued_bytes(stream: &std::net::TcpStream) -> u64 {
    let port = format!(":{:04X}", stream.local_addr().unwrap().port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()));
    let ends = Vec::from_iter(rows.filter(|row| row[1].ends_with(&port) || row[2].ends_with(&port)));
    assert!(!ends.is_empty(), "the kernel lists no connection with the port {port}");
    ends.iter().flat_map(|row| row[4].split(':')).map(|count| u64::from_str_radix(count, 16).unwrap()).sum()
}

#[test]
fn large_bodies_beyond_a_projects_share_are_told_to_wait_and_no_others_are() {
    isolated(|| {
        let service = Service::start_with("", &["--no-agent"]);
        let begin = || {
            let mut stream = std::net::TcpStream::connect(ORIGIN.trim_start_matches("http://")).unwrap();
            let head = format!(
                "POST /network/v2.0/networks HTTP/1.1\r\nHost: a\r\nX-Auth-Token: {}\r\nContent-Length: 8000001\r\n\r\n",
                service.token
            );
            std::io::Write::write_all(&mut stream, (head + &" ".repeat(8_000_000)).as_bytes()).unwrap();
            until("lbaasd has read all that was sent", || queued_bytes(&stream) == 0);
            stream
        };
        let send = |padding| {
            service
                .send("POST", "/network/v2.0/networks", &[], format!(r#"{{"network": {{}}}}{}"#, " ".repeat(padding)))
                .unwrap()
        };
        // The probe may take the room of a piece that is read and not yet counted, so each try begins anew.
        let (unfinished, refused) = eventually("there is no room", || {
            let unfinished = begin();
            (0..5).map(|_| send(900_000)).find(|reply| reply.status != 201).map(|reply| (unfinished, reply))
        });
        assert_eq!((refused.status, refused.headers.contains_key("retry-after"), send(0).status), (503, true, 201));
        let body = format!(r#"{{"network": {{}}}}{}"#, " ".repeat(900_000));
        let other = crate::tenants::user(&service, "blue", "member");
        assert_eq!(other.send("POST", "/network/v2.0/networks", &[], body).unwrap().status, 201);
        drop(unfinished);
        until("there is room again", || send(900_000).status == 201);
    });
}
