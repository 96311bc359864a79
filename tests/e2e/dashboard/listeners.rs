//! Listeners, their routes and their certificates.

use super::Site;
use super::page::labelled;
use crate::support::*;

fn pool_id(site: &Site, name: &str) -> String {
    text(&site.service.show_all(&format!("pools?name={name}"))[0]["id"])
}

/// The status, and the body or where it redirects to.
fn answer(site: &Site, host: &str, path: &str) -> String {
    curl(&format!("-H 'Host: {host}' -w ' %{{http_code}} %{{redirect_url}}' {}{path}", site.lb.url()))
}

#[track_caller]
fn add_route(site: &Site, fields: &[(&str, &str)], preview: &str) {
    let page = site.page;
    let count = site.tree()["listeners"][0]["l7policies"].as_array().unwrap().len();
    page.click_labelled("Add route to HTTP :80");
    for (name, value) in fields {
        page.fill(name, value);
    }
    page.review(preview);
    site.confirm();
    page.await_count(".routes tbody tr", count + 1);
}

/// A view, without what lbaasd sets by itself.
fn settings_of(view: &Value) -> Value {
    const NO_SETTINGS: [&str; 6] = ["id", "listener_id", "created_at", "updated_at", "stats", "traffic"];
    match view {
        Value::Array(items) => items.iter().map(settings_of).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !NO_SETTINGS.contains(&name.as_str()) && !name.contains("_status"))
            .map(|(name, value)| (name.clone(), settings_of(value)))
            .collect(),
        other => other.clone(),
    }
}

/// The routes that stay are for `/api`, `/split` and `old.example`.
pub fn routes_are_added_ordered_and_deleted(site: &Site) {
    let page = site.page;
    let api = pool_id(site, "api");
    site.open_tab("listeners");
    page.click_labelled("Add route to HTTP :80");
    page.fill("match_host", "*.shop.example");
    page.fill("match_path", "api");
    page.review_fails("match_path", "must");
    page.fill("match_path", "/api");
    page.fill("action", "REDIRECT");
    page.fill("redirect.host", "new example");
    page.review_fails("redirect.host", "“New host” must be a host name");
    page.assert_fits("route");
    page.close_dialog();

    add_route(site, &[("match_path", "/api"), ("redirect_pool_id", &api)], "Adds a route");
    let weight = format!("weight of {api}");
    add_route(site, &[("match_path", "/split"), ("action", "REDIRECT_TO_POOLS"), (&weight, "5")], "Weight of api");
    let redirect = [("match_host", "old.example"), ("action", "REDIRECT"), ("redirect.host", "new.example")];
    add_route(site, &redirect, "new.example");
    let response = [("match_host", "*.shop.example"), ("action", "RESPOND"), ("respond.body", "pong")];
    add_route(site, &response, "pong");
    add_route(site, &[("action", "REJECT")], "Every request that no earlier route takes is refused");
    page.assert_fits("listeners");
    assert_eq!(answer(site, "any.example", "/api/users"), "c 200");
    assert_eq!(answer(site, "any.example", "/split"), "c 200");
    assert_eq!(answer(site, "old.example", "/cart"), "302 http://new.example/cart");
    assert_eq!(answer(site, "www.shop.example", "/"), "pong 200");
    assert!(answer(site, "any.example", "/").ends_with("403"));

    page.click_labelled("Up route 5 of HTTP :80");
    page.await_preview("Tries route 5 (Everything → Reject) before route 4");
    site.confirm();
    assert!(answer(site, "www.shop.example", "/").ends_with("403"));
    page.await_text(".routes tbody tr:last-child", "Respond with 200");
    for position in [5, 4] {
        page.click_labelled(&format!("Delete route {position} of HTTP :80"));
        site.confirm();
    }
    assert_eq!(answer(site, "www.shop.example", "/"), "a 200");
}

pub fn an_edit_keeps_what_the_form_cannot_show(site: &Site) {
    let page = site.page;
    let rules = json!([
        { "type": "COOKIE", "compare_type": "EQUAL_TO", "key": "beta", "value": "yes", "tags": ["kept"] },
        { "type": "HOST_NAME", "compare_type": "EQUAL_TO", "value": "safe.example", "invert": true },
        { "type": "PATH", "compare_type": "PATH_PREFIX", "value": "/beta" },
    ]);
    let fields = json!({
        "listener_id": site.lb.listener, "action": "REDIRECT_PREFIX", "redirect_prefix": "https://beta.example",
        "redirect_http_code": 307, "response_headers": { "set": { "X-Route": "beta" } }, "rules": rules,
    });
    site.service.add("l7policies", fields);
    site.service.settle(&site.lb);
    let route = || settings_of(&site.tree()["listeners"][0]["l7policies"][3]);
    let before = route();

    page.await_text(".routes", "cookie beta is yes");
    page.click_labelled("Edit route 4 of HTTP :80");
    page.await_text("dialog .note", "host is not safe.example");
    assert_eq!(page.value_of("match_host"), "");
    page.fill("match_path", "/next");
    page.review("/beta → /next");
    site.confirm();
    assert_eq!(route().to_string(), before.to_string().replace("\"/beta\"", "\"/next\""));
}

pub fn a_new_port_keeps_the_routes_and_settings(site: &Site) {
    let page = site.page;
    let unseen =
        json!({ "timeout_client_data": 1234, "insert_headers": { "X-Forwarded-Proto": "true" }, "tags": ["t"] });
    site.service.change(&site.lb, &site.lb.listener_path(), unseen);
    page.click_labelled("Edit HTTP :80");
    page.fill("allowed_cidrs", "10.0.0.0/8\n10.0.0.0/33");
    page.review_fails("allowed_cidrs", "Line 2, “10.0.0.0/33”,");
    page.fill("allowed_cidrs", "10.0.0.0/8");
    page.review("Clients at all other addresses are refused.");
    site.confirm();
    page.await_text(&labelled("listener HTTP :80"), "10.0.0.0/8");

    // The rules of a new route are all of one age, so they may be listed in another order.
    let listener = || {
        let mut settings = settings_of(&site.tree()["listeners"][0]);
        for route in settings["l7policies"].as_array_mut().unwrap() {
            route["rules"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        }
        settings
    };
    let before = listener();
    page.click_labelled("Edit HTTP :80");
    page.fill("protocol_port", "8080");
    page.review("Port 80 closes");
    site.confirm();
    assert_eq!(listener(), with(before, json!({ "protocol_port": 8080 })));
    assert_eq!(fetch(&format!("{}/api", site.lb.url_at(8080))), Ok("c".into()));
}

pub fn certificates_are_chosen_pasted_removed_and_ordered(site: &Site) {
    let page = site.page;
    let pki = Pki::new();
    let pem = |name: &str| pki.issue(name).sh(&format!("cat {name}.pem"));
    let is_trusted = |name: &str, port: u16| {
        let trust = format!("--cacert {} --connect-to ::{}", pki.path("ca.crt"), site.lb.vip);
        sh(&format!("curl -s {trust} https://{name}.example:{port} || true")) == "a"
    };
    page.click("#add-listener");
    page.fill("protocol", "TERMINATED_HTTPS");
    page.fill("protocol_port", "8080");
    page.review_fails("protocol_port", "The listener HTTP :8080 already has this port.");
    page.fill("protocol_port", "443");
    page.fill("default_pool_id", &site.lb.pool);

    let chooser = "[data-field='certificates[0]'] [type=file]";
    pki.issue("www");
    page.choose_files(chooser, &[pki.path("www.p12")]);
    page.await_error("certificates[0]", "“www.p12” is not in PEM");
    page.choose_files(chooser, &[pki.path("www.crt"), pki.path("www.key")]);
    page.fill("certificates[1]", &pki.issue("other").sh("cat other.crt"));
    page.review_fails("certificates[1]", "The private key is missing.");
    page.fill("certificates[1]", &pki.sh("cat other.crt www.key"));
    page.review_fails("certificates[1]", "“Certificate 2”");
    page.assert_fits("certificates");
    page.fill("certificates[1]", &pem("other"));
    page.review("Opens port 443");
    assert_eq!(page.evaluate("document.querySelector('.preview').textContent.includes('PRIVATE')"), false);
    site.confirm();
    assert!(is_trusted("www", 443) && is_trusted("other", 443));

    page.click(".certificates button");
    page.await_preview("Clients will refuse a host");
    site.confirm();
    assert!(is_trusted("www", 443) && !is_trusted("other", 443));
    page.await_count(".certificates li", 1);

    page.click_labelled("Edit HTTPS :443");
    page.fill("protocol_port", "8443");
    page.review_fails("certificates[0]", "the new port needs each certificate again");
    page.fill("certificates[0]", &pem("www"));
    page.review("Port 443 closes");
    site.confirm();
    assert!(is_trusted("www", 8443));

    page.click_labelled("Change certificates of HTTPS :8443");
    page.fill("certificates[0]", &pem("renewed"));
    page.fill("acme", "shop.example\n*.shop.example");
    page.review_fails("acme", "Line 2, “*.shop.example”,");
    page.fill("acme", "shop.example");
    page.review("Replaces the certificates");
    site.confirm();
    assert!(is_trusted("renewed", 8443));
    page.await_text(".certificates", "shop.example, by ACME");
    page.await_text(".certificates", "Failed");

    page.click_labelled("Delete HTTPS :8443");
    page.await_preview("Its certificates and their keys are deleted too.");
    site.confirm();
}
