//! What keeps tenants from each other and from the host: limits on their processes, and on where their packets go.

mod filters;
mod hangs;
mod load;
mod network;
mod processes;
mod sizes;
mod stalls;
