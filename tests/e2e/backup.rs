//! `lbaasd backup` and `lbaasd restore`, beside real traffic.

use std::process::Command;

use nix::sys::signal::SIGTERM;

use crate::startup::assert_refused;
use crate::support::*;

pub fn command(verb: &str, file: &str, service: &Service) -> Command {
    let mut command = lbaasd();
    command.args([verb, file, "--state-dir"]).arg(service.state_dir()).current_dir("/run");
    command.arg("--config").arg(service.folder.path().join("config.toml"));
    command
}

fn an_older_backup_converges_and_can_be_undone(mut service: Service) {
    let (a, b) = (Backend::start("a"), Backend::start("b"));
    let [changed, untouched, deleted] = [(); 3].map(|()| service.simple(json!({}), json!({}), &[&a]));
    let mut loads = vec![Load::start(&changed.url()), Load::start(&untouched.url())];
    output_of(&mut command("backup", "older", &service));
    assert_eq!(sh("stat -c %a /run/older"), "600");

    // The host gets ahead of the backup, by an epoch too.
    service.stop(SIGTERM);
    service.launch(&[]);
    service.create(&changed.members(), b.member());
    service.change(&changed, &changed.listener_path(), json!({ "connection_limit": 900 }));
    let newer = service.simple(json!({}), json!({}), &[&b]);
    service.delete(&format!("{}?cascade=true", deleted.path()));
    service.await_gone(&deleted.path());
    loads.push(Load::start(&newer.url()));
    let pids = || [&untouched, &newer].map(|balancer| haproxy_pids(&balancer.id));
    let answers = || tally((0..20).map(|_| fetch(&changed.url()).unwrap()));
    let before = pids();

    assert_refused(&mut command("restore", "older", &service), &["a running controller holds it"]);
    service.stop(SIGTERM);
    assert!(output_of(&mut command("restore", "older", &service)).contains("replaced-1.backup"));
    service.launch(&[]);
    until("the later member gets no requests", || answers() == "a=20");
    until("the deleted one is back", || answers_at(&deleted));
    [&changed, &untouched, &deleted].into_iter().for_each(|balancer| service.settle(balancer));
    assert_eq!(service.show(&changed.listener_path())["connection_limit"], -1);
    until("the newer one is an orphan", || service.get("orphans")["orphans"][0]["loadbalancer_id"] == newer.id);

    service.stop(SIGTERM);
    let replaced = service.state_dir().join("replaced-1.backup");
    assert!(output_of(&mut command("restore", replaced.to_str().unwrap(), &service)).contains("replaced-2.backup"));
    service.launch(&[]);
    until("the later member is back", || answers().contains("b="));
    service.settle(&newer);
    assert_eq!(pids(), before);
    loads.into_iter().for_each(Load::assert_none_failed);
}

fn answers_at(balancer: &Balancer) -> bool {
    answers(balancer.vip, std::time::Duration::from_millis(200))
}

#[test]
fn a_restore_into_sqlite_converges_and_takes_nothing_down() {
    isolated(|| an_older_backup_converges_and_can_be_undone(Service::start()));
}

#[test]
fn a_restore_into_postgresql_converges_and_takes_nothing_down() {
    isolated(|| {
        let config = format!("database = '{}'", PostgresServer::start().url());
        an_older_backup_converges_and_can_be_undone(Service::start_with(&config, &[]));
    });
}

#[test]
fn a_restore_leaves_other_hosts_serving_and_in_hand() {
    isolated(|| {
        let (mut cluster, a, b) = (Cluster::start(), Backend::start("a"), Backend::start("b"));
        let singles = cluster.singles(&a);
        let loads = singles.each_ref().map(|single| Load::start(&single.url()));
        output_of(&mut command("backup", "older", &cluster.service));
        for single in &singles {
            cluster.create(&single.members(), b.member());
            cluster.settle(single);
        }
        cluster.service.stop(SIGTERM);
        output_of(&mut command("restore", "older", &cluster.service));
        cluster.service.launch(&CONTROLLER_FLAGS);
        for (host, single) in singles.iter().enumerate() {
            until("the later member gets no requests", || spread(&single.url(), 20) == "a=20");
            cluster.change(single, &single.path(), json!({ "name": "restored" }));
            assert_eq!(cluster.copies(single), [host]);
        }
        loads.into_iter().for_each(Load::assert_none_failed);
    });
}

#[test]
fn a_bad_file_or_key_changes_nothing_and_a_damaged_store_is_kept() {
    isolated(|| {
        let mut service = Service::start();
        let (balancer, state) = (service.load_balancer(json!({})), service.state_dir().display().to_string());
        for _ in ["a new file", "over a backup"] {
            output_of(&mut command("backup", "good", &service));
        }
        assert_refused(&mut command("backup", &format!("{state}/key"), &service), &["is no backup"]);
        service.stop(SIGTERM);

        sh("head -c -9 /run/good > /run/short; openssl rand -hex 32 > /run/other-key");
        let fingerprint = || sh(&format!("cd {state}; ls; cat lbaasd.db* key | sha256sum"));
        let before = fingerprint();
        assert_refused(&mut command("restore", "short", &service), &["short", "damaged"]);
        assert_refused(&mut command("restore", "other-key", &service), &["not written by `lbaasd backup`"]);
        assert_refused(command("restore", "good", &service).arg("--key-file=other-key"), &["is not its key"]);
        assert_refused(command("restore", "good", &service).arg("--key-file=lost"), &["no key at lost"]);
        assert_eq!(fingerprint(), before);

        sh(&format!("rm {state}/lbaasd.db*; seq 999 > {state}/lbaasd.db"));
        output_of(&mut command("restore", "good", &service));
        sh(&format!("seq 999 | cmp - {state}/replaced-1/lbaasd.db"));
        service.launch(&[]);
        service.change(&balancer, &balancer.path(), json!({ "name": "restored" }));
    });
}
