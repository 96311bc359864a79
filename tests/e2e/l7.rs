//! L7 policies and rules, each tried with a request that matches and one that does not.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

struct Site {
    service: Service,
    lb: Balancer,
    other_pool: String,
    _members: [Backend; 2],
}

impl Site {
    fn start() -> Self {
        let (service, usual, other) = (Service::start(), Backend::start("usual"), Backend::start("other"));
        let lb = service.simple(json!({}), json!({}), &[&usual]);
        let pool = json!({ "loadbalancer_id": lb.id, "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": [other.member()] });
        Self { other_pool: text(&service.create("pools", pool)["id"]), service, lb, _members: [usual, other] }
    }

    /// It leads to the other pool, unless the fields differ.
    fn policy(&self, fields: Value, rules: Value) -> String {
        let base = json!({ "listener_id": self.lb.listener, "action": "REDIRECT_TO_POOL", "redirect_pool_id": self.other_pool, "rules": rules });
        let policy = self.service.add("l7policies", with(base, fields));
        self.service.settle(&self.lb);
        policy
    }

    /// Sends the bytes as they are. Returns a 200's body, or else the status and any location.
    fn ask(&self, path: &str, header: &str) -> String {
        let mut stream = std::net::TcpStream::connect((self.lb.vip, 80)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n{header}\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        let location = answer.lines().find_map(|line| line.strip_prefix("location:")).unwrap_or_default();
        if &answer[9..12] == "200" {
            answer.lines().last().unwrap().into()
        } else {
            format!("{}{location}", &answer[9..12])
        }
    }
}

fn rule(kind: &str, comparison: &str, value: &str) -> Value {
    json!({ "type": kind, "compare_type": comparison, "value": value })
}

#[test]
fn every_type_and_comparison_matches_what_it_should_and_the_opposite_when_inverted() {
    isolated(|| {
        let site = Site::start();
        // Each comparison with its value, a text that matches, and one that nearly does.
        let comparisons = [
            ("EQUAL_TO", "abc", "abc", "abcd"),
            ("STARTS_WITH", "ab", "abc", "cab"),
            ("ENDS_WITH", "bc", "abc", "bca"),
            ("CONTAINS", "bc", "abcd", "acbd"),
            ("REGEX", "a[0-9]+c$", "a12c", "a12cd"),
        ];
        let mut cases = Vec::new();
        for (comparison, value, matching, other) in comparisons {
            let headers = |header: fn(&str) -> String| [matching, other].map(|text| ("/".to_owned(), header(text)));
            let keyed = |kind| with(rule(kind, comparison, value), json!({ "key": "Key" }));
            let slash = if matches!(comparison, "EQUAL_TO" | "STARTS_WITH") { "/" } else { "" };
            cases.push((
                rule("HOST_NAME", comparison, value),
                headers(|text| format!("Host: {}:80", text.to_uppercase())),
            ));
            cases.push((keyed("HEADER"), headers(|text| format!("X: abc\r\nkey: {text}"))));
            cases.push((keyed("COOKIE"), headers(|text| format!("Cookie: x=abc; Key={text}"))));
            cases.push((
                rule("PATH", comparison, &format!("{slash}{value}")),
                [matching, other].map(|text| (format!("/{text}?abc"), "X: y".into())),
            ));
        }
        let hosts = ["Host: a.x:81", "Host: c.x:81"].map(|header| ("/".to_owned(), header.to_owned()));
        cases.push((rule("HOST_NAME", "REGEX", r"^(?:a|b)\.x$"), hosts.clone()));
        cases.push((rule("HOST_NAME", "EQUAL_TO", "a.x:81"), hosts));
        let paths = |paths: [&str; 2]| paths.map(|path| (path.to_owned(), "X: y".to_owned()));
        cases.push((rule("FILE_TYPE", "EQUAL_TO", "jpg"), paths(["/a/b.jpg?x", "/a.jpg/bjpg"])));
        cases.push((rule("FILE_TYPE", "REGEX", "^jpe?g$"), paths(["/a.b/c.d.jpeg", "/a.b/jpeg"])));
        cases.push((rule("FILE_TYPE", "REGEX", r"\.png"), paths(["/c.png", "/a.png/c.gif"])));

        for (rule, requests) in cases {
            let policy = site.policy(json!({}), json!([rule]));
            let answers = || requests.each_ref().map(|(path, header)| site.ask(path, header));
            assert_eq!(answers(), ["other", "usual"], "{rule}");
            let id = text(&site.service.show(&policy)["rules"][0]["id"]);
            site.service.change(&site.lb, &format!("{policy}/rules/{id}"), json!({ "invert": true }));
            assert_eq!(answers(), ["usual", "other"], "inverted {rule}");
            site.service.delete(&policy);
        }
    });
}

#[test]
fn the_first_policy_whose_rules_all_match_decides_whatever_its_action() {
    isolated(|| {
        let site = Site::start();
        let under = |prefix| json!([rule("PATH", "STARTS_WITH", prefix)]);
        site.policy(json!({ "action": "REJECT" }), json!([]));
        let to_pool =
            site.policy(json!({}), json!([rule("PATH", "STARTS_WITH", "/a"), rule("PATH", "ENDS_WITH", "z")]));
        site.policy(json!({ "action": "REDIRECT_TO_URL", "redirect_url": "https://x.example/a%20b", "redirect_http_code": 308 }), under("/au"));
        site.policy(json!({ "action": "REDIRECT_PREFIX", "redirect_prefix": "https://y.example" }), under("/ap"));
        let reject = site.policy(json!({ "action": "REJECT" }), under("/a"));
        let answers = || ["/auz", "/au", "/ap?q", "/a", "/z"].map(|path| site.ask(path, "X: y"));
        assert_eq!(answers(), ["other", "308 https://x.example/a%20b", "302 https://y.example/ap?q", "403", "usual"]);

        site.service.change(&site.lb, &reject, json!({ "position": 1 }));
        assert_eq!(answers(), ["403", "403", "403", "403", "usual"]);
        site.service.change(&site.lb, &reject, json!({ "admin_state_up": false }));
        site.service.change(&site.lb, &format!("pools/{}", site.other_pool), json!({ "admin_state_up": false }));
        assert_eq!((site.ask("/az", "X: y"), site.ask("/a", "X: y")), ("503".into(), "usual".into()));
        site.service.change(&site.lb, &to_pool, json!({ "redirect_url": "http://z.example" }));
        assert_eq!(site.ask("/az", "X: y"), "302 http://z.example");
    });
}

/// They take many lines of haproxy's configuration. Some have two ways to match, and some a value that is a brace.
#[test]
fn each_of_the_most_rules_that_a_policy_may_have_counts() {
    isolated(|| {
        let site = Site::start();
        let headers =
            Vec::from_iter((0..50).map(|index| (format!("h{index}"), ["}", "{", "||", "or", "x"][index % 5])));
        let of_header =
            |(name, value): &(String, &str)| with(rule("HEADER", "EQUAL_TO", value), json!({ "key": name }));
        let not_secret = with(rule("PATH", "PATH_PREFIX", "/a/b/secret"), json!({ "invert": true }));
        let of_path = [rule("PATH", "PATH_PREFIX", "/a"), rule("PATH", "PATH_PREFIX", "/a/b"), not_secret];
        site.policy(json!({}), headers.iter().map(of_header).chain(of_path).collect());
        let ask = |path, left_out| {
            let lines = headers.iter().enumerate().filter(|(index, _)| *index != left_out);
            site.ask(path, &Vec::from_iter(lines.map(|(_, (name, value))| format!("{name}: {value}"))).join("\r\n"))
        };
        assert_eq!(["/a/b", "/a/b/c"].map(|path| ask(path, 50)), ["other"; 2]);
        assert_eq!(["/a", "/a/bc", "/a/b/secret", "/a/b/secret/c"].map(|path| ask(path, 50)), ["usual"; 4]);
        for left_out in 0..50 {
            assert_eq!(ask("/a/b", left_out), "usual", "{left_out}");
        }
    });
}

#[test]
fn any_text_reaches_the_wire_as_it_was_typed() {
    isolated(|| {
        let site = Site::start();
        let policy = site.policy(json!({}), json!([with(rule("HEADER", "EQUAL_TO", "x"), json!({ "key": "x" }))]));
        let rule = format!("{policy}/rules/{}", text(&site.service.show(&policy)["rules"][0]["id"]));
        let pieces = prop::sample::select(vec![
            "'", "\"", "#", "$HOME", "${X}", "%", "%[src]", "\\", "\\n", "{", "}", "-i", ",", ")", "if", "!", "a",
        ]);
        let texts = (
            prop::collection::vec(pieces, 1..6).prop_map(|pieces| pieces.concat()),
            "k[#$%&'*+.^`|~!-]{0,4}",
            any::<bool>(),
        );
        let config = Config { cases: 40, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
        let result = TestRunner::new(config).run(&texts, |(text, key, with_space)| {
            let (sent, value) = if with_space {
                (format!("{text} {text}"), format!("\"{text} {text}\""))
            } else {
                (text.clone(), text.clone())
            };
            site.service.update(&rule, json!({ "key": key, "value": value }));
            site.service.change(&site.lb, &policy, json!({ "redirect_url": format!("http://x.example/{text}") }));
            prop_assert_eq!(site.ask("/", &format!("{key}: {sent}")), format!("302 http://x.example/{text}"));
            prop_assert_eq!(site.ask("/", &format!("{key}: {sent}x")), "usual");
            Ok(())
        });
        result.unwrap();
    });
}
