use lbaasd_core::model::{LoadBalancer, Pool, Refusal};
use lbaasd_core::plugin::Action;
use lbaasd_core::testing::{Rig, request};
use serde_json::{Value, json};

use super::*;

const CLEAN: &str = "\
load_balancers:
- name: 网站
  listeners:
  - port: 80
    pool: app
  pools:
  - name: app
    algorithm: LEAST_CONNECTIONS
    monitor: {type: HTTP, expected_codes: '204'}
    members:
    - 10.77.0.1:8080
    - {address: '2001:db8::7', port: 8080, backup: true}
";

/// The only other file is `sorry.html`.
fn read(text: &str) -> Result<Vec<Part>, FileError> {
    let page = || "\u{feff}<p>Désolé</p>\n".into();
    let manifest =
        super::read(text, &|name| (name == "sorry.html").then(page).ok_or(std::io::ErrorKind::NotFound.into()))?;
    Ok([manifest.load_balancers, manifest.networks, manifest.projects].into_iter().flatten().flatten().collect())
}

fn meaning(text: &str) -> Value {
    json!(read(text).unwrap())
}

fn tree() -> Value {
    let members = json!([
        { "id": "m1", "address": "10.77.0.1", "protocol_port": 8080, "weight": 1 },
        { "id": "m2", "address": "2001:DB8:0::7", "protocol_port": 8080, "backup": true },
    ]);
    let monitor =
        json!({ "id": "h", "type": "HTTP", "delay": 5, "timeout": 3, "max_retries": 2, "expected_codes": "204" });
    json!({
        "id": "b", "vip_address": "10.77.0.9", "tags": [],
        "listeners": [{ "id": "l", "protocol": "HTTP", "protocol_port": 80, "default_pool_id": "p" }],
        "pools": [{
            "id": "p", "name": "app", "protocol": "HTTP", "lb_algorithm": "LEAST_CONNECTIONS",
            "members": members, "healthmonitor": monitor,
        }],
    })
}

fn plan(text: &str) -> Result<Plan, FileError> {
    Plan::new(&read(text)?[0], Some(&Part::of_tree(&tree(), "网站")))
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "  # why\n\n"),
        format!("\u{feff}---\n{CLEAN}"),
        format!("x-port: &port 80\n{}", CLEAN.replace("port: 80\n", "port: *port\n")),
        CLEAN.replace("port: 80\n", "Protocol-Port: \"80\"\n    protocol: hTTp\n"),
        CLEAN.replace("LEAST_CONNECTIONS", "least-connections").replace("'204'", "204").replace("true", "Yes"),
        CLEAN.replace("10.77.0.1:8080", "{address: 10.77.0.1, port: 8080, weight: 1, name: ''}"),
        format!("{:#}", json!({ "load_balancers": meaning(CLEAN) })).replace("  ", "\t"),
    ];
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(CLEAN), "{variant}");
    }
}

#[test]
fn a_mistake_names_its_line_and_the_likely_fix() {
    let cases = [
        ("listeners:", "listners:", 3, "did you mean 'listeners'?"),
        ("  listeners:", "  topology: single\n  copies: 3\n  listeners:", 4, "needs a 'topology' of active_active"),
        ("port: 80\n", "port: 80000\n", 4, "from 1 to 65535"),
        ("port: 80\n", "name: x\n", 4, "lacks 'port'"),
        ("pool: app", "pool: apps", 5, "did you mean 'app'?"),
        ("pool: app", "pool: app\n    pool: app", 6, "given twice"),
        ("pool: app", "pool: app\n  - {port: 80, protocol: tcp}", 6, "already on line 4"),
        ("algorithm: LEAST_CONNECTIONS", "protocol: udp", 8, "set the pool's 'protocol'"),
        ("pool: app", "policies: [{action: reject, pool: app}]", 5, "remove it"),
        ("pool: app", "rutes: []", 5, "did you mean 'routes'?"),
        ("pool: app", "routes: [{match: {path: /a}}]", 5, "needs 'pool', 'pools', 'redirect' or 'respond'"),
        ("pool: app", "routes: [{pool: app, respond: {}}]", 5, "both 'pool' and 'respond'"),
        ("pool: app", "routes:\n    - match:\n      pool: app", 6, "needs settings under it"),
        ("pool: app", "routes: [{path: /a, pool: app}]", 5, "belongs under the route's 'match'"),
        ("pool: app", "routes: [{matches: {}, pool: app}]", 5, "did you mean 'match'?"),
        ("pool: app", "routes:\n    - pool: app\n      match: {prefix_path: /a}", 7, "'match' has no 'prefix_path'"),
        ("pool: app", "routes: [{match: {host: 'https://a.example'}, pool: app}]", 5, "with no scheme or port"),
        ("pool: app", "routes: [{match: {host: []}, pool: app}]", 5, "must not be empty"),
        ("pool: app", "routes: [{match: {path: api}, pool: app}]", 5, "must start with '/'"),
        ("pool: app", "routes: [{match: {path_regex: '('}, pool: app}]", 5, "not a regular expression"),
        ("pool: app", "routes: [{match: {source: lan}, pool: app}]", 5, "such as 192.0.2.0/24"),
        ("pool: app", "routes: [{pools: {app: 9, apq: 1}}]", 5, "did you mean 'app'?"),
        ("pool: app", "routes: [{match: {path: /a}, rewrite: {path_prefix: /}, pool: app}]", 5, "give a whole 'path'"),
        ("pool: app", "protocol: https\n    routes: [{match: {path: /a}, pool: app}]", 6, "cannot see 'path'"),
        ("pool: app", "policies: [{action: reject}]\n    routes: []", 6, "not both"),
        ("pool: app", "request_headers: {set: {Host: a}}", 5, "a route's 'rewrite' does that"),
        ("pool: app", "error_pages: {503: gone.html}", 5, "cannot read gone.html"),
        ("pool: app", "error_pages: {404: sorry.html}", 5, "must be one of 400, 403"),
        ("pool: app", "certificates: [sorry.html]", 5, "sorry.html holds no certificate"),
        ("pool: app", "certificates: [{certificate: sorry.html, keys: a}]", 5, "did you mean 'key'?"),
        ("pool: app", "certificate: www.pem", 5, "name files under 'certificates'"),
        ("    algorithm", "\talgorithm", 8, "indent with spaces"),
        ("    members:", "  members:", 10, "check the indentation"),
        ("10.77.0.1:8080", "10.77.0.300:8080", 11, "such as 192.0.2.7:80"),
        ("10.77.0.1:8080", "backend", 11, "app.example:80"),
        ("10.77.0.1:8080", "{srv: _web._tcp.example, port: 80}", 11, "or only 'srv'"),
        ("pool: app", "routes: [{match: {path: /café}, pool: app}]", 5, "written as %XX"),
        ("pool: app", "routes: [{match: {path_prefix: /api/*}, pool: app}]", 5, "without the '*'"),
        ("pool: app", "routes: [{match: {host: *.a.example}, pool: app}]", 5, "put a wildcard in quotes"),
        ("pool: app", "routes: [{redirect: https}]", 5, "An example: redirect: {scheme: https"),
        ("pool: app", "request_headers: {X-Env: prod}", 5, "{set: {X-Env: prod}"),
        ("pool: app", "protocol: tcp\n    routes: [{pool: app}]", 6, "a TCP listener cannot have 'routes'"),
        ("pool: app", "acme: ['*.shop.example']", 5, "with no wildcard"),
        ("网站", "网站\n  address: 10.77.0.8", 3, "cannot be changed"),
        ("网站", "\"a\\e[2J\"", 2, "control characters"),
        (CLEAN, "", 1, "'load_balancers:'"),
    ];
    for (right, wrong, line, fix) in cases {
        let mistake = plan(&CLEAN.replace(right, wrong)).unwrap_err();
        assert!(mistake.line == line && mistake.words.contains(fix), "{wrong}: {mistake}");
    }
}

#[test]
fn a_refusal_is_laid_at_the_line_of_its_field() {
    let mistake = read(CLEAN).unwrap()[0].blame("Invalid input: 'pools[0].members[1].protocol_port' is wrong");
    assert_eq!(mistake.to_string(), "line 12: 'port' is wrong");
}

#[test]
fn an_export_reads_back_the_same_whatever_the_names() {
    for name in ["007", "no", "true", "null", "~", "1.10", "0x10", "a: b #c", " Ünï ", "[x]", "a\u{202e}b"] {
        let mut tree = tree();
        tree["description"] = "two\r\n\tlines\n".into();
        let present = Part::of_tree(&tree, name);
        let file = Manifest { load_balancers: Some(vec![present.clone()]), ..Manifest::default() }.yaml().unwrap();
        let wanted = &read(&file).unwrap()[0];
        assert_eq!((wanted.name(), Plan::new(wanted, Some(&present)).unwrap().diff), (name, vec![]), "{file}");
    }
}

#[test]
fn a_plan_sends_only_what_differs() {
    assert_eq!(plan(CLEAN).unwrap().diff, [""; 0]);
    let plan = plan(&CLEAN.replace("0.1:8080", "0.2:8080").replace(", backup: true", "")).unwrap();
    let members = json!([{ "address": "10.77.0.2", "protocol_port": 8080 }, { "id": "m2", "backup": null }]);
    assert_eq!(plan.body, json!({ "pools": [{ "id": "p", "members": members }] }));
    let diff = [
        "  load balancer 网站",
        "    pool app",
        "-     member 10.77.0.1:8080",
        "+     member 10.77.0.2:8080",
        "~     member [2001:db8::7]:8080: backup true -> false",
    ];
    assert_eq!(plan.diff, diff);
}

#[test]
fn a_tree_cannot_reach_another_load_balancers_parts() {
    let mut rig = Rig::with_agent();
    let own = rig.load_balancer(json!({}));
    let other = rig.load_balancer(json!({}));
    let pool = json!({ "loadbalancer_id": other, "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" });
    let pool = rig.run::<Pool>(Action::CreatePool(request(pool))).unwrap();
    let changes = request(json!({ "name": "changed", "pools": [{ "id": pool, "name": "taken" }] }));
    let refusal = rig.run::<LoadBalancer>(Action::UpdateTree(own, changes));
    assert!(matches!(&refusal, Err(Refusal::Invalid { field, .. }) if field == "pools[0].id"), "{refusal:?}");
}

#[test]
fn a_small_file_cannot_stand_for_a_huge_one() {
    let level = |at: usize| format!("x-{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9));
    let cases = [
        (format!("x-0: &a0 a\n{}", (1..12).map(level).collect::<String>()), "at most 250000 values"),
        (format!("x-a: &a {}\nx-b: [{}]", "a".repeat(1 << 16), "*a,".repeat(1 << 12)), "at most 16 MiB"),
        (format!("x-a: {}", "[".repeat(100_000)), "at most 32 levels"),
        (format!("x-a:\n{}a", "- ".repeat(100_000)), "at most 32 levels"),
    ];
    for (file, limit) in cases {
        let mistake = read(&file).unwrap_err();
        assert!(mistake.words.contains(limit), "{file:.50}: {mistake}");
    }
}

#[test]
fn one_anchor_may_serve_many_members() {
    let members = (1..200).map(|port| format!("    - {{<<: *usual, port: {port}}}\n")).collect::<String>();
    let file = format!("x-usual: &usual {{address: 192.0.2.1}}\n{CLEAN}{members}");
    assert_eq!(meaning(&file)[0]["pools"][0]["members"][200], "192.0.2.1:199");
}

#[test]
fn a_mistake_quotes_only_the_start_of_something_long() {
    let long = "a".repeat(900);
    for wrong in [format!("{long}: 1"), CLEAN.replace("algorithm", &long), CLEAN.replace("LEAST_CONNECTIONS", &long)] {
        assert!(!read(&wrong).unwrap_err().words.contains(&long[..100]));
    }
}

#[test]
fn a_file_can_set_all_that_a_request_can_change() {
    use lbaasd_core::api::*;

    let requests = [
        (Kind::LoadBalancer, field_names::<LoadBalancerChanges>()),
        (Kind::Listener, field_names::<ListenerChanges>()),
        (Kind::Policy, field_names::<PolicyChanges>()),
        (Kind::Rule, field_names::<RuleChanges>()),
        (Kind::Pool, field_names::<PoolChanges>()),
        (Kind::Member, field_names::<MemberChanges>()),
        (Kind::Monitor, field_names::<MonitorChanges>()),
    ];
    for (kind, mut fields) in requests {
        // A file gives a policy's position by the order of its list, and `certificates` by the names of files.
        fields.retain(|field| {
            !["position", "certificates"].contains(field)
                && kind.settings().iter().all(|setting| setting.field != *field)
        });
        assert_eq!(fields, [""; 0], "add these of a {} to settings.rs", kind.noun());
    }
}

fn with_listener(settings: &str) -> String {
    format!(
        "load_balancers: [{{name: a, listeners: [{{port: 80, {settings}}}], pools: [{{name: app}}, {{name: new}}]}}]"
    )
}

#[test]
fn a_route_is_a_policy() {
    let routes = "pool: app, routes: [
        {match: {host: '*.Shop.example', path_prefix: /api, method: [get, HEAD]}, pools: {app: 95, new: 5}},
        {match: {headers: {User-Agent: a b}, query: {v: 2}, source: 192.0.2.7}, request_headers: {set: {X-Id: 7}}},
        {respond: {status: 503, file: sorry.html}}]";
    let policies = r#"pool: app, policies: [
        {action: redirect_to_pools, pools: {new: 5, app: 95}, rules: [
            {type: host_name, compare_type: ends_with, value: .shop.example},
            {type: path, compare_type: path_prefix, value: /api}, {type: method, value: 'GET,HEAD'}]},
        {action: redirect_to_pool, pool: app, request_headers: {set: {X-Id: '7'}}, rules: [
            {type: header, key: User-Agent, value: '"a b"'}, {type: query, key: v, value: '2'},
            {type: source_address, value: 192.0.2.7/32}]},
        {action: respond, respond: {status: 503, body: "<p>Désolé</p>\n", content_type: text/html; charset=utf-8},
         rules: [{type: source_address, value: '0.0.0.0/0,::/0'}]}]"#;
    let [routes, policies] = [routes, policies].map(|it| read(&with_listener(&it.replace("\n        ", " "))).unwrap());
    assert_eq!(Plan::new(&routes[0], None).unwrap().body, Plan::new(&policies[0], None).unwrap().body);
    let exported = &json!(policies)[0]["listeners"][0]["routes"];
    let first = json!({ "host": "*.shop.example", "path_prefix": "/api", "method": ["GET", "HEAD"] });
    assert_eq!(exported[0], json!({ "match": first, "pools": { "app": 95, "new": 5 } }));
    assert!(exported[2]["match"].is_null() && exported[2]["rules"].is_null(), "{exported}");
}

#[test]
fn policies_that_octavia_could_hold_are_exported_as_policies() {
    let listener = &meaning(&with_listener("routes: [{match: {path: /a}, pool: app}]"))[0]["listeners"][0];
    assert_eq!(listener["policies"][0]["rules"], json!([{ "type": "PATH", "value": "/a" }]));
}

#[test]
fn a_pool_with_no_protocol_takes_its_listeners() {
    let protocol = |file: String| meaning(&file)[0]["pools"][0]["protocol"].take();
    for listener in ["TCP", "HTTPS", "UDP", "SCTP", "HTTP"] {
        assert_eq!(protocol(with_listener(&format!("protocol: {listener}, pool: app"))), listener);
    }
    let tcp = with_listener("protocol: tcp, pool: app");
    assert_eq!(protocol(tcp.replace("{name: app}", "{name: app, protocol: http}")), "HTTP");
    assert_eq!(protocol(tcp.replace("{name: app}", "{name: app, session_persistence: http_cookie}")), "HTTP");
    assert_eq!(protocol(tcp.replace("}], pools", "}, {port: 81, pool: app}], pools")), "HTTP");
}

#[test]
fn a_policy_that_never_matches_gets_a_warning() {
    let warnings =
        |settings| Vec::from_iter(read(&with_listener(settings)).unwrap()[0].warnings().into_iter().map(|it| it.words));
    assert!(warnings("policies: [{action: reject}]")[0].contains("matches no request"));
    assert!(warnings("routes: [{pool: app}, {match: {path: /a}, pool: new}]")[0].contains("those after it get none"));
    assert_eq!(warnings("routes: [{match: {path: /a}, pool: new}, {pool: app}]"), [""; 0]);
}

#[test]
fn members_by_name_are_among_the_members_in_a_file_and_apart_in_a_request() {
    let members =
        "[App.internal.:8080, {srv: _web._tcp.internal}, 192.0.2.1:80, {address: spare, port: 81, backup: yes}]";
    let file = format!("load_balancers: [{{name: a, pools: [{{name: app, members: {members}}}]}}]");
    let spare = json!({ "address": "spare", "port": 81, "backup": true });
    let srv = json!({ "srv": "_web._tcp.internal" });
    assert_eq!(meaning(&file)[0]["pools"][0]["members"], json!(["192.0.2.1:80", "app.internal:8080", spare, srv]));
    let sent = &Plan::new(&read(&file).unwrap()[0], None).unwrap().body["pools"][0];
    assert_eq!(sent["member_names"], json!([{ "address": "app.internal", "port": 8080 }, spare, srv]));
    assert_eq!(sent["members"].as_array().unwrap().len(), 1);
}

#[test]
fn a_diff_shows_no_bgp_password_however_many_peers_there_are() {
    let network = |peers: u8, password: &str| {
        let peer = |number| format!("{{address: 192.168.5.{number}, asn: 65000, password: {password}}}, ");
        let peers = String::from_iter((1..=peers).map(peer));
        let bgp = format!("{{over: lan, asn: 65001, peers: [{peers}]}}");
        read(&format!("networks: [{{name: public, subnet: 203.0.113.0/24, bgp: {bgp}}}]")).unwrap().remove(0)
    };
    for peers in [1, 8] {
        let (old, new) = (network(peers, "secret-1"), network(peers, "secret-2"));
        for present in [None, Some(&old)] {
            let diff = Plan::new(&new, present).unwrap().diff.concat();
            assert!(diff.contains("bgp") && !diff.contains("secret"), "{diff}");
        }
    }
}
