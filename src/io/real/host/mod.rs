//! Linux itself: namespaces, links, routes, sysctls and processes.

pub mod ceilings;
pub mod drift;
pub mod links;
pub mod namespace;
pub mod netlink;
pub mod notices;
pub mod privileges;
pub mod process;
pub mod programs;
pub mod routing;
pub mod scheduling;
pub mod sysctls;
pub mod users;
