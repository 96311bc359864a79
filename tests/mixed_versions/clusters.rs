//! A controller and three hosts, which all begin as the release, and are upgraded in place.

use nix::sys::signal::SIGTERM;

use crate::support::*;
use crate::workload::Workload;
use crate::{NEW, begin_with_the_release, views};

fn released_cluster() -> (Cluster, Workload) {
    begin_with_the_release();
    let cluster = Cluster::start();
    let workload = Workload::with_a_pair(&cluster);
    (cluster, workload)
}

fn upgrade_controller(cluster: &mut Cluster) {
    assert!(cluster.service.stop(SIGTERM).success());
    cluster.service.program = NEW.into();
    cluster.service.launch(&CONTROLLER_FLAGS);
    cluster.await_all_agents();
}

fn upgrade_agent(cluster: &mut Cluster, index: usize) {
    let filter = format!("host={}", cluster.hosts[index].name);
    let start_times = |cluster: &Cluster| -> Vec<Value> {
        cluster.agents(&filter).iter().map(|agent| agent["started_at"].clone()).collect()
    };
    let before = start_times(cluster);
    let host = &mut cluster.hosts[index];
    host.stop_agent("TERM");
    host.program = NEW.into();
    host.start_agent();
    until("both of its agents have connected", || start_times(cluster).iter().all(|time| !before.contains(time)));
    cluster.await_all_agents();
}

fn drain_the_active_copy(cluster: &Cluster, workload: &Workload) {
    let host = cluster.host_of(workload.pair.as_ref().unwrap());
    let traffic = workload.traffic_while_moving(|balancer| cluster.copies(balancer).contains(&host));
    cluster.drain(host);
    workload.all().into_iter().for_each(|balancer| cluster.settle(balancer));
    traffic.assert_none_failed();
}

#[test]
fn old_agents_serve_and_take_changes_under_the_new_controller() {
    isolated(|| {
        let (mut cluster, workload) = released_cluster();
        let shown = workload.views(&cluster);
        let traffic = workload.traffic();
        upgrade_controller(&mut cluster);
        views::await_all(&cluster, &shown);
        workload.change_everything(&cluster);

        let member = Backend::start("c");
        let flavor = json!({ "flavor_id": cluster.show_all("flavors")[0]["id"] });
        let pair = cluster.load_balancer(with(tree(json!({}), json!({}), &[&member]), flavor));
        assert_eq!((cluster.copies(&pair).len(), fetch(&pair.url()).unwrap()), (2, "c".into()));
        traffic.assert_none_failed();
    });
}

#[test]
fn the_new_controller_drains_an_old_agent() {
    isolated(|| {
        let (mut cluster, workload) = released_cluster();
        upgrade_controller(&mut cluster);
        drain_the_active_copy(&cluster, &workload);
    });
}

#[test]
fn an_old_agent_may_fall_silent_and_return_under_the_new_controller() {
    isolated(|| {
        let (mut cluster, workload) = released_cluster();
        upgrade_controller(&mut cluster);
        let host = cluster.host_of(&workload.single);
        let traffic = workload.traffic_while_moving(|balancer| cluster.copies(balancer).contains(&host));
        cluster.hosts[host].stop_agent("TERM");
        until("its silence is noticed", || cluster.show(&cluster.agent(host))["alive"] == false);
        // Until a controller that has just started no longer holds moves back.
        std::thread::sleep(std::time::Duration::from_secs(12));
        traffic.let_run();
        cluster.hosts[host].start_agent();
        cluster.await_all_agents();
        workload.all().into_iter().for_each(|balancer| cluster.settle(balancer));
        traffic.assert_none_failed();

        let traffic = workload.traffic();
        workload.change_everything(&cluster);
        traffic.assert_none_failed();
    });
}

#[test]
fn the_controller_and_then_each_agent_are_upgraded_in_place() {
    isolated(|| {
        let (mut cluster, workload) = released_cluster();
        let copies = |cluster: &Cluster| workload.all().into_iter().map(|it| cluster.copies(it)).collect::<Vec<_>>();
        let (shown, placed) = (workload.views(&cluster), copies(&cluster));
        let traffic = workload.traffic();
        upgrade_controller(&mut cluster);
        for host in 0..cluster.hosts.len() {
            upgrade_agent(&mut cluster, host);
            traffic.let_run();
            views::await_all(&cluster, &shown);
        }
        workload.change_everything(&cluster);
        assert_eq!(copies(&cluster), placed);
        traffic.assert_none_failed();
    });
}

/// One copy of the pair is then new and the other old.
#[test]
fn a_new_agent_works_under_the_old_controller() {
    isolated(|| {
        let (mut cluster, workload) = released_cluster();
        let traffic = workload.traffic();
        let active = cluster.host_of(workload.pair.as_ref().unwrap());
        let copies = cluster.copies(workload.pair.as_ref().unwrap());
        for host in (0..cluster.hosts.len()).filter(|host| *host == active || !copies.contains(host)) {
            upgrade_agent(&mut cluster, host);
        }
        workload.change_everything(&cluster);
        traffic.assert_none_failed();
        drain_the_active_copy(&cluster, &workload);
    });
}
