//! Pools, their members and their checks.

use super::Site;
use super::page::labelled;
use crate::support::*;

/// The only other member fails its check.
pub fn a_member_is_drained_by_keyboard_and_resumes_at_its_own_weight(site: &Site, member: &Backend) {
    let page = site.page;
    let path = site.service.member_path(&site.lb, member);
    site.service.change(&site.lb, &path, json!({ "weight": 100 }));
    page.press(&[ENTER]);
    page.await_preview("No other member of this pool is serving.");
    page.close_dialog();
    page.await_focus(&labelled(&format!("Drain {}", member.address)));

    page.press(&[ENTER]);
    page.await_preview("haproxy does not reload.");
    page.tab_to("dialog .confirm");
    page.press(&[ENTER]);
    page.await_text(&labelled(&format!("member {}", member.address)), "Drained");
    assert_eq!(fetch(&site.lb.url()), Err("status 503".into()));

    // The page itself remembers nothing over a reload.
    page.reload();
    page.click_labelled(&format!("Resume {}", member.address));
    assert_eq!(page.value_of("weight"), "100");
    page.review("It gets new clients again.");
    site.confirm();
    assert_eq!(site.service.show(&path)["weight"], 100);
}

pub fn a_new_member_gets_the_usual_weight_and_a_disabled_one_says_why(site: &Site, old: &Backend, new: &Backend) {
    let page = site.page;
    site.open_tab("pools");
    page.click_labelled(&format!("Edit {}", old.address));
    page.fill("weight", "100");
    page.click("[name=admin_state_up]");
    page.review("yes → no");
    site.confirm();
    let old_path = site.service.member_path(&site.lb, old);
    let row = format!("tr[data-key='{}']", id_of(&old_path));
    page.await_text(&row, "Disabled\nIt is disabled, so it gets no clients.");

    page.click_labelled("Add member to http-80");
    assert_eq!(page.value_of("weight"), "100");
    page.fill("address", "127.0.0.1");
    page.review_fails("address", "“Address” must");
    page.fill("address", "10.77.0.1");
    page.review_fails("address", "is already a member of this pool");
    page.fill("protocol_port", &new.address.port().to_string());
    page.review(&format!("Adds {} to the pool http-80.", new.address));
    site.confirm();
    page.await_count("tbody tr", 3);
    page.assert_fits("pools");

    for member in [old, new] {
        page.click_labelled(&format!("Remove {}", member.address));
        site.confirm();
    }
    page.await_count("tbody tr", 1);
    page.await_focus("section.part button");
}

pub fn a_check_is_changed_replaced_and_removed(site: &Site) {
    let page = site.page;
    let check = || site.tree()["pools"][0]["healthmonitor"].take();
    let first_id = check()["id"].take();
    page.click_labelled("Edit the check of http-80");
    page.fill("expected_codes", "fine");
    page.review_fails("expected_codes", "“Healthy statuses”");
    page.fill("expected_codes", "204");
    page.review("A member that fails this check gets no clients.");
    site.confirm();
    assert_eq!((&check()["id"], &check()["expected_codes"]), (&first_id, &json!("204")));
    page.await_text(".check", "expects 204");

    page.click_labelled("Edit the check of http-80");
    page.fill("type", "TCP");
    page.review("HTTP request → TCP connection");
    site.confirm();
    page.await_text(".check", "TCP every 3 s");

    page.click_labelled("Remove the check of http-80");
    page.await_preview("A member that is down keeps getting clients.");
    site.confirm();
    assert_eq!(check(), Value::Null);
    page.click_labelled("Add check to http-80");
    page.review("Adds a health check");
    page.close_dialog();
}

pub fn a_pool_is_added_and_changed(site: &Site, member: &Backend) {
    let page = site.page;
    page.click("#add-pool");
    page.fill("name", "http-80");
    page.fill("members", &member.address.to_string());
    page.review_fails("name", "already has a pool named");
    page.fill("name", "api");
    page.review("Adds a pool with 1 member.");
    site.confirm();

    page.click_labelled("Edit the pool api");
    page.fill("lb_algorithm", "LEAST_CONNECTIONS");
    page.fill("session_persistence", "APP_COOKIE");
    page.fill("cookie_name", "my sid");
    page.review_fails("cookie_name", "must be made of letters");
    page.fill("cookie_name", "sid");
    page.review("Round robin → Least connections");
    site.confirm();
    page.await_text(&labelled("pool api"), "By the application's cookie");
}

pub fn removing_the_last_member_warns(site: &Site, member: &Backend) {
    site.open_tab("pools");
    site.page.click_labelled(&format!("Remove {}", member.address));
    site.page.await_preview("This is the last member of the pool api. New clients of the pool will not be served.");
    site.confirm();
}

pub fn a_pool_is_deleted_once_no_route_leads_to_it(site: &Site) {
    let page = site.page;
    site.open_tab("pools");
    page.click_labelled("Delete the pool api");
    page.await_text("dialog .refusal", "of HTTP :8080 leads here");
    page.close_dialog();

    site.open_tab("listeners");
    page.click_labelled("Delete HTTP :8080");
    page.await_preview("Port 8080 closes");
    site.confirm();
    site.open_tab("pools");
    page.click_labelled("Delete the pool api");
    site.confirm();
    page.await_count("section.part", 1);
}
