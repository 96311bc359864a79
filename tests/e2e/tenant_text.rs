//! Awkward text in every field that takes any, and then all that lbaasd writes.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use nix::sys::signal::SIGKILL;

use crate::support::*;

/// Wherever this shows, the text has got to.
const MARK: &str = "zq9";
const LABEL: &str = "zq9 '\" \\n\\ $HOME `id` %[src] %s {{7*7}} #; } <script>document.title='x'</script><img src=x> \
                     '); DROP TABLE records; -- $1 \u{202e}\u{2066}\u{200f}\u{2028} é";
const FORGED_LINE: &str = "\nzq9 forged\r\n";
/// Only visible ASCII may go into a URL.
const IN_URL: &str = r#"/zq9'"\x41\$HOME${HOME}%[src]%%#{};<script>"#;
const IN_RULE: &str = r#"zq9'"\x41\$HOME%[src]#};-f"#;
const TOKEN: &str = "zq9!#$%&'*+-.^_`|~";
const STEERING: [char; 8] = ['\r', '\0', '\x1b', '\u{9b}', '\u{202e}', '\u{2066}', '\u{200f}', '\u{2028}'];
const NEUTRON: &str = "/network/v2.0";

fn labelled(fields: Value) -> Value {
    with(json!({ "name": LABEL, "description": format!("{LABEL}{FORGED_LINE}"), "tags": [LABEL] }), fields)
}

/// Makes one of each resource that has free text. Returns the load balancer, and the paths of all.
fn populate(api: &Api, subnet: &str, member: &Backend, more: Value) -> (Balancer, Vec<String>) {
    let mut paths = Vec::new();
    let mut add = |collection: &str, fields: Value| {
        paths.push(api.add(collection, fields));
        id_of(paths.last().unwrap()).to_owned()
    };
    let briefly = |fields| with(json!({ "name": LABEL, "tags": [LABEL] }), fields);
    let network = add(&format!("{NEUTRON}/networks"), labelled(json!({})));
    add(&format!("{NEUTRON}/subnets"), labelled(json!({ "network_id": network, "cidr": "192.0.2.0/24" })));
    add(
        &format!("{NEUTRON}/ports"),
        labelled(json!({ "network_id": network, "device_id": LABEL, "device_owner": LABEL })),
    );
    add(&format!("{NEUTRON}/routers"), labelled(json!({})));
    let group = add(&format!("{NEUTRON}/security-groups"), labelled(json!({})));
    let ingress = json!({ "security_group_id": group, "direction": "ingress", "description": LABEL });
    add(&format!("{NEUTRON}/security-group-rules"), ingress);
    add("/identity/v3/projects", json!({ "name": LABEL, "description": LABEL }));
    add("/identity/v3/users", json!({ "name": LABEL, "description": LABEL, "email": LABEL, "password": LABEL }));

    let lb = add("loadbalancers", labelled(with(json!({ "vip_subnet_id": subnet, "vip_sg_ids": [group] }), more)));
    let [_, web] = ["UDP", "HTTP"].map(|protocol| {
        let is_web = protocol == "HTTP";
        let listener = json!({ "loadbalancer_id": lb, "protocol": protocol, "protocol_port": 80, "access_log": is_web });
        let listener = add("listeners", labelled(listener));
        let sticky = is_web.then(|| json!({ "type": "APP_COOKIE", "cookie_name": TOKEN }));
        let pool = json!({ "listener_id": listener, "protocol": protocol, "lb_algorithm": "ROUND_ROBIN", "session_persistence": sticky });
        let pool = add("pools", labelled(pool));
        add(&format!("pools/{pool}/members"), briefly(member.member()));
        if is_web {
            add("healthmonitors", briefly(monitor("HTTP", json!({ "pool_id": pool, "url_path": IN_URL.replace(['"', '<', '>'], ""), "delay": 9 }))));
        }
        listener
    });
    for (kind, action, field) in
        [("HEADER", "REDIRECT_TO_URL", "redirect_url"), ("COOKIE", "REDIRECT_PREFIX", "redirect_prefix")]
    {
        let policy = add(
            "l7policies",
            labelled(json!({ "listener_id": web, "action": action, field: format!("http://a{IN_URL}") })),
        );
        let value = if kind == "COOKIE" { TOKEN } else { IN_RULE };
        let rule = json!({ "type": kind, "compare_type": "EQUAL_TO", "key": TOKEN, "value": value, "tags": [LABEL] });
        add(&format!("l7policies/{policy}/rules"), rule);
    }
    let secret =
        api.expect(201, "POST", "/key-manager/v1/secrets", json!({ "name": LABEL, "algorithm": LABEL, "mode": LABEL }));
    paths.push(format!("/key-manager/v1/secrets/{}", id_of(&text(&secret["secret_ref"]))));
    let lb = Balancer { listener: web, ..Balancer::from(&api.show(&format!("loadbalancers/{lb}"))) };
    api.settle(&lb);
    (lb, paths)
}

fn ask(lb: &Balancer, path: &str, header: &str) -> String {
    let mut stream = TcpStream::connect((lb.vip, 80)).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n{header}\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[track_caller]
fn assert_steers_nothing(output: &str) {
    assert!(output.contains(MARK), "the text did not get here: {output}");
    let line = output.split('\n').find(|line| line.contains(STEERING) || line.starts_with("zq9 forged"));
    assert_eq!(line, None);
}

#[test]
fn text_stays_text_in_haproxy_nftables_and_keepalived() {
    isolated(|| {
        let (cluster, member) = (Cluster::start(), Backend::start("member"));
        let flavor = cluster.show(&cluster.pair(json!({})).path())["flavor_id"].take();
        let (lb, _) = populate(&cluster, &cluster.subnet, &member, json!({ "flavor_id": flavor }));
        until("the pair serves", || fetch(&lb.url()).is_ok());

        let location = |header: String| {
            ask(&lb, "/x", &header).lines().find_map(|line| line.strip_prefix("location: ").map(String::from))
        };
        assert_eq!(location(format!("{TOKEN}: {IN_RULE}")), Some(format!("http://a{IN_URL}")));
        assert_eq!(location(format!("Cookie: {TOKEN}={TOKEN}")), Some(format!("http://a{IN_URL}/x")));
        assert_eq!(location(format!("{TOKEN}: {}", IN_RULE.replace(r"\x41", "A"))), None);

        for host in cluster.copies(&lb).into_iter().map(|host| &cluster.hosts[host]) {
            let read = |script: &str| host.sh(&script.replace("ID", &lb.id));
            let rules = eventually("the rules are loaded", || {
                Some(read("ip netns exec qlbaas-ID nft list ruleset"))
                    .filter(|it| it.contains("dnat") && it.contains("spoofing"))
            });
            for written in
                [rules, read("cat state/keepalived/ID/keepalived.conf"), read("ip -details link; nft list ruleset")]
            {
                assert!(!written.contains(MARK), "{written}");
            }
            let haproxy = read("cat state/proxies/ID/haproxy.cfg");
            assert!(haproxy.contains(MARK) && !haproxy.contains("DROP TABLE"), "{haproxy}");
        }
    });
}

#[test]
fn text_stays_text_in_both_stores_logs_metrics_and_the_terminal() {
    isolated(|| {
        let (mut service, member) = (Service::start_with("log_level = 'debug'", &[]), Backend::start("member"));
        let (lb, paths) = populate(&service, &service.subnet, &member, json!({}));

        // What must be refused comes back in an error, and goes to the log.
        let refused = format!("{MARK}\x1b[2J\u{9b}\0{FORGED_LINE}");
        for path in &paths[..paths.len() - 1] {
            let method = if path.starts_with("/identity") { "PATCH" } else { "PUT" };
            for fields in [json!({ "name": refused }), json!({ "description": refused }), json!({ &refused: 1 })] {
                let status =
                    service.call(method, path, json!({ wrapper(path.rsplit_once('/').unwrap().0): fields })).status;
                assert!((400..500).contains(&status), "{path} {fields}: {status}");
            }
        }
        let mut raw = TcpStream::connect(ORIGIN.trim_start_matches("http://")).unwrap();
        write!(raw, "POST /{MARK}\u{202e}\u{2028}\u{200f} HTTP/1.0\r\n\r\n").unwrap();
        assert!(std::io::read_to_string(raw).unwrap().contains(" 404 "));
        assert_steers_nothing(&service.log());

        let sheet = text(&service.get("/metrics"));
        let name = format!("name=\"{}\"", LABEL.replace('\\', r"\\").replace('"', "\\\""));
        assert!(sheet.contains(&name), "{sheet}");
        assert!(sheet.lines().all(|line| line.starts_with("lbaasd_") || line.starts_with("# ")), "{sheet}");

        let run = |words: &[&str]| {
            let mut command = lbaasd();
            command.env("OS_CLIENT_CONFIG_FILE", service.state_dir().join("clouds.yaml"));
            let output = command.args(words).args(["--cloud", "lbaasd"]).output().unwrap();
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
        };
        for path in [format!("/{MARK}\u{202e}\u{9b}\x1b"), format!("/{MARK}$HOME%1b[2J")] {
            ask(&lb, &path, "A: b");
        }
        until("the request is logged", || run(&["logs", &lb.id]).contains(MARK));
        for words in [&["status"][..], &["status", &lb.id], &["explain", LABEL], &["logs", &lb.id], &["export"]] {
            assert_steers_nothing(&run(words));
            assert_steers_nothing(&run(&[words, &["--json"]].concat()));
        }
        assert_steers_nothing(&run(&["import", "--dry-run", "--to", "lbaasd"]));
        let file = service.folder.path().join("exported.yaml");
        fs::write(&file, run(&["export"])).unwrap();
        let apply = || run(&["apply", "--dry-run", "-f", file.to_str().unwrap()]);
        assert!(apply().starts_with("Nothing to change."), "{}", apply());
        service.change(&lb, &lb.path(), json!({ "description": "plain" }));
        assert_steers_nothing(&apply());

        let texts = |api: &Api| {
            let view = |path: &String| if path.starts_with("/key") { api.get(path) } else { api.show(path) };
            let fields = ["name", "description", "tags", "device_id", "email", "mode", "key", "value", "url_path"];
            Vec::from_iter(paths.iter().map(view).map(|view| fields.map(|field| view[field].clone())))
        };
        let before = texts(&service);
        assert!(
            before.iter().all(|fields| fields.contains(&json!(LABEL)) || fields[2] == json!([LABEL])),
            "{before:?}"
        );
        service.stop(SIGKILL);
        let url = PostgresServer::start().url();
        output_of(lbaasd().args(["db", "copy"]).arg(service.state_dir().join("lbaasd.db")).arg(&url));
        let key = service.state_dir().join("key");
        for flags in [&[][..], &["--database", &url, "--key-file", key.to_str().unwrap()]] {
            service.launch(flags);
            assert_eq!(texts(&service), before);
            service.stop(SIGKILL);
        }
    });
}

#[test]
fn text_stays_text_in_the_dashboard() {
    isolated(|| {
        Browser::keep_addresses_still();
        let (service, member) = (Service::start(), Backend::start("member"));
        populate(&service, &service.subnet, &member, json!({}));
        let browser = Browser::open();
        browser.await_focus("[name=user]");
        browser.press(&["admin", TAB, &service.password(), TAB, "admin", ENTER]);
        let assert_is_text = |selector: &str| {
            browser.await_text(selector, "<script>document.title='x'</script><img src=x>");
            assert_eq!(browser.count("main script, main img, dialog script, dialog img"), 0);
        };
        assert_is_text("main");
        browser.click("main a[href^='#/loadbalancers/']");
        browser.await_text("#configuration", "<script>");
        ["h1", ".pool"].into_iter().for_each(assert_is_text);
        assert_ne!(browser.evaluate("document.title"), "x");
        assert_eq!(browser.errors(), [Value::Null; 0]);
    });
}
