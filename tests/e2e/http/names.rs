//! Members that are given by a name, with dnsmasq as the name server.

use std::process::Command;
use std::time::Duration;

use super::*;

/// The setting that leads to [`name_server`].
pub const DNS_SETTING: &str = "dns_servers = ['127.0.0.1:5353']\n";

pub fn name_server(records: &[String]) -> Daemon {
    let mut command = Command::new("dnsmasq");
    command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/example/"]);
    command.args(["--bind-interfaces", "--listen-address=127.0.0.1", "--port=5353", "--local-ttl=1"]).args(records);
    let server = Daemon(command.spawn().unwrap());
    until("dnsmasq listens", || TcpStream::connect("127.0.0.1:5353").is_ok());
    server
}

#[test]
fn traffic_follows_the_names_with_no_reload_and_outlasts_their_server() {
    isolated(|| {
        let site = Site::with_settings(DNS_SETTING);
        plug_machine("other", &site.service.network, "10.77.0.31/16");
        let port = site.members[0].address.port();
        let listener = within("other", || std::net::TcpListener::bind(("10.77.0.31", port)).unwrap());
        let _moved = Backend::on("moved", listener);
        let responders = ["first", "second"].map(Responder::udp);
        let records = |address: &str, responder: &Responder| {
            [
                format!("--host-record=app.example,{address}"),
                "--host-record=host.example,10.77.0.1".into(),
                format!("--srv-host=_dns._udp.app.example,host.example,{}", responder.address.port()),
            ]
        };
        let server = name_server(&records("10.77.0.1", &responders[0]));
        let lb = site.apply_with(
            json!([{ "port": 80, "pool": "named" }, { "port": 53, "protocol": "udp", "pool": "packets" }]),
            json!([
                { "name": "named", "members": [format!("app.example:{port}")] },
                { "name": "packets", "protocol": "udp", "members": [{ "srv": "_dns._udp.app.example" }] },
            ]),
        );
        let answers = || [ask("GET /", "").gist(), Kind::Udp.ask(lb.vip, Duration::from_secs(5)).unwrap()];
        assert_eq!(answers(), ["a", "first"]);
        let pids = settled_pids(&lb);

        drop(server);
        until("the failure is told", || run(&site.service, "explain web").1.contains("its members stay as they were"));
        assert_eq!(answers(), ["a", "first"]);

        let _server = name_server(&records("10.77.0.31", &responders[1]));
        until("the new answers are followed", || answers() == ["moved", "second"]);
        assert_eq!(haproxy_pids(&lb.id), pids);
    });
}

#[test]
fn a_name_with_both_kinds_of_address_gives_those_of_the_vips_kind() {
    isolated(|| {
        let service = Service::start_with(DNS_SETTING, &[]);
        let six = json!({ "network_id": service.network, "cidr": "fd77::/64" });
        let six = service.create("/network/v2.0/subnets", six)["id"].take();
        let lb = service.load_balancer(with(tree(json!({}), json!({}), &[]), json!({ "vip_subnet_id": six })));
        let _member = Backend::at("six", "[fd77::1]:8000".parse().unwrap());
        let _server = name_server(&["--host-record=app.example,10.77.0.1,fd77::1".into()]);
        service.update(&lb.pool_path(), json!({ "member_names": [{ "address": "app.example", "port": 8000 }] }));
        until("the member answers", || fetch(&lb.url()).is_ok_and(|answer| answer == "six"));
        assert_eq!(service.show_all(&lb.members()).len(), 1);
    });
}

#[test]
fn a_tenant_cannot_ask_the_hosts_own_resolver() {
    isolated(|| {
        let service = Service::start();
        let tenant = crate::tenants::user(&service, "blue", "member");
        let network = tenant.create("/network/v2.0/networks", json!({}));
        let subnet =
            tenant.create("/network/v2.0/subnets", json!({ "network_id": network["id"], "cidr": "192.0.2.0/24" }));
        let pool = json!({ "member_names": [{ "address": "app.example", "port": 80 }] });
        let fields = with(tree(json!({}), pool, &[]), json!({ "vip_subnet_id": subnet["id"] }));
        assert!(tenant.refusal(400, "POST", "loadbalancers", fields).contains("add 'dns_servers'"));
    });
}
