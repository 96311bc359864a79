//! Reads certificates and keys, away from the controller's loop. A key says for itself how much work it takes to open,
//! and OpenSSL cannot be interrupted, so a project has one reading under way at a time and delays only itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, setpriority_process};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::ApiError;
use crate::core::model::ProjectId;
use crate::core::secrets::{Readings, Unread, Vault};
use crate::io::controller::CommandError;

const LONGEST_READING: Duration = Duration::from_secs(10);
const LOWEST_PRIORITY: i32 = 19;

#[derive(Clone)]
pub enum Readers {
    Threads(Arc<Mutex<BTreeMap<ProjectId, Arc<Semaphore>>>>),
    #[cfg(feature = "sim")]
    InPlace,
}

impl Default for Readers {
    fn default() -> Self {
        Self::Threads(Arc::default())
    }
}

impl Readers {
    pub async fn read(&self, project: &ProjectId, vault: &Vault, unread: Vec<Unread>) -> Result<Readings, ApiError> {
        let turns = match self {
            #[cfg(feature = "sim")]
            Self::InPlace => return Ok(unread.iter().map(|it| it.read(vault)).collect()),
            Self::Threads(all) => {
                let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
                all.retain(|_, turns| Arc::strong_count(turns) > 1);
                all.entry(project.clone()).or_insert_with(|| Arc::new(Semaphore::new(1))).clone()
            }
        };
        let (deadline, vault) = (Instant::now() + LONGEST_READING, vault.clone());
        let turn = timeout_at(deadline, turns.acquire_owned()).await.ok().and_then(Result::ok);
        let turn = turn.ok_or_else(|| {
            let message = "An earlier certificate or key of this project is still being read. Try again.";
            ApiError { message: message.into(), ..CommandError::Busy.into() }
        })?;
        let ((started, thread), (finished, readings)) = (oneshot::channel(), oneshot::channel());
        let work = move || {
            let (_turn, _) = (turn, started.send(rustix::thread::gettid()));
            let readings = unread.iter().take_while(|_| !finished.is_closed()).map(|it| it.read(&vault)).collect();
            drop(finished.send(readings));
        };
        std::thread::Builder::new().name("certificates".into()).spawn(work).map_err(|_| CommandError::Busy)?;
        // It goes on when its client hangs up.
        let watch = tokio::spawn(async move {
            let (thread, mut readings): (Option<Pid>, _) = (thread.await.ok(), readings);
            let in_time = tokio::time::timeout(LONGEST_READING, &mut readings).await;
            if in_time.is_err() && thread.is_some() {
                _ = setpriority_process(thread, LOWEST_PRIORITY);
            }
            in_time.ok()?.ok()
        });
        watch.await.ok().flatten().ok_or_else(|| {
            let limit = LONGEST_READING.as_secs();
            ApiError::bad_request(format!(
                "The certificates and keys of a request must be readable within {limit} s: encrypt them with fewer iterations."
            ))
        })
    }
}
