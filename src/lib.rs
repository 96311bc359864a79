//! Load balancers as a service. The product is the `lbaasd` binary and its HTTP APIs: what this
//! library exports is for this package's own binaries and tests, and may change at any time.
#![cfg_attr(test, allow(clippy::unwrap_used, clippy::expect_used))]

mod cli;
mod daemon;
mod entry;
mod io;

#[doc(hidden)]
pub use cli::{ClientCommand, Generate, Import, import};
#[doc(hidden)]
pub use daemon::{
    agent, attach,
    backup::{backup, restore},
    config::Config,
    copy_store, doctor,
    log::LogWriter,
    purge, serve,
};
#[doc(hidden)]
pub use entry::main;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub use io::{http::every_route, sim};
