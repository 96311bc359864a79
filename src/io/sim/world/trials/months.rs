//! A site with a certificate from ACME and members by name goes through five months, in rounds. Each round has its own
//! trouble with the authority, the name server and the cluster, and the controllers' clocks skip the days between them.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use lbaasd_core::model::{CertificateInfo, Id, LoadBalancerId};
use lbaasd_core::secrets::describe;
use lbaasd_core::time::Timestamp;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::LBAAS;
use crate::io::sim::fakes::internet::{
    AuthorityFault, CERTIFICATE_LIFE, Internet, InternetClient, NAMED_PORT, NameServerFault,
};
use crate::io::sim::request::{CLIENTS, Outcome, Request};
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::site::vip_bridge;
use crate::io::sim::situations::{Situation, elapsed, reach_if};
use crate::io::sim::workload::{Call, member_address};
use crate::io::sim::world::calm::CONVERGENCE_LIMIT;
use crate::io::sim::world::{TICK, World};
use crate::io::sim::{Shared, checks};

const HOST: &str = "shop.example";
const ROUNDS: i32 = 17;
/// Every third round is free of trouble, so one of those falls in the last third of a certificate's life.
const SECONDS_BETWEEN_ROUNDS: i32 = 9 * 86_400;
/// A controller looks at the date this often.
const LOOK: Duration = Duration::from_secs(11);
/// Trouble outlasts its fault: links time out and reconnect, and only then does a host give up its old copy.
const TROUBLE_ENDS: Duration = Duration::from_secs(15);
const MOST_ORDERS_IN_AN_HOUR: usize = 5;
const FAULTS: [Fault; 9] = [
    Fault::Partition,
    Fault::IsolateHost,
    Fault::CrashController,
    Fault::PauseController,
    Fault::FullDisk,
    Fault::CrashAgent,
    Fault::RebootHost,
    Fault::KillProxy,
    Fault::ReconnectStorm,
];

struct Site {
    id: LoadBalancerId,
    vip: IpAddr,
    internet: Shared<Internet>,
    /// The end of the last good certificate that clients got.
    valid_until: Option<Timestamp>,
}

/// What a client gets.
struct Served {
    members: BTreeSet<SocketAddr>,
    certificate: CertificateInfo,
}

impl World<'_> {
    /// Needs an empty cluster, and leaves one.
    pub fn check_months_of_a_site(&mut self, seed: u64) -> Checked<()> {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        self.is_audited = false;
        let mut site = self.open_site()?;
        for round in 0..ROUNDS {
            tracing::info!("day {}", round * SECONDS_BETWEEN_ROUNDS / 86_400);
            let is_calm = round % 3 == 2;
            if is_calm {
                self.watch_certificate(&site, TROUBLE_ENDS)?;
            }
            site.change_internet(&mut dice, is_calm);
            self.skip_to(round * SECONDS_BETWEEN_ROUNDS);
            if !is_calm {
                self.make_trouble(&site, &mut dice)?;
            }
            if site.internet.lock().authority_fault.is_some() && self.is_renewal_due(&site) {
                // Orders whose pauses did not grow would pass the limit in these minutes.
                for minutes in [5, 10, 15, 20, 25, 30] {
                    self.skip_to(round * SECONDS_BETWEEN_ROUNDS + minutes * 60);
                    self.watch_certificate(&site, LOOK)?;
                }
            }
            self.check_round(&mut site, is_calm)?;
        }
        let path = format!("{LBAAS}/loadbalancers/{}?cascade=true", site.id);
        self.call(true, |_| Some(Call { method: "DELETE", path, ..Call::default() }))?;
        self.expect_within(CONVERGENCE_LIMIT, Rule::NothingLeaks, |it| Ok(checks::leak(&it.hosts, &it.stored()?)))
    }

    fn open_site(&mut self) -> Checked<Site> {
        let internet = Shared::new(Internet { addresses: [member_address(1)].into(), ..Internet::default() });
        for node in &self.controllers {
            let client =
                InternetClient { internet: internet.clone(), fabric: self.fabric.clone(), clock: node.process.clock() };
            *node.internet.lock() = Some(client);
        }
        self.skip_to(0);
        self.crash_controllers(TICK)?;
        self.call(true, |workload| {
            let names = json!([{ "address": "app.example", "port": NAMED_PORT }]);
            let pool =
                json!({ "name": "app", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "member_names": names });
            let listeners = json!([
                { "protocol": "HTTP", "protocol_port": 80 },
                { "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "acme": [HOST], "default_pool": pool },
            ]);
            let body =
                json!({ "loadbalancer": { "vip_subnet_id": workload.fixtures.vip_subnet, "listeners": listeners } });
            Some(Call { method: "POST", path: format!("{LBAAS}/loadbalancers"), body, ..Call::default() })
        })?;
        self.run_until(|world| world.clients.is_idle())?;
        let shown = self.first_of("loadbalancers")?;
        let found =
            shown["id"].as_str().and_then(Id::parse).zip(shown["vip_address"].as_str().and_then(|it| it.parse().ok()));
        let (id, vip) = found.ok_or_else(|| Rule::Converges.broken(format!("the site shows as {shown}")))?;
        internet.lock().vip = Some(vip);
        let site = Site { id, vip, internet, valid_until: None };
        self.expect_within(CONVERGENCE_LIMIT, Rule::NamesAreFollowed, |world| world.wrong_members(&site))?;
        Ok(site)
    }

    fn make_trouble(&mut self, site: &Site, dice: &mut ChaCha8Rng) -> Checked<()> {
        self.watch_certificate(site, Duration::from_millis(dice.random_range(0..4_000)))?;
        let lasts = Duration::from_millis(dice.random_range(100..15_000));
        self.begin_fault(FAULTS[dice.random_range(0..FAULTS.len())], dice.random_range(0..192), lasts)?;
        self.watch_certificate(site, lasts)?;
        self.end_faults(|_| true)?;
        self.restart_all_now();
        Ok(())
    }

    fn skip_to(&self, seconds: i32) {
        for node in &self.controllers {
            node.process.set_clock_error(seconds);
        }
    }

    /// Lets time pass. Once clients have had a good certificate, they get no worse one.
    fn watch_certificate(&mut self, site: &Site, time: Duration) -> Checked<()> {
        let end = elapsed() + time;
        while elapsed() < end {
            self.run_for(Duration::from_millis(500))?;
            let Some((Served { certificate, .. }, before)) = self.served(site).zip(site.valid_until) else { continue };
            let is_as_good = certificate.is_for(HOST) && certificate.not_after >= before;
            Rule::CertificatesAreKept.holds(is_as_good, || format!("clients get {certificate:?}"))?;
        }
        Ok(())
    }

    fn check_round(&mut self, site: &mut Site, is_calm: bool) -> Checked<()> {
        self.expect_within(CONVERGENCE_LIMIT, Rule::NamesAreFollowed, |world| world.wrong_members(site))?;
        reach_if(site.internet.lock().name_server_fault.is_some(), Situation::MembersOutlastedAFailedLookup);
        self.expect_within(CONVERGENCE_LIMIT, Rule::CertificatesAreKept, |world| {
            world.wrong_certificate(site, is_calm)
        })?;
        if let Some(Served { certificate, .. }) = self.served(site).filter(|it| it.certificate.is_for(HOST)) {
            let before = site.valid_until.replace(certificate.not_after);
            reach_if(before.is_some_and(|before| before < certificate.not_after), Situation::RenewedByAnOrder);
            let has_failed = self.first_of("listeners?protocol_port=443")?["acme_status"]["state"] == "FAILED";
            reach_if(has_failed, Situation::OldCertificateOutlastedAFailure);
        }
        let times = site.internet.lock().order_times.clone();
        let is_too_often = |run: &[Timestamp]| run[0].until(run[MOST_ORDERS_IN_AN_HOUR]) < Duration::from_secs(3_600);
        Rule::OrdersKeepTheirLimits.holds(!times.windows(MOST_ORDERS_IN_AN_HOUR + 1).any(is_too_often), || {
            format!("the authority got orders at {times:?}")
        })
    }

    fn wrong_members(&self, site: &Site) -> Checked<Option<String>> {
        let wanted = BTreeSet::from_iter(site.internet.lock().addresses.iter().map(|it| (*it, NAMED_PORT).into()));
        let served = self.served(site).map(|served| served.members);
        let status = self.first_of("pools")?["member_name_statuses"][0].take();
        let true_state = if site.internet.lock().name_server_fault.is_some() { "FAILED" } else { "DONE" };
        let is_right = served.as_ref() == Some(&wanted) && status["state"] == true_state;
        Ok((!is_right).then(|| format!("clients get {served:?} for {wanted:?}, and the name shows as {status}")))
    }

    fn wrong_certificate(&self, site: &Site, is_calm: bool) -> Checked<Option<String>> {
        let Some(Served { certificate, .. }) = self.served(site) else { return Ok(Some("nothing is served".into())) };
        let left = self.date().until(certificate.not_after);
        let is_good = certificate.is_for(HOST) && !left.is_zero();
        let status = self.first_of("loadbalancers")?["serving_status"].take();
        let is_right = match site.valid_until {
            _ if is_calm => is_good && left > CERTIFICATE_LIFE / 3,
            Some(before) => is_good && certificate.not_after >= before,
            None => is_good || status != "SERVING",
        };
        Ok((!is_right)
            .then(|| format!("the site is {status}, with a certificate for {:?} and {left:?}", certificate.hosts)))
    }

    fn is_renewal_due(&self, site: &Site) -> bool {
        site.valid_until.is_none_or(|end| self.date().until(end) <= CERTIFICATE_LIFE / 3)
    }

    fn date(&self) -> Timestamp {
        self.controllers[0].process.clock().now().wall
    }

    /// `None` unless the gateway reaches one copy, and that takes the request.
    fn served(&self, site: &Site) -> Option<Served> {
        let view = self.fabric.view();
        let [(host, _)] = Vec::from_iter(view.holders(view.router(&vip_bridge()), site.vip))[..] else { return None };
        let host = &view.0[host];
        let request = Request::with_word(CLIENTS[0].into(), "tcp", (site.vip, 443).into(), HOST);
        let Outcome::Members(members) = host.outcome(site.id, &request) else { return None };
        let mut listeners = host.service(site.id, site.vip)?.into_iter();
        let tls = listeners.find_map(|(id, spec)| spec.listeners[&id].options.tls.as_ref())?;
        let certificate = describe(host.orders.get(&site.id)?.secrets.get(&tls.certificate.digest)?)?;
        Some(Served { members: members.into_keys().collect(), certificate })
    }

    /// Null while no controller serves.
    fn first_of(&self, query: &str) -> Checked<Value> {
        let Some(client) = self.client() else { return Ok(Value::Null) };
        let plural = query.split('?').next().unwrap_or_default();
        Ok(client.get(&format!("{LBAAS}/{query}"), plural)?[0].take())
    }
}

impl Site {
    fn change_internet(&self, dice: &mut ChaCha8Rng, is_calm: bool) {
        let mut internet = self.internet.lock();
        let is_faulty = |dice: &mut ChaCha8Rng| !is_calm && dice.random_bool(0.5);
        internet.authority_fault = AuthorityFault::ALL.choose(dice).copied().filter(|_| is_faulty(dice));
        internet.name_server_fault = NameServerFault::ALL.choose(dice).copied().filter(|_| is_faulty(dice));
        if internet.name_server_fault.is_none() {
            internet.addresses = (0..3).map(|_| member_address(dice.random_range(1..=6))).collect();
        }
        tracing::info!(
            "the authority: {:?}; the name server: {:?}",
            internet.authority_fault,
            internet.name_server_fault
        );
    }
}
