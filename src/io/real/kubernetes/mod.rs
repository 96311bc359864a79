//! A cluster's API server. Objects pass through as JSON, so this code is compiled once for all kinds.

mod lease;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::{Stream, StreamExt};
use kube::api::{Api, ApiResource, DynamicObject, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher::{self, watcher};
use lbaasd_core::kubernetes::{Input, Key, Kind, Patch, Patched, Reference, Uid};
use lbaasd_core::time::Backoff;
use serde_json::json;
use tokio::time::{sleep, timeout};

pub use self::lease::ClusterLease;

const PATIENCE: Duration = Duration::from_secs(15);
/// A watch is opened anew this often, so one whose connection has died in silence is not trusted for longer.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone)]
pub struct ApiServer(kube::Client);

impl ApiServer {
    /// Without a file, it looks where kubectl does, and then takes the pod's own service account.
    pub async fn open(kubeconfig: Option<&Path>) -> anyhow::Result<Self> {
        let mut config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| unreadable(path, error))?;
                let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
                config.map_err(|error| anyhow!("{}: {error}", path.display()))?
            }
            None => kube::Config::infer()
                .await
                .map_err(|_| anyhow!("cannot find a cluster: give --kubeconfig, or run this in a pod"))?,
        };
        // The controller has its own pauses between attempts, and the lease must not wait for any.
        config.default_retry = false;
        Ok(Self(config.try_into().map_err(|error| anyhow!("cannot use the cluster's credentials: {error}"))?))
    }

    fn api(&self, api_version: &str, plural: &str, namespace: &str) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: String::new(),
            plural: plural.into(),
        };
        match namespace {
            "" => Api::all_with(self.0.clone(), &resource),
            _ => Api::namespaced_with(self.0.clone(), namespace, &resource),
        }
    }

    fn api_of(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        self.api(kind.api_version(), &kind.plural(), namespace)
    }

    /// That of the object which has the name now.
    pub async fn uid(&self, kind: Kind, key: &Key) -> anyhow::Result<Option<Uid>> {
        match answer(self.api_of(kind, &key.namespace).get(&key.name)).await {
            Ok(object) => Ok(Some(Uid(object.metadata.uid.context("the object has no uid")?))),
            // A proxy, or an API server that lacks the whole kind, does not name the object.
            Err(Failure::Status(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|it| it.name == key.name) =>
            {
                Ok(None)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// Lists and then watches, for ever.
    pub fn watch(&self, kind: Kind) -> impl Stream<Item = Input> + use<> {
        let config = watcher::Config { field_selector: kind.field_selector().map(String::from), ..Default::default() };
        let events = watcher(self.api_of(kind, ""), config.timeout(WATCH_SECONDS)).boxed();
        futures::stream::unfold(
            Watch { kind, events, listed: Vec::new(), backoff: Backoff::default(), trouble: None },
            async |mut watch| Some((watch.next().await?, watch)),
        )
    }

    pub async fn patch(&self, patch: &Patch) -> Patched {
        let Reference { kind, key, .. } = &patch.object;
        let (api, settings, body) =
            (self.api_of(*kind, &key.namespace), PatchParams::default(), kube::api::Patch::Merge(&patch.body));
        let outcome = match patch.is_of_status {
            true => answer(api.patch_status(&key.name, &settings, &body)).await,
            false => answer(api.patch(&key.name, &settings, &body)).await,
        };
        match outcome {
            // Without its last finalizer an object goes, and keeps its version.
            Ok(object)
                if patch.is_of_status && object.metadata.resource_version.as_ref() == Some(&patch.resource_version) =>
            {
                Patched::Unchanged
            }
            Ok(_) => Patched::Done,
            Err(Failure::Status(status)) if status.code == 409 => Patched::Outdated,
            Err(Failure::Status(status)) if status.code == 404 => Patched::Unchanged,
            Err(failure) => {
                tracing::warn!("cannot change the {}: {failure}", patch.object);
                Patched::Unchanged
            }
        }
    }

    /// An Event that is lost is not tried again. Its condition says the same.
    pub async fn record(&self, about: &Reference, event: serde_json::Value) {
        let Ok(event) = serde_json::from_value(event) else { return };
        if let Err(failure) =
            answer(self.api("v1", "events", &about.key.namespace).create(&PostParams::default(), &event)).await
        {
            tracing::warn!("cannot record an Event for the {about}: {failure}");
        }
    }
}

/// The parser's own message could quote a token.
fn unreadable(path: &Path, error: kube::config::KubeconfigError) -> anyhow::Error {
    match error {
        kube::config::KubeconfigError::ReadConfig(cause, _) => anyhow!("cannot read {}: {cause}", path.display()),
        _ => anyhow!(
            "{} is not a kubeconfig: `kubectl --kubeconfig FILE config view` says what is wrong",
            path.display()
        ),
    }
}

struct Watch {
    kind: Kind,
    events: futures::stream::BoxStream<'static, watcher::Result<watcher::Event<DynamicObject>>>,
    /// The pages of a list, until it is whole.
    listed: Vec<serde_json::Value>,
    backoff: Backoff,
    /// The last that was logged.
    trouble: Option<String>,
}

impl Watch {
    async fn next(&mut self) -> Option<Input> {
        let kind = self.kind;
        let input = loop {
            match self.events.next().await? {
                Ok(watcher::Event::Init) => self.listed.clear(),
                Ok(watcher::Event::InitApply(object)) => self.listed.push(as_json(object)),
                Ok(watcher::Event::InitDone) => break Input::Listed(kind, std::mem::take(&mut self.listed)),
                Ok(watcher::Event::Apply(object)) => break Input::Changed(kind, as_json(object)),
                Ok(watcher::Event::Delete(object)) => break Input::Deleted(kind, as_json(object)),
                Err(error) => {
                    let failure = Failure::from(error);
                    let is_missing = matches!(&failure, Failure::Status(status) if status.code == 404);
                    let words = failure.to_string();
                    match self.trouble.replace(words.clone()) == Some(words) {
                        true => {}
                        false if is_missing => tracing::info!("the cluster has no {kind} in {}", kind.api_version()),
                        false => tracing::warn!("cannot watch the kind {kind} just now: {failure}"),
                    }
                    sleep(self.backoff.next_pause()).await;
                    if is_missing {
                        return Some(Input::NotInstalled(kind));
                    }
                }
            }
        };
        (self.backoff, self.trouble) = Default::default();
        Some(input)
    }
}

fn as_json(mut object: DynamicObject) -> serde_json::Value {
    // It is often larger than all the rest.
    object.metadata.managed_fields = None;
    json!(object)
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the API server answered {}: {}", .0.code, .0.message)]
    Status(Box<kube::core::Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            other => Self::Unreachable(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}

impl From<watcher::Error> for Failure {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::*;
        match error {
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause.into(),
            WatchError(status) => Self::Status(status),
            NoResourceVersion => Self::Unreachable(error.to_string()),
        }
    }
}

async fn answer(request: impl Future<Output = kube::Result<DynamicObject>>) -> Result<DynamicObject, Failure> {
    let late = |_| Failure::Unreachable(format!("it did not answer within {} s", PATIENCE.as_secs()));
    Ok(timeout(PATIENCE, request).await.map_err(late)??)
}
