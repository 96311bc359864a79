//! Full access logs.

use std::os::unix::net::UnixDatagram;

use nix::sys::signal::SIGTERM;

use crate::support::*;

fn logged(service: &Service, member: &Backend) -> Balancer {
    service.load_balancer(with(tree(json!({ "access_log": true }), json!({}), &[member]), json!({ "name": "we\"b" })))
}

#[test]
fn every_request_is_one_line_of_a_file_across_a_reload_a_rotation_and_a_restart() {
    isolated(|| {
        let mut service = Service::start_with("access_log_to = '/run/access.json'", &[]);
        let member = Backend::start("a");
        let web = logged(&service, &member);
        let lines = || -> Vec<Value> {
            let text = std::fs::read_to_string("/run/access.json").unwrap_or_default();
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
        };
        // More than the API keeps.
        let load = Load::start(&format!("{}/a?secret=1", web.url()));
        (0..2).for_each(|_| load.let_run());
        service.change(&web, &web.listener_path(), json!({ "connection_limit": 900 }));
        let requests = load.answered_in_all();
        until("each has its line", || lines().len() == requests);

        let (line, view) = (lines().remove(0), service.show(&web.path()));
        let whose = [&line["project_id"], &line["load_balancer_id"], &line["load_balancer"]];
        assert_eq!(whose, [&view["project_id"], &view["id"], &view["name"]]);
        let what = json!([line["method"], line["path"], line["status"], line["port"], line["member"]]);
        assert_eq!(what, json!(["GET", "/a", 200, 80, member.address]));

        service.stop(SIGTERM);
        std::fs::rename("/run/access.json", "/run/access.json.1").unwrap();
        service.launch(&[]);
        until("the new agent writes", || fetch(&format!("{}/b", web.url())).is_ok() && !lines().is_empty());
        assert!(lines().iter().all(|line| line["path"] == "/b" && line["project_id"] == view["project_id"]));
    });
}

#[test]
fn a_syslog_that_is_away_or_stuck_costs_lines_which_are_counted_and_no_request() {
    isolated(|| {
        let service = Service::start_with("access_log_to = 'syslog:/run/syslog'", &[]);
        let member = Backend::start("a");
        let web = logged(&service, &member);
        let lost = || {
            let metrics = text(&service.get("/metrics"));
            let line =
                metrics.lines().find(|line| line.starts_with("lbaasd_load_balancer_lost_log_lines_total")).unwrap();
            line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        };
        spread(&web.url(), 5);
        until("the lines are counted as lost", || lost() == 5);
        assert!(service.log().contains("access logs are being lost"));

        // A socket that nobody reads takes only so many.
        let syslog = UnixDatagram::bind("/run/syslog").unwrap();
        let url = web.url();
        let mut ask = asking(&url, true);
        assert!((0..1_000).all(|_| ask().is_ok()));
        service.change(&web, &web.listener_path(), json!({ "connection_limit": 900 }));
        let mut message = [0; 2_000];
        syslog.set_read_timeout(Some(std::time::Duration::from_secs(45))).unwrap();
        for _ in 0..1_000 {
            let length = syslog.recv(&mut message).unwrap();
            assert!(message[..length].starts_with(b"<134>lbaasd-access: {\"time\":"));
        }
        assert_eq!(lost(), 5);
    });
}
