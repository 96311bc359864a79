//! Creating, changing and deleting a load balancer itself.

use super::{MARKUP, Page, Site};
use crate::support::*;

/// Lets the next create reach lbaasd, and holds its answer back until `loseAnswer()` is called.
const HOLD_THE_ANSWER: &str = "(() => {
    const realFetch = fetch;
    fetch = async (url, options) => {
        const response = await realFetch(url, options);
        if (options.method !== 'POST' || url.includes('dry_run')) return response;
        fetch = realFetch;
        return new Promise((_, reject) => { window.loseAnswer = reject; });
    };
})()";

/// It then gets the default network, with a narrow allocation pool.
pub fn a_project_with_no_network_is_told_so(page: &Page, service: &Service) {
    page.await_text("main", "The project shop has no network yet");
    page.click("#create");
    page.await_text("dialog", "Ask an administrator to share a network");
    assert_eq!(page.count("dialog input"), 0);
    page.close_dialog();

    let pools = json!([{ "start": "10.77.1.10", "end": "10.77.1.99" }]);
    service.update(&format!("/network/v2.0/subnets/{}", service.subnet), json!({ "allocation_pools": pools }));
    service.update(&format!("/network/v2.0/networks/{}", service.network), json!({ "shared": true }));
}

/// It ends at the preview of a good one.
pub fn bad_input_is_shown_at_its_field(page: &Page, members: &[&Backend; 2]) {
    page.click("#create");
    page.await_text("[name=vip_subnet_id]", "default (10.77.0.0/16)");
    page.fill("name", "   ");
    page.fill("protocol_port", "eighty");
    page.review_fails("name", "cannot be only spaces");
    page.await_error("protocol_port", "“eighty” is not a whole number");
    page.fill("name", MARKUP);
    page.fill("protocol_port", "");

    page.fill("members", &format!("{}\n\n10.77.0.300:80", members[0].address));
    page.review_fails("members", "Line 3, “10.77.0.300:80”, must be");
    assert!(page.has_focus("[name=members]"));
    page.assert_fits("create");
    page.fill("members", "10.77.0.1 80");
    page.review_fails("members", "Line 1, “10.77.0.1 80”, must be one address and its port");
    page.fill("members", &format!("{}\n{}", members[0].address, members[1].address));

    page.fill("url_path", "health");
    page.review_fails("url_path", "“Path of the health check” must");
    page.fill("url_path", "/health");
    page.fill("vip_address", "10.77.2.1");
    page.review_fails("vip_address", "“Address” must be in the subnet's allocation pools (10.77.1.10 to 10.77.1.99)");
    page.fill("vip_address", "10.77.1.50");

    page.review("a pool of 2 members");
    page.assert_markup_is_text("dialog .preview");
    page.click("dialog summary");
    page.await_text("dialog .diff", &members[0].address.to_string());
    page.assert_fits("preview");
}

pub fn a_create_whose_answer_is_lost_makes_one(page: &Page, service: &Service) -> Balancer {
    assert_eq!(service.show_all("loadbalancers").len(), 0, "a preview has created it");
    page.evaluate(HOLD_THE_ANSWER);
    page.click("dialog .confirm");
    until("the answer is held back", || page.evaluate("'loseAnswer' in window") == true);

    // It is too late to cancel, so the dialog does not pretend to.
    page.press(&[ESCAPE, ESCAPE]);
    page.await_text("dialog[open] .sent:not([hidden])", "can no longer be cancelled");
    assert_eq!(page.count("dialog button:not([hidden], .confirm)"), 0);

    page.evaluate("loseAnswer()");
    page.await_text("dialog .refusal", "No answer came");
    page.confirm();
    page.assert_markup_is_text("h1");
    let made = service.show_all("loadbalancers");
    assert_eq!(made.len(), 1);
    let lb = Balancer::from(&made[0]);
    service.settle(&lb);

    // Nor does starting afresh make a second one.
    page.go_back();
    page.assert_markup_is_text("tbody");
    page.click("#create");
    page.fill("name", MARKUP);
    page.review_fails("name", "already has a load balancer named");
    page.close_dialog();
    page.click("tbody a");
    lb
}

pub fn an_https_site_gets_a_redirect_from_http(page: &Page, service: &Service, member: &Backend) {
    let pki = Pki::new();
    page.click("header nav a");
    page.click("#create");
    page.fill("name", "secure");
    page.fill("protocol", "TERMINATED_HTTPS");
    page.fill("certificates[0]", &pki.issue("www").sh("cat www.pem"));
    page.fill("members", &member.address.to_string());
    page.review("serves port 443");
    page.confirm();
    page.await_text(".node.member", "Online");
    let lb = Balancer::from(&service.show_all("loadbalancers?name=secure")[0]);
    let trust = format!("--cacert {} --connect-to ::{}", pki.path("ca.crt"), lb.vip);
    assert_eq!(curl(&format!("{trust} --location -w ' %{{scheme}}' http://www.example")).to_lowercase(), "a https");
}

pub fn a_stale_preview_is_shown_again(site: &Site) {
    let page = site.page;
    page.click_labelled("Edit the load balancer");
    page.fill("name", "storefront");
    page.review(&format!("{MARKUP} → storefront"));
    site.service.change(&site.lb, &site.lb.path(), json!({ "description": "Somebody else's words" }));
    page.click("dialog .confirm");
    page.await_preview("has changed meanwhile");
    assert_eq!(site.tree()["name"], MARKUP);
    site.confirm();
    page.await_text("h1", "storefront");
    assert_eq!(site.tree()["description"], "Somebody else's words");
}

pub fn it_is_disabled_and_deleted_after_a_warning(site: &Site) {
    let page = site.page;
    page.click_labelled("Edit the load balancer");
    page.fill("topology", "ACTIVE_STANDBY");
    page.review_fails("topology", "“Topology” cannot change: a pair needs a second host");
    page.fill("topology", "SINGLE");
    page.click("[name=admin_state_up]");
    page.review("10.77.1.50 stops serving every client.");
    site.confirm();
    page.await_text(".status", "Disabled");

    page.click_labelled("Delete the load balancer");
    page.await_preview("This cannot be undone.");
    page.confirm();
    page.await_text("h1", "Load balancers");
    site.service.await_gone(&site.lb.path());
    page.go_back();
    page.await_text("main", "has been deleted");
}
