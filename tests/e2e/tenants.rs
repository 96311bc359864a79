//! Projects, users and roles.

use crate::support::*;

/// Signs in as a new user who has a role in a project, which is made if need be.
pub fn user(service: &Service, project_name: &str, role: &str) -> Api {
    let find =
        |plural: &str, name: &str| service.get(&format!("/identity/v3/{plural}?name={name}"))[plural].get(0).cloned();
    let project = find("projects", project_name)
        .unwrap_or_else(|| service.create("/identity/v3/projects", json!({ "name": project_name })));
    let name = format!("{role}-of-{project_name}");
    let user = service.create("/identity/v3/users", json!({ "name": name, "password": "secret" }));
    let [project, user, role] = [project, user, find("roles", role).unwrap()].map(|view| text(&view["id"]));
    service.expect(204, "PUT", &format!("/identity/v3/projects/{project}/users/{user}/roles/{role}"), Value::Null);
    Api::sign_in(&name, "secret", project_name).unwrap()
}

#[test]
fn members_write_readers_read_and_other_projects_get_nothing() {
    isolated(|| {
        let (service, pki) = (Service::start_with("[quotas]\nloadbalancer = 1", &[]), Pki::new());
        let [owner, reader, stranger] = [("blue", "member"), ("blue", "reader"), ("red", "member")]
            .map(|(project, role)| user(&service, project, role));
        let subnet_of = |api: &Api| {
            let network = api.create("/network/v2.0/networks", json!({}));
            api.create("/network/v2.0/subnets", json!({ "network_id": network["id"], "cidr": "192.0.2.0/24" }))["id"]
                .clone()
        };
        let (subnet, secret) = (subnet_of(&owner), pki.issue("a").store(&owner, "a.p12"));
        let lb = Balancer::from(
            &owner.create("loadbalancers", with(tree(json!({}), json!({}), &[]), json!({ "vip_subnet_id": subnet }))),
        );
        assert!(owner.refusal(403, "POST", "loadbalancers", json!({ "vip_subnet_id": subnet })).contains("quota"));

        let payload = format!("{}/payload", secret.replace(ORIGIN, ""));
        let rename = json!({ "loadbalancer": { "name": "new" } });
        for (method, path, body, statuses) in [
            ("GET", lb.path(), Value::Null, [200, 200, 200, 403]),
            ("GET", lb.members(), Value::Null, [200, 200, 200, 403]),
            ("PUT", lb.path(), rename, [200, 200, 403, 403]),
            ("PUT", format!("{}/failover", lb.path()), Value::Null, [202, 403, 403, 403]),
            ("GET", secret.replace(ORIGIN, ""), Value::Null, [200, 200, 200, 403]),
            ("GET", format!("/network/v2.0/ports/{}", lb.port), Value::Null, [200, 200, 200, 404]),
            ("GET", "/load-balancer/v2/octavia/amphorae".into(), Value::Null, [200, 403, 403, 403]),
        ] {
            assert_eq!(
                [&service.api, &owner, &reader, &stranger].map(|api| api.call(method, &path, body.clone()).status),
                statuses,
                "{method} {path}"
            );
        }
        assert_eq!([&reader, &stranger].map(|api| api.call("GET", &payload, Value::Null).status), [403, 403]);
        assert_eq!(stranger.get("loadbalancers")["loadbalancers"], json!([]));
        stranger.expect(403, "POST", "/identity/v3/users", json!({ "user": { "name": "x" } }));

        // Nor can ids inside a body reach across projects.
        stranger.refusal(400, "POST", "loadbalancers", json!({ "vip_subnet_id": subnet }));
        stranger.refusal(400, "POST", "loadbalancers", json!({ "vip_port_id": lb.port }));
        let own = stranger.create("loadbalancers", json!({ "vip_subnet_id": subnet_of(&stranger) }));
        let listener =
            |more| with(json!({ "loadbalancer_id": own["id"], "protocol": "HTTP", "protocol_port": 80 }), more);
        stranger.refusal(404, "POST", "listeners", listener(json!({ "default_pool_id": lb.pool })));
        stranger.refusal(
            400,
            "POST",
            "listeners",
            listener(json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": secret })),
        );
    });
}

#[test]
fn a_token_stops_with_its_password_or_its_user_and_the_last_administrator_stays() {
    isolated(|| {
        let service = Service::start();
        let member = user(&service, "blue", "member");
        let path = |name| {
            format!(
                "/identity/v3/users/{}",
                text(&service.get(&format!("/identity/v3/users?name={name}"))["users"][0]["id"])
            )
        };
        service.expect(200, "PATCH", &path("member-of-blue"), json!({ "user": { "password": "new" } }));
        member.expect(401, "GET", "loadbalancers", Value::Null);
        let member = Api::sign_in("member-of-blue", "new", "blue").unwrap();
        member.get("loadbalancers");
        service.expect(200, "PATCH", &path("member-of-blue"), json!({ "user": { "enabled": false } }));
        member.expect(401, "GET", "loadbalancers", Value::Null);
        service.expect(409, "DELETE", &path("admin"), Value::Null);
    });
}
