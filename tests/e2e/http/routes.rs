use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

#[test]
fn each_kind_of_match_takes_its_own_requests_and_no_others() {
    isolated(|| {
        let site = Site::start();
        let cases = [
            (
                json!({ "host": ["one.example", "two.example"] }),
                ("GET /", "Host: TWO.example:80"),
                ("GET /", "Host: x.two.example"),
            ),
            (json!({ "host": "*.shop.example" }), ("GET /", "Host: a.b.shop.example"), ("GET /", "Host: shop.example")),
            (
                json!({ "host": "h.example", "path_prefix": "/open" }),
                ("GET /open", "Host: h.example"),
                ("GET /x", "Host: h.example"),
            ),
            (json!({ "path": "/exact" }), ("GET /exact?q", "A: b"), ("GET /exact/", "A: b")),
            (json!({ "path_prefix": "/api/" }), ("GET /api", "A: b"), ("GET /apis", "A: b")),
            (json!({ "path_regex": "^/v[0-9]+/" }), ("GET /v12/x", "A: b"), ("GET /v/x", "A: b")),
            (
                json!({ "method": ["put", "DELETE"], "path_prefix": "/m" }),
                ("DELETE /m/1", "A: b"),
                ("GET /m/1", "A: b"),
            ),
            (json!({ "headers": { "X-Team": "red one" } }), ("GET /", "x-team: red one"), ("GET /", "x-team: red")),
            (json!({ "query": { "v": "a b" } }), ("GET /?x=1&v=a%20b", "A: b"), ("GET /?vv=a%20b", "A: b")),
            (
                json!({ "source": ["192.0.2.1", "10.77.0.0/24"], "path": "/near" }),
                ("GET /near", "A: b"),
                ("GET /far", "A: b"),
            ),
        ];
        let mut routes = Vec::from_iter(cases.iter().map(|(matches, ..)| json!({ "match": matches, "pool": "b" })));
        routes.push(json!({ "match": { "source": "192.0.2.0/24", "path": "/far" }, "pool": "b" }));
        site.apply(json!({ "routes": routes }));
        for (matches, matching, other) in cases {
            assert_eq!([matching, other].map(|(start, headers)| ask(start, headers).gist()), ["b", "a"], "{matches}");
        }
        // A host cannot bring the start of the path. Newer haproxies refuse such a host.
        assert!(matches!(&*ask("GET /x", "Host: h.example/open").gist(), "a" | "400"));
    });
}

/// Most of these routes are looked up in a map and some are tried in turn, which must make no difference.
#[test]
fn the_first_route_that_matches_wins_whatever_their_order() {
    const HOSTS: [&str; 5] = ["", "a.example", "x.a.example", "*.a.example", "*.example"];
    const PATHS: [(&str, &str); 7] = [
        ("", ""),
        ("path", "/p"),
        ("path", "/p/q"),
        ("path_prefix", "/"),
        ("path_prefix", "/p"),
        ("path_prefix", "/p/q"),
        ("path_regex", "q$"),
    ];
    let matches = |(host, (kind, path)): (&str, (&str, &str)), asked_host: &str, asked_path: &str| {
        let is_host =
            host.strip_prefix('*').map_or(host.is_empty() || host == asked_host, |end| asked_host.ends_with(end));
        let is_path = match kind {
            "path" => path == asked_path,
            "path_prefix" => format!("{asked_path}/").starts_with(&format!("{}/", path.trim_end_matches('/'))),
            "path_regex" => asked_path.ends_with('q'),
            _ => true,
        };
        is_host && is_path
    };
    isolated(|| {
        let site = Site::start();
        let routes = prop::collection::vec((prop::sample::select(&HOSTS[..]), prop::sample::select(&PATHS[..])), 1..9);
        let config = Config { cases: 20, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
        let result = TestRunner::new(config).run(&routes, |routes| {
            let route = |(number, (host, (kind, path))): (usize, &(&str, (&str, &str)))| {
                let settings = [("host", *host), (*kind, *path), ("source", "0.0.0.0/0,::/0")];
                let settings = Value::from_iter(settings.into_iter().filter(|(_, value)| !value.is_empty()));
                json!({ "match": settings, "respond": { "body": number.to_string() } })
            };
            let listener =
                json!({ "port": 80, "pool": "a", "routes": Value::from_iter(routes.iter().enumerate().map(route)) });
            save(&site.service, &site.file(json!([listener]), json!([])));
            succeed(&site.service, "apply -f lb.yaml");
            for host in ["a.example", "x.a.example", "y.x.a.example", "b.example", "example"] {
                for path in ["/", "/p", "/p/", "/pq", "/p/q", "/p/q/r"] {
                    let first = routes.iter().position(|route| matches(*route, host, path));
                    let answer = ask(&format!("GET {path}"), &format!("Host: {host}")).gist();
                    prop_assert_eq!(answer, first.map_or("a".into(), |number| number.to_string()), "{}{}", host, path);
                }
            }
            Ok(())
        });
        result.unwrap();
    });
}

#[test]
fn weights_share_out_the_requests_and_change_without_a_reload() {
    isolated(|| {
        let site = Site::start();
        let weighted =
            |pools: Value| json!({ "routes": [{ "match": { "path": "/own" }, "pools": ["a"] }, { "pools": pools }] });
        let lb = site.apply(weighted(json!({ "a": 0, "b": 3, "c": 1 })));
        let share_of = |name: &str| (0..400).filter(|_| ask("GET /", "A: b").gist() == name).count();
        // Six standard deviations to either side.
        assert!((248..352).contains(&share_of("b")) && share_of("a") == 0);
        let pids = settled_pids(&lb);
        let load = Load::start(&lb.url());
        site.apply(weighted(json!({ "a": 0, "b": 0, "c": 1 })));
        load.assert_none_failed();
        assert_eq!((share_of("c"), ask("GET /own", "A: b").gist(), haproxy_pids(&lb.id)), (400, "a".into(), pids));
        assert!(succeed(&site.service, "status web").contains("-> c (1)"));

        site.service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 99 }));
        assert_eq!(share_of("c"), 400, "after a reload");
    });
}

#[test]
fn a_redirect_keeps_what_it_does_not_name() {
    isolated(|| {
        let site = Site::start();
        let cases = [
            ("/s", json!({ "scheme": "https" }), "/s/x?q=%20", "302 https://h.example/s/x?q=%20"),
            ("/h", json!({ "host": "new.example", "status": 301 }), "/h?q", "301 http://new.example:8080/h?q"),
            ("/p", json!({ "port": 80 }), "/p", "302 http://h.example/p"),
            ("/o", json!({ "scheme": "https", "port": 8443 }), "/o", "302 https://h.example:8443/o"),
            ("/w", json!({ "path": "/a%20b" }), "/w/x?q", "302 http://h.example:8080/a%20b?q"),
            ("/x/y", json!({ "path_prefix": "/new/" }), "/x/y/z", "302 http://h.example:8080/new/z"),
        ];
        let routes = cases
            .iter()
            .map(|(prefix, redirect, ..)| json!({ "match": { "path_prefix": prefix }, "redirect": redirect }));
        site.apply(json!({ "port": 8080, "routes": Value::from_iter(routes) }));
        for (.., path, expected) in cases {
            assert_eq!(
                exchange(8080, &format!("GET {path} HTTP/1.0\r\nHost: h.example:8080\r\n\r\n")).gist(),
                expected
            );
        }
        assert_eq!(exchange(8080, "GET /s HTTP/1.0\r\n\r\n").gist(), "400", "no host to lead to");
    });
}

#[test]
fn a_rewrite_changes_the_host_and_the_path_and_keeps_the_query() {
    isolated(|| {
        let site = Site::start();
        let _member = Daemon::haproxy(8100, "", "%[req.fhdr(host)] %[url]");
        let route = |prefix, rewrite| json!({ "match": { "path_prefix": prefix }, "rewrite": rewrite });
        let routes = [
            route("/strip/me", json!({ "path_prefix": "/" })),
            route("/swap", json!({ "path_prefix": "/v2", "host": "inner.example" })),
            route("/whole", json!({ "path": "/one" })),
            json!({ "rewrite": { "path_prefix": "/under" } }),
        ];
        let pool = json!({ "name": "echo", "members": ["10.77.0.1:8100"] });
        site.apply_with(json!([{ "port": 80, "pool": "echo", "routes": routes }]), json!([pool]));
        for (path, expected) in [
            ("/strip/me", "h /"),
            ("/strip/me/", "h /"),
            ("/strip/me/x/y?q=1", "h /x/y?q=1"),
            ("/swap", "inner.example /v2"),
            ("/swap/", "inner.example /v2/"),
            ("/swap/x", "inner.example /v2/x"),
            ("/whole/x?q", "h /one?q"),
            ("/other", "h /under/other"),
        ] {
            assert_eq!(ask(&format!("GET {path}"), "Host: h").gist(), expected);
        }
    });
}

#[test]
fn a_routes_rate_limit_leaves_other_routes_alone() {
    isolated(|| {
        let site = Site::start();
        let limited = |path| json!({ "match": { "path": path }, "rate_limit": 2 });
        site.apply(json!({ "routes": [limited("/login"), limited("/search")] }));
        assert_eq!(ask("GET /login", "A: b").status, 200);
        until("the limit is reached", || ask("GET /login", "A: b").status == 429);
        assert_eq!(ask("GET /search", "A: b").status, 200);
        assert!((0..20).all(|_| ask("GET /", "A: b").status == 200));
    });
}

#[test]
fn tls_that_is_passed_through_goes_by_the_name_in_its_handshake() {
    isolated(|| {
        let site = Site::start();
        let _members = [Daemon::tls("git", 8101), Daemon::tls("shop", 8102), Daemon::tls("rest", 8103)];
        let pool = |name, port: u16| json!({ "name": name, "members": [format!("10.77.0.1:{port}")] });
        let routes = json!([
            { "match": { "host": "closed.shop.example" }, "action": "reject" },
            { "match": { "host": "git.example", "source": "10.77.0.0/24" }, "pool": "git" },
            { "match": { "host": "*.shop.example" }, "pools": { "shop": 1, "git": 0 } },
        ]);
        let listener = json!({ "port": 443, "protocol": "https", "pool": "rest", "routes": routes });
        site.apply_with(json!([listener]), json!([pool("git", 8101), pool("shop", 8102), pool("rest", 8103)]));
        let answer =
            |host: &str| sh(&format!("curl -sk -m 20 --resolve {host}:443:{VIP} https://{host} || echo closed"));
        let hosts = ["git.example", "WWW.shop.example", "closed.shop.example", "other.example", VIP];
        assert_eq!(hosts.map(answer), ["git", "shop", "closed", "rest", "rest"]);
    });
}
