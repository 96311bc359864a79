//! A running `lbaasd serve`, and a client for its APIs.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;

use nix::sys::signal::Signal;
use ureq::http::{HeaderMap, Request, Response};

use super::{Backend, Value, client, eventually, fetch, json, text, until, with};

pub const ORIGIN: &str = "http://127.0.0.1:9876";

/// The binary under test. An isolated test may set another before it starts any, and `scripts/soak` names a copy.
pub static PROGRAM: OnceLock<String> = OnceLock::new();

pub fn program() -> &'static str {
    PROGRAM.get_or_init(|| std::env::var("LBAASD_PROGRAM").unwrap_or_else(|_| env!("CARGO_BIN_EXE_lbaasd").into()))
}

pub fn lbaasd() -> Command {
    Command::new(program())
}

pub struct Service {
    pub folder: tempfile::TempDir,
    /// The binary that its next start runs.
    pub program: String,
    process: Option<Child>,
    pub api: Api,
    pub subnet: String,
    pub network: String,
}

impl Service {
    pub fn start() -> Self {
        Self::start_with("", &[])
    }

    /// Not yet launched, and with no state folder.
    pub fn new(config: &str) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(folder.path().join("config.toml"), config).unwrap();
        Self {
            folder,
            program: program().into(),
            process: None,
            api: Api::anonymous(),
            subnet: String::new(),
            network: String::new(),
        }
    }

    pub fn start_with(config: &str, flags: &[&str]) -> Self {
        Self::new(config).started(flags)
    }

    pub fn started(self, flags: &[&str]) -> Self {
        let mut service = self;
        service.launch(flags);
        let subnet = &service.get("/network/v2.0/subnets?name=default")["subnets"][0];
        (service.subnet, service.network) = (text(&subnet["id"]), text(&subnet["network_id"]));
        service
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(["serve", "--state-dir"])
            .arg(self.state_dir())
            .arg("--config")
            .arg(self.folder.path().join("config.toml"));
        command.args(flags);
        command
    }

    /// Does not wait until it serves.
    pub fn spawn(&mut self, flags: &[&str]) -> &mut Child {
        let log = fs::File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let process = self.command(flags).stderr(log).spawn().unwrap();
        self.process.insert(process)
    }

    pub fn launch(&mut self, flags: &[&str]) {
        let process = self.spawn(flags);
        until("lbaasd serves", || {
            assert_eq!(process.try_wait().unwrap(), None, "lbaasd stopped");
            fetch(&format!("{ORIGIN}/healthcheck")).is_ok()
        });
        self.api = Api::sign_in("admin", &self.password(), "admin").unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        let mut process = self.process.take().unwrap();
        super::signal(process.id().try_into().unwrap(), signal);
        process.wait().unwrap()
    }

    pub fn pid(&self) -> i32 {
        self.process.as_ref().unwrap().id().try_into().unwrap()
    }

    pub fn password(&self) -> String {
        admin_password(&self.state_dir())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// A load balancer in the default subnet, once it is ACTIVE.
    pub fn load_balancer(&self, fields: Value) -> Balancer {
        let created = self.create("loadbalancers", with(json!({ "vip_subnet_id": self.subnet }), fields));
        let balancer = Balancer::from(&created);
        self.settle(&balancer);
        Balancer::from(&self.get(&balancer.path())["loadbalancer"])
    }

    /// One listener on port 80 with one pool of these members, both HTTP unless the fields differ.
    pub fn simple(&self, listener: Value, pool: Value, members: &[&Backend]) -> Balancer {
        self.load_balancer(tree(listener, pool, members))
    }
}

pub fn admin_password(state_dir: &Path) -> String {
    super::sh(&format!(". {}/openrc; echo $OS_PASSWORD", state_dir.display()))
}

pub fn tree(listener: Value, pool: Value, members: &[&Backend]) -> Value {
    let members: Vec<Value> = members.iter().map(|backend| backend.member()).collect();
    let pool =
        with(json!({ "name": "pool", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": members }), pool);
    json!({ "listeners": [with(json!({ "protocol": "HTTP", "protocol_port": 80, "default_pool": pool }), listener)] })
}

impl std::ops::Deref for Service {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            drop(process.kill().and_then(|()| process.wait()));
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("the end of lbaasd's log:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}

/// The ids of a load balancer, and of its first listener and pool.
#[derive(Clone, Debug)]
pub struct Balancer {
    pub id: String,
    pub vip: IpAddr,
    pub port: String,
    pub listener: String,
    pub pool: String,
}

impl From<&Value> for Balancer {
    fn from(view: &Value) -> Self {
        let first = |list: &str| view[list][0]["id"].as_str().unwrap_or_default().to_owned();
        let vip = text(&view["vip_address"]).parse().unwrap();
        Self {
            id: text(&view["id"]),
            vip,
            port: text(&view["vip_port_id"]),
            listener: first("listeners"),
            pool: first("pools"),
        }
    }
}

impl Balancer {
    pub fn path(&self) -> String {
        format!("loadbalancers/{}", self.id)
    }

    pub fn listener_path(&self) -> String {
        format!("listeners/{}", self.listener)
    }

    pub fn pool_path(&self) -> String {
        format!("pools/{}", self.pool)
    }

    pub fn members(&self) -> String {
        format!("pools/{}/members", self.pool)
    }

    pub fn namespace(&self) -> String {
        format!("qlbaas-{}", self.id)
    }

    pub fn url(&self) -> String {
        self.url_at(80)
    }

    pub fn url_at(&self, port: u16) -> String {
        format!("http://{}", SocketAddr::new(self.vip, port))
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

/// A path that does not start with `/` is under Octavia's `/v2/lbaas`.
#[derive(Clone)]
pub struct Api {
    pub client: ureq::Agent,
    pub origin: String,
    /// The path of the load-balancer endpoint.
    pub endpoint: &'static str,
    pub token: String,
}

impl Api {
    pub fn anonymous() -> Self {
        Self::at(ORIGIN)
    }

    pub fn at(origin: &str) -> Self {
        Self { client: client(), origin: origin.into(), endpoint: "/load-balancer", token: String::new() }
    }

    pub fn sign_in(user: &str, password: &str, project: &str) -> Result<Self, u16> {
        Self::anonymous().signed_in(user, password, project)
    }

    pub fn signed_in(self, user: &str, password: &str, project: &str) -> Result<Self, u16> {
        let identity =
            json!({ "methods": ["password"], "password": { "user": { "name": user, "password": password } } });
        let auth = json!({ "auth": { "identity": identity, "scope": { "project": { "name": project } } } });
        let reply = self.call("POST", "/identity/v3/auth/tokens", auth);
        let token = reply.headers.get("x-subject-token").ok_or(reply.status)?.to_str().unwrap().into();
        Ok(Self { token, ..self })
    }

    /// The answer, read to its end but not parsed.
    pub fn exchange(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<Response<String>, ureq::Error> {
        let prefix = if path.starts_with('/') { String::new() } else { format!("{}/v2/lbaas/", self.endpoint) };
        let mut request = Request::builder().method(method).uri(format!("{}{prefix}{path}", self.origin));
        let mut all = std::collections::BTreeMap::from([
            ("x-auth-token", self.token.as_str()),
            ("content-type", "application/json"),
        ]);
        all.extend(headers.iter().copied());
        request = all.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let (head, body) = self.client.run(request.body(body)?)?.into_parts();
        Ok(Response::from_parts(head, body.into_with_config().read_to_string()?))
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: String) -> Result<Reply, ureq::Error> {
        let (head, body) = self.exchange(method, path, headers, body)?.into_parts();
        let body = serde_json::from_str(&body).unwrap_or(Value::String(body));
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        self.send(method, path, &[], if body.is_null() { String::new() } else { body.to_string() }).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: u16, method: &str, path: &str, body: Value) -> Value {
        let reply = self.call(method, path, body.clone());
        assert_eq!(reply.status, status, "{method} {path} {body} answered {}", reply.body);
        reply.body
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, "GET", path, Value::Null)
    }

    /// The one resource at a path, out of its wrapper.
    #[track_caller]
    pub fn show(&self, path: &str) -> Value {
        unwrapped(self.get(path))
    }

    /// The resources in a collection.
    #[track_caller]
    pub fn show_all(&self, path: &str) -> Vec<Value> {
        unwrapped(self.get(path)).as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn create(&self, collection: &str, fields: Value) -> Value {
        unwrapped(self.expect(201, "POST", collection, json!({ wrapper(collection): fields })))
    }

    /// Creates a resource, and returns its path.
    #[track_caller]
    pub fn add(&self, collection: &str, fields: Value) -> String {
        format!("{collection}/{}", text(&self.create(collection, fields)["id"]))
    }

    #[track_caller]
    pub fn update(&self, path: &str, fields: Value) -> Value {
        unwrapped(self.expect(200, "PUT", path, json!({ wrapper(path.rsplit_once('/').unwrap().0): fields })))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.expect(204, "DELETE", path, Value::Null);
    }

    #[track_caller]
    pub fn settle(&self, balancer: &Balancer) {
        eventually("the load balancer is ACTIVE", || {
            let view = self.show(&balancer.path());
            assert_ne!(view["provisioning_status"], "ERROR", "{}", view["status_reason"]);
            (view["provisioning_status"] == "ACTIVE").then_some(())
        });
    }

    #[track_caller]
    pub fn await_operating(&self, path: &str, status: &str) {
        until(&format!("{path} is {status}"), || self.show(path)["operating_status"] == status);
    }

    #[track_caller]
    pub fn await_gone(&self, path: &str) {
        until(&format!("{path} is gone"), || self.call("GET", path, Value::Null).status == 404);
    }

    /// Sends a write that must be refused, and returns the reason.
    #[track_caller]
    pub fn refusal(&self, status: u16, method: &str, path: &str, fields: Value) -> String {
        let collection = if method == "PUT" { path.rsplit_once('/').unwrap().0 } else { path };
        text(&self.expect(status, method, path, json!({ wrapper(collection): fields }))["faultstring"])
    }

    /// Changes a resource, and waits until its load balancer has applied that.
    #[track_caller]
    pub fn change(&self, balancer: &Balancer, path: &str, fields: Value) {
        self.update(path, fields);
        self.settle(balancer);
    }

    pub fn member_path(&self, balancer: &Balancer, backend: &Backend) -> String {
        let found = self.get(&format!("{}?protocol_port={}", balancer.members(), backend.address.port()));
        format!("{}/{}", balancer.members(), text(&found["members"][0]["id"]))
    }
}

pub fn wrapper(collection: &str) -> String {
    let plural = collection.rsplit('/').next().unwrap().replace('-', "_");
    plural.strip_suffix("ies").map_or_else(|| plural.trim_end_matches('s').into(), |stem| format!("{stem}y"))
}

fn unwrapped(body: Value) -> Value {
    body.as_object().and_then(|object| object.values().next()).unwrap().clone()
}

pub fn id_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

pub fn monitor(kind: &str, more: Value) -> Value {
    with(json!({ "type": kind, "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1 }), more)
}
