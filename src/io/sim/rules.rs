//! The promises that a run is held to.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub enum Rule {
    /// No acknowledged write is lost, and a refused one changes nothing.
    AnswersMatchTheModel,
    NoAddressIsGivenOutTwice,
    ActiveWasApplied,
    RequestsMatchTheModel,
    HostsTakeWhatFits,
    MachinesReachTheirVips,
    VersionsNeverGoBackwards,
    CountersNeverFall,
    CountersAreTrue,
    /// A member that fails its clients is named, and no longer once it has stopped.
    ErrorsAreShown,
    AccessLogsStay,
    ServingNeverStops,
    EveryWaitHasADeadline,
    DeadProxiesAreRestarted,
    /// A proxy grows under a surge unless its flavor names its size, stays so while that lasts, and then shrinks.
    /// It has a short time slice unless it is busy.
    SizeFollowsLoad,
    OneHolder,
    NetworksAreKeptApart,
    OneTenantDelaysNoOther,
    SurvivesItsHost,
    SilenceMovesNothing,
    StaleCopiesStop,
    ActiveKeepsItsVips,
    StatusIsTrue,
    OldAgentsGetNothingNew,
    NamesAreFollowed,
    CertificatesAreKept,
    OrdersKeepTheirLimits,
    /// An application credential gives its own roles, and nothing once it is revoked.
    CredentialsKeepTheirLimits,
    /// No two controllers both commit, or both answer reads.
    OneLeader,
    AnotherTakesOver,
    Converges,
    /// What was changed by hand is put back.
    DriftIsMended,
    SettledIsQuiet,
    NothingLeaks,
    NothingPanics,
    CloudAnswersAreClear,
    CloudMatchesTheApi,
    NothingLeaksInTheCloud,
    /// A host announces a copy that cannot serve only until its agent has seen the damage.
    OnlyWhatServesIsAnnounced,
    /// With no fault, the router has a way to each copy that the API shows, and each is as the API says.
    EveryVipIsAnnounced,
    /// Throughout a drain the router has a way to the VIP, and every way that it has leads to a copy that serves.
    DrainsLoseNoRoute,
    NothingStaysAnnounced,
    /// A generated scenario makes enough calls, over enough time, to count.
    RunsLongEnough,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

pub type Checked<T> = Result<T, Violation>;

impl Rule {
    /// These are checked in a run of their own.
    pub fn is_about_the_cloud(self) -> bool {
        matches!(self, Self::CloudAnswersAreClear | Self::CloudMatchesTheApi | Self::NothingLeaksInTheCloud)
    }

    /// So are these.
    pub fn is_about_bgp(self) -> bool {
        (Self::OnlyWhatServesIsAnnounced..=Self::NothingStaysAnnounced).contains(&self)
    }

    pub fn broken(self, detail: impl Into<String>) -> Violation {
        Violation { rule: self, detail: detail.into() }
    }

    pub fn holds(self, holds: bool, detail: impl FnOnce() -> String) -> Checked<()> {
        if holds { Ok(()) } else { Err(self.broken(detail())) }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// An error that the simulation did not plan.
impl From<anyhow::Error> for Violation {
    fn from(error: anyhow::Error) -> Self {
        Rule::NothingPanics.broken(format!("{error:#}"))
    }
}
