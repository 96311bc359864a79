//! The list of load balancers, the hosts and the projects.

use std::net::TcpListener;

use super::{Page, Team};
use crate::support::*;

const FIRST_NAME: &str = "tbody .row-link";

pub fn one_that_is_not_known_to_serve_is_not_green(page: &Page, service: &Service) {
    // It takes the check's connection, and never answers.
    let silent = TcpListener::bind("10.77.0.1:0").unwrap();
    let members = json!([host_member(silent.local_addr().unwrap().port())]);
    let pool = json!({ "members": members, "healthmonitor": monitor("HTTP", json!({ "delay": 300, "timeout": 300 })) });
    service.load_balancer(with(tree(json!({}), pool, &[]), json!({ "name": "unchecked" })));
    service.load_balancer(with(tree(json!({}), json!({}), &[]), json!({ "name": "shop-20" })));

    page.reload();
    page.await_text(".pager", "3 shown");
    page.assert_fits("list");
    page.click(".tile[data-key=failing]");
    page.await_text(".pager", "1 shown");
    page.await_text("tbody", "shop-20");
    page.await_text("tbody .badge", "Not serving");
    page.click(".tile[data-key=changing]");
    page.await_text("tbody .badge", "Checking");
    page.click(FIRST_NAME);
    page.await_text("#explanation", "Not known to serve yet");

    page.go_back();
    page.await_text(".tile[aria-pressed=true]", "Changing");
    page.go_back();
    page.await_text(".tile[aria-pressed=true]", "Failing");
}

/// "shop-20" is failing, and so would come first.
pub fn search_opens_the_exact_name_and_ignores_digits_in_ids(page: &Page, service: &Service) {
    page.click(".tile");
    page.await_text(".pager", "3 shown");
    let id = text(&service.show_all("loadbalancers?name=shop-20")[0]["id"]);
    page.press(&["/", &id[9..15]]);
    page.await_text("main", "No load balancer matches.");
    page.click("h1");
    page.press(&["/", &id[..8]]);
    page.await_text("tbody", "shop-20");

    page.click("h1");
    page.press(&["/", "SHOP-2"]);
    page.await_text(".pager", "2 shown");
    page.await_text("tbody td[data-label=Project]", "shop");
    page.await_text("tbody td[data-label=Address]", "default");
    page.press(&[ENTER]);
    page.await_text(".about", "Project\nshop");
    assert_eq!(page.evaluate("document.querySelector('h1').innerText"), "shop-2");
}

pub fn a_host_leads_to_its_load_balancers_and_is_drained(page: &Page, cluster: &Cluster, lb: &Balancer) {
    let index = cluster.host_of(lb);
    let host = cluster.hosts[index].name;
    let agent = cluster.agent(index);
    let row = format!("tr[data-key='{}']", id_of(&agent));
    page.click("a[href='#/hosts']");
    page.await_text(&row, "Alive");
    page.assert_fits("hosts");
    page.click(&format!("{row} a"));
    page.await_text(".chips", &format!("On the host {host}"));
    page.await_text(".pager", "1 shown");
    page.await_text(FIRST_NAME, "shop-2");
    page.await_text("tbody td[data-label=Hosts]", host);
    page.click(".chip");
    page.await_text(".pager", "3 shown");

    page.click("a[href='#/hosts']");
    page.click_labelled(&format!("Drain {host}"));
    page.await_preview("Moves its 1 load balancer to other hosts");
    assert_eq!(cluster.show(&agent)["admin_state_up"], true);
    page.confirm();
    page.await_text(&row, "Drained");
    assert_ne!(cluster.host_of(lb), index);
    page.click_labelled(&format!("Undo drain {host}"));
    page.confirm();
    page.await_text(&row, "Alive");
}

pub fn a_load_balancer_becomes_a_pair(page: &Page, service: &Service, lb: &Balancer) {
    service.settle(lb);
    page.click("header nav a");
    page.click(&format!("a[href$='{}']", lb.id));
    page.click_labelled("Edit the load balancer");
    page.fill("topology", "ACTIVE_STANDBY");
    page.review("Traffic pauses");
    page.confirm();
    page.await_text(".about", "Active and standby");
    page.await_count(".about a", 2);
    page.await_text(".about", "(active)");
}

pub fn projects_show_their_quotas_and_usage(page: &Page, service: &Service, team: &Team) {
    let quota = json!({ "quota": { "loadbalancer": 1, "member": 20 } });
    service.expect(202, "PUT", &format!("quotas/{}", team.project), quota);
    page.click("a[href='#/projects']");
    let row = format!("tr[data-key='{}']", team.project);
    page.await_text(&format!("{row} [data-label='Load balancers'] .full"), "1 of 1");
    page.await_text(&format!("{row} [data-label=Members]"), "1 of 20");
    page.assert_fits("projects");
    page.click(&format!("{row} a"));
    page.await_text(".chips", "In the project shop");
    page.await_text(".pager", "1 shown");
}

pub fn back_and_reload_keep_the_search_the_page_and_the_position(page: &Page, cluster: &Cluster) {
    // With no host to take them, they are only records.
    for host in 0..2 {
        cluster.update(&cluster.agent(host), json!({ "admin_state_up": false }));
    }
    page.click("a[href='#/hosts']");
    page.click_labelled("Drain c");
    page.await_preview("No other host takes load balancers.");
    page.confirm();
    for number in 0..80 {
        cluster.create("loadbalancers", json!({ "name": format!("many-{number}"), "vip_subnet_id": cluster.subnet }));
    }
    page.click("header nav a");
    page.reload();
    page.await_text(".pager", "of 83");
    page.press(&["/", "many"]);
    page.await_text(".pager", "1–50 of 80");
    page.click(".pager [data-key=Next]");
    page.await_text(".pager", "51–80 of 80");

    page.evaluate("scrollTo(0, 500)");
    let assert_is_as_it_was = || {
        page.await_text(".pager", "51–80 of 80");
        until("the page is scrolled as it was", || page.evaluate("Math.round(scrollY)") == 500);
        assert_eq!(page.evaluate("document.querySelector('[type=search]').value"), "many");
    };
    page.reload();
    assert_is_as_it_was();
    // The driver's own click could scroll.
    page.evaluate(&format!("document.querySelector('{FIRST_NAME}').click()"));
    page.await_text("h1", "many-");
    page.go_back();
    assert_is_as_it_was();
    page.click("header nav a");
}
