use crate::core::state::{Change, Records};

/// Makes the plugin's records durable.
pub trait Store: Send + 'static {
    fn load(&mut self) -> impl Future<Output = anyhow::Result<Records>> + Send;

    /// Applies all the changes, in order, or none.
    fn commit(&mut self, changes: Vec<Change>) -> impl Future<Output = Result<(), CommitError>> + Send;
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("nothing was written: {0}")]
    Failed(String),
    #[error("it is not known whether anything was written: {0}")]
    Unknown(String),
}
