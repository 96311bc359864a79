//! A project that has one of everything, and a valid request for each route.

use std::collections::BTreeMap;

use crate::support::*;
use crate::tenants::user;

/// Each line makes something: its name, where, and with which fields. `$name` is the id of an earlier one.
/// A `spare` has nothing that depends on it. A `new` one is never made: it is the request that tests the route.
const SHARED: &str = r#"
network.outside                /network/v2.0/networks {"router:external": true}
subnet.outside                 /network/v2.0/subnets {"network_id": "$network.outside", "cidr": "203.0.113.0/24"}
flavorprofile                  flavorprofiles {"name": "a", "provider_name": "haproxy", "flavor_data": "{}"}
flavorprofile.spare            flavorprofiles {"name": "b", "provider_name": "haproxy", "flavor_data": "{}"}
flavorprofile.new              flavorprofiles {"name": "c", "provider_name": "haproxy", "flavor_data": "{}"}
flavor                         flavors {"name": "a", "flavor_profile_id": "$flavorprofile"}
flavor.new                     flavors {"name": "c", "flavor_profile_id": "$flavorprofile"}
availabilityzoneprofile        availabilityzoneprofiles {"name": "a", "provider_name": "haproxy", "availability_zone_data": "{}"}
availabilityzoneprofile.spare  availabilityzoneprofiles {"name": "b", "provider_name": "haproxy", "availability_zone_data": "{}"}
availabilityzoneprofile.new    availabilityzoneprofiles {"name": "c", "provider_name": "haproxy", "availability_zone_data": "{}"}
availabilityzone               availabilityzones {"name": "east", "availability_zone_profile_id": "$availabilityzoneprofile"}
availabilityzone.new           availabilityzones {"name": "west", "availability_zone_profile_id": "$availabilityzoneprofile"}
project.new                    /identity/v3/projects {"name": "new"}
user.new                       /identity/v3/users {"name": "new"}
role                           /identity/v3/roles {"name": "extra"}
role.new                       /identity/v3/roles {"name": "new"}
"#;
/// Members' addresses lie outside the subnet's allocation pool, since a member must not be its load balancer's VIP.
const OWN: &str = r#"
application_credential     /identity/v3/users/$user/application_credentials {"name": "a"}
application_credential.new /identity/v3/users/$user/application_credentials {"name": "b", "project_id": "$project"}
network               /network/v2.0/networks {}
network.spare         /network/v2.0/networks {}
network.new           /network/v2.0/networks {"project_id": "$project"}
subnet                /network/v2.0/subnets {"network_id": "$network", "cidr": "192.0.2.0/24", "allocation_pools": [{"start": "192.0.2.10", "end": "192.0.2.199"}]}
network.far           /network/v2.0/networks {}
subnet.spare          /network/v2.0/subnets {"network_id": "$network.far", "cidr": "198.51.100.0/25"}
subnet.routed         /network/v2.0/subnets {"network_id": "$network.far", "cidr": "198.51.100.128/25"}
subnet.six            /network/v2.0/subnets {"network_id": "$network", "cidr": "2001:db8::/64", "ip_version": 6}
subnet.new            /network/v2.0/subnets {"network_id": "$network", "cidr": "198.18.0.0/24"}
security_group        /network/v2.0/security-groups {"name": "a"}
security_group.other  /network/v2.0/security-groups {"name": "b"}
security_group.new    /network/v2.0/security-groups {"project_id": "$project"}
security_group_rule   /network/v2.0/security-group-rules {"security_group_id": "$security_group", "direction": "ingress"}
security_group_rule.new /network/v2.0/security-group-rules {"security_group_id": "$security_group", "direction": "ingress", "remote_group_id": "$security_group.other"}
port                  /network/v2.0/ports {"network_id": "$network", "fixed_ips": [{"subnet_id": "$subnet"}]}
port.new              /network/v2.0/ports {"network_id": "$network", "fixed_ips": [{"subnet_id": "$subnet"}], "security_groups": ["$security_group"]}
router                /network/v2.0/routers {"external_gateway_info": {"network_id": "$network.outside"}}
router.spare          /network/v2.0/routers {}
router.new            /network/v2.0/routers {"project_id": "$project"}
floatingip            /network/v2.0/floatingips {"floating_network_id": "$network.outside"}
floatingip.new        /network/v2.0/floatingips {"floating_network_id": "$network.outside", "port_id": "$port"}
loadbalancer          loadbalancers {"vip_subnet_id": "$subnet"}
loadbalancer.spare    loadbalancers {"vip_subnet_id": "$subnet"}
loadbalancer.new      loadbalancers {"vip_subnet_id": "$subnet"}
pool                  pools {"loadbalancer_id": "$loadbalancer", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"}
pool.spare            pools {"loadbalancer_id": "$loadbalancer", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"}
pool.new              pools {"loadbalancer_id": "$loadbalancer", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"}
listener              listeners {"loadbalancer_id": "$loadbalancer", "protocol": "HTTP", "protocol_port": 80}
listener.spare        listeners {"loadbalancer_id": "$loadbalancer", "protocol": "HTTP", "protocol_port": 81}
listener.new          listeners {"loadbalancer_id": "$loadbalancer", "protocol": "HTTP", "protocol_port": 82, "default_pool_id": "$pool"}
member                pools/$pool/members {"address": "192.0.2.200", "protocol_port": 80}
member.new            pools/$pool/members {"address": "192.0.2.201", "protocol_port": 80, "subnet_id": "$subnet"}
healthmonitor         healthmonitors {"pool_id": "$pool", "type": "TCP", "delay": 99, "timeout": 9, "max_retries": 1}
healthmonitor.new     healthmonitors {"pool_id": "$pool.spare", "type": "TCP", "delay": 99, "timeout": 9, "max_retries": 1}
l7policy              l7policies {"listener_id": "$listener", "action": "REJECT"}
l7policy.new          l7policies {"listener_id": "$listener", "action": "REDIRECT_TO_POOL", "redirect_pool_id": "$pool"}
rule                  l7policies/$l7policy/rules {"type": "PATH", "compare_type": "EQUAL_TO", "value": "/a"}
rule.new              l7policies/$l7policy/rules {"type": "PATH", "compare_type": "EQUAL_TO", "value": "/b"}
v1health_monitor      /network/v2.0/lb/health_monitors {"type": "TCP", "delay": 99, "timeout": 9, "max_retries": 1}
v1health_monitor.spare /network/v2.0/lb/health_monitors {"type": "TCP", "delay": 99, "timeout": 9, "max_retries": 1}
v1health_monitor.new  /network/v2.0/lb/health_monitors {"type": "TCP", "delay": 99, "timeout": 9, "max_retries": 1, "tenant_id": "$project"}
v1pool                /network/v2.0/lb/pools {"subnet_id": "$subnet", "protocol": "HTTP", "lb_method": "ROUND_ROBIN", "health_monitors": ["$v1health_monitor"]}
v1pool.spare          /network/v2.0/lb/pools {"subnet_id": "$subnet", "protocol": "HTTP", "lb_method": "ROUND_ROBIN"}
v1pool.new            /network/v2.0/lb/pools {"subnet_id": "$subnet", "protocol": "HTTP", "lb_method": "ROUND_ROBIN", "health_monitors": ["$v1health_monitor"], "tenant_id": "$project"}
v1vip                 /network/v2.0/lb/vips {"subnet_id": "$subnet", "pool_id": "$v1pool", "protocol": "HTTP", "protocol_port": 80}
v1vip.new             /network/v2.0/lb/vips {"subnet_id": "$subnet", "pool_id": "$v1pool.spare", "protocol": "HTTP", "protocol_port": 80}
v1member              /network/v2.0/lb/members {"pool_id": "$v1pool", "address": "192.0.2.200", "protocol_port": 80}
v1member.new          /network/v2.0/lb/members {"pool_id": "$v1pool", "address": "192.0.2.201", "protocol_port": 80}
"#;

#[derive(Clone, Default)]
pub struct Estate {
    pub ids: BTreeMap<String, String>,
    /// The body of each `new` one, by its name.
    creations: BTreeMap<String, String>,
}

impl Estate {
    pub fn shared(service: &Service, pki: &Pki) -> Self {
        pki.issue("site").revoke("site");
        let mut estate = Self::default().make(service, SHARED);
        let agent = service.get("/network/v2.0/agents?topic=n-lbaasv2_agent")["agents"][0].clone();
        let named = [("agent", text(&agent["id"])), ("domain", "default".into()), ("provider", "haproxy".into())];
        estate.ids.extend(named.map(|(name, id)| (name.into(), id)));
        estate.ids.insert("extension".into(), "l7".into());
        estate
    }

    /// Makes a project, and returns a member of it with what they own.
    pub fn project(&self, service: &Service, pki: &Pki, name: &str) -> (Api, Self) {
        let (member, mut estate) = (user(service, name, "member"), self.clone());
        let subject =
            member.send("GET", "/identity/v3/auth/tokens", &[("x-subject-token", &member.token)], String::new());
        let token = subject.unwrap().body["token"].take();
        estate.ids.extend(["project", "user"].map(|part| (part.into(), text(&token[part]["id"]))));
        estate = estate.make(&member, OWN);
        for (name, file) in [("secret", "site.pem"), ("secret.ca", "ca.crt"), ("secret.crl", "ca.crl")] {
            estate.ids.insert(name.into(), id_of(&pki.store(&member, file)).into());
        }
        let container = r#"{"type": "certificate", "secret_refs": [{"name": "certificate", "secret_ref": "$secret"}]}"#;
        for (name, kind, body) in [("secret.empty", "secret", "{}"), ("container", "container", container)] {
            let made = estate.send(&member, "POST", &format!("/key-manager/v1/{kind}s"), body);
            estate.ids.insert(name.into(), id_of(&text(&made[format!("{kind}_ref")])).into());
        }
        estate.creations.insert("container.new".into(), container.into());
        estate.creations.insert("secret.new".into(), r#"{"project_id": "$project"}"#.into());
        for subnet in [r#"{"subnet_id": "$subnet"}"#, r#"{"subnet_id": "$subnet.routed"}"#] {
            estate.send(&member, "PUT", "/network/v2.0/routers/$router/add_router_interface", subnet);
        }
        estate.send(service, "PUT", "/identity/v3/projects/$project/users/$user/roles/$role", "");
        estate.send(service, "PUT", "quotas/$project", r#"{"quota": {"pool": 99}}"#);
        let copies =
            estate.send(service, "GET", "/load-balancer/v2/octavia/amphorae?loadbalancer_id=$loadbalancer", "");
        estate.ids.insert("amphorae".into(), text(&copies["amphorae"][0]["id"]));
        (member, estate)
    }

    fn make(mut self, api: &Api, lines: &str) -> Self {
        for line in lines.trim().lines() {
            let (head, fields) = line.split_at(line.find('{').unwrap());
            let [name, path] = head.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
            let body = format!(r#"{{"{}": {fields}}}"#, body_wrapper(path));
            if name.ends_with(".new") {
                self.creations.insert(name.into(), body);
            } else {
                let made = self.send(api, "POST", path, &body)[body_wrapper(path)].take();
                self.ids.insert(name.into(), text(made.get("id").unwrap_or(&made["name"])));
            }
        }
        self
    }

    #[track_caller]
    fn send(&self, api: &Api, method: &str, path: &str, body: &str) -> Value {
        let reply = api.send(method, &self.fill(path), &[], self.fill(body)).unwrap();
        assert!(reply.status < 300, "{method} {path} {body}: {}", reply.body);
        reply.body
    }

    pub fn fill(&self, template: &str) -> String {
        // Backwards, so that `$pool.spare` comes before `$pool`.
        self.ids.iter().rev().fold(template.into(), |text, (name, id)| text.replace(&format!("${name}"), id))
    }

    /// A path and a body for a route, both still with `$name` for ids.
    pub fn request(&self, method: &str, route: &str) -> (String, String) {
        let family = if route.contains("/lb/") { "v1" } else { "" };
        let (mut parts, mut collection) = (Vec::from_iter(route.split('/').map(String::from)), String::new());
        for at in 1..parts.len() {
            let kind = format!("{family}{}", wrapper(&parts[at - 1]));
            let is_last = at + 1 == parts.len();
            if parts[at] == "{tag}" {
                parts[at] = method.into();
            } else if parts[at].starts_with('{') {
                collection.clone_from(&parts[at - 1]);
                let spare = format!("{kind}.spare");
                let is_spare = method == "DELETE" && parts[at] == "{id}" && is_last && self.ids.contains_key(&spare);
                parts[at] = match (kind.as_str(), method) {
                    ("quota", _) => "$project".into(),
                    ("secret", "PUT") => "$secret.empty".into(),
                    _ => format!("${}", if is_spare { spare } else { kind }),
                };
            }
        }
        let last = route.rsplit('/').next().unwrap();
        let body = match (method, last) {
            ("GET" | "DELETE", _) | (_, "failover" | "config" | "rebalance" | "{role}" | "{tag}") => "",
            (_, "tags") => r#"{"tags": ["a"]}"#,
            ("POST", "tokens") => {
                r#"{"auth": {"identity": {"password": {"user": {"id": "$user", "password": "secret"}}}}}"#
            }
            ("POST", "agents") => "{}",
            ("POST", "graphs") => r#"{"graph": {"loadbalancer": {"vip_subnet_id": "$subnet"}}}"#,
            ("POST", "health_monitors") if route.contains("{id}") => {
                r#"{"health_monitor": {"id": "$v1health_monitor.spare"}}"#
            }
            ("POST", _) => &self.creations[&format!("{family}{}.new", wrapper(last))],
            (_, "tree") => r#"{"loadbalancer": {"name": "a"}}"#,
            (_, "members") => r#"{"members": [{"address": "192.0.2.9", "protocol_port": 9, "subnet_id": "$subnet"}]}"#,
            (_, "add_router_interface") => r#"{"subnet_id": "$subnet.spare"}"#,
            (_, "remove_router_interface") => r#"{"subnet_id": "$subnet.routed"}"#,
            _ => &format!(r#"{{"{}": {{}}}}"#, body_wrapper(&collection)),
        };
        (parts.join("/"), body.into())
    }
}

fn body_wrapper(collection: &str) -> String {
    wrapper(collection)
        .replace("availabilityzoneprofile", "availability_zone_profile")
        .replace("availabilityzone", "availability_zone")
}
