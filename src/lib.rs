//! Load balancers as a service. The product is the `lbaasd` binary and its HTTP APIs: what this
//! library exports is for this package's own binaries and tests, and may change at any time.
#![cfg_attr(test, allow(clippy::unwrap_used, clippy::expect_used))]

mod io;

#[doc(hidden)]
pub use io::real::{
    commands::ClientCommand,
    config::Config,
    generate::Generate,
    import::{Import, import},
    log::LogWriter,
    service::{agent, attach, backup, copy_store, doctor, purge, restore, serve},
};
#[cfg(feature = "sim")]
#[doc(hidden)]
pub use io::{http::every_route, sim};
