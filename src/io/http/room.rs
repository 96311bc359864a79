//! What requests may take of the process at once. Beyond it they get 503, and are told to try again.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ApiError;
use crate::io::controller::CommandError;

/// For all large bodies together. Parsed, they take about twenty times as much.
const BODY_BYTES: usize = 16 << 20;
/// A body this small always has room, so that large ones cannot keep the rest out.
pub const SMALL_BODY: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Reads of many records run one at a time, on a thread of their own.
const WAITING_SCANS: usize = 32;
const SHORT_SCAN: usize = 2_000;

#[derive(Clone)]
pub struct Room {
    bodies: Arc<Semaphore>,
    waiting_scans: Arc<Semaphore>,
    running_scan: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        let [bodies, waiting_scans, running_scan] =
            [BODY_BYTES, WAITING_SCANS, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { bodies, waiting_scans, running_scan }
    }
}

/// A body's share, for as long as its request lasts.
pub type Share = Vec<OwnedSemaphorePermit>;

impl Room {
    pub async fn read_body(&self, mut body: Body, largest: usize) -> Result<(Bytes, Share), ApiError> {
        let read = async {
            let (mut kept, mut length) = (Some((Vec::new(), Share::new())), 0);
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| ApiError::bad_request("The body was cut short."))?;
                let data = frame.into_data().unwrap_or_default();
                length += data.len();
                if length > largest {
                    return Err(ApiError::new(
                        StatusCode::PAYLOAD_TOO_LARGE,
                        format!("The body must be at most {largest} bytes."),
                    ));
                }
                // One that has no room is still read to its end, or its client would never see the answer.
                kept = kept.and_then(|(mut bytes, mut share)| {
                    if length > SMALL_BODY {
                        share.push(self.bodies.clone().try_acquire_many_owned(data.len().try_into().ok()?).ok()?);
                    }
                    bytes.extend_from_slice(&data);
                    Some((bytes, share))
                });
            }
            kept.map(|(bytes, share)| (bytes.into(), share)).ok_or(CommandError::Busy.into())
        };
        let late = |_| {
            ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("The body must arrive within {} s.", BODY_TIMEOUT.as_secs()),
            )
        };
        tokio::select! {
            biased;
            body = read => body,
            () = async { tokio::time::sleep(BODY_TIMEOUT).await } => Err(late(())),
        }
    }

    /// Runs a read that goes through `records` records. A long one must not hold up other requests.
    pub async fn scan<T: Send + 'static>(
        &self,
        records: usize,
        read: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        if records <= SHORT_SCAN {
            return read();
        }
        let _waiting = self.waiting_scans.try_acquire().map_err(|_| CommandError::Busy)?;
        let turn = self.running_scan.clone().acquire_owned().await.map_err(|_| CommandError::Busy)?;
        let result = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read()
        });
        result.await.map_err(|_| CommandError::Busy)?
    }
}
