//! A cluster's API server. Objects pass through as JSON, so this code is compiled once for all kinds.

mod lease;
mod watch;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::api::{Api, ApiResource, DynamicObject, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher;
use lbaasd_core::kubernetes::{Key, Kind, Patch, Patched, Reference, Uid};
use tokio::time::timeout;

pub use self::lease::ClusterLease;

const PATIENCE: Duration = Duration::from_secs(15);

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
        // A list has no limit of its own.
        config.read_timeout = Some(Duration::from_secs(watch::WATCH_SECONDS.into()) + PATIENCE);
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
            Err(RequestError::Status(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|it| it.name == key.name) =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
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
                Patched::Failed
            }
            Ok(_) => Patched::Done,
            Err(error) if error.code() == Some(409) => Patched::Outdated,
            Err(error) if error.code() == Some(404) => Patched::Failed,
            Err(error) => {
                tracing::warn!("cannot change the {}: {error}", patch.object);
                Patched::Failed
            }
        }
    }

    /// An Event that is lost is not tried again. Its condition says the same.
    pub async fn record(&self, about: &Reference, event: serde_json::Value) {
        let Ok(event) = serde_json::from_value(event) else { return };
        if let Err(error) =
            answer(self.api("v1", "events", &about.key.namespace).create(&PostParams::default(), &event)).await
        {
            tracing::warn!("cannot record an Event for the {about}: {error}");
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

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("the API server answered {}: {}", .0.code, .0.message)]
    Status(Box<kube::core::Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl RequestError {
    fn code(&self) -> Option<u16> {
        if let Self::Status(status) = self { Some(status.code) } else { None }
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            other => Self::Unreachable(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}

impl From<watcher::Error> for RequestError {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::*;
        match error {
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause.into(),
            WatchError(status) => Self::Status(status),
            NoResourceVersion => Self::Unreachable(error.to_string()),
        }
    }
}

async fn answer(request: impl Future<Output = kube::Result<DynamicObject>>) -> Result<DynamicObject, RequestError> {
    let late = |_| RequestError::Unreachable(format!("it did not answer within {} s", PATIENCE.as_secs()));
    Ok(timeout(PATIENCE, request).await.map_err(late)??)
}
