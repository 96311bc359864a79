//! Things that die, and what must go on regardless.

use std::time::{Duration, Instant};

use nix::sys::signal::{SIGKILL, SIGTERM};

use crate::support::*;

#[test]
fn kill_9_under_traffic_fails_no_request_loses_no_write_and_reloads_nothing() {
    isolated(|| {
        let (mut service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({ "healthmonitor": monitor("HTTP", json!({})) }), &[&a, &b]);
        let (pids, load) = (haproxy_pids(&lb.id), Load::start(&lb.url()));
        for _ in 0..3 {
            let (api, (sender, acknowledged)) = (service.api.clone(), std::sync::mpsc::channel());
            let body =
                json!({ "pool": { "loadbalancer_id": lb.id, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN" } });
            let writer = std::thread::spawn(move || {
                let replies = (0..5000).map_while(|_| api.send("POST", "pools", &[], body.to_string()).ok());
                replies.for_each(|reply| sender.send(text(&reply.body["pool"]["id"])).unwrap());
            });
            let mut pools: Vec<String> = acknowledged.iter().take(25).collect();
            service.stop(SIGKILL);
            writer.join().unwrap();
            pools.extend(acknowledged);
            load.let_run();

            service.launch(&[]);
            service.settle(&lb);
            pools
                .iter()
                .for_each(|pool| assert_eq!(service.show(&format!("pools/{pool}"))["provisioning_status"], "ACTIVE"));
            service.await_operating(&service.member_path(&lb, &a), "ONLINE");
            assert_eq!(haproxy_pids(&lb.id), pids);
        }
        load.assert_none_failed();
    });
}

#[test]
fn a_killed_haproxy_is_back_within_two_seconds_also_when_it_was_adopted() {
    isolated(|| {
        let (mut service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let (lb, bystander) =
            (service.simple(json!({}), json!({}), &[&a]), service.simple(json!({}), json!({}), &[&a]));
        service.create(&lb.members(), b.member());
        service.settle(&lb);
        let untouched = haproxy_pids(&bystander.id);
        for _ in ["started by this lbaasd", "adopted"] {
            let (pid, killed) = (haproxy_pids(&lb.id)[0], Instant::now());
            signal(pid, SIGKILL);
            until("it serves again", || !haproxy_pids(&lb.id).contains(&pid) && fetch(&lb.url()).is_ok());
            assert!(killed.elapsed() < Duration::from_secs(2), "{:?}", killed.elapsed());
            assert_eq!(spread(&lb.url(), 4), "a=2 b=2");
            service.await_operating(&lb.path(), "ONLINE");

            service.stop(SIGTERM);
            service.launch(&[]);
            service.change(&lb, &lb.path(), json!({}));
        }
        assert_eq!(haproxy_pids(&bystander.id), untouched);
    });
}

#[test]
fn sigterm_leaves_traffic_running_and_purge_removes_only_what_was_made() {
    isolated(|| {
        sh("ip link add tap0123456789a type veth peer name lbbr0123456789a; ip netns add qlbaas-foreign");
        let before = (link_names(), sh("ip netns list"));
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let load = Load::start(&lb.url());
        assert!(service.stop(SIGTERM).success());
        load.assert_none_failed();

        assert!(lbaasd().args(["purge", "--state-dir"]).arg(service.state_dir()).status().unwrap().success());
        assert_eq!((link_names(), sh("ip netns list")), before);
        assert_eq!(haproxy_pids(""), [0; 0]);
        assert_eq!(sh(&format!("find {} -mindepth 2", service.state_dir().display())), "");

        service.launch(&[]);
        until("the stored load balancer is deployed again", || fetch(&lb.url()).is_ok());
    });
}

#[test]
fn with_no_agent_a_request_is_accepted_goes_to_error_and_heals() {
    isolated(|| {
        let mut service = Service::start_with("apply_timeout = 0.5", &["--no-agent"]);
        let created = service
            .create("loadbalancers", with(tree(json!({}), json!({}), &[]), json!({ "vip_subnet_id": service.subnet })));
        assert_eq!(created["provisioning_status"], "PENDING_CREATE");
        let lb = Balancer::from(&created);
        until("it is in ERROR", || service.show(&lb.path())["provisioning_status"] == "ERROR");
        assert_eq!(service.show(&lb.pool_path())["status_reason"], "No agent has registered.");

        service.stop(SIGTERM);
        service.launch(&[]);
        until("it has healed", || service.show(&lb.path())["provisioning_status"] == "ACTIVE");
        assert_eq!(fetch(&lb.url()).unwrap_err(), "status 503");
    });
}

#[test]
fn an_empty_database_takes_nothing_down_and_lists_the_orphan_for_purging() {
    isolated(|| {
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let load = Load::start(&lb.url());
        service.stop(SIGKILL);
        sh(&format!("rm {}/lbaasd.db*", service.state_dir().display()));
        let password = service.password();
        service.launch(&[]);
        assert_eq!(service.password(), password, "the lost database may come back");
        let orphan = eventually("the orphan is listed", || service.get("orphans")["orphans"].get(0).cloned());
        assert_eq!(orphan["loadbalancer_id"], lb.id);
        service.expect(
            409,
            "POST",
            "loadbalancers",
            json!({ "loadbalancer": { "vip_subnet_id": service.subnet, "vip_address": lb.vip } }),
        );
        load.assert_none_failed();

        service.delete(&format!("orphans/{}", text(&orphan["id"])));
        until("the orphan is removed", || sh("ip netns list").is_empty());
        assert_eq!(haproxy_pids(""), [0; 0]);
    });
}

#[test]
fn what_is_deleted_by_hand_is_rebuilt() {
    isolated(|| {
        let (service, a) = (Service::start_with("resync_interval = 0.3", &[]), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let pid = haproxy_pids(&lb.id)[0];
        sh(&format!("ip link delete tap{:.11}", lb.port));
        until("the link is back", || fetch(&lb.url()).is_ok());
        sh(&format!("ip netns delete {}", lb.namespace()));
        until("the namespace has its name back", || !sh("ip netns list").is_empty());
        assert_eq!((haproxy_pids(&lb.id), fetch(&lb.url()).unwrap()), (vec![pid], "a".into()));
    });
}

#[test]
fn a_part_that_haproxy_refuses_keeps_its_last_good_version_and_blocks_nothing_else() {
    isolated(|| {
        // The API lets nothing through that haproxy refuses, so this one is made fussier.
        let fussy = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let script = "#!/bin/bash\n[ \"$1\" = -v ] || /bin/sed -i 's/balance leastconn/balance unheard-of/' haproxy.cfg\nexec /usr/sbin/haproxy \"$@\"\n";
        std::fs::write(&fussy, script).unwrap();
        sh(&format!("chmod +x {}", fussy.display()));
        let service = Service::start_with("", &["--haproxy", fussy.to_str().unwrap()]);
        let (a, b) = (Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({}), &[&a, &b]);
        let (pool, load) = (lb.pool_path(), Load::start(&lb.url()));

        service.update(&pool, json!({ "lb_algorithm": "LEAST_CONNECTIONS" }));
        service.create(
            "listeners",
            json!({ "loadbalancer_id": lb.id, "protocol": "HTTP", "protocol_port": 81, "default_pool_id": lb.pool }),
        );
        service.settle(&lb);
        let view = service.show(&pool);
        assert!(
            view["provisioning_status"] == "ERROR" && text(&view["status_reason"]).contains("balance only supports"),
            "{view}"
        );
        assert!(fetch(&lb.url_at(81)).is_ok());

        service.change(&lb, &pool, json!({ "lb_algorithm": "SOURCE_IP" }));
        assert_eq!(service.show(&pool)["provisioning_status"], "ACTIVE");
        load.assert_none_failed();
    });
}

#[test]
fn a_haproxy_that_hangs_is_replaced_and_never_left_beside_a_new_one() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let hung = haproxy_pids(&lb.id)[0];
        signal(hung, nix::sys::signal::SIGSTOP);
        service.update(&lb.listener_path(), json!({ "connection_limit": 9 }));
        until("the change is applied", || service.show(&lb.path())["provisioning_status"] == "ACTIVE");
        assert!(!haproxy_pids(&lb.id).contains(&hung));
        assert_eq!(spread(&lb.url(), 10), "a=10");
    });
}
