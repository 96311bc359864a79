//! Tokens for programs.

use super::{MARKUP, Page};
use crate::support::*;

pub fn a_token_is_shown_once_works_and_is_revoked(page: &Page) {
    page.click("a[href='#/tokens']");
    page.await_text("main", "You have no tokens yet.");
    page.click("#create");
    page.fill("name", "ci");
    page.fill("description", MARKUP);
    assert_eq!(page.count("[name='role admin']"), 0);
    page.click("[name='role member']");
    page.review_fails("role reader", "Choose at least one role.");
    page.click("[name='role reader']");
    page.review("in the project shop");
    page.confirm();
    page.await_text(".secret", &format!("export OS_AUTH_URL={ORIGIN}/identity/v3"));
    page.assert_fits("secret");

    let lines = text(&page.evaluate("document.querySelector('.secret').innerText"));
    let [id, secret] = ["ID", "SECRET"].map(|name| sh(&format!("{lines}\necho $OS_APPLICATION_CREDENTIAL_{name}")));
    let identity =
        json!({ "methods": ["application_credential"], "application_credential": { "id": id, "secret": secret } });
    let sign_in =
        || Api::anonymous().call("POST", "/identity/v3/auth/tokens", json!({ "auth": { "identity": identity } }));
    assert_eq!(sign_in().body["token"]["roles"][0]["name"], "reader");

    page.close_dialog();
    page.assert_markup_is_text("tbody");
    assert!(!text(&page.evaluate("document.body.textContent + JSON.stringify(sessionStorage)")).contains(&secret));
    assert!(!text(&page.evaluate("document.querySelector('tbody').innerText")).contains("Never"));
    page.assert_fits("tokens");

    page.click_labelled("Revoke ci");
    page.await_preview("locked out at once");
    assert_eq!(sign_in().status, 201, "the preview has revoked it");
    page.confirm();
    page.await_text("main", "You have no tokens yet.");
    assert_eq!(sign_in().status, 401);
}
