//! Making a fixture with this build. It is thrown away, unless `LBAASD_FIXTURE` gives it a name.

use std::fs;
use std::path::Path;

use lbaasd::sim::fake_cloud::OWN;
use nix::sys::signal::SIGTERM;

use super::older::{FIXTURES, INSERT, assert_cover_all, members, names_and_acme};
use super::views;
use crate::backup::command;
use crate::inside_openstack::start_in_a_cloud;
use crate::support::*;

const COLLECTIONS: [(&str, &str); 4] = [
    ("", "loadbalancers listeners pools healthmonitors l7policies quotas orphans"),
    ("", "flavors flavorprofiles availabilityzones availabilityzoneprofiles"),
    ("/identity/v3/", "projects users roles role_assignments"),
    (
        "/network/v2.0/",
        "networks subnets ports security-groups routers floatingips agents lb/pools lb/vips lb/members lb/health_monitors",
    ),
];

#[test]
fn this_build_can_make_a_fixture_with_every_kind_of_record() {
    isolated(|| {
        let fixture =
            std::env::var("LBAASD_FIXTURE").map_or("/run/fixture".into(), |name| Path::new(FIXTURES).join(name));
        fs::create_dir_all(fixture.parent().unwrap()).unwrap();
        fs::create_dir(&fixture).expect("a fixture is never made again: give the new one another name");
        make_standalone(&fixture);
        make_in_a_cloud(&fixture);
        assert_cover_all(std::slice::from_ref(&fixture));
        let of_this_machine = format!("-e {} -e {}", env!("CARGO_MANIFEST_DIR"), env!("CARGO_TARGET_TMPDIR"));
        assert_eq!(sh(&format!("grep -rlF {of_this_machine} {} || true", fixture.display())), "");
    });
}

fn make_standalone(fixture: &Path) {
    let (_name_server, settings) = names_and_acme();
    let mut site = Installation::remote(&settings);
    let _members = members();
    let mut paths = Vec::from_iter(
        COLLECTIONS.iter().flat_map(|(prefix, names)| names.split(' ').map(move |name| format!("{prefix}{name}"))),
    );
    paths.extend(["secrets", "containers"].map(|name| format!("/key-manager/v1/{name}")));
    add_tenancy(&site, &mut paths);
    add_networking(&site);
    let [http, tls, udp] = add_load_balancers(&site, &mut paths);
    let routed = add_routes(&site, &mut paths);
    let forwarded = add_forwarding(&site);
    let v1 = add_v1(&site);
    let orphan = add_orphan(&mut site);
    write(
        fixture,
        "vips.json",
        &json!({ "Http": [http.vip, routed.vip, forwarded.vip, v1, orphan.vip], "Tls": [tls.vip], "Udp": [udp.vip] }),
    );

    for (kind, lb) in Kind::ALL.into_iter().zip([&http, &tls, &udp]) {
        kind.await_answer(lb.vip);
        paths.extend([lb.members(), format!("{}/stats", lb.path()), format!("{}/events", lb.path())]);
    }
    // Counters come last, and a view that stands still for longer than they take has them all.
    let mut shown = Value::Null;
    until("the views stand still", || {
        std::thread::sleep(std::time::Duration::from_secs(8));
        std::mem::replace(&mut shown, views::take(&site, paths.clone())) == shown
    });
    write(fixture, "views.json", &shown);
    site.stop_agent(SIGTERM);
    site.service.stop(SIGTERM);

    let (to, backup) = (fixture.display(), fixture.join("backup").display().to_string());
    fs::write(fixture.join("store.sql"), dump(&site.state_dir())).unwrap();
    output_of(&mut command("backup", &backup, &site));
    // The rest of a proxy's folder is made again from its order.
    sh(&format!(
        "mkdir {to}/agent {to}/controller; cd {}
         cp -r --parents format host host-key controller-key wiring.json orders proxies/*/loaded.json {to}/agent
         cd {}; cp format host key openrc join-token {to}/controller",
        site.agent_state().display(),
        site.state_dir().display()
    ));
    // The records are those of store.sql.
    let url = PostgresServer::start().url();
    fs::write(site.folder.path().join("config.toml"), format!("database = '{url}'")).unwrap();
    output_of(&mut command("restore", &backup, &site));
    sh(&format!(
        r"pg_dump {url} --no-owner --inserts --exclude-table-data lbaasd_records > /run/dump
          grep -v '^--\|^$\|^SET\|^SELECT\|^\\' /run/dump > {to}/postgres.sql"
    ));
}

fn add_tenancy(site: &Installation, paths: &mut Vec<String>) {
    let member = crate::tenants::user(site, "blue", "member");
    let revoke = site.send("DELETE", "/identity/v3/auth/tokens", &[("x-subject-token", &member.token)], String::new());
    assert_eq!(revoke.unwrap().status, 204);
    let project = text(&site.show_all("/identity/v3/projects?name=blue")[0]["id"]);
    let user = text(&site.show_all("/identity/v3/users?name=member-of-blue")[0]["id"]);
    let credentials = format!("/identity/v3/users/{user}/application_credentials");
    let roles = json!([{ "name": "reader" }]);
    site.create(
        &credentials,
        json!({ "name": "ci", "project_id": project, "roles": roles, "expires_at": "2126-01-01T00:00:00" }),
    );
    paths.push(credentials);
    let network = json!({ "network": { "name": "made once" } }).to_string();
    assert_eq!(site.send("POST", "/network/v2.0/networks", &[("idempotency-key", "a")], network).unwrap().status, 201);
    site.expect(202, "PUT", &format!("quotas/{project}"), json!({ "quota": { "loadbalancer": 7 } }));
    let data = json!({ "compute_zone": "east" }).to_string();
    let profile = json!({ "name": "east", "provider_name": "haproxy", "availability_zone_data": data });
    let profile = site.expect(201, "POST", "availabilityzoneprofiles", json!({ "availability_zone_profile": profile }));
    let zone = json!({ "name": "east", "availability_zone_profile_id": profile["availability_zone_profile"]["id"] });
    site.expect(201, "POST", "availabilityzones", json!({ "availability_zone": zone }));
}

fn add_networking(api: &Api) {
    let create = |collection: &str, fields| api.create(&format!("/network/v2.0/{collection}"), fields)["id"].take();
    let (outside, _) = crate::switches::network(api, json!({ "router:external": true }), "198.51.100.0/24");
    let (inside, subnet) = crate::switches::network(api, json!({ "name": "inside" }), "192.0.2.0/24");
    let router = text(&create("routers", json!({ "external_gateway_info": { "network_id": outside } })));
    let interface = format!("/network/v2.0/routers/{router}/add_router_interface");
    api.expect(200, "PUT", &interface, json!({ "subnet_id": subnet }));
    let group = create("security-groups", json!({ "name": "web" }));
    create("security-group-rules", json!({ "security_group_id": group, "direction": "ingress", "protocol": "tcp" }));
    let port = create("ports", json!({ "network_id": inside, "security_groups": [group] }));
    create("floatingips", json!({ "floating_network_id": outside, "port_id": port }));

    let provider = json!({ "provider:network_type": "flat", "provider:physical_network": "lan" });
    let (lan, _) = crate::switches::network(api, provider, "192.168.5.0/24");
    let peers = json!([{ "address": "192.168.5.1", "asn": 65000, "bfd": true, "password": "opens-nothing" }]);
    crate::switches::network(api, json!({ "bgp": { "over": [lan], "asn": 65001, "peers": peers } }), "203.0.113.0/24");
}

/// In the order of [`Kind::ALL`].
fn add_load_balancers(site: &Installation, paths: &mut Vec<String>) -> [Balancer; 3] {
    let data = json!({ "max_connections": 777 }).to_string();
    let profile =
        site.create("flavorprofiles", json!({ "name": "small", "provider_name": "haproxy", "flavor_data": data }));
    let flavor = site.create("flavors", json!({ "name": "small", "flavor_profile_id": profile["id"] }));
    let pool = json!({
        "members": [with(host_member(8000), json!({ "weight": 3 })), host_member(8001)],
        "drain_timeout": 3600,
        "session_persistence": { "type": "HTTP_COOKIE" },
    });
    let own = json!({ "name": "caf\u{e9} 'quoted'", "tags": ["one"], "flavor_id": flavor["id"] });
    let http = site.load_balancer(with(tree(json!({ "allowed_cidrs": ["10.0.0.0/8"] }), pool, &[]), own));
    let leaving = &site.show_all(&format!("{}?protocol_port=8001", http.members()))[0];
    site.delete(&format!("{}/{}", http.members(), text(&leaving["id"])));
    site.create("healthmonitors", monitor("HTTP", json!({ "pool_id": http.pool, "delay": 5, "timeout": 5 })));
    let rule = json!({ "type": "PATH", "compare_type": "REGEX", "value": "^/private" });
    let policy = site.add("l7policies", json!({ "listener_id": http.listener, "action": "REJECT", "rules": [rule] }));
    paths.push(format!("{policy}/rules"));

    let pki = Pki::new();
    pki.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 36500 \
            -subj /CN=a.example -keyout a.key -out a.crt");
    let parts = [("certificate", "a.crt"), ("private_key", "a.key")];
    let parts = parts.map(|(name, file)| json!({ "name": name, "secret_ref": pki.store(site, file) }));
    paths.push(format!("{}/payload", text(&parts[0]["secret_ref"]).replace(ORIGIN, "")));
    let container = json!({ "type": "certificate", "secret_refs": parts });
    let container = site.expect(201, "POST", "/key-manager/v1/containers", container)["container_ref"].take();
    let listener =
        json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": container });
    let tls = site.simple(listener, json!({ "members": [host_member(8000)] }), &[]);
    site.change(&tls, &tls.listener_path(), json!({ "acme": ["b.example"] }));
    [http, tls, site.load_balancer(udp_tree(json!({}), &[host_member(8000)]))]
}

/// One with what goes beyond Octavia's API.
fn add_routes(site: &Installation, paths: &mut Vec<String>) -> Balancer {
    let edits = json!({ "set": { "X-Env": "prod" }, "add": { "Via": "lb" }, "remove": ["X-Debug"] });
    let under = |prefix| json!([{ "type": "PATH", "compare_type": "PATH_PREFIX", "value": prefix }]);
    let split = json!({
        "action": "REDIRECT_TO_POOLS", "redirect_pools": [{ "pool": { "name": "pool" }, "weight": 95 }],
        "rewrite": { "path_prefix": "/" }, "rate_limit": 9, "request_headers": edits, "rules": under("/api"),
    });
    let policies = json!([
        split,
        { "action": "REDIRECT", "redirect": { "scheme": "https", "status": 308 }, "rules": under("/old") },
        { "action": "RESPOND", "respond": { "body": "pong" }, "rules": under("/ping") },
    ]);
    let listener = json!({
        "l7policies": policies, "response_headers": edits, "forwarded_for": "REPLACE", "compression": true,
        "error_pages": { "503": { "body": "sorry" } }, "max_header_size": 32_768, "timeout_tunnel": 600_000,
    });
    let names = json!([{ "address": "app.example", "port": 8000 }]);
    let balancer = site.simple(listener, json!({ "member_names": names, "retry": { "attempts": 2 } }), &[]);
    Kind::Http.await_answer(balancer.vip);
    paths.push(balancer.members());
    balancer
}

/// One whose TCP goes by the kernel's path.
fn add_forwarding(site: &Installation) -> Balancer {
    let pool = json!({ "protocol": "TCP", "members": [host_member(8000)] });
    let balancer = site.simple(json!({ "protocol": "TCP", "forwarding": "NAT" }), pool.clone(), &[]);
    let pool = site.create("pools", with(pool, json!({ "loadbalancer_id": balancer.id, "lb_algorithm": "SOURCE_IP" })));
    let direct = json!({
        "loadbalancer_id": balancer.id, "protocol": "TCP", "protocol_port": 8000, "last_port": 8009,
        "forwarding": "DIRECT", "default_pool_id": pool["id"],
    });
    site.create("listeners", direct);
    site.settle(&balancer);
    Kind::Http.await_answer(balancer.vip);
    balancer
}

/// Returns its VIP.
fn add_v1(site: &Installation) -> Value {
    let create = |collection: &str, fields| site.create(&format!("/network/v2.0/lb/{collection}"), fields);
    let http = json!({ "subnet_id": site.subnet, "protocol": "HTTP" });
    let pool = text(&create("pools", with(http.clone(), json!({ "lb_method": "ROUND_ROBIN" })))["id"]);
    create("members", with(host_member(8000), json!({ "pool_id": pool })));
    let check = create("health_monitors", json!({ "type": "TCP", "delay": 5, "timeout": 5, "max_retries": 3 }));
    let association = json!({ "health_monitor": { "id": check["id"] } });
    site.expect(201, "POST", &format!("/network/v2.0/lb/pools/{pool}/health_monitors"), association);
    create("vips", with(http, json!({ "pool_id": pool, "protocol_port": 80 })))["address"].take()
}

/// One that was made after the backup that is then restored.
fn add_orphan(site: &mut Installation) -> Balancer {
    output_of(&mut command("backup", "/run/earlier", site));
    let orphan = site.simple(json!({}), json!({ "members": [host_member(8000)] }), &[]);
    site.service.stop(SIGTERM);
    output_of(&mut command("restore", "/run/earlier", site));
    site.launch();
    until("it is an orphan", || site.show_all("orphans").len() == 1);
    orphan
}

fn make_in_a_cloud(fixture: &Path) {
    let (_cloud, _server, lbaasd) = start_in_a_cloud();
    let alpha = Api { token: "alpha".into(), ..Api::anonymous() };
    let fields = with(tree(json!({}), json!({}), &[]), json!({ "vip_subnet_id": OWN }));
    alpha.settle(&Balancer::from(&alpha.create("loadbalancers", fields)));
    // Statuses depend on a Neutron that is not kept.
    let paths = ["loadbalancers?fields=id&fields=project_id&fields=vip_address&fields=vip_port_id&fields=listeners"];
    write(fixture, "cloud-views.json", &views::take(&alpha, paths.map(String::from)));
    drop(lbaasd);
    fs::write(fixture.join("cloud.sql"), dump(Path::new("/run/state"))).unwrap();
}

/// SQL that makes the same database, with one record a line.
fn dump(state: &Path) -> String {
    let database = rusqlite::Connection::open(state.join("lbaasd.db")).unwrap();
    let queries = [
        "SELECT 'PRAGMA journal_mode = ' || journal_mode FROM pragma_journal_mode UNION ALL SELECT 'BEGIN'",
        "SELECT 'PRAGMA application_id = ' || application_id FROM pragma_application_id",
        "SELECT 'PRAGMA user_version = ' || user_version FROM pragma_user_version",
        "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL",
        "SELECT ?1 || kind || ''', ' || quote(id) || ', ' || quote(json) || ')' FROM records ORDER BY kind, id",
        "SELECT 'COMMIT'",
    ];
    let lines = |sql: &str| -> String {
        let mut query = database.prepare(sql).unwrap();
        let values = rusqlite::params_from_iter(sql.contains("?1").then_some(INSERT));
        query.query_map(values, |row| row.get::<_, String>(0)).unwrap().map(|line| line.unwrap() + ";\n").collect()
    };
    queries.map(lines).concat()
}

fn write(fixture: &Path, file: &str, value: &Value) {
    fs::write(fixture.join(file), format!("{value:#}\n")).unwrap();
}
