//! What a user does on every screen of the dashboard.

use super::MARKUP;
use crate::support::*;

/// Whatever reaches beyond the side of the screen, or makes the page or a dialog scroll sideways.
const OVERFLOWING: &str = "[
    ...[...document.querySelectorAll('html, dialog')].filter((it) => it.scrollWidth > it.clientWidth),
    ...[...document.querySelectorAll('a, button, td, .node')].filter((it) => it.getBoundingClientRect().right > innerWidth),
].map((it) => it.outerHTML.slice(0, 120))";

pub struct Page(Browser);

impl std::ops::Deref for Page {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.0
    }
}

/// Selects by what a screen reader would say, such as "Drain 10.77.0.1:8080".
pub fn labelled(label: &str) -> String {
    format!("[aria-label='{label}']")
}

impl Page {
    pub fn open() -> Self {
        Self(Browser::open())
    }

    #[track_caller]
    pub fn sign_in(&self, user: &str, password: &str, project: &str) {
        self.await_focus("[name=user]");
        self.press(&[user, TAB, password, TAB, project, ENTER]);
    }

    #[track_caller]
    pub fn click_labelled(&self, label: &str) {
        self.click(&labelled(label));
    }

    /// Submits the form, which must then show this at a field.
    #[track_caller]
    pub fn review_fails(&self, field: &str, message: &str) {
        self.click("dialog .review");
        self.await_error(field, message);
    }

    #[track_caller]
    pub fn await_error(&self, field: &str, message: &str) {
        self.await_text(&format!("[data-field='{field}'] .error"), message);
    }

    /// Submits the form, whose preview must say this.
    #[track_caller]
    pub fn review(&self, expected: &str) {
        self.click("dialog .review");
        self.await_preview(expected);
    }

    #[track_caller]
    pub fn await_preview(&self, expected: &str) {
        self.await_text("dialog .preview:not([hidden])", expected);
    }

    #[track_caller]
    pub fn confirm(&self) {
        self.click("dialog .confirm");
        self.await_count("dialog .confirm", 0);
    }

    #[track_caller]
    pub fn close_dialog(&self) {
        self.press(&[ESCAPE]);
        self.await_count("dialog", 0);
    }

    #[track_caller]
    pub fn assert_markup_is_text(&self, selector: &str) {
        self.await_text(selector, MARKUP);
        assert_eq!(self.count("main img, dialog img"), 0);
    }

    /// Checks that the screen fits a phone and a small laptop, and leaves a picture of each.
    #[track_caller]
    pub fn assert_fits(&self, name: &str) {
        for width in [390, 1024] {
            self.set_width(Some(width));
            until("the page has its new width", || self.evaluate("innerWidth") == width);
            // The picture waits for a new frame, in which the diagram's wires are drawn anew.
            self.screenshot(&format!("{name}-{width}"));
            assert_eq!(self.evaluate(OVERFLOWING), json!([]), "{name} at {width} pixels");
        }
        self.set_width(None);
    }
}
