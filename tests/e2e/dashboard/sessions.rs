//! Signing in and out, and roles.

use nix::sys::signal::Signal;

use super::{PASSWORD, Page, Team};
use crate::support::*;

/// A client with the token that the page has.
fn client_of(page: &Page) -> Api {
    Api { token: text(&page.evaluate("JSON.parse(sessionStorage['sign-in']).token")), ..Api::anonymous() }
}

fn is_revoked(client: &Api) -> bool {
    client.call("GET", "loadbalancers?limit=1", Value::Null).status == 401
}

pub fn signing_out_revokes_the_token(page: &Page) {
    let left_behind = client_of(page);
    page.click("header button");
    until("the token is revoked", || is_revoked(&left_behind));
}

pub fn a_reader_gets_buttons_only_with_the_member_role(page: &Page, service: &Service, team: &Team) {
    page.sign_in("rita", "wrong", "shop");
    page.await_text("form", "The user, password or project is wrong.");
    page.assert_fits("sign-in");
    page.fill("password", PASSWORD);
    page.press(&[ENTER]);
    page.await_text(".pager", "1 shown");
    assert_eq!(page.count("#create, a[href='#/hosts'], a[href='#/projects']"), 0);

    page.click("tbody a");
    page.await_count(".node.member", 1);
    assert_eq!(page.count("main button"), 0);
    for (tab, content) in [("listeners", ".part"), ("log", ".log .chip"), ("pools", ".member-rows")] {
        page.click(&format!("main nav a[href$='tab={tab}']"));
        page.await_count(content, 1);
        assert_eq!(page.count("main button"), 0, "{content}");
    }

    let assignment = team.assignment(service, "member");
    service.expect(204, "PUT", &assignment, Value::Null);
    page.await_count("#add-pool", 1);
    service.delete(&assignment);
    page.await_count("main button", 0);
}

pub fn a_session_ends_with_its_token(page: &Page) {
    let client = client_of(page);
    let subject = [("x-subject-token", client.token.as_str())];
    assert_eq!(client.send("DELETE", "/identity/v3/auth/tokens", &subject, String::new()).unwrap().status, 204);
    page.await_text("main", "Your session has ended.");
    page.sign_in("rita", PASSWORD, "shop");
    page.await_text("main nav [aria-current]", "Pools");
}

pub fn a_hung_service_is_noticed_and_signing_out_of_it_keeps_trying(page: &Page, service: &Service) {
    let left_behind = client_of(page);
    signal(service.pid(), Signal::SIGSTOP);
    // A request that has timed out is told in other words.
    page.await_text("#trouble", "lbaasd is not answering.");
    page.click("header button");
    page.await_text("#unrevoked", "your token is not revoked");

    signal(service.pid(), Signal::SIGCONT);
    page.await_count("#unrevoked:empty", 1);
    assert!(is_revoked(&left_behind));
}
