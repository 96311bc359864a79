//! The bugs that a run can switch on in the product. `sim-tests/planted.toml` says what must catch each.

use std::cell::Cell;

enum_with_all! {
    Bug {
        // The API's rules
        /// A refused command leaves what it had done so far.
        RefusalKeepsItsChanges,
        QuotaAllowsOneMore,
        /// A new pool becomes the default of a listener of another load balancer.
        PoolTakesAForeignListener,
        /// A new pool becomes the default of a listener that has one.
        PoolReplacesADefault,
        /// A new pool becomes the default of a listener whose protocol it does not fit.
        PoolFitsAnyListener,
        /// A change to a whole tree leaves the listeners that it does not list.
        TreeKeepsUnlistedListeners,
        /// A create that comes again with its `Idempotency-Key` is taken for a new one.
        RepeatedCreateRunsAgain,
        CredentialHasAllItsUsersRoles,

        // Specs
        FlavorIsIgnored,
        /// Every member is sent its requests on one and the same port.
        MembersGetTheWrongPort,
        AllowedCidrsAreDropped,
        NamespaceGetsNoRoutes,
        HostRoutesAreDropped,
        /// A security group's rule lets in every client, whatever its remote prefix.
        RuleAdmitsAnyClient,
        /// An order goes out without the certificates that its spec names.
        OrderLacksItsSecrets,

        // Scheduling and moves
        CapacityIsIgnored,
        PairOnOneHost,
        /// When a single turns into a pair, the new copy does not wait for the old one to win the VIPs.
        SecondCopyStartsAtOnce,
        /// When a pair turns into a single, one copy stops keepalived while the other may still run.
        StandbyOutlivesThePair,
        /// A host with no bridge mapping for the physical network is given a copy.
        UnmappedHostFits,
        /// A host whose tunnel cannot carry the network's largest packets is given a copy.
        NarrowTunnelFits,
        /// Only a disabled host is cleared, and not a dead one.
        DeadHostKeepsItsLoadBalancers,
        /// A copy is moved for its agent's silence, although witnesses reach it.
        MoveACopyThatServes,
        /// A host that is cut off from a network keeps its copies for as long as its agent is well.
        StayOnACutOffHost,
        /// A controller that has just started gives hosts up without a pause.
        MoveRightAfterAStart,
        MoveWhenAllFallSilent,
        /// Hosts that died long ago count as having fallen silent together with the next.
        LongDeadHostsHoldMovesBack,
        /// A move takes the old copy down before the new one is ready.
        HandOverAtOnce,
        /// A floating IP does not follow its VIP to another host.
        FloatingIpStaysBehind,

        // Orders and reports
        /// A report counts for the awaited order, whichever order it is about.
        AcceptAStaleReport,
        /// A write that came while an order was in flight is not sent after the report.
        SkipTheFoldedChange,
        /// A change of security groups is ACTIVE before the L2 agent has loaded their rules.
        ActiveBeforeFiltered,
        /// A pair is ACTIVE as soon as one copy has a change.
        ActiveAfterOneCopy,
        /// The copy that a move has replaced is taken for gone, although it still serves.
        OldCopyIsForgotten,
        /// An old copy that still answers on a physical network counts as gone.
        SecondAnswerIsIgnored,
        /// An inventory is believed by generation, without the digest.
        TrustTheGenerationAlone,
        /// An inventory that is in step is still answered with orders.
        ResendAtEveryResync,
        /// An agent obeys an order whatever its version, and a restored controller does not outrank it.
        AcceptAnOlderOrder,
        /// The controller does not rise above the epoch that an agent has seen.
        KeepTheEpochAfterARestore,
        /// A starting controller sets no deadline for what is pending.
        NoDeadlineAfterARestart,
        /// A link forgets the earlier parts of a long message.
        ActOnTheLastPartAlone,
        /// What the store has never heard of is removed from its host.
        RemoveOrphans,
        /// A tombstone is forgotten when its host returns, without telling the host.
        TombstoneIsNeverSent,
        /// A tombstone does not keep its addresses.
        FreeAnAddressEarly,
        /// A member subnet's port is freed by the first report, not by the one that drops it.
        FreeAMemberPortEarly,

        // ACME and names
        OrdersHaveNoPause,
        CertificatesAreNotRenewed,
        /// The listener on port 80 is not told the hosts that the authority will ask about.
        ChallengesAreNotAnswered,
        /// A member stays after its name has lost its address.
        OldAddressesStay,

        // Counters and logs
        /// An agent's empty first reading clears what was already counted.
        CountAgainAfterAnAgentRestart,
        ShowUnsavedCounters,
        /// A load balancer's counters stay in the store after it is deleted.
        LeakTheTrafficRecord,
        /// An observation without lines replaces the access log.
        InventoryWipesTheAccessLog,
        /// An agent reports none of the errors that members give their clients.
        ErrorsAreNotReported,
        ErrorsNeverClear,
        /// The only host on a LAN hears nothing from its gateway any more, and its load balancers are SERVING.
        SilentGatewayIsIgnored,
        /// A listener whose port the VIP's security groups do not open is SERVING.
        ClosedPortIsServing,
        /// Inside OpenStack, a listener is NOT_SERVING for want of a rule that only Neutron has.
        NeutronsGroupsSeemClosed,

        // Commits and the lease
        ReplyBeforeCommit,
        /// A failed commit answers 503, and the change stays in memory.
        KeepStateAfterAFailedCommit,
        UnknownCommitTakenForFailed,
        /// A leader that stood still answers reads until its loop has noticed.
        ReadWithoutTheLease,
        /// A controller takes the lease over while its holder may still serve.
        TakeOverWithinTheTerm,
        /// A standby takes over with records that the last leader had deleted.
        CacheKeepsDeletedRecords,

        // The load-balancer agent
        ActiveBeforeWired,
        /// It does not try again after a failure.
        ForgetARetry,
        /// A proxy that dies waits for the next resync.
        IgnoreADeadProxy,
        /// A starting agent stops the proxy that it finds, and starts its own.
        RestartInsteadOfAdopting,
        /// After an interrupted change, the last good configuration is taken for the running one.
        TrustAnInterruptedChange,
        /// The runtime API is not told about removed members.
        TuneForgetsRemovals,
        /// A running haproxy keeps the old weights of a policy's pools.
        NewWeightsAreNotSent,
        /// A member that fails the agent's own check stays in the rules.
        DownMemberKeepsItsFlows,
        /// An order that cannot be saved ends the job, so a dead proxy waits for room on the disk.
        UnsavedOrderHoldsUpARestart,
        /// An agent whose link breaks removes what it holds.
        RemoveEverythingWithoutAController,
        /// An agent without a controller keeps a copy that it hears was replaced.
        IgnoreANotice,
        /// A witness does not say that its uplink has no carrier.
        LostCarrierIsNotReported,
        /// Once an old copy has gone, the LAN's switch is not told again where its port is.
        SwitchKeepsTheOldCopy,
        /// An active copy has no higher priority than a standby.
        StandbyWinsByItsAddress,
        /// What was changed by hand in a namespace stays so.
        DriftIsNotMended,

        // The L2 agent
        /// A port is plugged into the first bridge that the host has.
        PortOnTheWrongBridge,
        /// A port keeps the first filter that it was given.
        FilterIsNeverRenewed,
        /// While a port has a successor, its traffic goes to both hosts.
        FloodAMovingPort,
        /// Other hosts go on listening to a host that has lost a port.
        StaleHostIsNotFenced,
        OneSwitchTaskAtATime,
        /// Hosts hear of a machine's new port only at their next resync.
        MachinesPortIsNotSent,

        // Inside OpenStack
        /// A host is sent its order before Neutron has bound and opened the ports.
        OrderBeforeNeutron,
        /// A call to Neutron that got no answer is taken to have had no effect.
        TrustAnUnansweredCall,
        /// The ports of a request that is still under way are deleted as unused.
        ForgetAnOpenIntent,
        /// A new port is kept although Neutron gave it the address of a VIP whose port was deleted.
        NewPortKeepsALostVip,
        /// A caller's own port, which a late call has bound to a host again, is not given back again.
        LateBindingStays,
        /// The port of a pair's VIP, which no host has, is left enabled.
        UnboundPortIsEnabled,
        /// A change turns ACTIVE once its host has plugged the ports in.
        ActiveBeforeTheCloudWires,
        /// After a move, the old copy is removed as soon as Neutron has been told.
        OldCopyGoesBeforeWiring,
        /// A load balancer stays ACTIVE although a port of it is lost or down.
        BrokenPortStaysActive,
        /// A load balancer stays on a host on which Neutron cannot bind its ports.
        StayWhereBindingFails,
        /// Nothing is done about a port that is bound and plugged in, and that Neutron still shows as DOWN.
        DownPortIsLeftAlone,

        // BGP
        /// A copy's routes are announced before it is built.
        RoutesComeBeforeTheCopy,
        /// A copy that has lost its haproxy or its link keeps its routes while it is mended.
        BrokenCopyStaysAnnounced,
        /// A copy is announced although haproxy has refused all its listeners.
        RefusedCopyIsAnnounced,
        /// A listener that haproxy has never loaded on a copy counts as running there.
        LeftOutPartSeemsLoaded,
        /// A copy is withdrawn although haproxy refuses its listener on the copy that replaces it.
        OldCopyGoesDespiteARefusal,
        /// A copy is removed as soon as another has been placed to take over from it.
        OldCopyGoesBeforeItIsWithdrawn,
        /// A copy whose host has lost its sessions counts as serving.
        LostSessionIsIgnored,
        /// An agent that has used its credit is given no more, so its counters stand still.
        CreditIsNeverRenewed,
        /// A proxy keeps its first size, whatever its load.
        ProxyNeverGrows,
        BusyProxyKeepsAShortSlice,
        /// An agent that starts takes a proxy that has grown for drift, and reloads it.
        RestartedAgentShrinksAProxy,
    }
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

impl Bug {
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}

pub fn planted_bug() -> Option<Bug> {
    PLANTED.get()
}

/// For every later run that this thread starts.
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}
