//! Networks and projects in a file, deleting, and what a new user is told.

use nix::sys::signal::SIGTERM;

use super::run_with;
use crate::backup;
use crate::support::commands::*;
use crate::support::*;

const SITE: &str = "\
networks:
- {name: dmz, subnet: 192.0.2.0/24, range: [192.0.2.200, 192.0.2.250], shared: true}
projects:
- {name: shop, quotas: {loadbalancer: 1}, users: [{name: ci, role: member}, {name: ann, role: reader}]}
load_balancers:
- {name: web, subnet: dmz}
";

fn names(service: &Service, path: &str) -> String {
    let mut names = Vec::from_iter(service.show_all(path).iter().map(|it| text(&it["name"])));
    names.sort();
    names.join(" ")
}

#[test]
fn networks_and_projects_are_made_changed_exported_and_pruned() {
    isolated(|| {
        let service = Service::start();
        let networks = || names(&service, "/network/v2.0/networks");
        save(&service, &SITE.replace("subnet: dmz}", "subnet: dmz, address: 198.51.100.1}"));
        fail(&service, "apply -f lb.yaml", 2, "line 6: 'address'");
        assert_eq!((networks(), names(&service, "/identity/v3/projects")), ("default".into(), "admin".into()));
        for (right, wrong, said) in [
            ("role: reader", "role: raeder", "line 4: there is no role 'raeder': did you mean 'reader'?"),
            ("loadbalancer: 1", "balancers: 1", "line 4: 'quotas'"),
            ("192.0.2.250", "192.0.3.250", "line 2: 'range' has 192.0.3.250"),
        ] {
            save(&service, &SITE.replace(right, wrong));
            fail(&service, "apply -f lb.yaml", 2, said);
        }

        save(&service, SITE);
        let diff = succeed(&service, "apply -f lb.yaml --dry-run");
        assert!(diff.contains("+ network dmz") && diff.contains("+ load balancer web: subnet dmz"), "{diff}");
        assert!(text(&apply(&service, SITE)["vip_address"]).starts_with("192.0.2.2"));
        let exported = succeed(&service, "export");
        assert!(exported.contains("name: ann") && exported.contains("192.0.2.250"), "{exported}");
        save(&service, &exported);
        assert!(succeed(&service, "apply -f lb.yaml --prune").starts_with("Nothing to change."));

        save(&service, "projects: [{name: admin, users: [{name: ann, role: admin}]}]");
        fail(&service, "apply -f lb.yaml --yes", 2, "would lock you out");
        save(&service, &SITE.replace("loadbalancer: 1", "pool: 3").replace(", {name: ann, role: reader}", ""));
        fail(&service, "apply -f lb.yaml", 2, "Take the role reader in shop from ann?");
        succeed(&service, "apply -f lb.yaml --yes");
        let project = text(&service.show_all("/identity/v3/projects?name=shop")[0]["id"]);
        let quota = service.show(&format!("quotas/{project}"));
        assert_eq!((&quota["loadbalancer"], &quota["pool"]), (&json!(100), &json!(3)));
        assert_eq!(service.show_all(&format!("/identity/v3/role_assignments?scope.project.id={project}")).len(), 1);

        let of_no_project =
            format!("export OS_AUTH_TYPE=admin_token OS_TOKEN={} OS_ENDPOINT={ORIGIN}/load-balancer", service.token);
        std::fs::write("/run/empty.yaml", "load_balancers: []").unwrap();
        let (code, said) = run_with(&of_no_project, "apply -f /run/empty.yaml --prune --yes");
        assert!(code == 1 && said.contains("which project is yours"), "{said}");

        // A list that the file lacks is left alone.
        save(&service, "projects: []");
        fail(&service, "apply -f lb.yaml --prune", 2, "- project shop");
        assert_eq!(names(&service, "/identity/v3/projects"), "admin shop");
        succeed(&service, "apply -f lb.yaml --prune --yes");
        assert_eq!(
            (names(&service, "/identity/v3/projects"), names(&service, "loadbalancers")),
            ("admin".into(), "web".into())
        );
        save(&service, "networks: []");
        fail(&service, "apply -f lb.yaml --prune --yes", 2, "which web still uses");
        save(&service, "networks: []\nload_balancers: [{name: other}]");
        succeed(&service, "apply -f lb.yaml --prune --yes");
        assert_eq!((networks(), names(&service, "loadbalancers")), ("default".into(), "other".into()));
    });
}

#[test]
fn a_new_project_is_told_what_it_lacks_and_an_administrator_sees_whose_each_is() {
    isolated(|| {
        let service = Service::start();
        apply(&service, "projects: [{name: shop, users: [ci]}]\nload_balancers: [{name: web}]");
        let token = succeed(&service, "token create deploy --user ci");
        let team_applies = |text: &str| {
            std::fs::write("/run/team.yaml", text).unwrap();
            run_with(&token, "apply -f /run/team.yaml")
        };
        let refused = |text: &str, words: &str| {
            let (code, said) = team_applies(text);
            assert!(code != 0 && said.contains(words), "{said}");
        };
        refused("load_balancers:\n- name: web", "line 2: your project has no network");
        refused(
            "networks:\n- {name: a, subnet: 192.0.2.0/24, shared: true}",
            "line 2: this was refused: only an admin",
        );
        refused("projects: []", "only an administrator");

        save(&service, SITE.split("projects:").next().unwrap());
        succeed(&service, "apply -f lb.yaml");
        let outside = "line 3: Policy does not allow this request to be performed: 'address' must be in the subnet's \
            allocation pools (192.0.2.200 to 192.0.2.250)";
        refused("load_balancers:\n- name: web\n  address: 192.0.2.9", outside);
        assert_eq!(team_applies("load_balancers: [{name: web}]").0, 0);

        let listed = succeed(&service, "status");
        let row = |project| listed.lines().any(|line| line.starts_with("web") && line.contains(project));
        assert!(row(" admin ") && row(" shop "), "{listed}");
        fail(&service, "delete web", 2, "give --yes");
        fail(&service, "delete web nothing --yes", 3, "'nothing'");
        succeed(&service, "delete web --yes");
        fail(&service, "delete web --yes", 3, "did you mean 'shop/web'?");
        succeed(&service, "delete shop/web --yes");
        assert_eq!((names(&service, "loadbalancers"), sh("ip netns")), (String::new(), String::new()));
    });
}

#[test]
fn after_a_restore_an_orphan_is_named_listed_and_removed() {
    isolated(|| {
        const FILE: &str = "load_balancers: [{name: web, address: 10.77.0.80}]";
        let mut service = Service::start();
        output_of(&mut backup::command("backup", "empty", &service));
        apply(&service, FILE);
        service.stop(SIGTERM);
        output_of(&mut backup::command("restore", "empty", &service));
        service.launch(&[]);

        until("it is listed", || succeed(&service, "orphans").contains("10.77.0.80"));
        fail(&service, "apply -f lb.yaml", 2, "in the subnet default, by an orphan on ");
        fail(&service, "orphans --remove 10.77.0.81 --yes", 3, "no orphan");
        succeed(&service, "orphans --remove 10.77.0.80 --yes");
        until("the address is free", || run(&service, "apply -f lb.yaml").0 == 0);
    });
}

#[test]
fn the_history_calls_a_new_certificate_that() {
    isolated(|| {
        let (service, pki) = (Service::start(), Pki::new());
        for name in ["old", "new"] {
            let file = pki.issue(name).path(&format!("{name}.pem"));
            apply(
                &service,
                &format!("load_balancers: [{{name: web, listeners: [{{port: 443, certificates: [{file}]}}]}}]"),
            );
        }
        let said = run(&service, "explain web").1;
        assert!(said.contains("Changed the listener TERMINATED_HTTPS:443: a new certificate."), "{said}");
    });
}
