//! What a thing costs at ten times the size, up to its limit.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::Run;
use crate::client::{connect, is_active, read};
use crate::measure::{in_turns, median, poll, timed};
use crate::process::{peak_rss, pss};
use crate::report::{Target, memory, time};
use crate::support::*;

/// Ten times, with room for noise and for logarithms.
const IN_PROPORTION: Target = Target::AtMost(15.0);

/// What one sample took: seconds, and bytes.
type Cost = [f64; 2];
type Sample<'a> = &'a dyn Fn(&Service, usize) -> Cost;

pub fn run(run: &Run) {
    let pki = Pki::new();
    let many = |count, make: &dyn Fn(usize) -> Value| Vec::from_iter((1..=count).map(make));
    let member = |port| json!({ "address": "192.0.2.1", "protocol_port": port });
    let pool =
        |size| json!({ "name": size, "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": [member(80)] });
    let members = |size| tree(json!({}), json!({ "members": many(size, &member) }), &[]);
    let listeners = |size| {
        let listener = |port: usize| json!({ "protocol": "HTTP", "protocol_port": 2_000 + port, "default_pool": pool(port.to_string()) });
        json!({ "listeners": many(size, &listener) })
    };
    let rules = |size: usize| {
        let rule = |it| json!({ "type": "PATH", "compare_type": "REGEX", "value": format!("^/{it}/.*") });
        let policy = |_| json!({ "action": "REJECT", "rules": many(20, &rule) });
        tree(json!({ "l7policies": many(size.div_ceil(20), &policy) }), json!({}), &[])
    };
    let certificates = |service: &Service, size: usize| {
        let references = many(size, &|it| pki.store(service, &format!("{it}.pem")).into());
        let listener = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": references[0], "sni_container_refs": references });
        deploy(service, tree(listener, json!({}), &[]))
    };
    let page = |service: &Service, size: usize| {
        let path = service.load_balancer(members(size)).members();
        taken_by(service, || read(service, &path).0)
    };
    (1..=run.size(500, 50)).for_each(|it| _ = pki.issue(&it.to_string()));
    let dimensions: [(&str, usize, Sample); 7] = [
        ("members in a pool", 10_000, &|service, size| deploy(service, members(size))),
        ("listeners, each with a pool", 1_000, &|service, size| deploy(service, listeners(size))),
        ("rules on a listener", 1_000, &|service, size| deploy(service, rules(size))),
        ("rules on a listener", 10_000, &|service, size| deploy(service, rules(size))),
        ("certificates on a listener", 500, &certificates),
        ("members on a page", 1_000, &page),
        ("connections to the API", 1_000, &connections),
    ];
    for (what, limit, sample) in dimensions {
        let large = run.size(limit, limit / 10);
        let costs = in_turns(run.size(5, 1), [large, large / 10], |size, _| {
            let mut service = Service::start();
            service.api = connect(&service);
            let cost = sample(&service, *size);
            service.stop(nix::sys::signal::Signal::SIGTERM);
            output_of(lbaasd().args(["purge", "--state-dir"]).arg(service.state_dir()));
            cost
        });
        for (index, name, unit) in [(0, "Time", time as fn(f64) -> String), (1, "Memory", memory)] {
            let medians = costs.each_ref().map(|costs| median(Vec::from_iter(costs.iter().map(|cost| cost[index]))));
            let target = if (name, what, limit) == ("Time", "rules on a listener", 10_000) {
                Target::AtMost(10.0)
            } else {
                IN_PROPORTION
            };
            run.report.ratio(&format!("{name}: {large} {what}, against {}", large / 10), unit, medians, target);
        }
    }
    refusals(run, members(run.size(10_000, 1_000)));
}

/// The time that `work` says it took, and how far it raised lbaasd's peak of memory.
fn taken_by(service: &Service, work: impl FnOnce() -> f64) -> Cost {
    std::fs::write(format!("/proc/{}/clear_refs", service.pid()), "5").unwrap();
    let before = peak_rss(service.pid());
    // What fits in memory that was already there counts as a mebibyte.
    [work(), (peak_rss(service.pid()) - before).max(crate::report::MIB)]
}

/// From the POST to ACTIVE, and the memory of lbaasd and the haproxy.
fn deploy(service: &Service, tree: Value) -> Cost {
    let (fields, mut id) = (with(tree, json!({ "vip_subnet_id": service.subnet })), String::new());
    let [seconds, bytes] = taken_by(service, || {
        let (seconds, ()) = timed(|| {
            let balancer = Balancer::from(&service.create("loadbalancers", fields));
            poll("it is ACTIVE", || is_active(service, &balancer));
            id = balancer.id;
        });
        seconds
    });
    let tree = service.get(&format!("loadbalancers/{id}/status")).to_string();
    assert!(!tree.contains("ERROR"), "a part was refused: {tree:.999}");
    [seconds, bytes + pss(&haproxy_pids(&id))]
}

/// Each asks once, and stays open.
fn connections(service: &Service, count: usize) -> Cost {
    let open = |_| {
        let mut stream = TcpStream::connect("127.0.0.1:9876").unwrap();
        stream.write_all(b"GET /healthcheck HTTP/1.1\r\n\r\n").unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert!(status.ends_with(b"200"));
        stream
    };
    let round = || timed(|| Vec::from_iter((0..count).map(open))).0;
    let [_, bytes] = taken_by(service, round);
    // The first round also waits for the kernel to enlarge the table of descriptors, once in a process's life.
    poll("they are closed", || std::fs::read_dir(format!("/proc/{}/fd", service.pid())).unwrap().count() < 60);
    [round(), bytes]
}

/// The dearest bodies that are refused, against the largest pool that is taken. The last has to be parsed.
fn refusals(run: &Run, largest_pool: Value) {
    let service = Service::start();
    let list = |item: &str, count| format!(r#"{{"loadbalancer": {{"pools": [{}]}}}}"#, vec![item; count].join(","));
    let taken = json!({ "loadbalancer": with(largest_pool, json!({ "vip_subnet_id": service.subnet })) }).to_string();
    for (what, body) in [
        ("a body of 8 MiB and more", " ".repeat(9 << 20)),
        ("4,000,000 values", list("0", 4_000_000)),
        ("a list of 99,000 objects", list(r#"{"":0}"#, 99_000)),
    ] {
        let times = in_turns(5, [(&body, true), (&taken, false)], |(body, is_refused), _| {
            let (seconds, reply) =
                timed(|| service.exchange("POST", "loadbalancers?dry_run=true", &[], String::clone(body)));
            match reply {
                Ok(reply) => assert_eq!(reply.status().is_client_error(), *is_refused),
                // lbaasd refuses a body that is too long before it has all been sent.
                Err(ureq::Error::Io(error)) if [BrokenPipe, ConnectionReset].contains(&error.kind()) => {
                    assert!(body.len() > 8 << 20, "{error}")
                }
                Err(error) => panic!("{error}"),
            }
            seconds
        });
        run.report.ratio(
            &format!("Refusing {what}, against a full pool"),
            time,
            times.map(median),
            Target::AtMost(2.0),
        );
    }
}
