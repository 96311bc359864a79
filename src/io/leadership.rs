//! The lease's loop. It runs beside the controller's, so that a long load or commit costs no lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use lbaasd_core::lease::{Candidate, FencingToken, Term};
use lbaasd_core::time::Uptime;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::store::{LeaseError, LeaseStore};

/// A monotonic clock. The simulation gives each controller one with a rate of its own.
pub type Stopwatch = Arc<dyn Fn() -> Uptime + Send + Sync>;

/// No wait is shorter, so that a swap that is lost again and again does not spin.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
struct LeaseState {
    term: Option<Term>,
    /// Whether the last swap was answered.
    in_touch: bool,
    /// Another holds the lease, and accepts agents at this address if at any.
    other: Option<Option<String>>,
}

enum LeaseRequest {
    GiveUp(i64, Duration),
    Leave,
}

/// A controller's view of the lease.
#[derive(Clone)]
pub struct Leadership {
    standing: watch::Receiver<LeaseState>,
    wishes: mpsc::UnboundedSender<LeaseRequest>,
    /// The epoch in which the controller last began to load.
    epoch: Arc<AtomicI64>,
    now: Stopwatch,
}

impl Leadership {
    /// The loop ends after [`Self::leave`], or when the database refuses this controller.
    pub fn start(
        store: impl LeaseStore,
        candidate: Candidate,
        now: Stopwatch,
    ) -> (Self, impl Future<Output = anyhow::Result<()>> + Send) {
        let (publisher, standing) = watch::channel(LeaseState::default());
        let (wishes, wished) = mpsc::unbounded_channel();
        let leadership = Self { standing, wishes, epoch: Arc::default(), now: now.clone() };
        (leadership, campaign(store, candidate, now, publisher, wished))
    }

    pub fn epoch(&self) -> i64 {
        self.epoch.load(Ordering::SeqCst)
    }

    /// What is left, at this very moment, of the term in which the store was loaded.
    pub fn time_left(&self) -> Option<Duration> {
        let term = self.standing.borrow().term.filter(|term| term.fence.epoch == self.epoch())?;
        Some(term.until.since((self.now)())).filter(|left| !left.is_zero())
    }

    pub async fn lost(&self) {
        let mut standing = self.standing.clone();
        while let Some(left) = self.time_left() {
            tokio::select! {
                biased;
                Ok(()) = standing.changed() => {}
                () = sleep(left.max(SHORTEST_WAIT)) => {}
            }
        }
    }

    /// Ends the present term, leaves the lease to others for `pause`, and waits for a term with a new epoch.
    pub async fn next_term(&self, pause: Duration) -> FencingToken {
        let spent = self.epoch();
        let mut standing = self.standing.clone();
        drop(self.wishes.send(LeaseRequest::GiveUp(spent, pause)));
        let is_new = |standing: &LeaseState| standing.term.is_some_and(|term| term.fence.epoch > spent);
        let term = standing.wait_for(is_new).await.ok().and_then(|standing| standing.term);
        let Some(Term { fence, .. }) = term else { return std::future::pending().await };
        self.epoch.store(fence.epoch, Ordering::SeqCst);
        fence
    }

    /// Stops serving, and releases the lease so that another need not wait for it.
    pub async fn leave(&self) {
        drop(self.wishes.send(LeaseRequest::Leave));
        self.wishes.closed().await;
    }

    /// Where the controller that leads accepts agents, unless it is this one.
    pub fn leaders_address(&self) -> Result<String, &'static str> {
        let other = self.standing.borrow().other.clone();
        other.ok_or("no controller leads")?.ok_or("the controller that leads has no --agent-listen")
    }

    pub fn why_not_serving(&self) -> &'static str {
        match *self.standing.borrow() {
            LeaseState { in_touch: false, .. } => "This controller cannot reach its database.",
            LeaseState { other: Some(_), .. } => "This controller stands by. Another one leads.",
            _ => "This controller does not lead just now.",
        }
    }
}

async fn campaign<S: LeaseStore>(
    mut store: S,
    mut candidate: Candidate,
    now: Stopwatch,
    publisher: watch::Sender<LeaseState>,
    mut wishes: mpsc::UnboundedReceiver<LeaseRequest>,
) -> anyhow::Result<()> {
    let mut leaving = false;
    let mut last_event = String::new();
    loop {
        let swap = candidate.propose(now());
        // This controller must have stopped serving before a release is sent.
        publisher.send_modify(|standing| standing.term = candidate.term());
        match store.swap(swap).await {
            Ok(swapped) => {
                let lease = swapped.present.clone();
                candidate.learn(now(), swapped);
                let other = (lease.holder.is_some() && !candidate.is_holder()).then_some(lease.address);
                let event = match (candidate.term(), &other) {
                    (Some(_), _) => format!("leading, in epoch {}", lease.epoch),
                    (_, Some(Some(address))) => format!("standing by: the controller at {address} has the lease"),
                    (_, Some(None)) => "standing by: another controller has the lease".into(),
                    (None, None) => String::new(),
                };
                if std::mem::replace(&mut last_event, event) != last_event && !last_event.is_empty() {
                    tracing::info!("{last_event}");
                }
                publisher.send_replace(LeaseState { term: candidate.term(), in_touch: true, other });
            }
            Err(LeaseError::Refused(reason)) => anyhow::bail!(reason),
            Err(LeaseError::Unreachable(_)) if leaving => return Ok(()),
            Err(LeaseError::Unreachable(reason)) => {
                if std::mem::replace(&mut last_event, reason) != last_event {
                    tracing::warn!("waiting for {}: {last_event}", S::NAME);
                }
                publisher.send_modify(|standing| standing.in_touch = false);
            }
        }
        if leaving && !candidate.is_holder() {
            return Ok(());
        }
        loop {
            tokio::select! {
                biased;
                Some(wish) = wishes.recv() => match wish {
                    LeaseRequest::GiveUp(epoch, pause) => candidate.give_up(now(), epoch, pause),
                    LeaseRequest::Leave => {
                        leaving = true;
                        candidate.leave(now());
                    }
                },
                () = sleep(candidate.due().since(now()).max(SHORTEST_WAIT)) => break,
            }
        }
    }
}
