//! Terraform's OpenStack provider, through each of the three APIs.

use crate::support::*;

pub struct Terraform<'a>(&'a Service);

impl<'a> Terraform<'a> {
    /// `settings` are laid over those that choose the provider and Octavia's API.
    pub fn init(service: &'a Service, stack: &str, settings: Value) -> Self {
        let folder = service.folder.path();
        let mirror =
            format!("provider_installation {{\nfilesystem_mirror {{ path = \"{}\" }}\n}}\n", tool("terraform/plugins"));
        std::fs::write(folder.join("cli.tfrc"), mirror).unwrap();
        let usual = json!({
            "terraform": { "required_providers": { "openstack": { "source": "hashicorp/openstack" } } },
            "provider": { "openstack": { "use_octavia": true } },
        });
        std::fs::write(folder.join("settings.tf.json"), with(usual, settings).to_string()).unwrap();
        std::fs::write(folder.join("stack.tf"), stack).unwrap();
        let terraform = Self(service);
        terraform.run("init", "");
        terraform
    }

    pub fn run(&self, command: &str, arguments: &str) -> String {
        let environment = "TF_CLI_CONFIG_FILE=cli.tfrc CHECKPOINT_DISABLE=1";
        sh(&format!(
            "cd {}; . state/openrc; {environment} {} {command} -no-color {arguments} >said || {{ cat said >&2; exit 1; }}; cat said",
            self.0.folder.path().display(),
            tool("terraform/bin/terraform")
        ))
    }
}

/// Applies, plans, changes and destroys a stack whose VIP is 10.77.0.80, and which has a variable `weight`.
fn exercise(stack: &str, use_octavia: bool, changed_spread: &str) {
    let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
    let settings = json!({
        "provider": { "openstack": { "use_octavia": use_octavia } },
        "variable": { "weight": {} },
        "locals": { "subnet": service.subnet, "ports": [a.address.port(), b.address.port()] },
    });
    let terraform = Terraform::init(&service, stack, settings);
    for (weight, expected) in [(1, "a=4 b=4"), (3, changed_spread)] {
        terraform.run("apply", &format!("-auto-approve -var weight={weight}"));
        until("the weights hold", || tally((0..8).filter_map(|_| fetch("http://10.77.0.80").ok())) == expected);
        terraform.run("plan", &format!("-detailed-exitcode -var weight={weight}"));
    }
    terraform.run("destroy", "-auto-approve -var weight=3");
    until("nothing is left", || sh("ip netns").is_empty() && service.get("/network/v2.0/ports")["ports"] == json!([]));
}

#[test]
fn through_octavias_api() {
    isolated(|| exercise(include_str!("../terraform/v2.tf"), true, "a=2 b=6"));
}

#[test]
fn through_neutron_lbaas_v2() {
    isolated(|| exercise(include_str!("../terraform/v2.tf"), false, "a=2 b=6"));
}

#[test]
fn through_neutron_lbaas_v1() {
    // The provider does not send a v1 member's weight, so there the change disables the member.
    isolated(|| exercise(include_str!("../terraform/v1.tf"), false, "a=8"));
}
