//! The controller inside a cloud that fails, stalls and acts late, with a crash possible at every call and commit.

mod checks;
pub mod fake;
mod races;
mod workload;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::{Request, Response};
use bytes::Bytes;
use futures::future::BoxFuture;
use lbaasd_core::model::{AgentKind, Capability, FromField, Limit, Limited, Listener, LoadBalancer, SwitchKind};
use lbaasd_core::plugin::{Settings, Snapshot};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tower::ServiceExt;

use self::fake::FakeCloud;
use self::races::Race;
use self::workload::Call;
use super::Shared;
use super::fake_hosts::{Held, numbered_host, obey};
use super::fakes::disk::{Disk, FaultyStore};
use super::fakes::process::Process;
use super::rules::{Checked, Rule};
use super::scenario::{Scenario, Step};
use super::site::{KEY, host_name};
use super::situations::{self, Situation, elapsed, reach};
use crate::daemon::config::Config;
use crate::io::cloud::{Cloud, PATIENCE, keep_claims};
use crate::io::controller::Controller;
use crate::io::http::{self, Api, Tokens};
use crate::io::openstack::{Account, CloudSession, HttpTransport};

const TICK: Duration = Duration::from_millis(100);
const NAME: &str = "controller";
const QUOTA: usize = 3;
const LAST_LISTENER: u16 = 99;
/// The time for which a call is in doubt, twice over, and some retries.
const CONVERGENCE_LIMIT: Duration = Duration::from_secs(300);
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// Long enough for other requests to overtake one, and too short to give it up.
const SLOW_ANSWER: Duration = Duration::from_secs(4);

/// What outlives the controller's process.
#[derive(Clone)]
struct Outside {
    process: Process,
    disk: Shared<Disk>,
    cloud: Shared<FakeCloud>,
    /// Calls that were given up on, with when the cloud gets round to them.
    late: Shared<Vec<(Duration, Request<Bytes>)>>,
    race: Shared<Option<Race>>,
    hosts: [Held; 3],
    client: Shared<Option<(Controller, mpsc::UnboundedSender<Call>)>>,
    answers: Shared<Vec<(Call, u16)>>,
}

/// The rates of a host's steps stand for the cloud's calls here.
impl HttpTransport for Outside {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Bytes>>> {
        Box::pin(async move {
            let process = &self.process;
            process.take_time().await;
            if process.strikes(|rates| rates.step_fails) {
                self.cloud.lock().service_token += u32::from(process.toss());
                return Response::builder().status(503).body(Bytes::new()).map_err(io::Error::other);
            }
            let race = self.race.lock().take_if(|race| race.applies_to(&request));
            if let Some(Race::DeletionBeforeNewPort(port)) = race {
                self.cloud.lock().delete_port(port);
            }
            if process.strikes(|rates| rates.step_hangs) || race == Some(Race::LateBinding) {
                self.late.lock().push((elapsed() + Duration::from_millis(u64::from(process.seed()[0]) * 300), request));
                return std::future::pending().await;
            }
            let response = self.cloud.lock().answer(&request);
            if process.strikes(|rates| rates.agent_crashes) {
                reach(Situation::CrashAfterCloudCall);
                return process.die().await;
            }
            if process.strikes(|rates| rates.step_half_done) {
                if process.toss() {
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                tokio::time::sleep(SLOW_ANSWER).await;
            }
            if race == Some(Race::SlowNewPort) {
                tokio::time::sleep(SLOW_ANSWER).await;
            }
            Ok(response)
        })
    }
}

impl Outside {
    async fn serve(self) -> anyhow::Result<()> {
        let config = Config::default();
        let clock = self.process.clock();
        let process = &self.process;
        let limit = Limit::from_field(QUOTA.into()).map_err(anyhow::Error::msg)?;
        let settings =
            Settings { in_cloud: true, default_limits: [(Limited::LoadBalancer, limit)].into(), ..config.plugin(&KEY) };
        let store = FaultyStore::new(self.disk.clone(), process.clone());
        let Ok((controller, controller_loop)) = Controller::start(store, settings, process.seed(), clock.clone()).await
        else {
            return process.die().await;
        };
        let variable = |name: &str| {
            ["OS_AUTH_URL", "OS_USERNAME", "OS_PASSWORD", "OS_PROJECT_NAME"]
                .contains(&name)
                .then(|| "http://cloud".into())
        };
        let cloud = Cloud::new(
            CloudSession::new(Arc::new(self.clone()), Account::from_variables(&variable), PATIENCE),
            clock.clone(),
        );
        let mut loops = JoinSet::new();
        loops.spawn(controller_loop.run());
        loops.spawn(keep_claims(cloud.clone(), controller.clone()));
        for (index, held) in (0..).zip(self.hosts.clone()) {
            let mut setup = numbered_host(&config, index, clock.clone())?;
            (setup.profile.switch, setup.profile.capabilities) =
                (SwitchKind::OpenStack, Capability::ALL.map(|it| it.to_string()).into());
            loops.spawn(obey(setup, AgentKind::LoadBalancer, held, controller.clone()));
        }
        let router = http::router_with_shared_routes(
            Api::new(controller.clone(), Tokens::new(&KEY, Duration::ZERO)?, clock, process.seed(), Some(cloud))
                .without_threads(),
        );
        let (calls, mut arriving) = mpsc::unbounded_channel();
        *self.client.lock() = Some((controller, calls));
        loop {
            let call: Call = tokio::select! {
                Some(ended) = loops.join_next() => anyhow::bail!("a loop ended: {ended:?}"),
                Some(call) = arriving.recv() => call,
            };
            let request = Request::builder().method(call.method).uri(&call.path).header("x-auth-token", call.token);
            let answer = router.clone().oneshot(request.body(Body::from(call.body.to_string()))?);
            let answers = self.answers.clone();
            tokio::spawn(async move {
                let answer = tokio::time::timeout(ANSWER_LIMIT, answer).await;
                answers.lock().push((call, answer.map_or(0, |Ok(response)| response.status().as_u16())));
            });
        }
    }

    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.client.lock().as_ref()?.0.snapshot()
    }

    fn send(&self, call: Call) {
        if let Some((_, calls)) = self.client.lock().as_ref() {
            let _ = calls.send(call.clone());
        }
    }
}

struct World<'a> {
    sim: turmoil::Sim<'a>,
    outside: Outside,
    /// A call that takes effect late can undo a later one, until the doubt about it ends.
    acts_late: bool,
    is_meddled_with: bool,
    dice: ChaCha8Rng,
}

pub fn run(scenario: &Scenario) -> Checked<()> {
    let Scenario { seed, rates, .. } = *scenario;
    let dice = ChaCha8Rng::seed_from_u64(seed);
    let (late, race, hosts, client, answers) = Default::default();
    let (disk, cloud) = (Shared::new(Disk::new()?), Shared::new(FakeCloud::new("http://cloud")));
    let outside = Outside { process: Process::new(seed, rates), disk, cloud, late, race, hosts, client, answers };
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(SystemTime::UNIX_EPOCH)
        .tick_duration(TICK)
        .simulation_duration(Duration::MAX)
        .build();
    let node = outside.clone();
    sim.host(NAME, move || futures::TryFutureExt::err_into(node.clone().serve()));
    let mut world = World { sim, outside, acts_late: rates.step_hangs > 0, is_meddled_with: false, dice };

    scenario.steps.iter().try_for_each(|step| world.apply(*step))?;
    tracing::info!("the cloud's faults stop");
    world.outside.process.stop_faults();
    // Until then a request may still be under way.
    world.run_for(ANSWER_LIMIT)?;
    world.await_calm(Rule::CloudMatchesTheApi, |outside, snapshot| {
        checks::unsettled(snapshot, &outside.cloud.lock(), &outside.hosts)
    })?;
    tracing::info!("tenants meddle with ports");
    world.is_meddled_with = true;
    world.outside.cloud.lock().meddle(&mut world.dice);
    world.await_mended()?;
    world.await_calm(Rule::CloudMatchesTheApi, |outside, snapshot| {
        let has_listener = |id| snapshot.records.under::<Listener, _>(id).any(|it| u16::from(it.port) == LAST_LISTENER);
        let behind = snapshot.records.all::<LoadBalancer>().find(|it| !has_listener(it.id))?;
        outside.send(workload::add_listener(behind, LAST_LISTENER));
        Some(format!("{} takes no change", behind.id))
    })?;
    world.await_mended()?;
    world.outside.cloud.lock().meddle(&mut world.dice);
    world.delete_everything()?;
    world.overtake_a_new_port()?;
    world.offer_a_vip_to_a_new_port()?;
    world.fail_to_bind()?;
    if world.acts_late {
        world.bind_a_port_late()?;
    }
    Ok(())
}

impl World<'_> {
    fn apply(&mut self, step: Step) -> Checked<()> {
        match (step, self.outside.snapshot()) {
            (Step::CloudCall { intent, knob }, Some(snapshot)) => {
                let mut dice = ChaCha8Rng::seed_from_u64(knob.into());
                self.outside.send(workload::call_for(intent, &snapshot.records, &mut dice));
                Ok(())
            }
            (Step::CloudCall { .. }, None) => self.tick(),
            (Step::Wait { ms }, _) => self.run_for(Duration::from_millis(ms.into())),
            (Step::Call { .. } | Step::Announced { .. } | Step::Traffic | Step::Fault { .. }, _) => Ok(()),
        }
    }

    fn await_mended(&mut self) -> Checked<()> {
        self.await_calm(Rule::CloudMatchesTheApi, |outside, snapshot| checks::unmended(snapshot, &outside.cloud.lock()))
    }

    fn delete_everything(&mut self) -> Checked<()> {
        self.await_calm(Rule::NothingLeaksInTheCloud, |outside, snapshot| {
            for call in workload::delete_all(&snapshot.records) {
                outside.send(call);
            }
            checks::leak(&snapshot.records, &outside.cloud.lock())
        })
    }

    fn run_for(&mut self, time: Duration) -> Checked<()> {
        (0..time.div_duration_f64(TICK).ceil() as u32).try_for_each(|_| self.tick())
    }

    fn tick(&mut self) -> Checked<()> {
        let outside = &self.outside;
        self.sim.step().map_err(|error| Rule::NothingPanics.broken(error.to_string()))?;
        situations::set_elapsed(self.sim.elapsed());
        for (_, request) in outside.late.lock().extract_if(.., |(at, _)| *at <= elapsed()) {
            situations::reach_if(outside.cloud.lock().answer(&request).status() == 201, Situation::CloudActedLate);
        }
        let mut plugged = BTreeSet::new();
        for (index, held) in (0..).zip(&outside.hosts) {
            for port in held.lock().values().flat_map(|spec| &spec.ports).filter(|port| port.enabled) {
                plugged.insert((host_name(index), port.id.to_string()));
            }
        }
        outside.cloud.lock().wire(plugged, &mut self.dice);
        if outside.process.is_dying() {
            tracing::info!("the controller crashes");
            self.sim.crash(NAME);
            *outside.client.lock() = None;
            outside.process.reset();
            self.sim.bounce(NAME);
        }
        outside.answers.lock().drain(..).try_for_each(|(call, status)| checks::check_answer(&call, status))?;
        let Some(snapshot) = outside.snapshot().filter(|_| !self.is_meddled_with) else { return Ok(()) };
        checks::check_always(&snapshot, &outside.cloud.lock(), &outside.hosts, self.acts_late)
    }

    fn await_calm(&mut self, rule: Rule, complaint: impl Fn(&Outside, &Snapshot) -> Option<String>) -> Checked<()> {
        let end = elapsed() + CONVERGENCE_LIMIT;
        loop {
            let found = self
                .outside
                .snapshot()
                .map_or(Some("the controller is down".into()), |it| complaint(&self.outside, &it));
            let Some(found) =
                found.or_else(|| (!self.outside.late.lock().is_empty()).then(|| "a call is yet to land".into()))
            else {
                return Ok(());
            };
            rule.holds(elapsed() < end, || format!("after {CONVERGENCE_LIMIT:?}, {found}"))?;
            (0..20).try_for_each(|_| self.tick())?;
        }
    }
}
