//! The faults that a step can bring about.

use lbaasd_core::enum_with_all;

use crate::io::sim::workload::Intent;

enum_with_all! {
    Fault {
        Partition,
        /// The host's messages are lost, and the controller's arrive.
        PartitionFromHost,
        PartitionToHost,
        /// Nothing arrives, until everything does.
        Stall,
        Delay,
        /// Every link is broken, again and again.
        ReconnectStorm,
        /// A partition that also cuts the host from the other hosts, and from the LAN.
        IsolateHost,
        /// Nothing of the VIPs' network reaches the host. Its link to the controller is another.
        CutFromNetwork,
        /// A host is silent for just long enough to be given up, comes back, and does so again.
        Flapping,
        AllHostsSilent,
        DeleteAgent,
        CrashController,
        CrashAgent,
        RebootHost,
        PauseController,
        PauseAgent,
        JumpClocks,
        FullDisk,
        ReadOnlyDisk,
        /// A host can save no order and no wiring.
        FullHostDisk,
        /// An agent restarts, and cannot read one of its orders.
        DamageOrder,
        TakeBackup,
        RestoreBackup,
        EmptyDatabase,
        KillProxy,
        KillKeepalived,
        HangProxy,
        /// On every host, as after an upgrade, haproxy refuses some configurations that it took before.
        FussyProxy,
        DeleteNamespace,
        DeleteLink,
        /// Somebody changes a route, an address, a sysctl, a rule or an MTU by hand.
        Tamper,
        /// Some members start or stop failing their checks.
        FlipMemberHealth,
        /// Some members answer 503 or refuse connections, which their checks do not notice.
        MembersFailClients,
        /// A proxy has thousands of clients, who keep all its threads busy.
        Surge,
        /// What a controller sends to the database arrives only when this ends.
        CutFromDatabase,
        DatabaseDown,
        /// The clock that times a controller's lease runs up to 5% fast or slow from now on.
        SkewClock,
    }
}

impl Fault {
    pub fn needs_several(self) -> bool {
        matches!(self, Self::CutFromDatabase | Self::DatabaseDown | Self::SkewClock)
    }

    /// The call without which the fault would seldom show.
    pub fn bait(self) -> Option<Intent> {
        match self {
            Self::FussyProxy => Some(Intent::ChangeAlgorithm),
            Self::FlipMemberHealth => Some(Intent::CreateMonitor),
            Self::CutFromDatabase | Self::FullHostDisk => Some(Intent::CreateMember),
            _ => None,
        }
    }
}
