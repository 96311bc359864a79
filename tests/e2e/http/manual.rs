//! `docs/http.md` says what the binary does.

use std::process::Command;

use super::names::{DNS_SETTING, name_server};
use super::*;
use crate::terraform::Terraform;

const PAGE: &str = include_str!("../../../docs/http.md");

fn blocks(language: &str) -> impl Iterator<Item = &str> {
    PAGE.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn its_commands_lead_to_an_https_site_with_files_and_then_with_acme() {
    isolated(|| {
        let pebble = super::acme::Pebble::start("10.77.0.81");
        let service = Service::start_with(&pebble.settings(), &[]);
        let folder = service.folder.path();
        let programs = std::path::Path::new(program()).parent().unwrap().display();
        let mut shell = Command::new("bash");
        shell.current_dir(folder).env("PATH", format!("{programs}:/usr/bin:/bin"));
        shell.env("OS_CLIENT_CONFIG_FILE", service.state_dir().join("clouds.yaml")).env("OS_CLOUD", "lbaasd");
        shell.env("CURL_CA_BUNDLE", pebble.root());
        // To a file, since the member goes on running and would hold a pipe open.
        let said = std::fs::File::create(folder.join("said")).unwrap();
        shell.args(["-e", "-c", &blocks("sh").collect::<String>()]).stdout(said.try_clone().unwrap()).stderr(said);
        let status = shell.status().unwrap();
        let said = std::fs::read_to_string(folder.join("said")).unwrap();
        let greetings = said.matches("Hello over HTTPS").count();
        assert!(status.success() && said.contains("301 https://shop.example/") && greetings == 2, "{said}");
    });
}

#[test]
fn its_example_applies_and_the_openstack_client_and_terraform_read_all_of_it() {
    isolated(|| {
        let pebble = super::acme::Pebble::start(VIP);
        let records = ["--host-record=app.internal,10.77.0.1", "--srv-host=_web._tcp.internal,app.internal,8081"];
        let _names = name_server(&records.map(String::from));
        let site = Site::with_settings(&format!("{DNS_SETTING}{}", pebble.settings()));
        let folder = site.service.folder.path().display();
        Pki::new().issue("www").issue("other").sh(&format!("cp www.crt www.key other.pem {folder}"));
        site.write("sorry.html", "sorry");
        let tree = apply(&site.service, blocks("yaml").next().unwrap());
        let read = |words: String| {
            let mut client = Command::new(tool("openstack/bin/openstack"));
            client.env("OS_CLIENT_CONFIG_FILE", site.service.state_dir().join("clouds.yaml"));
            output_of(client.args(["--os-cloud", "lbaasd", "loadbalancer"]).args(words.split(' ')).args(["-f", "json"]))
        };
        let listener = &tree["listeners"].as_array().unwrap().iter().find(|it| it["protocol_port"] == 443).unwrap();
        assert!(read(format!("listener show {}", text(&listener["id"]))).contains("sha256:"));
        assert!(read("l7policy list".into()).contains("REDIRECT_TO_POOLS"));
        assert!(read(format!("l7rule list {}", text(&listener["l7policies"][0]["id"]))).contains("PATH_PREFIX"));
        assert!(read("member list app".into()).contains("8081"));
        assert_eq!(pebble.fetch("shop.example/ping"), "pong");

        let parts = parts_for_terraform(&site.service, &tree);
        let declare = |(number, (kind, _)): (usize, &(&str, String))| {
            format!("resource \"openstack_lb_{kind}_v2\" \"part{number}\" {{}}\n")
        };
        let terraform =
            Terraform::init(&site.service, &parts.iter().enumerate().map(declare).collect::<String>(), json!({}));
        for (number, (kind, id)) in parts.iter().enumerate() {
            terraform.run("import", &format!("openstack_lb_{kind}_v2.part{number} {id}"));
        }
        let state = terraform.run("show", "");
        for expected in ["REDIRECT_TO_POOLS", "RESPOND", "PATH_PREFIX", "sha256:", "8081"] {
            assert!(state.contains(expected), "{expected} is not in {state}");
        }
    });
}

/// The kind and the id to import, of each part that has more than Octavia's fields.
fn parts_for_terraform(api: &Api, tree: &Value) -> Vec<(&'static str, String)> {
    let ids = |path: &str| Vec::from_iter(api.show_all(path).iter().map(|it| text(&it["id"])));
    let [pool, split] = ["pools?name=app", "l7policies?action=REDIRECT_TO_POOLS"].map(|path| ids(path).remove(0));
    let mut parts = vec![("loadbalancer", text(&tree["id"])), ("pool", pool.clone())];
    for (kind, path, parent) in [
        ("listener", "listeners?protocol_port=443".into(), String::new()),
        ("l7policy", "l7policies".into(), String::new()),
        ("l7rule", format!("l7policies/{split}/rules"), format!("{split}/")),
        ("member", format!("pools/{pool}/members?protocol_port=8081"), format!("{pool}/")),
    ] {
        parts.extend(ids(&path).into_iter().map(|id| (kind, format!("{parent}{id}"))));
    }
    parts
}
