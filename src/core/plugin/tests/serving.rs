//! What `serving_status` makes of settings, checks and counters.

use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::serving::ServingStatus::{self, NotServing, Partial, Pending, Serving, Unknown};
use crate::plugin::{Action, Input, Serves, Severity, Tracked};
use crate::protocol::*;
use crate::secrets::sample::certificate_with_key;
use crate::testing::*;
use crate::time::Timestamp;

struct Case {
    rig: Rig,
    id: LoadBalancerId,
}

impl Case {
    fn new(tree: Value) -> Self {
        let mut rig = Rig::with_agent();
        let id = rig.load_balancer(tree);
        rig.apply_all();
        Self { rig, id }
    }

    /// Each is laid over a member at 192.0.2.1, 192.0.2.2 and so on.
    fn with_members(members: &[Value], pool: Value) -> Self {
        let member = |(number, more): (u8, &Value)| {
            with(json!({ "address": format!("192.0.2.{number}"), "protocol_port": 80 }), more.clone())
        };
        let members: Vec<Value> = (1..).zip(members).map(member).collect();
        Self::new(tree(json!({}), with(json!({ "members": members }), pool)))
    }

    fn member(&self, number: u8) -> MemberId {
        let address = std::net::IpAddr::from([192, 0, 2, number]);
        self.rig.records().all::<Member>().find(|member| member.server.address.ip() == address).unwrap().id
    }

    fn observe(&mut self, observation: Observation) {
        self.rig.say(ToController::Observed(self.id, observation));
    }

    fn count(&mut self, members: &[(u8, Counters)]) {
        let members = members.iter().map(|(number, counted)| (self.member(*number), *counted)).collect();
        self.observe(Observation {
            recent_errors: RecentErrors { members, ..Default::default() },
            ..Default::default()
        });
    }

    /// Also holds the explanation to the status. Returns what both say.
    #[track_caller]
    fn expect(&self, status: ServingStatus, operating: OperatingStatus) -> String {
        let snapshot = self.rig.plugin.snapshot();
        let it: &LoadBalancer = snapshot.records.get(self.id).unwrap();
        let serving = it.serving(snapshot, Timestamp(0));
        let remarks = snapshot.explain(it, Timestamp(0));
        assert_eq!((serving.status, it.operating_status(snapshot)), (status, operating), "{serving:?}");
        assert_eq!(
            remarks.iter().any(|remark| remark.severity == Severity::Problem),
            status.is_problem(),
            "{remarks:?}"
        );
        let (_, cause) = serving.sentences.last().cloned().unwrap_or_default();
        assert!(status == Serving || remarks.iter().any(|remark| remark.text == cause), "{cause} {remarks:?}");
        serving.reason().unwrap_or_default()
    }
}

fn answered(good: u64, bad: u64) -> Counters {
    Counters { outcomes: Outcomes { responses: [0, good, 0, 0, bad], ..Default::default() }, ..Default::default() }
}

fn refused(attempts: u64, retries_exhausted: u64) -> Counters {
    let outcomes = Outcomes { connect_failures: attempts, retries_exhausted, ..Default::default() };
    Counters { total_connections: attempts, outcomes, ..Default::default() }
}

#[test]
fn with_no_member_to_serve_it_is_online_as_in_octavia_but_not_serving() {
    let reason = |case: Case| case.expect(NotServing, OperatingStatus::Online);
    assert!(reason(Case::new(json!({}))).contains("no listener"));
    assert!(reason(Case::new(tree(json!({ "default_pool": null }), json!({})))).contains("HTTP:80 has no pool"));
    assert!(reason(Case::with_members(&[], json!({}))).contains("'pool' has no members"));
    assert!(
        reason(Case::with_members(&[json!({})], json!({ "admin_state_up": false }))).contains("'pool' is disabled")
    );
    for (member, words) in [(json!({ "weight": 0 }), "is drained"), (json!({ "admin_state_up": false }), "is disabled")]
    {
        let reason = reason(Case::with_members(&[member], json!({})));
        assert!(reason.contains(&format!("192.0.2.1:80 of the pool 'pool' {words}")), "{reason}");
    }
    Case::with_members(&[json!({ "weight": 0 }), json!({ "backup": true })], json!({}))
        .expect(Serving, OperatingStatus::Online);
}

#[test]
fn a_listener_serves_only_once_a_rule_of_the_vips_groups_opens_its_port() {
    let closed = false;
    let open = true;
    for (rule, is_open) in [
        (json!({ "protocol": "tcp", "port_range_min": 81, "port_range_max": 90 }), closed),
        (json!({ "protocol": "tcp", "port_range_min": 70, "port_range_max": 79 }), closed),
        (json!({ "protocol": "udp" }), closed),
        (json!({ "protocol": "icmp" }), closed),
        (json!({ "ethertype": "IPv6" }), closed),
        (json!({ "direction": "egress", "protocol": "tcp" }), closed),
        (json!({ "protocol": "tcp", "port_range_min": 80, "port_range_max": 80 }), open),
        (json!({ "protocol": "6", "remote_ip_prefix": "198.51.100.0/24" }), open),
        (json!({}), open),
    ] {
        let mut case = Case::with_members(&[json!({})], json!({}));
        let group: SecurityGroupId = case.rig.run(Action::CreateSecurityGroup(request(json!({})))).unwrap();
        let chosen = request(json!({ "vip_sg_ids": [group] }));
        case.rig.run::<LoadBalancer>(Action::UpdateLoadBalancer(case.id, chosen)).unwrap();
        case.rig.apply_all();
        let reason = case.expect(NotServing, OperatingStatus::Online);
        assert!(reason.ends_with("no rule of the VIP's security groups lets in IPv4 tcp to port 80."), "{reason}");

        let rule = with(json!({ "security_group_id": group, "direction": "ingress" }), rule);
        case.rig.run::<SecurityRule>(Action::CreateSecurityRule(request(rule))).unwrap();
        case.expect(if is_open { Serving } else { NotServing }, OperatingStatus::Online);
    }
}

#[test]
fn a_second_listener_that_serves_makes_it_partial_unless_that_serves_only_metrics() {
    let mut case = Case::with_members(&[json!({})], json!({}));
    case.rig.listener(case.id, "TCP", 81);
    case.rig.apply_all();
    assert!(case.expect(Partial, OperatingStatus::Online).contains("TCP:81"));

    let mut case = Case::with_members(&[], json!({}));
    case.rig.listener(case.id, "PROMETHEUS", 81);
    case.rig.apply_all();
    case.expect(NotServing, OperatingStatus::Online);
}

#[test]
fn it_is_pending_until_a_first_check_has_passed() {
    let monitor = json!({ "type": "TCP", "delay": 5, "timeout": 1, "max_retries": 1 });
    let mut case = Case::with_members(&[json!({}), json!({})], json!({ "healthmonitor": monitor }));
    assert!(case.expect(Pending, OperatingStatus::Online).contains("has not had its first check"));
    let mut observation = Observation::default();
    observation.measurement.checks.insert(case.member(2), CheckResult { health: Health::Up, words: String::new() });
    case.observe(observation);
    case.expect(Serving, OperatingStatus::Online);
}

#[test]
fn errors_count_from_one_in_twenty_and_only_if_they_reach_clients() {
    let mut case = Case::with_members(&[json!({}), json!({}), json!({ "backup": true })], json!({}));
    case.count(&[(1, answered(20, 1))]);
    case.expect(Serving, OperatingStatus::Online);
    case.count(&[(1, answered(19, 1))]);
    assert_eq!(
        case.expect(Partial, OperatingStatus::Degraded),
        "The listener HTTP:80 fails some clients. \
         In the last 30 s, the member 192.0.2.1:80 of the pool 'pool' answered 1 of 20 requests (5%) with 5xx."
    );
    case.count(&[(1, refused(3, 0))]);
    case.expect(Serving, OperatingStatus::Degraded);
    // The backup is not used, as no check has taken the others out.
    case.count(&[(1, refused(8, 0)), (2, refused(8, 4))]);
    assert!(case.expect(NotServing, OperatingStatus::Degraded).contains("8 of 8 connection attempts"));
    case.count(&[(1, answered(u64::MAX, u64::MAX))]);
    case.expect(Partial, OperatingStatus::Degraded);

    case.rig.run::<Member>(Action::UpdateMember(case.member(1), request(json!({ "weight": 0 })))).unwrap();
    case.expect(Serving, OperatingStatus::Online);
}

#[test]
fn a_host_in_trouble_outweighs_what_was_counted() {
    let mut case = Case::with_members(&[json!({})], json!({}));
    case.observe(Observation { proxy_down: true, ..Default::default() });
    assert!(case.expect(NotServing, OperatingStatus::Error).contains("Its proxy has stopped"));
}

#[test]
fn a_new_controller_claims_nothing_until_the_agent_has_called() {
    let mut case = Case::with_members(&[json!({})], json!({}));
    case.rig.restart_from(case.rig.commits.len());
    assert!(case.expect(Unknown, OperatingStatus::Online).contains("agent on a is not heard"));
}

#[test]
fn an_agent_that_counts_no_errors_leaves_it_unknown() {
    let mut rig = Rig::new();
    let profile = AgentProfile { protocol: ProtocolVersion::V1, ..profile(AgentKind::LoadBalancer, "a") };
    rig.step(Input::Hello(LINK, None, Hello { profile, seen: Epoch::default() }));
    rig.say(ToController::Inventory(Vec::new()));
    let id = rig.load_balancer(tree(json!({}), json!({})));
    rig.apply_all();
    assert!(Case { rig, id }.expect(Unknown, OperatingStatus::Online).contains("agent on a is of an older release"));
}

#[test]
fn a_certificate_that_is_presented_twice_expires_once() {
    let mut rig = Rig::with_agent();
    let secret = json!({ "payload": certificate_with_key(1).unwrap(), "payload_content_type": "text/plain" });
    let secret = rig.run::<Secret>(Action::CreateSecret(request(secret))).unwrap();
    let tls =
        json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": secret, "sni_container_refs": [secret] });
    rig.load_balancer(tree(tls, json!({})));
    rig.apply_all();
    let snapshot = rig.plugin.snapshot();
    let listener = snapshot.records.all::<Listener>().next().unwrap();
    assert_eq!(snapshot.certificate_expiries(listener).count(), 1);
    assert_eq!(listener.serving(snapshot, Timestamp(i64::MAX)).status, Partial);
}
