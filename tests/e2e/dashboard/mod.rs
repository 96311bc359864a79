//! The dashboard, in a real browser. A browser is slow to start, so each test is a long visit made of named steps.

mod administrator;
mod creating;
mod listeners;
mod observing;
mod page;
mod pools;
mod sessions;
mod tokens;

use lbaasd::sim::fake_cloud::OWN;
use page::Page;

use crate::inside_openstack::start_in_a_cloud;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>shop</b>";
const PASSWORD: &str = "secret";

/// The project "shop", and its one user "rita".
struct Team {
    project: String,
    user: String,
}

impl Team {
    fn new(service: &Service, role: &str) -> Self {
        let project = text(&service.create("/identity/v3/projects", json!({ "name": "shop" }))["id"]);
        let user = text(&service.create("/identity/v3/users", json!({ "name": "rita", "password": PASSWORD }))["id"]);
        let team = Self { project, user };
        service.expect(204, "PUT", &team.assignment(service, role), Value::Null);
        team
    }

    fn assignment(&self, service: &Service, role: &str) -> String {
        let role = text(&service.get(&format!("/identity/v3/roles?name={role}"))["roles"][0]["id"]);
        format!("/identity/v3/projects/{}/users/{}/roles/{role}", self.project, self.user)
    }
}

/// A tenant's load balancer, open in the browser.
struct Site<'a> {
    page: &'a Page,
    service: &'a Service,
    lb: Balancer,
}

impl Site<'_> {
    fn tree(&self) -> Value {
        self.service.show(&format!("{}/tree", self.lb.path()))
    }

    /// Agrees to the preview, and waits until the change is in force.
    #[track_caller]
    fn confirm(&self) {
        self.page.confirm();
        self.service.settle(&self.lb);
    }

    #[track_caller]
    fn open_tab(&self, name: &str) {
        self.page.click(&format!("main nav a[href$='tab={name}']"));
    }
}

#[test]
fn a_tenant_creates_changes_watches_and_deletes_a_load_balancer() {
    isolated(|| {
        Browser::keep_addresses_still();
        // Nothing answers there, so an order fails at once.
        let service = Service::start_with("host = 'edge-1'\n[acme]\ndirectory = 'https://127.0.0.1:9/directory'", &[]);
        let [a, b, c] = ["a", "b", "c"].map(Backend::start);
        Team::new(&service, "member");
        let page = Page::open();
        page.sign_in("rita", PASSWORD, "shop");

        creating::a_project_with_no_network_is_told_so(&page, &service);
        creating::bad_input_is_shown_at_its_field(&page, &[&a, &b]);
        let lb = creating::a_create_whose_answer_is_lost_makes_one(&page, &service);
        let site = Site { page: &page, service: &service, lb };

        observing::the_overview_names_everything_and_shows_a_member_fail(&site, &a, &b);
        pools::a_member_is_drained_by_keyboard_and_resumes_at_its_own_weight(&site, &a);
        pools::a_new_member_gets_the_usual_weight_and_a_disabled_one_says_why(&site, &b, &c);
        pools::a_check_is_changed_replaced_and_removed(&site);
        pools::a_pool_is_added_and_changed(&site, &c);

        listeners::routes_are_added_ordered_and_deleted(&site);
        listeners::an_edit_keeps_what_the_form_cannot_show(&site);
        listeners::a_new_port_keeps_the_routes_and_settings(&site);
        listeners::certificates_are_chosen_pasted_removed_and_ordered(&site);

        observing::the_access_log_is_turned_on_read_and_turned_off(&site);
        pools::removing_the_last_member_warns(&site, &c);
        observing::the_charts_show_errors_and_latency(&site);
        pools::a_pool_is_deleted_once_no_route_leads_to_it(&site);
        creating::a_stale_preview_is_shown_again(&site);
        creating::it_is_disabled_and_deleted_after_a_warning(&site);

        creating::an_https_site_gets_a_redirect_from_http(&page, &service, &a);
        tokens::a_token_is_shown_once_works_and_is_revoked(&page);
        assert_eq!(page.errors(), [Value::Null; 0]);
    });
}

#[test]
fn an_administrator_finds_things_and_drains_a_host_and_a_reader_only_looks() {
    isolated(|| {
        Browser::keep_addresses_still();
        let cluster = Cluster::start();
        let service = &cluster.service;
        let member = Backend::start("a");
        let team = Team::new(service, "reader");
        let page = Page::open();
        page.sign_in("admin", &service.password(), "admin");
        page.await_text("main", "There are no load balancers yet.");

        let fields = json!({ "name": "shop-2", "project_id": team.project });
        let shop = service.load_balancer(with(tree(json!({}), json!({}), &[&member]), fields));
        administrator::one_that_is_not_known_to_serve_is_not_green(&page, service);
        administrator::search_opens_the_exact_name_and_ignores_digits_in_ids(&page, service);
        administrator::a_host_leads_to_its_load_balancers_and_is_drained(&page, &cluster, &shop);
        administrator::a_load_balancer_becomes_a_pair(&page, service, &shop);
        administrator::projects_show_their_quotas_and_usage(&page, service, &team);
        administrator::back_and_reload_keep_the_search_the_page_and_the_position(&page, &cluster);

        sessions::signing_out_revokes_the_token(&page);
        sessions::a_reader_gets_buttons_only_with_the_member_role(&page, service, &team);
        sessions::a_session_ends_with_its_token(&page);
        sessions::a_hung_service_is_noticed_and_signing_out_of_it_keeps_trying(&page, service);
        assert_eq!(page.errors(), [Value::Null; 0]);
    });
}

#[test]
fn inside_a_cloud_one_signs_in_with_a_token_and_names_the_subnet() {
    isolated(|| {
        Browser::keep_addresses_still();
        let _cloud = start_in_a_cloud();
        let page = Page::open();
        page.await_focus("[name=token]");
        page.press(&["stranger", ENTER]);
        page.await_error("token", "The cloud does not accept this token.");
        page.fill("token", "alpha");
        page.press(&[ENTER]);
        page.click("#create");
        page.fill("name", "web");
        page.fill("vip_subnet_id", &OWN.to_string());
        page.review("Creates web");
        page.confirm();
        page.await_text(".vip", "10.0.1.");
        assert_eq!(page.count("a[href='#/tokens'], a[href='#/hosts']"), 0);
        assert_eq!(page.errors(), [Value::Null; 0]);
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
