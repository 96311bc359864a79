//! A Gateway through its life. `scripts/gateway-conformance` covers the routing itself.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// The block of the manual's page that begins with this line.
fn example(first_line: &str) -> String {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kubernetes.md")).unwrap();
    page.split("```")
        .find_map(|block| block.strip_prefix("yaml\n").filter(|it| it.starts_with(first_line)))
        .unwrap()
        .into()
}

#[test]
fn the_manuals_service_and_gateway_serve_and_a_certificate_is_renewed() {
    isolated(|| {
        let (site, cluster, _proxies) = cluster_with_kube_proxy(1);
        let _controller = site.controller("controller", &cluster, &[]);
        cluster.add_pod("a", "shop", 1);
        cluster.apply(&example("# service.yaml"));
        let vip = cluster.await_serving(&format!("{SERVICES}/shop"));
        assert_eq!(eventually("it answers", || fetch(&format!("http://{vip}")).ok()), "a");

        // The Gateway API comes after the controller has started.
        cluster.install_gateway_api();
        cluster.apply(&example("# gateway.yaml"));
        let path = format!("{GATEWAY_API}/gateways/shop");
        assert!(cluster.await_reason(&path, "ListenersNotValid").contains("There is no Secret default/shop-tls"));
        let vip = cluster.addresses(&path)[0];
        let listener = |name: &str| {
            let status = cluster.get(&path)["status"].take();
            status["listeners"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
        };
        assert_eq!(condition(&listener("https"), "ResolvedRefs")["reason"], "InvalidCertificateRef");
        let ask = |options: &str| {
            curl(&format!("--connect-to ::{vip} -w '%{{http_code}}%{{redirect_url}}' {options} || true"))
        };
        until("it redirects", || ask("http://shop.example/cart?id=1") == "301https://shop.example/cart?id=1");

        for authority in [Pki::new(), Pki::new()] {
            authority.issue("shop");
            let [certificate, key] = ["shop.crt", "shop.key"]
                .map(|name| BASE64_STANDARD.encode(std::fs::read(authority.path(name)).unwrap()));
            let data = json!({ "tls.crt": certificate, "tls.key": key });
            let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "shop-tls" }, "type": "kubernetes.io/tls", "data": data });
            cluster.apply(&secret.to_string());
            until("the certificate is served", || {
                ask(&format!("--cacert {} https://shop.example", authority.path("ca.crt"))) == "a200"
            });
        }
        until("the listener says so", || condition(&listener("https"), "Programmed")["status"] == "True");

        assert_eq!(cluster.await_serving(&path), vip);

        // A route that lbaasd cannot follow fails by itself.
        let guard = json!({ "type": "ExtensionRef", "extensionRef": { "group": "auth.example", "kind": "Login", "name": "staff" } });
        let rule = json!({ "matches": [{ "path": { "value": "/admin" } }], "filters": [guard], "backendRefs": [{ "name": "shop", "port": 80 }] });
        let spec = json!({ "parentRefs": [{ "name": "shop" }], "hostnames": ["shop.example"], "rules": [rule] });
        let route = json!({ "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": { "name": "admin" }, "spec": spec });
        cluster.create(&format!("{GATEWAY_API}/httproutes"), route);
        until("it is answered with an error", || ask("--insecure https://shop.example/admin") == "500");
        assert_eq!(ask("--insecure https://shop.example"), "a200");
        let accepted =
            || condition(&cluster.get(&format!("{GATEWAY_API}/httproutes/admin"))["status"]["parents"][0], "Accepted");
        until("its status says why", || accepted()["message"] == "Rule 1: The filter ExtensionRef is not offered.");

        // Without its class, it is still served.
        cluster.delete("/apis/gateway.networking.k8s.io/v1/gatewayclasses/lbaasd");
        cluster.delete(&format!("{GATEWAY_API}/httproutes/admin"));
        until("the route has gone", || ask("--insecure https://shop.example/admin") == "a200");
        cluster.delete(&path);
        cluster.api.await_gone(&path);
        assert_eq!(site.load_balancers().len(), 1);
        until("no route names it as a parent", || {
            cluster.get(&format!("{GATEWAY_API}/httproutes/shop"))["status"]["parents"] == json!([])
        });
    });
}
