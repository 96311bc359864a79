//! A start that cannot work stops with one line that says what to do.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

#[track_caller]
pub fn assert_refused(command: &mut Command, phrases: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

fn serve() -> Command {
    let mut command = lbaasd();
    command.args(["serve", "--state-dir", "/run/state"]);
    command
}

#[test]
fn a_missing_haproxy_is_named() {
    isolated(|| assert_refused(serve().args(["--haproxy", "/run/nothing"]), &["/run/nothing", "install it"]));
}

#[test]
fn missing_privileges_are_named() {
    isolated(|| {
        let mut powerless = Command::new("setpriv");
        powerless.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(serve().get_program()).args(serve().get_args());
        assert_refused(&mut powerless, &["network namespace", "as root"]);
    });
}

#[test]
fn a_port_in_use_and_a_held_state_folder_are_named() {
    isolated(|| {
        let service = Service::start();
        assert_refused(&mut serve(), &["127.0.0.1:9876", "--listen"]);
        for command in ["serve", "purge"] {
            assert_refused(
                lbaasd().args([command, "--state-dir"]).arg(service.state_dir()),
                &["another lbaasd holds", "stop it"],
            );
        }
    });
}

#[test]
fn a_misspelt_setting_is_named_with_its_line_and_its_likely_meaning() {
    isolated(|| {
        std::fs::write("/run/lbaasd.toml", "\naply_timeout = 3\n").unwrap();
        assert_refused(
            serve().args(["--config", "/run/lbaasd.toml"]),
            &["/run/lbaasd.toml, line 2", "did you mean 'apply_timeout'"],
        );
    });
}

#[test]
fn a_default_range_that_the_host_already_routes_is_named() {
    isolated(|| {
        sh("ip link add office up type veth peer name other; ip address add 10.77.5.1/24 dev office");
        assert_refused(&mut serve(), &["10.77.0.0/16", "10.77.5.0/24 on office", "--default-subnet"]);
        let service = Service::start_with("default_subnet = '10.78.0.0/24'", &[]);
        assert!(service.load_balancer(json!({})).vip.to_string().starts_with("10.78.0."));
    });
}

#[test]
fn credentials_are_the_owners_alone_and_stay_out_of_the_log() {
    isolated(|| {
        let service = Service::start_with("log_level = 'trace'", &[]);
        for name in ["openrc", "clouds.yaml", "join-token", "key", "lbaasd.db", "lbaasd.db-wal"] {
            assert_eq!(
                service.state_dir().join(name).metadata().unwrap().permissions().mode() & 0o777,
                0o600,
                "{name}"
            );
        }
        assert!(!service.log().contains(&service.password()) && !service.log().contains(&service.token));
    });
}

#[test]
fn a_lost_state_folder_with_load_balancers_running_and_a_wrong_key_are_named() {
    isolated(|| {
        let mut service = Service::start();
        Pki::new().store(&service, "ca.crt");
        service.simple(json!({}), json!({}), &[]);
        service.stop(nix::sys::signal::SIGTERM);
        let mut again = lbaasd();
        again.args(["serve", "--log-level", "error", "--state-dir"]).arg(service.state_dir());

        std::fs::write(service.state_dir().join("key"), "0".repeat(64)).unwrap();
        assert_refused(&mut again, &["is not the key", "restore"]);
        std::fs::remove_dir_all(service.state_dir()).unwrap();
        assert_refused(&mut again, &["1 load balancer(s) still run", "lbaasd purge"]);
        assert!(lbaasd().args(["purge", "--state-dir"]).arg(service.state_dir()).status().unwrap().success());
        assert_eq!((haproxy_pids(""), link_names()), (vec![], vec!["lo".to_owned()]));
    });
}

#[test]
fn another_users_process_is_not_taken_for_a_proxy() {
    isolated(|| {
        let mut service = Service::start();
        service.stop(nix::sys::signal::Signal::SIGTERM);
        let pid_file = service.state_dir().join(format!("proxies/{}/haproxy.pid", service.network));
        // It stays, as nobody reads what it has to say.
        let mut echo = std::process::Command::new("setpriv");
        echo.args(["--reuid=1234", "echo", "-D", "-p"]).arg(pid_file).arg("a".repeat(100_000));
        let impostor = Daemon(echo.stdout(std::process::Stdio::piped()).spawn().unwrap());
        let command_line = format!("/proc/{}/cmdline", impostor.0.id());
        until("it runs, which takes real root", || std::fs::read(&command_line).unwrap().starts_with(b"echo"));
        service.launch(&[]);
        service.simple(json!({}), json!({}), &[]);
    });
}
