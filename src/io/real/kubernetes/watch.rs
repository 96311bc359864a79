//! Listing and then watching one kind of object, for ever.

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use lbaasd_core::kubernetes::{Input, Kind};
use lbaasd_core::time::Backoff;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{ApiServer, RequestError};

/// A watch is opened anew this often, so one whose connection has died in silence is not trusted for longer.
pub const WATCH_SECONDS: u32 = 60;

type Events = BoxStream<'static, watcher::Result<Event<DynamicObject>>>;

impl ApiServer {
    pub fn watch(&self, kind: Kind) -> impl Stream<Item = Input> + use<> {
        let watch =
            Watch { server: self.clone(), kind, events: self.events(kind), backoff: Backoff::default(), trouble: None };
        stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)))
    }

    fn events(&self, kind: Kind) -> Events {
        let config = watcher::Config { field_selector: kind.field_selector().map(String::from), ..Default::default() };
        watcher(self.api_of(kind, ""), config.timeout(WATCH_SECONDS)).boxed()
    }
}

struct Watch {
    server: ApiServer,
    kind: Kind,
    events: Events,
    backoff: Backoff,
    /// The last that was logged.
    trouble: Option<String>,
}

impl Watch {
    async fn next(&mut self) -> Option<Input> {
        let (kind, mut listed) = (self.kind, Vec::new());
        let input = loop {
            match self.events.next().await? {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.push(as_json(object)),
                Ok(Event::InitDone) => break Input::Listed(kind, listed),
                Ok(Event::Apply(object)) => break Input::Changed(kind, as_json(object)),
                Ok(Event::Delete(object)) => break Input::Deleted(kind, as_json(object)),
                Err(error) => {
                    let error = RequestError::from(error);
                    self.recover_from(&error).await;
                    if error.code() == Some(404) {
                        return Some(Input::NotInstalled(kind));
                    }
                }
            }
        };
        self.backoff.reset();
        self.trouble = None;
        Some(input)
    }

    async fn recover_from(&mut self, error: &RequestError) {
        let (kind, words) = (self.kind, error.to_string());
        match error.code() {
            _ if self.trouble.as_ref() == Some(&words) => {}
            Some(404) => tracing::info!("the cluster has no {kind} in {}", kind.api_version()),
            Some(403) => tracing::warn!("nothing that needs the kind {kind} is served: {error}"),
            Some(410) => tracing::debug!("listing the kind {kind} anew, as its watch has missed something"),
            _ => tracing::warn!("cannot watch the kind {kind} just now: {error}"),
        }
        self.trouble = Some(words);
        if error.code().is_some_and(|code| code != 429) {
            // Otherwise it would ask again for a resource version that the server has refused.
            self.events = self.server.events(kind);
        }
        sleep(self.backoff.next_pause()).await;
    }
}

fn as_json(mut object: DynamicObject) -> Value {
    // It is often larger than all the rest.
    object.metadata.managed_fields = None;
    json!(object)
}
