//! Clusters for tests: single objects, whole ones that a seed draws, and the load balancers that they ask for.

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use uuid::Uuid;

use super::cluster::Cluster;
use super::owner::{FINALIZER, Request};
use super::{Kind, MemberSource, Settings, Subnet, Uid, Vip, Wanted, gateway, service};
use crate::model::Id;
use crate::secrets::sample::certificate_with_key;
use crate::testing::with;

pub type Objects = Vec<(Kind, Value)>;

pub const HOSTS: [&str; 5] = ["shop.example", "a.shop.example", "*.shop.example", "*.example", "other.test"];
pub const PATHS: [&str; 5] = ["/", "/api", "/api/", "/api/v1", "/apis"];

pub fn settings() -> Settings {
    let (cluster, subnet) = (Uid("3f2a1c00".into()), "lan".into());
    Settings { cluster, subnet, member_subnet: None, members: MemberSource::Nodes, serves_without_class: false }
}

/// `lan` and `lan6` on one network, and `dmz` on another.
pub fn subnets() -> Vec<Subnet> {
    let id = Uuid::from_u128;
    let all = [(1, "lan", 1, "192.168.5.0/24"), (2, "lan6", 1, "fd05::/64"), (3, "dmz", 2, "192.168.6.0/24")];
    let subnet = |(own, name, network, cidr): (u128, &str, u128, &str)| Subnet {
        id: Id::new(id(own)),
        name: name.into(),
        network_id: Id::new(id(network)),
        cidr: cidr.parse().unwrap(),
    };
    all.map(subnet).into()
}

/// `name` is `namespace/name`, or without a namespace for a kind that has none.
pub fn object(kind: Kind, name: &str, fields: Value) -> (Kind, Value) {
    let (namespace, own) = name.split_once('/').unwrap_or(("", name));
    let metadata =
        json!({ "namespace": namespace, "name": own, "uid": format!("{kind}-{namespace}-{own}"), "generation": 1 });
    let metadata = with(metadata, fields.get("metadata").cloned().unwrap_or(json!({})));
    (kind, with(fields, json!({ "metadata": metadata })))
}

pub fn node(number: u8, readiness: &str, spec: Value) -> (Kind, Value) {
    let addresses = [format!("192.168.5.{number}"), format!("fd05::{number}")]
        .map(|it| json!({ "type": "InternalIP", "address": it }));
    let status = json!({ "addresses": addresses, "conditions": [{ "type": "Ready", "status": readiness }] });
    object(Kind::Node, &format!("node-{number}"), json!({ "spec": spec, "status": status }))
}

/// It has the finalizer already.
pub fn service(name: &str, annotations: Value, spec: Value) -> (Kind, Value) {
    let ports = json!([{ "name": "web", "port": 80, "nodePort": 30080 }]);
    let usual =
        json!({ "type": "LoadBalancer", "loadBalancerClass": "lbaasd", "ipFamilies": ["IPv4"], "ports": ports });
    let metadata = json!({ "annotations": annotations, "finalizers": [FINALIZER] });
    object(Kind::Service, name, json!({ "metadata": metadata, "spec": with(usual, spec) }))
}

/// Each endpoint is an address, its node's number, and `ready`, `terminating` or `failing`.
pub fn slice(service: &str, suffix: &str, endpoints: &[(&str, u8, &str)]) -> (Kind, Value) {
    let endpoint = |(address, node, state): &(&str, u8, &str)| {
        let conditions = json!({ "ready": *state == "ready", "serving": *state != "failing" });
        json!({ "addresses": [address], "nodeName": format!("node-{node}"), "conditions": conditions })
    };
    let fields = json!({
        "metadata": { "labels": { "kubernetes.io/service-name": service.rsplit('/').next() } },
        "ports": [{ "name": "web", "port": 3000 }, { "name": "dns", "port": 5353 }],
        "endpoints": Vec::from_iter(endpoints.iter().map(endpoint)),
    });
    object(Kind::EndpointSlice, &format!("{service}{suffix}"), fields)
}

/// A class, the Gateway `shop/edge` with these listeners, a certificate `shop/tls`, and the backends `a`, `b` and `c`.
pub fn gateway_with(listeners: Value) -> Objects {
    let pem = BASE64_STANDARD.encode(certificate_with_key(1).unwrap());
    let mut objects = vec![
        object(Kind::GatewayClass, "lbaasd", json!({ "spec": { "controllerName": "lbaasd.io/gateway" } })),
        object(Kind::Gateway, "shop/edge", json!({ "spec": { "gatewayClassName": "lbaasd", "listeners": listeners } })),
        object(Kind::Secret, "shop/tls", json!({ "data": { "tls.crt": pem } })),
    ];
    for (number, name) in (1..).zip(["shop/a", "shop/b", "shop/c"]) {
        objects.push(service(
            name,
            json!({}),
            json!({ "type": "ClusterIP", "ports": [{ "name": "web", "port": 80 }] }),
        ));
        objects.push(slice(name, "", &[(&format!("10.244.0.{number}"), 1, "ready")]));
    }
    objects
}

/// On the Gateway `shop/edge`. One with a lower `age` was made later.
pub fn route(kind: Kind, name: &str, age: u8, spec: Value) -> (Kind, Value) {
    let metadata = json!({ "creationTimestamp": format!("{}-01-01T00:00:00Z", 2500 - u32::from(age)) });
    object(
        kind,
        name,
        json!({ "metadata": metadata, "spec": with(json!({ "parentRefs": [{ "name": "edge" }] }), spec) }),
    )
}

pub(super) fn cluster_of(objects: &[(Kind, Value)]) -> Cluster {
    let mut cluster = Cluster::default();
    for (kind, json) in objects {
        cluster.put(*kind, json.clone()).unwrap();
    }
    cluster
}

/// Of all Services and Gateways that can be followed.
pub(super) fn requests(cluster: &Cluster) -> Vec<Request> {
    let services = cluster.services.values().filter(|it| service::wants_a_load_balancer(it, &settings()));
    let gateways = gateway::Evaluation::new(cluster, &settings(), &[]).gateways.into_values().map(|it| it.request);
    services.map(|it| service::request(it, cluster, &settings(), &[])).chain(gateways).flatten().collect()
}

/// What would be created in these subnets, of which one is `lan`.
pub fn load_balancers(objects: &[(Kind, Value)], subnets: &[Subnet]) -> Vec<(Wanted, Vec<Vip>)> {
    let placed = |request: Request| {
        let vips = request.addresses.vips(subnets, "lan", &[]).ok()?;
        Some((Wanted::clone(&request.wanted.for_vips(&vips)), vips))
    };
    requests(&cluster_of(objects)).into_iter().filter_map(placed).collect()
}

pub struct Dice(pub ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn one<T: Clone>(&mut self, of: &[T]) -> T {
        of.choose(&mut self.0).unwrap().clone()
    }

    /// One of a JSON list.
    pub fn item(&mut self, list: Value) -> Value {
        self.one(list.as_array().unwrap())
    }

    pub fn up_to<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self, usize) -> T) -> Vec<T> {
        (0..self.0.random_range(0..=most)).map(|number| make(self, number)).collect()
    }

    /// HTTP listeners on port 80 with different hostnames, and routes that match and forward only in plain ways.
    pub fn plain_gateway(&mut self) -> Objects {
        let mut hosts = self.up_to(3, |dice, _| Some(dice.one(&HOSTS)).filter(|_| dice.0.random_bool(0.7)));
        hosts.sort_unstable();
        hosts.dedup();
        let listener =
            |(number, host)| json!({ "name": format!("l{number}"), "port": 80, "protocol": "HTTP", "hostname": host });
        let mut objects = gateway_with(hosts.into_iter().enumerate().map(listener).collect());
        objects.extend(self.up_to(5, |dice, number| {
            let rules = dice.up_to(3, |dice, _| {
                let matches = dice.up_to(2, |dice, _| dice.plain_match());
                json!({ "matches": matches, "backendRefs": [{ "name": dice.one(&["a", "b", "c", "missing"]), "port": 80 }] })
            });
            let parents = json!([{ "name": "edge", "sectionName": dice.item(json!([null, null, "l0", "l1"])) }]);
            let spec = json!({ "parentRefs": parents, "hostnames": dice.up_to(2, |dice, _| dice.one(&HOSTS)), "rules": rules });
            route(Kind::HttpRoute, &format!("shop/r{number}"), dice.0.random_range(0..2), spec)
        }));
        objects
    }

    fn plain_match(&mut self) -> Value {
        let named = |dice: &mut Self, number| json!({ "name": format!("n{number}"), "value": dice.one(&["1", "2"]) });
        json!({
            "path": { "type": self.one(&["Exact", "PathPrefix", "PathPrefix"]), "value": self.one(&PATHS) },
            "method": self.item(json!([null, null, "GET", "POST"])),
            "headers": self.up_to(2, named),
            "queryParams": self.up_to(1, named),
        })
    }

    /// Every feature, with values that the API server takes and that lbaasd might not.
    pub fn awkward_cluster(&mut self) -> Objects {
        let tls = json!({ "certificateRefs": [{ "name": self.one(&["tls", "tls", "missing"]) }] });
        let mut objects = gateway_with(json!([
            { "name": "http", "port": 80, "protocol": "HTTP" },
            { "name": "https", "port": 443, "protocol": "HTTPS", "tls": tls, "hostname": self.one(&HOSTS) },
            { "name": "tls", "port": self.one(&[443, 8443, 8443]), "protocol": "TLS", "tls": { "mode": "Passthrough" } },
        ]));
        objects.extend(self.up_to(4, |dice, number| {
            let kind = dice.one(&Kind::ROUTES);
            let spec = json!({ "hostnames": dice.up_to(2, |dice, _| dice.one(&HOSTS)), "rules": dice.up_to(3, |dice, _| dice.awkward_rule(kind)) });
            route(kind, &format!("shop/r{number}"), 0, spec)
        }));
        objects.extend((1..4).map(|number| {
            node(
                number,
                self.one(&["True", "True", "False", "Unknown"]),
                json!({ "unschedulable": self.one(&[true, false]) }),
            )
        }));
        let addresses = ["10.244.0.1", "10.244.0.2", "fd44::1", "169.254.169.254", "db.example"];
        for (name, suffix) in [("shop/web", "-1"), ("shop/web", "-2"), ("shop/a", "-2")] {
            let endpoints = self.up_to(4, |dice, _| {
                (dice.one(&addresses), dice.one(&[1, 2, 9]), dice.one(&["ready", "terminating", "failing"]))
            });
            objects.push(slice(name, suffix, &endpoints));
        }
        objects.push(self.awkward_service());
        objects
    }

    fn awkward_service(&mut self) -> (Kind, Value) {
        let annotations = json!({
            "lbaasd.io/forwarding": self.item(json!([null, "proxy", "NAT", " direct"])),
            "lbaasd.io/proxy-protocol": self.item(json!([null, null, "v1", "V2"])),
            "lbaasd.io/members": self.item(json!([null, "pods"])),
            "lbaasd.io/health-check": self.item(json!([null, "False"])),
        });
        let is_local = self.one(&[true, false]);
        let spec = json!({
            "ports": [
                { "name": "web", "port": 80, "nodePort": self.item(json!([null, 30080, 30080])) },
                { "name": "dns", "port": 80, "protocol": self.one(&["UDP", "SCTP"]), "nodePort": 30053 },
            ],
            "ipFamilies": self.item(json!([["IPv4"], ["IPv4", "IPv6"]])),
            "ipFamilyPolicy": "PreferDualStack",
            "loadBalancerSourceRanges": self.up_to(3, |dice, _| dice.one(&["10.0.0.7/8", " 10.0.0.0/8 ", "fd00::/8", "0.0.0.0/0"])),
            "sessionAffinity": self.one(&["None", "ClientIP"]),
            "sessionAffinityConfig": { "clientIP": { "timeoutSeconds": self.one(&[1, 10_800, 86_400]) } },
            "externalTrafficPolicy": if is_local { "Local" } else { "Cluster" },
            "healthCheckNodePort": is_local.then_some(32_000),
        });
        service("shop/web", annotations, spec)
    }

    fn awkward_rule(&mut self, kind: Kind) -> Value {
        let backend = |dice: &mut Self, _| json!({ "name": dice.one(&["a", "a", "b", "missing"]), "port": 80, "weight": dice.one(&[0, 1, 1_000_000]) });
        let backends = self.up_to(3, backend);
        if kind == Kind::TlsRoute {
            return json!({ "backendRefs": backends });
        }
        let long = "x".repeat(300);
        let texts = ["one", "two words", "\"in quotes\"", "%[src] # ${HOME}'", "caf\u{e9}", "(unclosed", "a,b", &long];
        let named = |dice: &mut Self, _| json!({ "type": dice.one(&["Exact", "RegularExpression"]), "name": dice.one(&["x-a", "X-A", "Host"]), "value": dice.one(&texts) });
        let matches = self.up_to(2, |dice, _| match kind {
            Kind::GrpcRoute => json!({ "method": { "service": dice.item(json!([null, "shop.Cart"])), "method": dice.item(json!([null, "Add"])) } }),
            _ => json!({
                "path": { "type": dice.one(&["Exact", "PathPrefix", "RegularExpression"]), "value": dice.one(&["/", "/a/", "/a%20b", "/("]) },
                "headers": dice.up_to(2, named),
                "queryParams": dice.up_to(1, named),
            }),
        });
        let filters = self.up_to(2, |dice, _| {
            let headers = json!({ "set": dice.up_to(2, named), "add": dice.up_to(1, named), "remove": dice.up_to(2, |dice, _| dice.one(&["x-b", "X-B"])) });
            let path = json!({ dice.one(&["replaceFullPath", "replacePrefixMatch"]): dice.item(json!([null, "", "/new", "new"])) });
            let url = json!({ "scheme": dice.item(json!([null, "https"])), "port": dice.item(json!([null, 80])), "path": path });
            json!({
                "type": dice.one(&["RequestHeaderModifier", "ResponseHeaderModifier", "URLRewrite", "RequestRedirect", "CORS"]),
                "requestHeaderModifier": headers, "responseHeaderModifier": headers, "urlRewrite": url, "requestRedirect": url,
            })
        });
        json!({ "matches": matches, "filters": filters, "backendRefs": backends })
    }
}
