//! What a run tells about itself: the rare situations that it reached, and its trace.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use lbaasd_core::enum_with_all;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

enum_with_all! {
    /// Something that the simulation exists to provoke. A suite that never reaches one fails.
    Situation {
        // Clients
        WriteRefused,
        WriteNotStored,
        UnknownWriteTookEffect,
        UnknownWriteWasLost,
        WritesSharedACommit,
        WriteWhilePending,
        QuotaMet,
        CreateRepeated,
        TenantKeptOut,
        RequestRejected,
        RequestRedirected,
        RequestAnsweredByAPolicy,
        MemberReachedOnItsSubnet,
        HostRouteTaken,
        // The controller
        CrashBeforeCommit,
        CrashBetweenCommitAndSend,
        CommitFailed,
        CommitOutcomeUnknown,
        DiskFull,
        BackupRestored,
        DatabaseEmptied,
        EpochRaisedForAgent,
        StaleReport,
        InventoryAskedFor,
        ChangesFoldedIntoOneOrder,
        ErrorHealed,
        WaitedForAnAgent,
        DeletedIntoTombstone,
        OrphanListed,
        OrphanPurged,
        AddressHeldByLeftover,
        DriftReopenedALoadBalancer,
        // Several controllers
        LeaseTakenOver,
        LeaseTakenAgain,
        TookOverFromACache,
        LeaseReleased,
        CommitFencedOff,
        CommitLandedLate,
        PausedLeaderWasReplaced,
        CallsLeftWithAnOldLeader,
        // Many hosts
        EveryHostObjected,
        HandedOver,
        MoveCalledOff,
        MovesHeldBack,
        ChangeWaitedForASilentAgent,
        MovedForItsDeadProxy,
        StaleCopyToldByAPeer,
        StandbyWasCutBriefly,
        OldAgentServed,
        AgentDeleted,
        StaleHostFenced,
        ProbeKeptAPortDown,
        ProbeLetAPortUp,
        StandbyTookOver,
        SplitPairHealed,
        TopologyChangedUnderWatch,
        RouterLeftAHost,
        FloatingIpServed,
        VipFiltered,
        PortOvertookAStuckOne,
        // Inside OpenStack
        CrashAfterCloudCall,
        CloudActedLate,
        PortBroughtFromTheCloud,
        PairMadeInTheCloud,
        // ACME and names
        RenewedByAnOrder,
        OldCertificateOutlastedAFailure,
        MembersOutlastedAFailedLookup,
        // LBaaS v1
        VipMovedToAnotherPool,
        MemberMovedToAnotherPool,
        V1VipServed,
        // Agents
        CrashBetweenSteps,
        AdoptionAfterRestart,
        OrderUnreadable,
        OrderNotSaved,
        RebuiltAfterReboot,
        ProxyRestarted,
        ProxyRestartedWithoutController,
        NamespaceRenamed,
        NamespaceMended,
        HungProxyKilled,
        SecretDelivered,
        ProbedMemberLeftOut,
        PolicyServed,
        FlavorServed,
        ProxyGrew,
        ProxyShrank,
        AdditionalVipServed,
        MemberDrained,
        StepFailed,
        StepHung,
        StepHalfDone,
        InterruptedChangeRedone,
        Reloaded,
        UpdatedWithoutReload,
        WeightsChangedWithoutReload,
        LingeringMemberReturned,
        CertificateRenewed,
        HealthPushed,
        PartSetAside,
        MemberPortUnplugged,
        MemberShownDown,
        FailingMemberNamed,
        AccessLogKept,
        OldCopyAnsweredOnTheLan,
        LostCarrierNamed,
        MachineFollowedAMove,
    }
}

thread_local! {
    static REACHED: RefCell<BTreeMap<Situation, u64>> = const { RefCell::new(BTreeMap::new()) };
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn reach(situation: Situation) {
    tracing::debug!("reached {situation:?}");
    REACHED.with_borrow_mut(|reached| *reached.entry(situation).or_default() += 1);
}

pub fn reach_if(condition: bool, situation: Situation) {
    if condition {
        reach(situation);
    }
}

pub fn take_reached() -> BTreeMap<Situation, u64> {
    REACHED.take()
}

/// Simulated time since this thread's run began.
pub fn elapsed() -> Duration {
    ELAPSED.get()
}

pub fn set_elapsed(time: Duration) {
    ELAPSED.set(time);
}

/// Prints the product's own logs and the simulation's, stamped with simulated time.
pub fn trace_to_stdout() {
    let stamp: fn(&mut Writer<'_>) -> std::fmt::Result = |out| write!(out, "{:7.2}", elapsed().as_secs_f64());
    let format =
        tracing_subscriber::fmt::layer().with_timer(stamp).with_target(false).with_level(false).with_ansi(false);
    let ours = Targets::new().with_target("lbaasd", tracing::Level::DEBUG);
    tracing_subscriber::registry().with(format.log_internal_errors(false)).with(ours).init();
}
