//! One seed, from an empty site to an empty site, with the simulation's rules checked on the way.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lbaasd::sim::remote::{Caller, Expectation, Subject};
use lbaasd::sim::{Checked, Rule};

use crate::api::Leader;
use crate::clients::{self, Answer};
use crate::faults::{Fault, Promise, Target, UNDISTURBED};
use crate::plan::{Call, Plan, Round};
use crate::routed;
use crate::site::{Site, leak_on, save_logs};
use crate::steady::{self, Steady};
use crate::support::*;
use crate::timeline::note;

/// Errors that were counted amid a fault take a minute to leave a status.
const CONVERGENCE_LIMIT: Duration = Duration::from_secs(90);
/// After a controller's start, or a host's return, guards hold some moves back for 10 s.
pub const GUARDS: Duration = Duration::from_secs(11);
/// How long a change is given to turn ACTIVE, before its load balancer is left unasked.
const CHANGE_PATIENCE: Duration = Duration::from_millis(600);

fn is_routed(seed: u64, is_older_release: bool) -> bool {
    seed % 5 == 4 && !is_older_release
}

pub fn describe_seed(seed: u64, is_older_release: bool) -> String {
    if is_routed(seed, is_older_release) { routed::Plan::of(seed).to_string() } else { Plan::of(seed).to_string() }
}

/// Returns whether it passed.
pub fn run(seed: u64, is_older_release: bool) -> bool {
    if is_routed(seed, is_older_release) {
        let mut site = Routed::furnished(true);
        let folder = site.folder.path().to_owned();
        return passes(seed, &folder, || routed::Plan::of(seed).follow(&mut site));
    }
    let plan = Plan::of(seed);
    let mut site = Site::start(&plan);
    let folder = site.controllers.folder().to_owned();
    passes(seed, &folder, || Run::start(&mut site, &plan, is_older_release).follow(&plan))
}

/// If it does not, the logs in the site's folder are kept.
fn passes(seed: u64, folder: &Path, run: impl FnOnce() -> Checked<()>) -> bool {
    let result = catch_unwind(AssertUnwindSafe(run));
    let Err(violation) = result.unwrap_or_else(|_| Err(Rule::NothingPanics.broken("the run could not go on"))) else {
        return true;
    };
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("chaos").join(seed.to_string());
    save_logs(folder, &logs);
    note(format!("broke {violation}"));
    println!("  logs: {}", logs.display());
    false
}

struct Run<'a> {
    site: &'a mut Site,
    caller: Caller<Leader>,
    steady: Vec<Steady>,
    /// When the last fault ended, or the controllers started.
    healed_at: Instant,
    is_older_release: bool,
}

impl<'a> Run<'a> {
    fn start(site: &'a mut Site, plan: &Plan, is_older_release: bool) -> Self {
        let (mut leader, healed_at) = (Leader::among(site.controllers.apis()), Instant::now());
        clients::add_addresses();
        until("all agents are alive", || site.has_all_agents(leader.admin()));
        let fixtures = site.furnish(&mut leader);
        site.start_members(leader.admin(), &fixtures);
        let steady = steady::create(leader.admin(), &fixtures.vip_subnet, plan.hosts);
        Self { site, caller: Caller::new(leader, fixtures, plan.hosts), steady, healed_at, is_older_release }
    }

    fn follow(mut self, plan: &Plan) -> Checked<()> {
        plan.opening.iter().try_for_each(|call| self.call(*call))?;
        for round in &plan.rounds {
            round.calls_before.iter().try_for_each(|call| self.call(*call))?;
            self.converge()?;
            sleep(GUARDS.saturating_sub(self.healed_at.elapsed()));
            self.check_dark_times(&UNDISTURBED)?;
            self.survive(round)?;
        }
        self.delete_everything()
    }

    fn api(&self) -> &Api {
        self.caller.api.admin()
    }

    /// Then asks every load balancer that is ACTIVE. Without a controller, or with an older release, it does nothing.
    fn call(&mut self, Call { intent, pick, knob }: Call) -> Checked<()> {
        if !self.caller.api.find() || self.is_older_release {
            return Ok(());
        }
        self.caller.call(intent, pick, knob, note)?;
        let started = Instant::now();
        let mut subjects = self.caller.read()?;
        while subjects.iter().any(|it| it.provisioning_status.starts_with("PENDING"))
            && started.elapsed() < CHANGE_PATIENCE
        {
            sleep(CHANGE_PATIENCE / 6);
            subjects = self.caller.read()?;
        }
        check_active(subjects)
    }

    fn survive(&mut self, round: &Round) -> Checked<()> {
        let (fault, target) = (round.fault, self.target(round));
        let (copies, active) = (self.copies(), self.holder_of_the_pair());
        note(format!(
            "{fault:?} begins, on host {} or controller {}",
            self.site.hosts[target.host].name, target.controller
        ));
        fault.begin(self.site, &self.caller.api, &target);
        let (began, mut result) = (Instant::now(), Ok(()));
        let interval = fault.lasts() / u32::try_from(round.calls_amid.len()).unwrap();
        for (number, call) in (0..).zip(&round.calls_amid) {
            sleep((interval * number).saturating_sub(began.elapsed()));
            if began.elapsed() + interval / 2 < fault.lasts() {
                result = result.and_then(|()| self.call(*call));
            }
        }
        sleep(fault.lasts().saturating_sub(began.elapsed()));
        result.and_then(|()| self.check_statuses(&fault.promise()))?;
        fault.end(self.site, &self.caller.api, &target);
        self.healed_at = Instant::now();
        note(format!("{fault:?} ends"));

        self.converge()?;
        self.check_dark_times(&fault.promise())?;
        let moved = || format!("the copies {copies:?} became {:?}", self.copies());
        Rule::SilenceMovesNothing.holds(!fault.promise().moves_nothing || copies == self.copies(), moved)?;
        let is_spared = fault == Fault::WiggleStandbyCable
            || fault.promise().longest_dark_pair <= UNDISTURBED.longest_dark_pair && fault.promise().moves_nothing;
        let left = || format!("the pair's VIP has left {}", self.site.hosts[active].name);
        Rule::ActiveKeepsItsVips.holds(!is_spared || self.holder_of_the_pair() == active, left)
    }

    /// The host with the VIP of a steady load balancer. Every second pick is the pair.
    fn target(&self, round: &Round) -> Target {
        let is_standby = round.fault == Fault::WiggleStandbyCable;
        let (pair, singles) = self.steady.split_last().unwrap();
        let steady = if is_standby || round.pick % 2 == 1 { pair } else { &singles[round.pick / 2 % singles.len()] };
        let host = self.host_with(steady, !is_standby);
        Target {
            host,
            balancer: steady.balancer.clone(),
            controller: self.caller.api.index.get(),
            pick: round.pick / 2,
        }
    }

    fn host_with(&self, steady: &Steady, has_vip: bool) -> usize {
        eventually("a host has that copy", || {
            self.site.hosts.iter().position(|host| steady.is_on(host) == Some(has_vip))
        })
    }

    fn holder_of_the_pair(&self) -> usize {
        self.host_with(self.steady.last().unwrap(), true)
    }

    fn copies(&self) -> BTreeSet<(String, String)> {
        self.steady.iter().flat_map(|steady| steady.copies(self.api())).collect()
    }

    /// One that has been dark for longer than it may be is not shown as well.
    fn check_statuses(&self, promise: &Promise) -> Checked<()> {
        let overdue = self.steady.iter().filter(|steady| steady.dark_for() > limit(promise, steady));
        overdue.filter(|_| self.caller.api.find()).try_for_each(|steady| {
            let shown = self.api().show(&steady.balancer.path());
            let is_green = shown["provisioning_status"] == "ACTIVE" && shown["operating_status"] == "ONLINE";
            let lie = || {
                format!("{} is ACTIVE and ONLINE, and has been dark for {:.1?}", steady.balancer.vip, steady.dark_for())
            };
            Rule::StatusIsTrue.holds(!is_green, lie)
        })
    }

    fn check_dark_times(&self, promise: &Promise) -> Checked<()> {
        let times: Vec<Duration> = self.steady.iter().map(Steady::take_longest_dark_time).collect();
        note(format!("the singles and the pair were dark for {times:.2?}"));
        let rule = if promise.moves_nothing { Rule::ServingNeverStops } else { Rule::SurvivesItsHost };
        self.steady.iter().zip(times).try_for_each(|(steady, time)| {
            let limit = limit(promise, steady);
            rule.holds(time < limit, || {
                format!("{} was dark for {time:.2?}, and may be for {limit:?}", steady.balancer.vip)
            })
        })
    }

    fn converge(&mut self) -> Checked<()> {
        await_none(Rule::Converges, || self.complaint())?;
        note("all is ACTIVE, and serves as the model says");
        Ok(())
    }

    fn complaint(&mut self) -> Checked<Option<String>> {
        if !self.caller.api.find() || !self.site.has_all_agents(self.api()) {
            return Ok(Some("a controller or an agent is missing".into()));
        }
        let is_unsettled = |steady: &&Steady| {
            let (shown, copies) = (
                self.api().show(&steady.balancer.path()),
                self.site.hosts.iter().filter_map(|host| steady.is_on(host)),
            );
            let is_green = shown["provisioning_status"] == "ACTIVE" && shown["operating_status"] == "ONLINE";
            !is_green
                || copies.count() != 1 + usize::from(steady.is_pair)
                || steady.dark_for() > Duration::from_millis(300)
        };
        if let Some(steady) = self.steady.iter().find(is_unsettled) {
            let shown = self.api().show(&steady.balancer.path());
            return Ok(Some(format!(
                "the steady one has been dark for {:.1?}, or has not settled: {shown}",
                steady.dark_for()
            )));
        }
        Ok(self.caller.read()?.iter().find_map(complaint_about))
    }

    fn delete_everything(mut self) -> Checked<()> {
        self.caller.delete_load_balancers(note)?;
        for steady in std::mem::take(&mut self.steady) {
            self.api().delete(&format!("{}?cascade=true", steady.balancer.path()));
        }
        await_none(Rule::NothingLeaks, || {
            let ports = self.api().show_all("/network/v2.0/ports?device_owner=Octavia");
            let shown = self.api().show_all("loadbalancers").into_iter().chain(ports).next();
            Ok(shown.map(|shown| format!("the API still shows {shown}")).or_else(|| leak_on(&self.site.hosts)))
        })
    }
}

pub fn await_none(rule: Rule, mut complaint: impl FnMut() -> Checked<Option<String>>) -> Checked<()> {
    let started = Instant::now();
    while let Some(found) = complaint()? {
        rule.holds(started.elapsed() < CONVERGENCE_LIMIT, || format!("after {CONVERGENCE_LIMIT:?}, {found}"))?;
        sleep(Duration::from_millis(500));
    }
    Ok(())
}

fn limit(promise: &Promise, steady: &Steady) -> Duration {
    if steady.is_pair { promise.longest_dark_pair } else { promise.longest_dark_single }
}

/// No load balancer that is ACTIVE serves a request in a way that the model rules out.
fn check_active(subjects: Vec<Subject>) -> Checked<()> {
    let active = subjects.into_iter().filter(|subject| subject.provisioning_status == "ACTIVE");
    let expectations: Vec<Expectation> = active.flat_map(|subject| subject.expectations).collect();
    clients::ask_all(&expectations).into_iter().try_for_each(|(expected, answer)| {
        Rule::RequestsMatchTheModel
            .holds(answer.is_allowed_by(expected), || format!("ACTIVE, but {}", describe(expected, &answer)))
    })
}

/// At rest, every answer is the model's, and `serving_status` agrees with them.
fn complaint_about(
    Subject { name, provisioning_status, serving_status, status_reason, has_serving_policy, expectations }: &Subject,
) -> Option<String> {
    let shown = format!("{name} is {provisioning_status} and {serving_status} ({status_reason})");
    if provisioning_status != "ACTIVE" {
        return Some(shown);
    }
    let answers = clients::ask_all(expectations);
    if let Some((expected, answer)) = answers.iter().find(|(expected, answer)| !answer.is_exactly(expected)) {
        return Some(format!("{shown}, and {}", describe(expected, answer)));
    }
    let is_true = match serving_status.as_str() {
        // A policy may serve only requests that no client here sends.
        "SERVING" => *has_serving_policy || answers.iter().any(|(_, answer)| !answer.is_failure()),
        "NOT_SERVING" => !answers.iter().any(|(_, answer)| matches!(answer, Answer::Member(_))),
        _ => true,
    };
    (!is_true).then(|| format!("{shown}, which its answers belie"))
}

fn describe(expected: &Expectation, answer: &Answer) -> String {
    format!("{:?} got {answer:?}, where the model has {:?}", expected.request, expected.outcome)
}
