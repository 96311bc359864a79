//! neutron-lbaas's two APIs, and its old client.

use crate::support::*;

const V1: &str = "/network/v2.0/lb";
const V2: &str = "/network/v2.0/lbaas";

fn add(api: &Api, collection: &str, fields: Value) -> String {
    api.add(&format!("{V1}/{collection}"), fields)
}

fn pool(service: &Service) -> String {
    add(service, "pools", json!({ "subnet_id": service.subnet, "protocol": "HTTP", "lb_method": "ROUND_ROBIN" }))
}

fn vip(service: &Service, pool: &str) -> Value {
    json!({ "pool_id": id_of(pool), "subnet_id": service.subnet, "address": "10.77.0.80", "protocol": "HTTP", "protocol_port": 80 })
}

fn member(service: &Service, pool: &str, backend: &Backend) -> String {
    add(service, "members", with(backend.member(), json!({ "pool_id": id_of(pool) })))
}

fn watch(service: &Service, pool: &str, check: Value) -> String {
    let monitor = add(service, "health_monitors", with(json!({ "delay": 1, "timeout": 1, "max_retries": 1 }), check));
    service.expect(
        201,
        "POST",
        &format!("{pool}/health_monitors"),
        json!({ "health_monitor": { "id": id_of(&monitor) } }),
    );
    monitor
}

#[track_caller]
fn await_status(api: &Api, path: &str, status: &str) {
    until(&format!("{path} is {status}"), || api.show(path)["status"] == status);
}

const URL: &str = "http://10.77.0.80";

#[test]
fn a_v1_pool_with_a_vip_and_two_monitors_carries_traffic_and_counts_it() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let pool = pool(&service);
        await_status(&service, &pool, "ACTIVE");
        assert!(service.show(&format!("{pool}/loadbalancer-agent"))["alive"] == true && sh("ip netns").is_empty());

        let members = [&a, &b].map(|backend| member(&service, &pool, backend));
        let monitors = ["/", "/health"].map(|path| {
            watch(&service, &pool, json!({ "type": "HTTP", "url_path": path, "expected_codes": "200-204" }))
        });
        let vip = add(&service, "vips", vip(&service, &pool));
        await_status(&service, &vip, "ACTIVE");
        assert_eq!(spread(URL, 10), "a=5 b=5");
        until("it is counted", || service.show(&format!("{pool}/stats"))["total_connections"] == 10);
        assert!(service.show(&format!("{pool}/stats"))["bytes_out"].as_u64() > Some(0));

        // Either monitor alone takes a member out, whether haproxy makes that check or the agent.
        b.set_healthy(false);
        for paths in [["/", "/health"], ["/health", "/"]] {
            monitors
                .iter()
                .zip(paths)
                .for_each(|(monitor, path)| drop(service.update(monitor, json!({ "url_path": path }))));
            until("both are applied", || {
                service.show(&pool)["health_monitors_status"].to_string().matches("ACTIVE").count() == 2
            });
            std::thread::sleep(std::time::Duration::from_secs(3));
            await_status(&service, &members[1], "INACTIVE");
            until("it gets no traffic", || spread(URL, 4) == "a=4");
        }
        b.set_healthy(true);
        await_status(&service, &members[1], "ACTIVE");

        service.delete(&vip);
        service.await_gone(&vip);
        assert_eq!((sh("ip netns"), service.get("/network/v2.0/ports")["ports"].take()), (String::new(), json!([])));
        service.delete(&pool);
        assert_eq!(service.show(&monitors[0])["pools"], json!([]));
        service.delete(&monitors[0]);
    });
}

#[test]
fn two_https_monitors_both_reach_a_tls_member() {
    isolated(|| {
        let service = Service::start();
        let (_daemon, pool) = (Daemon::tls("secure", 8443), pool(&service));
        let member = add(&service, "members", with(host_member(8443), json!({ "pool_id": id_of(&pool) })));
        let monitors = [(); 2].map(|()| watch(&service, &pool, json!({ "type": "HTTPS" })));
        add(&service, "vips", vip(&service, &pool));
        for monitor in monitors {
            service.update(&monitor, json!({ "expected_codes": "404" }));
            await_status(&service, &member, "INACTIVE");
            service.update(&monitor, json!({ "expected_codes": "200" }));
            await_status(&service, &member, "ACTIVE");
        }
    });
}

#[test]
fn a_v1_member_and_a_vip_move_between_pools_and_no_request_fails() {
    isolated(|| {
        let (service, a, b, c) = (Service::start(), Backend::start("a"), Backend::start("b"), Backend::start("c"));
        let (first, second) = (pool(&service), pool(&service));
        let members =
            [(&first, &a), (&first, &b), (&second, &c)].map(|(pool, backend)| member(&service, pool, backend));
        let vip = add(&service, "vips", vip(&service, &first));
        await_status(&service, &vip, "ACTIVE");
        assert_eq!(spread(URL, 4), "a=2 b=2");
        service.update(&members[1], json!({ "pool_id": id_of(&second) }));
        until("the member has left", || spread(URL, 4) == "a=4");

        let carried = |pool: &str| service.show(&format!("{pool}/stats"))["total_connections"].as_u64().unwrap();
        let (before, load) =
            (eventually("it is counted", || Some(carried(&first)).filter(|count| *count >= 8)), Load::start(URL));
        service.update(&vip, json!({ "pool_id": id_of(&second) }));
        await_status(&service, &vip, "ACTIVE");
        load.assert_none_failed();
        assert_eq!(spread(URL, 4), "b=2 c=2");
        assert_eq!(
            [&first, &second].map(|pool| service.show(pool)["vip_id"].take()),
            [Value::Null, json!(id_of(&vip))]
        );
        assert!(carried(&first) >= before);
        service.delete(&first);
        service.await_gone(&first);
        assert_eq!(spread(URL, 4), "b=2 c=2");
    });
}

#[test]
fn a_v2_graph_serves_and_is_the_same_load_balancer_in_octavias_api() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let pool = json!({ "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": [with(a.member(), json!({ "subnet_id": service.subnet }))] });
        let policy =
            json!({ "action": "REJECT", "rules": [{ "type": "PATH", "compare_type": "EQUAL_TO", "value": "/no" }] });
        let listener = json!({ "protocol": "HTTP", "protocol_port": 80, "default_pool": pool, "l7policies": [policy] });
        let graph = service.create(
            &format!("{V2}/graphs"),
            json!({ "loadbalancer": { "vip_subnet_id": service.subnet, "listeners": [listener] } }),
        );
        let (lb, listener) = (Balancer::from(&graph["loadbalancer"]), &graph["loadbalancer"]["listeners"][0]);
        assert_eq!(
            (&listener["default_pool"]["members"][0]["weight"], &listener["l7policies"][0]["rules"][0]["value"]),
            (&json!(1), &json!("/no"))
        );
        service.settle(&lb);
        assert_eq!([fetch(&lb.url()), fetch(&format!("{}/no", lb.url()))], [Ok("a".into()), Err("status 403".into())]);

        service.update(&lb.pool_path(), json!({ "name": "by Octavia" }));
        assert_eq!(
            service.update(&format!("{V2}/{}", lb.pool_path()), json!({ "description": "by Neutron" }))["name"],
            "by Octavia"
        );
        assert_eq!(service.show(&lb.pool_path())["description"], "by Neutron");
    });
}

#[test]
fn refusals_have_neutron_lbaass_statuses_and_types_and_change_nothing() {
    isolated(|| {
        let service = Service::start();
        let (lb, other) = (
            service.simple(json!({}), json!({}), &[]),
            service.simple(json!({ "default_pool": null }), json!({}), &[]),
        );
        let (used, free) = (pool(&service), pool(&service));
        let (monitor, vip_path) =
            (watch(&service, &used, json!({ "type": "TCP" })), add(&service, "vips", vip(&service, &used)));
        [&vip_path, &free].into_iter().for_each(|path| await_status(&service, path, "ACTIVE"));
        let v2_pool =
            |more| json!({ "pool": with(json!({ "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" }), more) });
        let v1_vip = |pool, more| json!({ "vip": with(vip(&service, pool), more) });
        let (pools, vips) = (format!("{V2}/pools"), format!("{V1}/vips"));
        let slow = json!({ "health_monitor": { "type": "TCP", "delay": 1, "timeout": 2, "max_retries": 1 } });

        let everything = || {
            [pools.clone(), vips.clone(), format!("{V1}/pools"), format!("{V1}/health_monitors")]
                .map(|list| service.get(&list))
        };
        let before = everything();
        assert_eq!(
            before.each_ref().map(|list| list.as_object().unwrap().values().next().unwrap().as_array().unwrap().len()),
            [1, 1, 2, 1]
        );
        for (method, path, body, status, kind) in [
            (
                "POST",
                &pools,
                v2_pool(json!({ "listener_id": other.listener, "loadbalancer_id": lb.id })),
                400,
                "ListenerAndPoolMustBeOnSameLoadbalancer",
            ),
            ("POST", &pools, v2_pool(json!({ "listener_id": lb.listener })), 409, "ListenerDefaultPoolAlreadySet"),
            (
                "POST",
                &pools,
                v2_pool(json!({ "listener_id": other.listener, "protocol": "TCP" })),
                409,
                "ListenerPoolProtocolMismatch",
            ),
            ("POST", &pools, v2_pool(json!({})), 400, "PoolMustHaveLoadbalancer"),
            (
                "POST",
                &pools,
                v2_pool(json!({ "loadbalancer_id": lb.id, "session_persistence": { "type": "APP_COOKIE" } })),
                400,
                "SessionPersistenceConfigurationInvalid",
            ),
            ("DELETE", &format!("{V2}/{}", lb.path()), Value::Null, 409, "EntityInUse"),
            ("GET", &format!("{pools}/{}", id_of(&used)), Value::Null, 404, "EntityNotFound"),
            ("POST", &vips, v1_vip(&used, json!({})), 409, "VipExists"),
            ("POST", &vips, v1_vip(&free, json!({ "protocol": "TCP" })), 400, "ProtocolMismatch"),
            ("POST", &vips, v1_vip(&free, json!({})), 409, "IpAddressAlreadyAllocated"),
            ("POST", &vips, v1_vip(&lb.pool, json!({})), 409, "InvalidInput"),
            ("POST", &format!("{V1}/health_monitors"), slow, 400, "DelayOrTimeoutInvalid"),
            ("DELETE", &used, Value::Null, 409, "PoolInUse"),
            ("DELETE", &monitor, Value::Null, 409, "HealthMonitorInUse"),
            (
                "DELETE",
                &format!("{free}/health_monitors/{}", id_of(&monitor)),
                Value::Null,
                404,
                "PoolMonitorAssociationNotFound",
            ),
            ("GET", &format!("{vips}/{}", lb.listener), Value::Null, 404, "VipNotFound"),
        ] {
            assert_eq!(service.expect(status, method, path, body)["NeutronError"]["type"], kind, "{method} {path}");
        }
        assert_eq!(everything(), before);
    });
}

#[test]
fn v2_deletes_no_pool_with_a_monitor_and_no_listener_with_a_policy() {
    isolated(|| {
        let service = Service::start();
        let lb = service.simple(json!({}), json!({}), &[]);
        let check = json!({ "pool_id": lb.pool, "type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1 });
        let policy = json!({ "listener_id": lb.listener, "action": "REJECT" });
        for (parent, collection, child) in [
            (format!("{V2}/pools/{}", lb.pool), "healthmonitors", check),
            (format!("{V2}/listeners/{}", lb.listener), "l7policies", policy),
        ] {
            let child = service.add(&format!("{V2}/{collection}"), child);
            assert_eq!(service.expect(409, "DELETE", &parent, Value::Null)["NeutronError"]["type"], "EntityInUse");
            service.delete(&child);
            service.delete(&parent);
        }
    });
}

#[test]
fn a_v1_pool_keeps_its_provider_and_never_has_its_own_vip_as_a_member() {
    isolated(|| {
        let service = Service::start();
        let fields = json!({ "subnet_id": service.subnet, "protocol": "HTTP", "lb_method": "ROUND_ROBIN" });
        let providers = ["haproxy", "octavia"];
        let [looping, sound] =
            providers.map(|name| add(&service, "pools", with(fields.clone(), json!({ "provider": name }))));
        let member = json!({ "pool_id": id_of(&looping), "address": "10.77.0.80", "protocol_port": 80 });
        let member = add(&service, "members", member);
        service.expect(400, "POST", &format!("{V1}/vips"), json!({ "vip": vip(&service, &looping) }));
        let vip = add(&service, "vips", vip(&service, &sound));
        service.expect(400, "PUT", &vip, json!({ "vip": { "pool_id": id_of(&looping) } }));
        service.expect(400, "PUT", &member, json!({ "member": { "pool_id": id_of(&sound) } }));

        service.delete(&member);
        service.update(&vip, json!({ "pool_id": id_of(&looping) }));
        assert_eq!([looping, sound].map(|pool| service.show(&pool)["provider"].take()), providers);
    });
}

/// Runs commands, one a line, in one process, and returns what they print.
fn neutron(service: &Service, commands: &str) -> String {
    let script = "import shlex, sys\nfrom neutronclient.shell import main\nfor line in sys.argv[1].splitlines():\n  if main(shlex.split(line)): sys.exit(line)";
    let mut python = std::process::Command::new("sh");
    let signed_in =
        format!(r#". {}/openrc; exec {} -c "$0" "$1""#, service.state_dir().display(), tool("neutron/bin/python"));
    output_of(python.args(["-ec", &signed_in, script, commands]))
}

#[test]
fn the_old_client_manages_both_apis_and_the_agents() {
    isolated(|| {
        let (service, a) = (Service::start_with("", &["--host", "here"]), Backend::start("a"));
        let member = format!("--address 10.77.0.1 --protocol-port {}", a.address.port());
        let check = "--type HTTP --delay 1 --timeout 1 --max-retries 1";
        let monitor = neutron(&service, &format!("lb-healthmonitor-create {check} -f value -c id"));
        neutron(
            &service,
            &format!(
                "lbaas-loadbalancer-create --name two --vip-address 10.77.0.82 default
                 lbaas-listener-create --name http --loadbalancer two --protocol HTTP --protocol-port 80
                 lbaas-pool-create --name app --listener http --protocol HTTP --lb-algorithm ROUND_ROBIN
                 lbaas-member-create --name a --subnet default {member} app
                 lbaas-member-update --weight 5 a app
                 lbaas-healthmonitor-create --name check {check} --pool app
                 lbaas-l7policy-create --name no --listener http --action REJECT
                 lbaas-l7rule-create --type PATH --compare-type EQUAL_TO --value /no no
                 lb-pool-create --name one --subnet-id default --protocol HTTP --lb-method ROUND_ROBIN
                 lb-member-create {member} one
                 lb-healthmonitor-associate {monitor} one
                 lb-vip-create --name front --subnet-id default --address 10.77.0.81 --protocol HTTP --protocol-port 80 one
                 lb-pool-update one --lb-method LEAST_CONNECTIONS"
            ),
        );
        until("both serve", || {
            ["81", "82"].iter().all(|last| fetch(&format!("http://10.77.0.{last}")) == Ok("a".into()))
        });

        let agent = neutron(&service, "lbaas-agent-hosting-loadbalancer two -f value -c id");
        let shown = neutron(
            &service,
            &format!(
                "lb-agent-hosting-pool one -f value -c host
                 lbaas-loadbalancer-list-on-agent {agent} -f value -c name
                 lb-pool-list-on-agent {agent} -f value -c name -c lb_method
                 lbaas-member-list app -f value -c weight
                 lb-vip-list -f value -c address
                 agent-list -f value -c alive
                 agent-update {agent} --description rack
                 agent-show {agent} -f value -c description
                 lbaas-loadbalancer-stats two -f value -c request_errors
                 lb-pool-stats one -f value -c request_errors
                 lbaas-loadbalancer-status two"
            ),
        );
        let expected = format!(
            "here\ntwo\none LEAST_CONNECTIONS\n5\n10.77.0.81\n:-)\n:-)\nUpdated agent: {agent}\nrack\n0\n0\n{{"
        );
        assert!(shown.starts_with(&expected) && shown.contains("operating_status"), "{shown}");

        let deletions = format!(
            "lb-vip-delete front\nlb-healthmonitor-disassociate {monitor} one\nlb-healthmonitor-delete {monitor}\nlb-pool-delete one"
        );
        neutron(
            &service,
            &(deletions
                + "\nlbaas-l7policy-delete no\nlbaas-listener-delete http\nlbaas-healthmonitor-delete check\nlbaas-pool-delete app\nlbaas-loadbalancer-delete two"),
        );
        until("nothing is left", || sh("ip netns").is_empty());
    });
}
