//! The dashboard, in a real browser.

use lbaasd::sim::fake_cloud::OWN;

use crate::inside_openstack::start_in_a_cloud;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>shop</b>";

fn sign_in(browser: &Browser, user: &str, password: &str, project: &str) {
    browser.await_focus("[name=user]");
    browser.press(&[user, TAB, password, TAB, project, ENTER]);
}

fn labelled(words: &str, backend: &Backend) -> String {
    format!("[aria-label='{words} {}']", backend.address)
}

#[track_caller]
fn assert_markup_is_text(browser: &Browser, selector: &str) {
    browser.await_text(selector, MARKUP);
    assert_eq!(browser.count("main img, main b"), 0);
}

#[test]
fn an_operator_creates_a_load_balancer_sees_a_member_fail_and_drains_one_by_keyboard() {
    isolated(|| {
        Browser::keep_addresses_still();
        let (service, [a, b, c]) = (Service::start(), ["a", "b", "c"].map(Backend::start));
        let browser = Browser::open();
        sign_in(&browser, "admin", &service.password(), "admin");
        browser.await_text("main", "There are no load balancers yet.");

        browser.tab_to("#create");
        browser.press(&[ENTER]);
        browser.await_focus("dialog [name=name]");
        browser.press(&[MARKUP]);
        browser.tab_to("[name=members]");
        browser.press(&[&format!("{} {}", a.address, b.address), TAB, "health", ENTER]);
        browser.await_text("dialog [role=alert]", "url_path");
        browser.screenshot("create");
        browser.tab_to("[name=path]");
        browser.press(&["/health", ENTER]);
        for member in [&a, &b] {
            browser.await_text(&labelled("member", member), "Online");
        }
        assert_markup_is_text(&browser, "h1");
        let lb = Balancer::from(&service.get("loadbalancers")["loadbalancers"][0]);
        browser.await_text(".vip", &lb.vip.to_string());
        browser.await_text("#configuration", &a.address.port().to_string());
        assert_eq!(browser.count(".wires path"), 4);
        assert_eq!(spread(&lb.url(), 20), "a=10 b=10");

        browser.tab_to(&labelled("Drain", &a));
        b.set_healthy(false);
        browser.await_text(&labelled("member", &b), "Error");
        browser.await_text("#explanation", "500");
        browser.await_text("#events", "admin");
        let rate = "parseFloat(document.querySelector('.chart strong').innerText)";
        until("the chart shows the traffic", || {
            fetch(&lb.url()).is_ok() && browser.evaluate(rate).as_f64() > Some(0.0)
        });
        assert!(browser.has_focus(&labelled("Drain", &a)), "a refresh took the focus");
        browser.screenshot("failure");

        browser.press(&[ENTER]);
        browser.await_text("dialog", "No other member of this pool is serving.");
        browser.press(&[ESCAPE]);
        browser.await_focus(&labelled("Drain", &a));
        browser.click(".pool button");
        browser.await_focus("dialog [name=address]");
        browser.press(&[&c.address.ip().to_string(), TAB, &c.address.port().to_string(), ENTER]);
        browser.await_text(&labelled("member", &c), "Online");

        browser.tab_to(&labelled("Drain", &a));
        browser.press(&[ENTER, TAB, ENTER]);
        browser.await_text(&labelled("member", &a), "Draining");
        service.settle(&lb);
        assert_eq!(spread(&lb.url(), 6), "c=6");

        browser.tab_to(&labelled("Remove", &b));
        browser.press(&[ENTER, TAB, ENTER]);
        until("the member is gone", || browser.count(&labelled("member", &b)) == 0);
        assert_eq!(service.get(&lb.members())["members"].as_array().unwrap().len(), 2);
        assert!(browser.has_focus(".pool button"));

        browser.click("a[href='#/hosts']");
        browser.await_text("tbody", "Alive");
        assert_eq!(browser.evaluate("document.querySelector('progress').value"), 1);
        browser.screenshot("hosts");

        service.create("loadbalancers", json!({ "name": "other", "vip_subnet_id": service.subnet }));
        browser.click("nav a");
        browser.await_text(".pager", "2 shown");
        assert_markup_is_text(&browser, "tbody");
        browser.screenshot("list");
        browser.press(&["/", "SHOP"]);
        browser.await_text(".pager", "1 shown");
        browser.press(&[ENTER]);
        assert_markup_is_text(&browser, "h1");
        assert_eq!(browser.errors(), [Value::Null; 0]);
    });
}

#[test]
fn a_reader_sees_its_own_project_without_hosts_or_buttons_until_its_token_is_revoked() {
    isolated(|| {
        Browser::keep_addresses_still();
        let (service, member) = (Service::start(), Backend::start("a"));
        let project = text(&service.create("/identity/v3/projects", json!({ "name": "shop" }))["id"]);
        let user = service.add("/identity/v3/users", json!({ "name": "rita", "password": "secret" }));
        let role = text(&service.get("/identity/v3/roles?name=reader")["roles"][0]["id"]);
        let assignment = format!("/identity/v3/projects/{project}/users/{}/roles/{role}", id_of(&user));
        service.expect(204, "PUT", &assignment, Value::Null);
        service.load_balancer(with(tree(json!({}), json!({}), &[&member]), json!({ "project_id": project })));
        service.load_balancer(json!({ "name": "foreign" }));

        let browser = Browser::open();
        sign_in(&browser, "rita", "wrong", "shop");
        browser.await_text("form", "The user, password or project is wrong.");
        browser.screenshot("sign-in");
        browser.tab_to("[name=password]");
        browser.press(&["secret", ENTER]);
        browser.await_text(".pager", "1 shown");
        assert_eq!(browser.count("#create, a[href='#/hosts']"), 0);
        browser.click("tbody a");
        browser.await_text(&labelled("member", &member), "No monitor");
        assert_eq!(browser.count("main button"), 0);

        let token = text(&browser.evaluate("JSON.parse(sessionStorage.session).token"));
        browser.click("header button");
        let left_behind = Api { token, ..Api::anonymous() };
        until("signing out revokes the token", || left_behind.call("GET", "loadbalancers", Value::Null).status == 401);
        sign_in(&browser, "rita", "secret", "shop");
        browser.await_text(&labelled("member", &member), "No monitor");

        service.delete(&user);
        browser.await_text("main", "Your session has ended.");
        assert_eq!(browser.errors(), [Value::Null; 0]);
    });
}

#[test]
fn inside_a_cloud_one_signs_in_with_a_token_and_names_the_subnet() {
    isolated(|| {
        Browser::keep_addresses_still();
        let _cloud = start_in_a_cloud();
        let browser = Browser::open();
        browser.await_focus("[name=token]");
        browser.press(&["stranger", ENTER]);
        browser.await_text("form", "The cloud does not accept this token.");
        browser.tab_to("[name=token]");
        browser.press(&["alpha", ENTER]);
        browser.click("#create");
        browser.await_focus("dialog [name=name]");
        browser.press(&["web", TAB, &OWN.to_string(), ENTER]);
        browser.await_text(".vip", "10.0.1.");
        assert_eq!(browser.errors(), [Value::Null; 0]);
    });
}

#[test]
fn only_a_browser_gets_the_page_and_it_may_load_nothing_from_elsewhere() {
    isolated(|| {
        let service = Service::start();
        let ask = |method, path, accept| service.send(method, path, &[("accept", accept)], String::new()).unwrap();
        let nothing = ask("GET", "/nothing", "application/json").body;
        for (method, accept) in [("GET", "application/json"), ("GET", "*/*"), ("POST", "text/html")] {
            let reply = ask(method, "/", accept);
            assert_eq!((reply.status, &reply.body), (404, &nothing), "{method} {accept}");
        }
        let page = ask("GET", "/", "text/html,*/*;q=0.8");
        assert_eq!((page.status, page.headers["vary"].to_str().unwrap()), (200, "accept"));
        let policy = page.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe") && !policy.contains('*'));
    });
}
