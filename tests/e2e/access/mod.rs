//! Who may call what: every route that the router has, for every kind of caller.

mod estate;
mod rules;

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use self::estate::Estate;
use crate::support::*;
use crate::tenants::user;

/// Ids that a body may hold, beyond those in each route's usual request.
const MORE_IDS: &str = r#"
POST loadbalancers {"loadbalancer": {"vip_network_id": "$network"}}
POST loadbalancers {"loadbalancer": {"vip_port_id": "$port"}}
POST loadbalancers {"loadbalancer": {"vip_subnet_id": "$subnet", "project_id": "$project", "vip_sg_ids": ["$security_group"]}}
POST loadbalancers {"loadbalancer": {"vip_subnet_id": "$subnet", "additional_vips": [{"subnet_id": "$subnet.six"}]}}
POST loadbalancers {"loadbalancer": {"vip_subnet_id": "$subnet", "pools": [{"name": "a", "protocol": "TCP", "lb_algorithm": "SOURCE_IP", "members": [{"address": "198.51.100.9", "protocol_port": 9, "subnet_id": "$subnet.spare"}]}]}}
PUT loadbalancers/$loadbalancer {"loadbalancer": {"vip_sg_ids": ["$security_group"]}}
PUT loadbalancers/$loadbalancer/tree {"loadbalancer": {"listeners": [{"id": "$listener", "default_pool_id": "$pool.spare"}]}}
PUT loadbalancers/$loadbalancer/tree {"loadbalancer": {"pools": [{"id": "$pool", "members": [{"id": "$member"}], "healthmonitor": {"id": "$healthmonitor"}}]}}
POST listeners {"listener": {"loadbalancer_id": "$loadbalancer", "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": "$secret", "sni_container_refs": ["$container"], "client_ca_tls_container_ref": "$secret.ca", "client_crl_container_ref": "$secret.crl"}}
PUT listeners/$listener {"listener": {"default_pool_id": "$pool"}}
POST pools {"pool": {"loadbalancer_id": "$loadbalancer", "listener_id": "$listener", "listeners": [{"id": "$listener.spare"}], "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"}}
PUT pools/$pool {"pool": {"tls_enabled": true, "tls_container_ref": "$secret", "ca_tls_container_ref": "$secret.ca", "crl_container_ref": "$secret.crl"}}
PUT l7policies/$l7policy {"l7policy": {"action": "REDIRECT_TO_POOL", "redirect_pool_id": "$pool"}}
PUT l7policies/$l7policy {"l7policy": {"action": "REDIRECT_TO_POOLS", "redirect_pools": [{"pool_id": "$pool"}]}}
POST /network/v2.0/lbaas/listeners {"listener": {"default_pool_id": "$pool", "protocol": "HTTP", "protocol_port": 83}}
POST /network/v2.0/lbaas/graphs {"graph": {"tenant_id": "$project", "loadbalancer": {"vip_subnet_id": "$subnet"}}}
PUT /network/v2.0/lb/members/$v1member {"member": {"pool_id": "$v1pool.spare"}}
PUT /network/v2.0/lb/vips/$v1vip {"vip": {"pool_id": "$v1pool.spare"}}
PUT /network/v2.0/lb/pools/$v1pool {"pool": {"health_monitors": ["$v1health_monitor.spare"]}}
PUT /network/v2.0/ports/$port {"port": {"security_groups": ["$security_group"]}}
PUT /network/v2.0/floatingips/$floatingip {"floatingip": {"port_id": "$port"}}
PUT /network/v2.0/routers/$router.spare/add_router_interface {"port_id": "$port"}
"#;

/// What may be done is tried as a dry run, so that every request meets the same estate.
fn send(api: &Api, method: &str, (path, body): (&str, &str), subject: &str, is_allowed: bool) -> Reply {
    let path = format!("{path}{}", if is_allowed && method != "GET" { "?dry_run=true" } else { "" });
    let content_type = if method == "PUT" && path.contains("/secrets/") { "text/plain" } else { "application/json" };
    api.send(method, &path, &[("x-subject-token", subject), ("content-type", content_type)], body.into()).unwrap()
}

fn routes() -> BTreeSet<(String, String)> {
    lbaasd::every_route().into_iter().collect()
}

fn rule_key((method, path): &(String, String)) -> (String, String) {
    (method.clone(), if path.starts_with("/dashboard/") { "/dashboard/*".into() } else { path.clone() })
}

fn expired_token(service: &mut Service) -> Api {
    let restart = |service: &mut Service, config: &str| {
        service.stop(Signal::SIGTERM);
        std::fs::write(service.folder.path().join("config.toml"), config).unwrap();
        service.launch(&[]);
    };
    restart(service, "token_lifetime = 1");
    let short_lived = service.api.clone();
    restart(service, "");
    until("the token expires", || short_lived.call("GET", "providers", Value::Null).status == 401);
    short_lived
}

#[test]
fn every_route_has_a_rule_and_every_rule_a_route() {
    let (served, ruled): (BTreeSet<_>, BTreeSet<_>) =
        (routes().iter().map(rule_key).collect(), rules::all().into_keys().collect());
    assert_eq!(
        Vec::from_iter(served.difference(&ruled)),
        Vec::<&(String, String)>::new(),
        "these are not in rules.txt"
    );
    assert_eq!(Vec::from_iter(ruled.difference(&served)), Vec::<&(String, String)>::new(), "these are not served");
}

#[test]
fn every_route_keeps_to_its_rule_for_every_kind_of_caller() {
    isolated(|| {
        let (mut service, pki) = (Service::start(), Pki::new());
        let expired = expired_token(&mut service);
        let shared = Estate::shared(&service, &pki);
        let (member, estate) = shared.project(&service, &pki, "blue");
        let (reader, stranger) = (user(&service, "blue", "reader"), user(&service, "red", "member"));
        let revoked = Api::sign_in("member-of-blue", "secret", "blue").unwrap();
        assert_eq!(send(&revoked, "DELETE", ("/identity/v3/auth/tokens", ""), &revoked.token, false).status, 204);
        let owned = Vec::from_iter(estate.ids.iter().filter(|(name, _)| !shared.ids.contains_key(*name)));

        let (rules, mut wrong, nobody) = (rules::all(), Vec::new(), Api::anonymous());
        for route in routes() {
            let (rule, (method, template)) = (rules[&rule_key(&route)], route);
            let (path, body) = estate.request(&method, &template);
            let (path, body) = (estate.fill(&path), estate.fill(&body));
            for (who, api, words) in [
                ("no token", &nobody, "open"),
                ("an expired token", &expired, "open"),
                ("a revoked token", &revoked, "open"),
                ("another project", &stranger, "open token list"),
                ("a reader", &reader, "open token list read"),
                ("a member", &member, "open token list read write"),
                ("an administrator", &service.api, "open token list read write admin"),
            ] {
                let is_allowed = words.split(' ').any(|word| word == rule.word);
                let Reply { status, body: said, .. } = send(api, &method, (&path, &body), &member.token, is_allowed);
                let is_right = match (is_allowed, who) {
                    (true, _) => rule.answer.map_or(status <= 300, |answer| status == answer),
                    (false, _) if words == "open" => status == 401,
                    // What is in a body may be taken for something that does not exist.
                    (false, "another project") => [403, 404].contains(&status) || status == 400 && method == "POST",
                    (false, _) => status == 403,
                };
                let (said, asked) = (said.to_string(), format!("{path} {body}"));
                let is_outsider = !words.contains("read") && template != "/identity/v3/auth/tokens";
                let leak = owned.iter().find(|(_, id)| is_outsider && said.contains(*id) && !asked.contains(*id));
                if !is_right || leak.is_some() {
                    wrong.push(format!(
                        "{method} {template} ({}) gave {who} {status}, showing {leak:?}: {said:.200}",
                        rule.word
                    ));
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    });
}

/// Each request succeeds with the caller's own ids. Then one at a time is swapped for its twin in another project.
#[test]
fn no_id_in_a_request_reaches_into_another_project() {
    isolated(|| {
        let (service, pki) = (Service::start(), Pki::new());
        let shared = Estate::shared(&service, &pki);
        let [(_, theirs), (caller, own)] = ["blue", "red"].map(|name| shared.project(&service, &pki, name));
        let usual =
            rules::all().into_iter().filter(|((_, path), rule)| rule.word == "write" && !path.starts_with("/identity"));
        let usual = usual.map(|((method, route), _)| (own.request(&method, &route), method));
        let more = MORE_IDS.trim().lines().map(|line| {
            let [method, path, body] = line.splitn(3, ' ').map(String::from).collect::<Vec<_>>().try_into().unwrap();
            ((path, body), method)
        });
        let (mut wrong, mut swaps) = (Vec::new(), 0);
        for ((path, body), method) in usual.chain(more) {
            let (own_path, own_body) = (own.fill(&path), own.fill(&body));
            let control = send(&caller, &method, (&own_path, &own_body), "", true);
            if control.status != 200 {
                wrong.push(format!("{method} {path} {body} fails with the caller's own ids: {}", control.body));
            }
            for (name, id) in own.ids.iter().filter(|(name, id)| theirs.ids[*name] != **id) {
                let swapped = [&own_path, &own_body].map(|text| text.replace(id, &theirs.ids[name]));
                if swapped != [own_path.as_str(), own_body.as_str()] {
                    swaps += 1;
                    let reply = send(&caller, &method, (&swapped[0], &swapped[1]), "", true);
                    if ![400, 403, 404].contains(&reply.status) {
                        wrong.push(format!(
                            "{method} {path} {body} with their ${name} gave {}: {}",
                            reply.status, reply.body
                        ));
                    }
                }
            }
        }
        assert!(wrong.is_empty() && swaps > 150, "of {swaps}:\n{}", wrong.join("\n"));
    });
}

#[test]
fn the_owner_of_a_shared_network_and_those_who_use_it_learn_nothing_of_each_other() {
    isolated(|| {
        let service = Service::start();
        let [owner, guest] = ["blue", "red"].map(|project| user(&service, project, "member"));
        let network = owner.add("/network/v2.0/networks", json!({}));
        service.update(&network, json!({ "shared": true }));
        let subnet =
            owner.add("/network/v2.0/subnets", json!({ "network_id": id_of(&network), "cidr": "192.0.2.0/24" }));
        let lb = guest.add("loadbalancers", json!({ "vip_subnet_id": id_of(&subnet) }));
        let routes =
            json!({ "subnet": { "host_routes": [{ "destination": "198.51.100.0/24", "nexthop": "192.0.2.9" }] } });
        let [shown, hidden] =
            [&service.api, &owner].map(|api| api.expect(200, "PUT", &format!("{subnet}?dry_run=true"), routes.clone()));
        assert_eq!([shown, hidden].map(|preview| preview.to_string().contains(id_of(&lb))), [true, false]);
        owner.expect(200, "PUT", &subnet, routes);
        let events = guest.get(&format!("{lb}/events")).to_string();
        assert!(events.contains("member-of-red") && !events.contains("member-of-blue"), "{events}");
    });
}
