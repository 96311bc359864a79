use lbaasd_core::lease::{FencingToken, Swap, Swapped};
use lbaasd_core::state::{Change, Records};

/// Makes the plugin's records durable.
pub trait Store: Send + 'static {
    /// A store that controllers share is read, and from then on written, only while its lease bears `fence`.
    /// One that a single controller holds has no lease, and is given none.
    fn load(&mut self, fence: Option<FencingToken>) -> impl Future<Output = anyhow::Result<Records>> + Send;

    /// For a standby: reads what has changed since the last call, so that [`Self::load`] has less to read. It needs no
    /// lease, and may be dropped at any point. Returns how many records it holds.
    fn update_cache(&mut self) -> impl Future<Output = anyhow::Result<usize>> + Send {
        std::future::ready(Ok(0))
    }

    /// Applies all the changes, in order, or none.
    fn commit(&mut self, changes: Vec<Change>) -> impl Future<Output = Result<(), CommitError>> + Send;
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("nothing was written: {0}")]
    Failed(String),
    #[error("nothing was written: this controller has lost the lease")]
    Deposed,
    #[error("it is not known whether anything was written: {0}")]
    Unknown(String),
}

/// Keeps the lease of a store that controllers share.
pub trait LeaseStore: Send + 'static {
    /// What the log calls it.
    const NAME: &str = "the database";

    /// With no swap it only reads. One that changes the fence waits for the commits that are under way.
    fn swap(&mut self, swap: Option<Swap>) -> impl Future<Output = Result<Swapped, LeaseError>> + Send;
}

#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    /// The swap may have been made, or still be.
    #[error("{0}")]
    Unreachable(String),
    /// Waiting would not help.
    #[error("{0}")]
    Refused(String),
}

/// A record as it is stored: its kind, its id and its JSON.
pub type RawRow = [String; 3];
