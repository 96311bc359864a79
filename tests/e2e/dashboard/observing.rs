//! The overview, its charts, and the access log.

use super::Site;
use super::page::labelled;
use crate::support::*;

pub fn the_overview_names_everything_and_shows_a_member_fail(site: &Site, a: &Backend, b: &Backend) {
    let page = site.page;
    let [box_of_a, box_of_b] = [a, b].map(|member| labelled(&format!("member {}", member.address)));
    page.await_text(&box_of_a, "Online");
    page.await_text(&box_of_b, "Online");
    for name in ["Subnet\ndefault", "Project\nshop", "Host\nedge-1"] {
        page.await_text(".about", name);
    }
    page.await_text("#configuration", &a.address.to_string());
    assert_eq!(page.count(".wires path"), 4);
    assert_eq!(spread(&site.lb.url(), 20), "a=10 b=10");

    let drain = labelled(&format!("Drain {}", a.address));
    page.tab_to(&drain);
    b.set_healthy(false);
    page.await_text(&box_of_b, "Error");
    page.await_text("#explanation", "500");
    page.await_text("#events", "rita");
    assert!(page.has_focus(&drain), "a refresh took the focus");
    page.assert_fits("overview");
}

pub fn the_access_log_is_turned_on_read_and_turned_off(site: &Site) {
    let page = site.page;
    site.open_tab("log");
    page.await_text(".log", "is off");
    page.click_labelled("Turn on the access log");
    page.await_preview("haproxy reloads");
    site.confirm();
    fetch(&format!("{}/checkout", site.lb.url_at(8080))).unwrap();
    page.await_text(".log tbody", "GET /checkout");
    page.reload();
    page.await_text(".log tbody", "GET /checkout");
    page.assert_fits("log");
    page.click_labelled("Turn off the access log");
    site.confirm();
    page.await_text(".log", "is off");
}

/// The pool of `/api` has no member left.
pub fn the_charts_show_errors_and_latency(site: &Site) {
    let page = site.page;
    page.click("main nav a");
    let newest = |chart: &str| {
        let value = format!("parseFloat(document.querySelector('.chart[data-key={chart}] strong')?.innerText)");
        page.evaluate(&value).as_f64()
    };
    until("the charts show the 503s, and how long requests take", || {
        assert_eq!(fetch(&format!("{}/api", site.lb.url_at(8080))), Err("status 503".into()));
        fetch(&site.lb.url_at(8080)).unwrap();
        newest("errors") > Some(0.0) && newest("requests") > newest("errors") && newest("latency").is_some()
    });
    page.screenshot("charts");
}
