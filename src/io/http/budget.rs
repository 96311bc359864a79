//! What requests may take of the process at once, and each project of that. Beyond it they get 503.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use http_body_util::BodyExt;
use lbaasd_core::model::{JsonSize, ProjectId};
use tokio::time::sleep;

use super::ApiError;
use crate::io::controller::CommandError::Busy;
use crate::io::shares::{Share, Shares, in_turn};

pub const LARGEST_BODY: usize = 8 << 20;
/// A body this small takes no share, so that large ones cannot keep the rest out.
pub const SMALL_BODY: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A body that swells more than this when parsed counts as a longer one.
const SWELLING: usize = 20;
/// Of a project's large replies that their clients have yet to take.
const REPLY_BYTES: usize = 64 << 20;
const SMALL_REPLY: usize = 64 << 10;
/// A project's reads of many records. All projects' run one at a time, on a thread of their own.
const WAITING_SCANS: usize = 16;
const SHORT_SCAN: usize = 2_000;
/// So many projects can each take all of their share.
const SHARES: usize = 4;

/// The requests that have no token count as one project.
type Owner = Option<ProjectId>;

/// Each request has a handle of its own, in its extensions.
#[derive(Clone)]
pub struct RequestBudget {
    owner: Arc<OnceLock<ProjectId>>,
    bodies: Shares<Owner>,
    replies: Shares<Owner>,
    waiting_scans: Shares<Owner>,
    running_scan: Shares<Owner>,
}

impl Default for RequestBudget {
    fn default() -> Self {
        let [bodies, replies, waiting_scans] =
            [LARGEST_BODY, REPLY_BYTES, WAITING_SCANS].map(|each| Shares::new(each * SHARES, each));
        Self { owner: Arc::default(), bodies, replies, waiting_scans, running_scan: Shares::new(1, 1) }
    }
}

impl RequestBudget {
    pub fn for_a_request(&self) -> Self {
        Self { owner: Arc::default(), ..self.clone() }
    }

    pub fn charge_to(&self, project: &ProjectId) {
        self.owner.get_or_init(|| project.clone());
    }

    fn take(&self, from: &Shares<Owner>, amount: usize) -> Result<Share, ApiError> {
        from.try_take(&self.owner.get().cloned(), amount).ok_or(Busy.into())
    }

    pub async fn read_body(&self, mut body: Body, largest: usize) -> Result<(Bytes, Vec<Share>), ApiError> {
        let read = async {
            let mut kept = Some((Vec::new(), Vec::new()));
            let mut length = 0;
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| ApiError::bad_request("The body was cut short."))?;
                let data = frame.into_data().unwrap_or_default();
                length += data.len();
                if length > largest {
                    let message = format!("The body must be at most {largest} bytes.");
                    return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
                }
                // One that has no room is still read to its end, or its client would never see the answer.
                kept = kept.and_then(|(mut bytes, mut shares)| {
                    if length > SMALL_BODY {
                        shares.push(self.take(&self.bodies, data.len()).ok()?);
                    }
                    bytes.extend_from_slice(&data);
                    Some((bytes, shares))
                });
            }
            kept.map(|(bytes, shares)| (bytes.into(), shares)).ok_or(Busy.into())
        };
        // The timer is only made for a body that is not there yet.
        let late = async {
            sleep(BODY_TIMEOUT).await;
            let message = format!("The body must arrive within {} s.", BODY_TIMEOUT.as_secs());
            ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
        };
        tokio::select! {
            biased;
            body = read => body,
            error = late => Err(error),
        }
    }

    /// What a body of `length` bytes needs beyond the shares that it was read with.
    pub fn share_to_parse(&self, bulk: JsonSize, length: usize) -> Result<Option<Share>, ApiError> {
        let more = (bulk.bytes() / SWELLING).checked_sub(length.max(SMALL_BODY));
        more.map(|more| self.take(&self.bodies, more)).transpose()
    }

    /// A large reply keeps its share until its last byte is written.
    pub async fn hold_reply(&self, reply: Response) -> Result<Response, ApiError> {
        struct Held {
            bytes: Bytes,
            _share: Share,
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
        let _share = self.take(&self.replies, length.min(REPLY_BYTES))?;
        let (head, body) = reply.into_parts();
        let bytes = body.collect().await.map_err(|_| Busy)?.to_bytes();
        Ok(Response::from_parts(head, Bytes::from_owner(Held { bytes, _share }).into()))
    }

    /// Runs a read that goes through `records` records. A long one must not hold up other requests.
    pub fn scan<T: Send + 'static>(
        &self,
        records: usize,
        read: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> impl Future<Output = Result<T, ApiError>> {
        // Boxed, so that the rest is not compiled again for each read.
        self.scan_boxed(records, Box::new(read))
    }

    async fn scan_boxed<T: Send + 'static>(
        &self,
        records: usize,
        read: Box<dyn FnOnce() -> Result<T, ApiError> + Send>,
    ) -> Result<T, ApiError> {
        if records <= SHORT_SCAN {
            return read();
        }
        let _waiting = self.take(&self.waiting_scans, 1)?;
        let turn = self.running_scan.take(&self.owner.get().cloned(), 1).await.ok_or(Busy)?;
        in_turn(turn, read).await.map_err(|_| Busy)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn replies_that_are_not_taken_keep_out_only_their_projects_large_ones() {
        let budget =
            RequestBudget { replies: Shares::new(SMALL_REPLY * 9, SMALL_REPLY * 3), ..RequestBudget::default() };
        let reply = async |project: &str, length| {
            let budget = budget.for_a_request();
            budget.charge_to(&project.parse().unwrap());
            budget.hold_reply(Response::new(vec![0; length].into())).await
        };
        let untaken = reply("a", SMALL_REPLY * 2).await.unwrap();
        assert_eq!(reply("a", SMALL_REPLY * 2).await.unwrap_err().status, 503);
        assert!(reply("a", SMALL_REPLY).await.is_ok() && reply("b", SMALL_REPLY * 2).await.is_ok());
        drop(untaken);
        assert!(reply("a", SMALL_REPLY * 2).await.is_ok());
    }

    #[test]
    fn a_short_body_of_many_objects_counts_as_a_long_one() {
        let json = format!("[{}]", vec!["{}"; 99_000].join(","));
        let budget = RequestBudget::default();
        let bulk = JsonSize::of(json.as_bytes()).unwrap();
        let shares: Vec<_> = (0..50).map_while(|_| budget.share_to_parse(bulk, json.len()).ok()).collect();
        assert_eq!(shares.len(), 2);
    }
}
