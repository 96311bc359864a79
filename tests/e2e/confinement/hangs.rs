//! A haproxy that hangs is replaced, and never shares its port with another.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sys::signal::{SIGKILL, SIGSTOP};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::support::*;

fn folder_of(service: &Service, balancer: &Balancer) -> PathBuf {
    service.state_dir().join("proxies").join(&balancer.id)
}

/// Does what a monitoring tool would in time, and returns the connections that wait.
fn fill_admin_backlog(service: &Service, balancer: &Balancer) -> Vec<Socket> {
    let folder = fs::File::open(folder_of(service, balancer)).unwrap();
    let address = SockAddr::unix(format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd())).unwrap();
    let mut waiting = Vec::new();
    while waiting.len() < 500 {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        if let Err(error) = socket.connect(&address) {
            assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
            return waiting;
        }
        waiting.push(socket);
    }
    panic!("the backlog does not fill");
}

fn hang(balancer: &Balancer) -> i32 {
    let pid = haproxy_pids(&balancer.id)[0];
    signal(pid, SIGSTOP);
    pid
}

#[test]
fn a_hung_haproxy_is_replaced_even_if_it_cannot_be_reached() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let balancers = [(); 4].map(|()| service.simple(json!({}), json!({}), &[&a]));
        let [crowded, crowded_and_changed, without_socket, without_pid_file] = &balancers;
        let hung = balancers.each_ref().map(hang);
        let _waiting = [crowded, crowded_and_changed].map(|balancer| fill_admin_backlog(&service, balancer));
        fs::remove_file(folder_of(&service, without_socket).join("admin.sock")).unwrap();
        fs::remove_file(folder_of(&service, without_pid_file).join("haproxy.pid")).unwrap();
        for balancer in [crowded_and_changed, without_socket, without_pid_file] {
            service.update(&balancer.listener_path(), json!({ "connection_limit": 9 }));
        }

        for (balancer, hung) in balancers.iter().zip(hung) {
            until("the hung haproxy has gone", || {
                let is_active = service.show(&balancer.path())["provisioning_status"] == "ACTIVE";
                let is_gone = !haproxy_pids(&balancer.id).contains(&hung);
                assert!(is_gone || !is_active || balancer.id == crowded.id, "ACTIVE beside a hung haproxy");
                is_gone
            });
            until("another serves", || fetch(&balancer.url()).is_ok());
            assert_eq!(spread(&balancer.url(), 20), "a=20");
        }
    });
}

#[test]
fn a_start_that_an_earlier_agent_left_unfinished_is_ended() {
    isolated(|| {
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let balancer = service.simple(json!({}), json!({}), &[&a]);
        let folder = folder_of(&service, &balancer);
        service.stop(SIGKILL);

        // It waits for its configuration, as it would be reading a large one.
        sh("mkfifo /run/slow.cfg");
        fs::write(folder.join("changing"), "").unwrap();
        let mut command = std::process::Command::new("haproxy");
        command.args(["-D", "-p"]).arg(folder.join("haproxy.pid")).args(["-f", "/run/slow.cfg"]);
        let mut unfinished = Daemon(command.spawn().unwrap());
        service.launch(&[]);
        let status = eventually("it has ended", || unfinished.0.try_wait().unwrap());
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(SIGKILL as i32));
        assert_eq!(spread(&balancer.url(), 20), "a=20");
    });
}
