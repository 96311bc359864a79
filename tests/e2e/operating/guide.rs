//! `docs/site.md` leads where it says.

use std::fs;
use std::time::Duration;

use crate::support::*;

const PAGE: &str = include_str!("../../../docs/site.md");
/// It asks the test to restart a member, and waits for that.
const DEPLOY: &str = "echo $1 > asked; mv asked restart; while [ -e restart ]; do sleep 0.05; done";

fn member(name: &'static str, last_byte: u8) -> Backend {
    Backend::at(name, ([192, 168, 5, last_byte], 8080).into())
}

#[test]
fn its_commands_lead_to_a_site_a_team_and_a_deploy_that_fails_no_request() {
    isolated(|| {
        lay_cables();
        sh("for last in 21 22 31 32; do ip address add 192.168.5.$last/24 dev office; done");
        let _site = [member("www", 21), member("www", 22)];
        let mut shop = [Some(member("old", 31)), Some(member("old", 32))];
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut hosts = [("one", 11), ("two", 12), ("three", 13)].map(|(name, number)| {
            let mut host = Host::new(name, number, Switch::Bridge, folder.path().into(), "");
            host.boot();
            host.sh(&format!("hostname {name}; mount -t tmpfs tmpfs /var/lib"));
            host
        });
        sh(&format!(
            "cd {}; mkdir bin; ln -s {} bin; echo '{DEPLOY}' > deploy; chmod +x deploy",
            folder.path().display(),
            program()
        ));
        // Through a file, since what it starts would hold a pipe open.
        let on = |host: &Host, script: &str| {
            let status = host.command(&format!("PATH=$PWD/bin:$PATH; exec >said 2>&1\n{script}")).status().unwrap();
            let said = fs::read_to_string(folder.path().join("said")).unwrap();
            assert!(status.success(), "{script}\n{said}");
            println!("{said}");
            said
        };
        let mut blocks = PAGE.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        let mut next = |place: &str| blocks.next().unwrap().strip_prefix(place).unwrap();

        let bridge = next("# On each host");
        hosts.iter().for_each(|host| drop(on(host, bridge)));
        let [one, two, three] = &hosts;
        let join = on(one, next("# On one")).lines().last().unwrap().to_owned();
        for host in [two, three] {
            on(host, &format!("{join} >{}.log 2>&1 &", host.name));
        }
        until("all have joined", || on(one, "lbaasd hosts").matches(" up ").count() == 3);

        assert!(on(one, next("# On one")).contains("(active)"));
        let client = format!("cd {}{}", folder.path().display(), next("# On a client"));
        assert_eq!(sh(&client), "www");
        on(one, next("# On one"));
        let applied = on(one, next("# In the pipeline"));
        let url = format!("http://{}", applied.split_whitespace().last().unwrap());

        let load = Load::start(&url);
        let deploy = next("# In the pipeline");
        let status = std::thread::scope(|threads| {
            let pipeline = threads.spawn(|| on(one, deploy));
            for (place, last_byte) in shop.iter_mut().zip([31, 32]) {
                let asked = eventually("a deploy begins", || fs::read_to_string(folder.path().join("restart")).ok());
                assert_eq!(asked.trim(), format!("192.168.5.{last_byte}:8080"));
                *place = None;
                load.let_run();
                *place = Some(member("new", last_byte));
                fs::remove_file(folder.path().join("restart")).unwrap();
            }
            pipeline.join().unwrap()
        });
        load.assert_none_failed();
        assert_eq!(spread(&url, 4), "new=4");
        assert!(status.contains("Project: shop. Subnet: lan."), "{status}");
        assert_eq!(blocks.next(), None);

        let all = on(one, ". ./ci.env; lbaasd status");
        assert!(all.contains("shop") && !all.contains("www"), "{all}");
        let site: Value = serde_json::from_str(&on(one, "lbaasd status www --json")).unwrap();
        hosts.iter_mut().find(|host| site["active_host"] == host.name).unwrap().power_off();
        until("the other copy serves", answers_at_all);
        assert_eq!(sh(&client), "www");
    });
}

fn answers_at_all() -> bool {
    std::net::TcpStream::connect_timeout(&([192, 168, 5, 200], 443).into(), Duration::from_millis(100)).is_ok()
}
