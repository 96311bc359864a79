//! Application credentials, and creates that are sent twice.

use super::run_with;
use crate::support::commands::*;
use crate::support::*;
use crate::tenants::user;
use crate::terraform::Terraform;

fn sign_in(credential: Value) -> Result<Api, u16> {
    let identity = json!({ "methods": ["application_credential"], "application_credential": credential });
    let reply = Api::anonymous().call("POST", "/identity/v3/auth/tokens", json!({ "auth": { "identity": identity } }));
    let token = reply.headers.get("x-subject-token").ok_or(reply.status)?.to_str().unwrap().into();
    Ok(Api { token, ..Api::anonymous() })
}

fn with_secret(made: &Value) -> Result<Api, u16> {
    sign_in(json!({ "id": made["id"], "secret": made["secret"] }))
}

#[test]
fn a_credential_never_gives_more_than_its_roles_its_user_and_its_time() {
    isolated(|| {
        let service = Service::start();
        let member = user(&service, "blue", "member");
        let id_of = |path: &str| text(&service.show_all(&format!("/identity/v3/{path}"))[0]["id"]);
        let (own, project) = (id_of("users?name=member-of-blue"), id_of("projects?name=blue"));
        let path = format!("/identity/v3/users/{own}/application_credentials");
        let post =
            |api: &Api, fields: Value| api.call("POST", &path, json!({ "application_credential": fields })).status;
        let may_write = |api: &Api| api.call("POST", "/network/v2.0/networks", json!({ "network": {} })).status;

        let whole = member.create(&path, json!({ "name": "ci" }));
        let reader =
            member.create(&path, json!({ "name": "view", "roles": [{ "name": "reader" }], "unrestricted": true }));
        let [as_whole, as_reader] = [&whole, &reader].map(|made| with_secret(made).unwrap());
        assert_eq!([may_write(&as_whole), may_write(&as_reader)], [201, 403]);
        assert!(sign_in(json!({ "name": "ci", "user": { "id": own }, "secret": whole["secret"] })).is_ok());
        assert_eq!(sign_in(json!({ "id": whole["id"], "secret": reader["secret"] })).err(), Some(401));
        assert!(!member.get(&path).to_string().contains(&text(&whole["secret"])));

        assert_eq!(post(&member, json!({ "name": "ci" })), 409);
        assert_eq!(post(&member, json!({ "name": "a", "roles": [{ "name": "admin" }] })), 400);
        assert_eq!(post(&member, json!({ "name": "a", "expires_at": "2020-01-01T00:00:00" })), 400);
        assert_eq!(post(&member, json!({ "name": "a", "project_id": id_of("projects?name=admin") })), 403);
        assert_eq!(post(&as_whole, json!({ "name": "a" })), 403);
        assert_eq!(post(&as_reader, json!({ "name": "a", "roles": [{ "name": "member" }] })), 400);
        let identity = json!({ "methods": ["token"], "token": { "id": as_reader.token } });
        let renewed = as_reader.call("POST", "/identity/v3/auth/tokens", json!({ "auth": { "identity": identity } }));
        let token = renewed.headers["x-subject-token"].to_str().unwrap().into();
        assert_eq!(may_write(&Api { token, ..Api::anonymous() }), 403);

        let is_refused = |api: &Api| api.call("GET", "loadbalancers", Value::Null).status == 401;
        let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(5);
        let brief = member.create(&path, json!({ "name": "brief", "expires_at": soon.to_string() }));
        let as_brief = with_secret(&brief);
        until("it expires", || as_brief.as_ref().map_or(true, is_refused) && with_secret(&brief).is_err());
        member.delete(&format!("{path}/{}", text(&reader["id"])));
        assert!(is_refused(&as_reader) && !is_refused(&as_whole));
        service.delete(&format!("/identity/v3/projects/{project}/users/{own}/roles/{}", id_of("roles?name=member")));
        assert!(is_refused(&as_whole) && with_secret(&whole).is_err());
        assert!(!service.log().contains(&text(&whole["secret"])));
    });
}

#[test]
fn lbaasd_the_openstack_client_and_terraform_all_sign_in_with_one() {
    isolated(|| {
        let service = Service::start();
        fail(&service, "token create ci --expires soon", 2, "such as 12h");
        let variables = succeed(&service, "token create ci --role member --expires 90d");
        let listed = succeed(&service, "token list");
        assert!(listed.contains("ci    admin    member  20"), "{listed}");
        assert_eq!(run_with(&variables, "hosts").0, 1);
        let (code, said) = run_with(&succeed(&service, "token create root"), "password admin --yes");
        assert!(code == 1 && said.contains("or set a password"), "{said}");

        let openstack = tool("openstack/bin/openstack");
        let create = "application credential create other --role reader -f value -c id -c secret";
        let made = sh(&format!(". {}/openrc; {openstack} {create}", service.state_dir().display()));
        let (id, secret) = made.split_once('\n').unwrap();
        assert!(sign_in(json!({ "id": id, "secret": secret })).is_ok());

        // Terraform's helper takes its variables from there.
        std::fs::write(service.state_dir().join("openrc"), &variables).unwrap();
        let stack = r#"resource "openstack_networking_network_v2" "own" { name = "by-terraform" }"#;
        Terraform::init(&service, stack, json!({})).run("apply", "-auto-approve");
        assert!(sh(&format!("{variables}{openstack} network list -f value -c Name")).contains("by-terraform"));

        fail(&service, "token revoke ci", 2, "give --yes");
        succeed(&service, "token revoke ci --yes");
        let (code, said) = run_with(&variables, "status");
        assert!(code == 1 && said.contains("was revoked"), "{said}");
    });
}

#[test]
fn a_new_password_for_the_administrator_is_kept_in_the_state_folder() {
    isolated(|| {
        let service = Service::start();
        let (code, password) =
            run_with("", &format!("password admin --yes --state-dir {}", service.state_dir().display()));
        assert!(code == 0 && Api::sign_in("admin", password.trim(), "admin").is_ok(), "{password}");
        assert_eq!(service.password(), password.trim());
        succeed(&service, "status");
    });
}

#[test]
fn a_create_that_is_sent_again_with_its_key_makes_nothing_more_even_after_a_restart() {
    isolated(|| {
        let mut service = Service::start();
        let create = |service: &Service, key: &str, name: &str| {
            let body = json!({ "loadbalancer": { "name": name, "vip_subnet_id": service.subnet } });
            let reply = service.send("POST", "loadbalancers", &[("idempotency-key", key)], body.to_string()).unwrap();
            (reply.status, reply.body["loadbalancer"]["id"].clone())
        };
        assert_eq!(create(&service, "one", "\n").0, 400);
        let first = create(&service, "one", "web");
        service.stop(nix::sys::signal::SIGKILL);
        service.launch(&[]);
        assert_eq!((first.0, create(&service, "one", "web")), (201, first));
        assert_eq!([create(&service, "one", "shop").0, create(&service, "two", "web").0], [409, 201]);
        assert_eq!(service.show_all("loadbalancers").len(), 2);
    });
}
