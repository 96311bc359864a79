//! Gives the Gateway API's own suite a cluster with lbaasd. `scripts/gateway-conformance` builds the suite, and runs this.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::process::{Command, ExitCode};
use std::{env, fs};

use support::kubernetes::*;
use support::*;

const NODES: usize = 2;

/// The suite's one image is built from its own module. Only the tests of UDPRoute ask CoreDNS, so that is not run.
fn images(image: &str) -> Option<Vec<String>> {
    match image.rsplit(['/', ':']).nth(1)? {
        "echo-basic" => Some(vec![tool("gateway/echo-basic")]),
        "coredns" => Some(Vec::new()),
        _ => None,
    }
}

fn main() -> ExitCode {
    let flags = Vec::from_iter(env::args().skip(1));
    if let Some(mut again) = reenter(&Vec::from_iter(flags.iter().map(String::as_str))) {
        return u8::from(!again.status().unwrap().success()).into();
    }
    let site = Site::start();
    let cluster = ControlPlane::start(1);
    output_of(cluster.kubectl().args(["apply", "--server-side", "-f", &tool("gateway/crds/")]));
    cluster.add_nodes(NODES);
    cluster.run_pods(NODES, images);
    let controller = site.controller("controller", &cluster, &[]);
    output_of(cluster.kubectl().args(["wait", "--for=condition=Established", "crd", "--all"]));
    cluster.apply("{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: lbaasd}, spec: {controllerName: lbaasd.io/gateway}}");
    // The suite runs the tests of these.
    let class = "/apis/gateway.networking.k8s.io/v1/gatewayclasses/lbaasd";
    until("the class lists its features", || cluster.get(class)["status"]["supportedFeatures"].is_array());

    let log = tool("gateway") + "/suite.log";
    let file = fs::File::create(&log).unwrap();
    println!("The suite writes to {log}");
    let mut suite = Command::new(tool("gateway/suite"));
    suite.env("KUBECONFIG", cluster.path("admin.kubeconfig")).stdout(file.try_clone().unwrap()).stderr(file);
    suite.args([
        "-test.v",
        "-test.timeout=40m",
        "-test.parallel=8",
        "-gateway-class=lbaasd",
        "-cleanup-base-resources=false",
    ]);
    suite.args([&format!("-usable-address={SPARE_ADDRESS}"), "-unusable-address=192.0.2.1"]).args(&flags);
    let has_succeeded = suite.status().unwrap().success();
    fs::write(tool("gateway") + "/controller.log", controller.log()).unwrap();
    u8::from(!(summarize(&fs::read_to_string(log).unwrap()) && has_succeeded)).into()
}

/// Returns whether some tests have passed, and none has failed.
fn summarize(log: &str) -> bool {
    let mut names = BTreeMap::<&str, Vec<&str>>::new();
    for line in log.lines().filter_map(|line| line.strip_prefix("    --- ")) {
        let [outcome, name, ..] = Vec::from_iter(line.split(' '))[..] else { continue };
        names.entry(outcome).or_default().push(name.trim_start_matches("TestConformance/"));
    }
    let [passed, failed, skipped] =
        ["PASS:", "FAIL:", "SKIP:"].map(|outcome| names.remove(outcome).unwrap_or_default());
    for (heading, names) in
        [("Skipped, as their features are not offered", &skipped), ("Passed", &passed), ("Failed", &failed)]
    {
        println!("\n{heading} ({}): {}", names.len(), names.join(", "));
    }
    println!("\n{} passed, {} failed", passed.len(), failed.len());
    !passed.is_empty() && failed.is_empty()
}
