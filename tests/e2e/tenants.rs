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
fn a_project_is_held_to_the_default_quota() {
    isolated(|| {
        let service = Service::start_with("[quotas]\nloadbalancer = 1", &[]);
        let owner = user(&service, "blue", "member");
        let network = owner.create("/network/v2.0/networks", json!({}));
        let subnet =
            owner.create("/network/v2.0/subnets", json!({ "network_id": network["id"], "cidr": "192.0.2.0/24" }));
        let fields = json!({ "vip_subnet_id": subnet["id"] });
        owner.create("loadbalancers", fields.clone());
        assert!(owner.refusal(403, "POST", "loadbalancers", fields).contains("quota"));
        let defaults = service.get("quotas/defaults")["quota"].take();
        assert_eq!((&defaults["loadbalancer"], &defaults["member"]), (&json!(1), &json!(50_000)));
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
