//! `lbaasd kubernetes`: its start, and the loop around the machine in `core/kubernetes`.

mod calls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use lbaasd_core::kubernetes::{
    Controller, Effect, Input, Key, Kind, MemberSource, Patch, Patched, Settings, Subnet, Uid, find_subnet,
};
use lbaasd_core::lease::Candidate;
use lbaasd_core::machine::Machine;
use lbaasd_core::model::FromField;
use lbaasd_core::time::Backoff;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::sign_in::SignIn;
use crate::daemon::Signals;
use crate::io::clock::Clock;
use crate::io::leadership::Leadership;
use crate::io::real::keys::random_holder;
use crate::io::real::kubernetes::{ApiServer, ClusterLease};

/// For each answer of lbaasd's. A call that gets none is made again.
const PATIENCE: Duration = Duration::from_secs(30);
/// For what can be done without: the check of the flags, and the release of the lease.
const BRIEFLY: Duration = Duration::from_secs(3);
/// The machine is given a tick after this many inputs at the latest.
const MOST_IN_A_BATCH: usize = 1_000;

#[derive(clap::Args)]
// Only an import has two clouds to tell apart.
#[command(mut_arg("to", |to| to.long("cloud")))]
pub struct KubernetesOptions {
    /// How to reach the cluster [default: as kubectl does, or as the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where addresses come from, unless an annotation says otherwise. A name or an id
    #[arg(long, value_name = "NAME")]
    subnet: String,
    /// Send clients to the nodes' node ports, or straight to the pods
    #[arg(long, value_name = "nodes|pods", default_value = "nodes", value_parser = |text: &str| MemberSource::from_field(text.into()))]
    members: MemberSource,
    /// The subnet through which members are reached [default: that of the load balancer's address]
    #[arg(long, value_name = "NAME")]
    member_subnet: Option<String>,
    /// Also serve the Services that have no loadBalancerClass
    #[arg(long)]
    default_class: bool,
    #[command(flatten)]
    sign_in: SignIn,
}

/// The two servers that the controller stands between.
struct Servers {
    lbaasd: Client,
    cluster: ApiServer,
}

impl KubernetesOptions {
    pub async fn run(self) -> anyhow::Result<()> {
        let signals = Signals::catch()?;
        let lbaasd = Client(self.sign_in.open_with_patience(PATIENCE)?);
        let servers = Arc::new(Servers { lbaasd, cluster: ApiServer::open(self.kubeconfig.as_deref()).await? });
        self.check_subnets(&servers.lbaasd).await?;

        let clock = Clock::system();
        let candidate = Candidate::new(random_holder()?, None).with_timing(ClusterLease::TIMING);
        let stopwatch = clock.clone();
        let (leadership, campaign) =
            Leadership::start(ClusterLease::new(&servers.cluster), candidate, Arc::new(move || stopwatch.now().uptime));
        tokio::spawn(campaign);
        let outcome = signals.interrupt(self.lead(&servers, &leadership, &clock)).await;
        drop(timeout(BRIEFLY, leadership.leave()).await);
        outcome
    }

    /// A mistake in a flag ends the command. An lbaasd that cannot be asked does not, since Events are to tell of that.
    async fn check_subnets(&self, lbaasd: &Client) -> anyhow::Result<()> {
        let Ok(Ok(subnets)) = timeout(BRIEFLY, lbaasd.subnets::<Subnet>()).await else { return Ok(()) };
        for (flag, name) in [("--subnet", Some(&self.subnet)), ("--member-subnet", self.member_subnet.as_ref())] {
            if let Some(Err(words)) = name.map(|name| find_subnet(&subnets, name)) {
                bail!("{flag}: {words}");
            }
        }
        Ok(())
    }

    /// Each term has a new machine, so nothing that was learned before another replica led is acted on.
    async fn lead(&self, servers: &Arc<Servers>, leadership: &Leadership, clock: &Clock) -> anyhow::Result<()> {
        let mut pause = Duration::ZERO;
        loop {
            leadership.next_term(std::mem::take(&mut pause)).await;
            let term = async {
                let settings = Settings {
                    cluster: cluster_id(&servers.cluster).await,
                    subnet: self.subnet.clone(),
                    member_subnet: self.member_subnet.clone(),
                    members: self.members,
                    serves_without_class: self.default_class,
                };
                drive(Controller::new(settings), servers, clock).await;
            };
            tokio::select! {
                biased;
                () = leadership.lost() => tracing::warn!("the lease is lost; load balancers keep serving"),
                () = term => {
                    tracing::warn!("leaving the lease to other replicas for a moment, as lbaasd cannot be asked from here");
                    pause = ClusterLease::TIMING.renew_after * 2;
                }
            }
        }
    }
}

async fn cluster_id(cluster: &ApiServer) -> Uid {
    let mut backoff = Backoff::default();
    loop {
        match cluster
            .uid(Kind::Namespace, &Key::new("", "kube-system"))
            .await
            .and_then(|uid| uid.context("there is none"))
        {
            Ok(uid) => return uid,
            Err(error) => {
                tracing::warn!("cannot read the namespace kube-system, which identifies the cluster: {error}")
            }
        }
        sleep(backoff.next_pause()).await;
    }
}

/// Runs until the controller gives way. To drop it ends all watches and calls.
async fn drive(mut controller: Controller, servers: &Arc<Servers>, clock: &Clock) {
    let mut batches = SelectAll::new().ready_chunks(MOST_IN_A_BATCH);
    loop {
        for effect in controller.handle(clock.now(), Input::Tick) {
            let Some(inputs) = start(effect, servers.clone()) else { return };
            batches.get_mut().push(inputs);
        }
        let batch = tokio::select! {
            Some(batch) = batches.next() => batch,
            () = clock.sleep_until(controller.deadline()) => Vec::new(),
        };
        for input in batch {
            controller.handle(clock.now(), input);
        }
        // The lease and the signals are looked at between batches.
        tokio::task::yield_now().await;
    }
}

/// The inputs that an effect leads to, or `None` if it ends the term.
fn start(effect: Effect, servers: Arc<Servers>) -> Option<BoxStream<'static, Input>> {
    Some(match effect {
        Effect::GiveWay => return None,
        Effect::Watch(kind) => servers.cluster.watch(kind).boxed(),
        Effect::List(tag) => {
            async move { Input::Listing(calls::list(&servers.lbaasd, tag).await) }.into_stream().boxed()
        }
        Effect::Call(owner, call) => {
            let answered = async move {
                let answer = calls::make(&servers.lbaasd, &servers.cluster, &owner, call).await;
                Input::Answered(owner, answer)
            };
            answered.into_stream().boxed()
        }
        Effect::Patch(patch) => write(patch, servers).into_stream().boxed(),
        Effect::Warn(words) => {
            tracing::warn!("{words}");
            stream::empty().boxed()
        }
    })
}

async fn write(patch: Patch, servers: Arc<Servers>) -> Input {
    let outcome = servers.cluster.patch(&patch).await;
    if let Some(event) = patch.event.filter(|_| outcome == Patched::Done) {
        match event.is_warning {
            true => tracing::warn!("{}: {}", patch.object, event.message),
            false => tracing::info!("{}: {}", patch.object, event.message),
        }
        servers.cluster.record(&patch.object, event.to_object(&patch.object)).await;
    }
    Input::Patched(patch.object, outcome)
}
