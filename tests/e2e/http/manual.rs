//! `docs/http.md` says what the binary does.

use std::process::Command;

use super::*;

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
fn its_example_applies_and_the_openstack_client_reads_all_of_it() {
    isolated(|| {
        let site = Site::start();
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
    });
}
