//! `lbaasd import`, with a second lbaasd as the source.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};

use crate::support::*;

const SOURCE: &str = "http://127.0.0.1:9877";
const NETWORK: &str = "/network/v2.0";

/// It has no agent, so that only the destination answers at a VIP. It must start first, as both have one `default`.
struct Source {
    folder: tempfile::TempDir,
    process: Child,
    api: Api,
}

impl Source {
    fn start() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = lbaasd();
        command.args(["serve", "--no-agent", "--listen", "127.0.0.1:9877", "--state-dir"]).arg(folder.path());
        let process = command.stderr(Stdio::null()).spawn().unwrap();
        until("the source serves", || fetch(&format!("{SOURCE}/healthcheck")).is_ok());
        let api = Api::at(SOURCE).signed_in("admin", &admin_password(folder.path()), "admin").unwrap();
        Self { folder, process, api }
    }

    /// Whether it succeeded, and all that it said.
    fn import(&self, destination: &Service, flags: &[&str]) -> (bool, String) {
        let mut command = lbaasd();
        command.env("OS_CLIENT_CONFIG_FILE", self.folder.path().join("clouds.yaml"));
        command.args(["import", "--cloud", "lbaasd", "--state-dir"]).arg(destination.state_dir());
        let output = command.args(flags).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

fn subnet(api: &Api, cidr: &str, network: Option<&Value>) -> Value {
    let new = || api.create(&format!("{NETWORK}/networks"), json!({ "name": cidr, "mtu": 1400 }))["id"].clone();
    api.create(
        &format!("{NETWORK}/subnets"),
        json!({ "network_id": network.cloned().unwrap_or_else(new), "cidr": cidr }),
    )
}

/// Every resource by id, but for what depends on the host. `root` is a dialect's.
fn everything(api: &Api, root: &str) -> BTreeMap<String, Value> {
    let mut paths = ["loadbalancers", "listeners", "pools", "healthmonitors", "l7policies"].map(String::from).to_vec();
    let mut all = BTreeMap::new();
    while let Some(path) = paths.pop() {
        for mut view in api.get(&format!("{root}{path}"))[id_of(&path)].as_array().unwrap().clone() {
            let (id, fields) = (text(&view["id"]), view.as_object_mut().unwrap());
            paths.extend(
                ["members", "rules"]
                    .iter()
                    .filter(|it| fields.contains_key(**it))
                    .map(|it| format!("{path}/{id}/{it}")),
            );
            let of_this_site =
                ["vip_port_id", "hosts", "active_host", "generation", "project_name", "vip_subnet_name", "traffic"];
            fields.retain(|name, _| !name.contains("status") && !of_this_site.contains(&name.as_str()));
            for list in
                fields.values_mut().filter_map(Value::as_array_mut).filter(|list| list.iter().all(Value::is_object))
            {
                list.iter_mut().for_each(|item| drop(item.as_object_mut().unwrap().remove("port_id")));
                list.sort_by_key(Value::to_string);
            }
            all.insert(id, view);
        }
    }
    all
}

#[track_caller]
fn assert_says((succeeded, said): (bool, String), should_succeed: bool, phrases: &[&str]) {
    assert_eq!(succeeded, should_succeed, "{said}");
    phrases.iter().for_each(|phrase| assert!(said.contains(phrase), "no '{phrase}' in:\n{said}"));
}

fn fill(source: &Api, pki: &Pki, backend: &Backend) {
    let project = source.create("/identity/v3/projects", json!({ "name": "shop" }))["id"].clone();
    let (four, far) = (subnet(source, "10.8.0.0/24", None), subnet(source, "10.9.0.0/29", None));
    let six = subnet(source, "2001:db8::/64", Some(&four["network_id"]));
    let profile = source.create(
        "flavorprofiles",
        json!({ "name": "p", "provider_name": "amphora", "flavor_data": r#"{"threads": 2}"# }),
    );
    let flavor = source.create("flavors", json!({ "name": "big", "flavor_profile_id": profile["id"] }));
    let profile = json!({ "availability_zone_profile": { "name": "z", "provider_name": "amphora", "availability_zone_data": "{}" } });
    let profile = &source.expect(201, "POST", "availabilityzoneprofiles", profile)["availability_zone_profile"];
    let zone = json!({ "availability_zone": { "name": "east", "availability_zone_profile_id": profile["id"] } });
    source.expect(201, "POST", "availabilityzones", zone);
    let entries = [("certificate", "b.crt"), ("private_key", "b.key")]
        .map(|(name, file)| json!({ "name": name, "secret_ref": pki.store(source, file) }));
    let container = source.expect(
        201,
        "POST",
        "/key-manager/v1/containers",
        json!({ "type": "certificate", "secret_refs": entries }),
    );

    let members = json!([
        { "name": "m", "address": "10.9.0.2", "protocol_port": 80, "subnet_id": far["id"], "weight": 7, "tags": ["x"] },
        { "address": "2001:db8::9", "protocol_port": 81, "backup": true, "monitor_address": "10.8.0.9", "monitor_port": 9, "admin_state_up": false },
    ]);
    let check = monitor(
        "HTTP",
        json!({ "url_path": "/up", "expected_codes": "200-204", "http_version": 1.1, "domain_name": "a.example" }),
    );
    let app = json!({
        "name": "app", "protocol": "HTTP", "lb_algorithm": "LEAST_CONNECTIONS", "members": members, "healthmonitor": check,
        "session_persistence": { "type": "APP_COOKIE", "cookie_name": "c" }, "slow_start": 5, "drain_timeout": 6,
        "tls_enabled": true, "ca_tls_container_ref": pki.store(source, "ca.crt"),
    });
    let udp = json!({
        "name": "udp", "protocol": "UDP", "lb_algorithm": "SOURCE_IP_PORT", "healthmonitor": monitor("UDP-CONNECT", json!({ "delay": 5 })),
        "session_persistence": { "type": "SOURCE_IP", "persistence_timeout": 9 },
    });
    let rule = json!({ "type": "HEADER", "compare_type": "REGEX", "key": "K", "value": "^v", "invert": true });
    let policies = json!([
        { "name": "to", "action": "REDIRECT_TO_POOL", "redirect_pool": { "name": "app" }, "rules": [rule] },
        { "action": "REDIRECT_TO_URL", "redirect_url": "https://a.example", "redirect_http_code": 308, "position": 1 },
    ]);
    let listeners = json!([
        { "protocol": "HTTP", "protocol_port": 80, "l7policies": policies, "insert_headers": { "X-Forwarded-For": "true" },
          "allowed_cidrs": ["10.0.0.0/8"], "connection_limit": 9, "timeout_client_data": 7, "rate_limit": 50 },
        { "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_pool": { "name": "app" }, "hsts_max_age": 60,
          "default_tls_container_ref": pki.store(source, "a.p12"), "sni_container_refs": [container["container_ref"]], "alpn_protocols": ["http/1.1", "h2"] },
        { "protocol": "UDP", "protocol_port": 53, "default_pool": udp },
    ]);
    let rich = source.create("loadbalancers", json!({
        "name": "rich", "description": "two\nlines", "tags": ["b", "a"], "project_id": project, "provider": "amphora",
        "vip_subnet_id": four["id"], "additional_vips": [{ "subnet_id": six["id"] }], "flavor_id": flavor["id"],
        "availability_zone": "east", "pools": [app], "listeners": listeners,
    }));
    for _ in 0..2 {
        source
            .create("pools", json!({ "loadbalancer_id": rich["id"], "protocol": "TCP", "lb_algorithm": "SOURCE_IP" }));
    }
    source.update(&format!("flavors/{}", text(&flavor["id"])), json!({ "enabled": false }));
    let default = &source.get(&format!("{NETWORK}/subnets?name=default"))["subnets"][0]["id"];
    let old = json!({ "name": "web", "vip_subnet_id": default, "vip_address": "10.77.3.3", "created_at": "2019-01-02T03:04:05", "updated_at": "2020-01-02T03:04:05" });
    source.expect(
        201,
        "POST",
        "loadbalancers?verbatim=true",
        json!({ "loadbalancer": with(old, tree(json!({}), json!({}), &[backend])) }),
    );
}

#[test]
fn an_import_reads_back_equal_serves_and_can_be_run_again() {
    isolated(|| {
        let (source, here, pki) = (Source::start(), Service::start(), Pki::new());
        let backend = Backend::start("a");
        fill(&source.api, pki.issue("a").issue("b"), &backend);
        let original = everything(&source.api, "");
        assert_eq!(original.len(), 19);

        let brought = [
            "brings the project shop",
            "brings the subnet",
            "brings the container",
            "brings the availability zone east",
        ];
        assert_says(source.import(&here, &["--dry-run"]), true, &brought);
        assert_eq!((everything(&here, "").len(), &here.get("flavors")["flavors"]), (0, &json!([])));
        assert_says(
            source.import(&here, &["--only", "web"]),
            true,
            &["1 new, 0 there", "[1/1] created web", "at 10.77.3.3"],
        );
        assert_eq!(fetch("http://10.77.3.3").unwrap(), "a");
        assert_says(source.import(&here, &[]), true, &["1 new, 1 there", "ACTIVE   rich"]);
        assert_eq!(everything(&here, ""), original);
        for path in ["flavors", "flavorprofiles", "availabilityzones", "/network/v2.0/subnets?cidr=10.9.0.0/29"] {
            assert_eq!(here.get(path), source.api.get(path));
        }
        assert_says(source.import(&here, &[]), true, &["0 new, 2 there already, 0 different"]);
        assert_eq!((&everything(&here, ""), &everything(&source.api, "")), (&original, &original));

        let web = Balancer::from(&here.get("loadbalancers?name=web")["loadbalancers"][0]);
        here.change(&web, &web.listener_path(), json!({ "allowed_cidrs": ["192.0.2.0/24"] }));
        assert_says(
            source.import(&here, &[]),
            false,
            &["differs  web", r#"is ["192.0.2.0/24"] here, and null at the source"#],
        );
        assert_eq!(here.show(&web.listener_path())["allowed_cidrs"], json!(["192.0.2.0/24"]));
        here.delete(&format!("{}?cascade=true", web.path()));
        here.await_gone(&web.path());
        assert_says(source.import(&here, &[]), true, &["1 new, 1 there"]);
        assert_eq!(fetch("http://10.77.3.3").unwrap(), "a");
    });
}

#[test]
fn an_import_through_neutron_lbaas_reads_back_equal() {
    isolated(|| {
        let (source, here, pki) = (Source::start(), Service::start(), Pki::new());
        fill(&source.api, pki.issue("a").issue("b"), &Backend::start("a"));
        // That API has no word for a second VIP, and shows only a part of the rest.
        assert_says(source.import(&here, &["--neutron-lbaas"]), true, &["2 new"]);
        let root = format!("{NETWORK}/lbaas/");
        assert_eq!(everything(&here, &root).len(), 19);
        assert_eq!(everything(&here, &root), everything(&source.api, &root));
        assert_says(source.import(&here, &["--neutron-lbaas"]), true, &["0 new, 2 there"]);
    });
}

#[test]
fn what_cannot_be_kept_is_named_and_the_rest_is_imported() {
    isolated(|| {
        let (source, here, pki) = (Source::start(), Service::start(), Pki::new());
        let (api, old) = (&source.api, subnet(&source.api, "10.8.0.0/24", None));
        let add = |more| api.create("loadbalancers", with(json!({ "vip_subnet_id": here.subnet }), more));
        add(json!({ "name": "crowded", "vip_address": "10.77.3.3" }));
        here.load_balancer(json!({ "vip_address": "10.77.3.3" }));
        add(json!({ "name": "moved", "vip_subnet_id": old["id"], "vip_address": "10.8.0.8" }));
        let secret = pki.issue("a").store(api, "a.p12");
        add(
            json!({ "name": "keyless", "listeners": [{ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": secret }] }),
        );
        api.delete(secret.strip_prefix(SOURCE).unwrap());
        let group = api.create(&format!("{NETWORK}/security-groups"), json!({ "name": "g" }));
        add(json!({ "name": "guarded", "vip_sg_ids": [group["id"]] }));
        let v1 = json!({ "name": "ancient", "subnet_id": here.subnet, "protocol": "HTTP", "lb_method": "ROUND_ROBIN" });
        api.create(&format!("{NETWORK}/lb/pools"), v1);

        let moved = format!("--subnet={}={}", text(&old["id"]), here.subnet);
        let phrases = [
            "10.77.3.3 is taken",
            "10.8.0.8 is outside its new subnet",
            "cannot   keyless",
            &format!("the certificate {secret} is not here"),
            "cannot   guarded",
            "cannot   ancient",
            "ACTIVE   crowded",
            "ACTIVE   moved",
            "3 of 5",
        ];
        assert_says(source.import(&here, &[&moved]), false, &phrases);
        let new = here.create(&format!("{NETWORK}/security-groups"), json!({ "name": "g" }));
        let regrouped = format!("--security-group={}={}", text(&group["id"]), text(&new["id"]));
        assert_says(
            source.import(&here, &[&moved, &regrouped]),
            false,
            &["1 new, 2 there already, 0 different", "ACTIVE   guarded"],
        );
        assert_says(source.import(&here, &["--only", "typo"]), false, &["no load balancer 'typo'"]);
    });
}
