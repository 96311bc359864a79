//! The main job, done with the unmodified `openstack` command.

use crate::support::*;

fn program() -> String {
    tool("openstack/bin/openstack")
}

/// Runs commands, one a line, and returns what they print.
#[track_caller]
fn openstack(service: &Service, commands: &str) -> String {
    let run = |command: &str| sh(&format!(". {}/openrc; {} {command}", service.state_dir().display(), program()));
    commands.lines().map(run).collect::<Vec<_>>().join("\n")
}

fn build_and_check_weights(service: &Service, subnet: &str, a: &Backend, b: &Backend) {
    let (address, port_a, port_b) = (a.address.ip(), a.address.port(), b.address.port());
    let vip =
        openstack(service, &format!("loadbalancer create --name web --vip-subnet-id {subnet} -f value -c vip_address"));
    openstack(
        service,
        &format!(
            "loadbalancer listener create --name http --protocol HTTP --protocol-port 80 web
             loadbalancer pool create --name app --listener http --protocol HTTP --lb-algorithm ROUND_ROBIN
             loadbalancer member create --name a --address {address} --protocol-port {port_a} --weight 3 app
             loadbalancer member create --name b --address {address} --protocol-port {port_b} app
             loadbalancer healthmonitor create --type HTTP --delay 1 --timeout 1 --max-retries 1 --wait app"
        ),
    );
    let url = format!("http://{}", std::net::SocketAddr::new(vip.parse().unwrap(), 80));
    assert_eq!(spread(&url, 40), "a=30 b=10");
    until("both members are ONLINE", || {
        openstack(service, "loadbalancer member list app -f value -c operating_status") == "ONLINE\nONLINE"
    });
}

#[test]
fn requests_follow_the_weights_on_ipv4() {
    isolated(|| {
        let service = Service::start();
        build_and_check_weights(&service, "default", &Backend::start("a"), &Backend::start("b"));

        let tree: Value = serde_json::from_str(&openstack(&service, "loadbalancer status show web")).unwrap();
        assert_eq!(tree["loadbalancer"]["listeners"][0]["pools"][0]["members"][1]["name"], "b");
        until("the statistics show it", || {
            openstack(&service, "loadbalancer stats show web -f value -c total_connections") == "40"
        });
        assert_eq!(
            openstack(&service, "loadbalancer delete --cascade --wait web\nloadbalancer list -f value").trim(),
            ""
        );
    });
}

#[test]
fn requests_follow_the_weights_on_ipv6() {
    isolated(|| {
        let service = Service::start();
        openstack(&service, "subnet create --network default --ip-version 6 --subnet-range fd77::/64 six");
        let address = "[fd77::1]:0".parse().unwrap();
        build_and_check_weights(&service, "six", &Backend::at("a", address), &Backend::at("b", address));
    });
}

#[test]
fn networks_subnets_and_ports_can_be_managed_also_through_clouds_yaml() {
    isolated(|| {
        let service = Service::start();
        openstack(&service, "network create blue\nsubnet create --network blue --subnet-range 192.0.2.0/24 blue");
        let port =
            openstack(&service, "port create --network blue --fixed-ip ip-address=192.0.2.9 vip -f value -c fixed_ips");
        assert!(port.contains("192.0.2.9"), "{port}");
        assert_eq!(
            openstack(&service, "loadbalancer create --vip-port-id vip --wait -f value -c vip_address"),
            "192.0.2.9"
        );
        assert_eq!(openstack(&service, "port list --network blue -f value -c Status"), "ACTIVE");

        let names = sh(&format!(
            "cd {}; {} --os-cloud lbaasd subnet list -f value -c Name",
            service.state_dir().display(),
            program()
        ));
        assert_eq!(names, "default\nblue");
    });
}

#[test]
fn a_certificate_that_the_client_stores_terminates_tls() {
    isolated(|| {
        let (service, pki, a) = (Service::start(), Pki::new(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let bundle = pki.issue("web").path("web.p12");
        let store =
            format!("secret store --name web -t application/octet-stream -e base64 --payload \"$(base64 < {bundle})\"");
        let secret = openstack(&service, &format!("{store} -f value -c 'Secret href'"));
        assert_eq!(openstack(&service, "secret list -f value -c Name"), "web");
        let options = format!(
            "--protocol TERMINATED_HTTPS --protocol-port 443 --default-tls-container-ref {secret} --default-pool pool"
        );
        openstack(&service, &format!("loadbalancer listener create {options} --wait {}", lb.id));
        assert_eq!(
            curl(&format!("--cacert {} --resolve web.example:443:{} https://web.example", pki.path("ca.crt"), lb.vip)),
            "a"
        );
    });
}

#[test]
fn routers_floating_ips_security_groups_and_agents_can_be_managed() {
    isolated(|| {
        let service = Service::start_with("", &["--host", "here"]);
        openstack(
            &service,
            "network set --external default
             network create --tag one blue
             subnet create --network blue --subnet-range 192.0.2.0/24 blue
             router create --external-gateway default edge
             router add subnet edge blue
             security group create web
             security group rule create --protocol tcp --dst-port 80 web",
        );
        let port =
            openstack(&service, "port create --network blue --security-group web --host here server -f value -c id");
        sh("ip netns add server");
        output_of(lbaasd().args(["port", "attach", &port, "server", "--state-dir"]).arg(service.state_dir()));
        let _server = Backend::on("server", within("server", || std::net::TcpListener::bind("0.0.0.0:80").unwrap()));
        let address = openstack(&service, "floating ip create --port server default -f value -c floating_ip_address");
        assert_eq!(fetch(&format!("http://{address}")).unwrap(), "server");

        let shown = openstack(
            &service,
            "floating ip list --long -f value -c Status
             router show edge -f value -c interfaces_info
             security group rule list web --ingress -f value -c 'Port Range'
             network agent list --agent-type linux-bridge -f value -c Host",
        );
        assert!(
            shown.starts_with("ACTIVE\n") && shown.contains("192.0.2.1'") && shown.ends_with("\n80:80\nhere"),
            "{shown}"
        );
        openstack(
            &service,
            &format!(
                "floating ip delete {address}\nport delete server\nrouter remove subnet edge blue\nrouter delete edge"
            ),
        );
        openstack(&service, "security group delete web\nnetwork delete blue");
        until("nothing is left", || sh("ip netns").split(' ').next() == Some("server") && link_names().len() == 2);
    });
}
