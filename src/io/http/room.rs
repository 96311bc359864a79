//! What requests may take of the process at once. Beyond it they get 503, and are told to try again.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ApiError;
use crate::core::model::Bulk;
use crate::io::controller::CommandError;

/// For all large bodies together.
const BODY_BYTES: usize = 16 << 20;
/// A body that swells more than this when parsed counts as a longer one.
const SWELLING: usize = 20;
/// For all large replies that their clients have yet to take.
const REPLY_BYTES: usize = 256 << 20;
const SMALL_REPLY: usize = 64 << 10;
/// A body this small always has room, so that large ones cannot keep the rest out.
pub const SMALL_BODY: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Reads of many records run one at a time, on a thread of their own.
const WAITING_SCANS: usize = 32;
const SHORT_SCAN: usize = 2_000;

#[derive(Clone)]
pub struct Room {
    bodies: Arc<Semaphore>,
    replies: Arc<Semaphore>,
    waiting_scans: Arc<Semaphore>,
    running_scan: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        let [bodies, replies, waiting_scans, running_scan] =
            [BODY_BYTES, REPLY_BYTES, WAITING_SCANS, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { bodies, replies, waiting_scans, running_scan }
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
                        share.push(take(&self.bodies, data.len()).ok()?);
                    }
                    bytes.extend_from_slice(&data);
                    Some((bytes, share))
                });
            }
            kept.map(|(bytes, share)| (bytes.into(), share)).ok_or(CommandError::Busy.into())
        };
        let late = || format!("The body must arrive within {} s.", BODY_TIMEOUT.as_secs());
        // The timer is only made for a body that is not there yet.
        tokio::select! {
            biased;
            body = read => body,
            () = async { tokio::time::sleep(BODY_TIMEOUT).await } => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, late())),
        }
    }

    /// What a body of `length` bytes needs beyond the share that it was read with.
    pub fn share_to_parse(&self, bulk: Bulk, length: usize) -> Result<Share, ApiError> {
        let more = (bulk.bytes() / SWELLING).saturating_sub(length.max(SMALL_BODY));
        Ok(vec![take(&self.bodies, more)?])
    }

    /// A large reply keeps its share until its last byte is written.
    pub async fn hold_reply(&self, reply: Response) -> Result<Response, ApiError> {
        struct Held {
            bytes: Bytes,
            _share: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        let length = usize::try_from(reply.body().size_hint().lower()).unwrap_or(usize::MAX);
        if length <= SMALL_REPLY {
            return Ok(reply);
        }
        let (_share, (head, body)) = (take(&self.replies, length.min(REPLY_BYTES))?, reply.into_parts());
        let bytes = body.collect().await.map_err(|_| CommandError::Busy)?.to_bytes();
        Ok(Response::from_parts(head, Bytes::from_owner(Held { bytes, _share }).into()))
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

fn take(room: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, CommandError> {
    let share = u32::try_from(bytes).ok().and_then(|bytes| room.clone().try_acquire_many_owned(bytes).ok());
    share.ok_or(CommandError::Busy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn replies_that_are_not_taken_keep_out_large_ones_alone() {
        let room = Room { replies: Arc::new(Semaphore::new(SMALL_REPLY * 3)), ..Room::default() };
        let reply = async |length| room.hold_reply(Response::new(vec![0; length].into())).await;
        let untaken = reply(SMALL_REPLY * 2).await.unwrap();
        assert_eq!(reply(SMALL_REPLY * 2).await.unwrap_err().status, 503);
        assert!(reply(SMALL_REPLY).await.is_ok());
        drop(untaken);
        assert!(reply(SMALL_REPLY * 2).await.is_ok());
    }

    #[test]
    fn a_short_body_of_many_objects_counts_as_a_long_one() {
        let json = format!("[{}]", vec!["{}"; 99_000].join(","));
        let (room, bulk) = (Room::default(), Bulk::of(json.as_bytes()).unwrap());
        let shares: Vec<_> = (0..50).map_while(|_| room.share_to_parse(bulk, json.len()).ok()).collect();
        assert_eq!(shares.len(), 4);
    }
}
