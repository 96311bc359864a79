//! Joining, and the agents API.

use crate::support::*;

#[test]
fn a_wrong_token_and_another_agents_name_are_refused() {
    isolated(|| {
        let mut cluster = Cluster::start();
        let before = cluster.agents("fields=id,host");
        let refusal = |host: &Host, state_dir: &str, token: &str, name: &str| {
            let output =
                host.command(&format!("timeout 30 {}", host.agent_command(state_dir, token, name))).output().unwrap();
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            String::from_utf8(output.stderr).unwrap()
        };
        let host = &cluster.hosts[2];
        host.sh("echo guess > wrong");
        for (token, name, words) in [
            ("wrong", "d", "the join token is wrong"),
            ("token", "a", "The name a belongs to another host"),
            ("absent", "d", "cannot read"),
        ] {
            let said = refusal(host, &format!("try-{token}"), token, name);
            assert!(said.lines().count() == 1 && said.contains(words), "{said}");
        }

        // Nor does a host that has joined get to speak for another.
        cluster.hosts[2].kill_agent();
        cluster.hosts[2].sh("echo a > state/host");
        cluster.hosts[2].name = "a";
        cluster.hosts[2].start_agent();
        until("it is refused", || cluster.hosts[2].log().contains("refused this host"));
        assert_eq!(cluster.agents("fields=id,host"), before);
        assert_eq!(cluster.agents("host=a&topic=N/A")[0]["configurations"]["tunneling_ip"], "172.16.0.11");
    });
}

#[test]
fn records_follow_their_agents_and_are_for_administrators() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let (lb, path) = (cluster.simple(json!({}), json!({}), &[&member]), cluster.agent(0));
        let agent = cluster.update(&path, json!({ "description": "rack 1" }));
        let expected = json!({
            "binary": "lbaasd", "host": "a", "availability_zone": "east", "alive": true, "admin_state_up": true, "load": 1,
            "description": "rack 1",
        });
        assert_eq!(agent, with(agent.clone(), expected));
        assert_eq!(
            (&agent["configurations"]["device_drivers"], &agent["configurations"]["instances"]),
            (&json!(["haproxy"]), &json!(1))
        );
        assert_eq!(
            cluster.get(&format!("{path}/agent-loadbalancers?fields=id"))["loadbalancers"],
            json!([{ "id": lb.id }])
        );
        assert_eq!(cluster.agents("agent_type=Linux+bridge+agent").len(), 4);
        let zones = cluster.get("/network/v2.0/availability_zones?resource=loadbalancer&fields=name,state");
        let available = ["east", "west"].map(|name| json!({ "name": name, "state": "available" }));
        assert_eq!(zones["availability_zones"], json!(available));

        cluster.expect(400, "POST", AGENTS, json!({ "agent": {} }));
        cluster.expect(400, "PUT", &path, json!({ "agent": { "host": "z" } }));
        let at_root = curl(&format!(
            "-H 'X-Auth-Token: {}' 'http://127.0.0.1:9696//v2.0/agents?host=b&fields=host'",
            cluster.token
        ));
        assert_eq!(
            serde_json::from_str::<Value>(&at_root).unwrap()["agents"],
            json!([{ "host": "b" }, { "host": "b" }])
        );
        let tenant = crate::tenants::user(&cluster, "tenant", "member");
        for (method, path) in [("GET", AGENTS), ("GET", &path), ("DELETE", &path)] {
            tenant.expect(403, method, path, Value::Null);
        }

        let (path, started) = (cluster.agent(2), cluster.show(&cluster.agent(2))["started_at"].take());
        cluster.hosts[2].kill_agent();
        until("it is down", || cluster.agents("alive=false").len() == 2);
        cluster.hosts[2].start_agent();
        cluster.await_all_agents();
        assert!(text(&cluster.show(&path)["started_at"]) > text(&started));
    });
}

#[test]
fn a_deleted_agents_load_balancers_move_and_it_drops_them_when_it_returns() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let (lb, path) = (cluster.simple(json!({}), json!({}), &[&member]), cluster.agent(0));
        cluster.hosts[0].kill_agent();
        cluster.delete(&path);
        cluster.expect(404, "GET", &path, Value::Null);
        cluster.settle(&lb);
        assert_eq!((cluster.host_of(&lb), fetch(&lb.url()).unwrap()), (1, "member".into()));

        // Its identity is revoked, so a new token keeps it out.
        std::fs::write(cluster.state_dir().join("join-token"), "renewed").unwrap();
        cluster.hosts[0].start_agent();
        until("it is refused", || cluster.hosts[0].log().contains("the join token is wrong"));
        cluster.hosts[0].sh("echo renewed > token");
        cluster.await_all_agents();
        until("it has dropped its copy", || cluster.copies(&lb) == [1]);
        assert_ne!(cluster.agent(0), path);
    });
}
