//! One tenant's filter that is very large, or that nftables never finishes, beside the load balancers of others.

use std::fs;
use std::time::Duration;

use crate::support::*;

const GROUPS: &str = "/network/v2.0/security-groups";
const PORTS: &str = "/network/v2.0/ports";
const RULES: &str = "/network/v2.0/security-group-rules";

fn rule(group: &Value, port: u16) -> Value {
    json!({ "security_group_id": group, "direction": "ingress", "protocol": "tcp", "port_range_min": port, "port_range_max": port })
}

#[test]
fn many_rules_that_admit_a_large_group_cost_its_addresses_once() {
    isolated(|| {
        lay_cables();
        let service = Service::start_with("", &CONTROLLER_FLAGS);
        let token = service.state_dir().join("join-token");
        let folder = service.folder.path().join("a");
        let mut host = Host::new("a", 11, Switch::Bridge, folder.clone(), CONTROLLER).install("", &token);
        let member = Backend::start("a");

        let [group, remote] = [(); 2].map(|()| service.create(GROUPS, json!({}))["id"].take());
        let admit = |pairs: Vec<String>| {
            let pairs = Vec::from_iter(pairs.iter().map(|address| json!({ "ip_address": address })));
            let port =
                json!({ "network_id": service.network, "security_groups": [remote], "allowed_address_pairs": pairs });
            service.add(PORTS, port)
        };
        for port in 0..16 {
            admit((0..63).map(|it| format!("198.18.{port}.{}", it * 2)).collect());
        }
        for port in 1..=900 {
            service.create(RULES, with(rule(&group, port), json!({ "remote_group_id": remote })));
        }
        // Together they take more than one part of a message.
        let filtered = with(tree(json!({}), json!({}), &[&member]), json!({ "vip_sg_ids": [group] }));
        let heavy = [(); 3].map(|()| service.load_balancer(filtered.clone()));
        assert_eq!(fetch(&service.simple(json!({}), json!({}), &[&member]).url()).unwrap(), "a");
        assert!(!answers(heavy[0].vip, Duration::from_millis(300)));

        // The test's machine joins the group while the agent is away, so the host is sent its wiring whole.
        host.kill_agent();
        admit(vec!["10.77.0.1".into()]);
        host.start_agent();
        for lb in &heavy {
            until("the client is admitted", || answers(lb.vip, Duration::from_millis(300)));
        }
        let rules = host.sh(&format!("ip netns exec {} nft list ruleset", heavy[0].namespace()));
        assert_eq!((rules.matches("198.18.15.124").count(), rules.matches("@remotes_0").count()), (1, 900));
        let saved = || fs::read_to_string(folder.join("state/wiring.json")).unwrap_or_default();
        until("the wiring is saved", || saved().contains("10.77.0.1/32"));
        assert!((256 << 10..1 << 20).contains(&saved().len()), "{}", saved().len());
        assert!(!host.log().contains("lost the link") && !service.log().contains("lost the link"));
    });
}

#[test]
fn a_port_overtakes_one_whose_filter_hangs_and_a_long_complaint_is_cut() {
    isolated(|| {
        // In this test's own mount namespace, nft stops at a rule for the port 4444 until it is let go, and then fails.
        let nft = sh("readlink -f $(PATH=$PATH:/usr/sbin command -v nft)");
        let script = r#"#!/bin/sh
            script=$(cat)
            case "$script" in *"dport 4444"*) if [ ! -e /run/nft-works ]; then
                touch /run/nft-hangs
                while [ ! -e /run/nft-works ]; do sleep 0.05; done
                head -c 1000000 /dev/zero | tr '\0' x >&2
                exit 1
            fi; esac
            printf '%s\n' "$script" | exec /run/real-nft "$@"
        "#;
        fs::write("/run/slow-nft", script).unwrap();
        sh(&format!("cp {0} /run/real-nft; chmod +x /run/slow-nft; mount --bind /run/slow-nft {0}", nft.trim()));

        let (service, member) = (Service::start_with("", &["--log-format", "json"]), Backend::start("a"));
        let in_group_with = |ports: &[u16]| {
            let group = service.create(GROUPS, json!({}))["id"].take();
            ports.iter().for_each(|port| _ = service.create(RULES, rule(&group, *port)));
            with(
                tree(json!({}), json!({}), &[&member]),
                json!({ "vip_subnet_id": service.subnet, "vip_sg_ids": [group] }),
            )
        };
        let [stuck, sound] = [in_group_with(&[80, 4444]), in_group_with(&[80])];
        let stuck = Balancer::from(&service.create("loadbalancers", stuck));
        until("nft hangs", || fs::exists("/run/nft-hangs").unwrap());
        assert_eq!(fetch(&service.load_balancer(sound).url()).unwrap(), "a");
        // Had it waited, the other's task would have been given up first.
        let failure = format!("could not set up tap{:.11}", stuck.port);
        assert!(!service.log().contains(&failure));
        assert!(!answers(stuck.vip, Duration::from_millis(100)), "it has a carrier, and no filter");

        fs::write("/run/nft-works", "").unwrap();
        until("it serves too", || fetch(&stuck.url()).is_ok());
        let log = service.log();
        assert!(log.lines().any(|line| line.contains(&failure) && line.contains("(cut from")));
        assert!(log.lines().all(|line| line.len() <= 8 << 10 && serde_json::from_str::<Value>(line).is_ok()));
    });
}
