use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// The values of one header, as the member has received them.
fn received(path: &str, headers: &str, name: &str) -> Vec<String> {
    let echoed = Answer { head: ask(&format!("GET {path}"), headers).body, status: 0, body: String::new() };
    echoed.headers(name).into_iter().map(String::from).collect()
}

#[test]
fn headers_are_edited_by_the_listener_and_then_by_the_route() {
    isolated(|| {
        let site = Site::start();
        let own = json!({ "set": { "X-Env": "route" }, "remove": ["X-Kept"] });
        let edits =
            json!({ "set": { "X-Env": "prod" }, "add": { "Via": "lb" }, "remove": ["X-Debug", "Content-Type"] });
        let routes = json!([
            { "match": { "headers": { "X-Debug": "own" } }, "request_headers": own, "response_headers": own },
            { "match": { "path": "/away" }, "redirect": { "host": "x.example" } },
        ]);
        site.apply(json!({ "request_headers": edits, "response_headers": edits, "routes": routes }));
        let seen = |debug: &str| {
            let headers = format!("X-Env: forged\r\nVia: client\r\nX-Debug: {debug}\r\nX-Kept: yes");
            ["x-env", "via", "x-debug", "x-kept"].map(|name| received("/echo", &headers, name).join("+"))
        };
        assert_eq!([seen("other"), seen("own")], [["prod", "client+lb", "", "yes"], ["route", "client+lb", "", ""]]);
        let answered = |path: &str, debug: &str| {
            let answer = ask(&format!("GET {path}"), &format!("X-Debug: {debug}"));
            ["x-env", "via", "content-type"].map(|name| answer.headers(name).join("+"))
        };
        let usual = ["prod", "lb", ""];
        assert_eq!(
            [answered("/", "no"), answered("/away", "no"), answered("/", "own")],
            [usual, usual, ["route", "lb", ""]]
        );
    });
}

#[test]
fn forwarded_for_replaces_or_appends() {
    isolated(|| {
        let site = Site::start();
        let seen =
            || ["A: b", "X-Forwarded-For: 192.0.2.9"].map(|sent| received("/echo", sent, "x-forwarded-for").join("+"));
        site.apply(json!({ "forwarded_for": "replace", "insert_headers": ["X-Forwarded-For"] }));
        assert_eq!(seen(), ["10.77.0.1", "10.77.0.1"]);
        site.apply(json!({ "forwarded_for": "append" }));
        assert_eq!(seen(), ["10.77.0.1", "192.0.2.9, 10.77.0.1"]);
    });
}

#[test]
fn pages_come_from_files_and_maintenance_shows_in_the_status() {
    isolated(|| {
        let site = Site::start();
        let page = format!("<p>Désolé, 100%</p>\r\n{}", "x".repeat(60_000));
        site.write("sorry.html", &format!("\u{feff}{page}"));
        site.write("later.json", "{}");
        let listener = json!({
            "port": 80, "pool": "empty", "error_pages": { "503": "sorry.html" }, "response_headers": { "set": { "A": "b".repeat(4_000) } },
            "routes": [{ "match": { "path": "/ping" }, "respond": { "status": 200, "body": "pong" } }],
        });
        site.apply_with(json!([listener]), json!([{ "name": "empty" }]));
        let answer = ask("GET /", "A: b");
        assert_eq!((answer.status, answer.headers("content-type")), (503, vec!["text/html; charset=utf-8"]));
        assert!(answer.body == page && ask("GET /ping", "A: b").gist() == "pong");

        let lb = site.apply(json!({ "routes": [{ "respond": { "status": 503, "file": "later.json" } }] }));
        let answer = ask("GET /", "A: b");
        assert_eq!(
            (answer.status, &*answer.body, answer.headers("content-type")),
            (503, "{}", vec!["application/json"])
        );
        fail(&site.service, "explain web", 4, "refuses every client");
        let kept = sh(&format!("ls {}/proxies/{}/http | grep -c body", site.service.state_dir().display(), lb.id));
        assert_eq!(kept, "1");
    });
}

#[test]
fn text_is_compressed_for_a_client_that_asks() {
    isolated(|| {
        let site = Site::start();
        site.apply(json!({ "compression": true }));
        let get =
            |options: &str| curl(&format!("--include {options} -H 'X-Long: {}' http://{VIP}/echo", "abc".repeat(900)));
        let (compressed, plain) = (get("--compressed"), get(""));
        assert!(compressed.contains("content-encoding: gzip") && compressed.contains("abcabc"), "{compressed}");
        assert!(!plain.contains("content-encoding"), "{plain}");
    });
}

#[test]
fn headers_of_the_stated_size_pass_and_the_size_can_be_raised() {
    isolated(|| {
        let site = Site::start();
        // Ninety small headers and a large one, so that the whole request has this many bytes.
        let status = |bytes: usize| {
            let small: String = (0..90).map(|number| format!("h{number}:1\r\n")).collect();
            let start = format!("GET / HTTP/1.0\r\n{small}big:");
            exchange(80, &format!("{start}{}\r\n\r\n", "x".repeat(bytes - start.len() - 4))).status
        };
        site.apply(json!({}));
        assert!(matches!([14_336, 16_384].map(status), [200, 400 | 431]));
        site.apply(json!({ "max_header_size": 65_536 }));
        assert!(matches!([65_536, 70_000].map(status), [200, 400 | 431]));
    });
}

#[test]
fn large_headers_can_be_added_to_a_message_that_fills_the_buffer() {
    isolated(|| {
        let site = Site::start();
        let large = |name: &str| json!({ "set": { name: "v".repeat(4_000) } });
        let route = json!({ "request_headers": large("C"), "response_headers": large("D") });
        site.apply(json!({ "request_headers": large("A"), "response_headers": large("B"), "routes": [route] }));
        let body = "x".repeat(40_000);
        let answer = exchange(
            80,
            &format!("POST /echo HTTP/1.0\r\nE: {}\r\nContent-Length: 40000\r\n\r\n{body}", "e".repeat(14_000)),
        );
        assert_eq!((answer.status, answer.headers("b").len(), answer.headers("d").len()), (200, 1, 1));
    });
}

#[test]
fn any_text_stays_text_in_headers_paths_queries_and_bodies() {
    isolated(|| {
        let site = Site::start();
        let _member = Daemon::haproxy(8100, "", "%[url] %[req.fhdr(l)]|%[req.fhdr(r)]");
        let pieces = [
            "'", "\"", "#", "$HOME", "${X}", "%", "%[src]", "\\", "\\1", "\\n", "{", "}", "-i", ",", ")", "if", "a  b",
        ];
        let text =
            prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..6).prop_map(|pieces| pieces.concat());
        let texts = (text, "k[#$%&'*+.^`|~!-]{0,4}", "/[%!$&'()*+,;=:@a]{1,6}a");
        let config = Config { cases: 20, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
        let result = TestRunner::new(config).run(&texts, |(text, name, path)| {
            let parameter = name.replace(['&', '#'], "");
            let routes = json!([
                { "match": { "query": { &parameter: text } }, "respond": { "body": text, "content_type": format!("a/{text}") } },
                { "match": { "path": format!("/away{path}") }, "redirect": { "path": path } },
                {
                    "match": { "path_prefix": path }, "rewrite": { "path_prefix": format!("/new{path}") },
                    "request_headers": { "set": { "R": text } }, "response_headers": { "add": { &name: text } },
                },
            ]);
            let listener = json!({
                "port": 80, "pool": "echo", "routes": routes,
                "request_headers": { "set": { "L": text } }, "response_headers": { "set": { &name: text } },
            });
            site.apply_with(json!([listener]), json!([{ "name": "echo", "members": ["10.77.0.1:8100"] }]));

            let passed = ask(&format!("GET {path}/x"), "Host: h");
            prop_assert_eq!(passed.headers(&name), [&text, &text]);
            prop_assert_eq!(passed.gist(), format!("/new{path}/x {text}|{text}"));
            prop_assert_eq!(ask(&format!("GET /away{path}"), "Host: h").gist(), format!("302 http://h{path}"));
            let encoded: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
            let fixed = ask(&format!("GET /?{parameter}={encoded}"), "Host: h");
            prop_assert_eq!(fixed.headers("content-type"), [format!("a/{text}")]);
            prop_assert_eq!(fixed.gist(), text);
            Ok(())
        });
        result.unwrap();
    });
}
