//! A real Prometheus reads the metrics, the alert rules and the queries of the Grafana dashboard.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::commands::*;
use crate::support::*;

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml");
const GRAFANA: &str = include_str!("../../../packaging/grafana.json");
const PROMETHEUS: &str = "127.0.0.1:9090";

fn ask(path: &str, query: &str) -> Option<Value> {
    let mut reply = client().get(format!("http://{PROMETHEUS}/api/v1/{path}")).query("query", query).call().ok()?;
    Some(serde_json::from_str::<Value>(&reply.body_mut().read_to_string().ok()?).ok()?["data"].take())
}

fn has_data(query: &str) -> bool {
    let series =
        ask("query", query).and_then(|mut data| serde_json::from_value::<Vec<Value>>(data["result"].take()).ok());
    series.is_some_and(|all| all.iter().any(|it| it["value"][1] != "NaN"))
}

fn start_prometheus(service: &Service) -> Daemon {
    let job = json!({
        "job_name": "lbaasd",
        "authorization": { "credentials_file": service.state_dir().join("metrics-token") },
        "static_configs": [{ "targets": ["127.0.0.1:9876"] }],
    });
    let global = json!({ "scrape_interval": "500ms", "evaluation_interval": "500ms" });
    let config = json!({ "global": global, "scrape_configs": [job], "rule_files": [ALERTS] });
    std::fs::write("/run/prometheus.yml", config.to_string()).unwrap();
    let flags = ["--config.file=/run/prometheus.yml", "--storage.tsdb.path=/run/series", "--log.level=warn"];
    Daemon(Command::new("prometheus").args(flags).args(["--web.listen-address", PROMETHEUS]).spawn().unwrap())
}

#[test]
fn every_panel_has_data_and_the_alerts_name_what_is_wrong() {
    isolated(|| {
        let service = Service::start_with("access_log_to = '/dev/full'", &[]);
        let _prometheus = start_prometheus(&service);
        let (a, dead) = (Backend::start("a"), "10.77.0.1:1");
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /run/key";
        sh(&format!("openssl req -x509 {key} -days 3 -subj /CN=web -out /run/certificate 2>&1"));
        let file = format!(
            "load_balancers:
             - name: web
               listeners:
               - {{port: 80, pool: app, access_log: true}}
               - {{port: 443, pool: gone, certificates: [{{certificate: /run/certificate, key: /run/key}}]}}
               pools:
               - {{name: app, members: ['{}', '{dead}']}}
               - {{name: gone, monitor: {{type: tcp, delay: 1, timeout: 1}}, members: ['{dead}']}}",
            a.address
        );
        let web = Balancer::from(&apply(&service, &file));
        a.set_healthy(false);
        let load = Load::start(&format!("{}/health", web.url()));

        let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
        for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap()) {
            let query = text(&target["expr"]).replace("$__rate_interval", "1m").replace("$load_balancer", &web.id);
            until(&query, || has_data(&query));
        }
        let expected =
            ["CertificateExpires", "ListenerGivesErrors", "LoadBalancerFailsClients", "LosesLogLines", "MemberDown"];
        for name in expected {
            until(name, || has_data(&format!("ALERTS{{alertname='Lbaasd{name}', name='web'}}")));
        }
        assert!(!load.failures().is_empty());

        let rules = std::fs::read_to_string(ALERTS).unwrap();
        let words = BTreeSet::from_iter(rules.split(|it: char| !it.is_alphanumeric() && it != '_'));
        // This site has no BGP, and the tests of `announced` read that metric.
        for name in words.into_iter().filter(|word| word.starts_with("lbaasd_") && *word != "lbaasd_bgp_session_up") {
            assert!(has_data(name), "an alert names {name}");
        }
        std::fs::write("/run/metrics", text(&service.get("/metrics"))).unwrap();
        sh(&format!("promtool check rules {ALERTS} && promtool check metrics </run/metrics"));
    });
}
