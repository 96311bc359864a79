//! Headless Chromium, driven over WebDriver.

use std::process::Command;

use base64::Engine;

use super::{Api, Daemon, ORIGIN, Value, eventually, fetch, json, text, until};

const DRIVER: &str = "http://127.0.0.1:9515";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    driver: Api,
    session: String,
    _process: Daemon,
    _home: tempfile::TempDir,
}

impl Browser {
    /// Chromium drops its requests whenever the machine gains an address, as with each new link's own IPv6 one.
    /// Call this before any link is made.
    pub fn keep_addresses_still() {
        std::fs::write("/proc/sys/net/ipv6/conf/default/addr_gen_mode", "1").unwrap();
    }

    /// At the dashboard.
    pub fn open() -> Self {
        // In the private /run, which goes with the test.
        let home = tempfile::tempdir_in("/run").unwrap();
        let mut command = Command::new("chromedriver");
        command.args(["--port=9515", "--silent"]).env("HOME", home.path()).env("TMPDIR", home.path());
        let process = Daemon(command.spawn().expect("this test needs the packages chromium and chromium-driver"));
        until("chromedriver listens", || fetch(&format!("{DRIVER}/status")).is_ok());
        // In the test's namespaces everybody is root, for whom Chromium has no sandbox.
        let flags = "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-component-update \
            --no-proxy-server --hide-scrollbars --window-size=1280,1100";
        let options = json!({
            "goog:chromeOptions": { "args": flags.split(' ').collect::<Vec<_>>() },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let mut driver = Api::at(DRIVER);
        // A browser's first start on a busy machine outlasts the usual client's patience.
        driver.client = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let started = driver.expect(200, "POST", "/session", json!({ "capabilities": { "alwaysMatch": options } }));
        let browser = Self { driver, session: text(&started["value"]["sessionId"]), _process: process, _home: home };
        browser.command("url", json!({ "url": ORIGIN }));
        browser
    }

    #[track_caller]
    fn command(&self, name: &str, body: Value) -> Value {
        let method = if body.is_null() { "GET" } else { "POST" };
        self.driver.expect(200, method, &format!("/session/{}/{name}", self.session), body)["value"].take()
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn count(&self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, wanted: &str) {
        let shown = format!("document.querySelector({})?.innerText ?? ''", json!(selector));
        until(&format!("{selector} shows {wanted}"), || text(&self.evaluate(&shown)).contains(wanted));
    }

    #[track_caller]
    pub fn await_count(&self, selector: &str, wanted: usize) {
        until(&format!("there are {wanted} of {selector}"), || self.count(selector) == wanted);
    }

    /// Sends a command to an element, again if it is not there yet, is covered or has just been replaced.
    #[track_caller]
    fn command_element(&self, selector: &str, name: &str, body: Value) {
        until(&format!("{selector} takes a {name}"), || {
            let found = self.evaluate(&format!("document.querySelector({})", json!(selector)));
            let Some(id) = found.as_object().and_then(|reference| reference.values().next()) else { return false };
            let path = format!("/session/{}/element/{}/{name}", self.session, text(id));
            self.driver.call("POST", &path, body.clone()).status == 200
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.command_element(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn choose_files(&self, selector: &str, paths: &[String]) {
        self.command_element(selector, "value", json!({ "text": paths.join("\n") }));
    }

    /// Gives a field its whole value at once, as pasting or choosing from a list does.
    #[track_caller]
    pub fn fill(&self, name: &str, value: &str) {
        let field = field_named(name);
        until(&format!("the field {name} is shown"), || self.evaluate(&format!("{field}?.checkVisibility()")) == true);
        assert_eq!(self.evaluate(&format!("({field}.value = {}, {field}.value)", json!(value))), value);
        self.evaluate(&format!("{field}.dispatchEvent(new Event('input', {{ bubbles: true }}))"));
    }

    #[track_caller]
    pub fn value_of(&self, name: &str) -> String {
        let value = format!("{}?.value", field_named(name));
        eventually(&format!("there is a field {name}"), || self.evaluate(&value).as_str().map(str::to_owned))
    }

    pub fn go_back(&self) {
        self.command("back", json!({}));
    }

    pub fn reload(&self) {
        self.command("refresh", json!({}));
    }

    /// Of the page itself, since a window cannot be as narrow as a phone. Without one, the window's own holds.
    pub fn set_width(&self, width: Option<u32>) {
        let metrics = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        let command = match width {
            Some(_) => json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": metrics }),
            None => json!({ "cmd": "Emulation.clearDeviceMetricsOverride", "params": {} }),
        };
        self.command("goog/cdp/execute", command);
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: &[&str]) {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions: Vec<Value> = keys.concat().chars().flat_map(stroke).collect();
        self.command("actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": actions }] }));
    }

    pub fn has_focus(&self, selector: &str) -> bool {
        self.evaluate(&format!("document.activeElement.matches({})", json!(selector))) == true
    }

    #[track_caller]
    pub fn await_focus(&self, selector: &str) {
        until(&format!("{selector} has the focus"), || self.has_focus(selector));
    }

    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        until(&format!("Tab reaches {selector}"), || {
            self.press(&[TAB]);
            self.has_focus(selector)
        });
    }

    /// Uncaught exceptions, and what the content security policy stopped. An API's refusal is neither.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.command("se/log", json!({ "type": "browser" }));
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }

    /// Leaves `target/tmp/dashboard-NAME.png`, for people to look at.
    pub fn screenshot(&self, name: &str) {
        let png = base64::engine::general_purpose::STANDARD.decode(text(&self.command("screenshot", Value::Null)));
        std::fs::write(format!("{}/dashboard-{name}.png", env!("CARGO_TARGET_TMPDIR")), png.unwrap()).unwrap();
    }
}

/// A JavaScript expression for it.
fn field_named(name: &str) -> String {
    format!("document.getElementsByName({})[0]", json!(name))
}

impl Drop for Browser {
    fn drop(&mut self) {
        let ask = |method, path: &str, body: String| {
            self.driver.send(method, &format!("/session/{}{path}", self.session), &[], body).map(|reply| reply.body)
        };
        if std::thread::panicking() {
            let script = json!({ "script": "return document.body.innerText", "args": [] });
            eprintln!("the page: {:?}", ask("POST", "/execute/sync", script.to_string()));
            eprintln!("its console: {:?}", ask("POST", "/se/log", json!({ "type": "browser" }).to_string()));
        }
        drop(ask("DELETE", "", String::new()));
    }
}
