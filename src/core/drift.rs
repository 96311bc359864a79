//! Drift: the ways in which something that lbaasd made can come to differ from how it was made.

use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    Sysctls,
    /// `lo` is down, or has other addresses than the kernel gave it.
    Loopback,
    /// A route that the kernel makes for an address is missing.
    MissingRoutes,
    /// A route that is neither the kernel's nor of the kind that lbaasd adds.
    ForeignRoutes,
    /// What `ip rule` lists.
    RoutingRules,
    Nftables,
    Mtu,
    Mac,
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sysctls => "changed sysctls",
            Self::Loopback => "a changed loopback link",
            Self::MissingRoutes => "missing routes",
            Self::ForeignRoutes => "foreign routes",
            Self::RoutingRules => "changed routing rules",
            Self::Nftables => "changed nftables rules",
            Self::Mtu => "a changed MTU",
            Self::Mac => "a changed MAC",
        })
    }
}

/// Completes "Mend ...".
pub fn in_words(drift: &BTreeSet<Drift>) -> String {
    drift.iter().map(Drift::to_string).collect::<Vec<_>>().join(" and ")
}
