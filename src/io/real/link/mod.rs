//! What carries a link between a controller and an agent.

pub mod channel;
pub mod tls;
