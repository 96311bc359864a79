//! Reads certificates and keys, away from the controller's loop. A key says for itself how much work it takes to open,
//! and OpenSSL cannot be interrupted, so a project has one reading under way at a time and delays only itself.

use std::time::Duration;

use lbaasd_core::model::ProjectId;
use lbaasd_core::secrets::{PemFiles, PemSource, Vault};
use rustix::process::{Pid, setpriority_process};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::ApiError;
use crate::io::controller::CommandError;
use crate::io::shares::Shares;

const LONGEST_READING: Duration = Duration::from_secs(10);
const MOST_THREADS: usize = 256;
const LOWEST_PRIORITY: i32 = 19;

#[derive(Clone)]
pub enum PemReaders {
    Threads(Shares<ProjectId>),
    #[cfg(feature = "sim")]
    InPlace,
}

impl Default for PemReaders {
    fn default() -> Self {
        Self::Threads(Shares::new(MOST_THREADS, 1))
    }
}

impl PemReaders {
    pub async fn read(&self, project: &ProjectId, vault: &Vault, unread: Vec<PemSource>) -> Result<PemFiles, ApiError> {
        let turns = match self {
            #[cfg(feature = "sim")]
            Self::InPlace => return Ok(unread.iter().map(|it| it.read(vault)).collect()),
            Self::Threads(turns) => turns,
        };
        let turn = timeout(LONGEST_READING, turns.take(project, 1)).await;
        let vault = vault.clone();
        let turn = turn.ok().flatten().ok_or_else(|| {
            let message = "An earlier certificate or key of this project is still being read. Try again.";
            ApiError { message: message.into(), ..CommandError::Busy.into() }
        })?;
        let (started, thread) = oneshot::channel();
        let (finished, pem_files) = oneshot::channel();
        let work = move || {
            let _turn = turn;
            let _ = started.send(rustix::thread::gettid());
            let pem_files = unread.iter().take_while(|_| !finished.is_closed()).map(|it| it.read(&vault)).collect();
            drop(finished.send(pem_files));
        };
        std::thread::Builder::new().name("certificates".into()).spawn(work).map_err(|_| CommandError::Busy)?;
        // It goes on when its client hangs up.
        let watch = tokio::spawn(async move {
            let (thread, mut pem_files): (Option<Pid>, _) = (thread.await.ok(), pem_files);
            let in_time = timeout(LONGEST_READING, &mut pem_files).await;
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
