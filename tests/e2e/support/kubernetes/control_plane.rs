//! A real etcd, kube-apiserver and kube-controller-manager, with the manifest applied.

use std::fs;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Logged, ROUTER};
use crate::support::*;

pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const GATEWAY_API: &str = "/apis/gateway.networking.k8s.io/v1/namespaces/default";
pub const PODS: &str = "/api/v1/namespaces/default/pods";

pub struct ControlPlane {
    server: Option<Logged>,
    others: Vec<Logged>,
    /// Tells the ports of two clusters apart.
    number: u16,
    /// An administrator's, through a proxy that holds the token and speaks TLS.
    pub api: Api,
    folder: tempfile::TempDir,
}

pub fn kubernetes_program(name: &str) -> String {
    tool(&format!("kubernetes/bin/{name}"))
}

impl ControlPlane {
    /// Start the [`Site`](super::Site) first.
    pub fn start(number: u16) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let api = Api::at(&format!("http://{}:{}", ROUTER[0], 8000 + number));
        let mut it = Self { server: None, others: Vec::new(), number, api, folder };
        sh(&format!(
            "cd {}; echo 'secret,admin,1,system:masters' > tokens.csv
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=apiserver \
                 -addext subjectAltName=IP:127.0.0.1 -keyout apiserver.key -out apiserver.crt
             openssl pkey -in apiserver.key -pubout -out apiserver.pub",
            it.path("").display()
        ));
        let etcd = format!("--listen-client-urls {0} --advertise-client-urls {0}", it.etcd_url());
        it.others.push(
            it.run("etcd", &format!("--data-dir etcd {etcd} --listen-peer-urls http://127.0.0.1:{}", 2390 + number)),
        );
        it.start_proxy();
        it.start_server();
        it.write_kubeconfig("admin", json!({ "server": it.api.origin }), json!({}));
        let controllers = "endpointslice,namespace,garbagecollector,serviceaccount,deployment,replicaset";
        let flags =
            format!("--kubeconfig admin.kubeconfig --secure-port 0 --leader-elect=false --controllers {controllers}");
        it.others.push(it.run("kube-controller-manager", &format!("{flags} --kube-api-qps 500 --kube-api-burst 500")));
        it.install_manifest();
        until("pods can be made", || {
            it.api.call("GET", "/api/v1/namespaces/default/serviceaccounts/default", Value::Null).status == 200
        });
        it
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn port(&self) -> u16 {
        6440 + self.number
    }

    fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", 2370 + self.number)
    }

    fn run(&self, program: &str, flags: &str) -> Logged {
        let mut command = Command::new(kubernetes_program(program));
        Logged::start(
            command.current_dir(self.path("")).args(flags.split_whitespace()),
            self.path(&format!("{program}.log")),
        )
    }

    fn start_proxy(&mut self) {
        let settings = format!(
            "listen api\n mode http\n option http-no-delay\n timeout connect 5s\n timeout client 1h\n timeout server 1h\n bind {}\n \
             http-request set-header Authorization 'Bearer secret'\n server api 127.0.0.1:{} ssl verify none\n",
            self.api.origin.trim_start_matches("http://"),
            self.port()
        );
        fs::write(self.path("proxy.cfg"), settings).unwrap();
        let mut command = Command::new("haproxy");
        self.others.push(Logged::start(
            command.args(["-db", "-n", "500", "-f"]).arg(self.path("proxy.cfg")),
            self.path("proxy.log"),
        ));
    }

    pub fn start_server(&mut self) {
        let flags = format!(
            "--etcd-servers {} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} \
             --endpoint-reconciler-type none --tls-cert-file apiserver.crt --tls-private-key-file apiserver.key \
             --token-auth-file tokens.csv --authorization-mode RBAC --service-account-key-file apiserver.pub \
             --service-account-signing-key-file apiserver.key --service-account-issuer https://127.0.0.1 \
             --service-cluster-ip-range 10.96.0.0/20,fd96::/112",
            self.etcd_url(),
            self.port()
        );
        let mut server = self.run("kube-apiserver", &flags);
        until("the API server is ready", || {
            server.assert_runs();
            self.api.send("GET", "/readyz", &[], String::new()).is_ok_and(|reply| reply.status == 200)
        });
        self.server = Some(server);
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    fn write_kubeconfig(&self, name: &str, cluster: Value, user: Value) {
        let file = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": user }],
        });
        fs::write(self.path(&format!("{name}.kubeconfig")), file.to_string()).unwrap();
    }

    /// The controller gets no rights but the manifest's.
    fn install_manifest(&self) {
        self.apply(
            &fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/kubernetes/lbaasd.yaml")).unwrap(),
        );
        let granted = self.create(
            "/api/v1/namespaces/lbaasd/serviceaccounts/lbaasd/token",
            json!({ "spec": { "expirationSeconds": 36_000 } }),
        );
        let token = text(&granted["status"]["token"]);
        fs::write(self.path("lbaasd.token"), &token).unwrap();
        let cluster =
            json!({ "server": format!("https://127.0.0.1:{}", self.port()), "certificate-authority": "apiserver.crt" });
        self.write_kubeconfig("lbaasd", cluster, json!({ "token": token }));
    }

    /// Definitions that take any fields and give no defaults. GRPCRoute and TLSRoute are missing, as in an old release.
    pub fn install_gateway_api(&self) {
        let kinds = [
            ("GatewayClass", "gatewayclasses", "v1"),
            ("Gateway", "gateways", "v1"),
            ("HTTPRoute", "httproutes", "v1"),
            ("ReferenceGrant", "referencegrants", "v1beta1"),
        ];
        for (kind, plural, version) in kinds {
            let schema =
                json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
            let definition = json!({
                "metadata": { "name": format!("{plural}.gateway.networking.k8s.io"), "annotations": { "api-approved.kubernetes.io": "unapproved" } },
                "spec": {
                    "group": "gateway.networking.k8s.io",
                    "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
                    "names": { "kind": kind, "plural": plural },
                    "versions": [{ "name": version, "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } }],
                },
            });
            self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
        }
        output_of(self.kubectl().args(["wait", "--for=condition=Established", "crd", "--all"]));
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(kubernetes_program("kubectl"));
        command.env("KUBECONFIG", self.path("admin.kubeconfig")).env("KUBECACHEDIR", self.path("cache"));
        command
    }

    /// Any number of objects, in YAML. It must not cause a warning.
    #[track_caller]
    pub fn apply(&self, objects: &str) {
        let mut command = self.kubectl();
        command.args(["apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-f", "-"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(objects.as_bytes()).unwrap();
        assert!(child.wait().unwrap().success(), "kubectl did not apply: {objects:.2000}");
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api.get(path)
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: Value) -> Value {
        self.api.expect(201, "POST", collection, object)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, changes: Value) {
        merge_patch(&self.api, path, changes);
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.api.expect(200, "DELETE", path, Value::Null);
    }

    /// A Service of lbaasd's class, for the pods of `app`. Returns its path.
    #[track_caller]
    pub fn add_service(&self, name: &str, app: &str, annotations: Value, spec: Value) -> String {
        let usual = json!({
            "type": "LoadBalancer",
            "loadBalancerClass": "lbaasd",
            "selector": { "app": app },
            "ports": [{ "name": "greeter", "port": 7000 }],
        });
        self.create(
            SERVICES,
            json!({ "metadata": { "name": name, "annotations": annotations }, "spec": with(usual, spec) }),
        );
        format!("{SERVICES}/{name}")
    }

    /// Those in the status of a Service or a Gateway.
    pub fn addresses(&self, path: &str) -> Vec<IpAddr> {
        let status = &self.get(path)["status"];
        let of = |list: &Value, field| {
            Vec::from_iter(list.as_array().into_iter().flatten().map(|it| text(&it[field]).parse().unwrap()))
        };
        [of(&status["loadBalancer"]["ingress"], "ip"), of(&status["addresses"], "value")].concat()
    }

    /// Waits for that reason of `lbaasd.io/Ready`, for the object's last generation. Returns the message.
    #[track_caller]
    pub fn await_reason(&self, path: &str, reason: &str) -> String {
        let mut last = ShownOnFailure(Value::Null);
        eventually(&format!("{path} has the reason {reason}"), || {
            let object = self.get(path);
            let ready = condition(&object["status"], "lbaasd.io/Ready");
            last.0.clone_from(&ready);
            (ready["reason"] == reason && ready["observedGeneration"] == object["metadata"]["generation"])
                .then(|| text(&ready["message"]))
        })
    }

    /// Returns its first address.
    #[track_caller]
    pub fn await_serving(&self, path: &str) -> IpAddr {
        self.await_reason(path, "Serving");
        self.addresses(path)[0]
    }

    /// Waits for a warning about the object of that name, with these words in it.
    #[track_caller]
    pub fn await_warning(&self, name: &str, words: &str) {
        let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name},type=Warning");
        until(&format!("an Event says: {words}"), || {
            self.get(&path)["items"].as_array().unwrap().iter().any(|it| text(&it["message"]).contains(words))
        });
    }
}

struct ShownOnFailure(Value);

impl Drop for ShownOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("its last condition: {}", self.0);
        }
    }
}

#[track_caller]
pub fn merge_patch(api: &Api, path: &str, changes: Value) {
    let reply =
        api.send("PATCH", path, &[("content-type", "application/merge-patch+json")], changes.to_string()).unwrap();
    assert_eq!(reply.status, 200, "{path}: {}", reply.body);
}

/// Null if `holder` has no condition of that type.
pub fn condition(holder: &Value, kind: &str) -> Value {
    holder["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == kind).cloned().unwrap_or_default()
}
