//! Stands in for the scheduler and the kubelets. A pod is one process, in a namespace of its own on its node's bridge.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::nodes::pod_prefixes;
use super::{ControlPlane, Logged, PODS, merge_patch};
use crate::support::*;

/// A pod is ready once it accepts connections here.
const READY_PORT: u16 = 3000;

/// The command line for an image. A pod of any other is left pending, and one with an empty line is ready at once.
pub type Images = fn(&str) -> Option<Vec<String>>;

/// Has the one image `server`, which is `tests/kubernetes/server.py`.
pub fn test_images(image: &str) -> Option<Vec<String>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kubernetes/server.py");
    (image == "server").then(|| ["python3", "-IS", script].map(String::from).into())
}

fn server_container() -> Value {
    let name = json!({ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } });
    json!({ "name": "server", "image": "server", "env": [name] })
}

impl ControlPlane {
    /// Until the test ends, or the API server does.
    pub fn run_pods(&self, nodes: usize, images: Images) {
        let (api, folder) = (self.api.clone(), self.path(""));
        let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let watch = client
            .get(format!("{}/api/v1/pods?watch=true&resourceVersion=0&timeoutSeconds=7200", api.origin))
            .call()
            .unwrap();
        std::thread::spawn(move || {
            let mut running = BTreeMap::new();
            let mut count = 1;
            for line in BufReader::new(watch.into_body().into_reader()).lines().map_while(Result::ok) {
                let object = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
                let Some(command) = object["spec"]["containers"][0]["image"].as_str().and_then(images) else {
                    continue;
                };
                let is_deleted = !object["metadata"]["deletionTimestamp"].is_null();
                let stop = running.entry(text(&object["metadata"]["uid"])).or_insert_with(|| {
                    count += 1;
                    let node = object["spec"]["nodeName"]
                        .as_str()
                        .map_or(count % nodes + 1, |name| name["node-".len()..].parse().unwrap());
                    let (stop, stopped) = channel();
                    let pod = Pod { api: api.clone(), object, node, number: count, folder: folder.clone() };
                    std::thread::spawn(move || pod.run(&command, &stopped));
                    Some(stop)
                });
                stop.take_if(|_| is_deleted);
            }
        });
    }

    /// Makes a Deployment of the image `server`, or updates it. It waits until only that version's pods are left.
    pub fn roll_out(&self, app: &str, replicas: usize, version: &str) {
        let labels = json!({ "app": app, "version": version });
        let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [server_container()] } });
        let spec = json!({ "replicas": replicas, "selector": { "matchLabels": { "app": app } }, "template": template });
        self.apply(
            &json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": app }, "spec": spec })
                .to_string(),
        );
        until("the pods are replaced", || {
            let pods = self.get(&format!("{PODS}?labelSelector=app={app}"));
            let is_new =
                |pod: &Value| pod["metadata"]["labels"]["version"] == version && pod["status"]["phase"] == "Running";
            items(&pods["items"]).count() == replicas && items(&pods["items"]).all(is_new)
        });
    }

    /// Of the image `server`, with the label `app`. It waits until the pod is ready.
    pub fn add_pod(&self, name: &str, app: &str, node: usize) {
        let spec = json!({ "nodeName": format!("node-{node}"), "containers": [server_container()] });
        self.create(PODS, json!({ "metadata": { "name": name, "labels": { "app": app } }, "spec": spec }));
        until("the pod is ready", || self.get(&format!("{PODS}/{name}"))["status"]["phase"] == "Running");
    }
}

struct Pod {
    api: Api,
    object: Value,
    node: usize,
    /// It ends the pod's addresses.
    number: usize,
    folder: PathBuf,
}

impl Pod {
    /// `stopped` is closed when the pod is deleted.
    fn run(&self, command: &[String], stopped: &Receiver<()>) {
        let path = self.path("pods", &text(&self.object["metadata"]["name"]));
        if self.object["spec"]["nodeName"].is_null() {
            let binding = json!({ "metadata": { "name": self.object["metadata"]["name"] }, "target": { "name": format!("node-{}", self.node) } });
            if self.api.call("POST", &format!("{path}/binding"), binding).status != 201 {
                return;
            }
        }
        let addresses = self.plug_in();
        let process = command.first().map(|_| self.start(command, &addresses[0]));
        let status = json!({
            "phase": "Running",
            "podIP": addresses[0],
            "podIPs": addresses.map(|ip| json!({ "ip": ip })),
            "conditions": [{ "type": "Ready", "status": "True" }],
        });
        merge_patch(&self.api, &format!("{path}/status"), json!({ "status": status }));
        _ = stopped.recv();
        process.map(Logged::terminate);
        drop(self.api.send("DELETE", &format!("{path}?gracePeriodSeconds=0"), &[], String::new()));
    }

    fn path(&self, plural: &str, name: &str) -> String {
        format!("/api/v1/namespaces/{}/{plural}/{name}", text(&self.object["metadata"]["namespace"]))
    }

    fn plug_in(&self) -> [String; 2] {
        let (Self { node, number, .. }, [v4, v6]) = (self, pod_prefixes(self.node));
        sh(&format!(
            "ip netns add pod-{number}
             ip -n node-{node} link add pod-{number} master pods up type veth peer name eth0 netns pod-{number}
             ip -n pod-{number} -batch - <<END
             link set lo up
             link set eth0 up
             address add {v4}{number}/24 dev eth0
             address add {v6}{number}/64 dev eth0 nodad
             route add default via {v4}1
             route add default via {v6}1
END
             ip netns exec pod-{number} {DROP_SCTP_ABORTS}"
        ));
        [format!("{v4}{number}"), format!("{v6}{number}")]
    }

    fn start(&self, line: &[String], address: &str) -> Logged {
        let mounts = self.write_secrets();
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("pod-{}", self.number)]).args(line);
        for variable in items(&self.object["spec"]["containers"][0]["env"]) {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            let value =
                text(field.map_or(&variable["value"], |field| {
                    &self.object["metadata"][field.trim_start_matches("metadata.")]
                }));
            // There is no file system of its own to mount them in.
            command.env(
                text(&variable["name"]),
                mounts.iter().fold(value, |value, (at, folder)| value.replace(at, folder)),
            );
        }
        let process = Logged::start(&mut command, self.folder.join(format!("pod-{}.log", self.number)));
        let socket = format!("{address}:{READY_PORT}").parse().unwrap();
        until("the pod listens", || TcpStream::connect_timeout(&socket, Duration::from_secs(1)).is_ok());
        process
    }

    /// Returns where each would be mounted, with the folder that has its files.
    fn write_secrets(&self) -> Vec<(String, String)> {
        let mut mounts = Vec::new();
        for volume in items(&self.object["spec"]["volumes"]).filter(|it| it["secret"].is_object()) {
            let path = self.path("secrets", &text(&volume["secret"]["secretName"]));
            let secret = eventually("the pod's Secret exists", || {
                Some(self.api.call("GET", &path, Value::Null)).filter(|it| it.status == 200)
            });
            let folder = self.folder.join(format!("pod-{}-{}", self.number, text(&volume["name"])));
            fs::create_dir(&folder).unwrap();
            for item in items(&volume["secret"]["items"]) {
                let bytes = BASE64_STANDARD.decode(text(&secret.body["data"][text(&item["key"])])).unwrap();
                fs::write(folder.join(text(&item["path"])), bytes).unwrap();
            }
            let mount =
                items(&self.object["spec"]["containers"][0]["volumeMounts"]).find(|it| it["name"] == volume["name"]);
            mounts.push((text(&mount.unwrap()["mountPath"]), folder.display().to_string()));
        }
        mounts
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
